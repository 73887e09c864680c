//! A provider's copy in the store: one compressed archive, and a record that points to it.

use super::{ProviderStore, Record};
use crate::{
    error::{Code, Result},
    provider::hash,
    store::{Body, pack::write_tar},
    task::blocking,
};
use std::path::{Path, PathBuf};

impl ProviderStore {
    fn archive_key(&self, h1: &str) -> String {
        self.key(&format!("providers/{}.tar.zst", hash::name(h1)))
    }

    pub(super) async fn download(&self, address: &str, name: &str, record: &Record) -> Result<Option<PathBuf>> {
        self.log.say(format!("fetching {address} from the store"));
        let (this, wanted) = (self.clone(), record.clone());
        let fetched = blocking(move || {
            this.disk.add(wanted.size + wanted.stored_size, |dir| {
                let archive = this.store.reader(&this.archive_key(&wanted.h1), wanted.stored_size, dir)?;
                Ok(tar::Archive::new(zstd::Decoder::new(archive)?).unpack(dir)?)
            })
        });
        match fetched.await {
            Ok((h1, dir)) if h1 == record.h1 => Ok(Some(dir)),
            Err(error) if error.code == Code::DiskFull => Err(error),
            _ => {
                self.log.say(format!("the stored copy of {address} is damaged; fetching it anew"));
                // Without its record it counts as absent, and the next upload replaces it.
                let _ = self.store.delete(&self.key(name)).await;
                let _ = fs_err::remove_file(self.disk.path(name));
                Ok(None)
            }
        }
    }

    pub(super) async fn upload(&self, name: &str, mut record: Record, dir: PathBuf) -> Result<()> {
        let stored = self.stored_record(name).await.filter(|stored| stored.h1 == record.h1);
        match &stored {
            Some(stored) => record = Record { zh: &stored.zh | &record.zh, ..stored.clone() },
            None => {
                let scratch = self.disk.path("");
                let (archive, size) = blocking(move || compress(&dir, &scratch)).await?;
                self.store.put(&self.archive_key(&record.h1), Body::File(archive.path())).await?;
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

fn compress(dir: &Path, scratch: &Path) -> Result<(tempfile::NamedTempFile, u64)> {
    let archive = tempfile::NamedTempFile::new_in(scratch)?;
    let mut packed = zstd::Encoder::new(archive.as_file(), 1)?;
    let size = write_tar(&fs_err::canonicalize(dir)?, &mut packed)?;
    packed.finish()?;
    Ok((archive, size))
}
