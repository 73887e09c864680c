//! Releases with `only: changed`, in any order, against what planning every unit would leave.
//!
//! The selection and the stack's record are the real ones. A model stands in for Terraform.

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{
    base::ids::UnitName,
    run::{
        journal::{Journal, UnitLog, UnitState},
        manifest::Manifest,
    },
    stack::record::StackRecord,
    terraform::remote_state::UsedOutputs,
    unit::{PlanKind, PlanNotes, PlannedUnit, StateRead},
};

const UNITS: usize = 5;
/// The state that comes after the units' own belongs to another stack.
const FOREIGN: usize = UNITS;

#[derive(Debug, Clone, Default, PartialEq)]
struct Code {
    constant: u32,
    /// Earlier units, or the other stack.
    reads: BTreeSet<usize>,
    /// It has a data source that gives the same as the other stack.
    has_data_source: bool,
}

type Commit = Vec<Code>;

#[derive(Debug, Clone)]
enum Event {
    Edit(usize, Code),
    Revert(usize),
    /// Of the units whose bits are set.
    Plan(u8),
    /// Of one of the waiting plans. It fails in that unit, if there is such a one, before or after a write.
    Apply {
        which: usize,
        fails_in: usize,
        has_written: bool,
    },
    OtherStackChanges,
    /// A change by hand, and the check that finds it.
    Drift(usize),
}

struct Waiting {
    manifest: Manifest,
    commit: Commit,
    /// The states, as the plan found them.
    base: Vec<Option<u32>>,
    is_whole: bool,
}

#[derive(Default)]
struct Model {
    commits: Vec<Commit>,
    states: Vec<Option<u32>>,
    record: Option<StackRecord>,
    drifted: DriftedUnits,
    waiting: Vec<Waiting>,
    runs: usize,
}

fn value_of(code: &Code, states: &[Option<u32>]) -> u32 {
    let reads = code
        .reads
        .iter()
        .copied()
        .chain(code.has_data_source.then_some(FOREIGN));
    reads.fold(code.constant, |sum, read| {
        (sum * 7 + output_of(states[read].unwrap_or(0))) % 1009
    })
}

/// Many changes leave it as it is.
fn output_of(value: u32) -> u32 {
    value % 3
}

fn digests(state: Option<u32>) -> OutputDigests {
    state
        .iter()
        .map(|value| ("out".to_owned(), format!("{:064}", output_of(*value))))
        .collect()
}

fn unit_of(at: usize, code: &Code) -> PlannedUnit {
    let read = |at: &usize| {
        (
            at.to_string(),
            StateRead {
                state: at.to_string().into(),
                used: UsedOutputs::All,
                is_checked: true,
            },
        )
    };
    let doubts = code
        .has_data_source
        .then(|| "it has a data source".to_owned());
    let spec = UnitSpec {
        name: name_of(at),
        is_picked: true,
        state: Some(at.to_string().into()),
        inputs: Some([("code".to_owned(), format!("{code:?}"))].into()),
        ..UnitSpec::default()
    };
    PlannedUnit {
        spec,
        plan_kind: PlanKind::Unseen { why: String::new() },
        engine_version: None,
        hooks: Vec::new(),
        wave: 0,
        notes: Some(PlanNotes {
            remote_states: code.reads.iter().map(read).collect(),
            doubts: Some(doubts.into_iter().collect()),
            ..PlanNotes::default()
        }),
    }
}

impl Model {
    fn known(&self) -> KnownUnits {
        self.record
            .as_ref()
            .map(|record| record.known_units.clone())
            .unwrap_or_default()
    }

    fn plan(&mut self, picked: u8) {
        let commit = self.commits.last().unwrap().clone();
        let is_picked = |at: &usize| *at < UNITS && picked >> at & 1 == 1;
        let with_order = |at: usize| UnitSpec {
            depends_on: commit[at]
                .reads
                .iter()
                .filter(|it| is_picked(it))
                .map(|at| name_of(*at))
                .collect(),
            ..unit_of(at, &commit[at]).spec
        };
        let mut units: Vec<_> = (0..UNITS).filter(is_picked).map(with_order).collect();
        let known = self.known();
        give_reasons(&mut units, &known, &self.drifted);

        let (mut planned, mut skipped) = (self.states.clone(), BTreeSet::new());
        for unit in &units {
            let is_reached = |other: &UnitName| {
                let [now, then] = [&self.states, &planned]
                    .map(|states| digests(states[other.parse::<usize>().unwrap()]));
                let changing = differing_keys(&now, &then).into_iter().cloned().collect();
                !skipped.contains(other) && reached(unit, other, &known, &then, &changing).is_some()
            };
            if unit.reason.is_some() || unit.depends_on.iter().any(is_reached) {
                let at: usize = unit.name.parse().unwrap();
                planned[at] = Some(value_of(&commit[at], &planned));
            } else {
                skipped.insert(unit.name.clone());
            }
        }
        self.runs += 1;
        let (units, left_out) = without_skipped(units, &skipped);
        let with_notes = |spec: UnitSpec| {
            let at: usize = spec.name.parse().unwrap();
            PlannedUnit {
                spec,
                ..unit_of(at, &commit[at])
            }
        };
        let units = units.into_iter().map(with_notes).collect();
        let time = Timestamp::UNIX_EPOCH;
        let manifest = json!({"run_id": self.runs.to_string(), "from_pipeline": false, "created": time, "expires": time,
            "path": "", "format": 1, "request": {}, "units": [], "left_out": left_out, "skipped_after": known.last_runs(&left_out),
            "compared_with": self.record.as_ref().map(|record| &record.run_id)});
        let manifest = Manifest {
            units,
            ..crate::stored::decode("", manifest.to_string().as_bytes()).unwrap()
        };
        let is_whole = (0..UNITS).all(|at| is_picked(&at));
        self.waiting.push(Waiting {
            manifest,
            commit,
            base: self.states.clone(),
            is_whole,
        });
    }

    /// Whether all of it was applied.
    fn apply(&mut self, plan: &Waiting, fails_in: usize, has_written: bool) -> bool {
        let positions: Vec<usize> = plan
            .manifest
            .unit_names()
            .map(|name| name.parse().unwrap())
            .collect();
        let is_stale = positions
            .iter()
            .any(|at| self.states[*at] != plan.base[*at]);
        if is_stale || !self.known().applied_since(&plan.manifest).is_empty() {
            return false;
        }
        let record = StackRecord::starting(
            &plan.manifest,
            false,
            "",
            self.record.as_ref(),
            Timestamp::UNIX_EPOCH,
        );
        let mut journal = Journal::default();
        for &at in &positions {
            let mut log = UnitLog::default();
            if at < fails_in || !positions.contains(&fails_in) {
                self.states[at] = Some(value_of(&plan.commit[at], &self.states));
                (log.state, log.output_digests) = (UnitState::Applied, digests(self.states[at]));
            } else if at == fails_in && has_written {
                self.states[at] = Some(value_of(&plan.commit[at], &self.states) + 1);
            }
            journal.units.insert(name_of(at), log.into());
        }
        self.record = Some(record.completed_from(&journal));
        !positions.contains(&fails_in)
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Edit(at, mut code) => {
                code.reads.retain(|read| *read < at || *read == FOREIGN);
                let mut commit = self.commits.last().unwrap().clone();
                commit[at] = code;
                self.commits.push(commit);
            }
            Event::Revert(back) => self
                .commits
                .push(self.commits[self.commits.len().saturating_sub(back + 2)].clone()),
            Event::Plan(picked) => self.plan(picked),
            Event::Apply { .. } if self.waiting.is_empty() => {}
            Event::Apply {
                which,
                fails_in,
                has_written,
            } => {
                let plan = self.waiting.remove(which % self.waiting.len());
                if self.apply(&plan, fails_in, has_written) && plan.is_whole {
                    for (at, code) in plan.commit.iter().enumerate() {
                        assert_eq!(
                            self.states[at],
                            Some(value_of(code, &self.states)),
                            "unit {at}"
                        );
                    }
                }
            }
            // A plan that was made before either would not show it, whatever `only` says.
            Event::OtherStackChanges => {
                self.states[FOREIGN] = self.states[FOREIGN].map(|value| value + 1);
                self.waiting.clear();
            }
            Event::Drift(at) => {
                let Some(known) = self.known().0.remove(&name_of(at)) else {
                    return;
                };
                self.states[at] = self.states[at].map(|value| value + 3);
                self.drifted.insert(name_of(at), known.run_id);
                self.waiting.clear();
            }
        }
    }
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let code = (
        0..4u32,
        prop::collection::btree_set(0..=FOREIGN, 0..3),
        prop::bool::weighted(0.1),
    );
    let code = code.prop_map(|(constant, reads, has_data_source)| Code {
        constant,
        reads,
        has_data_source,
    });
    let apply = (0..3usize, 0..4 * UNITS, any::<bool>());
    let event = prop_oneof![
        4 => (0..UNITS, code).prop_map(|(at, code)| Event::Edit(at, code)),
        2 => (0..2usize).prop_map(Event::Revert),
        4 => Just(Event::Plan(u8::MAX)),
        2 => any::<u8>().prop_map(Event::Plan),
        6 => apply.prop_map(|(which, fails_in, has_written)| Event::Apply { which, fails_in, has_written }),
        1 => prop_oneof![Just(Event::OtherStackChanges), (0..UNITS).prop_map(Event::Drift)],
    ];
    prop::collection::vec(event, 0..60)
}

fn name_of(at: usize) -> UnitName {
    at.to_string().into()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases * 8, ..ProptestConfig::default() })]

    #[test]
    fn every_release_that_applies_leaves_what_planning_all_units_would(events in events()) {
        let mut model = Model { commits: vec![vec![Code::default(); UNITS]], states: vec![None; UNITS], ..Model::default() };
        model.states.push(Some(0));
        events.into_iter().for_each(|event| model.take(event));
    }
}
