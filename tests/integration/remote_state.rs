//! A plan that is made on another state's outputs.

use crate::{support::*, terragrunt};

fn upstream(world: &World, used: &str, unused: &str) -> Files {
    let main = format!(
        "output \"used\" {{ value = \"{used}\" }}\noutput \"unused\" {{ value = \"{unused}\" }}\noutput \"password\" {{\n value = \"hunter2-upstream\"\n sensitive = true\n}}"
    );
    world.named_root("upstream", &main)
}

fn reader(world: &World, more_config: &str) -> Files {
    world.root(&format!(
        r#"data "terraform_remote_state" "up" {{
          backend = "s3"
          config = {{ bucket = "{}", key = "upstream.tfstate", skip_credentials_validation = true{more_config} }}
        }}
        resource "terraform_data" "a" {{
          input = [data.terraform_remote_state.up.outputs.used, data.terraform_remote_state.up.outputs.password]
        }}"#,
        world.states
    ))
}

#[test]
fn a_plan_is_refused_once_an_output_that_it_uses_has_changed() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let missing = world.plan(&sandbox, &reader(&world, ""), json!({}));
    assert_has(
        missing.failure("plan_failed"),
        &["Apply the root that writes that state first"],
    );
    world.deploy(&sandbox, &upstream(&world, "one", "one"), json!({}));
    let plan = world.plan(&sandbox, &reader(&world, ""), json!({})).ok();
    for file in ["plan.txt", "report.html"] {
        assert!(
            !world.report(&plan, file).contains("hunter2-upstream"),
            "{file} shows a sensitive output"
        );
    }

    world.deploy(&sandbox, &upstream(&world, "two", "one"), json!({}));
    let changed = format!(
        "an upstream output (used of s3://{}/upstream.tfstate) has changed",
        world.states
    );
    assert_has(
        sandbox
            .invoke(&World::apply_of(&plan))
            .failure("stale_plan"),
        &[&changed, "Nothing was applied"],
    );

    world.deploy(&sandbox, &upstream(&world, "one", "two"), json!({}));
    assert_eq!(
        sandbox.invoke(&World::apply_of(&plan)).ok()["status"],
        "applied"
    );
}

#[test]
fn a_state_that_only_the_root_can_read_is_warned_of() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    world.deploy(&sandbox, &upstream(&world, "one", "one"), json!({}));
    let files = reader(
        &world,
        r#", profile = "own", shared_config_files = ["config"]"#,
    )
    .with(
        "config",
        "[profile own]\naws_access_key_id = dummy\naws_secret_access_key = dummy",
    );
    let plan = world.plan(&sandbox, &files, json!({})).ok();
    assert_eq!(world.warning_codes(&plan), ["unchecked_upstream"]);
    assert!(
        !world
            .report(&plan, "report.html")
            .contains("hunter2-upstream")
    );
    assert_eq!(
        sandbox.invoke(&World::apply_of(&plan)).ok()["status"],
        "applied"
    );
}

#[test]
fn a_terragrunt_plan_is_refused_once_a_dependency_outside_it_has_changed() {
    let world = World::new();
    let (sandbox, files) = (world.sandbox(&[]), terragrunt::tree(&world, ""));
    world.deploy(&sandbox, &files, json!({"dir": "envs/b"}));
    let plan = world.plan(&sandbox, &files, json!({"dir": "envs/a"})).ok();
    world.deploy(
        &sandbox,
        &files.replacing("envs/b/terragrunt.hcl", "one", "two"),
        json!({"dir": "envs/b"}),
    );
    assert_has(
        sandbox
            .invoke(&World::apply_of(&plan))
            .failure("stale_plan"),
        &["(id of envs/b) has changed"],
    );
}
