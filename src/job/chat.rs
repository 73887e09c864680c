//! Telling Slack or Teams. A message that cannot be sent fails nothing.

use tfrelay_core::base::ids::{RunId, StackName};

use super::{Caller, Job};
use crate::{
    aws::sns,
    error::{Error, Result},
    outcome::{Outcome, Status},
    report::chat::Message,
    request::PlanRequest,
    store::layout,
};

/// Succeeds if there is no topic.
pub async fn send(job: &Job, mut message: Message) -> Result<()> {
    let Some(topic) = &job.settings.chat_topic_arn else {
        return Ok(());
    };
    let secrets = job.log.secrets();
    message
        .lines
        .iter_mut()
        .for_each(|line| *line = secrets.mask(line));
    let sending = sns::publish_chat(&job.aws, topic, &message);
    let sent = job.budget.with_cleanup_timeout(sending).await;
    sent.inspect_err(|error| job.log.say(format!("chat was not told: {}", error.cause)))
}

pub async fn plan_ended(job: &Job, request: &PlanRequest, plan: &Outcome) {
    let is_whole = matches!(plan.status, Status::Planned | Status::NoChanges);
    if job.caller != Caller::Pipeline || !is_whole || !plan.needs_approval(request.approval) {
        return;
    }
    let title = format!(
        "{} waits for approval",
        request.source.options.stack.as_deref().unwrap_or("A plan")
    );
    let mut message = Message::of(title, &plan.run_id, Ok(plan));
    if let Some(pipeline) = &request.pipeline {
        message.links.push((
            "Approve or reject",
            crate::aws::pipeline::console_link(&job.aws, pipeline).await,
        ));
    }
    let _ = send(job, message).await;
}

/// `has_page` tells whether the run has an `apply.html`.
pub async fn apply_ended(
    job: &Job,
    run_id: &RunId,
    result: std::result::Result<&Outcome, &Error>,
    has_page: bool,
) {
    let stack = job.stack.get().map_or("a plan", StackName::as_str);
    let title = match result {
        Ok(outcome) if outcome.status == Status::NeedsApproval => {
            format!("What is left of {stack} needs a new approval")
        }
        Ok(_) => format!("Applied {stack}"),
        Err(_) => format!("The apply of {stack} failed"),
    };
    let link = if has_page {
        job.store.link(&layout::apply_page(run_id)).await
    } else {
        job.store.report_link(run_id).await
    };
    let links = vec![("Report", link)];
    let _ = send(
        job,
        Message {
            links,
            ..Message::of(title, run_id, result)
        },
    )
    .await;
}
