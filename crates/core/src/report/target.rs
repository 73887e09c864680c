//! Where a plan lands.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    base::text,
    change::Plan,
    redact::Redactor,
    request::{Fleet, items},
    run::{
        manifest::{Manifest, may_change},
        mode::PlanMode,
    },
};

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetTarget>,
    /// Those that name a region or an identity of their own.
    pub providers: BTreeSet<String>,
    pub workspace: String,
    /// By unit.
    pub states: BTreeMap<String, String>,
    pub commit: Option<String>,
}

/// The places that a plan has pinned, and how its apply goes through them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FleetTarget {
    pub accounts: Vec<String>,
    pub regions: Vec<String>,
    pub workspaces: Vec<String>,
    /// The request's.
    pub role_name: Option<String>,
    /// Each wave has this many places that change.
    pub waves: Vec<usize>,
    pub max_failures: usize,
    pub pause: Option<String>,
    pub alarms: Vec<String>,
}

impl FleetTarget {
    fn of(fleet: &Fleet, manifest: &Manifest, plans: &[Plan], mode: PlanMode) -> Self {
        let mut waves: BTreeMap<usize, BTreeSet<_>> = BTreeMap::new();
        for (unit, plan) in manifest
            .units
            .iter()
            .zip(plans)
            .filter(|_| mode != PlanMode::Drift)
        {
            if may_change(unit, plan) {
                waves.entry(unit.wave).or_default().insert(&unit.spec.place);
            }
        }
        Self {
            accounts: items(&fleet.accounts).to_vec(),
            regions: items(&fleet.regions).to_vec(),
            workspaces: items(&fleet.workspaces).to_vec(),
            role_name: fleet.role_name.clone(),
            waves: waves.values().map(BTreeSet::len).collect(),
            max_failures: fleet.max_failures.unwrap_or(0),
            pause: fleet.pause.clone(),
            alarms: items(&fleet.alarms).to_vec(),
        }
    }

    fn pace(&self) -> String {
        let sizes = text::list(self.waves.iter().map(usize::to_string), 20);
        let mut pace = format!("{sizes}; max_failures is {}", self.max_failures);
        pace.extend(
            self.pause
                .iter()
                .map(|pause| format!("; {pause} between waves")),
        );
        if !self.alarms.is_empty() {
            pace += &format!("; stopped by {}", text::list(&self.alarms, 10));
        }
        pace
    }
}

impl Target {
    pub fn of(manifest: &Manifest, plans: &[Plan], mode: PlanMode) -> Self {
        let identity = manifest.identity.clone().unwrap_or_default();
        Self {
            account: identity.account().map(str::to_owned),
            region: identity.region,
            role: identity.principal,
            role_arn: manifest.options.role_arn.clone(),
            role_arns: manifest.options.role_arns.clone().unwrap_or_default(),
            fleet: manifest
                .options
                .fleet
                .as_ref()
                .map(|fleet| FleetTarget::of(fleet, manifest, plans, mode)),
            providers: plans
                .iter()
                .flat_map(|plan| plan.aws_providers.clone())
                .collect(),
            workspace: manifest
                .options
                .workspace
                .clone()
                .unwrap_or_else(|| "default".into()),
            states: manifest.states(),
            commit: manifest.revision.clone(),
        }
    }

    /// The rest is AWS's answer or the request's own, and no value of the configuration.
    pub(super) fn redacted(self, redactor: &Redactor) -> Self {
        let clean = |text: String| redactor.text(&text).printable().to_string();
        Self {
            providers: self.providers.into_iter().map(clean).collect(),
            states: self
                .states
                .into_iter()
                .map(|(unit, state)| (unit, clean(state)))
                .collect(),
            commit: self.commit.map(clean),
            ..self
        }
    }

    pub fn facts(&self) -> impl Iterator<Item = (&'static str, String)> {
        let roles = self
            .role_arns
            .iter()
            .map(|(glob, role)| format!("{glob} as {role}"));
        let fleet = self.fleet.as_ref();
        let of_fleet = |list: fn(&FleetTarget) -> &Vec<String>| {
            fleet
                .map(list)
                .filter(|list| !list.is_empty())
                .map(|list| text::list(list, 10))
        };
        let role_name = fleet.and_then(|fleet| fleet.role_name.as_ref());
        let facts = [
            (
                "Account",
                of_fleet(|fleet| &fleet.accounts).or(self.account.clone()),
            ),
            (
                "Region",
                of_fleet(|fleet| &fleet.regions).or(self.region.clone()),
            ),
            (
                "Role",
                role_name
                    .map(|name| format!("{name} in each account"))
                    .or(self.role.clone()),
            ),
            (
                "Roles",
                (!self.role_arns.is_empty()).then(|| text::list(roles, 20)),
            ),
            (
                "Providers",
                (!self.providers.is_empty()).then(|| text::list(&self.providers, 20)),
            ),
            (
                "Workspace",
                of_fleet(|fleet| &fleet.workspaces).or(Some(self.workspace.clone())),
            ),
            (
                "Waves",
                fleet
                    .filter(|fleet| !fleet.waves.is_empty())
                    .map(FleetTarget::pace),
            ),
            (
                "State",
                (!self.states.is_empty()).then(|| text::list(self.states.values(), 5)),
            ),
        ];
        facts
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
    }
}
