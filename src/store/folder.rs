//! The store over a local folder.

use std::{
    io,
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use jiff::Timestamp;
use percent_encoding::percent_encode;

use super::{Body, Condition};
use crate::{digest, error::Result, files, text::URL_UNRESERVED};

#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(root: &Path) -> Result<Self> {
        Ok(Self(std::path::absolute(root)?))
    }

    pub fn path(&self, key: &str) -> PathBuf {
        self.0.join(key)
    }

    pub fn link(&self, key: &str) -> String {
        const PATH: &percent_encoding::AsciiSet = &URL_UNRESERVED.remove(b'/');
        format!(
            "file://{}",
            percent_encode(self.path(key).as_os_str().as_bytes(), PATH)
        )
    }

    pub fn get(&self, key: &str) -> Result<Option<(Bytes, String)>> {
        Ok(if_found(fs_err::read(self.path(key)))?.map(|bytes| {
            let version = digest::of_bytes(&bytes);
            (bytes.into(), version)
        }))
    }

    pub fn modified(&self, key: &str) -> Result<Option<Timestamp>> {
        let time = if_found(fs_err::metadata(self.path(key)).and_then(|file| file.modified()))?;
        Ok(time.and_then(|time| time.try_into().ok()))
    }

    pub fn put(
        &self,
        key: &str,
        body: Body<'_>,
        condition: Condition<'_>,
    ) -> Result<Option<String>> {
        let path = self.path(key);
        let dir = path.parent().unwrap_or(&self.0);
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(dir)?;
        let mut staged = tempfile::NamedTempFile::new_in(dir)?;
        let version = match body {
            Body::Bytes(bytes) => {
                io::Write::write_all(&mut staged, bytes).map(|()| digest::of_bytes(bytes))?
            }
            Body::File(from) => {
                io::copy(fs_err::File::open(from)?.file_mut(), staged.as_file_mut())
                    .map(|_| String::new())?
            }
        };
        // Makes the check and the rename one step, among processes too.
        let dir_lock = fs_err::File::open(dir)?.into_file();
        dir_lock.lock()?;
        let holds = match condition {
            Condition::Always => true,
            Condition::Absent => !path.exists(),
            Condition::Version(expected) => {
                self.get(key)?.is_some_and(|(_, found)| found == expected)
            }
        };
        if holds {
            staged.persist(&path).map_err(io::Error::from)?;
        }
        dir_lock.unlock()?;
        Ok(holds.then_some(version))
    }

    pub fn download(&self, key: &str, to: &Path) -> Result<bool> {
        Ok(self.path(key).is_file() && fs_err::copy(self.path(key), to).map(|_| true)?)
    }

    pub fn list(&self, prefix: &str) -> Result<Vec<String>> {
        if !self.path(prefix).is_dir() {
            return Ok(Vec::new());
        }
        let files = files::under(&self.path(prefix))?;
        Ok(files
            .iter()
            .filter_map(|file| file.strip_prefix(&self.0).ok()?.to_str().map(str::to_owned))
            .collect())
    }

    pub fn delete(&self, key: &str) -> Result<()> {
        Ok(if_found(fs_err::remove_file(self.path(key))).map(drop)?)
    }
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
