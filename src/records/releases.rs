//! Telling a plan of an earlier release from one that only says so.
//!
//! The side that applies notes in the store when it first runs as this release. No plan can write there, or set the
//! time that the store gives its bundle.

use jiff::Timestamp;
use tfrelay_core::{base::RELEASE, run::manifest::Manifest};

use crate::{
    error::Result,
    job::Job,
    store::{Body, Condition, layout},
};

/// When this release first ran on the side that applies, by the store's clock.
pub async fn note_deployed(job: &Job) -> Result<Option<Timestamp>> {
    let key = layout::release(RELEASE);
    if let Some(noted) = job.store.modified(&key).await? {
        return Ok(Some(noted));
    }
    job.store
        .try_put(
            &key,
            Body::Bytes(b"Only the time of this object counts.\n"),
            Condition::Absent,
        )
        .await?;
    job.store.modified(&key).await
}

pub async fn is_of_earlier_one(job: &Job, manifest: &Manifest) -> Result<bool> {
    let deployed = note_deployed(job).await;
    if manifest.made_by.as_deref() == Some(RELEASE) {
        return Ok(false);
    }
    let stored = job
        .store
        .modified(&layout::bundle(&manifest.run_id))
        .await?;
    Ok(stored
        .zip(deployed?)
        .is_some_and(|(stored, deployed)| stored <= deployed))
}
