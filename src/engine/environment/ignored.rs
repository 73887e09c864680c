//! What would steer Terraform by hand, and does not reach it here.

use std::collections::BTreeSet;

use tfrelay_core::base::warning::{Warning, WarningCode};

use super::{DEPLOYERS_OWN, is_given};
use crate::{
    error::{Code, Result},
    request::{Command, Request, entries},
    settings::variable,
    text,
};

/// These change neither what is planned nor where.
const HARMLESS_FLAGS: &[&str] =
    &["auto-approve", "compact-warnings", "input", "json", "lock", "lock-timeout", "no-color", "parallelism"];
const STEERED_COMMANDS: &[&str] = &["", "_init", "_plan", "_apply", "_destroy"];

fn set_variables() -> impl Iterator<Item = String> {
    std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(|name| variable(name).is_some())
}

fn ignored(request: &Request) -> BTreeSet<String> {
    let is_used = |name: &str| match name {
        "TF_LOG" => request.log_level.is_some(),
        "TF_WORKSPACE" => request.workspace.is_some() || request.command == Some(Command::Validate),
        _ => DEPLOYERS_OWN.contains(&name) || name.starts_with("TF_PLUGIN_CACHE"),
    };
    set_variables()
        .filter(|name| name.starts_with("TF_") && Request::steers_terraform(name) && !is_used(name))
        .collect()
}

pub fn ignored_settings(request: &Request) -> Option<Warning> {
    let names = ignored(request);
    (!names.is_empty()).then(|| {
        WarningCode::IgnoredSetting.says(format!(
            "Terraform is not given {}. Use the request's fields, such as parallelism and log_level.",
            text::list(names, 10)
        ))
    })
}

/// Fails if the plan by hand could be another than this one.
pub fn refuse_ignored_inputs(request: &Request) -> Result<()> {
    let names: Vec<_> = ignored(request).into_iter().filter(|name| may_change_plan(name)).collect();
    if names.is_empty() {
        return Ok(());
    }
    Err(Code::InvalidSettings.error(
        format!(
            "the environment sets {}, which would change the plan by hand and is not given to Terraform here",
            text::list(names, 10)
        ),
        "Unset that, and use the request's fields, such as vars, var_files, targets, backend_config and workspace.",
    ))
}

fn may_change_plan(name: &str) -> bool {
    let value = variable(name).unwrap_or_default();
    let is_harmless = |word: &str| {
        let flag = word.trim_start_matches('-').split('=').next().unwrap_or_default();
        HARMLESS_FLAGS.contains(&flag) || word.starts_with(|letter: char| letter.is_ascii_digit())
    };
    match name.strip_prefix("TF_CLI_ARGS") {
        Some(command) => STEERED_COMMANDS.contains(&command) && !value.split_whitespace().all(is_harmless),
        None => name == "TF_WORKSPACE" && value != "default",
    }
}

/// For a request that is sent to a function, which has an environment of its own.
pub fn refuse_unsent_variables(request: &Request) -> Result<()> {
    refuse_ignored_inputs(request)?;
    let is_sent = |name: &str, variable: &str| {
        is_given(request, name) || entries(&request.vars).any(|(given, _)| given == variable)
    };
    let is_unsent = |name: &String| name.strip_prefix("TF_VAR_").is_some_and(|variable| !is_sent(name, variable));
    let names: BTreeSet<_> = set_variables().filter(is_unsent).collect();
    if names.is_empty() {
        return Ok(());
    }
    Err(Code::InvalidRequest.error(
        format!("this shell sets {}, which the function would not see", text::list(names, 10)),
        "Give each with --var or --secret, or unset it.",
    ))
}
