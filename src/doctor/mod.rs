//! The checks of a deployment.

pub mod account;
pub mod machine;
pub mod store;

use crate::{error::Result, job::Job, request::Command};

/// A check's name, and what it found.
pub type Check = (String, Result<String>);

fn comments(job: &Job) -> bool {
    job.settings
        .allow
        .iter()
        .any(|command| matches!(command, Command::Comment | Command::PreviewPullRequest))
}
