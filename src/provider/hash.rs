//! The two hashes that a lock file knows.

use std::{fmt::Write, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::{
    digest,
    error::{Error, Result},
    files,
};

/// `h1:`, Go's directory hash: the SHA-256 of a sorted listing of each file's SHA-256.
pub fn h1(dir: &Path, memory: &Path) -> Result<String> {
    let dir = fs_err::canonicalize(dir)?;
    let mut files: Vec<_> = files::under(&dir)?
        .into_iter()
        .map(|file| {
            (
                file.strip_prefix(&dir)
                    .unwrap_or(&file)
                    .to_string_lossy()
                    .into_owned(),
                file,
            )
        })
        .collect();
    files.sort();
    let mut listing = String::new();
    for (name, file) in files {
        let hash = digest::of_file_remembered(&file, memory)?;
        writeln!(listing, "{hash}  {name}").map_err(Error::internal)?;
    }
    Ok(format!(
        "h1:{}",
        STANDARD.encode(hex::decode(digest::of_bytes(listing)).map_err(Error::internal)?)
    ))
}

/// `zh:`, the hash of the zip as the registry serves it.
pub fn zh(zip: &Path) -> Result<String> {
    Ok(format!("zh:{}", digest::of_file(zip)?))
}

/// A hash as a file name.
pub fn name(h1: &str) -> String {
    digest::of_bytes(h1)[..32].to_owned()
}
