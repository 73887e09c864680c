//! Plan, apply, drift and the rest. Nothing here knows which entry point a request came through.

mod apply;
pub mod budget;
mod caches;
pub mod chat;
mod checkout;
mod comment;
mod doctor;
mod drift;
mod fan_out;
mod history;
mod index;
mod journal;
mod order;
mod outputs;
mod plan;
mod policies;
mod preview;
mod pull_request;
mod releases;
mod remote_states;
mod render;
pub mod source;
mod stack;
mod status;
mod unlock;
mod validate;
mod warm;
mod work_dir;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

pub use apply::handed_over_request;
use budget::TimeBudget;
use caches::Caches;
pub use fan_out::{Batch, request_to_repeat};
use parking_lot::Mutex;
pub use preview::new_preview_id;
pub use render::render_offline;
use source::Source;
pub use status::after_kill;
pub use tfrelay_core::apply::Caller;

pub use crate::report::answer::Answer;
use crate::{
    aws::Aws,
    discover::{self, Found},
    error::{Code, Error, Result},
    log::Log,
    report::summary::Summary,
    request::{Command, Request},
    settings::{Settings, parse_profiles},
    store::{Body, PrivateFiles, Store, layout},
    task::on_own_thread,
    terraform::{
        environment::{self, Place},
        tools::Tools,
    },
};

/// One invocation's surroundings.
pub struct Job {
    /// Differs for every invocation, even of a duplicate delivery.
    pub id: String,
    pub caller: Caller,
    pub settings: Settings,
    pub store: Store,
    pub aws: Aws,
    pub log: Log,
    pub budget: TimeBudget,
    /// What a command that is printed needs to find this store, such as ` --function NAME`.
    pub command_flags: String,
    /// The stack that the job turned out to be about.
    pub stack: OnceLock<String>,
    /// What to answer if time runs out, once a later invocation can do better than a bare failure.
    answer_at_deadline: Mutex<Option<Result<Answer>>>,
    /// With the name of the job's hint.
    unstored: Mutex<Option<(Caches, String)>>,
}

pub struct JobInput {
    pub request: Request,
    /// In place of the request's `source`.
    pub source: Option<Source>,
    pub revision: Option<String>,
    /// For a plan that may be delivered twice: the id that both must give it.
    pub run_id: Option<String>,
    /// For a worker, whose request holds only the command.
    pub batch: Option<Batch>,
}

/// A job at work, with what lasts only as long as it does.
struct JobContext<'a> {
    job: &'a Job,
    command: Command,
    scratch: work_dir::ScratchDir,
    caches: Caches,
    /// It only lists the source's units, and so uses no credentials.
    lists_units: bool,
}

impl<'a> JobContext<'a> {
    fn new(job: &'a Job, command: Command) -> Result<Self> {
        let scratch = work_dir::ScratchDir::new(&job.settings.work_dir)?;
        Ok(Self {
            job,
            command,
            scratch,
            caches: Caches::new(job, layout::FunctionKind::of(command)),
            lists_units: false,
        })
    }

    fn function_kind(&self) -> layout::FunctionKind {
        layout::FunctionKind::of(self.command)
    }

    fn private_files(&self) -> PrivateFiles {
        let prefix = self.function_kind().private_files(&self.job.id);
        PrivateFiles { store: self.job.store.clone(), prefix }
    }

    /// Says where it is, if there is one.
    async fn keep_terraform_log(&self) -> Option<String> {
        let (file, place) =
            (Some(self.scratch.tmp().join(environment::LOG_FILE)).filter(|file| file.exists())?, self.private_files());
        let note = match self.job.budget.with_cleanup_timeout(place.put(environment::LOG_FILE, Body::File(&file))).await
        {
            Ok(location) => format!("Terraform's log is at {location}"),
            Err(error) => format!("Terraform's log could not be kept: {}", error.cause),
        };
        self.job.log.say(&note);
        Some(note)
    }

    fn place(&self) -> Place {
        let job = self.job;
        Place {
            job_id: job.id.clone(),
            tmp: self.scratch.tmp(),
            aws_dir: self.scratch.tmp(),
            home: (job.caller != Caller::CommandLine).then(|| self.scratch.path("home")),
            profiles: Default::default(),
            may_outlast_keys: self.command == Command::Apply && !job.caller.is_lambda(),
        }
    }
}

impl From<Request> for JobInput {
    fn from(request: Request) -> Self {
        Self { revision: request.commit.clone(), request, source: None, run_id: None, batch: None }
    }
}

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

impl Job {
    pub fn new(caller: Caller, settings: Settings, store: Store, aws: Aws, log: Log, budget: TimeBudget) -> Self {
        Self {
            id: new_id(),
            caller,
            settings,
            store,
            aws,
            log,
            budget,
            command_flags: String::new(),
            stack: OnceLock::new(),
            answer_at_deadline: Mutex::default(),
            unstored: Mutex::default(),
        }
    }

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
        self.note_stack(input.request.stack.as_deref());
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
                fan_out::draining_if_stopped(self, batch, Box::pin(plan::batch::plan(&context, batch)))
                    .await
                    .map(Answer::from)
            }
            Command::Apply if let Some(batch) = &batch => {
                fan_out::draining_if_stopped(self, batch, Box::pin(apply::apply_batch(&context, batch))).await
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

    /// What no answer depends on.
    pub async fn fill_store(&self) {
        let Some((caches, hint)) = self.unstored.lock().take() else { return };
        self.budget.shutdown.stop.run_until_cancelled(caches.fill_store(&hint)).await;
    }

    /// The units that a plan of `input` would cover.
    pub async fn units(&self, input: JobInput) -> Result<Found> {
        let context = JobContext { lists_units: true, ..JobContext::new(self, Command::Plan)? };
        let checkout = checkout::Checkout::from_source(&context, &input).await?;
        discover::units(&checkout.cx, &checkout.tables).await
    }

    /// The work that this function is given. The failure handler and the function that comments have none.
    fn function_kinds(&self) -> Vec<layout::FunctionKind> {
        use layout::FunctionKind::{self, Apply, Plan, Preview};
        let does = |side| self.settings.allow.iter().any(|it| it.runs_terraform() && FunctionKind::of(*it) == side);
        let sides: Vec<_> = [Plan, Apply].into_iter().filter(|side| !self.caller.is_lambda() || does(*side)).collect();
        if sides.is_empty() && does(Preview) { vec![Preview] } else { sides }
    }

    /// The role that each AWS profile stands for.
    async fn profiles(&self) -> Result<BTreeMap<String, String>> {
        let Some(key) = &self.settings.profiles_key else { return Ok(self.settings.profiles.clone()) };
        let (bytes, _) = self.store.get(key).await?.ok_or_else(|| {
            let cause = format!("TFRELAY_PROFILES names {}, which does not exist", self.store.location(key));
            Code::InvalidSettings.error(cause, "Apply the runner module again, or correct the key.")
        })?;
        parse_profiles(&crate::text::decode(&bytes))
    }

    fn tools(&self) -> Tools {
        Tools::new(&self.store, self.settings.work_dir.join("cache/programs"))
    }

    fn note_stack(&self, stack: Option<&str>) {
        if let Some(stack) = stack {
            self.stack.get_or_init(|| stack.to_owned());
        }
    }

    pub async fn summary(&self, run_id: &str) -> Result<Summary> {
        self.store.read(&layout::summary(run_id)).await?.ok_or_else(|| {
            Code::RunNotFound.error(
                format!("there is no run {run_id} in {}", self.store.location("")),
                "Check the run id, and that plan and apply use the same store. A plan that has been cleared away must be made again.",
            )
        })
    }
}
