//! What becomes of each unit, and why.

use serde::{Deserialize, Serialize};

use super::UnitPlan;
use crate::{
    base::ids::UnitName,
    redact::{Clean, Redactor},
    unit::{LeftOut, LeftOutUnit},
};

/// In the order in which a reviewer needs them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnitStatus {
    Failed,
    Blocked,
    Removed,
    Planned,
    Deferred,
    NoChanges,
    Skipped,
}

pub(super) struct UnitRow {
    pub name: Clean,
    pub status: UnitStatus,
    pub reason: Clean,
    pub depends_on: Vec<String>,
    /// In a fleet, from 1.
    pub wave: Option<usize>,
}

impl UnitStatus {
    pub fn words(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::Removed => "removed",
            Self::Planned => "with changes",
            Self::Deferred => "deferred",
            Self::NoChanges => "without changes",
            Self::Skipped => "skipped",
        }
    }
}

pub(super) fn rows(
    plans: &[UnitPlan<'_>],
    left_out: &[LeftOutUnit],
    redactor: &Redactor,
) -> Vec<UnitRow> {
    let row = |name: &str, status, reason: &str, depends_on: &[UnitName]| UnitRow {
        name: Clean::published(name),
        status,
        reason: redactor.text(reason).printable().shortened(500),
        depends_on: depends_on.iter().map(UnitName::to_string).collect(),
        wave: None,
    };
    let planned = plans.iter().map(|unit| {
        let status = match (unit.deferred, unit.plan.has_changes()) {
            (Some(_), _) => UnitStatus::Deferred,
            (_, true) => UnitStatus::Planned,
            (_, false) => UnitStatus::NoChanges,
        };
        let reason = unit.reason.unwrap_or("every unit is planned");
        UnitRow {
            wave: unit.wave.map(|wave| wave + 1),
            ..row(unit.name, status, reason, unit.depends_on)
        }
    });
    let others = left_out.iter().map(
        |LeftOutUnit {
             name,
             why,
             depends_on,
             ..
         }| {
            let (status, reason) = match why {
                LeftOut::Unchanged => (
                    UnitStatus::Skipped,
                    "it is as the stack last applied it".to_owned(),
                ),
                LeftOut::Removed => (
                    UnitStatus::Removed,
                    "the source no longer has it, and its resources stay".into(),
                ),
                LeftOut::LeftFleet => (
                    UnitStatus::Removed,
                    "the fleet no longer has it, and its resources stay".into(),
                ),
                LeftOut::ToDestroy => (
                    UnitStatus::Removed,
                    "destroy_removed names it, so all that it has is destroyed".into(),
                ),
                LeftOut::Dismissed => (
                    UnitStatus::Removed,
                    "dismissed: the stack forgets it, and its resources stay".into(),
                ),
                LeftOut::Failed(code) => (
                    UnitStatus::Failed,
                    format!("its plan failed as {}", code.as_str()),
                ),
                LeftOut::Blocked(other) => (
                    UnitStatus::Blocked,
                    format!("it waits for {other}, whose plan failed"),
                ),
                LeftOut::MovedTo(other) => (
                    UnitStatus::Removed,
                    format!("moved: {other} has its state now"),
                ),
            };
            row(name, status, &reason, depends_on)
        },
    );
    planned.chain(others).collect()
}

/// Each status that some unit has, with those units.
pub(super) fn by_status(rows: &[UnitRow]) -> Vec<(UnitStatus, Vec<&UnitRow>)> {
    let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
    rows.iter()
        .for_each(|row| groups.entry(row.status).or_default().push(row));
    groups.into_iter().collect()
}
