//! Whether the programs start, and have room.

use std::process::Stdio;

use super::Check;
use crate::{
    engine::environment,
    error::{Code, Result},
    files,
    job::{Job, JobContext, capacity},
    request::{Command, EngineKind, RunOptions},
};

const LEAST_MEMORY_MB: usize = 1024;
/// What is left of a 2 GB disk after its file system. The AWS provider takes about half.
const LEAST_DISK_MB: u64 = 1800;
/// Cached providers make way by themselves, so little need be free.
const LEAST_FREE_MB: u64 = 100;

pub async fn checks(job: &Job, options: &RunOptions) -> Vec<Check> {
    let mut checks = vec![
        ("engine".into(), engine(job, options.engine).await),
        ("memory".into(), memory()),
    ];
    match JobContext::new(job, Command::Doctor) {
        Ok(context) => checks.extend([
            ("disk".into(), disk(job)),
            ("git".into(), git(&context).await),
        ]),
        Err(error) => checks.push(("disk".into(), Err(error))),
    }
    checks
}

async fn engine(job: &Job, wanted: Option<EngineKind>) -> Result<String> {
    let tools = job.tools();
    let engine = match tools.engine(wanted.unwrap_or_default(), &[]).await {
        Err(error) if wanted.is_none() => {
            tools.engine(EngineKind::Tofu, &[]).await.map_err(|_| error)
        }
        found => found,
    }?;
    // One from the store has not been started yet.
    succeed(
        tokio::process::Command::new(&engine.program)
            .arg("version")
            .env("CHECKPOINT_DISABLE", "1"),
    )
    .await?;
    Ok(format!(
        "{} {} starts",
        engine.kind.program(),
        engine.version
    ))
}

/// Each part that fetching a module needs. None of these reaches a network.
async fn git(context: &JobContext<'_>) -> Result<String> {
    let (env, ..) = environment::build(
        &RunOptions::default(),
        &context.scope(),
        &context.job.aws,
        &context.job.log,
    )
    .await?;
    let git = |args: &[&str]| {
        let mut command = tokio::process::Command::new("git");
        command
            .env_clear()
            .envs(&env)
            .current_dir(context.scratch.tmp())
            .args(args)
            .stdin(Stdio::null());
        command
    };
    let version = succeed(&mut git(&["--version"])).await?;
    succeed(&mut git(&["init", "--quiet"])).await?;
    succeed(&mut git(&["submodule", "update"])).await?;
    let question = context.scratch.path("question");
    fs_err::write(&question, "capabilities\n\n")?;
    let mut over_https = git(&["remote-https", "origin", "https://localhost/"]);
    succeed(over_https.stdin(fs_err::File::open(question)?.into_file())).await?;
    Ok(format!(
        "{} starts, with HTTPS and submodules",
        version.trim()
    ))
}

async fn succeed(command: &mut tokio::process::Command) -> Result<String> {
    let words = [command.as_std().get_program()]
        .into_iter()
        .chain(command.as_std().get_args());
    let line = words
        .map(|word| word.to_string_lossy())
        .collect::<Vec<_>>()
        .join(" ");
    let why = match command.kill_on_drop(true).output().await {
        Ok(output) if output.status.success() => {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        Ok(output) => format!(
            "{}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        ),
        Err(error) => error.to_string(),
    };
    Err(Code::ToolNotFound.error(
        format!("`{line}` failed: {why}"),
        "Deploy the package that `make package` builds for this processor, or put the program on PATH.",
    ))
}

fn memory() -> Result<String> {
    match capacity::memory_megabytes() {
        Some(size) if size < LEAST_MEMORY_MB => Err(Code::InvalidSettings.error(
            format!(
                "there are {size} MB, and Terraform with the AWS provider needs {LEAST_MEMORY_MB}"
            ),
            "Raise the function's memory.",
        )),
        Some(size) => Ok(format!("{size} MB")),
        None => Ok("not checked, since this system does not tell it".into()),
    }
}

fn disk(job: &Job) -> Result<String> {
    let (free, total) = files::free_and_total_bytes(&job.settings.work_dir)?;
    let (free, total) = (free >> 20, total >> 20);
    let found = format!(
        "{free} of {total} MB are free at {}",
        job.settings.work_dir.display()
    );
    if total < LEAST_DISK_MB || free < LEAST_FREE_MB {
        return Err(Code::DiskFull.error(
            format!("{found}, and the AWS provider needs a disk of 2 GB"),
            "Raise the function's ephemeral storage, or point TFRELAY_WORK_DIR at a larger disk.",
        ));
    }
    Ok(found)
}
