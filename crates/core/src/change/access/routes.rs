//! Ways to and from the internet: routes, and the listeners of load balancers.

use std::collections::BTreeSet;

use super::{
    Effect,
    resource::{Resource, UNKNOWN, field, items, shown},
};
use crate::{change::value::Val, terraform::action::Action};

pub const LOAD_BALANCERS: &[&str] = &["aws_lb", "aws_alb"];

/// As `aws_route` calls them, and as a table's `route` block does.
const DESTINATIONS: &[&str] = &[
    "destination_cidr_block",
    "destination_ipv6_cidr_block",
    "destination_prefix_list_id",
    "cidr_block",
    "ipv6_cidr_block",
];
const GATEWAYS: &[&str] = &[
    "gateway_id",
    "nat_gateway_id",
    "egress_only_gateway_id",
    "carrier_gateway_id",
];

pub fn compare_routes(resource: &mut Resource<'_>) {
    let [before, after] = match resource.kind() {
        "aws_route" => [0, 1].map(|side| {
            let table = shown(resource.sides("route_table_id")[side]);
            BTreeSet::from_iter(
                to_internet(|name| resource.sides(name)[side]).map(|route| (table, route)),
            )
        }),
        "aws_route_table" | "aws_default_route_table" => resource.sides("route").map(|routes| {
            let known = items(routes)
                .into_iter()
                .filter(|route| **route != Val::Unknown);
            known
                .filter_map(|route| Some(("", to_internet(|name| field(route, name))?)))
                .collect()
        }),
        _ => return,
    };
    for (_, route) in after.difference(&before) {
        resource.say(Effect::Widens, route.clone());
    }
}

/// In words. A `gateway_id` may also be that of a private gateway.
fn to_internet<'a>(mut value: impl FnMut(&'static str) -> &'a Val) -> Option<String> {
    let mut first = |names: &[&'static str]| {
        names
            .iter()
            .map(|name| shown(value(name)))
            .find(|it| !it.is_empty())
    };
    let destination = first(DESTINATIONS)?;
    let gateway = first(GATEWAYS)?;
    let is_public = ["igw-", "eigw-", "nat-", "cagw-"]
        .iter()
        .any(|prefix| gateway.starts_with(prefix));
    let is_default = destination.ends_with("/0") && gateway == UNKNOWN;
    (is_public || is_default)
        .then(|| format!("routes {destination} to the public internet, through {gateway}"))
}

pub fn compare_listener(resource: &mut Resource<'_>) {
    if !["aws_lb_listener", "aws_alb_listener"].contains(&resource.kind()) || resource.is_deleted()
    {
        return;
    }
    let [balancers, protocols, ports] =
        ["load_balancer_arn", "protocol", "port"].map(|name| resource.sides(name));
    if [balancers, protocols, ports]
        .iter()
        .all(|[before, after]| before == after)
    {
        return;
    }
    let changed = resource
        .plan
        .changes
        .iter()
        .filter(|change| change.action != Action::Read);
    let changed = changed.map(|change| (&change.kind, &change.after));
    let all = changed.chain(
        resource
            .plan
            .existing
            .iter()
            .map(|existing| (&existing.kind, &existing.values)),
    );
    // One whose ARN is not known yet is among those that the plan creates.
    let own = all.filter(|(kind, values)| {
        LOAD_BALANCERS.contains(&kind.as_str()) && field(values, "arn") == balancers[1]
    });
    let is_internal: BTreeSet<_> = own
        .map(|(_, values)| shown(field(values, "internal")) == "true")
        .collect();
    let listens = format!("listens on {} {}", shown(protocols[1]), shown(ports[1]));
    match Vec::from_iter(is_internal)[..] {
        [true] => {}
        [false] => resource.say(
            Effect::Widens,
            format!("{listens}, on a public load balancer"),
        ),
        _ => resource.say(
            Effect::Unknown,
            format!("{listens}, on a load balancer that may be public"),
        ),
    }
}
