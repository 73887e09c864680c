//! Providers on local disk: keyed by content, read-only, published by rename, freed by least use.

use std::{
    fs::File,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use parking_lot::Mutex;

use super::hash;
use crate::{digest, error::Result, files};

/// Left free for sources, bundles and Terraform's own files.
const HEADROOM: u64 = 1 << 30;

#[derive(Clone)]
pub struct Disk {
    root: PathBuf,
    /// Shared locks on the packages that this job uses, so that nobody frees them.
    in_use: Arc<Mutex<Vec<File>>>,
}

impl Disk {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            in_use: Arc::default(),
        }
    }

    pub fn path(&self, part: &str) -> PathBuf {
        self.root.join(part)
    }

    pub fn h1(&self, dir: &Path) -> Result<String> {
        hash::h1(dir, &self.path("hashes"))
    }

    fn package_dir(&self, h1: &str) -> PathBuf {
        self.path("providers").join(hash::name(h1))
    }

    /// The package with that hash. One that has been altered is dropped.
    pub fn find(&self, h1: &str) -> Result<Option<PathBuf>> {
        let dir = self.package_dir(h1);
        let Ok(handle) = File::open(&dir) else {
            let elsewhere = fs_err::read_to_string(self.path("elsewhere").join(hash::name(h1)))
                .ok()
                .map(PathBuf::from);
            return Ok(elsewhere.filter(|dir| self.h1(dir).is_ok_and(|found| found == h1)));
        };
        handle.lock_shared()?;
        if self.h1(&dir).ok().as_deref() != Some(h1) {
            discard(&dir);
            return Ok(None);
        }
        handle.set_modified(SystemTime::now())?;
        self.in_use.lock().push(handle);
        Ok(Some(dir))
    }

    /// Has `fill` write a package of about `size` bytes, and files it under the hash it turns out to have.
    pub fn add(
        &self,
        size: u64,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<(String, PathBuf)> {
        self.add_hashed(size, |dir| fill(dir).map(|()| Vec::new()))
    }

    /// `fill` returns the SHA-256 of files that it has hashed as it wrote them, so that they are not read again.
    pub fn add_hashed(
        &self,
        size: u64,
        fill: impl FnOnce(&Path) -> Result<Vec<(PathBuf, String)>>,
    ) -> Result<(String, PathBuf)> {
        let providers = self.path("providers");
        fs_err::create_dir_all(&providers)?;
        self.free_until(|| files::free_bytes(&providers) > size + HEADROOM);
        let staged = tempfile::Builder::new()
            .prefix(".new")
            .tempdir_in(&providers)?;
        let filling = File::open(staged.path())?;
        filling.lock_shared()?;
        let hashed = fill(staged.path())?;
        for file in files::under(staged.path())? {
            fs_err::set_permissions(file, std::fs::Permissions::from_mode(0o555))?;
        }
        for (file, hash) in hashed {
            digest::remembered(&self.path("hashes"), &file, || Ok(hash))?;
        }
        let h1 = self.h1(staged.path())?;
        if self.find(&h1)?.is_none() {
            // Losing this race to another process leaves the same content in place.
            let _ = fs_err::rename(staged.path(), self.package_dir(&h1));
            self.in_use.lock().push(filling);
        }
        Ok((h1.clone(), self.package_dir(&h1)))
    }

    /// Remembers where a package lies that Terraform only linked to, such as in a mirror of its own.
    pub fn add_in_place(&self, link: &Path) -> Result<(String, PathBuf)> {
        let (h1, dir) = (self.h1(link)?, fs_err::canonicalize(link)?);
        files::write_atomic(
            &self.path("elsewhere").join(hash::name(&h1)),
            dir.as_os_str().as_encoded_bytes(),
        )?;
        Ok((h1, dir))
    }

    /// Makes room for a download of unknown size, or for a source.
    pub fn keep_headroom(&self) {
        self.free_until(|| files::free_bytes(&self.root) > HEADROOM);
    }

    fn free_until(&self, enough: impl Fn() -> bool) {
        let mut by_age = files::entries(&self.path("providers"));
        by_age.sort_by_cached_key(|dir| dir.metadata().and_then(|found| found.modified()).ok());
        for dir in by_age.into_iter().take_while(|_| !enough()) {
            if let Ok(handle) = File::open(&dir)
                && handle.try_lock().is_ok()
            {
                discard(&dir);
            }
        }
    }
}

fn discard(dir: &Path) {
    // What cannot be removed fails its next check again, and is never run.
    let _ = fs_err::remove_dir_all(dir);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(disk: &Disk, content: &str) -> (String, PathBuf) {
        disk.add(0, |dir| {
            Ok(fs_err::write(dir.join("terraform-provider-x"), content)?)
        })
        .unwrap()
    }

    #[test]
    fn the_least_recently_used_goes_first_and_none_in_use() {
        let root = tempfile::tempdir().unwrap();
        let new_job = || Disk::new(root.path().into());
        let [held, old, recent] = ["held", "old", "recent"].map(|content| add(&new_job(), content));
        let job = new_job();
        job.find(&held.0).unwrap().unwrap();
        for (age, (_, dir)) in [(1, &held), (2, &old), (3, &recent)] {
            File::open(dir)
                .unwrap()
                .set_modified(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(age))
                .unwrap();
        }
        job.free_until(|| !old.1.exists());
        assert_eq!(
            [held, old, recent].map(|(_, dir)| dir.exists()),
            [true, false, true]
        );
    }

    #[test]
    fn an_altered_package_is_dropped() {
        let root = tempfile::tempdir().unwrap();
        let disk = Disk::new(root.path().into());
        let (h1, dir) = add(&disk, "good");
        files::write_atomic(&dir.join("terraform-provider-x"), b"evil").unwrap();
        assert_eq!(disk.find(&h1).unwrap(), None);
        assert!(!dir.exists());
    }
}
