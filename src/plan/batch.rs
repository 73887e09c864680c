//! A worker's part in a plan: it plans the tasks of one batch, and gives back their results and the files that changed.

use std::{cell::Cell, path::PathBuf};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tfrelay_core::{
    apply::not_given_to_workers,
    base::ids::RunId,
    plan::{UnitFailure, UnitResult, UnitTask},
    run::{manifest, mode::PlanMode},
    stored,
    unit::Tool,
};

use super::{
    claim,
    progress::{self, PROGRESS_FILE},
    unit::UnitPlanner,
};
use crate::{
    checkout::Checkout,
    discover::{self, Found},
    error::{Code, Result, out_of_time},
    fan_out::{self, Batch},
    job::{Job, JobContext, capacity},
    outcome::{Outcome, Status},
    request::{RunOptions, UnitTables},
    store::{Body, layout::FunctionKind, parts, unpack::read_entry},
    task::blocking,
};

/// A worker's part of the run's folder has this in the place of a bundle's manifest.
#[derive(Serialize, Deserialize)]
pub struct BatchManifest {
    pub run_id: RunId,
    pub path: PathBuf,
    pub options: RunOptions,
    pub unit_tables: UnitTables,
    pub mode: PlanMode,
    pub tasks: Vec<UnitTask>,
    /// The units' kept reads lie under this prefix.
    pub reads: Option<String>,
}

/// What a worker gives back has this in the place of the run's progress.
#[derive(Default, Serialize, Deserialize)]
pub struct BatchResults {
    pub results: Vec<UnitResult>,
    pub failures: Vec<UnitFailure>,
    /// A plan that ran out of time got further than before.
    pub reads_kept_at: Option<Timestamp>,
}

impl BatchResults {
    fn count(&self) -> usize {
        self.results.len() + self.failures.len()
    }
}

/// A batch is claimed as a run is, under this id.
pub fn id(execution: &str, number: usize) -> RunId {
    format!("batches/{execution}/{number}").into()
}

pub fn result_key(execution: &str, number: usize) -> String {
    FunctionKind::Plan.batch_file(execution, &format!("{number}-planned.zip"))
}

pub async fn plan_batch(context: &JobContext<'_>, batch: &Batch) -> Result<Outcome> {
    claim::once(
        context,
        &id(&batch.execution, batch.number),
        plan_claimed(context, batch),
    )
    .await
}

async fn plan_claimed(context: &JobContext<'_>, batch: &Batch) -> Result<Outcome> {
    let given = context.scratch.path("given.zip");
    if fan_out::fetch_parts(context, batch, &given)
        .await?
        .is_none()
    {
        return Err(not_given_to_workers(&batch.execution));
    }
    let bytes = read_entry(&given, manifest::NAME)?.unwrap_or_default();
    let BatchManifest {
        run_id,
        path,
        options,
        unit_tables,
        mode,
        tasks,
        reads,
    } = stored::decode("the batch's manifest", &bytes)?;
    context.job.note_run(&run_id);
    let checkout =
        Checkout::from_packed(context, &given, &path, options, unit_tables, None).await?;

    let specs = tasks.iter().map(|task| &task.spec);
    let roots = specs.filter(|unit| unit.tool == Tool::Engine && unit.last_applied.is_none());
    let found = Found {
        roots: discover::facts_of(&checkout.cx, roots)?,
        ..Found::default()
    };
    let (options, reads) = (&checkout.cx.options, reads.as_deref());
    let planner = UnitPlanner::new(context.job, &checkout, &found, options, mode, reads);
    let total = tasks.len();
    let results = plan_in_time(context.job, &planner, tasks).await?;
    let planned = results.count();

    let after = context.scratch.path("after.zip");
    checkout
        .pack_with(PROGRESS_FILE, &stored::encode(&results)?, &after)
        .await?;
    let changed = context.scratch.path("changed.zip");
    let changed =
        blocking(move || parts::difference(&given, &after, &changed).map(|()| changed)).await?;
    context
        .job
        .store
        .put(
            &result_key(&batch.execution, batch.number),
            Body::File(&changed),
        )
        .await?;
    let status = if planned == total {
        Status::Planned
    } else {
        Status::InProgress
    };
    Ok(Outcome::bare(status, &progress::in_words(planned, total)))
}

/// Running out of time is no failure once some unit is planned or has kept its reads, since the schedule gives out the rest again.
async fn plan_in_time(
    job: &Job,
    planner: &UnitPlanner<'_>,
    tasks: Vec<UnitTask>,
) -> Result<BatchResults> {
    let has_failed = Cell::new(false);
    let plan = async |task: UnitTask| {
        if job.budget.is_draining() || has_failed.get() {
            return None;
        }
        let spec = task.spec.clone();
        let result = Box::pin(planner.plan_unit(task)).await;
        has_failed.set(has_failed.get() || result.is_err());
        Some(result.map_err(|error| spec.named_in(error)))
    };
    let endings: Vec<_> = stream::iter(tasks)
        .map(plan)
        .buffer_unordered(capacity::parallel_units(job))
        .collect()
        .await;

    let mut all = BatchResults {
        reads_kept_at: planner.reads_kept_at.get(),
        ..BatchResults::default()
    };
    let mut timeout = None;
    for ending in endings.into_iter().flatten() {
        match ending {
            Ok(Ok(result)) => all.results.push(result),
            Ok(Err(tolerated)) => all.failures.push(tolerated),
            Err(error) if error.code == Code::TimedOut => timeout = Some(error),
            Err(error) => return Err(error),
        }
    }
    if all.count() == 0 && all.reads_kept_at.is_none() {
        return Err(timeout.unwrap_or_else(|| out_of_time("the plan")));
    }
    Ok(all)
}
