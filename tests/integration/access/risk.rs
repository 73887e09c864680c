//! What makes a plan risky besides its own changes.

use crate::support::*;

fn holding(world: &World, value: u8) -> Files {
    world.root(&format!(
        "resource \"terraform_data\" \"a\" {{ input = {value} }}"
    ))
}

/// Each reason why the plan is risky.
#[track_caller]
pub fn risk_of(world: &World, plan: &Value) -> String {
    let risk = world.summary(plan)["risk"].take();
    let lines: Vec<_> = risk
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", text(&it["address"]), text(&it["why"])))
        .collect();
    assert_eq!(plan["risky"], !lines.is_empty());
    lines.join("\n")
}

#[test]
fn a_guard_or_a_policy_that_goes_is_told_of_even_after_a_release_without_changes() {
    let world = World::new();
    let (sandbox, request) = (world.sandbox(&[]), json!({"stack": "s"}));
    let plan = |files: &Files| world.plan(&sandbox, files, request.clone()).ok();
    let policy =
        "package main\ndeny contains \"no\" if input.resource_changes[_].change.after.input == 9";
    let with_policy = |value| holding(&world, value).with("policy/p.rego", policy);
    let guarded = |value| with_policy(value).with("tfrelay.toml", "max_destroy = 0");
    let mut unasked = World::apply_of(&plan(&holding(&world, 0)));
    world.deploy(&sandbox, &guarded(1), request.clone());
    unasked["risky"] = false.into();
    assert_has(
        sandbox.invoke(&unasked).failure("unapproved_changes"),
        &["Gone: max_destroy 0"],
    );

    assert_eq!(risk_of(&world, &plan(&guarded(2))), "");
    let denied = holding(&world, 9).with("tfrelay.toml", "max_destroy = 0");
    assert_has(
        risk_of(&world, &plan(&denied)),
        &["Gone: the policies in policy"],
    );
    world.deploy(&sandbox, &with_policy(1), request.clone());
    assert_has(
        risk_of(&world, &plan(&with_policy(2))),
        &["Gone: max_destroy 0"],
    );
    world.deploy(&sandbox, &with_policy(2), request.clone());
    assert_eq!(risk_of(&world, &plan(&with_policy(3))), "");
}

#[test]
fn a_state_that_is_older_or_gone_or_elsewhere_is_risky() {
    let world = World::new();
    let (sandbox, request) = (world.sandbox(&[]), json!({"stack": "s"}));
    let key = format!("{}/main.tfstate", world.states);
    world.deploy(&sandbox, &holding(&world, 1), request.clone());
    let older = world.aws.read(&key);
    world.deploy(&sandbox, &holding(&world, 2), request.clone());
    let risk = |files: &Files| risk_of(&world, &world.plan(&sandbox, files, request.clone()).ok());

    assert_has(
        risk(&holding(&world, 2).replacing("settings.tf", "main.tf", "mian.tf")),
        &["belonged to another state"],
    );
    world.aws.put(&key, older);
    assert_has(risk(&holding(&world, 2)), &["the state now is older"]);
    world.aws.delete(&key);
    assert_has(risk(&holding(&world, 2)), &["the state now is gone"]);
    world.deploy(&sandbox, &holding(&world, 2), request.clone());
    assert_eq!(risk(&holding(&world, 3)), "");
}

#[test]
fn a_renamed_folder_that_loses_its_role_is_risky() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let roles = json!({"prod/**": "arn:aws:iam::444455556666:role/r"});
    let other = world.named_root("other", "");
    let files = |name: &str, value| {
        Files::default()
            .with_folder(name, holding(&world, value))
            .with_folder("prod/other", other.clone())
    };
    let request = json!({"stack": "s", "units": ["**/app"], "role_arns": roles});
    let mut apply = World::apply_of(
        &world
            .plan(&sandbox, &files("prod/app", 1), request.clone())
            .ok(),
    );
    apply["role_arns"] = roles;
    sandbox.invoke(&apply).ok();
    let risk = |files: Files| risk_of(&world, &world.plan(&sandbox, &files, request.clone()).ok());
    assert_eq!(risk(files("prod/app", 2)), "");
    assert_has(
        risk(files("production/app", 2)),
        &["production/app: It was last applied in account 444455556666"],
    );
}

#[test]
fn run_cmd_is_risky() {
    let world = World::new();
    let files = holding(&world, 1).with(
        "terragrunt.hcl",
        "locals { a = run_cmd(\"--terragrunt-quiet\", \"true\") }",
    );
    assert_has(
        risk_of(
            &world,
            &world.plan(&world.sandbox(&[]), &files, json!({})).ok(),
        ),
        &["run_cmd"],
    );
}
