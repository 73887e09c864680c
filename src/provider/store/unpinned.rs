//! Providers for a root with no lock file.
//!
//! Only Terraform knows which versions it would pick, and it hashes what it picks, which takes seconds. So its plugin
//! cache gets a tiny placeholder for each package that is at hand, and the real package takes that one's place.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{ProviderStore, image_dir};
use crate::{
    error::{Code, Result},
    files,
    provider::{
        Package,
        lock_file::{LockFile, Pin},
        platform, type_name,
    },
    request::EngineKind,
};

/// Dropping it removes the plugin cache.
pub struct Placeholders {
    cache: tempfile::TempDir,
    /// The hashes of the real packages, by address and version.
    hashes: BTreeMap<(String, String), BTreeSet<String>>,
}

impl Placeholders {
    pub fn plugin_cache(&self) -> &Path {
        self.cache.path()
    }
}

/// Each address and version in a folder that is laid out as a mirror.
fn versions_in(root: &Path) -> Vec<(String, String)> {
    let below = |dirs: Vec<PathBuf>, _| dirs.iter().flat_map(|dir| files::entries(dir)).collect();
    let versions = (0..4).fold(vec![root.to_owned()], below);
    let name = |dir: &PathBuf| {
        Some((
            dir.parent()?.strip_prefix(root).ok()?.to_str()?.to_owned(),
            files::name(dir).into(),
        ))
    };
    versions.iter().filter_map(name).collect()
}

impl ProviderStore {
    /// The plugin cache is made in `dir`. `None` if no package is at hand.
    pub async fn placeholders(&self, dir: &Path) -> Result<Option<Placeholders>> {
        let expected = self.expected.lock().await.pins.clone().into_iter();
        let mut hashes: BTreeMap<_, _> = expected
            .map(|(address, pin)| ((address, pin.version), pin.hashes))
            .collect();
        for (address, version) in versions_in(&self.disk.path("records")) {
            let record = self.local_record(&Self::record_name(&address, &version));
            hashes.extend(record.map(|record| ((address, version), [record.h1].into())));
        }
        for (address, version) in image_dir().iter().flat_map(|dir| versions_in(dir)) {
            let found = self.in_image(&address, &version).await?;
            hashes.extend(found.map(|(record, _)| ((address, version), [record.h1].into())));
        }
        if hashes.is_empty() {
            return Ok(None);
        }
        fs_err::create_dir_all(dir)?;
        let cache = tempfile::tempdir_in(dir)?;
        for (address, version) in hashes.keys() {
            let package = cache.path().join(address).join(version).join(platform());
            fs_err::create_dir_all(&package)?;
            fs_err::write(
                package.join(format!("terraform-provider-{}", type_name(address))),
                "",
            )?;
        }
        Ok(Some(Placeholders { cache, hashes }))
    }

    /// The real package for each placeholder that `picked` pins, whose hashes it corrects. `None` if one is gone.
    pub async fn replace_placeholders(
        &self,
        placeholders: &Placeholders,
        picked: &mut LockFile,
        engine: EngineKind,
    ) -> Result<Option<BTreeMap<String, Package>>> {
        let mut packages = BTreeMap::new();
        for (address, pin) in &mut picked.pins {
            let Some(hashes) = placeholders
                .hashes
                .get(&(address.clone(), pin.version.clone()))
            else {
                continue;
            };
            match self
                .find(
                    address,
                    &Pin {
                        hashes: hashes.clone(),
                        ..pin.clone()
                    },
                    engine,
                )
                .await
            {
                Ok(Some(package)) => {
                    pin.hashes = [package.h1.clone()].into();
                    packages.insert(address.clone(), package);
                }
                Err(error) if error.code != Code::ProviderMismatch => return Err(error),
                _ => return Ok(None),
            }
        }
        Ok(Some(packages))
    }
}
