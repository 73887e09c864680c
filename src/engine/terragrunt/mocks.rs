//! A Terragrunt unit's `mock_outputs`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use tfrelay_config::syntax::{Block, Body};
use tfrelay_core::base::{ids::UnitName, json::parse_bounded};

use super::from_top;
use crate::{
    engine::state::Outputs,
    error::{Code, Result},
};

/// Set for each run of Terragrunt whose plan can be applied.
pub(super) const WITHOUT_MOCKS: &str = "TFRELAY_WITHOUT_MOCKS";

/// The file, in which each `mock_outputs` is null while [`WITHOUT_MOCKS`] is set.
pub(super) fn made_conditional(body: &Body, mut content: String, is_json: bool) -> String {
    for block in body
        .blocks
        .iter()
        .rev()
        .filter(|block| block.kind == "dependency")
    {
        let Some(mocks) = block.body.attribute("mock_outputs") else {
            continue;
        };
        let conditional = format!("{} ? null : {}", is_switched_off(block), mocks.expr.text());
        // A JSON value is an expression of HCL too, and a string that is one template gives that expression's value.
        let attribute = if is_json {
            Value::from(format!("${{{conditional}}}")).to_string()
        } else {
            format!("mock_outputs = {conditional}")
        };
        content.replace_range(mocks.span.clone(), &attribute);
    }
    content
}

/// The mocks of a dependency whose outputs are never read are the values that the user means.
fn is_switched_off(dependency: &Block) -> String {
    let code = |name, default| {
        dependency
            .body
            .attribute(name)
            .map_or(default, |it| it.expr.text())
    };
    let (enabled, skip_outputs) = (code("enabled", "true"), code("skip_outputs", "false"));
    format!(
        r#"(get_env("{WITHOUT_MOCKS}", "") != "" && tobool({enabled}) != false && tobool({skip_outputs}) != true)"#
    )
}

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
    pub(super) fn of(
        tree: &std::path::Path,
        unit: &str,
        dependencies: impl Iterator<Item = Dependency>,
    ) -> Self {
        // With `skip_outputs`, the mocks are the values that the user means.
        let read =
            dependencies.filter(|found| found.enabled != Some(false) && found.skip != Some(true));
        Self(
            read.filter_map(|found| Some((from_top(tree, unit, &found.config_path)?, found)))
                .collect(),
        )
    }

    /// Otherwise the unit only comes after that one, as `dependencies` says.
    pub fn reads_outputs_of(&self, upstream: &str) -> bool {
        self.0.contains_key(upstream)
    }

    pub fn value(&self, upstream: &str, output: &str) -> Option<&Value> {
        self.0.get(upstream)?.mock_outputs.as_ref()?.get(output)
    }

    /// Fails if Terragrunt by hand would fill a gap in `upstream` with a mock.
    pub fn refuse_use(&self, unit: &str, upstream: &BTreeMap<UnitName, Outputs>) -> Result<()> {
        for (name, dependency) in &self.0 {
            let (Some(mocks), Some(real)) = (&dependency.mock_outputs, upstream.get(name.as_str()))
            else {
                continue;
            };
            let merges = dependency.mock_outputs_merge_with_state == Some(true)
                || dependency
                    .mock_outputs_merge_strategy_with_state
                    .as_ref()
                    .is_some_and(|strategy| strategy != "no_merge");
            let is_deep = dependency.mock_outputs_merge_strategy_with_state.as_deref()
                == Some("deep_map_only");
            let gap = |(output, mock): (&String, &Value)| match real.get(output) {
                None => (merges || real.is_empty()).then(|| output.clone()),
                Some(real) if is_deep => Some(format!(
                    "{output}.{}",
                    missing_key(mock, &parse_bounded(&real.value))?
                )),
                Some(_) => None,
            };
            if let Some(output) = mocks.iter().find_map(gap) {
                return Err(Code::DependencyNotApplied.error(
                    format!("{unit} would be planned with the mock of `{output}`, an output that {name} does not have"),
                    format!("Add that output to {name} and apply it first, or remove the mock."),
                ));
            }
        }
        Ok(())
    }
}

/// The path of the first key, at any depth, that only the mock has.
fn missing_key(mock: &Value, real: &Value) -> Option<String> {
    let real = real.as_object()?;
    mock.as_object()?
        .iter()
        .find_map(|(key, mock)| match real.get(key) {
            None => Some(key.clone()),
            Some(real) => Some(format!("{key}.{}", missing_key(mock, real)?)),
        })
}
