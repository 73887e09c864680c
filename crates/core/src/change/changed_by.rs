//! What to ask CloudTrail about a drifted resource, and what its events say.

use jiff::Timestamp;
use serde_json::Value;

use super::ResourceChange;

/// Beginnings of the types whose events are all in one region.
const GLOBAL: &[&str] = &[
    "aws_iam_",
    "aws_cloudfront_",
    "aws_route53_zone",
    "aws_route53_record",
    "aws_organizations_",
];

/// A change of one of these is a data event, and CloudTrail's event history has only management events.
const DATA: &[&str] = &[
    "aws_s3_object",
    "aws_s3_object_copy",
    "aws_s3_bucket_object",
    "aws_dynamodb_table_item",
    "aws_cloudfrontkeyvaluestore_key",
    "aws_cloudfrontkeyvaluestore_keys_exclusive",
];
/// Events name a resource by one of these. A rule or a policy has no events of its own, but those of what it is for.
const NAMES: &[&str] = &["security_group_id", "network_acl_id", "bucket", "id", "arn"];

#[derive(Debug, PartialEq)]
pub struct Lookup<'a> {
    pub names: Vec<&'a str>,
    /// `None` for the region that Terraform starts with.
    pub region: Option<&'a str>,
}

impl<'a> Lookup<'a> {
    /// Otherwise why nothing is asked. `account` is the one whose events can be read.
    pub fn of(drift: &'a ResourceChange, account: Option<&str>) -> Result<Self, &'static str> {
        let value = |name: &str| {
            drift
                .before
                .get(name)
                .text()
                .filter(|text| !text.is_empty())
        };
        let arn: Vec<_> = value("arn")
            .map(|arn| arn.split(':').collect())
            .unwrap_or_default();
        let of_arn = |at: usize| arn.get(at).copied().filter(|part| !part.is_empty());
        if !drift.kind.starts_with("aws_") && !drift.kind.starts_with("awscc_") {
            return Err("it is not an AWS resource");
        }
        if DATA.contains(&drift.kind.as_str()) {
            return Err("its event history does not hold changes of data");
        }
        if of_arn(4)
            .zip(account)
            .is_some_and(|(own, readable)| own != readable)
        {
            return Err("it is in another account");
        }
        let role = value("role").filter(|_| drift.kind.starts_with("aws_iam_role_"));
        let mut names: Vec<_> = role
            .into_iter()
            .chain(NAMES.iter().filter_map(|name| value(name)))
            .collect();
        names.dedup();
        let is_global = GLOBAL.iter().any(|kind| drift.kind.starts_with(kind))
            && of_arn(1).is_none_or(|it| it == "aws");
        let region = if is_global {
            Some("us-east-1")
        } else {
            value("region").or(of_arn(3))
        };
        if names.is_empty() {
            Err("its id is sensitive or missing")
        } else {
            Ok(Self { names, region })
        }
    }
}

/// Who made the call, when, and which. `None` if it only read, or failed, or is no later than `since`.
pub fn describe(event: &str, since: Option<Timestamp>) -> Option<String> {
    let event: Value = serde_json::from_str(event).ok()?;
    let time: Timestamp = event["eventTime"].as_str()?.parse().ok()?;
    if event["readOnly"] == true || event["errorCode"].is_string() || Some(time) <= since {
        return None;
    }
    let who = ["arn", "invokedBy", "principalId"]
        .iter()
        .find_map(|key| event["userIdentity"][key].as_str());
    let service = event["eventSource"].as_str()?.split('.').next()?;
    Some(format!(
        "last changed by {} at {}, with {service}:{}",
        who.unwrap_or("an identity that CloudTrail does not name"),
        time.strftime("%Y-%m-%d %H:%M:%S UTC"),
        event["eventName"].as_str()?
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::change::testing::plan;

    #[test]
    fn a_resource_is_looked_up_where_its_events_are_or_not_at_all() {
        let lookup = |kind: &str, before: Value, marks: Value| {
            let plan = plan(&[(
                &format!("{kind}.a"),
                "delete",
                json!({"before": before, "before_sensitive": marks}),
            )]);
            Lookup::of(&plan.changes[0], Some("1"))
                .map(|it| format!("{} in {:?}", it.names.join(" "), it.region))
        };
        let plain = |kind, before| lookup(kind, before, json!({}));
        assert_eq!(
            plain("aws_iam_role_policy", json!({"id": "r:p", "role": "r"})).unwrap(),
            r#"r r:p in Some("us-east-1")"#
        );
        assert_eq!(
            plain(
                "aws_s3_bucket",
                json!({"id": "b", "bucket": "b", "region": "x"})
            )
            .unwrap(),
            r#"b in Some("x")"#
        );
        assert_eq!(
            plain("aws_sns_topic", json!({"arn": "arn:aws:sns:x:2:t"})),
            Err("it is in another account")
        );
        assert!(
            plain("aws_s3_object", json!({"id": "k", "bucket": "b"}))
                .unwrap_err()
                .contains("changes of data")
        );
        assert_eq!(
            plain("local_file", json!({"id": "f"})),
            Err("it is not an AWS resource")
        );
        assert!(lookup("aws_thing", json!({"id": "secret"}), json!({"id": true})).is_err());
    }
}
