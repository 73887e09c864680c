//! `tfrelay units`: which roots there are, and their order.

use super::*;
use crate::support::guards::succeed;

fn units(world: &World, files: &Files, flags: &[&str]) -> std::process::Output {
    let dir = format!("tree-{}", world::unique());
    files
        .clone()
        .with(".git/HEAD", "")
        .write_to(&world.path(&dir));
    world
        .cli(&dir, &["units"])
        .args(flags)
        .env_remove("AWS_ACCESS_KEY_ID")
        .output()
        .unwrap()
}

/// Each unit with those that it depends on.
#[track_caller]
fn graph(world: &World, files: &Files, flags: &[&str]) -> Value {
    let output = units(world, files, &[flags, &["--json"]].concat());
    let found: Vec<Value> =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    found
        .into_iter()
        .map(|unit| (text(&unit["name"]).to_owned(), unit["depends_on"].clone()))
        .collect()
}

fn stderr(output: std::process::Output) -> String {
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_order_follows_from_variables_modules_backend_files_and_workspaces() {
    let world = World::new();
    let partial = "terraform {\n backend \"s3\" {}\n}";
    let reader = r#"variable "key" {}
        variable "workspace" { default = null }
        data "terraform_remote_state" "it" {
          backend = "s3"
          workspace = var.workspace
          config = { BUCKET, key = var.key, assume_role = { role_arn = data.aws_iam_role.unknown.arn } }
        }"#;
    let app = r#"variable "env" { default = "wrong" }
        variable "layers" { type = list(string) }
        variable "legacy" { type = bool }
        module "names" { source = "../modules/names" }
        module "read" {
          source = "../modules/read"
          for_each = toset(var.layers)
          key = "${each.key}${module.names.ending}"
        }
        module "shared" {
          source = "../modules/read"
          key = "shared.tfstate"
          workspace = var.env
        }
        module "off" {
          source = "../modules/read"
          count = var.legacy ? 1 : 0
          key = "legacy.tfstate"
        }
        data "terraform_remote_state" "late" {
          backend = "s3"
          config = { BUCKET, key = try(data.external.key.result.key, "legacy.tfstate") }
        }"#;
    let json = json!({"data": {"terraform_remote_state": {"a": {"backend": "s3", "config": {"bucket": world.states, "key": "env:/${local.name}/shared.tfstate"}}}},
        "locals": {"name": "blue"}});
    let settings = format!(
        r#"[units."shared-*"]
        backend_config = {{ bucket = "{}", key = "shared.tfstate" }}
        [units.shared-blue]
        workspace = "blue"
        [units.shared-green]
        workspace = "green"
        [units.dns]
        backend_config_files = "state.hcl"
        depends_on = "legacy"
        [units.app]
        var_files = "../green.tfvars"
        vars = {{ legacy = "false" }}
        secrets = {{ TOKEN = "ssm:/token" }}"#,
        world.states
    );
    let files = tree(
        &world,
        &[
            ("net", "READ(net)"),
            ("legacy", ""),
            ("app", app),
            ("json", ""),
        ],
    )
    .with("json/read.tf.json", json.to_string())
    .with("app/terraform.tfvars", "env = \"wrong\"\nlayers = []")
    .with("app/a.auto.tfvars", r#"layers = ["net", "dns"]"#)
    .with("green.tfvars", "env = \"green\"")
    .with("modules/read/main.tf", code(&world, reader))
    .with(
        "modules/names/main.tf",
        "output \"ending\" { value = \".tfstate\" }",
    )
    .with("shared-blue/main.tf", partial)
    .with("shared-green/main.tf", partial)
    .with("dns/main.tf", partial)
    .with(
        "dns/state.hcl",
        format!("bucket = \"{}\"\nkey = \"dns.tfstate\"", world.states),
    )
    .with("no-backend/main.tf", "provider \"random\" {}")
    .with("tfrelay.toml", settings);
    let expected = json!({"app": ["dns", "net", "shared-green"], "dns": ["legacy"], "json": ["shared-blue"],
        "legacy": [], "net": [], "shared-blue": [], "shared-green": []});
    assert_eq!(graph(&world, &files, &[]), expected);
    assert_eq!(
        graph(
            &world,
            &files,
            &["--units", "*t", "--units", "app", "--var", "layers=[]"]
        ),
        json!({"app": [], "net": []})
    );

    let shown = units(&world, &files, &["--units", "!shared-*"]);
    let drawn = String::from_utf8_lossy(&shown.stdout).replace(&world.states, "states");
    let expected = "json
legacy
└── dns  (depends_on in tfrelay.toml)
    └── app  (module.read.data.terraform_remote_state.it reads s3://states/dns.tfstate)
net
└── app  (module.read.data.terraform_remote_state.it reads s3://states/net.tfstate)
";
    assert_eq!(drawn, expected);
    assert_has(
        stderr(shown),
        &[
            "app: only a plan can tell which state data.terraform_remote_state.late reads",
            "no backend block: no-backend\n",
        ],
    );
    let mermaid = units(
        &world,
        &files,
        &["--units", "dns", "--units", "legacy", "--mermaid"],
    )
    .stdout;
    let expected = "flowchart LR\n  u0[\"dns\"]\n  u1[\"legacy\"]\n  u1 -->|\"depends_on in tfrelay.toml\"| u0\n";
    assert_eq!(String::from_utf8_lossy(&mermaid), expected);
    assert_eq!(world.take_calls().len(), 0);
}

#[test]
fn keys_are_computed_as_terraform_computes_them() {
    let world = World::new();
    let locals = r#"locals {
          map = { b = "two", a = "one" }
          list = ["x", "", ["y", ["z"]]]
          part = { name = "part", id = uuid() }
        }
        variable "count_" {
          type = number
          default = "3"
        }"#;
    let expressions = [
        r#"format("%s/%d-%v", upper(local.map.a), var.count_ + 1, true)"#,
        r#"join("_", compact(flatten(local.list)))"#,
        r#"replace(replace("a.b-12", ".", "/"), "/-(\\d+)/", "_$1")"#,
        r#""${basename(abspath(path.root))}/${basename(dirname(path.cwd))}""#,
        r#"join("", concat(keys(local.map), values(merge(local.map, null, { a = "1" }))))"#,
        r#"join("", [for key, value in local.map : "${key}${value}"])"#,
        r#""${lookup(local.map, "c", "none")}${try(local.map.c, local.list[7], local.map["b"])}${can(local.map.c)}""#,
        r#"element(reverse(slice(split("/", "p/q/r/s"), 1, 4)), 4)"#,
        r#"trimprefix(trimsuffix(lower(trimspace(" ABCD ")), "d"), substr("xab", 1, 1))"#,
        r#"coalesce("", null, jsondecode(file("${path.module}/names.json")).name)"#,
        r#"length(local.map) > 1 && contains(local.list, "x") ? "n${1 + 2 * 3}" : uuid()"#,
        r#""%{if startswith(terraform.workspace, "def")}yes%{else}no%{endif}${tostring(length("four"))}""#,
        r#"join("", tolist(toset(["k", "j", "k"])))"#,
    ];
    let plain = Files::default()
        .with("main.tf", locals)
        .with("names.json", r#"{"name": "from-file"}"#);
    plain.write_to(&world.path("envs/reader"));
    let mut console = world.command("sh");
    console
        .current_dir(world.path("envs/reader"))
        .env("CODE", format!("jsonencode([{}])", expressions.join(", ")));
    let printed: String = serde_json::from_str(&succeed(
        console.args(["-c", r#"printf %s "$CODE" | terraform console"#]),
    ))
    .unwrap();
    let keys: Vec<String> = serde_json::from_str(&printed).unwrap();

    // Each of these would give the key `guess` if what is not known counted as absent.
    let unknown = [
        r#"try(local.part.id, "guess")"#,
        r#"try(md5("a"), "guess")"#,
        "local.cycle",
        "1 % 0",
        "1 / 0",
    ];
    let read = |(at, key)| {
        format!(
            "data \"terraform_remote_state\" \"r{at}\" {{\n backend = \"s3\"\n config = {{ BUCKET, key = {key} }}\n}}\n"
        )
    };
    let reads: String = expressions
        .iter()
        .chain(&unknown)
        .enumerate()
        .map(read)
        .collect();
    let reader = plain
        .with(
            "reads.tf",
            code(&world, &reads) + "locals { cycle = local.cycle }",
        )
        .with("settings.tf", world.root("").text("settings.tf"));
    let mut files = Files::default().with_folder("envs/reader", reader);
    for (at, key) in keys.iter().map(String::as_str).chain(["guess"]).enumerate() {
        files = files.with_folder(
            &format!("u{at:02}"),
            world.root("").replacing("settings.tf", "main.tfstate", key),
        );
    }
    let expected: Vec<_> = (0..keys.len()).map(|at| format!("u{at:02}")).collect();
    assert_eq!(
        graph(&world, &files, &[])["envs/reader"],
        json!(expected),
        "{keys:?}"
    );
}

#[test]
fn a_tree_that_cannot_run_is_refused_with_the_names() {
    let world = World::new();
    let files = tree(&world, &[("a", "READ(b)"), ("b", ""), ("c", "READ(a)")]);
    for (files, flags, words) in [
        (
            files.clone().with("b/main.tf", code(&world, "READ(a)")),
            &[][..],
            "dependency_cycle]: these units depend on each other: a, b\n",
        ),
        (
            files
                .clone()
                .replacing("c/settings.tf", "c.tfstate", "b.tfstate"),
            &[],
            "b and c keep their state in the same place",
        ),
        (
            files
                .clone()
                .with("tfrelay.toml", "units.a.depends_on = 'bb'"),
            &[],
            "a depend on bb, which is no unit",
        ),
        (
            files
                .clone()
                .with("tfrelay.toml", "units.a.var_files = 'x'"),
            &[],
            "gives a the file x",
        ),
        (
            files.clone().with("b/settings.tf", "../gone.tf"),
            &[],
            "in b: settings.tf holds only the path",
        ),
        (
            files.clone(),
            &["--units", "envs/*"],
            "The units there are: a, b, c.",
        ),
        (
            files.clone().with("tfrelay.toml", "units.e.vars.x = 1"),
            &["--units", "a", "--units", "d"],
            "No unit matches d of units.\nwarning: A plan would fail as invalid_stack_file: e of tfrelay.toml",
        ),
        (
            files.clone(),
            &["--var", "nobody=1"],
            "vars sets `nobody`, which no unit that gets it declares",
        ),
    ] {
        assert_has(stderr(units(&world, &files, flags)), &[words]);
    }
    let unpicked = world.plan(&world.sandbox(&[]), &files, json!({}));
    assert_has(
        unpicked.failure("no_terraform_files"),
        &[r#"give "units": ["**"]"#],
    );
}

#[test]
fn units_filters_a_terragrunt_tree_and_mixes_it_with_plain_roots() {
    let world = World::new();
    let reader = code(&world, "READ(b)") + &holding("data.terraform_remote_state.b.outputs.id");
    let files = crate::terragrunt::tree(&world, "")
        .with_folder("envs/plain", world.named_root("plain", &reader));
    assert_eq!(
        graph(&world, &files, &["envs"]),
        json!({"envs/a": ["envs/b"], "envs/b": [], "envs/c": ["envs/b"], "envs/plain": []})
    );

    let files = files.with("tfrelay.toml", "units.'envs/plain'.depends_on = 'envs/b'");
    world.deploy(
        &world.sandbox(&[]),
        &files,
        json!({"dir": "envs", "units": ["*", "!c"]}),
    );
    let id = crate::terragrunt::attribute(&world, "b", "id");
    assert_eq!(
        [
            output(&world, "plain"),
            crate::terragrunt::attribute(&world, "a", "input")
        ],
        [id.clone(), id]
    );
    assert_eq!(world.state("c.tfstate"), Value::Null);
}
