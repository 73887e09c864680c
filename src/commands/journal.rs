//! The record of an apply: who owns it, and what has become of each unit and resource.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::budget::Owner;
use crate::{
    change::within::Done,
    error::{Error, Result},
    outcome::{Outcome, Status},
    request::Request,
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Anyone may take it up: it has not begun, or it was paused.
    #[default]
    Open,
    Running(Owner),
    Succeeded(Outcome),
    Failed(Error),
}

impl Phase {
    pub fn after(result: &Result<Outcome>) -> Self {
        match result {
            Ok(outcome) if outcome.status == Status::InProgress => Self::Open,
            Ok(outcome) => Self::Succeeded(outcome.clone()),
            Err(error) => Self::Failed(error.clone()),
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Journal {
    pub run_id: String,
    pub phase: Phase,
    pub updated: Timestamp,
    /// How many invocations have run out of time on it.
    pub pauses: u32,
    /// How many owners never gave it back.
    pub deaths: u32,
    pub units: BTreeMap<String, UnitLog>,
    pub handover: Option<Handover>,
    /// The plan changes nothing. It needed no approval, so its programs may never be started.
    #[serde(default)]
    pub no_changes: bool,
}

/// An apply that was given to CodeBuild.
#[derive(Clone, Serialize, Deserialize)]
pub struct Handover {
    pub request: Request,
    pub token: String,
    pub at: Timestamp,
    pub build_id: Option<String>,
    /// As `StartBuild` answered.
    pub timeout_minutes: Option<u32>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct UnitLog {
    pub state: UnitState,
    /// When Terraform was last started on it.
    pub started: Option<Timestamp>,
    pub steps: Vec<Step>,
    /// The state lock that Terraform was seen to hold.
    pub lock_id: Option<String>,
    /// Redacted, and without the sensitive ones.
    pub outputs: BTreeMap<String, Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnitState {
    #[default]
    Pending,
    /// Written before Terraform starts, so that a plan is started at most once.
    Applying,
    Paused,
    /// Terraform was stopped in mid-work, too late to read the state or to free the lock.
    Stopped,
    Applied,
    /// Why what is left is outside the approval.
    Unapproved(Vec<String>),
    Failed(Error),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub address: String,
    pub action: String,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub errored: bool,
    /// May be a secret, so it stays in `private/`.
    pub id: Option<String>,
}

impl UnitLog {
    pub fn finished(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.finished.is_some())
    }

    pub fn done(&self) -> Done {
        let mut done = Done::new();
        self.finished().for_each(|step| _ = done.entry(step.address.clone()).or_default().insert(step.action.clone()));
        done
    }
}

impl UnitState {
    /// Terraform was at work, and nobody has yet said what it left.
    pub fn is_unaccounted(&self) -> bool {
        matches!(self, Self::Applying | Self::Stopped)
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

    /// Started here, or given to CodeBuild.
    pub fn is_committed(&self) -> bool {
        self.has_started() || self.handover.is_some()
    }

    pub fn finished_steps(&self) -> usize {
        self.units.values().map(|unit| unit.finished().count()).sum()
    }

    /// Whether somebody is applying it, or is about to go on.
    pub fn is_under_way(&self) -> bool {
        const BETWEEN_INVOCATIONS: Duration = Duration::from_secs(15 * 60);
        match &self.phase {
            Phase::Running(owner) => owner.may_be_alive(),
            Phase::Open => self.is_committed() && Timestamp::now() < self.updated + BETWEEN_INVOCATIONS,
            Phase::Succeeded(_) | Phase::Failed(_) => false,
        }
    }

    /// By name for one unit, and by unit and name for several.
    pub fn public_outputs(&self) -> Value {
        match self.units.values().next().filter(|_| self.units.len() == 1) {
            Some(only) => serde_json::json!(only.outputs),
            None => self.units.iter().map(|(name, unit)| (name.clone(), serde_json::json!(unit.outputs))).collect(),
        }
    }
}
