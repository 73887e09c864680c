//! A journal that is too large to upload whole at every step.
//!
//! Its owner moves what has changed into numbered parts, each of which is written once. The journal itself then holds
//! only their count and the latest changes. It is whole again when its owner gives it back.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::journal as v1;
use crate::{
    base::{error::Result, ids::UnitName},
    run::journal::{Journal, Phase, Step, UnitLog},
    stored::encode,
};

/// Changes of more bytes than this become a part.
const MOST_IN_HEAD: usize = 16_000;

/// What lies at the journal's own key while it has parts. A release that knows no parts finds it damaged, and stops.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct JournalHead(v1::Journal<UnitsInParts>);

#[derive(Serialize, Deserialize)]
pub struct UnitsInParts {
    parts: usize,
    latest: JournalPart,
}

/// The units that have changed since the part before.
#[derive(Default, Serialize, Deserialize)]
pub struct JournalPart {
    changed: BTreeMap<UnitName, ChangedUnit>,
}

#[derive(Serialize, Deserialize)]
struct ChangedUnit {
    without_steps: v1::UnitLog,
    step_count: usize,
    /// These are the steps that are new or have ended, by position.
    steps: Vec<(usize, Step)>,
}

/// One owner's way through the versions of a journal.
///
/// [`Self::encode`] gives what to store at the journal's key. Before that, store each [`Self::unsent_part`].
#[derive(Default)]
pub struct JournalWriter {
    /// The parts together hold these.
    in_parts: BTreeMap<UnitName, Arc<UnitLog>>,
    parts: usize,
    /// A write that failed may still land, so a part is only ever sent with the same bytes.
    unsent: VecDeque<Vec<u8>>,
}

impl JournalWriter {
    pub fn encode(&mut self, mut journal: Journal) -> Result<Vec<u8>> {
        if !matches!(journal.phase, Phase::Running(_)) {
            return encode(&journal);
        }
        let mut latest = self.changes_in(&journal);
        let part = encode(&latest)?;
        if part.len() > MOST_IN_HEAD {
            self.unsent.push_back(part);
            self.parts += 1;
            self.in_parts = std::mem::take(&mut journal.units);
            latest = JournalPart::default();
        }
        if self.parts == 0 {
            return encode(&journal);
        }
        journal.units.clear();
        encode(&JournalHead(v1::Journal::from(journal).with_units(
            UnitsInParts {
                parts: self.parts,
                latest,
            },
        )))
    }

    /// Returns its number and its bytes.
    pub fn unsent_part(&self) -> Option<(usize, &[u8])> {
        Some((self.parts - self.unsent.len(), self.unsent.front()?))
    }

    pub fn note_part_stored(&mut self) {
        self.unsent.pop_front();
    }

    fn changes_in(&self, journal: &Journal) -> JournalPart {
        let mut part = JournalPart::default();
        // An owner adds units and removes none, so one walk pairs them.
        let mut stored = self.in_parts.iter().peekable();
        for (name, log) in &journal.units {
            let earlier = stored
                .next_if(|(other, _)| *other == name)
                .map(|(_, log)| log);
            if earlier.is_some_and(|earlier| Arc::ptr_eq(earlier, log)) {
                continue;
            }
            let mut log = UnitLog::clone(log);
            let step_count = log.steps.len();
            let is_new =
                |(at, step): &(usize, Step)| earlier.and_then(|it| it.steps.get(*at)) != Some(step);
            let steps = log.steps.drain(..).enumerate().filter(is_new).collect();
            part.changed.insert(
                name.clone(),
                ChangedUnit {
                    without_steps: log.into(),
                    step_count,
                    steps,
                },
            );
        }
        part
    }
}

impl JournalHead {
    /// Returns the id of the owner that has written the parts, and how many there are.
    pub fn parts(&self) -> (&str, usize) {
        (&self.0.written_by, self.0.units.parts)
    }

    pub fn joined_with(mut self, parts: Vec<JournalPart>) -> Journal {
        let latest = std::mem::take(&mut self.0.units.latest);
        let mut units: BTreeMap<UnitName, v1::UnitLog> = BTreeMap::new();
        for (name, change) in parts
            .into_iter()
            .chain([latest])
            .flat_map(|part| part.changed)
        {
            let mut steps = units
                .remove(&name)
                .map(|earlier| earlier.steps)
                .unwrap_or_default();
            steps.truncate(change.step_count);
            for (at, step) in change.steps {
                match steps.get_mut(at) {
                    Some(earlier) => *earlier = step,
                    None => steps.push(step),
                }
            }
            let mut log = change.without_steps;
            log.steps = steps;
            units.insert(name, log);
        }
        self.0.with_units(units).into()
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{
        run::journal::{Owner, UnitState},
        stored::decode,
        terraform::action::Action,
    };

    /// Applies `units` units of `steps` steps, with a write after each edit, and returns how many bytes were sent.
    fn apply(units: usize, steps: usize, seed: u64, is_read_back: bool) -> usize {
        let mut random = fastrand::Rng::with_seed(seed);
        let now = Timestamp::UNIX_EPOCH;
        let names: Vec<UnitName> = (0..units)
            .map(|at| format!("unit-{at:04}").into())
            .collect();
        let mut journal = Journal {
            phase: Phase::Running(Owner::new("owner", None, now)),
            written_by: "owner".into(),
            units: names
                .iter()
                .map(|name| (name.clone(), Arc::default()))
                .collect(),
            is_of_tree: true,
            ..Journal::default()
        };
        let mut writer = JournalWriter::default();
        let mut parts: Vec<Vec<u8>> = Vec::new();
        let mut sent = 0;
        for (name, at) in names
            .iter()
            .flat_map(|name| (0..steps).map(move |at| (name, at)))
        {
            let log = Arc::make_mut(journal.units.get_mut(name).unwrap());
            log.state = if at + 1 == steps {
                UnitState::Applied
            } else {
                UnitState::Applying
            };
            let address = format!("terraform_data.a[{at}]");
            log.steps.push(Step {
                address,
                action: Action::Create,
                started: now,
                finished: None,
                errored: false,
                id: None,
            });
            let ended = random.usize(..log.steps.len());
            log.steps[ended].finished = Some(now);

            let head = writer.encode(journal.clone()).unwrap();
            let is_refused = random.u8(..5) == 0;
            if is_refused {
                continue;
            }
            while let Some((number, bytes)) = writer.unsent_part() {
                assert_eq!(number, parts.len());
                parts.push(bytes.to_vec());
                writer.note_part_stored();
            }
            sent += head.len();
            if is_read_back {
                let read = decode::<Journal>("journal", &head).unwrap_or_else(|_| {
                    let head: JournalHead = decode("journal", &head).unwrap();
                    assert_eq!(head.parts(), ("owner", parts.len()));
                    head.joined_with(
                        parts
                            .iter()
                            .map(|part| decode("part", part).unwrap())
                            .collect(),
                    )
                });
                assert_eq!(
                    encode(&read).unwrap(),
                    encode(&journal).unwrap(),
                    "seed {seed}"
                );
            }
        }
        assert!(!parts.is_empty());
        journal.phase = Phase::Open;
        assert_eq!(
            writer.encode(journal.clone()).unwrap(),
            encode(&journal).unwrap()
        );
        sent + parts.concat().len()
    }

    #[test]
    fn each_version_reads_back_as_it_was() {
        for seed in 0..3 {
            apply(1, 150, seed, true);
            apply(30, 4, seed, true);
        }
    }

    #[test]
    fn ten_times_the_work_sends_about_ten_times_the_bytes() {
        for (small, large) in [((100, 2), (1000, 2)), ((1, 300), (1, 3000))] {
            let [small, large] = [small, large].map(|(units, steps)| apply(units, steps, 1, false));
            assert!(large < small * 12, "{small} and {large} bytes");
        }
    }
}
