//! What the schedule asks of one unit's plan, and what it gets back. Both may travel to a worker and back.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    base::{
        digest,
        error::{Code, Error},
        ids::{RunId, StateId, UnitName},
    },
    redact::Redacted,
    request::RunOptions,
    run::mode::PlanMode,
    terraform::remote_state::UsedOutputs,
    unit::{PlannedUnit, Tool, UnitSpec, outputs::OutputDigests},
};

/// One unit to plan. It holds every decision, so that whoever plans it needs to know nothing else of the run.
#[derive(Clone, Serialize, Deserialize)]
pub struct UnitTask {
    pub spec: UnitSpec,
    /// The run has planned these of its dependencies, so their outputs lie beside their plans.
    pub planned_upstream: BTreeSet<UnitName>,
    pub planned_on: PlannedOn,
}

/// What a plan assumes about the rest of the run. The plan is made again once that no longer holds.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedOn {
    /// This run had last applied the unit.
    pub last_run: Option<RunId>,
    /// The unit must wait for these dependencies to apply. If there are any, its plan is only provisional.
    pub awaited: BTreeMap<UnitName, AwaitedOutputs>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwaitedOutputs {
    /// A provisional plan reads the planned outputs in the place of this state.
    pub state: Option<StateId>,
    /// This is a digest of their [`OutputForecast`].
    pub digest: String,
}

/// What planning one unit has shown. The plan's own files stay in the run's folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct UnitResult {
    pub unit: PlannedUnit,
    pub planned_on: PlannedOn,
    pub began: Timestamp,
    /// Terraform has found its state here. It is `None` if the backend's settings do not tell it from another.
    pub state: Option<StateId>,
    /// Terraform has read these outputs of other states, whether or not the code showed that.
    pub reads: BTreeMap<StateId, UsedOutputs>,
    pub outputs: OutputForecast,
    /// The plan changes something, or has found that something was changed outside Terraform.
    pub found_differences: bool,
    /// Why the run goes on without the unit, though nothing is wrong with the run.
    pub passed_over: Option<String>,
}

/// A plan that has failed, in a run that goes on without its unit.
#[derive(Clone, Serialize, Deserialize)]
pub struct UnitFailure {
    pub name: UnitName,
    pub error: Redacted<Error>,
    pub at: Timestamp,
}

/// What a unit's outputs will be once it is applied, without their values.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OutputForecast {
    pub digests: OutputDigests,
    /// The plan changes the outputs with these names.
    pub changing: BTreeSet<String>,
    /// Some may differ after the apply. That is also so if the plan is only provisional.
    pub is_unsettled: bool,
    /// The unit has no state yet, so nothing can read it.
    pub is_new: bool,
}

impl UnitFailure {
    /// Whether the run goes on after this error. A unit that has run out of time is planned again instead.
    pub fn is_tolerated(error: &Error, unit: &UnitSpec, run: &RunOptions, mode: PlanMode) -> bool {
        run.leaves_out_failures()
            && mode != PlanMode::Drift
            && unit.is_in_tree()
            && error.code != Code::TimedOut
    }
}

impl UnitTask {
    pub fn is_deferred(&self) -> bool {
        !self.planned_on.awaited.is_empty()
    }
}

impl UnitResult {
    pub fn name(&self) -> &UnitName {
        &self.unit.spec.name
    }

    /// This is `None` if `reader` need not wait until this unit has applied.
    pub(super) fn awaited_by(&self, reader: &UnitSpec) -> Option<AwaitedOutputs> {
        let outputs = &self.outputs;
        let used = reader.outputs_used_of(self.name());
        let must_wait = match reader.tool {
            Tool::Terragrunt => outputs.is_unsettled,
            Tool::Engine => {
                outputs.is_new || outputs.changing.iter().any(|name| used.includes(name))
            }
        };
        must_wait.then(|| AwaitedOutputs {
            state: self.state.clone(),
            digest: digest::short(serde_json::json!(outputs).to_string()),
        })
    }
}
