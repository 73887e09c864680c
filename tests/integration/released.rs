//! What a release stored, every later one opens. `tests/released/` has a store from each.

use std::path::Path;

use crate::support::{guards::repository, *};

const ONE: &str = "resource \"terraform_data\" \"a\" {\n  input = \"one\"\n}\n";
/// A recorded plan must still apply long after.
const LIFETIME: (&str, &str) = ("TFRELAY_PLAN_LIFETIME", "876000h");

/// A saved plan names its state's bucket, so each release has a bucket of its own.
fn world_of(release: &str) -> World {
    let mut world = World::new();
    world.states = format!("states-of-{}", release.replace('.', "-"));
    world.aws.put(&world.states, "");
    world
}

#[test]
fn the_store_of_each_release_still_answers_checks_drift_and_applies() {
    let folders: Vec<_> = std::fs::read_dir(repository().join("tests/released")).unwrap().flatten().collect();
    assert!(!folders.is_empty());
    folders.iter().for_each(|folder| open(folder.file_name().to_str().unwrap(), &folder.path()));
}

fn open(release: &str, folder: &Path) {
    let (world, files) = (world_of(release), Files::of_folder(folder));
    for (bucket, part) in [(&world.store, "store"), (&world.states, "states")] {
        for (key, content) in Files::of_folder(&folder.join(part)).0 {
            world.aws.put(&format!("{bucket}/{key}"), content);
        }
    }
    let answers: Value = serde_json::from_str(&files.text("answers.json")).unwrap();
    let sandbox = world.sandbox(&[LIFETIME]);

    assert_eq!(sandbox.invoke(&World::apply_of(&answers["applied"])).ok(), answers["applied"]);
    let failure = sandbox.invoke(&World::apply_of(&answers["failed"])).failure("apply_failed");
    assert_eq!(failure, answers["failure"]);
    let status = sandbox.invoke(&json!({"command": "status", "stack": "stg"})).ok();
    assert_has(status.to_string(), &[text(&answers["applied"]["run_id"])]);
    assert_eq!(sandbox.invoke(&json!({"command": "drift", "stack": "stg"})).ok()["status"], "clean");

    let applied = world.action(&sandbox, json!("apply"), &world.artifact(files.0["approved.zip"].clone()));
    assert_eq!(applied.variables()["status"], "applied");
    assert_eq!(world.names_in_state(), ["a", "b"]);
    assert_has(world.aws.read(&format!("{}/reports/index.html", world.store)), &["stg", "broken", "apply_failed"]);
}

#[test]
#[ignore = "writes tests/released/; run it once for a release that changes what is stored"]
fn record_this_release() {
    let release = env!("CARGO_PKG_VERSION");
    let folder = repository().join("tests/released").join(release);
    assert!(!folder.exists(), "{release} is recorded already; raise the version first");
    let world = world_of(release);
    // A bundle applies at the path where it was planned, so that must be one that every machine has.
    let sandbox = world.sandbox(&[LIFETIME, ("TFRELAY_WORK_DIR", &format!("/tmp/tfrelay-{release}"))]);

    let applied = world.deploy(&sandbox, &world.root(ONE), json!({"stack": "stg", "protect": "terraform_data.a"}));
    sandbox.invoke(&json!({"command": "drift", "stack": "stg"})).ok();
    let breaks = "resource \"terraform_data\" \"x\" {\n  provisioner \"local-exec\" { command = \"false\" }\n}\n";
    let elsewhere = json!({"stack": "broken", "backend_config": {"key": "broken.tfstate"}});
    let failed = world.plan(&sandbox, &world.root(breaks), elsewhere).ok();
    let failure = sandbox.invoke(&World::apply_of(&failed)).failure("apply_failed");
    let source = world.artifact(world.root(ONE).with("b.tf", "resource \"terraform_data\" \"b\" {}\n").zip());
    let approved = world.action(&sandbox, json!({"command": "plan", "stack": "stg"}), &source);

    let answers = json!({"applied": applied, "failed": failed, "failure": failure});
    let mut files = Files::default()
        .with("answers.json", format!("{answers:#}\n"))
        .with("approved.zip", world.output_of(&approved).zip());
    let is_read_again = |path: &&String| [".json", ".zip", ".tfstate"].iter().any(|end| path.ends_with(end));
    for (bucket, prefix, part) in
        [(&world.store, "private/", "store"), (&world.store, "reports/", "store"), (&world.states, "", "states")]
    {
        for path in world.aws.list(bucket, prefix).iter().filter(is_read_again) {
            files = files.with(&path.replacen(bucket, part, 1), world.aws.get(path).unwrap());
        }
    }
    files.write_to(&folder);
    assert!(folder.join("store/private/stacks/stg/source.zip").exists());
}
