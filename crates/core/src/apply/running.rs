//! Terraform at work on a unit: journalling each step, and learning which lock is its own.

use jiff::Timestamp;

use super::{UnitEffect, unit_context::UnitContext};
use crate::{
    run::journal::Step,
    terraform::{
        action::Action,
        events::{ApplyEvent, StepProgress},
        lock::Lock,
    },
};

/// A lock is Terraform's own if it was made between Terraform's start and its first message, and was there
/// while Terraform still had work to do.
#[derive(Default)]
pub enum Running {
    /// No message has shown that it holds the lock.
    #[default]
    Starting,
    ReadingLock {
        held_at: Timestamp,
    },
    /// The next message brings another read.
    LockUnreadable {
        held_at: Timestamp,
    },
    /// Terraform may have ended before this lock was read. Another step shows that it had not.
    Unconfirmed {
        lock_id: String,
    },
    Settled,
}

impl Running {
    pub fn after_event(self, event: ApplyEvent, unit: &mut UnitContext<'_, '_>) -> Self {
        let is_step = matches!(event, ApplyEvent::Step { .. });
        if let ApplyEvent::Step {
            address,
            action,
            id,
            progress,
        } = event
        {
            record_step(address, action, id, progress, unit);
        }
        let held_at = match self {
            Self::Starting => unit.cx.now,
            Self::LockUnreadable { held_at } if is_step => held_at,
            Self::Unconfirmed { lock_id } if is_step => return Self::adopt(lock_id, unit),
            _ => return self,
        };
        unit.ask(UnitEffect::ReadLock);
        Self::ReadingLock { held_at }
    }

    pub fn after_lock_read(self, lock: Lock, unit: &mut UnitContext<'_, '_>) -> Self {
        let Self::ReadingLock { held_at } = self else {
            return self;
        };
        match lock {
            Lock::Held(lock)
                if Some(lock.created) >= unit.log().started && lock.created <= held_at =>
            {
                if unit
                    .log()
                    .latest_steps()
                    .any(|step| step.finished.is_none() && !step.errored)
                {
                    Self::adopt(lock.id, unit)
                } else {
                    Self::Unconfirmed { lock_id: lock.id }
                }
            }
            Lock::Unreadable(_) => Self::LockUnreadable { held_at },
            Lock::Held(_) | Lock::Free => Self::Settled,
        }
    }

    fn adopt(lock_id: String, unit: &mut UnitContext<'_, '_>) -> Self {
        unit.edit().lock_id = Some(lock_id);
        Self::Settled
    }
}

fn record_step(
    address: String,
    action: Action,
    id: Option<String>,
    progress: StepProgress,
    unit: &mut UnitContext<'_, '_>,
) {
    let now = unit.cx.now;
    let log = unit.edit();
    if progress == StepProgress::Started {
        return log.steps.push(Step {
            address,
            action,
            started: now,
            finished: None,
            errored: false,
            id,
        });
    }
    let is_open = |step: &&mut Step| {
        step.address == address && step.action == action && step.finished.is_none()
    };
    if let Some(step) = log.steps.iter_mut().rev().find(is_open) {
        step.errored = progress == StepProgress::Errored;
        step.finished = (!step.errored).then_some(now);
        step.id = id.or(step.id.take());
    }
}
