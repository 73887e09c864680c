//! Settling the stack's last apply, if that was killed, before another begins.

use jiff::Timestamp;
use tfrelay_core::{
    apply::{Input, settling},
    run::journal::{Journal, Phase},
};

use super::{Subject, run_machine};
use crate::{
    error::Result,
    job::{Caller, JobContext, chat},
    outcome::Status,
    records::{journal, stack},
    report::summary::Summary,
    request::ApplyRequest,
    store::layout,
};

/// Returns what the apply of `next` must wait for, if anything.
pub async fn settle(
    context: &JobContext<'_>,
    request: &ApplyRequest,
    next: &Summary,
) -> Result<Option<String>> {
    let job = context.job;
    let Some(stack) = &next.stack else {
        return Ok(None);
    };
    let Some(earlier) = stack::read_to_replace(job, stack, &next.outcome.run_id)
        .await?
        .other_journal
    else {
        return Ok(None);
    };
    let run_id = &earlier.run_id;
    if !settling::is_abandoned(&earlier, Timestamp::now()) {
        let waits = job.caller == Caller::Pipeline && is_held_by_function(&earlier);
        return Ok(waits.then(|| {
            format!("Waiting for the invocation that holds run {run_id} to reach its deadline.")
        }));
    }
    job.log
        .say(format!("run {run_id} was killed; finding out what it left"));
    let summary = job.summary(run_id).await?;
    let request = ApplyRequest {
        run_id: run_id.clone(),
        digest: summary.outcome.digest.clone(),
        pipeline: request.pipeline.clone(),
        allow_other_account: request.allow_other_account,
        allow_other_region: request.allow_other_region,
        options: request.options.roles(),
        ..ApplyRequest::default()
    };
    let journal = Input::JournalRead(journal::read_at(job, &layout::journal(run_id)).await);
    let (answer, has_ended) =
        run_machine(context, &request, &summary, Subject::EarlierRun, journal).await;
    if has_ended {
        chat::apply_ended(job, run_id, answer.as_ref().map(|it| &it.outcome), true).await;
    }
    match answer {
        Ok(answer) if answer.outcome.status == Status::InProgress => {
            return Ok(Some(format!("Settling run {run_id}.")));
        }
        Ok(answer) => job
            .log
            .say(format!("run {run_id}: {}", answer.outcome.summary)),
        Err(error) => job.log.say(format!("run {run_id}: {error}")),
    }
    Ok(None)
}

/// A function that was killed early is known to be dead only at its deadline, and a pipeline can wait for that.
fn is_held_by_function(journal: &Journal) -> bool {
    matches!(&journal.phase, Phase::Running(owner) if owner.is_killed_on_time && owner.holds_lease(Timestamp::now()))
}
