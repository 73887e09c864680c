//! The folders and roles that a job gives its children.

use std::{collections::BTreeMap, path::PathBuf};

use tfrelay_core::unit::plan_roles::PlanRoles;

#[derive(Clone)]
pub struct JobScope {
    pub job_id: String,
    pub tmp: PathBuf,
    /// For the AWS configuration and keys, of which each role has its own.
    pub aws_dir: PathBuf,
    /// In Lambda a home of the job's own, so that no `~/.gitconfig` or cache reaches the next job.
    pub home: Option<PathBuf>,
    pub profiles: BTreeMap<String, String>,
    /// An apply has none.
    pub plan_roles: PlanRoles,
    /// The job may take longer than an assumed role's hour.
    pub may_outlast_keys: bool,
}
