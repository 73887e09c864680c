//! A pull request's comment and commit status, from a summary.
//!
//! The pull request's own code wrote that summary. Its text stands only inside code, and its link is not used.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    code, groups, hooks, markdown, preflight, risk,
    summary::{Entry, Summary},
    units::UnitStatus,
    verdict::Verdict,
};
use crate::{
    base::{digest, ids::StackName, text, warning::WarningCode},
    run::outcome::Status,
    terraform::action::Action,
};

/// For the last lines, and for the markup around a block.
const RESERVE: usize = 1500;

/// Which of a pull request's comments and statuses a run has: a stack's name, or a folder's.
pub struct Label(String);

impl Label {
    /// What the caller gives wins, since a summary could name another stack.
    pub fn new(given: Option<String>, summary: Option<&Summary>) -> Self {
        let own = || {
            summary.and_then(|it| {
                it.preview
                    .as_ref()
                    .map_or(it.stack.as_ref().map(StackName::to_string), |preview| {
                        preview.label.clone()
                    })
            })
        };
        let name = given
            .or_else(own)
            .filter(|name| !name.trim().is_empty())
            .unwrap_or_else(|| "root".into());
        Self(text::shorten(
            &text::printable(&name).replace(['\n', '\t'], " "),
            200,
        ))
    }

    pub fn status_name(&self) -> String {
        format!("tfrelay/{}", self.0)
    }

    fn marker(&self) -> String {
        format!("<!-- tfrelay {} -->", digest::short(&self.0))
    }

    /// Only at the start: further on, a plan's own text could hold the marker.
    pub fn marks(&self, comment: &str) -> bool {
        comment.starts_with(&self.marker())
    }
}

pub struct Comment<'a> {
    pub label: &'a Label,
    /// Hexadecimal.
    pub commit: &'a str,
    pub link: Option<&'a str>,
    pub summary: &'a Summary,
    /// People outside the project can read it, so it names addresses and shows no value.
    pub is_public: bool,
}

impl Comment<'_> {
    pub fn passes(&self) -> bool {
        let summary = self.summary;
        summary.failure().is_none() && summary.refusal.is_none() && self.failed_units() == 0
    }

    fn failed_units(&self) -> usize {
        let units = self.summary.units.iter();
        units.filter(|it| it.status == UnitStatus::Failed).count()
    }

    /// For the commit status, which takes 140 characters on GitHub.
    pub fn description(&self) -> String {
        text::shorten(&format!("{}.{}", self.verdict(), self.counts()), 140)
    }

    /// In at most `limit` bytes. Attributes are the first to go.
    pub fn body(&self, limit: usize) -> String {
        let summary = &self.summary.with_groups_once();
        let mut page = Page {
            text: self.heading(),
            limit,
            cut: 0,
        };
        let mut changes: BTreeMap<&String, Vec<&Entry>> = BTreeMap::new();
        summary
            .changes
            .iter()
            .for_each(|entry| changes.entry(&entry.unit).or_default().push(entry));
        let is_tree = summary.units.len() > 1 || changes.len() > 1;
        let (findings, unchecked) = preflight::by_verdict(&summary.preflight);
        if self.is_public {
            page.section(
                "Preflight",
                "text",
                findings.iter().map(|it| it.heading(is_tree)),
            );
        } else {
            page.section("Preflight", "text", preflight::lines(findings, is_tree));
        }
        page.section(
            "Places that differ",
            "text",
            groups::differing(&summary.groups),
        );
        let destroyed = summary
            .changes
            .iter()
            .filter(|entry| entry.action.destroys())
            .map(|entry| {
                let unit = if is_tree {
                    format!("{}: ", entry.unit)
                } else {
                    String::new()
                };
                markdown::action_and_name(entry.action, &(unit + &entry.address))
            });
        if self.is_public {
            page.section(
                "Error",
                "text",
                summary
                    .failure()
                    .map(|failure| failure.code.as_str().to_owned()),
            );
            page.section("Destroyed or replaced", "diff", destroyed);
            let mut moves = summary.moves.clone();
            moves.retain(|it| it.import_id.is_none());
            page.section(
                "To move these instead",
                "hcl",
                preflight::blocks(&moves, is_tree),
            );
            let codes: BTreeSet<_> = summary
                .warnings
                .iter()
                .map(|warning| warning.code.clone())
                .collect();
            page.section("Warnings", "text", codes);
        } else {
            page.section("Error", "text", summary.failure().map(ToString::to_string));
            page.section("Refused", "text", summary.refusal.clone());
            page.section("Destroyed or replaced", "diff", destroyed);
            page.section(
                "To move these instead",
                "hcl",
                preflight::blocks(&summary.moves, is_tree),
            );
            page.section(
                "Access",
                "text",
                summary.access.iter().map(|entry| entry.line(is_tree)),
            );
            page.section(
                "Warnings",
                "text",
                summary
                    .warnings
                    .iter()
                    .map(|it| format!("{}: {}", it.code, it.message)),
            );
            page.section(
                "Not known to be harmless",
                "diff",
                risk::lines(&summary.risk, is_tree),
            );
            page.section(
                "Not checked by preflight",
                "text",
                preflight::lines(unchecked, is_tree),
            );
            page.section("From hooks", "text", hooks::lines(&summary.hooks, is_tree));
        }

        let units = self.summary.changing_units();
        let with_units = |diffs: Option<&BTreeMap<String, Vec<String>>>| {
            let mut page = page.clone();
            for (name, is_deferred) in &units {
                let entries = changes.get(name).map(Vec::as_slice).unwrap_or_default();
                let addresses = || {
                    entries
                        .iter()
                        .map(|it| markdown::action_and_name(it.action, &it.address))
                        .collect()
                };
                let title = unit_title(is_tree.then_some(name), entries.len(), *is_deferred);
                page.fold(
                    &title,
                    diffs
                        .and_then(|diffs| diffs.get(name).cloned())
                        .unwrap_or_else(addresses),
                );
            }
            page
        };
        let diffs = summary
            .preview
            .as_ref()
            .and_then(|preview| preview.diffs.as_ref())
            .filter(|_| !self.is_public);
        let whole = diffs
            .map(|diffs| with_units(Some(diffs)))
            .filter(|whole| whole.cut == page.cut);
        let lacks_attributes = whole.is_none() && !units.is_empty();
        let Page { text, cut, .. } = whole.unwrap_or_else(|| with_units(None));
        let public = if self.is_public {
            "\nThis repository is public, so values and messages are left out.\n"
        } else {
            ""
        };
        let coverage = summary.preflight_coverage.in_words();
        let coverage = coverage.map(|words| format!("\nPreflight {words}.\n"));
        text + &self.unit_counts()
            + &coverage.unwrap_or_default()
            + &left_out(lacks_attributes, cut)
            + public
    }

    fn verdict(&self) -> Verdict {
        let outcome = &self.summary.outcome;
        Verdict {
            has_failed: self.summary.failure().is_some(),
            failed_units: self.failed_units(),
            is_refused: self.summary.refusal.is_some(),
            is_drift: matches!(outcome.status, Status::Clean | Status::Drifted),
            has_changes: outcome.has_changes,
            is_lasting: self.summary.changes.is_empty() && !self.summary.access.is_empty(),
            repairs_state: self
                .summary
                .warns_of(WarningCode::StateRepair)
                .next()
                .is_some(),
            replaces: self.replaces(),
            preflight: self
                .summary
                .preflight
                .iter()
                .map(|entry| entry.verdict)
                .min(),
            access: self.summary.access.iter().map(|entry| entry.effect).min(),
            destroys: outcome.has_destroys.then_some(outcome.destroy),
        }
    }

    fn replaces(&self) -> usize {
        self.summary
            .changes
            .iter()
            .filter(|entry| entry.action == Action::Replace)
            .count()
    }

    fn counts(&self) -> String {
        let (outcome, replaces) = (&self.summary.outcome, self.replaces());
        let [add, destroy] =
            [outcome.add, outcome.destroy].map(|count| count.saturating_sub(replaces));
        let replace = if replaces > 0 {
            format!(", {replaces} to replace")
        } else {
            String::new()
        };
        let others = outcome.state_only.unwrap_or_default().as_planned();
        let counts = format!(
            " {add} to add, {} to change{replace}, {destroy} to destroy{others}.",
            outcome.change
        );
        let places = groups::in_words(&self.summary.groups)
            .map(|words| format!(" {words}."))
            .unwrap_or_default();
        if outcome.has_changes {
            places + &counts
        } else {
            String::new()
        }
    }

    fn heading(&self) -> String {
        let Self {
            label,
            commit,
            link,
            ..
        } = self;
        format!(
            "{}\n### {}: {}\n\nCommit `{}`.{}{}\n",
            label.marker(),
            code::span(&label.0),
            self.verdict(),
            commit.get(..7).unwrap_or(commit),
            self.counts(),
            link.map(|link| format!(" [Full report](<{link}>)"))
                .unwrap_or_default()
        )
    }

    fn unit_counts(&self) -> String {
        let mut counts = BTreeMap::new();
        self.summary
            .units
            .iter()
            .for_each(|unit| *counts.entry(unit.status).or_insert(0) += 1);
        let counts = text::list(
            counts
                .iter()
                .map(|(status, count)| format!("{count} {}", status.words())),
            7,
        );
        if self.summary.units.len() > 1 {
            format!("\nUnits: {counts}.\n")
        } else {
            String::new()
        }
    }
}

#[derive(Clone)]
struct Page {
    text: String,
    limit: usize,
    /// How many lines there was no room for.
    cut: usize,
}

impl Page {
    fn room(&self) -> usize {
        self.limit.saturating_sub(self.text.len() + RESERVE)
    }

    /// Takes at most half of the room that is left, so that later sections have some.
    fn section(&mut self, title: &str, language: &str, texts: impl IntoIterator<Item = String>) {
        let block = code::block(language, inert_lines(texts), self.room() / 2);
        self.cut += block.cut;
        if !block.text.is_empty() {
            self.text += &format!("\n**{title}**\n\n{}", block.text);
        }
    }

    fn fold(&mut self, title: &str, lines: Vec<String>) {
        let (count, room) = (lines.len().max(1), self.room().saturating_sub(title.len()));
        let block = code::block("diff", inert_lines(lines), room);
        if room == 0 || block.cut >= count {
            self.cut += count;
            return;
        }
        self.cut += block.cut;
        self.text += &format!(
            "\n<details><summary>{title}</summary>\n\n{}\n</details>\n",
            block.text
        );
    }
}

/// GitLab looks for quick actions by rules of its own, so even in code no line begins with a slash.
fn inert_lines(texts: impl IntoIterator<Item = String>) -> impl Iterator<Item = String> {
    let inert = |line: &str| {
        if line.trim_start().starts_with('/') {
            format!("| {line}")
        } else {
            line.to_owned()
        }
    };
    texts.into_iter().flat_map(move |text| {
        text::printable(&text)
            .lines()
            .map(inert)
            .collect::<Vec<_>>()
    })
}

fn unit_title(name: Option<&String>, changes: usize, is_deferred: bool) -> String {
    let what = match (changes, is_deferred) {
        (0, false) => "no resource changes".into(),
        // It may have had no preview at all.
        (0, true) => "planned at apply".into(),
        (_, false) => text::count(changes, "change"),
        (_, true) => text::count(changes, "change") + ", planned again at apply",
    };
    name.map(|name| format!("<code>{}</code>: ", as_html(name)))
        .unwrap_or_default()
        + &what
}

/// For a `<summary>`, where Markdown's code spans do not work.
fn as_html(name: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "/._-".contains(letter);
    let spelt = |letter| {
        if is_plain(letter) {
            String::from(letter)
        } else {
            format!("&#{};", u32::from(letter))
        }
    };
    text::shorten(&text::printable(name), 120)
        .chars()
        .map(spelt)
        .collect()
}

fn left_out(lacks_attributes: bool, cut: usize) -> String {
    let parts = [
        lacks_attributes.then(|| "the attributes".to_owned()),
        (cut > 0).then(|| text::count(cut, "more line")),
    ];
    match parts
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" and ")
    {
        none if none.is_empty() => none,
        parts => format!("\nLeft out here: {parts}. The full report has them.\n"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
    use serde_json::{Value, json};

    use super::*;
    use crate::run::outcome::Outcome;

    const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

    fn summary(units: &[(&str, Vec<String>)], more: Value) -> Summary {
        let mut all = json!(Outcome {
            has_changes: true,
            ..Outcome::bare(Status::Previewed, "-")
        });
        let entries = |(unit, addresses): &(&str, Vec<String>)| {
            addresses
                .iter()
                .map(|it| json!({"unit": unit, "address": it, "action": "create"}))
                .collect::<Vec<_>>()
        };
        let row = |(name, _): &(&str, _)| json!({"name": name, "status": "planned", "reason": "", "depends_on": []});
        let diff = |(name, addresses): &(&str, Vec<String>)| {
            (
                name.to_string(),
                addresses
                    .iter()
                    .flat_map(|it| [it.clone(), "  size = 1".repeat(9)])
                    .collect::<Value>(),
            )
        };
        (all["changes"], all["units"]) = (
            units.iter().flat_map(entries).collect(),
            units.iter().map(row).collect(),
        );
        (all["warnings"], all["preview"]) = (
            json!([]),
            json!({"diffs": units.iter().map(diff).collect::<Value>()}),
        );
        all.as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        serde_json::from_str(&all.to_string()).unwrap()
    }

    fn body(summary: &Summary, limit: usize) -> String {
        Comment {
            label: &Label::new(None, Some(summary)),
            commit: COMMIT,
            link: Some("https://report"),
            summary,
            is_public: false,
        }
        .body(limit)
    }

    #[test]
    fn attributes_go_first_and_then_lines_and_the_comment_counts_them() {
        let addresses: Vec<_> = (0..300).map(|at| format!("a.n{at}")).collect();
        let summary = summary(&[("one", addresses.clone()), ("two", addresses)], json!({}));
        let [whole, shorter, shortest] =
            [100_000, 20_000, 5_000].map(|limit| body(&summary, limit));
        assert!(whole.contains("size = 1") && !whole.contains("Left out"));
        assert_eq!(
            (shorter.matches("a.n").count(), shorter.contains("size = 1")),
            (600, false)
        );
        assert!(shorter.ends_with("Left out here: the attributes. The full report has them.\n"));
        let missing = 600 - shortest.matches("a.n").count();
        assert!(
            missing > 0 && shortest.contains(&format!("the attributes and {missing} more lines")),
            "{shortest}"
        );
    }

    #[test]
    fn a_marker_counts_only_at_the_start_and_for_its_own_label() {
        let (text, label) = (body(&summary(&[], json!({})), 9000), |name: &str| {
            Label::new(Some(name.into()), None)
        });
        assert!(label("root").marks(&text));
        assert!(!label("other").marks(&text) && !label("root").marks(&format!("> {text}")));
    }

    #[test]
    fn a_deferred_unit_is_not_said_to_have_no_changes() {
        let mut summary = summary(&[("app", Vec::new()), ("net", Vec::new())], json!({}));
        summary.units[0].status = crate::report::units::UnitStatus::Deferred;
        let body = body(&summary, 9000);
        assert!(
            body.contains("app</code>: planned at apply")
                && body.contains("net</code>: no resource changes"),
            "{body}"
        );
    }

    fn hostile() -> impl Strategy<Value = String> {
        let pieces = [
            "`",
            "```",
            "````",
            "~~~",
            "\n",
            "\r",
            "\n\n",
            "    ",
            "\n/merge EVIL",
            "\r/merge EVIL",
            "@EVIL",
            "#1",
            "[EVIL](http://x)",
            "![EVIL](x)",
            "<img src=EVIL>",
            "</code></summary></details>",
            "-->",
            "http://EVIL.example",
            "\\",
            "\u{2028}",
            "é",
        ];
        prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..9)
            .prop_map(|pieces| pieces.concat() + "EVIL")
    }

    proptest! {
        #[test]
        fn a_forged_summary_stays_text_and_fits(
            texts in prop::array::uniform8(hostile()), copies in 1..60usize, limit in 2500..9000usize, has_diffs: bool,
        ) {
            let [label, unit, address, code, message, refusal, cause, link] = texts;
            let diffs = has_diffs.then(|| json!({&unit: vec![&address; copies]}));
            let failure = json!({"code": "plan_failed", "cause": cause.repeat(copies), "fix": cause});
            let mut summary = summary(&[(&unit, vec![address.clone(); copies]), ("other", vec![address])], json!({
                "warnings": vec![json!({"code": code, "message": message}); copies], "refusal": refusal, "summary": link,
                "access": vec![json!({"unit": unit, "address": code, "kind": "iam", "effect": "widens", "what": message}); copies],
                "risk": vec![json!({"unit": unit, "address": code, "kind": "change", "why": message, "arguments": [cause]}); copies],
                "report_url": link, "run_id": link, "preview": {"label": label, "failure": failure, "diffs": diffs}}));
            summary.changes[0].action = Action::Delete;
            let body = body(&summary, limit);
            prop_assert!(body.len() <= limit, "{}", body.len());
            prop_assert!(body.split(['\n', '\r']).all(|line| !line.trim_start().starts_with('/')));

            let own_html = r"^(<!-- tfrelay \w+ -->|</details>|<details><summary>(<code>([\w/.-]|&#\d+;)+</code>: )?[\w ,]+</summary>)\n$";
            let (own_html, mut in_code) = (regex::Regex::new(own_html).unwrap(), false);
            for event in Parser::new_ext(&body, Options::ENABLE_GFM | Options::ENABLE_TABLES) {
                match event {
                    Event::Start(Tag::CodeBlock(_)) => in_code = true,
                    Event::End(TagEnd::CodeBlock) => in_code = false,
                    Event::Text(text) => prop_assert!(in_code || !text.contains("EVIL"), "{body}"),
                    Event::Html(html) | Event::InlineHtml(html) => prop_assert!(own_html.is_match(&html), "{html}"),
                    Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => prop_assert_eq!(&*dest_url, "https://report"),
                    _ => {}
                }
            }
        }
    }
}
