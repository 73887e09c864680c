//! A Terragrunt unit's `mock_outputs`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::from_top;
use crate::{
    error::{Code, Result},
    terraform::state::Outputs,
};

#[derive(Deserialize)]
pub(super) struct Dependency {
    config_path: String,
    enabled: Option<bool>,
    skip: Option<bool>,
    mock_outputs: Option<Map<String, Value>>,
    mock_outputs_merge_with_state: Option<bool>,
    mock_outputs_merge_strategy_with_state: Option<String>,
}

/// The mocks of one unit, by the unit that each stands in for.
#[derive(Default)]
pub struct Mocks(BTreeMap<String, Dependency>);

impl Mocks {
    pub(super) fn of(tree: &std::path::Path, unit: &str, dependencies: impl Iterator<Item = Dependency>) -> Self {
        // With `skip_outputs`, the mocks are the values that the user means.
        let read = dependencies.filter(|found| found.enabled != Some(false) && found.skip != Some(true));
        Self(read.filter_map(|found| Some((from_top(tree, unit, &found.config_path)?, found))).collect())
    }

    pub fn value(&self, upstream: &str, output: &str) -> Option<&Value> {
        self.0.get(upstream)?.mock_outputs.as_ref()?.get(output)
    }

    /// Fails if Terragrunt would fill a gap in `upstream` with a mock.
    pub fn refuse_use(&self, unit: &str, upstream: &BTreeMap<String, Outputs>) -> Result<()> {
        for (name, dependency) in &self.0 {
            let (Some(mocks), Some(real)) = (&dependency.mock_outputs, upstream.get(name)) else { continue };
            let merges = dependency.mock_outputs_merge_with_state == Some(true)
                || dependency
                    .mock_outputs_merge_strategy_with_state
                    .as_ref()
                    .is_some_and(|strategy| strategy != "no_merge");
            if let Some(output) = mocks.keys().find(|output| (merges || real.is_empty()) && !real.contains_key(*output))
            {
                return Err(Code::DependencyNotApplied.error(
                    format!("{unit} would be planned with the mock of `{output}`, an output that {name} does not have"),
                    format!("Add that output to {name} and apply it first, or remove the mock."),
                ));
            }
        }
        Ok(())
    }
}
