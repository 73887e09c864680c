//! What a plan changes.

pub mod access;
pub mod alike;
pub mod changed_by;
pub mod drift;
pub mod graph;
pub mod guards;
mod missing_dependency;
pub mod moves;
pub mod outside;
pub mod pairing;
mod parse;
mod plan_json;
pub mod preflight;
pub mod reads;
pub mod risk;
pub mod value;
pub mod warnings;
pub mod within;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use serde::{Deserialize, Serialize};
use value::Val;

use crate::{
    redact::Secrets,
    request::RunOptions,
    terraform::{
        action::{Action, Trigger, step_name},
        address::{config_address, split_module},
        remote_state::RemoteState,
    },
    unit::{
        Evaluated,
        repair::{Restore, StateRepair},
    },
};

#[derive(Debug, Clone, PartialEq)]
pub struct ResourceChange {
    pub address: String,
    /// The module instance, or empty for the root.
    pub module: String,
    pub kind: String,
    /// The provider's full address.
    pub provider: String,
    pub deposed: Option<String>,
    pub action: Action,
    /// Terraform's own words for an action that tfrelay does not know, which counts as a replace.
    pub unknown_action: Option<String>,
    pub create_before_destroy: bool,
    /// A create in the place of an object that leaves the state and is not destroyed.
    pub forgets_old_object: bool,
    pub trigger: Option<Trigger>,
    pub previous_address: Option<String>,
    pub imported: bool,
    /// Terraform's `action_reason`.
    pub reason: Option<String>,
    /// Attribute paths, as [`value::Val::walk`] writes them.
    pub replace_paths: Vec<String>,
    pub before: Val,
    pub after: Val,
}

pub fn is_aws_provider(address: &str) -> bool {
    [
        "registry.terraform.io/hashicorp/aws",
        "registry.opentofu.org/hashicorp/aws",
    ]
    .contains(&address)
}

impl ResourceChange {
    pub fn new(address: String, kind: String, action: Action) -> Self {
        Self {
            address,
            module: String::new(),
            kind,
            provider: String::new(),
            deposed: None,
            action,
            unknown_action: None,
            create_before_destroy: false,
            forgets_old_object: false,
            trigger: None,
            previous_address: None,
            imported: false,
            reason: None,
            replace_paths: Vec::new(),
            before: Val::Null,
            after: Val::Null,
        }
    }

    /// Any provider may call its types `aws_`, so the name alone does not tell.
    pub fn is_of_aws_provider(&self) -> bool {
        is_aws_provider(&self.provider)
    }

    /// What the journal calls it.
    pub fn step_name(&self) -> Cow<'_, str> {
        step_name(&self.address, self.trigger.as_ref())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct OutputChange {
    pub name: String,
    /// `None` if it stays as it is.
    pub action: Option<Action>,
    pub before: Val,
    pub after: Val,
    /// The type of `after` as a state has it, if all of that is known. Otherwise null.
    pub kind: serde_json::Value,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    pub changes: Vec<ResourceChange>,
    pub outputs: Vec<OutputChange>,
    /// Changes made outside Terraform.
    pub drift: Vec<ResourceChange>,
    /// Of a drift check: what CloudTrail says of each, or why it was not asked, by address.
    pub changed_by: BTreeMap<String, String>,
    pub only_refreshes: bool,
    /// It stands for a [`StateRepair`], which is a change even if no address comes or goes.
    pub repairs_state: bool,
    /// It is a drift check's, so whatever is left in `drift` counts.
    pub is_check: bool,
    /// The resources and data sources that its changes follow from.
    pub relevant: BTreeSet<String>,
    /// A check's address and its message.
    pub failed_checks: Vec<(String, String)>,
    /// How many resources and data sources the configuration has.
    pub declared_resources: usize,
    /// Resources with provisioners, by configuration address.
    pub provisioned: Vec<String>,
    /// `external` data sources.
    pub external_programs: Vec<String>,
    /// Whatever else runs a program without being changed.
    pub other_programs: Vec<String>,
    /// Each AWS provider that names a region or an identity of its own, in words.
    pub aws_providers: Vec<String>,
    /// What Terraform has put off to a later plan.
    pub deferred: Vec<String>,
    pub is_incomplete: bool,
    pub unknown_keys: BTreeSet<String>,
    /// What the state, data sources included, has a sensitive value in, by configuration address.
    pub marked: BTreeSet<String>,
    /// A dependent and its dependency as the state records them, by configuration address.
    pub recorded_dependencies: Vec<(String, String)>,
    /// Those that were read while planning.
    pub remote_states: Vec<RemoteState>,
    /// The names that the code sets in each resource, by configuration address.
    pub arguments: BTreeMap<String, Vec<String>>,
    /// The `provider` block of each resource, by configuration address.
    pub provider_keys: BTreeMap<String, String>,
    /// The constant texts in each of those blocks of the AWS provider, by JSON pointer.
    pub provider_constants: BTreeMap<String, Vec<(String, String)>>,
    /// The documents of the IAM policies in the state, by ARN.
    pub managed_policies: BTreeMap<String, String>,
    /// The resources that the access of others is judged by.
    pub existing: Vec<Existing>,
    pub reads: reads::Reads,
}

/// A resource of the state, as the refresh has found it.
#[derive(Debug, Clone, PartialEq)]
pub struct Existing {
    pub address: String,
    pub kind: String,
    pub provider: String,
    pub values: Val,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub add: usize,
    pub change: usize,
    pub destroy: usize,
}

/// Changes of the state alone, which Terraform counts apart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateCounts {
    pub imported: usize,
    pub moved: usize,
    pub forgotten: usize,
}

impl StateCounts {
    /// `None` if there are none.
    pub fn of<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> Option<Self> {
        let mut counts = Self::default();
        for change in plans.into_iter().flat_map(|plan| &plan.changes) {
            counts.imported += usize::from(change.imported);
            counts.moved += usize::from(change.previous_address.is_some());
            counts.forgotten +=
                usize::from(change.action == Action::Forget || change.forgets_old_object);
        }
        Some(counts).filter(|counts| *counts != Self::default())
    }

    /// What follows the other counts, once it has happened.
    pub fn as_done(&self) -> String {
        self.in_words(["imported", "moved", "forgotten"])
    }

    pub fn as_planned(&self) -> String {
        self.in_words(["to import", "to move", "to forget"])
    }

    fn in_words(&self, words: [&str; 3]) -> String {
        let counts = [self.imported, self.moved, self.forgotten]
            .into_iter()
            .zip(words);
        counts
            .filter(|(count, _)| *count > 0)
            .map(|(count, word)| format!(", {count} {word}"))
            .collect()
    }
}

impl Counts {
    /// As Terraform counts: a replace both adds and destroys.
    pub fn of(actions: impl IntoIterator<Item = Action>) -> Self {
        actions
            .into_iter()
            .fold(Self::default(), |sum, action| Self {
                add: sum.add + usize::from(action.creates()),
                change: sum.change + usize::from(action == Action::Update),
                destroy: sum.destroy + usize::from(action.destroys()),
            })
    }
}

impl ResourceChange {
    /// For a change of the state that no plan's JSON has.
    fn at(address: &str, action: Action) -> Self {
        let in_code = config_address(address);
        let (module, resource) = split_module(&in_code);
        let kind = resource.split('.').next().unwrap_or_default();
        Self {
            module: module.to_owned(),
            imported: action == Action::Import,
            ..Self::new(address.to_owned(), kind.to_owned(), action)
        }
    }
}

impl Plan {
    /// What the state regains counts as imported.
    pub fn of_repair(repair: &StateRepair) -> Self {
        let change = ResourceChange::at;
        let mut changes = Vec::new();
        if let Some(Restore { effect, .. }) = &repair.restore {
            changes.extend(effect.forgotten.iter().map(|it| change(it, Action::Forget)));
            let regained = effect.regained.iter().chain(&effect.swapped);
            changes.extend(regained.map(|it| change(it, Action::Import)));
        }
        Self {
            changes,
            repairs_state: true,
            ..Self::default()
        }
    }

    /// A read alone is no change: a `check` block plans one on every run.
    pub fn has_changes(&self) -> bool {
        self.changes
            .iter()
            .any(|change| change.action != Action::Read)
            || self.repairs_state
            || self.changes_outputs()
            || self.accepted_drift() > 0
            || (self.is_check && !self.drift.is_empty())
    }

    /// The plan's JSON does not say whether it only refreshes.
    pub fn made_for(self, options: &RunOptions) -> Self {
        Self {
            only_refreshes: options.only_refreshes(),
            ..self
        }
    }

    /// A destroy's JSON omits the objects that are gone already, and applying it takes them out of the state.
    pub fn with_vanished<'a>(mut self, addresses: impl Iterator<Item = &'a String>) -> Self {
        let vanished = Vec::from_iter(addresses.map(|it| ResourceChange::at(it, Action::Delete)));
        if !vanished.is_empty() {
            (self.drift, self.only_refreshes) = (vanished, true);
        }
        self
    }

    /// Whether the code names that argument, outside any dynamic block. It may, if the plan lacks that code.
    pub fn may_name(&self, config_address: &str, argument: &str) -> bool {
        self.arguments
            .get(config_address)
            .is_none_or(|names| names.iter().any(|name| name == argument))
    }

    /// What a finding about access stands for, with its position among the changes and then the drift.
    pub fn cause_of(&self, found: &access::AccessChange) -> (usize, &ResourceChange) {
        match self.is_check {
            true => (self.changes.len() + found.change, &self.drift[found.change]),
            false => (found.change, &self.changes[found.change]),
        }
    }

    pub fn accepted_drift(&self) -> usize {
        if self.only_refreshes {
            self.drift.len()
        } else {
            0
        }
    }

    /// A provisional plan, with whatever came from a stand-in for an upstream output made unknown.
    pub fn without(mut self, stand_ins: &[String]) -> Self {
        let values = self
            .changes
            .iter_mut()
            .map(|change| &mut change.after)
            .chain(self.outputs.iter_mut().map(|output| &mut output.after));
        values.for_each(|value| value.forget(stand_ins));
        self
    }

    /// The plan as it is judged: with the values that tfrelay has worked out.
    pub fn with(&self, evaluated: &Evaluated) -> Cow<'_, Self> {
        let mut plan = Cow::Borrowed(self);
        for (at, change) in self.changes.iter().enumerate() {
            for (name, text) in evaluated.get(&change.address).into_iter().flatten() {
                let value = text
                    .as_deref()
                    .map_or(change.before.get(name).clone(), |text| {
                        Val::Text(text.into())
                    });
                plan.to_mut().changes[at].after.set(name, value);
            }
        }
        plan
    }

    /// An old value that stands where a secret is about to stand is taken for that secret's last value.
    pub fn learn_replaced_secrets(&self, secrets: &Secrets) {
        let redactor = secrets.redactor();
        let of_resources = self
            .changes
            .iter()
            .map(|change| (&change.before, &change.after));
        let of_outputs = self
            .outputs
            .iter()
            .map(|output| (&output.before, &output.after));
        for (before, after) in of_resources.chain(of_outputs) {
            Val::walk(before, after, &mut |_, old, new| {
                let (Some(old), Some(new)) = (old.text(), new.text()) else {
                    return;
                };
                for span in redactor.lasting_secrets_in(new) {
                    let rest = old.strip_prefix(&new[..span.start]);
                    if let Some(replaced) =
                        rest.and_then(|rest| rest.strip_suffix(&new[span.end..]))
                    {
                        secrets.learn_marked(&replaced.into());
                    }
                }
            });
        }
    }

    pub fn changes_outputs(&self) -> bool {
        self.outputs.iter().any(|output| output.action.is_some())
    }
}

#[cfg(test)]
pub mod testing {
    use serde_json::{Value, json};

    use super::*;

    /// A plan from `(address, actions, rest of the change)`. Actions are separated by commas.
    pub fn plan(changes: &[(&str, &str, Value)]) -> Plan {
        Plan::parse(
            plan_json(changes).to_string().as_bytes(),
            &Default::default(),
        )
        .unwrap()
    }

    pub fn plan_json(changes: &[(&str, &str, Value)]) -> Value {
        let resource = |(address, actions, rest): &(&str, &str, Value)| {
            let mut change = rest.clone();
            change["actions"] = actions.split(',').collect();
            let bare = config_address(address);
            let kind = split_module(&bare)
                .1
                .trim_start_matches("data.")
                .split('.')
                .next()
                .unwrap();
            let provider = match kind.split('_').next().unwrap() {
                "terraform" => "terraform.io/builtin/terraform".to_owned(),
                name => format!("registry.terraform.io/hashicorp/{name}"),
            };
            json!({"address": address, "type": kind, "provider_name": provider, "change": change,
                "deposed": rest["deposed"], "action_reason": rest["reason"], "previous_address": rest["moved"]})
        };
        json!({"format_version": "1.2", "resource_changes": changes.iter().map(resource).collect::<Vec<_>>()})
    }
}
