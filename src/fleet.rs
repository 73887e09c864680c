//! Asking AWS which places a fleet has.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use tfrelay_core::unit::place;

use crate::{
    aws::{Aws, organizations, regions, roles},
    checkout::Checkout,
    error::{Code, Error, Result},
    job::Job,
    request::{Fleet, items},
    text,
};

const ROLES_AT_ONCE: usize = 16;

/// Puts the accounts and regions themselves into the checkout's fleet, if it has one.
pub async fn pin(job: &Job, checkout: &mut Checkout) -> Result<()> {
    if let Some(fleet) = &checkout.cx.options.fleet {
        checkout.cx.options.fleet = Some(pinned(job, &checkout.cx.aws, fleet).await?.into());
    }
    Ok(())
}

/// `aws` is the run's own identity, which lists the organisation.
pub async fn pinned(job: &Job, aws: &Aws, fleet: &Fleet) -> Result<Fleet> {
    fleet.check_has_places()?;
    place::check_count(fleet, 1)?;
    if !fleet.is_in_aws() {
        return Ok(fleet.clone());
    }
    for region in items(&fleet.regions) {
        regions::check(&job.aws, region).await?;
    }
    let accounts = if fleet.names_accounts() {
        active_accounts(aws, fleet).await?
    } else {
        own_account(aws).await?
    };
    fleet.pinned(accounts, &job.aws.region().await)
}

async fn own_account(aws: &Aws) -> Result<Vec<String>> {
    Ok(Vec::from_iter(
        roles::principal(aws)
            .await?
            .split(':')
            .nth(4)
            .map(str::to_owned),
    ))
}

async fn active_accounts(aws: &Aws, fleet: &Fleet) -> Result<Vec<String>> {
    let mut ids: Vec<_> = fleet.listed_accounts().cloned().collect();
    let mut described = Vec::new();
    if !ids.is_empty() {
        described = organizations::visible_accounts(aws).await;
        described.retain(|account| ids.contains(&account.id));
    }
    for unit in items(&fleet.organizational_units) {
        let below = organizations::accounts_below(aws, unit).await?;
        ids.extend(below.iter().map(|account| account.id.clone()));
        described.extend(below);
    }
    described.retain(|account| !fleet.leaves_out(&account.id));
    let inactive: BTreeMap<_, _> = described
        .iter()
        .filter_map(|it| Some((&it.id, it.inactive_state.as_ref()?)))
        .collect();
    let Some(first) = inactive.keys().next() else {
        return Ok(ids);
    };
    let said = inactive
        .iter()
        .map(|(id, state)| format!("{id} is {}", state.to_lowercase().replace('_', " ")));
    Err(Code::InvalidRequest.error(
        format!("the fleet has accounts that cannot be deployed to: {}", text::list(said, 50)),
        format!(r#"Take each out of the fleet or its organisational unit, or leave it out with "!{first}" in fleet.accounts."#),
    ))
}

/// Assumes each role once, so that all that fail are named before any is needed.
pub async fn check_roles(aws: &Aws, role_arns: impl IntoIterator<Item = String>) -> Result<()> {
    let attempt = async |role: String| {
        roles::assume(aws, &role, "check")
            .await
            .err()
            .map(|error| (role, error))
    };
    let attempts: Vec<_> = stream::iter(role_arns)
        .map(attempt)
        .buffered(ROLES_AT_ONCE)
        .collect()
        .await;
    let failed: Vec<(String, Error)> = attempts.into_iter().flatten().collect();
    let Some((_, first)) = failed.first() else {
        return Ok(());
    };
    let roles = text::list(failed.iter().map(|(role, _)| role), 50);
    let fix = match first.code {
        Code::AccessDenied => {
            "Create each role, have it trust that caller, and let the caller assume it, as the runner's assumable_role_arns does. A suspended account refuses in the same way."
        }
        _ => &first.fix,
    };
    Err(first.code.error(
        format!("these roles cannot be assumed: {roles}.\n{}", first.cause),
        fix,
    ))
}
