//! Reading a run's journal while workers have some of its units.

use tfrelay_core::{
    apply::Versioned,
    base::ids::RunId,
    run::journal::{Execution, Journal},
};

use crate::{error::Result, fan_out, job::Job, store::layout};

/// With what the workers have done so far.
pub async fn read(job: &Job, run_id: &RunId) -> Result<Option<Journal>> {
    with_batches(job, job.store.read(&layout::journal(run_id)).await?).await
}

pub async fn with_batches(job: &Job, journal: Option<Journal>) -> Result<Option<Journal>> {
    let Some(execution) = journal.as_ref().and_then(|journal| journal.execution.as_ref()) else { return Ok(journal) };
    let batches = read_batches(job, execution).await?;
    Ok(journal.map(|journal| journal.with_batches(batches.iter().flatten().map(|(batch, _)| batch))))
}

pub async fn read_batches(job: &Job, execution: &Execution) -> Result<Vec<Versioned<Journal>>> {
    let read = async |number| job.store.read_versioned(&layout::batch_journal(&execution.name, number)).await;
    fan_out::for_each_batch(execution.batches, read).await
}
