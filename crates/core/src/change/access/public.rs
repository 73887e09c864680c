//! Settings that open a resource to everyone.

use std::collections::BTreeSet;

use super::{
    Effect, Table,
    resource::{Resource, UNKNOWN, field, items, shown},
};
use crate::change::value::Val;

const BLOCKS: &[&str] = &[
    "block_public_acls",
    "block_public_policy",
    "ignore_public_acls",
    "restrict_public_buckets",
];

pub const COMPARED: Table = &[
    ("aws_s3_bucket_public_access_block", BLOCKS),
    ("aws_s3_account_public_access_block", BLOCKS),
    ("aws_db_instance", &["publicly_accessible"]),
    ("aws_rds_cluster_instance", &["publicly_accessible"]),
    ("aws_redshift_cluster", &["publicly_accessible"]),
    ("aws_lambda_function_url", &["authorization_type"]),
];

const PUBLIC_ADDRESS: &str = "gets a public address";
const PUBLIC_ENDPOINT: &str = "gets a public endpoint";
const NO_AUTHORISATION: &str = "anyone can call it, with no authorisation";

/// An argument at any depth of any type, the value that opens the resource, and what that means.
const SWITCHES: &[(&str, &str, &str)] = &[
    ("publicly_accessible", "true", PUBLIC_ADDRESS),
    ("assign_public_ip", "true", PUBLIC_ADDRESS),
    ("assign_public_ip", "ENABLED", PUBLIC_ADDRESS),
    ("associate_public_ip_address", "true", PUBLIC_ADDRESS),
    (
        "map_public_ip_on_launch",
        "true",
        "its instances get public addresses",
    ),
    ("internal", "false", PUBLIC_ENDPOINT),
    ("is_publicly_accessible", "true", PUBLIC_ENDPOINT),
    ("endpoint_public_access", "true", PUBLIC_ENDPOINT),
    (
        "public_access_cidrs",
        "0.0.0.0/0",
        "its public endpoint admits any address",
    ),
    ("public_connectivity", "true", PUBLIC_ENDPOINT),
    ("endpoint_type", "PUBLIC", PUBLIC_ENDPOINT),
    ("authorization", "NONE", NO_AUTHORISATION),
    ("authorization_type", "NONE", NO_AUTHORISATION),
    ("authentication", "UNAUTHENTICATED", NO_AUTHORISATION),
    ("unauthenticated", "true", NO_AUTHORISATION),
    ("allow_unauthenticated_identities", "true", NO_AUTHORISATION),
    ("anonymous_auth_enabled", "true", NO_AUTHORISATION),
];

pub fn compare(resource: &mut Resource<'_>) {
    match resource.kind() {
        "aws_s3_bucket_public_access_block" | "aws_s3_account_public_access_block" => {
            compare_block(resource)
        }
        // Destroying it leaves the ACL as it is.
        "aws_s3_bucket_acl" if resource.is_deleted() => {}
        "aws_s3_bucket"
        | "aws_s3_bucket_acl"
        | "aws_s3_object"
        | "aws_s3_bucket_object"
        | "aws_s3_object_copy" => {
            compare_acl(resource);
        }
        _ => compare_switches(resource),
    }
}

fn compare_switches(resource: &mut Resource<'_>) {
    let has_moved = moves(resource, "function_name");
    for (path, sides) in
        resource.at_any_depth(|name, _| SWITCHES.iter().any(|(switch, ..)| *switch == name))
    {
        if sides[1].contains(&&Val::Unknown) {
            resource.say(Effect::Unknown, format!("{path} is known only after apply"));
            continue;
        }
        for (_, open, meaning) in SWITCHES
            .iter()
            .filter(|(name, ..)| path.rsplit('.').next() == Some(name))
        {
            let [was_open, is_open] = sides
                .each_ref()
                .map(|values| values.iter().any(|it| shown(it) == *open));
            if is_open && (!was_open || has_moved) {
                resource.say(Effect::Widens, format!("{meaning} ({path} is {open})"));
            } else if was_open && !is_open && super::is_compared(resource.kind(), &path) {
                resource.say(
                    Effect::Narrows,
                    format!("is no longer public ({path} was {open})"),
                );
            }
        }
    }
}

/// Whether it comes to be about another resource.
fn moves(resource: &mut Resource<'_>, subject: &'static str) -> bool {
    let [before, after] = resource.sides(subject);
    before != after && !before.is_empty() && !after.is_empty()
}

/// A bucket with no such resource is taken to block everything, as a new one does.
fn compare_block(resource: &mut Resource<'_>) {
    let (is_new, has_moved) = (resource.change.before.is_empty(), moves(resource, "bucket"));
    let mut names: [Vec<&str>; 3] = Default::default();
    for name in BLOCKS {
        let effect = match resource.sides(name).map(shown) {
            [_, UNKNOWN] => Effect::Unknown,
            ["true", _] | [_, "false" | ""] if has_moved => Effect::Widens,
            ["true", "true"] => continue,
            [_, "true"] => Effect::Narrows,
            [before, _] if is_new || before == "true" => Effect::Widens,
            _ => continue,
        };
        names[effect as usize].push(name);
    }
    let effects = [
        (Effect::Widens, "turns off"),
        (Effect::Unknown, "may turn off"),
        (Effect::Narrows, "turns on"),
    ];
    for (effect, verb) in effects
        .into_iter()
        .filter(|(effect, _)| !names[*effect as usize].is_empty())
    {
        resource.say(
            effect,
            format!("{verb} {}", names[effect as usize].join(", ")),
        );
    }
}

fn compare_acl(resource: &mut Resource<'_>) {
    let [mut before, after] = [0, 1].map(|side| grants(resource, side));
    if moves(resource, "bucket") || moves(resource, "key") {
        before.clear();
    }
    let is_known = |(who, what): &(&str, &str)| *who != UNKNOWN && *what != UNKNOWN;
    for grant @ (who, what) in after.difference(&before) {
        resource.say(
            if is_known(grant) {
                Effect::Widens
            } else {
                Effect::Unknown
            },
            format!("its ACL gives {what} to {who}"),
        );
    }
    for (who, what) in before
        .difference(&after)
        .filter(|_| after.iter().all(is_known))
    {
        resource.say(
            Effect::Narrows,
            format!("its ACL no longer gives {what} to {who}"),
        );
    }
}

/// Who gets which permission, but for the owner.
fn grants<'a>(resource: &mut Resource<'a>, side: usize) -> BTreeSet<(&'a str, &'a str)> {
    const ANYONE: &str = "anyone";
    const ANY_ACCOUNT: &str = "any AWS account";
    let mut found = BTreeSet::new();
    let canned = shown(resource.sides("acl")[side]);
    found.extend(match canned {
        "public-read" => &[(ANYONE, "READ")][..],
        "public-read-write" => &[(ANYONE, "READ"), (ANYONE, "WRITE")],
        "authenticated-read" => &[(ANY_ACCOUNT, "READ")],
        UNKNOWN => &[(UNKNOWN, UNKNOWN)],
        _ => &[],
    });
    let group = |grantee: &'a Val| match shown(field(grantee, "uri")) {
        uri if uri.ends_with("/AllUsers") => Some(ANYONE),
        uri if uri.ends_with("/AuthenticatedUsers") => Some(ANY_ACCOUNT),
        uri => Some(uri).filter(|it| *it == UNKNOWN),
    };
    // Beside a canned ACL, the grants only repeat what that was when the state was read.
    for grant in items(resource.sides("grant")[side])
        .into_iter()
        .filter(|_| canned.is_empty())
    {
        // The owner's own grant is among these, and goes only with the bucket.
        let account = field(grant, "id")
            .text()
            .filter(|id| !id.is_empty() && !resource.is_deleted());
        let Some(who) = group(grant).or(account) else {
            continue;
        };
        found.extend(
            items(field(grant, "permissions"))
                .into_iter()
                .map(|what| (who, shown(what))),
        );
    }
    for policy in items(resource.sides("access_control_policy")[side])
        .into_iter()
        .filter(|_| canned.is_empty())
    {
        let owners: Vec<_> = items(field(policy, "owner"))
            .into_iter()
            .map(|owner| shown(field(owner, "id")))
            .collect();
        for grant in items(field(policy, "grant")) {
            for grantee in items(field(grant, "grantee")) {
                let is_other =
                    |name: &&str| !name.is_empty() && (*name == UNKNOWN || !owners.contains(name));
                let other = ["id", "email_address"]
                    .map(|name| shown(field(grantee, name)))
                    .into_iter()
                    .find(is_other);
                found.extend(
                    group(grantee)
                        .or(other)
                        .map(|who| (who, shown(field(grant, "permission")))),
                );
            }
        }
    }
    found
}
