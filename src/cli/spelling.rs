//! Reading arguments as Terraform's users type them.

use std::ffi::OsString;

use clap::{CommandFactory, Parser, error::ErrorKind};

use super::args::Cli;

/// Terraform's flags that have no counterpart, and what to do without each.
const NOT_TAKEN: &[(&str, &str)] = &[
    (
        "auto-approve",
        "only a plan that was looked at is applied. Give its --run-id and --digest, and apply does not ask",
    ),
    ("out", "every plan is stored, and `tfrelay apply` takes the last one"),
    ("input", "Terraform never asks for input here"),
    ("lock", "a plan never takes the lock, and an apply always does"),
    ("refresh-only", "`tfrelay drift` shows what has changed outside Terraform"),
    ("upgrade", "the committed lock file decides. Run `terraform init -upgrade`, and commit it"),
];

/// Takes `-flag` for `--flag`, and a command in any letter case.
pub fn parse(args: impl Iterator<Item = OsString>) -> Result<Cli, clap::Error> {
    let command = Cli::command();
    let mut has_command = false;
    let respell = |arg: OsString| {
        let Some(text) = arg.to_str() else { return Ok(arg) };
        if text.starts_with('-') {
            let name = text.trim_start_matches('-').split('=').next().unwrap_or_default();
            if let Some((_, instead)) = NOT_TAKEN.iter().find(|(flag, _)| *flag == name) {
                return Err(clap::Error::raw(ErrorKind::UnknownArgument, format!("leave -{name} out: {instead}\n")));
            }
            if name.len() > 1 {
                return Ok(format!("--{}", text.trim_start_matches('-')).into());
            }
        } else if !has_command && command.find_subcommand(text.to_lowercase()).is_some() {
            has_command = true;
            return Ok(text.to_lowercase().into());
        }
        Ok(arg)
    };
    Cli::try_parse_from(args.map(respell).collect::<Result<Vec<OsString>, _>>()?)
}
