//! SHA-256, and a cheap way to tell that a hashed file has not changed since.

use std::{
    io::{self, BufRead, BufReader},
    os::unix::fs::MetadataExt,
    path::Path,
};

use aws_lc_rs::digest::{Context, SHA256, digest};

pub fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}

/// A name for something that only needs to differ from its neighbours.
pub fn short(bytes: impl AsRef<[u8]>) -> String {
    of_bytes(bytes)[..16].to_owned()
}

pub fn of_file(path: &Path) -> io::Result<String> {
    let mut file = BufReader::with_capacity(1 << 18, fs_err::File::open(path)?);
    let mut context = Context::new(&SHA256);
    loop {
        let chunk = file.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hex::encode(context.finish()));
        }
        context.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
}

/// Changes whenever the file does: unlike mtime, ctime cannot be set back.
pub fn stamp(path: &Path) -> io::Result<String> {
    let file = fs_err::metadata(path)?;
    Ok(format!("{}:{}:{}:{}.{}", file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

/// Computes `value` once for each `key`, keeping it as a file in `dir`.
pub fn remembered(dir: &Path, key: &str, value: impl FnOnce() -> io::Result<String>) -> io::Result<String> {
    let path = dir.join(of_bytes(key));
    if let Ok(known) = fs_err::read_to_string(&path) {
        return Ok(known);
    }
    let value = value()?;
    publish_file(&path, value.as_bytes())?;
    Ok(value)
}

/// Writes by rename, so that no reader sees half of it.
pub fn publish_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    fs_err::create_dir_all(dir)?;
    let mut staged = tempfile::NamedTempFile::new_in(dir)?;
    io::Write::write_all(&mut staged, bytes)?;
    staged.persist(path)?;
    Ok(())
}
