//! A unit of a run, before and after it is planned.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde::{Deserialize, Serialize};

use super::{place::Place, repair::StateRepair, versions::UsedVersions};
use crate::{
    base::{
        error::{Code, Error, Result},
        ids::{StateId, UnitName},
        warning::{Warning, WarningCode},
    },
    request::{Argv, HookStage, RunOptions, SecretFile, UnitSettings, globs::GlobTarget},
    terraform::{
        fingerprints::Fingerprints,
        remote_state::UsedOutputs,
        state::{Revision, State},
    },
};

/// Arguments that a plan leaves unknown though they follow from what it knows, by address and name. Each is a policy's
/// text, or `None` for blocks that the code does not set.
pub type Evaluated = BTreeMap<String, BTreeMap<String, Option<String>>>;

/// A unit as discovery finds it: what it is planned from, and what it waits for.
///
/// The stack's record adds what the last apply knew of it, and the schedule adds the dependencies that only plans show.
/// Planning then turns it into a [`PlannedUnit`], unless it is skipped.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UnitSpec {
    pub name: UnitName,
    /// This is set for a unit of a fleet.
    pub place: Option<Place>,
    pub tool: Tool,
    /// The request's `units` or `fleet` picked it.
    pub is_picked: bool,
    /// Its files are relative to the run's `dir`, as the request's are.
    pub settings: UnitSettings,
    /// It reads the outputs of these units, which may lie outside the run. They are sorted.
    pub depends_on: Vec<UnitName>,
    /// The outputs that it reads of each dependency. If a dependency is missing here, it reads all.
    pub used_outputs: BTreeMap<UnitName, UsedOutputs>,
    /// It depends on these units of the run only through units outside the run.
    pub after: Vec<UnitName>,
    /// This is `None` if the backend's settings do not tell its state from another.
    pub state: Option<StateId>,
    /// These are `None` if they were not needed, or if some are not known.
    pub inputs: Option<Inputs>,
    /// This says why it is planned, in a run that skips unchanged units.
    pub reason: Option<String>,
    /// This is set for a unit that is planned from an earlier bundle.
    pub last_applied: Option<Box<LastApplied>>,
    /// These find the secrets in its state. They come from the stack's record, and its plan renews them.
    pub fingerprints: Fingerprints,
    /// These are digests of the access that no resource declares, and that a plan with `refresh_only` has accepted.
    pub accepted_access: BTreeSet<String>,
}

/// A unit that has been planned. The manifest lists these, and each has its plan's files in the bundle.
#[derive(Clone, Serialize, Deserialize)]
pub struct PlannedUnit {
    pub spec: UnitSpec,
    pub plan_kind: PlanKind,
    /// This is `None` if its plan failed before an engine was chosen.
    pub engine_version: Option<String>,
    /// These are the names of its Terragrunt hooks.
    pub hooks: Vec<String>,
    /// These are `None` if nothing is known of it beyond its plan.
    pub notes: Option<PlanNotes>,
    /// In a fleet, it applies in this wave. They count from 0.
    pub wave: usize,
}

/// A digest of each thing that a unit's plan follows from, by a name that a reviewer can read.
pub type Inputs = BTreeMap<String, String>;

/// The name of the input that fixes every provider's version.
pub const MIRROR_INPUT: &str = "the provider mirror";

/// What the name of the input for a secret's version begins with.
pub const SECRET_INPUT: &str = "the secret";

/// The name of the input for the hooks of one stage.
pub fn hook_input(stage: HookStage) -> String {
    format!("its {stage} hooks")
}

/// The name of the input that a lock file gives for a provider.
pub fn provider_input(address: &str) -> String {
    format!("the provider {address}")
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LastApplied {
    /// Where that bundle lies open, within this one.
    pub folder: String,
    pub options: RunOptions,
    /// A drift check compares it with that source. Otherwise it has left the source, and the run destroys it.
    pub is_checked: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LeftOutUnit {
    pub name: UnitName,
    pub why: LeftOut,
    pub depends_on: Vec<UnitName>,
    /// It has left since the stack's last apply. That counts as a change, so that somebody is asked once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_just_left: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeftOut {
    Unchanged,
    /// It has left the source, and its resources stay.
    Removed,
    /// Its place has left the fleet, and its resources stay.
    LeftFleet,
    Dismissed,
    /// Only in a preview, which cannot read the source that last had it.
    ToDestroy,
    /// That unit has its state now.
    MovedTo(UnitName),
    /// Its plan has failed with this code, and `on_unit_error` lets the run go on.
    Failed(Code),
    /// It waits for that unit, whose plan has failed.
    Blocked(UnitName),
}

impl LeftOut {
    /// The source asks for it, and the run does not apply it.
    pub fn is_for_failure(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Blocked(_))
    }
}

/// What planning a unit has shown, beyond the plan itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PlanNotes {
    /// Where its state is, in a backend's own words.
    pub state: StateId,
    pub is_in_new_workspace: bool,
    pub uses_aws: bool,
    pub warnings: Vec<Warning>,
    /// The `from` of each `removed` block that has a provisioner.
    pub provisioned_on_removal: Vec<String>,
    /// As `TYPE.NAME.BLOCK`.
    pub dynamic_blocks: BTreeSet<String>,
    pub evaluated: Evaluated,
    /// An address within its module, and a program that it starts and that is not there.
    pub missing_programs: BTreeSet<(String, String)>,
    /// The same for the hooks that an apply runs.
    pub missing_hook_programs: BTreeSet<(String, String)>,
    /// Terragrunt works it out again at apply.
    pub iam_role: Option<String>,
    /// Those of `vars` that the unit was not given, since it does not declare them.
    pub undeclared_vars: BTreeSet<String>,
    /// By the data source's address.
    pub remote_states: BTreeMap<String, StateRead>,
    /// Why the same inputs may give another plan. `None` if the plan has failed, and so has not shown that.
    pub doubts: Option<BTreeSet<String>>,
    /// Those that data sources have read, from the top of the source.
    pub files_read: BTreeSet<String>,
    /// The addresses of those whose version no constraint fixes.
    pub open_providers: BTreeSet<String>,
    /// The report says that the creates at these addresses take an object over.
    pub takeovers: BTreeSet<String>,
    /// A destroy has found nothing to destroy, and the state still holds these addresses.
    pub vanished: BTreeSet<String>,
    /// This takes the place of Terraform's plan.
    pub repair: Option<StateRepair>,
    pub versions: UsedVersions,
}

/// What an `after_plan` hook has printed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HookOutput {
    pub command: String,
    pub output: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct HookOutputs {
    pub after_plan: Vec<HookOutput>,
}

impl HookOutputs {
    pub const FILE: &str = "hooks.json";
}

/// What a `terraform_remote_state` has read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StateRead {
    pub state: StateId,
    pub used: UsedOutputs,
    /// Apply reads it again, and refuses the plan if a used output has changed.
    pub is_checked: bool,
}

/// How a unit is run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    /// Terraform or OpenTofu, on a root module.
    #[default]
    Engine,
    Terragrunt,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanKind {
    /// The saved plan is what applies.
    Saved(BaseState),
    /// Planned again at apply. Texts that hold a stand-in came from upstream, and count as unknown.
    #[serde(rename = "previewed")]
    Provisional {
        stand_ins: Vec<String>,
        /// This is `None` if the plan has not recorded it.
        revision: Option<Revision>,
    },
    /// Planned at apply for the first time.
    Unseen { why: String },
}

/// The state that a plan starts from.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BaseState {
    pub revision: Revision,
    pub types: Vec<String>,
}

impl From<&State> for BaseState {
    fn from(state: &State) -> Self {
        Self {
            revision: state.revision.clone(),
            types: state.types.iter().cloned().collect(),
        }
    }
}

impl UnitSpec {
    /// Returns a unit with nothing but its name and its place.
    pub fn at(folder: &str, place: Option<Place>) -> Self {
        let name = place
            .as_ref()
            .map_or_else(|| folder.into(), |place| place.unit_name(folder));
        Self {
            name,
            place,
            ..Self::default()
        }
    }

    /// The same, for a name that is known to be, or not to be, of a fleet's unit.
    pub fn named(name: &str, is_in_fleet: bool) -> Self {
        match Place::split(name).filter(|_| is_in_fleet) {
            Some((folder, place)) => Self::at(folder, Some(place)),
            None => Self::at(name, None),
        }
    }

    /// This is its code's folder, from the top of the source.
    pub fn folder(&self) -> &str {
        let split = self.name.rsplit_once('@').filter(|_| self.place.is_some());
        split.map_or(&self.name, |(folder, _)| folder)
    }

    /// This is its place, if that is an account and a region and not only a workspace.
    pub fn place_in_aws(&self) -> Option<&Place> {
        self.place.as_ref().filter(|place| place.account.is_some())
    }

    pub fn glob_target(&self) -> GlobTarget<'_> {
        GlobTarget {
            name: &self.name,
            folder: self.folder(),
        }
    }

    /// A glob of `role_arns` wins over the fleet's `role_name`, and that over `role_arn`.
    pub fn role_in(&self, run: &RunOptions) -> Result<Option<String>> {
        let by_glob = run.role_by_glob(self.glob_target())?.cloned();
        let of_place = || self.place.as_ref()?.role_named(run.role_name()?);
        Ok(by_glob.or_else(of_place).or_else(|| run.role_arn.clone()))
    }

    /// The role that the plan is told this unit's apply will have.
    pub fn apply_role_in(&self, run: &RunOptions) -> Result<Option<String>> {
        let roles = RunOptions {
            role_arn: run.apply_role_arn.clone(),
            role_arns: run.apply_role_arns.clone(),
            ..RunOptions::default()
        };
        let account = self
            .place
            .as_ref()
            .and_then(|place| place.account.as_deref());
        let role = self.role_in(&roles)?;
        Ok(role.map(|role| role.replace("{account}", account.unwrap_or("{account}"))))
    }

    /// Terragrunt knows a dependency by its folder. In a fleet that means the one in this place, or else the one that
    /// is kept to another region of this account.
    pub fn by_folder<'a, T>(
        &self,
        by_name: impl IntoIterator<Item = (&'a UnitName, T)>,
    ) -> BTreeMap<UnitName, T> {
        let mut by_folder = BTreeMap::new();
        for (name, value) in by_name {
            let other = Self::named(name, self.place.is_some());
            let folder = UnitName::from(other.folder());
            let places = self.place.as_ref().zip(other.place.as_ref());
            if other.place == self.place {
                by_folder.insert(folder, value);
            } else if places
                .is_some_and(|(own, other)| own.kept_to(other.region.as_ref()) == *other)
            {
                by_folder.entry(folder).or_insert(value);
            }
        }
        by_folder
    }

    /// Otherwise it is a lone root module, which messages need not name.
    pub fn is_in_tree(&self) -> bool {
        self.is_picked || self.tool == Tool::Terragrunt
    }

    /// What goes before a message about it.
    pub fn label(&self) -> String {
        if self.is_in_tree() {
            format!("{}: ", self.name)
        } else {
            String::new()
        }
    }

    pub fn named_in(&self, error: Error) -> Error {
        if self.is_in_tree() {
            Error {
                cause: format!("in {}: {}", self.name, error.cause),
                ..error
            }
        } else {
            error
        }
    }

    /// The run's request, with this unit's settings and its role.
    pub fn options(&self, run: &RunOptions) -> Result<RunOptions> {
        let base = match &self.last_applied {
            None => run.clone(),
            Some(last) if last.is_checked => {
                return Self {
                    last_applied: None,
                    ..self.clone()
                }
                .options(&last.options);
            }
            Some(last) => {
                let RunOptions {
                    parallelism,
                    lock_timeout,
                    log_level,
                    ..
                } = run.clone();
                let (targets, replace, refresh, refresh_only) = Default::default();
                let applied = RunOptions {
                    parallelism,
                    lock_timeout,
                    log_level,
                    ..last.options.clone()
                };
                RunOptions {
                    destroy: Some(true),
                    targets,
                    replace,
                    refresh,
                    refresh_only,
                    ..applied
                }
            }
        };
        let mut options = RunOptions {
            role_arn: self.role_in(run)?,
            role_arns: None,
            ..base
        }
        .with(&self.settings);
        if let Some(place) = &self.place {
            place.apply_to(&mut options)?;
        }
        Ok(options)
    }

    pub fn secret_files(&self, run: &RunOptions) -> Result<Vec<SecretFile>> {
        self.options(run)?.secret_files_in(self.folder()).collect()
    }

    /// Its own hooks of that stage come after the run's.
    pub fn hooks(&self, stage: HookStage, run: &RunOptions) -> Vec<Argv> {
        let base = self.last_applied.as_ref().map_or(run, |last| &last.options);
        let own = self.settings.hooks.iter().flat_map(|hooks| hooks.of(stage));
        base.hooks_of(stage).iter().chain(own).cloned().collect()
    }

    /// These follow changes that the code asks for, and so no destroy, refresh or repair.
    pub fn after_apply(&self, run: &RunOptions) -> Vec<Argv> {
        let is_destroyed = run.destroys() || self.last_applied.is_some();
        if is_destroyed || run.only_refreshes() || run.repairs_state() {
            return Vec::new();
        }
        self.hooks(HookStage::AfterApply, run)
    }

    pub fn outputs_used_of(&self, other: &str) -> &UsedOutputs {
        self.used_outputs.get(other).unwrap_or(&UsedOutputs::All)
    }

    /// Returns whether that is news. Terragrunt may hand on any output, so what is used counts only for a plain root.
    pub fn add_dependency(&mut self, other: &UnitName, used: &UsedOutputs) -> bool {
        let Err(at) = self.depends_on.binary_search(other) else {
            let Some(known) = self.used_outputs.get_mut(other) else {
                return false;
            };
            let before = known.clone();
            known.add(used);
            return *known != before;
        };
        self.depends_on.insert(at, other.clone());
        if self.tool == Tool::Engine {
            self.used_outputs.insert(other.clone(), used.clone());
        }
        true
    }

    /// Those whose outputs tfrelay hands to it. A plain root reads the states by itself.
    pub fn terragrunt_dependencies(&self) -> &[UnitName] {
        if self.tool == Tool::Terragrunt {
            &self.depends_on
        } else {
            &[]
        }
    }
}

impl PlannedUnit {
    pub fn vanished(&self) -> impl Iterator<Item = &String> {
        self.notes.iter().flat_map(|notes| &notes.vanished)
    }

    pub fn is_deferred(&self) -> bool {
        !matches!(self.plan_kind, PlanKind::Saved(_))
    }

    pub fn repair(&self) -> Option<&StateRepair> {
        self.notes.as_ref()?.repair.as_ref()
    }

    /// Whether the run's folder has Terraform's JSON of a plan for it.
    pub fn has_plan_json(&self) -> bool {
        self.repair().is_none() && !matches!(self.plan_kind, PlanKind::Unseen { .. })
    }

    /// Of the state that it was planned from.
    pub fn planned_revision(&self) -> Option<&Revision> {
        match &self.plan_kind {
            _ if self.repair().is_some() => None,
            PlanKind::Saved(base) => Some(&base.revision),
            PlanKind::Provisional { revision, .. } => revision.as_ref(),
            PlanKind::Unseen { .. } => None,
        }
    }

    /// Why it may not be skipped after this plan, even if its inputs stay the same. `units` are the folders of the run's units.
    pub fn doubt(&self, units: &BTreeSet<&str>) -> Option<String> {
        let inputs = self.spec.inputs.as_ref()?;
        let Some((notes, doubts)) = self
            .notes
            .as_ref()
            .and_then(|notes| Some((notes, notes.doubts.as_ref()?)))
        else {
            return Some(
                "it had no provisional plan, so tfrelay has not seen what it reads".into(),
            );
        };
        let is_fixed = |address: &&String| {
            inputs.contains_key(MIRROR_INPUT) || inputs.contains_key(&provider_input(address))
        };
        let provider = notes
            .open_providers
            .iter()
            .find(|address| !is_fixed(address));
        // A folder's input leaves out the units below it.
        let is_input = |file: &&String| {
            let around = Path::new(file).ancestors().filter_map(Path::to_str);
            let mut around = around.map(|name| if name.is_empty() { "." } else { name });
            around
                .find(|name| inputs.contains_key(*name) || units.contains(name))
                .is_some_and(|it| inputs.contains_key(it))
        };
        let file = notes
            .files_read
            .iter()
            .find(|file| !is_input(file))
            .filter(|_| self.spec.settings.watch.is_none());
        (doubts.first().cloned())
            .or(provider.map(|address| format!("no lock file pins the provider {address}")))
            .or(file.map(|file| format!("a data source reads {file}, and it has no watch")))
    }

    /// The warning of its plan, if only the apply will tell which state it reads.
    pub fn unresolved_dependency(&self) -> Option<&Warning> {
        self.notes
            .as_ref()?
            .warnings
            .iter()
            .find(|warning| warning.code == WarningCode::UnresolvedDependency)
    }
}
