//! The record of an apply: who owns it, and what has become of each unit and resource.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    outcome::{Outcome, Status},
    people::People,
};
use crate::{
    base::{
        error::Error,
        ids::{BundleDigest, RunId, UnitName},
        text,
    },
    change::{Counts, within::Done},
    redact::{Redacted, Secrets},
    request::ApplyRequest,
    terraform::{
        action::Action,
        fingerprints::Fingerprints,
        state::{Outputs, Revision},
    },
    unit::outputs::{self, OutputDigests, PublicOutputs},
};

/// How far the clocks of two machines may disagree.
const CLOCK_SKEW: Duration = Duration::from_secs(1);
/// How long an owner with no deadline counts as alive after its last write.
const LEASE: Duration = Duration::from_secs(60);
/// In bytes, for each unit. The journal is written often.
const MOST_PRINTED: usize = 100_000;
const BETWEEN_INVOCATIONS: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Default)]
pub struct Journal {
    pub run_id: RunId,
    pub phase: Phase,
    pub updated: Timestamp,
    /// The id of the owner that wrote this version.
    pub written_by: String,
    /// How many invocations have run out of time on it.
    pub pauses: u32,
    /// How many owners never gave it back.
    pub deaths: u32,
    /// The records are shared, so that each write copies only those that have changed.
    pub units: BTreeMap<UnitName, Arc<UnitLog>>,
    /// What is said of a unit then carries its name, even if there is only one.
    pub is_of_tree: bool,
    /// In a fleet, the units of this wave and of the earlier ones may start.
    pub wave: usize,
    /// That wave has ended, and the pause before the next began then.
    pub wave_ended: Option<Timestamp>,
    pub people: People,
    /// The last invocation that went on with it was asked this. A cancel needs its roles.
    pub request: Option<ApplyRequest>,
    /// The build that has it now.
    pub handover: Option<Handover>,
    /// The workers that have some of its units now.
    pub execution: Option<Execution>,
    /// Some batch waits for its worker. Only [`Journal::with_batches`] can tell.
    pub awaits_worker: bool,
    /// Only in a worker's journal, which holds the units of one batch.
    pub batch: Option<Batch>,
    /// The plan changes nothing. It needed no approval, so its programs may never be started.
    pub no_changes: bool,
    /// Why an open apply has stopped. A repeat goes on with it.
    pub retryable_error: Option<Redacted<Error>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Anyone may claim it.
    #[default]
    Open,
    Running(Owner),
    Succeeded(Redacted<Outcome>),
    Failed(Redacted<Error>),
}

/// An invocation that holds a claim.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub id: String,
    pub deadline: Timestamp,
    /// The owner is certainly dead after its deadline. A laptop might only be asleep.
    pub is_killed_on_time: bool,
    /// The disk on which it has locked the run's folder, for as long as it lives.
    pub disk_id: Option<String>,
}

/// An apply that was given to CodeBuild.
#[derive(Clone)]
pub struct Handover {
    pub request: ApplyRequest,
    pub token: String,
    pub at: Timestamp,
    pub build_id: Option<String>,
    /// As `StartBuild` answered.
    pub timeout_minutes: Option<u32>,
}

/// Units that were given to Step Functions. Until it is taken back, each batch's own journal has their records.
#[derive(Clone, Serialize, Deserialize)]
pub struct Execution {
    pub name: String,
    /// How many there are.
    pub batches: usize,
    /// When `StartExecution` answered.
    pub started: Option<Timestamp>,
}

/// What a worker must know of the rest of the apply.
#[derive(Clone)]
pub struct Batch {
    pub request: ApplyRequest,
    /// Of the parts of the approved bundle that it is given.
    pub digest: BundleDigest,
    /// Of its units' dependencies.
    pub applied: BTreeSet<UnitName>,
    /// Its units whose outputs Terragrunt hands to others.
    pub outputs_needed_of: BTreeSet<UnitName>,
}

/// Whole in itself: no unit's record depends on another's, or on who owns the run.
#[derive(Debug, Clone, Default)]
pub struct UnitLog {
    pub state: UnitState,
    /// Whose Terraform may be running on it. `None` once that has certainly ended.
    pub owner: Option<Owner>,
    /// When Terraform was last started on it.
    pub started: Option<Timestamp>,
    pub steps: Vec<Step>,
    /// How many of them were there by then.
    pub earlier_steps: usize,
    /// A new plan has found nothing left after a kill, so every change counts as done, on record or not.
    pub is_complete: bool,
    /// It counts as applied only because Terragrunt is told to ignore its failure.
    pub is_failure_ignored: bool,
    /// The state lock that Terraform was seen to hold.
    pub lock_id: Option<String>,
    /// The state's lineage and serial as this run last knew them. Any other is somebody else's write.
    pub revision: Option<Revision>,
    /// Somebody else has written the state since the plan was made.
    pub state_was_changed: bool,
    /// What a reader should know although the unit was applied.
    pub warnings: Vec<Redacted<String>>,
    /// This is set from just before its `after_apply` hooks start.
    pub after_apply: Option<HookProgress>,
    /// By provisioners, actions and hooks.
    pub printed: Option<Redacted<String>>,
    /// Those that hold no secret.
    pub outputs: BTreeMap<String, Value>,
    /// The names of the others.
    pub outputs_left_out: Vec<String>,
    /// Of every output, to tell later whether it has changed.
    pub output_digests: OutputDigests,
    /// Of the secrets in the state that Terraform has left, once that has been read.
    pub fingerprints: Option<Fingerprints>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
pub enum UnitState {
    #[default]
    Pending,
    /// Written before Terraform starts, so that a plan is started at most once.
    Applying,
    /// Terraform has ended, and its state holds all that it did.
    Paused,
    /// Terraform was stopped in mid-work, too late to read the state or to free the lock.
    Stopped,
    Applied,
    /// Why what is left is outside the approval.
    Unapproved(Vec<Redacted<String>>),
    Failed(Redacted<Error>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookProgress {
    Started,
    Finished,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub address: String,
    /// A create, an update, a delete or an invoke.
    pub action: Action,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub errored: bool,
    /// May be a secret, so it stays in `private/`.
    pub id: Option<String>,
}

impl Phase {
    /// The phase that holds this answer. A failure is final.
    pub fn of(answer: Result<Redacted<Outcome>, Redacted<Error>>) -> Self {
        match answer {
            Ok(outcome) if outcome.status == Status::InProgress => Self::Open,
            Ok(outcome) => Self::Succeeded(outcome),
            Err(error) => Self::Failed(error),
        }
    }

    /// `applied`, `needs_approval` or a failure's code, once that is final.
    pub fn ending(&self) -> Option<&'static str> {
        match self {
            Self::Open | Self::Running(_) => None,
            Self::Succeeded(outcome) => Some(outcome.status.into()),
            Self::Failed(error) => Some(error.code.as_str()),
        }
    }
}

impl Owner {
    pub fn new(id: &str, killed_at: Option<Timestamp>, now: Timestamp) -> Self {
        let deadline = killed_at.unwrap_or(now + LEASE);
        Self {
            id: id.to_owned(),
            deadline,
            is_killed_on_time: killed_at.is_some(),
            disk_id: None,
        }
    }

    pub fn renew(&mut self, now: Timestamp) {
        if !self.is_killed_on_time {
            self.deadline = now + LEASE;
        }
    }

    pub fn holds_lease(&self, now: Timestamp) -> bool {
        now < self.deadline + CLOCK_SKEW
    }

    /// `free_disk` is a disk on which nobody else has the run's folder locked.
    pub fn is_certainly_dead(&self, now: Timestamp, free_disk: Option<&str>) -> bool {
        (self.is_killed_on_time && !self.holds_lease(now))
            || (free_disk.is_some() && self.disk_id.as_deref() == free_disk)
    }
}

impl UnitLog {
    pub fn warn(&mut self, warning: String, secrets: &Secrets) {
        let warning = secrets.redact(warning);
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn add_printed(&mut self, more: &str, secrets: &Secrets) {
        let all = self.printed.as_deref().cloned().unwrap_or_default() + more;
        self.printed = Some(secrets.redact(text::shorten(
            &text::printable(&secrets.mask(&all)),
            MOST_PRINTED,
        )));
    }

    pub fn set_outputs(&mut self, all: &Outputs, secrets: &Secrets) {
        let (kept, left_out) = outputs::of_unit(all, &secrets.redactor());
        (self.outputs, self.outputs_left_out) = (kept, left_out);
        self.output_digests = outputs::digests(all, &self.revision.clone().unwrap_or_default());
    }

    pub fn public_outputs(&self) -> PublicOutputs {
        PublicOutputs {
            values: self.outputs.clone().into_iter().collect(),
            left_out: self.outputs_left_out.clone(),
        }
    }

    pub fn finished(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.finished.is_some())
    }

    /// The steps of the Terraform that was started last.
    pub fn latest_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().skip(self.earlier_steps)
    }

    /// What must not happen again. No state tells how far an action got, so one that has begun counts.
    pub fn done(&self) -> Done {
        let mut done = Done::new();
        for step in self
            .steps
            .iter()
            .filter(|step| step.finished.is_some() || step.action == Action::Invoke)
        {
            done.entry(step.address.clone())
                .or_default()
                .insert(step.action);
        }
        done
    }
}

impl UnitState {
    /// Terraform was at work, and nobody has yet said what it left.
    pub fn is_unaccounted(&self) -> bool {
        matches!(self, Self::Applying | Self::Stopped)
    }

    pub fn error(&self) -> Option<&Error> {
        if let Self::Failed(error) = self {
            Some(error)
        } else {
            None
        }
    }

    pub fn word(&self) -> &'static str {
        match self {
            Self::Pending => "not started",
            Self::Applying => "applying",
            Self::Paused => "paused",
            Self::Stopped => "stopped",
            Self::Applied => "applied",
            Self::Unapproved(_) => "needs approval",
            Self::Failed(_) => "failed",
        }
    }
}

impl Journal {
    pub fn has_started(&self) -> bool {
        self.units.values().any(|unit| unit.started.is_some())
    }

    pub fn has_steps(&self) -> bool {
        self.units.values().any(|unit| !unit.steps.is_empty())
    }

    /// Started here, or given to CodeBuild or to workers.
    pub fn is_committed(&self) -> bool {
        self.has_started()
            || self.handover.is_some()
            || self.execution.is_some()
            || self.batch.is_some()
    }

    /// Takes the units' records from a worker's journal.
    pub fn merge(&mut self, batch: &Self) {
        self.units.extend(batch.units.clone());
        self.updated = self.updated.max(batch.updated);
    }

    /// As a reader should see it: a worker counts as its owner. This must not be stored.
    pub fn with_batches<'a>(mut self, batches: impl IntoIterator<Item = &'a Self>) -> Self {
        for batch in batches {
            self.merge(batch);
            self.awaits_worker |=
                matches!(batch.phase, Phase::Open) && self.retryable_error.is_none();
            if let Phase::Running(worker) = &batch.phase
                && !matches!(&self.phase, Phase::Running(owner) if owner.deadline > worker.deadline)
            {
                self.phase = batch.phase.clone();
            }
        }
        self
    }

    /// Such as `3 of 40 units are applied.`
    pub fn units_applied(&self) -> String {
        let applied = self
            .units
            .values()
            .filter(|log| log.state == UnitState::Applied)
            .count();
        format!("{applied} of {} units are applied.", self.units.len())
    }

    pub fn finished_steps(&self) -> usize {
        self.units
            .values()
            .map(|unit| unit.finished().count())
            .sum()
    }

    pub fn done_so_far(&self) -> Counts {
        let steps = self.units.values().flat_map(|log| log.finished());
        Counts::of(steps.map(|step| step.action))
    }

    pub fn is_being_applied(&self, now: Timestamp) -> bool {
        matches!(&self.phase, Phase::Running(owner) if owner.holds_lease(now))
            || (self.awaits_worker && now < self.updated + BETWEEN_INVOCATIONS)
    }

    /// Whether somebody is applying it, or is about to go on.
    pub fn is_under_way(&self, now: Timestamp) -> bool {
        let is_paused = matches!(self.phase, Phase::Open)
            && self.is_committed()
            && self.retryable_error.is_none();
        self.is_being_applied(now) || (is_paused && now < self.updated + BETWEEN_INVOCATIONS)
    }

    /// `None` unless the apply has succeeded.
    pub fn public_outputs(&self) -> Option<PublicOutputs> {
        if !matches!(&self.phase, Phase::Succeeded(outcome) if outcome.status == Status::Applied) {
            return None;
        }
        let mut all = PublicOutputs::default();
        self.units
            .iter()
            .for_each(|(unit, log)| all.add(self.is_of_tree.then_some(unit), log.public_outputs()));
        Some(all)
    }
}
