//! What gets shipped: the Lambda package, and the crate.

use std::{
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
};

use crate::support::{
    guards::{package, repository, succeed, tool},
    moto::python_server,
    *,
};

/// Cargo needs the user's own environment, and asks nobody for anything offline.
fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command
        .current_dir(repository())
        .args(args)
        .args(["--locked", "--offline", "--quiet"]);
    command
}

#[test]
fn the_package_is_reproducible_and_fits_lambda() {
    let (world, shipped) = (World::new(), std::fs::read(package()).unwrap());
    let files = Files::of_zip(&shipped);
    assert!(files.0.values().map(Vec::len).sum::<usize>() < 250 << 20);
    assert_has(
        files.0.keys().cloned().collect::<Vec<_>>().join("\n"),
        &[
            "licenses/terraform-1.15.5/LICENSE",
            "licenses/git-",
            "licenses/tfrelay-and",
        ],
    );
    files.write_to(&world.path("task"));
    let programs: Vec<_> = files
        .0
        .iter()
        .filter(|(_, content)| content.starts_with(b"\x7fELF"))
        .map(|(name, _)| name)
        .collect();
    let symbols = world
        .command("objdump")
        .current_dir(world.path("task"))
        .arg("-T")
        .args(programs)
        .output()
        .unwrap()
        .stdout;
    let needed = String::from_utf8_lossy(&symbols)
        .split("GLIBC_2.")
        .skip(1)
        .map(|rest| {
            rest.split(['.', ')', ' '])
                .next()
                .unwrap()
                .parse::<u32>()
                .unwrap()
        })
        .max();
    assert!(needed.unwrap() <= 34);

    let mut again = Command::new(tool("venv/bin/python"));
    again
        .current_dir(repository())
        .arg("scripts/package.py")
        .args([
            world.path("task/bootstrap"),
            tool("conda/bin/terraform"),
            tool("conda"),
            tool("git"),
            world.path("again.zip"),
        ]);
    succeed(again.env("CARGO_NET_OFFLINE", "true"));
    assert!(std::fs::read(world.path("again.zip")).unwrap() == shipped);
}

#[test]
fn the_package_runs_as_lambda_runs_it_and_fetches_private_modules() {
    const TOKEN: &str = "a-token-for-git";
    let world = World::new();
    std::fs::set_permissions(world.path(""), std::fs::Permissions::from_mode(0o755)).unwrap();
    succeed(
        world
            .command("unzip")
            .arg("-q")
            .arg(package())
            .args(["-d", "task"]),
    );
    succeed(
        world
            .command("cp")
            .arg("-r")
            .arg(tool("mirror/registry.terraform.io/hashicorp/random"))
            .arg("random"),
    );
    succeed(world.command("sh").args(["-c", "mkdir -p mirror/registry.terraform.io/hashicorp tmp && mv random mirror/*/hashicorp && touch rc && chmod -R a+rX,a-w task mirror && chmod 1777 tmp"]));
    Files::default()
        .with("token", TOKEN)
        .with(
            "git/team/module.git/main.tf",
            "resource \"random_pet\" \"a\" {}",
        )
        .write_to(&world.path("served"));
    world.commit_and_tag("served/git/team/module.git", "v1");
    let (_server, port) =
        python_server("https_server.py", &[world.path("served").to_str().unwrap()]);

    let mut function = world.function(&world.path("task/bootstrap"), &[]);
    let places = [
        ("LAMBDA_TASK_ROOT", "task"),
        ("TFRELAY_WORK_DIR", "tmp/tfrelay"),
        ("TFRELAY_PROVIDER_MIRROR", "mirror"),
        ("TF_CLI_CONFIG_FILE", "rc"),
        ("SSL_CERT_FILE", "served/certificate.pem"),
    ];
    function
        .current_dir(world.path("task"))
        .envs(places.map(|(name, path)| (name, world.path(path))))
        .env("PATH", world.path_with(&["sh", "sed", "basename", "uname"]));
    if nix::unistd::geteuid().is_root() {
        function.uid(65534).gid(65534);
    }
    // SAFETY: setrlimit is a bare system call.
    unsafe {
        function.pre_exec(|| {
            Ok(nix::sys::resource::setrlimit(
                nix::sys::resource::Resource::RLIMIT_NOFILE,
                1024,
                1024,
            )?)
        })
    };
    let sandbox = world.start(function);

    let host = format!("127.0.0.1:{port}");
    let module = |name: &str, url: String| {
        format!("module \"{name}\" {{ source = \"git::{url}/git/team/module.git?ref=v1\" }}\n")
    };
    let files = world.root(
        &(module("over_ssh", format!("ssh://git@{host}"))
            + &module("over_https", format!("https://{host}"))),
    );
    let name = format!("GIT_TOKEN_127_0_0_1:{port}");
    assert_has(
        world
            .plan(&sandbox, &files, json!({}))
            .failure("init_failed"),
        &[&name],
    );
    world.aws.set_parameter("/git", TOKEN);
    // No conftest is on this PATH, so the packaged one judges.
    let files = files.with(
        "policy/p.rego",
        "package main\nwarn contains \"judged\" if input",
    );
    let applied = world.deploy(&sandbox, &files, json!({"secrets": {name: "ssm:/git"}}));
    assert_eq!(world.warning_codes(&applied), ["policy_warning"]);
    assert_eq!(world.names_in_state(), ["a", "a"]);
    let bundle = world.bundle(&applied);
    assert!(
        bundle
            .0
            .keys()
            .all(|name| !bundle.text(name).contains(TOKEN) && !name.contains("/.git/"))
    );
    succeed(world.command("chmod").args(["-R", "u+w", "task", "mirror"]));
}

#[test]
fn the_aws_cli_invokes_the_packaged_function_in_ministack() {
    let world = World::new();
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let endpoint = format!("http://127.0.0.1:{port}");
    let mut ministack = guards::guarded(tool("venv/bin/python"), &endpoint);
    let mark = uuid::Uuid::new_v4().to_string();
    ministack
        .args(["-m", "ministack"])
        .current_dir(world.path(""))
        .env("BIND_HOST", "127.0.0.1")
        .env("GATEWAY_PORT", port.to_string())
        .env("TMPDIR", world.path(""));
    let mut server = ministack
        .env("HOME", world.path(""))
        .env("MARK", &mark)
        .env("SFTP_ENABLED", "0")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let checks = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        let aws = |line: &str, last: &[&str]| {
            succeed(
                guards::guarded(tool("venv/bin/aws"), &endpoint)
                    .current_dir(world.path(""))
                    .env("AWS_MAX_ATTEMPTS", "1")
                    .args(line.split(' '))
                    .args(last),
            )
        };
        let files = world
            .root("resource \"terraform_data\" \"a\" {}")
            .replacing("settings.tf", &world.states, "store");
        std::fs::write(world.path("source.zip"), files.zip()).unwrap();
        aws("s3 mb s3://store", &[]);
        aws("s3 cp source.zip s3://store/sources/a.zip", &[]);
        aws(
            "s3 cp",
            &[package().to_str().unwrap(), "s3://store/package.zip"],
        );
        let variables = json!({"Variables": {"TFRELAY_BUCKET": "store", "TFRELAY_ALLOW": "plan,apply", "TFRELAY_WORK_DIR": world.path("work"), "AWS_ENDPOINT_URL": endpoint}});
        let create = "lambda create-function --function-name f --runtime provided.al2023 --handler bootstrap --timeout 300 --role arn:aws:iam::000000000000:role/r --code S3Bucket=store,S3Key=package.zip --environment";
        aws(create, &[&variables.to_string()]);
        aws("lambda wait function-active-v2 --function-name f", &[]);
        let invoke = |payload: Value| {
            let reply = aws(
                "lambda invoke --function-name f --cli-read-timeout 0 --payload",
                &[&payload.to_string(), "result.json"],
            );
            (
                reply.contains("FunctionError"),
                serde_json::from_slice::<Value>(&std::fs::read(world.path("result.json")).unwrap())
                    .unwrap(),
            )
        };
        let (_, plan) = invoke(json!({"command": "plan", "source": "s3://store/sources/a.zip"}));
        assert_eq!(
            invoke(World::apply_of(&plan)).1["status"],
            "applied",
            "{plan}"
        );
        assert_has(
            aws("s3 cp s3://store/main.tfstate -", &[]),
            &["terraform_data"],
        );
        let (failed, error) = invoke(json!({"command": "drift"}));
        assert!(
            failed && error.to_string().contains("does not accept drift"),
            "{error}"
        );
    }));
    guards::processes_with(&mark)
        .into_iter()
        .for_each(|id| guards::signal(id, nix::sys::signal::Signal::SIGKILL));
    server.wait().unwrap();
    checks.unwrap();
}

#[test]
#[ignore = "slow; `make test-long` runs it"]
fn the_crate_installs_from_its_package_and_from_git() {
    let world = World::new();
    // A folder of its own, or cargo would replace the binary that the other tests are running.
    let target = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("install");
    let built = guards::binary().parent().unwrap().to_owned();
    let triple = built.parent().unwrap().file_name().unwrap();
    if !target.exists() {
        // Starts from the dependencies and the macros that are already built.
        for (from, to) in [
            (built.clone(), target.join(triple).join("debug")),
            (built.join("../../debug"), target.join("debug")),
        ] {
            std::fs::create_dir_all(&to).unwrap();
            succeed(
                world
                    .command("cp")
                    .arg("-a")
                    .args(["deps", "build", ".fingerprint"].map(|part| from.join(part)))
                    .arg(to),
            );
        }
    }
    succeed(
        cargo(&["package", "--workspace", "--allow-dirty", "--no-verify"])
            .env("CARGO_TARGET_DIR", &target),
    );
    let [name, config, core] = ["tfrelay", "tfrelay-config", "tfrelay-core"]
        .map(|name| format!("{name}-{}", env!("CARGO_PKG_VERSION")));
    for name in [&name, &config, &core] {
        succeed(
            world
                .command("tar")
                .arg("xf")
                .arg(target.join(format!("package/{name}.crate"))),
        );
    }
    // In place of the registry, which gets the other crates first.
    let patch = format!(
        "[patch.crates-io]\ntfrelay-config.path = \"../{config}\"\ntfrelay-core.path = \"../{core}\"\n"
    );
    Files::default()
        .with(".cargo/config.toml", patch)
        .write_to(&world.path(&name));
    let update = [
        "update",
        "--offline",
        "--quiet",
        "tfrelay-config",
        "tfrelay-core",
    ];
    succeed(
        Command::new(env!("CARGO"))
            .current_dir(world.path(&name))
            .args(update),
    );
    let tracked = succeed(Command::new("git").current_dir(repository()).args([
        "ls-files",
        "--cached",
        "--others",
        "--exclude-standard",
    ]));
    let copy = |files: Files, name: &str| {
        std::fs::read(repository().join(name))
            .into_iter()
            .fold(files, |files, content| files.with(name, content))
    };
    tracked
        .lines()
        .fold(Files::default(), copy)
        .write_to(&world.path("clone"));
    world.commit_and_tag("clone", "v0");

    let url = format!("file://{}", world.path("clone").display());
    for (at, origin) in [
        &["--path", world.path(&name).to_str().unwrap()][..],
        &["--git", &url, "tfrelay"],
    ]
    .iter()
    .enumerate()
    {
        let root = world.path(&format!("root{at}"));
        let mut install = Command::new(env!("CARGO"));
        succeed(
            install
                .current_dir(world.path(""))
                .args(["install", "--locked", "--debug", "--quiet", "--target"])
                .arg(triple)
                .args(*origin)
                .arg("--root")
                .arg(&root)
                .env("CARGO_TARGET_DIR", &target),
        );
        Files::default()
            .with("project/main.tf", "resource \"terraform_data\" \"a\" {}")
            .write_to(&root);
        let run = |args: &[&str]| {
            succeed(
                world
                    .command(root.join("bin/tfrelay"))
                    .current_dir(root.join("project"))
                    .env("HOME", &root)
                    .args(args),
            )
        };
        let plan: Value = serde_json::from_str(&run(&["plan", "--json"])).unwrap();
        run(&[
            "apply",
            text(&plan["run_id"]),
            "--digest",
            text(&plan["digest"]),
        ]);
        assert_has(
            std::fs::read_to_string(root.join("project/terraform.tfstate")).unwrap(),
            &["terraform_data"],
        );
    }
}
