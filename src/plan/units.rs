//! Planning the units of a run in their order. Results lie in the run's folder, so that a later invocation can go on.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;
use tfrelay_core::{
    base::{
        ids::UnitName,
        warning::{Warning, WarningCode},
    },
    stack::known_units::KnownUnits,
    unit::{Unit, fan_out::FanOut, graph::UnitGraph},
};

use super::{
    Purpose, observed,
    unit::{Finished, Planner},
    upstream::UpstreamOutputs,
};
use crate::{
    checkout::Checkout,
    discover::Found,
    error::{Code, Result},
    job::{Job, order},
    request::RunOptions,
};

#[derive(Default)]
pub struct Planning {
    /// In dependency order, with those that are skipped.
    pub units: Vec<Unit>,
    pub skipped: BTreeSet<UnitName>,
    /// How many there was no time for.
    pub left: usize,
    /// Whether this invocation planned any.
    pub advanced: bool,
    /// When the first unit was begun, perhaps by an earlier invocation.
    pub started: Option<Timestamp>,
    pub warnings: Vec<Warning>,
    /// Those that workers are to plan next.
    pub batches: Vec<Vec<Unit>>,
    /// The units that have a plan, whether or not Terragrunt ignores its failure.
    pub planned: BTreeSet<UnitName>,
}

pub fn progress(done: usize, left: usize) -> String {
    format!("Planned {done} of {} units so far.", done + left)
}

/// The units that have been planned, by name.
type Done = BTreeMap<UnitName, Finished>;

pub async fn plan_all(
    job: &Job,
    checkout: &Checkout,
    found: &Found,
    known: &KnownUnits,
    options: &RunOptions,
    purpose: Purpose,
    fan_out: Option<FanOut>,
) -> Result<Planning> {
    let (mut units, mut done) = (found.units.clone(), earlier_plans(checkout, &found.units, purpose)?);
    let (planner, mut planning) = (Planner::new(checkout, found, known, options, purpose), Planning::default());
    // A plan may show a dependency that the code did not, and is then made again after that.
    loop {
        observed::add_states(checkout, &mut units);
        if purpose != Purpose::Drift {
            observed::add_dependencies(checkout, known, &mut units)?;
            forget_outdated(checkout, &units, &mut done)?;
        }
        planning.planned = done.keys().cloned().collect();
        let mut waiting: Vec<_> = units.iter().filter(|unit| !done.contains_key(&unit.name)).collect();
        if let Some(fan_out) = fan_out.filter(|it| units.len() > it.largest_small_run) {
            let (ready, skipped) = next_layer(&planner, &waiting, &planning.planned)?;
            let is_sure = |unit: &&Unit| unit.reason.is_some() || !options.skips_unchanged();
            let to_plan = units.iter().filter(is_sure).count().max(done.len() + ready.len());
            if fan_out.is_due(ready.len(), to_plan) && !job.budget.is_draining() {
                (planning.batches, planning.skipped) = (fan_out.batches(ready), skipped);
                break;
            }
            // The layer after it may be one for workers.
            waiting.retain(|unit| skipped.contains(&unit.name) || ready.iter().any(|it| it.name == unit.name));
        }
        let finished = plan_round(job, &planner, &waiting, &mut planning).await?;
        if finished.is_empty() {
            break;
        }
        done.extend(finished.into_iter().map(|it| (it.unit.name.clone(), it)));
        planning.advanced = true;
    }

    (planning.left, planning.started) =
        (units.len() - done.len() - planning.skipped.len(), done.values().map(|done| done.at).min());
    for found in units {
        let Some(Finished { unit, ignored_failure, .. }) = done.remove(&found.name) else {
            planning.units.extend(planning.skipped.contains(&found.name).then_some(found));
            continue;
        };
        // Nobody can tell which outputs reach a unit that reads an unknown state.
        let inputs = found.inputs.filter(|_| unit.unresolved_dependency().is_none());
        let Unit { reason, engine_version, hooks, plan_kind, notes, fingerprints, .. } = unit;
        match ignored_failure {
            Some(why) => planning.warnings.push(
                WarningCode::SkippedUnit
                    .says(format!("{} is left out, since its errors block ignores this: {why}", found.name)),
            ),
            None => planning.units.push(Unit {
                inputs,
                reason,
                engine_version,
                hooks,
                plan_kind,
                notes,
                fingerprints,
                ..found
            }),
        }
    }
    Ok(planning)
}

/// A caller goes on at once or has given up, but a scheduled check may go on only at its next firing.
pub fn is_abandoned(begun: Timestamp, purpose: Purpose) -> bool {
    begun + jiff::SignedDuration::from_hours(if purpose == Purpose::Drift { 7 * 24 } else { 3 }) < Timestamp::now()
}

fn earlier_plans(checkout: &Checkout, units: &[Unit], purpose: Purpose) -> Result<Done> {
    let done: Done =
        units.iter().filter_map(|unit| Some((unit.name.clone(), Finished::load(checkout, &unit.name)?))).collect();
    if done.values().any(|earlier| is_abandoned(earlier.at, purpose)) {
        return checkout.forget_plans().map(|()| Done::new());
    }
    // A unit that is planned next may show one of their secrets.
    for earlier in done.values() {
        checkout.plan_of(&earlier.unit)?;
    }
    Ok(done)
}

/// Drops each plan that was made without a dependency whose outputs will change, and those that were made on it.
fn forget_outdated(checkout: &Checkout, units: &[Unit], done: &mut Done) -> Result<()> {
    let mut outdated = Vec::new();
    for unit in units {
        let Some(Finished { unit: planned, .. }) = done.get(&unit.name) else { continue };
        let is_new = |other: &&UnitName| {
            !planned.depends_on.contains(other) || planned.outputs_used_of(other) != unit.outputs_used_of(other)
        };
        for other in unit.depends_on.iter().filter(is_new).filter(|other| done.contains_key(*other)) {
            outdated.extend(UpstreamOutputs::load(checkout, other)?.defers(other, unit).then_some(unit.name.as_str()));
        }
    }
    for name in UnitGraph::of(units).reversed().closure(outdated) {
        if done.remove(name).is_some() {
            Finished::remove(checkout, name)?;
        }
    }
    Ok(())
}

/// Of `waiting`, which is in dependency order: those that can be planned now, with their reasons, and those that are skipped.
fn next_layer(
    planner: &Planner<'_>,
    waiting: &[&Unit],
    planned: &BTreeSet<UnitName>,
) -> Result<(Vec<Unit>, BTreeSet<UnitName>)> {
    let (graph, mut ready, mut skipped) = (UnitGraph::of(waiting.iter().copied()), Vec::new(), BTreeSet::new());
    for unit in waiting {
        if graph.is_ready(&unit.name, |other| skipped.contains(other)) {
            let upstream: Vec<_> = unit.depends_on.iter().filter(|other| planned.contains(*other)).collect();
            match planner.unless_skipped(unit, &upstream)? {
                Some(unit) => ready.push(unit),
                None => _ = skipped.insert(unit.name.clone()),
            }
        }
    }
    Ok((ready, skipped))
}

/// Running out of time is no failure once some unit has been planned.
pub async fn plan_round(
    job: &Job,
    planner: &Planner<'_>,
    waiting: &[&Unit],
    planning: &mut Planning,
) -> Result<Vec<Finished>> {
    let waiting: BTreeMap<_, _> = waiting.iter().map(|unit| (unit.name.as_str(), *unit)).collect();
    let (planned, skipped) = (RefCell::new(&mut planning.planned), RefCell::new(BTreeSet::new()));
    let (finished, failures) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
    let plan_one = async |name: &str| {
        let (unit, is_planned) = (waiting[name], |other: &&UnitName| planned.borrow().contains(*other));
        let planned_upstream: Vec<_> = unit.depends_on.iter().filter(is_planned).collect();
        let result = match planner.unless_skipped(unit, &planned_upstream) {
            Ok(None) => return skipped.borrow_mut().insert(name.into()),
            _ if job.budget.is_draining() || !failures.borrow().is_empty() => return false,
            Ok(Some(unit)) => {
                job.log.say(format!("planning {name}"));
                planner.plan(&unit, &planned_upstream).await
            }
            Err(error) => Err(error),
        };
        match result {
            Ok(result) => finished.borrow_mut().push(result),
            Err(error) => {
                failures.borrow_mut().push(unit.named_in(error));
                return false;
            }
        }
        planned.borrow_mut().insert(name.into());
        true
    };
    order::each(&UnitGraph::of(waiting.values().copied()), order::at_once(job), plan_one).await;
    planning.skipped = skipped.into_inner();
    let finished = finished.into_inner();
    let may_pause = planning.advanced || !finished.is_empty();
    failures.into_inner().into_iter().find(|error| error.code != Code::TimedOut || !may_pause).map_or(Ok(finished), Err)
}
