//! What each unit's plan follows from, as digests that a later run compares.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use strum::VariantArray;
use tfrelay_core::{
    base::warning::WarningCode,
    unit::{Inputs, MIRROR_INPUT, SECRET_INPUT, Tool, UnitSpec, hook_input, provider_input},
};

use super::{
    Found, RootFacts, dir_of, is_working_file, name_of, source::Source,
    terragrunt_reads::TerragruntReads,
};
use crate::{
    aws::{self, Aws},
    digest,
    engine::{
        Context, backend_config_file, environment, modules, secret_files::SecretFiles,
        variables::var_file,
    },
    error::Result,
    files,
    provider::lock_file::LockFile,
    request::{HookStage, RunOptions, StackFile, entries, globs, items, relative_path},
    task::on_all_cores,
    text,
};

const SECRETS_AT_ONCE: usize = 8;

/// Digests of files and folders, each worked out once.
struct Digests<'a> {
    tree: &'a Path,
    /// They count by their versions, since a digest would let somebody guess what they hold.
    secret_files: &'a SecretFiles,
    /// Folders that are not part of a folder around them.
    apart: BTreeSet<PathBuf>,
    known: Mutex<BTreeMap<PathBuf, String>>,
}

struct Sources<'a> {
    cx: &'a Context,
    source: Source,
    /// With everything below a folder, and without the units below it.
    whole: Digests<'a>,
    own: Digests<'a>,
}

/// What is known of one unit from the source alone.
struct OfSource {
    inputs: Inputs,
    engine_constraints: Vec<String>,
    doubt: Option<String>,
}

/// Gives each unit that has none its inputs, or if some are not known, that as its reason to be planned.
/// `aws` is the identity that fetches secrets. Without one, their versions are left out.
pub async fn add_inputs(cx: &Context, aws: Option<&Aws>, found: &mut Found) -> Result<()> {
    let digests = |apart| Digests {
        tree: &cx.tree,
        secret_files: &cx.secret_files,
        apart,
        known: Mutex::default(),
    };
    let sources = Sources {
        cx,
        source: Source::new(cx.tree.clone(), cx.state_home.clone()),
        whole: digests(BTreeSet::new()),
        own: digests(
            found
                .units
                .iter()
                .map(|unit| dir_of(&cx.tree, unit.folder()))
                .collect(),
        ),
    };
    let of_units = on_all_cores(&found.units, |unit| {
        sources.of_unit(unit, found.roots.get(&unit.name))
    })?;
    let versions = match aws {
        Some(aws) => secret_versions(cx, aws, &found.units).await,
        None => BTreeMap::new(),
    };
    let mirror = cx.settings.provider_mirror.as_deref().map(mirror_digest);

    let (mut engines, mut unmatched) = (BTreeMap::new(), BTreeSet::new());
    for (unit, of_source) in found
        .units
        .iter_mut()
        .zip(of_units)
        .filter(|(unit, _)| unit.inputs.is_none())
    {
        let OfSource {
            mut inputs,
            engine_constraints,
            mut doubt,
        } = of_source.map_err(|error| unit.named_in(error))?;
        unmatched.extend(
            items(&unit.settings.watch)
                .iter()
                .filter(|glob| !inputs.contains_key(&format!("watch {glob}")))
                .cloned(),
        );
        let kind = unit.settings.engine.unwrap_or(cx.options.engine());
        let key = (kind.program(), engine_constraints);
        if !engines.contains_key(&key) {
            // If there is none, the unit is planned, and that says so.
            let version = cx
                .tools
                .engine(kind, &key.1)
                .await
                .map(|engine| engine.version.to_string());
            engines.insert(
                key.clone(),
                format!("{} {}", key.0, version.unwrap_or_default()),
            );
        }
        inputs.insert("the engine".into(), engines[&key].clone());
        inputs.extend(
            mirror
                .clone()
                .map(|digest| (MIRROR_INPUT.to_owned(), digest)),
        );
        for (name, reference) in secrets_of(cx, unit)
            .into_iter()
            .filter(|(name, _)| counts(found.roots.get(&unit.name), name))
        {
            match versions.get(&(name.clone(), reference)) {
                Some(Some(version)) => {
                    _ = inputs.insert(format!("{SECRET_INPUT} {name}"), digest::short(version))
                }
                Some(None) => {
                    doubt = Some(format!("the version of the secret {name} cannot be told"))
                }
                None => {}
            }
        }
        for file in unit
            .secret_files(&cx.options)?
            .iter()
            .filter(|_| aws.is_some())
        {
            let name = format!("{SECRET_INPUT} file {}", file.path);
            match cx.secret_files.fetch(file).await {
                Ok(Some(secret)) => _ = inputs.insert(name, digest::short(&secret.version)),
                _ => doubt = Some(format!("the version of {name} cannot be told")),
            }
        }
        match doubt {
            Some(doubt) => unit.reason = Some(doubt),
            None => unit.inputs = Some(inputs),
        }
    }
    found.warnings.extend((!unmatched.is_empty()).then(|| {
        WarningCode::IgnoredSetting.says(format!(
            "The source has nothing at {}, which watch names.",
            text::list(unmatched, 10)
        ))
    }));
    Ok(())
}

/// Each name with its reference.
fn secrets_of(cx: &Context, unit: &UnitSpec) -> BTreeMap<String, String> {
    let all = entries(&cx.options.secrets).chain(entries(&unit.settings.secrets));
    all.map(|(name, reference)| (name.clone(), reference.clone()))
        .collect()
}

/// By a secret's name and its reference. If one cannot be read, the unit's plan says why.
async fn secret_versions(
    cx: &Context,
    aws: &Aws,
    units: &[UnitSpec],
) -> BTreeMap<(String, String), Option<String>> {
    let wanted: BTreeSet<_> = units.iter().flat_map(|unit| secrets_of(cx, unit)).collect();
    let fetch = async |(name, reference): (String, String)| {
        let secret = aws::secrets::fetch(aws, &name, &reference).await.ok();
        // The run has fetched its own secrets already, and one may have been rotated since.
        let is_of_run = entries(&cx.options.secrets).any(|own| own == (&name, &reference));
        let secret =
            secret.filter(|it| !is_of_run || environment::get(&cx.env, &name) == Some(&it.value));
        ((name, reference), secret.map(|secret| secret.version))
    };
    stream::iter(wanted)
        .map(fetch)
        .buffer_unordered(SECRETS_AT_ONCE)
        .collect()
        .await
}

/// The names down to `HOST/NAMESPACE/TYPE/VERSION` tell which versions it has.
fn mirror_digest(mirror: &Path) -> String {
    let entries = files::walk(mirror)
        .follow_links(true)
        .max_depth(Some(4))
        .build()
        .flatten();
    let names: BTreeSet<_> = entries.map(|entry| name_of(mirror, entry.path())).collect();
    digest::short(json!(names).to_string())
}

/// A variable counts only for the plain roots that declare it.
fn counts(root: Option<&RootFacts>, env_name: &str) -> bool {
    env_name
        .strip_prefix("TF_VAR_")
        .is_none_or(|name| root.is_none_or(|root| !root.module.lacks_variable(name)))
}

impl Sources<'_> {
    fn of_unit(&self, unit: &UnitSpec, root: Option<&RootFacts>) -> Result<OfSource> {
        let (tree, options) = (&self.cx.tree, unit.options(&self.cx.options)?);
        let dir = dir_of(tree, unit.folder());
        let env = |name: &str| {
            let is_secret = entries(&options.secrets).any(|(secret, _)| secret == name);
            let own = options
                .env
                .as_ref()
                .and_then(|env| env.get(name))
                .map(String::as_str);
            (!is_secret).then(|| {
                own.or(environment::get(&self.cx.env, name))
                    .unwrap_or_default()
                    .to_owned()
            })
        };
        let wrapped = (unit.tool == Tool::Terragrunt)
            .then(|| TerragruntReads::of(&self.source, &options, &dir, &env));
        let wrapped = wrapped.transpose()?;
        let no_facts = RootFacts::default();
        let facts = wrapped
            .as_ref()
            .map(|it| &it.facts)
            .or(root)
            .unwrap_or(&no_facts);
        let module_dir = wrapped.as_ref().map_or(&dir, |it| &it.module_dir);

        let mut inputs = self.files(unit, &options, facts)?;
        // If it cannot be read, the unit's plan says so.
        let pins_in = |dir: &Path| LockFile::read(dir).unwrap_or_default().pins;
        let mut lock = pins_in(&dir);
        if lock.is_empty() && *module_dir != dir {
            lock = pins_in(module_dir);
        }
        inputs.extend(
            lock.into_iter()
                .map(|(address, pin)| (provider_input(&address), pin.version)),
        );
        let asked: Vec<_> = wrapped
            .iter()
            .flat_map(|it| &it.variables)
            .map(|name| env(name))
            .collect();
        inputs.insert(
            "its settings".into(),
            self.settings(unit, &options, root, &asked),
        );

        if let Some(files) = &options.secret_files {
            let names = digest::short(json!(files).to_string());
            inputs.insert("its secret_files".into(), names);
        }
        self.add_hooks(unit, &options, &mut inputs)?;

        let builds = !options.hooks_of(HookStage::BeforeInit).is_empty();
        let unknown_file = facts.named_paths.unknown_file.as_deref();
        let unknown_file = unknown_file
            .or(builds.then_some("a before_init hook may read other files"))
            .filter(|_| unit.settings.watch.is_none());
        Ok(OfSource {
            inputs,
            engine_constraints: modules::engine_constraints(
                &facts.module,
                &dir,
                tree,
                options.engine(),
            ),
            doubt: facts
                .named_paths
                .doubt
                .clone()
                .or(unknown_file.map(|why| format!("{why}, and it has no watch"))),
        })
    }

    fn files(&self, unit: &UnitSpec, options: &RunOptions, facts: &RootFacts) -> Result<Inputs> {
        let tree = &self.cx.tree;
        let (dir, mut inputs) = (dir_of(tree, unit.folder()), Inputs::new());
        let folders: BTreeSet<_> = facts.module_dirs.iter().chain([&dir]).collect();
        for folder in &folders {
            inputs.insert(name_of(tree, folder), self.own.of(folder, &mut Vec::new())?);
        }
        let var_files = items(&options.var_files)
            .iter()
            .map(|file| var_file(tree, options, file));
        let backend_files = items(&options.backend_config_files)
            .iter()
            .map(|file| backend_config_file(tree, options, file));
        let named = var_files.chain(backend_files);
        let named = named.filter(|found| found.is_ok() || !options.may_lack_files());
        let mut paths = named.collect::<Result<Vec<_>>>()?;
        paths.extend(facts.named_paths.paths.iter().cloned());
        paths.retain(|path| !self.cx.secret_files.is_secret(path));
        // A file counts with its folder already, unless a unit lies between.
        let is_covered = |path: &PathBuf| {
            let has_units = path.is_dir()
                && self
                    .own
                    .apart
                    .iter()
                    .any(|unit| unit.starts_with(path) && unit != path);
            let is_left_out = is_working_file(path) || path.ends_with(StackFile::NAME);
            let nearest = path.ancestors().find(|above| {
                folders.contains(&above.to_path_buf()) || self.own.apart.contains(*above)
            });
            !has_units
                && !is_left_out
                && nearest.is_some_and(|above| folders.contains(&above.to_path_buf()))
        };
        for path in paths.iter().filter(|path| !is_covered(path)) {
            inputs.insert(name_of(tree, path), self.whole.of(path, &mut Vec::new())?);
        }
        for glob in items(&unit.settings.watch) {
            let watched = self.watched(unit.folder(), glob)?;
            inputs.extend((!watched.is_empty()).then(|| {
                (
                    format!("watch {glob}"),
                    digest::short(json!(watched).to_string()),
                )
            }));
        }
        Ok(inputs)
    }

    /// Each stage's commands count, and so does each file of the source that one of their words names.
    fn add_hooks(&self, unit: &UnitSpec, options: &RunOptions, inputs: &mut Inputs) -> Result<()> {
        for stage in HookStage::VARIANTS {
            let hooks = options.hooks_of(*stage);
            if !hooks.is_empty() {
                inputs.insert(hook_input(*stage), digest::short(json!(hooks).to_string()));
            }
            let words = hooks.iter().flatten();
            let values = words.map(|word| word.rsplit('=').next().unwrap_or(word));
            for name in values.filter_map(|word| relative_path(unit.folder(), word)) {
                let file = self.cx.tree.join(&name);
                if file.is_file() && !self.cx.secret_files.is_secret(&file) {
                    inputs.insert(name, self.whole.of(&file, &mut Vec::new())?);
                }
            }
        }
        Ok(())
    }

    /// From the unit, and from the top of the source.
    fn watched(&self, unit: &str, glob: &str) -> Result<BTreeMap<String, String>> {
        let (tree, mut found) = (&self.cx.tree, BTreeMap::new());
        for pattern in [unit, "."]
            .into_iter()
            .filter_map(|base| relative_path(base, glob))
        {
            let start = pattern
                .split('/')
                .take_while(|part| !part.contains(['*', '?', '[']))
                .collect::<PathBuf>();
            let mut walk = files::walk(&tree.join(&start));
            walk.max_depth((start == Path::new(&pattern)).then_some(0))
                .filter_entry(|it| !is_working_file(it.path()));
            for path in walk.build().flatten().map(ignore::DirEntry::into_path) {
                let name = name_of(tree, &path.components().collect::<PathBuf>());
                if globs::matches(&pattern, &name) {
                    found.insert(name, self.whole.of(&path, &mut Vec::new())?);
                }
            }
        }
        Ok(found)
    }

    /// `asked` are the values of the environment variables that Terragrunt asks for. A secret counts by its version.
    fn settings(
        &self,
        unit: &UnitSpec,
        options: &RunOptions,
        root: Option<&RootFacts>,
        asked: &[Option<String>],
    ) -> String {
        let vars: Vec<_> = entries(&options.vars)
            .filter(|(name, _)| counts(root, &format!("TF_VAR_{name}")))
            .collect();
        let env: Vec<_> = entries(&options.env)
            .chain(entries(&options.secrets))
            .filter(|(name, _)| counts(root, name))
            .collect();
        let is_secret = |name: &str| entries(&options.secrets).any(|(secret, _)| secret == name);
        let is_input = |name: &str| name.starts_with("TF_VAR_") || name == "TG_FEATURE";
        let inherited = self
            .cx
            .env
            .iter()
            .filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        let inherited: Vec<_> = inherited
            .filter(|(name, _)| is_input(name) && !is_secret(name) && counts(root, name))
            .collect();
        let account = options
            .role_arn
            .as_ref()
            .and_then(|role| role.split(':').nth(4));
        let place = json!([
            account,
            environment::get(&self.cx.env, "AWS_REGION"),
            options.workspace,
            options.backend_config
        ]);
        let files = json!([options.var_files, options.backend_config_files]);
        digest::short(
            json!([
                vars,
                env,
                inherited,
                asked,
                place,
                files,
                unit.settings.depends_on
            ])
            .to_string(),
        )
    }
}

impl Digests<'_> {
    /// Follows links. `around` are the folders that are being read, which a link may lead back to.
    fn of(&self, path: &Path, around: &mut Vec<PathBuf>) -> Result<String> {
        let Ok(found) = fs_err::metadata(path) else {
            return Ok("nothing".into());
        };
        if self.secret_files.leads_to_secret(path)? {
            return Ok(String::new());
        }
        if !found.is_dir() {
            let is_executable = found.permissions().mode() & 0o100 != 0;
            return Ok(digest::short(format!(
                "{} {is_executable}",
                digest::of_file(path)?
            )));
        }
        let real = fs_err::canonicalize(path)?;
        if around.contains(&real) {
            return Ok("a folder around it".into());
        }
        if let Some(known) = self.known.lock().get(&real) {
            return Ok(known.clone());
        }
        // Of that file, each unit's own settings count.
        let stack_file = self.tree.join(StackFile::NAME);
        let is_input = |entry: &PathBuf| {
            !is_working_file(entry) && !self.apart.contains(entry) && *entry != stack_file
        };
        let (entries, mut listing) = (files::entries(&real), String::new());
        around.push(real.clone());
        for entry in entries.into_iter().filter(is_input) {
            // A folder that holds only units, or nothing, is not there for git either.
            let content = self.of(&entry, around)?;
            listing.extend(
                (!content.is_empty()).then(|| format!("{} {content}\n", files::name(&entry))),
            );
        }
        around.pop();
        let whole = if listing.is_empty() {
            listing
        } else {
            digest::short(listing)
        };
        self.known.lock().insert(real, whole.clone());
        Ok(whole)
    }
}
