//! What a run is planned with.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Argv, ByUnit, Deferred, EngineKind, Fleet, HookStage, Hooks, Lockfile, LogLevel, OnUnitError,
    Only, Preflight, items, lenient,
};
use crate::base::ids::StackName;

/// The options of a run: where its code is, and what Terraform is given.
///
/// A request sets some, and `tfrelay.toml` fills in the rest with [`Self::over`]. The manifest keeps the result, so that
/// an apply or a drift check runs Terraform as the plan did. Each unit gets a copy with its own settings and role.
// It has no `Debug`, since `vars` and `env` may hold secrets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RunOptions {
    /// The root module, or Terragrunt tree, inside the source.
    pub dir: Option<String>,
    /// Variable files, relative to `dir`.
    #[serde(deserialize_with = "lenient::list")]
    pub var_files: Option<Vec<String>>,
    /// Variables. They win over every other source.
    pub vars: Option<BTreeMap<String, Value>>,
    /// Backend settings, without credentials.
    pub backend_config: Option<BTreeMap<String, Value>>,
    /// Files of backend settings, relative to `dir`. `backend_config` wins over them.
    #[serde(deserialize_with = "lenient::list")]
    pub backend_config_files: Option<Vec<String>>,
    /// A workspace name.
    pub workspace: Option<String>,
    /// As Terraform's -target.
    #[serde(deserialize_with = "lenient::list")]
    pub targets: Option<Vec<String>>,
    /// As Terraform's -replace.
    #[serde(deserialize_with = "lenient::list")]
    pub replace: Option<Vec<String>>,
    /// As Terraform's -destroy.
    #[serde(deserialize_with = "lenient::flag")]
    pub destroy: Option<bool>,
    /// As Terraform's -refresh-only: accepts drift into the state.
    #[serde(deserialize_with = "lenient::flag")]
    pub refresh_only: Option<bool>,
    /// Plans to make this S3 version of the state the current one, or with `rescued` its rescued copy.
    pub restore_state: Option<ByUnit>,
    /// Plans to free the state lock with this id, whoever holds it.
    pub force_unlock: Option<ByUnit>,
    /// As Terraform's -refresh.
    #[serde(deserialize_with = "lenient::flag")]
    pub refresh: Option<bool>,
    /// As Terraform's -parallelism.
    #[serde(deserialize_with = "lenient::number")]
    pub parallelism: Option<usize>,
    /// As Terraform's -lock-timeout, such as `5m`.
    pub lock_timeout: Option<String>,
    /// As TF_LOG. That log cannot be redacted, so it goes under the store's `private/`.
    pub log_level: Option<LogLevel>,
    /// `readonly` demands a complete committed lock file.
    pub lockfile: Option<Lockfile>,
    /// The repository's own URL, for Terragrunt sources such as `git::../..//modules/a?ref=COMMIT`. A zip has no history.
    pub git_url: Option<String>,
    /// Which program plans and applies.
    pub engine: Option<EngineKind>,
    /// Environment variables for Terraform.
    #[serde(deserialize_with = "lenient::texts")]
    pub env: Option<BTreeMap<String, String>>,
    /// Environment variables from `ssm:NAME` or `secretsmanager:ID[#KEY]`.
    pub secrets: Option<BTreeMap<String, String>>,
    /// Files to make from such secrets, by their paths from each unit. No bundle holds them.
    pub secret_files: Option<BTreeMap<String, String>>,
    /// Programs that run in each unit's folder: `before_init`, `after_plan` and `after_apply`.
    pub hooks: Option<Hooks>,
    /// Addresses that may not be deleted or replaced; `*` is the only wildcard.
    #[serde(deserialize_with = "lenient::list")]
    pub protect: Option<Vec<String>>,
    /// The most resources that a plan may destroy.
    #[serde(deserialize_with = "lenient::number")]
    pub max_destroy: Option<usize>,
    /// `warn` lets an apply go on that preflight would refuse, and `off` checks nothing.
    pub preflight: Option<Preflight>,
    /// The role that the apply will have, whose permissions preflight checks. `{account}` is a fleet's account.
    pub apply_role_arn: Option<String>,
    /// The same for some units, by globs of their names.
    pub apply_role_arns: Option<BTreeMap<String, String>>,
    /// What a unit may do when it is planned after its upstream applies.
    pub deferred: Option<Deferred>,
    /// `continue` leaves out a unit whose plan fails, and what depends on it. The apply then ends as `partly_applied`.
    pub on_unit_error: Option<OnUnitError>,
    /// `changed` plans only the units whose inputs differ from what `stack` last applied, and those that their outputs reach.
    pub only: Option<Only>,
    /// Globs of the names of units that have left the source. Each is destroyed, from the source that last had it.
    #[serde(deserialize_with = "lenient::list")]
    pub destroy_removed: Option<Vec<String>>,
    /// Globs of the names of units that the run lacks. The stack forgets them, and their resources stay.
    #[serde(deserialize_with = "lenient::list")]
    pub dismiss_removed: Option<Vec<String>>,
    /// Drift: globs of `address` or `address.attribute`.
    #[serde(deserialize_with = "lenient::list")]
    pub ignore: Option<Vec<String>>,
    /// A name for history and drift. It also picks `[stacks.NAME]` of `tfrelay.toml`.
    pub stack: Option<StackName>,
    /// A role that Terraform assumes.
    pub role_arn: Option<String>,
    /// Globs of units' names, each with the role that those units assume in place of `role_arn`.
    pub role_arns: Option<BTreeMap<String, String>>,
    /// Globs of the roots and Terragrunt units to run, relative to `dir`. A leading `!` leaves out.
    #[serde(deserialize_with = "lenient::list")]
    pub units: Option<Vec<String>>,
    /// The accounts, regions and workspaces to run each root in, and their waves.
    pub fleet: Option<Arc<Fleet>>,
}

impl RunOptions {
    /// Takes what is not set here from `weaker`. Maps merge by key, and guards only tighten.
    pub fn over(self, weaker: Self) -> Self {
        let fleet = combined(self.fleet, weaker.fleet, |own, weaker| {
            Arc::new(Arc::unwrap_or_clone(own).over(Arc::unwrap_or_clone(weaker)))
        });
        let mut options = Self {
            fleet,
            dir: self.dir.or(weaker.dir),
            var_files: self.var_files.or(weaker.var_files),
            vars: merged(weaker.vars, self.vars),
            backend_config: merged(weaker.backend_config, self.backend_config),
            backend_config_files: self.backend_config_files.or(weaker.backend_config_files),
            workspace: self.workspace.or(weaker.workspace),
            targets: self.targets.or(weaker.targets),
            replace: self.replace.or(weaker.replace),
            destroy: self.destroy.or(weaker.destroy),
            refresh_only: self.refresh_only.or(weaker.refresh_only),
            restore_state: self.restore_state.or(weaker.restore_state),
            force_unlock: self.force_unlock.or(weaker.force_unlock),
            refresh: self.refresh.or(weaker.refresh),
            parallelism: self.parallelism.or(weaker.parallelism),
            lock_timeout: self.lock_timeout.or(weaker.lock_timeout),
            log_level: self.log_level.or(weaker.log_level),
            lockfile: self.lockfile.or(weaker.lockfile),
            git_url: self.git_url.or(weaker.git_url),
            engine: self.engine.or(weaker.engine),
            env: merged(weaker.env, self.env),
            secrets: merged(weaker.secrets, self.secrets),
            secret_files: merged(weaker.secret_files, self.secret_files),
            hooks: combined(self.hooks, weaker.hooks, Hooks::over),
            protect: self.protect,
            max_destroy: self.max_destroy,
            preflight: self.preflight.or(weaker.preflight),
            apply_role_arn: self.apply_role_arn.or(weaker.apply_role_arn),
            apply_role_arns: self.apply_role_arns.or(weaker.apply_role_arns),
            deferred: self.deferred.or(weaker.deferred),
            on_unit_error: self.on_unit_error.or(weaker.on_unit_error),
            only: self.only.or(weaker.only),
            destroy_removed: self.destroy_removed.or(weaker.destroy_removed),
            dismiss_removed: self.dismiss_removed.or(weaker.dismiss_removed),
            ignore: self.ignore.or(weaker.ignore),
            stack: self.stack.or(weaker.stack),
            role_arn: self.role_arn.or(weaker.role_arn),
            role_arns: self.role_arns.or(weaker.role_arns),
            units: self.units.or(weaker.units),
        };
        options.tighten(&weaker.protect, weaker.max_destroy);
        options
    }

    pub fn dir(&self) -> &str {
        self.dir.as_deref().unwrap_or(".")
    }

    pub fn engine(&self) -> EngineKind {
        self.engine.unwrap_or_default()
    }

    /// What it is about: the stack, or else whatever tells its state from another.
    pub fn label(&self) -> Option<String> {
        let dir = self.dir.as_deref().filter(|dir| *dir != ".");
        let backend_files = items(&self.backend_config_files).iter().map(String::as_str);
        let backend = self
            .backend_config
            .as_ref()
            .filter(|settings| !settings.is_empty());
        let backend = backend
            .map(|settings| crate::base::digest::short(serde_json::json!(settings).to_string()));
        let parts = dir
            .into_iter()
            .chain(self.workspace.as_deref())
            .chain(backend_files)
            .chain(backend.as_deref());
        let parts: Vec<_> = parts.collect();
        self.stack
            .as_ref()
            .map(StackName::to_string)
            .or_else(|| (!parts.is_empty()).then(|| parts.join(":")))
    }

    pub fn hooks_of(&self, stage: HookStage) -> &[Argv] {
        self.hooks.as_ref().map_or(&[], |hooks| hooks.of(stage))
    }

    /// Whether a unit's files may be missing until it is planned. Its plan then says which it lacks.
    pub fn may_lack_files(&self) -> bool {
        self.secret_files.is_some()
            || !self.hooks_of(HookStage::BeforeInit).is_empty()
            || self.leaves_out_failures()
    }

    /// A destroy goes the other way round, and would take away what a failed unit still uses.
    pub fn leaves_out_failures(&self) -> bool {
        self.on_unit_error == Some(OnUnitError::Continue)
            && !self.destroys()
            && !self.repairs_state()
    }

    pub fn preflight(&self) -> Preflight {
        self.preflight.unwrap_or_default()
    }

    pub fn destroys(&self) -> bool {
        self.destroy == Some(true)
    }

    /// The options of a drift check, with those that it lacks from the run that was `applied`. The places are that run's.
    pub fn checking(&self, applied: &Self) -> Self {
        let lasting = Self {
            targets: None,
            log_level: None,
            ..applied.clone()
        };
        Self {
            replace: None,
            destroy: None,
            refresh: None,
            refresh_only: None,
            restore_state: None,
            force_unlock: None,
            only: None,
            destroy_removed: None,
            dismiss_removed: None,
            fleet: applied.fleet_with_role(self.role_name().or(applied.role_name())),
            ..self.clone().over(lasting)
        }
    }

    pub fn only_refreshes(&self) -> bool {
        self.refresh_only == Some(true)
    }

    /// Such a run has no plan of Terraform's, and changes only states and their locks.
    pub fn repairs_state(&self) -> bool {
        self.restore_state.is_some() || self.force_unlock.is_some()
    }

    /// Any other kind of plan is about more than what the source has changed, so it covers every unit.
    pub fn skips_unchanged(&self) -> bool {
        self.only == Some(Only::Changed)
            && !self.destroys()
            && !self.is_partial()
            && items(&self.replace).is_empty()
    }

    /// Whether its apply leaves some of the source's changes undone.
    pub fn is_partial(&self) -> bool {
        self.only_refreshes() || self.repairs_state() || !items(&self.targets).is_empty()
    }

    /// `None` also if it cannot be read.
    pub fn lock_timeout(&self) -> Option<std::time::Duration> {
        self.lock_timeout
            .as_ref()?
            .trim()
            .parse::<jiff::SignedDuration>()
            .ok()?
            .try_into()
            .ok()
    }

    /// With the roles of `other`.
    pub fn with_roles_of(self, other: &Self) -> Self {
        let fleet = self.fleet_with_role(other.role_name());
        Self {
            role_arn: other.role_arn.clone(),
            role_arns: other.role_arns.clone(),
            fleet,
            ..self
        }
    }

    /// The roles alone, as an apply is given them.
    pub fn roles(&self) -> Self {
        let fleet = self.fleet.as_ref().map(|fleet| fleet.only_role().into());
        Self {
            fleet,
            ..Self::default().with_roles_of(self)
        }
    }

    pub fn role_name(&self) -> Option<&String> {
        self.fleet.as_ref()?.role_name.as_ref()
    }

    fn fleet_with_role(&self, role_name: Option<&String>) -> Option<Arc<Fleet>> {
        let fleet = self.fleet.as_deref()?;
        Some(
            Fleet {
                role_name: role_name.cloned(),
                ..fleet.clone()
            }
            .into(),
        )
    }

    /// Whether the request asks for several units, even if it then finds only one.
    pub fn picks_units(&self) -> bool {
        self.units.is_some() || self.fleet.is_some()
    }

    /// Adds guards. They only ever tighten.
    pub fn tighten(&mut self, protect: &Option<Vec<String>>, max_destroy: Option<usize>) {
        for pattern in items(protect) {
            let patterns = self.protect.get_or_insert_default();
            if !patterns.contains(pattern) {
                patterns.push(pattern.clone());
            }
        }
        self.max_destroy = self.max_destroy.into_iter().chain(max_destroy).min();
    }
}

/// Returns whichever is set, or `both` of them.
pub(super) fn combined<T>(a: Option<T>, b: Option<T>, both: impl FnOnce(T, T) -> T) -> Option<T> {
    match (a, b) {
        (Some(a), Some(b)) => Some(both(a, b)),
        (a, b) => a.or(b),
    }
}

/// Adds `more` at the end of a list, or over the entries of a map.
pub(super) fn merged<T: IntoIterator + Extend<T::Item>>(
    first: Option<T>,
    more: Option<T>,
) -> Option<T> {
    let Some(mut all) = first else { return more };
    all.extend(more.into_iter().flatten());
    Some(all)
}
