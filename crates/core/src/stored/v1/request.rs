//! What is kept of requests. Earlier releases kept every field of every command, and those that are not here are unused.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    base::ids::{BundleDigest, RunId, StackName},
    request::{
        self, ByUnit, Deferred, EngineKind, Hooks, Lockfile, LogLevel, OnUnitError, Only,
        Preflight, Runner,
    },
};

#[derive(Serialize, Deserialize)]
pub struct RunOptions {
    dir: Option<String>,
    var_files: Option<Vec<String>>,
    vars: Option<BTreeMap<String, Value>>,
    backend_config: Option<BTreeMap<String, Value>>,
    backend_config_files: Option<Vec<String>>,
    workspace: Option<String>,
    targets: Option<Vec<String>>,
    replace: Option<Vec<String>>,
    destroy: Option<bool>,
    refresh_only: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    restore_state: Option<ByUnit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    force_unlock: Option<ByUnit>,
    refresh: Option<bool>,
    parallelism: Option<usize>,
    lock_timeout: Option<String>,
    log_level: Option<LogLevel>,
    lockfile: Option<Lockfile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    git_url: Option<String>,
    engine: Option<EngineKind>,
    env: Option<BTreeMap<String, String>>,
    secrets: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret_files: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hooks: Option<Hooks>,
    protect: Option<Vec<String>>,
    max_destroy: Option<usize>,
    deferred: Option<Deferred>,
    #[serde(skip_serializing_if = "Option::is_none")]
    preflight: Option<Preflight>,
    #[serde(skip_serializing_if = "Option::is_none")]
    apply_role_arn: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    apply_role_arns: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    on_unit_error: Option<OnUnitError>,
    only: Option<Only>,
    destroy_removed: Option<Vec<String>>,
    dismiss_removed: Option<Vec<String>>,
    ignore: Option<Vec<String>>,
    stack: Option<StackName>,
    role_arn: Option<String>,
    role_arns: Option<BTreeMap<String, String>>,
    units: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fleet: Option<Fleet>,
}

impl From<RunOptions> for request::RunOptions {
    fn from(stored: RunOptions) -> Self {
        Self {
            dir: stored.dir,
            var_files: stored.var_files,
            vars: stored.vars,
            backend_config: stored.backend_config,
            backend_config_files: stored.backend_config_files,
            workspace: stored.workspace,
            targets: stored.targets,
            replace: stored.replace,
            destroy: stored.destroy,
            refresh_only: stored.refresh_only,
            restore_state: stored.restore_state,
            force_unlock: stored.force_unlock,
            refresh: stored.refresh,
            parallelism: stored.parallelism,
            lock_timeout: stored.lock_timeout,
            log_level: stored.log_level,
            lockfile: stored.lockfile,
            git_url: stored.git_url,
            engine: stored.engine,
            env: stored.env,
            secrets: stored.secrets,
            secret_files: stored.secret_files,
            hooks: stored.hooks,
            protect: stored.protect,
            max_destroy: stored.max_destroy,
            deferred: stored.deferred,
            preflight: stored.preflight,
            apply_role_arn: stored.apply_role_arn,
            apply_role_arns: stored.apply_role_arns,
            on_unit_error: stored.on_unit_error,
            only: stored.only,
            destroy_removed: stored.destroy_removed,
            dismiss_removed: stored.dismiss_removed,
            ignore: stored.ignore,
            stack: stored.stack,
            role_arn: stored.role_arn,
            role_arns: stored.role_arns,
            units: stored.units,
            fleet: stored.fleet.map(|fleet| Arc::new(fleet.into())),
        }
    }
}

impl From<request::RunOptions> for RunOptions {
    fn from(options: request::RunOptions) -> Self {
        Self {
            dir: options.dir,
            var_files: options.var_files,
            vars: options.vars,
            backend_config: options.backend_config,
            backend_config_files: options.backend_config_files,
            workspace: options.workspace,
            targets: options.targets,
            replace: options.replace,
            destroy: options.destroy,
            refresh_only: options.refresh_only,
            restore_state: options.restore_state,
            force_unlock: options.force_unlock,
            refresh: options.refresh,
            parallelism: options.parallelism,
            lock_timeout: options.lock_timeout,
            log_level: options.log_level,
            lockfile: options.lockfile,
            git_url: options.git_url,
            engine: options.engine,
            env: options.env,
            secrets: options.secrets,
            secret_files: options.secret_files,
            hooks: options.hooks,
            protect: options.protect,
            max_destroy: options.max_destroy,
            deferred: options.deferred,
            preflight: options.preflight,
            apply_role_arn: options.apply_role_arn,
            apply_role_arns: options.apply_role_arns,
            on_unit_error: options.on_unit_error,
            only: options.only,
            destroy_removed: options.destroy_removed,
            dismiss_removed: options.dismiss_removed,
            ignore: options.ignore,
            stack: options.stack,
            role_arn: options.role_arn,
            role_arns: options.role_arns,
            units: options.units,
            fleet: options
                .fleet
                .map(|fleet| Arc::unwrap_or_clone(fleet).into()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fleet {
    accounts: Option<Vec<String>>,
    organizational_units: Option<Vec<String>>,
    regions: Option<Vec<String>>,
    workspaces: Option<Vec<String>>,
    role_name: Option<String>,
    waves: Option<Vec<String>>,
    max_failures: Option<usize>,
    pause: Option<String>,
    alarms: Option<Vec<String>>,
}

impl From<Fleet> for request::Fleet {
    fn from(stored: Fleet) -> Self {
        Self {
            accounts: stored.accounts,
            organizational_units: stored.organizational_units,
            regions: stored.regions,
            workspaces: stored.workspaces,
            role_name: stored.role_name,
            waves: stored.waves,
            max_failures: stored.max_failures,
            pause: stored.pause,
            alarms: stored.alarms,
        }
    }
}

impl From<request::Fleet> for Fleet {
    fn from(fleet: request::Fleet) -> Self {
        Self {
            accounts: fleet.accounts,
            organizational_units: fleet.organizational_units,
            regions: fleet.regions,
            workspaces: fleet.workspaces,
            role_name: fleet.role_name,
            waves: fleet.waves,
            max_failures: fleet.max_failures,
            pause: fleet.pause,
            alarms: fleet.alarms,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct UnitSettings {
    var_files: Option<Vec<String>>,
    vars: Option<BTreeMap<String, Value>>,
    backend_config: Option<BTreeMap<String, Value>>,
    backend_config_files: Option<Vec<String>>,
    workspace: Option<String>,
    engine: Option<EngineKind>,
    env: Option<BTreeMap<String, String>>,
    secrets: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret_files: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hooks: Option<Hooks>,
    depends_on: Option<Vec<String>>,
    watch: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fleet_region: Option<String>,
}

impl From<UnitSettings> for request::UnitSettings {
    fn from(stored: UnitSettings) -> Self {
        Self {
            var_files: stored.var_files,
            vars: stored.vars,
            backend_config: stored.backend_config,
            backend_config_files: stored.backend_config_files,
            workspace: stored.workspace,
            engine: stored.engine,
            env: stored.env,
            secrets: stored.secrets,
            secret_files: stored.secret_files,
            hooks: stored.hooks,
            depends_on: stored.depends_on,
            watch: stored.watch,
            fleet_region: stored.fleet_region,
        }
    }
}

impl From<request::UnitSettings> for UnitSettings {
    fn from(settings: request::UnitSettings) -> Self {
        Self {
            var_files: settings.var_files,
            vars: settings.vars,
            backend_config: settings.backend_config,
            backend_config_files: settings.backend_config_files,
            workspace: settings.workspace,
            engine: settings.engine,
            env: settings.env,
            secrets: settings.secrets,
            secret_files: settings.secret_files,
            hooks: settings.hooks,
            depends_on: settings.depends_on,
            watch: settings.watch,
            fleet_region: settings.fleet_region,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct ApplyRequest {
    parallelism: Option<usize>,
    lock_timeout: Option<String>,
    log_level: Option<LogLevel>,
    protect: Option<Vec<String>>,
    max_destroy: Option<usize>,
    role_arn: Option<String>,
    role_arns: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fleet: Option<Fleet>,
    #[serde(skip_serializing_if = "Option::is_none")]
    preflight: Option<Preflight>,
    runner: Option<Runner>,
    pipeline: Option<String>,
    run_id: Option<RunId>,
    digest: Option<BundleDigest>,
    has_changes: Option<bool>,
    risky: Option<bool>,
    allow_other_account: Option<bool>,
    allow_other_region: Option<bool>,
    output_variables: Option<Vec<String>>,
}

impl From<ApplyRequest> for request::ApplyRequest {
    fn from(stored: ApplyRequest) -> Self {
        Self {
            run_id: stored.run_id.unwrap_or_default(),
            digest: stored.digest.unwrap_or_default(),
            expects_no_changes: stored.has_changes == Some(false),
            expects_no_risk: stored.risky == Some(false),
            allow_other_account: stored.allow_other_account == Some(true),
            allow_other_region: stored.allow_other_region == Some(true),
            pipeline: stored.pipeline,
            runner: stored.runner.unwrap_or_default(),
            output_variables: stored.output_variables.unwrap_or_default(),
            options: request::RunOptions {
                role_arn: stored.role_arn,
                role_arns: stored.role_arns,
                fleet: stored.fleet.map(|fleet| Arc::new(fleet.into())),
                protect: stored.protect,
                max_destroy: stored.max_destroy,
                parallelism: stored.parallelism,
                lock_timeout: stored.lock_timeout,
                log_level: stored.log_level,
                preflight: stored.preflight,
                ..Default::default()
            },
            ..Self::default()
        }
    }
}

impl From<request::ApplyRequest> for ApplyRequest {
    fn from(request: request::ApplyRequest) -> Self {
        Self {
            run_id: Some(request.run_id),
            digest: Some(request.digest),
            has_changes: request.expects_no_changes.then_some(false),
            risky: request.expects_no_risk.then_some(false),
            allow_other_account: Some(request.allow_other_account),
            allow_other_region: Some(request.allow_other_region),
            pipeline: request.pipeline,
            runner: Some(request.runner),
            output_variables: Some(request.output_variables),
            role_arn: request.options.role_arn,
            role_arns: request.options.role_arns,
            fleet: request
                .options
                .fleet
                .map(|fleet| Arc::unwrap_or_clone(fleet).into()),
            protect: request.options.protect,
            max_destroy: request.options.max_destroy,
            parallelism: request.options.parallelism,
            lock_timeout: request.options.lock_timeout,
            log_level: request.options.log_level,
            preflight: request.options.preflight,
        }
    }
}
