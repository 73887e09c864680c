//! Watching an apply, and cancelling it. Each holds a change in flight until the apply has seen the cancel.

use crate::{
    codebuild::set_up_codebuild,
    support::{guards::binary, *},
};

fn cancel_of(plan: &Value) -> Value {
    json!({"command": "cancel", "run_id": plan["run_id"], "caller": "arn:aws:iam::1:user/on-call"})
}

fn stored_log(sandbox: &Sandbox, plan: &Value) -> String {
    sandbox
        .invoke(&json!({"command": "logs", "run_id": plan["run_id"]}))
        .ok()["log"]
        .to_string()
}

/// `t0` is in flight when this is called. Returns the answers of the cancel and of the apply's repeat.
fn cancel_in_flight(world: &World, plan: &Value, apply: &Value) -> (Value, String) {
    let (canceller, observer) = (world.separate_sandbox(), world.separate_sandbox());
    let cancelled = std::thread::scope(|scope| {
        let cancelling = scope.spawn(|| canceller.invoke(&cancel_of(plan)));
        wait_until(|| {
            stored_log(&observer, plan).contains("draining: arn:aws:iam::1:user/on-call cancelled")
        });
        world.cloud.things.hold(false);
        cancelling.join().unwrap().ok()
    });
    assert_eq!(
        (world.history(), world.names_in_state(), world.lock()),
        (created(1), vec!["t0".to_owned()], Value::Null)
    );
    assert_eq!(
        (text(&cancelled["status"]), &cancelled["add"]),
        ("cancelled", &json!(1))
    );
    (cancelled, observer.finish(apply).failure("cancelled"))
}

#[test]
fn an_apply_in_a_function_is_watched_and_cancelled_and_stays_so() {
    let world = World::new();
    world.aws.set_parameter("/token", "a-secret-token");
    let (sandbox, observer) = (world.sandbox(&[]), world.separate_sandbox());
    let main = chain(3, 0).replace("\"t2\" {", "\"t2\" {\n for_each = toset([var.token])")
        + "variable \"token\" {}";
    let request = json!({"stack": "s", "secrets": {"TF_VAR_token": "ssm:/token"}});
    let plan = world.plan(&sandbox, &world.root(&main), request).ok();
    let (apply, run_id) = (World::apply_of(&plan), text(&plan["run_id"]));
    assert_has(
        observer.invoke(&cancel_of(&plan)).failure("not_running"),
        &["has begun"],
    );
    for command in ["cancel", "logs"] {
        observer
            .invoke(&json!({"command": command, "run_id": "unknown"}))
            .failure("run_not_found");
    }

    world.cloud.things.hold(true);
    let followed = std::thread::scope(|scope| {
        let applying = scope.spawn(|| sandbox.invoke(&apply));
        wait_until(|| !world.history().is_empty());
        let follower = world.spawn(
            world
                .function(&binary(), &[])
                .args(["logs", run_id, "--follow"]),
        );
        let status = || {
            observer
                .invoke(&json!({"command": "status", "stack": "s"}))
                .ok()
        };
        wait_until(|| text(&status()["summary"]).contains("restapi_object.t0"));
        assert_has(text(&status()["summary"]), &["0 of 3 steps"]);
        wait_until(|| follower.log().contains("restapi_object.t0: create started"));

        let (cancelled, repeated) = cancel_in_flight(&world, &plan, &apply);
        assert_has(
            cancelled["details"].to_string(),
            &[
                "Finished: restapi_object.t0",
                "Never started: restapi_object.t1",
            ],
        );
        assert_eq!(applying.join().unwrap().failure("cancelled"), repeated);
        follower.finish() + &cancelled.to_string() + &repeated
    });
    assert_has(
        &followed,
        &[
            "3 to add",
            "restapi_object.t0: create finished",
            "error[cancelled]",
        ],
    );
    assert!(!followed.contains("a-secret-token"));

    assert_has(
        observer.invoke(&cancel_of(&plan)).failure("not_running"),
        &["ended already, as cancelled"],
    );
    let history = observer.invoke(&json!({"command": "history"})).ok();
    assert_eq!(history["runs"][0]["status"], "cancelled");
    assert_eq!(world.history(), created(1));
}

#[test]
fn an_apply_in_codebuild_is_followed_and_cancelled() {
    let world = World::new();
    set_up_codebuild(&world, "resume");
    let sandbox = world.sandbox(&[("TFRELAY_CODEBUILD_PROJECT", "project")]);
    let plan = world
        .plan(&sandbox, &world.root(&chain(2, 0)), json!({}))
        .ok();
    let mut apply = World::apply_of(&plan);
    apply["runner"] = json!("codebuild");
    world.cloud.things.hold(true);
    assert_eq!(sandbox.invoke(&apply).ok()["status"], "in_progress");
    wait_until(|| stored_log(&sandbox, &plan).contains("restapi_object.t0: create started"));
    cancel_in_flight(&world, &plan, &apply);
}

#[test]
fn a_paused_apply_is_ended_by_the_cancel_itself() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let plan = world
        .plan(
            &sandbox,
            &world.root(&chain(2, 1500)),
            json!({"stack": "s"}),
        )
        .ok();
    world.pause_apply(&plan);
    let cancelled = sandbox
        .invoke(&json!({"command": "cancel", "stack": "s"}))
        .ok();
    assert_has(text(&cancelled["summary"]), &["Cancelled", "1 of 2 steps"]);
    sandbox.invoke(&World::apply_of(&plan)).failure("cancelled");
    assert_eq!(world.history(), created(1));
}

#[test]
fn a_terminal_shows_what_is_in_flight() {
    let world = World::new();
    let plan = world
        .plan(&world.sandbox(&[]), &world.root(&chain(2, 0)), json!({}))
        .ok();
    let mut terminal = world.function(&guards::tool("venv/bin/python"), &[("TERM", "xterm")]);
    terminal
        .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
        .arg(binary());
    terminal.args([
        "apply",
        text(&plan["run_id"]),
        "--digest",
        text(&plan["digest"]),
    ]);
    world.cloud.things.hold(true);
    let applying = world.spawn(terminal.stdin(std::process::Stdio::null()));
    wait_until(|| {
        applying.log().contains("0 of 2 steps done")
            && applying.log().contains("  restapi_object.t0")
    });
    world.cloud.things.hold(false);
    assert_has(applying.finish(), &["Applied"]);
}
