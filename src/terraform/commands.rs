//! The commands that tfrelay runs in a prepared root module.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{
    Root,
    events::{Diagnostic, Event},
    process::{self, Finished, ShutdownSignals},
    state::State,
};
use crate::{
    error::{Code, Result},
    request::{Request, items},
};

pub struct Planned {
    pub text: String,
    pub json: Vec<u8>,
    /// The dependency graph, in DOT. Empty when nothing changes.
    pub graph: String,
    /// The state that the plan starts from.
    pub state: State,
}

fn plan_args(request: &Request, out: &Path) -> Vec<String> {
    // No lock: the plan role cannot write state, and the stale-plan check protects apply.
    let mut args = ["-input=false", "-no-color", "-lock=false", "-detailed-exitcode"].map(String::from).to_vec();
    args.push(format!("-out={}", out.display()));
    args.extend(items(&request.targets).iter().map(|address| format!("-target={address}")));
    args.extend(items(&request.replace).iter().map(|address| format!("-replace={address}")));
    args.extend(request.destroys().then(|| "-destroy".into()));
    args
}

impl Root<'_> {
    /// Tells the relay the types in use: those of the configuration, and `others`.
    pub fn set_types(&self, others: impl IntoIterator<Item = String>) {
        if let Some(relay) = &self.relay {
            relay.set_types(Some(self.identifiers.iter().cloned().chain(others).collect()));
        }
    }

    fn variable_args(&self) -> &[String] {
        self.variables.as_ref().map_or(&[], |variables| &variables.args)
    }

    /// OpenTofu evaluates variables whenever it reads the backend or encrypts.
    fn with_static_variables<'s>(&'s self, args: &[&'s str], operand: Option<&'s str>) -> Vec<&'s str> {
        let is_tofu = self.engine.kind == crate::request::EngineKind::Tofu;
        let variables = self.variable_args().iter().filter(|_| is_tofu).map(String::as_str);
        args.iter().copied().chain(variables).chain(operand).collect()
    }

    /// `request` may differ from the job's in `replace`, when part of it has been applied.
    pub async fn plan(&self, request: &Request, out: &Path) -> Result<Planned> {
        let args =
            [&["plan".to_owned()], &self.extra_args[..], self.variable_args(), &plan_args(request, out)].concat();
        let plan = || process::run(self.command(&args), &self.cx.shutdown);
        // Types that only the state holds are learnt while the plan starts up.
        self.relay.iter().for_each(|relay| relay.set_types(None));
        let pull = async {
            let state = self.pull_state(&self.cx.shutdown).await;
            self.set_types(state.iter().flat_map(|state| state.types.clone()));
            state
        };
        // The first reader of a new workspace creates it, under a lock.
        let (state, finished) =
            if request.workspace.is_some() { (pull.await, plan().await) } else { tokio::join!(pull, plan()) };
        let finished = finished?;
        let has_changes = match finished.status.code() {
            Some(code @ (0 | 2)) => code == 2,
            // A failed plan still writes a plan file, so only the exit code tells.
            _ => {
                let missing = self
                    .variables
                    .as_ref()
                    .and_then(|variables| variables.missing_error())
                    .filter(|_| !finished.interrupted);
                return Err(missing.unwrap_or_else(|| self.failure(Code::PlanFailed, "plan", &finished)));
            }
        };
        let graph = async {
            // Not `-plan=`: that graph has a node for each instance, and takes minutes for thousands.
            if has_changes {
                self.output(&self.with_static_variables(&["graph", "-type=plan"], None), Code::PlanFailed).await
            } else {
                Ok(Vec::new())
            }
        };
        let (json, graph) = tokio::try_join!(self.show(out), graph)?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Planned { text: text(&finished.stdout), json, graph: text(&graph), state: state? })
    }

    pub async fn show(&self, plan: &Path) -> Result<Vec<u8>> {
        self.output(&self.with_static_variables(&["show", "-json"], Some(&plan.to_string_lossy())), Code::PlanFailed)
            .await
    }

    pub async fn provider_schemas(&self) -> Result<Vec<u8>> {
        self.output(&self.with_static_variables(&["providers", "schema", "-json"], None), Code::PlanFailed).await
    }

    pub async fn pull_state(&self, shutdown: &ShutdownSignals) -> Result<State> {
        let json = self
            .output_under(
                shutdown,
                &self.with_static_variables(&["state", "pull", "-no-color"], None),
                Code::InitFailed,
            )
            .await?;
        State::parse(&json, self.cx.log.secrets())
    }

    /// Applies the saved plan. Error diagnostics come back in `stderr`.
    pub async fn apply(&self, plan: &Path, mut on_event: impl FnMut(Event)) -> Result<Finished> {
        let mut command = self.command(["apply", "-json", "-input=false"]);
        command.args(
            self.extra_args
                .iter()
                .filter(|arg| ["-parallelism=", "-lock-timeout="].iter().any(|flag| arg.starts_with(flag))),
        );
        // The plan file holds every other variable.
        if self.module.variables.values().any(|variable| variable.ephemeral)
            || self.engine.kind == crate::request::EngineKind::Tofu
        {
            command.args(self.variable_args());
        }
        command.arg(plan);
        // One that came with the source is not this apply's.
        let _ = fs_err::remove_file(self.unsaved_state());
        let mut errors = Vec::new();
        let on_line = |line: Vec<u8>| {
            // Not every line is a message: Terraform prints its state when it can save it nowhere.
            if let Ok(event) = serde_json::from_str::<Event>(&String::from_utf8_lossy(&line)) {
                errors.extend(event.error().map(|diagnostic| format!("Error: {diagnostic}\n")));
                on_event(event);
            }
        };
        let finished = process::run_by_line(command, &self.cx.shutdown, on_line).await?;
        Ok(Finished { stderr: errors.concat() + &finished.stderr, ..finished })
    }

    /// Where `apply` leaves a state that the backend has refused.
    pub fn unsaved_state(&self) -> PathBuf {
        self.dir.join("errored.tfstate")
    }

    pub async fn push_state(&self, file: &Path, take_lock: bool) -> Result<()> {
        let args = ["state", "push", "-no-color", if take_lock { "-lock=true" } else { "-lock=false" }];
        self.output_under(
            &ShutdownSignals::none(),
            &self.with_static_variables(&args, Some(&file.to_string_lossy())),
            Code::StateNotSaved,
        )
        .await
        .map(drop)
    }

    pub async fn force_unlock(&self, lock_id: &str) -> Result<()> {
        let args = self.with_static_variables(&["force-unlock", "-no-color", "-force"], Some(lock_id));
        self.output_under(&ShutdownSignals::none(), &args, Code::StateLocked).await.map(drop)
    }

    /// The errors that `validate` finds.
    pub async fn validate(&self) -> Result<Vec<Diagnostic>> {
        #[derive(Deserialize)]
        struct Verdict {
            diagnostics: Vec<Diagnostic>,
        }
        let finished = process::run(self.command(["validate", "-json"]), &self.cx.shutdown).await?;
        let verdict: Verdict = serde_json::from_slice(&finished.stdout)
            .map_err(|_| self.failure(Code::ValidationFailed, "validate", &finished))?;
        Ok(verdict.diagnostics.into_iter().filter(Diagnostic::is_error).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_is_one_argument() {
        let request =
            Request::parse(r#"{"command":"plan","targets":"a.b[\"x; rm y\"]","replace":["c.d"],"destroy":true}"#)
                .unwrap();
        let expected = [
            "-input=false",
            "-no-color",
            "-lock=false",
            "-detailed-exitcode",
            "-out=/p",
            r#"-target=a.b["x; rm y"]"#,
            "-replace=c.d",
            "-destroy",
        ];
        assert_eq!(plan_args(&request, Path::new("/p")), expected);
    }
}
