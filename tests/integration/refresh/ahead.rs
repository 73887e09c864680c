//! Reading ahead changes when the AWS provider is asked, and nothing else.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::support::cloud::Fault;

/// The parameters wait for the topic. Those of the second provider have the same names, in another region.
const MAIN: &str = r#"
resource "terraform_data" "region" { input = "eu-west-1" }
provider "aws" {
  alias  = "far"
  region = terraform_data.region.output
}
resource "aws_sns_topic" "first" {
  name = "first"
  tags = { z = "1", a = "2", m = "3" }
}
resource "aws_ssm_parameter" "near" {
  count          = 40
  name           = "/p${count.index}"
  type           = "String"
  insecure_value = aws_sns_topic.first.arn
}
resource "aws_ssm_parameter" "far" {
  provider       = aws.far
  count          = 3
  name           = "/p${count.index}"
  type           = "String"
  insecure_value = "far"
}
resource "aws_ecr_repository" "old" { name = "images" }
resource "aws_cloudwatch_log_group" "gone" { name = "gone" }
"#;

const MOVED_AND_IMPORTED: &str = r#"
resource "aws_ecr_repository" "new" { name = "images" }
moved {
  from = aws_ecr_repository.old
  to   = aws_ecr_repository.new
}
resource "aws_ssm_parameter" "found" {
  name           = "/found"
  type           = "String"
  insecure_value = "as it was"
}
import {
  to = aws_ssm_parameter.found
  id = "/found"
}
"#;

fn root(world: &World, main: &str) -> Files {
    let lock = lock_file(&["aws"], "terraform");
    world.root(main).with(LOCK_FILE, lock)
}

/// Returns how the plan ended, and the calls for its resources in order of their names.
fn plan(world: &World, sandbox: &Sandbox, main: &str, request: Value) -> (Ending, Vec<String>) {
    world.take_calls();
    let ending = world.plan(sandbox, &root(world, main), request);
    let calls = world.take_calls().into_iter();
    let calls =
        calls.filter(|call| call.from_terraform && !["s3", "sts", "iam"].contains(&&*call.service));
    let mut calls = Vec::from_iter(calls.map(|call| call.operation));
    calls.sort();
    (ending, calls)
}

#[test]
fn a_plan_that_reads_ahead_equals_a_plain_one_and_makes_the_same_calls() {
    let world = World::sharing_cache();
    let sandbox = world.sandbox(&[]);
    let known = MAIN.replace("terraform_data.region.output", "\"eu-west-1\"");
    world.deploy(&sandbox, &root(&world, &known), json!({"preflight": "off"}));
    reads_come_early_and_widely(&world, &sandbox);

    world.aws.set_parameter("/p1", "drifted");
    world.aws.set_parameter("/found", "as it was");
    world
        .aws
        .json("ssm", "AmazonSSM.DeleteParameter", json!({"Name": "/p2"}));
    let changed = MAIN
        .split("resource \"aws_ecr_repository\"")
        .next()
        .unwrap();
    let changed = format!("{changed}{MOVED_AND_IMPORTED}");
    let with_unknown_region = changed.replace("input = \"eu-west-1\"", "input = \"eu-west-2\"");
    let direct = world.sandbox(&[("TFRELAY_PROVIDERS", "direct")]);
    for (main, mut request, plain) in [
        (&*changed, json!({}), &direct),
        (&with_unknown_region, json!({}), &sandbox),
        (
            MAIN,
            json!({"targets": ["aws_ssm_parameter.near[1]"]}),
            &sandbox,
        ),
        (MAIN, json!({"refresh_only": true}), &sandbox),
    ] {
        request["preflight"] = json!("off");
        let (ahead, calls_ahead) = plan(&world, &sandbox, main, request.clone());
        request["parallelism"] = json!(10);
        let (plain, plain_calls) = plan(&world, plain, main, request.clone());
        let ahead = findings(&world, &ahead.ok());
        assert_eq!(ahead, findings(&world, &plain.ok()), "{request}");
        assert_eq!(calls_ahead, plain_calls, "{request}");
        assert_has(ahead["resource_drift"].to_string(), &["drifted"]);
    }

    world.inject(|call| {
        (call.service == "ecr").then_some(Fault::Status(400, "AccessDeniedException"))
    });
    let [ahead, plain] = [json!({}), json!({"parallelism": 10})].map(|request| {
        let message = plan(&world, &sandbox, MAIN, request)
            .0
            .failure("plan_failed");
        message
            .split("The report of run")
            .next()
            .unwrap()
            .to_owned()
    });
    assert_has(&ahead, &["aws_ecr_repository.old", "AccessDeniedException"]);
    assert_eq!(ahead, plain);
}

/// The topic is answered only once every parameter has been asked for, and the last 15 of those only together.
fn reads_come_early_and_widely(world: &World, sandbox: &Sandbox) {
    static ARE_ALL_ASKED: AtomicBool = AtomicBool::new(false);
    let mut asked = 0;
    world.inject(move |call| {
        asked += usize::from(call.operation == "GetParameter");
        ARE_ALL_ASKED.store(asked >= 43, Ordering::SeqCst);
        let waits = call.service == "sns" || (call.operation == "GetParameter" && asked > 28);
        waits.then_some(Fault::Until(&ARE_ALL_ASKED))
    });
    let plan = world.plan(sandbox, &root(world, MAIN), json!({})).ok();
    assert_eq!(plan["status"], "no_changes");
    world.heal();
}
