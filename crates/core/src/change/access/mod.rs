//! Who can do what after a plan, and could not before.

mod attachments;
pub mod declared;
pub mod document;
mod identities;
mod network;
mod pattern;
mod policies;
pub mod policy;
mod public;
mod resource;
mod routes;
mod sharing;
mod statement;
mod traffic;

use std::collections::BTreeSet;

use declared::Declared;
use network::GroupRules;
pub use network::RULE_TYPES;
pub use policies::DOCUMENTS;
use resource::Resource;
use serde::{Deserialize, Serialize};

use super::{
    Plan, ResourceChange,
    risk::harmless::LABELS,
    value::{Val, is_under},
};
use crate::{
    terraform::address::{config_address, split_module},
    unit::{PlannedUnit, identity::AwsIdentity},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Iam,
    Network,
    Public,
}

/// In the order in which a reviewer needs them.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Effect {
    Widens,
    Unknown,
    Narrows,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AccessChange {
    /// The position of its cause in the plan's changes or, in a drift check, in its drift.
    pub change: usize,
    pub kind: Kind,
    pub effect: Effect,
    /// Among those of one effect, the worst has the lowest.
    pub rank: usize,
    /// It quotes values as they are written, so that a secret among them can still be masked.
    pub what: String,
}

/// Types, each with some of its arguments.
type Table = &'static [(&'static str, &'static [&'static str])];

/// What a plan's JSON does not tell.
#[derive(Default, Clone, Copy)]
pub struct Surroundings<'a> {
    pub account: Option<&'a str>,
    /// As `TYPE.NAME.BLOCK`.
    pub dynamic_blocks: Option<&'a BTreeSet<String>>,
}

impl<'a> Surroundings<'a> {
    pub fn of(unit: &'a PlannedUnit, identity: &'a AwsIdentity) -> Self {
        Self {
            account: identity.account(),
            dynamic_blocks: unit.notes.as_ref().map(|notes| &notes.dynamic_blocks),
        }
    }

    /// Otherwise the argument's value is the provider's choice.
    pub fn code_may_set(&self, plan: &Plan, change: &ResourceChange, name: &str) -> bool {
        let address = config_address(&change.address);
        // A plan's JSON leaves dynamic blocks out of the configuration.
        let may_be_dynamic = match self.dynamic_blocks {
            Some(blocks) => blocks.contains(&format!("{}.{name}", split_module(&address).1)),
            None => COMPUTED_BLOCKS.contains(&name),
        };
        may_be_dynamic || plan.may_name(&address, name)
    }
}

/// The blocks about access that a provider fills in by itself unless the code has some.
pub const COMPUTED_BLOCKS: &[&str] = &[
    "ingress",
    "egress",
    "inline_policy",
    "grant",
    "access_control_policy",
];

/// Parts of the names of types that give or limit access in ways that are not compared.
const NOT_COMPARED: &[&str] = &[
    "_iam_access_key",
    "_iam_user_login_profile",
    "_iam_openid_connect_provider",
    "_iam_saml_provider",
    "_organizations_policy_attachment",
    "_identitystore_group_membership",
    "_ssoadmin_account_assignment",
    "_ssoadmin_customer_managed_policy_attachment",
    "_ssoadmin_permissions_boundary_attachment",
    "_policies_exclusive",
    "_managed_policy_attachments_exclusive",
    "_eks_access_",
    "_kms_grant",
    "_s3control_access_grant",
    "_lakeformation_permissions",
    "_cloudwatch_event_permission",
    "_lambda_layer_version_permission",
    "_ami_launch_permission",
    "_snapshot_create_volume_permission",
    "_ram_principal_association",
    "_ram_resource_association",
    "_iot_policy_attachment",
    "_vpc_endpoint_policy",
    "_vpc_security_group_rules_exclusive",
    "_ec2_managed_prefix_list",
    "_network_acl_association",
    "_block_public_access",
    "awscc_iam_",
    "awscc_ec2_security_group",
    "_iam_member",
    "_iam_binding",
    "google_compute_firewall",
    "azurerm_role_assignment",
    "azurerm_network_security_",
];

/// The words of a finding that make it grave, the gravest first.
const GRAVE: &[&str] = &[
    "administrator",
    "any principal",
    "anyone",
    "any address",
    "public",
    "another account",
];

/// Whether the access of other resources is judged by those of this type.
pub fn is_context(kind: &str) -> bool {
    RULE_TYPES.contains(&kind)
        || routes::LOAD_BALANCERS.contains(&kind)
        || declared::is_needed(kind)
}

/// Whether [`of`] finds every way in which a change of this argument widens access.
pub fn is_compared(kind: &str, argument: &str) -> bool {
    [
        policies::COMPARED,
        attachments::COMPARED,
        network::COMPARED,
        public::COMPARED,
    ]
    .iter()
    .flat_map(|table| table.iter())
    .any(|(known, arguments)| *known == kind && arguments.contains(&argument))
}

pub fn of(plan: &Plan, surroundings: Surroundings<'_>) -> Vec<AccessChange> {
    let group_rules = GroupRules::of([plan]);
    let changes = plan
        .changes
        .iter()
        .enumerate()
        .filter(|(_, change)| change.action.touches_infrastructure());
    changes
        .flat_map(|(at, change)| {
            compare(at, &Resource::new(change, plan, &group_rules, surroundings))
        })
        .collect()
}

/// What a change outside Terraform has done.
pub fn of_drift(
    at: usize,
    drift: &ResourceChange,
    plan: &Plan,
    declared: &Declared<'_>,
    surroundings: Surroundings<'_>,
) -> Vec<AccessChange> {
    let mut resource = Resource::new(drift, plan, &declared.group_rules, surroundings);
    resource.is_drift = true;
    compare(at, &resource)
}

fn compare(at: usize, unread: &Resource<'_>) -> Vec<AccessChange> {
    let change = unread.change;
    type Compare = fn(&mut Resource<'_>);
    let comparisons: [(Kind, Compare); 11] = [
        (Kind::Iam, policies::compare),
        (Kind::Iam, attachments::compare),
        (Kind::Iam, attachments::compare_boundary),
        (Kind::Iam, identities::compare_roles),
        (Kind::Iam, sharing::compare),
        (Kind::Network, identities::compare_security_groups),
        (Kind::Network, network::compare_security_group),
        (Kind::Network, network::compare_acl),
        (Kind::Network, routes::compare_routes),
        (Kind::Public, routes::compare_listener),
        (Kind::Public, public::compare),
    ];
    let mut found = Vec::new();
    for (kind, compare) in comparisons
        .into_iter()
        .filter(|_| change.kind.starts_with("aws_"))
    {
        let mut resource = unread.clone();
        compare(&mut resource);
        for (effect, rank, what) in resource.findings() {
            let effect = if change.is_of_aws_provider() {
                effect
            } else {
                effect.min(Effect::Unknown)
            };
            found.push(AccessChange {
                change: at,
                kind,
                effect,
                rank,
                what,
            });
        }
    }
    let decides_on_access = NOT_COMPARED.iter().any(|part| change.kind.contains(part));
    if found.is_empty()
        && decides_on_access
        && changes_more_than_labels(&change.before, &change.after)
    {
        let what = format!(
            "{} decides on access, and tfrelay does not compare that type",
            change.kind
        );
        let (kind, effect) = (kind_of(&change.kind), Effect::Unknown);
        found.push(AccessChange {
            change: at,
            kind,
            effect,
            rank: GRAVE.len(),
            what,
        });
    }
    found
}

/// It only orders findings, so their words may decide it. The web's ports are often meant to be open.
fn rank(what: &str) -> usize {
    let is_web = ["on tcp 80 from", "on tcp 443 from"]
        .iter()
        .any(|port| what.contains(port));
    let words = if is_web { "public" } else { what };
    GRAVE
        .iter()
        .position(|grave| words.contains(grave))
        .unwrap_or(GRAVE.len())
}

fn kind_of(resource_type: &str) -> Kind {
    let has = |parts: &[&str]| parts.iter().any(|part| resource_type.contains(part));
    match (
        has(&["public"]),
        has(&["security", "prefix_list", "network", "firewall"]),
    ) {
        (true, _) => Kind::Public,
        (_, true) => Kind::Network,
        _ => Kind::Iam,
    }
}

fn changes_more_than_labels(before: &Val, after: &Val) -> bool {
    let is_label = |path: &str| LABELS.iter().any(|label| is_under(path, label));
    let mut differs = false;
    Val::walk(before, after, &mut |path, old, new| {
        differs |= old != new && !is_label(path)
    });
    differs
}

#[cfg(test)]
mod tests;
