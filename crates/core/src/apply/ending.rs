//! From what became of each unit to the apply's answer.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Caller, Versioned,
    approval::ApprovedPlan,
    lease::{self, JournalLease},
    machine::Context,
    partial::{NAMED, PartialApply, list_steps},
    settling, waves,
};
use crate::{
    base::{
        error::{Code, Error, Result},
        text,
    },
    change::{Counts, StateCounts},
    report::answer::Answer,
    run::{
        journal::{Journal, Phase, Step, UnitState},
        outcome::{Outcome, Status},
    },
    terraform::action::Action,
};

const NOTHING_APPLIED: &str = "Nothing was applied.";
const WITH_WORKERS: &str = "Workers may have applied more, and `status` tells what.";
const MOST_UNITS_IN_LINE: usize = 60;

/// How an invocation's work on the apply ends.
pub enum Ending {
    Answered(Outcome),
    /// A repeat goes on with the apply.
    Retryable(Error),
    Failed(Error),
}

impl Ending {
    pub fn into_result(self) -> Result<Outcome> {
        match self {
            Self::Answered(outcome) => Ok(outcome),
            Self::Retryable(error) | Self::Failed(error) => Err(error),
        }
    }
}

pub enum Conclusion {
    End(Ending),
    /// Batches of positions in the manifest.
    FanOut(Vec<Vec<usize>>),
    /// What is left needs a new plan and a new approval.
    PlanRemainder,
}

/// Rises with everything that brings an apply nearer its end.
#[derive(PartialEq, PartialOrd)]
pub struct Progress(usize);

impl Progress {
    pub fn of(journal: &Journal) -> Self {
        let of_unit = |state: &UnitState| match state {
            UnitState::Pending | UnitState::Applying | UnitState::Paused => 0,
            UnitState::Stopped => 1,
            UnitState::Applied | UnitState::Unapproved(_) | UnitState::Failed(_) => 2,
        };
        Self(
            journal.wave
                + journal.finished_steps()
                + journal
                    .units
                    .values()
                    .map(|log| of_unit(&log.state))
                    .sum::<usize>(),
        )
    }
}

/// `retryable` are the reasons why units that could go on have not.
pub fn conclude(
    journal: &mut Journal,
    approved: &ApprovedPlan,
    can_go_on: bool,
    retryable: &[&Error],
    has_advanced: bool,
    cx: &Context<'_>,
) -> Conclusion {
    let states = || journal.units.values().map(|log| &log.state);
    let failures = failures(journal);

    let no_progress = Code::NoProgress.error(
        "a whole invocation finished no step",
        r#"Apply with "runner": "codebuild", or with a longer timeout."#,
    );

    // The units' own failures are in their records, and the function that takes them back tells of those.
    if journal.batch.is_some() {
        return Conclusion::End(if can_go_on && !(cx.is_draining && has_advanced) {
            Ending::Failed(joined(retryable).unwrap_or(no_progress))
        } else {
            Ending::Answered(cx.in_progress(&journal.units_applied()).outcome)
        });
    }
    if can_go_on && (journal.has_started() || failures.is_empty()) {
        let may_pause = has_advanced
            || (retryable.is_empty()
                && (journal.pauses == 0 || cx.invocation.caller == Caller::CommandLine));
        if cx.is_draining && may_pause {
            let line = if states().any(|state| *state == UnitState::Stopped) {
                "Terraform had to be stopped. The next invocation frees its lock and names what it left.".to_owned()
            } else if let Some(line) = waves::between_waves(journal, approved) {
                line
            } else {
                "Paused in good order.".to_owned()
            };
            journal.pauses += 1;
            return Conclusion::End(Ending::Answered(cx.in_progress(&line).outcome));
        }
        let stalled = retryable.is_empty().then_some(&no_progress);
        let errors: Vec<_> = failures
            .iter()
            .chain(retryable)
            .copied()
            .chain(stalled)
            .collect();
        let error = joined(&errors).unwrap_or(no_progress);
        return Conclusion::End(Ending::Retryable(
            error.noting(waves::why_stopped(journal, approved)),
        ));
    }
    if let Some(error) = joined(&failures) {
        let error = error.noting(waves::why_stopped(journal, approved));
        let can_be_retried = approved.manifest.units.iter().any(|unit| {
            journal.units[&unit.spec.name]
                .state
                .error()
                .is_some_and(|error| waves::can_be_retried(unit, error))
        });
        return Conclusion::End(if can_be_retried {
            Ending::Retryable(error)
        } else {
            Ending::Failed(error)
        });
    }
    if objections(journal).next().is_some() {
        return Conclusion::PlanRemainder;
    }
    let outcome = applied(journal, approved, &cx.invocation.planned);
    Conclusion::End(unless_partly(outcome, approved))
}

/// A release that has left out a failed unit is not green, however well the rest has gone.
fn unless_partly(outcome: Outcome, approved: &ApprovedPlan) -> Ending {
    let mut left_out = approved.manifest.failed_units().peekable();
    if left_out.peek().is_none() {
        return Ending::Answered(outcome);
    }
    Ending::Failed(Code::PartlyApplied.error(
        format!(
            "these units were left out, since a plan had failed: {}. The rest is done. {}",
            text::list(left_out, 20),
            outcome.summary
        ),
        format!(
            "Correct the units that failed, and plan again. The report says why: {}",
            outcome.report_url
        ),
    ))
}

fn failures(journal: &Journal) -> Vec<&Error> {
    journal
        .units
        .values()
        .filter_map(|log| log.state.error())
        .collect()
}

/// The first gives the code and the next step.
fn joined(errors: &[&Error]) -> Option<Error> {
    let first = errors.first()?;
    let causes: Vec<_> = errors.iter().map(|error| error.cause.as_str()).collect();
    Some(first.code.error(causes.join("\n"), &first.fix))
}

/// Whatever ends the run, the units' failures go along, since they may name what no state has.
pub fn with_failures(reason: Error, journal: &Journal) -> Error {
    let mut unsaid = failures(journal);
    unsaid.retain(|failure| !reason.cause.contains(&failure.cause));
    reason.noting(joined(&unsaid).map(|error| error.cause))
}

/// A batch's journal is closed for good, even if its units have work left.
pub fn batch_closed(answer: Result<Outcome>, cx: &Context<'_>) -> Phase {
    cx.invocation
        .secrets
        .redact_result(answer)
        .map_or_else(Phase::Failed, Phase::Succeeded)
}

fn applied(journal: &Journal, approved: &ApprovedPlan, planned: &Outcome) -> Outcome {
    let repairs = approved
        .manifest
        .units
        .iter()
        .filter_map(|unit| Some(unit.repair()?.as_done(&unit.notes.as_ref()?.state)));
    if approved.manifest.options.repairs_state() {
        let line = format!("Applied: {}.", text::list(repairs, 2));
        return planned.with(Status::Applied, &line);
    }
    // A deferred unit may do more or less than its provisional plan showed.
    let is_inexact = approved
        .manifest
        .units
        .iter()
        .any(|unit| unit.is_deferred())
        || journal.units.values().any(|log| log.is_failure_ignored);
    let Counts {
        add,
        change,
        destroy,
    } = if is_inexact {
        journal.done_so_far()
    } else {
        Counts {
            add: planned.add,
            change: planned.change,
            destroy: planned.destroy,
        }
    };
    let state_only = StateCounts::of(&approved.plans);
    let steps = journal.units.values().flat_map(|log| log.finished());
    let others = [
        (
            approved
                .plans
                .iter()
                .map(|plan| plan.accepted_drift())
                .sum(),
            "accepted into the state",
        ),
        (
            steps.filter(|step| step.action == Action::Invoke).count(),
            "invoked",
        ),
    ];
    let others: String = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!(", {count} {word}"))
        .collect();
    let others = state_only.unwrap_or_default().as_done() + &others;
    let line = format!(
        "Applied: {destroy} destroyed, {add} added, {change} changed{others}.{}",
        warned(journal)
    );
    Outcome {
        add,
        change,
        destroy,
        state_only,
        has_destroys: destroy > 0,
        ..planned.with(Status::Applied, &line)
    }
}

/// The end of the one line. A unit's last warning is tfrelay's own, if there is such a one.
fn warned(journal: &Journal) -> String {
    let warnings: Vec<_> = journal
        .units
        .values()
        .flat_map(|log| log.warnings.iter().rev())
        .collect();
    let lead = if warnings.len() > 1 {
        format!("{} warnings, such as", warnings.len())
    } else {
        "Warning".into()
    };
    warnings
        .first()
        .map(|first| format!(" {lead}: {}", first.as_str()))
        .unwrap_or_default()
}

/// Nobody may have approved such a plan, so none of its programs starts.
pub fn no_changes(lease: &mut JournalLease, approved: &ApprovedPlan, cx: &Context<'_>) -> Ending {
    for (unit, outputs) in approved
        .manifest
        .units
        .iter()
        .zip(&approved.planned_outputs)
    {
        let log = lease.edit_unit(&unit.spec.name);
        log.revision = unit.planned_revision().cloned();
        log.state = UnitState::Applied;
        log.set_outputs(outputs, &cx.invocation.secrets);
    }
    let line = format!(
        "Applied: there was nothing to change.{}",
        warned(lease.journal())
    );
    unless_partly(cx.invocation.planned.with(Status::Applied, &line), approved)
}

fn objections(journal: &Journal) -> impl Iterator<Item = &str> {
    let of_units = journal.units.values().flat_map(|log| {
        if let UnitState::Unapproved(why) = &log.state {
            &why[..]
        } else {
            &[]
        }
    });
    of_units.map(|line| line.as_str())
}

pub fn needs_approval(journal: &Journal, planned: Result<Outcome>, cx: &Context<'_>) -> Ending {
    match planned {
        Ok(next) => {
            let first = text::shorten(objections(journal).next().unwrap_or_default(), 160);
            let line = format!(
                "What is left was not approved: {first}. It needs: {}",
                next.summary
            );
            Ending::Answered(next.with(Status::NeedsApproval, &line))
        }
        Err(error) => {
            let all = text::list(objections(journal), 10);
            let cause = format!(
                "what is left was not approved: {all}.\nIts new plan failed: {}",
                error.cause
            );
            let error = Code::NeedsApproval.error(
                cause,
                "What finished is in the state. Plan and approve again.",
            );
            if cx.is_draining {
                Ending::Retryable(error)
            } else {
                Ending::Failed(error)
            }
        }
    }
}

/// For an invocation that has not opened the bundle, and so does not know which addresses hold secrets.
pub fn count_applied(journal: &Journal) -> String {
    let unaccounted = journal.units.values().any(|log| log.state.is_unaccounted());
    match journal.finished_steps() {
        _ if journal.execution.is_some() => format!("{} {WITH_WORKERS}", journal.units_applied()),
        steps if unaccounted => {
            format!(
                "The apply has begun: {} finished, and more may have.",
                text::count(steps, "step")
            )
        }
        _ if journal.handover.is_some() => "The apply is with CodeBuild.".to_owned(),
        _ if !journal.has_started() => NOTHING_APPLIED.to_owned(),
        steps => format!(
            "The apply has begun: {} finished.",
            text::count(steps, "step")
        ),
    }
}

/// What has been applied, leaving out the units whose own failure says so.
fn account(journal: &Journal, said: &str) -> Vec<String> {
    if !journal.has_started() && journal.execution.is_none() {
        return Vec::from_iter(
            (!said.contains(NOTHING_APPLIED)).then(|| NOTHING_APPLIED.to_owned()),
        );
    }
    let is_tree = journal.is_of_tree;
    let mut lines = Vec::new();
    for (name, log) in &journal.units {
        let finished = format!("Finished: {}.", list_steps(log.finished(), NAMED));
        let label = if is_tree {
            format!("{name}: ")
        } else {
            String::new()
        };
        // Of many units, the list of those that are applied says enough.
        let is_listed = journal.units.len() > MOST_UNITS_IN_LINE && log.state == UnitState::Applied;
        if !is_listed && !said.contains(&finished) && (!is_tree || !log.steps.is_empty()) {
            let line = if log.state.is_unaccounted() {
                PartialApply::of(log, None).describe(NAMED)
            } else {
                finished
            };
            lines.push(format!("{label}{line}"));
        }
        let done: BTreeSet<_> = log
            .finished()
            .map(|step| (&step.address, step.action))
            .collect();
        let is_undone = |step: &&Step| !done.contains(&(&step.address, step.action));
        let mut failed = log
            .steps
            .iter()
            .filter(|step| step.errored)
            .filter(is_undone)
            .peekable();
        lines.extend(
            failed
                .peek()
                .is_some()
                .then(|| format!("{label}Failed or cancelled: {}.", list_steps(failed, NAMED))),
        );
        lines.extend(log.warnings.iter().map(|warning| String::clone(warning)));
    }
    lines.extend(is_tree.then(|| unit_statuses(journal)));
    lines.extend(journal.execution.is_some().then(|| WITH_WORKERS.to_owned()));
    lines
}

/// Of many units the counts come last, since a pipeline keeps only both ends of a long message.
fn unit_statuses(journal: &Journal) -> String {
    if journal.units.len() <= MOST_UNITS_IN_LINE {
        let statuses = journal
            .units
            .iter()
            .map(|(name, log)| format!("{name} {}", log.state.word()));
        return format!("Units: {}.", text::list(statuses, MOST_UNITS_IN_LINE));
    }
    let mut by_status: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    journal
        .units
        .iter()
        .for_each(|(name, log)| by_status.entry(log.state.word()).or_default().push(name));
    let names: String = by_status
        .iter()
        .map(|(word, names)| format!("Units, {word}: {}.\n", names.join(", ")))
        .collect();
    let counts = by_status
        .iter()
        .map(|(word, names)| format!("{} {word}", names.len()));
    format!("{names}Units: {}.", text::list(counts, by_status.len()))
}

pub fn with_account(error: Error, journal: &Journal, is_final: bool) -> Error {
    let mut error = account(journal, &error.cause)
        .into_iter()
        .fold(error, Error::noting);
    if !is_final
        && (journal.is_committed()
            || matches!(error.code, Code::CodebuildFailed | Code::ExecutionFailed))
    {
        error.fix += " This is not final: repeat the apply, and it goes on from here.";
    }
    error
}

/// Where Terraform was cut off the journal may have missed a start, so such a unit's own failure tells of it.
pub fn never_started(journal: &Journal, approved: &ApprovedPlan, is_final: bool) -> Option<String> {
    let mut names = Vec::new();
    for (unit, plan) in approved.manifest.units.iter().zip(&approved.plans) {
        let log = &journal.units[&unit.spec.name];
        if log.state != UnitState::Applied && !log.is_complete && !settling::is_interrupted(log) {
            let unstarted = PartialApply::of(log, None).never_started(plan);
            names.extend(unstarted.iter().map(|name| unit.spec.label() + name));
        }
    }
    let lead = if is_final {
        "Never started"
    } else {
        "Not started yet"
    };
    let is_known = journal.execution.is_none() && (is_final || journal.has_started());
    (is_known && !names.is_empty()).then(|| format!("{lead}: {}.", text::list(names, NAMED)))
}

/// The answer of an invocation that could not close the journal. A final success waits for a repeat that can.
pub fn unrecorded(
    answer: Result<Answer>,
    journal: &Journal,
    failure: Error,
    may_repeat: bool,
    cx: &Context<'_>,
) -> Result<Answer> {
    let note = format!("the journal cannot be written: {}", failure.cause);
    match answer {
        Err(error) => Err(error.noting(format!("This is not on record, since {note}"))),
        Ok(_)
            if may_repeat
                && journal.phase.ending().is_some()
                && failure.code != Code::AccessDenied =>
        {
            Ok(cx.in_progress(
                "Terraform has ended, and that is not on record yet. A repeat records it.",
            ))
        }
        Ok(_) => Err(with_account(
            Error {
                cause: note,
                ..failure
            },
            journal,
            false,
        )),
    }
}

/// The answer of an invocation that was thought dead, and finds the journal `found` in place of its own.
pub fn taken_over(
    own: Result<Answer>,
    journal: &Journal,
    found: &Versioned<Journal>,
) -> Result<Answer> {
    let error = match found.as_ref().map(|(found, _)| (found, &found.phase)) {
        Some((found, Phase::Succeeded(outcome))) => {
            return Ok(answer(Outcome::clone(outcome), found));
        }
        Some((_, Phase::Failed(error))) => (**error).clone(),
        _ => lease::taken_over(),
    };
    let own = own.map_or_else(|error| error.cause, |_| account(journal, "").join("\n"));
    Err(error.noting(format!(
        "This process was taken for dead, and knows this of its own work:\n{own}"
    )))
}

pub fn answer(outcome: Outcome, journal: &Journal) -> Answer {
    Answer {
        details: details(journal),
        ..outcome.into()
    }
    .with_outputs(journal.public_outputs())
}

/// What became of each unit, and why.
pub fn details(journal: &Journal) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, log) in &journal.units {
        lines.extend(
            journal
                .is_of_tree
                .then(|| format!("{name}: {}", log.state.word())),
        );
        lines.extend(log.warnings.iter().map(|warning| String::clone(warning)));
        if let UnitState::Unapproved(objections) = &log.state {
            lines.extend(objections.iter().take(100).map(|line| String::clone(line)));
        }
    }
    lines
}
