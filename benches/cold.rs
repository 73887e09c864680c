//! Jobs in a new sandbox, which is what most real jobs get.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crate::{
    jobs::{by_hand, parameters},
    measure::{figure, interleaved, seconds},
    support::{
        guards::{repository, succeed, tool},
        http::{Link, Server, header},
        *,
    },
};

/// What a function is reported to get from S3.
const RATE: f64 = 75e6;
const LATENCY: Duration = Duration::from_millis(20);
const AWS: &str = "registry.terraform.io/hashicorp/aws/6.46.0/linux_amd64";

/// The world's endpoint, with stored providers served from memory, so that moto's work on them does not count.
fn endpoint(world: &World, is_held: bool) -> Server {
    let (cloud, archives) = (world.cloud.clone(), Mutex::new(BTreeMap::new()));
    let link = Link {
        rate: RATE,
        free_at: Arc::new(Instant::now().into()),
    };
    Server::start(move |request| {
        std::thread::sleep(LATENCY * u32::from(is_held));
        let (path, range) = (
            request.uri().path()[1..].to_owned(),
            header(&request, "range").strip_prefix("bytes="),
        );
        let mut response = match range
            .and_then(|it| it.split_once('-'))
            .filter(|_| path.ends_with(".tar.zst"))
        {
            Some((first, last)) => {
                let whole = archives
                    .lock()
                    .unwrap()
                    .entry(path.clone())
                    .or_insert_with(|| cloud.account.get(&path).unwrap())
                    .clone();
                http::respond(
                    206,
                    whole.slice(first.parse::<usize>().unwrap()..=last.parse().unwrap()),
                )
            }
            None => cloud.handle(request),
        };
        if is_held && response.body().len() > 1 << 16 {
            let length = response.body().len();
            response
                .headers_mut()
                .insert("content-length", length.into());
            response.extensions_mut().insert(link.clone());
        }
        response
    })
}

/// From the event to the answer that the pipeline gets. With the key of the output artifact.
fn job(
    world: &World,
    start: impl FnOnce() -> Arc<Sandbox>,
    command: &str,
    input: &str,
) -> (f64, String) {
    let (event, started) = (
        world.open_job(&world.lambda_action(&json!(command), input)),
        Instant::now(),
    );
    let (sandbox, mut took) = (start(), None);
    let mut note_answer = || {
        took = took.or_else(|| {
            (!world.answer_to(&event).answer.is_null()).then(|| started.elapsed().as_secs_f64())
        });
        false
    };
    sandbox.invoke_until(&event, &mut note_answer).ok();
    note_answer();
    let action = world.answer_to(&event);
    assert!(["planned", "applied"].contains(&text(&action.variables()["status"])));
    (took.unwrap(), action.output)
}

/// conda-forge's build of the provider, which has its debugging symbols.
pub fn unstripped() {
    compare(false);
}

/// Without them it is about as large as HashiCorp's.
pub fn stripped() {
    compare(true);
}

fn compare(strips: bool) {
    let world = World::new();
    let path = |name: &str| world.path(name).display().to_string();
    let (mirror, empty, task, rc) = (path("mirror"), path("empty"), path("task"), path("rc"));
    [format!("{mirror}/{AWS}"), empty.clone()]
        .iter()
        .for_each(|dir| std::fs::create_dir_all(dir).unwrap());
    let [from, to] = [tool("mirror"), world.path("mirror")]
        .map(|dir| dir.join(AWS).join("terraform-provider-aws_v6.46.0"));
    std::fs::copy(from, &to).unwrap();
    if strips {
        succeed(world.command("strip").arg(&to));
    }
    figure(
        "the provider",
        to.metadata().unwrap().len() as f64 / 1e6,
        "MB",
    );
    std::fs::write(
        &rc,
        format!("provider_installation {{\n filesystem_mirror {{ path = {mirror:?} }}\n}}"),
    )
    .unwrap();
    let hand = |files: &Files| {
        by_hand(
            &world,
            files,
            &format!("export TF_CLI_CONFIG_FILE={rc}; terraform init; terraform plan -out=p"),
        )
    };
    let unlocked = world.root(&parameters(20, "plan"));
    hand(&unlocked);
    let files = unlocked.clone().with(
        LOCK_FILE,
        std::fs::read(world.path("hand").join(LOCK_FILE)).unwrap(),
    );
    let mut bake = world.command(tool("venv/bin/python"));
    bake.env("PYTHONPATH", repository().join("scripts"))
        .env("TF_CLI_CONFIG_FILE", &rc);
    bake.args([
        "-B",
        "-c",
        "import image, pathlib, sys; image.bake(*map(pathlib.Path, sys.argv[1:]))",
    ]);
    succeed(bake.args([
        world.path("hand").join(LOCK_FILE),
        tool("conda"),
        world.path("task/providers"),
    ]));

    let [loopback, held] = [false, true].map(|is_held| endpoint(&world, is_held));
    let [loopback_url, held_url] = [&loopback, &held].map(Server::url);
    let start = |disk: &str, url: &str, more: &[(&str, &str)]| {
        let (disk, own) = (
            path(disk),
            [
                ("AWS_ENDPOINT_URL", url),
                ("TFRELAY_PROVIDER_MIRROR", &empty),
            ],
        );
        Arc::new(world.sandbox(&[&own[..], &[("TFRELAY_WORK_DIR", &disk)], more].concat()))
    };
    let wipe = || {
        let _ = std::fs::remove_dir_all(world.path("cold/cache"));
        // Writing an earlier round's gigabyte back to the disk would slow this one.
        succeed(&mut world.command("sync"));
    };
    let (source, unlocked_source) = (world.artifact(files.zip()), world.artifact(unlocked.zip()));
    let cold = |url: &str, more: &[(&str, &str)]| {
        wipe();
        job(&world, || start("cold", url, more), "plan", &source).0
    };
    let with_mirror = [("TFRELAY_PROVIDER_MIRROR", mirror.as_str())];
    let first_ever = || {
        world
            .aws
            .list(&world.store, "cache/")
            .iter()
            .for_each(|key| world.aws.delete(key));
        cold(&loopback_url, &with_mirror)
    };
    let [first] = interleaved(3, [("plan, the first ever", &first_ever)]);
    let filled = seconds(|| _ = first_ever());
    figure("the same, until the store is filled too", filled, "s");
    let stored = world
        .aws
        .get(&world.aws.list(&world.store, "cache/plan/providers/")[0])
        .unwrap()
        .len() as f64;
    figure("the provider in the store", stored / 1e6, "MB");

    let [warm, warm_held] = [&loopback_url, &held_url].map(|url| start("warm", url, &with_mirror));
    let plan_in =
        |sandbox: &Arc<Sandbox>, source: &str| job(&world, || sandbox.clone(), "plan", source);
    let after_warm = || {
        wipe();
        let sandbox = start("cold", &loopback_url, &[]);
        sandbox.invoke(&json!({"command": "warm"})).ok();
        plan_in(&sandbox, &source).0
    };
    // Fills the caches of the warm sandboxes and of the stand-in.
    let _ = [
        plan_in(&warm, &source).0,
        cold(&loopback_url, &[]),
        cold(&held_url, &[]),
    ];
    let [
        hand,
        hand_unlocked,
        on_loopback,
        _,
        on_link,
        in_image,
        after_warm,
        no_lock,
        locked,
        locked_held,
    ] = interleaved(
        3,
        [
            ("init and plan by hand", &|| hand(&files)),
            ("the same with no lock file", &|| hand(&unlocked)),
            ("plan, cold, on loopback", &|| cold(&loopback_url, &[])),
            ("plan, cold, from moto", &|| cold(&world.endpoint, &[])),
            ("plan, cold, at 75 MB/s and 20 ms", &|| cold(&held_url, &[])),
            ("plan, cold, with the image's providers", &|| {
                cold(&loopback_url, &[("LAMBDA_TASK_ROOT", &task)])
            }),
            ("plan, after warm", &after_warm),
            ("plan, warm, with no lock file", &|| {
                plan_in(&warm, &unlocked_source).0
            }),
            ("plan, warm", &|| plan_in(&warm, &source).0),
            ("plan, warm, at 75 MB/s and 20 ms", &|| {
                plan_in(&warm_held, &source).0
            }),
        ],
    );
    let warming =
        |sandbox: &Sandbox| seconds(|| drop(sandbox.invoke(&json!({"command": "warm"})).ok()));
    let in_new_sandbox = || {
        wipe();
        warming(&start("cold", &held_url, &[]))
    };
    interleaved(
        3,
        [
            ("the command warm, cold, at 75 MB/s", &in_new_sandbox),
            ("the same, once it is warm", &|| warming(&warm_held)),
        ],
    );
    let ratios = [
        ("the first ever", first),
        ("cold, on loopback", on_loopback),
        ("cold, at 75 MB/s", on_link),
    ];
    for (name, time) in ratios.into_iter().chain([
        ("with the image", in_image),
        ("after warm", after_warm),
        ("warm", locked),
    ]) {
        figure(&format!("{name}, over by hand"), time / hand, "");
    }
    figure(
        "no lock file, over by hand with none",
        no_lock / hand_unlocked,
        "",
    );
    figure(
        "the limit: the download, and a warm job",
        stored / RATE + locked_held,
        "s",
    );
    figure(
        "cold, at 75 MB/s, over the limit",
        on_link / (stored / RATE + locked_held),
        "",
    );

    // Each round creates 20 new resources in a state of its own.
    let apply = |start: &dyn Fn() -> Arc<Sandbox>| {
        let name = format!("round{}", world::unique());
        let fresh = files
            .clone()
            .with("main.tf", parameters(20, &name))
            .replacing("settings.tf", "main.tfstate", &name);
        let plan = plan_in(&warm, &world.artifact(fresh.zip())).1;
        wipe();
        job(&world, start, "apply", &plan).0
    };
    let _ = [
        apply(&|| warm_held.clone()),
        apply(&|| start("cold", &held_url, &[])),
    ];
    let [cold, warm] = interleaved(
        3,
        [
            ("apply, cold, at 75 MB/s and 20 ms", &|| {
                apply(&|| start("cold", &held_url, &[]))
            }),
            ("apply, warm, at 75 MB/s and 20 ms", &|| {
                apply(&|| warm_held.clone())
            }),
        ],
    );
    figure(
        "apply, cold, over its limit",
        cold / (stored / RATE + warm),
        "",
    );
}
