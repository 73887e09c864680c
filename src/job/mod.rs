//! One invocation: its surroundings, its time and its files.

pub mod budget;
pub mod caches;
pub mod capacity;
pub mod chat;
pub mod people;
pub mod work_dir;

use std::{collections::BTreeMap, path::PathBuf, sync::OnceLock};

use budget::TimeBudget;
use caches::Caches;
use parking_lot::Mutex;
pub use tfrelay_core::apply::Caller;
use tfrelay_core::base::{
    ids::{RunId, StackName},
    warning::Warning,
};

use crate::{
    aws::Aws,
    checkout::source::Source,
    engine::{
        environment::{self, JobScope},
        tools::Tools,
    },
    error::{Code, Result},
    log::Log,
    report::{answer::Answer, summary::Summary},
    request::{Command, RawRequest, SourceRequest},
    settings::{RoleMap, Settings},
    store::{Body, PrivateFiles, Store, layout},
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
    pub stack: OnceLock<StackName>,
    /// The run whose log this job adds to.
    run_id: Mutex<Option<RunId>>,
    /// What to answer if time runs out, once a later invocation can do better than a bare failure.
    pub answer_at_deadline: Mutex<Option<Result<Answer>>>,
    /// With the name of the job's hint.
    unstored: Mutex<Option<(Caches, String)>>,
}

/// What an entry point knows of a request, beyond its fields.
#[derive(Clone, Default)]
pub struct Delivery {
    /// A pipeline's artifact or a folder, which takes the place of the request's `source`.
    pub source: Option<Source>,
    /// The artifact's commit.
    pub revision: Option<String>,
    /// A job may be delivered twice, and both deliveries must then give its plan this id.
    pub run_id: Option<RunId>,
    /// This tells the reviewer how the release was started.
    pub warning: Option<Warning>,
}

impl Delivery {
    pub fn from_folder(folder: Option<PathBuf>) -> Self {
        Self {
            source: folder.map(Source::Folder),
            ..Self::default()
        }
    }

    pub fn commit_of(&self, request: &SourceRequest) -> Option<String> {
        self.revision.clone().or_else(|| request.commit.clone())
    }
}

/// A job at work, with what lasts only as long as it does.
pub struct JobContext<'a> {
    pub job: &'a Job,
    pub command: Command,
    pub scratch: work_dir::ScratchDir,
    pub caches: Caches,
    /// It only lists the source's units, and so uses no credentials.
    pub lists_units: bool,
}

impl<'a> JobContext<'a> {
    pub fn new(job: &'a Job, command: Command) -> Result<Self> {
        let scratch = work_dir::ScratchDir::new(&job.settings.work_dir)?;
        Ok(Self {
            job,
            command,
            scratch,
            caches: Caches::new(job, layout::FunctionKind::of(command)),
            lists_units: false,
        })
    }

    pub fn function_kind(&self) -> layout::FunctionKind {
        layout::FunctionKind::of(self.command)
    }

    pub fn private_files(&self) -> PrivateFiles {
        let prefix = self.function_kind().private_files(&self.job.id);
        PrivateFiles {
            store: self.job.store.clone(),
            prefix,
        }
    }

    /// Fetches ahead what the last job with this `hint` needed, and stores what this one has fetched.
    pub async fn with_caches(
        &self,
        hint: &str,
        work: impl Future<Output = Result<Answer>>,
    ) -> Result<Answer> {
        let prefetching = self.caches.prefetch(hint);
        // A pipeline gets its answer before the function returns. Any other caller would wait for the uploads.
        let caller_waits = self.job.caller != Caller::Pipeline;
        if caller_waits {
            self.caches.providers.start_uploads();
        }
        let result = work.await;
        drop(prefetching);
        let log_note = self.keep_terraform_log().await;
        *self.job.unstored.lock() = Some((self.caches.clone(), hint.to_owned()));
        if caller_waits {
            self.job.fill_store().await;
        }
        let mut answer = result.map_err(|error| error.noting(log_note.clone()))?;
        answer.details.extend(log_note);
        Ok(answer)
    }

    /// Stores Terraform's log, if there is one, and says where.
    async fn keep_terraform_log(&self) -> Option<String> {
        let (file, place) = (
            Some(self.scratch.tmp().join(environment::LOG_FILE)).filter(|file| file.exists())?,
            self.private_files(),
        );
        let note = match self
            .job
            .budget
            .with_cleanup_timeout(place.put(environment::LOG_FILE, Body::File(&file)))
            .await
        {
            Ok(location) => format!("Terraform's log is at {location}"),
            Err(error) => format!("Terraform's log could not be kept: {}", error.cause),
        };
        self.job.log.say(&note);
        Some(note)
    }

    pub fn scope(&self) -> JobScope {
        let job = self.job;
        JobScope {
            job_id: job.id.clone(),
            tmp: self.scratch.tmp(),
            aws_dir: self.scratch.tmp(),
            home: (job.caller != Caller::CommandLine).then(|| self.scratch.path("home")),
            profiles: Default::default(),
            plan_roles: Default::default(),
            may_outlast_keys: job.caller == Caller::Build
                || (self.command == Command::Apply && !job.caller.is_lambda()),
        }
    }
}

pub fn new_run_id() -> RunId {
    new_id().into()
}

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

impl Job {
    pub fn new(
        caller: Caller,
        settings: Settings,
        store: Store,
        aws: Aws,
        log: Log,
        budget: TimeBudget,
    ) -> Self {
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
            run_id: Mutex::default(),
            answer_at_deadline: Mutex::default(),
            unstored: Mutex::default(),
        }
    }

    /// What no answer depends on.
    pub async fn fill_store(&self) {
        let Some((caches, hint)) = self.unstored.lock().take() else {
            return;
        };
        self.budget
            .shutdown
            .stop
            .run_until_cancelled(caches.fill_store(&hint))
            .await;
    }

    /// The work that this function is given. The failure handler and the function that comments have none.
    pub fn function_kinds(&self) -> Vec<layout::FunctionKind> {
        use layout::FunctionKind::{self, Apply, Plan, Preview};
        let does = |side| {
            self.settings
                .allow
                .iter()
                .any(|it| it.runs_terraform() && FunctionKind::of(*it) == side)
        };
        let sides: Vec<_> = [Plan, Apply]
            .into_iter()
            .filter(|side| !self.caller.is_lambda() || does(*side))
            .collect();
        if sides.is_empty() && does(Preview) {
            vec![Preview]
        } else {
            sides
        }
    }

    pub async fn roles_of(&self, map: &RoleMap) -> Result<BTreeMap<String, String>> {
        let Some(key) = map.key_in_store() else {
            return map.given();
        };
        let (bytes, _) = self.store.get(key).await?.ok_or_else(|| {
            let cause = format!(
                "{} names {}, which does not exist",
                map.variable,
                self.store.location(key)
            );
            Code::InvalidSettings.error(cause, "Apply the runner module again, or correct the key.")
        })?;
        map.parse(&crate::text::decode(&bytes))
    }

    /// Completes a request from the settings that it names, if it names any.
    pub async fn with_settings(&self, request: RawRequest) -> Result<RawRequest> {
        let Some(name) = &request.settings else {
            return Ok(request);
        };
        let key = layout::settings(name);
        let location = self.store.location(&key);
        let Some((bytes, _)) = self.store.get(&key).await? else {
            let keys = self.store.list(layout::SETTINGS).await.unwrap_or_default();
            let names = keys
                .iter()
                .filter_map(|key| key.strip_prefix(layout::SETTINGS)?.strip_suffix(".json"));
            return Err(Code::InvalidRequest.error(
                format!("settings names {location}, which does not exist"),
                format!(
                    "Store it, or name one of those that exist: {}.",
                    crate::text::list(names, 20)
                ),
            ));
        };
        request.over_settings(&location, &crate::text::decode(&bytes))
    }

    pub fn tools(&self) -> Tools {
        Tools::new(&self.store, self.settings.work_dir.join("cache/programs"))
    }

    pub fn note_stack(&self, stack: Option<&StackName>) {
        if let Some(stack) = stack {
            self.stack.get_or_init(|| stack.to_owned());
        }
    }

    pub fn note_run(&self, run_id: &RunId) {
        *self.run_id.lock() = Some(run_id.clone());
    }

    pub fn run_id(&self) -> Option<RunId> {
        self.run_id.lock().clone()
    }

    pub async fn summary(&self, run_id: &RunId) -> Result<Summary> {
        self.store.read(&layout::summary(run_id)).await?.ok_or_else(|| {
            Code::RunNotFound.error(
                format!("there is no run {run_id} in {}", self.store.location("")),
                "Check the run id, and that plan and apply use the same store. A plan that has been cleared away must be made again.",
            )
        })
    }
}
