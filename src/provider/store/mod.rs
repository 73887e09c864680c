//! Finds a pinned provider: on local disk, in the mirror, or in the store.

mod archive;
mod unpinned;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use self::unpinned::Placeholders;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tfrelay_core::stored;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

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
    engine::tools::package_dir,
    error::Result,
    files,
    log::Log,
    request::EngineKind,
    store::{
        Store,
        layout::FunctionKind,
        unpack::{Origin, unpack},
    },
    task::blocking,
};

/// A job that takes longer may run out of time, and its continuation should find the providers in the store.
const LONGEST_UPLOAD_DELAY: Duration = Duration::from_secs(30);

/// What is known of one version of a provider for this platform.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    h1: String,
    /// Each set holds this package's `zh:`. Terraform does not say which of a lock file's hashes
    /// it matched, so a lock file allows the package only if it has a whole set.
    zh: BTreeSet<BTreeSet<String>>,
    size: u64,
    stored_size: u64,
}

impl Record {
    fn matches(&self, pin: &Pin) -> bool {
        pin.hashes.contains(&self.h1) || self.zh.iter().any(|set| set.is_subset(&pin.hashes))
    }
}

fn image_dir() -> Option<PathBuf> {
    Some(package_dir()?.join("providers"))
}

#[derive(Clone)]
pub struct ProviderStore {
    disk: Disk,
    store: Store,
    side: FunctionKind,
    mirror: Option<PathBuf>,
    log: Log,
    uploads: Arc<Mutex<BTreeMap<String, AbortOnDropHandle<()>>>>,
    may_upload: CancellationToken,
    /// Units of one job take turns, so that a provider is fetched and hashed once.
    install_lock: Arc<tokio::sync::Mutex<()>>,
    used: Arc<Mutex<LockFile>>,
    /// What the last job of this kind used, and so the store has. It is locked while that is being read.
    pub expected: Arc<tokio::sync::Mutex<LockFile>>,
    pub schemas: SchemaCache,
}

impl ProviderStore {
    pub fn new(
        work_dir: &Path,
        store: &Store,
        side: FunctionKind,
        mirror: Option<PathBuf>,
        log: &Log,
    ) -> Self {
        let disk = Disk::new(work_dir.join(side.cache()));
        disk.keep_headroom();
        Self {
            schemas: SchemaCache::new(disk.path("schemas"), store, side, log),
            disk,
            store: store.clone(),
            side,
            mirror,
            log: log.clone(),
            uploads: Arc::default(),
            may_upload: CancellationToken::new(),
            install_lock: Arc::default(),
            used: Arc::default(),
            expected: Arc::default(),
        }
    }

    /// The pins of the providers that this job has asked for or installed.
    pub fn used(&self) -> LockFile {
        self.used.lock().clone()
    }

    fn record_name(address: &str, version: &str) -> String {
        format!("records/{address}/{version}/{}.json", platform())
    }

    fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.side.stored_cache())
    }

    fn local_record(&self, name: &str) -> Option<Record> {
        stored::decode(name, &fs_err::read(self.disk.path(name)).ok()?).ok()
    }

    /// A cache that cannot be read only costs time.
    async fn stored_record(&self, name: &str) -> Option<Record> {
        self.store
            .read(&self.key(name))
            .await
            .inspect_err(|error| self.log.say(format!("provider cache: {}", error.cause)))
            .ok()?
    }

    /// The package that matches `pin`, or `None` if Terraform has to fetch it.
    pub async fn find(
        &self,
        address: &str,
        pin: &Pin,
        engine: EngineKind,
    ) -> Result<Option<Package>> {
        self.used
            .lock()
            .pins
            .insert(address.to_owned(), pin.clone());
        self.look_for(address, pin, engine).await
    }

    /// As [`Self::find`], for a provider that the job may turn out not to need.
    pub async fn look_for(
        &self,
        address: &str,
        pin: &Pin,
        engine: EngineKind,
    ) -> Result<Option<Package>> {
        let _guard = self.install_lock.lock().await;
        let name = Self::record_name(address, &pin.version);
        let package = |h1: &str, dir| Package {
            address: address.to_owned(),
            version: pin.version.clone(),
            h1: h1.to_owned(),
            dir,
        };

        let local = self
            .local_record(&name)
            .filter(|record| record.matches(pin));
        if let Some(Record { h1, .. }) = &local {
            let (disk, wanted) = (self.disk.clone(), h1.clone());
            if let Some(dir) = blocking(move || disk.find(&wanted)).await? {
                return Ok(Some(package(h1, dir)));
            }
        }

        if let Some((record, dir)) = self
            .in_image(address, &pin.version)
            .await?
            .filter(|(record, _)| record.matches(pin))
        {
            return Ok(Some(package(&record.h1, dir)));
        }

        let mirrored = self.mirrored(address, &pin.version).await?;
        if let Some((record, dir)) = mirrored.as_ref().filter(|(record, _)| {
            record.matches(pin) || local.as_ref().is_some_and(|known| known.h1 == record.h1)
        }) {
            self.keep(&name, record.clone(), dir, true)?;
            return Ok(Some(package(&record.h1, dir.clone())));
        }

        if let Some(record) = self
            .stored_record(&name)
            .await
            .filter(|record| record.matches(pin))
        {
            let same_in_mirror = mirrored
                .as_ref()
                .filter(|(found, _)| found.h1 == record.h1)
                .map(|(_, dir)| dir.clone());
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

    /// Beside each package, `make image` leaves its `h1:` and the `zh:` hashes that it checked it against. An image
    /// cannot change, and is loaded by the blocks that are read, so the package is not hashed again.
    async fn in_image(&self, address: &str, version: &str) -> Result<Option<(Record, PathBuf)>> {
        let dir =
            image_dir().map(|providers| providers.join(address).join(version).join(platform()));
        let (Some(dir), disk) = (dir.filter(|dir| dir.is_dir()), self.disk.clone()) else {
            return Ok(None);
        };
        let zips: BTreeSet<_> = files::read_text(&dir.with_extension("zh"))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect();
        let zh = Some(zips)
            .filter(|zips| !zips.is_empty())
            .into_iter()
            .collect();
        let h1 =
            move |dir: &Path| files::read_text(&dir.with_extension("h1")).or_else(|_| disk.h1(dir));
        blocking(move || {
            Ok(Some((
                Record {
                    h1: h1(&dir)?.trim().to_owned(),
                    zh,
                    ..Record::default()
                },
                dir,
            )))
        })
        .await
    }

    /// An unpacked package is used where it lies: copying a gigabyte would gain nothing.
    async fn mirrored(&self, address: &str, version: &str) -> Result<Option<(Record, PathBuf)>> {
        let Some(provider) = self.mirror.as_ref().map(|mirror| mirror.join(address)) else {
            return Ok(None);
        };
        let unpacked = provider.join(version).join(platform());
        let packed = provider.join(format!(
            "terraform-provider-{}_{version}_{}.zip",
            type_name(address),
            platform()
        ));
        let disk = self.disk.clone();
        blocking(move || {
            if unpacked.is_dir() {
                return Ok(Some((
                    Record {
                        h1: disk.h1(&unpacked)?,
                        ..Record::default()
                    },
                    unpacked,
                )));
            }
            if !packed.is_file() {
                return Ok(None);
            }
            let (h1, dir) = disk.add(fs_err::metadata(&packed)?.len() * 6, |dir| {
                unpack(&packed, dir, Origin::Bundle)
            })?;
            Ok(Some((
                Record {
                    h1,
                    zh: [[hash::zh(&packed)?].into()].into(),
                    ..Record::default()
                },
                dir,
            )))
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
        let zips: BTreeSet<String> = pin
            .hashes
            .iter()
            .filter(|hash| hash.starts_with("zh:"))
            .cloned()
            .collect();
        let matched_by_h1 = committed.is_some_and(|pin| pin.hashes.contains(&h1));
        let checked_by_zh = !linked && !matched_by_h1 && !zips.is_empty();
        if !pin.hashes.contains(&h1) && !checked_by_zh {
            return Err(mismatch(address, pin, engine));
        }
        let record = Record {
            h1: h1.clone(),
            zh: checked_by_zh.then_some(zips).into_iter().collect(),
            ..Record::default()
        };
        self.keep(
            &Self::record_name(address, &written.version),
            record,
            &dir,
            linked,
        )?;
        self.used
            .lock()
            .pins
            .insert(address.to_owned(), written.clone());
        Ok(Package {
            address: address.to_owned(),
            version: written.version.clone(),
            h1,
            dir,
        })
    }

    fn write_record(&self, name: &str, record: &Record) -> Result<()> {
        Ok(files::write_atomic(
            &self.disk.path(name),
            &stored::encode(record)?,
        )?)
    }

    /// Remembers a package, and stores it in the background.
    fn keep(
        &self,
        name: &str,
        mut record: Record,
        dir: &Path,
        has_local_origin: bool,
    ) -> Result<()> {
        if let Some(known) = self
            .local_record(name)
            .filter(|known| known.h1 == record.h1)
        {
            record = Record {
                zh: &known.zh | &record.zh,
                ..known.clone()
            };
            if record == known && known.stored_size > 0 {
                return Ok(());
            }
        }
        self.write_record(name, &record)?;
        let mut uploads = self.uploads.lock();
        // A copy from one local folder to another saves nothing.
        let is_local_copy = has_local_origin && matches!(self.store, Store::Folder(_));
        if is_local_copy || uploads.contains_key(name) || !self.side.writes_stored_cache() {
            return Ok(());
        }
        let (this, key, dir) = (self.clone(), name.to_owned(), dir.to_owned());
        let upload = tokio::spawn(async move {
            let _ = tokio::time::timeout(LONGEST_UPLOAD_DELAY, this.may_upload.cancelled()).await;
            if let Err(error) = this.upload(&key, record, dir).await {
                this.log.say(format!(
                    "a provider was not stored, and will be fetched again: {}",
                    error.cause
                ));
            }
        });
        uploads.insert(name.to_owned(), AbortOnDropHandle::new(upload));
        Ok(())
    }

    /// Until then they wait, so as to leave the cores to Terraform.
    pub fn start_uploads(&self) {
        self.may_upload.cancel();
    }

    /// Lambda freezes whatever still runs when the function returns.
    pub async fn finish_uploads(&self) {
        self.start_uploads();
        let uploads = std::mem::take(&mut *self.uploads.lock());
        futures_util::future::join_all(uploads.into_values()).await;
    }
}
