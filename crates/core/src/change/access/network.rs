//! Security groups and network ACLs.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Effect, Table,
    resource::{Resource, UNKNOWN, field, items, shown},
    traffic::{self, Span, Traffic},
};
use crate::change::{Plan, value::Val};

const CIDRS: &[&str] = &[
    "cidr_blocks",
    "ipv6_cidr_blocks",
    "cidr_ipv4",
    "cidr_ipv6",
    "cidr_block",
    "ipv6_cidr_block",
];
const OTHER_PEERS: &[&str] = &[
    "prefix_list_ids",
    "prefix_list_id",
    "security_groups",
    "source_security_group_id",
    "referenced_security_group_id",
];
/// The types that are one rule of a security group.
pub const RULE_TYPES: &[&str] = &[
    "aws_security_group_rule",
    "aws_vpc_security_group_ingress_rule",
    "aws_vpc_security_group_egress_rule",
];
pub const COMPARED: Table = &[
    ("aws_security_group", &["ingress", "egress"]),
    ("aws_default_security_group", &["ingress", "egress"]),
    ("aws_network_acl", &["ingress", "egress"]),
    ("aws_default_network_acl", &["ingress", "egress"]),
];
const OWN_GROUP: &str = "its own group";
const ALL_PORTS: Span = (0, 0xffff);

/// With one peer.
#[derive(Clone, PartialEq)]
struct Rule {
    text: String,
    /// `None` if a part of the rule is not known, or not understood.
    traffic: Option<Traffic>,
    allows: bool,
    /// In a network ACL, the lowest number that matches decides.
    number: i64,
}

/// The rules that are resources of their own, before and after, by the id of their group.
#[derive(Default)]
pub struct GroupRules(BTreeMap<String, [Vec<Rule>; 2]>);

impl GroupRules {
    pub fn of<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> Self {
        let mut all = Self::default();
        for plan in plans {
            let changes = plan
                .changes
                .iter()
                .filter(|change| change.action.touches_infrastructure());
            let changed: BTreeSet<_> = changes.clone().map(|change| &change.address).collect();
            for change in changes {
                all.add(&change.kind, [&change.before, &change.after]);
            }
            for existing in plan
                .existing
                .iter()
                .filter(|existing| !changed.contains(&existing.address))
            {
                all.add(&existing.kind, [&existing.values; 2]);
            }
        }
        all
    }

    fn add(&mut self, kind: &str, sides: [&Val; 2]) {
        for (side, values) in sides
            .into_iter()
            .enumerate()
            .filter(|_| RULE_TYPES.contains(&kind))
        {
            let Some(group) = field(values, "security_group_id").text() else {
                continue;
            };
            let rules = Rule::read(direction(kind, field(values, "type")), group, |name| {
                field(values, name)
            });
            let known = rules.into_iter().filter(|rule| rule.traffic.is_some());
            self.0.entry(group.to_owned()).or_default()[side].extend(known);
        }
    }

    /// Whether they allow all that a block of that group does.
    pub fn covers(&self, id: &Val, direction: &str, block: &Val) -> bool {
        let own = Rule::read(direction, shown(id), |name| field(block, name));
        own.iter().all(|rule| rule.traffic.is_some())
            && gains(self.of_group(id)[0], &own).is_some_and(|it| it.is_empty())
    }

    fn of_group(&self, id: &Val) -> [&[Rule]; 2] {
        let found = id.text().and_then(|id| self.0.get(id));
        found.map_or([&[], &[]], |[before, after]| [before, after])
    }
}

fn direction<'a>(kind: &str, given: &'a Val) -> &'a str {
    match kind {
        "aws_vpc_security_group_ingress_rule" => "ingress",
        "aws_vpc_security_group_egress_rule" => "egress",
        _ => shown(given),
    }
}

pub fn compare_security_group(resource: &mut Resource<'_>) {
    match resource.kind() {
        "aws_security_group" | "aws_default_security_group" => {
            let [before, after] = inline_rules(resource);
            let id = field(&resource.change.after, "id");
            let [apart, _] = resource.group_rules.of_group(id);
            compare_rules(resource, [&before, &after], [apart, &[]]);
        }
        kind if RULE_TYPES.contains(&kind) => {
            let directions = resource.sides("type").map(|given| direction(kind, given));
            compare_lone_rule(resource, directions, "security_group_id");
        }
        _ => {}
    }
}

pub fn compare_acl(resource: &mut Resource<'_>) {
    match resource.kind() {
        "aws_network_acl" | "aws_default_network_acl" => {
            let [before, after] = inline_rules(resource);
            compare_rules(resource, [&before, &after], [&[], &[]]);
            let [old, new] = resource.sides("subnet_ids").map(items);
            if old.len() != new.len() || old.iter().any(|subnet| !new.contains(subnet)) {
                resource.say(
                    Effect::Unknown,
                    "subnets move between this network ACL and another".into(),
                );
            }
        }
        "aws_network_acl_rule" => {
            let directions = resource.sides("egress").map(|egress| match shown(egress) {
                "true" => "egress",
                UNKNOWN => UNKNOWN,
                _ => "ingress",
            });
            compare_lone_rule(resource, directions, "network_acl_id");
            let [before, after] = resource.sides("rule_number").map(shown);
            if before != after && !before.is_empty() && !after.is_empty() {
                let what = format!(
                    "rule {before} becomes rule {after}, and may pass or fall behind another"
                );
                resource.say(Effect::Unknown, what);
            }
        }
        _ => {}
    }
}

fn inline_rules(resource: &mut Resource<'_>) -> [Vec<Rule>; 2] {
    let id = shown(field(&resource.change.before, "id"));
    [0, 1].map(|side| {
        let mut rules = Vec::new();
        for direction in ["ingress", "egress"] {
            for block in items(resource.sides(direction)[side]) {
                rules.extend(Rule::read(direction, id, |name| field(block, name)));
            }
        }
        rules.sort_by_key(|rule| rule.number);
        rules
    })
}

/// A group's rule is compared with the whole group. The other rules of an ACL are not known here.
fn compare_lone_rule(resource: &mut Resource<'_>, directions: [&str; 2], owner: &'static str) {
    let owners = resource.sides(owner);
    let [before, after] = [0, 1].map(|side| {
        let value = |name| {
            if side == 1 && resource.is_left_to_provider(name) {
                &Val::Null
            } else {
                resource.sides(name)[side]
            }
        };
        Rule::read(directions[side], shown(owners[side]), value)
    });
    let steps: &[(&Val, [&[Rule]; 2])] = match owners {
        [old, new] if old == new => &[(old, [&before, &after])],
        [old, new] => &[(old, [&before, &[]]), (new, [&[], &after])],
    };
    for (owner, sides) in steps {
        let [allows, denies] = [true, false].map(|allows| {
            sides.map(|rules| {
                rules
                    .iter()
                    .filter(|rule| rule.allows == allows)
                    .cloned()
                    .collect::<Vec<_>>()
            })
        });
        let whole = if resource.is_drift {
            [&[][..]; 2]
        } else {
            resource.group_rules.of_group(owner)
        };
        compare_rules(resource, [&allows[0], &allows[1]], whole);
        // A later rule may allow whatever this one denies.
        let known = denies
            .iter()
            .flatten()
            .filter(|rule| rule.traffic.is_some());
        let later: Vec<_> = known
            .map(|rule| Rule {
                allows: true,
                ..rule.clone()
            })
            .collect();
        let [before, after] = denies.map(|rules| [rules, later.clone()].concat());
        compare_rules(resource, [&before, &after], [&[], &[]]);
    }
}

/// `whole` is what else the group allows, before and after.
fn compare_rules(resource: &mut Resource<'_>, [before, after]: [&[Rule]; 2], whole: [&[Rule]; 2]) {
    let unknown: Vec<_> = after
        .iter()
        .filter(|rule| rule.traffic.is_none() && !before.contains(rule))
        .collect();
    for rule in &unknown {
        resource.say(
            Effect::Unknown,
            format!(
                "{} {}",
                if rule.allows { "allows" } else { "denies" },
                rule.text
            ),
        );
    }
    let [all_before, all_after] = [[before, whole[0]].concat(), [after, whole[1]].concat()];
    // What seems to go may be among what is not known yet.
    let lost = if unknown.is_empty() {
        gains(&all_after, before)
    } else {
        Some(Vec::new())
    };
    let Some((gained, lost)) = gains(&all_before, after).zip(lost) else {
        return resource.say(
            Effect::Unknown,
            "its rules change, and are too many to compare".into(),
        );
    };
    for rule in gained {
        let is_open = rule.allows && rule.text.starts_with("ingress") && rule.text.ends_with("/0");
        let (verb, note) = (
            if rule.allows {
                "allows"
            } else {
                "no longer denies"
            },
            if is_open { " (any address)" } else { "" },
        );
        resource.say(Effect::Widens, format!("{verb} {}{note}", rule.text));
    }
    for rule in before
        .iter()
        .filter(|rule| rule.traffic.is_none() && !after.contains(rule))
    {
        resource.say(
            Effect::Unknown,
            format!("drops a rule that tfrelay cannot read: {}", rule.text),
        );
    }
    for rule in lost {
        resource.say(
            Effect::Narrows,
            format!(
                "{} {}",
                if rule.allows {
                    "no longer allows"
                } else {
                    "denies"
                },
                rule.text
            ),
        );
    }
}

/// For each rule, what it lets through that no earlier deny stops.
fn allowed(rules: &[Rule]) -> Option<Vec<Vec<Traffic>>> {
    let denies: Vec<_> = rules
        .iter()
        .enumerate()
        .filter(|(_, rule)| !rule.allows)
        .collect();
    let of_rule = |(at, rule): (usize, &Rule)| {
        let earlier = denies
            .iter()
            .filter(|(deny_at, _)| *deny_at < at)
            .filter_map(|(_, deny)| deny.traffic.as_ref());
        traffic::without(
            rule.traffic
                .iter()
                .filter(|_| rule.allows)
                .cloned()
                .collect(),
            earlier,
        )
    };
    rules.iter().enumerate().map(of_rule).collect()
}

/// The allows of `after` that let more through, or the denies of `before` that had stopped it.
fn gains<'a>(before: &'a [Rule], after: &'a [Rule]) -> Option<Vec<&'a Rule>> {
    let (old, mut causes) = (allowed(before)?.concat(), Vec::new());
    for (rule, parts) in after.iter().zip(allowed(after)?) {
        let gained = traffic::without(parts, &old)?;
        let has_stopped = |deny: &&Rule| {
            !deny.allows
                && gained
                    .iter()
                    .any(|part| deny.traffic.iter().any(|it| it.overlaps(part)))
        };
        let lifted: Vec<_> = before.iter().filter(has_stopped).collect();
        if !lifted.is_empty()
            && before
                .iter()
                .any(|old| old.allows && old.traffic == rule.traffic)
        {
            causes.extend(lifted);
        } else if !gained.is_empty() {
            causes.push(rule);
        }
    }
    Some(causes)
}

impl Rule {
    /// All three forms of a group's rule, and both of an ACL's, call their arguments nearly alike.
    fn read<'a>(
        direction: &str,
        group: &str,
        mut value: impl FnMut(&'static str) -> &'a Val,
    ) -> Vec<Self> {
        let mut either = |names: [&'static str; 2]| {
            names
                .map(|name| shown(value(name)))
                .into_iter()
                .find(|it| !it.is_empty())
        };
        let protocol = either(["protocol", "ip_protocol"]).unwrap_or_default();
        let (action, number) = (
            either(["action", "rule_action"]),
            either(["rule_no", "rule_number"]),
        );
        let is_icmp = ["icmp", "1", "icmpv6", "58"].contains(&protocol.to_lowercase().as_str());
        let ports = if is_icmp && action.is_some() {
            ["icmp_type", "icmp_code"]
        } else {
            ["from_port", "to_port"]
        };
        // An ACL takes a type or a code that is left out as 0, and a group as any.
        let unset = if action.is_some() { "0" } else { "-1" };
        let (service, spans) = service(
            protocol,
            ports.map(|name| {
                Some(shown(value(name)))
                    .filter(|it| !it.is_empty())
                    .unwrap_or(unset)
            }),
        );
        let spans = spans.filter(|_| ![Some(direction), action, number].contains(&Some(UNKNOWN)));

        let mut peers = Vec::new();
        for cidr in CIDRS.iter().flat_map(|name| items(value(name))).map(shown) {
            peers.push((cidr, traffic::network(cidr).map(traffic::addresses)));
        }
        let own_group = match shown(value("self")) {
            "true" => Some(OWN_GROUP),
            other => Some(other).filter(|it| *it == UNKNOWN),
        };
        let named = |peer: &'a Val| {
            if peer.text() == Some(group) {
                OWN_GROUP
            } else {
                shown(peer)
            }
        };
        let others: Vec<_> = OTHER_PEERS
            .iter()
            .flat_map(|name| items(value(name)))
            .map(named)
            .collect();
        peers.extend(
            others
                .into_iter()
                .chain(own_group)
                .map(|peer| (peer, (peer != UNKNOWN).then_some((peer, (0, 0))))),
        );
        peers.dedup();
        let rule = |(peer, addresses): (&str, Option<(&str, Span)>)| Self {
            text: format!(
                "{direction} {service} {} {peer}",
                if direction == "egress" { "to" } else { "from" }
            ),
            traffic: spans
                .zip(addresses)
                .map(|([protocols, ports], (family, addresses))| Traffic {
                    space: format!("{direction} {family}"),
                    spans: [protocols, ports, addresses],
                }),
            allows: !action.is_some_and(|action| action.eq_ignore_ascii_case("deny")),
            number: number.and_then(|number| number.parse().ok()).unwrap_or(0),
        };
        peers.into_iter().map(rule).collect()
    }
}

/// In words, and as protocols and ports. ICMP's type and code stand in the place of a port.
fn service(protocol: &str, [from, to]: [&str; 2]) -> (String, Option<[Span; 2]>) {
    let (name, number) = match protocol.to_lowercase().as_str() {
        "-1" | "all" => return ("on all ports".into(), Some([(0, 255), ALL_PORTS])),
        "tcp" | "6" => ("tcp", 6),
        "udp" | "17" => ("udp", 17),
        "icmp" | "1" => ("icmp", 1),
        "icmpv6" | "58" => ("icmpv6", 58),
        other => {
            return (
                format!("on protocol {protocol}"),
                other.parse().ok().map(|it| [(it, it), ALL_PORTS]),
            );
        }
    };
    let parsed = |text: &str| text.parse::<u16>().ok().map(u128::from);
    let (words, ports) = match (name.starts_with("icmp"), from, to) {
        (_, "-1", _) => (String::new(), Some(ALL_PORTS)),
        (true, _, "-1") => (
            format!(" type {from}"),
            parsed(from).map(|kind| (kind << 8, kind << 8 | 0xff)),
        ),
        (true, ..) => {
            let both = parsed(from)
                .zip(parsed(to))
                .map(|(kind, code)| kind << 8 | code);
            (format!(" type {from} code {to}"), both.map(|it| (it, it)))
        }
        _ if from == to => (format!(" {from}"), parsed(from).map(|it| (it, it))),
        _ => (
            format!(" {from}-{to}"),
            parsed(from).zip(parsed(to)).filter(|(from, to)| from <= to),
        ),
    };
    (
        format!("on {name}{words}"),
        ports.map(|ports| [(number, number), ports]),
    )
}
