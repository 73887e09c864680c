//! Locks, rescued state and failed applies.

use crate::support::{cloud::Fault, *};

#[test]
fn somebody_elses_lock_is_named_and_left_alone() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let apply = World::apply_of(
        &world
            .plan(
                &sandbox,
                &world.root("resource \"terraform_data\" \"a\" {}"),
                json!({}),
            )
            .ok(),
    );
    let lock = |created: String| {
        world.aws.put(
            &format!("{}/main.tfstate.tflock", world.states),
            json!({"ID": "theirs", "Who": "someone@laptop", "Created": created}).to_string(),
        )
    };
    let unlock = |id: &str| {
        sandbox.invoke(&json!({"command": "unlock", "run_id": apply["run_id"], "lock_id": id}))
    };

    lock(jiff::Timestamp::now().to_string());
    assert_has(
        unlock("theirs").failure("unlock_refused"),
        &["never applied"],
    );
    assert_has(
        sandbox.invoke(&apply).failure("state_locked"),
        &["someone@laptop", "since 20"],
    );
    assert_has(
        unlock("theirs").failure("unlock_refused"),
        &["may be alive"],
    );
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
        refuse_and_recover(
            &world,
            &world.root(&format!(
                "resource \"terraform_data\" \"a\" {{ input = {input} }}"
            )),
        );
    }
}

fn refuse_and_recover(world: &World, files: &Files) {
    let sandbox = world.sandbox(&[]);
    let first = World::apply_of(&world.plan(&sandbox, files, json!({})).ok());
    let plan = || World::apply_of(&world.plan(&sandbox, files, json!({})).ok());
    world.inject(|call| {
        call.is_state_write()
            .then_some(Fault::Status(403, "AccessDenied"))
    });
    let message = sandbox.invoke(&first).failure("state_not_saved");
    let rescued = world
        .aws
        .list(
            &world.store,
            &format!("private/rescue/{}", text(&first["run_id"])),
        )
        .remove(0);
    assert_has(message, &[&rescued, "state push errored.tfstate"]);
    world.heal();
    assert_has(
        sandbox.invoke(&plan()).failure("rescue_pending"),
        &[&rescued],
    );

    files
        .clone()
        .with("errored.tfstate", world.aws.read(&rescued))
        .write_to(&world.path("by-hand"));
    for args in [&["init"][..], &["state", "push", "errored.tfstate"]] {
        guards::succeed(
            world
                .command("terraform")
                .current_dir(world.path("by-hand"))
                .args(args),
        );
    }
    assert_eq!(
        world.deploy(&sandbox, files, json!({}))["has_changes"],
        false
    );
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
    assert_eq!(
        (world.history(), world.names_in_state().len(), world.lock()),
        (created(2), 2, Value::Null)
    );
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
    assert_has(
        &message,
        &[
            "terraform_data.bad",
            "exit status 3",
            "Finished: random_password.p",
        ],
    );
    assert_eq!(sandbox.invoke(&apply).failure("apply_failed"), message);
    let password =
        World::instances(&world.state("main.tfstate"))[0].1["attributes"]["result"].clone();
    assert!(
        !(message + &sandbox.log() + &world.report(&apply, "apply.txt")).contains(text(&password))
    );
}

#[test]
fn rescued_state_is_not_pushed_past_a_lock_that_cannot_be_read() {
    let world = World::new();
    let (sandbox, aws, lock) = (
        world.sandbox(&[]),
        world.aws.clone(),
        format!("{}/main.tfstate.tflock", world.states),
    );
    let mut rescued = false;
    world.inject(move |call| {
        if call.is("PUT", "errored.tfstate") {
            aws.put(&lock, "somebody's, in a form that tfrelay does not know");
            rescued = true;
        }
        (call.is_state_write() && !rescued).then_some(Fault::Status(403, "AccessDenied"))
    });
    let apply = World::apply_of(
        &world
            .plan(&sandbox, &world.root(&chain(1, 0)), json!({}))
            .ok(),
    );
    assert_has(
        sandbox.invoke(&apply).failure("state_not_saved"),
        &["could not be read"],
    );
    assert_eq!(world.state("main.tfstate"), Value::Null);
}

#[test]
fn an_action_that_fails_before_any_step_is_not_invoked_again() {
    let world = World::new();
    let main = format!(
        r#"action "local_command" "fail" {{
          config {{
            command = "sh"
            arguments = ["-c", "echo once >> {}; exit 3"]
          }}
        }}
        resource "terraform_data" "a" {{
          lifecycle {{
            action_trigger {{
              events = [before_create]
              actions = [action.local_command.fail]
            }}
          }}
        }}"#,
        world.path("invoked").display()
    );
    let sandbox = world.sandbox(&[]);
    let apply = World::apply_of(&world.plan(&sandbox, &world.root(&main), json!({})).ok());
    assert_eq!(
        sandbox.invoke(&apply).failure("apply_failed"),
        sandbox.invoke(&apply).failure("apply_failed")
    );
    assert_eq!(
        std::fs::read_to_string(world.path("invoked")).unwrap(),
        "once\n"
    );
}

#[test]
fn the_lock_of_a_suspended_command_is_freed_only_once_it_is_dead() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let plan = world
        .plan(&sandbox, &world.root(&chain(1, 600_000)), json!({}))
        .ok();
    let apply = world.begin_apply(&plan);
    wait_until(|| world.journal(&plan)["units"]["."]["lock_id"].is_string());
    apply.signal(nix::sys::signal::Signal::SIGSTOP);
    world.expire_lease(&plan);
    let unlock =
        json!({"command": "unlock", "run_id": plan["run_id"], "lock_id": world.lock()["ID"]});
    for machine in [&sandbox, &world.separate_sandbox()] {
        assert_has(
            machine.invoke(&unlock).failure("unlock_refused"),
            &["may only be suspended"],
        );
    }
    drop(apply);
    assert_eq!(
        (text(&sandbox.invoke(&unlock).ok()["status"]), world.lock()),
        ("unlocked", Value::Null)
    );
}

#[test]
fn keys_that_need_escapes_do_not_make_a_plain_failure_look_like_a_loss() {
    let main = r#"resource "terraform_data" "good" { for_each = toset(["$${a}", "%%{b}", "\"\t\\é\u00a0\u0007"]) }
    module "m" {
      source = "./m"
      for_each = toset(["$${c}"])
    }
    resource "terraform_data" "bad" {
      depends_on = [terraform_data.good, module.m]
      provisioner "local-exec" { command = "exit 3" }
    }"#;
    for engine in ["terraform", "tofu"] {
        let world = World::new();
        let (sandbox, files) = (
            world.sandbox(&[]),
            world
                .root(main)
                .with("m/main.tf", "resource \"terraform_data\" \"a\" {}"),
        );
        let apply = World::apply_of(&world.plan(&sandbox, &files, json!({"engine": engine})).ok());
        assert!(
            !sandbox
                .invoke(&apply)
                .failure("apply_failed")
                .contains("import")
        );
    }
}

#[test]
fn a_failure_of_the_backend_alone_is_tried_again_and_one_of_the_configuration_is_final() {
    let world = World::new();
    let (sandbox, mut faults) = (world.sandbox(&[]), vec![Fault::LoseReply; 2]);
    world.inject(move |call| faults.pop_if(|_| call.is("DELETE", ".tflock")));
    world.deploy(&sandbox, &world.root(&chain(1, 0)), json!({}));
    assert_has(
        sandbox.log(),
        &["trying again in 1 s", "releasing the state lock"],
    );

    let check = "output \"o\" {\n value = 1\n precondition {\n condition = restapi_object.t1.id == \"\"\n error_message = \"no\"\n }\n}";
    let apply = World::apply_of(
        &world
            .plan(&sandbox, &world.root(&(chain(2, 0) + check)), json!({}))
            .ok(),
    );
    assert_has(
        sandbox.invoke(&apply).failure("apply_failed"),
        &["Finished: restapi_object.t1", "not started twice"],
    );
    assert_eq!(world.history(), created(2));
}
