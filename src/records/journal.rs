//! Reading a journal, with its parts and with what workers have done.

use tfrelay_core::{
    apply::Versioned,
    base::ids::RunId,
    run::journal::{Execution, Journal},
    stored::{self, JournalHead},
};

use crate::{
    error::{Code, Result},
    fan_out,
    job::Job,
    store::layout,
};

/// Reads the journal of a run or of a batch, as its owner last stored it.
pub async fn read_at(job: &Job, key: &str) -> Result<Versioned<Journal>> {
    let Some((bytes, version)) = job.store.get(key).await? else {
        return Ok(None);
    };
    let location = job.store.location(key);
    let journal = match stored::decode(&location, &bytes) {
        Ok(whole) => whole,
        Err(error) => join(job, stored::decode(&location, &bytes).map_err(|_| error)?).await?,
    };
    Ok(Some((journal, version)))
}

/// This is `None` also if the journal is damaged.
pub async fn read_unless_damaged(job: &Job, run_id: &RunId) -> Result<Option<Journal>> {
    let key = layout::journal(run_id);
    let Some((bytes, _)) = job.store.get(&key).await? else {
        return Ok(None);
    };
    let Ok(head) = stored::decode(&key, &bytes) else {
        return stored::decode_unless_damaged(&job.store.location(&key), &bytes);
    };
    match join(job, head).await {
        Err(error) if error.code == Code::UnsupportedFormat => Ok(None),
        joined => joined.map(Some),
    }
}

/// With what the workers have done so far.
pub async fn read(job: &Job, run_id: &RunId) -> Result<Option<Journal>> {
    let found = read_at(job, &layout::journal(run_id)).await?;
    with_batches(job, found.map(|(journal, _)| journal)).await
}

pub async fn with_batches(job: &Job, journal: Option<Journal>) -> Result<Option<Journal>> {
    let Some(execution) = journal
        .as_ref()
        .and_then(|journal| journal.execution.as_ref())
    else {
        return Ok(journal);
    };
    let batches = read_batches(job, execution).await?;
    Ok(journal
        .map(|journal| journal.with_batches(batches.iter().flatten().map(|(batch, _)| batch))))
}

pub async fn read_batches(job: &Job, execution: &Execution) -> Result<Vec<Versioned<Journal>>> {
    let read = async |number| read_at(job, &layout::batch_journal(&execution.name, number)).await;
    fan_out::for_each_number(execution.batches, read).await
}

async fn join(job: &Job, head: JournalHead) -> Result<Journal> {
    let (owner, count) = head.parts();
    let read = async |number| {
        let key = layout::journal_part(owner, number);
        job.store.read(&key).await?.ok_or_else(|| {
            let cause = format!(
                "{}, which is a part of a journal, is missing",
                job.store.location(&key)
            );
            Code::UnsupportedFormat.error(cause, "Restore it, or plan again.")
        })
    };
    let parts = fan_out::for_each_number(count, read).await?;
    Ok(head.joined_with(parts))
}
