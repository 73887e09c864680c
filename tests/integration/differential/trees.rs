//! One tree for each feature of Terragrunt, applied and perhaps destroyed.

use super::*;

const MODULE: &str = r#"variable "v" { default = "plain" }
variable "command" { default = "true" }
resource "terraform_data" "a" {
  input = var.v
  provisioner "local-exec" { command = var.command }
}
output "v" { value = "${terraform_data.a.output}!" }"#;

const ROOT: &str = r#"remote_state {
  backend = "local"
  generate = { path = "backend.tf", if_exists = "overwrite" }
  config = { path = "${get_original_terragrunt_dir()}/state.tfstate" }
}
"#;

fn unit(body: &str) -> String {
    format!("include \"root\" {{ path = find_in_parent_folders(\"root.hcl\") }}\n{body}\n")
}

fn tree(units: &[(&str, &str)]) -> Files {
    let with = |files: Files, (name, body): &(&str, &str)| {
        files
            .with(&format!("live/{name}/main.tf"), MODULE)
            .with(&format!("live/{name}/terragrunt.hcl"), unit(body))
    };
    units.iter().fold(
        Files::default()
            .with("root.hcl", ROOT)
            .with("tfrelay.toml", ""),
        with,
    )
}

fn needs(other: &str) -> String {
    format!("dependencies {{ paths = [\"../{other}\"] }}\n")
}

fn exclude(action: &str, more: &str) -> String {
    format!("exclude {{\n if = true\n actions = [\"{action}\"]\n {more}\n}}\n")
}

fn in_terraform(kind: &str, lines: &str) -> String {
    format!("terraform {{\n {kind} \"x\" {{\n {lines}\n }}\n}}\n")
}

/// Hooks write to `$NOTES`, and both sides must leave the same there. Returns the last summary.
fn compare(engine: &str, files: &Files, destroys: bool) -> Value {
    let world = World::new();
    let [hand, ours] = ["hand", "ours"].map(|side| world.path(side));
    [&hand, &ours]
        .into_iter()
        .for_each(|dir| files.write_to(dir));
    let mut summary = Value::Null;
    for command in ["apply"].into_iter().chain(destroys.then_some("destroy")) {
        let mut terragrunt = world.command("terragrunt");
        terragrunt
            .current_dir(hand.join("live"))
            .env("HOME", world.path("home"))
            .env("TG_TF_PATH", engine)
            .env("NOTES", hand.join("notes"));
        succeed(terragrunt.args(["run", "--all", "--non-interactive", "--", command]));
        let notes = format!("NOTES={}", ours.join("notes").display());
        let args: Vec<_> = ["live", "--engine", engine, "--env", &notes]
            .into_iter()
            .chain((command == "destroy").then_some("--destroy"))
            .collect();
        summary = through_tfrelay(&world, "ours", &args);
        assert_eq!(states(&ours), states(&hand), "{command}");
        let notes = [&ours, &hand].map(|dir| std::fs::read_to_string(dir.join("notes")).ok());
        assert_eq!(notes[0], notes[1], "{command}");
    }
    summary
}

fn exclusions(engine: &str) {
    let (kept, with_its_own) = (
        needs("b") + "prevent_destroy = true",
        needs("e") + &exclude("destroy", "exclude_dependencies = true"),
    );
    let (to_a, to_d) = (needs("a"), needs("d"));
    let units = [
        ("a", ""),
        ("b", &*to_a),
        ("c", &kept),
        ("d", ""),
        ("e", &to_d),
        ("f", &with_its_own),
        ("g", &exclude("all", "")),
        ("h", ""),
    ];
    let summary = compare(
        engine,
        &tree(&units).with("live/.terragrunt-excludes", "# not yet\nh\n"),
        true,
    );
    assert_eq!(
        summary["changes"],
        json!([{"unit": "live/d", "address": "terraform_data.a", "action": "delete"}])
    );
    assert_eq!(
        compare(engine, &tree(&[("a", &exclude("apply", ""))]), false)["status"],
        "no_changes"
    );
}

fn settings(engine: &str) {
    let reader =
        "dependency \"a\" { config_path = \"../a\" }\ninputs = { v = dependency.a.outputs.v }";
    let printing = r#"locals { v = run_cmd("echo", "[printed]") }
        inputs = { v = local.v }
        download_dir = "${get_terragrunt_dir()}/../../elsewhere"
        "#
    .to_owned()
        + &in_terraform(
            "after_hook",
            "commands = [\"apply\"]\n execute = [\"sh\", \"-c\", \"echo hooked >> $NOTES\"]",
        );
    let arguments = in_terraform(
        "extra_arguments",
        "commands = [\"plan\", \"apply\"]\n arguments = [\"-parallelism\", \"1\", \"-var\", \"v=given\"]",
    );
    let stack = "unit \"one\" {\n source = \"${get_terragrunt_dir()}/../../catalog\"\n path = \"one\"\n values = { v = \"stacked\" }\n}";
    let files = tree(&[("a", &printing), ("b", reader), ("c", &arguments)])
        .with("live/s/terragrunt.stack.hcl", stack)
        .with("catalog/main.tf", MODULE)
        .with("live/base/main.tf", MODULE)
        .with(
            "live/base/terragrunt.hcl",
            format!("{ROOT}inputs = {{ v = \"included\" }}"),
        )
        .with("live/copy/main.tf", MODULE)
        .with(
            "live/copy/terragrunt.hcl",
            "include \"base\" { path = \"../base/terragrunt.hcl\" }",
        )
        .with("catalog/terragrunt.hcl", unit("inputs = { v = values.v }"));
    assert_eq!(compare(engine, &files, false)["add"], 6);
}

fn errors(engine: &str) {
    let ignore = |pattern: &str| {
        format!("errors {{\n ignore \"x\" {{ ignorable_errors = [\".*{pattern}.*\"] }}\n}}\n")
    };
    let at_apply = ignore("local-exec provisioner error")
        + "inputs = { command = \"exit 3\" }\n"
        + &in_terraform(
            "error_hook",
            "commands = [\"apply\"]\n on_errors = [\".*exit status 3.*\"]\n execute = [\"sh\", \"-c\", \"echo heard >> $NOTES\"]",
        );
    let files = tree(&[
        ("a", &at_apply),
        ("b", &needs("a")),
        ("c", &ignore("Invalid function argument")),
    ]);
    let files = files.with(
        "live/c/bad.tf",
        "output \"bad\" { value = file(\"absent\") }",
    );
    assert_has(
        compare(engine, &files, false)["warnings"].to_string(),
        &["skipped_unit", "live/c is left out"],
    );
}

#[test]
fn exclusions_with_terraform() {
    exclusions("terraform");
}

#[test]
fn settings_with_terraform() {
    settings("terraform");
}

#[test]
fn errors_with_terraform() {
    errors("terraform");
}

#[test]
#[ignore = "slow; `make differential` runs it"]
fn all_with_tofu() {
    [exclusions, settings, errors]
        .iter()
        .for_each(|case| case("tofu"));
}

/// Where tfrelay must differ from a run by hand.
#[test]
fn what_cannot_work_as_by_hand_is_named() {
    let world = World::new();
    let plan = |name: &str, files: Files| {
        files.write_to(&world.path(name));
        world.cli(name, &["plan", "live"])
    };
    let for_apply = in_terraform(
        "extra_arguments",
        "commands = [\"apply\"]\n arguments = [\"-var\", \"v=hunter22\"]",
    );
    let hook = in_terraform(
        "before_hook",
        "commands = [\"apply\"]\n execute = [\"no-such-program\"]",
    );
    let saving = r#"terraform {
      extra_arguments "x" {
        commands = ["plan"]
        arguments = ["-out", "kept.plan"]
      }
      after_hook "x" {
        commands = ["plan"]
        execute = ["terraform", "show", "kept.plan"]
      }
    }"#;
    let flaky = r#"errors {
      retry "x" {
        retryable_errors = [".*not yet.*"]
        max_attempts = 2
        sleep_interval_sec = 0
      }
    }"#;
    let second_time = format!(
        "test -e {0} && echo {{}} || {{ touch {0}; echo not yet >&2; exit 1; }}",
        world.path("tried").display()
    );
    let files = tree(&[("a", ""), ("b", &hook), ("c", saving), ("d", flaky)])
        .with(
            "live/d/flaky.tf",
            format!("data \"external\" \"x\" {{ program = [\"sh\", \"-c\", \"{second_time}\"] }}"),
        )
        .with("live/e/main.tf", MODULE)
        .with(
            "live/e/terragrunt.hcl.json",
            r#"{"inputs": {"v": "from-json"}, "dependencies": {"paths": ["../a"]}}"#,
        );
    let shown = succeed(&mut plan("named", files));
    assert_has(
        &shown,
        &[
            "starts no-such-program",
            "errors.retry holds for init and plan",
            "5 to add",
        ],
    );
    assert_has(succeed(&mut world.cli("named", &["show"])), &["from-json"]);

    let coloured = in_terraform(
        "after_hook",
        r#"commands = ["plan"]
        execute = ["sh", "-c", "printf '\\033[31mred' >&2; exit 1"]"#,
    );
    for (at, (body, why)) in [
        ("terraform_binary = \"tofu\"", "terraform_binary"),
        (&coloured, "red"),
        (&for_apply, "gives -var=v to apply alone"),
    ]
    .into_iter()
    .enumerate()
    {
        let said = guards::fail(&mut plan(&format!("refused{at}"), tree(&[("a", body)])));
        assert!(
            said.contains(why) && !said.contains('\u{1b}') && !said.contains("hunter22"),
            "{said}"
        );
    }
}
