//! `unlock`: freeing a state lock whose holder cannot be alive.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    JobContext,
    checkout::Checkout,
    journal::{Journal, UnitLog},
    manifest::Manifest,
    plan::upstream::UpstreamOutputs,
    stack::{self, StackRecord},
};
use crate::{
    error::{Code, Result},
    outcome::{Outcome, Status},
    request::Request,
    store::layout,
    terraform::{
        backend::Lock,
        session::{Purpose, Session},
    },
    text,
};

/// Nothing tells whether a stranger's Terraform is alive, but no apply takes this long.
const OLDEST_LIVE_STRANGER: Duration = Duration::from_secs(12 * 3600);
/// Terraform takes its lock as it starts.
const LOCKED_WITHIN: Duration = Duration::from_secs(60);

pub(super) async fn unlock(context: &JobContext<'_>, request: &Request) -> Result<Outcome> {
    let job = context.job;
    let invalid = || {
        Code::InvalidRequest.error(
            "unlock needs a lock_id, and a run_id or a stack",
            "Give the lock's id from the failure, and the run that left it.",
        )
    };
    let lock_id = request.lock_id.as_ref().ok_or_else(invalid)?;
    let (run_id, key) = match (&request.run_id, &request.stack) {
        (Some(run_id), _) => (run_id.clone(), layout::bundle(run_id)),
        (None, Some(stack)) => match StackRecord::read(job, stack).await? {
            Some(record) => (record.last_changing_run().unwrap_or(&record.run_id).clone(), layout::stack_source(stack)),
            None => return Err(stack::unknown(job, stack).await),
        },
        (None, None) => return Err(invalid()),
    };
    let journal: Option<Journal> = job.store.read(&layout::journal(&run_id)).await?;
    // Opening a bundle runs its providers and hooks as this role, which only an approval allows.
    if journal.is_none() && request.run_id.is_some() {
        return Err(Code::UnlockRefused
            .error(format!("run {run_id} was never applied"), "Name the run that left the lock, or the stack."));
    }
    let journal = journal.unwrap_or_default();
    if journal.no_changes {
        return Err(Code::UnlockRefused.error(
            format!("run {run_id} had no changes, so it took no lock and its code may not be approved"),
            "Name a run that applied changes, or use `terraform force-unlock`.",
        ));
    }
    if journal.is_under_way() {
        return Err(Code::UnlockRefused
            .error(format!("run {run_id} may still be applying"), "Wait until `status` shows that it has ended."));
    }
    let bundle = context.scratch.path("bundle.zip");
    if !job.store.download(&key, &bundle).await? {
        return Err(Code::RunNotFound
            .error(format!("there is no {}", job.store.location(&key)), "Check the run id, or name the stack."));
    }
    let manifest = Manifest::of_bundle(&bundle)?;
    let planned = Request { role_arn: request.role_arn.clone(), ..manifest.request.clone() };
    let checkout = Checkout::from_bundle(context, &bundle, &manifest, planned).await?;

    let mut others = Vec::new();
    for unit in manifest.units.iter().filter(|unit| unit.engine_version.is_some()) {
        let upstream = unit
            .depends_on
            .iter()
            .map(|other| Ok((other.clone(), UpstreamOutputs::load(&checkout, other)?.outputs)))
            .collect::<Result<BTreeMap<_, _>>>()?;
        let session = Session::open(
            &checkout.cx,
            &checkout.target(&unit.name, unit.engine_version.as_deref(), &upstream),
            Purpose::Inspect,
        )
        .await?;
        match session.root.backend().lock(&checkout.cx.aws).await? {
            Some(lock) if lock.id == *lock_id => {
                refuse_if_alive(&lock, journal.units.get(&unit.name))?;
                session.root.force_unlock(lock_id).await?;
                return Ok(Outcome { run_id, ..Outcome::bare(Status::Unlocked, &format!("Freed {lock}.")) });
            }
            other => others.extend(other.map(|lock| lock.to_string())),
        }
    }
    Err(Code::UnlockRefused.error(
        format!("no state of run {run_id} holds the lock {lock_id}; locks held: {}", text::list(others, 10)),
        "Check the id. tfrelay reads only S3 lock files; free any other kind with `terraform force-unlock`.",
    ))
}

fn refuse_if_alive(lock: &Lock, log: Option<&UnitLog>) -> Result<()> {
    let is_the_runs = log.is_some_and(|log| match (&log.lock_id, log.started) {
        (Some(id), _) => *id == lock.id,
        // The run died before it saw its own lock.
        (None, Some(started)) => {
            log.steps.iter().all(|step| step.started < started)
                && (started..started + LOCKED_WITHIN).contains(&lock.created)
        }
        (None, None) => false,
    });
    if is_the_runs || lock.created + OLDEST_LIVE_STRANGER < Timestamp::now() {
        return Ok(());
    }
    Err(Code::UnlockRefused.error(
        format!("{lock} is not this run's, and its holder may be alive"),
        "Name the run that left it. Otherwise ask the holder, and use `terraform force-unlock` once it is certainly dead.",
    ))
}
