//! A script builds what Terraform packs, a linter reports, and a script follows the apply.

use super::*;

const PACKS_A_BUILD: &str = r#"
data "archive_file" "code" {
  type        = "zip"
  source_dir  = "build"
  output_path = "code.zip"
}
variable "password" { default = "none" }
variable "unused" { default = "" }
resource "terraform_data" "a" {
  input = data.archive_file.code.output_sha
  provisioner "local-exec" { command = "grep -q built build/index.js" }
}
output "word" { value = "at-${terraform.workspace}" }
"#;

fn lines_of(world: &World, file: &str) -> Vec<String> {
    let content = std::fs::read_to_string(world.path(file)).unwrap_or_default();
    content.lines().map(str::to_owned).collect()
}

#[test]
fn environments_share_a_table_whose_hooks_build_lint_and_follow_the_apply() {
    let world = World::new();
    let log = world.path("ran");
    let settings = format!(
        r#"dir = "{{stack}}"
        secrets = {{ TF_VAR_password = "ssm:/password" }}
        [hooks]
        before_init = [["../scripts/build.sh"]]
        after_plan = [["{}", "--force", "--format", "compact"], ["../scripts/count.sh", "<b>$HOME</b>"]]
        after_apply = [["../scripts/tell.sh", "{{stack}}"]]"#,
        tool("linters/bin/tflint").display()
    );
    let script = |code: &str| format!("#!/bin/sh\nset -e\nexec 3>>{}\n{code}\n", log.display());
    let files = Files::default()
        .with_folder("stg", world.named_root("stg", PACKS_A_BUILD))
        .with("tfrelay.toml", settings)
        .with(
            "scripts/build.sh",
            script("mkdir build; echo built > build/index.js; echo build >&3"),
        )
        .with(
            "scripts/count.sh",
            script(r#"echo "$(grep -o '"create"' | wc -l) creates $1 $TF_VAR_password""#),
        )
        .with(
            "scripts/tell.sh",
            script(r#"echo "$1 $(grep -o at-default)" >&3; echo told"#),
        );
    world.aws.set_parameter("/password", "hunter2-hunter2");
    let request = json!({"stack": "infra.stg", "only": "changed"});

    let plan = world
        .plan(&world.sandbox(&[]), &files, request.clone())
        .ok();
    assert_has(
        world.summary(&plan)["warnings"].to_string(),
        &["runs_code", "tell.sh"],
    );
    let page = world.report(&plan, "report.html");
    assert_has(
        &page,
        &[
            "terraform_unused_declarations",
            "2 creates &#60;b&#62;$HOME",
        ],
    );
    assert!(!page.contains("hunter2"));
    assert_has(
        world.summary(&plan)["hooks"][1]["output"].to_string(),
        &["<b>$HOME</b>"],
    );
    assert_eq!(lines_of(&world, "ran"), ["build"]);

    // Another sandbox has only the bundle, and a repeated apply runs nothing.
    for _ in 0..2 {
        world.cold_sandbox(&[]).invoke(&World::apply_of(&plan)).ok();
    }
    assert_eq!(lines_of(&world, "ran"), ["build", "stg at-default"]);
    assert_has(world.report(&plan, "apply.txt"), &["told"]);

    let sandbox = world.sandbox(&[]);
    let changed = files.replacing("scripts/build.sh", "echo built", "echo built again");
    let plan = world.plan(&sandbox, &changed, request).ok();
    assert_eq!(plan["has_changes"], true);
}

#[test]
fn a_hook_that_fails_is_missing_hangs_or_floods_leaves_nothing_applied() {
    let world = World::new();
    let (sandbox, files) = (world.sandbox(&[]), world.root(HOLDS_WORD));
    for (stage, argv, code, words) in [
        (
            "after_plan",
            json!(["sh", "-c", "echo too dear; exit 3"]),
            "hook_failed",
            "too dear",
        ),
        (
            "before_init",
            json!(["no-such-program"]),
            "tool_not_found",
            "no-such-program",
        ),
        (
            "after_plan",
            json!(["make build"]),
            "tool_not_found",
            "No shell",
        ),
        (
            "after_apply",
            json!(["./gone.sh"]),
            "tool_not_found",
            "relative to the unit",
        ),
        (
            "before_init",
            json!(["yes"]),
            "hook_failed",
            "printed over 1 MiB",
        ),
    ] {
        let failure = world
            .plan(&sandbox, &files, json!({"hooks": {stage: [argv]}}))
            .failure(code);
        assert!(failure.len() < 40_000);
        assert_has(failure, &[stage, words]);
    }

    let plan = world
        .plan(
            &sandbox,
            &files,
            json!({"hooks": {"after_apply": [["no-such-program"]]}}),
        )
        .ok();
    assert_has(
        sandbox
            .invoke(&World::apply_of(&plan))
            .failure("tool_not_found"),
        &["no-such-program"],
    );

    let started = world.path("started");
    let hangs = json!([["sh", "-c", "touch \"$0\"; sleep 600", started]]);
    let request =
        json!({"command": "plan", "source": world.source(&files), "hooks": {"before_init": hangs}});
    let ending = sandbox.invoke_draining(&request, || started.exists());
    assert_has(
        ending.failure("timed_out"),
        &["before_init", "still running"],
    );
    assert_eq!(world.state("main.tfstate"), Value::Null);
}

#[test]
fn a_hook_after_the_apply_fails_the_job_and_never_runs_twice() {
    let world = World::new();
    let plan_with = |word: &str, ending: &str| {
        let hook = json!([[
            "sh",
            "-c",
            format!("echo {word} >> \"$0\"; {ending}"),
            world.path("ran")
        ]]);
        let request = json!({"vars": {"word": word}, "hooks": {"after_apply": hook}});
        let plan = world.plan(&world.sandbox(&[]), &world.root(HOLDS_WORD), request);
        plan.ok()
    };
    let plan = plan_with("failing", "echo smoke; exit 1");
    for _ in 0..2 {
        let failure = world
            .sandbox(&[])
            .invoke(&World::apply_of(&plan))
            .failure("hook_failed");
        assert_has(failure, &["smoke"]);
    }
    assert_eq!(word_of(&world, "main"), "failing");

    let plan = plan_with("killed", "sleep 600");
    let has_started = || lines_of(&world, "ran").len() == 2;
    let ending = world
        .sandbox(&[])
        .invoke_until(&World::apply_of(&plan), has_started);
    assert_eq!(ending, Ending::Killed);
    world.expire_lease(&plan);
    let failure = world
        .sandbox(&[])
        .invoke(&World::apply_of(&plan))
        .failure("hook_failed");
    assert_has(failure, &["after_apply"]);
    assert_eq!(lines_of(&world, "ran"), ["failing", "killed"]);
    assert_eq!(
        (word_of(&world, "main"), world.lock()),
        (json!("killed"), Value::Null)
    );
}
