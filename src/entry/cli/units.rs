//! `units`: finding the graph of units, and printing it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use console::style;
use serde_json::{Value, json};
use tfrelay_core::{base::ids::UnitName, stack::changed_since::Forecast};

use super::{
    changed_since::{self, Forecasts},
    terminal::print,
};
use crate::{
    discover::Found,
    error::Result,
    job::{Delivery, Job},
    request::{RawRequest, SourceRequest},
    text,
};

/// Each unit with those that depend on it, and why each does.
type Dependents<'a> = BTreeMap<&'a UnitName, Vec<(&'a UnitName, &'a String)>>;

pub async fn find(
    job: &Job,
    request: RawRequest,
    folder: Option<PathBuf>,
    changed_since: Option<&str>,
) -> Result<(Found, Option<Forecasts>)> {
    let source = SourceRequest {
        location: request.source,
        commit: None,
        options: request.options,
    };
    let Some(revision) = changed_since else {
        let delivery = Delivery::from_folder(folder);
        let (found, _) = job.units(&source, &delivery, false).await?;
        return Ok((found, None));
    };
    let (found, forecasts) =
        changed_since::compare(job, &source, folder.as_deref(), revision).await?;
    Ok((found, Some(forecasts)))
}

pub fn show(found: &Found, forecasts: Option<&Forecasts>, as_json: bool, as_mermaid: bool) {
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
    let shown = match (forecasts, as_json, as_mermaid) {
        (Some(forecasts), true, _) => forecasts_as_json(forecasts),
        (Some(forecasts), ..) => text::printable(&forecasts_in_words(forecasts)).into_owned(),
        (_, true, _) => json(found),
        (.., true) => mermaid(&dependents),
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

fn forecasts_as_json(forecasts: &Forecasts) -> String {
    let entries = forecasts.iter();
    let entries =
        entries.map(|(name, (status, why))| json!({"name": name, "status": status, "why": why}));
    format!("{:#}\n", Value::from_iter(entries))
}

fn forecasts_in_words(forecasts: &Forecasts) -> String {
    let (mut words, mut skipped) = (String::new(), 0);
    for (name, (forecast, why)) in forecasts {
        let verb = match forecast {
            Forecast::Planned => "planned",
            Forecast::PlannedIfOutputsChange => "planned if outputs change",
            Forecast::Removed => "not planned",
            Forecast::Skipped => {
                skipped += 1;
                continue;
            }
        };
        words += &format!("{name}: {verb} ({why})\n");
    }
    words + &format!("{} would be skipped.\n", text::count(skipped, "unit"))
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
