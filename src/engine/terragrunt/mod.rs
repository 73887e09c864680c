//! Real Terragrunt, with this binary as its engine.

mod arguments;
mod discover;
mod mocks;
mod rendered;
pub mod shim;
mod tree;
mod wrapper;

use std::path::Path;

pub(super) use arguments::joined;
pub use discover::{dependencies_of, discover};
pub use mocks::Mocks;
pub use rendered::{Rendered, UsedFeatures};
use tokio::process::Command;
pub use tree::prepare_tree;
pub(super) use wrapper::{EngineCall, Wrapper};

use super::{
    Context,
    environment::{git, sts_relay},
    modules,
    process::Finished,
    root::PROFILE_HINT,
};
use crate::{
    error::{Code, Error, Result, out_of_time},
    files,
    request::{EngineKind, relative_path},
};

const CONFIG: &str = "terragrunt.hcl";
const JSON_CONFIG: &str = "terragrunt.hcl.json";
const STACK_FILE: &str = "terragrunt.stack.hcl";
const MOCK_HINT: &str = "Correct what it names. If that is a dependency's output, apply the dependency first: mock_outputs are never applied.";

const HISTORY_HINT: &str = "A source names a commit of this repository, and a zip has no history. Set git_url to the repository's HTTPS URL, and check that it has that commit.";

pub fn holds_units(dir: &Path, engine: EngineKind) -> bool {
    is_unit(dir)
        || dir.join(STACK_FILE).is_file()
        || (!modules::has_terraform_files(dir, engine) && is_used_below(dir))
}

pub fn is_unit(dir: &Path) -> bool {
    [CONFIG, JSON_CONFIG]
        .iter()
        .any(|name| dir.join(name).is_file())
}

pub fn is_used_below(dir: &Path) -> bool {
    let is_configuration = |entry: ignore::DirEntry| {
        [CONFIG, JSON_CONFIG, STACK_FILE]
            .iter()
            .any(|name| entry.file_name() == *name)
    };
    files::walk(dir).build().flatten().any(is_configuration)
}

/// The unit that a working folder belongs to.
pub fn unit_of(dir: &Path) -> &Path {
    dir.ancestors()
        .find(|dir| dir.ends_with(".terragrunt-cache"))
        .and_then(Path::parent)
        .unwrap_or(dir)
}

/// A path that Terragrunt printed, absolute or relative to `base`, as seen from the top of the source.
fn from_top(tree: &Path, base: &str, path: &str) -> Option<String> {
    match Path::new(path).strip_prefix(tree) {
        Ok(inside) => relative_path(".", &inside.to_string_lossy()),
        Err(_) => relative_path(base, path),
    }
}

pub(super) async fn command(cx: &Context, dir: &Path) -> Result<Command> {
    // `get_repo_root()` asks git, and a source zip has no repository.
    let repository = cx.tree.join(".git");
    if !repository.join("HEAD").exists() {
        ["objects", "refs"]
            .iter()
            .try_for_each(|part| fs_err::create_dir_all(repository.join(part)))?;
        fs_err::write(repository.join("HEAD"), "ref: refs/heads/main\n")?;
    }
    let mut env = cx.env.clone();
    let work_tree = cx.state_home.as_ref().filter(|it| it.join(".git").exists());
    let work_tree = work_tree.map(|folder| format!("file://{}", folder.display()));
    if let Some(url) = cx.options.git_url.as_ref().or(work_tree.as_ref()) {
        git::redirect_tree(&mut env, &cx.tree, url);
    }
    let mut command = Command::new(cx.tools.terragrunt().await?);
    command
        .current_dir(dir)
        .env_clear()
        .envs(env)
        .envs(sts_relay::variable(&cx.env))
        .env_remove("TG_DOWNLOAD_DIR")
        .env_remove("TG_PROVIDER_CACHE");
    let switches = [
        "TG_NON_INTERACTIVE",
        "TG_NO_COLOR",
        "TG_TF_FORWARD_STDOUT",
        "TG_NO_AUTO_PROVIDER_CACHE_DIR",
        "TG_NO_AUTO_APPROVE",
        "TG_NO_TIPS",
    ];
    command.envs(switches.map(|name| (name, "true")));
    // With no prefix, an error's lines read as Terraform's do, so the source that they quote is dropped.
    command
        .env_remove("TG_LOG_FORMAT")
        .env("TG_LOG_CUSTOM_FORMAT", "%msg");
    command.env("TG_LOG_LEVEL", "error");
    Ok(command)
}

fn failure(finished: &Finished) -> Error {
    if finished.interrupted {
        return out_of_time("terragrunt");
    }
    let stderr = &super::printed::without_snippets(&console::strip_ansi_codes(&finished.stderr));
    let hint = if stderr.contains("shared config profile") {
        Some(PROFILE_HINT.to_owned())
    } else if [
        "detected no outputs",
        "Unsupported attribute",
        "from null value",
    ]
    .iter()
    .any(|it| stderr.contains(it))
    {
        Some(MOCK_HINT.to_owned())
    } else if stderr.contains("git::file://") || stderr.contains("git::.") {
        Some(HISTORY_HINT.to_owned())
    } else {
        git::hint(stderr)
    };
    Code::TerragruntFailed.error(
        format!("terragrunt failed ({}):\n{stderr}", finished.status),
        hint.unwrap_or_else(|| {
            "Correct the Terragrunt configuration or the hook that it names.".into()
        }),
    )
}
