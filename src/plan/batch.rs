//! A worker's part in a plan: it plans the units of one batch, and gives back the files that this has changed.

use std::{collections::BTreeSet, path::PathBuf};

use serde::{Deserialize, Serialize};
use tfrelay_core::{
    apply::not_given_to_workers,
    base::ids::UnitName,
    run::manifest,
    stack::known_units::KnownUnits,
    stored,
    unit::{Tool, Unit},
};

use super::{
    Purpose, claim,
    unit::Planner,
    units::{self, Planning},
};
use crate::{
    checkout::Checkout,
    discover::{self, Found},
    engine::out_of_time,
    error::Result,
    fan_out::{self, Batch},
    job::JobContext,
    outcome::{Outcome, Status},
    request::{RunOptions, UnitTables},
    store::{Body, layout::FunctionKind, parts, unpack::read_entry},
    task::blocking,
};

/// In the place of a bundle's manifest.
#[derive(Serialize, Deserialize)]
pub struct BatchManifest {
    pub path: PathBuf,
    pub options: RunOptions,
    pub unit_tables: UnitTables,
    pub is_drift: bool,
    pub units: Vec<Unit>,
    /// Of their dependencies.
    pub planned: BTreeSet<UnitName>,
}

/// The name of its claim.
pub fn id(execution: &str, number: usize) -> String {
    format!("batches/{execution}/{number}")
}

pub fn result_key(execution: &str, number: usize) -> String {
    FunctionKind::Plan.batch_file(execution, &format!("{number}-planned.zip"))
}

pub async fn plan_batch(context: &JobContext<'_>, batch: &Batch) -> Result<Outcome> {
    let id = id(&batch.execution, batch.number);
    claim::once(context, &id.into(), plan_claimed(context, batch)).await
}

async fn plan_claimed(context: &JobContext<'_>, batch: &Batch) -> Result<Outcome> {
    let [given, after, changed] = ["given.zip", "after.zip", "changed.zip"].map(|name| context.scratch.path(name));
    fan_out::fetch_parts(context, batch, &given).await?.ok_or_else(|| not_given_to_workers(&batch.execution))?;
    let BatchManifest { path, options, unit_tables, is_drift, units, planned } =
        stored::decode("the batch's manifest", &read_entry(&given, manifest::NAME)?.unwrap_or_default())?;
    let checkout = Checkout::from_packed(context, &given, &path, options, unit_tables, None).await?;

    let roots = units.iter().filter(|unit| unit.tool == Tool::Engine && unit.last_applied.is_none());
    let found = Found { roots: discover::facts_of(&checkout.cx, roots)?, ..Found::default() };
    let (known, purpose) = (KnownUnits::default(), if is_drift { Purpose::Drift } else { Purpose::Approval });
    let planner = Planner::new(&checkout, &found, &known, &checkout.cx.options, purpose);
    let mut planning = Planning { planned, ..Planning::default() };
    let done = units::plan_round(context.job, &planner, &Vec::from_iter(&units), &mut planning).await?.len();
    if done == 0 {
        return Err(out_of_time("the plan"));
    }

    checkout.pack(&after).await?;
    let changed = blocking(move || parts::difference(&given, &after, &changed).map(|()| changed)).await?;
    context.job.store.put(&result_key(&batch.execution, batch.number), Body::File(&changed)).await?;
    let status = if done == units.len() { Status::Planned } else { Status::InProgress };
    Ok(Outcome::bare(status, &units::progress(done, units.len() - done)))
}
