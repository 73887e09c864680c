//! Which data sources give the same for as long as a unit's code and settings stay the same.

use super::{config_address, split_module};

/// They work their result out from their arguments, or from the account and the region.
const STEADY: &[&str] = &[
    "aws_arn",
    "aws_caller_identity",
    "aws_canonical_user_id",
    "aws_cloudwatch_log_data_protection_policy_document",
    "aws_default_tags",
    "aws_ecr_lifecycle_policy_document",
    "aws_elb_service_account",
    "aws_iam_policy_document",
    "aws_partition",
    "aws_region",
    "aws_service_principal",
    "cloudinit_config",
    "null_data_source",
];

/// Whether the address is that of a data source which may give something else tomorrow.
pub fn reads_outside(address: &str) -> bool {
    let bare = config_address(address);
    let kind = split_module(&bare).1.strip_prefix("data.").and_then(|rest| rest.split('.').next());
    kind.is_some_and(|kind| !STEADY.contains(&kind))
}
