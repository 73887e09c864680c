//! The plain roots that `units` picks.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use tfrelay_config::module::Module;
use tfrelay_core::{
    base::{
        ids::UnitName,
        warning::{Warning, WarningCode},
    },
    unit::{UnitSpec, place},
};

use super::{RootFacts, flattened_links, settings::units_in, source::Source};
use crate::{
    engine::{modules, terragrunt},
    error::{Code, Error, Result},
    files,
    request::{RunOptions, UnitTables, entries, globs, items},
    task, text,
};

#[derive(Default)]
pub struct Picked {
    pub roots: Vec<(UnitSpec, RootFacts)>,
    /// Whether a match is Terragrunt's.
    pub has_terragrunt: bool,
    pub refusal: Option<Error>,
}

enum Match {
    Root(UnitName, Arc<Module>),
    Terragrunt,
    /// It configures a provider, as only a root should.
    WithoutBackend(UnitName),
    Other,
}

/// A unit's name as `units` sees it.
pub fn below_dir<'a>(options: &RunOptions, name: &'a str) -> Option<&'a str> {
    match options.dir() {
        "." => Some(name),
        dir if dir == name => Some("."),
        dir => name.strip_prefix(dir)?.strip_prefix('/'),
    }
}

pub fn is_picked(options: &RunOptions, name: &str) -> bool {
    options.units.as_ref().is_none_or(|units| {
        below_dir(options, name).is_some_and(|path| globs::selects(units, path))
    })
}

/// A file that does not parse may hold the block, and Terraform then says what is wrong with it.
pub fn has_backend(module: &Module) -> bool {
    module.backend.is_some() || (!module.is_understood() && module.identifiers.contains("backend"))
}

fn match_root(
    source: &Source,
    options: &RunOptions,
    tables: &UnitTables,
    folder: &UnitName,
) -> Result<Match> {
    let dir = super::dir_of(&source.tree, folder);
    if terragrunt::is_unit(&dir) {
        return Ok(Match::Terragrunt);
    }
    let module = source.module(
        &dir,
        tables
            .of(folder.as_str().into())?
            .engine
            .unwrap_or(options.engine()),
    )?;
    if has_backend(&module) {
        return Ok(Match::Root(folder.clone(), module));
    }
    flattened_links::refuse_broken(&dir)?;
    Ok(if module.declarations.configures_provider {
        Match::WithoutBackend(folder.clone())
    } else {
        Match::Other
    })
}

fn in_folder(folder: &str, error: Error) -> Error {
    UnitSpec {
        is_picked: true,
        ..UnitSpec::at(folder, None)
    }
    .named_in(error)
}

pub fn pick(source: &Source, options: &RunOptions, tables: &UnitTables) -> Result<Picked> {
    let names: Vec<_> = folders(&source.tree, options.dir())?
        .into_iter()
        .filter(|name| is_picked(options, name))
        .collect();
    let look_at = |folder: &UnitName| {
        match_root(source, options, tables, folder).map_err(|it| in_folder(folder, it))
    };
    let mut picked = Picked::default();
    let (mut roots, mut without_backend) = (Vec::new(), Vec::new());
    for found in task::on_all_cores(&names, look_at)? {
        match found? {
            Match::Root(folder, module) => roots.push((folder, module)),
            Match::Terragrunt => picked.has_terragrunt = true,
            Match::WithoutBackend(name) => without_backend.push(name),
            Match::Other => {}
        }
    }
    options
        .fleet
        .iter()
        .try_for_each(|fleet| place::check_count(fleet, roots.len()))?;
    let units_of = |(folder, module): &(UnitName, Arc<Module>)| -> Result<Vec<_>> {
        let dir = super::dir_of(&source.tree, folder);
        let with_facts = |unit: UnitSpec| {
            let facts = RootFacts::of(source, &unit.options(options)?, &dir, module.clone())?;
            Ok((unit, facts))
        };
        let units = units_in(&source.tree, options, tables, folder);
        units
            .and_then(|units| units.into_iter().map(with_facts).collect())
            .map_err(|error| in_folder(folder, error))
    };
    for units in task::on_all_cores(&roots, units_of)? {
        picked.roots.extend(units?);
    }
    let called: BTreeSet<_> = picked
        .roots
        .iter()
        .flat_map(|(_, facts)| &facts.module_dirs)
        .collect();
    let linked: BTreeSet<_> = picked
        .roots
        .iter()
        .flat_map(|(_, facts)| &facts.linked_dirs)
        .collect();
    let is_used = |dir| called.contains(&dir) || linked.contains(&dir);
    without_backend
        .retain(|name| !picked.has_terragrunt && !is_used(super::dir_of(&source.tree, name)));
    picked.refusal = without_backend.first().map(|first| {
        let exclusion = format!("!{}", below_dir(options, first).unwrap_or(first));
        Code::LocalState.error(
            format!(
                "these configure a provider, as roots do, and have no backend block: {}",
                text::list(&without_backend, 20)
            ),
            format!("Give each a backend, or leave it out of units, as with {exclusion:?}."),
        )
    });
    Ok(picked)
}

/// `dir` and all below it, from the top of the source.
pub fn folders(tree: &Path, dir: &str) -> Result<Vec<UnitName>> {
    let mut walk = files::walk(&super::dir_of(tree, dir));
    walk.filter_entry(|entry| {
        entry.file_type().is_some_and(|kind| kind.is_dir()) && !super::is_working_file(entry.path())
    });
    walk.build()
        .map(|entry| Ok(super::name_of(tree, entry.map_err(files::walk_error)?.path()).into()))
        .collect()
}

/// Whether `dir` is no root itself, and a plain root lies below it. A backend block with no settings may be Terragrunt's.
pub fn has_roots_below(tree: &Path, options: &RunOptions) -> Result<bool> {
    if super::is_unit(tree, options, options.dir()) {
        return Ok(false);
    }
    let is_plain_root = |folder: &UnitName| {
        let dir = super::dir_of(tree, folder);
        let has_settings = |module: Module| !module.declarations.backend.is_empty();
        !terragrunt::is_unit(&dir) && modules::read(&dir, options.engine()).is_ok_and(has_settings)
    };
    Ok(folders(tree, options.dir())?.iter().any(is_plain_root))
}

fn is_unused(glob: &str, names: &[&str]) -> bool {
    !glob.starts_with('!') && !names.iter().any(|name| globs::matches(glob, name))
}

pub fn unused_globs(options: &RunOptions, units: &[UnitSpec]) -> Option<Warning> {
    let below: Vec<_> = units
        .iter()
        .filter_map(|unit| below_dir(options, unit.folder()))
        .collect();
    let unused: Vec<_> = items(&options.units)
        .iter()
        .filter(|glob| is_unused(glob, &below))
        .collect();
    (!unused.is_empty()).then(|| {
        WarningCode::IgnoredSetting.says(format!(
            "No unit matches {} of units.",
            text::list(unused, 10)
        ))
    })
}

/// A glob with a slip in it would leave a unit its default settings, or the wrong role.
pub fn misspelt_glob(
    tree: &Path,
    options: &RunOptions,
    tables: &UnitTables,
    units: &[UnitSpec],
) -> Result<Option<Error>> {
    let names = Vec::from_iter(units.iter().map(UnitSpec::folder).collect::<BTreeSet<_>>());
    // What follows the @ may be a place of another fleet.
    let is_unused = |glob: &str, folders: &[&str]| {
        let of_folders = glob
            .rsplit_once('@')
            .map_or(glob, |(of_folders, _)| of_folders);
        is_unused(glob, folders) && is_unused(of_folders, folders)
    };
    let has_no_role =
        |name: &&str| entries(&options.role_arns).all(|(glob, _)| is_unused(glob, &[name]));
    // The role of a unit that has left the source is needed to destroy it.
    let roles_matter = names.iter().any(has_no_role) && options.destroy_removed.is_none();
    let of_roles = entries(&options.role_arns).filter(|_| roles_matter);
    let of_roles = of_roles.map(|(glob, _)| (glob, "role_arns", Code::InvalidRequest));
    let of_tables = tables
        .globs()
        .map(|glob| (glob, "tfrelay.toml", Code::InvalidStackFile));
    let unused: Vec<_> = of_roles
        .chain(of_tables)
        .filter(|(glob, ..)| is_unused(glob, &names))
        .collect();
    if unused.is_empty() {
        return Ok(None);
    }
    // They may be meant for units that other runs cover.
    let all = folders(tree, ".")?;
    let all: Vec<_> = all.iter().map(UnitName::as_str).collect();
    Ok(unused.into_iter().find(|(glob, ..)| is_unused(glob, &all)).map(|(glob, place, code)| {
        code.error(
            format!("{glob} of {place} matches no folder of the source"),
            format!(
                "Correct it, or remove it. A glob starts at the top of the source, and the units are {}.",
                text::list(&names, 12)
            ),
        )
    }))
}
