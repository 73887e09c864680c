//! Handing a layer of a plan's units to workers, and taking their plans in.
//!
//! Planning changes nothing, so a unit that comes back without a plan simply goes out again.

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tfrelay_core::{
    base::ids::RunId,
    run::journal::Phase,
    stored,
    unit::{Unit, fan_out::no_progress},
};

use super::{
    Purpose,
    batch::{self, BatchManifest},
    claim::Claim,
    unit::Finished,
    units::{self, Planning},
};
use crate::{
    checkout::Checkout,
    error::{Code, Error, Result},
    fan_out,
    job::{Job, JobContext, new_id},
    outcome::Outcome,
    request::{Command, DriftRequest, RunOptions},
    store::{
        layout::{self, FunctionKind},
        parts,
    },
    task::blocking,
    text,
};

/// How often, and how many times, a repeat looks at the workers before it says `in_progress`.
const WATCH: (Duration, u32) = (Duration::from_secs(1), 8);

pub struct Run<'a> {
    /// Of its progress, which lies packed at `zip`.
    pub key: &'a str,
    pub zip: &'a Path,
    pub units: &'a [Unit],
    pub options: &'a RunOptions,
    pub purpose: Purpose,
    pub scheduled: Option<&'a DriftRequest>,
}

#[derive(Serialize, Deserialize)]
struct Execution {
    name: String,
    started: Timestamp,
    /// How many units each batch has.
    sizes: Vec<usize>,
    /// Of the whole run, when it started.
    done: usize,
    left: usize,
}

pub enum Watched {
    /// With what to say meanwhile.
    AtWork(String),
    Ended(Option<Returned>),
}

pub struct Returned {
    execution: Execution,
    stop: Option<Error>,
    errors: Vec<Error>,
}

/// Returns what to say meanwhile.
pub async fn start(
    context: &JobContext<'_>,
    checkout: &Checkout,
    run: &Run<'_>,
    planning: &Planning,
) -> Result<String> {
    let (job, key) = (context.job, layout::plan_execution(run.key));
    let execution = Execution {
        name: new_id(),
        started: Timestamp::now(),
        sizes: planning.batches.iter().map(Vec::len).collect(),
        done: planning.units.len(),
        left: planning.left,
    };
    let manifest_of = |units: &Vec<Unit>| BatchManifest {
        path: checkout.folder.path.clone(),
        options: run.options.clone(),
        unit_tables: checkout.tables.clone(),
        is_drift: run.purpose == Purpose::Drift,
        planned: units
            .iter()
            .flat_map(|unit| &unit.depends_on)
            .filter(|it| planning.planned.contains(*it))
            .cloned()
            .collect(),
        units: units.clone(),
    };
    let parts = planning.batches.iter().map(|units| Ok((&units[..], stored::encode(&manifest_of(units))?)));
    fan_out::store_parts(context, run.zip, &execution.name, run.units, parts.collect::<Result<_>>()?).await?;
    job.store.write(&key, &execution).await?;
    if let Err(error) = fan_out::start(job, &execution.name, execution.sizes.len(), run.scheduled).await {
        job.store.delete(&key).await?;
        return Err(error);
    }
    Ok(execution.progress(&[]))
}

/// `progress` is the key of the plan's progress.
pub async fn watch(job: &Job, progress: &str, purpose: Purpose) -> Result<Watched> {
    let key = layout::plan_execution(progress);
    let found = job.store.read_unless_damaged::<Execution>(&key).await?.0;
    let Some(execution) = found.filter(|it| !units::is_abandoned(it.started, purpose)) else {
        return Ok(Watched::Ended(None));
    };
    let mut looks = 0;
    loop {
        let status = fan_out::status(job, &execution.name).await?;
        let claims = execution.claims(job).await?;
        let is_unanswered = |claim: &Option<Phase>| matches!(claim, None | Some(Phase::Running(_)));
        if !claims.iter().any(is_unanswered) || !status.may_start_workers(Some(execution.started), Timestamp::now()) {
            job.store.delete(&key).await?;
            let error = |claim| if let Some(Phase::Failed(error)) = claim { Some(Error::clone(&error)) } else { None };
            let (stop, errors) = (status.failure(&execution.name), claims.into_iter().filter_map(error).collect());
            return Ok(Watched::Ended(Some(Returned { execution, stop, errors })));
        }
        looks += 1;
        if looks > WATCH.1 || !job.budget.pause(WATCH.0).await {
            return Ok(Watched::AtWork(execution.progress(&claims)));
        }
    }
}

/// Of a pipeline's plan that workers are making. Any other caller's has no lasting id until it is complete.
pub async fn status(job: &Job, run_id: &RunId) -> Result<Option<Outcome>> {
    if job.caller.is_lambda() && !job.settings.allow.contains(&Command::Plan) {
        return Ok(None);
    }
    let key = layout::plan_execution(&FunctionKind::Plan.plan_progress(run_id));
    // A reviewer may not read it, and is better told that there is no such run.
    let Ok(Some(execution)) = job.store.read::<Execution>(&key).await else { return Ok(None) };
    Ok(Some(Outcome::in_progress(run_id, &execution.progress(&execution.claims(job).await?))))
}

impl Execution {
    async fn claims(&self, job: &Job) -> Result<Vec<Option<Phase>>> {
        let read = async |number| {
            let claim = job.store.read::<Claim>(&FunctionKind::Plan.plan_claim(&batch::id(&self.name, number))).await?;
            Ok(claim.map(|claim| claim.phase))
        };
        fan_out::for_each_batch(self.sizes.len(), read).await
    }

    fn progress(&self, claims: &[Option<Phase>]) -> String {
        let whole = self.sizes.iter().zip(claims).filter(|(_, claim)| matches!(claim, Some(Phase::Succeeded(_))));
        let more: usize = whole.map(|(size, _)| size).sum();
        format!(
            "{} Workers are planning, in the execution {}.",
            units::progress(self.done + more, self.left - more),
            self.name
        )
    }
}

impl Returned {
    /// Adds the workers' plans to the run's folder, or fails as the plan would have without workers.
    pub async fn unpack(self, context: &JobContext<'_>, checkout: &Checkout, units: &[Unit]) -> Result<()> {
        let Self { execution, stop, errors } = self;
        let (late, failures): (Vec<_>, Vec<_>) = errors.into_iter().partition(|error| error.code == Code::TimedOut);
        failures.into_iter().try_for_each(Err)?;
        let fetch = async |number| {
            let zip = context.scratch.path(&format!("planned-{number}.zip"));
            Ok(context.job.store.download(&batch::result_key(&execution.name, number), &zip).await?.then_some(zip))
        };
        let zips: Vec<_> = fan_out::for_each_batch(execution.sizes.len(), fetch).await?.into_iter().flatten().collect();
        let stalled = zips.is_empty().then(|| late.into_iter().next().unwrap_or_else(|| no_progress(&execution.name)));
        let folder = checkout.folder.path.clone();
        blocking(move || {
            zips.iter()
                .try_for_each(|zip| parts::unpack_over(zip, &folder).and_then(|()| Ok(fs_err::remove_file(zip)?)))
        })
        .await?;

        let Some(error) = stop.or(stalled) else { return Ok(()) };
        let names = units.iter().map(|unit| &unit.name);
        let (planned, others): (Vec<_>, Vec<_>) = names.partition(|name| Finished::load(checkout, name).is_some());
        let [planned, others] = [planned, others].map(|names| text::list(names, units.len()));
        Err(error.noting(format!("Nothing was changed.\nPlanned: {planned}.\nNot planned: {others}.")))
    }
}
