//! Sources, as maps from path to content.

use std::{
    collections::BTreeMap,
    io::{Cursor, Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use zip::{ZipArchive, ZipWriter, write::SimpleFileOptions};

use super::guards::{repository, tool};

pub const LOCK_FILE: &str = ".terraform.lock.hcl";

#[derive(Clone, Default)]
pub struct Files(pub BTreeMap<String, Vec<u8>>);

impl Files {
    pub fn of_folder(root: &Path) -> Self {
        let walk = ignore::WalkBuilder::new(root)
            .standard_filters(false)
            .filter_entry(|entry| entry.file_name() != ".terraform")
            .build();
        let files = walk
            .map(|entry| entry.unwrap().into_path())
            .filter(|path| path.is_file());
        Self(
            files
                .map(|path| {
                    (
                        path.strip_prefix(root)
                            .unwrap()
                            .to_str()
                            .unwrap()
                            .to_owned(),
                        std::fs::read(&path).unwrap(),
                    )
                })
                .collect(),
        )
    }

    pub fn example(name: &str) -> Self {
        Self::of_folder(&repository().join("examples").join(name))
    }

    /// Each link under `root` as a file that holds its target, as a source action zips it.
    pub fn with_flattened_links(self, root: &Path) -> Self {
        let paths = ignore::WalkBuilder::new(root)
            .standard_filters(false)
            .build()
            .map(|entry| entry.unwrap().into_path());
        paths
            .filter(|path| path.is_symlink())
            .fold(self, |files, link| {
                files.with(
                    link.strip_prefix(root).unwrap().to_str().unwrap(),
                    link.read_link().unwrap().to_str().unwrap(),
                )
            })
    }

    pub fn of_zip(zip: &[u8]) -> Self {
        let mut archive = ZipArchive::new(Cursor::new(zip)).unwrap();
        let read = |index| {
            let (mut entry, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
            entry.read_to_end(&mut bytes).unwrap();
            (entry.name().unwrap().into_owned(), bytes)
        };
        Self(
            (0..ZipArchive::new(Cursor::new(zip)).unwrap().len())
                .map(read)
                .filter(|(name, _)| !name.ends_with('/'))
                .collect(),
        )
    }

    pub fn with(mut self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.0.insert(name.to_owned(), content.as_ref().to_vec());
        self
    }

    /// Adds `others` in the folder `dir`.
    pub fn with_folder(self, dir: &str, others: Self) -> Self {
        others.0.into_iter().fold(self, |files, (name, content)| {
            files.with(&format!("{dir}/{name}"), content)
        })
    }

    #[track_caller]
    pub fn replacing(self, name: &str, old: &str, new: &str) -> Self {
        let content = self.text(name);
        assert!(content.contains(old), "{name} lacks {old}");
        self.with(name, content.replace(old, new))
    }

    #[track_caller]
    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.0[name]).into_owned()
    }

    pub fn zip(&self) -> Vec<u8> {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, content) in &self.0 {
            let options = SimpleFileOptions::default().unix_permissions(mode(content));
            zip.start_file(
                name,
                if content.len() > 1 << 20 {
                    options.compression_method(zip::CompressionMethod::Stored)
                } else {
                    options
                },
            )
            .unwrap();
            zip.write_all(content).unwrap();
        }
        zip.finish().unwrap().into_inner()
    }

    pub fn write_to(&self, root: &Path) {
        for (name, content) in &self.0 {
            let path = root.join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, content).unwrap();
            std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode(content))).unwrap();
        }
    }
}

fn mode(content: &[u8]) -> u32 {
    if content.starts_with(b"#!") {
        0o755
    } else {
        0o644
    }
}

/// A lock file for these providers of the mirror, valid for both engines.
pub fn lock_file(providers: &[&str], engine: &str) -> String {
    let all = std::fs::read_to_string(tool("lock").join(LOCK_FILE)).unwrap();
    let blocks = all.split("\n\n").filter(|block| {
        providers
            .iter()
            .any(|name| block.contains(&format!("/hashicorp/{name}\"")))
    });
    let registry = if engine == "tofu" {
        "registry.opentofu.org"
    } else {
        "registry.terraform.io"
    };
    blocks
        .map(|block| block.replace("registry.terraform.io", registry) + "\n")
        .collect()
}

/// `restapi_object.NAME`, which takes `millis` to create and waits for `after`.
pub fn thing(name: &str, millis: u64, after: Option<&str>) -> String {
    let waits = after
        .map(|other| format!("restapi_object.{other}"))
        .unwrap_or_default();
    format!(
        "resource \"restapi_object\" \"{name}\" {{\n  path = \"/things\"\n  data = jsonencode({{ name = \"{name}\", millis = {millis} }})\n  ignore_all_server_changes = true\n  depends_on = [{waits}]\n}}\n"
    )
}

/// Things `t0`, `t1` and so on, each after the last.
pub fn chain(length: usize, millis: u64) -> String {
    (0..length)
        .map(|at| {
            thing(
                &format!("t{at}"),
                millis,
                at.checked_sub(1)
                    .map(|before| format!("t{before}"))
                    .as_deref(),
            )
        })
        .collect()
}

/// The history that a chain leaves.
pub fn created(count: usize) -> Vec<String> {
    (0..count).map(|at| format!("create t{at}")).collect()
}
