//! `outputs`: what a stack's last apply left.

use tfrelay_core::base::ids::StackName;

use crate::{
    error::{Code, Result},
    job::Job,
    outcome::{Outcome, Status},
    records::{journal, stack},
    report::answer::Answer,
    text,
};

pub(super) async fn show(job: &Job, name: &StackName) -> Result<Answer> {
    let Some(stack::LastApply { record, .. }) = stack::last_apply(job, name).await? else {
        return Err(stack::unknown(job, name).await);
    };
    let run_id = &record.run_id;
    let outputs = match record.outputs() {
        Some(outputs) => Some(outputs),
        None => journal::read(job, run_id)
            .await?
            .and_then(|journal| journal.public_outputs()),
    };
    let Some(outputs) = outputs else {
        let why = record
            .shortfall()
            .unwrap_or_else(|| "is no longer on record".into());
        return Err(Code::OutputsUnknown.error(
            format!("the last apply of {name}, run {run_id}, {why}"),
            "Ask again once an apply of the stack has succeeded, or read the state with `terraform output`.",
        ));
    };
    let line = format!(
        "The outputs of {name}, as run {run_id} left them. Left out: {}.",
        text::list(&outputs.left_out, 5)
    );
    let outcome = Outcome {
        run_id: run_id.clone(),
        ..Outcome::bare(Status::Applied, &line)
    };
    Ok(Answer::from(outcome).with_outputs(Some(outputs)))
}
