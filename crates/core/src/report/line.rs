//! The one line, for the approval's text.

use super::{Report, groups, preflight};
use crate::{
    base::text, change::access::Effect, run::outcome::one_line, terraform::action::Action,
};

pub fn render(report: &Report) -> String {
    if let Some(failure) = &report.failure {
        return one_line(&format!(
            "Failed: {}: {}",
            failure.code.as_str(),
            failure.cause
        ));
    }
    let first = report.leads().next();
    let sentence = first.and_then(|it| it.as_str().split_inclusive(". ").next());
    let special = sentence
        .map(|it| text::shorten(it.trim_end(), 200) + " ")
        .unwrap_or_default();
    let mut codes: Vec<_> = report
        .other_warnings()
        .iter()
        .map(|(code, _)| code.to_string())
        .collect();
    codes.dedup();
    let warnings = if codes.is_empty() {
        String::new()
    } else {
        format!(" Warnings: {}.", text::list(codes, 5))
    };
    let lead = match (
        report.refusal.is_some(),
        report.is_drift(),
        report.has_changes,
    ) {
        (true, ..) => "Refused: ",
        (_, true, true) => "Drift: ",
        (_, _, false) => return one_line(&format!("{special}{}.{warnings}", report.verdict())),
        _ => "",
    };
    let places = groups::in_words(&report.groups)
        .map(|words| format!("{words}. "))
        .unwrap_or_default();
    let failed = match report.failed_units().next() {
        Some(_) => format!("Failed to plan: {}. ", text::list(report.failed_units(), 2)),
        None => String::new(),
    };
    let preflight = preflight::lead(&report.preflight, report.is_tree).unwrap_or_default();
    let moves = match report.moves.len() {
        0 => String::new(),
        count => format!(" {} could be a move.", text::count(count, "destroy")),
    };
    one_line(&format!(
        "{lead}{special}{failed}{preflight}{places}{}.{moves}{}{warnings}",
        report.counts_in_words,
        access(report).unwrap_or_default()
    ))
}

fn access(report: &Report) -> Option<String> {
    let (first, others) = report.access_by_effect().0.split_first()?;
    let lead = match (report.is_drift(), first.effect) {
        (true, Effect::Widens) => "Newly allowed",
        (true, _) => "Access may have widened",
        (false, Effect::Widens) => "Widens access",
        (false, _) => "May widen access",
    };
    let more = if others.is_empty() {
        String::new()
    } else {
        format!(", and {} more", others.len())
    };
    let (place, what) = (first.entry().place(report.is_tree), first.what.as_str());
    // What would undo a drift has no room here.
    let what = what
        .rsplit_once(". An apply would")
        .map_or(what, |(allowed, _)| allowed);
    Some(format!(
        " {lead}: {}: {}{more}.",
        text::shorten(&place, 72),
        text::shorten(what, 120)
    ))
}

/// Destroys first, by name.
pub(super) fn counts(report: &Report) -> String {
    let mut parts = Vec::new();
    let (counts, replaces) = (report.counts, report.replaces());
    for (count, verb) in [
        (counts.destroy - replaces, "destroy"),
        (replaces, "replace"),
    ] {
        let named = report.destroyed().filter(|(_, it)| {
            (replaces > 0 && it.action == Action::Replace) == (verb == "replace")
        });
        let names = named.map(|(unit, change)| text::shorten(&report.full_name(unit, change), 72));
        // With both kinds, two names of each would crowd out the rest of the line.
        let most = if count == counts.destroy { 2 } else { 1 };
        parts.extend(
            (count > 0).then(|| format!("{count} to {verb} ({})", text::list(names, most))),
        );
    }
    if report.units_to_destroy > 0 {
        parts.push(format!(
            "{} to destroy",
            text::count(report.units_to_destroy, "unit")
        ));
    }
    if report.units_left > 0 {
        parts.push(format!(
            "{} no longer managed",
            text::count(report.units_left, "unit")
        ));
    }
    let of = |action| report.tally.get(&action).copied().unwrap_or(0);
    let others = [
        (counts.add - replaces, "add"),
        (counts.change, "change"),
        (of(Action::Invoke), "invoke"),
        (of(Action::Import), "import"),
        (of(Action::Move), "move"),
        (of(Action::Forget), "forget"),
        (report.accepted_drift, "accept into the state"),
    ];
    parts.extend(
        others
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, verb)| format!("{count} to {verb}")),
    );
    if report.output_count() > 0 {
        parts.push(format!(
            "{} to change",
            text::count(report.output_count(), "output")
        ));
    }
    let deferred = report
        .units
        .iter()
        .filter(|unit| unit.deferred.is_some())
        .count();
    if deferred > 0 {
        parts.push(format!("{} deferred", text::count(deferred, "unit")));
    }
    match parts.is_empty() {
        true if report.is_lasting_drift() => "an apply would not undo it".into(),
        true if report.verdict().repairs_state => "every address stays".into(),
        true => "nothing to change".into(),
        false => parts.join(", "),
    }
}
