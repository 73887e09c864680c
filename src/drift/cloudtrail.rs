//! Asking CloudTrail who changed each drifted resource. Whatever goes wrong here only shows in the report.

use std::time::Duration;

use jiff::Timestamp;
use tfrelay_core::{
    plan::Review, run::manifest::Manifest, stack::record::StackRecord, unit::PlannedUnit,
};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{
    aws::cloudtrail,
    change::{
        ResourceChange,
        changed_by::{self, Lookup},
    },
    checkout::Checkout,
    engine::environment,
    error::{Code, Result},
    job::Job,
    records::journal,
};

const LONGEST: Duration = Duration::from_secs(20);
/// CloudTrail allows an account two calls a second.
const BETWEEN_CALLS: Duration = Duration::from_millis(550);
/// Every refresh leaves events that only read, and those cannot be filtered out.
const MOST_PAGES: usize = 4;

struct Asker<'a> {
    checkout: &'a Checkout,
    manifest: &'a Manifest,
    since: Option<Timestamp>,
    next_call: Instant,
}

pub async fn find_who_changed(
    job: &Job,
    checkout: &Checkout,
    review: &mut Review,
    record: Option<&StackRecord>,
) {
    let Review {
        manifest, plans, ..
    } = review;
    if plans.iter().all(|plan| plan.drift.is_empty()) {
        return;
    }
    let mut asker = Asker {
        checkout,
        manifest,
        since: last_change(job, record).await,
        next_call: Instant::now(),
    };
    let (deadline, mut obstacle) = (Instant::now() + LONGEST, None);
    for (unit, plan) in manifest.units.iter().zip(plans) {
        for drift in &plan.drift {
            let mut said = None;
            if obstacle.is_none() {
                match job
                    .budget
                    .shutdown
                    .drain
                    .run_until_cancelled(timeout_at(deadline, asker.about(unit, drift)))
                    .await
                {
                    Some(Ok(Ok(found))) => said = Some(found),
                    Some(Ok(Err(error))) => {
                        job.log.say(&error.cause);
                        let is_denied = error.code == Code::AccessDenied;
                        obstacle = Some(if is_denied {
                            "the role may not call cloudtrail:LookupEvents"
                        } else {
                            "a call failed, and the log says how"
                        });
                    }
                    Some(Err(_)) | None => obstacle = Some("the time for that ran out"),
                }
            }
            plan.changed_by.extend(
                said.or(obstacle.map(not_asked))
                    .map(|said| (drift.address.clone(), said)),
            );
        }
    }
}

fn not_asked(why: &str) -> String {
    format!("CloudTrail was not searched: {why}")
}

/// When the stack's own last changes ended, which are no drift.
async fn last_change(job: &Job, record: Option<&StackRecord>) -> Option<Timestamp> {
    let journal = journal::read(job, &record?.last_changing_run()?.run_id).await;
    journal.ok().flatten().map(|journal| journal.updated)
}

impl Asker<'_> {
    async fn about(&mut self, unit: &PlannedUnit, drift: &ResourceChange) -> Result<String> {
        let lookup = match Lookup::of(drift, self.manifest.identity_of(&unit.spec)?.account()) {
            Ok(lookup) => lookup,
            Err(why) => return Ok(not_asked(why)),
        };
        let cx = self.checkout.context_of(&unit.spec).await?;
        let aws = cx
            .aws
            .aimed_at(
                lookup
                    .region
                    .or(environment::region(&cx.env).await.as_deref()),
                None,
            )
            .await;
        // CloudTrail keeps 90 days.
        let start = self
            .since
            .map(|since| since.max(Timestamp::now() - Duration::from_hours(89 * 24)));
        let mut is_whole = true;
        for name in lookup.names {
            let mut page = None;
            for _ in 0..MOST_PAGES {
                sleep_until(self.next_call).await;
                let (events, next) = cloudtrail::events(&aws, name, start, page).await?;
                self.next_call = Instant::now() + BETWEEN_CALLS;
                if let Some(found) = events
                    .iter()
                    .find_map(|event| changed_by::describe(event, self.since))
                {
                    return Ok(found);
                }
                page = next;
                if page.is_none() {
                    break;
                }
            }
            is_whole &= page.is_none();
        }
        Ok(match is_whole {
            true => "CloudTrail has no change of it; an event can take 15 minutes to appear".into(),
            false => format!(
                "its last {} events in CloudTrail only read it, and older ones were not searched",
                MOST_PAGES * 50
            ),
        })
    }
}
