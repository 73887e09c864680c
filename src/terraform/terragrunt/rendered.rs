//! What tfrelay asks Terragrunt about a unit's configuration: its mocks and its hooks.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;

use super::{Mocks, Wrapper, mocks::Dependency};
use crate::{
    error::{Error, Result},
    files,
    terraform::{Context, state::Outputs},
};

/// Asking costs half a second a unit, which a tree that mentions neither is spared.
#[derive(Clone, Copy, Default)]
pub struct UsedFeatures {
    pub mocks: bool,
    pub hooks: bool,
}

impl UsedFeatures {
    pub fn under(tree: &Path) -> Result<Self> {
        let mut found = Self::default();
        for file in files::under(tree)?.iter().filter(|file| file.extension().is_some_and(|ending| ending == "hcl")) {
            let content = files::read_text(file)?;
            found.mocks |= content.contains("mock_outputs");
            found.hooks |= content.contains("_hook");
        }
        Ok(found)
    }
}

#[derive(Default)]
pub struct Rendered {
    pub mocks: Mocks,
    /// The names of those that are switched on.
    pub hooks: Vec<String>,
}

#[derive(Deserialize)]
struct Configuration {
    dependency: Option<BTreeMap<String, Dependency>>,
    terraform: Option<Hooks>,
}

#[derive(Deserialize)]
struct Hooks {
    before_hook: Option<BTreeMap<String, Hook>>,
    after_hook: Option<BTreeMap<String, Hook>>,
    error_hook: Option<BTreeMap<String, Hook>>,
}

#[derive(Deserialize)]
struct Hook {
    #[serde(rename = "if")]
    condition: Option<bool>,
}

impl Rendered {
    pub async fn of(cx: &Context, unit: &str, upstream: &BTreeMap<String, Outputs>) -> Result<Self> {
        let mut wrapper = Wrapper::start(cx, unit, &["render", "--json"], upstream).await?;
        while let Some(call) = wrapper.next(None).await? {
            call.finish(true).await;
        }
        let Configuration { dependency, terraform } = serde_json::from_slice(&wrapper.printed)
            .map_err(|_| Error::internal("terragrunt render printed no configuration"))?;
        let kinds = terraform.into_iter().flat_map(|hooks| [hooks.before_hook, hooks.after_hook, hooks.error_hook]);
        let hooks = kinds.flatten().flatten().filter(|(_, hook)| hook.condition != Some(false));
        Ok(Self {
            mocks: Mocks::of(&cx.tree, unit, dependency.into_iter().flat_map(BTreeMap::into_values)),
            hooks: hooks.map(|(name, _)| name).collect(),
        })
    }
}
