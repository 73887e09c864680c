//! Handing units to workers, and taking them back.
//!
//! A worker runs this same machine on its batch's journal, once. The units come back only when that journal is closed,
//! by the worker or by a conditional write in its place. So a late or repeated worker finds nothing to claim.

use std::collections::BTreeSet;

use super::{
    Effect, Versioned,
    approval::ApprovedPlan,
    ending::{self, Progress},
    machine::Context,
};
use crate::{
    base::{
        error::{Code, Error},
        ids::{BundleDigest, UnitName},
    },
    request::{ApplyRequest, Runner},
    run::journal::{Batch, Execution, Journal, Phase, UnitState},
    unit::fan_out::{self, ExecutionStatus},
};

/// What an execution has left, besides its units' records.
pub struct Returned {
    pub progress_before: Progress,
    /// Why units that could go on have not.
    pub errors: Vec<Error>,
    /// The units of the batches that gave those errors.
    pub given_up: BTreeSet<UnitName>,
    /// No unit may start until somebody repeats the apply.
    pub is_halted: bool,
}

#[expect(clippy::large_enum_variant, reason = "it is matched at once")]
pub enum Finding {
    /// With what to say meanwhile.
    AtWork(String),
    /// The effect closes the journals that no worker has closed.
    Ended(Returned, Option<Effect>),
}

pub fn not_given_to_workers(execution: &str) -> Error {
    Code::NotAppliable.error(
        format!("this function gave no such batch to the execution {execution}"),
        "Send the request to the function. It starts the state machine by itself.",
    )
}

/// `batches` hold positions in the manifest.
pub fn journals(
    run: &Journal,
    batches: &[Vec<usize>],
    approved: &ApprovedPlan,
    cx: &Context<'_>,
) -> Vec<Journal> {
    let all = &approved.manifest.units;
    let needed: BTreeSet<_> = all
        .iter()
        .flat_map(|unit| unit.spec.terragrunt_dependencies())
        .collect();
    let is_applied = |name: &&UnitName| {
        run.units
            .get(*name)
            .is_some_and(|log| log.state == UnitState::Applied)
    };
    // These speak of the whole run, and have been checked against it.
    let request = ApplyRequest {
        expects_no_changes: false,
        expects_no_risk: false,
        output_variables: Vec::new(),
        runner: Runner::Auto,
        ..cx.invocation.request.clone()
    };
    let journal = |batch: &Vec<usize>| {
        let units = || batch.iter().map(|at| &all[*at]);
        Journal {
            run_id: run.run_id.clone(),
            updated: cx.now,
            wave: run.wave,
            written_by: cx.invocation.id.clone(),
            units: units()
                .map(|unit| (unit.spec.name.clone(), run.units[&unit.spec.name].clone()))
                .collect(),
            batch: Some(Batch {
                request: request.clone(),
                digest: BundleDigest::default(),
                applied: units()
                    .flat_map(|unit| unit.spec.terragrunt_dependencies())
                    .filter(is_applied)
                    .cloned()
                    .collect(),
                outputs_needed_of: units()
                    .map(|unit| &unit.spec.name)
                    .filter(|name| needed.contains(name))
                    .cloned()
                    .collect(),
            }),
            ..Journal::default()
        }
    };
    batches.iter().map(journal).collect()
}

/// Brings `run` up to date with its batches.
pub fn find(
    run: &mut Journal,
    execution: &Execution,
    status: &ExecutionStatus,
    batches: Vec<Versioned<Journal>>,
    cx: &Context<'_>,
) -> Finding {
    let (progress_before, journals) = (Progress::of(run), || {
        batches.iter().flatten().map(|(journal, _)| journal)
    });
    journals().for_each(|batch| run.merge(batch));
    if status.may_start_workers(execution.started, cx.now) {
        return Finding::AtWork(format!(
            "{} Workers are applying, in the execution {}.",
            run.units_applied(),
            execution.name
        ));
    }
    let owners = journals().filter_map(|batch| {
        if let Phase::Running(owner) = &batch.phase {
            Some(owner)
        } else {
            None
        }
    });
    if let Some(until) = owners
        .filter(|owner| owner.holds_lease(cx.now))
        .map(|owner| owner.deadline)
        .max()
    {
        return Finding::AtWork(format!(
            "{} A worker holds its batch until {until:.0} at most.",
            run.units_applied()
        ));
    }

    let stop = status.failure(&execution.name);
    let (mut errors, mut given_up) = (Vec::from_iter(stop.clone()), BTreeSet::new());
    for batch in journals() {
        // A worker that heard of the stop may have had no time for a step.
        if let Phase::Failed(error) = &batch.phase
            && (stop.is_none() || error.code != Code::NoProgress)
        {
            errors.extend((!errors.contains(error)).then(|| Error::clone(error)));
            given_up.extend(batch.units.keys().cloned());
        }
    }
    // Another execution follows only on progress, so that the apply comes to an end.
    let is_stalled = *status != ExecutionStatus::Missing && Progress::of(run) <= progress_before;
    if is_stalled && errors.is_empty() {
        errors.push(fan_out::no_progress(&execution.name));
    }

    let closed = |(number, found): (usize, Versioned<Journal>)| {
        let (journal, version) = found.unzip();
        let journal = journal.unwrap_or_default();
        let phase = ending::batch_closed(
            Ok(cx.in_progress("Taken back from the workers.").outcome),
            cx,
        );
        let is_open = journal.phase.ending().is_none();
        is_open.then(|| {
            (
                number,
                Journal {
                    phase,
                    written_by: cx.invocation.id.clone(),
                    ..journal
                },
                version,
            )
        })
    };
    let batches: Vec<_> = batches.into_iter().enumerate().filter_map(closed).collect();
    let close = (!batches.is_empty()).then(|| Effect::CloseBatches {
        execution: execution.name.clone(),
        batches,
    });
    Finding::Ended(
        Returned {
            progress_before,
            errors,
            given_up,
            is_halted: stop.is_some() || is_stalled,
        },
        close,
    )
}
