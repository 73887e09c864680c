//! Managed policies, groups and permissions boundaries that identities have.

use std::collections::BTreeSet;

use super::{
    Effect, Table, policy,
    resource::{Resource, UNKNOWN, items, shown},
};

/// A type, its arguments that name identities, and the one that names what they get.
const ATTACHMENTS: &[(&str, &[&str], &str)] = &[
    ("aws_iam_role", &["name"], "managed_policy_arns"),
    ("aws_iam_role_policy_attachment", &["role"], "policy_arn"),
    ("aws_iam_user_policy_attachment", &["user"], "policy_arn"),
    ("aws_iam_group_policy_attachment", &["group"], "policy_arn"),
    (
        "aws_iam_policy_attachment",
        &["roles", "users", "groups"],
        "policy_arn",
    ),
    (
        "aws_iam_role_policy_attachments_exclusive",
        &["role_name"],
        "policy_arns",
    ),
    (
        "aws_iam_user_policy_attachments_exclusive",
        &["user_name"],
        "policy_arns",
    ),
    (
        "aws_iam_group_policy_attachments_exclusive",
        &["group_name"],
        "policy_arns",
    ),
    (
        "aws_ssoadmin_managed_policy_attachment",
        &["permission_set_arn"],
        "managed_policy_arn",
    ),
    ("aws_iam_group_membership", &["users"], "group"),
    ("aws_iam_user_group_membership", &["user"], "groups"),
];

pub const COMPARED: Table = &[
    (
        "aws_iam_role",
        &["managed_policy_arns", "permissions_boundary"],
    ),
    ("aws_iam_user", &["permissions_boundary"]),
];

/// With each of these, an identity can do nearly anything, or give itself that right.
const ADMINISTRATOR_POLICIES: &[&str] =
    &["AdministratorAccess", "PowerUserAccess", "IAMFullAccess"];

pub fn compare(resource: &mut Resource<'_>) {
    let Some((kind, holders, granted)) = ATTACHMENTS
        .iter()
        .find(|(kind, ..)| *kind == resource.kind())
    else {
        return;
    };
    // Destroying it only stops Terraform from managing the attachments.
    if kind.ends_with("_exclusive") && resource.is_deleted() {
        return;
    }
    let [before, after] = [0, 1].map(|side| {
        let mut pairs = BTreeSet::new();
        for argument in *holders {
            let word = argument
                .trim_end_matches("_arn")
                .trim_end_matches("_name")
                .trim_end_matches('s');
            let word = word.replace("name", "role").replace('_', " ");
            for holder in items(resource.sides(argument)[side]) {
                let things = items(resource.sides(granted)[side]);
                pairs.extend(
                    things
                        .into_iter()
                        .map(|thing| (format!("{word} {}", shown(holder)), shown(thing))),
                );
            }
        }
        pairs
    });
    let is_group = granted.starts_with("group");
    for (holder, thing) in after.difference(&before) {
        let effect = if *thing == UNKNOWN {
            Effect::Unknown
        } else {
            Effect::Widens
        };
        let is_administrator = ADMINISTRATOR_POLICIES
            .iter()
            .any(|name| aws_policy_name(thing) == Some(name))
            || resource
                .plan
                .managed_policies
                .get(*thing)
                .is_some_and(|json| policy::is_administrator(json));
        let note = if is_administrator {
            " (administrator policy)"
        } else {
            ""
        };
        resource.say(
            effect,
            format!(
                "{holder} {} {thing}{note}",
                if is_group {
                    "joins the group"
                } else {
                    "gets the policy"
                }
            ),
        );
    }
    // What seems to go may be among what is not known yet.
    let is_known = after.iter().all(|(_, thing)| *thing != UNKNOWN);
    for (holder, thing) in before.difference(&after).filter(|_| is_known) {
        let denies = match aws_policy_name(thing) {
            _ if is_group || (*kind == "aws_iam_role" && resource.is_deleted()) => Some(false),
            Some(name) => Some(name.contains("Deny") || name.contains("Quarantine")),
            None => resource
                .plan
                .managed_policies
                .get(*thing)
                .and_then(|json| policy::has_deny(json)),
        };
        let what = format!(
            "{holder} {} {thing}",
            if is_group {
                "leaves the group"
            } else {
                "loses the policy"
            }
        );
        match denies {
            Some(false) => resource.say(Effect::Narrows, what),
            Some(true) => resource.say(Effect::Widens, what + ", and its Deny no longer holds"),
            None => resource.say(
                Effect::Unknown,
                what + ", which is not in this state and may have a Deny",
            ),
        }
    }
}

pub fn compare_boundary(resource: &mut Resource<'_>) {
    let [before, after] = resource.sides("permissions_boundary").map(shown);
    let (effect, what) = match (before, after) {
        _ if before == after || resource.is_deleted() => return,
        ("", _) if resource.change.before.is_empty() => return,
        ("", UNKNOWN) => (
            Effect::Unknown,
            format!("gets the permissions boundary {after}"),
        ),
        ("", _) if !super::is_compared(resource.kind(), "permissions_boundary") => return,
        ("", _) => (
            Effect::Narrows,
            format!("gets the permissions boundary {after}"),
        ),
        (_, "") => (
            Effect::Widens,
            format!("loses the permissions boundary {before}"),
        ),
        _ => (
            Effect::Unknown,
            format!("gets the permissions boundary {after} in place of {before}"),
        ),
    };
    resource.say(effect, what);
}

/// Of a policy that AWS manages.
fn aws_policy_name(arn: &str) -> Option<&str> {
    arn.split_once(":iam::aws:policy/")?.1.rsplit('/').next()
}
