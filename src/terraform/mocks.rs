//! A Terragrunt unit's `mock_outputs`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Context, state::Outputs, terragrunt::Wrapper};
use crate::{
    error::{Code, Error, Result},
    files,
    request::relative_path,
};

#[derive(Deserialize)]
struct Dependency {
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

/// Asking Terragrunt costs half a second a unit, which most trees can be spared.
pub fn are_mentioned(cx: &Context) -> Result<bool> {
    let mentions =
        |file: &std::path::PathBuf| files::read_text(file).is_ok_and(|content| content.contains("mock_outputs"));
    Ok(files::under(&cx.tree)?
        .iter()
        .filter(|file| file.extension().is_some_and(|ending| ending == "hcl"))
        .any(mentions))
}

impl Mocks {
    pub async fn of(cx: &Context, unit: &str, upstream: &BTreeMap<String, Outputs>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Rendered {
            dependency: Option<BTreeMap<String, Dependency>>,
        }
        let mut wrapper = Wrapper::start(cx, unit, &["render", "--json"], upstream).await?;
        while let Some(call) = wrapper.next(None).await? {
            call.finish(true).await;
        }
        let rendered: Rendered = serde_json::from_slice(&wrapper.printed)
            .map_err(|_| Error::internal("terragrunt render printed no configuration"))?;
        let top = format!("{}/", cx.tree.display());
        let name = |path: &str| {
            path.strip_prefix(&top).map_or_else(|| relative_path(unit, path), |inside| relative_path(".", inside))
        };
        let dependencies = rendered.dependency.into_iter().flat_map(BTreeMap::into_values);
        // With `skip_outputs`, the mocks are the values that the user means.
        let read = dependencies.filter(|found| found.enabled != Some(false) && found.skip != Some(true));
        Ok(Self(read.filter_map(|found| Some((name(&found.config_path)?, found))).collect()))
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
