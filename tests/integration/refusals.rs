//! Where going on would apply something that the user did not mean.

use crate::support::{
    cloud::Fault,
    guards::{fail, succeed},
    *,
};

const MAIN: &str = "variable \"size\" { default = \"small\" }\nresource \"terraform_data\" \"a\" { input = var.size }\n";

#[test]
fn an_input_that_would_not_reach_terraform_is_refused() {
    let world = World::new();
    Files::default()
        .with("main.tf", MAIN)
        .write_to(&world.path("project"));
    let plan = |name: &str, value: &str| {
        let mut command = world.cli("project", &["plan"]);
        command.env(name, value);
        command
    };
    for (name, value) in [
        ("TF_CLI_ARGS_plan", "-var-file=prod.tfvars"),
        ("TF_CLI_ARGS_apply", "-no-color -var size=large"),
        ("TF_CLI_ARGS_init", "-backend-config=prod.hcl"),
        ("TF_CLI_ARGS", "-target=terraform_data.a"),
    ] {
        assert_has(fail(&mut plan(name, value)), &["invalid_settings", name]);
    }
    assert_has(
        succeed(&mut plan("TF_CLI_ARGS", "-no-color -parallelism 30")),
        &["1 to add"],
    );
    let remote = fail(
        plan("TF_VAR_size", "large")
            .env("TFRELAY_BUCKET", &world.store)
            .args(["--function", "any"]),
    );
    assert_has(remote, &["this shell sets TF_VAR_size"]);
    let sandbox = world.sandbox(&[("TF_WORKSPACE", "prod")]);
    assert_has(
        world
            .plan(&sandbox, &world.root(MAIN), json!({}))
            .failure("invalid_settings"),
        &["TF_WORKSPACE"],
    );
}

#[test]
fn a_slip_in_a_trees_settings_is_refused() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let files = Files::default()
        .with_folder("app", world.named_root("app", MAIN))
        .with_folder("net", world.named_root("net", ""));
    let with_settings = |settings: &str| files.clone().with("tfrelay.toml", settings);
    let without_backend = files.clone().with("new/main.tf", "provider \"random\" {}");
    let role = "arn:aws:iam::444455556666:role/r";
    for (files, mut request, code, words) in [
        (
            files.clone(),
            json!({"vars": {"sise": "large"}}),
            "unknown_variable",
            "`sise`",
        ),
        (
            with_settings("[units.net]\nvars = { size = 'large' }"),
            json!({}),
            "unknown_variable",
            "`size`",
        ),
        (
            with_settings("[units.ap]\nvars = { size = 'large' }"),
            json!({}),
            "invalid_stack_file",
            "ap of tfrelay.toml",
        ),
        (
            files.clone(),
            json!({"role_arns": {"ap": role}}),
            "invalid_request",
            "ap of role_arns",
        ),
        (
            without_backend.clone(),
            json!({}),
            "local_state",
            "\"!new\"",
        ),
    ] {
        request["units"] = json!("*");
        assert_has(
            world.plan(&sandbox, &files, request).failure(code),
            &[words],
        );
    }
    // The variable is meant for a root that this run leaves out.
    world
        .plan(
            &sandbox,
            &without_backend,
            json!({"units": ["*", "!new", "!app"], "vars": {"size": "large"}}),
        )
        .ok();

    let unit = Files::default()
        .with_folder("app", world.named_root("app", MAIN))
        .with("app/terragrunt.hcl", "");
    world
        .plan(
            &sandbox,
            &unit,
            json!({"dir": "app", "vars": {"sise": "large"}}),
        )
        .failure("unknown_variable");
}

#[test]
fn a_plan_applies_only_in_an_account_that_it_knows() {
    let world = World::new();
    let mut refusal = Some(Fault::Status(403, "AccessDenied"));
    world.inject(move |call| {
        refusal.take_if(|_| call.operation == "GetCallerIdentity" && !call.from_terraform)
    });
    let failure = world
        .plan(&world.sandbox(&[]), &world.root(MAIN), json!({}))
        .failure("aws_error");
    assert_has(failure, &["sts:GetCallerIdentity"]);

    let with_keys = "use_lockfile = true\n access_key = \"own\"\n secret_key = \"own\"";
    world
        .root(MAIN)
        .replacing("settings.tf", "use_lockfile = true", with_keys)
        .write_to(&world.path("project"));
    let mut plan = world.cli("project", &["plan"]);
    let printed = succeed(
        plan.env_remove("AWS_ACCESS_KEY_ID")
            .env_remove("AWS_SECRET_ACCESS_KEY"),
    );
    let apply: Vec<_> = printed
        .split_once("To apply it: tfrelay ")
        .unwrap()
        .1
        .split_whitespace()
        .collect();
    assert_has(
        fail(&mut world.cli("project", &apply)),
        &["wrong_target", "account is not known"],
    );
}

#[test]
fn terragrunts_iam_role_is_warned_of_and_keeps_its_account() {
    let world = World::new();
    let files = world.root(MAIN).with(
        "terragrunt.hcl",
        "iam_role = \"arn:aws:iam::${get_env(\"ACCOUNT\")}:role/r\"",
    );
    let in_account =
        |id: &str| world.sandbox(&[("ACCOUNT", id), ("AWS_ENDPOINT_URL_STS", &world.endpoint)]);
    let sandbox = in_account(&world.aws.id);
    let plan = world.plan(&sandbox, &files, json!({})).ok();
    assert_eq!(world.warning_codes(&plan), ["shared_role"]);
    let refused = in_account("444455556666")
        .invoke(&World::apply_of(&plan))
        .failure("wrong_target");
    assert_has(
        refused,
        &["444455556666", "iam_role", "Nothing was applied"],
    );
    assert_eq!(
        sandbox.invoke(&World::apply_of(&plan)).ok()["status"],
        "applied"
    );
}

#[test]
fn an_apply_that_lacks_a_program_does_not_begin() {
    let world = World::new();
    let main = "resource \"terraform_data\" \"a\" {\n provisioner \"local-exec\" { command = \"uname\" }\n}";
    let without = world.sandbox(&[("PATH", &world.path_with(&["terraform", "sh"]))]);
    let apply = World::apply_of(&world.plan(&without, &world.root(main), json!({})).ok());
    assert_has(
        without.invoke(&apply).failure("tool_not_found"),
        &["terraform_data.a starts uname", "Nothing was applied"],
    );
    assert_eq!(world.state("main.tfstate"), Value::Null);
    assert_eq!(world.sandbox(&[]).invoke(&apply).ok()["status"], "applied");
}

#[test]
fn a_slow_create_does_not_begin_in_lambda_unless_that_is_asked_for() {
    let world = World::sharing_cache();
    let main = "resource \"aws_db_instance\" \"a\" {\n instance_class = \"db.t4g.micro\"\n}";
    let files = world
        .root(main)
        .with(LOCK_FILE, lock_file(&["aws"], "terraform"));
    let sandbox = world.sandbox(&[]);
    let mut apply = World::apply_of(&world.plan(&sandbox, &files, json!({})).ok());
    assert_has(
        sandbox.invoke(&apply).failure("invalid_settings"),
        &["aws_db_instance.a", "Nothing was applied"],
    );
    apply["runner"] = json!("lambda");
    assert_has(
        sandbox.invoke(&apply).failure("apply_failed"),
        &["required field is not set"],
    );
}

#[test]
fn a_local_backend_may_not_leave_its_state_behind() {
    let world = World::new();
    Files::default()
        .with("main.tf", MAIN)
        .write_to(&world.path("project"));
    let by_hand = |args: &[&str]| {
        succeed(
            world
                .command("terraform")
                .current_dir(world.path("project"))
                .args(args),
        )
    };
    by_hand(&["apply", "-auto-approve"]);
    by_hand(&["workspace", "new", "blue"]);
    by_hand(&["apply", "-auto-approve"]);
    for (setting, workspace) in [("path", "default"), ("workspace_dir", "blue")] {
        let backend =
            format!("terraform {{\n backend \"local\" {{ {setting} = \"elsewhere\" }}\n}}");
        Files::default()
            .with("backend.tf", backend)
            .write_to(&world.path("project"));
        let refused = fail(&mut world.cli("project", &["plan", "--workspace", workspace]));
        assert_has(
            refused,
            &[
                "init_failed",
                "terraform.tfstate holds resources",
                "-migrate-state",
            ],
        );
    }
    by_hand(&["init", "-migrate-state", "-force-copy"]);
    assert_has(
        succeed(&mut world.cli("project", &["plan", "--workspace", "blue"])),
        &["No changes"],
    );
}

#[test]
fn listing_a_tree_says_that_it_runs_its_commands() {
    let world = World::new();
    let unit = Files::default()
        .with("a/main.tf", "")
        .with("a/terragrunt.hcl", "locals { a = run_cmd(\"true\") }");
    unit.write_to(&world.path("project"));
    let listed = world.cli("project", &["units"]).output().unwrap();
    assert_has(
        String::from_utf8_lossy(&listed.stderr),
        &["runs each run_cmd"],
    );
}

#[test]
fn a_plan_that_crashes_is_not_taken_for_one_with_changes() {
    let world = World::new();
    let crashing = format!(
        "#!/bin/sh\n[ \"$1\" = plan ] || exec {} \"$@\"\nprintf '\\033[31mfatal error: out of memory\\n' >&2\nexit 2\n",
        guards::tool("conda/bin/terraform").display()
    );
    Files::default()
        .with("terraform", crashing)
        .write_to(&world.path("bin"));
    let sandbox = world.sandbox(&[("PATH", world.path("bin").to_str().unwrap())]);
    let failure = world
        .plan(&sandbox, &world.root(MAIN), json!({}))
        .failure("plan_failed");
    assert_has(
        failure,
        &[
            "terraform plan failed (exit status: 2):\nfatal error: out of memory",
            "more memory",
        ],
    );
}
