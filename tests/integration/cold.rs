//! What a new sandbox has to fetch, and when.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::{
    providers::{PET, RANDOM, empty_mirror},
    support::{
        cloud::Fault,
        guards::{succeed, tool},
        *,
    },
};

fn pet(world: &World) -> Files {
    world
        .root(PET)
        .with(LOCK_FILE, lock_file(&["random"], "terraform"))
}

fn is_large(call: &cloud::Call) -> bool {
    ["/providers/", "/schemas/"]
        .iter()
        .any(|part| call.is("GET", part))
        || call.path.ends_with("/conftest")
}

#[test]
fn warm_fetches_what_the_last_job_used_and_the_next_job_fetches_nothing() {
    let world = World::new();
    let (warm, no_mirror) = (json!({"command": "warm"}), empty_mirror(&world));
    let programs = world.path_with(&["terraform"]);
    assert_has(
        text(&world.sandbox(&[]).invoke(&warm).ok()["summary"]),
        &["no job has needed"],
    );

    let (key, stand_in) = (
        format!("{}/tools/conftest/1.0.0/conftest", world.store),
        "#!/bin/sh\necho '[{\"namespace\": \"main\", \"successes\": 1}]'",
    );
    std::fs::write(world.path("conftest"), stand_in).unwrap();
    world.aws.put(&key, stand_in);
    world.aws.put(
        &format!("{key}.sha256"),
        succeed(world.command("sha256sum").arg("conftest")),
    );
    let files = pet(&world).with("policy/p.rego", "package main");
    world
        .plan(
            &world.sandbox(&[("PATH", &programs)]),
            &files,
            json!({"stack": "any"}),
        )
        .ok();

    let applying = world.cold_sandbox(&[("TFRELAY_ALLOW", "apply")]);
    world.take_calls();
    assert_has(
        text(&applying.invoke(&warm).ok()["summary"]),
        &["no job has needed"],
    );
    assert!(
        world
            .take_calls()
            .iter()
            .all(|call| !call.path.contains("/cache/plan/"))
    );

    let settings = |path| {
        [
            ("TFRELAY_ALLOW", "plan"),
            ("TFRELAY_PROVIDER_MIRROR", no_mirror.as_str()),
            ("PATH", path),
        ]
    };
    let nothing = world.path_with(&[]);
    let without_terraform = world.cold_sandbox(&settings(&nothing));
    let answer = without_terraform.invoke(&warm).ok();
    assert_eq!(
        json!([answer["status"], answer["summary"]]),
        json!([
            "ready",
            format!("Ready, with conftest 1.0.0, {RANDOM} 3.9.0.")
        ])
    );
    world.take_calls();
    without_terraform.invoke(&warm).ok();
    assert_eq!(world.take_calls().len(), 2);
    world
        .plan(&world.sandbox(&settings(&programs)), &files, json!({}))
        .ok();
    assert_eq!(
        world
            .take_calls()
            .iter()
            .find(|call| is_large(call))
            .map(|call| &call.path),
        None
    );

    world
        .aws
        .list(&world.store, "cache/plan/providers/")
        .iter()
        .for_each(|key| world.aws.delete(key));
    let answer = world.cold_sandbox(&settings(&nothing)).invoke(&warm).ok();
    assert_has(
        text(&answer["summary"]),
        &["the next job must fetch", RANDOM],
    );
}

#[test]
fn a_pipeline_has_its_answer_before_the_store_is_filled() {
    static IS_ANSWERED: AtomicBool = AtomicBool::new(false);
    let world = World::new();
    world.inject(|call| {
        IS_ANSWERED.fetch_or(call.operation == "PutJobSuccessResult", Ordering::SeqCst);
        call.is("PUT", "/cache/plan/providers/")
            .then_some(Fault::Until(&IS_ANSWERED))
    });
    world
        .action(
            &world.sandbox(&[]),
            json!("plan"),
            &world.artifact(pet(&world).zip()),
        )
        .variables();
    let calls = world.take_calls();
    let [answer, upload] = [
        ("PutJobSuccessResult", ""),
        ("PUT", "/cache/plan/providers/"),
    ]
    .map(|(operation, path)| {
        calls
            .iter()
            .position(|call| call.is(operation, path))
            .unwrap()
    });
    assert!(answer < upload);
}

#[test]
fn a_stored_provider_survives_broken_downloads_and_runs_only_with_its_own_hash() {
    let world = World::new();
    let (files, no_mirror) = (pet(&world), empty_mirror(&world));
    world.plan(&world.sandbox(&[]), &files, json!({})).ok();
    let from_store = || world.cold_sandbox(&[("TFRELAY_PROVIDER_MIRROR", &no_mirror)]);

    let mut breaks = 0..3;
    world.inject(move |call| {
        call.is("GET", "/providers/")
            .then(|| breaks.next())
            .flatten()
            .map(|_| Fault::CutShort)
    });
    world.plan(&from_store(), &files, json!({})).ok();
    let records = || world.aws.list(&world.store, "cache/plan/records/");
    world.inject(|call| {
        call.is("GET", "/providers/")
            .then_some(Fault::Status(403, "AccessDenied"))
    });
    world
        .plan(&from_store(), &files, json!({}))
        .failure("init_failed");
    assert_eq!(records().len(), 1, "a failed download is no damage");
    world.heal();

    // A sound archive of another program, at the same size and under the same record.
    let key = world
        .aws
        .list(&world.store, "cache/plan/providers/")
        .remove(0);
    let evil = format!("#!/bin/sh\ntouch {}", world.path("ran").display());
    Files::default()
        .with("terraform-provider-random_v3.9.0", evil)
        .write_to(&world.path("evil"));
    let mut tar = tar::Builder::new(Vec::new());
    tar.append_path_with_name(
        world.path("evil/terraform-provider-random_v3.9.0"),
        "terraform-provider-random_v3.9.0",
    )
    .unwrap();
    let mut archive = zstd::encode_all(&tar.into_inner().unwrap()[..], 1).unwrap();
    archive.resize(world.aws.get(&key).unwrap().len(), 0);
    world.aws.put(&key, archive);
    let sandbox = from_store();
    world
        .plan(&sandbox, &files, json!({}))
        .failure("init_failed");
    assert!(sandbox.log().contains("is damaged") && !world.path("ran").exists());
    assert_eq!(records(), [""; 0]);
}

#[test]
fn the_images_providers_are_hashed_when_it_is_built_and_not_by_a_job() {
    let world = World::new();
    std::fs::write(world.path("lock.hcl"), lock_file(&["random"], "terraform")).unwrap();
    let bake = "import image, pathlib, sys; image.bake(*map(pathlib.Path, sys.argv[1:]))";
    let mut python = world.command(tool("venv/bin/python"));
    python
        .env("PYTHONPATH", guards::repository().join("scripts"))
        .args(["-B", "-c", bake]);
    succeed(python.args([
        world.path("lock.hcl"),
        tool("conda"),
        world.path("task/providers"),
    ]));
    let program = world.path(&format!(
        "task/providers/{RANDOM}/3.9.0/linux_amd64/terraform-provider-random_v3.9.0"
    ));

    let (task, no_mirror) = (
        world.path("task").display().to_string(),
        empty_mirror(&world),
    );
    for (files, mirror) in [
        (pet(&world), no_mirror),
        (world.root(PET), tool("mirror").display().to_string()),
    ] {
        let sandbox = world.cold_sandbox(&[
            ("LAMBDA_TASK_ROOT", &task),
            ("TFRELAY_PROVIDER_MIRROR", &mirror),
        ]);
        world.plan(&sandbox, &files, json!({})).ok();
        // Whatever tfrelay hashes, it remembers there.
        assert!(!world.path("work/cache/plan/hashes").exists());
    }
    std::fs::write(
        program.parent().unwrap().with_extension("h1"),
        format!("h1:{}=", "A".repeat(43)),
    )
    .unwrap();
    let sandbox = world.cold_sandbox(&[
        ("LAMBDA_TASK_ROOT", &task),
        ("TFRELAY_PROVIDER_MIRROR", &empty_mirror(&world)),
    ]);
    world
        .plan(&sandbox, &pet(&world), json!({}))
        .failure("init_failed");
}

#[test]
fn a_provider_and_a_hint_that_release_0_1_0_stored_still_serve() {
    use tfrelay_core::base::digest;
    let (world, lock) = (World::new(), lock_file(&["random"], "terraform"));
    let h1 = lock
        .split('"')
        .find(|part| part.starts_with("h1:"))
        .unwrap();
    let name = "terraform-provider-random_v3.9.0";
    let mut tar = tar::Builder::new(Vec::new());
    tar.append_path_with_name(
        tool("mirror")
            .join(RANDOM)
            .join("3.9.0/linux_amd64")
            .join(name),
        name,
    )
    .unwrap();
    let tar = tar.into_inner().unwrap();
    let archive = zstd::encode_all(&tar[..], 1).unwrap();
    let record =
        json!({"format": 1, "h1": h1, "zh": [], "size": tar.len(), "stored_size": archive.len()});
    let hint = json!({"format": 1, "provider": {RANDOM: {"version": "3.9.0", "hashes": [h1]}}});
    for (key, content) in [
        (
            format!("providers/{}.tar.zst", &digest::of_bytes(h1)[..32]),
            archive,
        ),
        (
            format!("records/{RANDOM}/3.9.0/linux_amd64.json"),
            record.to_string().into(),
        ),
        (
            format!("hints/{}.json", digest::short("[null,null,null]")),
            hint.to_string().into(),
        ),
    ] {
        world
            .aws
            .put(&format!("{}/cache/plan/{key}", world.store), content);
    }
    let sandbox = world.sandbox(&[("TFRELAY_PROVIDER_MIRROR", &empty_mirror(&world))]);
    world.plan(&sandbox, &pet(&world), json!({})).ok();
    assert_eq!(sandbox.log().matches("from the store").count(), 1);
}
