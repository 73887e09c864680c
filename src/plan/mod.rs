//! `plan`: from a source to a bundle and its reports.

pub mod batch;
pub mod claim;
mod judge;
pub mod last_apply;
pub mod observed;
mod outside;
pub mod pages;
mod publish;
mod slips;
pub mod unit;
mod units;
mod unplanned_destroys;
pub mod upstream;
pub mod workers;

use std::path::Path;

use futures_util::future::OptionFuture;
use jiff::Timestamp;
pub use judge::Planned;
use last_apply::LastApply;
use tfrelay_core::{
    base::{RELEASE, ids::RunId},
    run::manifest::Manifest,
    unit::fan_out::check_size,
};
use units::Planning;
use workers::Watched;

pub use crate::report::Purpose;
use crate::{
    checkout::{Checkout, policies::Policies, unpack_off_thread},
    digest,
    discover::{self, Found},
    engine::out_of_time,
    error::Result,
    fan_out,
    job::{Caller, Delivery, JobContext},
    outcome::Outcome,
    request::{DriftRequest, RunOptions, SourceRequest},
    store::{Body, unpack::Origin},
};

pub async fn plan_as(
    context: &JobContext<'_>,
    source: &SourceRequest,
    delivery: &Delivery,
    run_id: &RunId,
    purpose: Purpose,
) -> Result<Outcome> {
    let checkout = Checkout::from_source(context, source, delivery).await?;
    let found = discover::units(&checkout.cx, &checkout.tables).await?;
    let progress = match &delivery.run_id {
        _ if found.units.len() == 1 && checkout.cx.options.destroy_removed.is_none() => None,
        Some(run_id) => Some(context.function_kind().plan_progress(run_id)),
        None => Some(progress_key(context, &checkout.cx.options).await?),
    };
    fs_err::remove_file(context.scratch.path("source.zip"))?;
    let identity = RunIdentity {
        run_id,
        from_pipeline: context.job.caller == Caller::Pipeline,
        revision: delivery.commit_of(source),
        scheduled: None,
    };
    plan_checkout(context, &checkout, found, &checkout.cx.options, identity, progress.as_deref(), purpose)
        .await?
        .publish(context, &checkout)
        .await
}

/// A caller continues by repeating its request, so the request and the source name the progress.
pub async fn progress_key(context: &JobContext<'_>, options: &RunOptions) -> Result<String> {
    let source = digest::of_file_off_thread(&context.scratch.path("source.zip")).await?;
    Ok(context.function_kind().plan_progress(&digest::short(serde_json::json!([options, source]).to_string())))
}

pub struct RunIdentity<'a> {
    pub run_id: &'a RunId,
    pub from_pipeline: bool,
    pub revision: Option<String>,
    /// The request, if it comes from a schedule, which does not repeat it until its next firing.
    pub scheduled: Option<&'a DriftRequest>,
}

pub enum Progress {
    Complete(Box<Planned>),
    Partial(Outcome),
}

impl Progress {
    pub async fn publish(self, context: &JobContext<'_>, checkout: &Checkout) -> Result<Outcome> {
        match self {
            Self::Complete(planned) => planned.publish(context, checkout).await,
            Self::Partial(outcome) => Ok(outcome),
        }
    }
}

/// Puts the units that were planned so far into the run's folder.
async fn resume(
    context: &JobContext<'_>,
    checkout: &Checkout,
    zip: &Path,
    returned: Option<workers::Returned>,
    found: &Found,
) -> Result<()> {
    checkout.folder.empty()?;
    unpack_off_thread(zip, &checkout.folder.path, Origin::Bundle).await.map_err(|error| {
        let cause = format!("the units that were planned so far cannot be read, and are dropped: {}", error.cause);
        error.code.error(cause, "Plan again.")
    })?;
    OptionFuture::from(returned.map(|it| it.unpack(context, checkout, &found.units))).await.unwrap_or(Ok(()))
}

/// Plans every unit. With a `progress` key, units planned earlier are kept, and running out of time is no failure.
pub async fn plan_checkout(
    context: &JobContext<'_>,
    checkout: &Checkout,
    mut found: Found,
    options: &RunOptions,
    identity: RunIdentity<'_>,
    progress: Option<&str>,
    purpose: Purpose,
) -> Result<Progress> {
    // A drift check applies nothing, and its source may be older than these checks.
    if let Some(error) = found.refusal.take().filter(|_| purpose != Purpose::Drift) {
        return Err(error);
    }
    let (job, zip) = (context.job, context.scratch.path("progress.zip"));
    let spread = progress.filter(|_| purpose != Purpose::Preview).zip(fan_out::of(job));
    let mut returned = None;
    if let Some((key, _)) = spread {
        check_size(found.units.len())?;
        match workers::watch(job, key, purpose).await? {
            Watched::AtWork(line) => return Ok(Progress::Partial(Outcome::in_progress(identity.run_id, &line))),
            Watched::Ended(ended) => returned = ended,
        }
    }
    let last = LastApply::compare(job, checkout, &mut found, options, purpose).await?;
    let resumed = match progress {
        Some(key) => job.store.download(key, &zip).await?,
        None => false,
    };
    let has_advanced = resumed && returned.is_some();
    if let Some(key) = progress.filter(|_| resumed)
        && let Err(error) = resume(context, checkout, &zip, returned, &found).await
    {
        job.store.delete(key).await?;
        return Err(error);
    }
    // Their sources lie in bundles, which are not for a pull request's code.
    if purpose != Purpose::Preview {
        found.units.extend(last.units_to_destroy(context, checkout, &found.units, options).await?);
    }
    // A laptop may have no credentials, and looking for some takes seconds. So it waits to see if the plan uses AWS.
    let is_in_aws = job.caller != Caller::CommandLine || options.role_arn.is_some() || options.role_arns.is_some();
    let (planning, policies, aws_identity) = tokio::join!(
        units::plan_all(job, checkout, &found, &last.known, options, purpose, spread.map(|(_, fan_out)| fan_out)),
        async { if purpose == Purpose::Drift { Ok(Policies::default()) } else { Policies::load(job, checkout).await } },
        OptionFuture::from(is_in_aws.then(|| checkout.aws_identity())),
    );
    if let Some(key) = progress {
        let may_pause = |it: &&Planning| it.left > 0 && (has_advanced || it.advanced || !it.batches.is_empty());
        if let Some(planning) = planning.as_ref().ok().filter(may_pause) {
            checkout.pack(&zip).await?;
            job.store.put(key, Body::File(&zip)).await?;
            let line = if planning.batches.is_empty() {
                units::progress(planning.units.len(), planning.left)
            } else {
                let run = workers::Run {
                    key,
                    zip: &zip,
                    units: &found.units,
                    options,
                    purpose,
                    scheduled: identity.scheduled,
                };
                workers::start(context, checkout, &run, planning).await?
            };
            return Ok(Progress::Partial(Outcome::in_progress(identity.run_id, &line)));
        }
        if resumed {
            job.store.delete(key).await?;
        }
    }
    let planning = planning?;
    if planning.left > 0 {
        return Err(out_of_time("the plan"));
    }
    if purpose != Purpose::Drift {
        slips::refuse_undeclared_vars(&checkout.cx, &planning.units)?;
    }
    let (units, left_out, about_missing) = last.settle(checkout, planning.units, &planning.skipped, options)?;
    let uses_aws = units.iter().any(|unit| unit.notes.as_ref().is_some_and(|notes| notes.uses_aws));
    let aws_identity = if uses_aws && !is_in_aws { Some(checkout.aws_identity().await) } else { aws_identity };
    let aws_identity = aws_identity.transpose()?;
    let created = Timestamp::now();
    let manifest = Manifest {
        run_id: identity.run_id.to_owned(),
        from_pipeline: identity.from_pipeline,
        made_by: Some(RELEASE.into()),
        started: planning.started.unwrap_or(created),
        created,
        expires: created.saturating_add(job.settings.plan_lifetime).unwrap_or(Timestamp::MAX),
        revision: identity.revision,
        identity: aws_identity,
        path: checkout.folder.path.clone(),
        state_home: checkout.cx.state_home.clone(),
        options: options.clone(),
        unit_tables: checkout.tables.clone(),
        skipped_after: last.known.last_runs(&planning.skipped),
        units,
        left_out,
        compared_with: last.record.as_ref().map(|record| record.run_id.clone()),
        warnings: [
            checkout.warnings.clone(),
            found.warnings,
            planning.warnings,
            about_missing,
            Vec::from_iter(last.interruption),
        ]
        .concat(),
        guards: None,
        masked: None,
    };
    let planned = Planned::read(checkout, manifest, purpose)?.judge(checkout, &policies?, last.record.as_ref()).await?;
    Ok(Progress::Complete(Box::new(planned)))
}
