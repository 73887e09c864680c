//! Making a source's Terragrunt tree ready to run.

use std::path::Path;

use tfrelay_config::syntax::Body;

use super::{STACK_FILE, command, failure, mocks};
use crate::{
    engine::{Context, process},
    error::Result,
    files,
};

pub async fn prepare_tree(cx: &Context) -> Result<()> {
    let dir = cx.tree.join(cx.options.dir());
    let stack_files: Vec<_> = files::under(&dir)?
        .into_iter()
        .filter(|file| file.ends_with(STACK_FILE))
        .collect();
    if !stack_files.is_empty() {
        // Generating only adds, so a unit that has left the stack would stay.
        for file in stack_files {
            let _ = fs_err::remove_dir_all(file.with_file_name(".terragrunt-stack"));
        }
        let mut generate = command(cx, &dir).await?;
        generate.args(["stack", "generate"]);
        let finished = process::run(generate, &cx.shutdown).await?;
        if !finished.status.success() {
            return Err(failure(&finished));
        }
    }
    let is_configuration = |file: &&std::path::PathBuf| {
        files::name(file)
            .trim_end_matches(".json")
            .ends_with(".hcl")
    };
    for file in files::under(&cx.tree)?.iter().filter(is_configuration) {
        drop_download_dir(file)?;
        // Validation checks the format of the files, and has no outputs to read.
        if !cx.only_validates {
            make_mocks_conditional(file)?;
        }
    }
    Ok(())
}

fn make_mocks_conditional(file: &Path) -> Result<()> {
    let content = files::read_text(file)?;
    if !content.contains("mock_outputs") {
        return Ok(());
    }
    // Terragrunt says what is wrong with a file that does not parse.
    let Some(body) = Body::parse(file, &content) else {
        return Ok(());
    };
    let is_json = files::name(file).ends_with(".json");
    Ok(fs_err::write(
        file,
        mocks::made_conditional(&body, content, is_json),
    )?)
}

/// It only says where the cache lies, and that must be in the unit for the bundle to hold it.
fn drop_download_dir(file: &Path) -> Result<()> {
    const NAME: &str = "download_dir";
    let mut content = files::read_text(file)?;
    let body = content
        .contains(NAME)
        .then(|| Body::parse(file, &content))
        .flatten();
    let Some(span) = body.and_then(|body| Some(body.attribute(NAME)?.span.clone())) else {
        return Ok(());
    };
    let unset = if files::name(file).ends_with(".json") {
        "null".into()
    } else {
        "\n".repeat(content[span.clone()].matches('\n').count())
    };
    content.replace_range(span, &unset);
    Ok(fs_err::write(file, content)?)
}
