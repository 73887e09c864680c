//! The command line.

use std::{io::Write, process::Stdio};

use nix::sys::signal::Signal;

use crate::support::{
    guards::{fail, signal, succeed},
    http::json_of,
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
    child
        .stdin
        .take()
        .unwrap()
        .write_all(answer.as_bytes())
        .unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn a_folder_is_planned_and_applied_with_no_aws_and_its_state_stays_home() {
    let world = World::new();
    local_project(&world);
    let cli = |args: &[&str]| world.cli("project/env/stg", args);
    let planned = cli(&[
        "Plan",
        "-var",
        "n=2",
        "--stack",
        "stg",
        "-detailed-exitcode",
    ])
    .output()
    .unwrap();
    assert_eq!(planned.status.code(), Some(2), "{planned:?}");
    assert_has(
        String::from_utf8(planned.stdout).unwrap(),
        &[
            "  create module.m[0].terraform_data.a\n",
            "2 to add.",
            "tfrelay apply --run-id",
        ],
    );
    assert_has(succeed(&mut cli(&["show"])), &["will be created"]);

    let state = world.path("project/env/stg/terraform.tfstate");
    let declined = answering(&world, &["apply"], "no\n");
    assert_has(
        String::from_utf8(declined.stderr).unwrap(),
        &["2 to add.", "Only 'yes'", "error[cancelled]"],
    );
    assert!(!state.exists());
    assert!(answering(&world, &["apply"], "yes\n").status.success());
    assert_eq!(
        World::instances(&serde_json::from_slice(&std::fs::read(&state).unwrap()).unwrap()).len(),
        2
    );
    assert_has(succeed(&mut cli(&["status"])), &["Applied"]);

    for dir in [
        "./env/stg/",
        "env\\stg",
        world.path("project/env/stg").to_str().unwrap(),
    ] {
        let again: Value = serde_json::from_str(&succeed(&mut world.cli(
            "project",
            &["plan", dir, "--var=n=2", "--json", "--detailed-exitcode"],
        )))
        .unwrap();
        assert_eq!(again["status"], "no_changes");
    }
    let drift = || {
        cli(&["drift", "--stack", "stg", "--detailed-exitcode"])
            .output()
            .unwrap()
            .status
            .code()
    };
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
    assert_has(
        fail(&mut world.cli("project", &["plan", "--var", "n"])),
        &["--var NAME=VALUE"],
    );
    assert_has(
        fail(&mut world.cli("project", &["plan", "--destory"])),
        &["--destroy"],
    );
    assert_has(
        fail(&mut world.cli("project", &["plan", "-tagret=a.b"])),
        &["--target"],
    );
    assert_has(
        fail(&mut world.cli("project", &["apply", "-auto-approve"])),
        &["--run-id and --digest"],
    );
    assert_has(
        fail(&mut world.cli("project", &["destroy"])),
        &["tfrelay plan --destroy"],
    );
    let failed = world
        .cli("project", &["plan", "nowhere", "--json"])
        .output()
        .unwrap();
    assert_eq!(json_of(&failed.stdout)["errorType"], "dir_not_found");
    assert_has(
        succeed(&mut world.cli("", &["completions", "bash"])),
        &["--var-file"],
    );
    assert_has(succeed(&mut world.cli("", &["--help"])), &["Examples:"]);
    assert!(world.take_calls().is_empty());
}

#[test]
fn validate_names_file_and_line_and_needs_no_backend() {
    let world = World::new();
    let files = Files::default().with(
        "main.tf",
        "terraform {\n  backend \"s3\" {}\n}\n\nresource \"random_pet\" \"a\" {\n  length = 2\n}\n",
    );
    let sandbox = world.sandbox(&[]);
    assert_eq!(
        world
            .action(&sandbox, json!("validate"), &world.artifact(files.zip()))
            .variables()["status"],
        "valid"
    );
    let wrong = files.replacing("main.tf", "  length = 2", "  length = 2\n    colour = 1");
    let message = sandbox
        .invoke(&json!({"command": "validate", "source": world.source(&wrong)}))
        .failure("validation_failed");
    assert_has(
        message,
        &[
            "main.tf:7: Unsupported argument",
            "main.tf:7: not formatted",
        ],
    );
    assert!(world.take_calls().iter().all(|call| !call.from_terraform));

    wrong
        .clone()
        .with("tfrelay.toml", "secrets = { A = 'ssm:/none' }")
        .write_to(&world.path("project"));
    assert_has(
        fail(
            world
                .cli("project", &["validate"])
                .env_remove("AWS_ACCESS_KEY_ID"),
        ),
        &["main.tf:7"],
    );
    assert_eq!(
        std::fs::read(world.path("project/main.tf")).unwrap(),
        wrong.0["main.tf"]
    );
}

#[test]
fn ctrl_c_drains_and_a_repeat_goes_on() {
    let world = World::new();
    world.root(&chain(3, 2000)).write_to(&world.path("project"));
    let plan: Value =
        serde_json::from_str(&succeed(&mut world.cli("project", &["plan", "--json"]))).unwrap();
    let apply = || {
        world.cli(
            "project",
            &[
                "apply",
                "--run-id",
                text(&plan["run_id"]),
                "--digest",
                text(&plan["digest"]),
            ],
        )
    };
    let running = apply()
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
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

/// Presses Ctrl-C three times during a call that never ends, and returns the failure.
fn kill_an_apply(world: &World, files: &Files) -> String {
    files.write_to(&world.path("project"));
    let plan: Value =
        serde_json::from_str(&succeed(&mut world.cli("project", &["plan", "--json"]))).unwrap();
    let (log, said) = (world.path("log"), || {
        std::fs::read_to_string(world.path("log")).unwrap()
    });
    let mut apply = world.cli(
        "project",
        &[
            "apply",
            text(&plan["run_id"]),
            "--digest",
            text(&plan["digest"]),
        ],
    );
    let mark = uuid::Uuid::new_v4().to_string();
    let mut running = apply
        .env("MARK", &mark)
        .stderr(std::fs::File::create(log).unwrap())
        .spawn()
        .unwrap();
    let journal = world.path(&format!(
        "home/.local/share/tfrelay/private/journal/{}.json",
        text(&plan["run_id"])
    ));
    let has_lock_file = files.text("settings.tf").contains("use_lockfile");
    wait_until(|| {
        let is_lock_unseen = || {
            has_lock_file
                && std::fs::read_to_string(&journal)
                    .unwrap()
                    .contains("\"lock_id\": null")
        };
        !world.history().is_empty() && !is_lock_unseen()
    });
    // A stopped Terraform cannot end in good order between two presses.
    let terraform = guards::processes_with(&mark);
    terraform
        .iter()
        .filter(|id| id.cast_unsigned() != running.id())
        .for_each(|id| signal(*id, Signal::SIGSTOP));
    for words in ["draining", "cancelling", "killing"] {
        signal(running.id().cast_signed(), Signal::SIGINT);
        wait_until(|| said().contains(words));
    }
    assert_eq!(running.wait().unwrap().code(), Some(1));
    said()
}

#[test]
fn a_third_ctrl_c_kills_terraform_frees_its_lock_and_names_what_was_in_flight() {
    let world = World::new();
    let said = kill_an_apply(&world, &world.root(&chain(1, 120_000)));
    assert_has(
        said,
        &[
            "error[interrupted]",
            "In flight: restapi_object.t0 (create)",
            "released this run's state lock",
        ],
    );
    assert_eq!(world.lock(), Value::Null);
}

#[test]
fn a_lock_that_cannot_be_read_is_still_reported_after_a_kill() {
    let world = World::new();
    world.lock_table("locks");
    world.inject(|call| {
        (call.is("GetItem", "") && !call.from_terraform)
            .then_some(cloud::Fault::Status(403, "AccessDenied"))
    });
    let files = world.root(&chain(1, 120_000)).replacing(
        "settings.tf",
        "use_lockfile = true",
        "dynamodb_table = \"locks\"",
    );
    assert_has(
        kill_an_apply(&world, &files),
        &["A state lock may be left", "terraform force-unlock ID"],
    );
    assert_has(
        world
            .aws
            .json(
                "dynamodb",
                "DynamoDB_20120810.Scan",
                json!({"TableName": "locks"}),
            )
            .to_string(),
        &["OperationTypeApply"],
    );
}

#[test]
fn backend_settings_come_from_a_file_as_terraform_takes_them() {
    let world = World::new();
    let files = world.root("resource \"terraform_data\" \"a\" {}");
    let settings = "\u{feff}key = \"from-file\"\r\nworkspace_key_prefix = \"unused\"\r\n";
    files
        .with("stg.tfbackend", settings)
        .with("broken.hcl", "key = ")
        .write_to(&world.path("project/env"));
    let key_with = |flags: &[&str]| {
        let plan = succeed(world.cli("project", &["plan", "env", "--json"]).args(flags));
        let plan: Value = serde_json::from_str(&plan).unwrap();
        succeed(&mut world.cli(
            "project",
            &[
                "apply",
                text(&plan["run_id"]),
                "--digest",
                text(&plan["digest"]),
            ],
        ));
        let key = world.aws.list(&world.states, "").remove(0);
        world.aws.delete(&key);
        key.split_once('/').unwrap().1.to_owned()
    };
    assert_eq!(key_with(&["-backend-config=stg.tfbackend"]), "from-file");
    assert_eq!(
        key_with(&[
            "-backend-config=stg.tfbackend",
            "-backend-config",
            "key=later"
        ]),
        "later"
    );
    for (file, why) in [
        ("none.hcl", "cannot be read"),
        ("broken.hcl", "does not parse"),
    ] {
        assert_has(
            fail(&mut world.cli("project", &["plan", "env", "--backend-config", file])),
            &[file, why],
        );
    }
}

#[test]
fn files_that_an_apply_writes_or_deletes_do_so_in_the_users_folder() {
    let world = World::new();
    let main = "variable \"file\" { default = \"out/a.txt\" }\nresource \"local_file\" \"a\" {\n filename = var.file\n content = \"made\"\n file_permission = \"0400\"\n}\n";
    let wrapped = "inputs = { file = \"${get_terragrunt_dir()}/out/a.txt\" }";
    let files = Files::default()
        .with("plain/main.tf", main)
        .with("wrapped/main.tf", main);
    files
        .with("wrapped/terragrunt.hcl", wrapped)
        .write_to(&world.path("repo"));
    let deploy = |dir: &str, flags: &[&str]| {
        let planned = world
            .cli("repo", &["plan", dir, "--json"])
            .args(flags)
            .output()
            .unwrap();
        let plan: Value = serde_json::from_slice(&planned.stdout).unwrap();
        succeed(&mut world.cli("repo", &["apply", "--digest", text(&plan["digest"])]));
        text(&plan["summary"]).to_owned()
    };
    let names = |dir: &str| {
        Vec::from_iter(
            Files::of_folder(&world.path(dir))
                .0
                .into_keys()
                .filter(|it| !it.contains("tfstate")),
        )
    };

    for (dir, own) in [("plain", &[][..]), ("wrapped", &["terragrunt.hcl"])] {
        deploy(dir, &[]);
        assert_eq!(
            names(&format!("repo/{dir}")),
            [&["main.tf", "out/a.txt"], own].concat()
        );
        assert_has(deploy(dir, &[]), &["No changes"]);
    }
    deploy("plain", &["--destroy"]);
    assert_eq!(names("repo/plain"), ["main.tf"]);

    // By hand, a destroy forgets a resource that has vanished.
    std::fs::remove_file(world.path("repo/wrapped/out/a.txt")).unwrap();
    assert_has(
        deploy("wrapped", &["--destroy"]),
        &["1 to accept into the state"],
    );
    let state = std::fs::read_to_string(world.path("repo/wrapped/terraform.tfstate")).unwrap();
    assert_eq!(World::instances(&serde_json::from_str(&state).unwrap()), []);
}
