//! `apply`: feeds the apply machine of `tfrelay-core`, and carries out what it asks for. Nothing here decides.

mod bundle;
mod earlier_run;
mod effects;
mod handover;
mod pages;
mod unit;
mod workers;

use std::{cell::OnceCell, time::Duration};

use effects::Driver;
use futures_util::{FutureExt, StreamExt, future::OptionFuture, stream::FuturesUnordered};
pub use handover::handed_over_request;
use jiff::Timestamp;
use tfrelay_core::{
    apply::{ApplyMachine, Effect, Input, Invocation, approval, not_given_to_workers},
    run::journal::Journal,
    stack::record::StackRecord,
};
use tokio::{sync::mpsc, time::Instant};

use super::{Answer, Batch, Job, JobContext, chat, fan_out, order};
use crate::{
    error::{Code, Error, Result},
    outcome::{NONE, Outcome, Status},
    report::{summary::Summary, units::UnitStatus},
    request::Request,
    store::layout,
};

/// What a machine is run for.
#[derive(Clone, Copy)]
enum Subject<'a> {
    Run,
    Batch(&'a Batch),
    /// The stack's last run, which is only settled.
    EarlierRun,
}

pub(super) async fn apply(context: &JobContext<'_>, request: &Request) -> Result<Answer> {
    let job = context.job;
    let (Some(run_id), Some(digest)) = (&request.run_id, &request.digest) else {
        return Err(
            Code::InvalidRequest.error("apply needs both run_id and digest", "Give the two values that plan returned.")
        );
    };
    let key = layout::journal(run_id);
    let (summary, journal) = tokio::join!(job.summary(run_id), job.store.read_versioned(&key));
    let summary = summary?;
    job.note_stack(summary.stack.as_deref());
    let had_ended = matches!(&journal, Ok(Some((Journal { phase, .. }, _))) if phase.ending().is_some());
    if let Err(error) = approval::check_summary(&summary, digest, request) {
        chat::apply_ended(job, run_id, Err(&error), false).await;
        return Err(error);
    }

    if !had_ended && journal.as_ref().is_ok_and(|found| found.as_ref().is_none_or(|(it, _)| !it.is_committed())) {
        match Box::pin(earlier_run::settle(context, request, &summary)).await {
            Ok(Some(why)) => return Ok(summary.outcome.with(Status::InProgress, &why).into()),
            Ok(None) => {}
            // The machine meets the same obstacle, or the lock that is left, and answers for it.
            Err(error) => job.log.say(format!("the stack's last run was not looked at: {}", error.cause)),
        }
    }
    let (answer, has_ended) = run_machine(context, request, &summary, Subject::Run, Input::JournalRead(journal)).await;
    // A repeat of an apply that has ended is no news.
    if has_ended || (answer.is_err() && !had_ended) {
        chat::apply_ended(job, run_id, answer.as_ref().map(|it| &it.outcome), has_ended).await;
    }
    with_outputs_of_skipped(job, &summary, answer?).await
}

/// The batch's journal stands in for the request and the summary. Only this function can have written it.
pub(super) async fn apply_batch(context: &JobContext<'_>, batch: &Batch) -> Result<Answer> {
    let found = context.job.store.read_versioned(&layout::batch_journal(&batch.execution, batch.number)).await?;
    let Some((Journal { run_id, batch: Some(given), .. }, _)) = &found else {
        return Err(not_given_to_workers(&batch.execution));
    };
    let planned =
        Outcome { run_id: run_id.clone(), digest: given.digest.clone(), ..Outcome::bare(Status::Planned, NONE) };
    let request = given.request.clone();
    run_machine(context, &request, &Summary::bare(planned), Subject::Batch(batch), Input::JournalRead(Ok(found)))
        .await
        .0
}

/// Also whether this invocation has brought the apply to its end.
async fn run_machine(
    context: &JobContext<'_>,
    request: &Request,
    summary: &Summary,
    subject: Subject<'_>,
    first: Input,
) -> (Result<Answer>, bool) {
    let job = context.job;
    let batch = if let Subject::Batch(batch) = subject { Some(batch) } else { None };
    let machine = ApplyMachine::new(Invocation {
        id: super::new_id(),
        caller: job.caller,
        is_for_next_run: matches!(subject, Subject::EarlierRun),
        build_id: crate::settings::variable("CODEBUILD_BUILD_ID").filter(|_| job.caller == super::Caller::Build),
        killed_at: job.budget.killed_at,
        request: request.clone(),
        planned: summary.outcome.clone(),
        stack: summary.stack.clone(),
        plan_lifetime: job.settings.plan_lifetime,
        has_codebuild_project: job.settings.codebuild_project.is_some(),
        parallel_units: order::at_once(job),
        fan_out: fan_out::of(job),
        command_flags: job.command_flags.clone(),
        secrets: job.log.secrets().clone(),
    });
    let (opened, (events, event_queue)) = (OnceCell::new(), mpsc::unbounded_channel());
    let driver = Driver::new(context, request, summary, batch, &opened, events);
    (drive(machine, &driver, subject, event_queue, first).await, driver.has_ended.get())
}

/// A later stage needs the same outputs whichever units a commit has changed.
async fn with_outputs_of_skipped(job: &Job, summary: &Summary, answer: Answer) -> Result<Answer> {
    let skipped = || summary.units.iter().filter(|unit| unit.status == UnitStatus::Skipped).map(|unit| &unit.name);
    let (Some(mut outputs), Some(stack), Some(_)) = (answer.public_outputs(), &summary.stack, skipped().next()) else {
        return Ok(answer);
    };
    let note = "The apply has succeeded. Repeat it to get the outputs.";
    let record: Option<StackRecord> =
        job.store.read(&layout::stack(stack)).await.map_err(|error| error.noting(note.to_owned()))?;
    record.iter().for_each(|record| record.known_units().add_outputs(&mut outputs, skipped(), record.is_tree));
    Ok(answer.with_outputs(Some(outputs)))
}

async fn drive(
    mut machine: ApplyMachine,
    driver: &Driver<'_>,
    subject: Subject<'_>,
    mut events: mpsc::UnboundedReceiver<Input>,
    mut input: Input,
) -> Result<Answer> {
    let job = driver.job;
    let (mut under_way, mut tick) = (FuturesUnordered::new(), None);
    let mut drain = std::pin::pin!(job.budget.shutdown.drain.cancelled().fuse());
    loop {
        for effect in machine.step(Timestamp::now(), input) {
            match effect {
                Effect::Answer(answer) => return answer,
                // The caller has asked about another run.
                Effect::AnswerAtDeadline(_) if matches!(subject, Subject::EarlierRun) => {}
                Effect::AnswerAtDeadline(answer) => *job.answer_at_deadline.lock() = Some(answer),
                Effect::WakeAfter(delay) => tick = Some(Instant::now() + delay.min(Duration::from_secs(60))),
                Effect::Drain => job.budget.shutdown.drain.cancel(),
                Effect::Log(line) => job.log.say(line),
                effect => under_way.push(driver.carry_out(effect).boxed_local()),
            }
        }
        input = loop {
            let is_idle = under_way.is_empty() && tick.is_none();
            tokio::select! {
                biased;
                () = &mut drain => break Input::Draining,
                // Results queue up behind the messages that Terraform printed before them.
                Some(input) = events.recv() => break input,
                Some(finished) = under_way.next() => driver.send(finished?),
                Some(()) = OptionFuture::from(tick.map(tokio::time::sleep_until)) => {
                    tick = None;
                    break Input::Tick;
                }
                () = async {}, if is_idle => return Err(Error::internal("the apply waits for nothing")),
            }
        };
    }
}
