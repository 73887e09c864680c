//! What a stack's checks have seen, and telling people only what is new.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    aws::sns,
    commands::{Job, index},
    error::Result,
    outcome::{NONE, Outcome, Status},
    redact::Redacted,
    store::layout,
    text,
};

/// How long a check that is publishing keeps others from doing the same.
const PUBLISHING: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Condition {
    #[default]
    Clean,
    /// With the drift's fingerprint.
    Drifted(String),
    Failing,
}

#[derive(Default, Serialize, Deserialize)]
pub struct DriftRecord {
    pub checked: Timestamp,
    /// `None` if the last check failed.
    pub outcome: Option<Redacted<Outcome>>,
    pub drifted_since: Option<Timestamp>,
    scheduled_time: Option<String>,
    condition: Condition,
    /// What people were last told.
    told: Condition,
    /// The job that is publishing, and since when.
    telling: Option<(String, Timestamp)>,
}

impl DriftRecord {
    /// The answer that this firing of the schedule has already had.
    pub async fn answer_to(job: &Job, stack: &str, scheduled: Option<&str>) -> Result<Option<Outcome>> {
        // A placeholder that nothing filled in would make every firing look like the first.
        let Some(time) = scheduled.filter(|time| time.parse::<Timestamp>().is_ok()) else { return Ok(None) };
        let (checks, _) = job.store.read_unless_damaged::<Self>(&layout::drift(stack)).await?;
        Ok(checks
            .filter(|checks| checks.scheduled_time.as_deref() == Some(time) && checks.told == checks.condition)
            .and_then(|checks| checks.outcome.as_deref().cloned()))
    }
}

/// The name of the event, or `None` if nothing is new.
fn event(told: &Condition, now: &Condition) -> Option<&'static str> {
    Some(match (told, now) {
        _ if told == now => return None,
        (_, Condition::Failing) => "check_failing",
        (Condition::Failing, _) => "check_recovered",
        (_, Condition::Clean) => "drift_cleared",
        (Condition::Clean, _) => "drift_appeared",
        (Condition::Drifted(_), _) => "drift_changed",
    })
}

pub async fn update(
    job: &Job,
    stack: &str,
    result: &Result<Outcome>,
    fingerprint: &str,
    scheduled: Option<&str>,
) -> Result<()> {
    let (key, now) = (layout::drift(stack), Timestamp::now());
    let condition = match result {
        Ok(outcome) if outcome.status == Status::Drifted => Condition::Drifted(fingerprint.to_owned()),
        Ok(_) => Condition::Clean,
        Err(_) => Condition::Failing,
    };
    let topic = job.settings.topic_arn.as_ref();
    let note = |checks: &mut DriftRecord| {
        checks.drifted_since = match condition {
            Condition::Clean => None,
            Condition::Drifted(_) => checks.drifted_since.or(Some(now)),
            Condition::Failing => checks.drifted_since,
        };
        (checks.checked, checks.outcome, checks.scheduled_time) =
            (now, job.log.secrets().redact_result(result.clone()).ok(), scheduled.map(str::to_owned));
        checks.condition = condition.clone();
        if topic.is_some()
            && checks.told != condition
            && checks.telling.as_ref().is_none_or(|(_, since)| *since + PUBLISHING < now)
        {
            checks.telling = Some((job.id.clone(), now));
        }
    };
    let checks = job.store.update(&key, note).await?;

    let is_ours = checks.telling.as_ref().is_some_and(|(teller, _)| *teller == job.id);
    if let Some((topic, event)) = topic.zip(event(&checks.told, &condition)).filter(|_| is_ours) {
        let published =
            job.budget.with_cleanup_timeout(publish(job, topic, stack, event, result, checks.drifted_since)).await;
        if let Err(error) = &published {
            job.log.say(format!("the notification was not sent, and the next check tries again: {}", error.cause));
        }
        let mark_notified = |checks: &mut DriftRecord| {
            checks.telling = None;
            if published.is_ok() {
                checks.told = condition.clone();
            }
        };
        job.store.update(&key, mark_notified).await?;
    }
    let cell =
        index::cell(result, result.as_ref().ok().map(|outcome| outcome.report_url.clone()).filter(|link| link != NONE));
    index::update(job, stack, |row| (row.check, row.drifted_since) = (Some(cell.clone()), checks.drifted_since)).await
}

async fn publish(
    job: &Job,
    topic: &str,
    stack: &str,
    event: &str,
    result: &Result<Outcome>,
    since: Option<Timestamp>,
) -> Result<()> {
    let headline = match event {
        "check_failing" => format!("The drift check of {stack} is failing"),
        "check_recovered" => format!("The drift check of {stack} works again"),
        "drift_cleared" => format!("{stack} no longer drifts"),
        "drift_changed" => format!("The drift of {stack} has changed"),
        _ => format!("{stack} has drifted"),
    };
    let mut body = vec![format!("{headline}.")];
    match result {
        Err(error) => body.push(text::shorten(&job.log.secrets().mask(&error.to_string()), 8000)),
        Ok(outcome) => {
            body.push(outcome.summary.clone());
            if outcome.status == Status::Drifted {
                let changes = job.summary(&outcome.run_id).await?.changes;
                let lines = changes
                    .iter()
                    .take(50)
                    .map(|change| format!("\n  {} {}", change.action.as_str(), text::shorten(&change.address, 300)));
                let more = changes.len().checked_sub(51).map(|more| format!("\n  and {} more", more + 1));
                body.extend(
                    (!changes.is_empty()).then(|| format!("An apply would:{}", lines.chain(more).collect::<String>())),
                );
                body.extend(since.map(|since| format!("Drifting since {since:.0}.")));
            }
            body.extend((outcome.report_url != NONE).then(|| format!("Report: {}", outcome.report_url)));
        }
    }
    body.push(format!("All stacks: {}", job.store.link(layout::INDEX_PAGE).await));
    let status = result.as_ref().map_or("failed", |outcome| outcome.status.into());
    let destroys = result.as_ref().is_ok_and(|outcome| outcome.has_destroys);
    let attributes = [
        ("stack", stack.to_owned()),
        ("event", event.to_owned()),
        ("status", status.to_owned()),
        ("has_destroys", destroys.to_string()),
    ];
    let [subject, body] =
        [format!("tfrelay: {headline}"), body.join("\n\n")].map(|text| job.log.secrets().redact(text));
    sns::publish(&job.aws, topic, &subject, &body, &attributes).await
}
