//! `plan`: from a source to a bundle and its reports.

mod claim;
mod judge;
mod pages;
mod publish;
pub(super) mod units;
pub(super) mod upstream;

use jiff::Timestamp;
pub(super) use judge::{Planned, Purpose};

use super::{
    Host, Order, Run,
    manifest::Manifest,
    policies::Policies,
    stage::{Stage, unpack_off_thread},
};
use crate::{
    digest,
    error::Result,
    outcome::{Outcome, Status},
    request::Request,
    store::{Body, layout, unpack::Origin},
    terraform::out_of_time,
};

pub(super) async fn plan(run: &Run<'_>, order: Order) -> Result<Outcome> {
    match &order.run_id {
        Some(run_id) => claim::once(run.job, run_id, plan_as(run, &order, run_id)).await,
        None => plan_as(run, &order, &super::new_id()).await,
    }
}

async fn plan_as(run: &Run<'_>, order: &Order, run_id: &str) -> Result<Outcome> {
    let stage = Stage::from_source(run, order).await?;
    let progress = match (&order.run_id, stage.terragrunt) {
        (_, false) => None,
        (Some(run_id), true) => Some(layout::plan_progress(run_id)),
        (None, true) => Some(progress_key(run, &stage.cx.request).await?),
    };
    fs_err::remove_file(run.scratch.path("source.zip"))?;
    let identity = Identity { run_id, from_pipeline: run.job.host == Host::Pipeline, revision: order.revision.clone() };
    plan_stage(run, &stage, &stage.cx.request, identity, progress.as_deref(), Purpose::Approval)
        .await?
        .publish(run, &stage)
        .await
}

/// A caller continues by repeating its request, so the request and the source name the progress.
pub(super) async fn progress_key(run: &Run<'_>, request: &Request) -> Result<String> {
    let source = digest::of_file_off_thread(&run.scratch.path("source.zip")).await?;
    Ok(layout::plan_progress(&digest::short(serde_json::json!([request, source]).to_string())))
}

pub(super) struct Identity<'a> {
    pub run_id: &'a str,
    pub from_pipeline: bool,
    pub revision: Option<String>,
}

pub(super) enum Progress {
    Complete(Box<Planned>),
    Partial(Outcome),
}

impl Progress {
    pub async fn publish(self, run: &Run<'_>, stage: &Stage) -> Result<Outcome> {
        match self {
            Self::Complete(planned) => planned.publish(run, stage).await,
            Self::Partial(outcome) => Ok(outcome),
        }
    }
}

/// Plans every unit. With a `progress` key, units planned earlier are kept, and running out of time is no failure.
pub(super) async fn plan_stage(
    run: &Run<'_>,
    stage: &Stage,
    request: &Request,
    identity: Identity<'_>,
    progress: Option<&str>,
    purpose: Purpose,
) -> Result<Progress> {
    let (job, zip) = (run.job, run.scratch.path("progress.zip"));
    let resumed = match progress {
        Some(key) => job.store.download(key, &zip).await?,
        None => false,
    };
    if resumed {
        stage.folder.empty()?;
        unpack_off_thread(&zip, &stage.folder.path, Origin::Bundle).await?;
    }
    let (planning, policies) = tokio::join!(units::plan_all(job, stage, request, purpose), Policies::load(job, stage));
    if let Some(key) = progress {
        if let Some(planning) = planning.as_ref().ok().filter(|planning| planning.left > 0 && planning.advanced) {
            stage.pack(&zip).await?;
            job.store.put(key, Body::File(&zip)).await?;
            let (done, left) = (planning.units.len(), planning.left);
            let outcome =
                Outcome::bare(Status::InProgress, &format!("Planned {done} of {} units so far.", done + left));
            return Ok(Progress::Partial(Outcome { run_id: identity.run_id.to_owned(), ..outcome }));
        }
        if resumed {
            job.store.delete(key).await?;
        }
    }
    let planning = planning?;
    if planning.left > 0 {
        return Err(out_of_time("the plan"));
    }
    let created = Timestamp::now();
    let manifest = Manifest {
        run_id: identity.run_id.to_owned(),
        from_pipeline: identity.from_pipeline,
        started: planning.started,
        created,
        expires: created.saturating_add(job.settings.plan_lifetime).unwrap_or(Timestamp::MAX),
        revision: identity.revision,
        path: stage.folder.path.clone(),
        state_home: stage.cx.state_home.clone(),
        request: request.clone(),
        terragrunt: stage.terragrunt,
        units: planning.units,
        masked: None,
    };
    let planned = Planned::read(stage, manifest, purpose)?.judge(job, stage, &policies?).await?;
    Ok(Progress::Complete(Box::new(planned)))
}
