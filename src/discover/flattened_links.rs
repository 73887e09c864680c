//! A source action's zip turns a symbolic link into a file that holds the link's target. This turns it back.

use std::path::{Path, PathBuf};

use tfrelay_core::base::warning::{Warning, WarningCode};

use crate::{
    error::{Code, Result},
    files,
    request::relative_path,
    text,
};

const LONGEST_TARGET: u64 = 1024;
/// No such file is valid if it holds only a path.
const CODE_ENDINGS: &[&str] = &[
    ".tf",
    ".tofu",
    ".tfvars",
    ".tfbackend",
    ".hcl",
    ".tf.json",
    ".tofu.json",
    ".tfvars.json",
];

struct Candidate {
    /// From the top of the source.
    name: String,
    target: String,
}

/// `keeps_links` if the source is a git work tree, where a link would still be one.
pub fn restore(tree: &Path, keeps_links: bool) -> Result<Vec<Warning>> {
    let (mut candidates, mut code, mut keeps_links) = (Vec::new(), Vec::new(), keeps_links);
    for entry in files::walk(tree).build() {
        let entry = entry.map_err(files::walk_error)?;
        let found = entry.metadata().map_err(files::walk_error)?;
        keeps_links |= found.is_symlink();
        if found.is_file() && found.len() <= LONGEST_TARGET {
            candidates.extend(Candidate::read(tree, entry.path()));
        }
        code.extend(
            (found.is_file() && is_code(&files::name(entry.path()))).then(|| entry.into_path()),
        );
    }
    candidates.retain(|candidate| !keeps_links || is_code(&candidate.name));

    // A link may lead through another.
    let mut restored = Vec::new();
    loop {
        let is_ready = |it: &Candidate| {
            it.resolved(tree)
                .is_some_and(|to| it.is_plain_link(&to, &code))
        };
        let (ready, waiting): (Vec<_>, Vec<_>) =
            (0..candidates.len()).partition(|at| is_ready(&candidates[*at]));
        if ready.is_empty() {
            break;
        }
        for Candidate { name, target } in ready.iter().map(|at| &candidates[*at]) {
            fs_err::remove_file(tree.join(name))?;
            fs_err::os::unix::fs::symlink(target, tree.join(name))?;
            // Two files that name each other are no links.
            if !tree.join(name).exists() {
                files::write_atomic(&tree.join(name), target.as_bytes())?;
                continue;
            }
            restored.push(format!("{name} -> {target}"));
        }
        candidates = candidates
            .into_iter()
            .enumerate()
            .filter(|(at, _)| waiting.binary_search(at).is_ok())
            .map(|(_, it)| it)
            .collect();
    }

    let is_doubtful = |it: &&Candidate| it.resolved(tree).is_some() || it.target.starts_with("../");
    let doubtful: Vec<_> = candidates
        .iter()
        .filter(is_doubtful)
        .map(|it| format!("{} -> {}", it.name, it.target))
        .collect();
    let about = |links: Vec<String>, words: &str| {
        (!links.is_empty()).then(|| {
            WarningCode::FlattenedLink.says(format!("{words}: {}.", text::list(links, 20)))
        })
    };
    let restored = about(
        restored,
        "Zipping turned these symbolic links into files, and they are links again",
    );
    let doubtful = about(
        doubtful,
        "These files hold only a path. They may have been links, and are left as they are",
    );
    Ok(restored.into_iter().chain(doubtful).collect())
}

/// For a file of code that [`restore`] could not make a link of.
pub fn refuse_broken(dir: &Path) -> Result<()> {
    let broken = files::entries(dir)
        .into_iter()
        .filter_map(|file| Candidate::read(dir, &file));
    match broken.into_iter().find(|it| is_code(&it.name) && is_code(&it.target)) {
        Some(Candidate { name, target }) => Err(Code::InvalidSource.error(
            format!("{name} holds only the path {target}: it was a symbolic link, and the source lacks its target"),
            "Put the target into the source, or replace the link with a copy.",
        )),
        None => Ok(()),
    }
}

fn is_code(name: &str) -> bool {
    CODE_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

impl Candidate {
    fn read(top: &Path, file: &Path) -> Option<Self> {
        let target = fs_err::metadata(file)
            .ok()
            .filter(|it| it.len() <= LONGEST_TARGET)
            .and_then(|_| fs_err::read_to_string(file).ok())?;
        // A link's target has no line ending, and nearly every file that a person saves has one.
        let is_path =
            !target.is_empty() && !target.contains(['\n', '\r', '\0', '{', '#', '=', '"', '\\']);
        is_path.then_some(Self {
            name: file.strip_prefix(top).ok()?.to_str()?.to_owned(),
            target,
        })
    }

    /// What it would lead to, if that is in the source.
    fn resolved(&self, tree: &Path) -> Option<PathBuf> {
        let parent = self.name.rsplit_once('/').map_or("", |(parent, _)| parent);
        relative_path(parent, &self.target).filter(|to| *to != self.name)?;
        let to = tree.join(parent).join(&self.target);
        // As a link would be followed, which other links can make differ from the path's own words.
        to.canonicalize()
            .ok()
            .filter(|real| tree.canonicalize().is_ok_and(|tree| real.starts_with(tree)))
            .map(|_| to)
    }

    /// A file `VERSION` that holds `v2`, beside a folder `v2`, may be just that.
    fn is_plain_link(&self, to: &Path, code: &[PathBuf]) -> bool {
        let name = Path::new(&self.name);
        let is_used_as_folder = || {
            let name = files::name(name);
            let uses = |content: String| {
                content.contains(&format!("/{name}/"))
                    || content
                        .lines()
                        .any(|line| line.contains("source") && line.contains(&format!("/{name}\"")))
            };
            to.is_dir()
                && code
                    .iter()
                    .any(|file| files::read_text(file).is_ok_and(uses))
        };
        is_code(&self.name)
            || self.target.starts_with("../")
            || self.target.starts_with("./")
            || to.file_name() == name.file_name()
            || (name.extension().is_some() && to.extension() == name.extension())
            || is_used_as_folder()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_restored_only_where_nothing_else_can_be_meant() {
        let tree = tempfile::tempdir().unwrap();
        let links = [
            ("env/common.tf", "../shared/common.tf"),
            ("env/lib", "../shared"),
            ("env/via.tf", "lib/common.tf"),
            ("current", "v2"),
        ];
        let others = [
            ("VERSION", "v2"),
            ("env/note", "../shared\n"),
            ("env/out", "../../etc"),
            ("self.txt", "self.txt"),
        ];
        let code = [
            (
                "shared/common.tf",
                "module \"m\" { source = \"../current\" }\n",
            ),
            ("v2/main.tf", ""),
        ];
        for (name, content) in [links, others].concat().into_iter().chain(code) {
            files::write_atomic(&tree.path().join(name), content.as_bytes()).unwrap();
        }
        let warnings = restore(tree.path(), false).unwrap();
        assert_eq!(
            links.map(|(name, _)| tree.path().join(name).is_symlink()),
            [true; 4]
        );
        assert_eq!(
            others.map(|(name, _)| tree.path().join(name).is_symlink()),
            [false; 4]
        );
        assert!(
            warnings[1]
                .message
                .ends_with(": VERSION -> v2, env/out -> ../../etc."),
            "{warnings:?}"
        );
    }
}
