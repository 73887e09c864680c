//! Feeds the apply machine of `tfrelay-core`, and carries out what it asks for. Nothing here decides.

mod bundle;
pub mod earlier_run;
mod effects;
mod handover;
mod pages;
mod preflight;
mod repair;
mod unit;
mod waves;
mod workers;
mod written_files;

use std::{cell::OnceCell, time::Duration};

use bundle::Opened;
use effects::Driver;
use futures_util::{FutureExt, StreamExt, future::OptionFuture, stream::FuturesUnordered};
pub use handover::handed_over_request;
use jiff::Timestamp;
use tfrelay_core::{
    apply::{ApplyMachine, Effect, Input, Invocation, not_given_to_workers},
    run::{journal::Journal, people::People},
};
use tokio::{sync::mpsc, time::Instant};

use crate::{
    error::{Error, Result},
    fan_out::{self, Batch},
    job::{JobContext, capacity, chat},
    outcome::{NONE, Outcome, Status},
    records::journal,
    report::{answer::Answer, summary::Summary},
    request::ApplyRequest,
    store::layout,
};

/// What a machine is run for.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Run(&'a People),
    Batch(&'a Batch),
    /// A run that is cancelled, or the stack's last one. It is only settled.
    ToSettle,
}

/// The batch's journal stands in for the request and the summary. Only this function can have written it.
pub async fn apply_batch(context: &JobContext<'_>, batch: &Batch) -> Result<Answer> {
    let found = journal::read_at(
        context.job,
        &layout::batch_journal(&batch.execution, batch.number),
    )
    .await?;
    let Some((
        Journal {
            run_id,
            batch: Some(given),
            ..
        },
        _,
    )) = &found
    else {
        return Err(not_given_to_workers(&batch.execution));
    };
    context.job.note_run(run_id);
    let planned = Outcome {
        run_id: run_id.clone(),
        digest: given.digest.clone(),
        ..Outcome::bare(Status::Planned, NONE)
    };
    let request = given.request.clone();
    run_machine(
        context,
        &request,
        &Summary::bare(planned),
        Subject::Batch(batch),
        Input::JournalRead(Ok(found)),
    )
    .await
    .0
}

/// Ends a run that nobody is applying, and starts none of its units. `request` gives the roles for that.
pub async fn settle_run(
    context: &JobContext<'_>,
    request: &ApplyRequest,
    summary: &Summary,
) -> Result<Answer> {
    let (job, run_id) = (context.job, &summary.outcome.run_id);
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
        run_machine(context, &request, summary, Subject::ToSettle, journal).await;
    if has_ended {
        chat::apply_ended(job, run_id, answer.as_ref().map(|it| &it.outcome), true).await;
    }
    answer
}

/// Also whether this invocation has brought the apply to its end.
pub async fn run_machine(
    context: &JobContext<'_>,
    request: &ApplyRequest,
    summary: &Summary,
    subject: Subject<'_>,
    first: Input,
) -> (Result<Answer>, bool) {
    let job = context.job;
    let batch = if let Subject::Batch(batch) = subject {
        Some(batch)
    } else {
        None
    };
    let machine = ApplyMachine::new(Invocation {
        id: crate::job::new_id(),
        caller: job.caller,
        only_settles: matches!(subject, Subject::ToSettle),
        build_id: crate::settings::variable("CODEBUILD_BUILD_ID")
            .filter(|_| job.caller == crate::job::Caller::Build),
        killed_at: job.budget.killed_at,
        request: request.clone(),
        people: match subject {
            Subject::Run(people) => people.clone(),
            _ => People::default(),
        },
        planned: summary.outcome.clone(),
        stack: summary.stack.clone(),
        plan_lifetime: job.settings.plan_lifetime,
        has_codebuild_project: job.settings.codebuild_project.is_some(),
        parallel_units: capacity::parallel_units(job),
        fan_out: fan_out::of(job),
        command_flags: job.command_flags.clone(),
        secrets: job.log.secrets().clone(),
    });
    let (opened, (events, event_queue)) = (OnceCell::new(), mpsc::unbounded_channel());
    let driver = Driver::new(context, request, summary, batch, &opened, events);
    let answer = drive(machine, &driver, subject, event_queue, first).await;
    let carried_over = opened.get().map_or(Ok(()), Opened::carry_files_over);
    let answer = match (answer, carried_over) {
        (Ok(answer), Err(error)) => Err(error.code.error(
            format!(
                "{} But a file that it wrote has not reached your folder: {}",
                answer.outcome.summary, error.cause
            ),
            "Make that path writable. The next plan then makes the file again.",
        )),
        (answer, _) => answer,
    };
    driver.publish_grid().await;
    (answer, driver.has_ended.get())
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
    let mut watch = std::pin::pin!(driver.watch_for_cancellation().fuse());
    loop {
        for effect in machine.step(Timestamp::now(), input) {
            match effect {
                Effect::Answer(answer) => return answer,
                // The caller has not asked for this apply.
                Effect::AnswerAtDeadline(_) if matches!(subject, Subject::ToSettle) => {}
                Effect::AnswerAtDeadline(answer) => *job.answer_at_deadline.lock() = Some(answer),
                Effect::WakeAfter(delay) => {
                    tick = Some(Instant::now() + delay.min(Duration::from_secs(60)))
                }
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
                () = &mut watch => {}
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
