//! Writes `tests/released/RELEASE/`. Run these once for a release, with its name in the variable `RELEASE`.

use std::{path::PathBuf, time::Duration};

use super::{LIFETIME, world_of};
use crate::{
    support::{
        cloud::Fault,
        guards::{guarded, repository},
        *,
    },
    terragrunt::tree,
};

const ONE: &str = "resource \"terraform_data\" \"a\" {\n  input = \"one\"\n}\n";

fn release() -> String {
    std::env::var("RELEASE").expect("RELEASE names the release")
}

fn sandbox_of(world: &World) -> Sandbox {
    // A bundle applies at the path where it was planned, so that must be one that every machine has.
    let work_dir = format!("/tmp/tfrelay-{}", release());
    world.sandbox(&[
        LIFETIME,
        ("TFRELAY_WORK_DIR", &work_dir),
        ("TFRELAY_CODEBUILD_PROJECT", "project"),
    ])
}

fn new_folder(part: &str) -> PathBuf {
    let folder = repository()
        .join("tests/released")
        .join(release())
        .join(part);
    assert!(
        !folder.join("answers.json").exists(),
        "{} is recorded already",
        release()
    );
    folder
}

/// The store and the states, with the answers that a test compares with.
fn recording(world: &World, answers: &Value) -> Files {
    let mut files = Files::default().with("answers.json", format!("{answers:#}\n"));
    for (bucket, prefix, part) in [
        (&world.store, "private/", "store"),
        (&world.store, "reports/", "store"),
        (&world.states, "", "states"),
    ] {
        for path in world
            .aws
            .list(bucket, prefix)
            .iter()
            .filter(|path| !path.ends_with(".txt"))
        {
            files = files.with(
                &path.replacen(bucket, part, 1),
                world.aws.get(path).unwrap(),
            );
        }
    }
    files
}

#[test]
#[ignore = "writes tests/released/"]
fn record_finished_applies() {
    let (folder, world) = (new_folder(""), world_of(&release(), None));
    let sandbox = sandbox_of(&world);

    let applied = world.deploy(
        &sandbox,
        &world.root(ONE),
        json!({"stack": "stg", "protect": "terraform_data.a"}),
    );
    sandbox
        .invoke(&json!({"command": "drift", "stack": "stg"}))
        .ok();
    let breaks = "resource \"terraform_data\" \"x\" {\n  provisioner \"local-exec\" { command = \"false\" }\n}\n";
    let elsewhere = json!({"stack": "broken", "backend_config": {"key": "broken.tfstate"}});
    let failed = world.plan(&sandbox, &world.root(breaks), elsewhere).ok();
    let failure = sandbox
        .invoke(&World::apply_of(&failed))
        .failure("apply_failed");
    let source = world.artifact(
        world
            .root(ONE)
            .with("b.tf", "resource \"terraform_data\" \"b\" {}\n")
            .zip(),
    );
    let approved = world.action(
        &sandbox,
        json!({"command": "plan", "stack": "stg"}),
        &source,
    );

    let answers = json!({"applied": applied, "failed": failed, "failure": failure});
    recording(&world, &answers)
        .with("approved.zip", world.output_of(&approved).zip())
        .write_to(&folder);
    assert!(folder.join("store/private/stacks/stg/stack.json").exists());
}

#[test]
#[ignore = "writes tests/released/"]
fn record_unfinished_applies() {
    let (folder, world) = (
        new_folder("unfinished"),
        world_of(&format!("{}-unfinished", release()), None),
    );
    let sandbox = sandbox_of(&world);
    let brief = |seconds| sandbox_of(&world).with_timeout(seconds);
    let plan = |name: &str, seconds: u32| {
        let main = format!(
            r#"resource "terraform_data" "first" {{}}
            resource "time_sleep" "slow" {{
              create_duration = "{seconds}s"
              depends_on = [terraform_data.first]
            }}
            resource "terraform_data" "last" {{ input = time_sleep.slow.id }}"#
        );
        let request = json!({"stack": name, "backend_config": {"key": format!("{name}.tfstate")}});
        world.plan(&sandbox, &world.root(&main), request).ok()
    };
    let state_of = |plan: &Value, unit: &str| world.journal(plan)["units"][unit]["state"].clone();

    let open = plan("open", 0);
    let lock = format!("{}/open.tfstate.tflock", world.states);
    world.aws.put(
        &lock,
        json!({"ID": "another", "Created": "2026-01-01T00:00:00Z"}).to_string(),
    );
    sandbox
        .invoke(&World::apply_of(&open))
        .failure("state_locked");
    world.aws.delete(&lock);
    assert_eq!(world.journal(&open)["phase"], "open");

    let paused = plan("paused", 21);
    brief(30.0).invoke(&World::apply_of(&paused)).ok();
    assert_eq!(state_of(&paused, "."), "paused");

    let running = plan("running", 600);
    let is_on_record = || {
        let unit = world.journal(&running)["units"]["."].take();
        unit["lock_id"].is_string() && unit["steps"][1].is_object()
    };
    assert_eq!(
        brief(30.0).invoke_until(&World::apply_of(&running), is_on_record),
        Ending::Killed
    );

    let stopped = plan("stopped", 600);
    world.inject(|call| {
        call.is("DELETE", ".tflock")
            .then_some(Fault::Hang(Duration::from_secs(10)))
    });
    brief(18.0).invoke(&World::apply_of(&stopped)).ok();
    assert_eq!(state_of(&stopped, "."), "stopped");
    world.heal();

    let (handed_over, endpoint) = (plan("handed_over", 0), world.endpoint.clone());
    *world.cloud.project.lock().unwrap() = Some(Box::new(move || guarded("true", &endpoint)));
    let mut request = World::apply_of(&handed_over);
    request["runner"] = json!("codebuild");
    assert_eq!(sandbox.invoke(&request).ok()["status"], "in_progress");

    let units = tree(&world, "").replacing(
        "envs/root.hcl",
        world.path("applied").to_str().unwrap(),
        "/dev/null",
    );
    let slow = "resource \"time_sleep\" \"slow\" {\n count = var.slow ? 1 : 0\n create_duration = \"18s\"\n}\nvariable \"slow\" { default = false }";
    let request = json!({"dir": "envs", "stack": "paused_tree"});
    let slow_units = units.clone().with("module/slow.tf", slow).replacing(
        "envs/a/terragrunt.hcl",
        "value =",
        "slow = true, value =",
    );
    let paused_tree = world.plan(&sandbox, &slow_units, request).ok();
    let is_sleeping = || {
        let steps = world.journal(&paused_tree)["units"]["envs/a"]["steps"].to_string();
        steps.contains("time_sleep")
    };
    sandbox
        .invoke_draining(&World::apply_of(&paused_tree), is_sleeping)
        .ok();
    assert_eq!(
        [
            state_of(&paused_tree, "envs/b"),
            state_of(&paused_tree, "envs/a")
        ],
        ["applied", "paused"]
    );
    let elsewhere = units.replacing("envs/root.hcl", "key = \"", "key = \"planned/");
    let planned_tree = world
        .plan(&sandbox, &elsewhere, json!({"dir": "envs"}))
        .ok();

    let plans = json!({"open": open, "paused": paused, "running": running, "stopped": stopped,
        "handed_over": handed_over, "paused_tree": paused_tree, "planned_tree": planned_tree});
    let mut files = recording(&world, &plans);
    for (_, lock) in files
        .0
        .iter_mut()
        .filter(|(name, _)| name.ends_with(".tflock"))
    {
        let mut held = http::json_of(lock);
        held["Who"] = json!("user@host");
        *lock = held.to_string().into();
    }
    files.write_to(&folder);
}
