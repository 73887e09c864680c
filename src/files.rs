//! Listing, reading and writing local files.

use std::{
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use ignore::{DirEntry, WalkBuilder};

use crate::{
    error::{Code, Error, Result},
    text,
};

/// It changes when the entry does, and takes no reading of its content.
#[derive(PartialEq)]
pub enum Stamp {
    Folder,
    Link(PathBuf),
    File {
        size: u64,
        modified: SystemTime,
        permissions: std::fs::Permissions,
    },
}

impl Stamp {
    pub fn of(path: &Path) -> Result<Self> {
        let found = fs_err::symlink_metadata(path)?;
        Ok(if found.is_dir() {
            Self::Folder
        } else if found.is_symlink() {
            Self::Link(fs_err::read_link(path)?)
        } else {
            Self::File {
                size: found.len(),
                modified: found.modified()?,
                permissions: found.permissions(),
            }
        })
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    Ok(text::decode(&fs_err::read(path)?))
}

/// Writes by rename, so that no reader sees half of it.
pub fn write_atomic(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    fs_err::create_dir_all(dir)?;
    let mut staged = tempfile::NamedTempFile::new_in(dir)?;
    io::Write::write_all(&mut staged, bytes)?;
    staged.persist(path)?;
    Ok(())
}

/// What lies directly in `dir`, in order. Nothing, if it cannot be listed.
pub fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs_err::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

pub fn name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// Every file below `root`, in order.
pub fn under(root: &Path) -> Result<Vec<PathBuf>> {
    let paths = walk(root)
        .build()
        .map(|entry| entry.map(DirEntry::into_path).map_err(walk_error));
    paths
        .filter(|path| path.as_ref().map_or(true, |path| path.is_file()))
        .collect()
}

pub fn walk(root: &Path) -> WalkBuilder {
    let mut walk = WalkBuilder::new(root);
    walk.standard_filters(false).sort_by_file_name(Ord::cmp);
    walk
}

pub fn walk_error(error: ignore::Error) -> Error {
    io::Error::other(error).into()
}

pub fn free_bytes(dir: &Path) -> u64 {
    free_and_total_bytes(dir).map_or(u64::MAX, |(free, _)| free)
}

#[allow(
    clippy::useless_conversion,
    reason = "the field types differ between platforms"
)]
pub fn free_and_total_bytes(dir: &Path) -> io::Result<(u64, u64)> {
    let disk = nix::sys::statvfs::statvfs(dir)?;
    let bytes = |blocks| u64::from(blocks) * u64::from(disk.fragment_size());
    Ok((bytes(disk.blocks_available()), bytes(disk.blocks())))
}

/// Makes sure that `path` is a folder that only this user can enter.
pub fn private_dir(path: &Path) -> Result<()> {
    fs_err::create_dir_all(path)?;
    if fs_err::metadata(path)?.uid() != nix::unistd::geteuid().as_raw() {
        return Err(Code::InvalidSettings.error(
            format!(
                "{} belongs to another user, and tfrelay keeps secrets there",
                path.display()
            ),
            "Set TFRELAY_WORK_DIR to a folder of your own.",
        ));
    }
    Ok(fs_err::set_permissions(
        path,
        std::fs::Permissions::from_mode(0o700),
    )?)
}

/// A state, its backup or its lock. `s3.tfstate.tf` is code.
pub fn is_state(name: &str) -> bool {
    let is_backup = name.contains(".tfstate.") && name.ends_with(".backup");
    is_backup
        || [".tfstate", ".tfstate.d", ".tfstate.lock.info"]
            .iter()
            .any(|ending| name.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_to_a_full_device_is_disk_full() {
        let error = Error::from(fs_err::write("/dev/full", "x").unwrap_err());
        assert_eq!(error.code, Code::DiskFull);
    }
}
