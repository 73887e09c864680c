//! The command line.

use std::{io::Write, process::Stdio, sync::Arc};

use nix::sys::signal::Signal;

use crate::support::{
    guards::{fail, signal, succeed},
    http::{Server, json_of, respond_json},
    *,
};

fn local_project(world: &World) {
    let files = Files::default()
        .with(
            "env/stg/main.tf",
            "variable \"n\" { type = number }\nmodule \"m\" {\n source = \"../../modules/m\"\n count = var.n\n}",
        )
        .with("modules/m/main.tf", "resource \"terraform_data\" \"a\" {}");
    files.write_to(&world.path("project"));
    succeed(world.command("git").args(["init", "--quiet", "project"]));
}

fn answering(world: &World, args: &[&str], answer: &str) -> std::process::Output {
    let mut child = world
        .cli("project/env/stg", args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(answer.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn a_folder_is_planned_and_applied_with_no_aws_and_its_state_stays_home() {
    let world = World::new();
    local_project(&world);
    let cli = |args: &[&str]| world.cli("project/env/stg", args);
    let planned = cli(&["Plan", "-var", "n=2", "--stack", "stg", "-detailed-exitcode"]).output().unwrap();
    assert_eq!(planned.status.code(), Some(2), "{planned:?}");
    assert_has(
        String::from_utf8(planned.stdout).unwrap(),
        &["  create module.m[0].terraform_data.a\n", "2 to add.", "tfrelay apply --run-id"],
    );
    assert_has(succeed(&mut cli(&["show"])), &["will be created"]);

    let state = world.path("project/env/stg/terraform.tfstate");
    let declined = answering(&world, &["apply"], "no\n");
    assert_has(String::from_utf8(declined.stderr).unwrap(), &["2 to add.", "Only 'yes'", "error[cancelled]"]);
    assert!(!state.exists());
    assert!(answering(&world, &["apply"], "yes\n").status.success());
    assert_eq!(World::instances(&serde_json::from_slice(&std::fs::read(&state).unwrap()).unwrap()).len(), 2);
    assert_has(succeed(&mut cli(&["status"])), &["Applied"]);

    for dir in ["./env/stg/", "env\\stg", world.path("project/env/stg").to_str().unwrap()] {
        let again: Value = serde_json::from_str(&succeed(
            &mut world.cli("project", &["plan", dir, "--var=n=2", "--json", "--detailed-exitcode"]),
        ))
        .unwrap();
        assert_eq!(again["status"], "no_changes");
    }
    let drift = || cli(&["drift", "--stack", "stg", "--detailed-exitcode"]).output().unwrap().status.code();
    assert_eq!(drift(), Some(0));
    succeed(world.command("terraform").args([
        "state",
        "rm",
        "-state=project/env/stg/terraform.tfstate",
        "module.m[1]",
    ]));
    assert_eq!(drift(), Some(2));
    assert!(!world.path("project/env/stg/.terraform").exists() && world.take_calls().is_empty());
}

#[test]
fn errors_name_the_cause_and_the_next_step() {
    let world = World::new();
    local_project(&world);
    assert_has(
        fail(&mut world.cli("project", &["plan"])),
        &["error[no_terraform_files]", "next: Set dir to", "env/stg"],
    );
    assert_has(fail(&mut world.cli("project", &["plan", "--var", "n"])), &["--var NAME=VALUE"]);
    assert_has(fail(&mut world.cli("project", &["plan", "--destory"])), &["--destroy"]);
    let failed = world.cli("project", &["plan", "nowhere", "--json"]).output().unwrap();
    assert_eq!(json_of(&failed.stdout.into())["errorType"], "dir_not_found");
    assert_has(succeed(&mut world.cli("", &["completions", "bash"])), &["--var-file"]);
    assert_has(succeed(&mut world.cli("", &["--help"])), &["Examples:"]);
    assert!(world.take_calls().is_empty());
}

#[test]
fn validate_names_file_and_line_and_needs_no_backend() {
    let world = World::new();
    let files = Files::default()
        .with("main.tf", "terraform {\n  backend \"s3\" {}\n}\n\nresource \"random_pet\" \"a\" {\n  length = 2\n}\n");
    let sandbox = world.sandbox(&[]);
    assert_eq!(world.action(&sandbox, json!("validate"), &world.artifact(files.zip())).variables()["status"], "valid");
    let wrong = files.replacing("main.tf", "  length = 2", "  length = 2\n    colour = 1");
    let message =
        sandbox.invoke(&json!({"command": "validate", "source": world.source(&wrong)})).failure("validation_failed");
    assert_has(message, &["main.tf:7: Unsupported argument", "main.tf:7: not formatted"]);
    assert!(world.take_calls().iter().all(|call| !call.from_terraform));

    wrong.clone().with("tfrelay.toml", "secrets = { A = 'ssm:/none' }").write_to(&world.path("project"));
    assert_has(fail(world.cli("project", &["validate"]).env_remove("AWS_ACCESS_KEY_ID")), &["main.tf:7"]);
    assert_eq!(std::fs::read(world.path("project/main.tf")).unwrap(), wrong.0["main.tf"]);
}

#[test]
fn ctrl_c_drains_and_a_repeat_goes_on() {
    let world = World::new();
    world.root(&chain(3, 2000)).write_to(&world.path("project"));
    let plan: Value = serde_json::from_str(&succeed(&mut world.cli("project", &["plan", "--json"]))).unwrap();
    let apply =
        || world.cli("project", &["apply", "--run-id", text(&plan["run_id"]), "--digest", text(&plan["digest"])]);
    let running = apply().stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until(|| !world.history().is_empty());
    signal(running.id().cast_signed(), Signal::SIGINT);
    let drained = running.wait_with_output().unwrap();
    assert_eq!(
        (drained.status.code(), world.names_in_state(), world.lock()),
        (Some(1), vec!["t0".to_owned()], Value::Null),
        "{drained:?}"
    );
    succeed(&mut apply());
    assert_eq!(world.history(), ["create t0", "create t1", "create t2"]);
}

#[test]
fn a_deployed_function_is_invoked_once_per_step_and_followed() {
    let world = World::timed();
    world.root(&chain(6, 1500)).write_to(&world.path("project"));
    let (sandbox, bucket) = (Arc::new(world.sandbox(&[]).with_timeout(11.0)), world.store.clone());
    let (function, refusals) = (sandbox.clone(), Arc::new(std::sync::atomic::AtomicU32::new(0)));
    let refused = refusals.clone();
    let lambda = Server::start(move |request| match request.uri().path().split('/').collect::<Vec<_>>()[3..] {
        [_, "configuration"] => respond_json(200, &json!({"Environment": {"Variables": {"TFRELAY_BUCKET": bucket}}})),
        ["flaky", _] => respond_json(500, &json!({"n": refused.fetch_add(1, std::sync::atomic::Ordering::SeqCst)})),
        _ => match function.invoke(&json_of(request.body())) {
            Ending::Failed(code, message) => {
                let body = json!({"errorType": code, "errorMessage": message}).to_string();
                hyper::Response::builder().header("x-amz-function-error", "Unhandled").body(body.into()).unwrap()
            }
            ending => respond_json(200, &ending.ok()),
        },
    });
    let remote = |name: &str, args: &[&str]| {
        let mut command = world.cli("project", args);
        command.env("AWS_ENDPOINT_URL_LAMBDA", lambda.url()).args(["--function", name, "--json"]);
        command
    };
    fail(&mut remote("flaky", &["plan"]));
    assert_eq!(refusals.load(std::sync::atomic::Ordering::SeqCst), 1);
    assert_has(fail(&mut remote("f", &["plan", "--var", "none=1"])), &["error[unknown_variable]"]);
    let plan: Value = serde_json::from_str(&succeed(&mut remote("f", &["plan"]))).unwrap();
    assert_has(
        succeed(&mut remote("f", &["apply", text(&plan["run_id"]), "--digest", text(&plan["digest"])])),
        &["\"applied\""],
    );
    assert_has(sandbox.log(), &["Paused"]);
    assert_eq!(world.history().len(), 6);
}
