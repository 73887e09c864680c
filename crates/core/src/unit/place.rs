//! A place of a fleet: an account and a region, a workspace, or all three.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{fan_out::MOST_UNITS, placeholders};
use crate::{
    base::{
        error::{Code, Result},
        ids::UnitName,
        text,
    },
    request::{Fleet, RunOptions, items},
};

const REGION_VARIABLES: [&str; 2] = ["AWS_REGION", "AWS_DEFAULT_REGION"];

/// Where one unit of a fleet runs. It has both an account and a region, or neither.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub account: Option<String>,
    pub region: Option<String>,
    pub workspace: Option<String>,
}

impl Place {
    /// Returns the places of a pinned fleet, in the order of its waves: an account's regions come before the next account.
    pub fn all_of(fleet: &Fleet) -> Vec<Self> {
        let or_none = |list: &Option<Vec<String>>| match list {
            Some(list) => list.iter().cloned().map(Some).collect(),
            None => vec![None],
        };
        let [accounts, regions, workspaces] =
            [&fleet.accounts, &fleet.regions, &fleet.workspaces].map(or_none);
        let mut places = Vec::new();
        for account in &accounts {
            for region in &regions {
                let place = |workspace| Self {
                    account: account.clone(),
                    region: region.clone(),
                    workspace,
                };
                places.extend(workspaces.iter().cloned().map(place));
            }
        }
        places
    }

    /// Divides the name of a fleet's unit into its folder and its place.
    pub fn split(name: &str) -> Option<(&str, Self)> {
        let (folder, place) = name.rsplit_once('@')?;
        let own = |part: &str| Some(part.to_owned());
        let place = match place.split('/').collect::<Vec<_>>()[..] {
            [workspace] => Self {
                workspace: own(workspace),
                ..Self::default()
            },
            [account, region] => Self {
                account: own(account),
                region: own(region),
                workspace: None,
            },
            [account, region, name] => Self {
                account: own(account),
                region: own(region),
                workspace: own(name),
            },
            _ => return None,
        };
        Some((folder, place))
    }

    pub fn unit_name(&self, folder: &str) -> UnitName {
        format!("{folder}@{self}").into()
    }

    /// The same account and workspace, in the region that a root is kept to, if it is kept to one.
    pub fn kept_to(&self, region: Option<&String>) -> Self {
        Self {
            region: self
                .region
                .as_ref()
                .map(|own| region.unwrap_or(own).clone()),
            ..self.clone()
        }
    }

    pub fn role_named(&self, role_name: &str) -> Option<String> {
        let partition = match self.region.as_deref()? {
            region if region.starts_with("cn-") => "aws-cn",
            region if region.starts_with("us-gov-") => "aws-us-gov",
            region if region.starts_with("eusc-") => "aws-eusc",
            _ => "aws",
        };
        Some(format!(
            "arn:{partition}:iam::{}:role/{role_name}",
            self.account.as_ref()?
        ))
    }

    /// Gives a unit's options this region and workspace, and fills in their placeholders.
    pub fn apply_to(&self, options: &mut RunOptions) -> Result<()> {
        options.workspace = options.workspace.take().or(self.workspace.clone());
        placeholders::fill(options, Some(self))?;
        let Some(region) = &self.region else {
            return Ok(());
        };
        for name in REGION_VARIABLES {
            let given = options
                .env
                .get_or_insert_default()
                .insert(name.into(), region.clone());
            let is_secret = options
                .secrets
                .as_ref()
                .is_some_and(|secrets| secrets.contains_key(name));
            if is_secret || given.is_some_and(|given| given != *region) {
                return Err(Code::InvalidRequest.error(
                    format!("env or secrets sets {name}, and this place's region is {region}"),
                    "Remove it, since fleet.regions chooses the regions. To keep a root to one, give it fleet_region.",
                ));
            }
        }
        Ok(())
    }

    /// `principal` is the ARN that Terraform would run as. No option allows another account than the place's.
    pub fn check_account(&self, principal: &str) -> Result<()> {
        let found = principal.split(':').nth(4);
        match self.account.as_deref().filter(|account| found != Some(account)) {
            None => Ok(()),
            Some(account) => Err(Code::WrongTarget.error(
                format!("the place is in account {account}, and Terraform would run as {principal}"),
                "Give fleet.role_name, the role to assume in each account. Plan and apply each name their own.",
            )),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&self.account, &self.region, &self.workspace]
            .into_iter()
            .flatten();
        f.write_str(&parts.map(String::as_str).collect::<Vec<_>>().join("/"))
    }
}

/// Returns the places of one root. `kept_to` is its `fleet_region`.
pub fn of_root(fleet: &Fleet, folder: &str, kept_to: Option<&String>) -> Result<Vec<Place>> {
    let mut places = Place::all_of(fleet);
    let (Some(region), Some(regions)) = (kept_to, &fleet.regions) else {
        return Ok(places);
    };
    if !regions.contains(region) {
        return Err(Code::InvalidStackFile.error(
            format!(
                "tfrelay.toml keeps {folder} to {region}, and the fleet's regions are {}",
                text::list(regions, 40)
            ),
            "Make fleet_region one of those, or have the deployer add it to the fleet.",
        ));
    }
    places.retain(|place| place.region.as_ref() == Some(region));
    Ok(places)
}

/// Refuses a fleet that is too large before any of its units is made.
pub fn check_count(fleet: &Fleet, roots: usize) -> Result<()> {
    let lists = [&fleet.accounts, &fleet.regions, &fleet.workspaces];
    let units = lists.iter().fold(roots, |product, list| {
        product.saturating_mul(items(list).len().max(1))
    });
    if units <= MOST_UNITS {
        return Ok(());
    }
    Err(Code::TooManyUnits.error(
        format!(
            "the fleet's places and roots make {units} units, and a run may cover {MOST_UNITS}"
        ),
        "Divide the accounts or the roots among several stacks.",
    ))
}
