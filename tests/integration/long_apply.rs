//! Deadlines, kills, locks, rescue and CodeBuild.

use std::time::Duration;

use crate::{
    pipeline::schedule_event,
    support::{cloud::Fault, guards::binary, *},
};

fn created(count: usize) -> Vec<String> {
    (0..count).map(|at| format!("create t{at}")).collect()
}

fn finish(sandbox: &Sandbox, apply: &Value) -> Ending {
    let is_final = |ending: &Ending| !matches!(ending, Ending::Returned(result) if result["status"] == "in_progress");
    std::iter::repeat_with(|| sandbox.invoke(apply)).take(60).find(is_final).unwrap()
}

fn outlasts_three_invocations(engine: &str, configuration: Value) {
    let world = World::timed();
    let files = world.root(&chain(24, 1500)).with(LOCK_FILE, lock_file(&["restapi"], engine));
    let plan =
        world.action(&world.sandbox(&[]), json!({"command": "plan", "engine": engine}), &world.artifact(files.zip()));
    let is_custom = configuration.get("Command").is_some();
    let deliver = |event: &Value| {
        drop(
            world
                .cold_sandbox(&[])
                .with_timeout(12.0)
                .invoke(&if is_custom { schedule_event() } else { event.clone() })
                .ok(),
        )
    };
    let apply = world.follow(world.job_data(configuration, &plan.output), deliver);
    assert_eq!([&apply.variables()["status"], &apply.variables()["add"]], ["applied", "24"]);
    assert!(apply.jobs > 3);
    assert_eq!(world.history(), created(24));
    let instances = World::instances(&world.state("main.tfstate"));
    assert!(
        instances.len() == 24 && instances.iter().all(|(_, instance)| instance["status"].is_null()),
        "nothing is tainted"
    );
    assert_eq!(world.lock(), Value::Null);
}

#[test]
fn a_long_apply_continues_on_terraform_through_the_lambda_action() {
    outlasts_three_invocations("terraform", json!({"UserParameters": "apply"}));
}

#[test]
fn a_long_apply_continues_on_tofu_through_the_custom_action() {
    outlasts_three_invocations("tofu", json!({"Command": "apply"}));
}

#[test]
fn a_remainder_outside_the_approval_stops_with_a_new_plan() {
    let world = World::timed();
    let sandbox = world.sandbox(&[]);
    // A drain kills a provisioner, which leaves its resource tainted.
    let main = format!(
        "resource \"terraform_data\" \"slow\" {{\n provisioner \"local-exec\" {{ command = \"test -e {0} || {{ touch {0}; sleep 600; }}\" }}\n}}",
        world.path("once").display()
    );
    let apply = World::apply_of(&world.plan(&sandbox, &world.root(&main), json!({})).ok());
    assert_eq!(world.sandbox(&[]).with_timeout(9.0).invoke(&apply).ok()["status"], "in_progress");
    assert_eq!(sandbox.invoke(&json!({"command": "status", "run_id": apply["run_id"]})).ok()["status"], "in_progress");

    let stopped = sandbox.invoke(&apply).ok();
    assert_eq!((text(&stopped["status"]), &stopped["has_destroys"]), ("needs_approval", &json!(true)));
    assert_has(text(&stopped["summary"]), &["terraform_data.slow", "tainted"]);
    assert_has(world.report(&stopped, "report.html"), &["it is tainted"]);
    assert_eq!(sandbox.invoke(&apply).ok(), stopped);
    assert_eq!(sandbox.invoke(&World::apply_of(&stopped)).ok()["status"], "applied");
}

#[test]
fn a_continuation_without_progress_fails() {
    let world = World::timed();
    let apply = World::apply_of(&world.plan(&world.sandbox(&[]), &world.root(&chain(1, 0)), json!({})).ok());
    world.inject(|call| {
        (call.from_terraform && call.is("GET", "main.tfstate") || call.is("HEAD", "main.tfstate"))
            .then_some(Fault::Hang(Duration::from_secs(20)))
    });
    finish(&world.sandbox(&[]).with_timeout(6.0), &apply).failure("no_progress");
    assert!(world.history().is_empty());
}

#[test]
fn an_operation_that_outlasts_the_reserve_is_cancelled_and_named() {
    let world = World::timed();
    let apply = World::apply_of(
        &world.plan(&world.sandbox(&[]), &world.root(&thing("database", 60_000, None)), json!({})).ok(),
    );
    let message = world.sandbox(&[]).with_timeout(18.0).invoke(&apply).failure("interrupted");
    assert_has(message, &["In flight: restapi_object.database (create)"]);
    assert_eq!((world.history().len(), world.lock()), (1, Value::Null));
}

#[test]
fn after_a_kill_a_repeat_waits_then_names_what_is_left_and_frees_the_lock() {
    let world = World::timed();
    let sandbox = world.sandbox(&[]);
    let main = chain(1, 0) + &thing("flying", 60_000, Some("t0")) + &thing("never", 0, Some("flying"));
    let plan =
        world.action(&sandbox, json!({"command": "plan", "stack": "s"}), &world.artifact(world.root(&main).zip()));
    let data = world.lambda_action(&json!("apply"), &plan.output);
    let (doomed, event) = (world.sandbox(&[]).with_timeout(16.0), world.open_job(&data));
    let journal = format!("{}/private/journal/{}.json", world.store, text(&plan.variables()["run_id"]));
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
        &["Finished: restapi_object.t0", "In flight: restapi_object.flying", text(&lock_id)],
    );
    sandbox.invoke(&json!({"command": "unlock", "stack": "s", "lock_id": lock_id})).failure("unlock_refused");
    assert_eq!(sandbox.invoke(&json!({"command": "drift", "stack": "s"})).ok()["status"], "skipped");

    let retried = world.follow(data, |event| drop(sandbox.invoke(event).ok()));
    let expected = [
        "In flight: restapi_object.flying",
        "The state lacks: restapi_object.t0",
        "if at all: restapi_object.never",
        "import {\n  to = restapi_object.t0\n  id = \"id0\"\n}",
    ];
    assert_has(retried.failure("interrupted"), &expected);
    assert_eq!((world.history(), world.lock()), (vec!["create t0".into(), "create flying".into()], Value::Null));
    sandbox.invoke(&json!({"command": "status", "stack": "s"})).failure("interrupted");
    assert_eq!(
        world.warning_codes(&sandbox.invoke(&json!({"command": "drift", "stack": "s"})).ok()),
        ["partial_apply"]
    );
}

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

fn is_state_write(call: &cloud::Call) -> bool {
    call.operation == "PUT" && call.path.ends_with("/main.tfstate")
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
    world.inject(|call| is_state_write(call).then_some(Fault::Status(403, "AccessDenied")));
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
        (is_state_write(call) && !rescued).then_some(Fault::Status(403, "AccessDenied"))
    });
    world.deploy(&world.sandbox(&[]), &world.root(&chain(2, 200)), json!({}));
    assert_eq!((world.history(), world.names_in_state().len(), world.lock()), (created(2), 2, Value::Null));
}

#[test]
fn when_s3_hangs_terraform_is_killed_and_what_it_made_is_named() {
    let world = World::timed();
    let apply = World::apply_of(&world.plan(&world.sandbox(&[]), &world.root(&chain(1, 200)), json!({})).ok());
    world.inject(|call| is_state_write(call).then_some(Fault::Hang(Duration::from_secs(40))));
    assert_has(
        world.sandbox(&[]).with_timeout(25.0).invoke(&apply).failure("interrupted"),
        &["restapi_object.t0", "id = \"id0\""],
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
    assert_has(&message, &["terraform_data.bad", "exit status 3", "Finished: random_password.p"]);
    assert_eq!(sandbox.invoke(&apply).failure("apply_failed"), message);
    let password = World::instances(&world.state("main.tfstate"))[0].1["attributes"]["result"].clone();
    assert!(!(message + &sandbox.log() + &world.report(&apply, "apply.txt")).contains(text(&password)));
}

/// Has the stand-in's CodeBuild project run the command of the buildspec in `infra/`.
pub fn set_up_codebuild(world: &World) {
    let buildspec = std::fs::read_to_string(guards::repository().join("infra/runner/buildspec.yml")).unwrap();
    let line = buildspec
        .lines()
        .find_map(|line| line.trim().strip_prefix("- ./bootstrap "))
        .unwrap()
        .replace("\"$TIME_LIMIT\"", "1h");
    let template = world.function(&binary(), &[]);
    let env: Vec<_> = template.get_envs().map(|(name, value)| (name.to_owned(), value.unwrap().to_owned())).collect();
    let endpoint = world.endpoint.clone();
    *world.cloud.project.lock().unwrap() = Some(Box::new(move || {
        let mut command = guards::guarded(binary(), &endpoint);
        command
            .envs(env.clone())
            .args(line.split(' '))
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null());
        command
    }));
}

#[test]
fn codebuild_is_started_once_and_watched_through_continuations() {
    let world = World::new();
    let sandbox = world.sandbox(&[("TFRELAY_CODEBUILD_PROJECT", "project")]);
    let plan = world.action(&sandbox, json!("plan"), &world.artifact(world.root(&chain(2, 1500)).zip()));
    let request = json!({"command": "apply", "runner": "codebuild"});
    world.action(&world.sandbox(&[]), request.clone(), &plan.output).failure("invalid_settings");
    let run_id = text(&plan.variables()["run_id"]);
    assert_has(guards::fail(world.function(&binary(), &[]).args(["resume", "--run-id", run_id])), &["not_appliable"]);

    set_up_codebuild(&world);
    let mut lost = false;
    world.inject(move |call| {
        (call.operation == "StartBuild" && !std::mem::replace(&mut lost, true)).then_some(Fault::LoseReply)
    });
    let apply = world.action(&sandbox, request, &plan.output);
    assert_eq!((text(&apply.variables()["status"]), apply.jobs > 1), ("applied", true));
    assert_eq!((world.cloud.builds.lock().unwrap().len(), world.history()), (1, created(2)));
    assert!(!sandbox.log().contains("create started"), "the function itself applied nothing");
}

#[test]
fn a_build_that_dies_is_reported_as_interrupted() {
    let world = World::new();
    set_up_codebuild(&world);
    let sandbox = world.sandbox(&[("TFRELAY_CODEBUILD_PROJECT", "project")]);
    let mut apply = World::apply_of(&world.plan(&sandbox, &world.root(&chain(1, 60_000)), json!({})).ok());
    apply["runner"] = json!("codebuild");
    assert_eq!(sandbox.invoke(&apply).ok()["status"], "in_progress");
    wait_until(|| !world.history().is_empty());
    world.cloud.builds.lock().unwrap().values_mut().for_each(|build| build.kill().unwrap());
    assert_has(finish(&sandbox, &apply).failure("interrupted"), &["restapi_object.t0"]);
}
