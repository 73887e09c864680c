//! How the work grows with stacks and units.

use crate::{
    jobs::{by_hand, parameters},
    measure::{figure, interleaved, seconds},
    support::*,
};

pub fn drift() {
    let [few, many] = [10, 100].map(|stacks| {
        let world = World::new();
        let (sandbox, files) = (
            world.sandbox(&[]),
            world.root("resource \"terraform_data\" \"a\" { count = 20 }"),
        );
        for at in 0..stacks {
            world.deploy(
                &sandbox,
                &files,
                json!({"stack": format!("s{at}"), "backend_config": {"key": format!("s{at}")}}),
            );
        }
        let source = world.artifact(files.zip());
        (world, sandbox, source)
    });
    let check = |sandbox: &Sandbox| {
        seconds(|| {
            assert_eq!(
                sandbox
                    .invoke(&json!({"command": "drift", "stack": "s0"}))
                    .ok()["status"],
                "clean"
            )
        })
    };
    let request = json!({"command": "plan", "stack": "s0", "backend_config": {"key": "s0"}});
    let plan = || {
        seconds(|| {
            assert_eq!(
                many.0.action(&many.1, request.clone(), &many.2).variables()["status"],
                "no_changes"
            )
        })
    };
    let [_, checking, planning] = interleaved(
        15,
        [
            ("a check among 10 stacks", &|| check(&few.1)),
            ("a check among 100 stacks", &|| check(&many.1)),
            ("a plan job of the same stack", &plan),
        ],
    );
    figure("a check over a plan job", checking / planning, "");
    for (stacks, (world, sandbox, _)) in [(10, &few), (100, &many)] {
        world.take_calls();
        check(sandbox);
        figure(
            &format!("S3 requests of a check among {stacks}"),
            world.take_calls().len() as f64,
            "",
        );
    }
}

fn tree(world: &World, units: usize, main: &str, lock: &str) -> Files {
    let root = format!(
        "remote_state {{\n backend = \"s3\"\n generate = {{ path = \"backend.tf\", if_exists = \"overwrite\" }}\n config = {{ bucket = \"{}\", key = path_relative_to_include(), region = \"us-east-1\", use_lockfile = true }}\n}}",
        world.states
    );
    let unit = "include \"root\" { path = find_in_parent_folders(\"root.hcl\") }\nterraform { source = \"../../module\" }";
    let add = |files: Files, at| {
        files
            .with(&format!("envs/u{at}/terragrunt.hcl"), unit)
            .with(&format!("envs/u{at}/{LOCK_FILE}"), lock)
    };
    (0..units).fold(
        Files::default()
            .with("envs/root.hcl", root)
            .with("module/main.tf", main),
        add,
    )
}

fn plan(world: &World, sandbox: &Sandbox, files: &Files) -> f64 {
    let source = world.artifact(files.zip());
    seconds(|| {
        assert_eq!(
            world
                .action(sandbox, json!({"command": "plan", "dir": "envs"}), &source)
                .variables()["status"],
            "planned"
        )
    })
}

pub fn light_units() {
    let world = World::new();
    let (sandbox, [few, many]) = (
        world.sandbox(&[]),
        [10, 100].map(|units| tree(&world, units, "resource \"terraform_data\" \"a\" {}", "")),
    );
    plan(&world, &sandbox, &few);
    let [few, many] = interleaved(
        3,
        [
            ("10 light units", &|| plan(&world, &sandbox, &few)),
            ("100 light units", &|| plan(&world, &sandbox, &many)),
        ],
    );
    figure("100 over 10", many / few, "");
}

pub fn aws_units() {
    let world = World::sharing_cache();
    let (sandbox, files) = (
        world.sandbox(&[]),
        tree(
            &world,
            10,
            &parameters(2, "unit"),
            &lock_file(&["aws"], "terraform"),
        ),
    );
    plan(&world, &sandbox, &files);
    let hand = || {
        by_hand(
            &world,
            &files,
            "cd envs; terragrunt run --all --non-interactive --tf-path terraform plan",
        )
    };
    let [hand, job] = interleaved(
        3,
        [
            ("terragrunt run --all plan, 10 AWS units", &hand),
            ("plan job, warm", &|| plan(&world, &sandbox, &files)),
        ],
    );
    figure("the job over Terragrunt", job / hand, "");
}
