//! What a refresh has found that was really changed outside Terraform.
//!
//! A refresh also finds what the last apply did through other resources, and values that a provider spells anew.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::{
    Plan, ResourceChange,
    access::{
        self, AccessChange, Effect, Surroundings,
        declared::{Declared, listings},
    },
    value::Val,
};
use crate::{base::digest, terraform::action::Action};

/// One unit's plan, among those of its run.
pub struct Refresh<'a> {
    plan: &'a Plan,
    declared: &'a Declared<'a>,
    surroundings: Surroundings<'a>,
    changes: HashMap<&'a str, &'a ResourceChange>,
}

impl<'a> Refresh<'a> {
    pub fn new(plan: &'a Plan, declared: &'a Declared<'a>, surroundings: Surroundings<'a>) -> Self {
        let changes = plan
            .changes
            .iter()
            .map(|change| (change.address.as_str(), change))
            .collect();
        Self {
            plan,
            declared,
            surroundings,
            changes,
        }
    }

    /// With `accepted`, it has all the undeclared access but that. An apply takes such access into the state, and that
    /// must not end its drift. Without, it has only what the state lacks.
    pub fn outside_changes(&self, accepted: Option<&BTreeSet<String>>) -> Vec<ResourceChange> {
        let mut all = if accepted.is_some() {
            self.with_listings()
        } else {
            self.plan.drift.clone()
        };
        for drift in all
            .iter_mut()
            .filter(|drift| drift.action == Action::Update)
        {
            let found = drift.clone();
            for (name, now) in found.after.entries() {
                drift.before.set(
                    name,
                    self.expected(&found, name, accepted)
                        .unwrap_or_else(|| now.clone()),
                );
            }
        }
        all.retain(|drift| drift.action == Action::Delete || !is_same(&drift.before, &drift.after));
        all
    }

    /// What a plan with `refresh_only` accepts, as digests.
    pub fn undeclared_access(&self) -> BTreeSet<String> {
        let mut digests = BTreeSet::new();
        for resource in self.with_listings() {
            for name in listings(&resource.kind) {
                let items = self.declared.undeclared(&resource, name);
                digests.extend(
                    items
                        .into_iter()
                        .map(|item| digest_of(&resource, name, item)),
                );
            }
        }
        digests
    }

    /// What `drift` has done to access, and whether an apply would undo it.
    pub fn access_of(&self, at: usize, drift: &ResourceChange) -> Vec<AccessChange> {
        let mut undone = drift.clone();
        let mut lasting = drift.clone();
        for (name, now) in drift.after.entries() {
            let other = if self.undoes(drift, name) {
                &mut lasting
            } else {
                &mut undone
            };
            other.before.set(name, now.clone());
        }
        let by_hand = "An apply would not undo it: remove it by hand, or declare it in the code";
        let parts = [(&undone, "An apply would undo it"), (&lasting, by_hand)];
        let mut all = Vec::new();
        for (part, remedy) in
            parts
                .into_iter()
                .take(if drift.action == Action::Delete { 1 } else { 2 })
        {
            for found in access::of_drift(at, part, self.plan, self.declared, self.surroundings) {
                all.push(AccessChange {
                    what: format!("{}. {remedy}", found.what),
                    ..found
                });
            }
        }
        all
    }

    /// The refresh's changes, and an empty one for each other resource that has listings.
    fn with_listings(&self) -> Vec<ResourceChange> {
        let mut all = BTreeMap::new();
        for existing in self
            .plan
            .existing
            .iter()
            .filter(|existing| !listings(&existing.kind).is_empty())
        {
            let unchanged = ResourceChange {
                provider: existing.provider.clone(),
                before: existing.values.clone(),
                after: existing.values.clone(),
                ..ResourceChange::new(
                    existing.address.clone(),
                    existing.kind.clone(),
                    Action::Update,
                )
            };
            all.insert(&existing.address, unchanged);
        }
        all.extend(
            self.plan
                .drift
                .iter()
                .map(|drift| (&drift.address, drift.clone())),
        );
        all.into_values().collect()
    }

    /// What the argument would be if nobody had touched it. `None` if nobody has.
    fn expected(
        &self,
        drift: &ResourceChange,
        name: &str,
        accepted: Option<&BTreeSet<String>>,
    ) -> Option<Val> {
        let [old, now] = [&drift.before, &drift.after].map(|side| side.unmarked().get(name));
        let is_in_code = self.surroundings.code_may_set(self.plan, drift, name);
        let is_undone = self
            .changes
            .get(drift.address.as_str())
            .is_some_and(|change| sets(change, name));
        if listings(&drift.kind).contains(&name) && !is_undone {
            let is_new = |item: &&Val| match accepted.filter(|_| !is_in_code) {
                Some(accepted) => !accepted.contains(&digest_of(drift, name, item)),
                None => !old.any(&|part| is_same(part, item)),
            };
            let added: Vec<_> = self
                .declared
                .undeclared(drift, name)
                .into_iter()
                .filter(is_new)
                .collect();
            let Val::List(all) = now.unmarked() else {
                return added.first().map(|_| Val::Null);
            };
            return Some(Val::List(
                all.iter()
                    .filter(|item| !added.contains(&item.unmarked()))
                    .cloned()
                    .collect(),
            ));
        }
        let widens = || {
            let mut alone = ResourceChange {
                before: drift.after.clone(),
                ..drift.clone()
            };
            alone.before.set(name, old.clone());
            let found = access::of_drift(0, &alone, self.plan, self.declared, self.surroundings);
            found.iter().any(|it| it.effect == Effect::Widens)
                && !self.declared.has_part_for(drift, name)
        };
        (!is_same(old, now) && (is_in_code || is_undone || widens())).then(|| old.clone())
    }

    fn undoes(&self, drift: &ResourceChange, name: &str) -> bool {
        self.changes
            .get(drift.address.as_str())
            .is_some_and(|change| change.action.destroys() || sets(change, name))
    }
}

fn sets(change: &ResourceChange, name: &str) -> bool {
    let [now, planned] = [&change.before, &change.after].map(|side| side.unmarked().get(name));
    change.action != Action::Delete && *planned.unmarked() != Val::Unknown && !is_same(now, planned)
}

fn digest_of(resource: &ResourceChange, name: &str, item: &Val) -> String {
    digest::short(format!(
        "{} {name} {}",
        resource.address,
        item.to_json(&Value::Null)
    ))
}

/// A provider's first refresh fills in empty values, and may lay a document out anew.
fn is_same(old: &Val, new: &Val) -> bool {
    let is_blank =
        |value: &Val| value.is_empty() || matches!(value.text(), Some("" | "false" | "0"));
    let as_json = |value: &Val| serde_json::from_str::<Value>(value.text()?).ok();
    let mut same = true;
    Val::walk(old.unmarked(), new.unmarked(), &mut |_, old, new| {
        let (old, new) = (old.unmarked(), new.unmarked());
        let is_filled_in = (old.is_empty() && is_blank(new)) || (new.is_empty() && is_blank(old));
        same &=
            old == new || is_filled_in || as_json(old).is_some_and(|old| Some(old) == as_json(new));
    });
    same
}
