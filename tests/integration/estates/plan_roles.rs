//! The provider, the backend, a remote state and Terragrunt each name one role for plan and apply.

use std::collections::BTreeSet;

use super::*;

fn role(world: &World, name: &str) -> String {
    format!("arn:aws:iam::{}:role/{name}", world.aws.id)
}

fn mapping_sandbox(world: &World) -> Sandbox {
    let map = "arn:aws:iam::*:role/write=arn:aws:iam::*:role/read";
    world.sandbox(&[
        ("TFRELAY_PLAN_ROLES", map),
        ("AWS_ENDPOINT_URL_STS", &world.endpoint),
    ])
}

/// Returns the roles that have made calls of their own since the last look.
fn roles_used(world: &World) -> Vec<String> {
    let calls = world
        .take_calls()
        .into_iter()
        .filter(|call| call.from_terraform);
    let keys = BTreeSet::from_iter(
        calls
            .filter(|call| call.service != "sts")
            .map(|call| call.access_key),
    );
    let name = |key: &String| {
        world
            .aws
            .arn_of(key)
            .split('/')
            .nth(1)
            .unwrap_or("none")
            .to_owned()
    };
    Vec::from_iter(BTreeSet::from_iter(keys.iter().map(name)))
}

#[test]
fn a_plan_only_ever_has_the_role_that_reads_and_its_apply_the_codes_own() {
    let world = World::sharing_cache();
    let assumes = format!(
        "assume_role = {{ role_arn = \"{}\", external_id = \"x=y\" }}",
        role(&world, "write")
    );
    let main = format!(
        r#"provider "aws" {{
          assume_role {{ role_arn = "{}" }}
        }}
        data "terraform_remote_state" "other" {{
          backend = "s3"
          config  = {{ bucket = "{}", key = "other.tfstate", {assumes} }}
        }}
        resource "aws_sns_topic" "t" {{ name = data.terraform_remote_state.other.outputs.word }}"#,
        role(&world, "write"),
        world.states,
    );
    let files = world
        .root(&main)
        .replacing(
            "settings.tf",
            "skip_credentials_validation = true",
            &assumes,
        )
        .with(LOCK_FILE, lock_file(&["aws"], "terraform"));
    let sandbox = mapping_sandbox(&world);
    world.deploy(&sandbox, &world.named_root("other", HOLDS_WORD), json!({}));

    world.take_calls();
    let plan = world.plan(&sandbox, &files, json!({})).ok();
    assert_eq!(roles_used(&world), ["read"]);
    assert!(!world.warning_codes(&plan).contains(&"shared_role".into()));
    sandbox.invoke(&World::apply_of(&plan)).ok();
    assert_eq!(roles_used(&world), ["write"]);
    assert_eq!(world.aws.topics().len(), 1);

    let other_role = files.replacing(
        "main.tf",
        "role/write\" }\n        }\n        data",
        "role/other\" }\n        }\n        data",
    );
    let plan = world.plan(&sandbox, &other_role, json!({})).ok();
    assert_eq!(roles_used(&world), ["other", "read"]);
    assert_eq!(world.warning_codes(&plan), ["shared_role"]);
}

#[test]
fn terragrunts_iam_role_follows_the_same_map() {
    let world = World::new();
    let files = world.root(HOLDS_WORD).with(
        "terragrunt.hcl",
        format!("iam_role = \"{}\"", role(&world, "write")),
    );
    let sandbox = mapping_sandbox(&world);
    let plan = world.plan(&sandbox, &files, json!({})).ok();
    assert_eq!(
        (roles_used(&world), world.warning_codes(&plan)),
        (vec!["read".into()], vec![])
    );
    sandbox.invoke(&World::apply_of(&plan)).ok();
    assert_eq!(roles_used(&world), ["write"]);
}
