//! `unlock`: freeing a state lock whose holder cannot be alive.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tfrelay_core::{apply::unlock, unit::UnitSpec};

use crate::{
    checkout::{Checkout, manifest_of},
    engine::{
        lock::Lock,
        session::{Session, SessionKind},
    },
    error::{Code, Result},
    job::{JobContext, work_dir::LockedDir},
    outcome::{Outcome, Status},
    plan::upstream::UpstreamOutputs,
    records::{journal, stack},
    request::{RunOrStack, UnlockRequest},
    store::layout,
    text,
};

pub(super) async fn unlock(context: &JobContext<'_>, request: &UnlockRequest) -> Result<Outcome> {
    let job = context.job;
    let lock_id = &request.lock_id;
    let (run_id, key) = match &request.left_by {
        RunOrStack::Run(run_id) => (run_id.clone(), layout::bundle(run_id)),
        RunOrStack::Stack(stack) => {
            let Some(last) = stack::last_apply(job, stack).await? else {
                return Err(stack::unknown(job, stack).await);
            };
            let changing = last
                .record
                .last_changing_run()
                .ok_or_else(|| unlock::had_no_changes(&last.record.run_id))?;
            (
                changing.run_id,
                layout::stack_bundle(stack, &changing.bundle_file),
            )
        }
    };
    let journal = journal::read(job, &run_id).await?;
    // Opening a bundle runs its providers and hooks as this role, which only an approval allows.
    if journal.is_none() && matches!(request.left_by, RunOrStack::Run(_)) {
        return Err(Code::UnlockRefused.error(
            format!("run {run_id} was never applied"),
            "Name the run that left the lock, or the stack.",
        ));
    }
    let journal = journal.unwrap_or_default();
    unlock::check_run(&run_id, &journal, Timestamp::now())?;
    let bundle = context.scratch.path("bundle.zip");
    if !job.store.download(&key, &bundle).await? {
        return Err(Code::RunNotFound.error(
            format!("there is no {}", job.store.location(&key)),
            "Check the run id, or name the stack.",
        ));
    }
    let manifest = manifest_of(&bundle)?;
    if LockedDir::is_taken(&manifest.path) && journal.units.values().any(|log| log.owner.is_some())
    {
        return Err(unlock::may_be_suspended(&run_id));
    }
    let planned = manifest.options.clone().with_roles_of(&request.options);
    let checkout = Checkout::from_bundle(context, &bundle, &manifest, planned).await?;

    let mut others = Vec::new();
    // One role_arn is enough for a lock in its own account, as the command in a failure gives it.
    let is_in_reach = |unit: &UnitSpec| match (&unit.place, unit.role_in(&checkout.cx.options)) {
        (Some(place), Ok(Some(role))) => place.check_account(&role).is_ok(),
        _ => true,
    };
    for unit in manifest
        .units
        .iter()
        .filter(|unit| unit.engine_version.is_some() && is_in_reach(&unit.spec))
    {
        let upstream = unit
            .spec
            .terragrunt_dependencies()
            .iter()
            .map(|other| {
                Ok((
                    other.clone(),
                    UpstreamOutputs::load(&checkout, other)?.outputs,
                ))
            })
            .collect::<Result<BTreeMap<_, _>>>()?;
        let upstream = unit.spec.by_folder(
            upstream
                .iter()
                .map(|(name, outputs)| (name, outputs.clone())),
        );
        let cx = checkout.context_of(&unit.spec).await?;
        let session = Session::of_unit(&cx, unit, &upstream, SessionKind::Inspect).await?;
        match session.root.lock_reader().await.read().await {
            Lock::Held(lock) if lock.id == *lock_id => {
                unlock::check_lock(
                    &lock,
                    &journal,
                    &unit.spec.name,
                    &checkout.folder.disk_id()?,
                    Timestamp::now(),
                )?;
                session.root.force_unlock(lock_id).await?;
                return Ok(Outcome {
                    run_id,
                    ..Outcome::bare(Status::Unlocked, &format!("Freed {lock}."))
                });
            }
            Lock::Held(lock) => others.push(lock.to_string()),
            Lock::Unreadable(why) => others.push(format!(
                "perhaps one of {}, which cannot be read ({why})",
                unit.spec.name
            )),
            Lock::Free => {}
        }
    }
    Err(Code::UnlockRefused.error(
        format!("no state of run {run_id} holds the lock {lock_id}; locks held: {}", text::list(others, 10)),
        "Check the id. tfrelay reads only the locks of the S3 backend; free any other with `terraform force-unlock`.",
    ))
}
