//! A stack's last apply, kept for drift checks.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{journal::Journal, manifest::Manifest};
use crate::{outputs::PublicOutputs, request::items, text};

#[derive(Clone, Serialize, Deserialize)]
pub struct StackRecord {
    pub run_id: String,
    /// Later than that of the record before, whatever the clocks say.
    pub started: Timestamp,
    /// A copy from the journal, which expires. `None` until the apply has ended and the copy is made.
    pub ending: Option<String>,
    pub targeted: bool,
    #[serde(default)]
    only_refreshed: bool,
    /// The plan destroys everything.
    #[serde(default)]
    destroys: bool,
    /// That plan was applied.
    pub destroyed: bool,
    pub units: Vec<String>,
    /// Where each unit's state is. Release 0.1.0 did not record it.
    #[serde(default)]
    states: BTreeMap<String, String>,
    /// The file name of the run's bundle, beside this record.
    #[serde(default = "released_bundle_file")]
    pub bundle_file: String,
    /// The plan changed nothing, so its apply only wrote this record.
    #[serde(default)]
    no_changes: bool,
    /// With `no_changes`, the last run that did start Terraform.
    changed_by: Option<AppliedBundle>,
    /// The last run before this one that was applied whole, and when it began.
    pub last_good: Option<(String, Timestamp)>,
    /// A copy from the journal, if the apply has succeeded. Release 0.1.0 made none.
    pub outputs: Option<PublicOutputs>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AppliedBundle {
    pub run_id: String,
    pub bundle_file: String,
}

/// Release 0.1.0 gave every bundle this name.
fn released_bundle_file() -> String {
    "source.zip".into()
}

impl StackRecord {
    /// Each writer names its bundle after itself, so that one write swaps both the record and the bundle.
    pub fn starting(manifest: &Manifest, no_changes: bool, writer: &str, last: Option<&Self>, now: Timestamp) -> Self {
        let targeted = !items(&manifest.request.targets).is_empty();
        Self {
            run_id: manifest.run_id.clone(),
            started: last.map_or(now, |last| now.max(last.started + Duration::from_millis(1))),
            ending: None,
            targeted,
            only_refreshed: manifest.request.only_refreshes(),
            destroys: manifest.request.destroys() && !targeted,
            destroyed: false,
            units: manifest.unit_names().map(str::to_owned).collect(),
            states: manifest.states(),
            bundle_file: format!("{writer}.zip"),
            no_changes,
            changed_by: last.and_then(Self::last_changing_run).filter(|_| no_changes),
            last_good: last.and_then(|last| match last.ending.as_deref() {
                Some("applied") => Some((last.run_id.clone(), last.started)),
                _ => last.last_good.clone(),
            }),
            outputs: None,
        }
    }

    /// The last run whose apply started Terraform. Nobody may have approved the bundle of a later one.
    pub fn last_changing_run(&self) -> Option<AppliedBundle> {
        if self.no_changes {
            self.changed_by.clone()
        } else {
            Some(AppliedBundle { run_id: self.run_id.clone(), bundle_file: self.bundle_file.clone() })
        }
    }

    /// What to say if `manifest` shares no state with this record.
    pub fn name_taken_by(&self, manifest: &Manifest) -> Option<String> {
        let (planned, stack) = (manifest.states(), manifest.request.stack.as_deref()?);
        let (is_same, which) = if self.states.is_empty() || planned.is_empty() {
            (manifest.unit_names().any(|name| self.units.iter().any(|unit| unit == name)), text::list(&self.units, 3))
        } else {
            (
                planned.values().any(|state| self.states.values().any(|known| known == state)),
                text::list(self.states.values(), 3),
            )
        };
        (!is_same && !self.destroyed && !self.units.is_empty() && !manifest.units.is_empty()).then(|| {
            format!(
                "The name {stack} belonged to another state ({which}), whose drift is not checked once this plan is applied. Unless the state has moved, give each root a stack of its own."
            )
        })
    }

    pub fn bundle_files(&self) -> impl Iterator<Item = &String> {
        [&self.bundle_file].into_iter().chain(self.changed_by.as_ref().map(|earlier| &earlier.bundle_file))
    }

    /// With the ending that the run's journal has, which is written first.
    pub fn completed_from(self, journal: &Journal) -> Self {
        let Some(ending) = journal.phase.ending() else { return self };
        let (destroyed, outputs) = (self.destroys && ending == "applied", journal.public_outputs());
        Self { ending: Some(ending.to_owned()), destroyed, outputs, ..self }
    }

    /// Why the last apply did not cover the whole source, if it did not.
    pub fn shortfall(&self) -> Option<String> {
        match self.ending.as_deref() {
            Some("applied") if self.only_refreshed => Some("used refresh_only".to_owned()),
            Some("applied") => self.targeted.then(|| "used targets".to_owned()),
            Some(ending) => Some(format!("ended as {ending}")),
            None => Some("has not finished".to_owned()),
        }
    }
}
