//! Handing a plan's tasks to workers, and taking their results in.
//!
//! Planning changes nothing, so a task that comes back without a result simply goes out again.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tfrelay_core::{
    base::ids::RunId,
    plan::{Schedule, UnitFailure, UnitResult, UnitTask},
    run::journal::Phase,
    stored,
};

use super::{
    PlanRun, ProgressKeys,
    batch::{self, BatchManifest, BatchResults},
    claim::Claim,
    progress::{self, PROGRESS_FILE},
};
use crate::{
    error::{Error, Result},
    fan_out::{self, BatchPart},
    job::{Job, JobContext, new_id},
    outcome::Outcome,
    request::Command,
    store::{layout::FunctionKind, unpack::read_entry},
};

/// A repeat looks at the workers this often before it says `in_progress`.
const MOST_LOOKS: u32 = 8;
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

/// The execution that has some of a plan's tasks now.
#[derive(Serialize, Deserialize)]
struct PlanExecution {
    name: String,
    started: Timestamp,
    /// Each batch has this many units.
    sizes: Vec<usize>,
    /// This many of the run's units were settled when it started, and this many were not.
    done: usize,
    left: usize,
}

pub enum Watched {
    NoExecution,
    /// This line says how far the workers are.
    AtWork(String),
    Ended(Box<Returned>),
}

/// What an execution that has ended gives back to the schedule.
pub struct Returned {
    execution: PlanExecution,
    /// These three are empty until [`Self::fetch`] has run.
    pub results: Vec<UnitResult>,
    failures: Vec<UnitFailure>,
    reads_kept_at: Option<Timestamp>,
    errors: Vec<Error>,
    stop: Option<Error>,
}

impl PlanRun<'_> {
    /// `zip` is the run's folder. Returns what to say meanwhile.
    pub(super) async fn start_workers(
        &self,
        keys: &ProgressKeys,
        zip: &Path,
        schedule: &Schedule<'_>,
        batches: Vec<Vec<UnitTask>>,
    ) -> Result<String> {
        let job = self.context.job;
        let (done, total) = schedule.counts();
        let execution = PlanExecution {
            name: new_id(),
            started: Timestamp::now(),
            sizes: batches.iter().map(Vec::len).collect(),
            done,
            left: total - done,
        };
        let mut parts = Vec::new();
        for tasks in &batches {
            let manifest = BatchManifest {
                run_id: self.run_id.clone(),
                path: self.checkout.folder.path.clone(),
                options: self.options.clone(),
                unit_tables: self.checkout.tables.clone(),
                mode: self.mode,
                tasks: tasks.clone(),
                reads: Some(keys.reads.clone()),
            };
            let units = tasks.iter().map(|task| &task.spec).collect();
            parts.push(BatchPart {
                units,
                manifest: stored::encode(&manifest)?,
            });
        }
        fan_out::store_parts(
            self.context,
            zip,
            &execution.name,
            schedule.specs().collect(),
            parts,
        )
        .await?;
        job.store.write(&keys.execution, &execution).await?;
        if let Err(error) =
            fan_out::start(job, &execution.name, batches.len(), self.scheduled).await
        {
            job.store.delete(&keys.execution).await?;
            return Err(error);
        }
        Ok(execution.in_words(&[]))
    }
}

pub async fn watch(job: &Job, key: &str) -> Result<Watched> {
    let (Some(execution), _) = job.store.read_unless_damaged::<PlanExecution>(key).await? else {
        return Ok(Watched::NoExecution);
    };
    let mut looks = 0;
    loop {
        let status = fan_out::status(job, &execution.name).await?;
        let claims = execution.claims(job).await?;
        let is_unanswered = |claim: &Option<Phase>| matches!(claim, None | Some(Phase::Running(_)));
        if !claims.iter().any(is_unanswered)
            || !status.may_start_workers(Some(execution.started), Timestamp::now())
        {
            let error_of = |claim| match claim {
                Some(Phase::Failed(error)) => Some(Error::clone(&error)),
                _ => None,
            };
            let errors = claims.into_iter().filter_map(error_of).collect();
            let stop = status.failure(&execution.name);
            return Ok(Watched::Ended(Box::new(Returned {
                execution,
                results: Vec::new(),
                failures: Vec::new(),
                reads_kept_at: None,
                errors,
                stop,
            })));
        }
        looks += 1;
        if looks > MOST_LOOKS || !job.budget.pause(BETWEEN_LOOKS).await {
            return Ok(Watched::AtWork(execution.in_words(&claims)));
        }
    }
}

/// Tells of a pipeline's plan that workers are making. Any other caller's plan has no lasting id until it is complete.
pub async fn status(job: &Job, run_id: &RunId) -> Result<Option<Outcome>> {
    if job.caller.is_lambda() && !job.settings.allow.contains(&Command::Plan) {
        return Ok(None);
    }
    // A reviewer may not read it, and is better told that there is no such run.
    let Ok(Some(execution)) = job
        .store
        .read::<PlanExecution>(&FunctionKind::Plan.plan_execution(run_id))
        .await
    else {
        return Ok(None);
    };
    let claims = execution.claims(job).await?;
    Ok(Some(Outcome::in_progress(
        run_id,
        &execution.in_words(&claims),
    )))
}

impl PlanExecution {
    async fn claims(&self, job: &Job) -> Result<Vec<Option<Phase>>> {
        let read = async |number| {
            let key = FunctionKind::Plan.plan_claim(&batch::id(&self.name, number));
            let claim = job.store.read::<Claim>(&key).await?;
            Ok(claim.map(|claim| claim.phase))
        };
        fan_out::for_each_number(self.sizes.len(), read).await
    }

    fn in_words(&self, claims: &[Option<Phase>]) -> String {
        let finished = self
            .sizes
            .iter()
            .zip(claims)
            .filter(|(_, claim)| matches!(claim, Some(Phase::Succeeded(_))));
        let planned: usize = finished.map(|(size, _)| size).sum();
        let so_far = progress::in_words(self.done + planned, self.done + self.left);
        format!(
            "{so_far} Workers are planning, in the execution {}.",
            self.name
        )
    }
}

impl Returned {
    /// Reads the results, and returns the zips of the files that the workers have changed.
    pub async fn fetch(&mut self, context: &JobContext<'_>) -> Result<Vec<PathBuf>> {
        let download = async |number| {
            let zip = context.scratch.path(&format!("planned-{number}.zip"));
            let is_there = context
                .job
                .store
                .download(&batch::result_key(&self.execution.name, number), &zip)
                .await?;
            Ok(is_there.then_some(zip))
        };
        let zips = fan_out::for_each_number(self.execution.sizes.len(), download).await?;
        let mut readable = Vec::new();
        for zip in zips.into_iter().flatten() {
            // A batch that cannot be read counts as lost.
            let bytes = read_entry(&zip, PROGRESS_FILE)
                .ok()
                .flatten()
                .unwrap_or_default();
            if let Ok(batch) = stored::decode::<BatchResults>(PROGRESS_FILE, &bytes) {
                self.results.extend(batch.results);
                self.failures.extend(batch.failures);
                self.reads_kept_at = self.reads_kept_at.max(batch.reads_kept_at);
                readable.push(zip);
            }
        }
        Ok(readable)
    }

    pub fn last_active(&self) -> Timestamp {
        self.results
            .iter()
            .map(|result| result.began)
            .chain(self.reads_kept_at)
            .fold(self.execution.started, Timestamp::max)
    }

    pub fn record_in(self, schedule: &mut Schedule<'_>) {
        for failure in self.failures {
            schedule.record_failure(failure);
        }
        if let Some(at) = self.reads_kept_at {
            schedule.record_kept_reads(at);
        }
        schedule.record_execution(&self.execution.name, self.results, self.errors, self.stop);
    }
}
