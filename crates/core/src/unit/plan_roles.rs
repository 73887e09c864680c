//! The deployer's map from roles that the code assumes to the roles that a plan assumes in their place.

use std::collections::BTreeMap;

use crate::base::error::{Code, Result};

const ANY_ACCOUNT: &str = "*";

#[derive(Debug, Clone, Default)]
pub struct PlanRoles(BTreeMap<String, String>);

/// Splits a role's ARN into what comes before its account, the account, and its path with its name.
fn parts(arn: &str) -> Option<(&str, &str, &str)> {
    let (start, name) = arn.split_once(":role/")?;
    let (prefix, account) = start.rsplit_once(':')?;
    let is_account = account.len() == 12 && account.bytes().all(|it| it.is_ascii_digit());
    (prefix.starts_with("arn:") && (is_account || account == ANY_ACCOUNT))
        .then_some((prefix, account, name))
}

impl PlanRoles {
    pub fn new(pairs: BTreeMap<String, String>) -> Result<Self> {
        let account_of = |arn| parts(arn).map(|(prefix, account, _)| (prefix, account));
        for (in_code, at_plan) in &pairs {
            // Otherwise a plan would describe one account, and be applied to another.
            if account_of(in_code).is_none() || account_of(in_code) != account_of(at_plan) {
                return Err(Code::InvalidSettings.error(
                    format!("TFRELAY_PLAN_ROLES maps {in_code} to {at_plan}"),
                    "Give two ARNs of roles in one account, or with * as the account of both.",
                ));
            }
        }
        Ok(Self(pairs))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// An entry for the role's own account wins over one for any account.
    pub fn in_place_of(&self, arn: &str) -> Option<String> {
        let (prefix, account, name) = parts(arn)?;
        let find = |account: &str| {
            let wanted = format!("{prefix}:{account}:role/{name}");
            // IAM does not tell role names apart by case.
            self.0
                .iter()
                .find(|(it, _)| it.eq_ignore_ascii_case(&wanted))
        };
        let (_, at_plan) = find(account).or_else(|| find(ANY_ACCOUNT))?;
        let (.., name) = parts(at_plan)?;
        Some(format!("{prefix}:{account}:role/{name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arn(account: &str, name: &str) -> String {
        format!("arn:aws:iam::{account}:role/{name}")
    }

    #[test]
    fn a_role_is_replaced_within_its_own_account() {
        let (one, two) = ("111122223333", "444455556666");
        let pairs = [
            (arn("*", "ci/Write"), arn("*", "read")),
            (arn(two, "ci/Write"), arn(two, "audit")),
        ];
        let roles = PlanRoles::new(pairs.into()).unwrap();
        for (in_code, at_plan) in [
            (arn(one, "ci/Write"), Some(arn(one, "read"))),
            (arn(one, "ci/write"), Some(arn(one, "read"))),
            (arn(two, "ci/Write"), Some(arn(two, "audit"))),
            (arn(one, "Write"), None),
            (arn(one, "ci/Write").replace(":aws:", ":aws-cn:"), None),
            ("ci/Write".into(), None),
        ] {
            assert_eq!(roles.in_place_of(&in_code), at_plan, "{in_code}");
        }
    }

    #[test]
    fn a_map_that_leaves_the_account_is_refused() {
        for pair in [
            (arn("111122223333", "w"), arn("444455556666", "r")),
            (arn("*", "w"), arn("444455556666", "r")),
            (arn("1111*", "w"), arn("1111*", "r")),
            ("write".into(), arn("*", "r")),
        ] {
            let error = PlanRoles::new([pair].into()).unwrap_err();
            assert_eq!(error.code, Code::InvalidSettings);
        }
    }
}
