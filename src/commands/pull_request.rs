//! `preview_pull_request`: asks the forge, has the preview function plan, and comments.
//!
//! So the function that runs a pull request's code needs neither the forge's token nor any right in CodePipeline,
//! and its death still reaches the pull request.

use tfrelay_core::base::ids::RunId;

use super::{
    comment::{Subject, in_progress_if_rate_limited},
    preview::{new_preview_id, pages_of_failure, preview_id},
};
use crate::{
    aws::function,
    checkout::source::Source,
    error::{Code, Error, Result},
    forge::State,
    job::{Job, JobInput},
    outcome::{NONE, Outcome, Status},
    report::{comment::Label, summary::Summary},
    request::{Command, Request},
    store::layout::{self, FunctionKind},
    text,
};

pub(super) async fn preview_and_comment(job: &Job, input: &JobInput) -> Result<Outcome> {
    let run_id = input.run_id.as_deref().map_or_else(new_preview_id, preview_id);
    in_progress_if_rate_limited(&run_id, run(job, input, &run_id).await)
}

async fn run(job: &Job, input: &JobInput, run_id: &RunId) -> Result<Outcome> {
    let subject = Subject::find(job, input.request.pull_request, input.revision.as_deref()).await?;
    let (label, key) = (Label::new(input.request.label(), None), layout::summary(run_id));
    let summary = async {
        if subject.pull_request.is_from_fork && !job.settings.allows_forks {
            return Err(Code::ForkRefused.error(
                "the pull request comes from a fork, so none of its code was run",
                "Have someone with write access push the commit to a branch of this repository.",
            ));
        }
        // It is there if an earlier invocation had no time left to comment.
        if let Some(summary) = job.store.read::<Summary>(&key).await? {
            return Ok(Some(summary));
        }
        match subject.set_status(&label, State::Pending, "Planning.".into(), None).await {
            Err(error) if error.code == Code::RateLimited => return Err(error),
            // The last status meets the same refusal, and that is reported after the comment.
            Ok(_) | Err(_) => {}
        }
        let Some(ended) = job.budget.shutdown.stop.run_until_cancelled(invoke_preview(job, input, run_id)).await else {
            return Ok(None);
        };
        match (job.store.read(&key).await?, ended) {
            (Some(summary), _) => Ok(Some(summary)),
            (None, Ok(Status::InProgress)) => Ok(None),
            (None, Ok(_)) => job.summary(run_id).await.map(Some),
            (None, Err(error)) => Err(error),
        }
    };
    match summary.await {
        Ok(Some(summary)) => {
            let posted = subject.post(&label, run_id, &summary, true).await?;
            failure_of(&summary).map_or(Ok(posted), Err)
        }
        Ok(None) => Ok(Outcome::in_progress(run_id, "The preview goes on.")),
        Err(error) if error.code == Code::RateLimited => Err(error),
        Err(error) => {
            let summary = pages_of_failure(job, input, run_id, error.clone(), NONE)?.summary;
            subject.post(&label, run_id, &summary, false).await.and(Err(error))
        }
    }
}

async fn invoke_preview(job: &Job, input: &JobInput, run_id: &RunId) -> Result<Status> {
    let name = job.settings.preview_function.as_deref().ok_or_else(|| {
        Code::InvalidSettings.error("TFRELAY_PREVIEW_FUNCTION is not set", "Set it to the function that previews.")
    })?;
    let request = Request {
        command: Some(Command::Preview),
        source: Some(Source::required(job, input)?.upload(job, FunctionKind::Preview).await?),
        commit: input.revision.clone(),
        run_id: Some(run_id.to_owned()),
        pull_request: None,
        ..input.request.clone()
    };
    let tenant = format!("pull-request-{}", input.request.pull_request.unwrap_or_default());
    match function::invoke(&job.aws, name, Some(&tenant), &request.to_json().into(), &job.log).await {
        Ok(answer) => Ok(answer.outcome.status),
        Err(error) if error.code == Code::Killed => Err(Code::Killed.error(
            format!("the preview ended without answering: {}", error.cause),
            "If memory ran out, give the runner more. Then push again, or retry the action.",
        )),
        Err(error) => Err(error),
    }
}

fn failure_of(summary: &Summary) -> Option<Error> {
    let refusal = summary.refusal.as_ref().map(|cause| (Code::NotAppliable, cause));
    let (code, cause) = summary.failure().map(|failure| (failure.code, &failure.cause)).or(refusal)?;
    Some(code.error(text::shorten(&text::printable(cause), 2000), "See the comment on the pull request."))
}
