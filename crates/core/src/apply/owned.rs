//! An apply that this invocation owns, from claiming its journal to closing it.

use super::{
    Effect, Input,
    approval::ApprovedPlan,
    cancel::Cancellation,
    claim::Claimable,
    ending::{self, Conclusion, Ending},
    handover,
    lease::{Generation, JournalLease},
    machine::Context,
    settling,
    stack_claim::StackClaim,
    units::Units,
    waves,
    workers::{self, Returned},
};
use crate::{
    base::error::{Code, Error, Result},
    report::answer::Answer,
    run::{
        journal::{Execution, Journal, Owner, Phase, UnitState},
        outcome::Status,
    },
};

/// After this many invocations that could not close the journal, no more are asked for.
const MOST_DEATHS: u32 = 5;

pub struct OwnedApply {
    lease: JournalLease,
    approved: ApprovedPlan,
    stage: Stage,
}

#[derive(strum::IntoStaticStr)]
enum Stage {
    /// With the failure to report if a build has left work undone.
    Claiming {
        claim: Generation,
        build_failure: Option<Error>,
        returned: Option<Box<Returned>>,
    },
    /// The token is on record first, so that whoever follows a crash repeats it.
    RecordingHandover {
        record: Generation,
        token: String,
    },
    StartingBuild,
    /// On record first, so that whoever follows a crash closes these batches.
    RecordingExecution {
        record: Generation,
        batches: Vec<Journal>,
    },
    StartingExecution,
    RecordingNoChanges(StackClaim),
    Applying(Units),
    PlanningRemainder,
    Closing {
        close: Generation,
        answer: Result<Answer>,
    },
}

pub enum Released {
    /// Another invocation was first.
    Unclaimed,
    /// A repeat may go on with the apply, or this was only a batch of it.
    Open(Result<Answer>),
    /// The journal has this answer for good.
    Ended(Result<Answer>),
}

impl OwnedApply {
    pub fn claim(mut found: Claimable, approved: ApprovedPlan, cx: &mut Context<'_>) -> Self {
        found.forget_dead_owners(&approved.disk_id, cx.now);
        let Claimable {
            mut journal,
            version,
            build_ended,
            returned,
        } = found;
        journal.no_changes = approved.has_no_changes() && !journal.is_committed();
        approved
            .manifest
            .unit_names()
            .for_each(|name| _ = journal.units.entry(name.to_owned()).or_default());
        let only_settles = settling::may_only_settle(&approved.manifest, cx.invocation);
        if !only_settles && journal.batch.is_none() {
            if !journal.is_committed() {
                journal.people = cx.invocation.people.clone();
            }
            journal.request = Some(cx.invocation.request.clone());
        }
        let build_failure = handover::note_claim(&mut journal, build_ended, cx.invocation);
        let is_repeat = journal.retryable_error.take().is_some() && build_failure.is_none();
        if is_repeat && !only_settles && cx.cancellation.is_none() {
            waves::reopen(&mut journal, &approved);
        }
        journal.is_of_tree = approved.manifest.is_tree();

        let owner = Owner::new(&cx.invocation.id, cx.invocation.killed_at, cx.now);
        let owner = Owner {
            disk_id: Some(approved.disk_id.clone()),
            ..owner
        };
        let mut lease = JournalLease::claim(journal, version, owner, cx.now);
        let stage = Stage::Claiming {
            claim: lease.flush(),
            build_failure,
            returned,
        };
        lease.write_if_due(cx);
        Self {
            lease,
            approved,
            stage,
        }
    }

    pub fn stage(&self) -> &'static str {
        (&self.stage).into()
    }

    pub fn into_journal(self) -> Journal {
        self.lease.into_journal()
    }

    pub fn step(&mut self, input: Input, cx: &mut Context<'_>) -> Option<Released> {
        let was_closing = matches!(self.stage, Stage::Closing { .. });
        self.take(input, cx);
        let released = if was_closing {
            self.release(cx)
        } else {
            self.advance(cx)
        };
        if released.is_none() {
            self.lease.write_if_due(cx);
        }
        released
    }

    fn take(&mut self, input: Input, cx: &mut Context<'_>) {
        let Self {
            lease,
            approved,
            stage,
        } = self;
        let ending = match (&mut *stage, input) {
            (_, Input::JournalWritten(result)) => return lease.written(result, cx),
            (_, Input::JournalRead(result)) => return lease.read_back(result),
            (_, Input::Tick | Input::Draining) => return,
            (_, Input::Cancelled(cancellation)) => {
                cx.log(format!("draining: {}", cancellation.error().cause));
                return cx.drain();
            }

            (Stage::StartingBuild, Input::BuildStarted(started)) => {
                handover::note_start(lease.edit(), started, cx)
            }

            // After a failure the execution stays on record, since it may have started all the same.
            (Stage::StartingExecution, Input::ExecutionStarted(Err(error))) => {
                Ending::Retryable(error)
            }
            (Stage::StartingExecution, Input::ExecutionStarted(Ok(()))) => {
                lease
                    .edit()
                    .execution
                    .iter_mut()
                    .for_each(|execution| execution.started = Some(cx.now));
                let (applied, name) = (lease.journal().units_applied(), &cx.invocation.id);
                Ending::Answered(
                    cx.in_progress(&format!(
                        "{applied} Workers take the next, in the execution {name}."
                    ))
                    .outcome,
                )
            }

            (Stage::RecordingNoChanges(claim), Input::StackRead(stored)) => {
                let taken = stored
                    .as_ref()
                    .ok()
                    .and_then(|stored| stored.name_taken_by(&approved.manifest));
                if let Some((unit, warning)) = approved.manifest.unit_names().next().zip(taken) {
                    lease.edit_unit(unit).warn(warning, &cx.invocation.secrets);
                }
                match stored
                    .and_then(|stored| claim.write_no_changes(stored, &approved.manifest, cx))
                {
                    Ok(()) => return,
                    Err(error) => Ending::Retryable(error),
                }
            }
            (Stage::RecordingNoChanges(_), Input::StackWritten(written)) => match written {
                Ok(true) => ending::no_changes(lease, approved, cx),
                Ok(false) => return cx.effects.push(Effect::ReadStack),
                Err(error) => Ending::Retryable(error),
            },

            (Stage::Applying(units), Input::Unit(at, input)) => {
                return units.take(at, input, lease, approved, cx);
            }
            (Stage::Applying(units), Input::StackWritten(written)) => {
                return units.stack_written(written, lease, approved, cx);
            }
            (Stage::Applying(units), Input::WaveChecked(found)) => {
                return units.wave_checked(found, lease, approved, cx);
            }
            // These replies may come after a Terraform has ended, or after a drain.
            (_, Input::Unit(_, super::UnitInput::LockRead(_)) | Input::WaveChecked(_)) => return,

            (Stage::PlanningRemainder, Input::PlannedForApproval(planned)) => {
                ending::needs_approval(lease.journal(), planned, cx)
            }
            (stage, input) => return cx.unexpected((&input).into(), (&*stage).into()),
        };
        self.close(ending, cx);
    }

    /// Goes on from whatever waits for the journal or the clock.
    fn advance(&mut self, cx: &mut Context<'_>) -> Option<Released> {
        let Self {
            lease,
            approved,
            stage,
        } = self;
        match stage {
            Stage::Claiming {
                claim,
                build_failure,
                returned,
            } if lease.has_stored(*claim) => {
                let (build_failure, returned) = (build_failure.take(), returned.take());
                self.begin(build_failure, returned, cx);
            }
            Stage::Claiming { .. } => {
                let refusal = |error: Error| {
                    Released::Open(Err(error.noting(ending::count_applied(lease.journal()))))
                };
                return lease
                    .lost_to()
                    .map(|_| Released::Unclaimed)
                    .or(lease.lasting_failure(cx.now).cloned().map(refusal));
            }
            Stage::RecordingHandover { record, token } if lease.has_stored(*record) => {
                cx.effects.push(Effect::StartBuild {
                    token: std::mem::take(token),
                });
                *stage = Stage::StartingBuild;
            }
            Stage::RecordingExecution { record, batches } if lease.has_stored(*record) => {
                cx.effects.push(Effect::StartExecution {
                    name: cx.invocation.id.clone(),
                    batches: std::mem::take(batches),
                });
                *stage = Stage::StartingExecution;
            }
            Stage::RecordingHandover { .. } | Stage::RecordingExecution { .. } => {
                let error = lease.obstacle(cx.now)?;
                let journal = lease.edit();
                (journal.handover, journal.execution) = (None, None);
                self.close(Ending::Retryable(error), cx);
            }
            Stage::Applying(units) => {
                // Terraform must not go on unrecorded.
                if let Some(error) = lease.obstacle(cx.now).filter(|_| !cx.is_draining) {
                    cx.log(format!("draining: {}", error.cause));
                    cx.drain();
                    units.drained_for(error);
                }
                match units.advance(lease, approved, cx)? {
                    Conclusion::End(ending) => self.close(ending, cx),
                    Conclusion::FanOut(batches) => {
                        let batches = workers::journals(lease.journal(), &batches, approved, cx);
                        let name = cx.invocation.id.clone();
                        lease.edit().execution = Some(Execution {
                            name,
                            batches: batches.len(),
                            started: None,
                        });
                        *stage = Stage::RecordingExecution {
                            record: lease.flush(),
                            batches,
                        };
                    }
                    Conclusion::PlanRemainder => {
                        cx.effects.push(Effect::PlanForApproval(
                            approved.options_for_approval(lease.journal()).into(),
                        ));
                        *stage = Stage::PlanningRemainder;
                    }
                }
            }
            Stage::Closing { .. } => {
                // No write will come back to a lease that is lost.
                lease.lost_to().inspect(|_| cx.wake_at(cx.now));
                return None;
            }
            Stage::StartingBuild
            | Stage::StartingExecution
            | Stage::RecordingNoChanges(_)
            | Stage::PlanningRemainder => return None,
        }
        // The stage has changed, and the new one may have nothing to wait for.
        self.advance(cx)
    }

    /// Once the last write is stored, or never will be.
    fn release(&self, cx: &Context<'_>) -> Option<Released> {
        let Self {
            lease,
            stage: Stage::Closing { close, answer },
            ..
        } = self
        else {
            return None;
        };
        let (answer, journal) = (answer.clone(), lease.journal());
        Some(match lease.lost_to() {
            _ if lease.has_stored(*close)
                && journal.phase.ending().is_some()
                && journal.batch.is_none() =>
            {
                Released::Ended(answer)
            }
            _ if lease.has_stored(*close) => Released::Open(answer),
            Some(found) => Released::Open(ending::taken_over(answer, journal, found)),
            None => {
                let (failure, may_repeat) = (
                    lease.lasting_failure(cx.now)?.clone(),
                    journal.deaths < MOST_DEATHS,
                );
                Released::Open(ending::unrecorded(answer, journal, failure, may_repeat, cx))
            }
        })
    }

    fn begin(
        &mut self,
        build_failure: Option<Error>,
        returned: Option<Box<Returned>>,
        cx: &mut Context<'_>,
    ) {
        let Self {
            lease,
            approved,
            stage,
        } = self;
        let only_settles = settling::may_only_settle(&approved.manifest, cx.invocation);
        let cancelled = cx.cancellation.map(Cancellation::error);
        let halted_by = cancelled
            .or(build_failure)
            .or_else(|| only_settles.then(settling::rest_not_applied));
        // The next invocation reads the journal, and names whatever this one leaves behind.
        if lease.journal().deaths < MOST_DEATHS {
            let answer = cx.in_progress("Time ran out before the journal was closed.");
            cx.effects.push(Effect::AnswerAtDeadline(Ok(answer)));
        }
        let has_work = lease
            .journal()
            .units
            .values()
            .any(|log| matches!(log.state, UnitState::Pending | UnitState::Paused));
        *stage = match (lease.journal().no_changes, &cx.invocation.stack) {
            (true, None) => {
                let ending = ending::no_changes(lease, approved, cx);
                return self.close(ending, cx);
            }
            (true, Some(_)) => {
                cx.effects.push(Effect::ReadStack);
                Stage::RecordingNoChanges(StackClaim::Needed)
            }
            _ if has_work
                && halted_by.is_none()
                && handover::is_due(lease.journal(), approved, cx.invocation) =>
            {
                match handover::begin(lease.edit(), cx) {
                    Ok(token) => Stage::RecordingHandover {
                        record: lease.flush(),
                        token,
                    },
                    Err(error) => return self.close(Ending::Retryable(error), cx),
                }
            }
            _ if !lease.journal().has_started()
                && halted_by.is_none()
                && let Some(error) = approved.missing_program.clone() =>
            {
                return self.close(Ending::Retryable(error), cx);
            }
            _ if !lease.journal().is_committed()
                && let Some(error) = handover::slow_create_refusal(approved, cx.invocation) =>
            {
                return self.close(Ending::Retryable(error), cx);
            }
            _ => {
                let mut units = Units::new(lease.journal(), approved, halted_by, cx.invocation);
                returned
                    .into_iter()
                    .for_each(|returned| units.take_back(*returned, lease.journal(), approved));
                Stage::Applying(units)
            }
        };
    }

    fn close(&mut self, ending: Ending, cx: &mut Context<'_>) {
        let (journal, secrets) = (self.lease.edit(), &cx.invocation.secrets);
        let is_settled = settling::may_only_settle(&self.approved.manifest, cx.invocation)
            && cx.cancellation.is_none()
            && journal
                .units
                .values()
                .all(|log| !log.state.is_unaccounted());
        // A batch's units go back to the run, which then ends.
        let cancellation = cx.cancellation.filter(|_| journal.batch.is_none());
        let ending = match cancellation {
            Some(cancellation) => cancellation.end(ending, journal),
            None => ending,
        };
        let ending = match ending {
            // Nobody may come back for the rest, so the run ends here.
            Ending::Retryable(error) if is_settled => Ending::Failed(Error {
                code: Code::Interrupted,
                ..error
            }),
            Ending::Answered(outcome) if is_settled && outcome.status == Status::InProgress => {
                Ending::Failed(settling::rest_not_applied())
            }
            ending => ending,
        };
        let is_final = matches!(ending, Ending::Failed(_));
        let (phase, answer) = match ending {
            ending if journal.batch.is_some() => {
                let answer = ending.into_result();
                (ending::batch_closed(answer.clone(), cx), answer)
            }
            Ending::Answered(outcome) => {
                let phase = Phase::of(Ok(secrets.redact(outcome.clone())));
                (phase, Ok(outcome))
            }
            Ending::Retryable(error) | Ending::Failed(error) => {
                let error = ending::with_failures(error, journal);
                let error = error.noting(ending::never_started(journal, &self.approved, is_final));
                let error = ending::with_account(error, journal, is_final);
                let stored = secrets.redact(error.clone());
                let mut phase = Phase::Open;
                let is_done = error.code == Code::PartlyApplied;
                if !journal.is_committed() && cancellation.is_none() && !is_done {
                    // A refusal before anything started settles nothing: the same plan may be tried again.
                    (
                        journal.pauses,
                        journal.units,
                        journal.wave,
                        journal.wave_ended,
                    ) = Default::default();
                } else if is_final {
                    phase = Phase::Failed(stored);
                } else {
                    journal.retryable_error = Some(stored);
                }
                (phase, Err(error))
            }
        };
        let close = self.lease.close(phase);
        self.stage = Stage::Closing {
            close,
            answer: answer.map(|outcome| ending::answer(outcome, self.lease.journal())),
        };
    }
}
