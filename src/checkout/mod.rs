//! A source or a bundle, unpacked at its fixed path and ready for Terraform.

pub mod policies;
pub mod remote_states;
pub mod source;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use remote_states::RemoteStates;
use source::Source;
use tfrelay_core::{
    base::warning::{Warning, WarningCode},
    run::manifest::{self, Manifest},
    stored,
    unit::{
        HookOutput, HookOutputs, PlanKind, PlannedUnit, Tool, UnitSpec, identity::AwsIdentity,
        placeholders, plan_roles::PlanRoles,
    },
};

use crate::{
    aws::{Aws, roles},
    change::{
        Plan,
        preflight::facts::{self, Facts},
    },
    digest,
    discover::{self, flattened_links},
    engine::{
        Context, PlaceCopy,
        environment::{self, CredentialTasks, Env, JobScope},
        secret_files::SecretFiles,
        terragrunt::{self, UsedFeatures},
    },
    error::{Code, Result},
    files, fleet,
    job::{Caller, Delivery, JobContext, work_dir::LockedDir},
    request::{Command, RunOptions, SecretFile, SourceRequest, StackFile, UnitTables},
    store::{
        layout::FunctionKind,
        pack::{Contents, pack},
        unpack::{Origin, read_entry, unpack},
    },
    task::blocking,
    text,
};

/// Beside a unit's plan: the secrets in it, which its JSON may not mark.
pub const MASKS_FILE: &str = "masks.json";

/// An environment for Terraform, and the AWS identity in it.
type Credentials = (Env, Aws, Arc<CredentialTasks>);

/// The run's folder, locked for this job, with what Terraform needs to run in it.
///
/// It is made from a source for a plan, or from a bundle for an apply. [`Self::context_of`] gives each unit its own
/// options and credentials, and [`Self::unit_file`] says where the unit's plan lies. The folder goes when this is dropped.
pub struct Checkout {
    pub cx: Context,
    pub tables: UnitTables,
    pub folder: LockedDir,
    /// Of the request as it was given, and so the same if the source cannot be read.
    pub label: Option<String>,
    /// About the source and the surroundings, and no one unit.
    pub warnings: Vec<Warning>,
    pub remote_states: RemoteStates,
    /// Held while a dependency's outputs are read, since that runs `init` in its folder.
    pub reading_outputs: tokio::sync::Mutex<()>,
    /// This is held while a plan reads a dependency's outputs and saves them, so that it reads them only once.
    pub saving_outputs: tokio::sync::Mutex<()>,
    /// By the tree.
    used_features: RefCell<BTreeMap<PathBuf, UsedFeatures>>,
    terragrunt_secret_files: tokio::sync::OnceCell<Vec<SecretFile>>,
    scope: JobScope,
    own_aws: Aws,
    /// Units that have the same role, `env` and `secrets` share them.
    credentials: RefCell<BTreeMap<String, Rc<tokio::sync::OnceCell<Credentials>>>>,
}

impl Checkout {
    /// Leaves the source's zip at `source.zip` in the scratch folder.
    pub async fn from_source(
        context: &JobContext<'_>,
        request: &SourceRequest,
        delivery: &Delivery,
    ) -> Result<Self> {
        let source = Source::required(context.job, request, delivery)?;
        let (zip, tree) = (
            context.scratch.path("source.zip"),
            context.scratch.path("src"),
        );
        source.fetch(context.job, &zip).await?;
        unpack_off_thread(&zip, &tree, Origin::Source).await?;
        let state_home = if let Source::Folder(home) = source {
            Some(home)
        } else {
            None
        };
        let (top, is_work_tree) = (
            tree.clone(),
            state_home
                .as_ref()
                .is_some_and(|home| home.join(".git").exists()),
        );
        let mut warnings = blocking(move || flattened_links::restore(&top, is_work_tree)).await?;

        let stack_file = tree.join(StackFile::NAME);
        let stack_file = if stack_file.is_file() {
            StackFile::parse(&fs_err::read(stack_file)?)?
        } else {
            StackFile::default()
        };
        let (mut options, mut tables) = stack_file.complete(&request.options)?;
        if context.command == Command::Validate {
            options = without_state(options);
            leave_out_placeholders(&mut options, &mut tables);
        }
        let has_nothing = || {
            discover::tool_of_dir(&tree, &options)
                .is_err_and(|it| it.code == Code::NoTerraformFiles)
        };
        let has_roots_below = || discover::has_roots_below(&tree, &options) == Ok(true);
        if context.lists_units && options.units.is_none() && (has_nothing() || has_roots_below()) {
            context
                .job
                .log
                .say("listing every unit below the folder; to plan them, give --units '**'");
            options.units = Some(vec!["**".into()]);
        }
        let (tool, dir) = (
            discover::tool_of_dir(&tree, &options)?,
            tree.join(options.dir()),
        );
        flattened_links::refuse_broken(&dir)?;
        if options.workspace.is_none()
            && !options.picks_units()
            && context.command != Command::Validate
        {
            // As `terraform workspace select` left it. A folder's copy has no `.terraform`.
            let original = state_home
                .as_ref()
                .map_or(dir.clone(), |home| home.join(options.dir()));
            let selected =
                files::read_text(&original.join(".terraform/environment")).unwrap_or_default();
            options.workspace = Some(selected.trim().to_owned())
                .filter(|name| !["", "default"].contains(&name.as_str()));
            options = options.normalised()?;
        }
        if !context.lists_units && context.command != Command::Validate {
            environment::refuse_ignored_inputs(&options)?;
        }
        warnings.extend(remove_working_files(&tree, &dir)?);

        let folder = LockedDir::take(
            context.job,
            &LockedDir::path_for(&context.job.settings.work_dir, &options),
        )
        .await?;
        fs_err::rename(&tree, folder.path.join("src"))?;
        let mut checkout = Self::new(context, folder, options, tables, state_home).await?;
        checkout.warnings.extend(warnings);
        checkout.warnings.extend(delivery.warning.clone());
        checkout.label = request.options.label();
        if tool == Tool::Terragrunt {
            if context.lists_units && checkout.used_features(&checkout.cx, tool)?.run_cmd {
                context.job.log.say("Terragrunt reads this tree to list it, and that runs each run_cmd in it, as you");
            }
            terragrunt::prepare_tree(&checkout.cx).await?;
        }
        Ok(checkout)
    }

    /// `request` is the manifest's, with what this job may change about it.
    pub async fn from_bundle(
        context: &JobContext<'_>,
        bundle: &Path,
        manifest: &Manifest,
        options: RunOptions,
    ) -> Result<Self> {
        manifest
            .masked
            .iter()
            .for_each(|masked| context.job.log.secrets().restore(masked));
        let state_home = manifest
            .state_home
            .clone()
            .filter(|_| context.job.caller == Caller::CommandLine);
        Self::from_packed(
            context,
            bundle,
            &manifest.path,
            options,
            manifest.unit_tables.clone(),
            state_home,
        )
        .await
    }

    /// A run's folder as [`Self::pack_with`] left it, at the path that it had.
    pub async fn from_packed(
        context: &JobContext<'_>,
        zip: &Path,
        path: &Path,
        options: RunOptions,
        tables: UnitTables,
        state_home: Option<PathBuf>,
    ) -> Result<Self> {
        let folder = LockedDir::take(context.job, path).await?;
        unpack_off_thread(zip, &folder.path, Origin::Bundle).await?;
        Self::new(context, folder, options, tables, state_home).await
    }

    async fn new(
        context: &JobContext<'_>,
        folder: LockedDir,
        options: RunOptions,
        tables: UnitTables,
        state_home: Option<PathBuf>,
    ) -> Result<Self> {
        let job = context.job;
        let mut scope = context.scope();
        if !context.lists_units {
            scope.profiles = job.roles_of(&job.settings.profiles).await?;
        }
        if !context.lists_units && context.function_kind() != FunctionKind::Apply {
            scope.plan_roles = PlanRoles::new(job.roles_of(&job.settings.plan_roles).await?)?;
        }
        let offline = context.lists_units.then(|| RunOptions {
            role_arn: None,
            secrets: None,
            ..options.clone()
        });
        let (env, aws, tasks) = environment::build(
            offline.as_ref().unwrap_or(&options),
            &scope,
            &job.aws,
            &job.log,
        )
        .await?;
        let fetches_files = !context.lists_units && context.command != Command::Validate;
        let secret_files = SecretFiles::new(
            fetches_files.then(|| job.aws.clone()),
            job.log.secrets().clone(),
        );
        let cx = Context {
            secret_files: Arc::new(secret_files),
            settings: job.settings.clone(),
            profiles: scope.profiles.clone(),
            plan_roles: scope.plan_roles.clone(),
            options,
            // Children report their folder with links resolved.
            tree: fs_err::canonicalize(folder.path.join("src"))?,
            place_copy: None,
            state_home,
            may_write_state: context.command == Command::Apply,
            only_validates: context.command == Command::Validate,
            is_deployed: job.caller != Caller::CommandLine,
            tmp: context.scratch.tmp(),
            env,
            aws,
            _credential_tasks: Arc::new(tasks),
            private_files: context.private_files(),
            tools: context.caches.tools.clone(),
            providers: context.caches.providers.clone(),
            shutdown: job.budget.shutdown.clone(),
            log: job.log.clone(),
            fingerprints: Default::default(),
            reads: None,
        };
        let warnings = Vec::from_iter(environment::ignored_settings(&cx));
        warnings
            .iter()
            .for_each(|warning| job.log.say(&warning.message));
        Ok(Self {
            cx,
            tables,
            folder,
            label: None,
            warnings,
            remote_states: RemoteStates::default(),
            reading_outputs: Default::default(),
            saving_outputs: Default::default(),
            used_features: RefCell::default(),
            terragrunt_secret_files: Default::default(),
            scope,
            own_aws: job.aws.clone(),
            credentials: RefCell::default(),
        })
    }

    /// The job's, with the unit's own settings and role.
    pub async fn context_of(&self, unit: &UnitSpec) -> Result<Context> {
        let options = unit.options(&self.cx.options)?;
        let options = if self.cx.only_validates {
            without_state(options)
        } else {
            options
        };
        let source = unit
            .last_applied
            .as_ref()
            .map_or(Ok(self.cx.tree.clone()), |last| {
                self.source_in(&last.folder)
            })?;
        let place_copy = unit
            .place
            .as_ref()
            .map(|_| Arc::new(PlaceCopy::new(source.clone(), &unit.name)));
        let tree = place_copy.as_ref().map_or(source, |copy| copy.tree());
        let (env, aws, _credential_tasks) = self.credentials_of(unit, &options).await?;
        let fingerprints = unit.fingerprints.clone();
        let cx = Context {
            options,
            tree,
            place_copy,
            fingerprints,
            env,
            aws,
            _credential_tasks,
            ..self.cx.clone()
        };
        self.place_secret_files(unit, &cx).await?;
        Ok(cx)
    }

    async fn place_secret_files(&self, unit: &UnitSpec, cx: &Context) -> Result<()> {
        for file in cx.options.secret_files_in(unit.folder()) {
            cx.open_tree()?;
            cx.secret_files.place(&cx.tree, &file?).await?;
        }
        if unit.tool == Tool::Terragrunt {
            let of_tree = async || discover::secret_files_of_terragrunt(&self.cx, &self.tables);
            for file in self
                .terragrunt_secret_files
                .get_or_try_init(of_tree)
                .await?
            {
                cx.open_tree()?;
                // If another unit's file is missing, that unit's own plan says why.
                let _ = cx.secret_files.place(&cx.tree, file).await;
            }
        }
        Ok(())
    }

    async fn credentials_of(&self, unit: &UnitSpec, options: &RunOptions) -> Result<Credentials> {
        let key_of = |it: &RunOptions| {
            digest::short(serde_json::json!([it.role_arn, it.env, it.secrets]).to_string())
        };
        let key = key_of(options);
        if let Some(place) = unit.place_in_aws() {
            // A fleet has too many to keep, and its last wave may start after the first keys have expired.
            let credentials = self
                .new_credentials(options, &digest::short(unit.name.as_str()))
                .await?;
            match &options.role_arn {
                Some(role) => place.check_account(role)?,
                None => place.check_account(&roles::principal(&credentials.1).await?)?,
            }
            return Ok(credentials);
        }
        if key == key_of(&self.cx.options) {
            return Ok((
                self.cx.env.clone(),
                self.cx.aws.clone(),
                self.cx._credential_tasks.clone(),
            ));
        }
        let shared = self
            .credentials
            .borrow_mut()
            .entry(key.clone())
            .or_default()
            .clone();
        shared
            .get_or_try_init(|| self.new_credentials(options, &key))
            .await
            .cloned()
    }

    async fn new_credentials(&self, options: &RunOptions, name: &str) -> Result<Credentials> {
        let scope = JobScope {
            aws_dir: self.scope.tmp.join(name),
            ..self.scope.clone()
        };
        fs_err::create_dir_all(&scope.aws_dir)?;
        let (env, aws, tasks) =
            environment::build(options, &scope, &self.own_aws, &self.cx.log).await?;
        Ok((env, aws, Arc::new(tasks)))
    }

    /// Fails unless every one of these places can be reached in its own account.
    pub async fn check_roles<'a>(&self, units: impl Iterator<Item = &'a UnitSpec>) -> Result<()> {
        let mut role_arns = BTreeSet::new();
        for unit in units {
            let Some(place) = unit.place_in_aws() else {
                continue;
            };
            let role = unit.role_in(&self.cx.options)?;
            let principal = match &role {
                Some(role) => role.clone(),
                None => roles::principal(&self.cx.aws).await?,
            };
            place
                .check_account(&principal)
                .map_err(|error| unit.named_in(error))?;
            role_arns.extend(role);
        }
        fleet::check_roles(&self.own_aws, role_arns).await
    }

    pub async fn aws_identity(&self) -> Result<AwsIdentity> {
        let Context {
            options,
            aws,
            env,
            is_deployed,
            ..
        } = &self.cx;
        let principal = match &options.role_arn {
            Some(role) => Some(role.clone()),
            None if *is_deployed => Some(roles::principal(aws).await?),
            None => roles::principal_if_any(aws).await?,
        };
        Ok(AwsIdentity {
            principal,
            region: environment::region(env).await,
        })
    }

    /// What a unit that is run by `tool` may use.
    pub fn used_features(&self, cx: &Context, tool: Tool) -> Result<UsedFeatures> {
        Ok(
            match self
                .used_features
                .borrow_mut()
                .entry(cx.source().to_owned())
            {
                _ if tool == Tool::Engine => UsedFeatures::default(),
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(unknown) => *unknown.insert(UsedFeatures::under(cx.source())?),
            },
        )
    }

    /// Of an earlier bundle that lies open in this one.
    pub fn source_in(&self, folder: &str) -> Result<PathBuf> {
        Ok(fs_err::canonicalize(
            self.folder.path.join(folder).join("src"),
        )?)
    }

    pub fn unit_file(&self, unit: &str, file: &str) -> PathBuf {
        self.folder
            .path
            .join(manifest::unit_folder(unit))
            .join(file)
    }

    /// The unit's plan, as a reviewer is shown it. This job then knows its secrets, whichever process has made it.
    pub fn plan_of(&self, unit: &PlannedUnit) -> Result<Plan> {
        let masks = self.unit_file(&unit.spec.name, MASKS_FILE);
        if masks.exists() {
            self.cx
                .log
                .secrets()
                .restore(&stored::decode(&unit.spec.name, &fs_err::read(masks)?)?);
        }
        if let Some(repair) = unit.repair() {
            return Ok(Plan::of_repair(repair));
        }
        let parsed = || {
            Plan::parse(
                &fs_err::read(self.unit_file(&unit.spec.name, "plan.json"))?,
                self.cx.log.secrets(),
            )
        };
        Ok(match &unit.plan_kind {
            PlanKind::Saved(_) => parsed()?
                .made_for(&self.cx.options)
                .with_vanished(unit.vanished()),
            PlanKind::Provisional { stand_ins, .. } => {
                parsed()?.made_for(&self.cx.options).without(stand_ins)
            }
            PlanKind::Unseen { .. } => Plan::default(),
        })
    }

    /// This is `None` if the unit was planned with preflight off.
    pub fn facts_of(&self, unit: &str) -> Result<Option<Facts>> {
        let file = self.unit_file(unit, facts::FILE);
        if !file.exists() {
            return Ok(None);
        }
        stored::decode(facts::FILE, &fs_err::read(file)?).map(Some)
    }

    pub fn hook_outputs_of(&self, unit: &PlannedUnit) -> Result<Vec<HookOutput>> {
        let file = self.unit_file(&unit.spec.name, HookOutputs::FILE);
        if !unit.has_plan_json() || !file.exists() {
            return Ok(Vec::new());
        }
        let stored: HookOutputs = stored::decode(HookOutputs::FILE, &fs_err::read(file)?)?;
        Ok(stored.after_plan)
    }

    /// Leaves only the tree, so that it can be planned again.
    pub fn forget_plans(&self) -> Result<()> {
        let units = self.folder.path.join("units");
        if units.exists() {
            Ok(fs_err::remove_dir_all(units)?)
        } else {
            Ok(())
        }
    }

    /// Takes the plans of another run's folder in the place of its own.
    pub fn take_plans_from(&self, folder: &Path) -> Result<()> {
        self.forget_plans()?;
        let units = folder.join("units");
        if units.exists() {
            fs_err::rename(units, self.folder.path.join("units"))?;
        }
        Ok(())
    }

    /// Packs the folder with one more file, which does not stay in it.
    pub async fn pack_with(&self, name: &str, content: &[u8], to: &Path) -> Result<()> {
        let file = self.folder.path.join(name);
        fs_err::write(&file, content)?;
        let packed = self.pack(to).await;
        fs_err::remove_file(file)?;
        packed
    }

    async fn pack(&self, to: &Path) -> Result<()> {
        // The secret files are known by their paths with links resolved.
        let folder = fs_err::canonicalize(&self.folder.path)?;
        let (secret_files, to) = (self.cx.secret_files.clone(), to.to_owned());
        blocking(move || {
            let left_out = secret_files.copies_under(&folder)?;
            pack(&folder, Contents::Bundle, &left_out, &to)
        })
        .await
    }
}

/// Validation needs no state, and no credentials but those that fetch modules.
fn without_state(mut options: RunOptions) -> RunOptions {
    options.workspace = None;
    if let Some(secrets) = &mut options.secrets {
        secrets.retain(|name, _| name.starts_with("GIT_TOKEN_") || name.starts_with("TF_TOKEN_"));
    }
    options
}

/// Validation has no place to fill them in with.
fn leave_out_placeholders(options: &mut RunOptions, tables: &mut UnitTables) {
    options.backend_config = None;
    let mut lists = vec![&mut options.var_files, &mut options.backend_config_files];
    for settings in tables.settings_mut() {
        (settings.backend_config, settings.workspace) = (None, None);
        lists.extend([&mut settings.var_files, &mut settings.backend_config_files]);
    }
    lists
        .into_iter()
        .flatten()
        .for_each(|files| files.retain(|file| !placeholders::is_in(file)));
}

/// A zip of somebody's folder may hold what their last `init` left: its backend, its workspace and its modules.
fn remove_working_files(tree: &Path, dir: &Path) -> Result<Option<Warning>> {
    let mut found = Vec::new();
    for entry in files::walk(dir).build() {
        let path = entry.map_err(files::walk_error)?.into_path();
        let is_new = |path: &PathBuf| found.last().is_none_or(|last| !path.starts_with(last));
        if (path.ends_with(".terraform") || path.ends_with(".terragrunt-cache"))
            && path.is_dir()
            && is_new(&path)
        {
            found.push(path);
        }
    }
    found.iter().try_for_each(fs_err::remove_dir_all)?;
    let names = found
        .iter()
        .map(|path| path.strip_prefix(tree).unwrap_or(path).to_string_lossy());
    Ok((!found.is_empty()).then(|| {
        WarningCode::IgnoredSetting.says(format!(
            "The source holds {}. Only the workspace that is selected in dir was taken from there.",
            text::list(names, 10)
        ))
    }))
}

pub async fn unpack_off_thread(zip: &Path, into: &Path, origin: Origin) -> Result<()> {
    let (zip, into) = (zip.to_owned(), into.to_owned());
    blocking(move || unpack(&zip, &into, origin)).await
}

pub fn manifest_of(bundle: &Path) -> Result<Manifest> {
    let bytes = read_entry(bundle, manifest::NAME)?;
    stored::decode(
        manifest::NAME,
        &bytes
            .ok_or_else(|| Code::PlanAltered.error("the bundle has no manifest", "Plan again."))?,
    )
}
