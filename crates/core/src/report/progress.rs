//! How far a running apply is.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::summary::Summary;
use crate::{
    base::text,
    redact::MASK,
    run::journal::{Journal, UnitState},
    terraform::{action::Action, address::config_address},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// A replace is two steps.
    pub done: usize,
    pub total: usize,
    /// The one that has taken longest comes first.
    pub in_flight: Vec<InFlight>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InFlight {
    /// This is `None` for a lone root.
    pub unit: Option<String>,
    pub address: String,
    pub action: Action,
    pub seconds: u64,
}

/// The addresses of a summary. Whoever has not opened the bundle knows no secrets, and may show only these.
pub struct PublishedAddresses<'a> {
    plain: BTreeSet<&'a str>,
    masked: Vec<&'a str>,
}

impl<'a> PublishedAddresses<'a> {
    pub fn of(summary: &'a Summary) -> Self {
        let all = summary.changes.iter().map(|entry| entry.address.as_str());
        let (masked, plain): (Vec<_>, Vec<_>) = all.partition(|address| address.contains(MASK));
        Self {
            plain: plain.into_iter().collect(),
            masked,
        }
    }

    /// An address that the summary lacks loses its keys, since those may be secrets.
    pub fn shown(&self, address: &str) -> String {
        if self.plain.contains(address) || !address.contains('"') {
            return address.to_owned();
        }
        let mut patterns = self.masked.iter();
        let published = patterns.find(|pattern| text::matches(pattern, MASK, address));
        published.map_or_else(|| config_address(address), ToString::to_string)
    }
}

impl Progress {
    pub fn of(summary: &Summary, journal: &Journal, now: Timestamp) -> Self {
        let published = PublishedAddresses::of(summary);
        let mut in_flight = Vec::new();
        for (name, log) in &journal.units {
            if log.state != UnitState::Applying {
                continue;
            }
            let open = log
                .latest_steps()
                .filter(|step| step.finished.is_none() && !step.errored);
            in_flight.extend(open.map(|step| {
                InFlight {
                    unit: journal.is_of_tree.then(|| name.to_string()),
                    address: published.shown(&step.address),
                    action: step.action,
                    seconds: now
                        .duration_since(step.started)
                        .as_secs()
                        .max(0)
                        .cast_unsigned(),
                }
            }));
        }
        in_flight.sort_by_key(|step| std::cmp::Reverse(step.seconds));
        let done = journal.finished_steps();
        let planned: usize = summary.changes.iter().map(|it| it.action.steps()).sum();
        Self {
            done,
            // A deferred unit may do more than its provisional plan showed.
            total: planned.max(done + in_flight.len()),
            in_flight,
        }
    }

    pub fn percent(&self) -> usize {
        100 * self.done / self.total.max(1)
    }

    /// Such as `3 of 10 steps done. In flight: a.b (create, 12s).`
    pub fn in_words(&self) -> String {
        let total = text::count(self.total, "step");
        let done = format!("{} of {total} done.", self.done);
        if self.in_flight.is_empty() {
            return done;
        }
        let steps = self.in_flight.iter().map(InFlight::in_words);
        format!("{done} In flight: {}.", text::list(steps, 2))
    }
}

impl InFlight {
    pub fn in_words(&self) -> String {
        let unit = self.unit.as_ref().map(|unit| format!("{unit}: "));
        let time = SignedDuration::from_secs(self.seconds.cast_signed());
        format!(
            "{}{} ({}, {time:#})",
            unit.unwrap_or_default(),
            self.address,
            self.action.as_str()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        report::summary::Entry,
        run::{
            journal::{Step, UnitLog},
            outcome::{Outcome, Status},
        },
    };

    #[test]
    fn steps_are_counted_and_named_only_as_the_summary_names_them() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut summary = Summary::bare(Outcome::bare(Status::Planned, "x"));
        let masked = format!("a.b[\"{MASK}\"]");
        let changes = [
            ("a.done", Action::Replace),
            ("a.moved", Action::Move),
            ("a.plain[0]", Action::Update),
            (&masked, Action::Create),
            ("a.later", Action::Delete),
        ];
        summary
            .changes
            .extend(changes.map(|(address, action)| Entry {
                unit: ".".into(),
                address: address.into(),
                action,
            }));
        let step = |address: &str, started, finished: Option<i64>| Step {
            address: address.into(),
            action: Action::Create,
            started: at(started),
            finished: finished.map(at),
            errored: false,
            id: None,
        };
        let log = UnitLog {
            state: UnitState::Applying,
            steps: vec![
                step("a.done", 0, Some(5)),
                step("a.plain[0]", 99, None),
                step("a.b[\"hunter22\"]", 10, None),
                step("a.unseen[\"hunter22\"]", 90, None),
            ],
            ..UnitLog::default()
        };
        let journal = Journal {
            units: [(".".into(), log.into())].into(),
            ..Journal::default()
        };
        let progress = Progress::of(&summary, &journal, at(100));
        assert_eq!(
            progress.in_words(),
            format!(
                "1 of 5 steps done. In flight: {masked} (create, 1m 30s), a.unseen (create, 10s) and 1 more."
            )
        );
        assert_eq!(
            (progress.percent(), &*progress.in_flight[2].address),
            (20, "a.plain[0]")
        );
    }
}
