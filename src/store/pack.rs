//! A folder as a reproducible zip or tar.

use std::{
    collections::BTreeSet,
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use ignore::DirEntry;
use zip::{CompressionMethod, DateTime, ZipWriter, result::ZipError, write::SimpleFileOptions};

use super::unpack::{MOST_BYTES, MOST_ENTRIES, too_large};
use crate::{
    error::{Code, Error, Result},
    files,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    /// A user's folder, less Terraform's working files and what `.terraformignore` names.
    Source,
    /// As `Source`, and less what must never be published: state and variable values.
    Module,
    /// A planned tree, less the providers and where this machine keeps them.
    Bundle,
}

impl Contents {
    fn keeps(self, entry: &DirEntry, left_out: &BTreeSet<PathBuf>) -> bool {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy());
        let working_file = || {
            name == ".terraform"
                || name == ".terragrunt-cache"
                || path.join("CACHEDIR.TAG").exists()
        };
        let is_code = [".tf", ".tofu"]
            .iter()
            .any(|ending| name.trim_end_matches(".json").ends_with(ending));
        let private = || {
            (name.contains(".tfstate") && !is_code)
                || name.starts_with("terraform.tfvars")
                || name.contains(".auto.tfvars")
        };
        let dropped = match self {
            Self::Source => working_file(),
            Self::Module => working_file() || private(),
            Self::Bundle => {
                path.ends_with(".terraform/providers") || path.ends_with(".terraform/plugin_path")
            }
        };
        !dropped && name != ".git" && !left_out.contains(path)
    }
}

pub fn pack(
    root: &Path,
    contents: Contents,
    left_out: &BTreeSet<PathBuf>,
    to: &Path,
) -> Result<()> {
    let mut walk = files::walk(root);
    if contents != Contents::Bundle {
        walk.add_custom_ignore_filename(".terraformignore");
    }
    let left_out = left_out.clone();
    walk.filter_entry(move |entry| contents.keeps(entry, &left_out));

    // Listed first, so that a folder past the limits is refused before anything is read.
    let (mut entries, mut bytes) = (Vec::new(), 0);
    let mut paths = BTreeSet::new();
    for entry in walk.build() {
        let entry = entry.map_err(files::walk_error)?;
        let is_dir = entry.file_type().is_some_and(|kind| kind.is_dir());
        let loaded =
            (is_dir && contents == Contents::Source).then(|| loaded_by_terraform(entry.path()));
        paths.extend(
            loaded
                .into_iter()
                .flatten()
                .chain(Some(entry.into_path()).filter(|path| path != root)),
        );
        if contents != Contents::Bundle && paths.len() > MOST_ENTRIES {
            break;
        }
    }
    for path in paths {
        let found = fs_err::symlink_metadata(&path)?;
        bytes += found.len();
        entries.push((
            path,
            found.file_type(),
            found.permissions().mode(),
            found.len(),
        ));
        if contents != Contents::Bundle && (entries.len() > MOST_ENTRIES || bytes > MOST_BYTES) {
            return Err(too_large(&format!(
                "{} holds at least {} entries and {} MiB",
                root.display(),
                entries.len(),
                bytes >> 20
            )));
        }
    }

    let mut zip = ZipWriter::new(BufWriter::with_capacity(1 << 18, fs_err::File::create(to)?));
    for (path, kind, mode, size) in entries {
        let name = path
            .strip_prefix(root)
            .ok()
            .and_then(Path::to_str)
            .ok_or_else(|| not_utf8(&path))?;
        let options = options(name).large_file(size >= u64::from(u32::MAX / 2));
        if kind.is_symlink() {
            let target = fs_err::read_link(&path)?;
            zip.add_symlink(
                name,
                target.to_str().ok_or_else(|| not_utf8(&path))?,
                options,
            )
            .map_err(zip_error)?;
        } else if kind.is_dir() {
            zip.add_directory(name, options.unix_permissions(0o755))
                .map_err(zip_error)?;
        } else if kind.is_file() {
            zip.start_file(
                name,
                options.unix_permissions(if mode & 0o100 == 0 { 0o644 } else { 0o755 }),
            )
            .map_err(zip_error)?;
            io::copy(
                &mut io::BufReader::with_capacity(1 << 16, fs_err::File::open(&path)?),
                &mut zip,
            )?;
        }
    }
    Ok(zip.finish().map_err(zip_error)?.flush()?)
}

/// Terraform reads these whatever `.terraformignore` says, and a plan without one could destroy.
fn loaded_by_terraform(dir: &Path) -> Vec<PathBuf> {
    const ENDINGS: &[&str] = &[
        ".tf",
        ".tofu",
        ".auto.tfvars",
        "terraform.tfvars",
        ".terraform.lock.hcl",
        "terragrunt.hcl",
    ];
    let is_loaded = |file: &PathBuf| {
        ENDINGS.iter().any(|ending| {
            files::name(file)
                .trim_end_matches(".json")
                .ends_with(ending)
        })
    };
    files::entries(dir)
        .into_iter()
        .filter(|file| is_loaded(file) && file.is_file())
        .collect()
}

/// A small zip of the given files.
pub fn zip_of(files: &[(&str, Vec<u8>)]) -> Result<Vec<u8>> {
    let mut zip = ZipWriter::new(io::Cursor::new(Vec::new()));
    for (name, bytes) in files {
        zip.start_file(*name, options(name).unix_permissions(0o644))
            .map_err(zip_error)?;
        zip.write_all(bytes)?;
    }
    Ok(zip.finish().map_err(zip_error)?.into_inner())
}

/// Writes every file below `root` as a tar, and returns their total size. The same files always give the same bytes.
pub fn write_tar(root: &Path, to: impl Write) -> Result<u64> {
    let (mut tar, mut size) = (tar::Builder::new(to), 0);
    tar.mode(tar::HeaderMode::Deterministic);
    for file in files::under(root)? {
        size += fs_err::metadata(&file)?.len();
        tar.append_path_with_name(&file, file.strip_prefix(root).map_err(Error::internal)?)?;
    }
    tar.finish()?;
    Ok(size)
}

pub(super) fn options(name: &str) -> SimpleFileOptions {
    let options = SimpleFileOptions::default().last_modified_time(DateTime::default());
    if [".zip", ".gz", ".jar", ".zst", ".tfplan"]
        .iter()
        .any(|packed| name.ends_with(packed))
    {
        options.compression_method(CompressionMethod::Stored)
    } else {
        options
            .compression_method(CompressionMethod::Deflated)
            .compression_level(Some(1))
    }
}

fn not_utf8(path: &Path) -> Error {
    Code::InvalidSource.error(
        format!("the name {} is not UTF-8", path.display()),
        "Rename it, or list it in .terraformignore.",
    )
}

pub(super) fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => error.into(),
        other => Error::internal(other),
    }
}
