//! Handing a whole apply to CodeBuild, before it starts.

use std::time::Duration;

use jiff::Timestamp;

use super::Applying;
use crate::{
    aws,
    change::warnings::is_slow,
    commands::{
        Caller, Job,
        journal::{Handover, Journal, Phase},
    },
    error::{Code, Result},
    outcome::{Outcome, Status},
    report::summary::Summary,
    request::{Request, Runner},
    store::layout,
};

/// CodeBuild remembers an idempotency token for five minutes.
const TOKEN_LASTS: Duration = Duration::from_secs(240);
/// What a build's timeout may have lost before tfrelay starts in it.
const BUILD_SET_UP: Duration = Duration::from_secs(300);

impl Applying<'_> {
    pub(super) async fn hand_over_if_due(&self, request: &Request, summary: &Summary) -> Result<Option<Outcome>> {
        let (earlier, has_started) = self.keeper.read(|journal| (journal.handover.clone(), journal.has_started()));
        let project = self.job.settings.codebuild_project.as_ref();
        let is_due = match request.runner.unwrap_or_default() {
            _ if self.job.caller == Caller::Build || has_started => false,
            _ if earlier.is_some() => true,
            Runner::Lambda => false,
            Runner::Codebuild => true,
            Runner::Auto => project.is_some() && self.approved.plans.iter().flat_map(|plan| &plan.changes).any(is_slow),
        };
        if !is_due {
            return Ok(None);
        }
        let project = project.ok_or_else(|| {
            Code::InvalidSettings.error(
                "runner is codebuild, and no project is set",
                "Set TFRELAY_CODEBUILD_PROJECT, as the runner module's `codebuild` input does.",
            )
        })?;
        let handover = earlier.unwrap_or_else(|| Handover {
            request: request.clone(),
            token: crate::commands::new_id(),
            at: Timestamp::now(),
            build_id: None,
            timeout_minutes: None,
        });
        if handover.at + TOKEN_LASTS < Timestamp::now() {
            return Err(Code::CodebuildFailed
                .error("the function died while it started the build, and no build took the apply up", "Plan again."));
        }
        // On record first, so that whoever follows a crash here repeats the same token.
        self.keeper.edit(|journal| journal.handover = Some(handover.clone()));
        self.keeper.write().await?;
        let started = aws::codebuild::start(&self.job.aws, project, &summary.outcome.run_id, &handover.token).await;
        self.keeper.edit(|journal| {
            journal.handover = started.as_ref().ok().map(|build| Handover {
                build_id: Some(build.id.clone()),
                timeout_minutes: build.timeout_minutes,
                ..handover
            })
        });
        Ok(Some(summary.outcome.with(Status::InProgress, &format!("Handed to CodeBuild, as {}.", started?.id))))
    }
}

/// What a build is to do, and how long it has. It is told nothing but the run's id, so starting a build approves nothing.
pub async fn handed_over_request(job: &Job, run_id: &str) -> Result<(Request, Option<Duration>)> {
    loop {
        let Some(Journal { handover: Some(handover), phase, .. }) = job.store.read(&layout::journal(run_id)).await?
        else {
            return Err(Code::NotAppliable.error(
                format!("run {run_id} was not handed to CodeBuild"),
                r#"Apply it through the apply function, with "runner": "codebuild"."#,
            ));
        };
        // The build can start before the function has put CodeBuild's answer on record.
        let is_coming = handover.build_id.is_none() && matches!(phase, Phase::Running(owner) if owner.may_be_alive());
        if !is_coming || !job.budget.pause(Duration::from_millis(250)).await {
            let timeout = handover.timeout_minutes.map(|minutes| Duration::from_mins(minutes.into()));
            return Ok((handover.request, timeout.map(|timeout| timeout - BUILD_SET_UP.min(timeout / 2))));
        }
    }
}
