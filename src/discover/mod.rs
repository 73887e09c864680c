//! From a source to a list of units.

mod dependencies;
pub mod flattened_links;
mod functions;
mod inputs;
mod paths;
mod picked;
mod root;
mod scope;
mod secret_files;
mod settings;
mod source;
mod terragrunt_functions;
mod terragrunt_reads;
mod undeclared_vars;
mod unknowns;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

pub use inputs::add_inputs;
pub use picked::{below_dir, folders, has_roots_below, is_picked};
pub use root::RootFacts;
pub use secret_files::secret_files_of_terragrunt;
use source::Source;
use tfrelay_core::{
    base::{ids::UnitName, warning::Warning},
    unit::{Tool, UnitSpec, place},
};
pub use undeclared_vars::undeclared_var;
pub use unknowns::evaluate_unknowns;

use crate::{
    engine::{self, Context, modules, terragrunt},
    error::{Code, Error, Result},
    files,
    request::{Only, RunOptions, UnitTables, relative_path},
    task::blocking,
    text,
};

#[derive(Default)]
pub struct Found {
    /// In dependency order, and not planned yet.
    pub units: Vec<UnitSpec>,
    /// Why each unit depends on each other one.
    pub reasons: BTreeMap<UnitName, BTreeMap<UnitName, String>>,
    /// Of the plain roots, unless the run is one root that is sure to be planned.
    pub roots: BTreeMap<UnitName, RootFacts>,
    pub warnings: Vec<Warning>,
    /// Why these units may be listed, and not planned.
    pub refusal: Option<Error>,
}

impl Found {
    /// Whether another unit may use code that a provisional plan of this one rewrites.
    pub fn provisional_plan_rewrites_shared_code(&self, tree: &Path, name: &str) -> bool {
        let others = || {
            self.roots
                .iter()
                .filter(|(other, _)| *other != name)
                .map(|(_, facts)| facts)
        };
        self.roots
            .get(name)
            .into_iter()
            .flat_map(|facts| &facts.dirs_with_reads)
            .any(|dir| {
                !dir.starts_with(dir_of(tree, name))
                    || others().any(|other| {
                        other.module_dirs.contains(dir) || other.linked_dirs.contains(dir)
                    })
            })
    }
}

/// A plain root module with no `units` and no `fleet` is a run of one unit. A fleet must have been pinned.
pub async fn units(cx: &Context, tables: &UnitTables) -> Result<Found> {
    let found = find_units(cx, tables).await?;
    for unit in &found.units {
        let files = unit.secret_files(&cx.options);
        for file in files.map_err(|error| unit.named_in(error))? {
            cx.secret_files.reserve(cx.tree.join(file.path));
        }
    }
    Ok(found)
}

async fn find_units(cx: &Context, tables: &UnitTables) -> Result<Found> {
    let (options, mut found) = (&cx.options, Found::default());
    let is_lone_root = options.units.is_none() && tool_of_dir(&cx.tree, options)? == Tool::Engine;
    if is_lone_root && options.fleet.is_none() {
        let unit = unit_named(cx, tables, options.dir())?;
        if options.only == Some(Only::Changed) {
            found.roots = facts_of(cx, [&unit])?;
        }
        found.units.push(unit);
        return Ok(found);
    }
    let mut has_terragrunt = options.units.is_none() && !is_lone_root;
    if is_lone_root {
        found.units = units_in(cx, tables, options.dir(), 1)?;
        found.roots = facts_of(cx, &found.units)?;
        found
            .units
            .iter_mut()
            .for_each(|unit| unit.state = found.roots[&unit.name].state.clone());
    } else if options.units.is_some() {
        let (source, options, tables) = (
            Source::new(cx.tree.clone(), cx.state_home.clone()),
            options.clone(),
            tables.clone(),
        );
        let picked = blocking(move || picked::pick(&source, &options, &tables)).await?;
        has_terragrunt = picked.has_terragrunt;
        found.refusal = picked.refusal;
        for (mut unit, facts) in picked.roots {
            unit.state = facts.state.clone();
            found.roots.insert(unit.name.clone(), facts);
            found.units.push(unit);
        }
    }
    if has_terragrunt {
        found.units.extend(terragrunt_units(cx, tables).await?);
    } else if found.units.is_empty() && options.destroy_removed.is_none() {
        return Err(nothing_picked(&cx.tree, options)?);
    }
    found
        .warnings
        .extend(picked::unused_globs(options, &found.units));
    if found.refusal.is_none() {
        found.refusal = picked::misspelt_glob(&cx.tree, options, tables, &found.units)?;
    }
    // A lone root refuses such a variable by itself, with the nearest name.
    if found.refusal.is_none() && !is_lone_root {
        let lacks = |unit: &UnitSpec, name: &str| {
            found
                .roots
                .get(&unit.name)
                .is_some_and(|root| root.module.lacks_variable(name))
        };
        found.refusal = undeclared_var(cx, &found.units, lacks)?;
    }
    found.connect(|name| {
        is_unit(
            &cx.tree,
            options,
            UnitSpec::named(name, options.fleet.is_some()).folder(),
        )
    })?;
    Ok(found)
}

/// Of plain roots, by name.
pub fn facts_of<'a>(
    cx: &Context,
    units: impl IntoIterator<Item = &'a UnitSpec>,
) -> Result<BTreeMap<UnitName, RootFacts>> {
    let source = Source::new(cx.tree.clone(), cx.state_home.clone());
    let facts = |unit: &UnitSpec| {
        let (own, dir) = (unit.options(&cx.options)?, dir_of(&cx.tree, unit.folder()));
        Ok((
            unit.name.clone(),
            RootFacts::of(&source, &own, &dir, source.module(&dir, own.engine())?)?,
        ))
    };
    units.into_iter().map(facts).collect()
}

/// With its settings, and no dependencies.
pub fn unit_named(cx: &Context, tables: &UnitTables, name: &str) -> Result<UnitSpec> {
    let mut unit = UnitSpec::named(name, cx.options.fleet.is_some());
    unit.tool = tool_in(&cx.tree.join(unit.folder()));
    settings::with_settings(&cx.tree, &cx.options, tables, unit)
}

/// `folder` is one of the run's `roots`.
fn units_in(
    cx: &Context,
    tables: &UnitTables,
    folder: &str,
    roots: usize,
) -> Result<Vec<UnitSpec>> {
    cx.options
        .fleet
        .iter()
        .try_for_each(|fleet| place::check_count(fleet, roots))?;
    settings::units_in(&cx.tree, &cx.options, tables, folder)
}

/// What runs the unit in `dir`.
pub fn tool_in(dir: &Path) -> Tool {
    if terragrunt::is_unit(dir) {
        Tool::Terragrunt
    } else {
        Tool::Engine
    }
}

/// Whether the source has a unit in that folder, in this run or not.
pub fn is_unit(tree: &Path, options: &RunOptions, folder: &str) -> bool {
    let dir = dir_of(tree, folder);
    terragrunt::is_unit(&dir)
        || modules::read(&dir, options.engine()).is_ok_and(|module| picked::has_backend(&module))
}

async fn terragrunt_units(cx: &Context, tables: &UnitTables) -> Result<Vec<UnitSpec>> {
    let mut placed = Ok(());
    for file in secret_files_of_terragrunt(cx, tables)? {
        placed = placed.and(cx.secret_files.place(&cx.tree, &file).await);
    }
    // A file that could not be placed explains a failure best. Otherwise only the units that need it fail.
    let discovered = terragrunt::discover(cx).await;
    let (mut graph, mut to_run, excluded) =
        discovered.map_err(|error| placed.err().unwrap_or(error))?;
    to_run.retain(|name| picked::is_picked(&cx.options, name));
    if !excluded.is_empty() {
        cx.log.say(format!(
            "Terragrunt's configuration excludes {}",
            text::list(&excluded, 50)
        ));
    } else if to_run.is_empty() && cx.options.units.is_none() {
        let cause = format!("Terragrunt finds no unit to run in {}", cx.options.dir());
        return Err(
            Code::NoTerraformFiles.error(cause, "Point dir at a unit, or at a tree of them.")
        );
    }
    // A unit outside `dir` may depend on one inside it.
    while let Some(outside) = graph
        .0
        .values()
        .flatten()
        .find(|name| to_run.len() > 1 && !graph.0.contains_key(*name))
    {
        let (name, dependencies) = (
            outside.clone(),
            terragrunt::dependencies_of(cx, outside).await?,
        );
        graph.0.insert(name, dependencies);
    }
    let mut units = Vec::new();
    for folder in graph
        .sorted()?
        .into_iter()
        .filter(|folder| to_run.contains(*folder))
    {
        let after = graph.reached_through_others(folder, |other| to_run.contains(other));
        for unit in units_in(cx, tables, folder, to_run.len())? {
            let name_of =
                |other: &UnitName| settings::name_beside(&unit, tables, other).map(UnitName::from);
            let mut depends_on = graph.0[folder]
                .iter()
                .map(name_of)
                .collect::<Result<Vec<_>>>()?;
            depends_on.sort();
            let after = after.iter().map(name_of).collect::<Result<_>>()?;
            units.push(UnitSpec {
                tool: Tool::Terragrunt,
                depends_on,
                after,
                ..unit
            });
        }
    }
    Ok(units)
}

fn nothing_picked(tree: &Path, options: &RunOptions) -> Result<Error> {
    let all = picked::folders(tree, options.dir())?;
    let all = all
        .iter()
        .filter(|name| is_unit(tree, options, name))
        .filter_map(|name| picked::below_dir(options, name));
    Ok(Code::NoTerraformFiles.error(
        format!(
            "units matches no folder in {:?} that has a backend block or is a Terragrunt unit",
            options.dir()
        ),
        format!(
            "Give globs relative to dir, such as **. The units there are: {}.",
            text::list(all, 12)
        ),
    ))
}

fn dir_of(tree: &Path, folder: &str) -> PathBuf {
    tree.join(folder).components().collect()
}

/// A path in the tree, from the top of the source.
fn name_of(tree: &Path, path: &Path) -> String {
    let name = path.strip_prefix(tree).unwrap_or(path).to_string_lossy();
    if name.is_empty() {
        ".".into()
    } else {
        name.into_owned()
    }
}

/// The same for a path as Terraform was given it in `dir`. One that leads out of the source stays as it is.
pub fn name_from(tree: &Path, dir: &Path, path: &str) -> String {
    let inside = dir
        .join(path)
        .strip_prefix(tree)
        .ok()
        .and_then(|inside| relative_path(".", inside.to_str()?));
    inside.unwrap_or_else(|| format!("/{}", path.trim_start_matches('/')))
}

/// What tools leave in a folder, and nobody commits.
pub fn is_working_file(path: &Path) -> bool {
    let name = files::name(path);
    [".git", ".terraform", ".terragrunt-cache"].contains(&&*name) || files::is_state(&name)
}

/// Terragrunt, if any unit may need it. Fails if there is nothing to plan in `dir`.
pub fn tool_of_dir(tree: &Path, options: &RunOptions) -> Result<Tool> {
    let (dir, engine) = (options.dir(), options.engine());
    let path = tree.join(dir);
    if path.is_dir() && options.units.is_some() {
        return Ok(if terragrunt::is_used_below(&path) {
            Tool::Terragrunt
        } else {
            Tool::Engine
        });
    }
    if path.is_dir() && terragrunt::holds_units(&path, engine) {
        return Ok(Tool::Terragrunt);
    }
    if engine::has_terraform_files(&path, engine) {
        return Ok(Tool::Engine);
    }
    let is_code = |file: &PathBuf| {
        file.ends_with("terragrunt.hcl") || file.extension().is_some_and(|ending| ending == "tf")
    };
    let parent = |file: PathBuf| {
        Some(
            file.parent()?
                .strip_prefix(tree)
                .ok()?
                .to_string_lossy()
                .into_owned(),
        )
    };
    let dirs: BTreeSet<String> = files::under(tree)?
        .into_iter()
        .filter(is_code)
        .filter_map(parent)
        .collect();
    let dirs: Vec<&str> = dirs
        .iter()
        .map(|dir| if dir.is_empty() { "." } else { dir })
        .collect();
    // A zip that wraps everything in one folder has the wanted dir one level down.
    let wrapped = dirs.iter().find(|found| {
        found.split_once('/').map_or(".", |(_, inside)| inside) == dir
            && !tree.join(found).eq(&path)
    });
    let fix = match wrapped.filter(|_| files::entries(tree).len() == 1) {
        Some(found) => format!(
            "Everything in the source lies in one folder. Give \"dir\": \"{found}\", or zip that folder's contents."
        ),
        None => format!(
            "Set dir to a folder with Terraform files: {}. To run every root below dir, give \"units\": [\"**\"]. To destroy a stack, plan it with destroy.",
            text::list(&dirs, 12)
        ),
    };
    Err(if path.is_dir() {
        Code::NoTerraformFiles.error(format!("dir {dir:?} has no Terraform files"), fix)
    } else {
        Code::DirNotFound.error(format!("the source has no folder {dir:?}"), fix)
    })
}
