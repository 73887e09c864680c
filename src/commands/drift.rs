//! `drift`: what an apply of the last applied source would change now.

use tfrelay_core::{
    base::{ids::StackName, warning::WarningCode},
    run::mode::PlanMode,
    stack::record::StackRecord,
};

use crate::{
    change::Plan,
    checkout::{Checkout, source::Source},
    digest, discover,
    drift::{
        applied, cloudtrail,
        record::{self, DriftRecord, Seen},
    },
    error::{Code, Result},
    fleet,
    job::{Delivery, Job, JobContext, new_run_id},
    outcome::{Outcome, Status},
    plan::{PlanRun, Planning, ProgressKeys, handover},
    records::stack,
    request::DriftRequest,
    task::catching,
    text,
};

struct Finding {
    outcome: Outcome,
    seen: Seen,
}

impl From<Outcome> for Finding {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            seen: Seen::default(),
        }
    }
}

pub(super) async fn check(
    context: &JobContext<'_>,
    request: &DriftRequest,
    delivery: &Delivery,
) -> Result<Outcome> {
    let work = handover::Work {
        context,
        request: request.to_raw(),
        source: &request.source,
        delivery,
        mode: PlanMode::Drift,
        run_id: &new_run_id(),
    };
    let here = async |delivery: &Delivery| Box::pin(check_here(context, request, delivery)).await;
    work.here_or_in_codebuild(here).await
}

async fn check_here(
    context: &JobContext<'_>,
    request: &DriftRequest,
    delivery: &Delivery,
) -> Result<Outcome> {
    let job = context.job;
    let has_source = Source::of(job, &request.source, delivery)?.is_some();
    let Some(stack) = &request.source.options.stack else {
        if !has_source {
            return Err(Code::InvalidRequest.error(
                "drift needs a stack or a source",
                "Name a stack that has been applied, or give a source.",
            ));
        }
        return Ok(plan_for_drift(context, request, delivery, None)
            .await?
            .outcome);
    };
    let scheduled = request.scheduled_time.as_deref();
    if let Some(outcome) = DriftRecord::answer_to(job, stack, scheduled).await? {
        return Ok(outcome);
    }

    let found = catching(check_stack(context, request, delivery, stack, has_source)).await;
    let is_typo = scheduled.is_none()
        && found
            .as_ref()
            .is_err_and(|error| error.code == Code::UnknownStack);
    let is_no_verdict = found.as_ref().is_ok_and(|found| {
        matches!(
            found.outcome.status,
            Status::Skipped | Status::InProgress | Status::Retired
        )
    });
    let goes_on = found.as_ref().is_err_and(|it| handover::follows(job, it));
    if is_typo || is_no_verdict || goes_on {
        return found.map(|found| found.outcome);
    }
    let (result, seen) = match found {
        Ok(Finding { outcome, seen }) => (Ok(outcome), seen),
        Err(error) => (Err(error), Seen::default()),
    };
    let recorded = record::update(job, stack, &result, &seen, scheduled).await;
    result.and_then(|outcome| recorded.map(|()| outcome))
}

async fn check_stack(
    context: &JobContext<'_>,
    request: &DriftRequest,
    delivery: &Delivery,
    stack: &StackName,
    has_source: bool,
) -> Result<Finding> {
    let job = context.job;
    let skipped = || {
        Outcome::bare(
            Status::Skipped,
            &format!("Skipped: {stack} is being applied."),
        )
        .into()
    };
    let record = match stack::last_apply(job, stack).await? {
        Some(last) if last.is_under_way => return Ok(skipped()),
        last => last.map(|last| last.record),
    };
    if let Some(retired) = record.as_ref().and_then(|record| record.retired.as_ref()) {
        let line = format!("Not checked: {stack} {}.", retired.in_words());
        return Ok(Outcome::bare(Status::Retired, &line).into());
    }
    match &record {
        Some(record) if record.destroyed && !has_source => {
            return Ok(Outcome::bare(
                Status::Clean,
                &format!("No drift: {stack} was destroyed, by run {}.", record.run_id),
            )
            .into());
        }
        None if !has_source => return never_applied(job, request, stack).await.map(Finding::from),
        _ => {}
    }
    let mut finding = plan_for_drift(
        context,
        request,
        delivery,
        record
            .as_ref()
            .filter(|_| !has_source)
            .map(|record| (stack, record)),
    )
    .await;
    let known = record
        .as_ref()
        .map(|record| record.known_units.clone())
        .unwrap_or_default();
    for (name, run_id) in finding
        .iter_mut()
        .flat_map(|finding| &mut finding.seen.drifted_units)
    {
        *run_id = known.0.get(name).and_then(|unit| unit.run_id.clone());
    }
    // An apply that began meanwhile makes half-made changes look like drift.
    let started = stack::last_apply(job, stack)
        .await?
        .map(|last| last.record.started);
    if started == record.map(|record| record.started) {
        finding
    } else {
        Ok(skipped())
    }
}

/// A schedule fires as soon as it is made, before the stack's first apply. That is no failure.
async fn never_applied(job: &Job, request: &DriftRequest, stack: &StackName) -> Result<Outcome> {
    let known = stack::names(job).await?;
    if request.scheduled_time.is_none() && known.iter().any(|name| text::is_typo_of(stack, name)) {
        return Err(stack::unknown(job, stack).await);
    }
    let line = format!(
        "Skipped: {stack} has never been applied. Stacks that have: {}.",
        text::list(known, 10)
    );
    Ok(Outcome::bare(Status::Skipped, &line))
}

async fn plan_for_drift(
    context: &JobContext<'_>,
    request: &DriftRequest,
    delivery: &Delivery,
    applied: Option<(&StackName, &StackRecord)>,
) -> Result<Finding> {
    let run_id = new_run_id();
    context.job.note_run(&run_id);
    let (checkout, found, revision) = match applied {
        Some((stack, record)) => {
            applied::open(context, &request.source.options, stack, record).await?
        }
        None => {
            let mut checkout = Checkout::from_source(context, &request.source, delivery).await?;
            checkout.cx.options = checkout.cx.options.checking(&checkout.cx.options);
            fleet::pin(context.job, &mut checkout).await?;
            let found = discover::units(&checkout.cx, &checkout.tables).await?;
            (checkout, found, delivery.commit_of(&request.source))
        }
    };
    let options = &checkout.cx.options;
    let keys = match applied {
        Some(_) => ProgressKeys::of_stack_check(context, &request.source.options),
        None => ProgressKeys::of_source(context, PlanMode::Drift, options, None).await?,
    };
    // Reads would have expired by the time that a schedule fires again.
    let is_repeated_soon = context.job.budget.is_limited() && request.scheduled_time.is_none();
    let run = PlanRun {
        context,
        checkout: &checkout,
        options,
        mode: PlanMode::Drift,
        run_id: &run_id,
        commit: revision,
        reads: is_repeated_soon.then(|| keys.reads.clone()),
        keys: (found.units.len() > 1).then_some(keys),
        scheduled: request.scheduled_time.is_some().then_some(request),
    };
    let mut finished = match run.review(found).await? {
        Planning::Finished(finished) => finished,
        Planning::Paused(outcome) => return Ok(outcome.into()),
    };
    let planned = &mut finished.review;
    if let Some(shortfall) = applied.and_then(|(_, record)| record.shortfall()) {
        planned
            .warnings
            .push(WarningCode::PartialApply.says(format!(
                "The last apply {shortfall}, so some of this may never have been applied."
            )));
    }
    cloudtrail::find_who_changed(
        context.job,
        &checkout,
        planned,
        applied.map(|(_, record)| record),
    )
    .await;
    let fingerprint = digest::short(
        planned
            .plans
            .iter()
            .map(Plan::drift_fingerprint)
            .collect::<String>(),
    );
    let mut seen = Seen {
        fingerprint,
        is_of_fleet: options.fleet.is_some(),
        ..Seen::default()
    };
    for (name, plan) in planned.manifest.unit_names().zip(&planned.plans) {
        if plan.has_changes() {
            seen.drifted_units.insert(name.to_owned(), None);
        } else {
            seen.clean_units.insert(name.to_owned());
        }
    }
    Ok(Finding {
        outcome: run.publish(*finished).await?,
        seen,
    })
}
