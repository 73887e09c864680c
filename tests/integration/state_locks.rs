//! A lock in DynamoDB, alone or beside an S3 lock file, gets all that the file gets.

use crate::support::{cloud::Fault, *};

fn locking_in(world: &World, main: &str, with_file: bool) -> Files {
    let settings = format!(
        "dynamodb_table = \"locks\"\nuse_lockfile = {with_file}\nworkspace_key_prefix = \"\""
    );
    world
        .root(main)
        .replacing("settings.tf", "use_lockfile = true", &settings)
}

fn held(world: &World) -> usize {
    let items = world.aws.json(
        "dynamodb",
        "DynamoDB_20120810.Scan",
        json!({"TableName": "locks"}),
    );
    items["Items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|item| item.get("Info").is_some())
        .count()
}

fn hold(world: &World, key: &str, created: &str) {
    let info = json!({"ID": "theirs", "Who": "somebody@laptop", "Created": created});
    let item = json!({"LockID": {"S": format!("{}/{key}", world.states)}, "Info": {"S": info.to_string()}});
    world.aws.json(
        "dynamodb",
        "DynamoDB_20120810.PutItem",
        json!({"TableName": "locks", "Item": item}),
    );
}

#[test]
fn somebody_elses_lock_is_named_and_the_printed_command_frees_an_old_one() {
    for with_file in [false, true] {
        let world = World::new();
        world.lock_table("locks");
        let (sandbox, request) = (world.sandbox(&[]), json!({"workspace": "blue"}));
        world.deploy(
            &sandbox,
            &locking_in(&world, "output \"a\" { value = 1 }", with_file),
            request.clone(),
        );
        let plan = world
            .plan(
                &sandbox,
                &locking_in(&world, "output \"a\" { value = 2 }", with_file),
                request,
            )
            .ok();
        hold(&world, "blue/main.tfstate", "2020-01-01T00:00:00Z");
        let store = format!("s3://{}", world.store);
        let apply = [
            "apply",
            text(&plan["run_id"]),
            "--digest",
            text(&plan["digest"]),
            "--store",
            &store,
        ];
        let said = guards::fail(&mut world.cli("", &apply));
        assert_has(&said, &["state_locked", "somebody@laptop"]);

        let printed: Vec<_> = said
            .split_once("`tfrelay ")
            .unwrap()
            .1
            .split('`')
            .next()
            .unwrap()
            .split(' ')
            .collect();
        guards::succeed(&mut world.cli("", &printed));
        assert_eq!(
            (
                held(&world),
                text(&sandbox.invoke(&World::apply_of(&plan)).ok()["status"])
            ),
            (0, "applied")
        );
    }
}

#[test]
fn an_apply_waits_for_the_lock_as_long_as_lock_timeout_says() {
    let world = World::new();
    world.lock_table("locks");
    let sandbox = world.sandbox(&[]);
    let files = locking_in(&world, "output \"a\" { value = 1 }", false);
    let plan = world
        .plan(&sandbox, &files, json!({"lock_timeout": "10m"}))
        .ok();
    hold(&world, "main.tfstate", "2999-01-01T00:00:00Z");
    std::thread::scope(|scope| {
        let applying = scope.spawn(|| sandbox.invoke(&World::apply_of(&plan)));
        wait_until(|| sandbox.log().contains("waiting for lock theirs"));
        let key = json!({"LockID": {"S": format!("{}/main.tfstate", world.states)}});
        world.aws.json(
            "dynamodb",
            "DynamoDB_20120810.DeleteItem",
            json!({"TableName": "locks", "Key": key}),
        );
        assert_eq!(applying.join().unwrap().ok()["status"], "applied");
    });
}

#[test]
fn the_locks_of_a_killed_apply_are_freed() {
    for with_file in [false, true] {
        let world = World::new();
        world.lock_table("locks");
        let sandbox = world.sandbox(&[]);
        let plan = world
            .plan(
                &sandbox,
                &locking_in(&world, &chain(1, 600_000), with_file),
                json!({}),
            )
            .ok();
        let has_lock = || world.journal(&plan)["units"]["."]["lock_id"].is_string();
        assert_eq!(
            sandbox.invoke_until(&World::apply_of(&plan), has_lock),
            Ending::Killed
        );
        assert_eq!((held(&world), world.lock().is_object()), (1, with_file));
        world.expire_lease(&plan);
        world
            .sandbox(&[])
            .finish(&World::apply_of(&plan))
            .failure("interrupted");
        assert_eq!((held(&world), world.lock()), (0, Value::Null));
    }
}

#[test]
fn rescued_state_is_pushed_under_the_runs_own_lock() {
    let world = World::new();
    world.lock_table("locks");
    let sandbox = world.sandbox(&[]);
    let plan = world
        .plan(
            &sandbox,
            &locking_in(&world, &chain(1, 0), false),
            json!({}),
        )
        .ok();
    let mut is_rescued = false;
    world.inject(move |call| {
        is_rescued |= call.is("PUT", "errored.tfstate");
        (call.is_state_write() && !is_rescued).then_some(Fault::Status(403, "AccessDenied"))
    });
    assert_eq!(
        sandbox.finish(&World::apply_of(&plan)).ok()["status"],
        "applied"
    );
    assert_eq!(
        (world.names_in_state(), held(&world)),
        (vec!["t0".to_owned()], 0)
    );
}
