//! Running a request in this process.

use std::{path::PathBuf, sync::Arc};

use tokio::signal::unix::{SignalKind, signal};

use crate::{
    error::Result,
    job::{Delivery, Job},
    outcome::Status,
    report::answer::Answer,
    request::{Command, RawRequest},
};

pub async fn execute(
    job: &Arc<Job>,
    request: RawRequest,
    folder: Option<PathBuf>,
) -> Result<Answer> {
    shut_down_on_signals(job)?;
    loop {
        let answer = job
            .execute(request.clone(), Delivery::from_folder(folder.clone()))
            .await?;
        if answer.outcome.status != Status::InProgress || request.command == Some(Command::Status) {
            return Ok(answer);
        }
        if job.budget.is_draining() {
            return Ok(Answer {
                details: vec!["Repeat the command to go on.".into()],
                ..answer
            });
        }
        job.log.say(&answer.outcome.summary);
    }
}

/// Each Ctrl-C sends the next shutdown signal.
fn shut_down_on_signals(job: &Job) -> Result<()> {
    let (shutdown, log) = (job.budget.shutdown.clone(), job.log.clone());
    let (mut interrupt, mut terminate, mut hangup) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    );
    tokio::spawn(async move {
        for (step, words) in [
            (
                shutdown.drain,
                "draining: what is in flight finishes, and nothing new starts. Ctrl-C again cancels it.",
            ),
            (
                shutdown.stop,
                "cancelling what is in flight. Ctrl-C again kills Terraform, which may lose state.",
            ),
            (shutdown.kill, "killing Terraform"),
        ] {
            tokio::select! { _ = interrupt.recv() => {} _ = terminate.recv() => {} _ = hangup.recv() => {} }
            log.say(words);
            step.cancel();
        }
        interrupt.recv().await;
        std::process::exit(1);
    });
    Ok(())
}
