//! What a schedule has learnt from its plans. It is stored between invocations, until the plan is published.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{UnitFailure, UnitResult};
use crate::{
    base::{
        RELEASE,
        ids::{StateId, UnitName},
    },
    run::mode::PlanMode,
    terraform::remote_state::UsedOutputs,
};

/// A caller goes on within this time, or has given up.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(3);
/// A scheduled check may go on only when its schedule next fires.
const LONGEST_PAUSE_OF_CHECK: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The part of a [`Schedule`](super::Schedule) that lasts. The rest follows from the source and the stack's record.
#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    /// Another release of tfrelay starts anew, so this is no stored format.
    made_by: String,
    pub(super) units: BTreeMap<UnitName, UnitProgress>,
    /// An unfinished plan has last kept its reads then.
    pub(super) reads_kept_at: Option<Timestamp>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct UnitProgress {
    /// This is its latest plan, which counts only while what it was planned on holds.
    pub plan: Option<UnitResult>,
    /// The run goes on without the unit.
    pub failure: Option<UnitFailure>,
    /// A plan has found its state here. That stays known if the plan is dropped.
    pub state: Option<StateId>,
    /// All its plans together have read these. They only grow, which is why planning ends.
    pub reads: BTreeMap<StateId, UsedOutputs>,
    /// A drift check has dropped its plan for a release, which it does only once.
    pub is_checked_again: bool,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            made_by: RELEASE.into(),
            units: BTreeMap::new(),
            reads_kept_at: None,
        }
    }
}

impl Progress {
    pub fn plans(&self) -> impl Iterator<Item = &UnitResult> {
        self.units.values().filter_map(|unit| unit.plan.as_ref())
    }

    /// Whether to go on from here. Only the pause counts, so a plan that advances may take any time.
    /// `workers_active` is when workers were last known to be planning.
    pub fn can_resume(
        &self,
        mode: PlanMode,
        workers_active: Option<Timestamp>,
        now: Timestamp,
    ) -> bool {
        let longest_pause = if mode == PlanMode::Drift {
            LONGEST_PAUSE_OF_CHECK
        } else {
            LONGEST_PAUSE
        };
        let failures = self.units.values().flat_map(|unit| &unit.failure);
        let last_active = self
            .plans()
            .map(|plan| plan.began)
            .chain(failures.map(|failure| failure.at))
            .chain(self.reads_kept_at)
            .chain(workers_active)
            .max();
        self.made_by == RELEASE
            && last_active.is_some_and(|at| now.duration_since(at) <= longest_pause)
    }
}

impl UnitProgress {
    pub fn add_reads(&mut self, reads: &BTreeMap<StateId, UsedOutputs>) {
        for (state, used) in reads {
            self.reads
                .entry(state.clone())
                .or_insert(UsedOutputs::NONE)
                .add(used);
        }
    }
}
