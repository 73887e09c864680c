//! Lambda's on-failure destination: answers the job of an invocation that was killed.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use tfrelay_core::base::ids::RunId;

use super::{
    Invocation, NO_JOB, Reply,
    custom_action::WorkerJob,
    job::{PipelineJob, report},
};
use crate::{
    aws::pipeline::{JobData, Pipeline},
    commands::after_kill,
    error::{Code, Result},
    job::{Caller, Job, chat},
    request::Command,
    settings::Settings,
    store::layout::FunctionKind,
};

const THROTTLED: &str = "Lambda had no free concurrency, so the function never started. Raise the account's quota of concurrent executions, or lower fan_out. Then release the change again.";
const KILLED: &str = "If memory ran out, give the function more. A killed apply is settled by a retry of the action or by the stack's next release: its lock is freed, and import blocks are written for what the state lacks.";

pub async fn handle(invocation: &Invocation, record: &Value) -> Result<Reply> {
    let event = &record["requestPayload"]["CodePipeline.job"];
    let job_id = match event["id"].as_str() {
        Some(id) => Some(id.to_owned()),
        None => {
            job_of_worker(
                invocation,
                record["requestContext"]["requestId"]
                    .as_str()
                    .unwrap_or_default(),
            )
            .await?
        }
    };
    let Some(job_id) = job_id else {
        return Ok(NO_JOB);
    };

    let condition = record["requestContext"]["condition"]
        .as_str()
        .unwrap_or("no reason given");
    let message = record["responsePayload"]["errorMessage"]
        .as_str()
        .unwrap_or_default();
    let cause = format!(
        "the function ended without answering ({condition}). {}",
        crate::text::shorten(message, 500)
    );
    // The job is failed whether or not the store can say more.
    let looking = killed_apply(
        invocation,
        &job_id,
        JobData::deserialize(&event["data"]).ok(),
    );
    let mut apply = tokio::time::timeout(invocation.time_left() / 2, looking)
        .await
        .ok()
        .flatten();
    // An event grows too old only while Lambda has no room to start it.
    let fix = if condition == "EventAgeExceeded" {
        THROTTLED
    } else {
        KILLED
    };
    let error = Code::Killed
        .error(cause, fix)
        .noting(apply.as_mut().and_then(|apply| apply.left_behind.take()));
    let reply = report(invocation, &job_id, Err(error.clone())).await;
    if let Some(KilledApply { job, run_id, .. }) = apply {
        chat::apply_ended(&job, &run_id, Err(&error), false).await;
    }
    reply
}

struct KilledApply {
    job: Arc<Job>,
    run_id: RunId,
    left_behind: Option<String>,
}

async fn job_of_worker(invocation: &Invocation, request_id: &str) -> Result<Option<String>> {
    let store = invocation.store(&Settings::from_env()?)?;
    for side in [FunctionKind::Apply, FunctionKind::Plan] {
        if let Some(WorkerJob { job_id }) = store.read(&side.worker(request_id)).await? {
            return Ok(Some(job_id));
        }
    }
    Ok(None)
}

async fn killed_apply(
    invocation: &Invocation,
    id: &str,
    delivered: Option<JobData>,
) -> Option<KilledApply> {
    // The delivered credentials may have expired by now.
    let data = Pipeline::new(&invocation.aws)
        .await
        .details(id)
        .await
        .ok()
        .or(delivered)?;
    let (killed, job) = (
        PipelineJob {
            invocation,
            id,
            data,
        },
        invocation.job(Caller::Pipeline).ok()?,
    );
    killed
        .request()
        .ok()
        .filter(|request| request.command == Some(Command::Apply))?;
    let run_id = killed.plan_reference(&job).await.ok()?.run_id;
    Some(KilledApply {
        left_behind: after_kill(&job, &run_id).await,
        job,
        run_id,
    })
}
