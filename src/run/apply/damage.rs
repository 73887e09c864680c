//! What an apply that did not finish has left behind.

use std::{collections::BTreeSet, os::unix::process::ExitStatusExt};

use nix::sys::signal::Signal;

use super::Applying;
use crate::{
    change::{Action, Plan},
    error::{Code, Error, Result},
    run::{
        journal::{Step, UnitLog, UnitState},
        manifest::Unit,
    },
    store::{Body, layout},
    terraform::{
        Root,
        process::{Brakes, Finished},
        session::{Purpose, Session},
        state::State,
    },
    text,
};

const NAMED: usize = 25;

/// The steps of Terraform's last start, set against the state.
pub struct Damage<'a> {
    finished: Vec<&'a Step>,
    in_flight: Vec<&'a Step>,
    /// Created, and not in the state. `None` if the state could not be read.
    lacking: Option<Vec<&'a Step>>,
}

impl<'a> Damage<'a> {
    pub fn of(log: &'a UnitLog, state: Option<&State>) -> Self {
        let latest = || log.steps.iter().filter(|step| Some(step.started) >= log.started);
        let is_recorded = |state: &State, step: &Step| {
            state.ids.get(&step.address).is_some_and(|id| id.is_none() || step.id.is_none() || *id == step.id)
        };
        let created = || latest().filter(|step| step.action == "create" && step.finished.is_some());
        Self {
            finished: log.finished().collect(),
            in_flight: latest().filter(|step| step.finished.is_none()).collect(),
            lacking: state.map(|state| created().filter(|step| !is_recorded(state, step)).collect()),
        }
    }

    pub fn describe(&self, most: usize) -> String {
        let names =
            |steps: &[&Step]| text::list(steps.iter().map(|step| format!("{} ({})", step.address, step.action)), most);
        let lacking =
            self.lacking.as_ref().map_or("The state was not read, and may lack any of these.".into(), |steps| {
                format!("The state lacks: {}.", names(steps))
            });
        format!("Finished: {}.\nIn flight: {}.\n{lacking}", names(&self.finished), names(&self.in_flight))
    }

    /// For each created resource that the state may lack, and whose id `may_show` allows.
    fn imports(&self, may_show: impl Fn(&Step) -> bool) -> Vec<String> {
        let steps = self
            .lacking
            .as_ref()
            .unwrap_or(&self.finished)
            .iter()
            .filter(|step| step.action == "create" && may_show(step));
        let quoted = |id: &String| serde_json::json!(id).to_string().replace("${", "$${").replace("%{", "%%{");
        steps
            .filter_map(|step| {
                Some(format!("import {{\n  to = {}\n  id = {}\n}}\n", step.address, quoted(step.id.as_ref()?)))
            })
            .collect()
    }
}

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
        let state = self.job.budget.briefly(root.pull_state(&Brakes::none())).await.ok();
        let lock_note = self.release_lock(root, &unit.name, true).await;
        let log = self.keeper.unit(&unit.name);
        let damage = Damage::of(&log, state.as_ref());
        let with_note = |error: Error| Error {
            cause: [Some(error.cause), lock_note.clone()].into_iter().flatten().collect::<Vec<_>>().join("\n"),
            ..error
        };
        let rescued = rescued.map_err(|error| {
            with_note(Error { cause: format!("{}\n{}", error.cause, damage.describe(NAMED)), ..error })
        })?;

        // A call that was cancelled may have created something that the state never heard of.
        let cancelled =
            finished.interrupted && (root.has_direct_providers || self.job.budget.brakes.stop.is_cancelled());
        let is_lost = |step: &&Step| {
            step.action == "create" && state.as_ref().is_none_or(|state| !state.ids.contains_key(&step.address))
        };
        let lost = (cancelled && damage.in_flight.iter().any(is_lost))
            || damage.lacking.as_ref().is_some_and(|steps| !steps.is_empty());
        // Terraform dies of SIGINT only before it has set its handler, and so before it has begun.
        if finished.status.signal().is_some_and(|signal| signal != Signal::SIGINT as i32) || lost {
            let why = if finished.interrupted {
                "Terraform had to be stopped in the middle of its work"
            } else {
                "Terraform ended without saving its work"
            };
            return Err(with_note(self.interrupted(unit, why, &log, &damage).await));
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
        error.cause += &format!("\nFinished: {}.", text::list(damage.finished.iter().map(|step| &step.address), NAMED));
        if age >= 5 {
            error.fix +=
                &format!(" The plan was {age} minutes old; any short-lived token that it read may have expired.");
        }
        Err(with_note(error))
    }

    /// The last owner died while Terraform ran. The plan is never started again.
    pub(super) async fn after_kill(&self, unit: &Unit) -> Error {
        let stage = &self.approved.stage;
        let inspect = async {
            let upstream = self.upstream(unit).await?;
            let session = Session::open(
                &stage.cx,
                &stage.target(&unit.name, unit.engine_version.as_deref(), &upstream),
                Purpose::Inspect,
            )
            .await?;
            let state = self.job.budget.briefly(session.root.pull_state(&Brakes::none())).await.ok();
            let lock_note = self.release_lock(&session.root, &unit.name, self.last_owner_is_dead).await;
            let _ = session.close(true).await;
            Result::Ok((state, lock_note))
        };
        let (state, lock_note) =
            inspect.await.unwrap_or_else(|error| (None, Some(self.lock_unknown(&unit.name, &error))));
        let log = self.keeper.unit(&unit.name);
        let mut error = self
            .interrupted(unit, "the invocation that was applying died", &log, &Damage::of(&log, state.as_ref()))
            .await;
        error.cause.extend(lock_note.map(|note| format!("\n{note}")));
        crate::run::plan::units::in_unit(stage, &unit.name, error)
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
        let stored = self.job.budget.briefly(self.job.store.put(&key, Body::Bytes(file.as_bytes()))).await;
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

    fn lock_unknown(&self, unit: &str, why: &Error) -> String {
        let which = self.keeper.unit(unit).lock_id.map_or("A state lock".into(), |id| format!("The state lock {id}"));
        format!("{which} may be left; it could not be read: {}", why.cause)
    }

    /// Frees the lock if it is provably this run's and its holder is dead. Says what is left otherwise.
    pub(super) async fn release_lock(&self, root: &Root<'_>, unit: &str, holder_is_dead: bool) -> Option<String> {
        let budget = &self.job.budget;
        let lock = match budget.briefly(root.backend().lock(&self.approved.stage.cx.aws)).await {
            Ok(lock) => lock?,
            Err(error) => return Some(self.lock_unknown(unit, &error)),
        };
        if holder_is_dead
            && self.keeper.unit(unit).lock_id.as_ref() == Some(&lock.id)
            && budget.briefly(root.force_unlock(&lock.id)).await.is_ok()
        {
            self.job.log.say(format!("released this run's state lock {}", lock.id));
            return None;
        }
        Some(format!(
            "The state is still locked: {lock}. Once its holder is dead, `tfrelay unlock {} --run-id {}` frees it.",
            lock.id, self.approved.manifest.run_id
        ))
    }
}
