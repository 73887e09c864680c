//! A provider's copy in the store: one compressed archive, and a record that points to it.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use zstd::stream::raw::CParameter;

use super::{ProviderStore, Record};
use crate::{
    digest,
    error::{Code, Error, Result},
    provider::hash,
    request::relative_path,
    store::{Body, pack::write_tar},
    task::blocking,
};

/// For the AWS provider, a ninth less than level 1. Another ninth would take six times as long to make.
const LEVEL: i32 = 3;

impl ProviderStore {
    fn archive_key(&self, h1: &str) -> String {
        self.key(&format!("providers/{}.tar.zst", hash::name(h1)))
    }

    pub(super) async fn download(
        &self,
        address: &str,
        name: &str,
        record: &Record,
    ) -> Result<Option<PathBuf>> {
        self.log.say(format!("fetching {address} from the store"));
        let (this, wanted) = (self.clone(), record.clone());
        let fetched = blocking(move || {
            let archive = this
                .store
                .reader(&this.archive_key(&wanted.h1), wanted.stored_size)?;
            let mut archive = Download {
                archive,
                failure: None,
            };
            let added = this
                .disk
                .add_hashed(wanted.size, |dir| unpack(&mut archive, dir));
            added.map_err(|error| archive.failure.unwrap_or(error))
        });
        match fetched.await {
            Ok((h1, dir)) if h1 == record.h1 => Ok(Some(dir)),
            Err(error) if error.code == Code::DiskFull => Err(error),
            Err(error) if matches!(error.code, Code::AwsError | Code::AccessDenied) => {
                self.log.say(format!(
                    "{address} could not be fetched from the store: {}",
                    error.cause
                ));
                Ok(None)
            }
            _ => {
                self.log.say(format!(
                    "the stored copy of {address} is damaged; fetching it anew"
                ));
                // Without its record it counts as absent, and the next upload replaces it.
                if self.side.writes_stored_cache() {
                    let _ = self.store.delete(&self.key(name)).await;
                }
                let _ = fs_err::remove_file(self.disk.path(name));
                Ok(None)
            }
        }
    }

    pub(super) async fn upload(&self, name: &str, mut record: Record, dir: PathBuf) -> Result<()> {
        let stored = self
            .stored_record(name)
            .await
            .filter(|stored| stored.h1 == record.h1);
        match &stored {
            Some(stored) => {
                record = Record {
                    zh: &stored.zh | &record.zh,
                    ..stored.clone()
                }
            }
            None => {
                let scratch = self.disk.path("");
                let (archive, size) = blocking(move || compress(&dir, &scratch)).await?;
                self.store
                    .put(&self.archive_key(&record.h1), Body::File(archive.path()))
                    .await?;
                (record.size, record.stored_size) = (size, archive.as_file().metadata()?.len());
            }
        }
        // The record goes last: whoever reads it finds the archive.
        if stored.as_ref() != Some(&record) {
            self.store.write(&self.key(name), &record).await?;
        }
        self.write_record(name, &record)
    }
}

/// Keeps the store's own error, which would otherwise look like damage to the archive.
struct Download {
    archive: Box<dyn Read + Send>,
    failure: Option<Error>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.archive.read(buffer).inspect_err(|error| {
            self.failure = error
                .get_ref()
                .and_then(|inner| inner.downcast_ref())
                .cloned();
        })
    }
}

/// Returns each file with its SHA-256.
fn unpack(archive: impl Read, dir: &Path) -> Result<Vec<(PathBuf, String)>> {
    let (mut tar, mut hashed) = (tar::Archive::new(zstd::Decoder::new(archive)?), Vec::new());
    for entry in tar.entries()? {
        let entry = entry?;
        let name = relative_path(".", &String::from_utf8_lossy(&entry.path_bytes()));
        let path =
            dir.join(name.ok_or_else(|| std::io::Error::other("an entry leaves the package"))?);
        fs_err::create_dir_all(path.parent().unwrap_or(dir))?;
        // Only a new file, so that no hash is of an earlier entry with the same name.
        let hash = digest::copy(entry, fs_err::File::create_new(&path)?)?;
        hashed.push((path, hash));
    }
    Ok(hashed)
}

fn compress(dir: &Path, scratch: &Path) -> Result<(tempfile::NamedTempFile, u64)> {
    let archive = tempfile::NamedTempFile::new_in(scratch)?;
    let mut packed = zstd::Encoder::new(archive.as_file(), LEVEL)?;
    // Short jobs take a third of the memory, and a longer overlap makes up for them.
    packed.set_parameter(CParameter::JobSize(2 << 20))?;
    packed.set_parameter(CParameter::OverlapSizeLog(8))?;
    packed.multithread(
        std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4) as u32),
    )?;
    let size = write_tar(&fs_err::canonicalize(dir)?, &mut packed)?;
    packed.finish()?;
    Ok((archive, size))
}
