//! A unit's own settings, with their paths looked up in the source.

use std::path::Path;

use crate::{
    error::{Code, Result},
    request::{RunOptions, UnitSettings, UnitTables, relative_path},
};

/// A file is relative to the unit, or else to the top of the source. It comes back relative to `dir`.
pub fn settings_of(tree: &Path, options: &RunOptions, tables: &UnitTables, unit: &str) -> Result<UnitSettings> {
    let mut settings = tables.of(unit)?;
    let to_top = "../".repeat(options.dir().split('/').filter(|part| *part != ".").count());
    for (files, code) in
        [(&mut settings.var_files, Code::MissingVariable), (&mut settings.backend_config_files, Code::InvalidRequest)]
    {
        for file in files.iter_mut().flatten() {
            let mut places = [unit, "."].into_iter().filter_map(|base| relative_path(base, file));
            let found = places.find(|place| tree.join(place).is_file()).ok_or_else(|| {
                code.error(
                    format!("tfrelay.toml gives {unit} the file {file}, which the source lacks"),
                    "Commit it, or correct its path, which is relative to the unit.",
                )
            })?;
            *file = format!("{to_top}{found}");
        }
    }
    for name in settings.depends_on.iter_mut().flatten() {
        let base = if name.starts_with("..") { unit } else { "." };
        *name = relative_path(base, name).unwrap_or(name.clone());
    }
    Ok(settings)
}
