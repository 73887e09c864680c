//! What a release will destroy of the removed units, which a preview cannot plan.

use tfrelay_core::{
    base::ids::UnitName,
    run::manifest::Manifest,
    stack::record::StackRecord,
    terraform::action::Action,
    unit::{LeftOut, UnitSpec},
};

use crate::{
    aws::s3::Bucket,
    change::{Plan, ResourceChange},
    checkout::Checkout,
    engine::state::State,
    error::{Code, Result},
    request::s3_location,
};

/// For the guards: each such unit, with a plan that deletes all that its state holds.
pub async fn of(
    checkout: &Checkout,
    manifest: &Manifest,
    record: Option<&StackRecord>,
) -> Result<Vec<(UnitName, Plan)>> {
    if manifest.options.protect.is_none() && manifest.options.max_destroy.is_none() {
        return Ok(Vec::new());
    }
    let known = record
        .map(|record| record.known_units.clone())
        .unwrap_or_default();
    let mut plans = Vec::new();
    for name in manifest
        .left_out
        .iter()
        .filter(|unit| unit.why == LeftOut::ToDestroy)
        .map(|unit| &unit.name)
    {
        let location = known
            .0
            .get(name)
            .and_then(|unit| unit.state.as_deref())
            .unwrap_or_default();
        let unit = UnitSpec::named(name, known.0.get(name).is_some_and(|unit| unit.is_in_fleet));
        let state = read_state(checkout, &unit, location).await.map_err(|error| {
            Code::GuardViolated.error(
                format!("the guards cannot judge what destroy_removed destroys of {name}: {}", error.cause),
                "A preview reads a state only from S3 or a local file. Let it read that one, or review the release's plan.",
            )
        })?;
        let deleting = |address| ResourceChange::new(address, String::new(), Action::Delete);
        let changes = state.ids.into_keys().map(deleting).collect();
        plans.push((
            name.clone(),
            Plan {
                changes,
                ..Plan::default()
            },
        ));
    }
    Ok(plans)
}

async fn read_state(checkout: &Checkout, unit: &UnitSpec, location: &str) -> Result<State> {
    let secrets = checkout.cx.log.secrets();
    if let Some(path) = location.strip_prefix("local ") {
        return State::parse(&fs_err::read(path)?, secrets);
    }
    let (bucket, key) = s3_location(location)?;
    let cx = checkout.context_of(unit).await?;
    match Bucket::new(&cx.aws, bucket).get(key).await? {
        Some((bytes, _)) => State::parse(&bytes, secrets),
        None => Ok(State::default()),
    }
}
