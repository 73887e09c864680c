//! Handing an apply to CodeBuild, and taking it back.

use std::time::Duration;

use super::{Build, Caller, Invocation, approval::ApprovedPlan, ending::Ending, machine::Context};
use crate::{
    base::{
        error::{Code, Error, Result},
        text,
        warning::WarningCode,
    },
    change::{ResourceChange, warnings::is_slow},
    request::Runner,
    run::journal::{Handover, Journal},
};

/// CodeBuild remembers an idempotency token for five minutes.
const TOKEN_LASTS: Duration = Duration::from_secs(240);

/// Returns what to answer if a build has ended with work left.
pub fn note_claim(
    journal: &mut Journal,
    build_ended: Option<String>,
    invocation: &Invocation,
) -> Option<Error> {
    // The function may have died before it recorded which build it started.
    if let Some(handover) = journal
        .handover
        .as_mut()
        .filter(|handover| handover.build_id.is_none())
    {
        handover.build_id = invocation.build_id.clone();
    }
    let ended = build_ended?;
    journal.handover = None;
    let said = journal
        .retryable_error
        .as_ref()
        .map(|error| format!("It said: {}", error.cause));
    let cause = format!("{ended} before the apply was complete");
    Some(
        Code::CodebuildFailed
            .error(cause, "Read that build's log.")
            .noting(said),
    )
}

pub fn is_due(journal: &Journal, approved: &ApprovedPlan, invocation: &Invocation) -> bool {
    match invocation.request.runner {
        _ if matches!(invocation.caller, Caller::Build | Caller::Worker) => false,
        _ if journal.handover.is_some() => true,
        Runner::Lambda => false,
        Runner::Codebuild => true,
        Runner::Auto => {
            let is_slow = slow_changes(approved).next().is_some();
            invocation.has_codebuild_project && (is_slow || had_long_plan(approved))
        }
    }
}

/// An apply plans again after a drain, and that plan would not fit in one invocation either.
fn had_long_plan(approved: &ApprovedPlan) -> bool {
    let manifest = &approved.manifest;
    let notes = manifest.units.iter().flat_map(|unit| &unit.notes);
    let of_units = notes.flat_map(|notes| &notes.warnings);
    let mut warnings = manifest.warnings.iter().chain(of_units);
    warnings.any(|warning| warning.code == WarningCode::LongPlan)
}

fn slow_changes(approved: &ApprovedPlan) -> impl Iterator<Item = &ResourceChange> {
    approved
        .plans
        .iter()
        .flat_map(|plan| &plan.changes)
        .filter(|change| is_slow(change))
}

/// For an apply that is about to begin here. A create that Lambda's deadline cancels can leave an orphan.
pub fn slow_create_refusal(approved: &ApprovedPlan, invocation: &Invocation) -> Option<Error> {
    let is_chosen = invocation.request.runner == Runner::Lambda;
    let creates = slow_changes(approved).filter(|change| change.action.creates());
    let addresses: Vec<_> = creates.map(|change| &change.address).collect();
    (invocation.caller.is_lambda() && !is_chosen && !addresses.is_empty()).then(|| {
        Code::InvalidSettings.error(
            format!("creating {} can outlast an invocation, and there is no CodeBuild project", text::list(addresses, 10)),
            r#"Set TFRELAY_CODEBUILD_PROJECT, as the runner module does unless `codebuild` is null. To try it in Lambda all the same, give "runner": "lambda"."#,
        )
    })
}

/// Returns the token to start the build with.
pub fn begin(journal: &mut Journal, cx: &Context<'_>) -> Result<String> {
    let earlier = journal
        .handover
        .take()
        .filter(|earlier| cx.now < earlier.at + TOKEN_LASTS);
    if !cx.invocation.has_codebuild_project {
        return Err(Code::InvalidSettings.error(
            "runner is codebuild, and no project is set",
            "Set TFRELAY_CODEBUILD_PROJECT, as the runner module's `codebuild` input does.",
        ));
    }
    let handover = earlier.unwrap_or_else(|| Handover {
        request: cx.invocation.request.clone(),
        token: cx.invocation.id.clone(),
        at: cx.now,
        build_id: None,
        timeout_minutes: None,
    });
    Ok(journal.handover.insert(handover).token.clone())
}

/// After a failure, a build that started all the same finds nothing handed to it.
pub fn note_start(journal: &mut Journal, started: Result<Build>, cx: &Context<'_>) -> Ending {
    let handover = journal.handover.take();
    match started {
        Ok(Build {
            id,
            timeout_minutes,
        }) => {
            let answer = cx.in_progress(&format!("Handed to CodeBuild, as {id}."));
            journal.handover = handover.map(|handover| Handover {
                build_id: Some(id),
                timeout_minutes,
                ..handover
            });
            Ending::Answered(answer.outcome)
        }
        Err(error) => Ending::Retryable(error),
    }
}
