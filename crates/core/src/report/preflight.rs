//! What preflight has found, and the blocks that would spare a destroy. Pages and comments show both from these entries.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::UnitPlan;
use crate::{
    base::text,
    change::preflight::{Check, CheckVerdict},
    redact::Redactor,
    terraform::address::{config_address, import_block},
};

/// As `summary.json` has it. Its text is redacted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PreflightEntry {
    pub unit: String,
    pub address: String,
    pub check: Check,
    pub verdict: CheckVerdict,
    pub what: String,
    /// This is an `import` block, or a policy's statement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

/// As `summary.json` has it. Its text is redacted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MoveEntry {
    pub from_unit: String,
    pub from: String,
    pub to_unit: String,
    pub to: String,
    /// This is set if the object goes to another unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub import_id: Option<String>,
}

impl PreflightEntry {
    pub(super) fn of_unit(unit: &UnitPlan<'_>, redactor: &Redactor) -> Vec<Self> {
        let clean = |text: &str| redactor.text(text).printable().shortened(2000).to_string();
        let problems = unit.preflight.problems.iter();
        let entries = problems.map(|(at, problem)| Self {
            unit: unit.name.to_owned(),
            address: redactor
                .address(&unit.plan.changes[*at].address)
                .printable()
                .to_string(),
            check: problem.check,
            verdict: problem.verdict,
            what: clean(&problem.what),
            fix: problem.fix.as_deref().map(clean),
        });
        entries.collect()
    }

    pub(super) fn place(&self, is_tree: bool) -> String {
        if is_tree {
            format!("{}: {}", self.unit, self.address)
        } else {
            self.address.clone()
        }
    }

    /// It has no value and no message in it.
    pub(super) fn heading(&self, is_tree: bool) -> String {
        format!(
            "{} ({}): {}",
            self.verdict.words(),
            self.check,
            self.place(is_tree)
        )
    }

    pub(super) fn tone(&self) -> &'static str {
        match self.verdict {
            CheckVerdict::WillFail | CheckVerdict::TakesOver => "delete",
            CheckVerdict::MayFail => "update",
            CheckVerdict::NotChecked => "same",
        }
    }
}

/// Returns those with a finding, and those that were not checked. The worst entry comes first.
pub fn by_verdict(entries: &[PreflightEntry]) -> (&[PreflightEntry], &[PreflightEntry]) {
    let findings = entries.partition_point(|it| it.verdict != CheckVerdict::NotChecked);
    entries.split_at(findings)
}

pub fn lines(entries: &[PreflightEntry], is_tree: bool) -> impl Iterator<Item = String> {
    entries.iter().flat_map(move |entry| {
        let details = entry
            .what
            .lines()
            .chain(entry.fix.iter().flat_map(|fix| fix.lines()));
        let details = details.map(|line| format!("    {line}"));
        std::iter::once(entry.heading(is_tree)).chain(details)
    })
}

/// This leads the one line, if anything is grave. The worst entry comes first.
pub(super) fn lead(entries: &[PreflightEntry], is_tree: bool) -> Option<String> {
    let first = entries.first().filter(|it| it.verdict.is_grave())?;
    let more = match entries.partition_point(|it| it.verdict.is_grave()) - 1 {
        0 => String::new(),
        others => format!(", and {others} more"),
    };
    let place = text::shorten(&first.place(is_tree), 72);
    Some(format!(
        "{}: {place} ({}){more}. ",
        first.verdict.words(),
        first.check
    ))
}

impl MoveEntry {
    pub(super) fn of_unit(unit: &UnitPlan<'_>, redactor: &Redactor) -> Vec<Self> {
        let address = |address: &str| redactor.address(address).printable().to_string();
        let entries = unit.moves.iter().map(|it| Self {
            from_unit: unit.name.to_owned(),
            from: address(&it.from),
            to_unit: it.to_unit.clone(),
            to: address(&it.to),
            import_id: it
                .import_id
                .as_ref()
                .map(|id| redactor.text(id).printable().to_string()),
        });
        entries.collect()
    }
}

/// Returns the HCL for all of them, as lines. In a tree, a comment before a block says which unit it belongs in.
pub fn blocks(moves: &[MoveEntry], is_tree: bool) -> Vec<String> {
    let mut blocks = Vec::new();
    let mut removed = BTreeSet::new();
    for MoveEntry {
        from_unit,
        from,
        to_unit,
        to,
        import_id,
    } in moves
    {
        let Some(id) = import_id else {
            blocks.push((
                from_unit,
                format!("moved {{\n  from = {from}\n  to   = {to}\n}}\n"),
            ));
            continue;
        };
        let resource = config_address(from);
        if removed.insert((from_unit, resource.clone())) {
            let lifecycle = "  lifecycle {\n    destroy = false\n  }";
            blocks.push((
                from_unit,
                format!("removed {{\n  from = {resource}\n{lifecycle}\n}}\n"),
            ));
        }
        blocks.push((to_unit, import_block(to, id)));
    }
    blocks.sort_by_key(|(unit, _)| *unit);
    let mut lines = Vec::new();
    for of_unit in blocks.chunk_by(|a, b| a.0 == b.0) {
        lines.extend(is_tree.then(|| format!("# In {}", of_unit[0].0)));
        lines.extend(
            of_unit
                .iter()
                .flat_map(|(_, block)| block.lines())
                .map(str::to_owned),
        );
    }
    lines
}
