//! The command-line entry point.

mod approval;
mod args;
mod browse;
mod changed_since;
mod display;
mod fields;
mod follow;
mod git;
mod init;
mod last_run;
mod local;
mod locate;
mod publish;
mod release;
mod remote;
mod show;
mod spelling;
mod tables;
mod terminal;
mod units;

use std::{process::ExitCode, sync::Arc, time::Duration};

use args::{Action, Cli, Global};
use clap::CommandFactory;
use display::Display;
use etcetera::BaseStrategy;
use follow::Watcher;
use serde_json::json;
use terminal::print;

use crate::{
    apply::handed_over_request,
    aws::{Aws, function, s3::Bucket},
    engine::process::ShutdownSignals,
    error::{Code, Result},
    job::{Caller, Job, budget::TimeBudget},
    log::Log,
    outcome::{NONE, Status},
    request::{Command, json_schema},
    settings::Settings,
    store::{Folder, Store},
};

pub fn main() -> ExitCode {
    let cli = match spelling::parse(std::env::args_os()) {
        Ok(cli) => cli,
        // Not clap's exit code 2, which here means changes.
        Err(error) => {
            return if error.print().is_ok() && !error.use_stderr() {
                ExitCode::SUCCESS
            } else {
                ExitCode::FAILURE
            };
        }
    };
    if cli.global.no_color || crate::settings::variable("NO_COLOR").is_some() {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
    let display = Display::new();
    let log = display.log();
    let result = match &cli.action {
        Action::Schema { of } => {
            print(format!("{:#}\n", json_schema(*of)));
            Ok(ExitCode::SUCCESS)
        }
        Action::Render { plan_json, graph } => crate::commands::render_offline(plan_json, graph)
            .map(|size| {
                print(format!("{size}\n"));
                ExitCode::SUCCESS
            }),
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "tfrelay", &mut script);
            print(script);
            Ok(ExitCode::SUCCESS)
        }
        _ => tokio::runtime::Runtime::new()
            .map_err(Into::into)
            .and_then(|runtime| {
                let result = runtime.block_on(run(&cli, &display, log.clone()));
                // A job that ran out of time may have left blocking work behind.
                runtime.shutdown_timeout(Duration::from_millis(200));
                result
            }),
    };
    result.unwrap_or_else(|error| {
        display.clear();
        let error = log.secrets().redact(error);
        terminal::print_error(&error);
        if cli.global.json {
            print(format!(
                "{:#}\n",
                json!({"errorType": error.code, "errorMessage": error.message()})
            ));
        }
        ExitCode::FAILURE
    })
}

async fn run(Cli { action, global }: &Cli, display: &Display, log: Log) -> Result<ExitCode> {
    if let Some(dir) = &global.chdir {
        std::env::set_current_dir(dir).map_err(|error| {
            Code::DirNotFound.error(
                format!("cannot change to {}: {error}", dir.display()),
                "Correct the path.",
            )
        })?;
    }
    // These speak to CodePipeline, which names the store.
    let steered = match action {
        Action::Release(args) => Some(release::release(args, display, &log, global.json).await),
        Action::Approve(args) => Some(approval::answer(args, true, global.json).await),
        Action::Reject(args) => Some(approval::answer(args, false, global.json).await),
        _ => None,
    };
    if let Some(result) = steered {
        return result.map(|()| ExitCode::SUCCESS);
    }
    let caller = if matches!(action, Action::Resume { .. } | Action::ResumePlan { .. }) {
        Caller::Build
    } else {
        Caller::CommandLine
    };
    let mut job = new_job(caller, global, log).await?;
    if let Action::Browse(args) = action {
        match browse::serve(&job, args, global.json).await? {}
    }
    if let Action::ResumePlan { name } = action {
        let job = Arc::new(job);
        let answer = job.execute_handed_over(name.clone()).await?;
        job.log.say(&answer.outcome.summary);
        return Ok(ExitCode::SUCCESS);
    }
    if let Action::Init = action {
        display.clear();
        return init::run(&job, global.json)
            .await
            .map(|()| ExitCode::SUCCESS);
    }
    let (mut request, folder) = fields::request_of(action, global.settings.as_deref())?;
    // A function reads the settings by itself, and its caller need not be allowed to.
    if global.function.is_none() || matches!(action, Action::Units { .. } | Action::Status { .. }) {
        request = job.with_settings(request).await?;
    }
    request.run_id = match (request.run_id.take(), request.command) {
        (None, Some(Command::Apply | Command::Status | Command::Logs | Command::Cancel))
            if request.options.stack.is_none() =>
        {
            Some(last_run::find(&job).await?)
        }
        (None, Some(Command::Comment)) => Some(last_run::find_preview(&job, &request).await?),
        (given, _) => given,
    };
    let run_id = request.run_id.clone().unwrap_or_default();
    match action {
        Action::Show { open, file, .. } => {
            return show::run(
                &job,
                &run_id,
                *open,
                file.as_deref().or(global.json.then_some("summary.json")),
            )
            .await;
        }
        Action::Units {
            mermaid,
            changed_since,
            ..
        } => {
            let since = changed_since.as_deref();
            let (found, forecasts) = units::find(&job, request, folder, since).await?;
            display.clear();
            units::show(&found, forecasts.as_ref(), global.json, *mermaid);
            return Ok(ExitCode::SUCCESS);
        }
        Action::Resume { .. } => {
            let (handed_over, allowed) = handed_over_request(&job, &run_id).await?;
            request = handed_over.to_raw();
            if let Some(limit) = allowed
                .into_iter()
                .chain(global.time_limit.map(|limit| limit.unsigned_abs()))
                .min()
            {
                job.log.say(format!(
                    "this build has {} minutes to apply in",
                    limit.as_secs() / 60
                ));
                job.budget = TimeBudget::limited(ShutdownSignals::default(), limit, None);
            }
        }
        // Beforehand, since one that fails has a report too.
        Action::Preview { .. } => {
            last_run::remember_preview(&job, &run_id, request.commit.clone()).await?
        }
        Action::Apply { .. } if request.digest.is_none() => {
            let summary = job.summary(&run_id).await?;
            // Without a digest there is nothing to ask about, and apply says why.
            if summary.outcome.digest != NONE {
                terminal::confirm(&summary, &job.command_flags)?;
            }
            request.digest = Some(summary.outcome.digest);
        }
        _ => {}
    }

    let (job, command) = (Arc::new(job), request.command()?);
    let watcher = Watcher {
        job: &job,
        function: global.function.as_deref(),
        display,
        run_id: &run_id,
    };
    let show_progress = async {
        match command {
            Command::Apply | Command::Cancel if !run_id.is_empty() => watcher.show_progress().await,
            _ => std::future::pending().await,
        }
    };
    let answer = match (action, &global.function) {
        (Action::Logs { follow: true, .. }, _) => {
            let ending = watcher.follow_log().await?;
            display.clear();
            if global.json {
                print(format!("{}\n", json!(ending)));
            }
            return Ok(ExitCode::SUCCESS);
        }
        // Whoever may read the reports may read the log.
        (Action::Logs { .. }, _) => local::execute(&job, request, folder).await?,
        (Action::Publish(args), _) => {
            let published = publish::publish(&job, args, request).await?;
            display.clear();
            print(if global.json {
                format!("{:#}\n", json!(published))
            } else {
                format!("{published}\n")
            });
            return Ok(ExitCode::SUCCESS);
        }
        (_, function) => {
            let work = async {
                match function {
                    Some(name) => remote::execute(&job, name, request, folder).await,
                    None => local::execute(&job, request, folder).await,
                }
            };
            let answer = tokio::select! {
                answer = work => answer,
                never = show_progress => match never {},
            };
            // Otherwise `status` and `apply` would take the plan before it for the last one.
            if let (Err(_), Command::Plan, Some(failed)) = (&answer, command, job.run_id()) {
                last_run::remember(&job, &failed).await?;
            }
            answer?
        }
    };
    let answer = job.log.secrets().redact(answer);
    let outcome = &answer.outcome;
    if (command == Command::Plan || outcome.status == Status::NeedsApproval)
        && outcome.status != Status::InProgress
    {
        last_run::remember(&job, &outcome.run_id).await?;
    }
    display.clear();
    show::answer(&job, global, &answer).await?;
    Ok(match outcome.status {
        Status::InProgress | Status::NeedsApproval if command != Command::Status => {
            ExitCode::FAILURE
        }
        Status::Planned | Status::Drifted if global.detailed_exitcode => 2.into(),
        Status::Previewed if global.detailed_exitcode && outcome.has_changes => 2.into(),
        _ => ExitCode::SUCCESS,
    })
}

async fn new_job(caller: Caller, global: &Global, log: Log) -> Result<Job> {
    let (settings, aws) = (Settings::from_env()?, Aws::default());
    let in_bucket = |name: &str| Store::Bucket(Bucket::new(&aws, name.trim_end_matches('/')));
    let store = match (global.store.as_deref(), &settings.bucket, &global.function) {
        (Some(place), ..) => place.strip_prefix("s3://").map_or_else(
            || Folder::new(place.as_ref()).map(Store::Folder),
            |name| Ok(in_bucket(name)),
        )?,
        (None, Some(name), _) => in_bucket(name),
        (None, None, Some(name)) => in_bucket(&function::bucket(&aws, name).await?),
        (None, None, None) => {
            let home = etcetera::choose_base_strategy().map_err(|_| {
                Code::InvalidSettings.error(
                    "there is no home folder to keep runs in",
                    "Give --store, or set TFRELAY_BUCKET.",
                )
            })?;
            Store::Folder(Folder::new(&home.data_dir().join("tfrelay"))?)
        }
    };
    let budget = match global.time_limit {
        Some(limit) => TimeBudget::limited(ShutdownSignals::default(), limit.unsigned_abs(), None),
        None => TimeBudget::unlimited(ShutdownSignals::default()),
    };
    let mut job = Job::new(caller, settings, store, aws, log, budget);
    if global.store.is_some() || caller == Caller::Build {
        job.command_flags += &format!(" --store {}", crate::text::quoted(&job.store.location("")));
    }
    // What is printed is an apply or an unlock, and the runner module names its functions so.
    let applying = global.function.as_ref().map(|name| {
        name.strip_suffix("-plan")
            .map_or(name.clone(), |runner| format!("{runner}-apply"))
    });
    job.command_flags
        .extend(applying.map(|name| format!(" --function {name}")));
    Ok(job)
}
