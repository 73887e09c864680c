//! Plan, apply, drift and the rest. Nothing here knows which door a request came through.

mod apply;
pub mod budget;
mod doctor;
mod drift;
mod index;
mod journal;
mod keeper;
mod manifest;
mod order;
mod plan;
mod policies;
mod render;
pub mod source;
mod stack;
mod stage;
mod status;
mod unlock;
mod validate;
mod work_dir;

use std::sync::OnceLock;

pub use apply::handed_over_request;
use budget::Budget;
pub use render::render_offline;
use source::Source;
pub use status::after_kill;

pub use crate::outcome::Answer;
use crate::{
    aws::Aws,
    error::{Code, Error, Result},
    log::Log,
    outcome::Outcome,
    provider::store::ProviderStore,
    report::summary::Summary,
    request::{Command, Request},
    settings::Settings,
    store::{Store, layout},
    task::catching,
    terraform::{
        environment::{self, Env, Place},
        role::Renewal,
        tools::Tools,
    },
};

/// Where a job runs and who started it, as far as the rules differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Host {
    Pipeline,
    Invoke,
    CommandLine,
    /// The CodeBuild project that an apply was handed to.
    Build,
}

impl Host {
    fn is_lambda(self) -> bool {
        matches!(self, Self::Pipeline | Self::Invoke)
    }
}

/// One invocation's surroundings.
pub struct Job {
    /// Differs for every invocation, even of a duplicate delivery.
    pub id: String,
    pub host: Host,
    pub settings: Settings,
    pub store: Store,
    pub aws: Aws,
    pub log: Log,
    pub budget: Budget,
    /// The stack that the job turned out to be about.
    pub stack: OnceLock<String>,
    /// What to answer if time runs out, once a later invocation can do better than a bare failure.
    fallback: OnceLock<Outcome>,
}

pub struct Order {
    pub request: Request,
    /// In place of the request's `source`.
    pub source: Option<Source>,
    pub revision: Option<String>,
    /// For a plan that may be delivered twice: the id that both must give it.
    pub run_id: Option<String>,
}

/// A job at work, with what lasts only as long as it does.
struct Run<'a> {
    job: &'a Job,
    command: Command,
    scratch: work_dir::Scratch,
    providers: ProviderStore,
}

impl<'a> Run<'a> {
    fn new(job: &'a Job, command: Command) -> Result<Self> {
        let Settings { work_dir, provider_mirror, .. } = &job.settings;
        let scratch = work_dir::Scratch::new(work_dir)?;
        let providers =
            ProviderStore::new(work_dir, &job.store, layout::Side::of(command), provider_mirror.clone(), &job.log);
        Ok(Self { job, command, scratch, providers })
    }

    async fn environment(&self, request: &Request) -> Result<(Env, Aws, Option<Renewal>)> {
        let (job, tmp, home) = (self.job, self.scratch.tmp(), self.scratch.path("home"));
        let place = Place {
            job_id: &job.id,
            tmp: &tmp,
            home: (job.host != Host::CommandLine).then_some(&home),
            may_outlast_keys: self.command == Command::Apply && !job.host.is_lambda(),
        };
        environment::build(request, &place, &job.aws, &job.log).await
    }
}

impl From<Request> for Order {
    fn from(request: Request) -> Self {
        Self { request, source: None, revision: None, run_id: None }
    }
}

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

impl Job {
    pub fn new(host: Host, settings: Settings, store: Store, aws: Aws, log: Log, budget: Budget) -> Self {
        Self {
            id: new_id(),
            host,
            settings,
            store,
            aws,
            log,
            budget,
            stack: OnceLock::new(),
            fallback: OnceLock::new(),
        }
    }

    /// Always comes back before the deadline, and with no known secret in what it returns.
    pub async fn execute(&self, order: Order) -> Result<Answer> {
        let result = self.budget.to_the_last(catching(Box::pin(self.dispatch(order)))).await.unwrap_or_else(|| {
            self.fallback.get().cloned().map(Answer::from).ok_or_else(|| {
                Code::TimedOut.error(
                    "time ran out while tfrelay was waiting for AWS or the disk",
                    "Try again. A repeated apply never starts its plan twice, and reports what was left behind.",
                )
            })
        });
        if self.host != Host::CommandLine {
            crate::child::sweep(&self.id);
        }
        result.map_err(|error| self.masked(error))
    }

    async fn dispatch(&self, order: Order) -> Result<Answer> {
        let command = order.request.command()?;
        self.note_stack(order.request.stack.as_deref());
        match command {
            Command::Status => return status::show(self, &order.request).await,
            Command::Doctor => return Box::pin(doctor::examine(self, &order.request)).await,
            _ => {}
        }
        let run = Run::new(self, command)?;

        let purpose = serde_json::json!([order.request.stack, order.request.dir, order.request.role_arn]).to_string();
        let ahead = run.providers.fetch_ahead(&purpose);
        let result = match command {
            Command::Plan => Box::pin(plan::plan(&run, order)).await.map(Answer::from),
            Command::Apply => Box::pin(apply::apply(&run, &order.request)).await,
            Command::Drift => Box::pin(drift::check(&run, order)).await.map(Answer::from),
            Command::Validate => validate::validate(&run, order).await.map(Answer::from),
            Command::Unlock | Command::Status | Command::Doctor => {
                unlock::unlock(&run, &order.request).await.map(Answer::from)
            }
        };
        drop(ahead);
        self.budget.brakes.stop.run_until_cancelled(run.providers.settle(&purpose)).await;
        result
    }

    fn tools(&self) -> Tools {
        Tools::new(&self.store, self.settings.work_dir.join("cache/programs"))
    }

    fn note_stack(&self, stack: Option<&str>) {
        if let Some(stack) = stack {
            self.stack.get_or_init(|| stack.to_owned());
        }
    }

    fn masked(&self, error: Error) -> Error {
        // The fix is tfrelay's own words, with keys and ids that must stay usable.
        Error { cause: crate::text::shorten(&self.log.secrets().mask(&error.cause), 100_000), ..error }
    }

    pub async fn summary(&self, run_id: &str) -> Result<Summary> {
        self.store.read(&layout::summary(run_id)).await?.ok_or_else(|| {
            Code::RunNotFound.error(
                format!("there is no run {run_id} in {}", self.store.location("")),
                "Check the run id, and that plan and apply use the same store. A plan that has been cleared away must be made again.",
            )
        })
    }

    /// The outputs that an apply left, without the sensitive ones.
    pub async fn outputs(&self, run_id: &str) -> Result<serde_json::Value> {
        let journal: Option<journal::Journal> = self.store.read(&layout::journal(run_id)).await?;
        Ok(journal.map_or_else(|| serde_json::json!({}), |journal| journal.public_outputs()))
    }
}
