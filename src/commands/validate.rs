//! `validate`: formatting and `terraform validate`, with no backend and no credentials.

use std::collections::BTreeMap;

use tfrelay_core::{
    base::ids::UnitName,
    unit::{Tool, UnitSpec},
};

use crate::{
    checkout::Checkout,
    discover,
    engine::{
        format,
        session::{Session, SessionKind, Target},
    },
    error::{Code, Result},
    job::{Delivery, JobContext},
    outcome::{Outcome, Status},
    plan::upstream::UpstreamOutputs,
    request::SourceRequest,
    text,
};

pub(super) async fn validate(
    context: &JobContext<'_>,
    request: &SourceRequest,
    delivery: &Delivery,
) -> Result<Outcome> {
    let checkout = Checkout::from_source(context, request, delivery).await?;
    let has_terragrunt =
        discover::tool_of_dir(&checkout.cx.tree, &checkout.cx.options)? == Tool::Terragrunt;
    // First, before Terragrunt generates files that nobody formats.
    let unformatted = format::unformatted(&checkout.cx, has_terragrunt).await?;
    let units = discover::units(&checkout.cx, &checkout.tables).await?.units;
    let dependencies = units.iter().flat_map(UnitSpec::terragrunt_dependencies);
    let mut outputs: BTreeMap<_, _> = dependencies
        .map(|name| (name.clone(), Default::default()))
        .collect();
    let mut problems = Vec::new();
    for unit @ UnitSpec { name, .. } in &units {
        context.job.log.say(format!("validating {name}"));
        let (found, declared) = validate_unit(&checkout, unit, &outputs)
            .await
            .map_err(|error| unit.named_in(error))?;
        let place = if name == "." {
            String::new()
        } else {
            format!("{name}/")
        };
        problems.extend(found.into_iter().map(|problem| format!("{place}{problem}")));
        outputs.insert(
            name.clone(),
            UpstreamOutputs::names_only(&declared)?.0.outputs,
        );
    }
    problems.extend(
        unformatted
            .into_iter()
            .map(|place| format!("{place}: not formatted")),
    );
    if problems.is_empty() {
        return Ok(Outcome::bare(
            Status::Valid,
            &format!("{} is valid and formatted.", checkout.cx.options.dir()),
        ));
    }
    let for_units = if has_terragrunt {
        " and `terragrunt hcl fmt`"
    } else {
        ""
    };
    Err(Code::ValidationFailed.error(
        format!(
            "{}:\n{}",
            text::count(problems.len(), "problem"),
            problems.join("\n")
        ),
        format!(
            "Correct those lines. For the formatting, run `{} fmt -recursive`{for_units}.",
            checkout.cx.options.engine().program()
        ),
    ))
}

/// The unit's problems, and the names of its outputs.
async fn validate_unit(
    checkout: &Checkout,
    unit: &UnitSpec,
    upstream: &BTreeMap<UnitName, crate::engine::state::Outputs>,
) -> Result<(Vec<String>, Vec<String>)> {
    let target = Target {
        folder: unit.folder(),
        tool: unit.tool,
        version: None,
        upstream,
    };
    let cx = checkout.context_of(unit).await?;
    let session = Session::open(&cx, &target, SessionKind::Validate)
        .await
        .map_err(|error| {
            match error.code {
                // With no backend, what stops init is the configuration, such as a bad source.
                Code::InitFailed => Code::ValidationFailed.error(error.cause, error.fix),
                _ => error,
            }
        })?;
    let problems: Vec<String> = session
        .root
        .validate()
        .await?
        .iter()
        .map(ToString::to_string)
        .collect();
    let declared = session.root.declared_outputs();
    session.close(problems.is_empty()).await?;
    Ok((problems, declared))
}
