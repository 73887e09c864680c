//! A folder's units with their own settings, whose paths are looked up in the source.

use std::path::Path;

use tfrelay_core::unit::{UnitSpec, place, placeholders};

use crate::{
    error::{Code, Result},
    request::{RunOptions, UnitTables, relative_path},
};

/// Returns the one unit of that folder, or in a fleet one for each of its places.
pub fn units_in(
    tree: &Path,
    options: &RunOptions,
    tables: &UnitTables,
    folder: &str,
) -> Result<Vec<UnitSpec>> {
    let places = match &options.fleet {
        Some(fleet) => {
            let kept_to = tables.of(folder.into())?.fleet_region;
            place::of_root(fleet, folder, kept_to.as_ref())?
                .into_iter()
                .map(Some)
                .collect()
        }
        None => vec![None],
    };
    places
        .into_iter()
        .map(|place| with_settings(tree, options, tables, UnitSpec::at(folder, place)))
        .collect()
}

/// A file is relative to the unit, or else to the top of the source. It comes back relative to `dir`.
pub fn with_settings(
    tree: &Path,
    options: &RunOptions,
    tables: &UnitTables,
    unit: UnitSpec,
) -> Result<UnitSpec> {
    let folder = unit.folder();
    let mut settings = tables.of(unit.glob_target())?;
    let may_lack_files = options.clone().with(&settings).may_lack_files();
    let to_top = "../".repeat(options.dir().split('/').filter(|part| *part != ".").count());
    for (files, code) in [
        (&mut settings.var_files, Code::MissingVariable),
        (&mut settings.backend_config_files, Code::InvalidRequest),
    ] {
        for file in files.iter_mut().flatten() {
            let name = placeholders::in_file_name(file, unit.place.as_ref())?;
            let mut paths = [folder, "."]
                .into_iter()
                .filter_map(|base| relative_path(base, &name));
            let found = paths
                .find(|path| tree.join(path).is_file())
                .or_else(|| relative_path(folder, &name).filter(|_| may_lack_files))
                .ok_or_else(|| {
                    code.error(
                        format!(
                            "tfrelay.toml gives {} the file {name}, which the source lacks",
                            unit.name
                        ),
                        "Commit it, or correct its path, which is relative to the unit.",
                    )
                })?;
            *file = format!("{to_top}{found}");
        }
    }
    for name in settings.depends_on.iter_mut().flatten() {
        let base = if name.starts_with("..") { folder } else { "." };
        *name = name_beside(
            &unit,
            tables,
            &relative_path(base, name).unwrap_or(name.clone()),
        )?;
    }
    // A placeholder that cannot be filled in is found here, before Terraform runs for any unit.
    placeholders::fill(&mut options.clone().with(&settings), unit.place.as_ref())?;
    Ok(UnitSpec {
        is_picked: options.picks_units(),
        settings,
        ..unit
    })
}

/// Returns the name of the unit that `unit` means when it depends on `folder`.
pub fn name_beside(unit: &UnitSpec, tables: &UnitTables, folder: &str) -> Result<String> {
    let Some(place) = &unit.place else {
        return Ok(folder.to_owned());
    };
    let kept_to = tables.of(folder.into())?.fleet_region;
    Ok(place
        .kept_to(kept_to.as_ref())
        .unit_name(folder)
        .to_string())
}
