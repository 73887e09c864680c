//! Running a request in a deployed function.

use crate::{
    aws::function,
    commands::{Answer, Job, source::Source},
    digest,
    error::{Code, Result},
    outcome::Status,
    request::{Command, Request},
    store::{Body, Store, layout},
};
use std::path::PathBuf;

pub async fn execute(job: &Job, name: &str, mut request: Request, folder: Option<PathBuf>) -> Result<Answer> {
    if matches!(job.store, Store::Folder(_)) {
        return Err(
            Code::InvalidRequest.error("--function needs the function's own store, not a folder", "Leave --store out.")
        );
    }
    if let Some(folder) = folder {
        job.log.say(format!("uploading {}", folder.display()));
        let zip = tempfile::NamedTempFile::new()?;
        Source::Folder(folder).fetch(job, zip.path()).await?;
        let key = layout::uploaded_source(&digest::of_file_off_thread(zip.path()).await?);
        job.store.put(&key, Body::File(zip.path())).await?;
        request.source = Some(job.store.location(&key));
    }
    job.log.say(format!("invoking {name}; it goes on even if you leave"));
    loop {
        let answer = function::invoke(&job.aws, name, &request.to_json().into(), &job.log).await?;
        if answer.outcome.status != Status::InProgress || request.command == Some(Command::Status) {
            return Ok(answer);
        }
        job.log.say(&answer.outcome.summary);
    }
}
