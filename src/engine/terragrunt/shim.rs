//! What Terragrunt runs in Terraform's place: this binary under the engine's name. It hands each
//! call to the tfrelay that started Terragrunt, which runs Terraform as its own child.

use std::{
    ffi::OsString,
    io::{self, Write},
    os::unix::{net::UnixStream, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use serde::{Deserialize, Serialize};

pub const SOCKET_VARIABLE: &str = "TFRELAY_SHIM";

#[derive(Serialize, Deserialize)]
pub struct Call {
    pub args: Vec<String>,
    pub dir: PathBuf,
    pub env: Vec<(OsString, OsString)>,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Succeed {
        stdout: String,
    },
    Fail {
        stderr: String,
    },
    /// Become the real engine.
    Run {
        program: PathBuf,
        args: Vec<String>,
        env: Vec<(String, String)>,
    },
}

pub fn run_if_called() -> Option<ExitCode> {
    let socket = std::env::var_os(SOCKET_VARIABLE)?;
    let name = std::env::args_os().next()?;
    Path::new(&name)
        .file_name()
        .filter(|name| *name == "terraform" || *name == "tofu")?;
    Some(hand_over(Path::new(&socket)).unwrap_or_else(|error| {
        eprintln!("tfrelay could not take over this command: {error}");
        ExitCode::FAILURE
    }))
}

fn hand_over(socket: &Path) -> io::Result<ExitCode> {
    let args = std::env::args_os()
        .skip(1)
        .map(|arg| arg.to_string_lossy().into_owned())
        .collect();
    let call = Call {
        args,
        dir: std::env::current_dir()?,
        env: std::env::vars_os().collect(),
    };
    let mut stream = UnixStream::connect(socket)?;
    stream.write_all(&serde_json::to_vec(&call)?)?;
    stream.shutdown(std::net::Shutdown::Write)?;
    match serde_json::from_reader(io::BufReader::new(stream))? {
        Answer::Succeed { stdout } => io::stdout()
            .write_all(stdout.as_bytes())
            .map(|()| ExitCode::SUCCESS),
        Answer::Fail { stderr } => io::stderr()
            .write_all(stderr.as_bytes())
            .map(|()| ExitCode::FAILURE),
        Answer::Run { program, args, env } => {
            Err(Command::new(program).args(args).envs(env).exec())
        }
    }
}
