//! The AWS account and region that Terraform works in, unless a provider names others.

use serde::{Deserialize, Serialize};

use super::UnitSpec;
use crate::{
    base::error::{Code, Result},
    request::{ApplyRequest, RunOptions},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AwsIdentity {
    /// The ARN of the role or the user. `None` if there were no credentials.
    pub principal: Option<String>,
    pub region: Option<String>,
}

impl AwsIdentity {
    pub fn account(&self) -> Option<&str> {
        self.principal.as_ref()?.split(':').nth(4)
    }

    /// A unit's own role, or else the run's identity. A role says nothing of the region.
    pub fn of_unit(&self, options: &RunOptions, unit: &UnitSpec) -> Result<Self> {
        Ok(Self {
            principal: unit.role_in(options)?.or(self.principal.clone()),
            region: None,
        })
    }

    /// Whether `applying`, which has the `asked` role, may apply what this identity has planned.
    pub fn check_applied_by(&self, applying: &Self, asked: &ApplyRequest) -> Result<()> {
        let refuse = |what: &str, planned: &str, found: Option<&str>, remedy: &str| {
            let found = found.map_or(format!("its {what} is not known"), |found| {
                format!("it would run in {found}")
            });
            Err(Code::WrongTarget.error(
                format!("the plan was made in {what} {planned}, and this apply is not there: {found}"),
                format!("{remedy} If the plan is meant to apply there, give the apply allow_other_{what}."),
            ))
        };
        let differs = |planned: &&str, found: Option<&str>| Some(*planned) != found;
        if let Some(planned) = self
            .account()
            .filter(|planned| differs(planned, applying.account()))
            && !asked.allow_other_account
        {
            let planner = self.principal.as_deref().unwrap_or_default();
            let remedy =
                format!("Give the apply a role_arn in {planned}; the plan ran as {planner}.");
            return refuse("account", planned, applying.account(), &remedy);
        }
        if let Some(found) = applying.account().filter(|_| self.account().is_none())
            && !asked.allow_other_account
        {
            return Err(Code::WrongTarget.error(
                format!("the plan's account is not known, and this apply would run in {found}"),
                "Plan again with the credentials that apply has. If the plan is meant to apply there, give the apply allow_other_account.",
            ));
        }
        if let Some(planned) = self
            .region
            .as_deref()
            .filter(|planned| differs(planned, applying.region.as_deref()))
            && !asked.allow_other_region
        {
            return refuse(
                "region",
                planned,
                applying.region.as_deref(),
                &format!("Apply with AWS_REGION={planned}."),
            );
        }
        Ok(())
    }
}
