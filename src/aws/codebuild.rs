//! CodeBuild, for plans and applies that one invocation cannot hold.

use aws_sdk_codebuild::{
    Client,
    types::{EnvironmentVariable, StatusType},
};
use futures_util::FutureExt;
use tfrelay_core::apply::Build;

use super::Aws;
use crate::error::{Error, Result};

/// Starts the project. The build is told only the id of its work, and reads the rest from the store.
pub async fn start(aws: &Aws, project: &str, id: &str, token: &str) -> Result<Build> {
    let run = EnvironmentVariable::builder()
        .name("TFRELAY_RUN_ID")
        .value(id)
        .build()
        .map_err(Error::internal)?;
    let call = Client::new(aws.config().await)
        .start_build()
        .project_name(project)
        .idempotency_token(token);
    match call
        .environment_variables_override(run)
        .send()
        .boxed()
        .await
    {
        Ok(answer) => answer
            .build_value
            .and_then(|build| {
                Some(Build {
                    id: build.id?,
                    timeout_minutes: build.timeout_in_minutes.map(i32::unsigned_abs),
                })
            })
            .ok_or_else(|| Error::internal("StartBuild returned no id")),
        Err(error) => Err(aws.failure("codebuild:StartBuild", project, &error).await),
    }
}

/// How the build ended, or `None` while it runs.
pub async fn ending(aws: &Aws, build_id: &str) -> Result<Option<String>> {
    match Client::new(aws.config().await)
        .batch_get_builds()
        .ids(build_id)
        .send()
        .boxed()
        .await
    {
        Ok(answer) => {
            let status = answer
                .builds()
                .first()
                .and_then(|build| build.build_status());
            Ok(status
                .filter(|status| **status != StatusType::InProgress)
                .map(ToString::to_string))
        }
        Err(error) => Err(aws
            .failure("codebuild:BatchGetBuilds", build_id, &error)
            .await),
    }
}
