//! A zip from anywhere, unpacked within limits and never outside its folder.

use std::{
    io::{self, BufReader, Read, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use zip::ZipArchive;

use crate::{
    error::{Code, Error, Result, disk_full},
    files,
    request::relative_path,
};

pub const MOST_ZIP_BYTES: u64 = 5 << 30;
pub const MOST_BYTES: u64 = 8 << 30;
pub const MOST_ENTRIES: usize = 250_000;
/// Past 1 GiB, a zip may grow at most this many times.
const MOST_EXPANSION: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Limits hold, and links must stay inside.
    Source,
    /// tfrelay packed it, and its links are as the plan left them.
    Bundle,
}

pub fn unpack(zip: &Path, into: &Path, origin: Origin) -> Result<()> {
    let mut archive = open(zip)?;
    fs_err::create_dir_all(into)?;
    let expanded = archive
        .decompressed_size()
        .map_or(0, |size| u64::try_from(size).unwrap_or(u64::MAX));
    if origin == Origin::Source {
        let packed = fs_err::metadata(zip)?.len();
        if archive.len() > MOST_ENTRIES
            || expanded > MOST_BYTES
            || expanded > (packed * MOST_EXPANSION).max(1 << 30)
        {
            return Err(too_large(&format!(
                "the zip has {} entries and expands to {} MiB",
                archive.len(),
                expanded >> 20
            )));
        }
    }
    if archive.has_duplicate_names() {
        return Err(invalid("the zip holds the same name twice"));
    }
    check_room(into, expanded)?;

    // Links come last, so that nothing is ever written through one.
    let (mut links, mut room) = (Vec::new(), MOST_BYTES);
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(damaged)?;
        let given = entry.name().map_err(damaged)?.into_owned();
        let name =
            relative_path(".", &given).ok_or_else(|| leaves(&format!("the entry {given:?}")))?;
        if name.split('/').next() == Some("__MACOSX") {
            continue;
        }
        let path = into.join(&name);
        if entry.is_dir() || given.ends_with('\\') {
            fs_err::create_dir_all(&path).map_err(|error| write_error(&name, error))?;
            continue;
        }
        fs_err::create_dir_all(path.parent().unwrap_or(into))
            .map_err(|error| write_error(&name, error))?;
        if entry.is_symlink() {
            let mut target = String::new();
            entry
                .take(4096)
                .read_to_string(&mut target)
                .map_err(damaged)?;
            links.push((name, target));
            continue;
        }
        let (size, mode) = (
            entry.size(),
            entry
                .unix_mode()
                .filter(|_| entry.system() == zip::System::Unix),
        );
        room = room
            .checked_sub(size)
            .ok_or_else(|| too_large("the zip expands past the limit"))?;
        write_file(&mut entry, size, mode, &path).map_err(|error| write_error(&name, error))?;
    }
    for (name, target) in links {
        let target = if origin == Origin::Source {
            contained_target(&name, &target)?
        } else {
            target
        };
        fs_err::os::unix::fs::symlink(target, into.join(&name))
            .map_err(|error| write_error(&name, error))?;
    }
    Ok(())
}

/// One small file out of a zip, or `None` if it has none of that name.
pub fn read_entry(zip: &Path, name: &str) -> Result<Option<Vec<u8>>> {
    let mut archive = open(zip)?;
    let Some(index) = archive.index_for_name(name) else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    archive
        .by_index(index)
        .map_err(damaged)?
        .take(64 << 20)
        .read_to_end(&mut bytes)
        .map_err(damaged)?;
    Ok(Some(bytes))
}

pub(super) fn open(zip: &Path) -> Result<ZipArchive<impl Read + Seek + use<>>> {
    ZipArchive::new(BufReader::with_capacity(1 << 16, fs_err::File::open(zip)?)).map_err(|error| {
        let mut start = [0];
        if fs_err::File::open(zip).and_then(|mut file| file.read_exact(&mut start)).is_ok() && &start == b"{" {
            return Code::InvalidSource.error(
                "the source is JSON and not a zip, as a source action in CODEBUILD_CLONE_REF form gives it",
                "Set the source action's OutputArtifactFormat to CODE_ZIP.",
            );
        }
        invalid(&format!("the source is not a zip: {error}"))
    })
}

fn write_file(entry: &mut impl Read, size: u64, mode: Option<u32>, path: &Path) -> io::Result<()> {
    let mut file = fs_err::File::create_new(path)?;
    let mut start = Vec::new();
    entry.take(2).read_to_end(&mut start)?;
    file.write_all(&start)?;
    // One byte more than declared shows a lie, and reaching the end checks the CRC.
    let rest = io::copy(
        &mut BufReader::with_capacity(1 << 16, entry.take(size + 1)),
        &mut file,
    )?;
    if start.len() as u64 + rest != size {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "its size is not the declared one",
        ));
    }
    // Many a zip has lost its modes, so a script is known by its first line too.
    let executable = start == b"#!" || mode.is_some_and(|mode| mode & 0o111 != 0);
    file.set_permissions(std::fs::Permissions::from_mode(if executable {
        0o755
    } else {
        0o644
    }))
}

/// Rewrites the target so that it climbs first and then only descends. Otherwise `a/..` could
/// leave the tree by way of another link `a`.
fn contained_target(name: &str, target: &str) -> Result<String> {
    let parent = name.rsplit_once('/').map_or("", |(parent, _)| parent);
    let resolved = relative_path(parent, target)
        .ok_or_else(|| leaves(&format!("the link {name:?} to {target:?}")))?;
    if target
        .split('/')
        .skip_while(|part| *part == "..")
        .all(|part| part != "..")
        && !target.contains('\\')
    {
        return Ok(target.to_owned());
    }
    Ok("../".repeat(name.matches('/').count()) + &resolved)
}

fn check_room(dir: &Path, needed: u64) -> Result<()> {
    let free = files::free_bytes(dir);
    if needed > free {
        return Err(disk_full(format!(
            "unpacking needs {} MiB and {} MiB are free",
            needed >> 20,
            free >> 20
        )));
    }
    Ok(())
}

pub fn too_large(what: &str) -> Error {
    Code::SourceTooLarge.error(
        format!(
            "{what}; the limits are {} GiB zipped, {MOST_ENTRIES} entries, {} GiB unpacked, and past 1 GiB {MOST_EXPANSION} times the zip's size",
            MOST_ZIP_BYTES >> 30,
            MOST_BYTES >> 30
        ),
        "Leave out what Terraform does not read. In a folder, list it in .terraformignore.",
    )
}

fn write_error(name: &str, error: io::Error) -> Error {
    use io::ErrorKind::{
        AlreadyExists, InvalidData, InvalidFilename, InvalidInput, NotADirectory, UnexpectedEof,
    };
    match error.kind() {
        AlreadyExists | NotADirectory => invalid(&format!(
            "the zip's entry {name:?} clashes with another entry"
        )),
        InvalidData | InvalidInput | InvalidFilename | UnexpectedEof => {
            invalid(&format!("the zip's entry {name:?} is damaged: {error}"))
        }
        _ => error.into(),
    }
}

fn leaves(what: &str) -> Error {
    Code::UnsafeSource.error(
        format!("{what} leaves the source"),
        "Keep every file and link target inside the source. In a folder, list it in .terraformignore.",
    )
}

fn damaged(error: impl std::fmt::Display) -> Error {
    invalid(&format!("the zip cannot be read: {error}"))
}

fn invalid(cause: &str) -> Error {
    Code::InvalidSource.error(
        cause,
        "Give a plain zip of the Terraform files, such as `git archive --format=zip HEAD` makes.",
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use zip::{ZipWriter, write::SimpleFileOptions};

    use super::*;
    use crate::store::pack::{Contents, pack};

    /// Content that starts with `->` makes a link.
    fn zipped(entries: &[(&str, &str)]) -> Vec<u8> {
        let mut zip = ZipWriter::new(io::Cursor::new(Vec::new()));
        for (name, content) in entries {
            match content.strip_prefix("->") {
                Some(target) => zip
                    .add_symlink(*name, target, SimpleFileOptions::default())
                    .unwrap(),
                None => {
                    zip.start_file(*name, SimpleFileOptions::default()).unwrap();
                    zip.write_all(content.as_bytes()).unwrap();
                }
            }
        }
        zip.finish().unwrap().into_inner()
    }

    fn unpacked(zip: &[u8]) -> Result<tempfile::TempDir> {
        let dir = tempfile::tempdir()?;
        fs_err::write(dir.path().join("zip"), zip)?;
        unpack(
            &dir.path().join("zip"),
            &dir.path().join("tree"),
            Origin::Source,
        )
        .map(|()| dir)
    }

    fn with_declared_size(size: u32) -> Vec<u8> {
        let mut zip = zipped(&[("a.tf", "0123456789")]);
        let (local, central) = (
            22,
            zip.windows(4)
                .position(|bytes| bytes == b"PK\x01\x02")
                .unwrap()
                + 24,
        );
        for at in [local, central] {
            zip[at..at + 4].copy_from_slice(&size.to_le_bytes());
        }
        zip
    }

    #[test]
    fn zips_from_windows_and_finder_give_the_clean_tree() {
        let dir = unpacked(&zipped(&[
            ("env\\", ""),
            ("env\\a.tf", "x"),
            ("__MACOSX/env/._a.tf", "junk"),
            ("./b.tf", "->env/a.tf"),
        ]))
        .unwrap();
        let tree = dir.path().join("tree");
        assert_eq!(
            files::under(&tree).unwrap(),
            [tree.join("b.tf"), tree.join("env/a.tf")]
        );
        assert_eq!(fs_err::read_to_string(tree.join("b.tf")).unwrap(), "x");
    }

    #[test]
    fn bad_zips_get_their_codes() {
        for (zip, code) in [
            (zipped(&[("../a.tf", "")]), Code::UnsafeSource),
            (zipped(&[("/a.tf", "")]), Code::UnsafeSource),
            (zipped(&[("C:\\a.tf", "")]), Code::UnsafeSource),
            (zipped(&[("a", "->/etc")]), Code::UnsafeSource),
            (zipped(&[("d/a", "->../../x")]), Code::UnsafeSource),
            (zipped(&[("a", "->."), ("a/b", "x")]), Code::InvalidSource),
            (zipped(&[("a/b", "1"), ("a\\b", "2")]), Code::InvalidSource),
            (with_declared_size(3), Code::InvalidSource),
            (with_declared_size(3 << 30), Code::SourceTooLarge),
            (b"resource {}".to_vec(), Code::InvalidSource),
            (Vec::new(), Code::InvalidSource),
        ] {
            assert_eq!(unpacked(&zip).unwrap_err().code, code);
        }
        assert!(
            unpacked(br#"{"Type":"CODEBUILD_CLONE_REF"}"#)
                .unwrap_err()
                .fix
                .contains("CODE_ZIP")
        );
    }

    #[test]
    fn a_link_cannot_leave_by_way_of_another() {
        let dir = unpacked(&zipped(&[("here", "->."), ("out", "->here/..")])).unwrap();
        let tree = dir.path().join("tree").canonicalize().unwrap();
        assert_eq!(tree.join("out").canonicalize().unwrap(), tree);
    }

    #[test]
    fn what_cannot_fit_is_refused_before_it_is_written() {
        assert_eq!(
            check_room(Path::new("."), u64::MAX - 1).unwrap_err().code,
            Code::DiskFull
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(40))]

        #[test]
        fn a_tree_survives_packing_to_the_byte(
            files in prop::collection::btree_map("(d[a-cé ]/){0,2}f[a-z語 ]{1,3}", (any::<Vec<u8>>(), any::<bool>()), 1..8),
        ) {
            let dir = tempfile::tempdir().unwrap();
            let at = |name: &str| dir.path().join(name);
            for (name, (bytes, executable)) in &files {
                files::write_atomic(&at("one").join(name), bytes).unwrap();
                let mode = std::fs::Permissions::from_mode(if *executable { 0o700 } else { 0o600 });
                fs_err::set_permissions(at("one").join(name), mode).unwrap();
            }
            pack(&at("one"), Contents::Source, &Default::default(), &at("one.zip")).unwrap();
            unpack(&at("one.zip"), &at("two"), Origin::Source).unwrap();
            pack(&at("two"), Contents::Source, &Default::default(), &at("two.zip")).unwrap();
            prop_assert_eq!(fs_err::read(at("one.zip")).unwrap(), fs_err::read(at("two.zip")).unwrap());
            for (name, (bytes, _)) in &files {
                prop_assert_eq!(&fs_err::read(at("two").join(name)).unwrap(), bytes);
            }
        }
    }
}
