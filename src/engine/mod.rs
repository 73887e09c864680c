//! Terraform, OpenTofu and Terragrunt as child processes.

mod allowed_providers;
pub mod backend;
mod commands;
mod configured_aws;
pub mod environment;
pub mod format;
mod generated_config;
pub mod hooks;
mod init;
mod local_state;
pub mod missing_programs;
pub mod modules;
mod new_workspace;
mod place_copy;
mod plan;
mod preflight;
mod printed;
pub mod process;
pub mod provisional;
mod refresh;
mod remote_execution;
mod remote_state;
mod root;
pub mod s3_state;
pub mod secret_files;
mod sensitivity;
pub mod session;
mod state_lock;
pub mod terragrunt;
pub mod tools;
pub mod variables;
mod version;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use init::backend_config_file;
pub use local_state::{LOCAL_STATE_OVERRIDE, local_state_path, local_state_refused};
pub use modules::has_terraform_files;
pub use place_copy::PlaceCopy;
pub use plan::Planned;
pub use refresh::UnitReads;
pub use root::Root;
pub use tfrelay_core::terraform::{diagnostics, events, lock, state};
use tfrelay_core::{terraform::fingerprints::Fingerprints, unit::plan_roles::PlanRoles};

use crate::{
    aws::Aws, error::Result, log::Log, provider::store::ProviderStore, request::RunOptions,
    settings::Settings, store::PrivateFiles,
};

/// What Terraform runs in. A job has one, and each unit a copy with its own settings and role.
#[derive(Clone)]
pub struct Context {
    pub settings: Settings,
    /// As planned: the request's, completed from `tfrelay.toml`.
    pub options: RunOptions,
    /// The unpacked source, or for a unit of a fleet its own copy of that.
    pub tree: PathBuf,
    pub place_copy: Option<Arc<PlaceCopy>>,
    /// The user's own folder, which keeps local state. `None` where local state would be lost.
    pub state_home: Option<PathBuf>,
    /// Only an apply may create a workspace.
    pub may_write_state: bool,
    /// Validation has no backend, and needs no variables.
    pub only_validates: bool,
    /// It does not run on the command line, so plan and apply have a role each.
    pub is_deployed: bool,
    /// Private, short enough for sockets, and gone after the job.
    pub tmp: PathBuf,
    pub env: environment::Env,
    /// The identity that Terraform has.
    pub aws: Aws,
    pub _credential_tasks: Arc<environment::CredentialTasks>,
    /// The role that each AWS profile stands for.
    pub profiles: BTreeMap<String, String>,
    /// An apply has none.
    pub plan_roles: PlanRoles,
    pub private_files: PrivateFiles,
    pub secret_files: Arc<secret_files::SecretFiles>,
    pub tools: Arc<tools::Tools>,
    pub providers: ProviderStore,
    pub shutdown: process::ShutdownSignals,
    pub log: Log,
    /// Of the secrets that the unit's state may hold unmarked.
    pub fingerprints: Fingerprints,
    /// A unit has this only if a later invocation can go on with its plan.
    pub reads: Option<Arc<UnitReads>>,
}

impl Context {
    /// This is the source itself, which all the places of a fleet share.
    pub fn source(&self) -> &Path {
        self.place_copy
            .as_ref()
            .map_or(&self.tree, |copy| &copy.source)
    }

    /// Makes sure that `tree` is there.
    pub fn open_tree(&self) -> Result<()> {
        self.place_copy.iter().try_for_each(|copy| copy.open())
    }

    /// Nothing may run in `tree` any more, until it is opened again.
    pub fn close_tree(&self) -> Result<()> {
        self.place_copy.iter().try_for_each(|copy| copy.close())
    }
}
