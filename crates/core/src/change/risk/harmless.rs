//! All that tfrelay knows to be harmless, besides access that does not widen. Whatever is not here is risky.

/// Which changes of an argument are harmless.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Any,
    /// A number that grows.
    Longer,
    /// The same, where 0 means for ever.
    LongerOrForEver,
    /// A switch that is turned on.
    On,
    Off,
}

/// In every type of the AWS provider.
pub const LABELS: &[&str] = &["tags", "tags_all", "description"];

/// A type, an argument, and how it may change in place.
pub const UPDATES: &[(&str, &str, Direction)] = &[
    ("terraform_data", "input", Direction::Any),
    ("aws_autoscaling_group", "tag", Direction::Any),
    (
        "aws_cloudwatch_metric_alarm",
        "alarm_description",
        Direction::Any,
    ),
    ("aws_cloudfront_distribution", "comment", Direction::Any),
    ("aws_route53_zone", "comment", Direction::Any),
    (
        "aws_cloudwatch_log_group",
        "retention_in_days",
        Direction::LongerOrForEver,
    ),
    (
        "aws_sqs_queue",
        "message_retention_seconds",
        Direction::Longer,
    ),
    (
        "aws_rds_cluster",
        "backup_retention_period",
        Direction::Longer,
    ),
    ("aws_kms_key", "deletion_window_in_days", Direction::Longer),
    (
        "aws_secretsmanager_secret",
        "recovery_window_in_days",
        Direction::Longer,
    ),
    (
        "aws_cloudwatch_log_group",
        "deletion_protection_enabled",
        Direction::On,
    ),
    (
        "aws_dynamodb_table",
        "deletion_protection_enabled",
        Direction::On,
    ),
    ("aws_db_instance", "deletion_protection", Direction::On),
    ("aws_rds_cluster", "deletion_protection", Direction::On),
    ("aws_lb", "enable_deletion_protection", Direction::On),
    ("aws_kms_key", "enable_key_rotation", Direction::On),
    ("aws_s3_bucket", "force_destroy", Direction::Off),
];

/// The types that may be created, each with what it may set besides labels and access. AWS refuses to create any of
/// them twice, so none takes over what exists.
pub const CREATES: &[(&str, &[&str])] = &[
    ("terraform_data", &["input", "triggers_replace"]),
    (
        "aws_cloudwatch_log_group",
        &[
            "name",
            "name_prefix",
            "region",
            "retention_in_days",
            "log_group_class",
            "kms_key_id",
            "skip_destroy",
            "deletion_protection_enabled",
        ],
    ),
    (
        "aws_security_group",
        &[
            "name",
            "name_prefix",
            "region",
            "vpc_id",
            "revoke_rules_on_delete",
        ],
    ),
];
