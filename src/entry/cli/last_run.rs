//! The last run from the current folder, for a command that names none.

use serde::{Deserialize, Serialize};
use tfrelay_core::base::ids::RunId;

use crate::{
    digest,
    error::{Code, Result},
    files,
    job::Job,
    request::RawRequest,
    store::{Folder, Store, layout},
};

#[derive(Serialize, Deserialize)]
struct LastRun {
    run_id: RunId,
    /// Of a preview.
    #[serde(skip_serializing_if = "Option::is_none")]
    commit: Option<String>,
}

fn key() -> Result<String> {
    Ok(layout::last_run(&digest::short(
        std::env::current_dir()?.as_os_str().as_encoded_bytes(),
    )))
}

/// CI jobs for different pull requests share a bucket and a folder's path, so a comment goes by this machine alone.
fn on_this_machine(job: &Job) -> Result<Store> {
    files::private_dir(&job.settings.work_dir)?;
    Ok(Store::Folder(Folder::new(
        &job.settings.work_dir.join("previews"),
    )?))
}

pub async fn remember(job: &Job, run_id: &RunId) -> Result<()> {
    // Only a convenience, and a reviewer's role may not write it.
    let _ = job
        .store
        .write(
            &key()?,
            &LastRun {
                run_id: run_id.to_owned(),
                commit: None,
            },
        )
        .await;
    Ok(())
}

pub async fn remember_preview(job: &Job, run_id: &RunId, commit: Option<String>) -> Result<()> {
    on_this_machine(job)?
        .write(
            &key()?,
            &LastRun {
                run_id: run_id.to_owned(),
                commit,
            },
        )
        .await?;
    remember(job, run_id).await
}

pub async fn find(job: &Job) -> Result<RunId> {
    job.store
        .read::<LastRun>(&key()?)
        .await?
        .map(|found| found.run_id)
        .ok_or_else(|| {
            Code::RunNotFound.error(
                "nothing has been planned from this folder",
                "Run `tfrelay plan` first, or give a run id.",
            )
        })
}

pub async fn find_preview(job: &Job, comment: &RawRequest) -> Result<RunId> {
    let missing = |cause: String| {
        Code::RunNotFound.error(cause, "Run `tfrelay preview` first, or give a run id.")
    };
    let found = on_this_machine(job)?.read(&key()?).await?;
    let LastRun { run_id, commit } =
        found.ok_or_else(|| missing("nothing has been previewed from this folder".into()))?;
    match commit.zip(comment.commit.as_ref()) {
        Some((previewed, asked)) if !previewed.starts_with(&asked.trim().to_lowercase()) => {
            Err(missing(format!(
                "the last preview from this folder is of {previewed}, and not of {asked}"
            )))
        }
        _ => Ok(run_id),
    }
}
