//! Scratch space under `TFRELAY_WORK_DIR`. A folder is in use for as long as its lock is held.

use std::{
    fs::{File, TryLockError},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use super::Job;
use crate::{
    digest,
    error::{Code, Result, out_of_time},
    files,
    request::RunOptions,
};

/// A provider's socket lies two levels below, and a socket's path holds about 100 bytes.
const LONGEST_TMP: usize = 60;

/// A folder that is emptied before use and removed after it.
pub struct LockedDir {
    pub path: PathBuf,
    lock: File,
}

impl LockedDir {
    fn try_take(path: &Path) -> Result<Option<Self>> {
        let lock_path = path.with_extension("lock");
        let lock = fs_err::File::create(&lock_path)?.into_file();
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            other => other.map_err(std::io::Error::from)?,
        }
        // The last holder removes the lock file, and a lock on a removed file guards nothing.
        if lock.metadata()?.nlink() == 0 {
            return Ok(None);
        }
        remove(path);
        fs_err::create_dir(path)?;
        Ok(Some(Self {
            path: path.to_owned(),
            lock,
        }))
    }

    /// The same path on every run, since a plan may hold `path.cwd`.
    pub fn path_for(work_dir: &Path, options: &RunOptions) -> PathBuf {
        work_dir.join("units").join(digest::short(
            serde_json::json!([options.stack, options.dir(), options.workspace]).to_string(),
        ))
    }

    /// Waits for its turn at a path that [`Self::path_for`] once gave, perhaps on another machine.
    pub async fn take(job: &Job, path: &Path) -> Result<Self> {
        let is_ours = path.file_name().is_some_and(|name| {
            name.len() == 16 && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit)
        });
        let units = path
            .parent()
            .filter(|units| is_ours && path.is_absolute() && units.ends_with("units"));
        let units = units.ok_or_else(|| {
            Code::PlanAltered.error(
                format!("{} is not a path that tfrelay plans in", path.display()),
                "Plan again.",
            )
        })?;
        files::private_dir(units).map_err(|error| {
            error.code.error(
                format!(
                    "the run needs the folder {}, where it was planned: {}",
                    path.display(),
                    error.cause
                ),
                "Give plan and apply the same TFRELAY_WORK_DIR, and one that both can write.",
            )
        })?;
        let mut said = false;
        loop {
            if let Some(taken) = Self::try_take(path)? {
                return Ok(taken);
            }
            if !std::mem::replace(&mut said, true) {
                job.log.say(format!(
                    "waiting for another run that uses {}",
                    path.display()
                ));
            }
            if !job.budget.pause(Duration::from_millis(100)).await {
                return Err(out_of_time("waiting for the work folder"));
            }
        }
    }

    pub fn is_taken(path: &Path) -> bool {
        File::open(path.with_extension("lock"))
            .is_ok_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// The same for two processes only if this folder's lock keeps them apart. A copy of the disk has another.
    pub fn disk_id(&self) -> Result<String> {
        let mark = self.path.join("../../cache/disk-id");
        fs_err::create_dir_all(mark.with_file_name(""))?;
        fs_err::OpenOptions::new()
            .create(true)
            .append(true)
            .open(&mark)?;
        Ok(digest::short(digest::stamp(&mark)?))
    }

    pub fn empty(&self) -> Result<()> {
        remove(&self.path);
        Ok(fs_err::create_dir(&self.path)?)
    }
}

impl Drop for LockedDir {
    fn drop(&mut self) {
        remove(&self.path);
        let _ = fs_err::remove_file(self.path.with_extension("lock"));
        let _ = self.lock.unlock();
    }
}

fn remove(dir: &Path) {
    if fs_err::remove_dir_all(dir).is_err() && dir.is_dir() {
        // A provisioner may have left folders read-only, as Go's module cache is.
        let _ = fs_err::set_permissions(dir, std::fs::Permissions::from_mode(0o700));
        files::entries(dir)
            .iter()
            .filter(|child| child.is_dir() && !child.is_symlink())
            .for_each(|child| remove(child));
        let _ = fs_err::remove_dir_all(dir);
    }
}

/// One job's own files.
pub struct ScratchDir {
    dir: LockedDir,
    /// Only where the work folder's path is too long for sockets.
    elsewhere: Option<tempfile::TempDir>,
}

impl ScratchDir {
    pub fn new(work_dir: &Path) -> Result<Self> {
        files::private_dir(work_dir)?;
        let jobs = work_dir.join("jobs");
        fs_err::create_dir_all(&jobs)?;
        // What a killed job left: taking a folder and dropping it removes it.
        for area in [&jobs, &work_dir.join("units")] {
            files::entries(area)
                .iter()
                .filter(|path| path.is_dir())
                .for_each(|path| drop(LockedDir::try_take(path)));
        }
        let dir = loop {
            if let Some(dir) = LockedDir::try_take(&jobs.join(&super::new_id()[..8]))? {
                break dir;
            }
        };
        let too_long = dir.path.as_os_str().len() + "/tmp".len() > LONGEST_TMP;
        let private = std::fs::Permissions::from_mode(0o700);
        let elsewhere = too_long
            .then(|| {
                tempfile::Builder::new()
                    .prefix("tfrelay")
                    .permissions(private)
                    .tempdir_in("/tmp")
            })
            .transpose()?;
        let scratch = Self { dir, elsewhere };
        [scratch.tmp(), scratch.path("home")]
            .iter()
            .try_for_each(fs_err::create_dir_all)?;
        Ok(scratch)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path.join(name)
    }

    pub fn tmp(&self) -> PathBuf {
        self.elsewhere
            .as_ref()
            .map_or_else(|| self.path("tmp"), |dir| dir.path().to_owned())
    }
}
