//! One root module on disk, with its engine and its environment.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use tfrelay_config::module::Module;
use tfrelay_core::terraform::denial;
use tokio::process::Command;

use super::{
    Context,
    backend::Backend,
    environment::{self, Env, git, sts_relay},
    modules,
    new_workspace::NewWorkspace,
    printed::without_snippets,
    process::{self, Finished},
    remote_execution,
    tools::Engine,
    variables::Variables,
};
use crate::{
    error::{Code, Error, Result, disk_full, out_of_time},
    files,
    provider::relay::Relay,
};

pub struct Root<'a> {
    pub cx: &'a Context,
    pub dir: PathBuf,
    pub engine: Engine,
    pub(super) env: Env,
    pub(super) module: Module,
    /// Whether Terragrunt stands around it, and the arguments that it adds to the command.
    pub(super) wrapped: bool,
    pub(super) extra_args: Vec<String>,
    pub(super) variables: Option<Variables>,
    pub(super) relay: Option<Relay>,
    /// Links to providers on local disk, laid out as a mirror.
    pub(super) view: tempfile::TempDir,
    /// Known after `init`.
    pub(super) children: Vec<Module>,
    pub(super) new_workspace: Option<NewWorkspace>,
    /// The last command's errors, as Terraform would have printed them. Terragrunt matches its patterns to them.
    pub(super) printed_errors: parking_lot::Mutex<String>,
    /// Some provider is Terraform's own child, so an interrupt cancels its calls.
    pub has_direct_providers: bool,
}

impl<'a> Root<'a> {
    /// `version` is the engine's exact version, for a plan that was already made.
    pub async fn at(
        cx: &'a Context,
        dir: &Path,
        mut env: Env,
        version: Option<&str>,
    ) -> Result<Self> {
        let kind = cx.options.engine();
        if !modules::has_terraform_files(dir, kind) {
            // Terraform would plan to destroy everything in the state.
            return Err(Code::NoTerraformFiles.error(
                format!("{} has no Terraform files", dir.strip_prefix(&cx.tree).unwrap_or(dir).display()),
                "Point dir, or the unit's source, at a root module. To destroy a stack, plan it with destroy.",
            ));
        }
        let module = modules::read(dir, kind)?;
        environment::learn_credentials(&env, cx.log.secrets());
        let wanted: Vec<String> = match version {
            Some(exact) => vec![exact.to_owned()],
            None => modules::engine_constraints(&module, dir, &cx.tree, kind),
        };
        let engine = cx.tools.engine(kind, &wanted).await?;
        if let Some(workspace) = &cx.options.workspace {
            environment::set(&mut env, "TF_WORKSPACE", workspace);
        }
        let (dir, extra_args, children) = (dir.to_owned(), Vec::new(), Vec::new());
        Ok(Self {
            cx,
            dir,
            engine,
            env,
            module,
            wrapped: false,
            extra_args,
            variables: None,
            relay: None,
            view: tempfile::tempdir_in(&cx.tmp)?,
            children,
            new_workspace: None,
            printed_errors: Default::default(),
            has_direct_providers: false,
        })
    }

    pub fn backend(&self) -> Backend {
        match &self.new_workspace {
            Some(new) => new.backend.clone(),
            None => Backend::read(&self.dir, environment::get(&self.env, "TF_WORKSPACE")),
        }
    }

    pub(super) fn modules(&self) -> impl Iterator<Item = &Module> {
        self.children.iter().chain([&self.module])
    }

    pub fn declared_outputs(&self) -> Vec<String> {
        self.module.declarations.outputs.keys().cloned().collect()
    }

    pub(super) fn attachments(&self) -> Option<String> {
        self.relay.as_ref()?.attachments()
    }

    pub(super) fn command<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Command {
        let mut command = Command::new(&self.engine.program);
        command
            .args(args)
            .current_dir(&self.dir)
            .env_clear()
            .envs(&self.env)
            .envs(sts_relay::variable(&self.env));
        command.envs(
            self.attachments()
                .map(|attachments| ("TF_REATTACH_PROVIDERS", attachments)),
        );
        command
    }

    /// Runs a command that is safe to interrupt, and returns what it printed.
    pub(super) async fn output(&self, args: &[&str], code: Code) -> Result<Vec<u8>> {
        self.output_under(&self.cx.shutdown, args, code).await
    }

    pub(super) async fn output_under(
        &self,
        shutdown: &process::ShutdownSignals,
        args: &[&str],
        code: Code,
    ) -> Result<Vec<u8>> {
        self.stdout_of(args[0], self.command(args), shutdown, code)
            .await
    }

    /// `name` is the subcommand, for the error.
    pub(super) async fn stdout_of(
        &self,
        name: &str,
        command: tokio::process::Command,
        shutdown: &process::ShutdownSignals,
        code: Code,
    ) -> Result<Vec<u8>> {
        let finished = process::run(command, shutdown).await?;
        if finished.status.success() {
            Ok(finished.stdout)
        } else {
            Err(self.failure(code, name, &finished, ""))
        }
    }

    /// Explains a failed command in Terraform's own words: the `diagnostics` that it gave as JSON, and what it printed.
    pub fn failure(
        &self,
        code: Code,
        command: &str,
        finished: &Finished,
        diagnostics: &str,
    ) -> Error {
        let what = format!("{} {command}", self.engine.kind.program());
        if finished.interrupted {
            return self.out_of_time(&what);
        }
        self.printed_errors.lock().push_str(&finished.stderr);
        let (providers_said, crashed) = self
            .relay
            .as_ref()
            .map(Relay::stderr_and_crashed)
            .filter(|(_, crashed)| *crashed)
            .unwrap_or_default();
        let printed = without_snippets(&console::strip_ansi_codes(&finished.stderr));
        let stderr = diagnostics.to_owned() + &printed + &providers_said;
        if files::free_bytes(&self.dir) < 1 << 20 {
            return disk_full(format!("{what} failed:\n{}", stderr.trim()));
        }
        let code = if !crashed || code == Code::ApplyFailed {
            code
        } else {
            Code::ProviderFailed
        };
        code.error(
            format!("{what} failed ({}):\n{}", finished.status, stderr.trim()),
            self.hint(code, &stderr),
        )
    }

    /// A provider that hangs may have said why.
    pub(super) fn out_of_time(&self, what: &str) -> Error {
        let mut error = out_of_time(what);
        error
            .cause
            .extend(self.relay.iter().map(|relay| relay.stderr_and_crashed().0));
        error
    }

    fn hint(&self, code: Code, stderr: &str) -> String {
        let flat = stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        let lock_command = crate::provider::lock_file::lock_command(self.engine.kind);
        match code {
            _ if flat.contains("shared config profile") => PROFILE_HINT.into(),
            _ if self.cx.is_deployed && !self.cx.may_write_state && let Some(hint) = denial::hint(&flat) => hint,
            Code::PlanFailed if flat.contains("out of memory") => "Give it more memory, or split the root.".into(),
            Code::PlanFailed if flat.contains("custom parallelism") => remote_execution::HINT.into(),
            Code::PlanFailed if flat.contains("Unable to find remote state") => {
                "Apply the root that writes that state first, or cover both roots with `units`.".into()
            }
            Code::InitFailed if flat.contains("state migration") => {
                "The source holds a local state, and has a backend. Run `terraform init -migrate-state`, or delete that file if it is old.".into()
            }
            Code::InitFailed if flat.contains("checksums") => {
                format!("The provider does not match the lock file. Run {lock_command} and commit it.")
            }
            Code::InitFailed => git::hint(&flat)
                .unwrap_or_else(|| "Correct the backend, module or provider that it names, and plan again.".into()),
            Code::ApplyFailed => {
                "What finished is in the state. Correct the cause, then plan again: this plan is not started twice."
                    .into()
            }
            Code::ProviderFailed => crate::provider::FAILURE_HINT.into(),
            _ => "Correct what it names, and try again.".into(),
        }
    }
}

pub const PROFILE_HINT: &str = "The configuration names an AWS profile, and there is none here. Map it to a role with the runner's `profiles` input, or remove `profile` and give role_arn in the request.";
