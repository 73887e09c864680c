//! Running a unit's `hooks`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tfrelay_core::{
    apply::RUN_BY_HAND,
    request::{Argv, HookStage, command_line},
    unit::{HookOutput, UnitSpec},
};
use tokio::{io::AsyncReadExt, net::unix::pipe, process::Command};

use super::{
    Context, Root,
    environment::{self, Env},
    missing_programs,
    state::Outputs,
};
use crate::{
    child::{Group, read_capped},
    digest,
    error::{Code, Error, Result},
    files, text,
};

/// In bytes. A hook before the apply is stopped if it prints more, and a later one's output is cut.
const MOST_PRINTED: usize = 1 << 20;
/// A report or an error keeps this much of one hook's output.
const MOST_SHOWN: usize = 32 << 10;
/// It lies in the unit's folder, so that it stays exactly as long as what the hooks have built.
const BUILT_MARK: &str = ".terraform/tfrelay-before-init";

/// The hooks of one stage, in one unit.
struct Stage<'a> {
    cx: &'a Context,
    stage: HookStage,
    dir: PathBuf,
    env: Env,
    /// Each hook gets this file as its standard input.
    input: Option<PathBuf>,
}

/// Runs them once for a tree. So a later plan, an apply and a drift check all see the same build.
pub async fn before_init(cx: &Context, unit: &UnitSpec) -> Result<()> {
    let stage = Stage::new(cx, HookStage::BeforeInit, unit, cx.env.clone());
    let mark = stage.dir.join(BUILT_MARK);
    let built = digest::short(serde_json::json!(stage.hooks()).to_string());
    if stage.hooks().is_empty() || files::read_text(&mark).is_ok_and(|found| found == built) {
        return Ok(());
    }
    stage.run(&mut Vec::new()).await?;
    Ok(files::write_atomic(&mark, built.as_bytes())?)
}

fn is_in_source(program: &str) -> bool {
    program.contains('/') && Path::new(program).is_relative()
}

impl Root<'_> {
    pub async fn after_plan(&self, unit: &UnitSpec, plan_json: &Path) -> Result<Vec<HookOutput>> {
        let mut stage = self.stage(HookStage::AfterPlan, unit);
        let mut outputs = Vec::new();
        let _copy = stage.give("TFRELAY_PLAN_JSON", &fs_err::read(plan_json)?)?;
        stage.run(&mut outputs).await?;
        Ok(outputs)
    }

    /// Returns what they have printed, whether or not one has failed.
    pub async fn after_apply(&self, unit: &UnitSpec, outputs: &Outputs) -> (String, Result<()>) {
        let mut stage = self.stage(HookStage::AfterApply, unit);
        let mut printed = Vec::new();
        let run = async {
            let json = serde_json::to_vec(outputs).map_err(Error::internal)?;
            let _file = stage.give("TFRELAY_OUTPUTS_JSON", &json)?;
            stage.run(&mut printed).await
        };
        let result = run.await;
        let lines = printed
            .iter()
            .map(|it| format!("$ {}\n{}\n", it.command, it.output));
        (lines.collect(), result)
    }

    /// Returns each of these hooks whose program is not installed here, with that program. The apply may run elsewhere,
    /// but it has the same source, so a script that is missing fails the plan.
    pub fn missing_after_apply(
        &self,
        unit: &UnitSpec,
        hooks: &[Argv],
    ) -> Result<BTreeSet<(String, String)>> {
        let stage = self.stage(HookStage::AfterApply, unit);
        let mut missing = BTreeSet::new();
        for argv in hooks {
            let program = &argv[0];
            let is_whole_line = program.contains(' ') && !program.contains('/');
            if is_whole_line || (is_in_source(program) && !stage.dir.join(program).is_file()) {
                return Err(stage.not_found(argv, program));
            }
            let lacking = missing_programs::missing_now(program, &stage.dir, &stage.env);
            missing.extend(lacking.map(|it| ("An after_apply hook".to_owned(), it)));
        }
        Ok(missing)
    }

    /// A hook's own `terraform` finds the providers through the relay.
    fn stage(&self, stage: HookStage, unit: &UnitSpec) -> Stage<'_> {
        let mut env = self.env.clone();
        if let Some(attachments) = self.attachments() {
            environment::set(&mut env, "TF_REATTACH_PROVIDERS", attachments);
        }
        Stage::new(self.cx, stage, unit, env)
    }
}

impl<'a> Stage<'a> {
    fn new(cx: &'a Context, stage: HookStage, unit: &UnitSpec, mut env: Env) -> Self {
        environment::set(&mut env, "TFRELAY_UNIT", unit.name.as_str());
        if let Some(stack) = &cx.options.stack {
            environment::set(&mut env, "TFRELAY_STACK", stack.as_str());
        }
        if let Some(workspace) = &cx.options.workspace {
            environment::set(&mut env, "TF_WORKSPACE", workspace);
        }
        Self {
            cx,
            stage,
            dir: cx.tree.join(unit.folder()),
            env,
            input: None,
        }
    }

    fn hooks(&self) -> &'a [Argv] {
        self.cx.options.hooks_of(self.stage)
    }

    /// The file lies outside the tree, since it holds secrets. It goes when the result is dropped.
    fn give(&mut self, variable: &str, json: &[u8]) -> Result<tempfile::TempPath> {
        let file = tempfile::Builder::new()
            .suffix(".json")
            .tempfile_in(&self.cx.tmp)?
            .into_temp_path();
        fs_err::write(&file, json)?;
        environment::set(&mut self.env, variable, file.as_os_str());
        self.input = Some(file.to_path_buf());
        Ok(file)
    }

    /// Runs them in order, up to the first that fails.
    async fn run(&self, outputs: &mut Vec<HookOutput>) -> Result<()> {
        for argv in self.hooks() {
            let command = command_line(argv);
            self.cx
                .log
                .say(format!("running {} hook: {command}", self.stage));
            let mut printed = Vec::new();
            let result = self.run_one(argv, &mut printed).await;
            let output = self.shown(&printed);
            if !output.is_empty() {
                outputs.push(HookOutput {
                    command: self.cx.log.secrets().mask(&command),
                    output: output.clone(),
                });
            }
            result.map_err(|error| error.noting(Some(output).filter(|it| !it.is_empty())))?;
        }
        Ok(())
    }

    async fn run_one(&self, argv: &[String], printed: &mut Vec<u8>) -> Result<()> {
        let is_after_apply = self.stage == HookStage::AfterApply;
        // Nothing is lost if a hook before the apply is cut off, so it gets no more time than a plan.
        let time_is_up = if is_after_apply {
            &self.cx.shutdown.stop
        } else {
            &self.cx.shutdown.drain
        };
        let (mut group, mut output) = self.start(argv).await?;
        let read = async {
            if is_after_apply {
                read_capped(&mut output, printed, MOST_PRINTED).await;
            } else {
                let mut limited = (&mut output).take(MOST_PRINTED as u64 + 1);
                while limited.read_buf(printed).await.is_ok_and(|read| read > 0) {}
            }
            printed.len() <= MOST_PRINTED
        };
        let mut read = Box::pin(read);
        let mut is_read = false;
        let status = loop {
            tokio::select! {
                status = group.wait() => break status?,
                fits = &mut read, if !is_read => match fits {
                    true => is_read = true,
                    false => return Err(self.too_much_output(argv)),
                },
                () = time_is_up.cancelled() => return Err(self.out_of_time(argv)),
            }
        };
        // A daemon that has left the group may hold the pipe for ever.
        if !is_read && tokio::time::timeout(Duration::from_secs(2), read).await == Ok(false) {
            return Err(self.too_much_output(argv));
        }
        if status.success() {
            return Ok(());
        }
        let fix = "Correct what it names, and plan again.";
        Err(self.failure(Code::HookFailed, argv, &format!("failed ({status})"), fix))
    }

    /// Both of its streams go into one pipe, which keeps their order.
    async fn start(&self, argv: &[String]) -> Result<(Group, pipe::Receiver)> {
        let program = &argv[0];
        if let Some(missing) = missing_programs::missing_now(program, &self.dir, &self.env) {
            return Err(self.not_found(argv, &missing));
        }
        let (reader, writer) = std::io::pipe()?;
        let input = self.input.as_ref().map(std::fs::File::open).transpose()?;
        let mut command = Command::new(match program.contains('/') {
            true => self.dir.join(program),
            false => program.into(),
        });
        command
            .args(&argv[1..])
            .current_dir(&self.dir)
            .env_clear()
            .envs(&self.env)
            .stdin(input.map_or(Stdio::null(), Stdio::from))
            .stdout(writer.try_clone()?)
            .stderr(writer);
        let group = Group::spawn(&mut command).await.map_err(|error| {
            let fix = "Begin a script with a #! line, and save it with LF line endings.";
            self.failure(
                Code::HookFailed,
                argv,
                &format!("did not run: {error}"),
                fix,
            )
        })?;
        Ok((group, pipe::Receiver::from_owned_fd(reader.into())?))
    }

    /// Masking comes before cutting, or half of a secret would be left.
    fn shown(&self, printed: &[u8]) -> String {
        let mut printed = text::decode(printed);
        if printed.len() > MOST_PRINTED {
            printed.truncate(printed.rfind(char::is_whitespace).unwrap_or(0));
        }
        let plain = console::strip_ansi_codes(&printed).replace("\r\n", "\n");
        let masked = self.cx.log.secrets().mask(&plain);
        text::shorten(masked.trim_end(), MOST_SHOWN)
    }

    fn failure(&self, code: Code, argv: &[String], what: &str, fix: &str) -> Error {
        let cause = format!("the {} hook `{}` {what}", self.stage, command_line(argv));
        if self.stage == HookStage::AfterApply && self.cx.may_write_state {
            return Code::HookFailed.error(cause, RUN_BY_HAND);
        }
        code.error(cause, fix)
    }

    fn not_found(&self, argv: &[String], program: &str) -> Error {
        let fix = if program.contains(' ') {
            r#"No shell reads a hook, so give each word as an item of its own, as in ["make", "build"]."#
        } else if is_in_source(program) {
            "Commit it, or correct its path, which is relative to the unit."
        } else {
            "Install it. In Lambda, deploy the container image or add a layer. Write a script of the source as ./NAME."
        };
        let what = format!("starts {program}, which is not there");
        self.failure(Code::ToolNotFound, argv, &what, fix)
    }

    fn too_much_output(&self, argv: &[String]) -> Error {
        let what = format!("printed over {} MiB, and was stopped", MOST_PRINTED >> 20);
        self.failure(Code::HookFailed, argv, &what, "Make it print less.")
    }

    fn out_of_time(&self, argv: &[String]) -> Error {
        let fix = "If it hangs, correct that. Otherwise raise the function's timeout or memory, or build in an earlier stage.";
        let what = "was still running when time ran out, and was stopped";
        self.failure(Code::TimedOut, argv, what, fix)
    }
}
