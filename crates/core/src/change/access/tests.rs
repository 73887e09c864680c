use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{change::testing::plan_json, redact::Secrets};

const ACCOUNT: &str = "111122223333";

/// Each as `EFFECT: WHAT`.
fn in_plan(plan: &Value, dynamic_blocks: &[&str]) -> Vec<String> {
    let plan = Plan::parse(plan.to_string().as_bytes(), &Secrets::default()).unwrap();
    let dynamic_blocks = dynamic_blocks
        .iter()
        .map(|name| (*name).to_owned())
        .collect();
    let found = of(
        &plan,
        Surroundings {
            account: Some(ACCOUNT),
            dynamic_blocks: Some(&dynamic_blocks),
        },
    );
    found
        .iter()
        .map(|it| format!("{}: {}", it.effect, it.what))
        .collect()
}

fn changing(kind: &str, change: Value) -> Value {
    let action = match (change["before"].is_null(), change["after"].is_null()) {
        (true, _) => "create",
        (_, true) => "delete",
        _ => "update",
    };
    plan_json(&[(&format!("{kind}.a"), action, change)])
}

fn between(kind: &str, before: Value, after: Value) -> Vec<String> {
    in_plan(
        &changing(kind, json!({"before": before, "after": after})),
        &[],
    )
}

fn document(statements: Value) -> String {
    json!({"Version": "2012-10-17", "Statement": statements}).to_string()
}

fn policies(before: Value, after: Value) -> Vec<String> {
    let found = policy::compare(&[&document(before)], &[&document(after)], Some(ACCOUNT));
    found
        .iter()
        .map(|(effect, what)| format!("{effect}: {what}"))
        .collect()
}

fn allow(actions: Value) -> Value {
    json!({"Effect": "Allow", "Action": actions, "Resource": "arn:aws:s3:::b/*"})
}

fn with(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

#[test]
fn another_spelling_of_a_policy_is_no_change() {
    let when = |condition| with(allow(json!("s3:GetObject")), "Condition", condition);
    let from = |principal| with(allow(json!("s3:GetObject")), "Principal", principal);
    for (before, after) in [
        (
            allow(json!(["s3:GetObject", "s3:PutObject"])),
            json!([allow(json!("S3:putobject")), allow(json!(["s3:GetObject"]))]),
        ),
        (
            allow(json!("s3:Get*")),
            with(
                allow(json!(["s3:GetObject", "s3:Get*"])),
                "Sid",
                json!("Named"),
            ),
        ),
        (
            from(json!({"AWS": "444455556666"})),
            from(json!({"AWS": ["arn:aws:iam::444455556666:root"]})),
        ),
        (from(json!("*")), from(json!({"AWS": "*"}))),
        (
            when(json!({"Bool": {"aws:SecureTransport": true}})),
            when(json!({"Bool": {"AWS:securetransport": ["True"]}})),
        ),
        (
            when(json!({"ArnEquals": {"k": "arn:*"}})),
            when(json!({"ArnLike": {"k": "arn:*"}})),
        ),
        (
            when(json!({"StringEquals": {"k": ["a", "b"]}})),
            json!([
                when(json!({"StringLike": {"k": "b"}})),
                when(json!({"StringEquals": {"k": "a"}}))
            ]),
        ),
    ] {
        assert_eq!(policies(before, after), [""; 0]);
    }
}

#[test]
fn a_policy_widens_or_narrows_by_its_meaning() {
    let get = || allow(json!("s3:GetObject"));
    let when = |condition| with(get(), "Condition", condition);
    let all_but =
        |actions, effect| json!({"Effect": effect, "NotAction": actions, "Resource": "*"});
    let deny = |actions| with(allow(actions), "Effect", json!("Deny"));
    let on = |resource: &str| with(get(), "Resource", json!(resource));
    let ip = |cidr| when(json!({"IpAddress": {"aws:SourceIp": cidr}}));
    let age = |seconds| when(json!({"NumericLessThan": {"age": seconds}}));
    let not = |values| when(json!({"StringNotEquals": {"k": values}}));
    for (before, after, effects) in [
        (allow(json!("s3:Get*")), get(), "narrows"),
        (get(), allow(json!("s3:Get*")), "widens"),
        (get(), allow(json!("s3:PutObject")), "widens narrows"),
        (
            all_but(json!(["iam:*", "s3:*"]), "Allow"),
            all_but(json!("iam:*"), "Allow"),
            "widens",
        ),
        (all_but(json!("iam:*"), "Allow"), get(), "narrows"),
        (
            all_but(json!("s3:*"), "Deny"),
            all_but(json!(["s3:*", "ec2:*"]), "Deny"),
            "widens",
        ),
        (deny(json!("s3:*")), json!([]), "widens"),
        (get(), json!([get(), deny(json!("s3:Delete*"))]), "narrows"),
        (deny(json!("s3:*")), json!([get(), deny(json!("s3:*"))]), ""),
        (on("arn:aws:s3:::b"), on("arn:aws:s3:::B"), "widens narrows"),
        (
            on("arn:aws:s3:::b/${aws:username}"),
            on("arn:aws:s3:::b/*"),
            "widens",
        ),
        (ip("10.0.0.0/8"), get(), "widens"),
        (ip("10.0.0.0/8"), ip("10.1.2.3"), "narrows"),
        (not(json!(["a", "b"])), not(json!("a")), "widens"),
        (
            when(json!({"Bool": {"k": true}})),
            when(json!({"BoolIfExists": {"k": true}})),
            "widens",
        ),
        (age(60), age(90), "unknown"),
        (get(), with(get(), "Novelty", json!(1)), "unknown"),
    ] {
        let found = policies(before, after);
        assert_eq!(
            found
                .iter()
                .map(|it| it.split(':').next().unwrap())
                .collect::<Vec<_>>()
                .join(" "),
            effects,
            "{found:?}"
        );
    }
}

#[test]
fn only_what_is_new_is_named_and_what_is_dangerous_is_pointed_out() {
    let anywhere = |action| with(allow(action), "Resource", json!("*"));
    let from = |principal| with(allow(json!("s3:GetObject")), "Principal", principal);
    for (after, said) in [
        (
            allow(json!(["s3:ListBucket", "s3:GetObject", "s3:PutObject"])),
            "s3:GetObject, s3:PutObject on arn:aws:s3:::b/*",
        ),
        (
            anywhere(json!("*")),
            "* on * (administrator access, includes iam:PassRole)",
        ),
        (
            anywhere(json!(["s3:ListBucket", "iam:Pass*"])),
            "s3:ListBucket, iam:Pass* on * (includes iam:PassRole, wildcard action, every resource)",
        ),
        (
            from(json!("*")),
            "s3:GetObject on arn:aws:s3:::b/* for * (any principal)",
        ),
        (
            from(json!({"AWS": "444455556666"})),
            "s3:GetObject on arn:aws:s3:::b/* for 444455556666 (another account)",
        ),
        (
            from(json!({"AWS": ACCOUNT})),
            "s3:GetObject on arn:aws:s3:::b/* for 111122223333",
        ),
    ] {
        assert_eq!(
            policies(allow(json!("s3:ListBucket")), after)[0],
            format!("widens: allows {said}")
        );
    }
}

#[test]
fn a_policy_is_found_wherever_a_resource_keeps_it() {
    let (get, deny) = (
        document(allow(json!("s3:GetObject"))),
        document(with(allow(json!("*")), "Effect", json!("Deny"))),
    );
    let allows = "allows s3:GetObject on arn:aws:s3:::b/*";
    for (kind, after, label) in [
        ("aws_iam_policy", json!({"policy": get}), "policy"),
        (
            "aws_iam_role",
            json!({"assume_role_policy": get}),
            "trust policy",
        ),
        (
            "aws_iam_role",
            json!({"inline_policy": [{"policy": get}, {"policy": ""}]}),
            "inline policy",
        ),
        (
            "aws_sqs_queue_policy",
            json!({"policy": get, "queue_url": "q"}),
            "queue q",
        ),
        (
            "aws_opensearch_domain",
            json!({"access_policies": get}),
            "access policies",
        ),
    ] {
        assert_eq!(
            between(kind, Value::Null, after),
            [format!("widens: {label}: {allows}")]
        );
    }
    assert_eq!(
        between(
            "aws_ecr_lifecycle_policy",
            Value::Null,
            json!({"policy": "{\"rules\": []}"})
        ),
        [""; 0]
    );
    assert_eq!(
        between(
            "aws_iam_role_policy",
            json!({"role": "a", "policy": get}),
            json!({"role": "b", "policy": get})
        ),
        [
            format!("widens: role b: {allows}"),
            format!("narrows: role a: no longer {allows}")
        ]
    );
    assert_eq!(
        between("aws_s3_bucket", json!({"policy": deny}), Value::Null),
        [""; 0]
    );
    assert!(
        between("aws_s3_bucket_policy", json!({"policy": deny}), Value::Null)[0]
            .starts_with("widens")
    );

    let permission = json!({"action": "lambda:InvokeFunction", "function_name": "f", "principal": "s3.amazonaws.com"});
    assert_eq!(
        between(
            "aws_lambda_permission",
            with(permission.clone(), "source_account", json!(ACCOUNT)),
            permission
        ),
        ["widens: function policy: allows lambda:InvokeFunction on f for s3.amazonaws.com"]
    );
}

#[test]
fn what_the_code_sets_to_an_unknown_value_is_unknown_and_a_providers_default_is_not() {
    for (kind, name) in [
        ("aws_sqs_queue", "policy"),
        ("aws_iam_role", "inline_policy"),
        ("aws_iam_role", "managed_policy_arns"),
        ("aws_security_group", "ingress"),
        ("aws_network_acl", "egress"),
        ("aws_s3_bucket", "acl"),
        ("aws_rds_cluster_instance", "publicly_accessible"),
    ] {
        let mut plan = changing(
            kind,
            json!({"after": {"name": "n"}, "after_unknown": {name: true}}),
        );
        let mut effects = |arguments: Value, dynamic: &[&str]| {
            plan["configuration"] = json!({"root_module": {"resources": [{"address": format!("{kind}.a"), "expressions": arguments}]}});
            in_plan(&plan, dynamic)
                .iter()
                .map(|it| it[..7].to_owned())
                .collect::<Vec<_>>()
        };
        assert_eq!(effects(json!({}), &[]), [""; 0], "{kind}");
        assert_eq!(effects(json!({name: {}}), &[]), ["unknown"], "{kind}");
        assert_eq!(
            effects(json!({}), &[&format!("{kind}.a.{name}")]),
            ["unknown"],
            "{kind}"
        );
    }
    let old_default = json!({"policy": document(allow(json!("kms:*")))});
    let replaced = json!({"before": old_default, "after": {}, "after_unknown": {"policy": true}, "replace_paths": [["key_usage"]]});
    let mut plan = plan_json(&[("aws_kms_key.a", "delete,create", replaced)]);
    plan["configuration"] = json!({"root_module": {"resources": [{"address": "aws_kms_key.a"}]}});
    assert_eq!(in_plan(&plan, &[]), [""; 0]);
    assert!(
        between("aws_kms_grant", Value::Null, json!({"key_id": "k"}))[0]
            .starts_with("unknown: aws_kms_grant")
    );
    assert_eq!(
        between(
            "aws_eks_access_entry",
            json!({"tags": {"a": "1"}}),
            json!({"tags": {"a": "2"}})
        ),
        [""; 0]
    );
}

#[test]
fn a_sensitive_argument_is_judged_and_not_shown() {
    for (kind, name, value) in [
        (
            "aws_iam_policy",
            "policy",
            json!(document(allow(json!("s3:GetObject")))),
        ),
        (
            "aws_security_group",
            "ingress",
            json!([tcp(22, 22, "10.9.8.7/32")]),
        ),
    ] {
        for marks in [json!({name: true}), json!(true)] {
            let found = in_plan(
                &changing(
                    kind,
                    json!({"after": {name: value}, "after_sensitive": marks}),
                ),
                &[],
            );
            assert!(
                matches!(&found[..], [one] if one.starts_with("widens: ") && one.ends_with(" is (sensitive)")),
                "{found:?}"
            );
        }
    }
}

#[test]
fn attachments_memberships_and_boundaries_are_named() {
    let of_aws =
        |name: &str| json!({"role": "r", "policy_arn": format!("arn:aws:iam::aws:policy/{name}")});
    assert_eq!(
        between(
            "aws_iam_role_policy_attachment",
            of_aws("ReadOnlyAccess"),
            of_aws("AdministratorAccess")
        ),
        [
            "widens: role r gets the policy arn:aws:iam::aws:policy/AdministratorAccess (administrator policy)",
            "narrows: role r loses the policy arn:aws:iam::aws:policy/ReadOnlyAccess"
        ]
    );
    let members = |users| json!({"group": "g", "users": users});
    assert_eq!(
        between(
            "aws_iam_group_membership",
            members(json!(["a", "b"])),
            members(json!(["c", "b"]))
        ),
        [
            "widens: user c joins the group g",
            "narrows: user a leaves the group g"
        ]
    );
    for (before, after, effect) in [
        (json!("a"), json!(""), "widens"),
        (Value::Null, json!("a"), "narrows"),
        (json!("a"), json!("b"), "unknown"),
    ] {
        let [before, after] =
            [before, after].map(|arn| json!({"name": "r", "permissions_boundary": arn}));
        assert!(between("aws_iam_role", before, after)[0].starts_with(effect));
    }
    for (held, effect) in [
        (Some("Allow"), "narrows"),
        (Some("Deny"), "widens"),
        (None, "unknown"),
    ] {
        let mut plan = changing(
            "aws_iam_user_policy_attachment",
            json!({"before": {"user": "u", "policy_arn": "own"}}),
        );
        let policy = |effect| json!({"type": "aws_iam_policy", "values": {"arn": "own", "policy": document(with(allow(json!("*")), "Effect", json!(effect)))}});
        plan["prior_state"] =
            json!({"values": {"root_module": {"resources": Vec::from_iter(held.map(policy))}}});
        assert!(in_plan(&plan, &[])[0].starts_with(effect), "{effect}");
    }
}

fn tcp(from: u16, to: u16, cidr: &str) -> Value {
    let name = if cidr.contains(':') {
        "ipv6_cidr_blocks"
    } else {
        "cidr_blocks"
    };
    json!({"protocol": "tcp", "from_port": from, "to_port": to, name: [cidr]})
}

#[test]
fn a_security_group_is_compared_by_its_traffic_in_each_form() {
    let group = |before, after| {
        between(
            "aws_security_group",
            json!({"ingress": before}),
            json!({"ingress": after}),
        )
    };
    let (web, everything) = (
        tcp(80, 81, "10.0.0.0/16"),
        with(tcp(0, 0, "10.0.0.0/8"), "protocol", json!("-1")),
    );
    let in_parts = json!([
        tcp(80, 81, "10.0.0.0/17"),
        tcp(80, 80, "10.0.128.0/17"),
        with(tcp(81, 81, "10.0.128.0/17"), "protocol", json!("6"))
    ]);
    assert_eq!(group(json!([web]), in_parts), [""; 0]);
    assert_eq!(
        group(json!([web]), json!([tcp(22, 22, "::/0"), web])),
        ["widens: allows ingress on tcp 22 from ::/0 (any address)"]
    );
    assert_eq!(
        group(json!([everything]), json!([web])),
        ["narrows: no longer allows ingress on all ports from 10.0.0.0/8"]
    );

    let lone = with(with(web, "type", json!("egress")), "self", json!(true));
    assert_eq!(
        between("aws_security_group_rule", Value::Null, lone),
        [
            "widens: allows egress on tcp 80-81 to 10.0.0.0/16",
            "widens: allows egress on tcp 80-81 to its own group"
        ]
    );
    let ping = |group: &str| json!({"ip_protocol": "icmp", "from_port": 8, "to_port": -1, "referenced_security_group_id": "sg-1", "security_group_id": group});
    assert_eq!(
        between(
            "aws_vpc_security_group_ingress_rule",
            ping("a"),
            with(ping("a"), "description", json!("d"))
        ),
        [""; 0]
    );
    assert_eq!(
        between("aws_vpc_security_group_ingress_rule", ping("a"), ping("b")),
        [
            "widens: allows ingress on icmp type 8 from sg-1",
            "narrows: no longer allows ingress on icmp type 8 from sg-1"
        ]
    );
}

#[test]
fn rules_that_only_shift_their_index_do_not_widen_their_group() {
    let rule = |port| {
        with(
            with(tcp(port, port, "0.0.0.0/0"), "type", json!("ingress")),
            "security_group_id",
            json!("g"),
        )
    };
    let mut plan = plan_json(&[
        (
            "aws_security_group_rule.a[0]",
            "delete,create",
            json!({"before": rule(22), "after": rule(80)}),
        ),
        (
            "aws_security_group_rule.a[1]",
            "delete,create",
            json!({"before": rule(80), "after": rule(443)}),
        ),
        (
            "aws_security_group_rule.a[2]",
            "delete",
            json!({"before": rule(443)}),
        ),
        (
            "aws_security_group_rule.again",
            "create",
            json!({"after": rule(25)}),
        ),
    ]);
    let unchanged = json!({"address": "aws_security_group_rule.b", "mode": "managed", "type": "aws_security_group_rule", "values": rule(25)});
    plan["prior_state"] = json!({"values": {"root_module": {"resources": [unchanged]}}});
    assert_eq!(
        in_plan(&plan, &[]),
        ["narrows: no longer allows ingress on tcp 22 from 0.0.0.0/0"]
    );
    plan["resource_changes"][0]["change"]["after"]["security_group_id"] = json!("other");
    assert!(in_plan(&plan, &[])[0].starts_with("widens: allows ingress on tcp 80"));
}

#[test]
fn roles_groups_routes_endpoints_shares_and_nested_policies_are_put_into_words() {
    let open = document(with(allow(json!("s3:*")), "Principal", json!("*")));
    let route =
        |gateway: &str| json!({"route": [{"cidr_block": "0.0.0.0/0", "gateway_id": gateway}]});
    let in_vpc = |groups| json!({"vpc_config": [{"security_group_ids": groups}]});
    let grant = |id: &str| json!({"id": id, "permissions": ["FULL_CONTROL"], "uri": ""});
    for (kind, before, after, said) in [
        (
            "aws_iam_instance_profile",
            json!({"role": "a"}),
            json!({"role": "b"}),
            "unknown: gets the role b in place of a (role)",
        ),
        (
            "aws_lambda_function",
            in_vpc(json!(["a"])),
            in_vpc(json!(["a", "b"])),
            "widens: gets the security group b (vpc_config.security_group_ids)",
        ),
        (
            "aws_network_interface_sg_attachment",
            Value::Null,
            json!({"security_group_id": "a"}),
            "widens: gets the security group a",
        ),
        (
            "aws_route_table",
            route("vgw-1"),
            route("igw-1"),
            "widens: routes 0.0.0.0/0 to the public internet, through igw-1",
        ),
        (
            "aws_route",
            Value::Null,
            json!({"destination_ipv6_cidr_block": "::/0", "gateway_id": "igw-1"}),
            "widens: routes ::/0",
        ),
        (
            "aws_lb",
            json!({"internal": true}),
            json!({"internal": false}),
            "widens: gets a public endpoint",
        ),
        (
            "aws_lb_listener",
            Value::Null,
            json!({"protocol": "HTTP", "port": 80, "load_balancer_arn": "x"}),
            "unknown: listens on HTTP 80",
        ),
        (
            "aws_eks_cluster",
            json!({}),
            json!({"vpc_config": [{"endpoint_public_access": true}]}),
            "widens: gets a public endpoint",
        ),
        (
            "aws_apigatewayv2_route",
            json!({"authorization_type": "AWS_IAM"}),
            json!({"authorization_type": "NONE"}),
            "widens: anyone can call it",
        ),
        (
            "aws_db_snapshot",
            json!({}),
            json!({"shared_accounts": ["all", ACCOUNT]}),
            "widens: is shared with all (shared_accounts: anyone)",
        ),
        (
            "aws_ami_launch_permission",
            Value::Null,
            json!({"account_id": "444455556666"}),
            "widens: is shared with 444455556666",
        ),
        (
            "aws_s3_access_point",
            json!({}),
            json!({"details": [{"policy": open}]}),
            "widens: details.policy: allows s3:*",
        ),
        (
            "aws_s3_bucket",
            json!({"grant": [grant("me")]}),
            json!({"grant": [grant("me"), grant("you")]}),
            "widens: its ACL gives FULL_CONTROL to you",
        ),
    ] {
        let found = between(kind, before, after.clone());
        assert!(
            matches!(&found[..], [one] if one.starts_with(said)),
            "{kind}: {found:?}"
        );
        assert_eq!(
            between(
                kind,
                after.clone(),
                with(after, "tags", json!({"role": "x"}))
            ),
            [""; 0],
            "{kind}"
        );
    }
}

#[test]
fn a_listener_is_public_if_its_load_balancer_is() {
    for (internal, expected) in [
        (true, &[][..]),
        (
            false,
            &["widens: listens on TCP 22, on a public load balancer"],
        ),
    ] {
        let listener = json!({"protocol": "TCP", "port": 22, "load_balancer_arn": "x"});
        let mut plan = changing("aws_lb_listener", json!({"after": listener}));
        let balancer = json!({"mode": "managed", "type": "aws_lb", "values": {"arn": "x", "internal": internal}});
        plan["prior_state"] = json!({"values": {"root_module": {"resources": [balancer]}}});
        assert_eq!(in_plan(&plan, &[]), expected);
    }
}

#[test]
fn an_unknown_type_or_provider_is_never_said_to_narrow() {
    let before = json!({"policy": document(allow(json!("s3:*")))});
    let after = json!({"policy": document(allow(json!("s3:GetObject")))});
    let mut plan = changing("aws_iam_policy", json!({"before": before, "after": after}));
    assert!(in_plan(&plan, &[])[0].starts_with("narrows"));
    plan["resource_changes"][0]["provider_name"] = json!("example.invalid/other/aws");
    assert!(in_plan(&plan, &[])[0].starts_with("unknown"));
    assert!(between("aws_vpc_endpoint", before, after)[0].starts_with("unknown"));
}

#[test]
fn ssh_from_anywhere_ranks_before_the_web_and_an_ordinary_trust() {
    let trust = json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "ecs-tasks.amazonaws.com"}});
    let plan = crate::change::testing::plan(&[
        (
            "aws_iam_role.a",
            "create",
            json!({"after": {"assume_role_policy": document(trust)}}),
        ),
        (
            "aws_security_group.web",
            "create",
            json!({"after": {"ingress": [tcp(443, 443, "0.0.0.0/0")]}}),
        ),
        (
            "aws_security_group.ssh",
            "create",
            json!({"after": {"ingress": [tcp(22, 22, "0.0.0.0/0")]}}),
        ),
    ]);
    let ranks: Vec<_> = of(&plan, Surroundings::default())
        .iter()
        .map(|it| it.rank)
        .collect();
    assert!(
        ranks.len() == 3 && ranks.is_sorted_by(|a, b| a > b),
        "{ranks:?}"
    );
}

fn acl_rule(number: u16, action: &str, (from, to): (u16, u16), cidr: &str) -> Value {
    json!({"rule_no": number, "action": action, "protocol": "tcp", "from_port": from, "to_port": to, "cidr_block": cidr})
}

#[test]
fn a_network_acl_follows_the_order_of_its_rules() {
    let acl = |before, after| {
        between(
            "aws_network_acl",
            json!({"ingress": before}),
            json!({"ingress": after}),
        )
    };
    let (open, ssh) = (acl_rule(100, "allow", (0, 999), "0.0.0.0/0"), |number| {
        acl_rule(number, "deny", (22, 22), "0.0.0.0/0")
    });
    let lifted = ["widens: no longer denies ingress on tcp 22 from 0.0.0.0/0"];
    assert_eq!(acl(json!([open, ssh(50)]), json!([ssh(200), open])), lifted);
    assert_eq!(acl(json!([open, ssh(200)]), json!([open])), [""; 0]);
    assert_eq!(
        between("aws_network_acl_rule", ssh(50), Value::Null),
        lifted
    );
    assert_eq!(
        between("aws_network_acl_rule", Value::Null, ssh(50)),
        ["narrows: denies ingress on tcp 22 from 0.0.0.0/0"]
    );
    let numbered = |number: u8| with(ssh(1), "rule_number", json!(number));
    assert!(
        between("aws_network_acl_rule", numbered(50), numbered(200))[0]
            .starts_with("unknown: rule 50 becomes")
    );
}

#[test]
fn public_settings_are_named() {
    let block = |policy: bool| json!({"bucket": "b", "block_public_acls": true, "block_public_policy": policy, "ignore_public_acls": true, "restrict_public_buckets": true});
    let everyone = json!({"permission": "READ", "grantee": [{"uri": "http://acs.amazonaws.com/groups/global/AllUsers"}]});
    let grants = json!([{"owner": [{"id": "me"}], "grant": [everyone, {"permission": "FULL_CONTROL", "grantee": [{"id": "me"}]}]}]);
    let url = |kind: &str| json!({"authorization_type": kind});
    for (kind, closed, open, said) in [
        (
            "aws_s3_bucket_public_access_block",
            block(true),
            block(false),
            "turns off block_public_policy",
        ),
        (
            "aws_s3_bucket_acl",
            json!({"acl": "private"}),
            json!({"acl": "public-read"}),
            "its ACL gives READ to anyone",
        ),
        (
            "aws_s3_bucket_acl",
            json!({"acl": "private"}),
            json!({"access_control_policy": grants}),
            "its ACL gives READ to anyone",
        ),
        (
            "aws_db_instance",
            json!({"name": "d"}),
            json!({"publicly_accessible": true}),
            "gets a public address (publicly_accessible is true)",
        ),
        (
            "aws_lambda_function_url",
            url("AWS_IAM"),
            url("NONE"),
            "anyone can call it, with no authorisation (authorization_type is NONE)",
        ),
    ] {
        assert_eq!(
            between(kind, closed.clone(), open.clone()),
            [format!("widens: {said}")]
        );
        assert_eq!(
            between(kind, Value::Null, open.clone())[0],
            format!("widens: {said}")
        );
        assert!(
            matches!(&between(kind, open, closed)[..], [one] if one.starts_with("narrows")),
            "{kind}"
        );
    }
    assert!(
        between(
            "aws_s3_bucket_public_access_block",
            block(true),
            Value::Null
        )[0]
        .starts_with("widens")
    );
}

proptest! {
    #[test]
    fn an_acl_widens_exactly_when_a_packet_gets_through_that_did_not(
        sides in prop::array::uniform2(prop::collection::vec((any::<bool>(), 0..4u16, 0..3u16, 0..4u8, 30..=32u8), 0..5)),
    ) {
        let passes = |rules: &[(bool, u16, u16, u8, u8)], port: u16, host: u8| {
            let matches = |(_, from, more, base, bits): &&(bool, u16, u16, u8, u8)| (*from..=from + more).contains(&port) && (base ^ host) >> (32 - bits) == 0;
            rules.iter().find(matches).is_some_and(|rule| rule.0)
        };
        let [before, after] = sides.each_ref().map(|rules| {
            let rule = |(number, (allows, from, more, base, bits)): (u16, &(bool, u16, u16, u8, u8))| {
                acl_rule(number, if *allows { "allow" } else { "deny" }, (*from, from + more), &format!("10.0.0.{base}/{bits}"))
            };
            json!({"ingress": (1..).zip(rules).map(rule).collect::<Vec<_>>()})
        });
        let found = between("aws_network_acl", before, after);
        for (word, old, new) in [("widens", &sides[0], &sides[1]), ("narrows", &sides[1], &sides[0])] {
            let differs = (0..8).any(|port| (0..4).any(|host| passes(new, port, host) && !passes(old, port, host)));
            prop_assert_eq!(found.iter().any(|it| it.starts_with(word)), differs, "{:?}", found);
        }
    }
}
