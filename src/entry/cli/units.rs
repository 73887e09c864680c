//! Printing the graph of units.

use std::collections::{BTreeMap, BTreeSet};

use console::style;
use serde_json::{Value, json};
use tfrelay_core::base::ids::UnitName;

use super::terminal::print;
use crate::{discover::Found, text};

/// Each unit with those that depend on it, and why each does.
type Dependents<'a> = BTreeMap<&'a UnitName, Vec<(&'a UnitName, &'a String)>>;

pub fn show(found: &Found, as_json: bool, as_mermaid: bool) {
    let mut dependents: Dependents<'_> = found
        .units
        .iter()
        .map(|unit| (&unit.name, Vec::new()))
        .collect();
    for (name, reasons) in &found.reasons {
        reasons
            .iter()
            .for_each(|(other, why)| dependents.entry(other).or_default().push((name, why)));
    }
    let shown = match (as_json, as_mermaid) {
        (true, _) => json(found),
        (_, true) => mermaid(&dependents),
        _ => text::printable(&tree(found, &dependents)).into_owned(),
    };
    print(shown);
    let unresolved = found
        .roots
        .iter()
        .flat_map(|(name, facts)| facts.unresolved().map(move |address| (name, address)));
    let notes = unresolved.map(|(name, address)| {
        format!("{name}: only a plan can tell which state {address} reads.")
    });
    let warnings = found.warnings.iter().map(|warning| warning.message.clone());
    let refusal = found
        .refusal
        .iter()
        .map(|error| format!("A plan would fail as {error}"));
    for note in notes.chain(warnings).chain(refusal) {
        eprintln!(
            "{} {}",
            style("warning:").for_stderr().yellow().bold(),
            text::printable(&note)
        );
    }
}

fn json(found: &Found) -> String {
    let entry = |unit: &tfrelay_core::unit::UnitSpec| {
        let reasons = found.reasons.get(&unit.name).cloned().unwrap_or_default();
        json!({"name": unit.name, "depends_on": unit.depends_on, "reasons": reasons})
    };
    format!("{:#}\n", found.units.iter().map(entry).collect::<Value>())
}

/// A unit stands below each that it depends on, and what depends on it is shown only the first time.
fn tree(found: &Found, dependents: &Dependents<'_>) -> String {
    let is_first = |name: &&&UnitName| found.reasons.get(**name).is_none_or(BTreeMap::is_empty);
    let firsts = dependents.keys().filter(is_first).rev();
    let mut to_show: Vec<_> = firsts
        .map(|name| (*name, name.to_string(), String::new()))
        .collect();
    let (mut shown, mut seen) = (String::new(), BTreeSet::new());
    while let Some((name, line, indent)) = to_show.pop() {
        shown += &format!("{line}\n");
        let below = if seen.insert(name) {
            &dependents[name][..]
        } else {
            &[]
        };
        for (from_end, (other, why)) in below.iter().rev().enumerate() {
            let (branch, stem) = if from_end == 0 {
                ("└── ", "    ")
            } else {
                ("├── ", "│   ")
            };
            to_show.push((
                other,
                format!("{indent}{branch}{other}  ({why})"),
                format!("{indent}{stem}"),
            ));
        }
    }
    shown
}

fn mermaid(dependents: &Dependents<'_>) -> String {
    let escaped = |text: &str| -> String {
        let is_plain = |letter: char| letter.is_alphanumeric() || " /._-".contains(letter);
        text.chars()
            .map(|it| {
                if is_plain(it) {
                    it.to_string()
                } else {
                    format!("#{};", u32::from(it))
                }
            })
            .collect()
    };
    let numbers: BTreeMap<_, usize> = dependents.keys().copied().zip(0..).collect();
    let nodes = numbers
        .iter()
        .map(|(name, number)| format!("  u{number}[\"{}\"]\n", escaped(name)));
    let edges = dependents
        .iter()
        .flat_map(|(name, others)| others.iter().map(move |(other, why)| (name, other, why)));
    let edges = edges.map(|(name, other, why)| {
        format!(
            "  u{} -->|\"{}\"| u{}\n",
            numbers[name],
            escaped(why),
            numbers[other]
        )
    });
    ["flowchart LR\n".to_owned()]
        .into_iter()
        .chain(nodes)
        .chain(edges)
        .collect()
}
