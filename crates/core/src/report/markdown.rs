//! `summary.md`, for a chat or a CI job's page. Users' text stands only inside code.

use super::{Change, Report, Unit, code, diff::Row, groups, hooks, preflight, risk};
use crate::{base::text, terraform::action::Action};

/// Under the 65,536 characters of a GitHub comment, with room for a job's own words.
const LIMIT: usize = 60_000;

pub fn render(report: &Report, link: &str) -> String {
    let mut page = format!(
        "## {}: {}\n\n",
        code::span(report.title.as_str()),
        report.verdict()
    );
    for lead in report.leads().take(10) {
        page += &format!("{}\n\n", code::span(lead.as_str()));
    }
    if report.has_changes {
        page += &format!("{}\n\n", code::span(&report.counts_in_words));
        page.extend(groups::in_words(&report.groups).map(|words| format!("Places: {words}.\n\n")));
    }
    page.extend(report.next_step.iter().map(|step| format!("{step}\n\n")));
    page += &format!("[Full report](<{link}>)\n\n");
    page.extend(report.facts.iter().map(|(name, value)| {
        format!(
            "- {name}: {}\n",
            code::span(&text::shorten(value.as_str(), 200))
        )
    }));

    let entry = |(unit, change): (&Unit, &Change)| entry(change, &report.full_name(unit, change));
    let attributes = |pair: (&Unit, &Change)| {
        std::iter::once(entry(pair))
            .chain(pair.1.diff.changed.iter().flat_map(row))
            .collect::<Vec<_>>()
    };
    let deferred = report
        .units
        .iter()
        .filter_map(|unit| Some(format!("{}: {}", unit.name, unit.deferred.as_ref()?)));
    let outputs = report
        .units
        .iter()
        .flat_map(|unit| &unit.outputs)
        .flat_map(|(_, diff)| &diff.changed)
        .flat_map(row);
    let drift = |is_its_place: bool| {
        let units = report.units.iter().filter(move |_| is_its_place);
        units
            .flat_map(|unit| unit.drift.iter().map(move |change| (unit, change)))
            .flat_map(attributes)
    };

    let failure = report
        .failure
        .as_ref()
        .map(|failure| failure.to_string())
        .unwrap_or_default();
    section(
        &mut page,
        "Error",
        "text",
        failure.lines().map(str::to_owned),
    );
    section(
        &mut page,
        "Refused",
        "text",
        report.refusal.iter().map(ToString::to_string),
    );
    let (findings, unchecked) = report.preflight_by_verdict();
    section(
        &mut page,
        "Preflight",
        "text",
        preflight::lines(findings, report.is_tree),
    );
    section(
        &mut page,
        "Places that differ",
        "text",
        groups::differing(&report.groups),
    );
    section(
        &mut page,
        "Changed outside Terraform",
        "diff",
        drift(report.is_drift()),
    );
    section(
        &mut page,
        "Destroyed or replaced",
        "diff",
        report.destroyed().map(entry),
    );
    section(
        &mut page,
        "To move these instead",
        "hcl",
        report.move_blocks().into_iter(),
    );
    section(
        &mut page,
        "Access",
        "text",
        report
            .access
            .iter()
            .map(|row| row.entry().line(report.is_tree)),
    );
    section(
        &mut page,
        "Warnings",
        "text",
        report
            .other_warnings()
            .iter()
            .map(|(code, message)| format!("{code}: {message}")),
    );
    let doubts = if report.is_drift() {
        Vec::new()
    } else {
        risk::lines(&Vec::from_iter(report.doubt_entries()), report.is_tree)
    };
    section(
        &mut page,
        "Not known to be harmless",
        "diff",
        doubts.into_iter(),
    );
    section(
        &mut page,
        "Not checked by preflight",
        "text",
        preflight::lines(unchecked, report.is_tree),
    );
    let printed = hooks::lines(&report.hooks, report.is_tree);
    section(&mut page, "From hooks", "text", printed);
    section(&mut page, "Deferred units", "text", deferred);
    section(
        &mut page,
        "Changes",
        "diff",
        report
            .changes()
            .filter(|(_, change)| !change.action.destroys())
            .map(entry),
    );
    section(&mut page, "Outputs", "diff", outputs);
    section(
        &mut page,
        "Changed outside Terraform",
        "diff",
        drift(!report.is_drift()),
    );
    let invoked = report
        .changes()
        .filter(|(_, change)| change.action == Action::Invoke);
    section(&mut page, "Actions", "diff", invoked.flat_map(attributes));
    let edited = report
        .changes()
        .filter(|(_, change)| !change.diff.unchanged.is_empty() && !change.diff.changed.is_empty());
    section(
        &mut page,
        "Attributes that change",
        "diff",
        edited.flat_map(attributes),
    );
    let units = report
        .units_by_status()
        .into_iter()
        .flat_map(|(_, rows)| rows);
    section(
        &mut page,
        "Units",
        "text",
        units.map(|row| format!("{} ({}): {}", row.name, row.status.words(), row.reason)),
    );
    page
}

/// Each change with its attributes, and then the outputs.
pub(super) fn diff(unit: &Unit) -> impl Iterator<Item = String> {
    let changes = unit.changes().flat_map(|change| {
        std::iter::once(entry(change, change.address.as_str()))
            .chain(change.diff.changed.iter().flat_map(row))
    });
    let outputs = unit
        .outputs
        .iter()
        .flat_map(|(_, diff)| &diff.changed)
        .flat_map(row);
    changes
        .chain((!unit.outputs.is_empty()).then(|| "#   outputs".to_owned()))
        .chain(outputs)
}

pub(super) fn action_and_name(action: Action, name: &str) -> String {
    format!("{:<3} {:<7} {name}", action.sign(), action.as_str())
}

fn entry(change: &Change, name: &str) -> String {
    let notes = if change.notes.as_str().is_empty() {
        String::new()
    } else {
        format!("  # {}", change.notes)
    };
    let who = change
        .changed_by
        .as_ref()
        .map(|who| format!("  # {who}"))
        .unwrap_or_default();
    action_and_name(change.action, name) + &notes + &who
}

pub(super) fn row(row: &Row) -> Vec<String> {
    let values: Vec<_> = [&row.before, &row.after]
        .into_iter()
        .flatten()
        .map(|value| value.as_str())
        .collect();
    let forces = if row.forces_replace {
        "  # forces replacement"
    } else {
        ""
    };
    let first = format!(
        "{}     {} = {}{forces}",
        row.sign,
        row.path,
        values.join(" -> ")
    );
    std::iter::once(first)
        .chain(
            row.lines
                .iter()
                .map(|(sign, line)| format!("{sign}       {line}")),
        )
        .collect()
}

/// Takes at most half of the room that is left, so that later sections have some.
fn section(page: &mut String, title: &str, language: &str, lines: impl Iterator<Item = String>) {
    let code::Block { text, cut } =
        code::block(language, lines, LIMIT.saturating_sub(page.len() + 1000) / 2);
    if !text.is_empty() {
        *page += &format!("\n### {title}\n\n{text}");
    }
    if cut > 0 {
        *page += &format!(
            "\n{} cut here; the full report has them.\n",
            text::count(cut, "more line")
        );
    }
}
