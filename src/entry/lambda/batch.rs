//! A batch of units, from the state machine.

use serde_json::Value;

use super::{Invocation, Reply};
use crate::{
    error::{Error, Result},
    fan_out::Batch,
    job::Caller,
    request::Command,
    text,
};

/// The answer stays small, since a state holds 256 KiB and no `Catch` survives more. What counts is in the store.
pub async fn handle(invocation: &Invocation, event: &Value) -> Result<Reply> {
    let (job, batch) = (invocation.job(Caller::Worker)?, Batch::parse(event)?);
    let checks_drift =
        batch.command == Command::Plan && job.settings.allow.contains(&Command::Drift);
    if !checks_drift {
        job.settings.check_allowed(batch.command)?;
    }
    invocation.log.say(format!(
        "batch {} of the execution {}",
        batch.number, batch.execution
    ));
    let secrets = invocation.log.secrets();
    match job.execute_batch(batch).await {
        Ok(answer) => Ok(Reply::Batch {
            summary: secrets.redact(answer.outcome.summary),
        }),
        Err(error) => {
            let shorten = |part: &str| text::shorten(&secrets.mask(part), 2000);
            Err(Error {
                cause: shorten(&error.cause),
                fix: shorten(&error.fix),
                ..error
            })
        }
    }
}
