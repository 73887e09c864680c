//! `preview`: a plan that can never be applied, and that leaves a summary even if it fails.

use jiff::Timestamp;
use tfrelay_core::{base::ids::RunId, plan::Pages, run::mode::PlanMode};

use crate::{
    error::{Code, Error, Result},
    job::{Delivery, Job, JobContext},
    outcome::Outcome,
    plan::{claim, plan_source, publish::store_pages},
    report::{Heading, Report},
    request::{PreviewRequest, SourceRequest},
    store::layout::{self, PREVIEW_ID},
    task::catching,
};

pub fn new_preview_id() -> RunId {
    preview_id(&crate::job::new_id())
}

pub(super) fn preview_id(id: &str) -> RunId {
    format!("{PREVIEW_ID}{}", id.trim_start_matches(PREVIEW_ID)).into()
}

pub(super) async fn preview(
    context: &JobContext<'_>,
    request: &PreviewRequest,
    delivery: &Delivery,
) -> Result<Outcome> {
    let job = context.job;
    let run_id = match (&request.run_id, &delivery.run_id) {
        (Some(chosen), _) => checked(job, chosen.clone()).await?,
        (None, Some(delivered)) => preview_id(delivered),
        (None, None) => new_preview_id(),
    };
    let work = async {
        match catching(plan_source(
            context,
            &request.source,
            delivery,
            &run_id,
            PlanMode::Preview,
        ))
        .await
        {
            Err(error) => Err(leave_summary(job, &request.source, delivery, &run_id, error).await),
            outcome => outcome,
        }
    };
    if delivery.run_id.is_some() {
        claim::once(context, &run_id, work).await
    } else {
        work.await
    }
}

async fn checked(job: &Job, run_id: RunId) -> Result<RunId> {
    let fix = format!("Leave run_id out, or give a new one that starts with {PREVIEW_ID}.");
    if !run_id.starts_with(PREVIEW_ID) {
        return Err(
            Code::InvalidRequest.error(format!("{run_id} cannot be the id of a preview"), fix)
        );
    }
    match job.store.get(&layout::summary(&run_id)).await? {
        Some(_) => Err(Code::InvalidRequest.error(format!("there is a run {run_id} already"), fix)),
        None => Ok(run_id),
    }
}

async fn leave_summary(
    job: &Job,
    source: &SourceRequest,
    delivery: &Delivery,
    run_id: &RunId,
    error: Error,
) -> Error {
    // A guard or a policy refuses a plan whose reports are stored.
    if matches!(error.code, Code::GuardViolated | Code::PolicyDenied) {
        return error;
    }
    let link = job.store.report_link(run_id).await;
    let stored = async {
        let pages = pages_of_failure(job, source, delivery, run_id, error.clone(), &link)?;
        store_pages(job, &pages, Vec::new()).await
    };
    match job.budget.with_cleanup_timeout(stored).await {
        Ok(()) => Error {
            fix: format!("{} The report of run {run_id} is at {link}", error.fix),
            ..error
        },
        Err(other) => error.noting(format!("Its summary could not be stored: {}", other.cause)),
    }
}

pub(super) fn pages_of_failure(
    job: &Job,
    source: &SourceRequest,
    delivery: &Delivery,
    run_id: &RunId,
    error: Error,
    link: &str,
) -> Result<Pages> {
    let options = &source.options;
    let secrets = job.log.secrets();
    let commit = delivery.commit_of(source);
    let heading = Heading {
        mode: PlanMode::Preview,
        run_id,
        stack: options.stack.as_ref(),
        dir: options.dir(),
        revision: commit.as_deref(),
        target: None,
        engine: None,
        created: Timestamp::now(),
        expires: None,
        refusal: None,
        left_out: None,
        is_tree: false,
        groups: &[],
    };
    let report = Report::of_failure(&heading, secrets.redact(error), &secrets.redactor());
    Ok(Pages::of(report, run_id, options.stack.as_ref(), None, link)?.with_label(options.label()))
}
