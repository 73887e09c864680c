//! Snapshots, images and services that are shared with other accounts.

use super::{
    Effect, Table,
    resource::{Resource, UNKNOWN, account_in, field, shown},
};
use crate::terraform::action::Action;

/// These name accounts in any type, at any depth.
const ACCOUNT_LISTS: &[&str] = &["shared_accounts", "target_accounts", "allowed_principals"];

/// Types that exist to share something, with the arguments that say with whom.
const SHARES: Table = &[
    (
        "aws_ami_launch_permission",
        &[
            "account_id",
            "group",
            "organization_arn",
            "organizational_unit_arn",
        ],
    ),
    ("aws_snapshot_create_volume_permission", &["account_id"]),
    ("aws_ram_principal_association", &["principal"]),
    ("aws_lambda_layer_version_permission", &["principal"]),
    ("aws_cloudwatch_event_permission", &["principal"]),
    (
        "aws_vpc_endpoint_service_allowed_principal",
        &["principal_arn"],
    ),
    ("aws_servicecatalog_portfolio_share", &["principal_id"]),
    ("aws_vpc_peering_connection", &["peer_owner_id"]),
];

pub fn compare(resource: &mut Resource<'_>) {
    let own = SHARES
        .iter()
        .find(|(kind, _)| *kind == resource.kind())
        .map_or(&[][..], |(_, names)| names);
    let mut found = Vec::new();
    for (path, sides) in
        resource.at_any_depth(|name, _| ACCOUNT_LISTS.contains(&name) || own.contains(&name))
    {
        found.push((
            path,
            sides.map(|accounts| accounts.into_iter().map(shown).collect::<Vec<_>>()),
        ));
    }
    if resource.kind() == "aws_ssm_document" {
        let listed = resource
            .sides("permissions")
            .map(|permissions| shown(field(permissions, "account_ids")));
        found.push((
            "permissions".into(),
            listed.map(|ids| ids.split_terminator(',').map(str::trim).collect()),
        ));
    }
    // After a replace, it is another thing that is shared.
    let is_replaced = resource.change.action == Action::Replace;
    for (path, [before, after]) in found {
        for whom in after
            .into_iter()
            .filter(|whom| is_replaced || !before.contains(whom))
        {
            let (effect, note) = match whom {
                UNKNOWN => (Effect::Unknown, ""),
                "all" | "All" | "*" => (Effect::Widens, ": anyone"),
                _ if account_in(whom)
                    .is_some_and(|account| resource.account() == Some(account)) =>
                {
                    continue;
                }
                _ => (Effect::Widens, ": another account"),
            };
            resource.say(effect, format!("is shared with {whom} ({path}{note})"));
        }
    }
}
