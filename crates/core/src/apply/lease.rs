//! Owning a journal: writing it as it changes, and learning what the store has.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Effect, Versioned, machine::Context};
use crate::{
    base::error::{Code, Error, Result},
    run::journal::{Journal, Owner, Phase, UnitLog},
};

/// The least time between two writes that nothing waits for.
const WRITE_EVERY: Duration = Duration::from_millis(400);
const RENEW_EVERY: Duration = Duration::from_secs(15);
/// The store counts as failing after this many failures in a row, over this long.
const FAILURES: (u32, Duration) = (3, Duration::from_secs(10));

/// Leave to start Terraform on a unit. Only the store's answer to a write yields one.
pub struct StartPermit(());

/// Names the journal as it was at one moment, to ask later whether the store has it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(u64);

pub struct JournalLease {
    owner: Owner,
    journal: Journal,
    version: Option<String>,
    edited: Generation,
    /// Somebody waits for this one, so it is written without delay.
    awaited: Generation,
    stored: Generation,
    /// The owner's deadline as the store has it.
    stored_deadline: Timestamp,
    /// A write is under way, or the read that explains its refusal.
    writing: Option<Generation>,
    last_write: Timestamp,
    failures: Option<Failures>,
    /// Another owner's journal, once one has replaced ours.
    lost_to: Option<Versioned<Journal>>,
}

struct Failures {
    count: u32,
    since: Timestamp,
    last: Error,
}

pub fn taken_over() -> Error {
    Code::Interrupted.error(
        "another invocation has taken this apply over",
        "Repeat the apply to learn how it ended.",
    )
}

impl JournalLease {
    /// The lease holds once its first write is stored.
    pub fn claim(
        mut journal: Journal,
        version: Option<String>,
        owner: Owner,
        now: Timestamp,
    ) -> Self {
        journal.deaths += u32::from(matches!(journal.phase, Phase::Running(_)));
        (journal.phase, journal.written_by) = (Phase::Running(owner.clone()), owner.id.clone());
        Self {
            owner,
            journal,
            version,
            edited: Generation(1),
            awaited: Generation(1),
            stored: Generation(0),
            stored_deadline: now,
            writing: None,
            last_write: now,
            failures: None,
            lost_to: None,
        }
    }

    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn into_journal(self) -> Journal {
        self.journal
    }

    pub fn edit(&mut self) -> &mut Journal {
        self.edited.0 += 1;
        &mut self.journal
    }

    pub fn edit_unit(&mut self, name: &str) -> &mut UnitLog {
        Arc::make_mut(self.edit().units.entry(name.into()).or_default())
    }

    /// Has every edit so far written at once.
    pub fn flush(&mut self) -> Generation {
        self.awaited = self.edited;
        self.awaited
    }

    /// Starts the count of failures anew, so that the last write has tries of its own.
    pub fn close(&mut self, phase: Phase) -> Generation {
        (self.edit().phase, self.failures) = (phase, None);
        self.flush()
    }

    pub fn has_stored(&self, generation: Generation) -> bool {
        self.stored >= generation
    }

    /// A process that slept past its deadline may have been taken over, so it needs a newer answer.
    pub fn permit(&self, generation: Generation, now: Timestamp) -> Option<StartPermit> {
        (self.has_stored(generation) && self.lost_to.is_none() && now < self.stored_deadline)
            .then_some(StartPermit(()))
    }

    pub fn lost_to(&self) -> Option<&Versioned<Journal>> {
        self.lost_to.as_ref()
    }

    pub fn lasting_failure(&self, now: Timestamp) -> Option<&Error> {
        let lasts = |failures: &&Failures| {
            failures.last.code == Code::AccessDenied
                || (failures.count >= FAILURES.0 && failures.since + FAILURES.1 <= now)
        };
        self.failures
            .as_ref()
            .filter(lasts)
            .map(|failures| &failures.last)
    }

    /// Why nothing more should start.
    pub fn obstacle(&self, now: Timestamp) -> Option<Error> {
        let unwritten = |error: &Error| Error {
            cause: format!("the journal cannot be written: {}", error.cause),
            ..error.clone()
        };
        self.lost_to
            .as_ref()
            .map(|_| taken_over())
            .or_else(|| self.lasting_failure(now).map(unwritten))
    }

    /// Writes if a write is due, and otherwise asks to be woken when one will be.
    pub fn write_if_due(&mut self, cx: &mut Context<'_>) {
        let now = cx.now;
        if self.writing.is_some() || self.lost_to.is_some() {
            return;
        }
        let due = if self.awaited > self.stored && self.failures.is_none() {
            now
        } else if self.edited > self.stored || self.failures.is_some() {
            self.last_write + WRITE_EVERY
        } else {
            self.last_write + RENEW_EVERY
        };
        if now < due {
            return cx.wake_at(due);
        }
        self.owner.renew(now);
        if let Phase::Running(owner) = &mut self.journal.phase {
            owner.deadline = self.owner.deadline;
        }
        (self.journal.updated, self.last_write, self.writing) = (now, now, Some(self.edited));
        cx.effects.push(Effect::WriteJournal {
            journal: self.journal.clone().into(),
            version: self.version.clone(),
        });
    }

    pub fn written(&mut self, result: Result<Option<String>>, cx: &mut Context<'_>) {
        match result {
            Ok(Some(version)) => {
                (self.version, self.failures, self.stored_deadline) =
                    (Some(version), None, self.owner.deadline);
                self.stored = self.writing.take().unwrap_or(self.stored);
            }
            // An earlier write of ours may have landed after we gave up on it.
            Ok(None) => cx.effects.push(Effect::ReadJournal),
            Err(error) => self.failed(error),
        }
    }

    pub fn read_back(&mut self, result: Result<Versioned<Journal>>) {
        match result {
            Ok(Some((found, version))) if found.written_by == self.owner.id => {
                (self.version, self.writing) = (Some(version), None);
                self.edited.0 += 1;
            }
            Ok(found) => self.lost_to = Some(found),
            Err(error) => self.failed(error),
        }
    }

    fn failed(&mut self, last: Error) {
        let (count, since) = self
            .failures
            .take()
            .map_or((0, self.last_write), |so_far| (so_far.count, so_far.since));
        (self.failures, self.writing) = (
            Some(Failures {
                count: count + 1,
                since,
                last,
            }),
            None,
        );
    }
}
