//! `validate`: formatting and `terraform validate`, with no backend and no credentials.

use std::collections::BTreeMap;

use super::{Order, Run, order, plan::upstream::Offer, stage::Stage};
use crate::{
    error::{Code, Result},
    outcome::{Outcome, Status},
    terraform::{
        format,
        session::{Purpose, Session},
    },
    text,
};

pub(super) async fn validate(run: &Run<'_>, order: Order) -> Result<Outcome> {
    let stage = Stage::from_source(run, &order).await?;
    // First, before Terragrunt generates files that nobody formats.
    let unformatted = format::unformatted(&stage.cx, stage.terragrunt).await?;
    let needs = stage.units().await?;
    let mut outputs: BTreeMap<_, _> = needs.values().flatten().map(|name| (name.clone(), Default::default())).collect();
    let mut problems = Vec::new();
    for name in order::sorted(&needs)? {
        run.job.log.say(format!("validating {name}"));
        let (found, declared) =
            validate_unit(&stage, name, &outputs).await.map_err(|error| stage.in_unit(name, error))?;
        let place = if name == "." { String::new() } else { format!("{name}/") };
        problems.extend(found.into_iter().map(|problem| format!("{place}{problem}")));
        outputs.insert(name.clone(), Offer::blind(&declared)?.outputs);
    }
    problems.extend(unformatted.into_iter().map(|place| format!("{place}: not formatted")));
    if problems.is_empty() {
        return Ok(Outcome::bare(Status::Valid, &format!("{} is valid and formatted.", stage.cx.request.dir())));
    }
    let for_units = if stage.terragrunt { " and `terragrunt hcl fmt`" } else { "" };
    Err(Code::ValidationFailed.error(
        format!("{}:\n{}", text::count(problems.len(), "problem"), problems.join("\n")),
        format!(
            "Correct those lines. For the formatting, run `{} fmt -recursive`{for_units}.",
            stage.cx.request.engine().program()
        ),
    ))
}

/// The unit's problems, and the names of its outputs.
async fn validate_unit(
    stage: &Stage,
    name: &str,
    upstream: &BTreeMap<String, crate::terraform::state::Outputs>,
) -> Result<(Vec<String>, Vec<String>)> {
    let session =
        Session::open(&stage.cx, &stage.target(name, None, upstream), Purpose::Validate).await.map_err(|error| {
            match error.code {
                // With no backend, what stops init is the configuration, such as a bad source.
                Code::InitFailed => Code::ValidationFailed.error(error.cause, error.fix),
                _ => error,
            }
        })?;
    let problems: Vec<String> = session.root.validate().await?.iter().map(ToString::to_string).collect();
    let declared = session.root.declared_outputs().to_vec();
    session.close(problems.is_empty()).await?;
    Ok((problems, declared))
}
