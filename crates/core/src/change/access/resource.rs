//! One resource's arguments before and after, and what has been found in them.

use std::collections::BTreeMap;

use super::{Effect, Surroundings, network::GroupRules};
use crate::{
    change::{Plan, ResourceChange, value::Val},
    redact::MASK,
    terraform::action::Action,
};

pub const UNKNOWN: &str = "(known after apply)";

#[derive(Clone)]
pub struct Resource<'a> {
    pub change: &'a ResourceChange,
    pub plan: &'a Plan,
    pub group_rules: &'a GroupRules,
    /// The change has happened, so the state shows its end.
    pub is_drift: bool,
    surroundings: Surroundings<'a>,
    /// The first sensitive argument that was read.
    sensitive: Option<&'a str>,
    findings: Vec<(Effect, String)>,
}

impl<'a> Resource<'a> {
    pub fn new(
        change: &'a ResourceChange,
        plan: &'a Plan,
        group_rules: &'a GroupRules,
        surroundings: Surroundings<'a>,
    ) -> Self {
        Self {
            change,
            plan,
            group_rules,
            is_drift: false,
            surroundings,
            sensitive: None,
            findings: Vec::new(),
        }
    }

    pub fn kind(&self) -> &'a str {
        &self.change.kind
    }

    pub fn is_deleted(&self) -> bool {
        self.change.action == Action::Delete
    }

    /// Before and after. An argument that the code leaves to the provider counts as unchanged.
    pub fn sides(&mut self, name: &'a str) -> [&'a Val; 2] {
        let [before, after] = [&self.change.before, &self.change.after].map(|side| {
            if matches!(side, Val::Sensitive(_)) || side.get(name).has_sensitive() {
                self.sensitive.get_or_insert(name);
            }
            field(side, name)
        });
        if self.is_left_to_provider(name) {
            [before, before]
        } else {
            [before, after]
        }
    }

    /// The wanted arguments of the resource and of its blocks: the items before and after, by a path without indexes.
    pub fn at_any_depth(
        &mut self,
        is_wanted: impl Fn(&str, &Val) -> bool,
    ) -> BTreeMap<String, [Vec<&'a Val>; 2]> {
        let mut found: BTreeMap<String, [Vec<&Val>; 2]> = BTreeMap::new();
        for (side, values) in [&self.change.before, &self.change.after]
            .into_iter()
            .enumerate()
        {
            for (top, value) in values.entries() {
                let is_kept = side == 1 && self.is_left_to_provider(top);
                let value = if is_kept {
                    field(&self.change.before, top)
                } else {
                    value
                };
                let mut to_visit = vec![(top.to_owned(), top, value.unmarked())];
                while let Some((path, name, value)) = to_visit.pop() {
                    if is_wanted(name, value) {
                        self.sides(top);
                        found.entry(path).or_default()[side].extend(items(value));
                    // Blocks come in lists. The keys of a bare map are the user's, as a tag's are.
                    } else if let Val::List(blocks) = value {
                        let inner = blocks.iter().flat_map(Val::entries);
                        to_visit.extend(
                            inner.map(|(name, it)| (format!("{path}.{name}"), name, it.unmarked())),
                        );
                    }
                }
            }
        }
        found
    }

    pub fn is_left_to_provider(&self, name: &str) -> bool {
        *field(&self.change.after, name) == Val::Unknown
            && !self.surroundings.code_may_set(self.plan, self.change, name)
    }

    /// A provider with a role of its own works in another account than the run.
    pub fn account(&self) -> Option<&'a str> {
        field(&self.change.before, "arn")
            .text()
            .and_then(account_in)
            .or(self.surroundings.account)
    }

    pub fn say(&mut self, effect: Effect, what: String) {
        self.findings.push((effect, what));
    }

    /// Each with its rank.
    pub fn findings(self) -> Vec<(Effect, usize, String)> {
        let masked = |(effect, what): (Effect, String)| {
            (
                effect,
                super::rank(&what),
                self.sensitive
                    .map_or(what, |name| format!("{name} is {MASK}")),
            )
        };
        let mut findings: Vec<_> = self.findings.into_iter().map(masked).collect();
        findings.sort_by_key(|(effect, ..)| *effect);
        findings.dedup();
        findings
    }
}

/// Without its mark. Every part of an unknown value is unknown.
pub fn field<'a>(value: &'a Val, name: &str) -> &'a Val {
    match value.unmarked() {
        Val::Unknown => &Val::Unknown,
        known => known.get(name).unmarked(),
    }
}

/// A list's items, or a value by itself. An empty text is no item.
pub fn items(value: &Val) -> Vec<&Val> {
    let all = match value.unmarked() {
        Val::List(items) => items.iter().map(Val::unmarked).collect(),
        one => vec![one],
    };
    all.into_iter()
        .filter(|item| **item != Val::Null && item.text() != Some(""))
        .collect()
}

pub fn shown(value: &Val) -> &str {
    value
        .text()
        .unwrap_or(if *value == Val::Null { "" } else { UNKNOWN })
}

/// Of an ARN or an account's number.
pub fn account_in(text: &str) -> Option<&str> {
    let part = if text.starts_with("arn:") {
        text.split(':').nth(4)?
    } else {
        text
    };
    (part.len() == 12 && part.bytes().all(|byte| byte.is_ascii_digit())).then_some(part)
}
