//! Finds a pinned provider: on local disk, in the mirror, or in the store.

mod archive;
mod prefetch;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tfrelay_core::format;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Package,
    disk::Disk,
    hash,
    lock_file::{LockFile, Pin, mismatch},
    platform,
    schema_cache::SchemaCache,
    type_name,
};
use crate::{
    error::{Error, Result},
    files,
    log::Log,
    request::EngineKind,
    store::{
        Store,
        layout::FunctionKind,
        unpack::{Origin, unpack},
    },
    task::blocking,
    terraform::tools::package_dir,
};

/// What is known of one version of a provider for this platform.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    h1: String,
    /// Each set holds this package's `zh:`. Terraform does not say which of a lock file's hashes
    /// it matched, so a lock file vouches for the package only if it has a whole set.
    zh: BTreeSet<BTreeSet<String>>,
    size: u64,
    stored_size: u64,
}

impl Record {
    fn matches(&self, pin: &Pin) -> bool {
        pin.hashes.contains(&self.h1) || self.zh.iter().any(|set| set.is_subset(&pin.hashes))
    }
}

#[derive(Clone)]
pub struct ProviderStore {
    disk: Disk,
    store: Store,
    side: FunctionKind,
    mirror: Option<PathBuf>,
    log: Log,
    uploads: Arc<Mutex<BTreeMap<String, AbortOnDropHandle<()>>>>,
    /// Units of one job take turns, so that a provider is fetched and hashed once.
    /// It guards the pins that the job has used.
    install_lock: Arc<tokio::sync::Mutex<LockFile>>,
}

impl ProviderStore {
    pub fn new(work_dir: &Path, store: &Store, side: FunctionKind, mirror: Option<PathBuf>, log: &Log) -> Self {
        let disk = Disk::new(work_dir.join(side.cache()));
        disk.keep_headroom();
        Self {
            disk,
            store: store.clone(),
            side,
            mirror,
            log: log.clone(),
            uploads: Arc::default(),
            install_lock: Arc::default(),
        }
    }

    pub fn schemas(&self) -> SchemaCache {
        SchemaCache::new(self.disk.path("schemas"), &self.store, self.side, &self.log)
    }

    fn record_name(address: &str, version: &str) -> String {
        format!("records/{address}/{version}/{}.json", platform())
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.side.cache())
    }

    fn local_record(&self, name: &str) -> Option<Record> {
        format::decode(name, &fs_err::read(self.disk.path(name)).ok()?).ok()
    }

    /// A cache that cannot be read only costs time.
    async fn stored_record(&self, name: &str) -> Option<Record> {
        self.store
            .read(&self.key(name))
            .await
            .inspect_err(|error| self.log.say(format!("provider cache: {}", error.cause)))
            .ok()?
    }

    /// The package that `pin` vouches for, or `None` if Terraform has to fetch it.
    pub async fn find(&self, address: &str, pin: &Pin, engine: EngineKind) -> Result<Option<Package>> {
        let mut used = self.install_lock.lock().await;
        used.pins.insert(address.to_owned(), pin.clone());
        self.look_for(address, pin, engine).await
    }

    async fn look_for(&self, address: &str, pin: &Pin, engine: EngineKind) -> Result<Option<Package>> {
        let name = Self::record_name(address, &pin.version);
        let package = |h1: &str, dir| Package {
            address: address.to_owned(),
            version: pin.version.clone(),
            h1: h1.to_owned(),
            dir,
        };

        let local = self.local_record(&name).filter(|record| record.matches(pin));
        if let Some(Record { h1, .. }) = &local {
            let (disk, wanted) = (self.disk.clone(), h1.clone());
            if let Some(dir) = blocking(move || disk.find(&wanted)).await? {
                return Ok(Some(package(h1, dir)));
            }
        }

        if let Some((record, dir)) =
            self.in_image(address, &pin.version).await?.filter(|(record, _)| record.matches(pin))
        {
            return Ok(Some(package(&record.h1, dir)));
        }

        let mirrored = self.mirrored(address, &pin.version).await?;
        if let Some((record, dir)) = mirrored
            .as_ref()
            .filter(|(record, _)| record.matches(pin) || local.as_ref().is_some_and(|known| known.h1 == record.h1))
        {
            self.keep(&name, record.clone(), dir, true)?;
            return Ok(Some(package(&record.h1, dir.clone())));
        }

        if let Some(record) = self.stored_record(&name).await.filter(|record| record.matches(pin)) {
            let same_in_mirror =
                mirrored.as_ref().filter(|(found, _)| found.h1 == record.h1).map(|(_, dir)| dir.clone());
            let dir = match same_in_mirror {
                Some(dir) => Some(dir),
                None => self.download(address, &name, &record).await?,
            };
            if let Some(dir) = dir {
                self.write_record(&name, &record)?;
                return Ok(Some(package(&record.h1, dir)));
            }
        }
        match mirrored {
            Some(_) => Err(mismatch(address, pin, engine)),
            None => Ok(None),
        }
    }

    /// `make image` leaves the `zh:` hashes that it checked a package against beside it.
    async fn in_image(&self, address: &str, version: &str) -> Result<Option<(Record, PathBuf)>> {
        let dir = package_dir().map(|package| package.join("providers").join(address).join(version).join(platform()));
        let (Some(dir), disk) = (dir.filter(|dir| dir.is_dir()), self.disk.clone()) else { return Ok(None) };
        let zips: BTreeSet<_> =
            files::read_text(&dir.with_extension("zh")).unwrap_or_default().lines().map(str::to_owned).collect();
        let zh = Some(zips).filter(|zips| !zips.is_empty()).into_iter().collect();
        blocking(move || Ok(Some((Record { h1: disk.h1(&dir)?, zh, ..Record::default() }, dir)))).await
    }

    /// An unpacked package is used where it lies: copying a gigabyte would gain nothing.
    async fn mirrored(&self, address: &str, version: &str) -> Result<Option<(Record, PathBuf)>> {
        let Some(provider) = self.mirror.as_ref().map(|mirror| mirror.join(address)) else { return Ok(None) };
        let unpacked = provider.join(version).join(platform());
        let packed = provider.join(format!("terraform-provider-{}_{version}_{}.zip", type_name(address), platform()));
        let disk = self.disk.clone();
        blocking(move || {
            if unpacked.is_dir() {
                return Ok(Some((Record { h1: disk.h1(&unpacked)?, ..Record::default() }, unpacked)));
            }
            if !packed.is_file() {
                return Ok(None);
            }
            let (h1, dir) =
                disk.add(fs_err::metadata(&packed)?.len() * 6, |dir| unpack(&packed, dir, Origin::Bundle))?;
            Ok(Some((Record { h1, zh: [[hash::zh(&packed)?].into()].into(), ..Record::default() }, dir)))
        })
        .await
    }

    /// Takes over a package that Terraform has installed at `installed`, against `committed` if
    /// the lock file pinned it. `written` is the pin that Terraform left.
    pub async fn adopt(
        &self,
        address: &str,
        installed: &Path,
        committed: Option<&Pin>,
        written: &Pin,
        engine: EngineKind,
    ) -> Result<Package> {
        let _guard = self.install_lock.lock().await;
        // A link leads into an unpacked mirror or cache, where Terraform cannot check a `zh:`.
        let linked = installed.is_symlink();
        let (disk, from) = (self.disk.clone(), installed.to_owned());
        let (h1, dir) = blocking(move || {
            if linked {
                return disk.add_in_place(&from);
            }
            disk.add(0, |dir| Ok(fs_err::rename(&from, dir)?))
        })
        .await?;

        let pin = committed.unwrap_or(written);
        let zips: BTreeSet<String> = pin.hashes.iter().filter(|hash| hash.starts_with("zh:")).cloned().collect();
        let matched_by_h1 = committed.is_some_and(|pin| pin.hashes.contains(&h1));
        let checked_by_zh = !linked && !matched_by_h1 && !zips.is_empty();
        if !pin.hashes.contains(&h1) && !checked_by_zh {
            return Err(mismatch(address, pin, engine));
        }
        let record =
            Record { h1: h1.clone(), zh: checked_by_zh.then_some(zips).into_iter().collect(), ..Record::default() };
        self.keep(&Self::record_name(address, &written.version), record, &dir, linked)?;
        Ok(Package { address: address.to_owned(), version: written.version.clone(), h1, dir })
    }

    fn write_record(&self, name: &str, record: &Record) -> Result<()> {
        Ok(files::write_atomic(&self.disk.path(name), &format::encode(record)?)?)
    }

    /// Remembers a package, and stores it while the job goes on.
    fn keep(&self, name: &str, mut record: Record, dir: &Path, has_local_origin: bool) -> Result<()> {
        if let Some(known) = self.local_record(name).filter(|known| known.h1 == record.h1) {
            record = Record { zh: &known.zh | &record.zh, ..known.clone() };
            if record == known && known.stored_size > 0 {
                return Ok(());
            }
        }
        self.write_record(name, &record)?;
        let mut uploads = self.uploads.lock();
        // A copy from one local folder to another saves nothing.
        if (has_local_origin && matches!(self.store, Store::Folder(_))) || uploads.contains_key(name) {
            return Ok(());
        }
        let (this, key, dir) = (self.clone(), name.to_owned(), dir.to_owned());
        let upload = tokio::spawn(async move {
            if let Err(error) = this.upload(&key, record, dir).await {
                this.log.say(format!("a provider was not stored, and will be fetched again: {}", error.cause));
            }
        });
        uploads.insert(name.to_owned(), AbortOnDropHandle::new(upload));
        Ok(())
    }

    /// Links every package on local disk into `view`, for Terraform to use in place of a download.
    /// `false` if there is none.
    pub async fn offer_all(&self, view: &Path) -> Result<bool> {
        let (this, view) = (self.clone(), view.to_owned());
        blocking(move || {
            let mut offered = false;
            let records = this.disk.path("records");
            for file in files::under(&records).unwrap_or_default() {
                let name = file.strip_prefix(&records).map_err(Error::internal)?.to_string_lossy().into_owned();
                if let Some((address, version)) = name.rsplit_once('/').and_then(|(dir, _)| dir.rsplit_once('/'))
                    && let Some(record) = this.local_record(&format!("records/{name}"))
                    && let Some(dir) = this.disk.find(&record.h1)?
                {
                    Package { address: address.into(), version: version.into(), h1: record.h1, dir }
                        .link_into(&view)?;
                    offered = true;
                }
            }
            Ok(offered)
        })
        .await
    }

    /// Waits for the uploads: Lambda freezes whatever still runs after the answer.
    pub async fn finish_uploads(&self, purpose: &str) {
        self.record_for_prefetch(purpose).await;
        let uploads = std::mem::take(&mut *self.uploads.lock());
        futures_util::future::join_all(uploads.into_values()).await;
    }
}
