//! Printing what `init` has done and found.

use std::path::Path;

use serde_json::json;

use super::{git, locate, terminal::print};
use crate::{
    error::{Code, Result},
    init::{Finding, Initialised, init},
    job::Job,
    request::StackFile,
    text,
};

pub async fn run(job: &Job, as_json: bool) -> Result<()> {
    let here = locate::existing(Path::new("."), Code::DirNotFound)?;
    let top = locate::top_around(&here).unwrap_or(&here);
    let done = init(job, top, git::repository_name(top).as_deref()).await?;
    if as_json {
        print(format!("{:#}\n", json!(done)));
    } else {
        print(text::printable(&in_words(&done, top)).into_owned());
    }
    Ok(())
}

fn in_words(done: &Initialised, top: &Path) -> String {
    let file = top.join(StackFile::NAME);
    let verb = if done.is_written { "Wrote" } else { "Kept" };
    let mut words = format!(
        "{verb} {}, with {}: {}.\n\nDeploy this beside the runner module. The environments are released in their order.\n\n{}\n",
        file.display(),
        text::count(done.stacks.len(), "stack"),
        text::list(&done.stacks, 20),
        done.module
    );
    if done.findings.is_empty() {
        words += "Nothing was found that will not work in Lambda.\n\n";
    }
    for Finding { places, what, fix } in &done.findings {
        words += &format!("{}: {what}\n  {fix}\n\n", text::list(places, 8));
    }
    let first = done.stacks.first().map_or("NAME", String::as_str);
    words + &format!("Next, check that this shows no changes: tfrelay plan --stack {first}\n")
}
