//! What git says of the user's folder.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use crate::{
    error::{Code, Result},
    files,
    provider::lock_file,
};

/// `None` if git is not installed, or if the folder is in no repository.
fn ask(folder: &Path, args: &[&str]) -> Option<String> {
    let output = std::process::Command::new("git")
        .current_dir(folder)
        .args(args)
        .output()
        .ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

fn list_files(folder: &Path, flags: &[&str]) -> Vec<PathBuf> {
    let listed = ask(folder, &[&["ls-files", "-z"], flags].concat()).unwrap_or_default();
    listed
        .split_terminator('\0')
        .map(|name| folder.join(name))
        .collect()
}

/// Ends in `-dirty` if the folder differs from that commit in anything that a plan may read.
pub fn commit(folder: &Path) -> Option<String> {
    let described = ask(
        folder,
        &[
            "describe",
            "--always",
            "--dirty",
            "--abbrev=64",
            "--exclude=*",
        ],
    )?;
    let commit = described.trim();
    let has_untracked = || {
        let others = |flags: &[&str]| {
            let left_by_tools = [
                "--others",
                "--exclude=.terraform/",
                "--exclude=.terragrunt-cache/",
            ];
            list_files(folder, &[&left_by_tools, flags].concat())
        };
        // Git ignores much that no plan reads, so of those files only code and variables count.
        others(&["--exclude-standard"])
            .iter()
            .any(|file| may_be_read(file))
            || others(&["--exclude=.terragrunt-stack/"])
                .iter()
                .any(|file| is_code_or_variables(file))
    };
    Some(if !commit.ends_with("-dirty") && has_untracked() {
        format!("{commit}-dirty")
    } else {
        commit.to_owned()
    })
}

/// Returns `owner/name` from the URL of `origin`.
pub fn repository_name(folder: &Path) -> Option<String> {
    let url = ask(folder, &["remote", "get-url", "origin"])?;
    let mut parts = url
        .trim()
        .trim_end_matches('/')
        .trim_end_matches(".git")
        .rsplit(['/', ':']);
    let (name, owner) = (parts.next()?, parts.next()?);
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "/._-".contains(it);
    Some(format!("{owner}/{name}")).filter(|name| name.chars().all(is_plain))
}

/// Copies `folder` below `into` twice: as `revision` has it, and as a commit of everything in it would.
/// The repository itself is only read.
pub fn check_out_both(folder: &Path, revision: &str, into: &Path) -> Result<[PathBuf; 2]> {
    let tree = format!("{revision}^{{tree}}");
    let paths = [
        "--path-format=absolute",
        "--show-toplevel",
        "--git-path",
        "objects",
        "--show-prefix",
    ];
    let tree = ask(
        folder,
        &["rev-parse", "--verify", "--end-of-options", &tree],
    );
    let paths = ask(folder, &[&["rev-parse"], &paths[..]].concat()).unwrap_or_default();
    let (Some(tree), &[top, objects, prefix]) = (tree, &Vec::from_iter(paths.lines())[..]) else {
        return Err(Code::InvalidRequest.error(
            format!("git knows no commit {revision:?} in {}", folder.display()),
            "Name a branch, a tag or a commit, such as origin/main. A shallow clone must fetch it first.",
        ));
    };
    let own_objects = into.join("objects");
    fs_err::create_dir(&own_objects)?;
    let run = |args: &[&str]| -> Result<()> {
        let output = std::process::Command::new("git")
            .current_dir(top)
            .env("GIT_INDEX_FILE", into.join("index"))
            .env("GIT_OBJECT_DIRECTORY", &own_objects)
            .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", objects)
            .env("GIT_LFS_SKIP_SMUDGE", "1")
            .args(args)
            .output()?;
        let cause = format!(
            "git {} failed: {}",
            args[0],
            String::from_utf8_lossy(&output.stderr)
        );
        let failure = || Code::InvalidSource.error(cause, "Correct what git names.");
        output.status.success().then_some(()).ok_or_else(failure)
    };
    let check_out = |name: &str| -> Result<PathBuf> {
        let copy = into.join(name);
        run(&[
            "checkout-index",
            "--all",
            &format!("--prefix={}/", copy.display()),
        ])?;
        fs_err::create_dir_all(copy.join(prefix))?;
        Ok(copy.join(prefix))
    };
    run(&["read-tree", tree.trim()])?;
    let then = check_out("then")?;
    run(&["read-tree", "HEAD"])?;
    let caches =
        ["**/.terraform/**", "**/.terragrunt-cache/**"].map(|it| format!(":(exclude,glob){it}"));
    run(&["add", "--all", "--", ".", &caches[0], &caches[1]])?;
    Ok([then, check_out("now")?])
}

/// An empty file is most often where the shell is about to write tfrelay's own output.
fn may_be_read(file: &Path) -> bool {
    let is_state = file
        .components()
        .any(|part| part.as_os_str().to_string_lossy().contains(".tfstate"));
    !is_state
        && !file.ends_with(lock_file::NAME)
        && file.metadata().is_ok_and(|found| found.len() > 0)
}

fn is_code_or_variables(file: &Path) -> bool {
    let name = files::name(file);
    let endings = [".tf", ".tofu", ".tfvars", ".tfbackend", ".hcl"];
    may_be_read(file)
        && endings
            .iter()
            .any(|ending| name.trim_end_matches(".json").ends_with(ending))
}

/// The files and folders below `folder` that git's rules ignore. The rules hold even where git is not installed.
pub fn ignored(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let is_in_repository = folder.ancestors().any(|above| above.join(".git").exists());
    let mut walk = files::walk(folder);
    walk.git_ignore(true)
        .git_exclude(true)
        .git_global(true)
        .parents(true)
        .require_git(is_in_repository);
    let kept = walk.build().map(|entry| {
        entry
            .map(ignore::DirEntry::into_path)
            .map_err(files::walk_error)
    });
    let mut kept: BTreeSet<_> = kept.collect::<Result<_>>()?;

    // No rule holds for a file that git tracks.
    for file in list_files(folder, &[]) {
        kept.extend(
            file.ancestors()
                .take_while(|above| *above != folder)
                .map(Path::to_owned),
        );
    }
    let beside_kept = kept
        .iter()
        .filter(|path| path.is_dir())
        .flat_map(|dir| files::entries(dir));
    Ok(beside_kept.filter(|path| !kept.contains(path)).collect())
}
