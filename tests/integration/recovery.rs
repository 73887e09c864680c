//! Locks, rescued state and failed applies.

use crate::support::{cloud::Fault, *};

#[test]
fn somebody_elses_lock_is_named_and_left_alone() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let apply =
        World::apply_of(&world.plan(&sandbox, &world.root("resource \"terraform_data\" \"a\" {}"), json!({})).ok());
    let lock = |created: String| {
        world.aws.put(
            &format!("{}/main.tfstate.tflock", world.states),
            json!({"ID": "theirs", "Who": "someone@laptop", "Created": created}).to_string(),
        )
    };
    let unlock = |id: &str| sandbox.invoke(&json!({"command": "unlock", "run_id": apply["run_id"], "lock_id": id}));

    lock(jiff::Timestamp::now().to_string());
    assert_has(unlock("theirs").failure("unlock_refused"), &["never applied"]);
    assert_has(sandbox.invoke(&apply).failure("state_locked"), &["someone@laptop", "since 20"]);
    assert_has(unlock("theirs").failure("unlock_refused"), &["may be alive"]);
    lock("2020-01-01T00:00:00Z".into());
    assert_has(unlock("other").failure("unlock_refused"), &["lock theirs"]);
    assert_eq!(unlock("theirs").ok()["status"], "unlocked");
    assert_eq!(sandbox.invoke(&apply).ok()["status"], "applied");
}

#[test]
fn state_that_s3_refuses_is_rescued_and_bars_the_stack_until_it_is_pushed() {
    let world = World::new();
    // A first state, and then a change to one that exists.
    for input in [1, 2] {
        refuse_and_recover(&world, &world.root(&format!("resource \"terraform_data\" \"a\" {{ input = {input} }}")));
    }
}

fn refuse_and_recover(world: &World, files: &Files) {
    let sandbox = world.sandbox(&[]);
    let first = World::apply_of(&world.plan(&sandbox, files, json!({})).ok());
    let plan = || World::apply_of(&world.plan(&sandbox, files, json!({})).ok());
    world.inject(|call| call.is_state_write().then_some(Fault::Status(403, "AccessDenied")));
    let message = sandbox.invoke(&first).failure("state_not_saved");
    let rescued = world.aws.list(&world.store, &format!("private/rescue/{}", text(&first["run_id"]))).remove(0);
    assert_has(message, &[&rescued, "state push errored.tfstate"]);
    world.heal();
    assert_has(sandbox.invoke(&plan()).failure("rescue_pending"), &[&rescued]);

    files.clone().with("errored.tfstate", world.aws.read(&rescued)).write_to(&world.path("by-hand"));
    for args in [&["init"][..], &["state", "push", "errored.tfstate"]] {
        guards::succeed(world.command("terraform").current_dir(world.path("by-hand")).args(args));
    }
    assert_eq!(world.deploy(&sandbox, files, json!({}))["has_changes"], false);
}

#[test]
fn rescued_state_is_pushed_when_that_is_safe() {
    let world = World::new();
    let mut rescued = false;
    world.inject(move |call| {
        rescued |= call.is("PUT", "errored.tfstate");
        (call.is_state_write() && !rescued).then_some(Fault::Status(403, "AccessDenied"))
    });
    world.deploy(&world.sandbox(&[]), &world.root(&chain(2, 200)), json!({}));
    assert_eq!((world.history(), world.names_in_state().len(), world.lock()), (created(2), 2, Value::Null));
}

#[test]
fn a_failed_apply_is_not_started_again_and_hides_the_secret_that_it_made() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let main = r#"resource "random_password" "p" {
      length = 24
      special = false
    }
    resource "terraform_data" "bad" {
      provisioner "local-exec" { command = "echo ${nonsensitive(random_password.p.result)}; exit 3" }
    }"#;
    let apply = World::apply_of(&world.plan(&sandbox, &world.root(main), json!({})).ok());
    let message = sandbox.invoke(&apply).failure("apply_failed");
    assert_has(&message, &["terraform_data.bad", "exit status 3", "Finished: random_password.p"]);
    assert_eq!(sandbox.invoke(&apply).failure("apply_failed"), message);
    let password = World::instances(&world.state("main.tfstate"))[0].1["attributes"]["result"].clone();
    assert!(!(message + &sandbox.log() + &world.report(&apply, "apply.txt")).contains(text(&password)));
}
