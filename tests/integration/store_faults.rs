//! A store that fails, hangs or is damaged. Every answer stays true.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use crate::support::{cloud::Fault, *};

const ONE: &str = "resource \"terraform_data\" \"a\" { input = \"one\" }";

fn ask(sandbox: &Sandbox, command: &str) -> Ending {
    sandbox.invoke(&json!({"command": command, "stack": "s"}))
}

#[test]
fn applied_is_said_only_once_it_is_on_record() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let apply = World::apply_of(
        &world
            .plan(&sandbox, &world.root(&chain(2, 600)), json!({"stack": "s"}))
            .ok(),
    );
    let mut has_saved = false;
    world.inject(move |call| {
        has_saved |= call.is_state_write();
        (has_saved && call.is_journal_write()).then_some(Fault::Status(500, "InternalError"))
    });
    assert_eq!(sandbox.invoke(&apply).ok()["status"], "in_progress");
    assert_eq!(
        [ask(&sandbox, "status"), ask(&sandbox, "drift")].map(|it| it.ok()["status"].take()),
        ["in_progress", "skipped"]
    );

    world.heal();
    world.expire_lease(&apply);
    assert_eq!(
        [sandbox.invoke(&apply), ask(&sandbox, "status")].map(|it| it.ok()["status"].take()),
        ["applied"; 2]
    );
    let check = ask(&sandbox, "drift").ok();
    assert_eq!(
        (
            text(&check["status"]),
            world.warning_codes(&check),
            world.history()
        ),
        ("clean", vec![], created(2))
    );
}

#[test]
fn drift_and_status_follow_the_journal_when_the_stacks_record_missed_the_end() {
    let world = World::new();
    let (sandbox, mut writes) = (world.sandbox(&[]), 0);
    world.inject(move |call| {
        writes += u32::from(call.is("PUT", "/stack.json"));
        (writes > 1 && call.is("PUT", "/stack.json")).then_some(Fault::Status(403, "AccessDenied"))
    });
    let applied = world.deploy(&sandbox, &world.root(ONE), json!({"stack": "s"}));
    assert_has(
        ask(&sandbox, "status").ok()["details"].to_string(),
        &[", applied"],
    );
    assert_eq!(world.warning_codes(&ask(&sandbox, "drift").ok()), [""; 0]);
    world.heal();
    sandbox.invoke(&World::apply_of(&applied)).ok();
    assert_has(
        world
            .aws
            .read(&format!("{}/private/stacks/s/stack.json", world.store)),
        &["\"applied\""],
    );
}

#[test]
fn a_failed_output_artifact_says_that_the_apply_happened() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let plan = world.action(
        &sandbox,
        json!("plan"),
        &world.artifact(world.root(&chain(1, 0)).zip()),
    );
    world.inject(|call| {
        call.is("PUT", "/pipeline/out/")
            .then_some(Fault::Status(403, "AccessDenied"))
    });
    let failed = world.action(&sandbox, json!("apply"), &plan.output);
    assert_has(
        failed.failure("access_denied"),
        &["the apply has happened", "1 added", "applies nothing again"],
    );
    world.heal();
    assert_eq!(
        world
            .action(&sandbox, json!("apply"), &plan.output)
            .variables()["status"],
        "applied"
    );
    assert_eq!(world.history(), created(1));
}

#[test]
fn terraform_does_not_go_on_unrecorded() {
    let world = World::new();
    let (sandbox, cloud) = (world.sandbox(&[]), world.cloud.clone());
    let apply = World::apply_of(
        &world
            .plan(&sandbox, &world.root(&chain(20, 1000)), json!({}))
            .ok(),
    );
    world.inject(move |call| {
        (call.is_journal_write() && !cloud.things.ledger().history.is_empty())
            .then_some(Fault::Status(403, "AccessDenied"))
    });
    assert_has(
        sandbox.invoke(&apply).failure("access_denied"),
        &["journal cannot be written", "Finished: restapi_object.t0"],
    );
    world.heal();
    assert!(world.history().len() < 20);
    assert_eq!(
        (world.names_in_state().len(), world.lock()),
        (world.history().len(), Value::Null)
    );
}

#[test]
fn a_request_that_hangs_and_a_download_that_breaks_are_tried_again() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let apply = World::apply_of(&world.plan(&sandbox, &world.root(ONE), json!({})).ok());
    let (mut of_bundle, mut of_summary) = (
        vec![Fault::CutShort, Fault::Hang(Duration::from_secs(1000))],
        vec![Fault::CutShort],
    );
    world.inject(move |call| match () {
        () if call.is("GET", "/bundles/") => of_bundle.pop(),
        () if call.is("GET", "summary.json") => of_summary.pop(),
        () => None,
    });
    assert_eq!(sandbox.invoke(&apply).ok()["status"], "applied");
    assert_eq!(
        world
            .take_calls()
            .iter()
            .filter(|call| call.is("GET", "/bundles/"))
            .count(),
        3
    );
}

#[test]
fn of_two_runs_of_a_stack_the_one_that_applies_has_the_record() {
    static IS_OVERTAKEN: AtomicBool = AtomicBool::new(false);
    let world = World::new();
    let [slow, quick] = ["slow", "quick"].map(|name| {
        let sandbox = world.sandbox(&[("TFRELAY_WORK_DIR", world.path(name).to_str().unwrap())]);
        let plan = world
            .plan(
                &sandbox,
                &world.root(&ONE.replace("one", name)),
                json!({"stack": "s"}),
            )
            .ok();
        (sandbox, World::apply_of(&plan))
    });
    let mut held = Some(Fault::Until(&IS_OVERTAKEN));
    world.inject(move |call| held.take_if(|_| call.is("PUT", "/private/stacks/")));
    std::thread::scope(|scope| {
        let overtaken = scope.spawn(|| slow.0.invoke(&slow.1));
        wait_until(|| {
            world
                .cloud
                .calls
                .lock()
                .unwrap()
                .iter()
                .any(|call| call.is("PUT", "/private/stacks/"))
        });
        assert_eq!(quick.0.invoke(&quick.1).ok()["status"], "applied");
        IS_OVERTAKEN.store(true, Ordering::SeqCst);
        assert_has(
            overtaken.join().unwrap().failure("stale_plan"),
            &["Nothing was applied"],
        );
    });
    assert_eq!(ask(&quick.0, "status").ok()["run_id"], quick.1["run_id"]);
    assert_eq!(ask(&quick.0, "drift").ok()["status"], "clean");
}

#[test]
fn a_damaged_document_is_named_and_the_next_apply_or_check_replaces_it() {
    let world = World::new();
    let (sandbox, request) = (world.sandbox(&[]), json!({"stack": "s"}));
    let first = world.deploy(&sandbox, &world.root(ONE), request.clone());
    let damage = |key: &str| {
        world
            .aws
            .put(&format!("{}/{key}", world.store), "{\"format\": 1, \"run")
    };
    let journal = format!("private/journal/{}.json", text(&first["run_id"]));
    damage(&journal);
    for answer in [
        sandbox.invoke(&World::apply_of(&first)),
        ask(&sandbox, "status"),
    ] {
        assert_has(answer.failure("unsupported_format"), &[&journal]);
    }
    let second = world.deploy(
        &sandbox,
        &world.root(&ONE.replace("one", "two")),
        request.clone(),
    );
    assert_eq!(ask(&sandbox, "status").ok()["run_id"], second["run_id"]);
    assert_eq!(
        world.aws.list(&world.store, "private/stacks/s/").len(),
        2,
        "the record, and one bundle"
    );

    [
        "private/stacks/s/stack.json",
        "private/drift/s.json",
        "reports/index.json",
    ]
    .into_iter()
    .for_each(damage);
    for command in ["status", "drift"] {
        assert_has(
            ask(&sandbox, command).failure("unsupported_format"),
            &["stack.json is damaged"],
        );
    }
    let third = world.deploy(&sandbox, &world.root(ONE), request);
    assert_eq!(ask(&sandbox, "status").ok()["run_id"], third["run_id"]);
    assert_eq!(ask(&sandbox, "drift").ok()["status"], "clean");
    assert_has(
        world
            .aws
            .read(&format!("{}/reports/index.html", world.store)),
        &["applied", "clean"],
    );
}

#[test]
fn a_disk_that_blocks_does_not_keep_the_answer_from_its_deadline() {
    let world = World::new();
    std::fs::create_dir_all(world.path("store/reports/run")).unwrap();
    // Opening it blocks until somebody writes, and nobody does.
    nix::unistd::mkfifo(
        &world.path("store/reports/run/summary.json"),
        nix::sys::stat::Mode::S_IRWXU,
    )
    .unwrap();
    let status = world.in_background(
        &[
            "status",
            "--run-id",
            "run",
            "--store",
            "store",
            "--time-limit",
            "1s",
        ],
        |_| {},
    );
    assert_has(status.finish(), &["error[timed_out]"]);
}

#[test]
fn a_damaged_history_is_kept_and_named() {
    let world = World::new();
    let (sandbox, request) = (world.sandbox(&[]), json!({"stack": "s"}));
    let first = world.deploy(&sandbox, &world.root(ONE), request.clone());
    let key = format!("{}/reports/stacks/s/history.json", world.store);
    let whole = world.aws.read(&key);
    world.aws.put(&key, whole[..whole.len() - 2].to_owned());
    world.deploy(&sandbox, &world.root(&ONE.replace("one", "two")), request);

    let [copy] = world
        .aws
        .list(&world.store, "reports/stacks/s/history.json.damaged")
        .try_into()
        .unwrap();
    assert_has(world.aws.read(&copy), &[text(&first["run_id"])]);
    for said in [
        ask(&sandbox, "history").ok().to_string(),
        world.aws.read(&key.replace(".json", ".html")),
    ] {
        assert_has(
            said,
            &[
                "earlier history was damaged",
                copy.rsplit('/').next().unwrap(),
            ],
        );
    }
}
