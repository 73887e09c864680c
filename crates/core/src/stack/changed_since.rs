//! What `only = "changed"` would plan, had the stack last applied an earlier commit.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{
    known_units::{KnownUnit, KnownUnits, Progress},
    selection::give_reasons,
};
use crate::{
    base::{
        ids::{StateId, UnitName},
        text,
    },
    terraform::remote_state::UsedOutputs,
    unit::UnitSpec,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Forecast {
    Planned,
    /// Only the plans before it can tell.
    PlannedIfOutputsChange,
    Skipped,
    Removed,
}

/// `earlier` has each unit with the states that it reads. `units` are in the order of their dependencies.
pub fn forecast(
    earlier: Vec<(UnitSpec, BTreeSet<StateId>)>,
    mut units: Vec<UnitSpec>,
) -> BTreeMap<UnitName, (Forecast, String)> {
    let as_applied = |(unit, reads): (UnitSpec, BTreeSet<StateId>)| {
        let known = KnownUnit {
            run_id: Some(Default::default()),
            progress: Progress::Applied,
            inputs: unit.inputs,
            state: unit.state,
            reads: reads.into_iter().map(|it| (it, UsedOutputs::All)).collect(),
            ..KnownUnit::default()
        };
        (unit.name, known)
    };
    let known = KnownUnits(earlier.into_iter().map(as_applied).collect());
    for unit in units
        .iter_mut()
        .filter(|it| !known.0.contains_key(&it.name))
    {
        unit.reason = Some("it is new".into());
    }
    give_reasons(&mut units, &known, &BTreeMap::new());

    let mut all = BTreeMap::<UnitName, (Forecast, String)>::new();
    for unit in units {
        let may_change =
            |name: &&UnitName| all.get(*name).is_some_and(|it| it.0 != Forecast::Skipped);
        let upstream = Vec::from_iter(unit.depends_on.iter().filter(may_change));
        let forecast = match unit.reason {
            Some(reason) => (Forecast::Planned, reason),
            None if upstream.is_empty() => (Forecast::Skipped, "its inputs are the same".into()),
            None => (
                Forecast::PlannedIfOutputsChange,
                format!("it uses outputs of {}", text::list(upstream, 5)),
            ),
        };
        all.insert(unit.name, forecast);
    }
    for name in known.0.into_keys() {
        let removed = (
            Forecast::Removed,
            "it has left the source, and its resources stay".into(),
        );
        all.entry(name).or_insert(removed);
    }
    all
}
