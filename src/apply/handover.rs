//! What a CodeBuild build is to do.

use std::time::Duration;

use jiff::Timestamp;
use tfrelay_core::{apply::not_handed_over, base::ids::RunId};

use crate::{error::Result, job::Job, records::journal, request::ApplyRequest, store::layout};

/// What a build's timeout may have lost before tfrelay starts in it.
const BUILD_SET_UP: Duration = Duration::from_secs(300);

/// The request, and how long the build has. It is told nothing but the run's id, so starting a build approves nothing.
pub async fn handed_over_request(
    job: &Job,
    run_id: &RunId,
) -> Result<(ApplyRequest, Option<Duration>)> {
    loop {
        let (journal, _) = journal::read_at(job, &layout::journal(run_id))
            .await?
            .unwrap_or_default();
        let handover = journal
            .handover
            .as_ref()
            .ok_or_else(|| not_handed_over(run_id))?;
        // The build can start before the function has put CodeBuild's answer on record.
        let is_coming = handover.build_id.is_none() && journal.is_being_applied(Timestamp::now());
        if !is_coming || !job.budget.pause(Duration::from_millis(250)).await {
            let timeout = handover
                .timeout_minutes
                .map(|minutes| Duration::from_mins(minutes.into()));
            return Ok((
                handover.request.clone(),
                timeout.map(|timeout| timeout - BUILD_SET_UP.min(timeout / 2)),
            ));
        }
    }
}
