//! Reading the record of a stack's last apply.

use jiff::Timestamp;
use tfrelay_core::{
    apply::StoredStack,
    base::ids::{RunId, StackName},
    stack::record::StackRecord,
};

use super::journal;
use crate::{
    error::{Code, Error, Result},
    job::Job,
    store::layout,
    text,
};

pub struct LastApply {
    pub record: StackRecord,
    pub is_under_way: bool,
}

/// While the record has no ending, the run's journal says where it stands.
pub async fn last_apply(job: &Job, stack: &StackName) -> Result<Option<LastApply>> {
    let Some(record) = job.store.read::<StackRecord>(&layout::stack(stack)).await? else {
        return Ok(None);
    };
    if record.ending.is_some() {
        return Ok(Some(LastApply {
            record,
            is_under_way: false,
        }));
    }
    let journal = journal::read(job, &record.run_id)
        .await?
        .unwrap_or_default();
    Ok(Some(LastApply {
        is_under_way: journal.is_under_way(Timestamp::now()),
        record: record.completed_from(&journal),
    }))
}

/// For the apply of `run_id`, which damage to an earlier run's documents does not stop.
pub async fn read_to_replace(job: &Job, stack: &StackName, run_id: &RunId) -> Result<StoredStack> {
    let (record, version) = job
        .store
        .read_unless_damaged::<StackRecord>(&layout::stack(stack))
        .await?;
    let other_journal = match record.as_ref().and_then(StackRecord::last_changing_run) {
        Some(last) if last.run_id != *run_id => {
            journal::read_unless_damaged(job, &last.run_id).await?
        }
        _ => None,
    };
    let other_journal = journal::with_batches(job, other_journal)
        .await?
        .map(Box::new);
    Ok(StoredStack {
        record,
        version,
        other_journal,
    })
}

pub async fn names(job: &Job) -> Result<Vec<String>> {
    let name = |key: &String| {
        Some(
            key.strip_prefix(layout::STACKS)?
                .strip_suffix("/stack.json")?
                .to_owned(),
        )
    };
    Ok(job
        .store
        .list(layout::STACKS)
        .await?
        .iter()
        .filter_map(name)
        .collect())
}

/// For a stack with no record.
pub async fn unknown(job: &Job, stack: &StackName) -> Error {
    let known = match names(job).await {
        Ok(known) => known,
        Err(error) => return error,
    };
    let fix = "Apply it first with that stack name, or give a source.";
    if known.is_empty() {
        return Code::NeverApplied.error(
            format!("the stack `{stack}` has never been applied, nor has any other"),
            fix,
        );
    }
    Code::UnknownStack.error(
        format!(
            "the stack `{stack}` has never been applied; the known stacks are {}",
            text::list(known, 100)
        ),
        format!("Correct the name. If it is right: {fix}"),
    )
}
