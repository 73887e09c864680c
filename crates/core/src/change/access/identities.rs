//! The roles that a resource acts as, and the security groups that it is in.

use super::{
    Effect,
    resource::{Resource, shown},
};
use crate::{base::text, change::value::Val, terraform::action::Action};

/// Types that exist to put another resource into a security group.
const MEMBERSHIPS: &[&str] = &[
    "aws_network_interface_sg_attachment",
    "aws_vpc_endpoint_security_group_association",
];

pub fn compare_roles(resource: &mut Resource<'_>) {
    // In IAM's other types, the role is what gets a policy.
    if resource.kind().starts_with("aws_iam_") && resource.kind() != "aws_iam_instance_profile" {
        return;
    }
    const ENDINGS: &[&str] = &[
        "role",
        "roles",
        "role_arn",
        "role_arns",
        "instance_profile",
        "instance_profile_arn",
    ];
    compare(resource, "role", |name| {
        ENDINGS.iter().any(|ending| name.ends_with(ending))
    });
}

pub fn compare_security_groups(resource: &mut Resource<'_>) {
    const ENDINGS: &[&str] = &[
        "security_groups",
        "security_group_ids",
        "security_group_names",
        "security_group_arns",
    ];
    if MEMBERSHIPS.contains(&resource.kind()) {
        compare(resource, "security group", |name| {
            name == "security_group_id"
        });
    } else if !resource.kind().ends_with("_security_group") {
        compare(resource, "security group", |name| {
            ENDINGS.iter().any(|ending| name.ends_with(ending))
        });
    }
}

/// A new resource has nothing to compare with, and its arguments are shown whole.
fn compare(resource: &mut Resource<'_>, thing: &str, is_wanted: impl Fn(&str) -> bool) {
    if resource.change.action == Action::Create && !MEMBERSHIPS.contains(&resource.kind()) {
        return;
    }
    let is_name = |name: &str, value: &Val| is_wanted(name) && !matches!(value, Val::Literal(_));
    for (path, [before, after]) in resource.at_any_depth(is_name) {
        let gained: Vec<_> = after
            .iter()
            .filter(|it| !before.contains(it))
            .map(|it| named(it))
            .collect();
        let lost: Vec<_> = before
            .iter()
            .filter(|it| !after.contains(it))
            .map(|it| named(it))
            .collect();
        if gained.is_empty() {
            continue;
        }
        let gets = format!("gets the {thing} {}", text::list(gained, 5));
        if lost.is_empty() {
            resource.say(Effect::Widens, format!("{gets} ({path})"));
        } else {
            resource.say(
                Effect::Unknown,
                format!("{gets} in place of {} ({path})", text::list(lost, 5)),
            );
        }
    }
}

/// A launch template names its instance profile in a block.
fn named(value: &Val) -> &str {
    let in_block = value
        .entries()
        .filter_map(|(_, it)| it.text())
        .find(|it| !it.is_empty());
    in_block.unwrap_or(shown(value))
}
