//! A job's input and output artifacts, and the plan that they name.

use std::time::{Duration, Instant};

use aws_sdk_s3::config::Credentials;
use serde::{Deserialize, Serialize};
use tfrelay_core::{
    base::ids::{BundleDigest, RunId},
    stored,
};

use super::PipelineJob;
use crate::{
    aws::{
        Aws,
        pipeline::{Artifact, JobData, Pipeline},
        s3::Bucket,
    },
    checkout::source::Source,
    error::{Code, Error, Result},
    files,
    job::Job,
    outcome::{NONE, Outcome},
    report::answer::Answer,
    request::Command,
    store::{Body, Condition, layout, pack::zip_of, unpack::read_entry},
};

const PLAN_REFERENCE_FILE: &str = "tfrelay.json";
/// Artifact credentials last about a quarter of an hour.
const RENEW_AFTER: Duration = Duration::from_secs(300);

/// Names a plan, in plan's output artifact and in a continuation token.
#[derive(Serialize, Deserialize)]
pub struct PlanReference {
    pub run_id: RunId,
    pub digest: BundleDigest,
}

impl PlanReference {
    pub fn of(outcome: &Outcome) -> Result<Vec<u8>> {
        stored::encode(&Self {
            run_id: outcome.run_id.clone(),
            digest: outcome.digest.clone(),
        })
    }
}

impl PipelineJob<'_> {
    pub(super) fn token(&self) -> Option<PlanReference> {
        stored::decode::<PlanReference>(
            "the continuation token",
            self.data.continuation_token.as_ref()?.as_bytes(),
        )
        .ok()
        .filter(|plan_reference| plan_reference.run_id != NONE)
    }

    /// Which plan to apply.
    pub async fn plan_reference(&self, job: &Job) -> Result<PlanReference> {
        if let Some(plan_reference) = self.token() {
            return Ok(plan_reference);
        }
        let no_plan = || {
            Code::InvalidRequest.error(
                "the action's input artifact names no plan",
                "Give Apply the output artifact of the Plan action as its input.",
            )
        };
        files::private_dir(&job.settings.work_dir)?;
        let zip = tempfile::NamedTempFile::new_in(&job.settings.work_dir)?;
        for artifact in &self.data.input_artifacts {
            self.source(artifact).await.fetch(job, zip.path()).await?;
            if let Some(bytes) = read_entry(zip.path(), PLAN_REFERENCE_FILE)? {
                return stored::decode(PLAN_REFERENCE_FILE, &bytes);
            }
        }
        Err(no_plan())
    }

    pub(super) async fn source(&self, artifact: &Artifact) -> Source {
        let place = &artifact.location.s3_location;
        Source::Object {
            bucket: Bucket::new(&self.artifact_access(&self.data).await, &place.bucket_name),
            key: place.object_key.clone(),
        }
    }

    async fn artifact_access(&self, data: &JobData) -> Aws {
        let Some(keys) = &data.artifact_credentials else {
            return self.invocation.aws.clone();
        };
        // Terraform never sees them, so they cannot come back in its output.
        let credentials = Credentials::new(
            &keys.access_key_id,
            &keys.secret_access_key,
            Some(keys.session_token.clone()),
            None,
            "job",
        );
        self.invocation
            .aws
            .acting_as(
                "the job's artifact credentials, a session of the pipeline's role",
                credentials,
            )
            .await
    }

    pub(super) async fn write_artifacts(
        &self,
        job: &Job,
        answer: &Answer,
        started: Instant,
    ) -> Result<()> {
        let outcome = &answer.outcome;
        let mut files = vec![(PLAN_REFERENCE_FILE, PlanReference::of(outcome)?)];
        if let Some(outputs) = answer.public_outputs() {
            files = vec![
                (
                    "outputs.json",
                    serde_json::to_vec_pretty(&outputs.values).map_err(Error::internal)?,
                ),
                (
                    "outputs-left-out.json",
                    serde_json::to_vec_pretty(&outputs.left_out).map_err(Error::internal)?,
                ),
            ];
        } else if outcome.run_id != NONE {
            let read = async |name: &'static str| {
                job.store
                    .get(&layout::report(&outcome.run_id, name))
                    .await
                    .map(|found| found.map(|(bytes, _)| (name, bytes.to_vec())))
            };
            let (json, markdown) = tokio::try_join!(read("summary.json"), read("summary.md"))?;
            files.extend(json.into_iter().chain(markdown));
        }
        let zip = zip_of(&files)?;
        if started.elapsed() < RENEW_AFTER && self.upload(&self.data, &zip).await.is_ok() {
            return Ok(());
        }
        let renewed = Pipeline::new(&self.invocation.aws)
            .await
            .details(self.id)
            .await
            .ok()
            .filter(|data| data.artifact_credentials.is_some());
        self.upload(renewed.as_ref().unwrap_or(&self.data), &zip)
            .await
    }

    async fn upload(&self, credentials_of: &JobData, zip: &[u8]) -> Result<()> {
        let aws = self.artifact_access(credentials_of).await;
        for place in self
            .data
            .output_artifacts
            .iter()
            .map(|artifact| &artifact.location.s3_location)
        {
            let bucket = Bucket::new(&aws, &place.bucket_name)
                .with_kms(self.data.encryption_key.as_ref().map(|key| key.id.clone()));
            bucket
                .put(&place.object_key, Body::Bytes(zip), Condition::Always)
                .await?;
        }
        Ok(())
    }
}

pub fn artifact_not_written(error: Error, command: Command, outcome: &Outcome) -> Error {
    let (done, cause) = (&outcome.summary, &error.cause);
    let again = if command == Command::Apply {
        "That applies nothing again, and only writes the artifact."
    } else {
        "That does it all again."
    };
    error.code.error(
        format!(
            "the {} has happened, and only its output artifact is missing. {done}\n{cause}",
            command.as_str()
        ),
        format!("{} Then retry the action. {again}", error.fix),
    )
}
