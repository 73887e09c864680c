//! One root's plan goes on in the next invocation, or in CodeBuild.

use super::*;
use crate::{codebuild::set_up_codebuild, support::guards::binary};

const PROJECTS: [(&str, &str); 2] = [
    ("TFRELAY_CODEBUILD_PLAN_PROJECT", "plans"),
    ("TFRELAY_CODEBUILD_PROJECT", "applies"),
];

/// The things `a`, `b` and `c`, each read after the last. Before `b` and `c`, the plan waits while a file `hold-NAME` exists.
fn deployed(world: &World) -> Files {
    let mut main = thing("a", 0, None);
    for (before, name) in [("a", "b"), ("b", "c")] {
        let [hold, held] = ["hold", "held"].map(|it| world.path(&format!("{it}-{name}")));
        let script = format!(
            "while test -e {}; do touch {}; sleep 0.1; done; echo {{}}",
            hold.display(),
            held.display()
        );
        main += &format!(
            "data \"external\" \"{name}\" {{\n program = [\"sh\", \"-c\", \"{script}\"]\n depends_on = [restapi_object.{before}]\n}}\n"
        );
        main += &thing(name, 0, None).replace(
            "depends_on = []",
            &format!("depends_on = [data.external.{name}]"),
        );
    }
    world.deploy(
        &world.sandbox(&[]),
        &world.root(&main),
        json!({"stack": "s"}),
    );
    world.cloud.things.take_reads();
    world.root(&format!("{main}resource \"terraform_data\" \"new\" {{}}"))
}

/// Time runs out in a new sandbox, before `name` is read.
fn invoke_until(world: &World, settings: &[(&str, &str)], event: &Value, name: &str) -> Ending {
    let [hold, held] = ["hold", "held"].map(|it| world.path(&format!("{it}-{name}")));
    let _ = std::fs::remove_file(&held);
    std::fs::write(&hold, "").unwrap();
    let sandbox = world.cold_sandbox(settings);
    let ending = sandbox.invoke_stopping(event, || held.exists());
    std::fs::remove_file(hold).unwrap();
    ending
}

fn kept(world: &World) -> Vec<String> {
    let keys = world.aws.list(&world.store, "private/").into_iter();
    keys.filter(|key| key.contains("/reads/")).collect()
}

#[test]
fn a_refresh_goes_on_over_three_invocations_and_reads_each_resource_once() {
    let world = World::new();
    let files = deployed(&world);
    let request = json!({"command": "plan", "source": world.source(&files)});
    for name in ["b", "c"] {
        assert_eq!(
            invoke_until(&world, &[], &request, name).ok()["status"],
            "in_progress"
        );
        assert_eq!(kept(&world).len(), 1);
    }
    let sandbox = world.cold_sandbox(&[]);
    let plan = sandbox.invoke(&request).ok();
    assert_eq!(world.cloud.things.take_reads(), ["a", "b", "c"]);
    assert_has(
        world.report(&plan, "report.html"),
        &["Its oldest read was made at 20"],
    );
    assert_eq!(kept(&world), [""; 0]);

    let plain = sandbox.invoke(&request).ok();
    assert_eq!(findings(&world, &plan), findings(&world, &plain));
    assert!(!world.warning_codes(&plain).contains(&"long_plan".into()));
    assert_eq!(
        sandbox.invoke(&World::apply_of(&plan)).ok()["status"],
        "applied"
    );
}

#[test]
fn kept_reads_serve_no_other_run_and_no_other_state() {
    let world = World::new();
    let files = deployed(&world);
    let (source, sandbox) = (world.source(&files), || world.cold_sandbox(&[]));
    let [plan, preview] = ["plan", "preview"].map(|it| json!({"command": it, "source": source}));
    let pause = |request| {
        assert_eq!(
            invoke_until(&world, &[], request, "c").ok()["status"],
            "in_progress"
        );
        world.cloud.things.take_reads();
    };
    let reads_all = |request: &Value| {
        sandbox().invoke(request).ok();
        assert_eq!(
            world.cloud.things.take_reads(),
            ["a", "b", "c"],
            "{request}"
        );
    };
    pause(&preview);
    assert_has(&kept(&world)[0], &["/private/previews/reads/"]);
    reads_all(&plan);

    pause(&plan);
    reads_all(&json!({"command": "plan", "source": world.source(&files.with("more.tf", ""))}));
    let mut state = world.state("main.tfstate");
    state["serial"] = json!(99);
    world
        .aws
        .put(&format!("{}/main.tfstate", world.states), state.to_string());
    reads_all(&plan);
}

#[test]
fn a_pipelines_plan_that_gets_no_further_is_planned_and_applied_in_codebuild() {
    let world = World::new();
    let source = world.artifact(deployed(&world).zip());
    let action = world.lambda_action(&json!("plan"), &source);
    let stuck = world.follow(action.clone(), |event| {
        drop(invoke_until(&world, &[], event, "c").ok())
    });
    assert_eq!(
        (stuck.failure("timed_out").is_empty(), stuck.jobs),
        (false, 2)
    );
    world.cloud.things.take_reads();

    set_up_codebuild(&world, "resume-plan");
    let (mut jobs, watching) = (0, world.sandbox(&PROJECTS));
    // The build starts before the function has answered, and then waits until `c` is let go.
    let plan = world.follow(action, |event| {
        jobs += 1;
        match jobs {
            1 | 2 => invoke_until(&world, &PROJECTS, event, "c").ok(),
            _ => watching.invoke(event).ok(),
        };
    });
    assert_eq!(world.cloud.things.take_reads(), ["a", "b", "c"]);
    let report = world.report(plan.variables(), "summary.md");
    assert_has(report, &["planned in CodeBuild", "9f2c1ab"]);
    let by_hand = watching.invoke(&World::apply_of(plan.variables()));
    assert_has(by_hand.failure("not_appliable"), &["planned by a pipeline"]);

    set_up_codebuild(&world, "resume");
    let apply = world.action(&watching, json!("apply"), &plan.output);
    assert_eq!(apply.variables()["status"], "applied");
    let builds = Vec::from_iter(world.cloud.builds.lock().unwrap().keys().cloned());
    let projects = builds.iter().map(|id| id.split(':').next().unwrap());
    assert_eq!(Vec::from_iter(projects), ["applies", "plans"]);
}

#[test]
fn a_scheduled_check_that_runs_out_of_time_is_finished_by_codebuild() {
    let world = World::new();
    deployed(&world);
    set_up_codebuild(&world, "resume-plan");
    let check = json!({"command": "drift", "stack": "s", "scheduled_time": "2027-01-01T00:00:00Z"});
    let answer = invoke_until(&world, &PROJECTS, &check, "b").ok();
    assert_has(text(&answer["summary"]), &["CodeBuild is planning"]);
    let record = || {
        world
            .aws
            .get(&format!("{}/private/drift/s.json", world.store))
    };
    wait_until(|| record().is_some());
    assert_has(String::from_utf8_lossy(&record().unwrap()), &["\"clean\""]);
}

/// The work folder holds the source's zip, and not its files as well.
fn sandbox_with_small_disk(world: &World, settings: &[(&str, &str)]) -> Sandbox {
    std::fs::create_dir_all(world.path("work")).unwrap();
    let mut command = world.function("unshare".as_ref(), settings);
    let script = r#"mount -t tmpfs -o size=4m,mode=700 none "$TFRELAY_WORK_DIR" && exec "$0""#;
    command.args(["--map-root-user", "--mount", "sh", "-c", script]);
    command.arg(binary());
    world.start(command)
}

#[test]
fn a_source_that_fills_the_disk_is_planned_in_codebuild_and_a_builds_failure_is_the_plans() {
    let world = World::new();
    let filling = vec![0; 3 << 20];
    let request = |main: &str| {
        let files = world.root(main).with("filling", &filling);
        json!({"command": "plan", "source": world.source(&files)})
    };
    let good = request("resource \"terraform_data\" \"a\" {}");
    sandbox_with_small_disk(&world, &[])
        .invoke(&good)
        .failure("disk_full");
    let sandbox = sandbox_with_small_disk(&world, &PROJECTS);
    assert_has(
        sandbox.invoke(&good).failure("disk_full"),
        &["CodeBuild could not take over"],
    );

    set_up_codebuild(&world, "resume-plan");
    assert_eq!(sandbox.finish(&good).ok()["add"], 1);
    let bad = request("output \"a\" { value = var.missing }");
    assert_has(
        sandbox.finish(&bad).failure("plan_failed"),
        &["undeclared input variable"],
    );

    let slow = request("data \"external\" \"e\" { program = [\"sleep\", \"60\"] }");
    assert_eq!(sandbox.invoke(&slow).ok()["status"], "in_progress");
    for build in world.cloud.builds.lock().unwrap().values_mut() {
        build.kill().unwrap();
    }
    assert_has(
        sandbox.finish(&slow).failure("codebuild_failed"),
        &["ended as FAILED"],
    );
}
