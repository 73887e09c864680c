//! The suggested blocks spare every destroy, and the objects keep their ids.

use std::collections::BTreeSet;

use super::aws_root;
use crate::support::*;

/// Returns the blocks of the report, by the unit that they belong in.
fn suggested_blocks(world: &World, plan: &Value) -> Vec<(String, String)> {
    let report = world.report(plan, "summary.md");
    let (_, rest) = report
        .split_once("```hcl\n")
        .unwrap_or_else(|| panic!("{report}"));
    let hcl = rest.split("```").next().unwrap();
    let of_unit = |part: &str| {
        part.split_once('\n')
            .map(|(unit, code)| (unit.into(), code.into()))
    };
    hcl.split("# In ").filter_map(of_unit).collect()
}

fn ids(world: &World) -> BTreeSet<String> {
    let instances = ["a", "b"]
        .into_iter()
        .flat_map(|root| World::instances(&world.state(&format!("{root}.tfstate"))));
    instances
        .map(|(_, it)| text(&it["attributes"]["id"]).to_owned())
        .collect()
}

/// Plans the change, adds the suggested blocks and applies. Returns how many objects have moved.
fn follow_suggestions(world: &World, sandbox: &Sandbox, mut files: Files) -> usize {
    let (request, before) = (json!({"units": ["a", "b"]}), ids(world));
    let plan = world.plan(sandbox, &files, request.clone()).ok();
    let moves = world.summary(&plan)["moves"].as_array().unwrap().len();
    assert_has(text(&plan["summary"]), &["could be a move"]);
    for (unit, blocks) in suggested_blocks(world, &plan) {
        files = files.with(&format!("{unit}/moves.tf"), blocks);
    }
    let applied = world.deploy(sandbox, &files, request);
    assert_eq!(
        (&applied["add"], &applied["destroy"]),
        (&json!(0), &json!(0)),
        "{applied:#}"
    );
    assert_eq!(ids(world), before);
    moves
}

#[test]
fn the_command_line_prints_the_block_that_spares_a_destroy() {
    let world = World::new();
    let named = |name| {
        world.root(&format!(
            "resource \"terraform_data\" \"{name}\" {{ input = 1 }}"
        ))
    };
    world.deploy(&world.sandbox(&[]), &named("old"), json!({}));
    named("new").write_to(&world.path("root"));
    assert_has(
        guards::succeed(&mut world.cli("root", &["plan"])),
        &["moved {\n  from = terraform_data.old\n  to   = terraform_data.new\n}"],
    );
}

/// Gives each of eight objects a root, a name and a shape by chance.
fn arranged(world: &World, random: &mut fastrand::Rng, round: usize) -> Files {
    let mut mains = [String::new(), String::new()];
    for object in 0..8 {
        let name = format!("n{round}_{object}");
        let resource = |meta: &str| {
            format!(
                "resource \"terraform_data\" \"{name}\" {{\n{meta}\ninput = \"object {object}\"\n}}\n"
            )
        };
        mains[random.usize(..2)] += &match random.usize(..4) {
            0 => resource(""),
            1 => resource("count = 1"),
            2 => resource(r#"for_each = toset(["a \"$${key}"])"#),
            _ => format!(
                "module \"{name}\" {{\nsource = \"../module\"\ninput = \"object {object}\"\n}}\n"
            ),
        };
    }
    let module = "variable \"input\" {}\nresource \"terraform_data\" \"it\" { input = var.input }";
    let files = Files::default().with("module/main.tf", module);
    files
        .with_folder("a", world.named_root("a", &mains[0]))
        .with_folder("b", world.named_root("b", &mains[1]))
}

#[test]
fn seeded_renames_within_and_between_roots_keep_every_object() {
    let seed = std::env::var("MOVES_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    world.deploy(
        &sandbox,
        &arranged(&world, &mut random, 0),
        json!({"units": ["a", "b"]}),
    );
    for round in 1..4 {
        assert_eq!(
            follow_suggestions(&world, &sandbox, arranged(&world, &mut random, round)),
            8
        );
    }
}

#[test]
fn aws_objects_move_with_what_they_refer_to_and_an_import_with_no_resource_gets_its_code() {
    let world = World::sharing_cache();
    let sandbox = world.sandbox(&[]);
    let network = |name: &str| {
        format!(
            r#"resource "aws_vpc" "{name}" {{ cidr_block = "10.0.0.0/16" }}
            resource "aws_subnet" "{name}" {{
              count = 2
              vpc_id = aws_vpc.{name}.id
              cidr_block = "10.0.${{count.index}}.0/24"
            }}
            "#
        )
    };
    let role = r#"resource "aws_iam_role" "app" {
      name = "app"
      assume_role_policy = jsonencode({ Version = "2012-10-17", Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }] })
    }
    "#;
    let tree = |a: &str, b: &str| {
        let files = Files::default().with_folder("a", aws_root(&world, "a", a));
        files.with_folder("b", aws_root(&world, "b", b))
    };
    world.deploy(
        &sandbox,
        &tree(&(network("old") + role), ""),
        json!({"units": ["a", "b"]}),
    );
    assert_eq!(
        follow_suggestions(&world, &sandbox, tree(&network("new"), role)),
        4
    );

    let secret = "a-password-in-two-places";
    let parameter =
        json!({"Name": "found", "Value": secret, "Description": secret, "Type": "SecureString"});
    world.aws.json("ssm", "AmazonSSM.PutParameter", parameter);
    let import = "import {\nto = aws_ssm_parameter.found\nid = \"found\"\n}";
    let request =
        json!({"command": "preview", "source": world.source(&aws_root(&world, "c", import))});
    let preview = sandbox.invoke(&request);
    let failure = preview.failure("plan_failed");
    assert_has(
        &failure,
        &[r#"resource "aws_ssm_parameter" "found""#, "SecureString"],
    );
    assert!(!failure.contains(secret), "{failure}");
    let pages = world.aws.list(&world.store, "reports/preview-");
    let page = pages
        .iter()
        .find(|key| key.ends_with("report.html"))
        .unwrap();
    assert_has(world.aws.read(page), &["SecureString"]);
}
