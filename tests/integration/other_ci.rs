//! `examples/ci` run from its own files, and publishing modules.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use yaml_rust2::{Yaml, YamlLoader};

use crate::support::{
    forge::{Forge, Kind, TOKEN},
    guards::{fail, succeed},
    http::{Server, header, respond},
    *,
};

/// GitLab's module registry, as its API documentation describes it, with duplicates allowed.
fn gitlab() -> (Server, Arc<Mutex<BTreeMap<String, bytes::Bytes>>>) {
    let modules: Arc<Mutex<BTreeMap<String, bytes::Bytes>>> = Arc::default();
    let held = modules.clone();
    let server = Server::start(move |request| {
        let Some(module) = request
            .uri()
            .path()
            .strip_prefix("/api/v4/projects/7/packages/terraform/modules/")
        else {
            return respond(400, "");
        };
        match (request.method().as_str(), module.strip_suffix("/file")) {
            ("PUT", Some(module)) if header(&request, "job-token") == "job-token" => {
                held.lock()
                    .unwrap()
                    .insert(module.to_owned(), request.body().clone());
                respond(201, r#"{"message":"201 Created"}"#)
            }
            ("GET", None) if header(&request, "authorization").starts_with("Basic ") => held
                .lock()
                .unwrap()
                .get(module)
                .map_or(respond(404, ""), |bytes| respond(200, bytes.clone())),
            _ => respond(401, r#"{"message":"401 Unauthorized"}"#),
        }
    });
    (server, modules)
}

fn pipeline_file(name: &str) -> Yaml {
    YamlLoader::load_from_str(&Files::example("ci").text(name))
        .unwrap()
        .remove(0)
}

/// Runs a job's script on a machine that has nothing but `files`.
fn run_job(world: &World, files: &Files, script: &[&str], variables: &[(&str, &str)]) -> String {
    let _ = ["machine", "work"].map(|dir| std::fs::remove_dir_all(world.path(dir)));
    files
        .clone()
        .with(".git/HEAD", "")
        .write_to(&world.path("machine"));
    let mut shell = world.command("bash");
    shell
        .current_dir(world.path("machine"))
        .env(
            "PATH",
            world.path_with(&["tfrelay", "terraform", "jq", "bash"]),
        )
        .envs(variables.iter().copied());
    succeed(
        shell
            .envs([
                ("TFRELAY_BUCKET", &world.store),
                ("STATE_BUCKET", &world.states),
                ("MODULE_BUCKET", &world.store),
            ])
            .args(["-euc", &script.join("\n")]),
    )
}

#[test]
fn the_gitlab_pipeline_runs_as_written() {
    let (world, file, checkout) = (
        World::new(),
        pipeline_file(".gitlab-ci.yml"),
        Files::example("ci"),
    );
    let (registry, modules) = gitlab();
    let api = format!("{}/api/v4", registry.url());
    let variables = [
        ("CI_API_V4_URL", api.as_str()),
        ("CI_PROJECT_ID", "7"),
        ("CI_JOB_TOKEN", "job-token"),
        ("CI_COMMIT_TAG", "v1.2.3"),
    ];
    let run = |job: &str, files: &Files| {
        run_job(
            &world,
            files,
            &file[job]["script"]
                .as_vec()
                .unwrap()
                .iter()
                .map(|line| line.as_str().unwrap())
                .collect::<Vec<_>>(),
            &variables,
        )
    };

    run("validate", &checkout);
    let (head, merged) = ("a".repeat(40), "b".repeat(40));
    let forge = Forge::start(Kind::Gitlab, &head);
    let of_merge_request = [
        ("GITLAB_CI", "true"),
        ("CI_API_V4_URL", &forge.api()),
        ("GITLAB_TOKEN", TOKEN),
        ("CI_MERGE_REQUEST_PROJECT_PATH", "acme/infra"),
        ("CI_MERGE_REQUEST_IID", "7"),
        ("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA", &head),
        ("CI_COMMIT_SHA", &merged),
    ];
    run_job(
        &world,
        &checkout,
        &["script", "after_script"].map(|key| file["preview"][key][0].as_str().unwrap()),
        &of_merge_request,
    );
    assert_has(&forge.own_comments()[0], &["+   create  random_pet.name"]);
    assert_eq!(forge.states(&head, "tfrelay/ci"), ["success"]);

    assert_has(run("plan", &checkout), &["+   create  random_pet.name"]);
    let artifact = file["plan"]["artifacts"]["paths"][0].as_str().unwrap();
    assert_eq!(file["apply"]["rules"][0]["when"].as_str(), Some("manual"));
    run(
        "apply",
        &Files::default().with(
            artifact,
            std::fs::read(world.path("machine").join(artifact)).unwrap(),
        ),
    );
    assert_has(
        text(&world.state("ci.tfstate")["outputs"]["greeting"]["value"]),
        &["Hello, "],
    );

    assert_has(run("publish", &checkout), &["Published 1.2.3"]);
    let first = modules.lock().unwrap()["greeting/local/1.2.3"].clone();
    assert_has(run("publish", &checkout), &["Already published"]);
    checkout
        .replacing("modules/greeting/main.tf", "Hello", "Howdy")
        .write_to(&world.path("machine"));
    let publish = |version| {
        world.cli(
            "machine",
            &[
                "publish",
                "modules/greeting",
                "--to",
                "gitlab",
                "--name",
                "greeting",
                "--system",
                "local",
                "--version",
                version,
            ],
        )
    };
    assert_has(fail(publish("1.2.3").envs(variables)), &["version_exists"]);
    assert_has(
        fail(
            publish("1.2.4")
                .envs(variables)
                .env("CI_JOB_TOKEN", "wrong"),
        ),
        &["publish_failed", "401"],
    );
    assert_eq!(
        *modules.lock().unwrap(),
        [("greeting/local/1.2.3".to_owned(), first)].into()
    );
}

#[test]
fn the_github_workflow_runs_as_written_and_terraform_consumes_its_module() {
    let (world, file, checkout) = (
        World::new(),
        pipeline_file(".github/workflows/terraform.yml"),
        Files::example("ci"),
    );
    let (outputs, summary) = (world.path("outputs"), world.path("summary"));
    let run = |job: &str, files: &Files, extra: &[(&str, &str)]| {
        let script: Vec<_> = file["jobs"][job]["steps"]
            .as_vec()
            .unwrap()
            .iter()
            .filter_map(|step| step["run"].as_str())
            .collect();
        run_job(
            &world,
            files,
            &script,
            &[
                extra,
                &[
                    ("GITHUB_OUTPUT", outputs.to_str().unwrap()),
                    ("GITHUB_STEP_SUMMARY", summary.to_str().unwrap()),
                ],
            ]
            .concat(),
        )
    };
    run("validate", &checkout, &[]);
    let (head, event) = ("a".repeat(40), world.path("event.json"));
    let forge = Forge::start(Kind::Github, &head);
    std::fs::write(
        &event,
        json!({"pull_request": {"number": 7, "head": {"sha": head}}}).to_string(),
    )
    .unwrap();
    run(
        "preview",
        &checkout,
        &[
            ("GITHUB_ACTIONS", "true"),
            ("GITHUB_API_URL", &forge.api()),
            ("GITHUB_TOKEN", TOKEN),
            ("GITHUB_REPOSITORY", "acme/infra"),
            ("GITHUB_EVENT_PATH", event.to_str().unwrap()),
        ],
    );
    assert_has(&forge.own_comments()[0], &["+   create  random_pet.name"]);
    assert_eq!(forge.states(&head, "tfrelay/ci"), ["success"]);

    run("plan", &checkout, &[]);
    assert_has(
        std::fs::read_to_string(&summary).unwrap(),
        &["random_pet.name"],
    );
    let passed = std::fs::read_to_string(&outputs).unwrap();
    let output = |name: &str| {
        passed
            .lines()
            .find_map(|line| line.strip_prefix(&format!("{name}=")))
            .unwrap()
    };
    run(
        "apply",
        &Files::default(),
        &[("RUN_ID", output("run_id")), ("DIGEST", output("digest"))],
    );
    assert_eq!(World::instances(&world.state("ci.tfstate")).len(), 1);

    let published = run(
        "publish",
        &checkout
            .clone()
            .with("modules/greeting/terraform.tfstate", "{}")
            .with(".gitignore", ".env\n*.tfvars")
            .with("modules/greeting/.env", "TOKEN=1")
            .with("modules/greeting/prod.tfvars", "name = \"prod\"\n"),
        &[("GITHUB_REF_NAME", "v2.0.0")],
    );
    assert_has(
        run("publish", &checkout, &[("GITHUB_REF_NAME", "v2.0.0")]),
        &["Already published"],
    );
    let consumer = format!(
        "module \"m\" {{\n{}\n name = \"S3\"\n}}\noutput \"text\" {{ value = module.m.text }}",
        published.lines().nth(1).unwrap()
    );
    world.deploy(&world.sandbox(&[]), &world.root(&consumer), json!({}));
    assert_eq!(
        world.state("main.tfstate")["outputs"]["text"]["value"],
        "Hello, S3"
    );

    let to = format!("s3://{}/modules", world.store);
    let publish = || {
        world.cli(
            "machine",
            &[
                "publish",
                "modules/greeting",
                "--to",
                &to,
                "--name",
                "greeting",
                "--version",
                "2.0.0",
            ],
        )
    };
    for (old, new, code) in [
        ("Hello", "Howdy", "version_exists"),
        ("var.name", "var.none", "validation_failed"),
    ] {
        checkout
            .clone()
            .replacing("modules/greeting/main.tf", old, new)
            .write_to(&world.path("machine"));
        assert_has(fail(&mut publish()), &[code]);
    }
}
