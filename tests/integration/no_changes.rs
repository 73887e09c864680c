//! A plan with no changes may skip its approval, so its apply starts none of its programs.

use crate::{support::*, terragrunt::tree};

const ONE: &str = "resource \"terraform_data\" \"a\" { input = \"one\" }\noutput \"word\" { value = terraform_data.a.input }";

/// A function in which any attempt to start Terraform or Terragrunt fails the job.
fn without_programs(world: &World) -> Sandbox {
    world.cold_sandbox(&[("PATH", &world.path_with(&[]))])
}

#[test]
fn its_apply_starts_nothing_gives_the_outputs_and_records_the_stack() {
    let world = World::new();
    let trees = [
        (world.root(ONE), json!({"stack": "root"})),
        (tree(&world, ""), json!({"stack": "tree", "dir": "envs"})),
    ];
    for (files, request) in trees {
        let mut plan = request.clone();
        plan["command"] = json!("plan");
        let release = |files: &Files, applier: &Sandbox, apply: Value| {
            let planned = world.action(
                &world.sandbox(&[]),
                plan.clone(),
                &world.artifact(files.zip()),
            );
            world.action(applier, apply, &planned.output)
        };
        let first = release(&files, &world.sandbox(&[]), json!("apply"));
        for apply in [
            json!("apply"),
            json!({"command": "apply", "has_changes": "false"}),
        ] {
            let again = release(&files, &without_programs(&world), apply);
            assert_eq!(
                again.variables()["summary"],
                "Applied: there was nothing to change."
            );
            assert_eq!(
                world.output_of(&again).text("outputs.json"),
                world.output_of(&first).text("outputs.json")
            );
            let status = world
                .sandbox(&[])
                .invoke(&json!({"command": "status", "stack": request["stack"]}))
                .ok();
            assert_eq!(status["run_id"], again.variables()["run_id"]);
        }
    }
}

#[test]
fn drift_checks_its_source_and_unlock_never_runs_it() {
    let world = World::new();
    let (sandbox, ran, request) = (
        world.sandbox(&[]),
        world.path("ran"),
        json!({"dir": "envs/b", "stack": "s"}),
    );
    let approved = world.deploy(&sandbox, &tree(&world, ""), request.clone());
    let command = format!(
        "locals {{ ran = run_cmd(\"touch\", \"{}\") }}\ninputs",
        ran.display()
    );
    let unapproved = world.deploy(
        &sandbox,
        &tree(&world, "").replacing("envs/b/terragrunt.hcl", "inputs", &command),
        request,
    );
    assert_eq!(unapproved["has_changes"], false);
    std::fs::remove_file(&ran).unwrap();

    let unlock = |field: &str, value: &Value| {
        sandbox
            .invoke(&json!({"command": "unlock", "lock_id": "none", field: value}))
            .failure("unlock_refused")
    };
    assert_has(unlock("run_id", &unapproved["run_id"]), &["had no changes"]);
    assert_has(
        unlock("stack", &json!("s")),
        &[text(&approved["run_id"]), "locks held: none"],
    );
    assert!(!ran.exists());
    assert_eq!(
        sandbox
            .invoke(&json!({"command": "drift", "stack": "s"}))
            .ok()["status"],
        "clean"
    );
    assert!(ran.exists());
}

#[test]
fn it_is_stale_once_another_run_has_changed_the_stack() {
    let world = World::new();
    let (sandbox, request) = (world.sandbox(&[]), json!({"stack": "s"}));
    world.deploy(&sandbox, &world.root(ONE), request.clone());
    let (changed, reverted) = (world.root(&ONE.replace("one", "two")), world.root(ONE));
    let [change, revert] =
        [&changed, &reverted].map(|files| world.plan(&sandbox, files, request.clone()).ok());
    sandbox.invoke(&World::apply_of(&change)).ok();
    let refusal = || {
        sandbox
            .invoke(&World::apply_of(&revert))
            .failure("stale_plan")
    };
    assert_has(refusal(), &[text(&change["run_id"])]);
    assert_eq!(
        world.deploy(&sandbox, &changed, request)["has_changes"],
        false
    );
    assert_has(refusal(), &[text(&change["run_id"])]);
}

#[test]
fn a_false_claim_of_no_changes_applies_nothing() {
    let world = World::new();
    let plan = world.action(
        &world.sandbox(&[]),
        json!("plan"),
        &world.artifact(world.root(ONE).zip()),
    );
    let apply = |request: Value| world.action(&without_programs(&world), request, &plan.output);
    let skipped = json!({"command": "apply", "has_changes": "false"});
    assert_has(
        apply(skipped.clone()).failure("unapproved_changes"),
        &["1 to add"],
    );
    // The digest's variable is the plan's to choose too, and is pasted in unescaped.
    let pasted = format!(
        r#"{{"command":"apply","digest":"{}","has_changes":"true","has_changes":"false"}}"#,
        text(&plan.variables()["digest"])
    );
    apply(json!(pasted)).failure("invalid_request");

    let key = format!(
        "{}/reports/{}/summary.json",
        world.store,
        text(&plan.variables()["run_id"])
    );
    world.aws.put(
        &key,
        world
            .aws
            .read(&key)
            .replace("\"has_changes\": true", "\"has_changes\": false"),
    );
    apply(skipped).failure("plan_altered");
    assert!(world.names_in_state().is_empty());
}
