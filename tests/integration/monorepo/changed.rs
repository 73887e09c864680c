//! `only: changed`.

use super::*;

#[test]
fn each_kind_of_input_plans_the_units_that_have_it_and_no_others() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let reads = r#"variable "script" {}
        locals {
          one = file("${path.module}/../data/one.txt")
          all = [for name in ["a"] : templatefile("../data/templates/${name}.tpl", {})]
          command = format("sh %s/../scripts/run.sh --now", path.module)
        }"#;
    let files = tree(&world, &[("calls", "module \"m\" { source = \"../modules/outer\" }"), ("reads", reads), ("set", "variable \"v\" {}"), ("set/nested", "")])
        .with("modules/outer/main.tf", "module \"m\" {\n source = \"../inner\"\n count = 0\n}")
        .with("modules/inner/main.tf", "")
        .with("modules/unused/main.tf", "")
        .with("calls/common.tf", "../shared/common.tf")
        .with("reads/terraform.tfvars", "script = \"../scripts/other.sh\"\n")
        .with("shared/set.tfvars", "v = 1\n")
        .with("shared/state.hcl", "region = \"us-east-1\"\n")
        .with("tfrelay.toml", "[units.set]\nvar_files = 'shared/set.tfvars'\nbackend_config_files = '../shared/state.hcl'\nwatch = 'docs/*.md'\n");
    let others = [
        "shared/common.tf",
        "data/one.txt",
        "data/two.txt",
        "data/templates/a.tpl",
        "scripts/run.sh",
        "scripts/other.sh",
        "docs/a.md",
        "README.md",
    ];
    let files = others
        .iter()
        .fold(files, |files, name| files.with(name, "\n"));
    let first = world.plan(&sandbox, &files, only_changed()).ok();
    assert_eq!(
        listed(&world, &first)[0],
        "calls no_changes: the stack has not applied it yet"
    );
    sandbox.invoke(&World::apply_of(&first)).ok();

    let touched = |name: &str| {
        files.clone().with(
            name,
            [files.0.get(name).map_or(&b""[..], Vec::as_slice), b"\n\n"].concat(),
        )
    };
    let planned = |files: &Files, request| {
        listed(&world, &world.plan(&sandbox, files, request).ok())
            .join("; ")
            .replace(" no_changes: changed", "")
    };
    for (file, expected) in [
        ("calls/main.tf", "calls: calls"),
        ("calls/s3.tfstate.tf", "calls: calls"),
        ("modules/inner/new.txt", "calls: modules/inner"),
        ("shared/common.tf", "calls: calls"),
        ("data/one.txt", "reads: data/one.txt"),
        ("data/templates/b.tpl", "reads: data/templates"),
        ("scripts/run.sh", "reads: scripts/run.sh"),
        ("scripts/other.sh", "reads: scripts/other.sh"),
        ("shared/set.tfvars", "set: shared/set.tfvars"),
        ("shared/state.hcl", "set: shared/state.hcl"),
        ("docs/b.md", "set: watch docs/*.md"),
        ("set/nested/main.tf", "set/nested: set/nested"),
    ] {
        assert_eq!(planned(&touched(file), only_changed()), expected, "{file}");
    }
    let unrelated = [
        "modules/unused/main.tf",
        "data/two.txt",
        "README.md",
        "docs/a.txt",
    ]
    .iter()
    .fold(touched("tfrelay.toml"), |files, name| {
        files.with(name, "#\n")
    });
    assert_eq!(planned(&unrelated, only_changed()), "");
    let mut with_var = only_changed();
    with_var["vars"] = json!({"v": 2});
    assert_eq!(planned(&files, with_var), "set: its settings");
    let with_tofu = files
        .clone()
        .replacing("tfrelay.toml", "watch", "engine = 'tofu'\nwatch");
    assert_eq!(planned(&with_tofu, only_changed()), "set: the engine");

    let doubtful = files.with(
        "set/nested/main.tf",
        "locals { a = [for name in [] : file(name)] }",
    );
    world.deploy(&sandbox, &doubtful, only_changed());
    assert_has(
        planned(&doubtful, only_changed()),
        &["set/nested no_changes: only Terraform can tell which file file(name) reads"],
    );
    world
        .plan(
            &sandbox,
            &doubtful,
            json!({"units": "**", "only": "changed"}),
        )
        .failure("invalid_request");
}

#[test]
fn what_was_not_applied_is_planned_until_it_is() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let blocker = world.path("blocker");
    let app = format!(
        "READ(net)resource \"terraform_data\" \"run\" {{\n triggers_replace = R.net.outputs.out\n provisioner \"local-exec\" {{ command = \"test ! -e {}\" }}\n}}\noutput \"out\" {{ value = 0 }}",
        blocker.display()
    );
    let web = "READ(app)".to_owned() + &holding("R.app.outputs.out");
    let with_net = |value: &str| {
        tree(
            &world,
            &[
                ("net", &holding(value)),
                ("app", &app),
                ("web", &web),
                ("dns", &holding("0")),
            ],
        )
    };
    let plan = |files: &Files| world.plan(&sandbox, files, only_changed()).ok();
    world.deploy(&sandbox, &with_net("1"), only_changed());

    // A release that is rejected, and then one whose second unit fails.
    let expected = [
        "app deferred: it uses outputs of net that change: out",
        "net planned: changed: net",
    ];
    assert_eq!(listed(&world, &plan(&with_net("2"))), expected);
    let second = plan(&with_net("2"));
    assert_eq!(listed(&world, &second), expected);
    assert_has(
        world.report(&second, "report.html"),
        &["1 with changes, 1 deferred, 2 skipped", "<code>dns</code>"],
    );
    std::fs::write(&blocker, "").unwrap();
    sandbox
        .invoke(&World::apply_of(&second))
        .failure("apply_failed");
    std::fs::remove_file(&blocker).unwrap();
    let third = plan(&with_net("2"));
    assert_eq!(
        listed(&world, &third),
        ["app planned: its last apply did not finish"]
    );
    let mut apply = World::apply_of(&third);
    apply["output_variables"] = json!(["dns/out"]);
    let all = json!({"app": {"out": 0}, "dns": {"out": 0}, "net": {"out": 2}, "web": {"out": 0}});
    assert_eq!(sandbox.invoke(&apply).ok()["outputs"], all);
    assert_eq!(
        sandbox
            .invoke(&json!({"command": "outputs", "stack": "s"}))
            .ok()["outputs"],
        all
    );

    // A run that is too narrow to plan the reader. Drift still checks it.
    let narrow = world
        .plan(
            &sandbox,
            &with_net("3"),
            json!({"units": "net", "stack": "s"}),
        )
        .ok();
    assert_eq!(world.warning_codes(&narrow), ["skipped_unit"]);
    sandbox.invoke(&World::apply_of(&narrow)).ok();
    let drift = sandbox
        .invoke(&json!({"command": "drift", "stack": "s"}))
        .ok();
    assert_eq!(
        (text(&drift["status"]), listed(&world, &drift).len()),
        ("drifted", 4)
    );
    assert_eq!(
        listed(&world, &plan(&with_net("3"))),
        ["app planned: an output that it uses has changed since its last apply"]
    );
    world.deploy(&sandbox, &with_net("3"), only_changed());

    // Applied outside the stack first, and committed afterwards.
    world.deploy(&sandbox, &with_net("4"), json!({"dir": "net"}));
    let expected = [
        "app planned: it uses outputs of net that change: out",
        "net no_changes: changed: net",
    ];
    assert_eq!(listed(&world, &plan(&with_net("4"))), expected);
    world.deploy(&sandbox, &with_net("4"), only_changed());

    world.take_calls();
    let nothing = plan(&with_net("4"));
    assert!(
        !world
            .take_calls()
            .iter()
            .any(|call| format!("{call:?}").contains(".tfstate"))
    );
    assert_eq!(
        (text(&nothing["status"]), listed(&world, &nothing).len()),
        ("no_changes", 0)
    );
    assert_eq!(
        sandbox.invoke(&World::apply_of(&nothing)).ok()["outputs"]["net"]["out"],
        4
    );
    assert!(world.aws.list(&world.store, "private/stacks/").len() <= 3);
}

#[test]
fn whatever_cannot_be_accounted_for_is_planned_and_a_watch_answers_only_for_files() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    Files::default()
        .with("main.tf", "")
        .write_to(&world.path("module"));
    world.commit_and_tag("module", "v1.0.0");
    let module = |version: &str| {
        format!(
            "module \"m\" {{ source = \"git::file://{}?ref={version}\" }}",
            world.path("module").display()
        )
    };
    let external = "data \"external\" \"e\" { program = [\"echo\", \"{}\"] }";
    let template = "locals { a = templatefile(\"t.tpl\", {}) }";
    let roots = [
        ("branch", &*module("HEAD")),
        ("clock", "locals { a = timestamp() }"),
        ("data", external),
        ("foreign", "READ(other)"),
        ("pinned", &*module("v1.0.0")),
        (
            "read",
            "locals { a = yamldecode(\"../data.txt\") }\ndata \"local_file\" \"f\" { filename = local.a }",
        ),
        ("secret", "variable \"token\" {}"),
        ("template", template),
        (
            "unseen",
            "data \"local_file\" \"f\" { filename = base64decode(\"Li4vZGF0YS50eHQ=\") }",
        ),
        ("watching-data", external),
        ("watching-template", template),
    ];
    let settings = "[units.secret]\nsecrets = { TF_VAR_token = 'ssm:/token' }\n[units.'watching-*']\nwatch = 'data.txt'\n";
    let files = ["template/t.tpl", "watching-template/t.tpl"]
        .iter()
        .fold(tree(&world, &roots), |files, name| {
            files.with(name, "${file(\"../data.txt\")}")
        });
    let files = files
        .with("data.txt", "text")
        .with("tfrelay.toml", settings);
    world.aws.set_parameter("/token", "the first token");
    world.deploy(
        &sandbox,
        &world.named_root("other", &holding("1")),
        json!({}),
    );
    world.deploy(&sandbox, &files, only_changed());

    world.aws.set_parameter("/token", "the second token");
    let preview = json!({"command": "preview", "source": world.source(&files), "units": "secret", "stack": "s", "only": "changed"});
    world.take_calls();
    assert_eq!(listed(&world, &sandbox.invoke(&preview).ok()), [""; 0]);
    assert!(world.take_calls().iter().all(|call| call.service != "ssm"));
    let planned = listed(&world, &world.plan(&sandbox, &files, only_changed()).ok());
    let expected = [
        "branch no_changes: module.m is not pinned",
        "clock no_changes: it calls timestamp()",
        "data no_changes: data.external.e reads what lies outside",
        "foreign no_changes: it reads s3://",
        "secret no_changes: changed: the secret TF_VAR_token",
        "template no_changes: the template t.tpl reads other files",
        "unseen no_changes: a data source reads data.txt",
        "watching-data no_changes: data.external.e",
    ];
    assert!(
        planned.len() == expected.len()
            && planned
                .iter()
                .zip(expected)
                .all(|(it, start)| it.starts_with(start)),
        "{planned:#?}"
    );
}

#[test]
fn a_revert_cannot_skip_what_it_reverts_and_drift_is_planned_against_what_was_applied() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let commit = |a: &str, b: &str| tree(&world, &[("a", &holding(a)), ("b", &holding(b))]);
    world.deploy(&sandbox, &commit("1", "1"), only_changed());
    let [bad, revert] = [commit("2", "1"), commit("1", "2")]
        .map(|files| world.plan(&sandbox, &files, only_changed()).ok());
    sandbox.invoke(&World::apply_of(&bad)).ok();
    assert_has(
        sandbox
            .invoke(&World::apply_of(&revert))
            .failure("stale_plan"),
        &["the plan skips a"],
    );

    // Both change, and only one is applied.
    world.deploy(
        &sandbox,
        &commit("3", "3"),
        json!({"units": "a", "stack": "s"}),
    );
    let check = || {
        sandbox
            .invoke(&json!({"command": "drift", "stack": "s"}))
            .ok()
    };
    assert_eq!(
        (text(&check()["status"]), output(&world, "b")),
        ("clean", json!(1))
    );

    let mut state = world.state("b.tfstate");
    state["resources"] = json!([]);
    world
        .aws
        .put(&format!("{}/b.tfstate", world.states), state.to_string());
    assert_eq!(check()["add"], 1);
    let plan = || world.plan(&sandbox, &commit("3", "1"), only_changed()).ok();
    assert_eq!(
        listed(&world, &plan()),
        ["b planned: the last check found it drifted"]
    );
    world.deploy(&sandbox, &commit("3", "1"), only_changed());
    assert_eq!(listed(&world, &plan()), [""; 0]);
}

#[test]
fn a_unit_that_a_failed_run_never_began_is_checked_against_its_earlier_code() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let commit = |first: &str, second: &str| {
        tree(&world, &[("a", first), ("b", &holding(second))])
            .with("tfrelay.toml", "[units.b]\ndepends_on = 'a'")
    };
    world.deploy(&sandbox, &commit(&holding("1"), "1"), only_changed());
    let failing = holding("1")
        + "resource \"terraform_data\" \"f\" {\n provisioner \"local-exec\" { command = \"false\" }\n}";
    let plan = world
        .plan(&sandbox, &commit(&failing, "2"), only_changed())
        .ok();
    sandbox
        .invoke(&World::apply_of(&plan))
        .failure("apply_failed");
    let check = sandbox
        .invoke(&json!({"command": "drift", "stack": "s"}))
        .ok();
    assert_eq!(
        listed(&world, &check),
        [
            "a planned: every unit is planned",
            "b no_changes: every unit is planned"
        ]
    );
}

#[test]
fn a_terragrunt_unit_is_planned_for_what_it_reads_and_not_for_a_readme() {
    let world = World::new();
    let (sandbox, files) = (
        world.sandbox(&[]),
        without(crate::terragrunt::tree(&world, ""), "envs/c"),
    );
    let reads = r#"locals {
          shared = read_terragrunt_config(find_in_parent_folders("env.hcl"))
          settings = file("../b/settings.yaml")
          colour = get_env("COLOUR", "red")
        }
        inputs = {"#;
    let files = files
        .replacing("envs/a/terragrunt.hcl", "inputs = {", reads)
        .with(
            "envs/env.hcl",
            "locals { text = file(\"${get_repo_root()}/text.txt\") }",
        )
        .with("module/call.tf", "module \"m\" { source = \"./inner\" }")
        .with("module/inner/main.tf", "")
        .with("envs/b/settings.yaml", "")
        .with("text.txt", "");
    let request = json!({"dir": "envs", "stack": "s", "only": "changed"});
    world.deploy(&sandbox, &files, request.clone());
    let planned = |files: &Files| {
        listed(&world, &world.plan(&sandbox, files, request.clone()).ok())
            .join("; ")
            .replace(" no_changes: changed", "")
    };
    for (file, expected) in [
        ("README.md", ""),
        ("envs/notes.md", ""),
        ("text.txt", "envs/a: text.txt"),
        (
            "envs/b/settings.yaml",
            "envs/a: envs/b/settings.yaml; envs/b: envs/b",
        ),
        ("module/notes", "envs/a: module; envs/b: module"),
    ] {
        assert_eq!(planned(&files.clone().with(file, "\n")), expected, "{file}");
    }
    let asking = files.clone().replacing(
        "envs/a/terragrunt.hcl",
        "get_env(\"COLOUR\"",
        "run_cmd(\"echo\"",
    );
    assert_has(planned(&asking), &["envs/a no_changes: it calls run_cmd()"]);

    let removed = without(files, "envs/a").with("tfrelay.toml", "destroy_removed = 'envs/a'");
    assert_eq!(world.deploy(&sandbox, &removed, request)["destroy"], 1);
    assert_eq!(
        ["a", "b"].map(|unit| crate::terragrunt::attribute(&world, unit, "id").is_null()),
        [true, false]
    );
}
