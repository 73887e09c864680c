//! Reading arguments as Terraform's users type them.

use std::ffi::OsString;

use clap::{
    CommandFactory, Parser,
    error::{ContextKind, ErrorKind},
};

use super::args::Cli;

/// Terraform's flags that have no counterpart, and what to do without each.
const NOT_TAKEN: &[(&str, &str)] = &[
    (
        "auto-approve",
        "only a plan that was looked at is applied. Give its --run-id and --digest, and apply does not ask",
    ),
    (
        "out",
        "every plan is stored, and `tfrelay apply` takes the last one",
    ),
    ("input", "Terraform never asks for input here"),
    (
        "lock",
        "a plan never takes the lock, and an apply always does",
    ),
    (
        "upgrade",
        "the committed lock file decides. Run `terraform init -upgrade`, and commit it",
    ),
];

/// The same for Terraform's commands.
const NO_SUCH_COMMAND: &[(&str, &str)] = &[
    (
        "destroy",
        "use `tfrelay plan --destroy`, then `tfrelay apply`",
    ),
    ("init", "`tfrelay plan` does that itself"),
    (
        "fmt",
        "`tfrelay validate` checks the formatting, and `terraform fmt` mends it",
    ),
    ("import", "write an `import` block, then plan and apply"),
    (
        "refresh",
        "use `tfrelay plan --refresh-only`, then `tfrelay apply`",
    ),
    ("output", "use `tfrelay outputs --stack NAME`"),
    ("state", "`terraform state` works on the same state"),
    ("force-unlock", "use `tfrelay unlock`"),
    ("version", "use `tfrelay --version`"),
];

/// Takes `-flag` for `--flag`, and a command in any letter case.
pub fn parse(args: impl Iterator<Item = OsString>) -> Result<Cli, clap::Error> {
    let command = Cli::command();
    let mut has_command = false;
    let respell = |arg: OsString| {
        let Some(text) = arg.to_str() else {
            return Ok(arg);
        };
        if text.starts_with('-') {
            let name = text
                .trim_start_matches('-')
                .split('=')
                .next()
                .unwrap_or_default();
            if let Some((_, instead)) = NOT_TAKEN.iter().find(|(flag, _)| *flag == name) {
                return Err(clap::Error::raw(
                    ErrorKind::UnknownArgument,
                    format!("leave -{name} out: {instead}\n"),
                ));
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
        .map_err(with_counterpart)
}

fn with_counterpart(error: clap::Error) -> clap::Error {
    let typed = error
        .get(ContextKind::InvalidSubcommand)
        .map(ToString::to_string)
        .unwrap_or_default();
    match NO_SUCH_COMMAND
        .iter()
        .find(|(name, _)| typed.eq_ignore_ascii_case(name))
    {
        Some((name, instead)) => clap::Error::raw(
            error.kind(),
            format!("there is no `tfrelay {name}`: {instead}\n"),
        ),
        None => error,
    }
}
