//! The accounts of an organisation.

use std::{collections::VecDeque, time::Duration};

use aws_config::retry::RetryConfig;
use aws_sdk_organizations::{Client, config::Builder, error::ProvideErrorMetadata, types};
use futures_util::FutureExt;

use super::Aws;
use crate::error::{Code, Error, Result};

/// A VPC may have no way to Organizations, and no plan should wait long for a call that it can do without.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Account {
    pub id: String,
    /// Such as `SUSPENDED`. It is `None` for an account that is active.
    pub inactive_state: Option<String>,
}

impl From<types::Account> for Account {
    fn from(account: types::Account) -> Self {
        let state = account
            .state()
            .map(|state| state.as_str())
            .or(account.status().map(|status| status.as_str()));
        let inactive_state = state.filter(|state| *state != "ACTIVE").map(str::to_owned);
        Self {
            id: account.id.unwrap_or_default(),
            inactive_state,
        }
    }
}

/// Returns the accounts below an organisational unit at any depth, by id.
pub async fn accounts_below(aws: &Aws, parent: &str) -> Result<Vec<Account>> {
    let client = client(aws).await;
    let mut accounts = Vec::new();
    let mut parents = VecDeque::from([parent.to_owned()]);
    while let Some(parent) = parents.pop_front() {
        let pages = client
            .list_accounts_for_parent()
            .parent_id(&parent)
            .into_paginator()
            .send();
        match pages.try_collect().boxed().await {
            Ok(pages) => accounts.extend(
                pages
                    .into_iter()
                    .flat_map(|page| page.accounts)
                    .flatten()
                    .map(Account::from),
            ),
            Err(error) if error.code() == Some("ParentNotFoundException") => {
                return Err(no_such_unit(&parent));
            }
            Err(error) => {
                return Err(with_hint(
                    aws.failure("organizations:ListAccountsForParent", &parent, &error)
                        .await,
                ));
            }
        }
        let pages = client
            .list_organizational_units_for_parent()
            .parent_id(&parent)
            .into_paginator()
            .send();
        match pages.try_collect().boxed().await {
            Ok(pages) => {
                let children = pages
                    .into_iter()
                    .flat_map(|page| page.organizational_units)
                    .flatten();
                parents.extend(children.filter_map(|child| child.id));
            }
            Err(error) => {
                return Err(with_hint(
                    aws.failure(
                        "organizations:ListOrganizationalUnitsForParent",
                        &parent,
                        &error,
                    )
                    .await,
                ));
            }
        }
    }
    accounts.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(accounts)
}

/// Returns as many of the organisation's accounts as `aws` is told of, which is none outside its management.
pub async fn visible_accounts(aws: &Aws) -> Vec<Account> {
    let mut pages = client(aws).await.list_accounts().into_paginator().send();
    let mut accounts = Vec::new();
    while let Ok(Some(Ok(page))) = tokio::time::timeout(PATIENCE, pages.next().boxed()).await {
        accounts.extend(page.accounts.into_iter().flatten().map(Account::from));
    }
    accounts
}

/// Organizations allows five calls a second to a whole account.
async fn client(aws: &Aws) -> Client {
    let retries = RetryConfig::standard()
        .with_max_attempts(8)
        .with_initial_backoff(Duration::from_millis(200));
    Client::from_conf(
        Builder::from(aws.config().await)
            .retry_config(retries)
            .build(),
    )
}

fn no_such_unit(id: &str) -> Error {
    Code::InvalidRequest.error(
        format!("fleet names the organisational unit {id}, which the organisation does not have"),
        "Correct the id. `aws organizations list-organizational-units-for-parent` lists them.",
    )
}

fn with_hint(mut error: Error) -> Error {
    if error.code == Code::AccessDenied {
        error.fix = "Only the management account or a delegated administrator may list accounts. Run there, give role_arn a role there, or name the accounts in fleet.accounts.".into();
    }
    error
}
