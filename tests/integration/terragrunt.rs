//! Many units, one approval, and never a mock applied.

use crate::support::*;

const MODULE: &str = r#"variable "value" { default = "plain" }
variable "command" { default = "true" }
resource "terraform_data" "this" {
  input = var.value
  triggers_replace = var.value
  provisioner "local-exec" { command = var.command }
}
output "id" { value = terraform_data.this.id }"#;

/// Unit `b`, and units `a` and `c` that read its id.
pub fn tree(world: &World, mocks: &str) -> Files {
    let root = format!(
        r#"remote_state {{
          backend = "s3"
          generate = {{ path = "backend.tf", if_exists = "overwrite" }}
          config = {{ bucket = "{}", key = "${{path_relative_to_include()}}.tfstate", region = "us-east-1", use_lockfile = true, skip_credentials_validation = true }}
        }}
        terraform {{
          source = "${{get_repo_root()}}/module"
          after_hook "note" {{
            commands = ["apply", "destroy"]
            execute = ["sh", "-c", "echo ${{path_relative_to_include()}} >> {}"]
          }}
        }}"#,
        world.states,
        world.path("applied").display()
    );
    let include = "include \"root\" { path = find_in_parent_folders(\"root.hcl\") }\n";
    let reader = format!(
        "{include}dependency \"b\" {{\n config_path = \"../b\"\n {mocks}\n}}\ninputs = {{ value = dependency.b.outputs.id }}\n"
    );
    let files = Files::default()
        .with("module/main.tf", MODULE)
        .with("envs/root.hcl", root)
        .with(
            "envs/b/terragrunt.hcl",
            format!("{include}inputs = {{ value = \"one\" }}\n"),
        );
    files
        .with("envs/a/terragrunt.hcl", &reader)
        .with("envs/c/terragrunt.hcl", reader)
}

pub fn attribute(world: &World, unit: &str, name: &str) -> Value {
    let instances = World::instances(&world.state(&format!("{unit}.tfstate")));
    instances
        .first()
        .map(|(_, instance)| {
            instance["attributes"][name]
                .get("value")
                .unwrap_or(&instance["attributes"][name])
                .clone()
        })
        .unwrap_or_default()
}

#[track_caller]
pub fn assert_readers_have_the_real_id(world: &World) {
    let id = attribute(world, "b", "id");
    assert!(id.is_string());
    assert_eq!(
        [
            attribute(world, "a", "input"),
            attribute(world, "c", "input")
        ],
        [id.clone(), id]
    );
}

fn applied_in_order(world: &World) -> Vec<String> {
    let order = std::fs::read_to_string(world.path("applied"))
        .unwrap()
        .lines()
        .map(str::to_owned)
        .collect();
    std::fs::remove_file(world.path("applied")).unwrap();
    order
}

#[test]
fn a_tree_is_deployed_changed_checked_and_destroyed() {
    let world = World::new();
    let (sandbox, files, request) = (
        world.sandbox(&[]),
        tree(&world, ""),
        json!({"dir": "envs", "stack": "s"}),
    );
    let validate = json!({"command": "validate", "dir": "envs", "source": world.source(&files)});
    assert_has(
        sandbox.invoke(&validate).failure("validation_failed"),
        &[
            "3 problems",
            "envs/root.hcl:2: not formatted",
            "terragrunt hcl fmt",
        ],
    );
    let plan = world.plan(&sandbox, &files, request.clone()).ok();
    assert_eq!(
        plan["summary"],
        "3 to add, 3 outputs to change, 2 units deferred. Warnings: runs_code."
    );
    assert_has(
        world.report(&plan, "report.html"),
        &[
            "Order of units",
            "within_preview",
            "input = <ins>(known after apply)",
            "hooks run commands, perhaps as the apply role, in envs/b, envs/a, envs/c: note.",
        ],
    );
    assert_eq!(
        world.cold_sandbox(&[]).invoke(&World::apply_of(&plan)).ok()["status"],
        "applied"
    );
    assert_readers_have_the_real_id(&world);
    assert_eq!(applied_in_order(&world)[0], "b");
    assert_eq!(
        sandbox
            .invoke(&json!({"command": "drift", "stack": "s"}))
            .ok()["status"],
        "clean"
    );

    let changed = files.replacing("envs/b/terragrunt.hcl", "one", "two");
    let refused = world.plan(&sandbox, &changed, json!({"dir": "envs", "max_destroy": 2}));
    assert_has(
        refused.failure("guard_violated"),
        &["terraform_data.this in envs/b, terraform_data.this in envs/a"],
    );
    assert_eq!(
        world.deploy(&sandbox, &changed, request.clone())["destroy"],
        3
    );
    assert_readers_have_the_real_id(&world);

    let mut without_c = changed.clone();
    without_c.0.remove("envs/c/terragrunt.hcl");
    let removed = world.plan(&sandbox, &without_c, request).ok();
    assert_eq!(
        (text(&removed["status"]), world.warning_codes(&removed)),
        (
            "planned",
            ["runs_code", "removed_unit"].map(String::from).into()
        )
    );

    applied_in_order(&world);
    world.deploy(&sandbox, &changed, json!({"dir": "envs", "destroy": true}));
    assert_eq!(applied_in_order(&world)[2], "b");
    assert_eq!(
        ["a", "b", "c"].map(|unit| attribute(&world, unit, "id")),
        [Value::Null, Value::Null, Value::Null]
    );
}

#[test]
fn mocks_are_shown_and_never_applied() {
    let world = World::new();
    let (sandbox, files) = (
        world.sandbox(&[]),
        tree(
            &world,
            "mock_outputs = { id = \"mock-id\" }\nskip_outputs = null",
        ),
    );
    assert_has(
        world
            .plan(&sandbox, &files, json!({"dir": "envs/a"}))
            .failure("dependency_not_applied"),
        &["Apply envs/b first"],
    );
    let applied = world.deploy(&sandbox, &files, json!({"dir": "envs", "engine": "tofu"}));
    assert!(!world.report(&applied, "report.html").contains("mock-id"));
    assert_readers_have_the_real_id(&world);

    let outside = world.deploy(
        &sandbox,
        &files
            .clone()
            .replacing("envs/b/terragrunt.hcl", "one", "two"),
        json!({"dir": "envs/a", "engine": "tofu"}),
    );
    assert_eq!(
        (&outside["has_changes"], attribute(&world, "b", "input")),
        (&json!(false), json!("one"))
    );
    let merged = tree(
        &world,
        "mock_outputs = { missing = \"mock\" }\nmock_outputs_merge_strategy_with_state = \"shallow\"",
    );
    assert_has(
        world
            .plan(&sandbox, &merged, json!({"dir": "envs", "engine": "tofu"}))
            .failure("dependency_not_applied"),
        &["`missing`"],
    );
}

#[test]
fn a_unit_that_leaves_its_provisional_plan_needs_approval_unless_the_rule_allows_it() {
    for (rule, status) in [
        ("within_preview", "needs_approval"),
        ("non_destructive", "applied"),
    ] {
        let world = World::new();
        let sandbox = world.sandbox(&[]);
        // The hash of a stand-in looks known, and turns out wrong.
        let mut files = tree(&world, "").replacing(
            "envs/a/terragrunt.hcl",
            "dependency.b.outputs.id",
            "sha1(dependency.b.outputs.id)",
        );
        files.0.remove("envs/c/terragrunt.hcl");
        let result = sandbox
            .invoke(&World::apply_of(
                &world
                    .plan(&sandbox, &files, json!({"dir": "envs", "deferred": rule}))
                    .ok(),
            ))
            .ok();
        assert_eq!(result["status"], status);
        if status == "needs_approval" {
            assert_eq!(
                (attribute(&world, "a", "id"), &result["add"]),
                (Value::Null, &json!(1))
            );
            sandbox.invoke(&World::apply_of(&result)).ok();
        }
        assert_eq!(text(&attribute(&world, "a", "input")).len(), 40);
    }
}

#[test]
fn a_failed_unit_blocks_only_what_depends_on_it() {
    let world = World::new();
    let (sandbox, files) = (world.sandbox(&[]), tree(&world, ""));
    let after_a = files.text("envs/c/terragrunt.hcl").replace("../b", "../a");
    let files = files
        .replacing(
            "envs/a/terragrunt.hcl",
            "inputs = {",
            "inputs = { command = \"exit 7\",",
        )
        .with("envs/d/terragrunt.hcl", after_a);
    let apply = World::apply_of(&world.plan(&sandbox, &files, json!({"dir": "envs"})).ok());
    assert_has(
        sandbox.invoke(&apply).failure("apply_failed"),
        &[
            "exit status 7",
            "envs/a failed, envs/b applied, envs/c applied, envs/d not started",
        ],
    );
    assert_eq!(
        (
            attribute(&world, "c", "input"),
            attribute(&world, "d", "id")
        ),
        (attribute(&world, "b", "id"), Value::Null)
    );
}

#[test]
fn cycles_profiles_and_a_missing_terragrunt_say_what_to_change() {
    let world = World::new();
    let (sandbox, files, request) = (world.sandbox(&[]), tree(&world, ""), json!({"dir": "envs"}));
    let cyclic = files.clone().with(
        "envs/b/terragrunt.hcl",
        files.text("envs/a/terragrunt.hcl").replace("../b", "../a"),
    );
    assert_has(
        world
            .plan(&sandbox, &cyclic, request.clone())
            .failure("dependency_cycle"),
        &["envs/a, envs/b\n"],
    );
    let Ending::Failed(_, message) = world.plan(
        &sandbox,
        &files
            .clone()
            .replacing("envs/root.hcl", "region =", "profile = \"stg\", region ="),
        request.clone(),
    ) else {
        panic!()
    };
    assert_has(message, &["remove `profile`"]);

    let without = world.sandbox(&[("PATH", &world.path_with(&["terraform", "git", "sh"]))]);
    assert_has(
        world
            .plan(&without, &files, request.clone())
            .failure("tool_not_found"),
        &["tools/terragrunt/VERSION/terragrunt"],
    );
    let (key, program) = (
        format!("{}/tools/terragrunt/1.0.6/terragrunt", world.store),
        guards::tool("conda/bin/terragrunt"),
    );
    world.aws.put(&key, std::fs::read(&program).unwrap());
    world.aws.put(
        &format!("{key}.sha256"),
        guards::succeed(world.command("sha256sum").arg(program)),
    );
    assert_eq!(world.plan(&without, &files, request).ok()["add"], 3);
}

#[test]
fn units_keep_their_order_when_the_one_between_them_is_left_out() {
    let include = "include \"root\" { path = find_in_parent_folders(\"root.hcl\") }\n";
    // The order of the names is the wrong one.
    for (between, exclusion) in [
        (
            "envs/in/b",
            "exclude {\n if = true\n actions = [\"all\"]\n}\n",
        ),
        ("envs/out", ""),
    ] {
        let world = World::new();
        let sandbox = world.sandbox(&[("TFRELAY_PARALLEL_UNITS", "1")]);
        let after = |other: &str| {
            format!("{include}dependencies {{ paths = [\"${{get_repo_root()}}/{other}\"] }}\n")
        };
        let mut files = tree(&world, "");
        files.0.retain(|name, _| !name.ends_with("terragrunt.hcl"));
        let between_file = format!("{between}/terragrunt.hcl");
        let files = files
            .with("envs/in/a/terragrunt.hcl", after(between))
            .with("envs/in/c/terragrunt.hcl", include);
        world.deploy(
            &sandbox,
            &files.clone().with(&between_file, after("envs/in/c")),
            json!({"dir": "envs"}),
        );
        applied_in_order(&world);

        let files = files
            .with(&between_file, after("envs/in/c") + exclusion)
            .replacing("module/main.tf", "plain", "new");
        world.deploy(&sandbox, &files, json!({"dir": "envs/in"}));
        assert_eq!(applied_in_order(&world), ["in/c", "in/a"]);
    }
}

#[test]
fn a_plan_that_continues_still_knows_the_secrets_of_the_units_before() {
    let world = World::new();
    let wait = format!(
        "touch {0}/waiting; until test -e {0}/go; do sleep 0.05; done",
        world.path("").display()
    );
    let reader = format!(
        "terraform {{\n before_hook \"wait\" {{\n commands = [\"plan\"]\n execute = [\"sh\", \"-c\", \"{wait}\"]\n }}\n}}\ninputs"
    );
    let mut files = tree(&world, "").replacing("envs/a/terragrunt.hcl", "inputs", &reader);
    files.0.remove("envs/c/terragrunt.hcl");
    let secret = "output \"id\" {\n value = \"hunter22-of-b\"\n sensitive = true\n}";
    let files = files.replacing(
        "module/main.tf",
        "output \"id\" { value = terraform_data.this.id }",
        secret,
    );
    world.deploy(&world.sandbox(&[]), &files, json!({"dir": "envs/b"}));
    let fails = "locals { content = var.value == \"one\" ? \"\" : file(var.value) }";
    files
        .with("module/fails.tf", fails)
        .write_to(&world.path("project"));

    let plan = || {
        world.in_background(&["plan", "--dir", "envs"], |command| {
            _ = command.current_dir(world.path("project"))
        })
    };
    let first = plan();
    wait_until(|| world.path("waiting").exists());
    first.signal(nix::sys::signal::Signal::SIGINT);
    wait_until(|| first.log().contains("draining"));
    std::fs::write(world.path("go"), "").unwrap();
    first.finish();
    let log = plan().finish();
    assert_has(&log, &["error[plan_failed]", "(sensitive)"]);
    assert!(
        !log.contains("planning envs/b") && !log.contains("hunter22"),
        "{log}"
    );
}

#[test]
fn no_key_of_a_mock_is_merged_into_a_real_output() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let mocks = "mock_outputs = { network = { nested = \"mock\" } }\nmock_outputs_merge_strategy_with_state = \"deep_map_only\"";
    let mut files = tree(&world, mocks)
        .with(
            "module/network.tf",
            "output \"network\" { value = { real = \"real\" } }",
        )
        .replacing(
            "envs/a/terragrunt.hcl",
            "outputs.id",
            "outputs.network.nested",
        );
    files.0.remove("envs/c/terragrunt.hcl");
    world.deploy(&sandbox, &files, json!({"dir": "envs/b"}));
    let refused = world.plan(&sandbox, &files, json!({"dir": "envs"}));
    assert_has(
        refused.failure("dependency_not_applied"),
        &["`network.nested`"],
    );

    // These mocks are the values that the user means.
    let never_read = files.replacing(
        "envs/a/terragrunt.hcl",
        "mock_outputs =",
        "skip_outputs = true\nmock_outputs =",
    );
    world.deploy(&sandbox, &never_read, json!({"dir": "envs/a"}));
    assert_eq!(attribute(&world, "a", "input"), "mock");
}

#[test]
fn terragrunts_own_error_names_its_line_and_does_not_quote_it() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let files =
        tree(&world, "").replacing("envs/b/terragrunt.hcl", "\"one\"", "\"typed-in-password");
    let answer = world.plan(&sandbox, &files, json!({"dir": "envs"}));
    let failure = answer.failure("terragrunt_failed");
    assert_has(&failure, &["terragrunt.hcl line 2"]);
    assert!(!failure.contains("typed-in-password"), "{failure}");
}

#[test]
fn a_dependency_that_is_shared_by_reading_is_awaited_and_never_mocked() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let sharing = |path: &str| {
        let reader = r#"include "root" { path = find_in_parent_folders("root.hcl") }
locals { shared = read_terragrunt_config("../shared.hcl") }
inputs = { value = local.shared.dependency.b.outputs.id }"#;
        let shared = format!(
            "dependency \"b\" {{\n config_path = {path}\n mock_outputs = {{ id = \"mock\" }}\n}}\n"
        );
        let files = tree(&world, "").with("envs/shared.hcl", shared);
        files
            .with("envs/a/terragrunt.hcl", reader)
            .with("envs/c/terragrunt.hcl", reader)
    };
    let computed = world.plan(
        &sandbox,
        &sharing("format(\"%s/b\", get_terragrunt_dir())"),
        json!({"dir": "envs"}),
    );
    assert_has(
        computed.failure("terragrunt_failed"),
        &["mock_outputs are never applied"],
    );
    let in_json = r#"{"dependency": {"b": {"config_path": "b", "mock_outputs": {"id": "mock"}}}}"#;
    let in_json = sharing("\"b\"").with("envs/shared.hcl.json", in_json);
    let in_json = in_json.replacing("envs/a/terragrunt.hcl", "shared.hcl", "shared.hcl.json");
    world.deploy(&sandbox, &in_json, json!({"dir": "envs"}));
    assert_readers_have_the_real_id(&world);
}
