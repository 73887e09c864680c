//! What would steer Terraform by hand, and does not reach it here.

use std::collections::BTreeSet;

use tfrelay_core::base::warning::{Warning, WarningCode};

use super::{DEPLOYERS_OWN, is_given};
use crate::{
    engine::Context,
    error::{Code, Result},
    request::{RunOptions, entries, steers_terraform},
    settings::variable,
    text,
};

/// These change neither what is planned nor where.
const HARMLESS_FLAGS: &[&str] = &[
    "auto-approve",
    "compact-warnings",
    "input",
    "json",
    "lock",
    "lock-timeout",
    "no-color",
    "parallelism",
];
const STEERED_COMMANDS: &[&str] = &["", "_init", "_plan", "_apply", "_destroy"];

fn set_variables() -> impl Iterator<Item = String> {
    std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| variable(name).is_some())
}

fn ignored(options: &RunOptions) -> BTreeSet<String> {
    let is_used = |name: &str| match name {
        "TF_LOG" => options.log_level.is_some(),
        "TF_WORKSPACE" => options.workspace.is_some(),
        _ => DEPLOYERS_OWN.contains(&name) || name.starts_with("TF_PLUGIN_CACHE"),
    };
    set_variables()
        .filter(|name| name.starts_with("TF_") && steers_terraform(name) && !is_used(name))
        .collect()
}

pub fn ignored_settings(cx: &Context) -> Option<Warning> {
    let mut names = ignored(&cx.options);
    if cx.only_validates {
        names.remove("TF_WORKSPACE");
    }
    (!names.is_empty()).then(|| {
        WarningCode::IgnoredSetting.says(format!(
            "Terraform is not given {}. Use the request's fields, such as parallelism and log_level.",
            text::list(names, 10)
        ))
    })
}

/// Fails if the plan by hand could be another than this one.
pub fn refuse_ignored_inputs(options: &RunOptions) -> Result<()> {
    let names: Vec<_> = ignored(options)
        .into_iter()
        .filter(|name| may_change_plan(name))
        .collect();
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
        let flag = word
            .trim_start_matches('-')
            .split('=')
            .next()
            .unwrap_or_default();
        HARMLESS_FLAGS.contains(&flag) || word.starts_with(|letter: char| letter.is_ascii_digit())
    };
    match name.strip_prefix("TF_CLI_ARGS") {
        Some(command) => {
            STEERED_COMMANDS.contains(&command) && !value.split_whitespace().all(is_harmless)
        }
        None => name == "TF_WORKSPACE" && value != "default",
    }
}

/// For a request that is sent to a function, which has an environment of its own.
pub fn refuse_unsent_variables(options: &RunOptions) -> Result<()> {
    refuse_ignored_inputs(options)?;
    let is_sent = |name: &str, variable: &str| {
        is_given(options, name) || entries(&options.vars).any(|(given, _)| given == variable)
    };
    let is_unsent = |name: &String| {
        name.strip_prefix("TF_VAR_")
            .is_some_and(|variable| !is_sent(name, variable))
    };
    let names: BTreeSet<_> = set_variables().filter(is_unsent).collect();
    if names.is_empty() {
        return Ok(());
    }
    Err(Code::InvalidRequest.error(
        format!(
            "this shell sets {}, which the function would not see",
            text::list(names, 10)
        ),
        "Give each with --var or --secret, or unset it.",
    ))
}
