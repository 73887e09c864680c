//! The result that goes back out through every entry point.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{change::StateCounts, outputs::PublicOutputs, report::history::Run};

/// Stands for a value that a result lacks: a pipeline variable may not be empty.
pub const NONE: &str = "none";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Planned,
    NoChanges,
    Applied,
    InProgress,
    NeedsApproval,
    Clean,
    Drifted,
    Skipped,
    Valid,
    Unlocked,
    Ready,
    Previewed,
    Commented,
    Listed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    pub run_id: String,
    pub digest: String,
    pub has_changes: bool,
    pub has_destroys: bool,
    /// Release 0.1.0 did not judge it, so what that release stored counts as risky.
    #[serde(default = "unjudged")]
    pub risky: bool,
    pub add: usize,
    pub change: usize,
    pub destroy: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_only: Option<StateCounts>,
    pub summary: String,
    pub report_url: String,
}

fn unjudged() -> bool {
    true
}

/// An outcome as an invoke and `--json` give it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Answer {
    #[serde(flatten)]
    pub outcome: Outcome,
    /// What does not fit the one line.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// These two come together, from an apply that has succeeded and from `outputs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outputs: Option<serde_json::Map<String, serde_json::Value>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outputs_left_out: Option<Vec<String>>,
    /// From `history`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs: Option<Vec<Run>>,
}

impl Answer {
    pub fn with_outputs(self, outputs: Option<PublicOutputs>) -> Self {
        let (outputs, outputs_left_out) = outputs.map(|outputs| (outputs.values, outputs.left_out)).unzip();
        Self { outputs, outputs_left_out, ..self }
    }

    pub fn public_outputs(&self) -> Option<PublicOutputs> {
        Some(PublicOutputs { values: self.outputs.clone()?, left_out: self.outputs_left_out.clone()? })
    }
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, details: Vec::new(), outputs: None, outputs_left_out: None, runs: None }
    }
}

impl Outcome {
    /// A result that no plan stands behind.
    pub fn bare(status: Status, summary: &str) -> Self {
        Self {
            status,
            run_id: NONE.into(),
            digest: NONE.into(),
            has_changes: false,
            has_destroys: false,
            risky: false,
            add: 0,
            change: 0,
            destroy: 0,
            state_only: None,
            summary: one_line(summary),
            report_url: NONE.into(),
        }
    }

    /// Of a run that has no summary yet. A continuation goes on under its id.
    pub fn in_progress(run_id: &str, summary: &str) -> Self {
        Self { run_id: run_id.to_owned(), ..Self::bare(Status::InProgress, summary) }
    }

    pub fn with(&self, status: Status, summary: &str) -> Self {
        Self { status, summary: one_line(summary), ..self.clone() }
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        // A pipeline's variables are the same ones at every run.
        let fields =
            serde_json::json!(Self { state_only: None, ..self.clone() }).as_object().cloned().unwrap_or_default();
        let as_text = |value: serde_json::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        fields.into_iter().map(|(name, value)| (name, as_text(value))).collect()
    }
}

/// CodePipeline pastes variables into JSON unescaped, so quotes and backslashes go too.
pub fn one_line(text: &str) -> String {
    let flat = text.replace(char::is_control, " ").replace('"', "'").replace('\\', "/").replace("#{", "# {");
    crate::text::shorten(&flat, 399)
}
