//! Terragrunt: its graph of units, and one unit's run up to each call of the engine.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde::Deserialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    process::Command,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Context, config,
    environment::{self, Env},
    git,
    process::{self, Brakes, Finished},
    root::{PROFILE_HINT, out_of_time},
    shim::{self, Answer, Call},
    state::Outputs,
    tools::Engine,
};
use crate::{
    error::{Code, Error, Result},
    files,
    request::{EngineKind, relative_path},
};

const CONFIG: &str = "terragrunt.hcl";

pub fn holds_units(dir: &Path, engine: EngineKind) -> bool {
    dir.join(CONFIG).is_file()
        || (!config::has_terraform_files(dir, engine)
            && files::under(dir).is_ok_and(|files| files.iter().any(|file| file.ends_with(CONFIG))))
}

/// The unit that a working folder belongs to.
pub fn unit_of(dir: &Path) -> &Path {
    dir.ancestors().find(|dir| dir.ends_with(".terragrunt-cache")).and_then(Path::parent).unwrap_or(dir)
}

/// Each unit under `dir` with the units that it depends on, as paths from the top of the source.
pub async fn discover(cx: &Context) -> Result<BTreeMap<String, BTreeSet<String>>> {
    #[derive(Deserialize)]
    struct Found {
        #[serde(rename = "type")]
        kind: String,
        path: String,
        #[serde(default)]
        dependencies: Vec<String>,
        #[serde(default)]
        include: BTreeMap<String, String>,
        #[serde(default)]
        exclude: serde_json::Value,
    }
    let dir = cx.request.dir();
    let find = async |only: &str, flags: &[&str]| {
        let mut find = command(cx, &cx.tree.join(dir)).await?;
        find.args(["find", "--json"]).args(flags).args((!only.is_empty()).then(|| format!("--filter=./{only}")));
        let finished = process::run(find, &cx.brakes).await?;
        serde_json::from_slice::<Vec<Found>>(&finished.stdout)
            .ok()
            .filter(|_| finished.status.success())
            .ok_or_else(|| failure(&finished))
    };
    let details = ["--dependencies", "--include", "--exclude"];
    let (all, mut found) = tokio::try_join!(find("", &[]), find("", &details))?;
    // Terragrunt leaves out the units of a cycle and their dependents, and still succeeds. Asked
    // about each alone, it gives the edges from which the cycle can be named.
    let listed: BTreeSet<_> = found.iter().map(|unit| unit.path.clone()).collect();
    for unit in all.iter().filter(|unit| !listed.contains(&unit.path)) {
        let alone = find(&unit.path, &details).await?.into_iter().find(|other| other.path == unit.path);
        found.push(alone.ok_or_else(|| dependency_cycle([&unit.path].into()))?);
    }

    let from_top = |path: &str| match Path::new(path).strip_prefix(&cx.tree) {
        Ok(inside) => relative_path(".", &inside.to_string_lossy()),
        Err(_) => relative_path(dir, path),
    };
    let included: BTreeSet<_> =
        found.iter().flat_map(|unit| unit.include.values()).filter_map(|file| from_top(file)).collect();
    let mut units = BTreeMap::new();
    for unit in &found {
        let Some(name) = from_top(&unit.path) else { continue };
        if unit.kind != "unit" {
            return Err(Code::TerragruntFailed.error(
                format!("{name} is a terragrunt.stack.hcl, whose units do not exist until they are generated"),
                "Run `terragrunt stack generate`, commit the units, and point dir at them.",
            ));
        }
        let mut excluded_from = unit.exclude["actions"].as_array().into_iter().flatten();
        let excluded = unit.exclude["if"] == true
            && excluded_from
                .any(|action| ["all", "all_except_output", "plan", "apply"].iter().any(|name| action == name));
        // A file that others include is a root, whatever its name.
        if !excluded && !relative_path(&name, CONFIG).is_some_and(|file| included.contains(&file)) {
            units.insert(name, unit.dependencies.iter().filter_map(|path| from_top(path)).collect());
        }
    }
    Ok(units)
}

pub fn dependency_cycle<T: AsRef<str>>(members: BTreeSet<T>) -> Error {
    Code::DependencyCycle.error(
        format!("these units depend on each other: {}", crate::text::list(members, 50)),
        "Remove one of the dependencies between them.",
    )
}

async fn command(cx: &Context, dir: &Path) -> Result<Command> {
    // `get_repo_root()` asks git, and a source zip has no repository.
    let repository = cx.tree.join(".git");
    if !repository.join("HEAD").exists() {
        ["objects", "refs"].iter().try_for_each(|part| fs_err::create_dir_all(repository.join(part)))?;
        fs_err::write(repository.join("HEAD"), "ref: refs/heads/main\n")?;
    }
    let mut command = Command::new(cx.tools.terragrunt().await?);
    command.current_dir(dir).env_clear().envs(&cx.env).env_remove("TG_DOWNLOAD_DIR").env_remove("TG_PROVIDER_CACHE");
    let switches = [
        "TG_NON_INTERACTIVE",
        "TG_NO_COLOR",
        "TG_TF_FORWARD_STDOUT",
        "TG_NO_AUTO_PROVIDER_CACHE_DIR",
        "TG_NO_AUTO_APPROVE",
        "TG_NO_TIPS",
    ];
    command.envs(switches.map(|name| (name, "true"))).env("TG_LOG_LEVEL", "error").env("TG_LOG_FORMAT", "bare");
    Ok(command)
}

fn failure(finished: &Finished) -> Error {
    if finished.interrupted {
        return out_of_time("terragrunt");
    }
    let words = finished.stderr.trim();
    let hint = words.contains("shared config profile").then(|| PROFILE_HINT.to_owned()).or_else(|| git::hint(words));
    Code::TerragruntFailed.error(
        format!("terragrunt failed ({}):\n{words}", finished.status),
        hint.unwrap_or_else(|| "Correct the Terragrunt configuration or the hook that it names.".into()),
    )
}

/// A call of the engine that Terragrunt is waiting on.
pub struct Handover {
    pub command: String,
    pub args: Vec<String>,
    pub dir: PathBuf,
    pub env: Env,
    stream: UnixStream,
}

impl Handover {
    pub async fn finish(self, success: bool) {
        send(self.stream, &Answer::Exit { code: u8::from(!success), stdout: String::new() }).await;
    }
}

async fn send(mut stream: UnixStream, answer: &Answer) {
    // If the shim is gone, Terragrunt's own exit tells why.
    let _ = stream.write_all(serde_json::json!(answer).to_string().as_bytes()).await;
}

/// Terragrunt at work in one unit.
pub struct Wrapper<'a> {
    cx: &'a Context,
    unit: PathBuf,
    command: String,
    /// Terragrunt's stdout, once it has ended.
    pub printed: Vec<u8>,
    engine: Engine,
    /// What to tell Terragrunt of other units' outputs, in place of reading their state.
    outputs: &'a BTreeMap<String, Outputs>,
    listener: UnixListener,
    running: AbortOnDropHandle<Result<Finished>>,
    _shim: tempfile::TempDir,
}

impl<'a> Wrapper<'a> {
    pub async fn start(
        cx: &'a Context,
        unit: &str,
        args: &[&str],
        outputs: &'a BTreeMap<String, Outputs>,
    ) -> Result<Self> {
        let engine = cx.tools.engine(cx.request.engine(), &[]).await?;
        let shim = tempfile::Builder::new().prefix("s").tempdir_in(&cx.tmp)?;
        let (program, socket) = (shim.path().join(engine.kind.program()), shim.path().join("s"));
        fs_err::os::unix::fs::symlink(std::env::current_exe()?, &program)?;
        let listener = UnixListener::bind(&socket)?;

        let unit = cx.tree.join(unit);
        let mut run = command(cx, &unit).await?;
        // On PATH too, so that a hook's own `terraform` finds the providers.
        let path = format!("{}:{}", shim.path().display(), environment::get(&cx.env, "PATH").unwrap_or_default());
        run.env("TG_TF_PATH", program).env(shim::SOCKET_VARIABLE, socket).env("PATH", path).args(args);
        // Terragrunt gets no SIGINT: it waits for Terraform's drain, and then runs its hooks.
        let brakes = Brakes { kill: cx.brakes.kill.clone(), ..Brakes::none() };
        let running = AbortOnDropHandle::new(tokio::spawn(async move { process::run(run, &brakes).await }));
        let command = args.iter().skip_while(|arg| **arg != "--").nth(1).copied().unwrap_or_default().to_owned();
        Ok(Self { cx, unit, command, printed: Vec::new(), engine, outputs, listener, running, _shim: shim })
    }

    /// The unit's next `init` or main command (Terragrunt spells `apply -destroy` as `destroy`),
    /// or `None` once Terragrunt has succeeded.
    /// `attachments` lets hooks use the relay.
    pub async fn next(&mut self, attachments: Option<String>) -> Result<Option<Handover>> {
        loop {
            let mut stream = tokio::select! {
                accepted = self.listener.accept() => accepted?.0,
                finished = &mut self.running => {
                    let finished = finished.map_err(Error::internal)??;
                    if !finished.status.success() {
                        return Err(failure(&finished));
                    }
                    self.printed = finished.stdout;
                    return Ok(None);
                }
            };
            let mut message = Vec::new();
            stream.read_to_end(&mut message).await?;
            let Ok(Call { mut args, dir, env }) = serde_json::from_slice(&message) else { continue };
            let mut env: Env = env.into_iter().collect();
            let from_hook = environment::get(&env, "TG_CTX_HOOK_NAME").is_some();
            let owner = unit_of(&dir);
            let command = args.first().cloned().unwrap_or_default();

            if owner == self.unit
                && !from_hook
                && (command == "init" || command == self.command || (command == "destroy" && self.command == "apply"))
            {
                env.remove(&std::ffi::OsString::from(shim::SOCKET_VARIABLE));
                environment::set(&mut env, "PATH", environment::get(&self.cx.env, "PATH").unwrap_or_default());
                return Ok(Some(Handover { command, args: args.split_off(1), dir, env, stream }));
            }
            let other = owner.strip_prefix(&self.cx.tree).ok().filter(|_| owner != self.unit && !from_hook);
            let other = other.map(|name| name.to_string_lossy().into_owned());
            let print = |stdout: String| Answer::Exit { code: 0, stdout };
            let answer = match (command.as_str(), other.as_ref().and_then(|name| self.outputs.get(name))) {
                ("-version" | "--version", _) => {
                    let product = if self.engine.kind == EngineKind::Tofu { "OpenTofu" } else { "Terraform" };
                    print(format!("{product} v{}\n", self.engine.version))
                }
                ("init", Some(_)) => print(String::new()),
                ("output", Some(outputs)) => print(serde_json::to_string(outputs).map_err(Error::internal)?),
                // Of its own accord, Terragrunt may only read.
                (command, _) if !from_hook && !["init", "output"].contains(&command) => {
                    Answer::Exit { code: 1, stdout: String::new() }
                }
                _ => {
                    if let Some(mirror) = self.cx.settings.provider_mirror.as_ref().filter(|_| command == "init") {
                        args.push(format!("-plugin-dir={}", mirror.display()));
                    }
                    let relay = attachments
                        .clone()
                        .filter(|_| other.is_none())
                        .map(|value| ("TF_REATTACH_PROVIDERS".to_owned(), value));
                    Answer::Run { program: self.engine.program.clone(), args, env: relay.into_iter().collect() }
                }
            };
            send(stream, &answer).await;
        }
    }
}
