//! What a release stored, every later one opens. `tests/released/` has a store from each.

mod documents;
mod record;

use std::path::Path;

use crate::{
    codebuild::set_up_codebuild,
    support::{guards::repository, *},
    terragrunt::assert_readers_have_the_real_id,
};

/// A recorded plan must still apply long after.
const LIFETIME: (&str, &str) = ("TFRELAY_PLAN_LIFETIME", "876000h");

/// A saved plan names its state's bucket, so each release has a bucket of its own.
fn world_of(release: &str, account: Option<u64>) -> World {
    let mut world = account.map_or_else(World::new, World::in_account);
    world.states = format!("states-of-{}", release.replace('.', "-"));
    world.aws.put(&world.states, "");
    world
}

fn for_each_release(open: fn(&str, &Path)) {
    let folders: Vec<_> = std::fs::read_dir(repository().join("tests/released"))
        .unwrap()
        .flatten()
        .collect();
    assert!(!folders.is_empty());
    folders
        .iter()
        .for_each(|folder| open(folder.file_name().to_str().unwrap(), &folder.path()));
}

/// A world that holds the recorded store and states, and the answers that were given then.
fn restore(name: &str, folder: &Path) -> (World, Value) {
    let stored = Files::of_folder(&folder.join("store")).0;
    let (_, summary) = stored
        .iter()
        .find(|(key, _)| key.ends_with("summary.json"))
        .unwrap();
    let world = world_of(
        name,
        http::json_of(summary)["target"]["account"]
            .as_str()
            .map(|id| id.parse().unwrap()),
    );
    for (bucket, part) in [(&world.store, "store"), (&world.states, "states")] {
        for (key, content) in Files::of_folder(&folder.join(part)).0 {
            world.aws.put(&format!("{bucket}/{key}"), content);
        }
    }
    (
        world,
        serde_json::from_slice(&std::fs::read(folder.join("answers.json")).unwrap()).unwrap(),
    )
}

#[test]
fn the_store_of_each_release_still_answers_checks_drift_and_applies() {
    for_each_release(open_finished);
}

fn open_finished(release: &str, folder: &Path) {
    let (world, answers) = restore(release, folder);
    let sandbox = world.sandbox(&[LIFETIME]);

    let repeated = sandbox.invoke(&World::apply_of(&answers["applied"])).ok();
    answers["applied"]
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(repeated[key], *value));
    assert_eq!(
        sandbox
            .invoke(&json!({"command": "outputs", "stack": "stg"}))
            .ok()["outputs"],
        repeated["outputs"]
    );
    let failure = sandbox
        .invoke(&World::apply_of(&answers["failed"]))
        .failure("apply_failed");
    assert_eq!(failure, answers["failure"]);
    let status = sandbox
        .invoke(&json!({"command": "status", "stack": "stg"}))
        .ok();
    assert_has(status.to_string(), &[text(&answers["applied"]["run_id"])]);
    assert_eq!(
        sandbox
            .invoke(&json!({"command": "drift", "stack": "stg"}))
            .ok()["status"],
        "clean"
    );

    let other_root = Files::default().with_folder(
        "other",
        world
            .root("")
            .replacing("settings.tf", "main.tf", "other.tf"),
    );
    assert_eq!(
        world.warning_codes(
            &world
                .plan(
                    &sandbox,
                    &other_root,
                    json!({"stack": "stg", "dir": "other", "protect": "terraform_data.a"})
                )
                .ok()
        ),
        ["stack_name_taken"]
    );

    let approved = world.artifact(std::fs::read(folder.join("approved.zip")).unwrap());
    let applied = world.action(&sandbox, json!("apply"), &approved);
    assert_eq!(applied.variables()["status"], "applied");
    assert_eq!(world.names_in_state(), ["a", "b"]);
    let runs = sandbox
        .invoke(&json!({"command": "history", "stack": "stg"}))
        .ok()["runs"]
        .take();
    assert_eq!(
        [&runs[0]["run_id"], &runs[1]["run_id"]],
        [&applied.variables()["run_id"], &repeated["run_id"]]
    );
    assert_eq!(
        sandbox
            .invoke(&json!({"command": "history", "stack": "broken"}))
            .ok()["runs"][0]["status"],
        "apply_failed"
    );
    assert_has(
        world
            .aws
            .read(&format!("{}/reports/index.html", world.store)),
        &["stg", "broken", "apply_failed"],
    );
}

#[test]
fn the_unfinished_applies_of_each_release_go_on_or_say_what_they_left() {
    for_each_release(open_unfinished);
}

fn open_unfinished(release: &str, folder: &Path) {
    let (world, plans) = restore(&format!("{release}-unfinished"), &folder.join("unfinished"));
    let sandbox = world.sandbox(&[LIFETIME, ("TFRELAY_CODEBUILD_PROJECT", "project")]);
    let apply = |name: &str| sandbox.finish(&World::apply_of(&plans[name]));
    let resources = |name: &str| World::instances(&world.state(&format!("{name}.tfstate"))).len();

    for name in ["open", "paused"] {
        assert_eq!(
            (text(&apply(name).ok()["status"]), resources(name)),
            ("applied", 3),
            "{name}"
        );
    }
    for (name, why) in [("running", "died"), ("stopped", "had to be stopped")] {
        let lock = format!("{name}.tfstate.tflock");
        assert!(world.state(&lock).is_object());
        assert_has(
            apply(name).failure("interrupted"),
            &[why, "In flight: time_sleep.slow"],
        );
        assert_eq!(world.state(&lock), Value::Null, "{name}");
    }

    set_up_codebuild(&world, "resume");
    let mut build = world.cloud.project.lock().unwrap().as_ref().unwrap()();
    let build = build
        .envs([
            LIFETIME,
            ("TFRELAY_RUN_ID", text(&plans["handed_over"]["run_id"])),
        ])
        .spawn()
        .unwrap();
    let journal = world.journal(&plans["handed_over"]);
    world
        .cloud
        .builds
        .lock()
        .unwrap()
        .insert(text(&journal["handover"]["build_id"]).to_owned(), build);
    assert_eq!(
        (
            text(&apply("handed_over").ok()["status"]),
            resources("handed_over")
        ),
        ("applied", 3)
    );

    assert_eq!(apply("paused_tree").ok()["status"], "applied");
    assert_readers_have_the_real_id(&world);
    assert_eq!(
        sandbox
            .invoke(&json!({"command": "drift", "stack": "paused_tree"}))
            .ok()["status"],
        "clean"
    );
    assert_eq!(
        (
            text(&apply("planned_tree").ok()["status"]),
            resources("planned/c")
        ),
        ("applied", 1)
    );
}
