//! The access diff, redacted.

use serde::{Deserialize, Serialize};

use super::UnitPlan;
use crate::{
    change::access::{Effect, Kind},
    redact::{Clean, Redactor},
};

pub(super) struct AccessRow {
    /// That of the change which causes it.
    pub number: usize,
    pub unit: Clean,
    pub address: Clean,
    pub kind: Kind,
    pub effect: Effect,
    pub rank: usize,
    pub what: Clean,
}

/// As `summary.json` has it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AccessEntry {
    pub unit: String,
    pub address: String,
    pub kind: Kind,
    pub effect: Effect,
    pub what: String,
}

impl AccessRow {
    /// `first` is the number of the unit's first change.
    pub fn of_unit(unit: &UnitPlan<'_>, first: usize, redactor: &Redactor) -> Vec<Self> {
        let rows = unit.access.iter().map(|found| Self {
            number: first + unit.plan.cause_of(found).0,
            unit: Clean::identifier(unit.name),
            address: redactor.address(&unit.plan.cause_of(found).1.address),
            kind: found.kind,
            effect: found.effect,
            rank: found.rank,
            what: redactor.text(&found.what).printable().shortened(2000),
        });
        rows.collect()
    }

    pub fn entry(&self) -> AccessEntry {
        let [unit, address, what] = [&self.unit, &self.address, &self.what].map(Clean::to_string);
        AccessEntry {
            unit,
            address,
            kind: self.kind,
            effect: self.effect,
            what,
        }
    }

    pub fn tone(&self) -> &'static str {
        match self.effect {
            Effect::Widens => "delete",
            Effect::Unknown => "update",
            Effect::Narrows => "create",
        }
    }
}

impl AccessEntry {
    pub fn place(&self, is_tree: bool) -> String {
        if is_tree {
            format!("{}: {}", self.unit, self.address)
        } else {
            self.address.clone()
        }
    }

    pub fn line(&self, is_tree: bool) -> String {
        format!("{:<7} {}: {}", self.effect, self.place(is_tree), self.what)
    }
}

impl Kind {
    pub(super) fn words(self) -> &'static str {
        match self {
            Self::Iam => "IAM",
            Self::Network => "Network",
            Self::Public => "Public access",
        }
    }
}
