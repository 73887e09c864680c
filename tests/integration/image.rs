//! The container image, built with no daemon on a base that is made here. Run it as `make image-test`.

use std::process::Command;

use crate::support::{
    guards::{binary, repository, succeed, tool},
    *,
};

/// As Lambda runs it: read-only but for /tmp, and as a user that owns none of it.
const RUN: &str = r#"mount --bind "$0" "$0" && mount -o remount,bind,ro "$0"
mount -t tmpfs tmp "$0/tmp" && mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev"
exec chroot --userspec=993:990 "$0" env -C /var/task "$@""#;

#[test]
#[ignore = "slow, and needs root, buildah and mmdebstrap"]
fn the_image_runs_the_main_job_with_its_own_programs_and_providers() {
    let world = World::new();
    let lock = lock_file(&["external", "random"], "terraform");
    std::fs::write(world.path("lock.hcl"), &lock).unwrap();
    let mut context = world.command(tool("venv/bin/python"));
    context.current_dir(repository()).envs(
        std::env::vars().filter(|(name, _)| {
            name == "HOME" || name.starts_with("RUSTUP_") || name == "CARGO_HOME"
        }),
    );
    context
        .env("CARGO_NET_OFFLINE", "true")
        .arg("scripts/image.py");
    succeed(context.args([
        binary(),
        tool("conda"),
        world.path("context"),
        world.path("lock.hcl"),
    ]));

    // These two fetch Debian's packages, as this machine's own apt does.
    succeed(
        Command::new("mmdebstrap")
            .args(["--quiet", "--variant=minbase", "bookworm"])
            .arg(world.path("base.tar")),
    );
    let buildah = |args: &[&str]| {
        let mut command = Command::new("buildah");
        command
            .current_dir(world.path(""))
            .env("BUILDAH_ISOLATION", "chroot")
            .args(["--storage-driver=vfs", "--root"]);
        succeed(command.arg(world.path("storage")).args(args))
            .trim()
            .to_owned()
    };
    let base = buildah(&["from", "scratch"]);
    buildah(&["add", &base, "base.tar", "/"]);
    buildah(&["commit", "--rm", &base, "localhost/base"]);
    let dockerfile = repository().join("Dockerfile").display().to_string();
    buildah(&[
        "build",
        "--pull-never",
        "--build-arg=BASE=localhost/base",
        "--tag=tfrelay",
        "--file",
        &dockerfile,
        "context",
    ]);
    let root = buildah(&["mount", &buildah(&["from", "--pull-never", "tfrelay"])]);
    let settings = http::json_of(buildah(&["inspect", "--type=image", "tfrelay"]).as_bytes())["OCIv1"]["config"].take();

    // A CLI configuration with an empty mirror, so that only the image can give a provider.
    std::fs::write(
        format!("{root}/terraformrc"),
        "provider_installation {\n filesystem_mirror { path = \"/srv\" }\n}",
    )
    .unwrap();
    let mut function = world.function(
        "unshare".as_ref(),
        &[("TF_CLI_CONFIG_FILE", "/terraformrc")],
    );
    function
        .env_remove("TFRELAY_WORK_DIR")
        .env_remove("TFRELAY_PROVIDER_MIRROR")
        .args(["--mount", "sh", "-ec", RUN, &root]);
    function.args(
        ["Env", "Entrypoint"]
            .iter()
            .flat_map(|key| settings[key].as_array().unwrap())
            .map(text),
    );
    let sandbox = world.start(function);

    let main = r#"data "external" "py" { program = ["python3", "-c", "print('{\"word\": \"python\"}')"] }
    resource "random_pet" "a" {
      provisioner "local-exec" {
        command = "id -u; touch /var/task/x; aws --endpoint-url $AWS_ENDPOINT_URL sts get-caller-identity | jq -e .Account && ssh -V && git --version && tofu version"
      }
    }
    output "word" { value = data.external.py.result.word }"#;
    let files = world
        .root(main)
        .with(LOCK_FILE, lock)
        .with("terragrunt.hcl", "")
        .with("policy/p.rego", "package main");
    let plan = world.action(&sandbox, json!("plan"), &world.artifact(files.zip()));
    assert_eq!(
        world.warning_codes(plan.variables()),
        ["runs_code", "runs_code"]
    );
    let apply = world.action(&sandbox, json!("apply"), &plan.output);
    assert_has(
        world.report(apply.variables(), "apply.txt"),
        &[
            ": 993\n",
            "Read-only file system",
            "OpenTofu v",
            "word = \"python\"",
        ],
    );
    assert_has(
        sandbox
            .invoke(&json!({"command": "doctor"}))
            .ok()
            .to_string(),
        &["terraform 1."],
    );
}
