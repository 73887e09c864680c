//! Finding the files that are not formatted.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::{Context, printed::without_snippets, process, terragrunt};
use crate::{
    error::{Code, Result, out_of_time},
    files,
};

/// `file:line` for the first line of each file under `dir` that `fmt` changes. The tree is a copy.
pub async fn unformatted(cx: &Context, with_terragrunt: bool) -> Result<Vec<String>> {
    let dir = cx.tree.join(cx.options.dir());
    let is_code = |file: &PathBuf| {
        file.extension().is_some_and(|ending| {
            ["tf", "tofu", "tfvars", "hcl"]
                .iter()
                .any(|known| ending == *known)
        })
    };
    let code: Vec<_> = files::under(&dir)?.into_iter().filter(is_code).collect();
    let before = code
        .iter()
        .map(|file| files::read_text(file))
        .collect::<Result<Vec<_>>>()?;

    let mut engine = Command::new(cx.tools.engine(cx.options.engine(), &[]).await?.program);
    engine.current_dir(&dir).env_clear().envs(&cx.env);
    rewrite(cx, engine, &["fmt", "-recursive", "-no-color"]).await?;
    if with_terragrunt {
        rewrite(cx, terragrunt::command(cx, &dir).await?, &["hcl", "fmt"]).await?;
    }

    let mut places = Vec::new();
    for (file, before) in code.iter().zip(before) {
        let after = files::read_text(file)?;
        if before != after {
            let line = before
                .lines()
                .zip(after.lines())
                .take_while(|(old, new)| old == new)
                .count()
                + 1;
            places.push(format!(
                "{}:{line}",
                file.strip_prefix(&cx.tree)
                    .map(Path::display)
                    .unwrap_or(file.display())
            ));
        }
    }
    Ok(places)
}

async fn rewrite(cx: &Context, mut command: Command, args: &[&str]) -> Result<()> {
    command.args(args);
    match process::run(command, &cx.shutdown).await? {
        finished if finished.status.success() => Ok(()),
        finished if finished.interrupted => Err(out_of_time("fmt")),
        finished => Err(Code::ValidationFailed.error(
            format!(
                "a file cannot be parsed:\n{}",
                without_snippets(&finished.stderr)
            ),
            "Correct the line that it names.",
        )),
    }
}
