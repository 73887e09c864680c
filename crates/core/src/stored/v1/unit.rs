//! A unit of a manifest.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::request::{RunOptions, UnitSettings};
use crate::{
    base::{
        ids::{StateId, UnitName},
        warning::Warning,
    },
    terraform::{fingerprints::Fingerprints, remote_state::UsedOutputs},
    unit::{self, Evaluated, Inputs, PlanKind, StateRead, Tool, place::Place, repair::StateRepair},
};

#[derive(Serialize, Deserialize)]
pub struct Unit {
    name: UnitName,
    #[serde(skip_serializing_if = "Option::is_none")]
    place: Option<Place>,
    #[serde(default)]
    wave: usize,
    #[serde(default)]
    tool: Tool,
    #[serde(default)]
    is_picked: bool,
    #[serde(default)]
    settings: UnitSettings,
    depends_on: Vec<UnitName>,
    #[serde(default)]
    used_outputs: BTreeMap<UnitName, UsedOutputs>,
    #[serde(default)]
    after: Vec<UnitName>,
    state: Option<StateId>,
    inputs: Option<Inputs>,
    reason: Option<String>,
    last_applied: Option<LastApplied>,
    engine_version: Option<String>,
    hooks: Vec<String>,
    #[serde(rename = "readiness")]
    plan_kind: PlanKind,
    /// Release 0.1.0 did not record it.
    notes: Option<PlanNotes>,
    #[serde(default)]
    fingerprints: Fingerprints,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    accepted_access: BTreeSet<String>,
}

impl From<Unit> for unit::PlannedUnit {
    fn from(stored: Unit) -> Self {
        let spec = unit::UnitSpec {
            name: stored.name,
            place: stored.place,
            tool: stored.tool,
            is_picked: stored.is_picked,
            settings: stored.settings.into(),
            depends_on: stored.depends_on,
            used_outputs: stored.used_outputs,
            after: stored.after,
            state: stored.state,
            inputs: stored.inputs,
            reason: stored.reason,
            last_applied: stored.last_applied.map(|last| Box::new(last.into())),
            fingerprints: stored.fingerprints,
            accepted_access: stored.accepted_access,
        };
        Self {
            spec,
            engine_version: stored.engine_version,
            hooks: stored.hooks,
            plan_kind: stored.plan_kind,
            notes: stored.notes.map(Into::into),
            wave: stored.wave,
        }
    }
}

impl From<unit::PlannedUnit> for Unit {
    fn from(unit: unit::PlannedUnit) -> Self {
        Self {
            name: unit.spec.name,
            place: unit.spec.place,
            wave: unit.wave,
            tool: unit.spec.tool,
            is_picked: unit.spec.is_picked,
            settings: unit.spec.settings.into(),
            depends_on: unit.spec.depends_on,
            used_outputs: unit.spec.used_outputs,
            after: unit.spec.after,
            state: unit.spec.state,
            inputs: unit.spec.inputs,
            reason: unit.spec.reason,
            last_applied: unit.spec.last_applied.map(|last| (*last).into()),
            engine_version: unit.engine_version,
            hooks: unit.hooks,
            plan_kind: unit.plan_kind,
            notes: unit.notes.map(Into::into),
            fingerprints: unit.spec.fingerprints,
            accepted_access: unit.spec.accepted_access,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct LastApplied {
    folder: String,
    request: RunOptions,
    #[serde(default)]
    is_checked: bool,
}

impl From<LastApplied> for unit::LastApplied {
    fn from(stored: LastApplied) -> Self {
        Self {
            folder: stored.folder,
            options: stored.request.into(),
            is_checked: stored.is_checked,
        }
    }
}

impl From<unit::LastApplied> for LastApplied {
    fn from(applied: unit::LastApplied) -> Self {
        Self {
            folder: applied.folder,
            request: applied.options.into(),
            is_checked: applied.is_checked,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PlanNotes {
    state: StateId,
    is_in_new_workspace: bool,
    uses_aws: bool,
    warnings: Vec<Warning>,
    provisioned_on_removal: Vec<String>,
    dynamic_blocks: BTreeSet<String>,
    evaluated: Evaluated,
    missing_programs: BTreeSet<(String, String)>,
    missing_hook_programs: BTreeSet<(String, String)>,
    iam_role: Option<String>,
    undeclared_vars: BTreeSet<String>,
    remote_states: BTreeMap<String, StateRead>,
    doubts: Option<BTreeSet<String>>,
    files_read: BTreeSet<String>,
    open_providers: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    takeovers: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    vanished: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repair: Option<StateRepair>,
    #[serde(skip_serializing_if = "unit::versions::UsedVersions::is_empty")]
    versions: unit::versions::UsedVersions,
}

impl From<PlanNotes> for unit::PlanNotes {
    fn from(stored: PlanNotes) -> Self {
        Self {
            state: stored.state,
            is_in_new_workspace: stored.is_in_new_workspace,
            uses_aws: stored.uses_aws,
            warnings: stored.warnings,
            provisioned_on_removal: stored.provisioned_on_removal,
            dynamic_blocks: stored.dynamic_blocks,
            evaluated: stored.evaluated,
            missing_programs: stored.missing_programs,
            missing_hook_programs: stored.missing_hook_programs,
            iam_role: stored.iam_role,
            undeclared_vars: stored.undeclared_vars,
            remote_states: stored.remote_states,
            doubts: stored.doubts,
            files_read: stored.files_read,
            open_providers: stored.open_providers,
            takeovers: stored.takeovers,
            vanished: stored.vanished,
            repair: stored.repair,
            versions: stored.versions,
        }
    }
}

impl From<unit::PlanNotes> for PlanNotes {
    fn from(notes: unit::PlanNotes) -> Self {
        Self {
            state: notes.state,
            is_in_new_workspace: notes.is_in_new_workspace,
            uses_aws: notes.uses_aws,
            warnings: notes.warnings,
            provisioned_on_removal: notes.provisioned_on_removal,
            dynamic_blocks: notes.dynamic_blocks,
            evaluated: notes.evaluated,
            missing_programs: notes.missing_programs,
            missing_hook_programs: notes.missing_hook_programs,
            iam_role: notes.iam_role,
            undeclared_vars: notes.undeclared_vars,
            remote_states: notes.remote_states,
            doubts: notes.doubts,
            files_read: notes.files_read,
            open_providers: notes.open_providers,
            takeovers: notes.takeovers,
            vanished: notes.vanished,
            repair: notes.repair,
            versions: notes.versions,
        }
    }
}
