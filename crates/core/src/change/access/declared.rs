//! Telling the access that some resource declares from that which was added by hand.
//!
//! A refresh reads all of a group's rules into the group, and all of a role's policies into the role. Most of those are
//! resources of their own. Unless the code sets that argument, an apply leaves the others alone.

use std::collections::HashMap;

use super::{
    network::GroupRules,
    resource::{field, items, shown},
};
use crate::change::{Existing, Plan, ResourceChange, value::Val};

/// An argument that lists what resources of other types add.
struct Listing {
    kinds: &'static [&'static str],
    argument: &'static str,
    parts: &'static [&'static str],
    /// Whether an item of the argument is what such a resource stands for.
    is_part: fn(item: &Val, part: &Val) -> bool,
}

const GROUPS: &[&str] = &["aws_security_group", "aws_default_security_group"];
const ACLS: &[&str] = &["aws_network_acl", "aws_default_network_acl"];

const LISTINGS: &[Listing] = &[
    Listing {
        kinds: &["aws_iam_role"],
        argument: "inline_policy",
        parts: &["aws_iam_role_policy"],
        is_part: |item, part| field(item, "name") == field(part, "name"),
    },
    Listing {
        kinds: &["aws_iam_role"],
        argument: "managed_policy_arns",
        parts: &[
            "aws_iam_role_policy_attachment",
            "aws_iam_policy_attachment",
            "aws_iam_role_policy_attachments_exclusive",
        ],
        is_part: |item, part| {
            item == field(part, "policy_arn") || items(field(part, "policy_arns")).contains(&item)
        },
    },
    Listing {
        kinds: &[
            "aws_s3_bucket",
            "aws_sqs_queue",
            "aws_secretsmanager_secret",
        ],
        argument: "policy",
        parts: &[
            "aws_s3_bucket_policy",
            "aws_sqs_queue_policy",
            "aws_secretsmanager_secret_policy",
        ],
        is_part: |_, _| true,
    },
    Listing {
        kinds: &["aws_route_table", "aws_default_route_table"],
        argument: "route",
        parts: &["aws_route"],
        is_part: |item, part| {
            let is_same = |own, theirs| shown(field(item, own)) == shown(field(part, theirs));
            is_same("cidr_block", "destination_cidr_block")
                && is_same("ipv6_cidr_block", "destination_ipv6_cidr_block")
        },
    },
    Listing {
        kinds: ACLS,
        argument: "ingress",
        parts: &["aws_network_acl_rule"],
        is_part: |item, part| {
            field(item, "rule_no") == field(part, "rule_number")
                && shown(field(part, "egress")) != "true"
        },
    },
    Listing {
        kinds: ACLS,
        argument: "egress",
        parts: &["aws_network_acl_rule"],
        is_part: |item, part| {
            field(item, "rule_no") == field(part, "rule_number")
                && shown(field(part, "egress")) == "true"
        },
    },
];

/// Endings of the types that set one part of another resource.
const PART_ENDINGS: &[&str] = &[
    "_policy",
    "_acl",
    "_sg_attachment",
    "_security_group_association",
];

/// The arguments by which a part names its resource.
const OWNERS: &[&str] = &[
    "arn",
    "bucket",
    "domain_name",
    "key_id",
    "network_acl_id",
    "network_interface_id",
    "queue_url",
    "rest_api_id",
    "role",
    "role_name",
    "roles",
    "route_table_id",
    "secret_arn",
    "vpc_endpoint_id",
];

/// The arguments of a type that list what other resources add.
pub fn listings(kind: &str) -> Vec<&'static str> {
    if GROUPS.contains(&kind) {
        return vec!["ingress", "egress"];
    }
    LISTINGS
        .iter()
        .filter(|listing| listing.kinds.contains(&kind))
        .map(|listing| listing.argument)
        .collect()
}

pub(super) fn is_needed(kind: &str) -> bool {
    let is_part = LISTINGS.iter().any(|listing| listing.parts.contains(&kind));
    is_part
        || !listings(kind).is_empty()
        || PART_ENDINGS.iter().any(|ending| kind.ends_with(ending))
}

/// The resources of a run's units, since a rule may lie in another unit than its group.
pub struct Declared<'a> {
    pub(super) group_rules: GroupRules,
    /// By what they call the resource that they are a part of.
    parts: HashMap<&'a str, Vec<&'a Existing>>,
}

impl<'a> Declared<'a> {
    pub fn of(plans: &'a [Plan]) -> Self {
        let mut parts: HashMap<_, Vec<_>> = HashMap::new();
        for existing in plans.iter().flat_map(|plan| &plan.existing) {
            for owner in OWNERS
                .iter()
                .flat_map(|name| items(field(&existing.values, name)))
                .filter_map(Val::text)
            {
                parts.entry(owner).or_default().push(existing);
            }
        }
        Self {
            group_rules: GroupRules::of(plans),
            parts,
        }
    }

    fn parts_of(&self, resource: &ResourceChange) -> impl Iterator<Item = &'a Existing> {
        let names = ["id", "arn", "domain_name", "primary_network_interface_id"];
        let names = names.map(|name| field(&resource.after, name).text());
        let all = names
            .into_iter()
            .filter_map(|name| self.parts.get(name?))
            .flatten();
        all.copied().filter(|part| part.kind != resource.kind)
    }

    /// The items of one of its [`listings`] that no resource declares.
    pub fn undeclared<'r>(&self, resource: &'r ResourceChange, argument: &str) -> Vec<&'r Val> {
        let is_its_own =
            |it: &&Listing| it.kinds.contains(&resource.kind.as_str()) && it.argument == argument;
        let is_declared = |item: &Val| match LISTINGS.iter().find(is_its_own) {
            Some(Listing { parts, is_part, .. }) => self
                .parts_of(resource)
                .any(|part| parts.contains(&part.kind.as_str()) && is_part(item, &part.values)),
            None => self
                .group_rules
                .covers(field(&resource.after, "id"), argument, item),
        };
        items(field(&resource.after, argument))
            .into_iter()
            .filter(|item| !is_declared(item))
            .collect()
    }

    /// Whether another resource may be what sets that argument.
    pub fn has_part_for(&self, resource: &ResourceChange, argument: &str) -> bool {
        let endings: &[&str] = match argument {
            "grant" | "acl" => &["_acl"],
            _ if argument.contains("polic") => &["_policy"],
            _ if argument.contains("security_group") => {
                &["_sg_attachment", "_security_group_association"]
            }
            _ => &[],
        };
        self.parts_of(resource)
            .any(|part| endings.iter().any(|ending| part.kind.ends_with(ending)))
    }
}
