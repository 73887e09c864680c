//! Dividing and joining the zips that tfrelay packs, without compressing anything again.

use std::{
    collections::BTreeSet,
    io::{self, BufWriter, Read, Seek, Write},
    path::{Path, PathBuf},
};

use zip::{ZipArchive, ZipWriter};

use super::{
    pack::{options, zip_error},
    unpack::{Origin, open, unpack},
};
use crate::{error::Result, request::relative_path};

pub struct Part {
    pub zip: PathBuf,
    /// A file of its own, by name.
    pub extra: Option<(&'static str, Vec<u8>)>,
}

/// `parts_of` says which parts get the entry of that name.
pub fn split(zip: &Path, parts: &[Part], parts_of: impl Fn(&str) -> Vec<usize>) -> Result<()> {
    let (mut archive, mut entries) = (open(zip)?, vec![Vec::new(); parts.len()]);
    for (index, name) in names(&mut archive)?.iter().enumerate() {
        parts_of(name)
            .into_iter()
            .for_each(|part| entries[part].push(index));
    }
    for (part, entries) in parts.iter().zip(entries) {
        write(&part.zip, |to| {
            copy(&mut archive, entries, to)?;
            let Some((name, bytes)) = &part.extra else {
                return Ok(());
            };
            to.start_file(*name, options(name)).map_err(zip_error)?;
            Ok(to.write_all(bytes)?)
        })?;
    }
    Ok(())
}

pub fn join(parts: &[PathBuf], zip: &Path) -> Result<()> {
    write(zip, |to| {
        parts
            .iter()
            .try_for_each(|part| to.merge_archive(open(part)?).map_err(zip_error))
    })
}

/// The entries of `later` that `earlier` does not have in the same form.
pub fn difference(earlier: &Path, later: &Path, zip: &Path) -> Result<()> {
    let (known, mut later) = (
        BTreeSet::from_iter(fingerprints(&mut open(earlier)?)?),
        open(later)?,
    );
    let all = fingerprints(&mut later)?;
    write(zip, |to| {
        copy(
            &mut later,
            (0..all.len()).filter(|index| !known.contains(&all[*index])),
            to,
        )
    })
}

/// Replaces the files that are there already.
pub fn unpack_over(zip: &Path, into: &Path) -> Result<()> {
    for name in names(&mut open(zip)?)?
        .iter()
        .filter_map(|name| relative_path(".", name))
    {
        let _ = fs_err::remove_file(into.join(name));
    }
    unpack(zip, into, Origin::Bundle)
}

type Writer = ZipWriter<BufWriter<fs_err::File>>;

fn write(zip: &Path, fill: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
    let mut writer = ZipWriter::new(BufWriter::new(fs_err::File::create(zip)?));
    fill(&mut writer)?;
    Ok(writer.finish().map_err(zip_error)?.flush()?)
}

fn copy(
    from: &mut ZipArchive<impl Read + Seek>,
    entries: impl IntoIterator<Item = usize>,
    to: &mut Writer,
) -> Result<()> {
    for index in entries {
        let entry = from.by_index_raw(index).map_err(zip_error)?;
        if !entry.is_symlink() {
            to.raw_copy_file(entry).map_err(zip_error)?;
            continue;
        }
        // A raw copy would make a file of it.
        let name = entry.name().map_err(zip_error)?.into_owned();
        drop(entry);
        let target = io::read_to_string(from.by_index(index).map_err(zip_error)?)?;
        to.add_symlink(&name, target, options(&name))
            .map_err(zip_error)?;
    }
    Ok(())
}

fn names(archive: &mut ZipArchive<impl Read + Seek>) -> Result<Vec<String>> {
    Ok(fingerprints(archive)?
        .into_iter()
        .map(|(name, ..)| name)
        .collect())
}

/// Each entry's name, size and checksum.
fn fingerprints(archive: &mut ZipArchive<impl Read + Seek>) -> Result<Vec<(String, u64, u32)>> {
    let entries = 0..archive.len();
    let of_entry = |index| {
        let entry = archive.by_index_raw(index).map_err(zip_error)?;
        Ok((
            entry.name().map_err(zip_error)?.into_owned(),
            entry.size(),
            entry.crc32(),
        ))
    };
    entries.map(of_entry).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::{
        files,
        store::pack::{Contents, pack},
    };

    #[test]
    fn a_tree_that_is_split_joined_changed_and_merged_has_its_links_modes_and_changes() {
        let dir = tempfile::tempdir().unwrap();
        let at = |name: &str| dir.path().join(name);
        for name in ["shared", "a/script", "b/plan"] {
            files::write_atomic(&at("tree").join(name), name.as_bytes()).unwrap();
        }
        fs_err::set_permissions(at("tree/a/script"), std::fs::Permissions::from_mode(0o755))
            .unwrap();
        fs_err::os::unix::fs::symlink("../shared", at("tree/a/link")).unwrap();
        fs_err::create_dir(at("tree/a/empty")).unwrap();
        pack(
            &at("tree"),
            Contents::Bundle,
            &Default::default(),
            &at("whole.zip"),
        )
        .unwrap();

        let parts = [
            Part {
                zip: at("0.zip"),
                extra: None,
            },
            Part {
                zip: at("1.zip"),
                extra: Some(("extra", b"x".into())),
            },
        ];
        split(&at("whole.zip"), &parts, |name| {
            Vec::from_iter(["s", "a"].iter().position(|it| name.starts_with(it)))
        })
        .unwrap();
        join(&parts.map(|part| part.zip), &at("given.zip")).unwrap();
        unpack(&at("given.zip"), &at("worker"), Origin::Bundle).unwrap();
        assert_eq!(
            fs_err::read_link(at("worker/a/link")).unwrap(),
            Path::new("../shared")
        );
        assert_eq!(
            fs_err::metadata(at("worker/a/script"))
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o755
        );
        assert!(
            at("worker/a/empty").is_dir()
                && at("worker/extra").is_file()
                && !at("worker/b").exists()
        );

        ["shared", "a/plan"]
            .iter()
            .for_each(|name| fs_err::write(at("worker").join(name), "new").unwrap());
        pack(
            &at("worker"),
            Contents::Bundle,
            &Default::default(),
            &at("after.zip"),
        )
        .unwrap();
        difference(&at("given.zip"), &at("after.zip"), &at("back.zip")).unwrap();
        assert_eq!(
            names(&mut open(&at("back.zip")).unwrap()).unwrap(),
            ["a/plan", "shared"]
        );
        unpack_over(&at("back.zip"), &at("tree")).unwrap();
        let read = |name| fs_err::read_to_string(at("tree").join(name)).unwrap();
        assert_eq!(
            ["a/link", "a/plan", "b/plan"].map(read),
            ["new", "new", "b/plan"]
        );
    }
}
