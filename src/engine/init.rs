//! Making a root module ready: its backend, its modules and its providers.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::json;
use tfrelay_config::syntax::Body;

use super::{
    Root,
    modules::{self, provider_address},
    process,
    version::satisfies,
};
use crate::{
    error::{Code, Error, Result},
    files,
    provider::{
        Package,
        lock_file::{self, LockFile},
        platform,
        relay::Relay,
        store::Placeholders,
    },
    request::{Lockfile, RunOptions, check_backend_setting, entries, items, relative_path},
    settings::ProviderMode,
    text,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setup {
    /// A source: everything is installed.
    Source,
    /// A source that is only validated, with no backend.
    WithoutBackend,
    /// A bundle: only the providers are missing.
    Bundle,
}

/// What `init` was given, and has picked, for a root with no lock file.
#[derive(Default)]
struct Unpinned {
    placeholders: Option<Placeholders>,
    packages: BTreeMap<String, Package>,
}

impl Root<'_> {
    /// With `needs_providers`, the coming commands are sure to need a process of each provider.
    pub(super) async fn prepare(
        &mut self,
        setup: Setup,
        wrapper_args: &[String],
        needs_providers: bool,
    ) -> Result<()> {
        if setup == Setup::Source {
            self.refuse_service_without_token()?;
        }
        let committed = LockFile::read(&self.dir)?;
        self.check_providers_allowed(&committed)?;
        let (mut packages, refusal) = self.find_pinned(&committed).await?;
        self.relay = self.new_relay()?;
        for package in packages.values() {
            self.provide(package, needs_providers).await?;
        }

        self.complete_lock_file(committed.clone(), &packages)?;

        let (mut args, mut lacks_workspace) = (self.init_args(setup, wrapper_args)?, false);
        let mut unpinned = Unpinned::default();
        if setup != Setup::Bundle || packages.len() < committed.pins.len() {
            let is_local = self
                .module
                .backend
                .as_deref()
                .is_none_or(|kind| kind == "local");
            if setup == Setup::Source && self.cx.state_home.is_some() && is_local {
                self.drop_copied_state();
                // An earlier plan of this tree may have pointed the backend at the user's folder.
                args.push("-reconfigure".into());
            }
            let initialised = match committed.pins.is_empty() {
                true => self.init_without_lock_file(&args, &mut unpinned).await,
                false => self.init(&args, &packages, None).await,
            };
            // A mismatch matters only if Terraform needs that provider, and then init fails too.
            lacks_workspace = initialised.map_err(|error| {
                refusal
                    .filter(|_| error.code == Code::InitFailed)
                    .unwrap_or(error)
            })?;
        }

        self.children = modules::read_children(&self.dir, self.engine.kind)?;
        if self.attachments().is_some()
            && let Some(why_no_relay) = self.why_no_relay(&packages)
        {
            self.cx
                .log
                .say(format!("running providers direct: {why_no_relay}"));
            self.relay = None;
            for package in packages.values() {
                self.provide(package, false).await?;
            }
            if setup != Setup::Bundle {
                self.init(&args, &packages, None).await?;
            }
        }
        self.adopt_installed(&committed, &mut packages, unpinned, needs_providers)
            .await?;
        self.set_types([]);

        let mut has_other_backend = setup == Setup::Source && self.move_local_state_home()?;
        let may_be_new = lacks_workspace
            && setup == Setup::Source
            && !self.cx.may_write_state
            && !self.backend().is_local();
        if let Some(workspace) = self.cx.options.workspace.as_ref().filter(|_| may_be_new)
            && !self.has_workspace(workspace).await?
        {
            self.use_empty_state(workspace)?;
            has_other_backend = true;
        }
        if has_other_backend {
            args.retain(|arg| !arg.starts_with("-backend-config"));
            args.push("-reconfigure".into());
            self.init(&args, &packages, None).await?;
        }
        if setup == Setup::Source && self.cx.options.units.is_some() {
            self.link_local_state()
        } else {
            Ok(())
        }
    }

    async fn find_pinned(
        &self,
        committed: &LockFile,
    ) -> Result<(BTreeMap<String, Package>, Option<Error>)> {
        let (mut packages, mut refusal) = (BTreeMap::new(), None);
        for (address, pin) in committed
            .pins
            .iter()
            .filter(|(_, pin)| !pin.hashes.is_empty())
        {
            match self.cx.providers.find(address, pin, self.engine.kind).await {
                Ok(found) => packages.extend(found.map(|package| (address.clone(), package))),
                Err(error) if error.code == Code::ProviderMismatch => refusal = Some(error),
                Err(error) => return Err(error),
            }
        }
        Ok((packages, refusal))
    }

    pub(super) fn new_relay(&self) -> Result<Option<Relay>> {
        if self.cx.settings.providers == ProviderMode::Direct {
            return Ok(None);
        }
        // A few providers change their schema by an environment variable.
        let steering = entries(&self.cx.options.env).filter(|(name, _)| {
            !["TF_VAR_", "AWS_"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
        });
        let variant = json!(steering.collect::<Vec<_>>()).to_string();
        Relay::new(
            &self.dir,
            self.env.clone(),
            &self.cx.tmp,
            self.cx.providers.schemas.clone(),
            &variant,
            self.cx.plan_roles.clone(),
            self.cx.shutdown.stop.clone(),
        )
        .map(Some)
    }

    /// Through the relay if it can be, and otherwise where Terraform looks for it.
    async fn provide(&mut self, package: &Package, needs_providers: bool) -> Result<()> {
        let installed = self.dir.join(".terraform/providers");
        if let Some(relay) = &mut self.relay {
            let served = self
                .cx
                .shutdown
                .drain
                .run_until_cancelled(relay.serve(package, needs_providers))
                .await;
            if served
                .ok_or_else(|| self.out_of_time(&format!("starting {}", package.address)))??
            {
                // Terraform hashes whatever is installed, even a provider that it reattaches to.
                let _ = fs_err::remove_dir_all(installed.join(&package.address));
                return Ok(());
            }
            self.cx.log.say(format!(
                "running {} direct: its schema comes with diagnostics",
                package.address
            ));
        }
        self.has_direct_providers = true;
        package.link_into(&installed)
    }

    fn init_args(&self, setup: Setup, wrapper_args: &[String]) -> Result<Vec<String>> {
        let mut args: Vec<String> = vec!["init".into()];
        args.extend(
            wrapper_args
                .iter()
                .filter(|arg| {
                    !["-upgrade", "-lockfile"]
                        .iter()
                        .any(|flag| arg.starts_with(flag))
                })
                .cloned(),
        );
        args.extend(["-input=false", "-no-color", "-lock=false"].map(String::from));
        for file in items(&self.cx.options.backend_config_files)
            .iter()
            .filter(|_| setup == Setup::Source)
        {
            args.push(format!(
                "-backend-config={}",
                backend_config_file(&self.cx.tree, &self.cx.options, file)?.display()
            ));
        }
        match setup {
            Setup::Source => args.extend(entries(&self.cx.options.backend_config).map(
                |(name, value)| {
                    format!(
                        "-backend-config={name}={}",
                        value
                            .as_str()
                            .map_or_else(|| value.to_string(), str::to_owned)
                    )
                },
            )),
            Setup::WithoutBackend => args.push("-backend=false".into()),
            Setup::Bundle => args.extend(["-backend=false", "-get=false"].map(String::from)),
        }
        args.extend(
            self.with_static_variables(&[], None)
                .into_iter()
                .map(str::to_owned),
        );
        Ok(args)
    }

    async fn init_without_lock_file(
        &self,
        args: &[String],
        unpinned: &mut Unpinned,
    ) -> Result<bool> {
        let (providers, data_dir, none) = (
            &self.cx.providers,
            self.dir.join(".terraform"),
            BTreeMap::new(),
        );
        let Some(placeholders) = providers.placeholders(&data_dir).await? else {
            return self.init(args, &none, None).await;
        };
        let lacks_workspace = self
            .init(args, &none, Some(placeholders.plugin_cache()))
            .await?;
        let mut picked = LockFile::read(&self.dir)?;
        let Some(packages) = providers
            .replace_placeholders(&placeholders, &mut picked, self.engine.kind)
            .await?
        else {
            fs_err::remove_file(self.dir.join(lock_file::NAME))?;
            fs_err::remove_dir_all(data_dir.join("providers"))?;
            return self.init(args, &none, None).await;
        };
        if !packages.is_empty() {
            picked.write(&self.dir)?;
        }
        *unpinned = Unpinned {
            placeholders: Some(placeholders),
            packages,
        };
        Ok(lacks_workspace)
    }

    /// `true` if it succeeded only outside the request's workspace.
    async fn init(
        &self,
        args: &[String],
        packages: &BTreeMap<String, Package>,
        plugin_cache: Option<&Path>,
    ) -> Result<bool> {
        let (view, mut args) = (self.view.path(), args.to_vec());
        if let Some(mirror) = &self.cx.settings.provider_mirror {
            packages
                .values()
                .try_for_each(|package| package.link_into(view))?;
            args.extend(
                [mirror.as_path(), view].map(|dir| format!("-plugin-dir={}", dir.display())),
            );
        }
        let extra_env = plugin_cache.into_iter().flat_map(|cache| {
            [
                ("TF_PLUGIN_CACHE_DIR", cache),
                (
                    "TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE",
                    Path::new("1"),
                ),
            ]
        });
        let run = async |in_workspace: bool| {
            let mut command = self.command(&args);
            command.envs(extra_env.clone());
            self.collect_less_garbage(&mut command);
            if !in_workspace {
                command.env_remove("TF_WORKSPACE");
            }
            process::run(command, &self.cx.shutdown).await
        };
        let mut finished = run(true).await?;
        // Init refuses a workspace that does not exist yet; the first apply creates it.
        let is_refused = !finished.status.success()
            && !finished.interrupted
            && self.cx.options.workspace.is_some();
        if is_refused {
            finished = run(false).await?;
        }
        if finished.status.success() {
            Ok(is_refused)
        } else {
            let error = self.failure(Code::InitFailed, "init", &finished, "");
            Err(Box::pin(self.blaming_damaged_state(error)).await)
        }
    }

    /// Terraform does not check a reattached provider's version, so the relay must be sure of it.
    fn why_no_relay(&self, packages: &BTreeMap<String, Package>) -> Option<String> {
        if self.modules().any(|module| !module.is_understood()) {
            return Some("a module's required providers could not be read".into());
        }
        self.modules()
            .flat_map(|module| &module.provider_constraints)
            .find_map(|(source, constraint)| {
                let package = packages.get(&provider_address(source, self.engine.kind))?;
                let holds = package
                    .version
                    .parse()
                    .ok()
                    .and_then(|version| satisfies(&version, constraint));
                (holds != Some(true)).then(|| {
                    format!(
                        "{} {} may not satisfy {constraint:?}",
                        package.address, package.version
                    )
                })
            })
    }

    /// Checks and keeps the providers that Terraform has just installed, before any of them runs.
    async fn adopt_installed(
        &mut self,
        committed: &LockFile,
        packages: &mut BTreeMap<String, Package>,
        Unpinned {
            placeholders,
            packages: mut replaced,
        }: Unpinned,
        needs_providers: bool,
    ) -> Result<()> {
        let written = LockFile::read(&self.dir)?;
        self.check_providers_allowed(&written)?;
        let pinned = |address: &String| {
            committed
                .pins
                .get(address)
                .filter(|pin| !pin.hashes.is_empty())
        };
        let unpinned: Vec<_> = written
            .pins
            .keys()
            .filter(|address| pinned(address).is_none())
            .collect();
        if self.cx.options.lockfile == Some(Lockfile::Readonly) && !unpinned.is_empty() {
            return Err(Code::LockfileIncomplete.error(
                format!(
                    "lockfile is readonly, and {} does not pin {}",
                    lock_file::NAME,
                    text::list(unpinned, 10)
                ),
                format!(
                    "Run {} and commit the lock file.",
                    lock_file::lock_command(self.engine.kind)
                ),
            ));
        }
        for (address, pin) in &written.pins {
            if !packages.contains_key(address) {
                let installed = self
                    .dir
                    .join(".terraform/providers")
                    .join(address)
                    .join(&pin.version)
                    .join(platform());
                // What Terraform has fetched into the plugin cache would go with it.
                let in_cache = placeholders.as_ref().and_then(|given| {
                    let (cache, real) = (
                        given.plugin_cache().canonicalize().ok()?,
                        installed.canonicalize().ok()?,
                    );
                    real.starts_with(cache).then_some(real)
                });
                let (installed, kind) = (in_cache.unwrap_or(installed), self.engine.kind);
                let package = match replaced.remove(address) {
                    Some(package) => package,
                    None => {
                        self.cx
                            .providers
                            .adopt(address, &installed, pinned(address), pin, kind)
                            .await?
                    }
                };
                self.provide(&package, needs_providers).await?;
                packages.insert(address.clone(), package);
            }
        }
        self.complete_lock_file(written, packages)
    }

    /// Adds this platform's `h1:` of each checked package, as init would. Terraform needs it to accept
    /// an unpacked package, and apply to know the very binary that planned.
    fn complete_lock_file(
        &self,
        mut lock: LockFile,
        packages: &BTreeMap<String, Package>,
    ) -> Result<()> {
        let pins = lock.pins.iter_mut().filter_map(|(address, pin)| {
            Some(pin.hashes.insert(packages.get(address)?.h1.clone()))
        });
        if pins.filter(|added| *added).count() > 0 {
            lock.write(&self.dir)
        } else {
            Ok(())
        }
    }
}

pub fn backend_config_file(tree: &Path, options: &RunOptions, file: &str) -> Result<PathBuf> {
    let dir = options.dir();
    let places = [dir, "."]
        .into_iter()
        .filter_map(|base| relative_path(base, file));
    let path = places
        .map(|inside| tree.join(inside))
        .find(|path| path.is_file())
        .ok_or_else(|| {
            let hint = super::variables::per_unit_hint(options);
            Code::InvalidRequest.error(
                format!("the source has no backend file {file}"),
                format!(
                    "Commit it, or correct backend_config_files, which are relative to {dir}.{hint}"
                ),
            )
        })?;
    let settings = Body::parse_values(&path, &files::read_text(&path)?)
        .unwrap_or_default()
        .attributes;
    settings
        .iter()
        .try_for_each(|setting| check_backend_setting(&format!("{file}: "), &setting.name))?;
    Ok(path)
}
