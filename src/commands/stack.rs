//! Each stack's last apply, kept for drift checks.

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Job, index, journal::Journal, manifest::Manifest};
use crate::{
    error::{Code, Error, Result},
    outcome::{Outcome, Status},
    request::items,
    store::{Body, layout},
    text,
};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StackRecord {
    pub run_id: String,
    pub started: Timestamp,
    /// `applied`, `needs_approval` or a failure's code. `None` until the apply ends.
    pub ending: Option<String>,
    pub targeted: bool,
    pub destroyed: bool,
    pub units: Vec<String>,
    /// The plan changed nothing, so its apply only wrote this record.
    #[serde(default)]
    no_changes: bool,
    /// With `no_changes`, the last run that did start Terraform.
    changed_by: Option<String>,
}

impl StackRecord {
    fn starting(manifest: &Manifest) -> Self {
        Self {
            run_id: manifest.run_id.clone(),
            started: Timestamp::now(),
            targeted: !items(&manifest.request.targets).is_empty(),
            units: manifest.units.iter().map(|unit| unit.name.clone()).collect(),
            ..Self::default()
        }
    }

    /// The last run whose apply started Terraform.
    pub fn last_changing_run(&self) -> Option<&String> {
        if self.no_changes { self.changed_by.as_ref() } else { Some(&self.run_id) }
    }

    /// The key of this run's bundle.
    pub fn source(&self, stack: &str) -> String {
        if self.no_changes { layout::unchanged_stack_source(stack) } else { layout::stack_source(stack) }
    }

    pub async fn read(job: &Job, stack: &str) -> Result<Option<Self>> {
        job.store.read(&layout::stack(stack)).await
    }

    pub async fn is_being_applied(&self, job: &Job) -> Result<bool> {
        Ok(self.ending.is_none()
            && job.store.read(&layout::journal(&self.run_id)).await?.as_ref().is_some_and(Journal::is_under_way))
    }

    /// Why the last apply did not cover the whole source, if it did not.
    pub fn shortfall(&self) -> Option<String> {
        match self.ending.as_deref() {
            Some("applied") => self.targeted.then(|| "used targets".to_owned()),
            Some(ending) => Some(format!("ended as {ending}")),
            None => Some("was interrupted".to_owned()),
        }
    }
}

/// Before anything changes, so that a check never compares with the wrong source unawares.
pub async fn record_start(job: &Job, manifest: &Manifest, bundle: &Path) -> Result<()> {
    let Some(stack) = &manifest.request.stack else { return Ok(()) };
    job.store.put(&layout::stack_source(stack), Body::File(bundle)).await?;
    job.store.write(&layout::stack(stack), &StackRecord::starting(manifest)).await
}

/// No Terraform reads the state for such a plan, so the stack's last apply tells whether it is stale.
pub async fn record_no_changes(job: &Job, manifest: &Manifest, bundle: &Path) -> Result<()> {
    let Some(stack) = &manifest.request.stack else { return Ok(()) };
    let (key, planned) = (layout::stack(stack), manifest.started.unwrap_or(manifest.created));
    loop {
        let (last, version) = job.store.read_versioned::<StackRecord>(&key).await?.unzip();
        let changed_by = last.as_ref().and_then(StackRecord::last_changing_run).cloned();
        if let Some(run_id) = &changed_by
            && let Some(journal) = job.store.read::<Journal>(&layout::journal(run_id)).await?
            && (journal.updated > planned || journal.is_under_way())
        {
            return Err(stale_plan(&format!("run {run_id} has changed {stack}"), planned));
        }
        let record = StackRecord { no_changes: true, changed_by, ..StackRecord::starting(manifest) };
        job.store.put(&record.source(stack), Body::File(bundle)).await?;
        if job.store.swap(&key, &record, version.as_deref()).await?.is_some() {
            return Ok(());
        }
    }
}

pub fn stale_plan(what_changed: &str, planned: Timestamp) -> Error {
    Code::StalePlan.error(
        format!("{what_changed} since the plan was made at {planned:.0}, so nothing was applied"),
        "Plan and approve again. In a pipeline, release the change again.",
    )
}

pub async fn record_end(job: &Job, manifest: &Manifest, result: &Result<Outcome>) -> Result<()> {
    let Some(stack) = &manifest.request.stack else { return Ok(()) };
    let (key, link) = (layout::stack(stack), job.store.link(&layout::report(&manifest.run_id, "report.html")).await);
    let cell = index::cell(result, Some(link));
    let record = async {
        let found =
            job.store.read_versioned::<StackRecord>(&key).await?.filter(|(record, _)| record.run_id == manifest.run_id);
        let Some((record, version)) = found else { return Ok(()) };
        let is_applied = result.as_ref().is_ok_and(|outcome| outcome.status == Status::Applied);
        let destroyed = is_applied && manifest.request.destroys() && !record.targeted;
        // If a later apply has begun since, the record is that one's.
        job.store
            .swap(&key, &StackRecord { ending: Some(cell.status.clone()), destroyed, ..record }, Some(&version))
            .await
            .map(drop)
    };
    tokio::try_join!(record, index::update(job, stack, |row| row.apply = Some(cell.clone()))).map(drop)
}

pub async fn names(job: &Job) -> Result<Vec<String>> {
    let name = |key: &String| Some(key.strip_prefix(layout::STACKS)?.strip_suffix("/stack.json")?.to_owned());
    Ok(job.store.list(layout::STACKS).await?.iter().filter_map(name).collect())
}

/// For a stack with no record.
pub async fn unknown(job: &Job, stack: &str) -> Error {
    let known = match names(job).await {
        Ok(known) => known,
        Err(error) => return error,
    };
    let fix = "Apply it first with that stack name, or give a source.";
    if known.is_empty() {
        return Code::NeverApplied.error(format!("the stack `{stack}` has never been applied, nor has any other"), fix);
    }
    Code::UnknownStack.error(
        format!("the stack `{stack}` has never been applied; the known stacks are {}", text::list(known, 100)),
        format!("Correct the name. If it is right: {fix}"),
    )
}
