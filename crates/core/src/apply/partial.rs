//! What an apply that did not finish has left behind: its steps, set against the state.

use std::{borrow::Cow, collections::BTreeSet};

use crate::{
    base::{
        error::{Code, Error},
        text,
    },
    change::{Plan, ResourceChange, value::Val},
    run::journal::{Step, UnitLog},
    terraform::{action::Action, address, state::State},
};

/// How many addresses a message lists.
pub const NAMED: usize = 25;

pub struct PartialApply<'a> {
    log: &'a UnitLog,
    state: Option<&'a State>,
    /// Begun and not finished, which includes those that failed.
    pub in_flight: Vec<&'a Step>,
    /// Created, and not in the state. `None` if the state could not be read.
    lacking: Option<Vec<&'a Step>>,
}

pub fn list_steps<'a>(steps: impl IntoIterator<Item = &'a Step>, most: usize) -> String {
    text::list(
        steps
            .into_iter()
            .map(|step| format!("{} ({})", step.address, step.action.as_str())),
        most,
    )
}

impl<'a> PartialApply<'a> {
    pub fn of(log: &'a UnitLog, state: Option<&'a State>) -> Self {
        let is_recorded = |state: &State, step: &Step| {
            state
                .id_of(&step.address)
                .is_some_and(|id| id.is_none() || step.id.is_none() || *id == step.id)
        };
        let created = || {
            log.latest_steps()
                .filter(|step| step.action == Action::Create && step.finished.is_some())
        };
        Self {
            log,
            state,
            in_flight: log
                .latest_steps()
                .filter(|step| step.finished.is_none())
                .collect(),
            lacking: state
                .map(|state| created().filter(|step| !is_recorded(state, step)).collect()),
        }
    }

    pub fn lacks_finished(&self) -> bool {
        self.lacking.as_ref().is_some_and(|steps| !steps.is_empty())
    }

    /// Whether a create was in flight whose object the state may not have.
    pub fn lacks_in_flight(&self, plan: &Plan) -> bool {
        let is_recorded = |step: &Step| {
            let Some(id) = self.state.and_then(|state| state.id_of(&step.address)) else {
                return false;
            };
            // Where the create comes first, what the state has may still be the old object.
            let old = plan.changes.iter().find(|change| {
                change.address == step.address
                    && (change.create_before_destroy || change.forgets_old_object)
            });
            old.is_none_or(|old| {
                id.as_deref()
                    .is_some_and(|id| *old.before.get("id").unmarked() != Val::Text(id.into()))
            })
        };
        self.in_flight
            .iter()
            .any(|step| step.action == Action::Create && !is_recorded(step))
    }

    /// The addresses in `plan` at which a step is not on record as finished.
    pub fn not_seen_to_finish<'p>(&self, plan: &'p Plan) -> Vec<Cow<'p, str>> {
        let done = self.log.done();
        let is_open = |change: &&ResourceChange| {
            done.get(&*change.step_name()).map_or(0, BTreeSet::len) < change.action.steps()
        };
        plan.changes
            .iter()
            .filter(is_open)
            .map(ResourceChange::step_name)
            .collect()
    }

    /// Terraform plans an action only with its trigger, so after a pause between the two it never runs.
    pub fn actions_not_run(&self, plan: &Plan, is_provisional: bool) -> Option<Error> {
        // One Terraform that has run from start to end has run all its actions.
        if self.log.earlier_steps == 0 && !self.log.is_complete {
            return None;
        }
        let finished: BTreeSet<&str> = self
            .log
            .finished()
            .map(|step| step.address.as_str())
            .collect();
        let is_skipped = |change: &&ResourceChange| {
            let was_due = !is_provisional
                || change
                    .trigger
                    .as_ref()
                    .is_some_and(|it| finished.contains(&*it.resource));
            change.action == Action::Invoke && was_due && !finished.contains(&*change.step_name())
        };
        let skipped: Vec<_> = plan
            .changes
            .iter()
            .filter(is_skipped)
            .map(ResourceChange::step_name)
            .collect();
        (!skipped.is_empty()).then(|| {
            Code::Interrupted.error(
                format!("every resource is applied, but an action was not run, or not seen to finish: {}", text::list(skipped, NAMED)),
                "No later plan has it. Run it with `terraform apply -invoke=ADDRESS`, or replace the resource that triggers it.",
            )
        })
    }

    /// The changes of `plan` that have no step at all.
    pub fn never_started<'p>(&self, plan: &'p Plan) -> Vec<Cow<'p, str>> {
        let started: BTreeSet<_> = self.log.steps.iter().map(|step| &*step.address).collect();
        let changes = plan
            .changes
            .iter()
            .filter(|change| change.action.steps() > 0);
        changes
            .map(ResourceChange::step_name)
            .filter(|name| !started.contains(&**name))
            .collect()
    }

    pub fn describe(&self, most: usize) -> String {
        let lacking = match &self.lacking {
            Some(steps) => format!(
                "The state lacks: {}.",
                list_steps(steps.iter().copied(), most)
            ),
            None => "The state was not read, and may lack any of these.".into(),
        };
        let in_flight = list_steps(self.in_flight.iter().copied(), most);
        format!(
            "Finished: {}.\nIn flight: {in_flight}.\n{lacking}",
            list_steps(self.log.finished(), most)
        )
    }

    /// Adds the changes of `plan` whose start the journal may have missed.
    pub fn describe_with_unrecorded(&self, plan: &Plan, most: usize) -> String {
        let done = self.log.done();
        let in_flight: BTreeSet<_> = self.in_flight.iter().map(|step| &step.address).collect();
        let is_unrecorded = |change: &&ResourceChange| {
            let finished = done.get(&*change.step_name()).map_or(0, BTreeSet::len);
            finished + usize::from(in_flight.contains(&change.address)) < change.action.steps()
        };
        let unrecorded = text::list(
            plan.changes
                .iter()
                .filter(is_unrecorded)
                .map(ResourceChange::step_name),
            most,
        );
        format!(
            "{}\nNot on record, so begun shortly before the end, if at all: {unrecorded}.",
            self.describe(most)
        )
    }

    /// For each created resource that the state may lack, and whose id `may_show` allows.
    pub fn imports(&self, may_show: impl Fn(&Step) -> bool) -> Vec<String> {
        let steps = self
            .lacking
            .clone()
            .unwrap_or_else(|| self.log.finished().collect());
        let block = |step: &Step| Some(address::import_block(&step.address, step.id.as_ref()?));
        steps
            .into_iter()
            .filter(|step| step.action == Action::Create && may_show(step))
            .filter_map(block)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::change::testing::plan;

    #[test]
    fn the_object_that_a_cancelled_create_was_to_replace_does_not_pass_for_the_new_one() {
        let replace = plan(&[("a.b", "create,delete", json!({"before": {"id": "old"}}))]);
        let step = Step {
            address: "a.b".into(),
            action: Action::Create,
            started: Default::default(),
            finished: None,
            errored: true,
            id: None,
        };
        let log = UnitLog {
            steps: vec![step],
            ..UnitLog::default()
        };
        let lacks = |id: Option<&str>| {
            let state = State {
                ids: [("a.b".to_owned(), id.map(str::to_owned))].into(),
                ..State::default()
            };
            PartialApply::of(&log, Some(&state)).lacks_in_flight(&replace)
        };
        assert_eq!(
            [Some("old"), None, Some("new")].map(lacks),
            [true, true, false]
        );
    }
}
