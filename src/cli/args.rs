//! The command line's flags, and the request that they spell.

use std::{ffi::OsString, path::PathBuf};

use clap::{Args, CommandFactory, Parser, Subcommand};
use serde_json::{Map, Value, json};

use crate::{
    error::{Code, Result},
    request::SchemaOf,
};

const EXAMPLES: &str = "\
Examples:
  tfrelay plan env/stg --var-file variables.tfvars   Plan, and store the report
  tfrelay show --open                                Open the last plan's report
  tfrelay apply                                      Show the last plan, ask, and apply it
  tfrelay apply --run-id ID --digest SHA             Apply an approved plan without asking
  tfrelay drift --stack stg --detailed-exitcode      Exit 2 if stg has drifted
  tfrelay plan --function infra-plan                 Plan this folder in Lambda

Terraform's spellings work too: -chdir=DIR, -var, -var-file, -target, -destroy.";

/// Plan with Terraform, approve from a report, and apply exactly that plan.
#[derive(Parser)]
#[command(name = "tfrelay", version, after_help = EXAMPLES, arg_required_else_help = true)]
pub struct Cli {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Where runs are kept: a folder or s3://BUCKET [default: TFRELAY_BUCKET, or your data folder]
    #[arg(long, global = true, value_name = "PLACE")]
    pub store: Option<String>,
    /// Run in this deployed function, not here
    #[arg(long, global = true, value_name = "NAME")]
    pub function: Option<String>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Exit 2 if there are changes or drift
    #[arg(long, global = true)]
    pub detailed_exitcode: bool,
    /// Drain in time to end within this long, such as 55m
    #[arg(long, global = true, value_name = "DURATION")]
    pub time_limit: Option<jiff::SignedDuration>,
    /// No colour, as with NO_COLOR
    #[arg(long, global = true)]
    pub no_color: bool,
    /// Change to this folder first
    #[arg(long, global = true, value_name = "DIR")]
    pub chdir: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Action {
    /// Plan, and store the plan with its report
    Plan {
        #[command(flatten)]
        source: SourceArgs,
        #[command(flatten)]
        inputs: InputArgs,
        /// Replace this resource
        #[arg(long, value_name = "ADDRESS")]
        replace: Vec<String>,
        /// Plan to destroy everything
        #[arg(long)]
        destroy: bool,
        /// What a deferred unit may do: within_preview or non_destructive
        #[arg(long, value_name = "RULE")]
        deferred: Option<String>,
        #[command(flatten)]
        guards: GuardArgs,
    },
    /// Apply a stored plan; asks first, unless given both the run and its digest
    Apply {
        #[command(flatten)]
        run: RunArgs,
        /// The plan's digest, from the report that was approved
        #[arg(long, value_name = "SHA256")]
        digest: Option<String>,
        /// A role for Terraform to assume
        #[arg(long, value_name = "ARN")]
        role_arn: Option<String>,
        /// Where to apply: auto, lambda (here) or codebuild
        #[arg(long, value_name = "WHERE")]
        runner: Option<String>,
        #[command(flatten)]
        guards: GuardArgs,
    },
    /// Check a stack's last applied source, or a folder, for drift
    Drift {
        #[command(flatten)]
        source: SourceArgs,
        #[command(flatten)]
        inputs: InputArgs,
        /// Do not count this ADDRESS or ADDRESS.ATTRIBUTE as drift; * matches anything
        #[arg(long, value_name = "GLOB")]
        ignore: Vec<String>,
        /// When the schedule fired; a repeat of the same time gets the first answer
        #[arg(long, value_name = "TIME")]
        scheduled_time: Option<String>,
    },
    /// Check formatting and validity, with no backend and no credentials
    Validate {
        #[command(flatten)]
        source: SourceArgs,
    },
    /// Say where a run or a stack stands
    Status {
        #[command(flatten)]
        run: RunArgs,
        /// A stack, in place of a run
        #[arg(long, value_name = "NAME")]
        stack: Option<String>,
    },
    /// Print a run, or open its report
    Show {
        #[command(flatten)]
        run: RunArgs,
        /// Open the report in a browser
        #[arg(long, conflicts_with = "file")]
        open: bool,
        /// Print one of the run's files
        #[arg(long, value_parser = ["summary.md", "summary.json", "report.html", "plan.txt", "apply.txt"])]
        file: Option<String>,
    },
    /// Free a state lock whose holder is dead
    Unlock {
        /// The lock's id, from the failure that named it
        lock_id: String,
        /// The run that left it
        #[arg(long, value_name = "ID")]
        run_id: Option<String>,
        /// The stack, in place of a run
        #[arg(long, value_name = "NAME")]
        stack: Option<String>,
        /// A role for Terraform to assume
        #[arg(long, value_name = "ARN")]
        role_arn: Option<String>,
    },
    /// Validate a module and publish it under a version
    Publish(PublishArgs),
    /// Print the JSON Schema of the request or of tfrelay.toml
    Schema {
        /// request or toml
        of: SchemaOf,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// For the benchmark: renders every format, and prints their total size
    #[command(hide = true)]
    Render { plan_json: PathBuf, graph: PathBuf },
    /// What the CodeBuild project runs
    #[command(hide = true)]
    Resume {
        #[arg(long, env = "TFRELAY_RUN_ID")]
        run_id: String,
    },
}

#[derive(Args, Default)]
pub struct SourceArgs {
    /// The root module or Terragrunt tree [default: .]
    #[arg(value_name = "DIR", conflicts_with = "dir")]
    pub folder: Option<PathBuf>,
    /// The same as DIR
    #[arg(long)]
    dir: Option<PathBuf>,
    /// A folder or s3://BUCKET/KEY.zip that DIR lies in [default: the git work tree around DIR]
    #[arg(long, value_name = "PLACE")]
    pub source: Option<String>,
    /// A name for history and drift; picks [stacks.NAME] of tfrelay.toml
    #[arg(long, value_name = "NAME")]
    pub stack: Option<String>,
    /// terraform or tofu
    #[arg(long)]
    pub engine: Option<String>,
    /// readonly demands a complete committed lock file
    #[arg(long, value_name = "MODE")]
    lockfile: Option<String>,
    /// An environment variable for Terraform
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// An environment variable from ssm:NAME or secretsmanager:ID[#KEY]
    #[arg(long, value_name = "NAME=REFERENCE")]
    secret: Vec<String>,
}

#[derive(Args)]
pub struct InputArgs {
    /// A variable
    #[arg(long, value_name = "NAME=VALUE")]
    var: Vec<String>,
    /// A variable file, relative to DIR
    #[arg(long, value_name = "FILE")]
    var_file: Vec<String>,
    /// A backend setting
    #[arg(long, value_name = "NAME=VALUE")]
    backend_config: Vec<String>,
    /// The workspace
    #[arg(long, value_name = "NAME", env = "TF_WORKSPACE")]
    workspace: Option<String>,
    /// Plan only this resource and what it needs
    #[arg(long, value_name = "ADDRESS")]
    target: Vec<String>,
    /// A role for Terraform to assume
    #[arg(long, value_name = "ARN")]
    role_arn: Option<String>,
}

#[derive(Args)]
pub struct GuardArgs {
    /// Refuse to delete or replace this address; * matches anything
    #[arg(long, value_name = "GLOB")]
    protect: Vec<String>,
    /// Refuse to destroy more resources than this
    #[arg(long, value_name = "N")]
    max_destroy: Option<usize>,
}

#[derive(Args)]
pub struct RunArgs {
    /// The run [default: the last one planned from this folder]
    #[arg(value_name = "RUN_ID", conflicts_with = "run_id")]
    run: Option<String>,
    /// The same as RUN_ID
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
}

#[derive(Args)]
pub struct PublishArgs {
    /// The module's folder
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    /// s3://BUCKET/PREFIX, or gitlab for the project that the job runs in
    #[arg(long, value_name = "PLACE")]
    pub to: String,
    /// The module's name
    #[arg(long)]
    pub name: String,
    /// A semantic version; a leading v is dropped
    #[arg(long)]
    pub version: String,
    /// GitLab: the module's target system
    #[arg(long, default_value = "aws")]
    pub system: String,
    /// terraform or tofu, for validation
    #[arg(long)]
    pub engine: Option<String>,
}

impl Cli {
    pub fn from_env() -> std::result::Result<Self, clap::Error> {
        let command = Self::command();
        let flags = command.get_arguments().chain(command.get_subcommands().flat_map(clap::Command::get_arguments));
        let long: Vec<&str> = flags.filter_map(clap::Arg::get_long).chain(["help", "version"]).collect();
        let mut has_command = false;
        let respell = |arg: OsString| match arg.to_str() {
            Some(text)
                if text
                    .strip_prefix('-')
                    .and_then(|flag| flag.split('=').next())
                    .is_some_and(|flag| long.contains(&flag)) =>
            {
                format!("-{text}").into()
            }
            Some(text) if !has_command && command.find_subcommand(text.to_lowercase()).is_some() => {
                has_command = true;
                text.to_lowercase().into()
            }
            _ => arg,
        };
        Self::try_parse_from(std::env::args_os().map(respell))
    }
}

impl SourceArgs {
    pub fn dir(&self) -> Option<&PathBuf> {
        self.folder.as_ref().or(self.dir.as_ref())
    }

    fn fields(&self) -> Result<Value> {
        Ok(
            json!({"stack": self.stack, "engine": self.engine, "lockfile": self.lockfile, "env": pairs("env", &self.env)?, "secrets": pairs("secret", &self.secret)?}),
        )
    }
}

impl InputArgs {
    fn fields(&self) -> Result<Value> {
        Ok(
            json!({"vars": pairs("var", &self.var)?, "var_files": self.var_file, "backend_config": pairs("backend-config", &self.backend_config)?,
            "workspace": self.workspace, "targets": self.target, "role_arn": self.role_arn}),
        )
    }
}

impl GuardArgs {
    fn fields(&self) -> Value {
        json!({"protect": self.protect, "max_destroy": self.max_destroy})
    }
}

impl RunArgs {
    pub fn id(&self) -> Option<&String> {
        self.run.as_ref().or(self.run_id.as_ref())
    }
}

impl Action {
    pub fn source(&self) -> Option<&SourceArgs> {
        match self {
            Self::Plan { source, .. } | Self::Drift { source, .. } | Self::Validate { source } => Some(source),
            _ => None,
        }
    }

    /// The request's fields, but for where the source is. Flags that were not given are left out.
    pub fn fields(&self) -> Result<Map<String, Value>> {
        let parts = match self {
            Self::Plan { source, inputs, replace, destroy, deferred, guards } => {
                let own = json!({"command": "plan", "replace": replace, "destroy": destroy.then_some(true), "deferred": deferred});
                vec![own, source.fields()?, inputs.fields()?, guards.fields()]
            }
            Self::Apply { run, digest, role_arn, runner, guards } => {
                vec![
                    json!({"command": "apply", "run_id": run.id(), "digest": digest, "role_arn": role_arn, "runner": runner}),
                    guards.fields(),
                ]
            }
            Self::Drift { source, inputs, ignore, scheduled_time } => {
                vec![
                    json!({"command": "drift", "ignore": ignore, "scheduled_time": scheduled_time}),
                    source.fields()?,
                    inputs.fields()?,
                ]
            }
            Self::Validate { source } => vec![json!({"command": "validate"}), source.fields()?],
            Self::Status { run, stack } => vec![json!({"command": "status", "run_id": run.id(), "stack": stack})],
            Self::Show { run, .. } => vec![json!({"command": "status", "run_id": run.id()})],
            Self::Unlock { lock_id, run_id, stack, role_arn } => {
                vec![
                    json!({"command": "unlock", "lock_id": lock_id, "run_id": run_id, "stack": stack, "role_arn": role_arn}),
                ]
            }
            Self::Publish(publish) => vec![json!({"command": "validate", "engine": publish.engine})],
            Self::Resume { run_id } => vec![json!({"command": "apply", "run_id": run_id})],
            Self::Schema { .. } | Self::Completions { .. } | Self::Render { .. } => Vec::new(),
        };
        let is_given = |value: &Value| ![Value::Null, json!([]), json!({})].contains(value);
        Ok(parts
            .iter()
            .filter_map(Value::as_object)
            .flatten()
            .filter(|(_, value)| is_given(value))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect())
    }
}

fn pairs(flag: &str, given: &[String]) -> Result<Map<String, Value>> {
    let pair = |text: &String| text.split_once('=').map(|(name, value)| (name.to_owned(), value.into()));
    given.iter().map(pair).collect::<Option<_>>().ok_or_else(|| {
        Code::InvalidRequest
            .error(format!("a value of --{flag} has no ="), format!("Write --{flag} NAME=VALUE, once for each name."))
    })
}
