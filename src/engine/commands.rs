//! The commands that tfrelay runs in a prepared root module.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{
    Root,
    diagnostics::{Diagnostic, Messages},
    events::Event,
    lock::Lock,
    process::{self, Finished, ShutdownSignals},
    state::State,
};
use crate::{
    error::{Code, Result},
    job::capacity::memory_megabytes,
    request::EngineKind,
};

impl Root<'_> {
    /// Tells the relay the types in use: those of the configuration, and `others`.
    pub fn set_types(&self, others: impl IntoIterator<Item = String>) {
        if let Some(relay) = &self.relay {
            relay.set_types(Some(
                self.modules()
                    .flat_map(|module| module.identifiers.iter().map(str::to_owned))
                    .chain(others)
                    .collect(),
            ));
        }
    }

    pub(super) fn variable_args(&self) -> &[String] {
        self.variables
            .as_ref()
            .map_or(&[], |variables| &variables.args)
    }

    pub(super) fn has_const_variables(&self) -> bool {
        self.module
            .variables
            .values()
            .any(|variable| variable.is_const)
    }

    /// OpenTofu evaluates variables whenever it reads the backend or a module's source, and Terraform its `const` ones.
    pub(super) fn with_static_variables<'s>(
        &'s self,
        args: &[&'s str],
        operand: Option<&'s str>,
    ) -> Vec<&'s str> {
        let reads_no_module = matches!(args.first(), Some(&("workspace" | "force-unlock")));
        let needs_them = self.engine.kind == EngineKind::Tofu
            || (self.has_const_variables() && !reads_no_module);
        let variables = self
            .variable_args()
            .iter()
            .filter(|_| needs_them)
            .map(String::as_str);
        args.iter()
            .copied()
            .chain(variables)
            .chain(operand)
            .collect()
    }

    pub async fn show(&self, plan: &Path) -> Result<Vec<u8>> {
        self.show_as("-json", plan).await
    }

    pub(super) async fn show_as(&self, flag: &str, plan: &Path) -> Result<Vec<u8>> {
        const SMALL: u64 = 256 << 10;
        let mut show = self
            .command(self.with_static_variables(&["show", flag], Some(&plan.to_string_lossy())));
        if !self.has_direct_providers && plan.metadata().is_ok_and(|file| file.len() < SMALL) {
            self.collect_less_garbage(&mut show);
        }
        self.stdout_of("show", show, &self.cx.shutdown, Code::PlanFailed)
            .await
    }

    /// For a command that needs little memory. Go would otherwise spend a quarter of its time collecting.
    pub(super) fn collect_less_garbage(&self, command: &mut tokio::process::Command) {
        command.env(
            "GOGC",
            super::environment::get(&self.env, "GOGC").unwrap_or("400"),
        );
    }

    /// The same for a command that may need much memory. Go collects as often as it must to stay within half of it.
    pub(super) fn collect_less_garbage_while_small(&self, command: &mut tokio::process::Command) {
        let is_limited = super::environment::get(&self.env, "GOMEMLIMIT").is_some();
        if let Some(megabytes) = memory_megabytes().filter(|_| !is_limited) {
            self.collect_less_garbage(command);
            command.env("GOMEMLIMIT", format!("{}MiB", megabytes / 2));
        }
    }

    pub async fn provider_schemas(&self) -> Result<Vec<u8>> {
        self.output(
            &self.with_static_variables(&["providers", "schema", "-json"], None),
            Code::PlanFailed,
        )
        .await
    }

    pub async fn pull_state(&self, shutdown: &ShutdownSignals) -> Result<State> {
        let json = self
            .output_under(
                shutdown,
                &self.with_static_variables(&["state", "pull", "-no-color"], None),
                Code::InitFailed,
            )
            .await;
        let json = match json {
            Ok(json) => json,
            Err(error) => return Err(Box::pin(self.blaming_damaged_state(error)).await),
        };
        let state = State::parse(&json, self.cx.log.secrets())?;
        self.cx
            .fingerprints
            .learn_from(&state, self.cx.log.secrets());
        Ok(state)
    }

    pub async fn apply(
        &self,
        plan: &Path,
        on_event: impl FnMut(&Event),
    ) -> Result<(Finished, Messages)> {
        let mut command = self.command(["apply", "-json", "-input=false"]);
        command.args(self.extra_args.iter().filter(|arg| {
            ["-parallelism=", "-lock-timeout="]
                .iter()
                .any(|flag| arg.starts_with(flag))
        }));
        command.args(
            self.cx
                .options
                .parallelism
                .map(|most| format!("-parallelism={most}")),
        );
        command.args(
            self.cx
                .options
                .lock_timeout()
                .map(|timeout| format!("-lock-timeout={}ms", timeout.as_millis())),
        );
        // The plan file holds every other variable.
        let may_be_ephemeral = self
            .module
            .variables
            .values()
            .any(|variable| variable.ephemeral)
            || (!self.module.is_understood() && self.module.identifiers.contains("ephemeral"));
        if may_be_ephemeral || self.engine.kind == EngineKind::Tofu {
            command.args(self.variable_args());
        }
        command.arg(plan);
        // One that came with the source is not this apply's.
        let _ = fs_err::remove_file(self.unsaved_state());
        self.run_with_events(command, on_event).await
    }

    /// For a command that was given `-json`.
    pub(super) async fn run_with_events(
        &self,
        command: tokio::process::Command,
        mut on_event: impl FnMut(&Event),
    ) -> Result<(Finished, Messages)> {
        let mut messages = Messages::default();
        let on_line = |line: Vec<u8>| {
            if let Some(event) = Event::parse(&String::from_utf8_lossy(&line)) {
                on_event(&event);
                messages.note(event);
            }
        };
        let finished = process::run_by_line(command, &self.cx.shutdown, on_line).await?;
        *self.printed_errors.lock() = messages.errors().map(Diagnostic::as_printed).collect();
        Ok((finished, messages))
    }

    /// Where `apply` leaves a state that the backend has refused.
    pub fn unsaved_state(&self) -> PathBuf {
        self.dir.join("errored.tfstate")
    }

    pub async fn push_state(&self, file: &Path, take_lock: bool) -> Result<()> {
        let args = [
            "state",
            "push",
            "-no-color",
            if take_lock {
                "-lock=true"
            } else {
                "-lock=false"
            },
        ];
        self.output_under(
            &ShutdownSignals::none(),
            &self.with_static_variables(&args, Some(&file.to_string_lossy())),
            Code::StateNotSaved,
        )
        .await
        .map(drop)
    }

    pub async fn force_unlock(&self, lock_id: &str) -> Result<()> {
        let args =
            self.with_static_variables(&["force-unlock", "-no-color", "-force"], Some(lock_id));
        match self
            .output_under(&ShutdownSignals::none(), &args, Code::StateLocked)
            .await
        {
            // Where a backend locks twice and only one lock is left, Terraform frees that and fails.
            Err(error) if !matches!(self.lock_reader().await.read().await, Lock::Free) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// The errors that `validate` finds.
    pub async fn validate(&self) -> Result<Vec<Diagnostic>> {
        #[derive(Deserialize)]
        struct Verdict {
            diagnostics: Vec<Diagnostic>,
        }
        let finished = process::run(
            self.command(self.with_static_variables(&["validate", "-json"], None)),
            &self.cx.shutdown,
        )
        .await?;
        let verdict: Verdict = serde_json::from_slice(&finished.stdout)
            .map_err(|_| self.failure(Code::ValidationFailed, "validate", &finished, ""))?;
        Ok(verdict
            .diagnostics
            .into_iter()
            .filter(Diagnostic::is_error)
            .collect())
    }
}
