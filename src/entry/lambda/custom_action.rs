//! The custom action's worker: woken by an event or the schedule, it takes one job.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Invocation, NO_JOB, Reply, job::PipelineJob};
use crate::{
    aws::pipeline::Pipeline, error::Result, request::Command, settings::Settings,
    store::layout::FunctionKind,
};

/// An action's event can come before its job can be polled. After these, the schedule finds it.
const POLLS_AFTER_EVENT: u32 = 5;

/// Tells the failure handler which job an invocation had, since the event does not.
#[derive(Serialize, Deserialize)]
pub struct WorkerJob {
    pub job_id: String,
}

pub async fn handle(invocation: &Invocation, event: &Value) -> Result<Reply> {
    let settings = Settings::from_env()?;
    let (store, pipeline) = (
        invocation.store(&settings)?,
        Pipeline::new(&invocation.aws).await,
    );
    let polls = if event["source"] == "aws.codepipeline" {
        POLLS_AFTER_EVENT
    } else {
        1
    };
    let commands = [
        Command::Apply,
        Command::Plan,
        Command::Validate,
        Command::Drift,
    ];
    for poll in 0..polls {
        tokio::time::sleep(Duration::from_millis(500) * poll).await;
        for command in commands
            .into_iter()
            .filter(|command| settings.allow.contains(command))
        {
            for polled in pipeline.poll(command.as_str()).await? {
                if !pipeline.acknowledge(&polled).await? {
                    continue;
                }
                if let Err(error) = store
                    .write(
                        &FunctionKind::of(command).worker(&invocation.request_id),
                        &WorkerJob {
                            job_id: polled.id.clone(),
                        },
                    )
                    .await
                {
                    return super::job::report(invocation, &polled.id, Err(error)).await;
                }
                return PipelineJob {
                    invocation,
                    id: &polled.id,
                    data: polled.data,
                }
                .run()
                .await;
            }
        }
    }
    Ok(NO_JOB)
}
