//! The commands that only read a repository: `init`, and `units`.

use super::*;

const ATLANTIS: &str = r#"
version: 3
projects:
  - &app
    name: app-stg
    dir: ./app
    workspace: stg
    workflow: partial
    depends_on: [net-stg]
    autoplan: { when_modified: ["*.tf", "../templates/*"] }
  - { name: net-stg, dir: net, workspace: stg, terraform_version: 1.5 }
  - <<: *app
    name: app-prod
    workspace: prod
    depends_on: []
workflows:
  partial:
    plan:
      steps:
        - run: make build
        - env: { name: TEAM, value: web }
        - init: { extra_args: ["-backend-config=state.tfbackend"] }
        - plan: { extra_args: ["-var", "size=2", "-var-file=$WORKSPACE.tfvars"] }
"#;

const APP: &str = r#"
terraform {
  backend "s3" {}
}
variable "size" {}
variable "word" {}
resource "terraform_data" "a" {
  input = "${var.word}-${var.size}"
}
output "word" { value = terraform_data.a.input }
"#;

const NEEDS_MUCH: &str = r#"
provider "aws" {
  profile = "laptop"
  assume_role { role_arn = "arn:aws:iam::111122223333:role/write" }
}
data "external" "e" { program = ["./ask.py"] }
resource "aws_s3_object" "o" {}
module "m" { source = "git::https://git.invalid/m.git" }
"#;

const CHOOSES_ROLE: &str = r#"
provider "aws" {
  assume_role { role_arn = terraform.applying ? var.write : var.read }
}
"#;

fn json_from(world: &World, args: &[&str]) -> Value {
    let printed = world.cli("repo", args).arg("--json").output().unwrap();
    assert!(printed.status.success(), "{printed:?}");
    serde_json::from_slice(&printed.stdout).unwrap()
}

#[test]
fn an_atlantis_repository_gets_settings_that_plan_and_a_fix_for_each_obstacle() {
    let world = World::new();
    let files = Files::default()
        .with(
            "atlantis.yaml",
            format!("\u{feff}{}", ATLANTIS.replace('\n', "\r\n")),
        )
        .with("app/main.tf", APP)
        .with(
            "app/state.tfbackend",
            format!("bucket = \"{}\"\nkey = \"app\"\n", world.states),
        )
        .with("app/env/prod.tfvars", "word = \"prod\"")
        .with("templates/a.txt", "")
        .with("shared/providers.tf", CHOOSES_ROLE)
        .with_folder("net", world.named_root("net", NEEDS_MUCH))
        .with("net/ask.py", "#!/usr/bin/env python3\n");
    files.write_to(&world.path("repo"));
    world.commit_and_tag("repo", "v1");
    let origin = ["remote", "add", "origin", "git@git.invalid:acme/infra.git"];
    succeed(
        world
            .command("git")
            .current_dir(world.path("repo"))
            .args(origin),
    );

    world.take_calls();
    let done = json_from(&world, &["init"]);
    assert!(world.take_calls().is_empty());
    assert_has(
        text(&done["module"]),
        &[
            r#"name = "acme/infra""#,
            r#"[{ name = "stg" }, { name = "prod" }]"#,
        ],
    );
    let findings = done["findings"].as_array().unwrap().iter();
    let findings = String::from_iter(
        findings.map(|it| format!("{} {} {}\n", it["places"], text(&it["what"]), it["fix"])),
    );
    assert_has(
        &findings,
        &[
            r#"["app"] atlantis.yaml has a step `run`"#,
            r#"["app"] atlantis.yaml has -var-file in extra_args"#,
            r#"["app"] nothing gives a value to word"#,
            r#"["app"] its state's key does not end in .tfstate"#,
            r#"["net"] atlantis.yaml has terraform_version 1.5,"#,
            r#"["net"] it starts python3"#,
            r#"["net"] it has no lock file"#,
            r#"["net"] it names one role"#,
            "runner's profiles",
            "data_arns",
            "GIT_TOKEN_HOST",
        ],
    );
    assert_eq!(findings.lines().count(), 11, "{findings}");
    assert_eq!(
        json_from(&world, &["units", "--stack", "stg"])[1]["depends_on"],
        json!(["net"])
    );
    succeed(&mut world.cli("repo", &["plan", "--stack", "prod"]));
    assert_has(
        succeed(&mut world.cli("repo", &["show", "--file", "plan.txt"])),
        &["prod-2"],
    );

    std::fs::write(
        world.path("repo/tfrelay.toml"),
        "[stacks.own]\ndir = \"net\"\n",
    )
    .unwrap();
    assert_has(
        succeed(&mut world.cli("repo/app", &["init"])),
        &["Kept ", "1 stack: own"],
    );
}

#[test]
fn roots_below_shared_code_are_listed_even_if_only_a_workspace_tells_their_states_apart() {
    let world = World::new();
    let root = |prefix: &str| {
        let setting = format!("workspace_key_prefix = \"{prefix}\"");
        world
            .root(HOLDS_WORD)
            .replacing("settings.tf", "max_retries = 2", &setting)
    };
    let files = Files::default()
        .with("shared.tf", "locals {}")
        .with_folder("a", root("a"))
        .with_folder("b", root("b"));
    files.write_to(&world.path("repo"));
    let listed = json_from(&world, &["units"]);
    assert_eq!([&listed[0]["name"], &listed[1]["name"]], ["a", "b"]);
    assert_has(
        fail(&mut world.cli("repo", &["plan", "--units", "*"])),
        &["shared_state"],
    );
    let done = json_from(&world, &["init"]);
    assert_eq!(
        (&done["stacks"], &done["findings"][0]["places"]),
        (&json!(["main"]), &json!(["the stack main"]))
    );
}

#[test]
fn changed_since_says_what_a_release_then_plans() {
    let world = World::new();
    let calls =
        "module \"m\" { source = \"../modules/m\" }\noutput \"word\" { value = module.m.word }\n";
    let roots = [
        ("caller", calls),
        ("gone", HOLDS_WORD),
        ("reader", HOLDS_WORD),
        ("same", HOLDS_WORD),
    ];
    let add = |files: Files, (name, main)| files.with_folder(name, world.named_root(name, main));
    let settings = "units = [\"*\"]\n[units.reader]\ndepends_on = [\"caller\"]\n";
    let files = roots
        .into_iter()
        .fold(Files::default(), add)
        .with("modules/m/main.tf", HOLDS_WORD);
    files
        .with("tfrelay.toml", settings)
        .with(".gitignore", "*.log")
        .write_to(&world.path("repo"));
    world.commit_and_tag("repo", "v1");
    assert_has(
        succeed(&mut world.cli("repo", &["units", "--changed-since", "v1"])),
        &["4 units would be skipped"],
    );

    std::fs::remove_dir_all(world.path("repo/gone")).unwrap();
    let edits = Files::default()
        .with("modules/m/more.tf", "locals {}")
        .with("same/ignored.log", "x");
    add(edits, ("new", HOLDS_WORD)).write_to(&world.path("repo"));
    let git_status = || {
        succeed(
            world
                .command("git")
                .current_dir(world.path("repo"))
                .args(["status", "--short"]),
        )
    };
    let before = git_status();
    let forecasts = json_from(&world, &["units", "--changed-since", "v1"]);
    let line = |it: &Value| {
        format!(
            "{} {}: {}",
            text(&it["name"]),
            text(&it["status"]),
            text(&it["why"])
        )
    };
    let expected = [
        "caller planned: changed: modules/m",
        "gone removed: it has left the source, and its resources stay",
        "new planned: it is new",
        "reader planned_if_outputs_change: it uses outputs of caller",
        "same skipped: its inputs are the same",
    ];
    assert_eq!(
        Vec::from_iter(forecasts.as_array().unwrap().iter().map(line)),
        expected
    );
    assert_eq!(git_status(), before);
    assert_has(
        fail(&mut world.cli("repo", &["units", "--changed-since=--all"])),
        &["git knows no commit"],
    );
}
