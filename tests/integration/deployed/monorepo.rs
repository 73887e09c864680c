//! `examples/monorepo`: three layers in two accounts, with one approval a commit.

use super::*;
use crate::support::{
    deployment::Reviewer,
    guards::repository,
    moto::{Account, between, encoded},
};

#[test]
#[ignore = "slow; `make test-long` runs it"]
fn a_monorepo_is_deployed_changed_pruned_and_destroyed() {
    let deployment = Deployment::prepare();
    let world = &deployment.world;
    let prod = Account::new(200_000_000_000 + world::unique());
    let [read, write] = [("read", READ_ONLY), ("write", ADMINISTRATOR)].map(|(name, policy)| {
        let trust = json!({"Version": "2012-10-17", "Statement": [
            {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": deployment.arn("iam", "root")}}]});
        let made = prod
            .query("iam", &format!("Action=CreateRole&RoleName={name}&AssumeRolePolicyDocument={}", encoded(trust)));
        prod.query("iam", &format!("Action=AttachRolePolicy&RoleName={name}&PolicyArn={policy}"));
        between(&made, "Arn").remove(0)
    });
    let states = format!("arn:aws:s3:::{}", world.states);
    let shared = json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Principal": {"AWS": [read, write]}, "Action": "s3:*", "Resource": [states, format!("{states}/*")]}]});
    world
        .aws
        .put(&format!("{}?policy", world.states), shared.to_string());

    let example = Files::example("monorepo")
        .replacing("common/state.tfbackend", "monorepo-state", &world.states)
        .replacing("common/common.tfvars", "monorepo-state", &world.states)
        .with_flattened_links(&repository().join("examples/monorepo"));
    let lock = |files: Files, root: &str| {
        files.with(
            &format!("roots/{root}/{LOCK_FILE}"),
            lock_file(&["aws"], "terraform"),
        )
    };
    let files = ["shared/network", "prod/events", "prod/app", "prod/reports"]
        .into_iter()
        .fold(example, lock);
    deployment.commit(&files);
    deployment.set_inputs(
        json!({"assumable_role_arns": {"plan": [read], "apply": [write]}}),
        json!({"environments": [{"name": "all", "units": ["**"], "only": "changed", "role_arns": {"roots/prod/**": {"plan": read, "apply": write}}}]}),
    );
    deployment.apply();
    let reviewer = Reviewer::new(&deployment);
    deployment.take_denials();
    let released = |number: usize| {
        let run_id = &reviewer.approve_all(number).succeeded().variables["plan_all.run_id"];
        let summary = world.aws.read(&format!(
            "{}/reports/{run_id}/summary.json",
            deployment.store()
        ));
        let units = serde_json::from_str::<Value>(&summary).unwrap()["units"].take();
        let shown = units
            .as_array()
            .unwrap()
            .iter()
            .filter(|unit| unit["status"] != "skipped");
        let mut lines: Vec<_> = shown
            .map(|unit| format!("{} {}", &text(&unit["name"])[6..], text(&unit["status"])))
            .collect();
        lines.sort();
        lines.join(", ")
    };
    let topics = || between(&prod.query("sns", "Action=ListTopics"), "TopicArn").len();
    let vpc_id = || world.state("shared/network.tfstate")["outputs"]["vpc_id"]["value"].take();

    assert_eq!(
        released(0),
        "prod/app deferred, prod/events deferred, prod/reports planned, shared/network planned"
    );
    assert_eq!(
        prod.parameter("/settings/app/topic"),
        format!("arn:aws:sns:us-east-1:{}:orders", prod.id)
    );
    assert_has(
        world.aws.query("ec2", "Action=DescribeVpcs"),
        &[text(&prod.parameter("/settings/events/vpc"))],
    );

    let files = files.replacing("modules/setting/main.tf", "Set by Terraform", "Do not edit");
    assert_eq!(
        released(deployment.release(&files)),
        "prod/app planned, prod/events planned"
    );

    let mut files = files.replacing(
        "roots/shared/network/main.tf",
        "internal.example",
        "corp.example",
    );
    files
        .0
        .retain(|name, _| !name.starts_with("roots/prod/reports/"));
    assert_eq!(
        released(deployment.release(&files)),
        "prod/app deferred, prod/reports removed, shared/network planned"
    );
    assert_eq!(
        (prod.parameter("/settings/app/url"), topics()),
        ("https://app.corp.example".into(), 2)
    );

    let with = |line: &str| {
        files
            .clone()
            .replacing("tfrelay.toml", "only =", &format!("{line}\nonly ="))
    };
    assert_eq!(
        released(deployment.release(&with("destroy_removed = ['roots/prod/reports']"))),
        "prod/reports planned"
    );
    assert_eq!(topics(), 1);

    assert_eq!(
        released(deployment.release(&with("destroy = true"))),
        "prod/app planned, prod/events planned, shared/network planned"
    );
    assert_eq!((topics(), vpc_id()), (0, Value::Null));
    assert_nothing_denied(&deployment);
}
