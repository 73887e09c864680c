//! What large secrets and many policies add to a plan job.

use crate::{
    measure::{figure, interleaved, megabytes, seconds},
    support::*,
};

fn plan_job(world: &World, sandbox: &Sandbox, source: &str) -> f64 {
    seconds(|| {
        assert_eq!(
            world.action(sandbox, json!("plan"), source).variables()["status"],
            "planned"
        )
    })
}

/// Beside the same values, not marked. Terraform's own work is then the same in both.
pub fn secrets() {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, count, size) in [("one of 5 MB", 1, 5_000_000), ("2,000 of 3 KB", 2000, 3000)] {
        let world = World::new();
        // Lines of printable characters, so that every escaped form differs.
        let mut value = || {
            String::from_iter((1..=size).map(|at| {
                if at % 65 == 0 {
                    '\n'
                } else {
                    random.char('!'..='~')
                }
            }))
        };
        let values = json!(Vec::from_iter((0..count).map(|_| value()))).to_string();
        let [plain, marked] = ["local.values[count.index]", "sensitive(local.values[count.index])"].map(|value| {
            let main = format!(
                "locals {{ values = jsondecode(file(\"values.json\")) }}\nresource \"terraform_data\" \"a\" {{\n count = {count}\n triggers_replace = {value}\n}}"
            );
            (world.sandbox(&[]), world.artifact(world.root(&main).with("values.json", &values).zip()))
        });
        // Terraform takes longer to print a plain value than a mask, so tfrelay's own time is measured apart.
        let own_seconds = |(sandbox, source): &(Sandbox, String)| {
            let before = cpu_seconds(sandbox.id());
            plan_job(&world, sandbox, source);
            cpu_seconds(sandbox.id()) - before
        };
        println!("  {name}");
        interleaved(
            3,
            [
                ("tfrelay's CPU time, not marked", &|| own_seconds(&plain)),
                ("tfrelay's CPU time, sensitive", &|| own_seconds(&marked)),
            ],
        );
        for (kind, (sandbox, _)) in [("not marked", &plain), ("sensitive", &marked)] {
            figure(
                &format!("tfrelay's peak memory, {kind}"),
                megabytes(sandbox.id(), "status", "VmHWM"),
                "MB",
            );
        }
    }
}

fn cpu_seconds(process: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    stat.split(' ')
        .skip(13)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
        .sum()
}

pub fn policies() {
    let world = World::new();
    let files = world.root("resource \"terraform_data\" \"a\" { count = 20 }");
    let with_policies = |rule: &str| {
        let policy = |at| {
            format!(
                "package p{at}\n{rule} {{ input.resource_changes[_].type == \"banned_{at}\"; m := \"no\" }}\n"
            )
        };
        world.artifact(
            (0..30)
                .fold(files.clone(), |files, at| {
                    files.with(&format!("policy/p{at}.rego"), policy(at))
                })
                .zip(),
        )
    };
    let [none, current, older] = [
        world.artifact(files.zip()),
        with_policies("deny contains m if"),
        with_policies("deny[m]"),
    ];
    let sandbox = world.sandbox(&[]);
    let job = |source: &str| plan_job(&world, &sandbox, source);
    job(&none);
    interleaved(
        9,
        [
            ("plan job, no policies", &|| job(&none)),
            ("30 policies", &|| job(&current)),
            ("30 policies in Rego v0", &|| job(&older)),
        ],
    );
}
