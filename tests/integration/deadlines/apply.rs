//! Applies that are stopped or killed at their deadline.

use std::time::Duration;

use crate::support::{cloud::Fault, *};

#[test]
fn an_operation_that_outlasts_the_reserve_is_named_and_its_lock_freed_by_the_next_invocation() {
    let world = World::timed();
    let files = world.root(&thing("database", 60_000, None));
    let apply = World::apply_of(&world.plan(&world.sandbox(&[]), &files, json!({})).ok());
    world.inject(|call| {
        call.is("DELETE", ".tflock")
            .then_some(Fault::Hang(Duration::from_secs(10)))
    });
    assert_eq!(
        world.sandbox(&[]).with_timeout(18.0).invoke(&apply).ok()["status"],
        "in_progress"
    );
    assert!(world.lock().is_object());

    world.heal();
    let message = world
        .cold_sandbox(&[])
        .invoke(&apply)
        .failure("interrupted");
    assert_has(
        message,
        &[
            "had to be stopped",
            "In flight: restapi_object.database (create)",
            "The state lacks: none",
        ],
    );
    assert_eq!((world.history().len(), world.lock()), (1, Value::Null));
}

#[test]
fn after_a_kill_a_repeat_waits_then_names_what_is_left_and_frees_the_lock() {
    let world = World::timed();
    let sandbox = world.sandbox(&[]);
    let main =
        chain(1, 0) + &thing("flying", 60_000, Some("t0")) + &thing("never", 0, Some("flying"));
    let plan = world.action(
        &sandbox,
        json!({"command": "plan", "stack": "s"}),
        &world.artifact(world.root(&main).zip()),
    );
    let data = world.lambda_action(&json!("apply"), &plan.output);
    let (doomed, event) = (world.sandbox(&[]).with_timeout(16.0), world.open_job(&data));
    let journal = format!(
        "{}/private/journal/{}.json",
        world.store,
        text(&plan.variables()["run_id"])
    );
    let is_on_record = || {
        world
            .aws
            .get(&journal)
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .is_some_and(|text| text.contains("flying") && !text.contains("\"lock_id\": null"))
    };
    assert_eq!(doomed.invoke_until(&event, is_on_record), Ending::Killed);
    let lock_id = world.lock()["ID"].clone();

    sandbox.invoke(&World::failure_record(&doomed, &event)).ok();
    assert_has(
        world.answer_to(&event).failure("killed"),
        &[
            "Finished: restapi_object.t0",
            "In flight: restapi_object.flying",
            text(&lock_id),
        ],
    );
    sandbox
        .invoke(&json!({"command": "unlock", "stack": "s", "lock_id": lock_id}))
        .failure("unlock_refused");
    assert_eq!(
        sandbox
            .invoke(&json!({"command": "drift", "stack": "s"}))
            .ok()["status"],
        "skipped"
    );

    let retried = world.follow(data, |event| drop(sandbox.invoke(event).ok()));
    let expected = [
        "In flight: restapi_object.flying",
        "The state lacks: restapi_object.t0",
        "if at all: restapi_object.never",
        "import {\n  to = restapi_object.t0\n  id = \"id0\"\n}",
    ];
    assert_has(retried.failure("interrupted"), &expected);
    assert_eq!(
        (world.history(), world.lock()),
        (
            vec!["create t0".into(), "create flying".into()],
            Value::Null
        )
    );
    sandbox
        .invoke(&json!({"command": "status", "stack": "s"}))
        .failure("interrupted");
    assert_eq!(
        world.warning_codes(
            &sandbox
                .invoke(&json!({"command": "drift", "stack": "s"}))
                .ok()
        ),
        ["partial_apply"]
    );
}

#[test]
fn when_s3_hangs_terraform_is_killed_and_what_it_made_is_named() {
    let world = World::timed();
    let apply = World::apply_of(
        &world
            .plan(&world.sandbox(&[]), &world.root(&chain(1, 200)), json!({}))
            .ok(),
    );
    world.inject(|call| {
        call.is_state_write()
            .then_some(Fault::Hang(Duration::from_secs(40)))
    });
    assert_has(
        world
            .sandbox(&[])
            .with_timeout(25.0)
            .finish(&apply)
            .failure("interrupted"),
        &["restapi_object.t0", "id = \"id0\""],
    );
}
