//! One file for each command. Nothing here knows which entry point a request came through.

mod apply;
mod comment;
mod doctor;
mod drift;
mod history;
mod outputs;
mod plan;
mod preview;
mod pull_request;
mod render;
mod status;
mod unlock;
mod validate;
mod warm;

use std::sync::Arc;

pub use preview::new_preview_id;
pub use render::render_offline;
pub use status::after_kill;

use crate::{
    checkout,
    discover::{self, Found},
    error::{Code, Error, Result},
    fan_out,
    job::{Caller, Job, JobContext, JobInput, caches},
    records::releases,
    report::answer::Answer,
    request::Command,
    store::layout,
    task::on_own_thread,
};

impl Job {
    /// Always comes back before the deadline, since the work has a thread of its own to block.
    pub async fn execute(self: &Arc<Self>, input: JobInput) -> Result<Answer> {
        let job = self.clone();
        let work = on_own_thread(async move || Box::pin(job.dispatch(input)).await);
        let result = self.budget.until_deadline(work).await.or_else(|| self.answer_at_deadline.lock().take());
        // The command line repeats with the same job.
        *self.answer_at_deadline.lock() = None;
        if self.caller != Caller::CommandLine {
            crate::child::kill_leftovers(&self.id);
        }
        result.unwrap_or_else(|| {
            Err(Code::TimedOut.error(
                "time ran out while tfrelay was waiting for AWS or the disk",
                "Try again. A repeated apply never starts its plan twice, and reports what was left behind.",
            ))
        })
    }

    async fn dispatch(&self, mut input: JobInput) -> Result<Answer> {
        let command = input.request.command()?;
        self.note_stack(input.request.stack.as_ref());
        if matches!(command, Command::Doctor | Command::Warm) && self.function_kinds() == [layout::FunctionKind::Apply]
        {
            // An apply that needs the note tries again, and reports the failure.
            let _ = releases::note_deployed(self).await;
        }
        match command {
            Command::Status => return status::show(self, &input.request).await,
            Command::Outputs => return outputs::show(self, &input.request).await,
            Command::History => return history::show(self, &input.request).await,
            Command::Warm => return Box::pin(warm::warm(self, &input.request)).await,
            Command::Doctor => return Box::pin(doctor::check(self, &input.request)).await,
            Command::Comment => return Box::pin(comment::comment(self, &input.request)).await.map(Answer::from),
            Command::PreviewPullRequest => {
                return Box::pin(pull_request::preview_and_comment(self, &input)).await.map(Answer::from);
            }
            _ => {}
        }
        let context = JobContext::new(self, command)?;

        let batch = input.batch.take();
        let hint = if batch.is_some() { caches::HINT_OF_WORKERS.into() } else { caches::hint_name(&input.request) };
        let ahead = context.caches.prefetch(&hint);
        // A pipeline gets its answer before the function returns. Any other caller would wait for the uploads.
        if self.caller != Caller::Pipeline {
            context.caches.providers.start_uploads();
        }
        let result = match command {
            Command::Plan if let Some(batch) = &batch => {
                fan_out::draining_if_stopped(self, batch, Box::pin(crate::plan::batch::plan(&context, batch)))
                    .await
                    .map(Answer::from)
            }
            Command::Apply if let Some(batch) = &batch => {
                fan_out::draining_if_stopped(self, batch, Box::pin(crate::apply::apply_batch(&context, batch))).await
            }
            Command::Plan => Box::pin(plan::plan(&context, input)).await.map(Answer::from),
            Command::Preview => Box::pin(preview::preview(&context, input)).await.map(Answer::from),
            Command::Apply => Box::pin(apply::apply(&context, &input.request)).await,
            Command::Drift => Box::pin(drift::check(&context, input)).await.map(Answer::from),
            Command::Validate => validate::validate(&context, input).await.map(Answer::from),
            Command::Unlock => unlock::unlock(&context, &input.request).await.map(Answer::from),
            answered => Err(Error::internal(format!("{} runs no Terraform", answered.as_str()))),
        };
        drop(ahead);
        let result = match (result, context.keep_terraform_log().await) {
            (Ok(answer), note) => {
                Ok(Answer { details: answer.details.iter().cloned().chain(note).collect(), ..answer })
            }
            (Err(error), note) => Err(error.noting(note)),
        };
        *self.unstored.lock() = Some((context.caches.clone(), hint));
        if self.caller != Caller::Pipeline {
            self.fill_store().await;
        }
        result
    }

    /// The units that a plan of `input` would cover.
    pub async fn units(&self, input: JobInput) -> Result<Found> {
        let context = JobContext { lists_units: true, ..JobContext::new(self, Command::Plan)? };
        let checkout = checkout::Checkout::from_source(&context, &input).await?;
        discover::units(&checkout.cx, &checkout.tables).await
    }
}
