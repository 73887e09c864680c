//! A plan or a drift check that takes several invocations keeps what it has planned.

use super::*;
use crate::support::cloud::Fault;

const NAMES: [&str; 3] = ["a", "b", "c"];

/// Each unit notes that it is planned, and then waits for as long as there is a file `hold-NAME`.
fn roots(world: &World, word: &str) -> Files {
    NAMES.iter().fold(Files::default(), |files, name| {
        let [log, hold] = ["planned".into(), format!("hold-{name}")].map(|file| world.path(&file).display().to_string());
        let script = format!("printf {name} >> {log}; while test -e {hold}; do sleep 0.1; done; echo {{}}");
        let main = format!(
            "data \"external\" \"e\" {{ program = [\"sh\", \"-c\", \"{script}\"] }}\nresource \"terraform_data\" \"a\" {{ input = \"{word}\" }}"
        );
        files.with_folder(name, world.named_root(name, &main))
    })
}

/// Returns the units that were begun since the last look.
fn take_planned(world: &World) -> String {
    let planned = std::fs::read_to_string(world.path("planned")).unwrap();
    std::fs::remove_file(world.path("planned")).unwrap();
    planned
}

fn one_at_a_time(world: &World) -> Sandbox {
    world.cold_sandbox(&[("TFRELAY_PARALLEL_UNITS", "1")])
}

/// Time runs out while `name` is planned.
fn invoke_until_unit(world: &World, event: &Value, name: &str) -> Ending {
    let hold = world.path(&format!("hold-{name}"));
    std::fs::write(&hold, "").unwrap();
    let has_begun = || {
        std::fs::read_to_string(world.path("planned")).is_ok_and(|planned| planned.contains(name))
    };
    let ending = one_at_a_time(world).invoke_stopping(event, has_begun);
    std::fs::remove_file(hold).unwrap();
    ending
}

#[test]
fn a_pipelines_retry_goes_on_after_a_timeout_and_after_a_bundle_that_was_not_stored() {
    let world = World::new();
    let source = world.artifact(roots(&world, "one").zip());
    let action = world.lambda_action(&json!({"command": "plan", "units": "*"}), &source);
    let mut begun = Vec::new();
    let timed_out = world.follow(action.clone(), |event| {
        invoke_until_unit(&world, event, "b").ok();
        begun.push(take_planned(&world));
    });
    timed_out.failure("timed_out");
    assert_eq!(begun, ["ab", "b"]);

    let retry = || {
        world.follow(action.clone(), |event| {
            drop(one_at_a_time(&world).invoke(event).ok())
        })
    };
    world.inject(|call| {
        call.is("PUT", "/private/bundles/")
            .then_some(Fault::Status(503, "SlowDown"))
    });
    retry().failure("aws_error");
    assert_eq!(take_planned(&world), "bc");

    world.heal();
    let planned = retry();
    assert_eq!(
        (
            text(&planned.variables()["add"]),
            world.path("planned").exists()
        ),
        ("3", false)
    );
    assert_eq!(
        world.aws.list(&world.store, "private/jobs/progress/"),
        [""; 0]
    );
    let applied = world.action(&world.cold_sandbox(&[]), json!("apply"), &planned.output);
    assert_eq!(applied.variables()["status"], "applied");
}

#[test]
fn a_drift_check_goes_on_after_a_release_and_checks_the_rest_against_it() {
    let world = World::new();
    let release = |word| {
        world.deploy(
            &world.cold_sandbox(&[]),
            &roots(&world, word),
            json!({"stack": "s", "units": "*"}),
        );
        take_planned(&world);
    };
    release("one");
    // The release mends b, which the check has found drifted by then.
    let key = format!("{}/b.tfstate", world.states);
    world
        .aws
        .put(&key, world.aws.read(&key).replace("\"one\"", "\"by hand\""));
    let check = json!({"command": "drift", "stack": "s"});
    assert_eq!(
        invoke_until_unit(&world, &check, "c").ok()["status"],
        "in_progress"
    );

    release("two");
    assert_eq!(one_at_a_time(&world).invoke(&check).ok()["status"], "clean");
    assert_eq!(take_planned(&world), "bc");
}
