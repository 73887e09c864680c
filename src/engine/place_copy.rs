//! The copy of the source that one unit of a fleet runs in.
//!
//! Terraform and providers write beside the code, so the places of one root cannot share it. Each has a copy for as long
//! as it runs, and the bundle keeps only what was changed in that copy.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use tfrelay_core::run::manifest;

use crate::{
    error::{Error, Result},
    files::{self, Stamp},
};

const CHANGED: &str = "changed";
const DELETED: &str = "deleted.json";

/// Call [`Self::open`] before anything runs in [`Self::tree`], and [`Self::close`] to keep what that has written.
pub struct PlaceCopy {
    pub source: PathBuf,
    folder: PathBuf,
    /// While the copy is open, this has each entry that came from the source.
    copied: Mutex<Option<BTreeMap<PathBuf, Stamp>>>,
}

impl PlaceCopy {
    pub fn new(source: PathBuf, unit: &str) -> Self {
        Self {
            folder: source.with_file_name(manifest::place_folder(unit)),
            source,
            copied: Mutex::default(),
        }
    }

    /// This is the same path at plan and at apply.
    pub fn tree(&self) -> PathBuf {
        self.folder.join("src")
    }

    pub fn open(&self) -> Result<()> {
        let mut copied = self.copied.lock();
        if copied.is_some() {
            return Ok(());
        }
        let tree = self.tree();
        fs_err::create_dir_all(&tree)?;
        let stamps = copy_entries(&self.source, &tree)?;
        if self.folder.join(CHANGED).exists() {
            let deleted: Vec<PathBuf> =
                serde_json::from_slice(&fs_err::read(self.folder.join(DELETED))?)
                    .map_err(Error::internal)?;
            for entry in deleted.iter().filter(|entry| stamps.contains_key(*entry)) {
                remove(&tree.join(entry))?;
            }
            copy_entries(&self.folder.join(CHANGED), &tree)?;
        }
        *copied = Some(stamps);
        Ok(())
    }

    pub fn close(&self) -> Result<()> {
        let Some(stamps) = self.copied.lock().take() else {
            return Ok(());
        };
        let (tree, changed) = (self.tree(), self.folder.join(CHANGED));
        remove(&changed)?;
        fs_err::create_dir(&changed)?;
        let deleted: Vec<_> = stamps
            .keys()
            .filter(|entry| tree.join(entry).symlink_metadata().is_err())
            .collect();
        fs_err::write(
            self.folder.join(DELETED),
            serde_json::to_vec(&deleted).map_err(Error::internal)?,
        )?;

        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            for path in files::entries(&tree.join(&folder)) {
                let entry = folder.join(path.file_name().unwrap_or_default());
                let stamp = Stamp::of(&path)?;
                if stamps.get(&entry) != Some(&stamp) {
                    fs_err::create_dir_all(changed.join(&folder))?;
                    fs_err::rename(path, changed.join(entry))?;
                } else if stamp == Stamp::Folder {
                    folders.push(entry);
                }
            }
        }
        remove(&tree)
    }
}

impl Drop for PlaceCopy {
    fn drop(&mut self) {
        if self.copied.get_mut().is_some() {
            // The run's folder goes too, at the end of the job.
            let _ = remove(&self.tree());
        }
    }
}

/// Copies what is in `from` over what is in `to`, and returns the stamp of each copy.
fn copy_entries(from: &Path, to: &Path) -> Result<BTreeMap<PathBuf, Stamp>> {
    let mut stamps = BTreeMap::new();
    for found in files::walk(from).build().skip(1) {
        let original = found.map_err(files::walk_error)?.into_path();
        let entry = original.strip_prefix(from).map_err(Error::internal)?;
        let (stamp, copy) = (Stamp::of(&original)?, to.join(entry));
        if stamp != Stamp::Folder || copy.is_symlink() || !copy.is_dir() {
            remove(&copy)?;
        }
        match stamp {
            Stamp::Folder => fs_err::create_dir_all(&copy)?,
            Stamp::Link(target) => fs_err::os::unix::fs::symlink(target, &copy)?,
            Stamp::File { .. } => _ = fs_err::copy(&original, &copy)?,
        }
        stamps.insert(entry.to_owned(), Stamp::of(&copy)?);
    }
    Ok(stamps)
}

fn remove(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => Ok(fs_err::remove_dir_all(path)?),
        Ok(_) => Ok(fs_err::remove_file(path)?),
        Err(_) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents(tree: &Path) -> Vec<String> {
        let describe = |file: PathBuf| {
            format!(
                "{}={}",
                file.strip_prefix(tree).unwrap().display(),
                files::read_text(&file).unwrap()
            )
        };
        files::under(tree)
            .unwrap()
            .into_iter()
            .map(describe)
            .collect()
    }

    #[test]
    fn a_place_finds_its_own_changes_again_and_no_other_sees_them() {
        let run = tempfile::tempdir().unwrap();
        let source = run.path().join("src");
        for name in ["root/main.tf", "root/gone", "module/built.zip"] {
            files::write_atomic(&source.join(name), b"old").unwrap();
        }
        fs_err::os::unix::fs::symlink("../module/built.zip", source.join("root/link")).unwrap();
        let original = contents(&source);

        let [one, other] = ["root@a", "root@b"].map(|unit| PlaceCopy::new(source.clone(), unit));
        one.open().unwrap();
        fs_err::write(one.tree().join("root/link"), "rebuilt").unwrap();
        fs_err::remove_file(one.tree().join("root/gone")).unwrap();
        files::write_atomic(&one.tree().join("root/.terraform/record"), b"new").unwrap();
        let left = contents(&one.tree());
        for _ in 0..2 {
            one.close().unwrap();
            assert_eq!(
                contents(&one.folder.join(CHANGED)),
                ["module/built.zip=rebuilt", "root/.terraform/record=new"]
            );
            assert!(!one.tree().exists());
            one.open().unwrap();
            assert_eq!(contents(&one.tree()), left);
        }
        other.open().unwrap();
        assert_eq!(
            [contents(&other.tree()), contents(&source)],
            [original.clone(), original]
        );
    }
}
