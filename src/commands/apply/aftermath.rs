//! Tidying up after a Terraform that failed, was stopped or was killed, and saying what is left.

use super::{Applying, damage::Damage, lock::unreadable_lock};
use crate::{
    change::{Action, Plan},
    commands::{
        journal::{Step, UnitLog, UnitState},
        manifest::Unit,
    },
    error::{Code, Error, Result},
    store::{Body, layout},
    terraform::{
        Root,
        process::{Finished, ShutdownSignals},
        session::{Purpose, Session},
        state::State,
    },
    text,
};
use nix::sys::signal::Signal;
use std::{collections::BTreeSet, os::unix::process::ExitStatusExt};

const NAMED: usize = 25;
const STOPPED: &str = "Terraform had to be stopped in the middle of its work";

impl Applying<'_> {
    /// Terraform has exited with an error, was drained, or was killed by this invocation.
    pub(super) async fn after_failure(
        &self,
        root: &Root<'_>,
        unit: &Unit,
        finished: &Finished,
        start: &State,
    ) -> Result<UnitState> {
        let rescued = self.rescue(root, unit, start).await;
        // Reading the state also teaches the redactor the secrets that the apply has made.
        let (state, lock_note) = self.read_state_and_unlock(root, &unit.name, true).await;
        let log = self.keeper.unit(&unit.name);
        let damage = Damage::of(&log, state.as_ref());
        let rescued = rescued.map_err(|error| error.noting(damage.describe(NAMED)).noting(lock_note.clone()))?;

        // A call that was cancelled may have created something that the state never heard of.
        let cancelled =
            finished.interrupted && (root.has_direct_providers || self.job.budget.shutdown.stop.is_cancelled());
        let is_lost = |step: &&Step| {
            step.action == "create" && state.as_ref().is_none_or(|state| !state.ids.contains_key(&step.address))
        };
        let lost = (cancelled && damage.in_flight.iter().any(is_lost))
            || damage.lacking.as_ref().is_some_and(|steps| !steps.is_empty());
        // Terraform dies of SIGINT only before it has set its handler, and so before it has begun.
        let was_killed = finished.status.signal().is_some_and(|signal| signal != Signal::SIGINT as i32);
        if was_killed || lost {
            let has_next_invocation = finished.interrupted && self.job.caller.is_lambda();
            if has_next_invocation && (state.is_none() || lock_note.is_some()) {
                return Ok(UnitState::Stopped);
            }
            let why = if finished.interrupted { STOPPED } else { "Terraform ended without saving its work" };
            let lock_note = lock_note.or_else(|| unreadable_lock(root).filter(|_| was_killed));
            return Err(self.interrupted(unit, why, &log, &damage).await.noting(lock_note));
        }
        if lock_note.is_none() && (finished.interrupted || (rescued && damage.in_flight.is_empty())) {
            return Ok(UnitState::Paused);
        }
        let mut error = root.failure(
            Code::ApplyFailed,
            "apply",
            &Finished { interrupted: false, stdout: Vec::new(), stderr: finished.stderr.clone(), ..*finished },
        );
        let age = jiff::Timestamp::now().duration_since(self.approved.manifest.created).as_mins();
        if age >= 5 {
            error.fix +=
                &format!(" The plan was {age} minutes old; any short-lived token that it read may have expired.");
        }
        let done = text::list(damage.finished.iter().map(|step| &step.address), NAMED);
        Err(error.noting(format!("Finished: {done}.")).noting(lock_note))
    }

    /// An earlier invocation died or ran out of time with Terraform at work. The plan is never started again.
    pub(super) async fn after_kill(&self, unit: &Unit) -> Error {
        let (checkout, log) = (&self.approved.checkout, self.keeper.unit(&unit.name));
        let was_stopped = log.state == UnitState::Stopped;
        let inspect = async {
            let upstream = self.upstream(unit).await?;
            let target = checkout.target(&unit.name, unit.engine_version.as_deref(), &upstream);
            let session = Session::open(&checkout.cx, &target, Purpose::Inspect).await?;
            let holder_is_dead = was_stopped || self.last_owner_is_dead;
            let (state, lock_note) = self.read_state_and_unlock(&session.root, &unit.name, holder_is_dead).await;
            let lock_note = lock_note.or_else(|| unreadable_lock(&session.root));
            let _ = session.close(true).await;
            Result::Ok((state, lock_note))
        };
        let (state, lock_note) =
            inspect.await.unwrap_or_else(|error| (None, Some(self.lock_unknown(&unit.name, &error))));
        let why = if was_stopped { STOPPED } else { "the invocation that was applying died" };
        let error = self.interrupted(unit, why, &log, &Damage::of(&log, state.as_ref())).await;
        checkout.in_unit(&unit.name, error.noting(lock_note))
    }

    /// Both at once, since only a moment may be left.
    async fn read_state_and_unlock(
        &self,
        root: &Root<'_>,
        unit: &str,
        holder_is_dead: bool,
    ) -> (Option<State>, Option<String>) {
        let state =
            async { self.job.budget.with_cleanup_timeout(root.pull_state(&ShutdownSignals::none())).await.ok() };
        tokio::join!(state, self.release_lock(root, unit, holder_is_dead))
    }

    async fn interrupted(&self, unit: &Unit, why: &str, log: &UnitLog, damage: &Damage<'_>) -> Error {
        let nothing = Plan::default();
        let approved = self.approved.unit(&unit.name).map_or(&nothing, |(_, plan)| plan);
        let seen: BTreeSet<&String> =
            damage.finished.iter().chain(&damage.in_flight).map(|step| &step.address).collect();
        let replaced_in_half = |change: &&crate::change::ResourceChange| {
            change.action == Action::Replace
                && log.finished().filter(|step| step.address == change.address).count() == 1
        };
        let unseen = || {
            approved
                .changes
                .iter()
                .filter(|change| {
                    change.action.touches_infrastructure()
                        && (!seen.contains(&change.address) || replaced_in_half(change))
                })
                .map(|change| &change.address)
        };
        let account = |most| {
            format!(
                "{}\nNot on record, so begun at most 2 s before the end, if at all: {}.",
                damage.describe(most),
                text::list(unseen(), most)
            )
        };

        // The id of a resource with sensitive values may be one of them.
        let is_plain = |step: &Step| {
            approved.changes.iter().any(|change| change.address == step.address && !change.after.has_sensitive())
        };
        let shown: String = damage.imports(is_plain).into_iter().take(10).collect();
        let key = layout::journal_file(
            &self.approved.manifest.run_id,
            &format!("imports-{}.tf", crate::digest::short(&unit.name)),
        );
        let file: String =
            account(usize::MAX).lines().map(|line| format!("# {line}\n")).chain(damage.imports(|_| true)).collect();
        let stored = self.job.budget.with_cleanup_timeout(self.job.store.put(&key, Body::Bytes(file.as_bytes()))).await;
        let place = stored
            .map(|()| format!(" The whole account, with every import block, is at {}.", self.job.store.location(&key)))
            .unwrap_or_default();
        Code::Interrupted.error(
            format!("{why}.\n{}\n{shown}", account(NAMED)).trim_end(),
            format!(
                "Import what the state lacks, look for what was in flight or not on record, then plan again.{place}"
            ),
        )
    }
}
