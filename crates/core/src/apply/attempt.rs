//! One attempt to apply one unit: its saved plan, or a new plan that is within the approved one.

use super::{
    Prepared, Replanned, StoredStack, UnitEffect, UnitInput,
    approval::{altered, stale_plan},
    hooks,
    lease::Generation,
    partial::PartialApply,
    recovery::{Recovered, Recovery, rescue_pending},
    running::Running,
    settling,
    stack_claim::{StackClaim, check_skipped_units, overtaken},
    unit_context::UnitContext,
};
use crate::{
    base::error::{Code, Error, Result},
    change::{
        Plan, guards,
        within::{Approval, types_needing_schemas},
    },
    request::Deferred,
    run::journal::{HookProgress, UnitLog, UnitState},
    terraform::{
        lock::Lock,
        state::{Outputs, Revision, State},
    },
    unit::{BaseState, PlanKind, PlannedUnit},
};

/// Only `Failed` and `Done` are final.
pub enum AttemptEnd {
    /// Applied, or outside the approval.
    Done(UnitState),
    /// Terraform ended in good order with work left.
    Paused,
    /// Nothing is lost, and the cause may pass.
    Retryable(Error),
    Failed(Error),
}

impl AttemptEnd {
    fn of_repair(error: Error) -> Self {
        match error.code {
            Code::StalePlan | Code::PlanAltered => Self::Failed(error),
            _ => Self::Retryable(error),
        }
    }
}

#[derive(strum::IntoStaticStr)]
pub enum Attempt {
    /// After a kill, the unit goes on only if nothing is left, and otherwise fails with this.
    Replanning {
        after_kill: Option<Error>,
    },
    Preparing {
        base: Revision,
        is_saved: bool,
    },
    /// Of a rescue that somebody has mended.
    DeletingMarker {
        base: Revision,
        is_saved: bool,
        prepared: Box<Prepared>,
    },
    /// The lock that this run's last Terraform failed to release.
    Unlocking(Error),
    AwaitingStack {
        base: Revision,
    },
    AwaitingPermit {
        record: Generation,
        earlier: UnitLog,
    },
    Running(Running),
    PreparingRepair,
    Repairing,
    Recovering(Recovery),
    SavingOutputs(Outputs),
    /// The start of the hooks is on record first, so that nobody starts them again.
    AwaitingHookPermit {
        record: Generation,
        outputs: Outputs,
    },
    RunningHooks,
    /// Of the session that a killed unit was inspected in.
    ClosingToReplan(Error),
    Closing(Option<AttemptEnd>),
}

impl Attempt {
    pub fn begin(unit: &mut UnitContext<'_, '_>) -> Self {
        match &unit.manifest().plan_kind {
            _ if unit.manifest().repair().is_some() => {
                let read_stack = *unit.stack != StackClaim::Taken;
                unit.ask(UnitEffect::PrepareRepair {
                    upstream: unit.upstream(),
                    read_stack,
                });
                Self::PreparingRepair
            }
            _ if unit.log().state.is_unaccounted() => Self::Recovering(Recovery::after_kill(unit)),
            PlanKind::Saved(base) if unit.log().started.is_none() => {
                Self::prepare(base.clone(), true, unit)
            }
            _ => Self::replan(None, unit),
        }
    }

    pub fn step(&mut self, input: UnitInput, unit: &mut UnitContext<'_, '_>) -> Option<AttemptEnd> {
        *self = match (std::mem::replace(self, Self::Closing(None)), input) {
            (Self::Replanning { after_kill: None }, UnitInput::Replanned(replanned)) => {
                match replanned {
                    Ok(replanned) => match objections(&replanned, unit) {
                        None => Self::prepare(replanned.base, false, unit),
                        Some(unapproved) => return Some(AttemptEnd::Done(unapproved)),
                    },
                    Err(error) => return Some(AttemptEnd::Retryable(error)),
                }
            }
            (
                Self::Replanning {
                    after_kill: Some(error),
                },
                UnitInput::Replanned(replanned),
            ) => match replanned {
                Ok(replanned) if !replanned.plan.has_changes() => {
                    Recovery::note_complete(unit);
                    Self::prepare(replanned.base, false, unit)
                }
                Ok(_) => return Some(AttemptEnd::Failed(error)),
                Err(_) => return Some(AttemptEnd::Retryable(error)),
            },

            (Self::Preparing { base, is_saved }, UnitInput::Prepared(prepared)) => match prepared {
                Ok(prepared) => Self::check(base, is_saved, prepared, unit),
                Err(error) => Self::close(AttemptEnd::Retryable(error), unit),
            },
            (
                Self::DeletingMarker {
                    base,
                    is_saved,
                    prepared,
                },
                UnitInput::Finished(deleted),
            ) => match deleted {
                Ok(()) => Self::check(base, is_saved, prepared, unit),
                Err(error) => Self::close(AttemptEnd::Retryable(error), unit),
            },
            (Self::Unlocking(locked), UnitInput::Finished(_)) => {
                Self::close(AttemptEnd::Retryable(locked), unit)
            }

            (Self::PreparingRepair, UnitInput::RepairPrepared(prepared)) => match prepared {
                Ok(stack) => Self::claim_stack(Revision::default(), stack, unit),
                Err(error) => Self::close(AttemptEnd::of_repair(error), unit),
            },
            (Self::Repairing, UnitInput::Repaired(repaired)) => Self::after_repair(repaired, unit),

            (Self::Running(_), UnitInput::Exited(exit)) => {
                Self::Recovering(Recovery::after_exit(exit, unit))
            }
            (Self::Running(running), UnitInput::Event(event)) => {
                Self::Running(running.after_event(event, unit))
            }
            (Self::Running(running), UnitInput::LockRead(lock)) => {
                Self::Running(running.after_lock_read(lock, unit))
            }
            (attempt, UnitInput::LockRead(_)) => attempt,

            (Self::Recovering(mut recovery), input) => match recovery.step(input, unit) {
                None => Self::Recovering(recovery),
                Some(Recovered::Applied(outputs)) => Self::save_outputs(outputs, unit),
                Some(Recovered::End(end)) => Self::close(end, unit),
                Some(Recovered::MayBeComplete(error)) => {
                    unit.ask(UnitEffect::CloseSession { success: true });
                    Self::ClosingToReplan(error)
                }
            },
            (Self::ClosingToReplan(error), UnitInput::Finished(_)) => {
                Self::replan(Some(error), unit)
            }
            // Unless the outputs are on record, what is left is planned again, and that finds nothing to do.
            (Self::SavingOutputs(outputs), UnitInput::Finished(saved)) => match saved {
                Ok(()) => Self::ask_to_run_hooks(outputs, unit),
                Err(error) => Self::close(AttemptEnd::Retryable(error), unit),
            },
            (Self::RunningHooks, UnitInput::HooksEnded { printed, result }) => {
                Self::after_hooks(&printed, result, unit)
            }

            (Self::Closing(Some(AttemptEnd::Done(_))), UnitInput::Finished(Err(hook))) => {
                return Some(if hook.code == Code::TimedOut {
                    AttemptEnd::Retryable(hook)
                } else {
                    AttemptEnd::Failed(hook)
                });
            }
            (Self::Closing(Some(AttemptEnd::Failed(error))), UnitInput::FailureIgnored)
                if error.code == Code::ApplyFailed =>
            {
                let name = &unit.manifest().spec.name;
                unit.warn(format!(
                    "{name} failed, and its errors block ignores that. Its outputs are not handed on. {}",
                    error.cause
                ));
                unit.edit().is_failure_ignored = true;
                return Some(AttemptEnd::Done(UnitState::Applied));
            }
            (Self::Closing(end), UnitInput::Finished(_) | UnitInput::FailureIgnored) => return end,
            (attempt, input) => {
                unit.cx.unexpected((&input).into(), (&attempt).into());
                attempt
            }
        };
        None
    }

    pub fn stack_written(
        &mut self,
        written: &Result<()>,
        unit: &mut UnitContext<'_, '_>,
    ) -> Option<AttemptEnd> {
        if let Self::AwaitingStack { base } = self {
            *self = match written {
                Ok(()) => Self::ask_for_permit(std::mem::take(base), unit),
                Err(error) => Self::close(AttemptEnd::Retryable(error.clone()), unit),
            };
        }
        None
    }

    pub fn start_if_permitted(&mut self, unit: &mut UnitContext<'_, '_>) -> Option<AttemptEnd> {
        if let Self::AwaitingHookPermit { record, outputs } = self {
            if unit.cx.is_draining {
                unit.edit().after_apply = None;
                *self = Self::close(AttemptEnd::Paused, unit);
            } else if let Some(permit) = unit.lease.permit(*record, unit.cx.now) {
                unit.ask(UnitEffect::RunHooks(permit, std::mem::take(outputs)));
                *self = Self::RunningHooks;
            }
        }
        let Self::AwaitingPermit { record, earlier } = self else {
            return None;
        };
        if unit.cx.is_draining {
            *unit.edit() = std::mem::take(earlier);
            *self = Self::close(AttemptEnd::Paused, unit);
        } else if let Some(permit) = unit.lease.permit(*record, unit.cx.now) {
            let only_finishes = unit.cx.cancellation.is_some()
                || settling::may_only_settle(&unit.approved.manifest, unit.cx.invocation);
            let (effect, next) = match unit.manifest().repair() {
                Some(_) => (
                    UnitEffect::RepairState {
                        permit,
                        only_finishes,
                    },
                    Self::Repairing,
                ),
                None => (
                    UnitEffect::StartTerraform(permit),
                    Self::Running(Running::default()),
                ),
            };
            unit.ask(effect);
            *self = next;
        }
        None
    }

    fn replan(after_kill: Option<Error>, unit: &mut UnitContext<'_, '_>) -> Self {
        let name = &unit.manifest().spec.name;
        unit.cx.log(format!("planning what is left of {name}"));
        unit.ask(UnitEffect::Replan {
            options: unit
                .approved
                .options_for_remainder(unit.lease.journal(), Some(name))
                .into(),
            upstream: unit.upstream(),
            schemas_of: types_needing_schemas(unit.plan()),
            with_policies: unit.manifest().is_deferred(),
        });
        Self::Replanning { after_kill }
    }

    fn prepare(
        BaseState { revision, types }: BaseState,
        is_saved: bool,
        unit: &mut UnitContext<'_, '_>,
    ) -> Self {
        let read_stack = *unit.stack != StackClaim::Taken;
        let journal = unit.lease.journal();
        let has_begun = journal.has_started() || journal.batch.is_some();
        unit.ask(UnitEffect::Prepare {
            upstream: unit.upstream(),
            types,
            is_saved,
            read_stack,
            has_begun,
        });
        Self::Preparing {
            base: revision,
            is_saved,
        }
    }

    /// What must hold just before Terraform starts.
    fn check(
        base: Revision,
        is_saved: bool,
        mut prepared: Box<Prepared>,
        unit: &mut UnitContext<'_, '_>,
    ) -> Self {
        let manifest = &unit.approved.manifest;
        let refusal = if is_saved && prepared.plan_file.as_ref() != Some(unit.plan()) {
            AttemptEnd::Failed(altered(
                "the plan file differs from the plan that was reported",
            ))
        } else if let Some(rescue) = prepared.open_rescue.take() {
            if rescue.marker.is_mended_in(&prepared.state) {
                unit.ask(UnitEffect::SetOpenRescue(None));
                return Self::DeletingMarker {
                    base,
                    is_saved,
                    prepared,
                };
            }
            AttemptEnd::Retryable(rescue_pending(&rescue, manifest))
        } else if prepared.state.revision != base && is_saved {
            AttemptEnd::Failed(stale_plan("the state has changed", manifest.created))
        } else if !prepared.changed_upstream.is_empty() {
            let outputs = prepared.changed_upstream.iter();
            let outputs = outputs.flat_map(|(place, names)| {
                names.iter().map(move |name| format!("{name} of {place}"))
            });
            let changed = format!(
                "an upstream output ({}) has changed",
                crate::base::text::list(outputs, 10)
            );
            AttemptEnd::Failed(stale_plan(&changed, manifest.created))
        } else if prepared.state.revision != base {
            AttemptEnd::Retryable(overtaken(
                "the state changed while what is left was being planned",
            ))
        } else if let Lock::Held(lock) = prepared.lock {
            let fix = format!(
                "Repeat the apply when that holder is done, or give it a lock_timeout. If the holder is dead, {} frees a lock that is over 12 hours old. A plan with force_unlock frees any, and so does `{} force-unlock {}`.",
                unit.unlock_command(&lock.id),
                manifest.options.engine().program(),
                lock.id
            );
            let locked = Code::StateLocked.error(format!("the state is locked: {lock}"), fix);
            if unit.has_left(&lock.id) {
                unit.ask(UnitEffect::ForceUnlock { lock_id: lock.id });
                return Self::Unlocking(locked);
            }
            AttemptEnd::Retryable(locked)
        } else if unit.cx.is_draining {
            AttemptEnd::Paused
        } else if let Some(error) = prepared.preflight_refusal {
            AttemptEnd::Retryable(error)
        } else {
            return Self::claim_stack(base, prepared.stack, unit);
        };
        Self::close(refusal, unit)
    }

    fn claim_stack(
        base: Revision,
        stored: Option<StoredStack>,
        unit: &mut UnitContext<'_, '_>,
    ) -> Self {
        match unit.stack {
            StackClaim::Taken => return Self::ask_for_permit(base, unit),
            StackClaim::Writing => return Self::AwaitingStack { base },
            StackClaim::Needed => {}
        }
        let (stored, manifest) = (stored.unwrap_or_default(), &unit.approved.manifest);
        let earlier = stored.other_journal.as_deref();
        let repeats = earlier.and_then(|it| settling::would_create_again(it, unit.approved));
        if let Some(error) = repeats.or(check_skipped_units(&stored, manifest).err()) {
            return Self::close(AttemptEnd::Failed(error), unit);
        }
        if let Some(warning) = stored.name_taken_by(manifest) {
            unit.warn(warning);
        }
        match unit.stack.write(stored, manifest, unit.cx) {
            Ok(()) => Self::AwaitingStack { base },
            Err(error) => Self::close(AttemptEnd::Retryable(error), unit),
        }
    }

    /// A repair that has failed half way stays unaccounted for, so that whoever comes next finishes it or frees its lock.
    fn after_repair(repaired: Result<Option<State>>, unit: &mut UnitContext<'_, '_>) -> Self {
        unit.edit().owner = None;
        let end = match repaired {
            Ok(Some(state)) => {
                unit.edit().revision = Some(state.revision);
                return Self::save_outputs(state.outputs, unit);
            }
            Ok(None) => AttemptEnd::Failed(Code::Interrupted.error(
                "the repair was cut off before it had written the state",
                "Plan it again.",
            )),
            Err(error) => AttemptEnd::of_repair(error),
        };
        Self::close(end, unit)
    }

    fn ask_for_permit(base: Revision, unit: &mut UnitContext<'_, '_>) -> Self {
        let (earlier, owner, now) = (unit.log().clone(), unit.lease.owner().clone(), unit.cx.now);
        let was_changed = state_was_changed(&earlier, &base, unit.manifest());
        let log = unit.edit();
        (log.state, log.owner, log.started, log.lock_id) =
            (UnitState::Applying, Some(owner), Some(now), None);
        (log.revision, log.state_was_changed, log.earlier_steps) =
            (Some(base), was_changed, log.steps.len());
        Self::AwaitingPermit {
            record: unit.lease.flush(),
            earlier,
        }
    }

    fn save_outputs(outputs: Outputs, unit: &mut UnitContext<'_, '_>) -> Self {
        let is_provisional = unit.manifest().is_deferred();
        if let Some(error) =
            PartialApply::of(unit.log(), None).actions_not_run(unit.plan(), is_provisional)
        {
            return Self::close(AttemptEnd::Failed(error), unit);
        }
        let secrets = &unit.cx.invocation.secrets;
        unit.edit().set_outputs(&outputs, secrets);
        if unit.has_readers() {
            unit.ask(UnitEffect::SaveOutputs(outputs.clone()));
            return Self::SavingOutputs(outputs);
        }
        Self::ask_to_run_hooks(outputs, unit)
    }

    fn ask_to_run_hooks(outputs: Outputs, unit: &mut UnitContext<'_, '_>) -> Self {
        if let Some(end) = hooks::end_without_hooks(unit) {
            return Self::close(end, unit);
        }
        unit.edit().after_apply = Some(HookProgress::Started);
        Self::AwaitingHookPermit {
            record: unit.lease.flush(),
            outputs,
        }
    }

    fn after_hooks(printed: &str, result: Result<()>, unit: &mut UnitContext<'_, '_>) -> Self {
        if !printed.is_empty() {
            let secrets = &unit.cx.invocation.secrets;
            unit.edit().add_printed(printed, secrets);
        }
        if let Err(error) = result {
            return Self::close(AttemptEnd::Failed(error), unit);
        }
        unit.edit().after_apply = Some(HookProgress::Finished);
        Self::close(AttemptEnd::Done(UnitState::Applied), unit)
    }

    fn close(end: AttemptEnd, unit: &mut UnitContext<'_, '_>) -> Self {
        // Terragrunt is told how Terraform has ended, whatever becomes of the hooks.
        let success = matches!(end, AttemptEnd::Done(_)) || unit.log().after_apply.is_some();
        unit.ask(UnitEffect::CloseSession { success });
        Self::Closing(Some(end))
    }
}

fn state_was_changed(log: &UnitLog, now: &Revision, unit: &PlannedUnit) -> bool {
    log.state_was_changed
        || log
            .revision
            .as_ref()
            .or(unit.planned_revision())
            .is_some_and(|known| known != now)
}

/// The unit's state if a new plan is outside the approval.
fn objections(replanned: &Replanned, unit: &UnitContext<'_, '_>) -> Option<UnitState> {
    let (request, manifest) = (&unit.approved.options, unit.manifest());
    let (nothing, is_complete) = (Plan::default(), unit.log().is_complete);
    let approval = Approval {
        plan: if is_complete { &nothing } else { unit.plan() },
        done: &unit.log().done(),
        non_destructive: !is_complete
            && manifest.is_deferred()
            && request.deferred == Some(Deferred::NonDestructive),
        state_was_changed: state_was_changed(unit.log(), &replanned.base.revision, manifest),
        schemas: &replanned.schemas,
    };
    let guard = guards::check(request, [(&manifest.spec.name, &replanned.plan)]).err();
    let refusals = guard
        .iter()
        .chain(&replanned.refusal)
        .map(|error| error.cause.clone());
    let all = approval
        .objections(&replanned.plan)
        .into_iter()
        .chain(refusals);
    let all: Vec<_> = all
        .map(|line| unit.cx.invocation.secrets.redact(line))
        .collect();
    (!all.is_empty()).then_some(UnitState::Unapproved(all))
}
