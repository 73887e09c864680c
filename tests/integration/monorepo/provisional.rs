//! One approval for roots that read each other.

use super::*;
use crate::support::guards::succeed;

const NETWORK: &str = r#"variable "cidr" { default = "10.0" }
resource "terraform_data" "vpc" {
  input = { subnets = ["${var.cidr}.1", "${var.cidr}.2"] }
}
output "subnets" { value = terraform_data.vpc.output.subnets }
output "zones" { value = toset(["a", "b"]) }
output "vpc" { value = { id = terraform_data.vpc.id, name = "main $${x} \"%%{y}" } }
output "password" {
  value = "hunter2-network"
  sensitive = true
}"#;

#[test]
fn a_first_deployment_is_planned_provisionally_with_unknowns_and_applied_in_order() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let module = r#"variable "names" {}
        data "terraform_remote_state" "all" {
          for_each = toset(var.names)
          backend = "s3"
          config = { BUCKET, key = "${each.key}.tfstate" }
        }
        output "all" { value = { for name, it in R.all : name => it.outputs } }"#;
    let data = r#"READ(net)
        resource "terraform_data" "zone" {
          for_each = R.net.outputs.zones
          input = [each.value, R.net.outputs.subnets[0], R.net.outputs.vpc, R.net.outputs.password]
          depends_on = [R.net]
        }
        output "out" { value = terraform_data.zone["a"].output[1] }"#;
    let app = "module \"read\" {\n source = \"../module\"\n names = [\"data\", \"old\"]\n}\n"
        .to_owned()
        + &holding("[module.read.all.data.out, module.read.all.old.out]");
    let files = tree(
        &world,
        &[
            ("net", NETWORK),
            ("data", data),
            ("app", &app),
            ("web", &app),
            ("old", &holding("\"kept\"")),
        ],
    )
    .with("module/main.tf", code(&world, module))
    .with("tfrelay.toml", "[units.web]\nengine = 'tofu'");
    world.deploy(&sandbox, &files, json!({"dir": "old"}));

    let request = json!({"units": ["**"], "stack": "s"});
    let plan = world.plan(&sandbox, &files, request.clone()).ok();
    assert_eq!(
        plan["summary"],
        "5 to add, 7 outputs to change, 3 units deferred."
    );
    let page = world.report(&plan, "report.html");
    assert_has(
        &page,
        &[
            "input[1] = <ins>(known after apply)",
            "input[2].name = <ins>&#34;main ${x} ",
            "kept",
            ", tofu 1.",
        ],
    );
    assert!(
        !page.contains("hunter2")
            && !world
                .bundle(&plan)
                .0
                .keys()
                .any(|name| name.contains("tfrelay_provisional"))
    );
    let applied = world.cold_sandbox(&[]).invoke(&World::apply_of(&plan)).ok();
    assert_eq!(
        applied["outputs"]["web"],
        json!({"out": ["10.0.1", "kept"]}),
        "{applied:#}"
    );
    assert_eq!(
        sandbox
            .invoke(&json!({"command": "drift", "stack": "s"}))
            .ok()["status"],
        "clean"
    );

    // Nothing waits for an output that it does not use.
    let unused = files
        .clone()
        .with("net/more.tf", "output \"more\" { value = 1 }");
    assert_eq!(
        world.plan(&sandbox, &unused, request).ok()["summary"],
        "1 output to change."
    );

    world.deploy(
        &sandbox,
        &files,
        json!({"units": ["**"], "vars": {"cidr": "10.9"}}),
    );
    assert_eq!(output(&world, "app"), json!(["10.9.1", "kept"]));
    assert_eq!(
        world.deploy(&sandbox, &files, json!({"units": "**", "destroy": true}))["destroy"],
        6
    );
}

#[test]
fn a_key_that_only_terraform_can_compute_is_learnt_from_the_plan() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let reader = code(&world, "READ(up)").replace("\"up.tfstate\"", "yamldecode(\"up.tfstate\")")
        + &holding("R.up.outputs.out");
    let last = "READ(down)".to_owned() + &holding("R.down.outputs.out");
    let files = tree(
        &world,
        &[("up", &holding("1")), ("down", &reader), ("last", &last)],
    );
    let request = json!({"units": "**"});
    assert_has(
        world
            .plan(&sandbox, &files, request.clone())
            .failure("plan_failed"),
        &[
            "in down: ",
            "which state data.terraform_remote_state.up reads",
            r#"[units."down"]"#,
        ],
    );
    world.deploy(
        &sandbox,
        &files
            .clone()
            .with("tfrelay.toml", "units.down.depends_on = ['up']"),
        request.clone(),
    );

    let changed = files.with("up/main.tf", holding("2"));
    let plan = world.plan(&sandbox, &changed, request.clone()).ok();
    assert_eq!(
        plan["summary"],
        "3 to change, 3 outputs to change, 2 units deferred."
    );
    assert_eq!(
        sandbox.invoke(&World::apply_of(&plan)).ok()["status"],
        "applied"
    );
    assert_eq!(output(&world, "last"), 2);

    let late = changed.replacing("down/main.tf", "yamldecode(\"up.tfstate\")", "uuid()");
    assert_eq!(
        world.warning_codes(&world.plan(&sandbox, &late, request.clone()).ok()),
        ["unresolved_dependency"]
    );
    let unordered = world.plan(&sandbox, &late.with("up/main.tf", holding("3")), request);
    assert_has(
        unordered.failure("dependency_not_applied"),
        &["down may read outputs that this run changes, of up"],
    );
}

#[test]
fn a_unit_with_no_provisional_plan_needs_a_second_approval() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let reader =
        "READ(net)resource \"terraform_data\" \"each\" { for_each = toset(R.net.outputs.subnets) }";
    let plan = world
        .plan(
            &sandbox,
            &tree(&world, &[("net", NETWORK), ("app", reader)]),
            json!({"units": "*"}),
        )
        .ok();
    assert_eq!(world.warning_codes(&plan), ["deferred_unit"]);
    let second = sandbox.invoke(&World::apply_of(&plan)).ok();
    assert_eq!(
        (text(&second["status"]), &second["add"]),
        ("needs_approval", &json!(2))
    );
    assert_eq!(
        sandbox.invoke(&World::apply_of(&second)).ok()["status"],
        "applied"
    );
}

#[test]
fn local_states_are_read_from_the_users_folder() {
    let world = World::new();
    let local = "terraform {\n backend \"local\" {}\n}\n".to_owned();
    let read = "data \"terraform_remote_state\" \"up\" {\n backend = \"local\"\n config = { path = \"../up/terraform.tfstate\" }\n}\n";
    let reader = local.clone() + read + &code(&world, &holding("R.up.outputs.out"));
    for value in [1, 2] {
        let files = Files::default()
            .with("up/main.tf", local.clone() + &holding(&value.to_string()))
            .with("down/main.tf", &reader);
        files.write_to(&world.path("project"));
        let plan: Value = serde_json::from_str(&succeed(
            &mut world.cli("project", &["plan", "--units", "*", "--json"]),
        ))
        .unwrap();
        assert_has(
            text(&plan["summary"]),
            &["2 outputs to change, 1 unit deferred."],
        );
        let applied =
            succeed(&mut world.cli("project", &["apply", "--digest", text(&plan["digest"])]));
        assert_has(applied, &[&format!(r#"down = {{"out":{value}}}"#)]);
    }
}

#[test]
fn each_unit_has_its_own_role_and_environment() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let role = |account: &str, name: &str| format!("arn:aws:iam::{account}:role/{name}");
    let (here, there) = (&world.aws.id, "444455556666");
    let main = "resource \"terraform_data\" \"a\" {\n provisioner \"local-exec\" { command = \"echo $WORD $AWS_ACCESS_KEY_ID >> LOG\" }\n}";
    let main = main.replace("LOG", &world.path("log").display().to_string());
    let files = tree(&world, &[("a", &main), ("b", &main)])
        .with("tfrelay.toml", "env.WORD = 'all'\nunits.b.env.WORD = 'own'");
    let plan = world
        .plan(
            &sandbox,
            &files,
            json!({"units": "*", "role_arns": {"b": role(there, "read")}}),
        )
        .ok();
    assert_has(
        world.report(&plan, "summary.md"),
        &[&format!("b as {}", role(there, "read"))],
    );

    let apply = |roles: Value| {
        let mut request = World::apply_of(&plan);
        request["role_arns"] = roles;
        sandbox.invoke(&request)
    };
    assert_has(
        apply(json!({"b": role(here, "write")})).failure("wrong_target"),
        &["in b: ", "444455556666"],
    );
    assert_eq!(
        apply(json!({"b": role(there, "write")})).ok()["status"],
        "applied"
    );
    let log = std::fs::read_to_string(world.path("log")).unwrap();
    assert_has(&log, &["all dummy\n", "own ASIA"]);
}

#[test]
fn a_provisional_plan_reads_new_workspaces_from_linked_files_and_json() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let shared = r#"data "terraform_remote_state" "up" {
          count = 1
          backend = "s3"
          workspace = terraform.workspace
          config = { BUCKET, key = "up.tfstate" }
        }
        locals { up = R.up[0].outputs.out }"#;
    let config = json!({"bucket": world.states, "key": "env:/blue/linked.tfstate"});
    let json = json!({"data": {"terraform_remote_state": {"it": {"backend": "s3", "config": config}}},
        "output": {"out": {"value": "${data.terraform_remote_state.it.outputs.out}"}}});
    let files = tree(
        &world,
        &[
            ("up", &holding("7")),
            ("linked", &holding("local.up")),
            ("json", ""),
        ],
    )
    .with("shared.tf", code(&world, shared))
    .with("linked/shared.tf", "../shared.tf")
    .with("json/main.tf.json", json.to_string());
    let plan = world
        .plan(&sandbox, &files, json!({"units": "*", "workspace": "blue"}))
        .ok();
    assert_eq!(world.warning_codes(&plan), ["flattened_link"]);
    assert_eq!(
        world.bundle(&plan).text("src/linked/shared.tf"),
        "../shared.tf"
    );
    assert_eq!(
        sandbox.invoke(&World::apply_of(&plan)).ok()["outputs"]["json"]["out"],
        7
    );
}
