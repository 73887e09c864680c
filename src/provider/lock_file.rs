//! `.terraform.lock.hcl`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde::{Deserialize, Serialize};

use crate::{
    error::{Code, Error, Result},
    files,
    request::EngineKind,
};

pub const NAME: &str = ".terraform.lock.hcl";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    pub version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub constraints: Option<String>,
    #[serde(default)]
    pub hashes: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockFile {
    /// By provider address.
    #[serde(default, rename = "provider")]
    pub pins: BTreeMap<String, Pin>,
}

impl LockFile {
    /// An absent file pins nothing.
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(NAME);
        if !path.exists() {
            return Ok(Self::default());
        }
        let invalid = |detail: String| {
            Code::LockfileIncomplete.error(
                format!("{NAME} cannot be read: {detail}"),
                "Resolve any merge conflict in it, or make it again with `terraform providers lock`.",
            )
        };

        let lock: Self =
            hcl::from_str(&files::read_text(&path)?).map_err(|error| invalid(error.to_string()))?;
        // Both become parts of paths and keys.
        let plain =
            |part: &str| part.starts_with(char::is_alphanumeric) && !part.contains(['/', '\\']);
        match lock.pins.iter().find(|(address, pin)| {
            address.split('/').count() != 3
                || !address.split('/').all(plain)
                || !plain(&pin.version)
        }) {
            Some((address, _)) => Err(invalid(format!("{address:?} or its version is malformed"))),
            None => Ok(lock),
        }
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        let block = |(address, pin): (&String, &Pin)| {
            let block = hcl::Block::builder("provider")
                .add_label(address.as_str())
                .add_attribute(("version", pin.version.as_str()));
            let block = block.add_attributes(
                pin.constraints
                    .as_deref()
                    .map(|constraints| ("constraints", constraints)),
            );
            block
                .add_attribute(("hashes", pin.hashes.iter().cloned().collect::<Vec<_>>()))
                .build()
        };
        let body: hcl::Body = self.pins.iter().map(block).collect();
        // By rename: the file may be a link to one that other root modules share.
        Ok(files::write_atomic(
            &dir.join(NAME),
            hcl::to_string(&body).map_err(Error::internal)?.as_bytes(),
        )?)
    }
}

pub fn lock_command(engine: EngineKind) -> String {
    format!(
        "`{} providers lock -platform={}`",
        engine.program(),
        super::platform()
    )
}

pub fn mismatch(address: &str, pin: &Pin, engine: EngineKind) -> Error {
    Code::ProviderMismatch.error(
        format!("{address} {} matches none of the hashes in {NAME}, so it was not run", pin.version),
        format!("If the lock file was made on another platform, run {} and commit it. Otherwise find out why the package differs.", lock_command(engine)),
    )
}
