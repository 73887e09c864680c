//! Drift is what an apply would now change, and access that was added by hand.

use std::collections::HashSet;

use super::{
    Plan, ResourceChange,
    access::{AccessChange, Effect},
    guards::covers,
    reads,
    value::{Val, is_under},
};
use crate::{
    base::digest,
    terraform::{action::Action, address::config_address},
};

impl Plan {
    /// Leaves only the changes that are drift: no reads, no output that catches up, and nothing that `ignore` names.
    pub fn keep_drifted_changes(&mut self, ignore: &[String]) {
        self.changes
            .retain(|change| change.action != Action::Read && !is_ignored(change, ignore));
        let drifted: HashSet<_> = self
            .changes
            .iter()
            .map(|change| change.address.clone())
            .collect();
        self.changes.retain(|change| {
            change
                .trigger
                .as_ref()
                .is_none_or(|trigger| drifted.contains(&trigger.resource))
        });
        // An output that is unknown only follows a resource, which is either listed or ignored.
        let follows = |value: &Val| value.any(&|part| *part == Val::Unknown);
        // Terraform names a whole resource, where the code does not pick one instance.
        let relevant: HashSet<_> = self
            .relevant
            .iter()
            .map(|address| config_address(address))
            .collect();
        let only_catch_up = self.changes.is_empty()
            && self
                .drift
                .iter()
                .any(|drift| relevant.contains(&config_address(&drift.address)))
            && !self
                .relevant
                .iter()
                .any(|address| reads::reads_outside(address));
        self.outputs.retain(|output| {
            let is_named = ignore
                .iter()
                .any(|glob| covers(glob, &format!("output.{}", output.name)));
            !only_catch_up && !follows(&output.after) && !is_named
        });
    }

    /// Of the changes outside Terraform, those that an apply would undo or that may widen access, with that access.
    pub fn drift_among(
        &self,
        outside: Vec<ResourceChange>,
        ignore: &[String],
        access_of: impl Fn(usize, &ResourceChange) -> Vec<AccessChange>,
    ) -> (Vec<ResourceChange>, Vec<AccessChange>) {
        let undone: HashSet<_> = self.changes.iter().map(|change| &change.address).collect();
        let (mut kept, mut access) = (Vec::new(), Vec::new());
        for drift in outside
            .into_iter()
            .filter(|drift| !is_ignored(drift, ignore))
        {
            let mut heeded = drift.clone();
            for (name, now) in drift
                .after
                .entries()
                .filter(|(name, _)| names(ignore, &drift, name))
            {
                heeded.before.set(name, now.clone());
            }
            let found = access_of(kept.len(), &heeded);
            if undone.contains(&drift.address)
                || found.iter().any(|it| it.effect != Effect::Narrows)
            {
                kept.push(drift);
                access.extend(found);
            }
        }
        (kept, access)
    }

    /// The same for the same drift. Planned values are left out, since a timestamp differs every time.
    pub fn drift_fingerprint(&self) -> String {
        let mut facts = String::new();
        for change in &self.changes {
            facts += &format!("{} {:?}\n", change.address, change.action);
            Val::walk(&change.before, &change.after, &mut |path, before, after| {
                if before != after && *after != Val::Unknown {
                    facts += &format!("{path} {before:?}\n");
                }
            });
        }
        let undone: HashSet<_> = self.changes.iter().map(|change| &change.address).collect();
        for drift in &self.drift {
            let changed = drift
                .after
                .entries()
                .filter(|(name, now)| drift.before.get(name) != *now);
            let is_undone = |name: &str| {
                undone.contains(&drift.address)
                    && !super::access::declared::listings(&drift.kind).contains(&name)
            };
            facts.extend(
                changed
                    .filter(|(name, _)| !is_undone(name))
                    .map(|it| format!("{} {it:?}\n", drift.address)),
            );
        }
        facts.extend(
            self.outputs
                .iter()
                .filter(|output| output.action.is_some())
                .map(|output| format!("output.{}\n", output.name)),
        );
        digest::short(facts)
    }
}

fn names(ignore: &[String], change: &ResourceChange, path: &str) -> bool {
    let addresses = [change.address.clone(), config_address(&change.address)];
    ignore.iter().any(|glob| {
        addresses
            .iter()
            .any(|address| covers(glob, &format!("{address}.{path}")))
    })
}

fn is_ignored(change: &ResourceChange, ignore: &[String]) -> bool {
    if ignore.iter().any(|glob| covers(glob, &change.address)) {
        return true;
    }
    if !matches!(change.action, Action::Update | Action::Replace) {
        return false;
    }
    let named = |path: &str| names(ignore, change, path);
    let (mut ignored, mut other) = (false, false);
    Val::walk(&change.before, &change.after, &mut |path, before, after| {
        // The AWS provider copies `tags` into `tags_all`.
        let as_tags = path
            .strip_prefix("tags_all")
            .map(|rest| format!("tags{rest}"));
        if before.unmarked() == after.unmarked() || (before.is_empty() && after.is_empty()) {
        } else if named(path) || as_tags.is_some_and(|path| named(&path)) {
            ignored = true;
        } else {
            // A computed attribute goes unknown whenever another one changes.
            other |= *after.unmarked() != Val::Unknown
                || change
                    .replace_paths
                    .iter()
                    .any(|forcing| is_under(path, forcing));
        }
    });
    ignored && !other
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::change::testing::plan;

    #[test]
    fn a_change_is_ignored_only_if_all_of_it_is() {
        let change = json!({"before": {"size": 1, "tags": {"A": "1"}, "tags_all": {"A": "1"}, "version": 1},
            "after": {"size": 2, "tags": {}, "tags_all": {}}, "after_unknown": {"version": true}});
        for (ignore, drifted) in [
            (&["a.b"][..], false),
            (&["*.size", "a.b.tags"], false),
            (&["a.b.size", "a.*.tags.A"], false),
            (&["a.b.tags"], true),
            (&["a.c"], true),
        ] {
            let mut plan = plan(&[("a.b[0]", "update", change.clone())]);
            plan.keep_drifted_changes(
                &ignore
                    .iter()
                    .map(|glob| (*glob).to_owned())
                    .collect::<Vec<_>>(),
            );
            assert_eq!(plan.has_changes(), drifted, "{ignore:?}");
        }
    }

    #[test]
    fn the_fingerprint_follows_what_exists_and_not_what_is_planned() {
        let print = |before, after| {
            plan(&[(
                "a.b",
                "update",
                json!({"before": {"x": before}, "after": {"x": after}}),
            )])
            .drift_fingerprint()
        };
        assert_eq!(print("old", "12:00"), print("old", "12:05"));
        assert_ne!(print("old", "12:00"), print("other", "12:00"));
    }
}
