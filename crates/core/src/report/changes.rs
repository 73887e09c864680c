//! A unit's changes, redacted and in the order in which they are shown.

use std::collections::BTreeMap;

use super::{
    UnitPlan,
    diff::Diff,
    graph::{self, Drawing},
};
use crate::{
    change::ResourceChange,
    redact::{Clean, Redactor},
    terraform::action::Action,
};

pub struct Unit {
    pub name: Clean,
    pub deferred: Option<Clean>,
    /// By module, with the root first.
    pub modules: Vec<(Clean, Vec<Change>)>,
    pub outputs: Vec<(Action, Diff)>,
    pub drift: Vec<Change>,
    pub drawing: Option<Drawing>,
}

pub struct Change {
    /// Unique within the report.
    pub number: usize,
    pub address: Clean,
    pub action: Action,
    /// Why it is destroyed, and whatever else happens to it.
    pub notes: Clean,
    /// Of a change outside Terraform.
    pub changed_by: Option<Clean>,
    pub diff: Diff,
}

impl Unit {
    pub fn new(
        unit: &UnitPlan<'_>,
        numbers: &mut std::ops::RangeFrom<usize>,
        redactor: &Redactor,
    ) -> Self {
        let mut view = |change| Change::new(change, numbers.next().unwrap_or_default(), redactor);
        let mut modules: BTreeMap<&str, Vec<Change>> = BTreeMap::new();
        for change in &unit.plan.changes {
            modules
                .entry(&change.module)
                .or_default()
                .push(view(change));
        }
        modules
            .values_mut()
            .for_each(|changes| changes.sort_by_key(|change| change.action));
        let output = |output: &crate::change::OutputChange| {
            Some((
                output.action?,
                Diff::new(&output.name, &output.before, &output.after, &[], redactor),
            ))
        };
        let drift = unit.plan.drift.iter().map(|change| Change {
            changed_by: unit
                .plan
                .changed_by
                .get(&change.address)
                .map(|who| redactor.text(who).printable().shortened(500)),
            ..view(change)
        });
        Self {
            name: Clean::identifier(unit.name),
            deferred: unit.deferred.map(|rule| redactor.text(rule)),
            modules: modules
                .into_iter()
                .map(|(module, changes)| (redactor.address(module), changes))
                .collect(),
            outputs: unit.plan.outputs.iter().filter_map(output).collect(),
            // A provider that turns null into an empty list on its first refresh has seen no change.
            drift: drift
                .filter(|change| !change.diff.changed.is_empty())
                .collect(),
            drawing: graph::of_resources(unit.plan, unit.graph, redactor),
        }
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.modules.iter().flat_map(|(_, changes)| changes)
    }
}

impl Change {
    fn new(change: &ResourceChange, number: usize, redactor: &Redactor) -> Self {
        // A path that leads into a sensitive value would show its keys.
        let forcing = change.replace_paths.iter().map(|path| {
            let top = path.split(['.', '[']).next().unwrap_or(path);
            if change.before.get(top).has_sensitive() || change.after.get(top).has_sensitive() {
                top
            } else {
                path
            }
        });
        let notes = [
            change
                .unknown_action
                .as_ref()
                .map(|action| format!("unknown action: {action}")),
            change
                .deposed
                .as_ref()
                .map(|key| format!("deposed object {key}, left by an earlier replace")),
            (!change.replace_paths.is_empty())
                .then(|| format!("forced by {}", crate::base::text::list(forcing, 5))),
            change.reason.as_deref().and_then(reason),
            (change.action == Action::Replace && change.unknown_action.is_none()).then(|| {
                if change.create_before_destroy {
                    "the new one is created first"
                } else {
                    "the old one is destroyed first"
                }
                .to_owned()
            }),
            change.trigger.as_ref().map(ToString::to_string),
            change
                .forgets_old_object
                .then(|| "the old one leaves the state, and is not destroyed".to_owned()),
            (change.action == Action::Forget)
                .then(|| "leaves the state, and is not destroyed".to_owned()),
            change
                .previous_address
                .as_ref()
                .map(|previous| format!("moved from {previous}")),
            (change.imported && change.action != Action::Import).then(|| "imported".to_owned()),
        ];
        let after = if change.action == Action::Forget {
            &change.before
        } else {
            &change.after
        };
        Self {
            number,
            address: redactor.address(&change.address),
            action: change.action,
            changed_by: None,
            notes: redactor
                .text(&notes.into_iter().flatten().collect::<Vec<_>>().join("; "))
                .printable()
                .shortened(1000),
            diff: Diff::new("", &change.before, after, &change.replace_paths, redactor),
        }
    }
}

fn reason(code: &str) -> Option<String> {
    Some(
        match code {
            "replace_because_cannot_update" => return None,
            "replace_because_tainted" => "it is tainted",
            "replace_by_request" => "the request asks to replace it",
            "replace_by_triggers" => "replace_triggered_by has fired",
            "delete_because_no_resource_config" => "it is no longer in the configuration",
            "delete_because_no_module" => "its module is no longer in the configuration",
            "delete_because_wrong_repetition" => "count or for_each was added or removed",
            "delete_because_count_index" => "its index is past count",
            "delete_because_each_key" => "its key is no longer in for_each",
            "delete_because_no_move_target" => "it is moved to an address that does not exist",
            "read_because_config_unknown"
            | "read_because_dependency_pending"
            | "read_because_check_nested" => "read during apply",
            other => return Some(other.replace('_', " ")),
        }
        .to_owned(),
    )
}

impl Action {
    /// Beside the colour, so that colour is never the only signal.
    pub(super) fn sign(self) -> &'static str {
        match self {
            Self::Delete => "-",
            Self::Replace => "-/+",
            Self::Forget => ".",
            Self::Update => "~",
            Self::Create => "+",
            Self::Invoke => "!",
            Self::Import => "<-",
            Self::Move => "->",
            Self::Read => "<=",
        }
    }
}
