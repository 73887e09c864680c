//! Giving a plan or a drift check to CodeBuild, when Lambda has too little time or disk for it.
//!
//! The build does all that the function would have done, from the run's stored progress. The function passes on its answer.

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tfrelay_core::{
    base::{ids::RunId, warning::Warning},
    plan::kept_reads::LONGEST_PAUSE,
    run::{journal::Phase, mode::PlanMode},
};

use super::claim::{self, Claim};
use crate::{
    aws::codebuild,
    checkout::source::Source,
    digest,
    error::{Code, Error, Result},
    job::{Delivery, Job, JobContext, new_id},
    outcome::Outcome,
    request::{RawRequest, SourceRequest},
    store::{Body, layout::FunctionKind},
};

/// A repeat looks at the build this often before it says `in_progress`.
const MOST_LOOKS: u32 = 8;
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

/// All that a build is to do. It is told only the name under which this lies.
#[derive(Serialize, Deserialize)]
pub struct HandedOver {
    pub request: RawRequest,
    pub mode: PlanMode,
    pub run_id: RunId,
    revision: Option<String>,
    delivered_run_id: Option<RunId>,
    warning: Option<Warning>,
}

/// The build that has a request now.
#[derive(Serialize, Deserialize)]
struct Build {
    name: String,
    id: String,
    /// This is the source's digest, since a caller may put another zip at the same key.
    source: Option<String>,
}

/// A request of the plan function, as its caller would repeat it.
pub struct Work<'a> {
    pub context: &'a JobContext<'a>,
    pub request: RawRequest,
    pub source: &'a SourceRequest,
    pub delivery: &'a Delivery,
    pub mode: PlanMode,
    pub run_id: &'a RunId,
}

/// Whether CodeBuild goes on where a plan has failed like this.
pub fn follows(job: &Job, error: &Error) -> bool {
    project_of(job).is_some() && matches!(error.code, Code::TimedOut | Code::DiskFull)
}

fn project_of(job: &Job) -> Option<&str> {
    let project = job.settings.plan_project.as_deref();
    project.filter(|_| job.caller.is_lambda())
}

impl Work<'_> {
    /// Runs `here`, unless a build has the request already. `here` gets a delivery whose source is on disk.
    pub async fn here_or_in_codebuild(
        &self,
        here: impl AsyncFnOnce(&Delivery) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let job = self.context.job;
        let Some(project) = project_of(job).filter(|_| self.mode != PlanMode::Preview) else {
            return here(self.delivery).await;
        };
        let name = digest::short(json!(["build", self.request, self.delivery.run_id]).to_string());
        let key = FunctionKind::Plan.plan_execution(&name);
        let (zip, (build, _)) = tokio::try_join!(
            self.fetch_source(),
            job.store.read_unless_damaged::<Build>(&key)
        )?;
        let zip = zip.as_deref();
        if let Some(build) = build
            && build.source == digest_of(zip).await?
            && !build.is_abandoned(job).await?
        {
            return self.watch(&key, &build).await;
        }
        let delivery = Delivery {
            source: zip.map(|zip| Source::Zip(zip.to_owned())),
            ..self.delivery.clone()
        };
        match here(&delivery).await {
            Err(error) if follows(job, &error) => {
                job.log
                    .say(format!("handing the plan to CodeBuild: {}", error.cause));
                let started = job
                    .budget
                    .with_cleanup_timeout(self.start(project, &key, zip));
                started.await.map_err(|other| {
                    error.noting(format!("CodeBuild could not take over: {}", other.cause))
                })
            }
            answer => answer,
        }
    }

    /// A pipeline's keys to its artifact may have expired by the time that a build needs it.
    async fn fetch_source(&self) -> Result<Option<std::path::PathBuf>> {
        let job = self.context.job;
        let Some(source) = Source::of(job, self.source, self.delivery)? else {
            return Ok(None);
        };
        let zip = self.context.scratch.path("fetched.zip");
        source.fetch(job, &zip).await?;
        Ok(Some(zip))
    }

    async fn start(&self, project: &str, key: &str, zip: Option<&Path>) -> Result<Outcome> {
        let (job, name) = (self.context.job, new_id());
        if let Some(zip) = zip {
            job.store.put(&source_key(&name), Body::File(zip)).await?;
        }
        let handed_over = HandedOver {
            request: RawRequest {
                source: zip.map(|_| job.store.location(&source_key(&name))),
                ..self.request.clone()
            },
            mode: self.mode,
            run_id: self.run_id.clone(),
            revision: self.delivery.revision.clone(),
            delivered_run_id: self.delivery.run_id.clone(),
            warning: self.delivery.warning.clone(),
        };
        job.store.write(&request_key(&name), &handed_over).await?;
        let started = codebuild::start(&job.aws, project, &name, &name).await?;
        let build = Build {
            name,
            id: started.id,
            source: digest_of(zip).await?,
        };
        job.store.write(key, &build).await?;
        Ok(self.in_progress(&build))
    }

    async fn watch(&self, key: &str, build: &Build) -> Result<Outcome> {
        let job = self.context.job;
        for _ in 0..MOST_LOOKS {
            // The status comes first, so that a build that has just ended is not taken for one without an answer.
            let ending = codebuild::ending(&job.aws, &build.id).await?;
            let claim = job.store.read::<Claim>(&build.claim_key()).await?;
            let answer = match (claim.map(|claim| claim.phase), ending) {
                (Some(Phase::Succeeded(outcome)), _) => Ok(Outcome::clone(&outcome)),
                (Some(Phase::Failed(error)), _) => Err(Error::clone(&error)),
                (Some(Phase::Open), _) => Ok(Outcome::in_progress(
                    self.run_id,
                    "The build has run out of time, and its progress is kept.",
                )),
                (_, Some(status)) => Err(Code::CodebuildFailed.error(
                    format!(
                        "the build {} ended as {status} before the plan was complete",
                        build.id
                    ),
                    "Read that build's log. Nothing was changed.",
                )),
                (_, None) if job.budget.pause(BETWEEN_LOOKS).await => continue,
                (_, None) => break,
            };
            job.store.delete(key).await?;
            return answer;
        }
        Ok(self.in_progress(build))
    }

    fn in_progress(&self, build: &Build) -> Outcome {
        let line = format!("CodeBuild is planning, in {}.", build.id);
        Outcome::in_progress(self.run_id, &line)
    }
}

impl Build {
    fn claim_key(&self) -> String {
        FunctionKind::Plan.plan_claim(&claim_id(&self.name))
    }

    /// Whoever sends the same request long after the build has answered wants a new plan.
    async fn is_abandoned(&self, job: &Job) -> Result<bool> {
        let written = job.store.modified(&self.claim_key()).await?;
        let is_old = written.is_some_and(|at| Timestamp::now().duration_since(at) > LONGEST_PAUSE);
        Ok(is_old && codebuild::ending(&job.aws, &self.id).await?.is_some())
    }
}

/// Does the build's part once, and leaves the answer for the function.
pub async fn take_over(
    context: &JobContext<'_>,
    name: &str,
    work: impl AsyncFnOnce(HandedOver, &Delivery) -> Result<Outcome>,
) -> Result<Outcome> {
    let job = context.job;
    let stored = match uuid::Uuid::parse_str(name) {
        Ok(_) => job.store.read::<HandedOver>(&request_key(name)).await?,
        Err(_) => None,
    };
    let handed_over = stored.ok_or_else(|| {
        Code::InvalidRequest.error(
            format!("no plan was handed to CodeBuild as {name}"),
            "Send the request to the plan function. It starts a build by itself.",
        )
    })?;
    let delivery = Delivery {
        source: None,
        revision: handed_over.revision.clone(),
        run_id: handed_over.delivered_run_id.clone(),
        warning: handed_over.warning.clone(),
    };
    claim::once(context, &claim_id(name), work(handed_over, &delivery)).await
}

async fn digest_of(zip: Option<&Path>) -> Result<Option<String>> {
    match zip {
        Some(zip) => digest::of_file_off_thread(zip).await.map(Some),
        None => Ok(None),
    }
}

fn claim_id(name: &str) -> RunId {
    format!("batches/{name}/build").into()
}

fn request_key(name: &str) -> String {
    FunctionKind::Plan.batch_file(name, "handed-over.json")
}

fn source_key(name: &str) -> String {
    FunctionKind::Plan.batch_file(name, "source.zip")
}
