//! The commands and their flags.

mod groups;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
pub use groups::{
    ApprovalArgs, BrowseArgs, ConditionArgs, ControlArgs, FleetArgs, GuardArgs, InputArgs,
    PlanArgs, PlanKindArgs, PublishArgs, ReleaseArgs, RoleArgs, RunArgs, SourceArgs,
};

use crate::request::SchemaOf;

const EXAMPLES: &str = "\
Examples:
  tfrelay plan env/stg --var-file variables.tfvars   Plan, and store the report
  tfrelay plan envs --units '**'                     Plan every root below envs, in order
  tfrelay show --open                                Open the last plan's report
  tfrelay apply                                      Show the last plan, ask, and apply it
  tfrelay apply --run-id ID --digest SHA             Apply an approved plan without asking
  tfrelay preview --stack stg; tfrelay comment       In CI: plan, and tell the pull request
  tfrelay drift --stack stg --detailed-exitcode      Exit 2 if stg has drifted
  tfrelay plan --function infra-plan                 Plan this folder in Lambda
  tfrelay release --pipeline infra --replace ADDR    Replace one resource, under the approval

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
    /// Take further fields of the request from settings/NAME.json in the store
    #[arg(long, global = true, value_name = "NAME")]
    pub settings: Option<String>,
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
    Plan(PlanArgs),
    /// Plan for a pull request: a report, and nothing that can be applied
    Preview {
        #[command(flatten)]
        plan: PlanArgs,
        /// The id to give it, which starts with preview- [default: a new one]
        #[arg(long, value_name = "ID")]
        run_id: Option<String>,
    },
    /// Post a run's summary on a pull request, and set the commit's status
    Comment {
        /// The run [default: the last preview from this folder]
        #[arg(value_name = "RUN_ID", conflicts_with = "run_id")]
        run: Option<String>,
        /// The same as RUN_ID
        #[arg(long, value_name = "ID")]
        run_id: Option<String>,
        /// The pull request's number [default: the CI job's]
        #[arg(long, value_name = "NUMBER")]
        pull_request: Option<String>,
        /// The commit that gets the status [default: the CI job's]
        #[arg(long, value_name = "ID")]
        commit: Option<String>,
        /// Whose comment and status it is [default: the run's]
        #[arg(long, value_name = "NAME")]
        stack: Option<String>,
    },
    /// Apply a stored plan; asks first, unless given both the run and its digest
    Apply {
        #[command(flatten)]
        run: RunArgs,
        /// The plan's digest, from the report that was approved
        #[arg(long, value_name = "SHA256")]
        digest: Option<String>,
        /// What was believed when approval was decided on; if false, a plan with changes fails
        #[arg(long, value_name = "BOOL")]
        has_changes: Option<String>,
        /// The same for the result's risky; if false, a risky plan fails
        #[arg(long, value_name = "BOOL")]
        risky: Option<String>,
        /// The pipeline whose commit this is, for the command in the stack's history
        #[arg(long, value_name = "NAME")]
        pipeline: Option<String>,
        #[command(flatten)]
        roles: RoleArgs,
        /// Where to apply: auto, lambda (here) or codebuild
        #[arg(long, value_name = "WHERE")]
        runner: Option<String>,
        /// Apply even in another AWS account than the plan's
        #[arg(long)]
        allow_other_account: bool,
        /// Apply even in another region than the plan's
        #[arg(long)]
        allow_other_region: bool,
        /// Fail before applying unless the plan has this output; a pipeline gets it as a variable
        #[arg(long, value_name = "NAME")]
        output_variable: Vec<String>,
        #[command(flatten)]
        conditions: ConditionArgs,
        #[command(flatten)]
        guards: GuardArgs,
        #[command(flatten)]
        controls: ControlArgs,
    },
    /// Start a pipeline, with options for this one release, and follow it
    Release(ReleaseArgs),
    /// Show the plan that waits in a pipeline, and approve it
    Approve(ApprovalArgs),
    /// Show the plan that waits in a pipeline, and reject it
    Reject(ApprovalArgs),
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
        #[command(flatten)]
        controls: ControlArgs,
    },
    /// Check formatting and validity, with no backend and no credentials
    Validate {
        #[command(flatten)]
        source: SourceArgs,
    },
    /// Print the units of a tree and their order, with no credentials and no network
    Units {
        #[command(flatten)]
        source: SourceArgs,
        #[command(flatten)]
        inputs: InputArgs,
        /// Print a Mermaid flowchart
        #[arg(long, conflicts_with = "json")]
        mermaid: bool,
        /// Say which units a release would plan, and why, if this commit was the last to be applied
        #[arg(long, value_name = "REF", conflicts_with = "mermaid")]
        changed_since: Option<String>,
    },
    /// Write a first tfrelay.toml for this repository, and list what will not work in Lambda
    Init,
    /// Say where a run or a stack stands
    Status {
        #[command(flatten)]
        run: RunArgs,
        /// A stack, in place of a run
        #[arg(long, value_name = "NAME")]
        stack: Option<String>,
    },
    /// Print a run's redacted log
    Logs {
        #[command(flatten)]
        run: RunArgs,
        /// Go on printing until the run has ended
        #[arg(long, short)]
        follow: bool,
    },
    /// Drain a running apply wherever it runs, and say what it has done
    Cancel {
        #[command(flatten)]
        run: RunArgs,
        /// A stack, in place of a run
        #[arg(long, value_name = "NAME")]
        stack: Option<String>,
    },
    /// Print the outputs of a stack's last apply
    Outputs {
        /// The stack
        #[arg(long, value_name = "NAME")]
        stack: String,
    },
    /// List the applies of a stack or of all, with who approved and who applied each
    History {
        /// The stack [default: all]
        #[arg(long, value_name = "NAME")]
        stack: Option<String>,
        /// Only since this date or time, or within this long, such as 7d
        #[arg(long, value_name = "WHEN")]
        since: Option<String>,
    },
    /// List the stored versions of a stack's states, for --restore-state
    Versions {
        /// The stack
        #[arg(long, value_name = "NAME")]
        stack: String,
        /// Only the units that match
        #[arg(long, value_name = "GLOB", alias = "unit")]
        units: Vec<String>,
        #[command(flatten)]
        roles: RoleArgs,
    },
    /// End a stack's drift checks, and take it off the index; its history and its resources stay
    Retire {
        /// The stack
        #[arg(long, value_name = "NAME")]
        stack: String,
    },
    /// Print a run, or open its report
    Show {
        #[command(flatten)]
        run: RunArgs,
        /// Open the report in a browser
        #[arg(long, conflicts_with = "file")]
        open: bool,
        /// Print one of the run's files
        #[arg(long, value_parser = ["summary.md", "summary.json", "report.html", "plan.txt", "apply.txt", "apply.html"])]
        file: Option<String>,
    },
    /// Serve the store's reports on loopback, and open the index
    Browse(BrowseArgs),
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
        #[command(flatten)]
        roles: RoleArgs,
    },
    /// Check that this machine, or with --function a deployment, is ready to plan and apply
    Doctor {
        /// The engine that must start [default: either]
        #[arg(long)]
        engine: Option<String>,
        /// A role that must be in reach
        #[arg(long, value_name = "ARN")]
        role_arn: Option<String>,
        #[command(flatten)]
        fleet: FleetArgs,
        /// A secret that must be in reach: ssm:NAME or secretsmanager:ID[#KEY]
        #[arg(long, value_name = "NAME=REFERENCE")]
        secret: Vec<String>,
        /// Keep trying this long while permissions are wrong, since IAM takes time to spread
        #[arg(long, value_name = "N")]
        wait_seconds: Option<usize>,
    },
    /// Put on disk the providers and tools that the last job used, here or with --function
    Warm {
        /// Only while an approval waits in this pipeline
        #[arg(long, value_name = "NAME")]
        pipeline: Option<String>,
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
    /// What the CodeBuild project for plans runs
    #[command(hide = true)]
    ResumePlan {
        #[arg(long, env = "TFRELAY_RUN_ID")]
        name: String,
    },
    /// What the CodeBuild project for applies runs
    #[command(hide = true)]
    Resume {
        #[arg(long, env = "TFRELAY_RUN_ID")]
        run_id: String,
    },
}
