//! `places.html`: where each place of a stack's fleet stands.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{groups, summary::Summary, units::UnitStatus};
use crate::{
    base::{
        error::{Error, Result},
        ids::{StackName, UnitName},
        text,
    },
    run::journal::{Journal, UnitState},
    unit::place::Place,
};

/// Applies and drift checks both edit it. It holds only names and fixed words, so there is nothing to redact.
#[derive(Default, Serialize, Deserialize)]
pub struct Grid {
    units: BTreeMap<UnitName, Cell>,
    /// This says how alike the plans of the last apply were.
    likeness: Option<String>,
    report_link: Option<String>,
    applied: Option<Timestamp>,
    checked: Option<Timestamp>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Cell {
    /// This is the word for the unit's state in the last apply.
    apply: String,
    wave: Option<usize>,
    is_drifted: bool,
}

#[derive(Template)]
#[template(path = "grid.html")]
struct Page<'a> {
    stack: &'a StackName,
    grid: &'a Grid,
    tables: BTreeMap<&'a str, Table<'a>>,
    index_link: &'a str,
}

/// One root has a row for each account or workspace, and a column for each region.
#[derive(Default)]
struct Table<'a> {
    regions: BTreeSet<String>,
    rows: BTreeMap<String, BTreeMap<String, &'a Cell>>,
}

impl Grid {
    /// The run's units take the place of those that were there.
    pub fn note_apply(&mut self, summary: &Summary, journal: &Journal) {
        let mut units = BTreeMap::new();
        for unit in &summary.units {
            let log = journal.units.get(unit.name.as_str());
            let apply = match unit.status {
                UnitStatus::Removed | UnitStatus::Failed => unit.status.words(),
                UnitStatus::Skipped => UnitState::Applied.word(),
                _ => log.map_or(UnitState::Pending.word(), |log| log.state.word()),
            };
            let was_drifted = self
                .units
                .get(unit.name.as_str())
                .is_some_and(|cell| cell.is_drifted);
            let is_drifted = was_drifted && log.is_none_or(|log| log.state != UnitState::Applied);
            units.insert(
                unit.name.as_str().into(),
                Cell {
                    apply: apply.into(),
                    wave: unit.wave,
                    is_drifted,
                },
            );
        }
        self.units = units;
        self.likeness = groups::in_words(&summary.groups);
        self.report_link = Some(summary.outcome.report_url.clone());
        self.applied = Some(journal.updated);
    }

    pub fn note_check<'a>(
        &mut self,
        units: impl Iterator<Item = (&'a UnitName, bool)>,
        now: Timestamp,
    ) {
        for (name, is_drifted) in units {
            self.units.entry(name.clone()).or_default().is_drifted = is_drifted;
        }
        self.checked = Some(now);
    }

    /// Such as `298 alike, 2 differ. 299 applied, 1 failed, 2 drifted.`
    pub fn in_words(&self) -> String {
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        for cell in self.units.values().filter(|cell| !cell.apply.is_empty()) {
            *counts.entry(&cell.apply).or_default() += 1;
        }
        let drifted = self.units.values().filter(|cell| cell.is_drifted).count();
        let counts = counts
            .into_iter()
            .chain([("drifted", drifted)])
            .filter(|(_, count)| *count > 0);
        let counts = text::list(counts.map(|(word, count)| format!("{count} {word}")), 10);
        self.likeness
            .iter()
            .map(|likeness| format!("{likeness}. "))
            .chain([counts, ".".into()])
            .collect()
    }

    pub fn page(&self, stack: &StackName, index_link: &str) -> Result<String> {
        let mut tables: BTreeMap<_, Table<'_>> = BTreeMap::new();
        for (name, cell) in &self.units {
            let Some((folder, mut place)) = Place::split(name) else {
                continue;
            };
            let region = place.region.take().unwrap_or_default();
            let table = tables.entry(folder).or_default();
            table.regions.insert(region.clone());
            table
                .rows
                .entry(place.to_string())
                .or_default()
                .insert(region, cell);
        }
        Page {
            stack,
            grid: self,
            tables,
            index_link,
        }
        .render()
        .map_err(Error::internal)
    }
}

impl Cell {
    fn tone(&self) -> &'static str {
        match self.apply.as_str() {
            "applied" => "create",
            "failed" | "stopped" => "delete",
            "not started" | "removed" => "same",
            _ => "update",
        }
    }
}
