//! The request: one JSON object, whichever entry point it comes through.

mod check;
mod choices;
pub mod globs;
mod lenient;
mod parse;
mod stack_file;
mod unit_settings;

use std::collections::BTreeMap;

pub use check::{SecretRef, check_backend_setting, relative_path, s3_location};
pub use choices::{Approval, Command, Deferred, EngineKind, Lockfile, LogLevel, Only, Runner};
use serde_json::Value;
pub use stack_file::StackFile;
pub use unit_settings::{UnitSettings, UnitTables};

use crate::base::ids::{BundleDigest, RunId, StackName};

/// Declares the fields that a request and `tfrelay.toml` share, followed by a type's own. Serde's
/// `flatten` would lose the path in errors, and the check for repeated keys.
macro_rules! with_shared_fields {
    ($(#[$meta:meta])* pub struct $name:ident { $($own:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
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
            /// Which program plans and applies.
            pub engine: Option<EngineKind>,
            /// Environment variables for Terraform.
            #[serde(deserialize_with = "lenient::texts")]
            pub env: Option<BTreeMap<String, String>>,
            /// Environment variables from `ssm:NAME` or `secretsmanager:ID[#KEY]`.
            pub secrets: Option<BTreeMap<String, String>>,
            /// Addresses that may not be deleted or replaced; `*` is the only wildcard.
            #[serde(deserialize_with = "lenient::list")]
            pub protect: Option<Vec<String>>,
            /// The most resources that a plan may destroy.
            #[serde(deserialize_with = "lenient::number")]
            pub max_destroy: Option<usize>,
            /// What a unit may do when it is planned after its upstream applies.
            pub deferred: Option<Deferred>,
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
            $($own)*
        }
    };
}
use with_shared_fields;

with_shared_fields! {
    /// What tfrelay is asked to do.
    // No `Debug`: `vars` and `env` may hold secrets.
    pub struct Request {
        /// What to do. Required.
        pub command: Option<Command>,
        /// `s3://bucket/key` of a zip. A pipeline gives its first input artifact instead.
        pub source: Option<String>,
        /// The commit that the source holds, for the report. A pipeline gives its own. Comment: the commit that gets the status.
        pub commit: Option<String>,
        /// A name for history and drift. It also picks `[stacks.NAME]` of `tfrelay.toml`.
        pub stack: Option<StackName>,
        /// A role that Terraform assumes.
        pub role_arn: Option<String>,
        /// Globs of units' names, each with the role that those units assume in place of `role_arn`.
        pub role_arns: Option<BTreeMap<String, String>>,
        /// Globs of the roots and Terragrunt units to run, relative to `dir`. A leading `!` leaves out.
        #[serde(deserialize_with = "lenient::list")]
        pub units: Option<Vec<String>>,
        /// Where an apply runs.
        pub runner: Option<Runner>,
        /// The pipeline's name, for links and commands. A pipeline gives its own. Warm: only while an approval waits there.
        pub pipeline: Option<String>,
        /// Plan: when the pipeline asks for approval, so that chat hears only of those that wait.
        pub approval: Option<Approval>,
        /// Which plan. Preview: the id to give it, which starts with `preview-`.
        pub run_id: Option<RunId>,
        /// The pull request's number. On GitLab, the merge request's IID.
        #[serde(deserialize_with = "lenient::number")]
        pub pull_request: Option<usize>,
        /// The SHA-256 of that plan's bundle.
        pub digest: Option<BundleDigest>,
        /// Apply: what the pipeline believed when it decided on approval. If false, a plan with changes fails.
        #[serde(deserialize_with = "lenient::flag")]
        pub has_changes: Option<bool>,
        /// Apply: the same for the result's `risky`. If false, a risky plan fails.
        #[serde(deserialize_with = "lenient::flag")]
        pub risky: Option<bool>,
        /// Apply: it may run in another AWS account than the plan did.
        #[serde(deserialize_with = "lenient::flag")]
        pub allow_other_account: Option<bool>,
        /// Apply: it may run in another region than the plan did.
        #[serde(deserialize_with = "lenient::flag")]
        pub allow_other_region: Option<bool>,
        /// Apply, outputs: the outputs that a pipeline's later stages get as the variables `output_NAME`.
        #[serde(deserialize_with = "lenient::list")]
        pub output_variables: Option<Vec<String>>,
        /// The function keeps its latest log lines at `reports/progress/ID.json` while it works.
        pub progress_id: Option<String>,
        /// Unlock: the id of the state lock.
        pub lock_id: Option<String>,
        /// Drift: when the schedule fired. A repeat of the same time gets the first answer.
        pub scheduled_time: Option<String>,
        /// Doctor: how long to try again while permissions are not as they should be, since IAM takes time to spread.
        #[serde(deserialize_with = "lenient::number")]
        pub wait_seconds: Option<usize>,
    }
}

impl Request {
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
        let backend = self.backend_config.as_ref().filter(|settings| !settings.is_empty());
        let backend = backend.map(|settings| crate::base::digest::short(serde_json::json!(settings).to_string()));
        let parts = dir.into_iter().chain(self.workspace.as_deref()).chain(backend_files).chain(backend.as_deref());
        let parts: Vec<_> = parts.collect();
        self.stack.as_ref().map(StackName::to_string).or_else(|| (!parts.is_empty()).then(|| parts.join(":")))
    }

    pub fn destroys(&self) -> bool {
        self.destroy == Some(true)
    }

    /// The request of a drift check, with the fields that it lacks from the one that was `applied`.
    pub fn checking(&self, applied: &Self) -> Self {
        let mut request = self.clone().over(&Self { targets: None, log_level: None, ..applied.clone() });
        (request.replace, request.destroy, request.scheduled_time) = (None, None, None);
        (request.refresh, request.refresh_only) = (None, None);
        (request.only, request.destroy_removed, request.dismiss_removed) = (None, None, None);
        request
    }

    pub fn only_refreshes(&self) -> bool {
        self.refresh_only == Some(true)
    }

    /// Any other kind of plan is about more than what the source has changed, so it covers every unit.
    pub fn skips_unchanged(&self) -> bool {
        self.only == Some(Only::Changed) && !self.destroys() && !self.is_partial() && items(&self.replace).is_empty()
    }

    /// Whether its apply leaves some of the source's changes undone.
    pub fn is_partial(&self) -> bool {
        self.only_refreshes() || !items(&self.targets).is_empty()
    }

    /// `None` also if it cannot be read.
    pub fn lock_timeout(&self) -> Option<std::time::Duration> {
        self.lock_timeout.as_ref()?.trim().parse::<jiff::SignedDuration>().ok()?.try_into().ok()
    }

    /// The fields that are set, as a request's JSON.
    pub fn to_json(&self) -> serde_json::Map<String, Value> {
        let mut fields = serde_json::json!(self).as_object().cloned().unwrap_or_default();
        fields.retain(|_, value| !value.is_null());
        fields
    }

    /// With the roles of `other`.
    pub fn with_roles_of(self, other: &Self) -> Self {
        Self { role_arn: other.role_arn.clone(), role_arns: other.role_arns.clone(), ..self }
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

/// A list field's items; none when it is not set.
pub fn items(list: &Option<Vec<String>>) -> &[String] {
    list.as_deref().unwrap_or_default()
}

/// A map field's entries; none when it is not set.
pub fn entries<T>(map: &Option<BTreeMap<String, T>>) -> impl Iterator<Item = (&String, &T)> {
    map.iter().flatten()
}

#[derive(Debug, Clone, Copy, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum SchemaOf {
    Request,
    Toml,
}

pub fn json_schema(of: SchemaOf) -> Value {
    match of {
        SchemaOf::Request => {
            let mut schema = schemars::schema_for!(Request).to_value();
            schema["required"] = serde_json::json!(["command"]);
            schema
        }
        SchemaOf::Toml => schemars::schema_for!(StackFile).to_value(),
    }
}
