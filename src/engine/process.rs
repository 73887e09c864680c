//! Running a command to its end, and the three ways of ending it early.

use std::{
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};
use tokio_util::sync::CancellationToken;

use crate::{
    child::{Group, read_capped},
    error::{Error, Result},
};

const STDERR_KEPT: usize = 4 << 20;

/// Applied in this order, by the time budget or by Ctrl-C.
#[derive(Clone, Default)]
pub struct ShutdownSignals {
    /// One SIGINT: nothing new starts.
    pub drain: CancellationToken,
    /// Providers hear `Stop`, and cancel their calls.
    pub stop: CancellationToken,
    pub kill: CancellationToken,
}

impl ShutdownSignals {
    /// For the short commands that tidy up after a drain.
    pub fn none() -> Self {
        Self::default()
    }
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub interrupted: bool,
}

pub async fn run(command: Command, shutdown: &ShutdownSignals) -> Result<Finished> {
    let mut stdout = Vec::new();
    let keep = |line: Vec<u8>| {
        if stdout.is_empty() {
            stdout = line
        } else {
            stdout.extend(line)
        }
    };
    let finished = run_by_line(command, shutdown, keep).await?;
    Ok(Finished { stdout, ..finished })
}

/// Hands over each whole line of stdout as it comes.
pub async fn run_by_line(
    mut command: Command,
    shutdown: &ShutdownSignals,
    mut on_line: impl FnMut(Vec<u8>),
) -> Result<Finished> {
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut group = Group::spawn(&mut command).await?;
    let pipes = group.child.stdout.take().zip(group.child.stderr.take());
    let (stdout, stderr) = pipes.ok_or_else(|| Error::internal("a child has no pipes"))?;

    let (mut errors, mut interrupted) = (Vec::new(), false);
    let ended = CancellationToken::new();
    let read = async {
        let mut stdout = BufReader::with_capacity(1 << 16, stdout);
        let lines = async {
            let mut line = Vec::new();
            while stdout
                .read_until(b'\n', &mut line)
                .await
                .is_ok_and(|read| read > 0)
            {
                on_line(std::mem::take(&mut line));
            }
        };
        tokio::select! {
            biased;
            _ = async { tokio::join!(lines, read_capped(stderr, &mut errors, STDERR_KEPT)) } => {}
            // A daemon that left the group may hold the pipes for ever.
            () = async { ended.cancelled().await; tokio::time::sleep(Duration::from_secs(2)).await } => {}
        }
    };
    let wait = async {
        let _ended = ended.drop_guard_ref();
        loop {
            tokio::select! {
                status = group.wait() => return status,
                // Exactly once: a second SIGINT loses the resource in flight.
                () = shutdown.drain.cancelled(), if !interrupted => {
                    interrupted = true;
                    group.interrupt();
                }
                () = shutdown.kill.cancelled() => {
                    interrupted = true;
                    group.kill();
                    return group.wait().await;
                }
            }
        }
    };
    let (status, ()) = tokio::join!(wait, read);
    Ok(Finished {
        status: status?,
        stdout: Vec::new(),
        stderr: String::from_utf8_lossy(&errors).into_owned(),
        interrupted,
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use nix::sys::signal::{SigHandler, Signal, signal};

    use super::*;

    #[tokio::test]
    async fn a_drain_ends_a_child_that_would_inherit_an_ignored_sigint() {
        let mut command = Command::new("sleep");
        command.arg("20");
        // SAFETY: `signal` is safe between fork and exec.
        unsafe {
            command.pre_exec(|| Ok(signal(Signal::SIGINT, SigHandler::SigIgn).map(drop)?));
        }
        let shutdown = ShutdownSignals::default();
        shutdown.drain.cancel();
        let finished = run(command, &shutdown).await.unwrap();
        assert_eq!(
            (finished.status.signal(), finished.interrupted),
            (Some(Signal::SIGINT as i32), true)
        );
    }
}
