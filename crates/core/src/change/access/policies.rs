//! Where resources keep their IAM policies.

use serde_json::{Map, json};

use super::{
    Effect, Table, policy,
    resource::{Resource, UNKNOWN, field, items, shown},
};
use crate::change::value::{Val, is_under};

/// The arguments that hold a document, in any of AWS's types.
pub const DOCUMENTS: &[&str] = &[
    "assume_role_policy",
    "inline_policy",
    "policy",
    "policy_document",
    "resource_policy",
    "access_policy",
    "access_policies",
];

/// Where less in a policy means less access. Elsewhere it may not: an endpoint with no policy allows everything.
pub const COMPARED: Table = &[
    ("aws_iam_policy", &["policy"]),
    ("aws_iam_role", &["assume_role_policy", "inline_policy"]),
    ("aws_iam_role_policy", &["policy"]),
    ("aws_iam_user_policy", &["policy"]),
    ("aws_iam_group_policy", &["policy"]),
    (
        "aws_ssoadmin_permission_set_inline_policy",
        &["inline_policy"],
    ),
    ("aws_s3_bucket", &["policy"]),
    ("aws_s3_bucket_policy", &["policy"]),
    ("aws_sqs_queue", &["policy"]),
    ("aws_sqs_queue_policy", &["policy"]),
    ("aws_sns_topic", &["policy"]),
    ("aws_sns_topic_policy", &["policy"]),
    ("aws_kms_key", &["policy"]),
    ("aws_kms_key_policy", &["policy"]),
    ("aws_secretsmanager_secret", &["policy"]),
    ("aws_secretsmanager_secret_policy", &["policy"]),
    ("aws_ecr_repository_policy", &["policy"]),
];

/// Parts of the names of types whose policy is about something else.
const NOT_ABOUT_ACCESS: &[&str] = &[
    "_lifecycle_policy",
    "_data_protection_policy",
    "_log_index_policy",
    "_log_account_policy",
    "_core_network_policy",
    "_ses_receipt_filter",
];

/// The arguments that say whom or what a policy is for.
const SUBJECTS: &[&str] = &[
    "role",
    "user",
    "group",
    "bucket",
    "key_id",
    "queue_url",
    "repository",
    "secret_arn",
    "resource_arn",
];

/// A replace for one of these leaves the policy with the same subject.
const LABELS: &[&str] = &["name", "name_prefix", "description", "path", "policy_name"];

/// Each argument of `aws_lambda_permission` that is a condition, with its operator and its key.
const FUNCTION_CONDITIONS: &[(&str, &str, &str)] = &[
    ("source_arn", "ArnLike", "aws:SourceArn"),
    ("source_account", "StringEquals", "aws:SourceAccount"),
    ("principal_org_id", "StringEquals", "aws:PrincipalOrgID"),
    (
        "event_source_token",
        "StringEquals",
        "lambda:EventSourceToken",
    ),
    (
        "function_url_auth_type",
        "StringEquals",
        "lambda:FunctionUrlAuthType",
    ),
    (
        "invoked_via_function_url",
        "Bool",
        "lambda:InvokedViaFunctionUrl",
    ),
];

pub fn compare(resource: &mut Resource<'_>) {
    match resource.kind() {
        "aws_lambda_permission" => compare_function_permission(resource),
        "aws_organizations_policy" => compare_argument(resource, "content"),
        kind if NOT_ABOUT_ACCESS.iter().any(|part| kind.contains(part)) => {}
        _ => {
            DOCUMENTS
                .iter()
                .for_each(|name| compare_argument(resource, name));
            compare_other_documents(resource);
        }
    }
}

/// Those in blocks, or under another name. Their place may change what they mean, so none is said to narrow.
fn compare_other_documents(resource: &mut Resource<'_>) {
    let is_document = |name: &str, value: &Val| match value {
        Val::Unknown => DOCUMENTS.contains(&name) || name.ends_with("policy_document"),
        _ => {
            name.contains("polic")
                && value
                    .text()
                    .is_some_and(|text| text.contains("\"Statement\""))
        }
    };
    let found = if resource.is_deleted() {
        Default::default()
    } else {
        resource.at_any_depth(is_document)
    };
    for (path, [before, after]) in found {
        if before == after || DOCUMENTS.iter().any(|name| is_under(&path, name)) {
            continue;
        }
        let [old, new] = [&before, &after]
            .map(|side| side.iter().filter_map(|it| it.text()).collect::<Vec<_>>());
        if new.len() < after.len() {
            resource.say(
                Effect::Unknown,
                format!("{path}: it is known only after apply"),
            );
            continue;
        }
        for (effect, what) in policy::compare(&old, &new, resource.account()) {
            resource.say(effect.min(Effect::Unknown), format!("{path}: {what}"));
        }
    }
}

fn compare_argument(resource: &mut Resource<'_>, name: &'static str) {
    // A role's `inline_policy` is a set of blocks, and the rest are texts.
    let document = |item| {
        if matches!(item, &Val::Map(_)) {
            field(item, "policy")
        } else {
            item
        }
    };
    let [before, after] = resource.sides(name).map(|side| {
        items(side)
            .into_iter()
            .flat_map(|it| items(document(it)))
            .collect::<Vec<_>>()
    });
    if (before.is_empty() && after.is_empty()) || resource.is_left_to_provider(name) {
        return;
    }
    // Otherwise the resource is what the policy is for, and they go together.
    let is_apart = resource.kind().ends_with("_policy");
    let (mut labels, mut is_same) = (
        [0, 1].map(|_| name.replace("assume_role", "trust").replace('_', " ")),
        true,
    );
    for subject in SUBJECTS.iter().filter(|_| is_apart) {
        let sides = resource.sides(subject);
        is_same &= sides[0] == sides[1];
        for (label, side) in labels
            .iter_mut()
            .zip(sides)
            .filter(|(_, side)| side.text().is_some())
        {
            *label = format!(
                "{} {}",
                subject.split('_').next().unwrap_or(subject),
                shown(side)
            );
        }
    }
    is_same &= resource
        .change
        .replace_paths
        .iter()
        .all(|path| LABELS.contains(&path.as_str()));
    if is_same && before == after {
        return;
    }
    let [old, new] =
        [&before, &after].map(|side| side.iter().filter_map(|it| it.text()).collect::<Vec<_>>());
    let (account, is_known) = (resource.account(), new.len() == after.len());
    let is_gone = !is_apart && (resource.is_deleted() || !is_same);
    let mut lost = if is_same && !is_gone {
        Vec::new()
    } else {
        policy::compare(&old, &[], account)
    };
    lost.retain(|(effect, _)| !is_gone || *effect == Effect::Narrows);
    let mut found = policy::compare(if is_same && !is_gone { &old } else { &[] }, &new, account);
    if !is_known {
        // What seems to go may be in the part that is not known.
        found.retain(|(_, what)| what.starts_with("allows"));
        found.push((Effect::Unknown, "it is known only after apply".into()));
    }
    let is_understood = super::is_compared(resource.kind(), name);
    if is_gone && !is_understood {
        lost.clear();
    }
    for (label, findings) in labels.iter().zip([lost, found]) {
        for (effect, what) in findings {
            resource.say(
                if is_understood {
                    effect
                } else {
                    effect.min(Effect::Unknown)
                },
                format!("{label}: {what}"),
            );
        }
    }
}

/// It stands for one statement of the function's policy.
fn compare_function_permission(resource: &mut Resource<'_>) {
    let documents = [0, 1].map(|side| {
        let mut value = |name| shown(resource.sides(name)[side]);
        let mut conditions = Map::new();
        for (name, operator, key) in FUNCTION_CONDITIONS {
            let given = value(name);
            if !["", "false"].contains(&given) {
                conditions.entry(*operator).or_insert(json!({}))[key] = given.into();
            }
        }
        let (function, qualifier, principal) = (value("function_name"), value("qualifier"), value("principal"));
        let function = if qualifier.is_empty() { function.to_owned() } else { format!("{function}:{qualifier}") };
        let statement = json!({"Effect": "Allow", "Action": value("action"), "Resource": function, "Principal": principal, "Condition": conditions});
        if principal.is_empty() { String::new() } else { json!({"Statement": statement}).to_string() }
    });
    for (effect, what) in policy::compare(&[&documents[0]], &[&documents[1]], resource.account()) {
        resource.say(
            if what.contains(UNKNOWN) {
                Effect::Unknown
            } else {
                effect
            },
            format!("function policy: {what}"),
        );
    }
}
