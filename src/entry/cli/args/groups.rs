//! Groups of flags, most of which several commands share.

use std::path::PathBuf;

use clap::Args;

#[derive(Args)]
pub struct PlanArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub inputs: InputArgs,
    #[command(flatten)]
    pub kind: PlanKindArgs,
    /// With false, plan from the state alone
    #[arg(long, value_name = "BOOL")]
    pub refresh: Option<String>,
    /// What a deferred unit may do: within_preview or non_destructive
    #[arg(long, value_name = "RULE")]
    pub deferred: Option<String>,
    /// The role that the apply will have, so that preflight checks its permissions
    #[arg(long, value_name = "ARN")]
    pub apply_role_arn: Option<String>,
    /// The same, for the units whose names match
    #[arg(long, value_name = "GLOB=ARN")]
    pub apply_role_arns: Vec<String>,
    #[command(flatten)]
    pub selection: SelectionArgs,
    #[command(flatten)]
    pub guards: GuardArgs,
    #[command(flatten)]
    pub controls: ControlArgs,
}

#[derive(Args)]
pub struct PlanKindArgs {
    /// Replace this resource
    #[arg(long, value_name = "ADDRESS")]
    pub replace: Vec<String>,
    /// Plan to destroy everything
    #[arg(long)]
    pub destroy: bool,
    /// Plan only to accept into the state what has changed outside Terraform
    #[arg(long)]
    pub refresh_only: bool,
    /// Plan to make this version of the state current; `rescued` is the copy that a failed apply has left
    #[arg(long, value_name = "[UNIT=]VERSION")]
    pub restore_state: Vec<String>,
    /// Plan to free this state lock, whoever holds it
    #[arg(long, value_name = "[UNIT=]LOCK_ID")]
    pub force_unlock: Vec<String>,
}

#[derive(Args)]
pub struct SourceArgs {
    /// The root module, or the tree of units [default: .]
    #[arg(value_name = "DIR", conflicts_with = "dir")]
    pub folder: Option<PathBuf>,
    /// The same as DIR
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Run the roots and Terragrunt units below DIR that match; ** crosses folders, and a leading ! leaves out
    #[arg(long, value_name = "GLOB", alias = "unit")]
    pub units: Vec<String>,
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
    pub lockfile: Option<String>,
    /// The repository's own URL, for Terragrunt sources that name an earlier commit of it [default: the folder's own history]
    #[arg(long, value_name = "URL")]
    pub git_url: Option<String>,
    /// An environment variable for Terraform
    #[arg(long, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// An environment variable from ssm:NAME or secretsmanager:ID[#KEY]
    #[arg(long, value_name = "NAME=REFERENCE")]
    pub secret: Vec<String>,
}

#[derive(Args)]
pub struct InputArgs {
    /// The commit that the report names [default: the pull request's in CI, or the folder's]
    #[arg(long, value_name = "ID")]
    pub commit: Option<String>,
    /// A variable
    #[arg(long, value_name = "NAME=VALUE")]
    pub var: Vec<String>,
    /// A variable file, relative to DIR
    #[arg(long, value_name = "FILE")]
    pub var_file: Vec<String>,
    /// A backend setting, or a file of them relative to DIR
    #[arg(long, value_name = "NAME=VALUE|FILE")]
    pub backend_config: Vec<String>,
    /// A file of backend settings in the source, relative to DIR
    #[arg(long, value_name = "FILE")]
    pub backend_config_file: Vec<String>,
    /// The workspace [default: the one that is selected in DIR]
    #[arg(long, value_name = "NAME", env = "TF_WORKSPACE")]
    pub workspace: Option<String>,
    /// Plan only this resource and what it needs
    #[arg(long, value_name = "ADDRESS")]
    pub target: Vec<String>,
    /// A file to make from ssm:NAME or secretsmanager:ID[#KEY], by its path from each unit
    #[arg(long, value_name = "PATH=REFERENCE", alias = "secret-files")]
    pub secret_file: Vec<String>,
    /// A program to run at before_init, after_plan or after_apply, such as 'before_init=["make","zip"]'; or all as JSON
    #[arg(long, value_name = "STAGE=ARGV|JSON", alias = "hooks")]
    pub hook: Vec<String>,
    #[command(flatten)]
    pub roles: RoleArgs,
}

#[derive(Args)]
pub struct RoleArgs {
    /// A role for Terraform to assume
    #[arg(long, value_name = "ARN")]
    pub role_arn: Option<String>,
    /// A role for the units whose names match
    #[arg(long, value_name = "GLOB=ARN")]
    pub role_arns: Vec<String>,
    #[command(flatten)]
    pub fleet: FleetArgs,
}

#[derive(Args)]
pub struct FleetArgs {
    /// A key of the fleet, such as regions=eu-west-1,us-east-1 or role_name=NAME; or all of it as JSON
    #[arg(long, value_name = "KEY=VALUE|JSON")]
    pub fleet: Vec<String>,
}

#[derive(Args)]
pub struct SelectionArgs {
    /// With changed, plan only the units that differ from what --stack last applied
    #[arg(long, value_name = "all|changed")]
    pub only: Option<String>,
    /// With continue, leave out a unit whose plan fails, and what depends on it
    #[arg(long, value_name = "stop|continue")]
    pub on_unit_error: Option<String>,
    /// Destroy these units, which have left the source, from the source that last had them
    #[arg(long, value_name = "GLOB")]
    pub destroy_removed: Vec<String>,
    /// Have the stack forget these units, which the run lacks; their resources stay
    #[arg(long, value_name = "GLOB")]
    pub dismiss_removed: Vec<String>,
}

#[derive(Args)]
pub struct GuardArgs {
    /// Refuse to delete or replace this address; * matches anything
    #[arg(long, value_name = "GLOB")]
    pub protect: Vec<String>,
    /// Refuse to destroy more resources than this
    #[arg(long, value_name = "N")]
    pub max_destroy: Option<usize>,
    /// With warn, an apply goes on that preflight would refuse
    #[arg(long, value_name = "enforce|warn|off")]
    pub preflight: Option<String>,
}

#[derive(Args)]
pub struct ConditionArgs {
    /// Fail unless so many different people have approved; only a pipeline can have two
    #[arg(long, value_name = "N")]
    pub approvers: Option<usize>,
    /// Begin only in this period, such as "mon-fri 09:00-17:00"
    #[arg(long, value_name = "PERIOD")]
    pub deploy_hours: Vec<String>,
    /// The time zone of those periods [default: UTC]
    #[arg(long, value_name = "NAME")]
    pub time_zone: Option<String>,
}

#[derive(Args)]
pub struct ControlArgs {
    /// How many operations Terraform runs at once
    #[arg(long, value_name = "N")]
    pub parallelism: Option<usize>,
    /// How long an apply waits for the state's lock, such as 5m
    #[arg(long, value_name = "DURATION")]
    pub lock_timeout: Option<String>,
    /// Keep Terraform's own log, which is not redacted, under the store's private/
    #[arg(long, value_name = "LEVEL", env = "TF_LOG")]
    pub log_level: Option<String>,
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
pub struct ReleaseArgs {
    /// The pipeline
    #[arg(long, value_name = "NAME")]
    pub pipeline: String,
    /// Only this environment, by its own name or its stack's [default: all, in their order]
    #[arg(long, value_name = "NAME", visible_alias = "stack")]
    pub environment: Option<String>,
    /// An earlier commit, or for an S3 source a version's id [default: the newest]
    #[arg(long, value_name = "ID")]
    pub commit: Option<String>,
    /// With all, plan every unit; with changed, only those that differ
    #[arg(long, value_name = "all|changed")]
    pub only: Option<String>,
    /// Plan only this resource and what it needs
    #[arg(long, value_name = "ADDRESS")]
    pub target: Vec<String>,
    #[command(flatten)]
    pub kind: PlanKindArgs,
    /// Start it, and do not follow it
    #[arg(long)]
    pub detach: bool,
}

#[derive(Args)]
pub struct ApprovalArgs {
    /// The run; without it, the plan that waits is shown, and you are asked
    #[arg(value_name = "RUN_ID")]
    pub run_id: Option<String>,
    /// The pipeline
    #[arg(long, value_name = "NAME")]
    pub pipeline: String,
    /// The environment, if several wait
    #[arg(long, value_name = "NAME", visible_alias = "stack")]
    pub environment: Option<String>,
    /// What the pipeline records with your answer
    #[arg(long, value_name = "TEXT")]
    pub comment: Option<String>,
}

#[derive(Args)]
pub struct BrowseArgs {
    /// Begin at this run's report [default: the index]
    #[arg(value_name = "RUN_ID")]
    pub run_id: Option<String>,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N")]
    pub port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    pub no_open: bool,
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

impl SourceArgs {
    pub fn dir(&self) -> Option<&PathBuf> {
        self.folder.as_ref().or(self.dir.as_ref())
    }
}

impl RunArgs {
    pub fn id(&self) -> Option<&String> {
        self.run.as_ref().or(self.run_id.as_ref())
    }
}
