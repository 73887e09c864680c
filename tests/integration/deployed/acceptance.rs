//! `make acceptance`, against the emulator.

use std::{io::Write, process::Stdio};

use super::*;
use crate::support::{
    cloud::Fault,
    guards::{package, repository, succeed, tool},
    manual::Page,
};

/// Every kind of thing that it makes.
const LISTS: &str = "s3 ls; lambda list-functions; lambda list-layers; iam list-roles; iam list-policies --scope Local;
    logs describe-log-groups; sns list-topics; ssm describe-parameters; codepipeline list-pipelines; codebuild list-projects;
    codepipeline list-action-types;
    stepfunctions list-state-machines; events list-rules; scheduler list-schedules; cloudwatch describe-alarms;
    ec2 describe-vpcs; ec2 describe-addresses";

/// Returns whether it has succeeded, and all that it has said.
fn make_acceptance(deployment: &Deployment, variables: &[String], answer: &str) -> (bool, String) {
    let mut make = deployment.command("make");
    make.current_dir(repository())
        .args(["acceptance", "FUNCTION_TIMEOUT=90"])
        .arg(format!("PACKAGE={}", package().display()))
        .arg(format!(
            "ACCEPTANCE_DIR={}",
            deployment.world.path("acceptance").display()
        ))
        .args(variables);
    let piped = make.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut running = piped.stderr(Stdio::piped()).spawn().unwrap();
    writeln!(running.stdin.take().unwrap(), "{answer}").unwrap();
    let ended = running.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
    (ended.status.success(), said)
}

fn all_in_the_account(deployment: &Deployment) -> String {
    let list = |arguments: &str| {
        let mut aws = deployment.command(tool("venv/bin/aws"));
        succeed(aws.args(arguments.split_whitespace()))
    };
    LISTS.split(';').map(list).collect()
}

#[track_caller]
fn assert_as_before(deployment: &Deployment, before: &str) {
    let after = all_in_the_account(deployment);
    let diff = similar::TextDiff::from_lines(before, &after);
    assert!(before == after, "{}", diff.unified_diff());
}

/// The first two cells of each row whose first is a check's name.
fn rows(table: &str) -> Vec<(String, String)> {
    let row = regex::Regex::new(r"(?m)^\| `?([a-z_]+)`? \| (.*?) \|").unwrap();
    let rows = row.captures_iter(table);
    rows.map(|row| (row[1].into(), row[2].into())).collect()
}

#[test]
fn nothing_is_made_without_the_right_account_and_an_answer() {
    let deployment = Deployment::prepare();
    let own = format!("ACCOUNT={}", deployment.world.aws.id);
    for (variables, answer, words) in [
        (vec![], "", "twelve digits"),
        (
            vec!["ACCOUNT=111122223333".into()],
            "111122223333",
            "you have named",
        ),
        (vec![own.clone()], "yes", "under $1"),
        (
            vec![own.clone(), "REMOVE=../infra".into()],
            "",
            "takes a name such as",
        ),
        (
            vec![own, "REMOVE=tfrelay-check-00000000".into()],
            "",
            "does not exist",
        ),
    ] {
        let (has_succeeded, said) = make_acceptance(&deployment, &variables, answer);
        assert!(!has_succeeded);
        assert_has(said, &[words]);
    }
    let calls = deployment.world.take_calls();
    assert!(calls.iter().all(|it| it.operation == "GetCallerIdentity"));
}

#[test]
#[ignore = "slow; `make test-long` runs it"]
fn every_check_passes_and_the_account_is_left_as_it_was() {
    let deployment = Deployment::prepare();
    let aws = &deployment.world.aws;
    // The account has the first guide's own service already.
    aws.set_parameter("/shop-stg/alerts-topic", "the user's own");
    aws.query("sns", "Action=CreateTopic&Name=shop-stg-alerts");
    let before = all_in_the_account(&deployment);

    let (has_succeeded, said) =
        make_acceptance(&deployment, &[format!("ACCOUNT={}", aws.id)], &aws.id);
    assert!(has_succeeded, "{said}");
    let documented = rows(&Page::read("docs/acceptance.md").text).into_iter();
    let all_passed = documented.map(|(name, _)| (name, "passed".to_owned()));
    assert_eq!(rows(&said), Vec::from_iter(all_passed));
    let (_, table) = said.split_once("says nothing of AWS").unwrap();
    assert!(!table.contains(&aws.id));
    assert_as_before(&deployment, &before);
    println!("{said}");
}

#[test]
#[ignore = "slow; `make test-long` runs it"]
fn a_deployment_that_fails_is_removed_and_so_is_one_whose_removal_has_failed() {
    let deployment = Deployment::prepare();
    let (world, before) = (&deployment.world, all_in_the_account(&deployment));
    let account = format!("ACCOUNT={}", world.aws.id);
    world.inject(|call| {
        let is_refused = ["CreateProject", "DeleteTopic"].contains(&&*call.operation);
        is_refused.then_some(Fault::Status(403, "AccessDeniedException"))
    });
    let (has_succeeded, said) =
        make_acceptance(&deployment, std::slice::from_ref(&account), &world.aws.id);
    assert!(!has_succeeded);
    assert_has(
        &said,
        &[
            "| deploy | failed |",
            "| release | not run |",
            "| remove | failed |",
        ],
    );

    world.heal();
    let (_, advice) = said.split_once("may cost money").unwrap();
    let name = advice
        .split_whitespace()
        .find(|it| it.starts_with("REMOVE="));
    let (has_succeeded, said) = make_acceptance(&deployment, &[account, name.unwrap().into()], "");
    assert!(has_succeeded, "{said}");
    assert_as_before(&deployment, &before);
}
