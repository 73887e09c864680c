//! What a bundle says about itself.
//!
//! A bundle is a zip of `manifest.json`, the tree as plan left it under `src/`, and each unit's
//! plan under `units/`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use jiff::Timestamp;

use crate::{
    base::{
        error::Result,
        ids::{RunId, UnitName},
        warning::Warning,
    },
    change::Plan,
    redact::Masked,
    request::{RunOptions, UnitTables},
    unit::{LeftOut, LeftOutUnit, PlannedUnit, UnitSpec, graph::UnitGraph, identity::AwsIdentity},
};

pub const NAME: &str = "manifest.json";

/// Where a unit's plan and what belongs to it lie.
pub fn unit_folder(unit: &str) -> String {
    format!("units/{}", crate::base::digest::short(unit))
}

/// Beside a source, this is where a fleet's unit has its copy of that source and what it has changed in it.
pub fn place_folder(unit: &str) -> String {
    format!("places/{}", crate::base::digest::short(unit))
}

#[derive(Clone)]
pub struct Manifest {
    pub run_id: RunId,
    pub from_pipeline: bool,
    /// The release that says it has made this plan. `None` if it does not say.
    pub made_by: Option<String>,
    /// Before any state was read.
    pub started: Timestamp,
    pub created: Timestamp,
    pub expires: Timestamp,
    pub revision: Option<String>,
    /// `None` if the plan has nothing to do with AWS.
    pub identity: Option<AwsIdentity>,
    /// Where the bundle must be unpacked.
    pub path: PathBuf,
    /// The user's folder, if the plan was made from one.
    pub state_home: Option<PathBuf>,
    /// Completed from `tfrelay.toml`. Secrets are there by name only.
    pub options: RunOptions,
    pub unit_tables: UnitTables,
    /// In dependency order.
    pub units: Vec<PlannedUnit>,
    /// The stack's units that this run does not plan.
    pub left_out: Vec<LeftOutUnit>,
    /// The run that the stack had last applied when this was planned.
    pub compared_with: Option<RunId>,
    /// The run that had last applied each skipped unit, when this was planned.
    pub skipped_after: BTreeMap<UnitName, RunId>,
    /// Each guard, and the source's policies, in words. `None` if the plan has not recorded them.
    pub guards: Option<BTreeSet<String>>,
    /// Those about no one unit.
    pub warnings: Vec<Warning>,
    /// What the reports mask, so that apply can render them again.
    pub masked: Option<Masked>,
}

/// A deferred unit may change something even if its provisional plan does not.
pub fn may_change(unit: &PlannedUnit, plan: &Plan) -> bool {
    unit.is_deferred() || plan.has_changes()
}

impl Manifest {
    /// Such a run may have skipped its approval. `plans` are its units'.
    pub fn has_no_changes(&self, plans: &[Plan]) -> bool {
        !self.units.iter().any(PlannedUnit::is_deferred) && !plans.iter().any(Plan::has_changes)
    }

    /// What that unit was planned as.
    pub fn identity_of(&self, unit: &UnitSpec) -> Result<AwsIdentity> {
        self.identity
            .clone()
            .unwrap_or_default()
            .of_unit(&self.options, unit)
    }

    /// The account and the region that Terraform starts with for that unit.
    pub fn place_of(&self, unit: &PlannedUnit) -> (Option<String>, Option<String>) {
        if let Some(place) = unit.spec.place_in_aws() {
            return (place.account.clone(), place.region.clone());
        }
        let account = self
            .identity_of(&unit.spec)
            .ok()
            .and_then(|identity| Some(identity.account()?.to_owned()));
        let of_unit = unit
            .spec
            .settings
            .env
            .as_ref()
            .and_then(|env| env.get("AWS_REGION"));
        (
            account,
            of_unit
                .or(self
                    .identity
                    .as_ref()
                    .and_then(|identity| identity.region.as_ref()))
                .cloned(),
        )
    }

    /// By unit.
    pub fn states(&self) -> BTreeMap<String, String> {
        self.units
            .iter()
            .filter_map(|unit| {
                Some((
                    unit.spec.name.to_string(),
                    unit.notes.as_ref()?.state.to_string(),
                ))
            })
            .collect()
    }

    pub fn skipped_units(&self) -> impl Iterator<Item = &UnitName> {
        self.left_out
            .iter()
            .filter(|unit| unit.why == LeftOut::Unchanged)
            .map(|unit| &unit.name)
    }

    /// Those whose plans have failed, and those that wait for them.
    pub fn failed_units(&self) -> impl Iterator<Item = &UnitName> {
        let failed = self.left_out.iter().filter(|it| it.why.is_for_failure());
        failed.map(|unit| &unit.name)
    }

    /// Whether what is said of a unit carries its name.
    pub fn is_tree(&self) -> bool {
        // A repair leaves out the rest of a Terragrunt tree.
        let is_part = self.options.repairs_state() && self.specs().any(UnitSpec::is_in_tree);
        let others = self.skipped_units().chain(self.failed_units()).count();
        is_part || self.options.picks_units() || self.units.len() + others > 1
    }

    pub fn specs(&self) -> impl Iterator<Item = &UnitSpec> {
        self.units.iter().map(|unit| &unit.spec)
    }

    pub fn unit_names(&self) -> impl Iterator<Item = &UnitName> {
        self.units.iter().map(|unit| &unit.spec.name)
    }

    /// What each unit's apply waits for. A destroy goes the other way round.
    pub fn apply_order(&self) -> UnitGraph {
        let graph = UnitGraph::of(self.specs());
        if self.options.destroys() {
            graph.reversed()
        } else {
            graph
        }
    }
}
