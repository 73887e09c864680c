//! On the command line, what an apply writes beside the code reaches the user's folder, as it does by hand.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use crate::{
    discover::is_working_file,
    engine::{Context, LOCAL_STATE_OVERRIDE},
    error::{Error, Result},
    files::{self, Stamp},
    provider::lock_file,
};

/// The files of the copy before the apply, by their paths from its top.
pub struct FilesBefore(BTreeMap<PathBuf, Stamp>);

fn is_tfrelays_own(path: &Path) -> bool {
    is_working_file(path) || path.ends_with(lock_file::NAME) || path.ends_with(LOCAL_STATE_OVERRIDE)
}

fn stamps(tree: &Path) -> Result<BTreeMap<PathBuf, Stamp>> {
    let mut walk = files::walk(tree);
    walk.filter_entry(|entry| !is_tfrelays_own(entry.path()));
    let mut stamps = BTreeMap::new();
    for entry in walk.build() {
        let path = entry.map_err(files::walk_error)?.into_path();
        let stamp = Stamp::of(&path)?;
        if matches!(stamp, Stamp::File { .. }) {
            let inside = path.strip_prefix(tree).map_err(Error::internal)?;
            stamps.insert(inside.to_owned(), stamp);
        }
    }
    Ok(stamps)
}

impl FilesBefore {
    /// This is `None` unless the plan was made from a folder that is on this machine.
    pub fn of(cx: &Context) -> Result<Option<Self>> {
        let home = cx.state_home.as_ref().filter(|home| home.is_dir());
        home.map(|_| stamps(&cx.tree).map(Self)).transpose()
    }

    /// Writes and deletes in the user's folder what the apply has written and deleted in the copy.
    pub fn carry_over(&self, cx: &Context) -> Result<()> {
        let Some(home) = &cx.state_home else {
            return Ok(());
        };
        let (now, secret) = (stamps(&cx.tree)?, cx.secret_files.copies_under(&cx.tree)?);
        for (file, stamp) in &now {
            let (copy, original) = (cx.tree.join(file), home.join(file));
            if self.0.get(file) != Some(stamp) && !secret.contains(&copy) {
                fs_err::create_dir_all(original.parent().unwrap_or(home))?;
                // The old one may be read-only.
                let _ = fs_err::remove_file(&original);
                fs_err::copy(copy, original)?;
                cx.log.say(format!("wrote {}", file.display()));
            }
        }
        for file in self.0.keys().filter(|file| !now.contains_key(*file)) {
            if home.join(file).is_file() {
                fs_err::remove_file(home.join(file))?;
                cx.log.say(format!("deleted {}", file.display()));
            }
        }
        Ok(())
    }
}
