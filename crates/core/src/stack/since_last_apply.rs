//! What differs between a plan and the stack's last apply, and that the plan's own changes do not show.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    known_units::{KnownUnit, StateSerial},
    record::StackRecord,
};
use crate::{
    base::{
        text,
        warning::{Warning, WarningCode},
    },
    run::manifest::Manifest,
    unit::PlannedUnit,
};

/// Each makes the plan risky. `guards` are the plan's, as [`Manifest::guards`] has them.
pub fn differences(
    record: &StackRecord,
    manifest: &Manifest,
    guards: &BTreeSet<String>,
) -> Vec<Warning> {
    let mut found = Vec::from_iter(
        record
            .name_taken_by(manifest)
            .map(|it| WarningCode::StackNameTaken.says(it)),
    );
    found.extend(
        record
            .guards
            .as_ref()
            .and_then(|applied| changed_guards(applied, guards)),
    );

    let known = &record.known_units.0;
    let by_state: BTreeMap<_, _> = known
        .values()
        .filter_map(|unit| Some((unit.state.as_ref()?, unit)))
        .collect();
    for unit in &manifest.units {
        // A unit whose folder was renamed keeps its state.
        let same_state = unit
            .spec
            .state
            .as_ref()
            .and_then(|state| by_state.get(state).copied());
        let Some(applied) = same_state.or(known.get(&unit.spec.name)) else {
            continue;
        };
        let own = other_place(applied, unit, manifest)
            .into_iter()
            .chain(lost_state(applied, unit));
        found.extend(own.map(|warning| warning.code.says(unit.spec.label() + &warning.message)));
    }
    found
}

fn changed_guards(applied: &BTreeSet<String>, planned: &BTreeSet<String>) -> Option<Warning> {
    let parts = [("Gone", applied - planned), ("New", planned - applied)];
    let parts = parts.iter().filter(|(_, guards)| !guards.is_empty());
    let said: String = parts
        .map(|(word, guards)| format!(" {word}: {}.", text::list(guards, 10)))
        .collect();
    let message =
        format!("The guards or the policies are not those of the stack's last change.{said}");
    (applied != planned).then(|| WarningCode::ChangedGuard.says(message))
}

fn other_place(applied: &KnownUnit, unit: &PlannedUnit, manifest: &Manifest) -> Vec<Warning> {
    let (account, region) = manifest.place_of(unit);
    let compare = |(what, old, new): (&str, &Option<String>, Option<String>)| {
        let (old, new) = old.as_ref().zip(new).filter(|(old, new)| *old != new)?;
        let message =
            format!("It was last applied in {what} {old}, and this plan is made in {new}.");
        Some(WarningCode::OtherTarget.says(message + " What it has there is left behind."))
    };
    [
        ("account", &applied.account, account),
        ("region", &applied.region, region),
    ]
    .into_iter()
    .filter_map(compare)
    .collect()
}

fn lost_state(applied: &KnownUnit, unit: &PlannedUnit) -> Option<Warning> {
    let left = applied
        .serial
        .as_ref()
        .filter(|_| applied.state == unit.spec.state)?;
    let how = match StateSerial::of(unit.planned_revision()?) {
        None => "is gone".to_owned(),
        Some(found) if found.lineage_digest != left.lineage_digest => "is another one".to_owned(),
        Some(found) if found.serial < left.serial => {
            format!("is older, with serial {}", found.serial)
        }
        Some(_) => return None,
    };
    Some(WarningCode::LostState.says(format!(
        "The last apply left the state at serial {}, and the state now {how}. Whatever it lacks is made again, so restore it unless that is meant.",
        left.serial
    )))
}
