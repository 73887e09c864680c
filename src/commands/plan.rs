//! `plan`: from a source to a bundle and its reports.

use tfrelay_core::run::mode::{PlanMode, Release};

use crate::{
    error::Result,
    job::{Caller, Delivery, JobContext, chat, new_run_id},
    outcome::Outcome,
    plan::{claim, plan_source},
    request::PlanRequest,
};

pub(super) async fn plan(
    context: &JobContext<'_>,
    request: &PlanRequest,
    delivery: &Delivery,
) -> Result<Outcome> {
    let mode = PlanMode::Release(Release {
        from_pipeline: context.job.caller == Caller::Pipeline,
    });
    let Some(run_id) = &delivery.run_id else {
        return plan_source(context, &request.source, delivery, &new_run_id(), mode).await;
    };
    let work = async {
        let outcome = plan_source(context, &request.source, delivery, run_id, mode).await?;
        chat::plan_ended(context.job, request, &outcome).await;
        Ok(outcome)
    };
    claim::once(context, run_id, work).await
}
