//! Going from one wave of a fleet to the next.
//!
//! A wave ends when none of its units can go on. The next begins only if few enough places have failed, the pause is
//! over, no alarm fires, and the plan is still the one to apply.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Effect, WaveCheck, approval::ApprovedPlan, lease::JournalLease, machine::Context};
use crate::{
    base::{
        error::{Code, Error, Result},
        text,
    },
    request::{Fleet, items},
    run::journal::{Journal, UnitState},
    unit::PlannedUnit,
};

const LOOK_AT_ALARMS: Duration = Duration::from_secs(30);

/// Where one invocation stands between two waves.
#[derive(Default)]
pub enum WaveGate {
    #[default]
    Idle,
    Checking,
    WaitingUntil(Timestamp),
    /// A repeat of the apply may get past this.
    Halted(Error),
    /// No later wave of this plan will start.
    Closed(Error),
}

impl WaveGate {
    /// Call it when nothing of the current wave can go on. Returns whether there is something to wait for.
    pub fn wait_for_next(
        &mut self,
        lease: &mut JournalLease,
        approved: &ApprovedPlan,
        cx: &mut Context<'_>,
    ) -> bool {
        let Some(fleet) = next_may_begin(lease.journal(), approved) else {
            return false;
        };
        match *self {
            Self::Halted(_) | Self::Closed(_) => return false,
            Self::Checking => {}
            Self::WaitingUntil(moment) if cx.now < moment => cx.wake_at(moment),
            Self::Idle | Self::WaitingUntil(_) => {
                if lease.journal().wave_ended.is_none() {
                    lease.edit().wave_ended = Some(cx.now);
                    lease.flush();
                    cx.log(between_waves(lease.journal(), approved).unwrap_or_default());
                }
                let journal = lease.journal().clone().into();
                cx.effects.push(Effect::CheckWave {
                    journal,
                    alarms: items(&fleet.alarms).to_vec(),
                });
                *self = Self::Checking;
            }
        }
        true
    }

    /// `has_stack` tells whether this run has made the stack's record name it.
    pub fn checked(
        &mut self,
        found: Result<WaveCheck>,
        has_stack: bool,
        lease: &mut JournalLease,
        approved: &ApprovedPlan,
        cx: &Context<'_>,
    ) {
        let manifest = &approved.manifest;
        let pause = approved
            .options
            .fleet
            .as_deref()
            .map(Fleet::pause)
            .unwrap_or_default();
        let begins = lease.journal().wave_ended.unwrap_or(cx.now) + pause;
        *self = match found {
            Err(error) => Self::Halted(error),
            Ok(WaveCheck {
                last_run: Some(other),
                ..
            }) if has_stack && other != manifest.run_id => {
                let cause = format!("run {other} has applied the stack since this run began");
                Self::Closed(
                    Code::Superseded
                        .error(cause, "Plan again, if some places still need a change."),
                )
            }
            Ok(_) if manifest.expires < cx.now => {
                let cause = format!(
                    "the plan expired at {:.0}, before its next wave",
                    manifest.expires
                );
                Self::Closed(Code::PlanExpired.error(cause, "Plan and approve again."))
            }
            Ok(WaveCheck { firing_alarms, .. }) if !firing_alarms.is_empty() => {
                let cause = format!("an alarm is firing: {}", text::list(firing_alarms, 10));
                Self::Halted(Code::AlarmFiring.error(
                        cause,
                        "If the release is the cause, release a fix. Otherwise wait until the alarm clears.",
                    ))
            }
            Ok(_) if cx.now < begins => Self::WaitingUntil(begins.min(cx.now + LOOK_AT_ALARMS)),
            Ok(_) => {
                let next = next_wave(lease.journal(), approved);
                let journal = lease.edit();
                (journal.wave, journal.wave_ended) = (next.unwrap_or(journal.wave), None);
                Self::Idle
            }
        };
    }
}

fn next_wave(journal: &Journal, approved: &ApprovedPlan) -> Option<usize> {
    approved
        .manifest
        .units
        .iter()
        .map(|unit| unit.wave)
        .filter(|wave| *wave > journal.wave)
        .min()
}

/// Once a wave has ended, a place that is not applied has failed, or waits for one that has.
fn failed_places(journal: &Journal, approved: &ApprovedPlan) -> usize {
    let has_failed = |unit: &&PlannedUnit| {
        unit.wave <= journal.wave && journal.units[&unit.spec.name].state != UnitState::Applied
    };
    approved
        .manifest
        .units
        .iter()
        .filter(has_failed)
        .map(|unit| &unit.spec.place)
        .collect::<BTreeSet<_>>()
        .len()
}

/// Returns the fleet, if it has another wave and few enough of its places have failed.
pub fn next_may_begin<'a>(journal: &Journal, approved: &'a ApprovedPlan) -> Option<&'a Fleet> {
    let fleet = approved.options.fleet.as_deref()?;
    next_wave(journal, approved)?;
    (failed_places(journal, approved) <= fleet.max_failures.unwrap_or(0)).then_some(fleet)
}

/// Returns the number of the current wave and how many there are, as a reader counts them.
fn position(journal: &Journal, approved: &ApprovedPlan) -> String {
    let last = approved
        .manifest
        .units
        .iter()
        .map(|unit| unit.wave)
        .max()
        .unwrap_or(0);
    format!("wave {} of {}", journal.wave + 1, last + 1)
}

/// Says what the apply waits for, if it is between two waves.
pub fn between_waves(journal: &Journal, approved: &ApprovedPlan) -> Option<String> {
    let pause = approved.options.fleet.as_ref()?.pause();
    let begins = journal.wave_ended? + pause;
    let when = if pause.is_zero() {
        String::new()
    } else {
        format!(" The next begins at {begins:.0}.")
    };
    Some(format!(
        "After {}, {}{when}",
        position(journal, approved),
        journal.units_applied()
    ))
}

/// Says why a failed apply has left waves unstarted, if it has.
pub fn why_stopped(journal: &Journal, approved: &ApprovedPlan) -> Option<String> {
    let most = approved.options.fleet.as_ref()?.max_failures.unwrap_or(0);
    next_wave(journal, approved)?;
    let failed = failed_places(journal, approved);
    let why = if failed > most {
        format!(
            ", since it left {} not applied and max_failures is {most}",
            text::count(failed, "place")
        )
    } else {
        String::new()
    };
    Some(format!(
        "The release stopped after {}{why}.",
        position(journal, approved)
    ))
}

/// A place whose Terraform failed has all that it did in its state, so a repeat can plan what is left.
pub fn can_be_retried(unit: &PlannedUnit, error: &Error) -> bool {
    unit.spec.place.is_some() && error.code == Code::ApplyFailed
}

/// For an apply that somebody repeats after a failure. The pause starts again, so that the alarms are watched for all of it.
pub fn reopen(journal: &mut Journal, approved: &ApprovedPlan) {
    journal.wave_ended = None;
    for unit in &approved.manifest.units {
        let has_failed = |state: &UnitState| {
            state
                .error()
                .is_some_and(|error| can_be_retried(unit, error))
        };
        if let Some(log) = journal
            .units
            .get_mut(&unit.spec.name)
            .filter(|log| has_failed(&log.state))
        {
            Arc::make_mut(log).state = UnitState::Paused;
        }
    }
}
