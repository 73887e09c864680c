//! What a stack's record keeps of each unit, from one run to the next.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    base::{
        digest,
        ids::{RunId, StateId, UnitName},
        text,
    },
    request::HookStage,
    run::{
        journal::{Journal, UnitState},
        manifest::Manifest,
    },
    terraform::{fingerprints::Fingerprints, remote_state::UsedOutputs, state::Revision},
    unit::{
        Inputs, LeftOut, LeftOutUnit, UnitSpec, hook_input,
        outputs::{OutputDigests, PublicOutputs, differing_keys},
        versions::UsedVersions,
    },
};

/// By name.
#[derive(Clone, Default)]
pub struct KnownUnits(pub BTreeMap<UnitName, KnownUnit>);

#[derive(Clone, Default)]
pub struct KnownUnit {
    /// The last bundle whose source has it as it was planned.
    pub bundle_file: String,
    /// The one before, until the apply of that plan begins. It is empty if the unit has never been applied.
    pub earlier_bundle_file: Option<String>,
    /// The last run that has planned it and begun to apply.
    pub run_id: Option<RunId>,
    /// Why it is planned every time.
    pub doubt: Option<String>,
    pub is_in_tree: bool,
    /// Its name ends in a place.
    pub is_in_fleet: bool,
    pub progress: Progress,
    pub inputs: Option<Inputs>,
    pub state: Option<StateId>,
    /// Of that state, as the stack has left it.
    pub serial: Option<StateSerial>,
    pub account: Option<String>,
    pub region: Option<String>,
    /// The states whose outputs it uses.
    pub reads: BTreeMap<StateId, UsedOutputs>,
    pub outputs: PublicOutputs,
    pub output_digests: OutputDigests,
    /// Of the secrets that its state may hold.
    pub fingerprints: Fingerprints,
    pub accepted_access: BTreeSet<String>,
    pub versions: UsedVersions,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StateSerial {
    /// The lineage itself is the key of the outputs' digests.
    pub lineage_digest: String,
    pub serial: u64,
}

impl StateSerial {
    /// `None` of a state that does not exist.
    pub fn of(revision: &Revision) -> Option<Self> {
        let lineage_digest = digest::short(&revision.lineage);
        (*revision != Revision::default()).then_some(Self {
            lineage_digest,
            serial: revision.serial,
        })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// Written before a run changes anything, so that a failure or a kill is not forgotten.
    #[default]
    Started,
    Destroying,
    Applied,
    /// An output that it uses has changed since it was applied.
    Outdated,
    /// It has left the source or the fleet.
    Removed,
}

impl KnownUnit {
    /// `None` if `unit` is as it was applied.
    pub fn difference(known: Option<&Self>, unit: &UnitSpec) -> Option<String> {
        let Some(known) = known else {
            return Some("the stack has not applied it yet".into());
        };
        let changed = known
            .inputs
            .as_ref()
            .zip(unit.inputs.as_ref())
            .map(|(old, new)| differing_keys(old, new));
        Some(match (changed, known.progress) {
            (None, _) => "the stack has no record of its inputs".into(),
            (Some(changed), _) if !changed.is_empty() => {
                format!("changed: {}", text::list(changed, 5))
            }
            (_, Progress::Started | Progress::Destroying) => "its last apply did not finish".into(),
            (_, Progress::Outdated) => {
                "an output that it uses has changed since its last apply".into()
            }
            (_, Progress::Removed) => "it is back in the source or the fleet".into(),
            (_, Progress::Applied) if known.run_id.is_none() => {
                "an earlier release has applied it".into()
            }
            (_, Progress::Applied) => return known.doubt.clone(),
        })
    }

    fn is_built_by_hooks(&self) -> bool {
        let input = hook_input(HookStage::BeforeInit);
        self.inputs.iter().any(|all| all.contains_key(&input))
    }

    /// The bundle with the code that it last applied, whole or in part.
    pub fn applied_bundle_file(&self) -> Option<&String> {
        Some(
            self.earlier_bundle_file
                .as_ref()
                .unwrap_or(&self.bundle_file),
        )
        .filter(|file| !file.is_empty())
    }
}

impl KnownUnits {
    /// The record of `unit`, if it was made with the inputs that the unit has now.
    pub fn with_inputs_of(&self, unit: &UnitSpec) -> Option<&KnownUnit> {
        self.0
            .get(&unit.name)
            .filter(|known| known.inputs.is_some() && known.inputs == unit.inputs)
    }

    /// A unit that has moved keeps its state, and so the secrets in it.
    pub fn give_fingerprints(&self, units: &mut [UnitSpec]) {
        let names: BTreeSet<_> = units.iter().map(|unit| unit.name.clone()).collect();
        let mut of_missing = Fingerprints::default();
        for (_, known) in self.0.iter().filter(|(name, _)| !names.contains(*name)) {
            of_missing.add(&known.fingerprints);
        }
        for unit in units {
            unit.fingerprints = self
                .0
                .get(&unit.name)
                .map_or(&of_missing, |known| &known.fingerprints)
                .clone();
        }
    }

    pub fn versions(&self) -> UsedVersions {
        let mut all = UsedVersions::default();
        self.0.values().for_each(|known| all.add(&known.versions));
        all
    }

    /// For [`Manifest::skipped_after`].
    pub fn last_runs(&self, left_out: &[LeftOutUnit]) -> BTreeMap<UnitName, RunId> {
        let skipped = left_out
            .iter()
            .filter(|unit| unit.why == LeftOut::Unchanged)
            .map(|unit| &unit.name);
        skipped
            .filter_map(|name| Some((name.clone(), self.0.get(name)?.run_id.clone()?)))
            .collect()
    }

    /// The units that `manifest` skips, and that another run has applied or destroyed since it was planned.
    pub fn applied_since<'a>(&self, manifest: &'a Manifest) -> Vec<&'a UnitName> {
        let last_run = |name: &UnitName| self.0.get(name)?.run_id.as_ref();
        manifest
            .skipped_units()
            .filter(|name| last_run(name) != manifest.skipped_after.get(*name))
            .collect()
    }

    /// As the apply of `manifest` begins. Unless `is_as_compared`, another run has applied since it was planned.
    pub fn start(&mut self, manifest: &Manifest, bundle_file: &str, is_as_compared: bool) {
        // A lone root in another folder has taken the stack's name.
        if manifest.units.iter().any(|unit| !unit.spec.is_in_tree()) {
            self.0.retain(|name, known| {
                known.is_in_tree || manifest.unit_names().any(|unit| unit == name)
            });
        }
        for unit in &manifest.left_out {
            let is_skipped = unit.why == LeftOut::Unchanged;
            match (
                &unit.why,
                self.0
                    .get_mut(&unit.name)
                    .filter(|_| is_as_compared || is_skipped),
            ) {
                (LeftOut::Dismissed | LeftOut::MovedTo(_), _) => drop(self.0.remove(&unit.name)),
                // Only the bundle that has planned it holds what its hooks have built.
                (LeftOut::Unchanged, Some(known)) if known.is_built_by_hooks() => {}
                (LeftOut::Unchanged, Some(known)) => known.bundle_file = bundle_file.to_owned(),
                (LeftOut::Removed | LeftOut::LeftFleet | LeftOut::ToDestroy, Some(known)) => {
                    known.progress = Progress::Removed
                }
                (LeftOut::Failed(_) | LeftOut::Blocked(_), _) | (_, None) => {}
            }
        }
        let is_whole = !manifest.options.is_partial();
        let is_fleet = manifest.options.fleet.is_some();
        let skipped: Vec<_> = manifest
            .skipped_units()
            .chain(manifest.failed_units())
            .map(|name| UnitSpec::named(name, is_fleet))
            .collect();
        let folders: BTreeSet<_> = manifest
            .specs()
            .chain(&skipped)
            .map(UnitSpec::folder)
            .collect();
        for unit in &manifest.units {
            let mut reads = BTreeMap::new();
            let own = unit
                .notes
                .iter()
                .flat_map(|notes| notes.remote_states.values())
                .map(|it| (&it.state, &it.used));
            let state_of = |other: &UnitName| self.0.get(other)?.state.as_ref();
            let stated = unit
                .spec
                .depends_on
                .iter()
                .filter_map(|other| Some((state_of(other)?, unit.spec.outputs_used_of(other))));
            own.chain(stated).for_each(|(state, used)| {
                reads
                    .entry(state.clone())
                    .or_insert(UsedOutputs::NONE)
                    .add(used)
            });

            let known = self.0.entry(unit.spec.name.clone()).or_default();
            known.fingerprints.add(&unit.spec.fingerprints);
            let destroys =
                unit.spec.last_applied.is_some() || (manifest.options.destroys() && is_whole);
            known.progress = if destroys {
                Progress::Destroying
            } else {
                Progress::Started
            };
            known.run_id = Some(manifest.run_id.clone());
            if unit.spec.last_applied.is_none() {
                known
                    .earlier_bundle_file
                    .get_or_insert_with(|| known.bundle_file.clone());
                known.doubt = unit.doubt(&folders);
                known.is_in_fleet = unit.spec.place.is_some();
                (known.bundle_file, known.is_in_tree) =
                    (bundle_file.to_owned(), unit.spec.is_in_tree());
                (known.inputs, known.state) = (
                    unit.spec.inputs.clone().filter(|_| is_whole),
                    unit.spec.state.clone(),
                );
                known.reads = reads;
                if let Some(notes) = unit.notes.as_ref().filter(|it| !it.versions.is_empty()) {
                    known.versions.clone_from(&notes.versions);
                }
                known.accepted_access.clone_from(&unit.spec.accepted_access);
                known.serial = unit.planned_revision().and_then(StateSerial::of);
                (known.account, known.region) = manifest.place_of(unit);
            }
        }
    }

    /// Takes over the units that the run has applied so far.
    pub fn complete_from(&mut self, journal: &Journal) {
        for (name, log) in &journal.units {
            let Some(known) = self.0.get_mut(name) else {
                continue;
            };
            if let Some(fingerprints) = &log.fingerprints {
                known.fingerprints = fingerprints.clone();
            }
            if log.started.is_some() || log.state == UnitState::Applied {
                known.earlier_bundle_file = None;
            }
            if let Some(revision) = &log.revision {
                known.serial = StateSerial::of(revision);
            }
        }
        let mut changed_outputs = BTreeMap::new();
        for (name, log) in journal
            .units
            .iter()
            .filter(|(_, log)| log.state == UnitState::Applied && !log.is_failure_ignored)
        {
            let Some(known) = self.0.get_mut(name) else {
                continue;
            };
            let changed: Vec<_> = differing_keys(&known.output_digests, &log.output_digests)
                .into_iter()
                .cloned()
                .collect();
            changed_outputs.extend(known.state.clone().map(|state| (state, changed)));
            (known.outputs, known.output_digests) =
                (log.public_outputs(), log.output_digests.clone());
            match known.progress {
                Progress::Started => known.progress = Progress::Applied,
                Progress::Destroying => drop(self.0.remove(name)),
                _ => {}
            }
        }
        // The run may have been too narrow to plan them.
        for (_, known) in self.0.iter_mut().filter(|(name, known)| {
            known.progress == Progress::Applied && !journal.units.contains_key(*name)
        }) {
            let is_reached = |(state, used): (&StateId, &UsedOutputs)| {
                changed_outputs
                    .get(state)
                    .is_some_and(|names| names.iter().any(|name| used.includes(name)))
            };
            if known.reads.iter().any(is_reached) {
                known.progress = Progress::Outdated;
            }
        }
    }

    /// Those of units that a run has skipped.
    pub fn add_outputs<'a>(
        &self,
        to: &mut PublicOutputs,
        units: impl IntoIterator<Item = &'a str>,
        is_tree: bool,
    ) {
        for (name, known) in units
            .into_iter()
            .filter_map(|name| self.0.get_key_value(name))
        {
            to.add(is_tree.then_some(name), known.outputs.clone());
        }
    }
}
