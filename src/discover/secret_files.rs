//! The secret files that Terragrunt needs before it can read a tree.

use std::collections::BTreeSet;

use super::{is_picked, picked};
use crate::{
    engine::{Context, terragrunt},
    error::Result,
    request::{SecretFile, UnitTables},
};

/// Terragrunt evaluates the files of other units than the one that it runs, and those may read a secret file.
///
/// A path that leaves the source is left out here, since its folder may hold only a file for others to include.
pub fn secret_files_of_terragrunt(cx: &Context, tables: &UnitTables) -> Result<Vec<SecretFile>> {
    let mut all = BTreeSet::new();
    if cx.options.secret_files.is_none() && !tables.has_secret_files() {
        return Ok(Vec::new());
    }
    for folder in picked::folders(&cx.tree, ".")? {
        if !terragrunt::is_unit(&cx.tree.join(folder.as_str())) {
            continue;
        }
        let mut options = cx.options.clone();
        if is_picked(&options, &folder) {
            options = options.with(&tables.of(folder.as_str().into())?);
        }
        all.extend(options.secret_files_in(&folder).flatten());
    }
    Ok(Vec::from_iter(all))
}
