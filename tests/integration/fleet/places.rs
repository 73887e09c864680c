//! Which places a fleet has, and what each of them ends with.

use super::*;
use crate::support::guards::succeed;

const REGIONS: [&str; 2] = ["us-east-1", "eu-west-1"];

/// Each instance's attributes, without the place's account or the time in an id.
fn contents(world: &World, account: &Account, key: &str) -> String {
    let state = world.state(&format!("{}/{key}", account.id));
    let instances = World::instances(&state);
    assert!(!instances.is_empty(), "{key} of {} is empty", account.id);
    let instances = json!(instances).to_string().replace(&account.id, "ACCOUNT");
    regex::Regex::new(r"terraform-\d+")
        .unwrap()
        .replace_all(&instances, "ID")
        .into_owned()
}

#[test]
fn the_example_ends_in_the_states_that_a_loop_of_terraform_leaves() {
    let world = World::sharing_cache();
    let accounts = accounts_with_role(&world, 3, ROLE);
    let (by_hand, in_fleet) = accounts.split_first().unwrap();
    let lock = lock_file(&["aws"], "terraform");
    let files = Files::example("fleet/baseline")
        .replacing("tfrelay.toml", "fleet-state", &world.states)
        .with(&format!("account/{LOCK_FILE}"), &lock)
        .with(&format!("region/{LOCK_FILE}"), &lock);
    let sandbox = world.sandbox(&[]);
    let fleet = json!({"accounts": ids(in_fleet), "regions": REGIONS, "role_name": ROLE});
    let plan = world
        .plan(&sandbox, &files, json!({"units": "*", "fleet": fleet}))
        .ok();
    assert_has(text(&plan["summary"]), &["6 alike"]);
    assert_eq!(
        sandbox.invoke(&apply_as(&plan, ROLE)).ok()["status"],
        "applied"
    );

    files.write_to(&world.path("hand"));
    let session = world
        .aws
        .acting_as(&format!("arn:aws:iam::{}:role/{ROLE}", by_hand.id), 0);
    let (account, region) = (
        format!("-var=account={}", by_hand.id),
        format!("-var=region={}", REGIONS[1]),
    );
    for (root, region, key, variables) in [
        ("account", REGIONS[0], "account.tfstate", &[][..]),
        (
            "region",
            REGIONS[1],
            "eu-west-1/region.tfstate",
            &[account, region],
        ),
    ] {
        let terraform = |command: &str| {
            let mut terraform = world.command("terraform");
            terraform
                .current_dir(world.path("hand").join(root))
                .arg(command);
            terraform
                .env("AWS_ACCESS_KEY_ID", session.access_key())
                .env("AWS_REGION", region);
            terraform
        };
        let backend = [
            format!("bucket={}", world.states),
            format!("key={}/{key}", by_hand.id),
            "region=us-east-1".into(),
        ];
        succeed(
            terraform("init").args(backend.map(|setting| format!("-backend-config={setting}"))),
        );
        succeed(terraform("apply").arg("-auto-approve").args(variables));
        for account in in_fleet {
            assert_eq!(
                contents(&world, account, key),
                contents(&world, by_hand, key)
            );
        }
    }
    for account in in_fleet {
        let own = format!(
            "arn:aws:logs:us-east-1:{0}:log-group:/audit/{0}/us-east-1",
            account.id
        );
        assert_eq!(account.parameter("/baseline/audit-logs"), own);
    }
    assert_eq!(world.aws.parameter("/baseline/audit-logs"), Value::Null);
}

#[test]
fn accounts_join_and_leave_an_organisational_unit() {
    let world = World::new();
    let organization = Organization::new(&world);
    let workloads = organization.add_unit(&organization.root, "workloads");
    let nested = organization.add_unit(&workloads, "prod");
    let [first, leaving, _outside] =
        [&workloads, &nested, &organization.root].map(|it| organization.add_account(it));
    let (sandbox, files) = (world.sandbox(&[]), world.root(HOLDS_PLACE));
    let mut request =
        in_accounts(json!({"organizational_units": [workloads], "role_name": ACCESS_ROLE}));
    request["only"] = json!("changed");
    let name = |account: &Account| format!(".@{}/us-east-1", account.id);
    let expect = |plan: &Value, units: &[(&Account, &str)]| {
        let mut lines: Vec<_> = units
            .iter()
            .map(|(account, status)| format!("{} {status}", name(account)))
            .collect();
        lines.sort();
        assert_eq!(statuses(&world, plan), lines);
    };
    let apply = |plan: &Value| {
        assert_eq!(
            sandbox.invoke(&apply_as(plan, ACCESS_ROLE)).ok()["status"],
            "applied"
        )
    };

    let plan = world.plan(&sandbox, &files, request.clone()).ok();
    expect(&plan, &[(&first, "planned"), (&leaving, "planned")]);
    // The plan has pinned its places.
    let joining = organization.add_account(&nested);
    apply(&plan);
    assert_eq!(
        place_in(&world, &leaving, "us-east-1"),
        format!("{}/us-east-1", leaving.id)
    );
    assert_eq!(place_in(&world, &joining, "us-east-1"), Value::Null);

    organization.move_account(&leaving, &nested, &organization.root);
    let plan = world.plan(&sandbox, &files, request.clone()).ok();
    expect(
        &plan,
        &[
            (&first, "skipped"),
            (&joining, "planned"),
            (&leaving, "removed"),
        ],
    );
    assert_has(
        world.report(&plan, "summary.md"),
        &[&format!("The fleet no longer has {}", name(&leaving))],
    );
    apply(&plan);
    assert!(
        place_in(&world, &leaving, "us-east-1").is_string()
            && place_in(&world, &joining, "us-east-1").is_string()
    );

    request["destroy_removed"] = json!([name(&leaving)]);
    let plan = world.plan(&sandbox, &files, request).ok();
    assert_eq!((&plan["destroy"], &plan["add"]), (&json!(1), &json!(0)));
    apply(&plan);
    assert_eq!(place_in(&world, &leaving, "us-east-1"), Value::Null);
    assert!(place_in(&world, &first, "us-east-1").is_string());
}

#[test]
fn each_root_of_a_tree_reads_the_state_of_its_own_place() {
    let world = World::new();
    let accounts = accounts_with_role(&world, 2, ROLE);
    let app = format!(
        r#"variable "place" {{}}
data "terraform_remote_state" "base" {{
  backend = "s3"
  config  = {{ bucket = "{}", key = "${{split("/", var.place)[0]}}/base.tfstate", region = "us-east-1" }}
}}
output "place" {{ value = "${{var.place}} on ${{data.terraform_remote_state.base.outputs.place}}" }}
"#,
        world.states
    );
    let settings = "[units.base]\nfleet_region = 'eu-west-1'\nbackend_config = { key = '{account}/base.tfstate' }\n[units.app]\nbackend_config = { key = '{account}/{region}.tfstate' }\n";
    let files = Files::default()
        .with_folder("base", world.root(HOLDS_PLACE))
        .with_folder("app", world.root(&app))
        .with("tfrelay.toml", settings);
    let mut request =
        in_accounts(json!({"accounts": ids(&accounts), "regions": REGIONS, "role_name": ROLE}));
    (request["units"], request["backend_config"]) = (json!("*"), json!({"region": "us-east-1"}));
    let sandbox = world.sandbox(&[]);
    let plan = world.plan(&sandbox, &files, request).ok();
    assert_eq!(statuses(&world, &plan).len(), 6);
    assert_eq!(
        sandbox.invoke(&apply_as(&plan, ROLE)).ok()["status"],
        "applied"
    );
    for (account, region) in accounts
        .iter()
        .flat_map(|account| REGIONS.map(|region| (account, region)))
    {
        assert_eq!(
            place_in(&world, account, region),
            format!("{0}/{region} on {0}/eu-west-1", account.id)
        );
    }
}

#[test]
fn terragrunt_units_depend_on_those_of_their_own_place() {
    let world = World::new();
    let unit = |name: &str, rest: &str| {
        let key = format!("{name}/${{get_env(\"AWS_REGION\")}}.tfstate");
        let config = format!(
            "bucket = \"{}\", key = \"{key}\", region = \"us-east-1\"",
            world.states
        );
        format!(
            "terraform {{ source = \"../../module\" }}\nremote_state {{\n backend = \"s3\"\n config = {{ {config} }}\n}}\n{rest}\n"
        )
    };
    let uses_a = "dependency \"a\" { config_path = \"../a\" }\ninputs = { place = \"on ${dependency.a.outputs.place}\" }";
    let files = Files::default()
        .with(
            "module/main.tf",
            format!("terraform {{\n backend \"s3\" {{}}\n}}\n{HOLDS_PLACE}"),
        )
        .with(
            "live/a/terragrunt.hcl",
            unit("a", "inputs = { place = get_env(\"AWS_REGION\") }"),
        )
        .with("live/b/terragrunt.hcl", unit("b", uses_a));
    world.deploy(
        &world.sandbox(&[]),
        &files,
        json!({"dir": "live", "fleet": {"regions": REGIONS}}),
    );
    for region in REGIONS {
        assert_eq!(
            world.state(&format!("b/{region}.tfstate"))["outputs"]["place"]["value"],
            format!("on {region}")
        );
    }
}

#[test]
fn the_command_line_deploys_workspaces_that_each_write_beside_the_code() {
    let world = World::new();
    let main = r#"variable "size" {}
data "external" "built" {
  program = ["sh", "-c", "echo ${terraform.workspace} > built.txt; echo {}"]
}
resource "terraform_data" "a" {
  depends_on = [data.external.built]
  provisioner "local-exec" { command = "test $(cat built.txt) = ${terraform.workspace}" }
}
output "size" { value = var.size }
"#;
    let files = Files::default()
        .with("main.tf", main)
        .with("blue.tfvars", "size = 1")
        .with("green.tfvars", "size = 2");
    files.write_to(&world.path("project"));
    let plan = [
        "plan",
        "--fleet",
        "workspaces=blue,green",
        "-var-file={workspace}.tfvars",
        "--json",
    ];
    let plan: Value = serde_json::from_str(&succeed(&mut world.cli("project", &plan))).unwrap();
    succeed(&mut world.cli(
        "project",
        &[
            "apply",
            text(&plan["run_id"]),
            "--digest",
            text(&plan["digest"]),
        ],
    ));
    for (workspace, size) in [("blue", "1"), ("green", "2")] {
        let mut output = world.command("terraform");
        output
            .current_dir(world.path("project"))
            .env("TF_WORKSPACE", workspace)
            .args(["output", "-raw", "size"]);
        assert_eq!(succeed(&mut output), size);
    }
}
