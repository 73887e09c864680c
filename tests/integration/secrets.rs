//! A marked secret goes in by every way, the plan runs in every way, and nothing outside `private/` may hold it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    thread::JoinHandle,
};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::{
    forge::{Forge, Kind, TOKEN},
    guards::succeed,
    http::{Server, json_of, respond_json},
    *,
};

const WAYS_IN: [&str; 8] = [
    "request", "table", "rotated", "variable", "upstream", "removed", "url", "file",
];
/// With these, a run is large enough for workers.
const IDLE_UNITS: usize = 12;

struct Estate {
    world: World,
    /// What marks each secret, by its way in.
    marks: BTreeMap<&'static str, String>,
    /// Whatever a caller has been told.
    told: Mutex<String>,
}

impl Estate {
    fn new() -> Self {
        let seed = std::env::var("SECRETS_SEED").map_or(27, |seed| seed.parse().unwrap());
        let mut random = fastrand::Rng::with_seed(seed);
        let marks = WAYS_IN.map(|way| {
            (
                way,
                (0..20).map(|_| random.alphanumeric()).collect::<String>(),
            )
        });
        let estate = Self {
            world: World::new(),
            marks: marks.into(),
            told: Mutex::default(),
        };
        for way in ["request", "table", "rotated"] {
            let ending = random
                .choice(["\nsecond line", "\"quoted\"", " <é> ", "\\"])
                .unwrap();
            estate.world.aws.set_parameter(
                &format!("/{way}"),
                &format!("{}{ending}", estate.marks[way]),
            );
        }
        let file = format!("from_file = \"{}\"\n", estate.marks["file"]);
        estate.world.aws.set_parameter("/file", &file);
        estate
    }

    fn root(&self, name: &str, main: &str) -> Files {
        let root = self.world.named_root(name, main);
        Files::default().with_folder(name, root)
    }

    /// Each secret has lost its mark by the time that a resource holds it.
    fn commit(&self, is_first: bool) -> Files {
        let revision = u8::from(is_first);
        let holding = |value: &str| {
            format!(
                "resource \"terraform_data\" \"a\" {{\n input = [{value}, {revision}]\n triggers_replace = {revision}\n}}\n\
                 output \"packed\" {{ value = base64encode(jsonencode({{ key = {value} }})) }}\n"
            )
        };
        let reading = |output: &str| {
            let config = format!("bucket = \"{}\", key = \"up.tfstate\"", self.world.states);
            let data = format!(
                "data \"terraform_remote_state\" \"up\" {{\n backend = \"s3\"\n config = {{ {config} }}\n}}\n"
            );
            data + &holding(&format!("data.terraform_remote_state.up.outputs.{output}"))
        };
        let output = |way: &str| {
            format!(
                "output \"{way}\" {{\n value = \"{}\"\n sensitive = true\n}}\n",
                self.marks[way]
            )
        };
        let unmarked =
            |name: &str| format!("variable \"{name}\" {{}}\n") + &holding(&format!("var.{name}"));
        let marked = "variable \"marked\" { sensitive = true }\n".to_owned()
            + &holding("nonsensitive(var.marked)");
        let roots = [
            self.root("request", &unmarked("from_request")),
            self.root("table", &unmarked("pw")),
            self.root("file", &unmarked("from_file")),
            self.root("variable", &marked),
            self.root("up", &(output("upstream") + &output("removed"))),
            self.root("reader", &reading("upstream")),
            self.root(
                "removed",
                &if is_first {
                    reading("removed")
                } else {
                    String::new()
                },
            ),
        ];
        let parameter = if is_first { "rotated" } else { "table" };
        // The hook prints the whole plan.
        let settings = format!(
            r#"hooks = {{ after_plan = [["cat"]] }}
            units.table.secrets = {{ TF_VAR_pw = "ssm:/{parameter}" }}
            units.file.secret_files = {{ "secret.auto.tfvars" = "ssm:/file" }}"#
        );
        Files(roots.into_iter().flat_map(|root| root.0).collect()).with("tfrelay.toml", settings)
    }

    fn request(&self, command: &str, files: &Files) -> Value {
        json!({"command": command, "source": self.world.source(files), "units": "*", "stack": "s",
            "secrets": {"TF_VAR_from_request": "ssm:/request"}, "vars": {"marked": self.marks["variable"]}})
    }

    fn run(&self, sandbox: &Sandbox, request: &Value) -> Ending {
        let ending = sandbox.finish(request);
        *self.told.lock().unwrap() += &format!("{ending:?}");
        ending
    }

    #[track_caller]
    fn assert_no_leak(&self, way_of_running: &str) {
        let world = &self.world;
        let is_public = |key: &String| {
            !["private", "sources", "cache"].contains(&key.split('/').nth(1).unwrap())
        };
        let keys = world
            .aws
            .list(&world.store, "")
            .into_iter()
            .filter(is_public);
        let mut places: BTreeMap<_, _> = keys
            .map(|key| (key.clone(), world.aws.read(&key)))
            .collect();
        // A preview may read this one.
        places.insert(
            "the stack's record".into(),
            world
                .aws
                .read(&format!("{}/private/stacks/s/stack.json", world.store)),
        );
        places.insert("a log".into(), world.logs());
        places.insert("an answer".into(), self.told.lock().unwrap().clone());
        for (way_in, mark) in &self.marks {
            let in_base64 = |shift: usize| BASE64_STANDARD.encode(&mark[shift..shift + 15]);
            for form in [mark.clone(), in_base64(0), in_base64(1), in_base64(2)] {
                let found = places
                    .iter()
                    .find(|(_, content)| content.contains(&form))
                    .map(|(place, _)| place);
                assert_eq!(
                    found, None,
                    "the secret from the {way_in} has leaked, by {way_of_running}"
                );
            }
        }
    }
}

#[test]
fn no_secret_leaves_private_however_it_came_in_and_however_the_plan_runs() {
    let estate = Estate::new();
    let (world, next) = (&estate.world, estate.commit(false));
    let sandbox = world.sandbox(&[]);
    let apply = |plan: Value| {
        assert_eq!(
            estate.run(&sandbox, &World::apply_of(&plan)).ok()["status"],
            "applied"
        )
    };

    apply(
        estate
            .run(&sandbox, &estate.request("plan", &estate.commit(true)))
            .ok(),
    );
    assert_has(
        world.state("table.tfstate").to_string(),
        &[&estate.marks["rotated"]],
    );
    estate.assert_no_leak("one invocation");

    in_several_invocations(&estate, &next);
    estate.assert_no_leak("several invocations");

    with_workers(&estate, &next);
    estate.assert_no_leak("workers");

    as_a_preview(&estate, &sandbox, &next);
    estate.assert_no_leak("a preview");

    assert_eq!(
        estate.run(&sandbox, &estate.request("drift", &next)).ok()["status"],
        "drifted"
    );
    estate.assert_no_leak("a drift check");

    let url = format!(
        "git::http://{}:x-oauth-basic@127.0.0.1:1/module.git",
        estate.marks["url"]
    );
    for (unit, code, failure) in [
        (
            "table",
            "output \"bad\" { value = file(var.pw) }".to_owned(),
            "plan_failed",
        ),
        (
            "reader",
            "output \"bad\" { value = file(data.terraform_remote_state.up.outputs.upstream) }"
                .into(),
            "plan_failed",
        ),
        (
            "request",
            format!("module \"m\" {{ source = \"{url}\" }}"),
            "init_failed",
        ),
    ] {
        let mut request =
            estate.request("plan", &next.clone().with(&format!("{unit}/bad.tf"), code));
        request["units"] = json!(unit);
        estate.run(&sandbox, &request).failure(failure);
    }
    estate.assert_no_leak("a failure");

    let mut request = estate.request("plan", &next);
    request["only"] = json!("changed");
    let plan = estate.run(&sandbox, &request).ok();
    assert_has(world.report(&plan, "report.html"), &["(sensitive)"]);
    assert_eq!(plan["destroy"], 6);
    apply(plan);
    estate.assert_no_leak("only: changed");
}

/// The invocation that publishes has planned only the last unit.
fn in_several_invocations(estate: &Estate, files: &Files) {
    let world = &estate.world;
    let wait = format!(
        "touch {0}/waiting; until test -e {0}/go; do sleep 0.05; done; echo {{}}",
        world.path("").display()
    );
    let last = estate.root(
        "zz",
        &format!("data \"external\" \"wait\" {{ program = [\"sh\", \"-c\", \"{wait}\"] }}"),
    );
    let mut files = files.clone();
    files.0.extend(last.0);
    files.write_to(&world.path("project"));
    let marked = format!("marked={}", estate.marks["variable"]);
    let args = [
        "plan",
        "--units",
        "*",
        "--stack",
        "s",
        "--var",
        &marked,
        "--secret",
        "TF_VAR_from_request=ssm:/request",
    ];
    let plan = || {
        world.in_background(&args, |command| {
            _ = command
                .current_dir(world.path("project"))
                .env("TFRELAY_PARALLEL_UNITS", "1")
        })
    };
    let first = plan();
    wait_until(|| world.path("waiting").exists());
    first.signal(nix::sys::signal::Signal::SIGINT);
    wait_until(|| first.log().contains("draining"));
    std::fs::write(world.path("go"), "").unwrap();
    assert_has(first.finish(), &["planning table"]);
    let second = plan().finish();
    assert!(
        !second.contains("planning table") && !second.contains("error["),
        "{second}"
    );
}

/// `deployed::fan_out` runs the real state machines. This one only hands each batch to a worker.
fn with_workers(estate: &Estate, files: &Files) {
    let (world, mut files) = (&estate.world, files.clone());
    (0..IDLE_UNITS).for_each(|at| files.0.extend(estate.root(&format!("idle{at}"), "").0));
    let worker = Arc::new(world.separate_sandbox());
    let (working, execution) = (worker.clone(), Mutex::new(None::<JoinHandle<()>>));
    let machine = Server::start(move |request| {
        let (body, mut execution) = (json_of(request.body()), execution.lock().unwrap());
        if let Some(input) = body["input"].as_str() {
            let (worker, batches) = (working.clone(), json_of(input.as_bytes())["batches"].take());
            *execution = Some(std::thread::spawn(move || {
                for number in batches.as_array().unwrap() {
                    worker.invoke(
                        &json!({"tfrelay_batch": {"command": "plan", "execution": body["name"], "number": number}}),
                    );
                }
            }));
        }
        let has_ended = execution.as_ref().is_some_and(JoinHandle::is_finished);
        respond_json(
            200,
            &json!({"status": if has_ended { "SUCCEEDED" } else { "RUNNING" }}),
        )
    });
    let coordinator = world.sandbox(&[
        (
            "TFRELAY_STATE_MACHINE",
            "arn:aws:states:us-east-1:111122223333:stateMachine:plan",
        ),
        ("TFRELAY_WORKERS", "1"),
        ("AWS_ENDPOINT_URL_SFN", &machine.url()),
    ]);
    assert_eq!(
        estate
            .run(&coordinator, &estate.request("plan", &files))
            .ok()["destroy"],
        6
    );
    assert!(
        worker.log().contains("planning table") && !coordinator.log().contains("planning table")
    );
}

fn as_a_preview(estate: &Estate, sandbox: &Sandbox, files: &Files) {
    let mut request = estate.request("preview", files);
    request["only"] = json!("changed");
    let preview = estate.run(sandbox, &request).ok();
    let head = "a".repeat(40);
    let forge = Forge::start(Kind::Github, &head);
    let settings = [
        ("TFRELAY_FORGE", "github"),
        ("TFRELAY_FORGE_URL", &forge.api()),
        ("TFRELAY_FORGE_REPOSITORY", "acme/infra"),
        ("GITHUB_TOKEN", TOKEN),
    ];
    let mut comment = estate.world.function(&guards::binary(), &settings);
    succeed(comment.args([
        "comment",
        text(&preview["run_id"]),
        "--pull-request",
        "7",
        "--commit",
        &head,
    ]));
    let [comment] = forge.own_comments().try_into().unwrap();
    assert_has(&comment, &["(sensitive)"]);
    *estate.told.lock().unwrap() += &comment;
}
