//! `tfrelay init`: a first `tfrelay.toml`, the pipeline module's block, and what will not work in Lambda.

mod atlantis;
mod draft;
mod findings;

use std::path::Path;

use draft::Draft;
pub use findings::{Finding, Findings};
use serde::Serialize;

use crate::{
    discover::Found,
    error::{Code, Result},
    job::{Delivery, Job},
    request::{RunOptions, SourceRequest, StackFile},
};

#[derive(Serialize)]
pub struct Initialised {
    /// Otherwise the folder had the file already, and it was only checked.
    pub is_written: bool,
    pub stacks: Vec<String>,
    pub module: String,
    pub findings: Vec<Finding>,
}

/// `repository` is the forge's `owner/name`, if git knows it.
pub async fn init(job: &Job, folder: &Path, repository: Option<&str>) -> Result<Initialised> {
    let (file, mut findings) = (folder.join(StackFile::NAME), Findings::default());
    let is_written = !file.exists();
    let mut stacks = if is_written {
        let draft = match atlantis::draft(folder, &mut findings)? {
            Some(draft) => draft,
            None => draft_from_units(job, folder).await?,
        };
        fs_err::write(&file, draft.to_toml())?;
        draft.stack_names()
    } else {
        let existing = StackFile::parse(&fs_err::read(&file)?)?;
        existing.stack_names().cloned().collect()
    };
    if stacks.is_empty() {
        stacks.push(draft::ONLY_STACK.into());
    }

    findings.check_code(folder)?;
    for stack in &stacks {
        let options = RunOptions {
            stack: Some(stack.as_str().into()),
            ..RunOptions::default()
        };
        match units(job, folder, options, true).await {
            Ok((found, options)) => findings.check_units(folder, stack, &found, &options)?,
            Err(error) => findings.add(&format!("the stack {stack}"), &error.cause, &error.fix),
        }
    }
    Ok(Initialised {
        is_written,
        module: module_block(repository.unwrap_or("OWNER/NAME"), &stacks),
        stacks,
        findings: findings.into_list(),
    })
}

async fn units(
    job: &Job,
    folder: &Path,
    options: RunOptions,
    with_inputs: bool,
) -> Result<(Found, RunOptions)> {
    let request = SourceRequest {
        location: None,
        commit: None,
        options,
    };
    let delivery = Delivery::from_folder(Some(folder.to_owned()));
    job.units(&request, &delivery, with_inputs).await
}

async fn draft_from_units(job: &Job, folder: &Path) -> Result<Draft> {
    let options = RunOptions {
        units: Some(vec!["**".into()]),
        ..RunOptions::default()
    };
    let listed = units(job, folder, options, false).await;
    let (found, _) = listed.map_err(|mut error| {
        if error.code == Code::NoTerraformFiles {
            error.cause = "no folder here has a backend block or is a Terragrunt unit".into();
            error.fix = "Give each root a backend, and move its state there with `terraform init -migrate-state`. A local state would be lost in Lambda.".into();
        }
        error
    })?;
    Ok(match &found.units[..] {
        [only] => Draft::of_root(only.folder()),
        _ => Draft::of_all_units(),
    })
}

fn module_block(repository: &str, stacks: &[String]) -> String {
    let environments = stacks.iter().map(|name| format!("{{ name = {name:?} }}"));
    let environments = Vec::from_iter(environments).join(", ");
    format!(
        r#"module "pipeline" {{
  source       = "./tfrelay/infra/pipeline"
  name         = "infra"
  runner       = module.runner
  repository   = {{ connection_arn = "CONNECTION_ARN", name = "{repository}" }}
  environments = [{environments}]
}}
"#
    )
}
