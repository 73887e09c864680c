//! Applies that are handed to CodeBuild.

use crate::support::{cloud::Fault, guards::binary, *};

/// Has the stand-in's CodeBuild project run the command of the buildspec in `infra/`.
pub fn set_up_codebuild(world: &World, command: &str) {
    let buildspec =
        std::fs::read_to_string(guards::repository().join("infra/runner/buildspec.yml")).unwrap();
    let line = buildspec
        .lines()
        .find_map(|line| line.trim().strip_prefix("- ./bootstrap "))
        .unwrap()
        .replace("${command}", command)
        .replace("\"$TIME_LIMIT\"", "1h");
    let template = world.function(&binary(), &[]);
    let env: Vec<_> = template
        .get_envs()
        .map(|(name, value)| (name.to_owned(), value.unwrap().to_owned()))
        .collect();
    let (endpoint, log) = (world.endpoint.clone(), world.path("build.log"));
    *world.cloud.project.lock().unwrap() = Some(Box::new(move || {
        let mut command = guards::guarded(binary(), &endpoint);
        command
            .envs(env.clone())
            .args(line.split(' '))
            .stdout(std::process::Stdio::null())
            .stderr(std::fs::File::create(&log).unwrap());
        command
    }));
}

#[test]
fn codebuild_is_started_once_and_watched_through_continuations() {
    let world = World::new();
    let sandbox = world.sandbox(&[("TFRELAY_CODEBUILD_PROJECT", "project")]);
    let plan = world.action(
        &sandbox,
        json!("plan"),
        &world.artifact(world.root(&chain(2, 1500)).zip()),
    );
    let request = json!({"command": "apply", "runner": "codebuild"});
    world
        .action(&world.sandbox(&[]), request.clone(), &plan.output)
        .failure("invalid_settings");
    let run_id = text(&plan.variables()["run_id"]);
    assert_has(
        guards::fail(
            world
                .function(&binary(), &[])
                .args(["resume", "--run-id", run_id]),
        ),
        &["not_appliable"],
    );

    set_up_codebuild(&world, "resume");
    let mut lost = false;
    world.inject(move |call| {
        (call.operation == "StartBuild" && !std::mem::replace(&mut lost, true))
            .then_some(Fault::LoseReply)
    });
    let apply = world.action(&sandbox, request, &plan.output);
    assert_eq!(
        (text(&apply.variables()["status"]), apply.jobs > 1),
        ("applied", true)
    );
    assert_eq!(
        (world.cloud.builds.lock().unwrap().len(), world.history()),
        (1, created(2))
    );
    assert!(
        !sandbox.log().contains("create started"),
        "the function itself applied nothing"
    );
    assert_has(
        std::fs::read_to_string(world.path("build.log")).unwrap(),
        &["has 40 minutes to apply in"],
    );
}

#[test]
fn a_build_that_dies_is_reported_as_interrupted() {
    let world = World::new();
    set_up_codebuild(&world, "resume");
    let sandbox = world.sandbox(&[("TFRELAY_CODEBUILD_PROJECT", "project")]);
    let mut apply = World::apply_of(
        &world
            .plan(&sandbox, &world.root(&chain(1, 60_000)), json!({}))
            .ok(),
    );
    apply["runner"] = json!("codebuild");
    assert_eq!(sandbox.invoke(&apply).ok()["status"], "in_progress");
    wait_until(|| !world.history().is_empty());
    world
        .cloud
        .builds
        .lock()
        .unwrap()
        .values_mut()
        .for_each(|build| build.kill().unwrap());
    assert_has(
        sandbox.finish(&apply).failure("interrupted"),
        &["restapi_object.t0"],
    );
}
