//! `plan`: from a source to a bundle and its reports.

use crate::{
    error::Result,
    job::{Delivery, JobContext, chat, new_run_id},
    outcome::Outcome,
    plan::{Purpose, claim, plan_as},
    request::PlanRequest,
};

pub(super) async fn plan(context: &JobContext<'_>, request: &PlanRequest, delivery: &Delivery) -> Result<Outcome> {
    let Some(run_id) = &delivery.run_id else {
        return plan_as(context, &request.source, delivery, &new_run_id(), Purpose::Approval).await;
    };
    let work = async {
        let outcome = plan_as(context, &request.source, delivery, run_id, Purpose::Approval).await?;
        chat::plan_ended(context.job, request, &outcome).await;
        Ok(outcome)
    };
    claim::once(context, run_id, work).await
}
