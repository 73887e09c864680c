//! `status`: where a run or a stack stands.

use super::{
    Answer, Job,
    apply::damage::Damage,
    drift::DriftRecord,
    journal::{Journal, Phase},
    stack::{self, StackRecord},
};
use crate::{
    error::{Code, Result},
    outcome::{Outcome, Status},
    request::Request,
    store::{Store, layout},
    text,
};

pub(super) async fn show(job: &Job, request: &Request) -> Result<Answer> {
    match (&request.run_id, &request.stack) {
        (Some(run_id), None) => of_run(job, run_id).await,
        (None, Some(stack)) => of_stack(job, stack).await,
        _ => Err(Code::InvalidRequest.error("status needs either a run_id or a stack", "Give exactly one of them.")),
    }
}

/// A run that failed answers with its failure.
async fn of_run(job: &Job, run_id: &str) -> Result<Answer> {
    let key = layout::journal(run_id);
    let (summary, journal) = tokio::try_join!(job.summary(run_id), job.store.read::<Journal>(&key))?;
    let Some(journal) = journal.filter(|journal| !matches!(journal.phase, Phase::Open) || journal.is_committed())
    else {
        return Ok(summary.outcome.into());
    };
    let steps = text::count(journal.finished_steps(), "step");
    let outcome = match &journal.phase {
        Phase::Succeeded(outcome) => outcome.clone(),
        Phase::Failed(error) => return Err(error.clone()),
        Phase::Open => summary.outcome.with(
            Status::InProgress,
            &format!("Waiting to go on since {:.0}, with {steps} finished.", journal.updated),
        ),
        Phase::Running(owner) if owner.may_be_alive() => {
            summary.outcome.with(Status::InProgress, &format!("Applying, with {steps} finished."))
        }
        Phase::Running(owner) => {
            return Err(Code::Interrupted.error(
                format!(
                    "the invocation that was applying died by {:.0}.\n{}",
                    owner.deadline,
                    left_behind(&journal, &summary)
                ),
                "Repeat the apply. It does not run the plan again: it frees the run's lock and writes import blocks.",
            ));
        }
    };
    let unit = |(name, unit): (&String, &super::journal::UnitLog)| {
        format!("{name}: {}, {} finished", unit.state.word(), text::count(unit.finished().count(), "step"))
    };
    Ok(Answer { outcome, details: journal.units.iter().map(unit).collect() })
}

async fn of_stack(job: &Job, stack: &str) -> Result<Answer> {
    let key = layout::drift(stack);
    let (record, checks) = tokio::try_join!(StackRecord::read(job, stack), job.store.read::<DriftRecord>(&key))?;
    let mut details = Vec::new();
    if let Some(record) = &record {
        details.push(format!(
            "Last apply: run {}, begun {:.0}, {}",
            record.run_id,
            record.started,
            record.ending.as_deref().unwrap_or("not ended")
        ));
    }
    if let Some(checks) = &checks {
        details.push(format!(
            "Last check: {:.0}, {}",
            checks.checked,
            checks.outcome.as_ref().map_or("failed", |outcome| outcome.status.into())
        ));
        details.extend(checks.drifted_since.map(|since| format!("Drifted since {since:.0}")));
    }
    let is_latest = |checks: &DriftRecord| record.as_ref().is_none_or(|record| record.started < checks.checked);
    let outcome = match (checks.filter(is_latest).and_then(|checks| checks.outcome), record) {
        (Some(checked), _) => checked,
        (None, Some(record)) => match of_run(job, &record.run_id).await {
            // Reports expire; the stack's record does not.
            Err(error) if error.code == Code::RunNotFound && record.ending.as_deref() == Some("applied") => {
                Outcome { run_id: record.run_id, ..Outcome::bare(Status::Applied, &details[0]) }
            }
            answer => answer?.outcome,
        },
        (None, None) => return Err(stack::unknown(job, stack).await),
    };
    Ok(Answer { outcome, details })
}

/// Addresses as the published summary has them, since no secrets are known here to mask them by.
fn left_behind(journal: &Journal, summary: &crate::report::summary::Summary) -> String {
    let masked: Vec<_> = summary
        .changes
        .iter()
        .map(|entry| &entry.address)
        .filter(|address| address.contains(crate::redact::MASK))
        .collect();
    let describe = |(name, log): (&String, &super::journal::UnitLog)| {
        let mut log = log.clone();
        for step in &mut log.steps {
            if let Some(published) =
                masked.iter().find(|pattern| text::matches(pattern, crate::redact::MASK, &step.address))
            {
                step.address.clone_from(published);
            }
        }
        let unrecorded = summary
            .changes
            .iter()
            .filter(|entry| entry.unit == *name && log.steps.iter().all(|step| step.address != entry.address));
        let lock = log
            .lock_id
            .as_ref()
            .map_or("Its state lock may be left.".into(), |id| format!("Its state lock {id} is left."));
        format!(
            "In {name}:\n{}\nNot on record: {}.\n{lock}",
            Damage::of(&log, None).describe(25),
            text::list(unrecorded.map(|entry| &entry.address), 25)
        )
    };
    journal.units.iter().filter(|(_, log)| log.state.is_unaccounted()).map(describe).collect::<Vec<_>>().join("\n")
}

/// What a killed apply was doing, if the store can tell.
pub async fn after_kill(store: &Store, run_id: &str) -> Option<String> {
    let journal = store.read(&layout::journal(run_id)).await.ok()??;
    Some(left_behind(&journal, &store.read(&layout::summary(run_id)).await.ok()??))
}
