//! `plan`: from a source to a bundle and its reports.

use crate::{
    error::Result,
    job::{JobContext, JobInput, chat, new_run_id},
    outcome::Outcome,
    plan::{Purpose, claim, plan_as},
};

pub(super) async fn plan(context: &JobContext<'_>, input: JobInput) -> Result<Outcome> {
    match &input.run_id {
        Some(run_id) => {
            let work = async {
                let outcome = plan_as(context, &input, run_id, Purpose::Approval).await?;
                chat::plan_ended(context.job, &input.request, &outcome).await;
                Ok(outcome)
            };
            claim::once(context, run_id, work).await
        }
        None => plan_as(context, &input, &new_run_id(), Purpose::Approval).await,
    }
}
