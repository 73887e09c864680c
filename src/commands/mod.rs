//! One file for each command. Nothing here knows which entry point a request came through.

mod apply;
mod cancel;
mod comment;
mod doctor;
mod drift;
mod history;
mod logs;
mod outputs;
mod plan;
mod preview;
mod pull_request;
mod render;
mod retire;
mod status;
mod unlock;
mod validate;
mod versions;
mod warm;

use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
pub use preview::new_preview_id;
pub use render::render_offline;
pub use status::{after_kill, of_run as status_of_run};

use crate::{
    apply::apply_batch,
    checkout::Checkout,
    discover::{self, Found},
    error::{Code, Error, Result},
    fan_out::{self, Batch},
    fleet,
    job::{Caller, Delivery, Job, JobContext, caches},
    plan::{
        batch::plan_batch,
        find_units_and_plan,
        handover::{HandedOver, take_over},
    },
    records::releases,
    report::answer::Answer,
    request::{Command, Only, RawRequest, Request, RunOptions, SourceRequest},
    run_log::storing_log,
    store::layout::FunctionKind,
    task::on_own_thread,
};

impl Job {
    pub async fn execute(
        self: &Arc<Self>,
        mut request: RawRequest,
        delivery: Delivery,
    ) -> Result<Answer> {
        let job = self.clone();
        let function = FunctionKind::of(request.command()?);
        let progress_id = request.progress_id.take();
        let work =
            self.answer_in_time(async move || Box::pin(job.dispatch(request, &delivery)).await);
        storing_log(self, function, progress_id, work).await
    }

    /// Does a worker's part in a plan or an apply.
    pub async fn execute_batch(self: &Arc<Self>, batch: Batch) -> Result<Answer> {
        let job = self.clone();
        let function = FunctionKind::of(batch.command);
        let work = async move || {
            let context = JobContext::new(&job, batch.command)?;
            let work = match batch.command {
                Command::Apply => apply_batch(&context, &batch).boxed_local(),
                _ => plan_batch(&context, &batch)
                    .map_ok(Answer::from)
                    .boxed_local(),
            };
            let work = fan_out::draining_if_stopped(&job, &batch, work);
            context.with_caches(caches::HINT_OF_WORKERS, work).await
        };
        storing_log(self, function, None, self.answer_in_time(work)).await
    }

    /// Does what the plan function has handed to CodeBuild under that name.
    pub async fn execute_handed_over(self: &Arc<Self>, name: String) -> Result<Answer> {
        let job = self.clone();
        let work = async move || {
            let context = JobContext::new(&job, Command::Plan)?;
            let plan = async |handed_over: HandedOver, delivery: &Delivery| {
                let HandedOver { mode, run_id, .. } = &handed_over;
                job.note_stack(handed_over.request.options.stack.as_ref());
                match handed_over.request.clone().typed()? {
                    Request::Drift(request) => drift::check(&context, &request, delivery).await,
                    Request::Plan(request) => {
                        job.note_run(run_id);
                        find_units_and_plan(&context, &request.source, delivery, run_id, *mode)
                            .await
                    }
                    _ => Err(Error::internal("only a plan or a check is handed over")),
                }
            };
            let work = Box::pin(take_over(&context, &name, plan)).map_ok(Answer::from);
            context.with_caches(caches::HINT_OF_WORKERS, work).await
        };
        storing_log(self, FunctionKind::Plan, None, self.answer_in_time(work)).await
    }

    /// Lists the units that a plan would cover, and returns the options that it would have.
    pub async fn units(
        &self,
        request: &SourceRequest,
        delivery: &Delivery,
        with_inputs: bool,
    ) -> Result<(Found, RunOptions)> {
        let context = JobContext {
            lists_units: true,
            ..JobContext::new(self, Command::Plan)?
        };
        let mut checkout = Checkout::from_source(&context, request, delivery).await?;
        fleet::pin(self, &mut checkout).await?;
        let cx = &mut checkout.cx;
        if with_inputs {
            cx.options.only = Some(Only::Changed);
        }
        let mut found = discover::units(cx, &checkout.tables).await?;
        if with_inputs {
            discover::add_inputs(cx, None, &mut found).await?;
        }
        Ok((found, cx.options.clone()))
    }

    /// Always comes back before the deadline, since the work has a thread of its own to block.
    async fn answer_in_time(
        &self,
        work: impl AsyncFnOnce() -> Result<Answer> + Send + 'static,
    ) -> Result<Answer> {
        let finished = self.budget.until_deadline(on_own_thread(work)).await;
        // It is taken in any case, since the command line repeats with the same job.
        let answer_at_deadline = self.answer_at_deadline.lock().take();
        if self.caller != Caller::CommandLine {
            crate::child::kill_leftovers(&self.id);
        }
        finished.or(answer_at_deadline).unwrap_or_else(|| {
            Err(Code::TimedOut.error(
                "time ran out while tfrelay was waiting for AWS or the disk",
                "Try again. A repeated apply never starts its plan twice, and reports what was left behind.",
            ))
        })
    }

    async fn dispatch(&self, raw: RawRequest, delivery: &Delivery) -> Result<Answer> {
        self.note_stack(raw.options.stack.as_ref());
        let raw = self.with_settings(raw).await?;
        let command = raw.command()?;
        let hint = caches::hint_name(&raw.options);
        self.note_stack(raw.options.stack.as_ref());
        if matches!(command, Command::Doctor | Command::Warm)
            && self.function_kinds() == [FunctionKind::Apply]
        {
            // An apply that needs the note tries again, and reports the failure.
            let _ = releases::note_deployed(self).await;
        }
        let run = TerraformCommand {
            job: self,
            command,
            hint,
        };
        match raw.typed()? {
            Request::Plan(request) => {
                run.with(async |context| plan::plan(context, &request, delivery).await)
                    .await
            }
            Request::Preview(request) => {
                run.with(async |context| preview::preview(context, &request, delivery).await)
                    .await
            }
            Request::Apply(request) => {
                run.with(async |context| apply::apply(context, &request).await)
                    .await
            }
            Request::Cancel(request) => {
                // It ends the run as a repeat of its apply would.
                let run = TerraformCommand {
                    command: Command::Apply,
                    ..run
                };
                run.with(async |context| cancel::cancel(context, &request).await)
                    .await
            }
            Request::Drift(request) => {
                run.with(async |context| drift::check(context, &request, delivery).await)
                    .await
            }
            Request::Validate(request) => {
                run.with(async |context| validate::validate(context, &request, delivery).await)
                    .await
            }
            Request::Unlock(request) => {
                run.with(async |context| unlock::unlock(context, &request).await)
                    .await
            }
            Request::Versions(request) => {
                run.with(async |context| versions::list(context, &request).await)
                    .await
            }
            Request::PreviewPullRequest(request) => Ok(Box::pin(
                pull_request::preview_and_comment(self, &request, delivery),
            )
            .await?
            .into()),
            Request::Comment(request) => {
                Ok(Box::pin(comment::comment(self, &request)).await?.into())
            }
            Request::Status(subject) => status::show(self, &subject).await,
            Request::Logs(run_id) => logs::show(self, &run_id).await,
            Request::Retire(request) => retire::retire(self, &request).await,
            Request::Outputs(request) => outputs::show(self, &request.stack).await,
            Request::History(request) => history::show(self, &request).await,
            Request::Warm(request) => Box::pin(warm::warm(self, &request)).await,
            Request::Doctor(request) => Box::pin(doctor::check(self, &request)).await,
        }
    }
}

/// A command that runs Terraform, and so needs scratch space and the caches.
struct TerraformCommand<'a> {
    job: &'a Job,
    command: Command,
    hint: String,
}

impl TerraformCommand<'_> {
    async fn with<T: Into<Answer>>(
        self,
        work: impl AsyncFnOnce(&JobContext<'_>) -> Result<T>,
    ) -> Result<Answer> {
        let context = JobContext::new(self.job, self.command)?;
        let work = Box::pin(work(&context)).map_ok(Into::into);
        context.with_caches(&self.hint, work).await
    }
}
