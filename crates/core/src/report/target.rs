//! Where a plan lands.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{base::text, change::Plan, redact::Redactor, run::manifest::Manifest};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub account: Option<String>,
    pub region: Option<String>,
    /// The role or the user that planned.
    pub role: Option<String>,
    /// The request's.
    pub role_arn: Option<String>,
    /// The request's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub role_arns: BTreeMap<String, String>,
    /// Those that name a region or an identity of their own.
    pub providers: BTreeSet<String>,
    pub workspace: String,
    /// By unit.
    pub states: BTreeMap<String, String>,
    pub commit: Option<String>,
}

impl Target {
    pub fn of(manifest: &Manifest, plans: &[Plan]) -> Self {
        let identity = manifest.identity.clone().unwrap_or_default();
        Self {
            account: identity.account().map(str::to_owned),
            region: identity.region,
            role: identity.principal,
            role_arn: manifest.options.role_arn.clone(),
            role_arns: manifest.options.role_arns.clone().unwrap_or_default(),
            providers: plans.iter().flat_map(|plan| plan.aws_providers.clone()).collect(),
            workspace: manifest.options.workspace.clone().unwrap_or_else(|| "default".into()),
            states: manifest.states(),
            commit: manifest.revision.clone(),
        }
    }

    /// The rest is AWS's answer or the request's own, and no value of the configuration.
    pub(super) fn redacted(self, redactor: &Redactor) -> Self {
        let clean = |text: String| redactor.text(&text).printable().to_string();
        Self {
            providers: self.providers.into_iter().map(clean).collect(),
            states: self.states.into_iter().map(|(unit, state)| (unit, clean(state))).collect(),
            commit: self.commit.map(clean),
            ..self
        }
    }

    pub fn facts(&self) -> impl Iterator<Item = (&'static str, String)> {
        let roles = self.role_arns.iter().map(|(glob, role)| format!("{glob} as {role}"));
        let facts = [
            ("Account", self.account.clone()),
            ("Region", self.region.clone()),
            ("Role", self.role.clone()),
            ("Roles", (!self.role_arns.is_empty()).then(|| text::list(roles, 20))),
            ("Providers", (!self.providers.is_empty()).then(|| text::list(&self.providers, 20))),
            ("Workspace", Some(self.workspace.clone())),
            ("State", (!self.states.is_empty()).then(|| text::list(self.states.values(), 5))),
        ];
        facts.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}
