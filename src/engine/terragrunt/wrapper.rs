//! One unit's run of Terragrunt, up to each call of the engine.

use std::{collections::BTreeMap, path::PathBuf};

use tfrelay_core::base::ids::UnitName;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    command, failure,
    mocks::WITHOUT_MOCKS,
    shim::{self, Answer, Call},
    unit_of,
};
use crate::{
    engine::{
        Context,
        environment::{self, Env, sts_relay},
        process::{self, Finished, ShutdownSignals},
        state::Outputs,
        tools::Engine,
    },
    error::{Error, Result},
    request::EngineKind,
};

/// A call of the engine that Terragrunt is waiting on.
pub struct EngineCall {
    pub command: String,
    pub args: Vec<String>,
    pub dir: PathBuf,
    pub env: Env,
    stream: UnixStream,
}

impl EngineCall {
    pub async fn succeed(self) {
        send(
            self.stream,
            &Answer::Succeed {
                stdout: String::new(),
            },
        )
        .await;
    }

    /// Terragrunt matches `on_errors` and its `errors` block to `stderr`.
    pub async fn fail(self, stderr: String) {
        send(self.stream, &Answer::Fail { stderr }).await;
    }
}

async fn send(mut stream: UnixStream, answer: &Answer) {
    // If the shim is gone, Terragrunt's own exit tells why.
    let _ = stream
        .write_all(serde_json::json!(answer).to_string().as_bytes())
        .await;
}

/// Terragrunt at work in one unit.
pub struct Wrapper<'a> {
    cx: &'a Context,
    unit: PathBuf,
    command: String,
    engine: Engine,
    /// What to tell Terragrunt of other units' outputs, in place of reading their state.
    outputs: BTreeMap<UnitName, Outputs>,
    listener: UnixListener,
    running: AbortOnDropHandle<Result<Finished>>,
    _shim: tempfile::TempDir,
}

impl<'a> Wrapper<'a> {
    pub async fn start(
        cx: &'a Context,
        unit: &str,
        args: &[&str],
        outputs: &BTreeMap<UnitName, Outputs>,
        may_use_mocks: bool,
    ) -> Result<Self> {
        let engine = cx.tools.engine(cx.options.engine(), &[]).await?;
        let shim = tempfile::Builder::new().prefix("s").tempdir_in(&cx.tmp)?;
        let (program, socket) = (
            shim.path().join(engine.kind.program()),
            shim.path().join("s"),
        );
        fs_err::os::unix::fs::symlink(std::env::current_exe()?, &program)?;
        let listener = UnixListener::bind(&socket)?;

        let unit = cx.tree.join(unit);
        let mut run = command(cx, &unit).await?;
        // On PATH too, so that a hook's own `terraform` finds the providers.
        let path = format!(
            "{}:{}",
            shim.path().display(),
            environment::get(&cx.env, "PATH").unwrap_or_default()
        );
        run.env("TG_TF_PATH", program)
            .env(shim::SOCKET_VARIABLE, socket)
            .env("PATH", path)
            .args(args);
        if !may_use_mocks {
            run.env(WITHOUT_MOCKS, "true");
        }
        // Terragrunt gets no SIGINT: it waits for Terraform's drain, and then runs its hooks.
        let shutdown = ShutdownSignals {
            kill: cx.shutdown.kill.clone(),
            ..ShutdownSignals::none()
        };
        let running =
            AbortOnDropHandle::new(tokio::spawn(
                async move { process::run(run, &shutdown).await },
            ));
        let command = args
            .iter()
            .skip_while(|arg| **arg != "--")
            .nth(1)
            .copied()
            .unwrap_or_default()
            .to_owned();
        Ok(Self {
            cx,
            unit,
            command,
            engine,
            outputs: outputs.clone(),
            listener,
            running,
            _shim: shim,
        })
    }

    /// The unit's next `init` or main command (Terragrunt spells `apply -destroy` as `destroy`),
    /// or `None` once Terragrunt has succeeded.
    /// `attachments` lets hooks use the relay.
    pub async fn next(&mut self, attachments: Option<String>) -> Result<Option<EngineCall>> {
        loop {
            let mut stream = tokio::select! {
                accepted = self.listener.accept() => accepted?.0,
                finished = &mut self.running => {
                    let finished = finished.map_err(Error::internal)??;
                    if !finished.status.success() {
                        return Err(failure(&finished));
                    }
                    return Ok(None);
                }
            };
            let mut message = Vec::new();
            stream.read_to_end(&mut message).await?;
            let Ok(Call { mut args, dir, env }) = serde_json::from_slice(&message) else {
                continue;
            };
            let mut env: Env = env.into_iter().collect();
            let from_hook = environment::get(&env, "TG_CTX_HOOK_NAME").is_some();
            let owner = unit_of(&dir);
            let command = args.first().cloned().unwrap_or_default();

            if owner == self.unit
                && !from_hook
                && (command == "init"
                    || command == self.command
                    || (command == "destroy" && self.command == "apply"))
            {
                env.remove(&std::ffi::OsString::from(shim::SOCKET_VARIABLE));
                sts_relay::restore_endpoint(&mut env, &self.cx.env);
                environment::set(
                    &mut env,
                    "PATH",
                    environment::get(&self.cx.env, "PATH").unwrap_or_default(),
                );
                return Ok(Some(EngineCall {
                    command,
                    args: args.split_off(1),
                    dir,
                    env,
                    stream,
                }));
            }
            let other = owner
                .strip_prefix(&self.cx.tree)
                .ok()
                .filter(|_| owner != self.unit && !from_hook);
            let other = other.map(|name| name.to_string_lossy().into_owned());
            let print = |stdout: String| Answer::Succeed { stdout };
            let answer = match (
                command.as_str(),
                other.as_deref().and_then(|name| self.outputs.get(name)),
            ) {
                ("-version" | "--version", _) => {
                    let product = if self.engine.kind == EngineKind::Tofu {
                        "OpenTofu"
                    } else {
                        "Terraform"
                    };
                    print(format!("{product} v{}\n", self.engine.version))
                }
                ("init", Some(_)) => print(String::new()),
                ("output", Some(outputs)) => {
                    print(serde_json::to_string(outputs).map_err(Error::internal)?)
                }
                // Of its own accord, Terragrunt may only read.
                (command, _) if !from_hook && !["init", "output"].contains(&command) => {
                    Answer::Fail {
                        stderr: format!("tfrelay does not run `{command}` for Terragrunt"),
                    }
                }
                _ => {
                    if let Some(mirror) = self
                        .cx
                        .settings
                        .provider_mirror
                        .as_ref()
                        .filter(|_| command == "init")
                    {
                        args.push(format!("-plugin-dir={}", mirror.display()));
                    }
                    let relay = attachments
                        .clone()
                        .filter(|_| other.is_none())
                        .map(|value| ("TF_REATTACH_PROVIDERS".to_owned(), value));
                    Answer::Run {
                        program: self.engine.program.clone(),
                        args,
                        env: relay.into_iter().collect(),
                    }
                }
            };
            send(stream, &answer).await;
        }
    }
}
