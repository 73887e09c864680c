//! The provider store and the relay.

use std::{os::unix::fs::PermissionsExt, path::PathBuf};

use crate::support::{
    guards::{succeed, tool},
    moto::python_server,
    *,
};

pub const PET: &str = "resource \"random_pet\" \"a\" {}";
pub const RANDOM: &str = "registry.terraform.io/hashicorp/random";

/// The provider as a registry ships it, and its `zh:`.
fn zipped_random(world: &World) -> (Vec<u8>, String) {
    succeed(
        world
            .command("python3")
            .args(["-m", "zipfile", "-c", "random.zip"])
            .arg(
                tool("mirror")
                    .join(RANDOM)
                    .join("3.9.0/linux_amd64/terraform-provider-random_v3.9.0"),
            ),
    );
    (
        std::fs::read(world.path("random.zip")).unwrap(),
        format!(
            "zh:{}",
            &succeed(world.command("sha256sum").arg("random.zip"))[..64]
        ),
    )
}

fn lock_from_a_mac(zh: &str) -> String {
    let (foreign_h1, foreign_zh) = (
        format!("h1:{}=", "A".repeat(43)),
        format!("zh:{}", "0".repeat(64)),
    );
    format!(
        "provider \"{RANDOM}\" {{\r\n  version = \"3.9.0\"\r\n  hashes = [\"{foreign_h1}\", \"{foreign_zh}\", \"{zh}\"]\r\n}}\r\n"
    )
}

/// A network mirror, which stands in for the registry.
struct Registry {
    served: PathBuf,
    rc: String,
    certificate: String,
    _server: std::process::Child,
}

impl Registry {
    /// With the provider's `zh:`.
    fn with_random(world: &World) -> (Self, String) {
        let ((zip, zh), served) = (zipped_random(world), world.path("served"));
        Files::default()
            .with(&format!("{RANDOM}/p.zip"), zip)
            .write_to(&served);
        let (_server, port) = python_server("https_server.py", &[served.to_str().unwrap()]);
        let [rc, certificate] =
            ["rc", "served/certificate.pem"].map(|name| world.path(name).display().to_string());
        std::fs::write(
            &rc,
            format!("provider_installation {{\n network_mirror {{ url = \"https://127.0.0.1:{port}/\" }}\n}}"),
        )
        .unwrap();
        let registry = Self {
            served,
            rc,
            certificate,
            _server,
        };
        registry.offer(&["3.9.0"]);
        (registry, zh)
    }

    fn offer(&self, versions: &[&str]) {
        let index = json!({"versions": versions.iter().map(|version| (*version, json!({}))).collect::<Value>()});
        let files = Files::default().with("index.json", index.to_string());
        let archives = r#"{"archives":{"linux_amd64":{"url":"p.zip"}}}"#;
        versions
            .iter()
            .fold(files, |files, it| {
                files.with(&format!("{it}.json"), archives)
            })
            .write_to(&self.served.join(RANDOM));
    }

    fn settings(&self) -> [(&str, &str); 3] {
        [
            ("TFRELAY_PROVIDER_MIRROR", ""),
            ("TF_CLI_CONFIG_FILE", &self.rc),
            ("SSL_CERT_FILE", &self.certificate),
        ]
    }

    fn downloads(&self) -> usize {
        std::fs::read_to_string(self.served.join("requests.log"))
            .unwrap()
            .matches("p.zip")
            .count()
    }
}

pub fn empty_mirror(world: &World) -> String {
    std::fs::create_dir_all(world.path("empty")).unwrap();
    world.path("empty").display().to_string()
}

#[test]
fn a_provider_is_fetched_once_from_a_registry_and_checked_against_a_macs_lock_file() {
    let world = World::new();
    let (registry, zh) = Registry::with_random(&world);
    let (settings, downloads) = (registry.settings(), || registry.downloads());
    let files = world.root(PET).with(LOCK_FILE, lock_from_a_mac(&zh));
    let bogus = world.root(PET).with(
        LOCK_FILE,
        lock_from_a_mac(&format!("zh:{}", "1".repeat(64))),
    );

    let sandbox = world.sandbox(&settings);
    assert_has(
        world
            .plan(&sandbox, &bogus, json!({}))
            .failure("init_failed"),
        &["terraform providers lock -platform=linux_amd64"],
    );
    world
        .plan(&sandbox, &files, json!({"lockfile": "readonly"}))
        .ok();
    let after_first = downloads();
    world.plan(&sandbox, &files, json!({})).ok();
    world.plan(&sandbox, &world.root(PET), json!({})).ok();
    let plan = world
        .plan(&world.cold_sandbox(&settings), &files, json!({}))
        .ok();
    assert_eq!(
        downloads(),
        after_first,
        "warm, without a lock file, and cold"
    );
    assert_has(
        world
            .plan(&sandbox, &bogus, json!({}))
            .failure("init_failed"),
        &["providers lock"],
    );

    world.take_calls();
    world
        .cold_sandbox(&settings)
        .invoke(&World::apply_of(&plan))
        .ok();
    assert!(
        world
            .take_calls()
            .iter()
            .all(|call| !call.path.contains("/cache/plan/")),
        "apply reads nothing that plan has cached"
    );
    assert_eq!(world.names_in_state(), ["a"]);
}

#[test]
fn without_a_lock_file_the_versions_are_those_that_terraform_picks() {
    let world = World::new();
    let (registry, _) = Registry::with_random(&world);
    let picked = |sandbox: &Sandbox, constraint: &str| {
        let main = format!(
            "terraform {{\n required_providers {{\n random = {{ version = \"{constraint}\" }}\n }}\n}}\n{PET}"
        );
        let bundle = world.bundle(&world.plan(sandbox, &world.root(&main), json!({})).ok());
        assert_eq!(
            bundle
                .0
                .keys()
                .find(|name| name.contains("terraform-provider")),
            None
        );
        let lock = bundle.text(&format!("src/{LOCK_FILE}"));
        assert_has(
            &lock,
            &[lock_file(&["random"], "terraform")
                .split('"')
                .find(|part| part.starts_with("h1:"))
                .unwrap()],
        );
        (
            lock.split_once("version")
                .unwrap()
                .1
                .split('"')
                .nth(1)
                .unwrap()
                .to_owned(),
            registry.downloads(),
        )
    };
    let sandbox = world.sandbox(&registry.settings());
    assert_eq!(
        [picked(&sandbox, ">= 3"), picked(&sandbox, ">= 3")],
        [("3.9.0".into(), 1), ("3.9.0".into(), 1)]
    );
    registry.offer(&["3.9.0", "3.9.1"]);
    assert_eq!(
        [picked(&sandbox, ">= 3"), picked(&sandbox, ">= 3")],
        [("3.9.1".into(), 2), ("3.9.1".into(), 2)]
    );
    assert_eq!(picked(&sandbox, "< 3.9.1"), ("3.9.0".into(), 2));
    assert_eq!(
        picked(&world.cold_sandbox(&registry.settings()), "< 3.9.1"),
        ("3.9.0".into(), 2)
    );

    world
        .aws
        .list(&world.store, "cache/plan/providers/")
        .iter()
        .for_each(|key| world.aws.delete(key));
    assert_eq!(
        picked(&world.cold_sandbox(&registry.settings()), "< 3.9.1"),
        ("3.9.0".into(), 3)
    );
}

#[test]
fn a_mirror_serves_only_what_matches_the_lock_file() {
    let world = World::new();
    let (zip, zh) = zipped_random(&world);
    let files = world.root(PET).with(LOCK_FILE, lock_from_a_mac(&zh));
    for mode in ["relay", "direct"] {
        let unpacked = world.plan(
            &world.cold_sandbox(&[("TFRELAY_PROVIDERS", mode)]),
            &files,
            json!({}),
        );
        assert_has(unpacked.failure("provider_mismatch"), &["providers lock"]);
        let only_bogus_zh = world.root(PET).with(
            LOCK_FILE,
            format!("provider \"{RANDOM}\" {{\n version = \"3.9.0\"\n hashes = [\"zh:00\"]\n}}"),
        );
        world
            .plan(
                &world.sandbox(&[("TFRELAY_PROVIDERS", mode)]),
                &only_bogus_zh,
                json!({}),
            )
            .failure("provider_mismatch");
    }
    Files::default()
        .with(
            &format!("{RANDOM}/terraform-provider-random_3.9.0_linux_amd64.zip"),
            zip,
        )
        .write_to(&world.path("packed"));
    for mode in ["relay", "direct"] {
        world.deploy(
            &world.cold_sandbox(&[
                ("TFRELAY_PROVIDERS", mode),
                (
                    "TFRELAY_PROVIDER_MIRROR",
                    world.path("packed").to_str().unwrap(),
                ),
            ]),
            &files,
            json!({}),
        );
    }
}

#[test]
fn damaged_cache_entries_are_dropped_and_fetched_again() {
    let world = World::new();
    let files = world
        .root(PET)
        .with(LOCK_FILE, lock_file(&["random"], "terraform"));
    let work_dirs = ["one", "two"].map(|name| world.path(name).display().to_string());
    let plan_in = |dir: &String| {
        world
            .plan(
                &world.sandbox(&[("TFRELAY_WORK_DIR", dir)]),
                &files,
                json!({}),
            )
            .ok()
    };
    std::thread::scope(|scope| {
        work_dirs
            .iter()
            .for_each(|dir| drop(scope.spawn(|| plan_in(dir))))
    });

    let no_mirror = empty_mirror(&world);
    let from_store = world.cold_sandbox(&[("TFRELAY_PROVIDER_MIRROR", &no_mirror)]);
    world.plan(&from_store, &files, json!({})).ok();
    let on_disk = Files::of_folder(&world.path("work/cache/plan/providers"))
        .0
        .into_keys()
        .next()
        .unwrap();
    let on_disk = world.path("work/cache/plan/providers").join(on_disk);
    assert_eq!(
        std::fs::metadata(&on_disk).unwrap().permissions().mode() & 0o222,
        0
    );
    std::fs::remove_file(&on_disk).unwrap();
    std::fs::write(&on_disk, "#!/bin/sh\nexit 1").unwrap();
    world.plan(&from_store, &files, json!({})).ok();
    assert_eq!(from_store.log().matches("from the store").count(), 2);

    for key in ["providers/", "schemas/"].map(|kind| {
        world
            .aws
            .list(&world.store, &format!("cache/plan/{kind}"))
            .remove(0)
    }) {
        let whole = world.aws.get(&key).unwrap();
        world.aws.put(&key, whole.slice(..whole.len() / 2));
    }
    let noticing = world.cold_sandbox(&[("TFRELAY_PROVIDER_MIRROR", &no_mirror)]);
    world
        .plan(&noticing, &files, json!({}))
        .failure("init_failed");
    assert_has(noticing.log(), &["is damaged"]);
    world.plan(&world.cold_sandbox(&[]), &files, json!({})).ok();
    world
        .plan(
            &world.cold_sandbox(&[("TFRELAY_PROVIDER_MIRROR", &no_mirror)]),
            &files,
            json!({}),
        )
        .ok();
}

#[test]
fn functions_ephemerals_and_types_that_only_the_state_holds_pass_the_relay() {
    for engine in ["terraform", "tofu"] {
        let world = World::new();
        let long = world.path(&"long".repeat(30)).display().to_string();
        let sandbox = world.sandbox(&[("TFRELAY_WORK_DIR", &long)]);
        let main = r#"terraform {
          required_providers { time = { source = "hashicorp/time" } }
        }
        ephemeral "random_password" "p" { length = 8 }
        resource "terraform_data" "uses" {
          provisioner "local-exec" { command = "test -n '${ephemeral.random_password.p.result}'" }
        }
        output "year" { value = provider::time::rfc3339_parse("2030-01-02T00:00:00Z").year }"#;
        world.deploy(
            &sandbox,
            &world.root(main).with("pet.tf", PET),
            json!({"engine": engine}),
        );
        assert_eq!(
            world.state("main.tfstate")["outputs"]["year"]["value"],
            2030
        );
        assert_eq!(
            world.deploy(&sandbox, &world.root(main), json!({"engine": engine}))["destroy"],
            1
        );
        assert!(!sandbox.log().contains("direct"));
        wait_until(|| sandbox.children().is_empty());
    }
}

#[test]
fn each_configured_instance_has_a_process_of_its_own() {
    let (world, other) = (World::new(), World::new());
    let aliased = format!(
        "provider \"restapi\" {{\n alias = \"other\"\n uri = \"{}\"\n write_returns_object = true\n}}\n",
        other.endpoint
    );
    let main = aliased
        + &thing("here", 0, None)
        + &thing("there", 0, None).replace("path =", "provider = restapi.other\n path =");
    world.deploy(&world.sandbox(&[]), &world.root(&main), json!({}));
    assert_eq!(
        [world.history(), other.history()],
        [["create here"], ["create there"]]
    );
}

#[test]
fn a_version_that_the_relay_cannot_be_sure_of_is_left_to_terraform() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let files = world
        .root("module \"m\" { source = \"./m\" }")
        .with(LOCK_FILE, lock_file(&["random"], "terraform"));
    let files = files.with(
        "m/main.tf",
        "terraform {\n required_providers {\n r = { source = \"hashicorp/random\", version = \"< 3\" }\n }\n}",
    );
    assert_has(
        world
            .plan(&sandbox, &files, json!({}))
            .failure("init_failed"),
        &["3.9.0"],
    );
    assert_has(
        sandbox.log(),
        &["running providers direct", "may not satisfy \"< 3\""],
    );
}
