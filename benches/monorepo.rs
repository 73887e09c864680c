//! Trees of plain roots.

use crate::{
    jobs::{by_hand, parameters},
    measure::{figure, interleaved, seconds},
    support::{guards::succeed, *},
};

/// Roots that call one module, which holds `main`. With `has_layers`, nine in ten read the first of their ten, by a computed key.
pub fn roots(world: &World, count: usize, main: &str, lock: &str, has_layers: bool) -> Files {
    let add = |files: Files, at: usize| {
        let read = format!(
            "variable \"layer\" {{ default = \"r{}\" }}\nlocals {{ key = format(\"%s.tfstate\", var.layer) }}\ndata \"terraform_remote_state\" \"base\" {{\n backend = \"s3\"\n config = {{ bucket = \"{}\", key = local.key }}\n}}\n",
            at - at % 10,
            world.states
        );
        let root = world
            .root("module \"m\" { source = \"../../module\" }\n")
            .replacing("settings.tf", "main.tfstate", &format!("r{at}.tfstate"));
        let root = root.with(LOCK_FILE, lock).with(
            "read.tf",
            if has_layers && !at.is_multiple_of(10) {
                &read
            } else {
                ""
            },
        );
        files.with_folder(&format!("roots/r{at}"), root)
    };
    (0..count).fold(Files::default().with("module/main.tf", main), add)
}

pub fn listing() {
    let world = World::new();
    roots(&world, 1500, "", "", true).write_to(&world.path("project"));
    let list = || {
        seconds(|| {
            assert_eq!(
                succeed(&mut world.cli("project", &["units", "roots", "--json"]))
                    .matches(" reads ")
                    .count(),
                1350
            )
        })
    };
    interleaved(7, [("tfrelay units, 1,500 roots", &list)]);
}

fn plan(world: &World, sandbox: &Sandbox, request: &Value, source: &str) -> f64 {
    seconds(|| {
        assert_eq!(
            world.action(sandbox, request.clone(), source).variables()["status"],
            "planned"
        )
    })
}

pub fn one_changed() {
    let request =
        json!({"command": "plan", "dir": "roots", "units": "*", "stack": "s", "only": "changed"});
    let aws_lock = lock_file(&["aws"], "terraform");
    let changes = [
        (
            "light",
            "resource \"terraform_data\" \"a\" { count = 20 }".into(),
            "",
        ),
        ("AWS", parameters(20, "one"), &*aws_lock),
    ];
    for count in [10, 1000] {
        let world = World::sharing_cache();
        let (sandbox, files) = (world.sandbox(&[]), roots(&world, count, "", "", false));
        let planned = world.action(&sandbox, request.clone(), &world.artifact(files.zip()));
        assert_eq!(
            world
                .action(&sandbox, json!("apply"), &planned.output)
                .variables()["status"],
            "applied"
        );
        for (kind, main, lock) in &changes {
            let changed = files
                .clone()
                .with("roots/r1/new.tf", main)
                .with(&format!("roots/r1/{LOCK_FILE}"), lock);
            let mut alone = changed.clone();
            alone
                .0
                .retain(|name, _| name.starts_with("roots/r1/") || name.starts_with("module/"));
            let [among, alone] = [changed, alone].map(|files| world.artifact(files.zip()));
            plan(&world, &sandbox, &request, &among);
            let lone = json!({"command": "plan", "dir": "roots/r1"});
            let [alone, all] = interleaved(
                7,
                [
                    (&format!("one {kind} root alone"), &|| {
                        plan(&world, &sandbox, &lone, &alone)
                    }),
                    (&format!("the same, changed among {count}"), &|| {
                        plan(&world, &sandbox, &request, &among)
                    }),
                ],
            );
            figure("over the root alone", all / alone, "");
            world.take_calls();
            plan(&world, &sandbox, &request, &among);
            figure(
                "its S3 requests",
                world
                    .take_calls()
                    .iter()
                    .filter(|call| call.service == "s3")
                    .count() as f64,
                "",
            );
        }
    }
}

pub fn against_a_loop() {
    let random = "resource \"random_id\" \"a\" {\n count = 2\n byte_length = 4\n}";
    for (count, kind, main, lock) in [
        (
            10,
            "AWS roots",
            &*parameters(2, "root"),
            lock_file(&["aws"], "terraform"),
        ),
        (
            100,
            "roots with the random provider",
            random,
            lock_file(&["random"], "terraform"),
        ),
        (
            100,
            "roots with no provider",
            "resource \"terraform_data\" \"a\" { count = 2 }",
            String::new(),
        ),
    ] {
        let world = World::sharing_cache();
        let (sandbox, files) = (world.sandbox(&[]), roots(&world, count, main, &lock, false));
        let (request, source) = (
            json!({"command": "plan", "dir": "roots", "units": "*"}),
            world.artifact(files.zip()),
        );
        plan(
            &world,
            &sandbox,
            &json!({"command": "plan", "dir": "roots/r0"}),
            &source,
        );
        let hand = || {
            by_hand(
                &world,
                &files,
                "for root in roots/*; do terraform -chdir=$root init; terraform -chdir=$root plan -out=p; done",
            )
        };
        let [hand, job] = interleaved(
            3,
            [
                (&format!("a loop over {count} {kind}"), &hand),
                ("plan job, warm", &|| {
                    plan(&world, &sandbox, &request, &source)
                }),
            ],
        );
        figure("the job over the loop", job / hand, "");
    }
}
