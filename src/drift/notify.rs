//! Telling people of a change in a stack's drift.

use jiff::Timestamp;
use tfrelay_core::base::ids::{RunId, StackName};

use crate::{
    aws::sns,
    error::Result,
    job::{Job, chat},
    outcome::{NONE, Outcome, Status},
    report::{chat::Message, summary::Summary},
    store::layout,
    text,
};

/// A failure means that the next check should try again. Email is not repeated for the sake of chat.
pub async fn publish(
    job: &Job,
    stack: &StackName,
    event: &str,
    result: &Result<Outcome>,
    since: Option<Timestamp>,
) -> Result<()> {
    let Some(topic) = &job.settings.topic_arn else {
        return to_chat(job, stack, event, result).await;
    };
    job.budget
        .with_cleanup_timeout(to_topic(job, topic, stack, event, result, since))
        .await?;
    to_chat(job, stack, event, result).await.or(Ok(()))
}

fn headline(stack: &StackName, event: &str) -> String {
    match event {
        "check_failing" => format!("The drift check of {stack} is failing"),
        "check_recovered" => format!("The drift check of {stack} works again"),
        "drift_cleared" => format!("{stack} no longer drifts"),
        "drift_changed" => format!("The drift of {stack} has changed"),
        _ => format!("{stack} has drifted"),
    }
}

async fn to_chat(
    job: &Job,
    stack: &StackName,
    event: &str,
    result: &Result<Outcome>,
) -> Result<()> {
    if job.settings.chat_topic_arn.is_none() {
        return Ok(());
    }
    let run_id = result
        .as_ref()
        .ok()
        .map(|outcome| &outcome.run_id)
        .filter(|run_id| *run_id != NONE);
    let mut message = Message::of(
        headline(stack, event),
        run_id.map_or(&job.id, RunId::as_str),
        result.as_ref(),
    );
    if let Some(run_id) = run_id.filter(|_| {
        result
            .as_ref()
            .is_ok_and(|outcome| outcome.status == Status::Drifted)
    }) {
        let drift = job.summary(run_id).await?.drift;
        message.lines.extend(
            drift
                .iter()
                .take(5)
                .map(|entry| format!("{}: {}", entry.address, entry.changed_by)),
        );
    }
    message
        .links
        .push(("All stacks", job.store.link(layout::INDEX_PAGE).await));
    chat::send(job, message).await
}

async fn to_topic(
    job: &Job,
    topic: &str,
    stack: &StackName,
    event: &str,
    result: &Result<Outcome>,
    since: Option<Timestamp>,
) -> Result<()> {
    let headline = headline(stack, event);
    let mut body = vec![format!("{headline}.")];
    match result {
        Err(error) => body.push(text::shorten(
            &job.log.secrets().mask(&error.to_string()),
            8000,
        )),
        Ok(outcome) => {
            body.push(outcome.summary.clone());
            if outcome.status == Status::Drifted {
                let Summary {
                    changes, access, ..
                } = job.summary(&outcome.run_id).await?;
                let allowed = access
                    .iter()
                    .take(20)
                    .map(|entry| format!("\n  {}", text::shorten(&entry.line(true), 500)));
                body.extend(
                    (!access.is_empty())
                        .then(|| format!("Access has changed:{}", allowed.collect::<String>())),
                );
                let lines = changes.iter().take(50).map(|change| {
                    format!(
                        "\n  {} {}",
                        change.action.as_str(),
                        text::shorten(&change.address, 300)
                    )
                });
                let more = changes
                    .len()
                    .checked_sub(51)
                    .map(|more| format!("\n  and {} more", more + 1));
                body.extend(
                    (!changes.is_empty()).then(|| {
                        format!("An apply would:{}", lines.chain(more).collect::<String>())
                    }),
                );
                body.extend(since.map(|since| format!("Drifting since {since:.0}.")));
            }
            body.extend(
                (outcome.report_url != NONE).then(|| format!("Report: {}", outcome.report_url)),
            );
        }
    }
    body.push(format!(
        "All stacks: {}",
        job.store.link(layout::INDEX_PAGE).await
    ));
    let status = result
        .as_ref()
        .map_or("failed", |outcome| outcome.status.into());
    let destroys = result.as_ref().is_ok_and(|outcome| outcome.has_destroys);
    let attributes = [
        ("stack", stack.to_string()),
        ("event", event.to_owned()),
        ("status", status.to_owned()),
        ("has_destroys", destroys.to_string()),
    ];
    let [subject, body] = [format!("tfrelay: {headline}"), body.join("\n\n")]
        .map(|text| job.log.secrets().redact(text));
    sns::publish(&job.aws, topic, &subject, &body, &attributes).await
}
