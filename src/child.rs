//! Child processes that do not outlive their job.

use std::{io, process::ExitStatus, time::Duration};

use nix::{
    errno::Errno,
    sys::signal::{SigHandler, Signal, kill, killpg, signal},
    unistd::Pid,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
};

/// Every child carries the job's id in this variable, so that even a daemon can be found.
pub const JOB_MARK: &str = "TFRELAY_JOB";

/// A child in a process group of its own, so that a terminal's Ctrl-C reaches only tfrelay.
/// The whole group is killed on drop.
pub struct Group {
    pub child: Child,
    leader: Pid,
    killed: bool,
}

impl Group {
    pub async fn spawn(command: &mut Command) -> io::Result<Self> {
        command.process_group(0);
        // SAFETY: both are bare system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(|| {
                // A shell's background job ignores SIGINT. A child that inherited that would
                // miss a drain that came before it had set its own handler.
                signal(Signal::SIGINT, SigHandler::SigDfl)?;
                // Some sandboxes forbid it; those end all their processes together anyway.
                #[cfg(target_os = "linux")]
                let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
                Ok(())
            });
        }
        let mut attempts = 0;
        let child = loop {
            match command.spawn() {
                // Another thread's fork may briefly hold a just-written program open:
                // https://github.com/rust-lang/rust/issues/114554
                Err(error)
                    if error.raw_os_error() == Some(Errno::ETXTBSY as i32) && attempts < 50 =>
                {
                    attempts += 1
                }
                Err(error) => {
                    let program = command.as_std().get_program().display();
                    return Err(io::Error::new(
                        error.kind(),
                        format!("cannot start {program}: {error}"),
                    ));
                }
                Ok(child) => break child,
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        };
        let id = child
            .id()
            .ok_or_else(|| io::Error::other("a new child has no process id"))?;
        Ok(Self {
            child,
            leader: Pid::from_raw(id.cast_signed()),
            killed: false,
        })
    }

    /// Signals the leader alone: Terraform loses work if its providers are signalled too.
    pub fn interrupt(&self) {
        let _ = kill(self.leader, Signal::SIGINT);
    }

    pub fn kill(&mut self) {
        // Only once: after that the group's id may be somebody else's.
        if !std::mem::replace(&mut self.killed, true) {
            let _ = killpg(self.leader, Signal::SIGKILL);
        }
    }

    /// Waits for the leader, then ends whatever it left running.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.child.wait().await;
        self.kill();
        status
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Reads a pipe to its end, keeping about `limit` bytes from both ends of it.
pub async fn read_capped(mut pipe: impl AsyncRead + Unpin, kept: &mut Vec<u8>, limit: usize) {
    while pipe.read_buf(kept).await.is_ok_and(|read| read > 0) {
        if kept.len() > limit {
            // Whole words only, so that no secret is cut into something the redactor cannot know.
            let head = kept[..limit / 4]
                .iter()
                .rposition(u8::is_ascii_whitespace)
                .unwrap_or(0);
            let from = kept.len() - limit / 4;
            let tail = kept[from..]
                .iter()
                .position(u8::is_ascii_whitespace)
                .map_or(kept.len(), |at| from + at);
            kept.splice(head..tail, *b"\n[output cut]\n");
        }
    }
}

/// Kills processes that left their group, such as a provisioner's daemon.
pub fn kill_leftovers(job_id: &str) {
    let mark = format!("{JOB_MARK}={job_id}");
    for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(id) = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok())
            && let Ok(environment) = std::fs::read(entry.path().join("environ"))
            && environment
                .split(|byte| *byte == 0)
                .any(|variable| variable == mark.as_bytes())
        {
            let _ = kill(Pid::from_raw(id), Signal::SIGKILL);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::redact::Secrets;

    proptest! {
        #[test]
        fn a_secret_split_between_reads_or_by_the_cap_is_masked(filler in 0usize..200, split in 0usize..900) {
            let output = format!("{}SECRET-VALUE-XYZ{}", "some words ".repeat(filler), " more".repeat(filler));
            let (first, second) = output.as_bytes().split_at(split.min(output.len()));
            let mut kept = Vec::new();
            let reading = read_capped(first.chain(second), &mut kept, 800);
            futures_util::FutureExt::now_or_never(reading).unwrap();
            let secrets = Secrets::default();
            secrets.learn("SECRET-VALUE-XYZ");
            let shown = secrets.mask(&String::from_utf8_lossy(&kept));
            prop_assert!(!shown.contains(char::is_uppercase), "{shown}");
        }
    }
}
