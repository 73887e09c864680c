//! What a person sees: errors on stderr, results on stdout.

use std::io::Write;

use console::{Style, style};
use tfrelay_core::{terraform::action::Action, unit::outputs::PublicOutputs};

use crate::{
    change::access::Effect,
    error::{Code, Error, Result},
    outcome::{NONE, Outcome, Status},
    redact::Redacted,
    report::{preflight, summary::Summary, target::Target, units::UnitStatus},
    text,
};

const MOST_LISTED: usize = 200;

/// A reader that has gone, such as `head`, is no failure.
pub fn print(data: impl AsRef<[u8]>) {
    let _ = std::io::stdout().write_all(data.as_ref());
}

pub fn print_error(error: &Redacted<Error>) {
    let label = |word: String, colour: Style| colour.for_stderr().bold().apply_to(word);
    let (kind, next) = (
        label(
            format!("error[{}]:", error.code.as_str()),
            Style::new().red(),
        ),
        label("next:".into(), Style::new().cyan()),
    );
    let _ = writeln!(
        std::io::stderr(),
        "{kind} {}\n{next} {}",
        error.cause.replace('\n', "\n  "),
        error.fix
    );
}

/// The changes and warnings of a plan.
pub fn changes(summary: &Summary) -> String {
    let summary = &summary.with_groups_once();
    let mut changes: Vec<_> = summary.changes.iter().collect();
    changes.sort_by_key(|change| change.action);
    let many_units =
        summary.units.len() > 1 || changes.iter().any(|change| change.unit != changes[0].unit);
    let mut shown = String::new();
    for change in changes.iter().take(MOST_LISTED) {
        let colour = match change.action {
            Action::Delete | Action::Replace => Style::new().red(),
            Action::Create => Style::new().green(),
            Action::Update => Style::new().yellow(),
            _ => Style::new().cyan(),
        };
        let unit = if many_units {
            format!("{}: ", change.unit)
        } else {
            String::new()
        };
        shown += &format!(
            "{} {unit}{}\n",
            colour.apply_to(format!("{:>8}", change.action.as_str())),
            change.address
        );
    }
    if changes.len() > MOST_LISTED {
        shown += &format!(
            "         and {}; the report has them all\n",
            text::count(changes.len() - MOST_LISTED, "more change")
        );
    }
    let access = summary.access.iter().take(MOST_LISTED).map(|entry| {
        let colour = if entry.effect == Effect::Narrows {
            Style::new().green()
        } else {
            Style::new().red()
        };
        format!(
            "{} {}: {}\n",
            colour.apply_to(format!("{:>8}", entry.effect)),
            entry.place(many_units),
            entry.what
        )
    });
    shown.extend(access);
    if summary.access.len() > MOST_LISTED {
        shown += &format!(
            "         and {} more to access\n",
            summary.access.len() - MOST_LISTED
        );
    }
    shown += &findings_and_moves(summary, many_units);
    let skipped = summary
        .units
        .iter()
        .filter(|unit| unit.status == UnitStatus::Skipped)
        .count();
    shown.extend((skipped > 0).then(|| {
        format!(
            "{:>8} {} that did not change\n",
            "skipped",
            text::count(skipped, "unit")
        )
    }));
    shown.extend(summary.warnings.iter().map(|warning| {
        format!(
            "{} {}\n",
            style(format!("warning[{}]:", warning.code)).yellow().bold(),
            warning.message
        )
    }));
    if shown.is_empty() {
        shown
    } else {
        shown + "\n"
    }
}

/// Whoever approves on a terminal must see these too.
fn findings_and_moves(summary: &Summary, is_tree: bool) -> String {
    let (findings, _) = preflight::by_verdict(&summary.preflight);
    let (listed, rest) = findings.split_at(findings.len().min(MOST_LISTED));
    let mut lines = Vec::from_iter(preflight::lines(listed, is_tree));
    if !rest.is_empty() {
        lines.push(format!("and {}", text::count(rest.len(), "more finding")));
    }
    if !summary.moves.is_empty() {
        lines.push("To move these instead:".into());
        lines.extend(preflight::blocks(&summary.moves, is_tree));
    }
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// `summary` is that of a plan.
pub fn result(
    outcome: &Outcome,
    details: &[String],
    summary: Option<&Summary>,
    flags: &str,
) -> String {
    let mut shown = format!("{}\n", style(&outcome.summary).bold());
    shown.extend(details.iter().map(|line| format!("  {line}\n")));
    let own = [
        ("Run", outcome.run_id.as_str()),
        ("Digest", &outcome.digest),
        ("Report", &outcome.report_url),
    ];
    let own = own
        .into_iter()
        .filter(|(_, value)| *value != NONE)
        .map(|(name, value)| (name, value.to_owned()));
    let landing = summary
        .into_iter()
        .flat_map(|summary| &summary.target)
        .flat_map(Target::facts);
    shown.extend(
        landing
            .chain(own)
            .map(|(name, value)| format!("  {name:<10}{value}\n")),
    );
    if let Some(summary) =
        summary.filter(|_| matches!(outcome.status, Status::Planned | Status::NeedsApproval))
        && outcome.digest != NONE
    {
        shown += &format!("\nTo apply it: {}{flags}\n", apply_command(summary));
    }
    shown
}

fn apply_command(
    Summary {
        outcome, target, ..
    }: &Summary,
) -> String {
    let role = target
        .iter()
        .flat_map(|target| &target.role_arn)
        .map(|role| format!(" --role-arn {role}"));
    let of_units = target.iter().flat_map(|target| &target.role_arns);
    let roles: String = role
        .chain(of_units.map(|(glob, role)| {
            format!(" --role-arns {}", text::quoted(&format!("{glob}={role}")))
        }))
        .collect();
    let role_name = target
        .iter()
        .flat_map(|target| &target.fleet)
        .flat_map(|fleet| &fleet.role_name);
    let of_fleet: String = role_name
        .map(|name| format!(" --fleet role_name={}", text::quoted(name)))
        .collect();
    format!(
        "tfrelay apply --run-id {} --digest {}{roles}{of_fleet}",
        outcome.run_id, outcome.digest
    )
}

pub fn outputs(outputs: &PublicOutputs) -> String {
    let lines: String = outputs
        .lines()
        .iter()
        .map(|line| format!("  {line}\n"))
        .collect();
    if lines.is_empty() {
        lines
    } else {
        format!("\n{}\n{lines}", style("Outputs:").bold())
    }
}

/// Shows a plan, and returns whether the person says yes to `verb`.
pub fn ask(summary: &Summary, verb: &str) -> Result<bool> {
    let outcome = Outcome {
        digest: NONE.into(),
        ..summary.outcome.clone()
    };
    let shown = changes(summary) + &result(&outcome, &[], Some(summary), "");
    eprint!("{shown}\n{verb} this plan? Only 'yes' goes on: ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    let is_yes = answer.trim().eq_ignore_ascii_case("yes");
    if !is_yes {
        eprintln!();
    }
    Ok(is_yes)
}

pub fn confirm(summary: &Summary, flags: &str) -> Result<()> {
    if ask(summary, "Apply")? {
        return Ok(());
    }
    Err(Code::Cancelled.error(
        "the plan was not approved, and nothing was applied",
        format!(
            "To apply it without a question: {}{flags}",
            apply_command(summary)
        ),
    ))
}
