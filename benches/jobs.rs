//! Whole jobs, from event to result, beside Terraform by hand.

use crate::{
    measure::{figure, interleaved, megabytes, megabytes_of_all, seconds},
    support::{guards::succeed, *},
};

pub fn parameters(count: usize, prefix: &str) -> String {
    format!(
        "resource \"aws_ssm_parameter\" \"p\" {{\n count = {count}\n name = \"/{prefix}/${{count.index}}\"\n type = \"String\"\n insecure_value = \"v\"\n}}\n"
    )
}

fn aws_root(world: &World, main: &str) -> Files {
    world
        .root(main)
        .with(LOCK_FILE, lock_file(&["aws"], "terraform"))
}

/// Times shell lines in a fresh copy of the source.
pub fn by_hand(world: &World, files: &Files, lines: &str) -> f64 {
    let _ = std::fs::remove_dir_all(world.path("hand"));
    files.write_to(&world.path("hand"));
    seconds(|| {
        drop(succeed(
            world
                .command("sh")
                .current_dir(world.path("hand"))
                .args(["-ec", lines]),
        ))
    })
}

fn plan_job(world: &World, sandbox: &Sandbox, source: &str) -> Action {
    let action = world.action(sandbox, json!("plan"), source);
    assert_eq!(action.variables()["status"], "planned");
    action
}

pub fn start() {
    let world = World::new();
    let help = || seconds(|| drop(succeed(&mut world.cli("", &["--help"]))));
    let first_answer = || {
        // Outlives the timing, so that stopping it does not count.
        let sandbox = std::cell::OnceCell::new();
        seconds(|| {
            drop(
                sandbox
                    .get_or_init(|| world.sandbox(&[]))
                    .invoke(&json!({"command": "status", "run_id": "none"}))
                    .failure("run_not_found"),
            )
        })
    };
    interleaved(
        21,
        [
            ("tfrelay --help", &help),
            ("cold start, to a first answer from S3", &first_answer),
        ],
    );
}

pub fn without_providers() {
    let world = World::new();
    let files = world.root("resource \"terraform_data\" \"a\" { count = 20 }");
    let (sandbox, source) = (world.sandbox(&[]), world.artifact(files.zip()));
    plan_job(&world, &sandbox, &source);
    let hand = || {
        by_hand(
            &world,
            &files,
            "terraform init; terraform plan -out=p; terraform show -json p",
        )
    };
    let [hand, job] = interleaved(
        15,
        [
            ("init, plan and show -json by hand", &hand),
            ("plan job, warm", &|| {
                seconds(|| drop(plan_job(&world, &sandbox, &source)))
            }),
        ],
    );
    figure("the job takes longer by", (job - hand) * 1000.0, "ms");
}

pub fn against_the_recipe() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    // Each round creates 20 new resources in a state of its own.
    let fresh = || {
        let name = format!("round{}", world::unique());
        aws_root(&world, &parameters(20, &name)).replacing("settings.tf", "main.tfstate", &name)
    };
    let applier = world.sandbox(&[("TFRELAY_ALLOW", "apply")]);
    let jobs = || {
        let source = world.artifact(fresh().zip());
        seconds(|| {
            assert_eq!(
                world
                    .action(
                        &applier,
                        json!("apply"),
                        &plan_job(&world, &sandbox, &source).output
                    )
                    .variables()["status"],
                "applied"
            )
        })
    };
    jobs();
    let recipe = "terraform init; terraform plan -out=p; zip -qr tree.zip .; unzip -q tree.zip -d next; cd next; terraform show p; terraform apply p";
    let [recipe, jobs] = interleaved(
        3,
        [
            ("the CodeBuild recipe", &|| {
                by_hand(&world, &fresh(), recipe)
            }),
            ("plan job and apply job, warm", &jobs),
        ],
    );
    figure("jobs over the recipe", jobs / recipe, "");
}

pub fn large_source() {
    let world = World::sharing_cache();
    let mut noise = vec![0; 500_000_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let source = world.artifact(
        aws_root(&world, &parameters(20, "large"))
            .with("payload.bin", noise)
            .zip(),
    );
    let sandbox = world.sandbox(&[]);
    let took = seconds(|| {
        assert_eq!(
            world
                .action(
                    &sandbox,
                    json!("apply"),
                    &plan_job(&world, &sandbox, &source).output
                )
                .variables()["status"],
            "applied"
        )
    });
    figure("plan and apply of a 500 MB source", took, "s");
    figure(
        "tfrelay's own peak memory",
        megabytes(sandbox.id(), "status", "VmHWM"),
        "MB",
    );
}

pub fn many_resources_and_aliases() {
    let world = World::sharing_cache();
    let sandbox = world.sandbox(&[]);
    let alias = |at| {
        format!("provider \"aws\" {{ alias = \"a{at}\" }}\n")
            + &parameters(2, "x")
                .replace("\"p\" {", &format!("\"p{at}\" {{\n provider = aws.a{at}"))
    };
    for (name, main) in [
        ("200 resources", parameters(200, "many")),
        ("10 aliases", (0..10).map(alias).collect()),
    ] {
        let files = aws_root(&world, &main);
        let source = world.artifact(files.zip());
        let (event, mut peak) = (
            world.open_job(&world.lambda_action(&json!("plan"), &source)),
            0.0f64,
        );
        let sample = || {
            peak = peak.max(megabytes_of_all(&sandbox));
            false
        };
        sandbox.invoke_until(&event, sample).ok();
        let hand = || by_hand(&world, &files, "terraform init; terraform plan -out=p");
        let [hand, job] = interleaved(
            3,
            [
                (&format!("{name}, by hand"), &hand),
                (&format!("{name}, warm job"), &|| {
                    seconds(|| drop(plan_job(&world, &sandbox, &source)))
                }),
            ],
        );
        figure("the job over by hand", job / hand, "");
        figure("peak memory of all its processes (PSS)", peak, "MB");
    }
}
