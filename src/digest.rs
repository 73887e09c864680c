//! SHA-256, and a cheap way to tell that a hashed file has not changed since.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Arc, mpsc},
};

use aws_lc_rs::digest::{Context, SHA256};
pub use tfrelay_core::base::digest::{of_bytes, short};

use crate::{error::Result, files, task::blocking};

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

/// Copies, and returns the hash. Reading, hashing and writing have a thread each, since they cost about the same.
pub fn copy(mut from: impl Read, mut to: impl Write + Send) -> io::Result<String> {
    const CHUNK: usize = 512 << 10;
    let [(to_hasher, hashed), (to_writer, written)] =
        [(); 2].map(|()| mpsc::sync_channel::<Arc<Vec<u8>>>(4));
    std::thread::scope(move |scope| {
        let hasher = scope.spawn(move || {
            let mut context = Context::new(&SHA256);
            hashed.iter().for_each(|chunk| context.update(&chunk));
            hex::encode(context.finish())
        });
        let writer = scope.spawn(move || written.iter().try_for_each(|chunk| to.write_all(&chunk)));
        loop {
            let mut chunk = Vec::with_capacity(CHUNK);
            let (is_empty, chunk) = (
                (&mut from).take(CHUNK as u64).read_to_end(&mut chunk)? == 0,
                Arc::new(chunk),
            );
            // The writer says below why it has stopped.
            if is_empty
                || to_hasher
                    .send(chunk.clone())
                    .and(to_writer.send(chunk))
                    .is_err()
            {
                break;
            }
        }
        drop((to_hasher, to_writer));
        let panicked = |_| io::Error::other("a thread panicked");
        writer.join().map_err(panicked)??;
        hasher.join().map_err(panicked)
    })
}

pub async fn of_file_off_thread(path: &Path) -> Result<String> {
    let path = path.to_owned();
    blocking(move || Ok(of_file(&path)?)).await
}

/// Reads the file only if it has changed since `memory` last saw it.
pub fn of_file_remembered(path: &Path, memory: &Path) -> io::Result<String> {
    remembered(memory, path, || of_file(path))
}

/// Changes whenever the file does: unlike mtime, ctime cannot be set back.
pub fn stamp(path: &Path) -> io::Result<String> {
    let file = fs_err::metadata(path)?;
    Ok(format!(
        "{}:{}:{}:{}.{}",
        file.dev(),
        file.ino(),
        file.size(),
        file.ctime(),
        file.ctime_nsec()
    ))
}

/// Computes `value` once for each state of `file`, keeping it in the folder `memory`.
pub fn remembered(
    memory: &Path,
    file: &Path,
    value: impl FnOnce() -> io::Result<String>,
) -> io::Result<String> {
    let path = memory.join(of_bytes(stamp(file)?));
    if let Ok(known) = fs_err::read_to_string(&path) {
        return Ok(known);
    }
    let value = value()?;
    files::write_atomic(&path, value.as_bytes())?;
    Ok(value)
}
