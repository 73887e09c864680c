//! A pipeline's apply is killed, and its action cannot be retried.

use crate::support::*;

/// Kills the apply once `t0` is made and `t1` is in flight, and returns the plan's result.
fn kill_an_apply(world: &World) -> Value {
    let sandbox = world.sandbox(&[]);
    let files = world.root(&(thing("t0", 0, None) + &thing("t1", 600_000, Some("t0"))));
    let plan = world.action(
        &sandbox,
        json!({"command": "plan", "stack": "s"}),
        &world.artifact(files.zip()),
    );
    let result = plan.variables().clone();
    sandbox
        .invoke(&World::apply_of(&result))
        .failure("not_appliable");
    let job = world.open_job(&world.lambda_action(&json!("apply"), &plan.output));
    let is_under_way = || {
        let log = &world.journal(&result)["units"]["."];
        log["steps"][1].is_object() && log["lock_id"].is_string() && world.history().len() == 2
    };
    assert_eq!(sandbox.invoke_until(&job, is_under_way), Ending::Killed);
    result
}

#[track_caller]
fn assert_settled(world: &World, sandbox: &Sandbox, killed: &Value) {
    assert_eq!(world.lock(), Value::Null);
    let files = world.aws.list(
        &world.store,
        &format!("private/journal/{}/imports", text(&killed["run_id"])),
    );
    assert_has(world.aws.read(&files[0]), &["to = restapi_object.t0"]);
    let runs = sandbox
        .invoke(&json!({"command": "history", "stack": "s"}))
        .ok()["runs"]
        .take();
    let listed = runs
        .as_array()
        .unwrap()
        .iter()
        .find(|run| run["run_id"] == killed["run_id"])
        .unwrap();
    assert_eq!(listed["status"], "interrupted");
}

#[test]
fn the_stacks_next_release_settles_it_and_makes_nothing_twice() {
    let world = World::new();
    let killed = kill_an_apply(&world);
    let sandbox = world.sandbox(&[]);
    let plan = |main: &str| {
        let source = world.artifact(world.root(main).zip());
        world.action(&sandbox, json!({"command": "plan", "stack": "s"}), &source)
    };

    let next = plan(&chain(2, 0));
    assert_eq!(next.variables()["risky"], "true");
    let parts = [
        "interrupted_run",
        text(&killed["run_id"]),
        "Finished: restapi_object.t0",
        "In flight: restapi_object.t1",
    ];
    assert_has(world.report(next.variables(), "summary.json"), &parts);

    let mut waits = 0;
    let apply = world.follow(world.lambda_action(&json!("apply"), &next.output), |job| {
        if waits == 1 {
            world.expire_lease(&killed);
        }
        waits += 1;
        sandbox.invoke(job).ok();
    });
    assert_eq!(apply.jobs, 2, "it waits for the dead function's deadline");
    assert_has(
        apply.failure("stale_plan"),
        &["would repeat restapi_object.t0", "to = restapi_object.t0"],
    );
    assert_settled(&world, &sandbox, &killed);
    world
        .action(&sandbox, json!("apply"), &next.output)
        .failure("stale_plan");
    assert_eq!(world.history(), created(2));

    // This reviewer knows all that there is to know.
    let last = plan("resource \"terraform_data\" \"other\" {}");
    assert_has(
        world.report(last.variables(), "summary.json"),
        &["interrupted_run", "to = restapi_object.t0"],
    );
    assert_eq!(
        world
            .action(&sandbox, json!("apply"), &last.output)
            .variables()["status"],
        "applied"
    );
    assert_eq!(
        world.warning_codes(plan("resource \"terraform_data\" \"other\" {}").variables()),
        [""; 0]
    );
}

#[test]
fn an_invoke_settles_it() {
    let world = World::new();
    let killed = kill_an_apply(&world);
    world.expire_lease(&killed);
    let sandbox = world.sandbox(&[]);
    assert_has(
        sandbox
            .invoke(&World::apply_of(&killed))
            .failure("interrupted"),
        &["to = restapi_object.t0"],
    );
    assert_settled(&world, &sandbox, &killed);
    assert_eq!(world.history(), created(2));
}

#[test]
fn a_next_run_that_repeats_nothing_applies_after_it_has_settled() {
    let world = World::new();
    let killed = kill_an_apply(&world);
    world.expire_lease(&killed);
    let sandbox = world.sandbox(&[]);
    world.deploy(
        &sandbox,
        &world.root("resource \"terraform_data\" \"other\" {}"),
        json!({"stack": "s"}),
    );
    assert_settled(&world, &sandbox, &killed);
}

#[test]
fn a_journal_that_was_left_in_parts_names_all_that_was_made() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let many = "resource \"terraform_data\" \"many\" { count = 300 }\n";
    let last = thing("last", 600_000, None)
        .replace("depends_on = []", "depends_on = [terraform_data.many]");
    let plan = world
        .plan(&sandbox, &world.root(&(last + many)), json!({}))
        .ok();
    let journal_key = format!(
        "{}/private/journal/{}.json",
        world.store,
        text(&plan["run_id"])
    );
    let stored = || {
        let mut keys = world.aws.list(&world.store, "private/journal/parts/");
        keys.push(journal_key.clone());
        keys.iter()
            .filter_map(|key| world.aws.get(key))
            .map(|it| String::from_utf8_lossy(&it).into_owned())
            .collect::<String>()
    };
    let apply = World::apply_of(&plan);
    let is_at_last = || !world.history().is_empty() && stored().contains("restapi_object.last");
    assert_eq!(sandbox.invoke_until(&apply, is_at_last), Ending::Killed);
    assert!(
        !world
            .aws
            .read(&journal_key)
            .contains("terraform_data.many[0]")
    );

    world.expire_lease(&plan);
    let said = world.sandbox(&[]).finish(&apply).failure("interrupted");
    assert_has(said, &["In flight: restapi_object.last"]);
    assert_eq!(
        world.journal(&plan)["units"]["."]["steps"]
            .as_array()
            .unwrap()
            .len(),
        301
    );
}
