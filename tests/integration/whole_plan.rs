//! Everything that a plan or an apply says reaches the reviewer.

use crate::support::*;

fn warnings(world: &World, plan: &Value, code: &str) -> String {
    let all = world.summary(plan)["warnings"].as_array().unwrap().clone();
    all.iter()
        .filter(|warning| warning["code"] == code)
        .map(|warning| format!("{}\n", text(&warning["message"])))
        .collect()
}

/// A slow resource, with an action that appends to a file.
fn with_action(world: &World, event: &str) -> Files {
    let main = format!(
        r#"action "local_command" "note" {{
          config {{
            command = "sh"
            arguments = ["-c", "echo ran >> {}", sensitive("action-secret")]
          }}
        }}
        resource "terraform_data" "other" {{}}"#,
        world.path("invoked").display()
    );
    let trigger = format!(
        "lifecycle {{\n action_trigger {{\n events = [{event}]\n actions = [action.local_command.note]\n}}\n}}\n}}"
    );
    let slow = thing("slow", 1500, None);
    world.root(&format!(
        "{main}\n{}\n{trigger}",
        slow.trim_end().strip_suffix('}').unwrap()
    ))
}

#[test]
fn an_action_is_counted_shown_guarded_and_run() {
    let world = World::new();
    let (sandbox, files) = (world.sandbox(&[]), with_action(&world, "after_create"));
    let refusal = world
        .plan(&sandbox, &files, json!({"protect": "action.*"}))
        .failure("guard_violated");
    assert_has(refusal, &["forbids invoking action.local_command.note"]);

    let plan = world.plan(&sandbox, &files, json!({})).ok();
    assert_has(
        text(&plan["summary"]),
        &["2 to add, 1 to invoke. Warnings: runs_code."],
    );
    assert_eq!(
        world.summary(&plan)["changes"][2],
        json!({"unit": ".", "address": "action.local_command.note", "action": "invoke"})
    );
    for page in ["report.html", "summary.md"].map(|name| world.report(&plan, name)) {
        assert_has(
            &page,
            &["on after_create of restapi_object.slow", "echo ran"],
        );
        assert!(!page.contains("action-secret"));
    }
    assert_eq!(
        sandbox.invoke(&World::apply_of(&plan)).ok()["summary"],
        "Applied: 0 destroyed, 2 added, 0 changed, 1 invoked."
    );
    assert_has(
        world.report(&plan, "apply.txt"),
        &["action.local_command.note on after_create of restapi_object.slow: invoke finished"],
    );
}

#[test]
fn an_action_that_a_drain_has_skipped_fails_the_apply() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let plan = world
        .plan(&sandbox, &with_action(&world, "after_create"), json!({}))
        .ok();
    world.pause_apply(&plan);
    let failure = sandbox
        .finish(&World::apply_of(&plan))
        .failure("interrupted");
    assert!(!world.path("invoked").exists());
    assert_has(
        failure,
        &[
            "not seen to finish: action.local_command.note on after_create",
            "-invoke",
        ],
    );
}

#[test]
fn code_that_no_resource_change_shows_is_warned_of() {
    for engine in ["terraform", "tofu"] {
        let world = World::new();
        let sandbox = world.sandbox(&[]);
        let calling = |child: &str| {
            world
                .root("module \"m\" { source = \"./m\" }")
                .with("m/main.tf", child)
        };
        world.deploy(
            &sandbox,
            &calling("resource \"terraform_data\" \"old\" {}"),
            json!({"engine": engine}),
        );
        let child = r#"data "local_command" "who" { command = "true" }
        ephemeral "random_password" "unused" { length = 8 }
        removed {
          from = terraform_data.old
          lifecycle { destroy = true }
          provisioner "local-exec" {
            when = destroy
            command = "true"
          }
        }"#;
        let plan = world
            .plan(&sandbox, &calling(child), json!({"engine": engine}))
            .ok();
        assert_eq!(
            world.warning_codes(&plan),
            ["runs_code"],
            "{}",
            world.summary(&plan)
        );
        assert_has(
            warnings(&world, &plan, "runs_code"),
            &[
                "module.m.terraform_data.old",
                "module.m.data.local_command.who",
            ],
        );
        assert_eq!(
            sandbox.invoke(&World::apply_of(&plan)).ok()["summary"],
            "Applied: 1 destroyed, 0 added, 0 changed."
        );
    }
}

#[test]
fn terraforms_own_warnings_reach_the_report_and_the_apply() {
    let main = r#"resource "terraform_data" "a" { input = "down" }
    resource "random_string" "old" {
      length = 4
      number = true
    }
    check "health" {
      assert {
        condition = terraform_data.a.output == "up"
        error_message = "The site is down."
      }
    }"#;
    for engine in ["terraform", "tofu"] {
        let world = World::new();
        let sandbox = world.sandbox(&[]);
        let files = world
            .root(main)
            .with("terraform.tfvars", "instance_cuont = 5");
        let plan = world.plan(&sandbox, &files, json!({"engine": engine})).ok();
        assert_has(text(&plan["summary"]), &["terraform_warning"]);
        for page in [
            world.report(&plan, "report.html"),
            world.report(&plan, "summary.md"),
            warnings(&world, &plan, "terraform_warning"),
        ] {
            assert_has(page, &["instance_cuont", "Deprecated", "main.tf:4"]);
        }
        let applied = sandbox.invoke(&World::apply_of(&plan)).ok();
        for said in [
            text(&applied["summary"]),
            &applied["details"].to_string(),
            &world.report(&plan, "apply.txt"),
        ] {
            assert_has(said, &["The site is down."]);
        }
    }
}

#[test]
fn a_target_from_extra_arguments_makes_a_partial_plan() {
    for engine in ["terraform", "tofu"] {
        let world = World::new();
        let unit = "terraform {\n extra_arguments \"only\" {\n commands = [\"plan\"]\n arguments = [\"-target\", \"terraform_data.a\"]\n}\n}";
        let files = world
            .root("resource \"terraform_data\" \"a\" {}\nresource \"terraform_data\" \"b\" {}")
            .with("terragrunt.hcl", unit);
        let plan = world
            .plan(&world.sandbox(&[]), &files, json!({"engine": engine}))
            .ok();
        assert_eq!(
            (&plan["add"], world.warning_codes(&plan)),
            (&json!(1), vec!["partial_plan".to_owned()])
        );
    }
}
