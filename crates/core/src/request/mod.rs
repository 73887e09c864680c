//! Requests. Every entry point reads a flat [`RawRequest`], and converts it once into a [`Request`].

pub mod by_unit;
mod check;
mod choices;
mod deploy_hours;
pub mod fleet;
pub mod globs;
mod hooks;
mod lenient;
mod options;
mod parse;
mod raw;
mod release_options;
mod schema;
mod secret_files;
mod settings;
mod since;
mod stack_file;
mod stack_file_text;
mod typed;
mod unit_settings;

use std::collections::BTreeMap;

pub use by_unit::ByUnit;
pub use check::{
    SecretRef, check_backend_setting, checked_name, relative_path, s3_location, steers_terraform,
};
pub use choices::{
    Approval, Command, Deferred, EngineKind, Lockfile, LogLevel, OnUnitError, Only, Preflight,
    Runner,
};
pub use deploy_hours::DeployHours;
pub use fleet::Fleet;
pub use hooks::{Argv, HookStage, Hooks, command_line};
pub use options::RunOptions;
pub use raw::{RawRequest, missing_from_pull_request};
pub use release_options::ReleaseOptions;
pub use schema::{SchemaOf, json_schema};
pub use secret_files::SecretFile;
pub use since::Since;
pub use stack_file::StackFile;
pub use typed::*;
pub use unit_settings::{UnitSettings, UnitTables};

/// A list field's items; none when it is not set.
pub fn items(list: &Option<Vec<String>>) -> &[String] {
    list.as_deref().unwrap_or_default()
}

/// A map field's entries; none when it is not set.
pub fn entries<T>(map: &Option<BTreeMap<String, T>>) -> impl Iterator<Item = (&String, &T)> {
    map.iter().flatten()
}
