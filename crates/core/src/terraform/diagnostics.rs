//! Terraform's errors and warnings, as its JSON gives them.

use std::{collections::BTreeSet, fmt};

use serde::Deserialize;

use super::events::Event;
use crate::base::{
    text,
    warning::{Warning, WarningCode, unknown_format},
};

/// The quoted source and values are left out: they may hold secrets.
#[derive(Clone, Deserialize)]
pub struct Diagnostic {
    pub severity: String,
    pub summary: String,
    #[serde(default)]
    pub detail: String,
    pub address: Option<String>,
    pub range: Option<Range>,
}

#[derive(Clone, Deserialize)]
pub struct Range {
    pub filename: String,
    pub start: Position,
}

#[derive(Clone, Deserialize)]
pub struct Position {
    pub line: usize,
}

impl Diagnostic {
    pub fn is_error(&self) -> bool {
        self.severity == "error"
    }

    /// Such as `main.tf:5: aws_vpc.main`.
    pub fn place(&self) -> Option<String> {
        let line = self
            .range
            .as_ref()
            .map(|range| format!("{}:{}", range.filename, range.start.line));
        line.into_iter()
            .chain(self.address.clone())
            .reduce(|line, address| format!("{line}: {address}"))
    }

    /// In the layout of Terraform's own text, less the source.
    pub fn as_printed(&self) -> String {
        let address = self
            .address
            .as_ref()
            .map(|address| format!("  with {address},\n"))
            .unwrap_or_default();
        let line = self
            .range
            .as_ref()
            .map(|range| format!("  on {} line {}:\n", range.filename, range.start.line));
        format!(
            "\nError: {}\n\n{address}{}\n{}\n",
            self.summary,
            line.unwrap_or_default(),
            self.detail
        )
    }

    /// As Terraform heads it.
    pub fn with_severity(&self) -> String {
        format!(
            "{}: {self}\n",
            if self.is_error() { "Error" } else { "Warning" }
        )
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = self.place() {
            write!(f, "{place}: ")?;
        }
        write!(f, "{}", self.summary)?;
        if self.detail.is_empty() {
            Ok(())
        } else {
            write!(f, "\n{}", self.detail.trim_end())
        }
    }
}

/// What one command has said besides its progress.
#[derive(Default)]
pub struct Messages {
    pub diagnostics: Vec<Diagnostic>,
    unknown_types: BTreeSet<String>,
}

impl Messages {
    pub fn note(&mut self, event: Event) {
        match event {
            Event::Diagnostic { diagnostic } => self.diagnostics.push(diagnostic),
            Event::Unknown(kind) => _ = self.unknown_types.insert(kind),
            _ => {}
        }
    }

    pub fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.diagnostics
            .iter()
            .filter(|diagnostic| diagnostic.is_error())
    }

    /// One for all the places at which Terraform says the same.
    pub fn warnings(&self) -> Vec<Warning> {
        // `partial_plan` says both.
        const SAID_ELSEWHERE: &[&str] = &[
            "Resource targeting is in effect",
            "Applied changes may be incomplete",
        ];
        let mut all: Vec<_> = self
            .diagnostics
            .iter()
            .filter(|it| !it.is_error() && !SAID_ELSEWHERE.contains(&&*it.summary))
            .collect();
        all.sort_by_cached_key(|it| (&it.summary, &it.detail, it.place()));
        let warning = |same: &[&Diagnostic]| {
            let places: Vec<_> = same.iter().filter_map(|it| it.place()).collect();
            let places = if places.is_empty() {
                String::new()
            } else {
                format!(" ({})", text::list(places, 5))
            };
            let message = format!(
                "{}{places}. {}",
                same[0].summary.trim_end_matches('.'),
                same[0].detail
            );
            WarningCode::TerraformWarning.says(message.trim_end())
        };
        let own = all
            .chunk_by(|a, b| (&a.summary, &a.detail) == (&b.summary, &b.detail))
            .map(warning);
        own.chain(unknown_format("output has messages", &self.unknown_types))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_warning_is_said_once_and_an_unknown_message_is_named() {
        let deprecated = |line: u8| {
            let range = json!({"filename": "main.tf", "start": {"line": line}});
            json!({"type": "diagnostic", "diagnostic": {"severity": "warning", "summary": "Old", "detail": "Use new.", "range": range}})
        };
        let others = [
            json!({"type": "ritual_start"}),
            json!({"type": "apply_start"}),
            json!({"type": "version"}),
            json!(1),
        ];
        let mut messages = Messages::default();
        let lines = [deprecated(3), deprecated(7)]
            .into_iter()
            .chain(others)
            .map(|line| line.to_string());
        lines
            .filter_map(|line| Event::parse(&line))
            .for_each(|event| messages.note(event));
        let [old, unknown] = &messages.warnings()[..] else {
            panic!("{:?}", messages.warnings())
        };
        assert_eq!(old.message, "Old (main.tf:3, main.tf:7). Use new.");
        assert!(
            unknown.code == WarningCode::UnknownFormat
                && unknown.message.contains(": apply_start, ritual_start.")
        );
    }
}
