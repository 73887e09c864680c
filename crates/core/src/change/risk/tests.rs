use serde_json::{Value, json};

use super::*;
use crate::{change::testing::plan_json, redact::Secrets};

/// The code sets `arguments`. Access that does not narrow counts too.
fn reasons(kind: &str, action: &str, change: Value, arguments: &[&str]) -> Vec<String> {
    let address = format!("{kind}.a");
    let mut plan = plan_json(&[(&address, action, change)]);
    let expressions: Value = arguments.iter().map(|name| (*name, json!({}))).collect();
    plan["configuration"] =
        json!({"root_module": {"resources": [{"address": address, "expressions": expressions}]}});
    let plan = Plan::parse(plan.to_string().as_bytes(), &Secrets::default()).unwrap();
    let access = access::of(&plan, Surroundings::default());
    let wider = access
        .iter()
        .filter(|it| it.effect != Effect::Narrows)
        .map(|it| it.what.clone());
    of(&plan, &access, Surroundings::default())
        .into_iter()
        .map(|risk| risk.why)
        .chain(wider)
        .collect()
}

fn of_update(kind: &str, name: &str, before: Value, after: Value) -> String {
    reasons(
        kind,
        "update",
        json!({"before": {name: before}, "after": {name: after}}),
        &[name],
    )
    .join("; ")
}

#[test]
fn an_argument_is_calm_only_in_its_direction() {
    let logs = |before: u32, after: u32| {
        of_update(
            "aws_cloudwatch_log_group",
            "retention_in_days",
            before.into(),
            after.into(),
        )
    };
    assert_eq!([logs(7, 30), logs(7, 0)], ["", ""]);
    assert_eq!(
        logs(3653, 1),
        "retention_in_days gets shorter, from 3653 to 1"
    );
    assert_eq!(
        logs(0, 3653),
        "retention_in_days gets shorter, from for ever to 3653"
    );
    let secret = of_update(
        "aws_secretsmanager_secret",
        "recovery_window_in_days",
        7.into(),
        0.into(),
    );
    assert_eq!(secret, "recovery_window_in_days gets shorter, from 7 to 0");
    let protection = |is_on: bool| {
        of_update(
            "aws_db_instance",
            "deletion_protection",
            (!is_on).into(),
            is_on.into(),
        )
    };
    assert_eq!(
        [protection(true), protection(false)],
        ["", "deletion_protection is turned off"]
    );
}

#[test]
fn any_other_argument_is_named_and_so_is_a_block_with_nothing_in_it() {
    let expiring = |days: u8| json!([{"expiration": [{"days": days}]}]);
    let kind = "aws_s3_bucket_lifecycle_configuration";
    assert_eq!(
        of_update(kind, "rule", expiring(90), expiring(1)),
        "rule[0].expiration[0].days changes"
    );
    let action = |name: &str| json!([{"allow": [], "block": [], name: [{}]}]);
    assert_eq!(
        of_update(
            "aws_wafv2_web_acl",
            "default_action",
            action("block"),
            action("allow")
        ),
        "default_action changes"
    );
}

#[test]
fn a_tag_is_calm_whatever_the_provider_computes_anew_and_only_in_a_known_provider() {
    let tagged = json!({"before": {"tags": {}, "version": 1}, "after": {"tags": {"a": "1"}}, "after_unknown": {"version": true}});
    assert_eq!(
        reasons("aws_ssm_parameter", "update", tagged.clone(), &["tags"]),
        [""; 0]
    );
    assert_eq!(
        reasons(
            "aws_ssm_parameter",
            "update",
            tagged.clone(),
            &["tags", "version"]
        ),
        ["version changes"]
    );
    assert!(
        reasons("other_thing", "update", tagged, &["tags"])[0]
            .contains("registry.terraform.io/hashicorp/other")
    );
}

#[test]
fn only_listed_types_and_closed_ports_may_come_and_go() {
    let new = |after: Value| json!({"after": after, "after_unknown": {"id": true}});
    assert_eq!(
        reasons(
            "terraform_data",
            "create",
            new(json!({"input": 1})),
            &["input"]
        ),
        [""; 0]
    );
    assert_eq!(
        reasons(
            "aws_cloudwatch_log_group",
            "create",
            new(json!({"name": "a"})),
            &["name"]
        ),
        [""; 0]
    );
    assert_eq!(
        reasons(
            "aws_cloudwatch_log_group",
            "create",
            new(json!({"novel": 1})),
            &["novel"]
        ),
        ["it is new, and sets novel"]
    );
    assert_eq!(
        reasons(
            "aws_ssm_association",
            "create",
            new(json!({"name": "AWS-RunShellScript"})),
            &["name"]
        ),
        ["it is a new aws_ssm_association, with name"]
    );
    let rule =
        json!({"ip_protocol": "tcp", "from_port": 22, "to_port": 22, "cidr_ipv4": "0.0.0.0/0"});
    assert_eq!(
        reasons(
            "aws_vpc_security_group_ingress_rule",
            "delete",
            json!({"before": rule}),
            &[]
        ),
        [""; 0]
    );
    assert_eq!(
        reasons(
            "aws_vpc_security_group_ingress_rule",
            "create",
            new(rule),
            &[]
        )
        .len(),
        1
    );
    for (action, change) in [
        ("delete", json!({})),
        ("forget", json!({})),
        ("no-op", json!({"importing": {}})),
    ] {
        assert_eq!(
            reasons("terraform_data", action, change, &[]).len(),
            1,
            "{action}"
        );
    }
}

#[test]
fn a_harmless_resource_that_has_vanished_is_risky_to_make_again() {
    let mut plan = crate::change::testing::plan(&[("terraform_data.a", "create", json!({}))]);
    assert_eq!(of(&plan, &[], Surroundings::default()), []);
    plan.drift.push(ResourceChange {
        action: Action::Delete,
        ..plan.changes[0].clone()
    });
    assert!(
        of(&plan, &[], Surroundings::default())[0]
            .why
            .contains("made again")
    );
}
