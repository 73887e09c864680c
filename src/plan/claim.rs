//! One plan for a job, however often the job is delivered.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tfrelay_core::{
    base::ids::RunId,
    run::journal::{Owner, Phase},
};

use crate::{
    error::{Code, Result},
    job::JobContext,
    outcome::Outcome,
    task::catching,
};

#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub phase: Phase,
}

pub async fn once(
    context: &JobContext<'_>,
    run_id: &RunId,
    work: impl Future<Output = Result<Outcome>>,
) -> Result<Outcome> {
    let (job, key) = (context.job, context.function_kind().plan_claim(run_id));
    let ours = Claim {
        phase: Phase::Running(Owner::new(&job.id, job.budget.killed_at, Timestamp::now())),
    };
    let mut version = None;
    while job
        .store
        .swap(&key, &ours, version.as_deref())
        .await?
        .is_none()
    {
        version = loop {
            let Some((Claim { phase }, version)) = job.store.read_versioned(&key).await? else {
                break None;
            };
            match phase {
                Phase::Open => break Some(version),
                Phase::Succeeded(outcome) => return Ok(Outcome::clone(&outcome)),
                Phase::Failed(error) => return Err((*error).clone()),
                Phase::Running(owner) if !owner.holds_lease(Timestamp::now()) => {
                    return Err(Code::Interrupted.error(
                        "the function was killed while it planned; nothing was changed",
                        "Retry the action.",
                    ));
                }
                Phase::Running(_) if job.budget.pause(Duration::from_millis(300)).await => {}
                Phase::Running(_) => {
                    return Ok(Outcome::in_progress(
                        run_id,
                        "Another delivery of this job is planning.",
                    ));
                }
            }
        };
    }
    let result = catching(work).await;
    let claim = Claim {
        phase: Phase::of(job.log.secrets().redact_result(result.clone())),
    };
    if let Err(error) = job
        .budget
        .with_cleanup_timeout(job.store.write(&key, &claim))
        .await
    {
        job.log.say(format!(
            "the answer was not recorded for duplicate deliveries: {}",
            error.cause
        ));
    }
    result
}
