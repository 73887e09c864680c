//! From what became of each unit to the apply's answer, and putting that on record.

use super::{Applying, approved::Approved, unit::what_is_left};
use crate::{
    commands::{
        Answer, Caller, Job,
        journal::{Journal, Phase, UnitState},
        keeper::Keeper,
        plan::{self, Purpose, RunIdentity},
        stack,
    },
    error::{Code, Error, Result},
    outcome::{Outcome, Status},
    report::summary::Summary,
    store::{Body, layout},
    text,
};

/// Every unit has had its turn, and only the answer is missing.
pub fn only_needs_closing(journal: &Journal) -> bool {
    journal.units.values().all(|unit| unit.state == UnitState::Applied)
        || journal.units.values().any(|unit| matches!(unit.state, UnitState::Failed(_)))
}

impl Applying<'_> {
    pub(super) async fn conclude(&self, summary: &Summary, advanced: bool) -> Result<Outcome> {
        let journal = self.keeper.read(Journal::clone);
        let states = || journal.units.values().map(|unit| &unit.state);
        if states().any(|state| *state == UnitState::Stopped) {
            let line = "Terraform had to be stopped. The next invocation frees its lock and names what it left.";
            return Ok(summary.outcome.with(Status::InProgress, line));
        }
        let failures: Vec<&Error> = states()
            .filter_map(|state| if let UnitState::Failed(error) = state { Some(error) } else { None })
            .collect();
        let is_cut_short = self.job.budget.is_draining()
            && states().any(|state| !matches!(state, UnitState::Applied | UnitState::Failed(_)));
        let was_killed = failures.iter().any(|error| error.code == Code::Interrupted);

        if is_cut_short && !was_killed && (journal.has_started() || failures.is_empty()) {
            if advanced || journal.pauses == 0 || self.job.caller == Caller::CommandLine {
                self.keeper.edit(|journal| journal.pauses += 1);
                return Ok(summary.outcome.with(
                    Status::InProgress,
                    &format!("Paused in good order, with {} finished.", text::count(journal.finished_steps(), "step")),
                ));
            }
            if failures.is_empty() {
                return Err(Code::NoProgress.error(
                    format!("a whole invocation finished no step.{}", fates(&journal)),
                    r#"What finished is in the state. Plan again, and apply with "runner": "codebuild" or a longer timeout."#,
                ));
            }
        }
        if let Some(first) = failures.first() {
            let causes: Vec<&str> = failures.iter().map(|error| error.cause.as_str()).collect();
            return Err(first.code.error(causes.join("\n") + &fates(&journal), &first.fix));
        }
        let objections: Vec<&String> =
            states().flat_map(|state| if let UnitState::Unapproved(why) = state { &why[..] } else { &[] }).collect();
        if let Some(first) = objections.first() {
            return self.plan_for_approval(&journal, first, &objections).await;
        }
        let steps = |action: &str| {
            journal.units.values().flat_map(|unit| unit.finished()).filter(|step| step.action == action).count()
        };
        let Outcome { add, change, destroy, .. } = summary.outcome;
        // A deferred unit may do more or less than its preview showed.
        let is_exact = self.approved.manifest.units.iter().all(|unit| !unit.is_deferred());
        let (add, change, destroy) =
            if is_exact { (add, change, destroy) } else { (steps("create"), steps("update"), steps("delete")) };
        let line = format!("Applied: {destroy} destroyed, {add} added, {change} changed.");
        Ok(Outcome { add, change, destroy, has_destroys: destroy > 0, ..summary.outcome.with(Status::Applied, &line) })
    }

    async fn plan_for_approval(&self, journal: &Journal, first: &str, objections: &[&String]) -> Result<Outcome> {
        let Approved { checkout, manifest, .. } = self.approved;
        // The plan's own role is kept on record, since drift checks use it.
        let request = crate::request::Request {
            role_arn: manifest.request.role_arn.clone(),
            ..what_is_left(&checkout.cx.request, journal, None)
        };
        let run_id = crate::commands::new_id();
        let identity =
            RunIdentity { run_id: &run_id, from_pipeline: manifest.from_pipeline, revision: manifest.revision.clone() };
        checkout.forget_plans()?;
        let planned = async {
            plan::plan_checkout(self.context, checkout, &request, identity, None, Purpose::Approval)
                .await?
                .publish(self.context, checkout)
                .await
        };
        match Box::pin(planned).await {
            Ok(next) => Ok(next.with(
                Status::NeedsApproval,
                &format!("What is left was not approved: {}. It needs: {}", text::shorten(first, 160), next.summary),
            )),
            Err(error) => Err(Code::NeedsApproval.error(
                format!(
                    "what is left was not approved: {}.{}\nIts new plan failed: {}",
                    text::list(objections, 10),
                    fates(journal),
                    error.cause
                ),
                "What finished is in the state. Plan and approve again.",
            )),
        }
    }
}

fn fates(journal: &Journal) -> String {
    let fates = journal.units.iter().map(|(name, unit)| format!("{name} {}", unit.state.word()));
    if journal.units.len() > 1 { format!("\nUnits: {}.", text::list(fates, 60)) } else { String::new() }
}

/// What became of each unit, and why.
pub fn details(job: &Job, journal: &Journal) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, unit) in &journal.units {
        lines.extend((journal.units.len() > 1).then(|| format!("{name}: {}", unit.state.word())));
        if let UnitState::Unapproved(objections) = &unit.state {
            lines.extend(objections.iter().take(100).map(|line| job.log.secrets().mask(line)));
        }
    }
    lines
}

pub async fn record(job: &Job, approved: &Approved, keeper: Keeper, result: Result<Outcome>) -> Result<Answer> {
    let journal = keeper.read(Journal::clone);
    let mut phase = Phase::after(&result);
    // A refusal before anything started settles nothing: the same plan may be tried again.
    if result.is_err() && !journal.is_committed() {
        keeper.edit(|journal| (journal.pauses, journal.units) = Default::default());
        phase = Phase::Open;
    }
    let has_ended = !matches!(phase, Phase::Open);
    let tell = async {
        let (key, text) =
            (layout::report(&journal.run_id, "apply.txt"), job.log.secrets().mask(&transcript(job, &journal, &result)));
        tokio::try_join!(
            job.store.put(&key, Body::Bytes(text.as_bytes())),
            stack::record_end(job, &approved.manifest, &result)
        )
    };
    let tell = async { if has_ended { job.budget.with_cleanup_timeout(tell).await.map(drop) } else { Ok(()) } };
    let (released, told) = tokio::join!(keeper.release(&job.budget, phase), tell);
    for error in [released, told].into_iter().filter_map(Result::err) {
        job.log.say(format!("the end of the apply is not wholly on record: {}", error.cause));
    }
    result.map(|outcome| Answer { outcome, details: details(job, &journal) })
}

/// `apply.txt`.
fn transcript(job: &Job, journal: &Journal, result: &Result<Outcome>) -> String {
    let mut steps: Vec<_> =
        journal.units.iter().flat_map(|(name, unit)| unit.steps.iter().map(move |step| (name, step))).collect();
    steps.sort_by_key(|(_, step)| step.started);
    let lines = steps.iter().map(|(unit, step)| {
        let ending = step.finished.map_or("did not finish".into(), |at| {
            format!("finished after {} s", at.duration_since(step.started).as_secs())
        });
        let unit = if journal.units.len() > 1 { format!("{unit}: ") } else { String::new() };
        format!("{:.0} {unit}{}: {} {ending}", step.started, step.address, step.action)
    });
    let ending = result.as_ref().map_or_else(ToString::to_string, |outcome| outcome.summary.clone());
    lines.chain(details(job, journal)).chain([ending]).map(|line| line + "\n").collect()
}
