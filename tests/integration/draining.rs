//! Applies that outlive an invocation. The test says when time runs short.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::{
    jobs::schedule_event,
    support::{
        cloud::{Call, Fault},
        guards::{fail, succeed},
        http::{Server, json_of, respond_json},
        *,
    },
    terragrunt::{assert_readers_have_the_real_id, attribute, tree},
};

/// Time runs short once the invocation has begun to create one more thing.
fn invoke_for_one_thing(world: &World, sandbox: &Sandbox, event: &Value) -> Ending {
    let before = world.history().len();
    sandbox.invoke_draining(event, || world.history().len() > before)
}

fn outlasts_three_invocations(engine: &str, configuration: Value) {
    let world = World::new();
    let files = world
        .root(&chain(6, 1000))
        .with(LOCK_FILE, lock_file(&["restapi"], engine));
    let plan = world.action(
        &world.sandbox(&[]),
        json!({"command": "plan", "engine": engine}),
        &world.artifact(files.zip()),
    );
    let is_custom = configuration.get("Command").is_some();
    let deliver = |event: &Value| {
        let event = if is_custom {
            schedule_event()
        } else {
            event.clone()
        };
        invoke_for_one_thing(&world, &world.cold_sandbox(&[]), &event).ok();
    };
    let apply = world.follow(world.job_data(configuration, &plan.output), deliver);
    assert_eq!(
        [&apply.variables()["status"], &apply.variables()["add"]],
        ["applied", "6"]
    );
    assert!(apply.jobs > 3);
    assert_eq!(world.history(), created(6));
    let instances = World::instances(&world.state("main.tfstate"));
    assert!(
        instances.len() == 6
            && instances
                .iter()
                .all(|(_, instance)| instance["status"].is_null()),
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
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    // A drain kills a provisioner, which leaves its resource tainted.
    let main = format!(
        "resource \"terraform_data\" \"slow\" {{\n provisioner \"local-exec\" {{ command = \"test -e {0} || {{ touch {0}; sleep 600; }}\" }}\n}}",
        world.path("once").display()
    );
    let apply = World::apply_of(&world.plan(&sandbox, &world.root(&main), json!({})).ok());
    assert_eq!(
        sandbox
            .invoke_draining(&apply, || world.path("once").exists())
            .ok()["status"],
        "in_progress"
    );
    assert_eq!(
        sandbox
            .invoke(&json!({"command": "status", "run_id": apply["run_id"]}))
            .ok()["status"],
        "in_progress"
    );

    let stopped = sandbox.invoke(&apply).ok();
    assert_eq!(
        (text(&stopped["status"]), &stopped["has_destroys"]),
        ("needs_approval", &json!(true))
    );
    assert_has(
        text(&stopped["summary"]),
        &["terraform_data.slow", "tainted"],
    );
    assert_has(world.report(&stopped, "report.html"), &["it is tainted"]);
    assert_eq!(sandbox.invoke(&apply).ok(), stopped);
    assert_eq!(
        sandbox.invoke(&World::apply_of(&stopped)).ok()["status"],
        "applied"
    );
}

#[test]
fn a_continuation_without_progress_fails() {
    let world = World::new();
    let apply = World::apply_of(
        &world
            .plan(&world.sandbox(&[]), &world.root(&chain(1, 0)), json!({}))
            .ok(),
    );
    let reads_state = |call: &Call| {
        call.from_terraform && call.is("GET", "main.tfstate") || call.is("HEAD", "main.tfstate")
    };
    world.inject(move |call| reads_state(call).then_some(Fault::Hang(Duration::from_secs(2))));
    let sandbox = world.sandbox(&[]);
    let invoke = || {
        world.take_calls();
        sandbox.invoke_draining(&apply, || world.take_calls().iter().any(reads_state))
    };
    let is_final = |ending: &Ending| !matches!(ending, Ending::Returned(_));
    std::iter::repeat_with(invoke)
        .take(10)
        .find(is_final)
        .unwrap()
        .failure("no_progress");
    assert!(world.history().is_empty());
}

#[test]
fn a_trees_plan_and_apply_continue_unit_by_unit() {
    let world = World::new();
    let log = world.path("begun");
    let hook = format!(
        "before_hook \"note\" {{\n commands = [\"plan\", \"apply\"]\n execute = [\"sh\", \"-c\", \"echo $PWD >> {}; sleep 1\"]\n}}",
        log.display()
    );
    let source = "source = \"${get_repo_root()}/module\"";
    let files = tree(&world, "").replacing("envs/root.hcl", source, &format!("{source}\n{hook}"));
    let units_begun = || BTreeSet::from_iter(std::fs::read_to_string(&log).unwrap().lines()).len();
    let run = |request: Value, input: &str| {
        world.follow(world.lambda_action(&request, input), |event| {
            std::fs::write(&log, "").unwrap();
            world
                .cold_sandbox(&[("TFRELAY_PARALLEL_UNITS", "1")])
                .invoke_draining(event, || units_begun() > 1)
                .ok();
        })
    };
    let plan = run(
        json!({"command": "plan", "dir": "envs"}),
        &world.artifact(files.zip()),
    );
    let apply = run(json!("apply"), &plan.output);
    assert_eq!(
        (
            text(&apply.variables()["status"]),
            plan.jobs > 1,
            apply.jobs > 1
        ),
        ("applied", true, true)
    );
    assert_readers_have_the_real_id(&world);
    assert_eq!(
        serde_json::from_str::<Value>(&world.output_of(&apply).text("outputs.json")).unwrap()["envs/b"]
            ["id"],
        attribute(&world, "b", "id")
    );
}

#[test]
fn a_deployed_function_is_invoked_once_per_step_and_followed() {
    let world = World::new();
    world.root(&chain(3, 1000)).write_to(&world.path("project"));
    let (sandbox, bucket) = (Arc::new(world.sandbox(&[])), world.store.clone());
    let (function, refusals) = (
        sandbox.clone(),
        Arc::new(std::sync::atomic::AtomicU32::new(0)),
    );
    let refused = refusals.clone();
    let cloud = world.cloud.clone();
    let invoke = move |event: &Value| {
        let made = || cloud.things.ledger().history.len();
        let before = made();
        function.invoke_draining(event, || made() > before)
    };
    let lambda = Server::start(move |request| {
        match request.uri().path().split('/').collect::<Vec<_>>()[3..] {
            [_, "configuration"] => respond_json(
                200,
                &json!({"Environment": {"Variables": {"TFRELAY_BUCKET": bucket}}}),
            ),
            ["flaky", _] => respond_json(
                500,
                &json!({"n": refused.fetch_add(1, std::sync::atomic::Ordering::SeqCst)}),
            ),
            ["idle", _] if refused.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 1 => {
                respond_json(409, &json!({"__type": "CodeArtifactUserPendingException"}))
            }
            _ => match invoke(&json_of(request.body())) {
                Ending::Failed(code, message) => {
                    let body = json!({"errorType": code, "errorMessage": message}).to_string();
                    hyper::Response::builder()
                        .header("x-amz-function-error", "Unhandled")
                        .body(body.into())
                        .unwrap()
                }
                ending => respond_json(200, &ending.ok()),
            },
        }
    });
    let remote = |name: &str, args: &[&str]| {
        let mut command = world.cli("project", args);
        command
            .env("AWS_ENDPOINT_URL_LAMBDA", lambda.url())
            .args(["--function", name, "--json"]);
        command
    };
    fail(&mut remote("flaky", &["plan"]));
    assert_eq!(refusals.load(std::sync::atomic::Ordering::SeqCst), 1);
    assert_has(
        fail(&mut remote("idle", &["plan", "--var", "none=1"])),
        &["is not active", "error[unknown_variable]"],
    );
    let plan: Value = serde_json::from_str(&succeed(&mut remote("f", &["plan"]))).unwrap();
    assert_has(
        succeed(&mut remote(
            "f",
            &[
                "apply",
                text(&plan["run_id"]),
                "--digest",
                text(&plan["digest"]),
            ],
        )),
        &["\"applied\""],
    );
    assert_has(sandbox.log(), &["Paused"]);
    assert_eq!(world.history().len(), 3);
    let folders = world
        .aws
        .list(&world.store, "")
        .into_iter()
        .filter(|key| key.ends_with(".zip"));
    assert_eq!(
        Vec::from_iter(folders.filter(|key| !key.contains("/private/"))),
        [""; 0]
    );
}
