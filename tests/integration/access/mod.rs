//! The access diff and `risky`, on real plans.

mod oracle;
pub mod risk;
mod schema;

use crate::{report::report_in_browser, support::*};

fn access_of(world: &World, plan: &Value) -> Vec<String> {
    let line = |entry: &Value| {
        ["effect", "kind", "address"]
            .map(|key| text(&entry[key]))
            .join(" ")
    };
    world.summary(plan)["access"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

#[test]
fn the_example_shows_each_kind() {
    let world = World::sharing_cache();
    let (sandbox, files) = (
        world.sandbox(&[]),
        Files::example("access").with(LOCK_FILE, lock_file(&["aws"], "terraform")),
    );
    let request = |opened| json!({"backend_config": {"bucket": world.states}, "vars": {"opened": opened, "bucket": world.artifacts.replace("artifacts", "site")}});
    world
        .aws
        .put(&world.artifacts.replace("artifacts", "site"), "");
    world.deploy(&sandbox, &files, request(false));

    let plan = world.plan(&sandbox, &files, request(true)).ok();
    assert_eq!(
        access_of(&world, &plan),
        [
            "widens iam aws_iam_role_policy_attachment.administrator[0]",
            "widens network aws_security_group.web",
            "widens public aws_s3_bucket_public_access_block.site",
            "widens iam aws_iam_role.app",
            "widens iam aws_iam_role_policy.app",
            "unknown iam aws_sqs_queue_policy.orders[0]",
            "narrows iam aws_iam_role_policy.app",
        ]
    );
    assert_eq!(
        (&plan["risky"], world.warning_codes(&plan)),
        (&json!(true), vec!["widens_access".to_owned()])
    );
    assert_has(
        text(&plan["summary"]),
        &[
            "Widens access: aws_iam_role_policy_attachment.administrator[0]",
            "and 5 more",
        ],
    );
    assert_has(
        world.report(&plan, "summary.md"),
        &["### Access", "allows ingress on tcp 22 from 0.0.0.0/0"],
    );
    report_in_browser(&world, "access", &plan);
}

#[test]
fn defaults_of_the_provider_are_quiet_and_what_the_code_leaves_open_is_not() {
    let world = World::sharing_cache();
    let main = r#"resource "terraform_data" "later" { input = [22] }
    resource "aws_security_group" "bare" {}
    resource "aws_s3_bucket" "bare" {}
    resource "aws_kms_key" "bare" {}
    resource "aws_sns_topic" "bare" {}
    resource "aws_network_acl" "bare" { vpc_id = "vpc-1" }
    resource "aws_security_group" "dynamic" {
      dynamic "ingress" {
        for_each = terraform_data.later.output
        content {
          protocol = "tcp"
          from_port = ingress.value
          to_port = ingress.value
          self = true
        }
      }
    }
    resource "aws_iam_role" "dynamic" {
      assume_role_policy = "{}"
      dynamic "inline_policy" {
        for_each = terraform_data.later.output
        content { policy = "{}" }
      }
    }
    resource "aws_security_group_rule" "old_form" {
      security_group_id = aws_security_group.bare.id
      type = "ingress"
      protocol = "udp"
      from_port = 53
      to_port = 53
      ipv6_cidr_blocks = ["::/0"]
    }
    resource "aws_vpc_security_group_ingress_rule" "new_form" {
      security_group_id = aws_security_group.bare.id
      ip_protocol = "-1"
      cidr_ipv4 = sensitive("10.11.12.0/24")
    }
    resource "aws_lambda_function_url" "open" {
      function_name = "f"
      authorization_type = "NONE"
    }"#;
    let files = world
        .root(main)
        .with(LOCK_FILE, lock_file(&["aws"], "terraform"));
    let plan = world.plan(&world.sandbox(&[]), &files, json!({})).ok();
    assert_eq!(
        access_of(&world, &plan),
        [
            "widens public aws_lambda_function_url.open",
            "widens network aws_security_group_rule.old_form",
            "widens network aws_vpc_security_group_ingress_rule.new_form",
            "unknown iam aws_iam_role.dynamic",
            "unknown network aws_security_group.dynamic",
        ]
    );
    assert!(!world.report(&plan, "report.html").contains("10.11.12"));
}

#[test]
fn a_false_claim_of_no_risk_applies_nothing() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let unasked = |plan: &Value| {
        let mut apply = World::apply_of(plan);
        apply["risky"] = "false".into();
        sandbox.invoke(&apply)
    };
    let harmless = "resource \"terraform_data\" \"a\" {}\n";
    let plan = world.plan(&sandbox, &world.root(harmless), json!({})).ok();
    assert_eq!([&plan["risky"], &unasked(&plan).ok()["risky"]], [false; 2]);

    let runs_code = format!(
        "{harmless}resource \"terraform_data\" \"b\" {{\n provisioner \"local-exec\" {{ command = \"true\" }}\n}}"
    );
    for main in ["", &runs_code] {
        let plan = world.plan(&sandbox, &world.root(main), json!({})).ok();
        assert_has(unasked(&plan).failure("unapproved_changes"), &["is risky"]);
        let key = format!(
            "{}/reports/{}/summary.json",
            world.store,
            text(&plan["run_id"])
        );
        world.aws.put(
            &key,
            world
                .aws
                .read(&key)
                .replace("\"risky\": true", "\"risky\": false"),
        );
        unasked(&plan).failure("plan_altered");
    }

    // To apply, a policy that came later looks like one whose warning the plan has left out.
    let more = world.root(&harmless.replace("{}", "{ input = 1 }"));
    let plan = world.plan(&sandbox, &more, json!({})).ok();
    world.aws.put(
        &format!("{}/policies/p.rego", world.store),
        "package main\nwarn contains \"look\" if true",
    );
    assert_has(unasked(&plan).failure("unapproved_changes"), &["look"]);
    assert_eq!(world.plan(&sandbox, &more, json!({})).ok()["risky"], true);
    assert_eq!(
        World::instances(&world.state("main.tfstate"))[0].1["attributes"]["input"],
        Value::Null
    );
}

const TOPIC_MODULE: &str = r#"variable "name" {}
variable "team" {}
variable "actions" {}
variable "ports" { default = [] }
resource "aws_sns_topic" "this" {
  count = 1
  name = var.name
  tags = { Team = var.team }
}
data "aws_iam_policy_document" "own" {
  count = 1
  statement {
    sid = "Own"
    actions = var.actions
    resources = ["${aws_sns_topic.this[0].arn}-&{aws:userid}", "_ARN_"]
    principals {
      type = "*"
      identifiers = ["*"]
    }
    condition {
      test = "StringEquals"
      variable = "aws:SourceVpc"
      values = ["vpc-1"]
    }
    condition {
      test = "StringEquals"
      variable = "aws:SourceVpc"
      values = ["vpc-2"]
    }
  }
}
data "aws_iam_policy_document" "combined" {
  source_policy_documents = compact([var.name != "" ? data.aws_iam_policy_document.own[0].json : ""])
}
locals { policy = replace(data.aws_iam_policy_document.combined.json, "_ARN_", aws_sns_topic.this[0].arn) }
resource "aws_sns_topic_policy" "this" {
  arn = aws_sns_topic.this[0].arn
  policy = local.policy
}
resource "aws_security_group" "this" {
  dynamic "ingress" {
    for_each = var.ports
    content {
      protocol = "tcp"
      from_port = ingress.value
      to_port = ingress.value
      self = true
    }
  }
}
resource "aws_vpc_security_group_ingress_rule" "web" {
  count = length(local.open)
  security_group_id = aws_security_group.this.id
  ip_protocol = "tcp"
  from_port = local.open[count.index]
  to_port = local.open[count.index]
  cidr_ipv4 = "10.0.0.0/8"
}
locals { open = var.team == "a" ? [22, 80, 443] : [80, 443] }
resource "aws_cloudwatch_log_group" "this" {
  count = var.team == "a" ? 0 : 1
  retention_in_days = 7
}"#;

#[test]
fn everyday_work_in_a_module_is_calm_and_a_deferred_document_is_compared() {
    let world = World::sharing_cache();
    let sandbox = world.sandbox(&[]);
    let files = |team: &str, actions: &str| {
        let arguments = format!(
            "name = \"{}-site\"\n team = \"{team}\"\n actions = [{actions:?}]",
            world.states
        );
        let call = format!(
            "module \"m\" {{\n for_each = toset([\"k\"])\n source = \"./m\"\n {arguments}\n}}"
        );
        let root = world.root(&call).with("m/main.tf", TOPIC_MODULE);
        root.with(LOCK_FILE, lock_file(&["aws"], "terraform"))
    };
    let first = world
        .plan(&sandbox, &files("a", "sns:Publish"), json!({}))
        .ok();
    assert!(
        !access_of(&world, &first)
            .iter()
            .any(|line| line.ends_with("aws_security_group.this"))
    );
    sandbox.invoke(&World::apply_of(&first)).ok();

    let everyday = world
        .plan(&sandbox, &files("b", "sns:Publish"), json!({}))
        .ok();
    assert_eq!(risk::risk_of(&world, &everyday), "");
    assert_eq!(
        access_of(&world, &everyday),
        [r#"narrows network module.m["k"].aws_vpc_security_group_ingress_rule.web[0]"#]
    );
    let text = world.report(&everyday, "summary.md");
    assert!(
        !text.contains("Changed outside Terraform") && !text.contains("tags_all"),
        "{text}"
    );

    let opened = world.plan(&sandbox, &files("b", "sns:*"), json!({})).ok();
    assert_has(
        risk::risk_of(&world, &opened),
        &["aws_sns_topic_policy.this", "allows sns:* on arn:aws:sns:"],
    );
}
