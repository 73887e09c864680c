//! `summary.json`: the result, every change and every warning, for programs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Report, Unit,
    access::{AccessEntry, AccessRow},
    groups::Group,
    hooks::HookEntry,
    line, markdown,
    preflight::{MoveEntry, PreflightEntry},
    risk::RiskEntry,
    target::Target,
    units::UnitStatus,
};
use crate::{
    base::{error::Error, ids::StackName, warning::WarningCode},
    change::preflight::Coverage,
    redact::{Clean, MASK},
    run::{
        mode::PlanMode,
        outcome::{Outcome, Status},
    },
    terraform::{action::Action, address::config_address},
};

/// No forge takes a longer comment.
const MOST_DIFF_BYTES: usize = 1_000_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    #[serde(flatten)]
    pub outcome: Outcome,
    pub stack: Option<StackName>,
    /// Release 0.1.0 did not record it.
    pub target: Option<Target>,
    /// Why the plan may not be applied.
    pub refusal: Option<String>,
    /// Why no plan could be made. A preview has that in its own part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Error>,
    pub changes: Vec<Entry>,
    pub warnings: Vec<Notice>,
    /// Release 0.1.0 did not record them.
    #[serde(default)]
    pub units: Vec<UnitEntry>,
    #[serde(default)]
    pub access: Vec<AccessEntry>,
    /// Releases before 0.2.0 did not record it.
    #[serde(default)]
    pub risk: Vec<RiskEntry>,
    #[serde(default)]
    pub preflight: Vec<PreflightEntry>,
    #[serde(default)]
    pub preflight_coverage: Coverage,
    #[serde(default)]
    pub moves: Vec<MoveEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<HookEntry>,
    /// Only of a fleet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Group>,
    /// Only of a drift check.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drift: Vec<DriftEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<Preview>,
}

/// What a comment needs of a preview, besides the rest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    /// Tells its comment from the others on a pull request.
    pub label: Option<String>,
    pub failure: Option<Error>,
    /// Each unit's changes with their attributes, as lines. `None` if they are too long.
    pub diffs: Option<BTreeMap<String, Vec<String>>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UnitEntry {
    pub name: String,
    pub status: UnitStatus,
    pub reason: String,
    pub depends_on: Vec<String>,
    /// In a fleet, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wave: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub unit: String,
    pub address: String,
    pub action: Action,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DriftEntry {
    pub unit: String,
    pub address: String,
    pub changed_by: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub code: String,
    pub message: String,
}

impl Summary {
    /// With nothing but its outcome.
    pub fn bare(outcome: Outcome) -> Self {
        Self {
            outcome,
            stack: None,
            target: None,
            refusal: None,
            failure: None,
            changes: Vec::new(),
            warnings: Vec::new(),
            units: Vec::new(),
            access: Vec::new(),
            risk: Vec::new(),
            preflight: Vec::new(),
            preflight_coverage: Coverage::default(),
            moves: Vec::new(),
            hooks: Vec::new(),
            groups: Vec::new(),
            drift: Vec::new(),
            preview: None,
        }
    }

    pub fn failure(&self) -> Option<&Error> {
        let of_preview = || self.preview.as_ref()?.failure.as_ref();
        self.failure.as_ref().or_else(of_preview)
    }

    pub fn warns_of(&self, code: WarningCode) -> impl Iterator<Item = &str> {
        let own = self
            .warnings
            .iter()
            .filter(move |it| it.code == code.to_string());
        own.map(|notice| notice.message.as_str())
    }

    /// These say what was special about the run.
    pub fn leads(&self) -> Vec<String> {
        let codes = [WarningCode::ReleaseOptions, WarningCode::StateRepair];
        let messages = codes.into_iter().flat_map(|code| self.warns_of(code));
        messages.map(str::to_owned).collect()
    }

    /// Of a drift check. An apply would not change all of them.
    pub fn drifted_resources(&self) -> usize {
        let changed = self
            .changes
            .iter()
            .map(|entry| (&entry.unit, &entry.address));
        BTreeSet::from_iter(
            changed.chain(
                self.access
                    .iter()
                    .map(|entry| (&entry.unit, &entry.address)),
            ),
        )
        .len()
    }

    /// Whether both tell of the same changes, in whatever words.
    pub fn has_facts_of(&self, other: &Self) -> bool {
        let counts = |it: &Outcome| {
            (
                it.status,
                it.has_changes,
                it.has_destroys,
                it.add,
                it.change,
                it.destroy,
            )
        };
        counts(&self.outcome) == counts(&other.outcome)
            && self.stack == other.stack
            && self.changes.len() == other.changes.len()
            && self
                .changes
                .iter()
                .zip(&other.changes)
                .all(|(ours, theirs)| ours.is_like(theirs))
    }

    /// `base` gives the run's id, its digest and the report's link.
    pub fn of(report: &Report, base: Outcome, stack: Option<&StackName>) -> Self {
        let status = match (report.mode, report.has_changes) {
            (PlanMode::Drift, true) => Status::Drifted,
            (PlanMode::Drift, false) => Status::Clean,
            (PlanMode::Release(_), _) if report.failure.is_some() => Status::Failed,
            (PlanMode::Release(_), true) => Status::Planned,
            (PlanMode::Release(_), false) => Status::NoChanges,
            (PlanMode::Preview, _) => Status::Previewed,
        };
        let counts = report.counts;
        let risk = report.risk_entries();
        let mut changes: Vec<_> = report.changes().collect();
        changes.sort_by_key(|(_, change)| change.number);
        Self {
            outcome: Outcome {
                status,
                has_changes: report.has_changes,
                has_destroys: report.has_destroys(),
                risky: !risk.is_empty(),
                add: counts.add,
                change: counts.change,
                destroy: counts.destroy,
                state_only: report.state_only,
                summary: line::render(report),
                ..base
            },
            stack: stack.cloned(),
            target: report.target.clone(),
            refusal: report.refusal.as_ref().map(Clean::to_string),
            failure: report
                .failure
                .as_deref()
                .filter(|_| status == Status::Failed)
                .cloned(),
            changes: changes
                .iter()
                .map(|(unit, change)| Entry {
                    unit: unit.name.to_string(),
                    address: change.address.to_string(),
                    action: change.action,
                })
                .collect(),
            warnings: report
                .warnings
                .iter()
                .map(|(code, message)| Notice {
                    code: code.to_string(),
                    message: message.to_string(),
                })
                .collect(),
            units: report
                .rows
                .iter()
                .map(|row| UnitEntry {
                    name: row.name.to_string(),
                    status: row.status,
                    reason: row.reason.to_string(),
                    depends_on: row.depends_on.clone(),
                    wave: row.wave,
                })
                .collect(),
            access: report.access.iter().map(AccessRow::entry).collect(),
            risk,
            preflight: report.preflight.clone(),
            preflight_coverage: report.coverage,
            moves: report.moves.clone(),
            hooks: report.hooks.clone(),
            groups: report.groups.clone(),
            drift: report.units.iter().flat_map(drift_of).collect(),
            preview: (report.mode == PlanMode::Preview).then(|| Preview {
                label: None,
                failure: report.failure.as_deref().cloned(),
                diffs: diffs(report),
            }),
        }
    }
}

impl Entry {
    fn is_like(&self, other: &Self) -> bool {
        // One release may mask a key that another shows.
        let has_same_address = if self.address.contains(MASK) || other.address.contains(MASK) {
            config_address(&self.address) == config_address(&other.address)
        } else {
            self.address == other.address
        };
        has_same_address && self.unit == other.unit && self.action == other.action
    }
}

fn drift_of(unit: &Unit) -> impl Iterator<Item = DriftEntry> {
    unit.drift.iter().filter_map(|change| {
        let changed_by = change.changed_by.as_ref()?.to_string();
        Some(DriftEntry {
            unit: unit.name.to_string(),
            address: change.address.to_string(),
            changed_by,
        })
    })
}

fn diffs(report: &Report) -> Option<BTreeMap<String, Vec<String>>> {
    let mut room = MOST_DIFF_BYTES;
    let mut fitting = |line: String| {
        room.checked_sub(line.len())
            .inspect(|left| room = *left)
            .and(Some(line))
    };
    let repeated: BTreeSet<_> = report
        .groups
        .iter()
        .flat_map(|group| &group.units[1..])
        .map(String::as_str)
        .collect();
    let shown = report
        .units
        .iter()
        .filter(|unit| !repeated.contains(unit.name.as_str()));
    let of_units = shown.map(|unit| (unit.name.to_string(), markdown::diff(unit)));
    of_units
        .map(|(name, lines)| Some((name, lines.map(&mut fitting).collect::<Option<_>>()?)))
        .collect()
}
