//! A source or a bundle, unpacked at its fixed path and ready for Terraform.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{
    Caller, JobContext, JobInput,
    manifest::{Manifest, PlanKind, Unit},
    source::Source,
    work_dir::LockedDir,
};
use crate::{
    change::Plan,
    digest,
    error::{Code, Error, Result},
    files,
    request::{Command, Request, StackFile},
    store::{
        pack::{Contents, pack},
        unpack::{Origin, unpack},
    },
    task::blocking,
    terraform::{
        self, Context,
        session::Target,
        state::Outputs,
        terragrunt::{self, UsedFeatures},
    },
    text,
};

pub struct Checkout {
    pub cx: Context,
    pub terragrunt: bool,
    pub used_features: UsedFeatures,
    pub folder: LockedDir,
}

impl Checkout {
    /// Leaves the source's zip at `source.zip` in the scratch folder.
    pub async fn from_source(context: &JobContext<'_>, input: &JobInput) -> Result<Self> {
        let source = Source::of(context.job, input)?.ok_or_else(|| {
            Code::InvalidRequest.error(
                "the request has no source",
                r#"Add "source": "s3://bucket/key.zip", or give the action an input artifact."#,
            )
        })?;
        let (zip, tree) = (context.scratch.path("source.zip"), context.scratch.path("src"));
        source.fetch(context.job, &zip).await?;
        unpack_off_thread(&zip, &tree, Origin::Source).await?;

        let stack_file = tree.join(StackFile::NAME);
        let stack_file =
            if stack_file.is_file() { StackFile::parse(&fs_err::read(stack_file)?)? } else { StackFile::default() };
        let mut request = stack_file.complete(input.request.clone())?;
        if request.command == Some(Command::Validate) {
            // Validation needs no values, and no credentials but those that fetch modules.
            (request.vars, request.var_files, request.workspace) = (None, None, None);
            request.secrets.iter_mut().for_each(|secrets| {
                secrets.retain(|name, _| name.starts_with("GIT_TOKEN_") || name.starts_with("TF_TOKEN_"))
            });
        }
        let terragrunt = check_dir(&tree, &request)?;

        let folder =
            LockedDir::take(context.job, &LockedDir::path_for(&context.job.settings.work_dir, &request)).await?;
        fs_err::rename(&tree, folder.path.join("src"))?;
        let state_home = if let Source::Folder(home) = source { Some(home) } else { None };
        Self::new(context, folder, request, state_home, terragrunt).await
    }

    /// `request` is the manifest's, with what this job may change about it.
    pub async fn from_bundle(
        context: &JobContext<'_>,
        bundle: &Path,
        manifest: &Manifest,
        request: Request,
    ) -> Result<Self> {
        let folder = LockedDir::take(context.job, &manifest.path).await?;
        unpack_off_thread(bundle, &folder.path, Origin::Bundle).await?;
        let state_home = manifest.state_home.clone().filter(|_| context.job.caller == Caller::CommandLine);
        Self::new(context, folder, request, state_home, manifest.terragrunt).await
    }

    async fn new(
        context: &JobContext<'_>,
        folder: LockedDir,
        request: Request,
        state_home: Option<PathBuf>,
        terragrunt: bool,
    ) -> Result<Self> {
        let job = context.job;
        let (env, aws, role_renewal) = context.environment(&request).await?;
        let cx = Context {
            settings: job.settings.clone(),
            request,
            // Children report their folder with links resolved.
            tree: fs_err::canonicalize(folder.path.join("src"))?,
            state_home,
            tmp: context.scratch.tmp(),
            env,
            aws,
            _role_renewal: role_renewal,
            tools: job.tools(),
            providers: context.providers.clone(),
            shutdown: job.budget.shutdown.clone(),
            log: job.log.clone(),
        };
        let used_features = if terragrunt { UsedFeatures::under(&cx.tree)? } else { UsedFeatures::default() };
        Ok(Self { cx, terragrunt, used_features, folder })
    }

    /// Each unit with the units that it depends on. A plain root module is a run of one unit.
    pub async fn units(&self) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let dir = self.cx.request.dir();
        let units = if self.terragrunt {
            terragrunt::discover(&self.cx).await?
        } else {
            [(dir.to_owned(), BTreeSet::new())].into()
        };
        if units.is_empty() {
            return Err(Code::NoTerraformFiles.error(
                format!("Terragrunt finds no unit to run in {dir}"),
                "Point dir at a unit, or at a tree of them.",
            ));
        }
        Ok(units)
    }

    pub fn target<'a>(
        &self,
        name: &'a str,
        version: Option<&'a str>,
        upstream: &'a BTreeMap<String, Outputs>,
    ) -> Target<'a> {
        Target { name, terragrunt: self.terragrunt, version, upstream }
    }

    /// Says which unit of a tree has failed.
    pub fn in_unit(&self, name: &str, error: Error) -> Error {
        if self.terragrunt { Error { cause: format!("in {name}: {}", error.cause), ..error } } else { error }
    }

    /// Where a unit's plan and what belongs to it lie.
    pub fn unit_file(&self, unit: &str, file: &str) -> PathBuf {
        self.folder.path.join("units").join(digest::short(unit)).join(file)
    }

    /// The unit's plan, as a reviewer is shown it.
    pub fn plan_of(&self, unit: &Unit) -> Result<Plan> {
        let parsed = || Plan::parse(&fs_err::read(self.unit_file(&unit.name, "plan.json"))?, self.cx.log.secrets());
        Ok(match &unit.plan_kind {
            PlanKind::Saved(_) => parsed()?,
            PlanKind::Previewed { stand_ins } => parsed()?.without(stand_ins),
            PlanKind::Unseen { .. } => Plan::default(),
        })
    }

    /// Leaves only the tree, so that it can be planned again.
    pub fn forget_plans(&self) -> Result<()> {
        Ok(fs_err::remove_dir_all(self.folder.path.join("units"))?)
    }

    pub async fn pack(&self, to: &Path) -> Result<()> {
        let (folder, to) = (self.folder.path.clone(), to.to_owned());
        blocking(move || pack(&folder, Contents::Bundle, &[], &to)).await
    }
}

pub async fn unpack_off_thread(zip: &Path, into: &Path, origin: Origin) -> Result<()> {
    let (zip, into) = (zip.to_owned(), into.to_owned());
    blocking(move || unpack(&zip, &into, origin)).await
}

/// Whether `dir` is Terragrunt's. Fails if there is nothing to plan in it.
fn check_dir(tree: &Path, request: &Request) -> Result<bool> {
    let (dir, engine) = (request.dir(), request.engine());
    let path = tree.join(dir);
    let terragrunt = path.is_dir() && terragrunt::holds_units(&path, engine);
    if terragrunt || terraform::has_terraform_files(&path, engine) {
        return Ok(terragrunt);
    }
    let is_code =
        |file: &PathBuf| file.ends_with("terragrunt.hcl") || file.extension().is_some_and(|ending| ending == "tf");
    let parent = |file: PathBuf| Some(file.parent()?.strip_prefix(tree).ok()?.to_string_lossy().into_owned());
    let dirs: BTreeSet<String> = files::under(tree)?.into_iter().filter(is_code).filter_map(parent).collect();
    let dirs: Vec<&str> = dirs.iter().map(|dir| if dir.is_empty() { "." } else { dir }).collect();
    // A zip that wraps everything in one folder has the wanted dir one level down.
    let wrapped = dirs
        .iter()
        .find(|found| found.split_once('/').map_or(".", |(_, inside)| inside) == dir && !tree.join(found).eq(&path));
    let fix = match wrapped.filter(|_| files::entries(tree).len() == 1) {
        Some(found) => format!(
            "Everything in the source lies in one folder. Give \"dir\": \"{found}\", or zip that folder's contents."
        ),
        None => format!(
            "Set dir to a folder with Terraform files: {}. To destroy a stack, plan it with destroy.",
            text::list(&dirs, 12)
        ),
    };
    Err(if path.is_dir() {
        Code::NoTerraformFiles.error(format!("dir {dir:?} has no Terraform files"), fix)
    } else {
        Code::DirNotFound.error(format!("the source has no folder {dir:?}"), fix)
    })
}
