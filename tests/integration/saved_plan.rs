//! What was approved is what is applied, once.

use std::os::unix::fs::PermissionsExt;

use crate::support::{guards::succeed, *};

#[test]
fn of_racing_applies_one_runs_and_a_repeat_gets_its_answer() {
    let world = World::new();
    let sandboxes = [world.sandbox(&[]), world.sandbox(&[])];
    let apply = World::apply_of(
        &world
            .plan(&sandboxes[0], &world.root(&chain(2, 300)), json!({}))
            .ok(),
    );
    let finish = |sandbox: &Sandbox| sandbox.finish(&apply).ok();
    let [first, second] = std::thread::scope(|scope| {
        sandboxes
            .each_ref()
            .map(|sandbox| scope.spawn(|| finish(sandbox)))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(first["status"], "applied");
    assert_eq!(
        [second, finish(&world.cold_sandbox(&[]))],
        [first.clone(), first]
    );
    assert_eq!(world.history(), ["create t0", "create t1"]);
}

#[test]
fn a_stale_expired_or_altered_plan_is_refused() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let plan = |name: &str| {
        world
            .plan(
                &sandbox,
                &world.root(&format!("resource \"terraform_data\" \"{name}\" {{}}")),
                json!({}),
            )
            .ok()
    };
    let (withdrawn, current) = (plan("withdrawn"), plan("current"));
    let apply = World::apply_of(&current);

    sandbox
        .invoke(&json!({"command": "apply", "run_id": current["run_id"], "digest": withdrawn["digest"]}))
        .failure("digest_mismatch");
    assert_has(
        world
            .sandbox(&[("TFRELAY_PLAN_LIFETIME", "1ms")])
            .invoke(&apply)
            .failure("plan_expired"),
        &["was made at"],
    );
    let run_id = text(&current["run_id"]);
    let (bundle, summary) = (
        format!("{}/private/bundles/{run_id}.zip", world.store),
        format!("{}/reports/{run_id}/summary.json", world.store),
    );
    let other_tree = Files::of_zip(&world.aws.get(&bundle).unwrap())
        .with("src/extra.tf", "")
        .zip();
    let page = |name: &str, old: &str, new: &str| {
        let key = summary.replace("summary.json", name);
        (
            world.aws.read(&key).replace(old, new).into_bytes(),
            key,
            name.to_owned(),
        )
    };
    for (altered, key, named) in [
        (other_tree, bundle, "bundle".into()),
        page("summary.json", ".current", ".harmless"),
        page("summary.json", ".current", ".(sensitive)"),
        page("summary.json", "1 to add", "Nothing much"),
        page(
            "summary.json",
            "s3.console.aws.amazon.com",
            "elsewhere.invalid",
        ),
        page("report.html", ".current", ".harmless"),
        page("summary.md", ".current", ".harmless"),
    ] {
        let original = world.aws.get(&key).unwrap();
        world.aws.put(&key, altered);
        assert_has(sandbox.invoke(&apply).failure("plan_altered"), &[&named]);
        world.aws.delete(&key);
        assert!(
            matches!(sandbox.invoke(&apply), Ending::Failed(..)),
            "{named} is missing"
        );
        world.aws.put(&key, original);
    }
    assert!(world.names_in_state().is_empty());

    sandbox.invoke(&apply).ok();
    assert_has(
        sandbox
            .invoke(&World::apply_of(&withdrawn))
            .failure("stale_plan"),
        &["Plan and approve again"],
    );
    assert_eq!(world.names_in_state(), ["current"]);
}

#[test]
fn a_report_is_rendered_again_without_the_secrets_and_policies_that_plan_had() {
    let world = World::new();
    let policy = "package main\nwarn contains \"think twice\" if true\n";
    world
        .aws
        .put(&format!("{}/policies/p.rego", world.store), policy);
    let planner = world.sandbox(&[
        ("TF_VAR_DB_PASSWORD", "known-only-to-the-plan"),
        ("OTHER_TOKEN", "in-no-plan-and-no-bundle"),
    ]);
    let main = "variable \"DB_PASSWORD\" {}\nresource \"terraform_data\" \"a\" { input = \"is ${var.DB_PASSWORD}\" }";
    let plan = world.plan(&planner, &world.root(main), json!({})).ok();
    assert_has(
        world.report(&plan, "report.html"),
        &["is (sensitive)", "think twice"],
    );
    assert!(
        !world
            .bundle(&plan)
            .text("manifest.json")
            .contains("in-no-plan")
    );
    world
        .aws
        .delete(&format!("{}/policies/p.rego", world.store));
    assert_eq!(
        world.cold_sandbox(&[]).invoke(&World::apply_of(&plan)).ok()["status"],
        "applied"
    );
}

#[test]
fn the_bundle_carries_the_tree_as_plan_left_it_to_the_same_path() {
    let world = World::new();
    let main = format!(
        r#"module "zipper" {{ source = "./zipper" }}
        resource "terraform_data" "here" {{
          input = path.cwd
          provisioner "local-exec" {{ command = "./copy.sh ${{module.zipper.file}} {}" }}
        }}"#,
        world.path("copied.zip").display()
    );
    let zipper = r#"data "archive_file" "a" {
      type = "zip"
      source_file = "${path.module}/main.tf"
      output_path = "${path.root}/.terraform/modules/made.zip"
    }
    output "file" { value = data.archive_file.a.output_path }"#;
    let files = world
        .root(&main)
        .with("zipper/main.tf", zipper)
        .with("copy.sh", "#!/bin/sh\ncp \"$1\" \"$2\"\n");
    let plan = world.plan(&world.sandbox(&[]), &files, json!({})).ok();
    let bundle = world.bundle(&plan);
    assert!(
        bundle.0.contains_key("src/.terraform.lock.hcl")
            && bundle
                .0
                .keys()
                .all(|name| !name.contains("terraform-provider") && !name.ends_with("plugin_path"))
    );

    let elsewhere = world.path("another-work-dir");
    world
        .cold_sandbox(&[("TFRELAY_WORK_DIR", elsewhere.to_str().unwrap())])
        .invoke(&World::apply_of(&plan))
        .ok();
    assert_eq!(
        Files::of_zip(&std::fs::read(world.path("copied.zip")).unwrap()).text("main.tf"),
        zipper
    );
    assert_eq!(
        world.plan(&world.sandbox(&[]), &files, json!({})).ok()["status"],
        "no_changes",
        "path.cwd is the same on every run"
    );
    assert_eq!(
        std::fs::metadata(elsewhere).unwrap().permissions().mode() & 0o777,
        0o700
    );
}

#[test]
fn request_fields_reach_terraform_in_their_rank() {
    for engine in ["terraform", "tofu"] {
        let world = World::new();
        let sandbox = world.sandbox(&[]);
        let declared: String = ["a", "b", "c", "d"]
            .map(|name| format!("variable \"{name}\" {{}}\n"))
            .concat();
        let main = declared
            + "variable \"list\" { type = list(number) }\nresource \"terraform_data\" \"x\" {}\nresource \"terraform_data\" \"y\" {}\noutput \"all\" { value = [var.a, var.b, var.c, var.d, var.list, terraform.workspace] }";
        let files = world
            .root(&main)
            .with("x.auto.tfvars", "b = \"auto\"\nc = \"auto\"\nd = \"auto\"")
            .with("vars/stg.tfvars", "\u{feff}c = \"file\"\r\nd = \"file\"\r\n")
            .with("tfrelay.toml", "[stacks.stg]\nvar_files = 'vars/stg.tfvars'\nworkspace = 'blue'\nvars = { d = 'toml', list = '[1, 2]' }");
        let request = json!({"stack": "stg", "engine": engine, "env": {"TF_VAR_a": "env", "TF_VAR_b": "env"}, "vars": {"d": "$(x) ${y}"}, "backend_config": {"key": "other"}});
        world.deploy(&sandbox, &files, request.clone());
        assert_eq!(
            world.state("env:/blue/other")["outputs"]["all"]["value"],
            json!(["env", "auto", "file", "$(x) ${y}", [1, 2], "blue"])
        );

        let with = |field: &str, value: Value| {
            let mut request = request.clone();
            request[field] = value;
            request
        };
        let replaced = world.deploy(&sandbox, &files, with("replace", json!("terraform_data.x")));
        assert_eq!([&replaced["add"], &replaced["destroy"]], [1, 1]);
        let mut part = with("targets", json!(["terraform_data.y"]));
        part["destroy"] = json!(true);
        assert_eq!(
            world.warning_codes(&world.deploy(&sandbox, &files, part)),
            ["partial_plan"]
        );
        assert_eq!(
            World::instances(&world.state("env:/blue/other"))
                .iter()
                .map(|(name, _)| name)
                .collect::<Vec<_>>(),
            ["x"]
        );
    }
}

#[test]
fn secrets_and_roles_are_taken_anew_at_apply() {
    let world = World::new();
    let (sandbox, seen) = (world.sandbox(&[]), world.path("seen"));
    let main = format!(
        r#"variable "pass" {{ ephemeral = true }}
        variable "given" {{ ephemeral = true }}
        resource "terraform_data" "a" {{
          provisioner "local-exec" {{ command = "echo ${{var.pass}} ${{var.given}} $TOKEN $AWS_ACCESS_KEY_ID > {}" }}
        }}"#,
        seen.display()
    );
    world.aws.set_parameter("/pass", "before-rotation");
    world.aws.json(
        "secretsmanager",
        "secretsmanager.CreateSecret",
        json!({"Name": "app", "SecretString": r#"{"token":"from-a-key"}"#}),
    );
    let request = json!({"secrets": {"TF_VAR_pass": "ssm:/pass", "TOKEN": "secretsmanager:app#token"}, "vars": {"given": "again"}});
    let plan = world.plan(&sandbox, &world.root(&main), request).ok();
    let bundle = world.bundle(&plan);
    assert!(
        bundle
            .0
            .keys()
            .all(|name| !bundle.text(name).contains("before-rotation")
                && !bundle.text(name).contains("from-a-key"))
    );

    world.aws.set_parameter("/pass", "after-rotation");
    let mut apply = World::apply_of(&plan);
    apply["role_arn"] = json!(format!("arn:aws:iam::{}:role/apply", world.aws.id));
    sandbox.invoke(&apply).ok();
    assert!(
        std::fs::read_to_string(seen)
            .unwrap()
            .starts_with("after-rotation again from-a-key ASIA")
    );
}

#[test]
fn guards_fail_the_plan_leave_a_report_and_hold_at_apply() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    world.deploy(
        &sandbox,
        &world.root("resource \"terraform_data\" \"db\" { count = 2 }"),
        json!({}),
    );
    let emptied = world.root("");
    let loosened = emptied.clone().with("tfrelay.toml", "max_destroy = 9");
    assert_has(
        world
            .plan(&sandbox, &loosened, json!({"max_destroy": 1}))
            .failure("guard_violated"),
        &["terraform_data.db[0], terraform_data.db[1]"],
    );
    let refused = world
        .plan(
            &sandbox,
            &emptied.clone().with("tfrelay.toml", "protect = '*.db'"),
            json!({"protect": []}),
        )
        .failure("guard_violated");
    let run =
        json!({"run_id": refused.split("reports%2F").nth(1).unwrap()[..36], "digest": "none"});
    assert_has(
        world.report(&run, "report.html"),
        &["Refused", "terraform_data.db[1]"],
    );
    sandbox
        .invoke(&World::apply_of(&run))
        .failure("not_appliable");

    let mut apply = World::apply_of(&world.plan(&sandbox, &emptied, json!({})).ok());
    apply["protect"] = json!("terraform_data.db");
    sandbox.invoke(&apply).failure("guard_violated");
    assert_eq!(world.names_in_state().len(), 2);
}

#[test]
fn an_engine_comes_from_the_store_by_version_and_hash() {
    let world = World::new();
    let (sandbox, real) = (world.sandbox(&[]), guards::tool("conda/bin/terraform"));
    // No second version is installed, so this one is the real engine under another number.
    let program = format!(
        "#!/bin/sh\necho \"$1\" >> {}\nexec {} \"$@\"\n",
        world.path("calls").display(),
        real.display()
    );
    std::fs::write(world.path("terraform"), &program).unwrap();
    let key = format!("{}/tools/terraform/1.99.0/terraform", world.store);
    world.aws.put(
        &format!("{key}.sha256"),
        succeed(world.command("sha256sum").arg("terraform")),
    );
    let files = world
        .root("resource \"terraform_data\" \"a\" {}")
        .with(".terraform-version", "v1.99.0\n");

    world.aws.put(&key, program.clone() + "# altered");
    world
        .plan(&sandbox, &files, json!({}))
        .failure("tool_altered");
    assert!(!world.path("calls").exists());
    world.aws.put(&key, program.clone());
    let apply = World::apply_of(&world.plan(&sandbox, &files, json!({})).ok());
    world.aws.delete(&key);
    assert_has(
        world
            .cold_sandbox(&[])
            .invoke(&apply)
            .failure("tool_not_found"),
        &["1.99.0", "1.15.5"],
    );
    world.aws.put(&key, program);
    sandbox.invoke(&apply).ok();
    assert_has(
        std::fs::read_to_string(world.path("calls")).unwrap(),
        &["plan", "apply"],
    );
}

#[test]
fn only_a_plan_that_is_older_than_this_release_may_word_its_pages_otherwise() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let mut plan = world
        .plan(
            &sandbox,
            &world.root("resource \"terraform_data\" \"a\" {}"),
            json!({}),
        )
        .ok();
    let run_id = text(&plan["run_id"]).to_owned();
    let report = |name: &str| format!("{}/reports/{run_id}/{name}", world.store);
    let bundle = world
        .bundle(&plan)
        .replacing("manifest.json", "made_by", "unknown")
        .zip();
    let (old_digest, digest) = (
        text(&plan["digest"]).to_owned(),
        tfrelay_core::base::digest::of_bytes(&bundle),
    );
    plan["digest"] = json!(digest);
    let summary = world
        .aws
        .read(&report("summary.json"))
        .replace(&old_digest, &digest);
    world.aws.put(&report("summary.json"), summary.clone());
    world.aws.put(&report("report.html"), "Other words.");
    let store_bundle = || {
        world.aws.put(
            &format!("{}/private/bundles/{run_id}.zip", world.store),
            bundle.clone(),
        )
    };

    // The store's clock counts whole seconds.
    let note = format!(
        "{}/private/releases/{}",
        world.store,
        tfrelay_core::base::RELEASE
    );
    world.aws.put(&note, "deployed");
    let deployed = jiff::Timestamp::now().as_second();
    wait_until(|| jiff::Timestamp::now().as_second() > deployed);
    store_bundle();
    assert_has(
        sandbox
            .invoke(&World::apply_of(&plan))
            .failure("plan_altered"),
        &["report.html"],
    );

    world.aws.put(&note, "deployed later");
    world.aws.put(
        &report("summary.json"),
        summary.replace("terraform_data.a", "terraform_data.harmless"),
    );
    assert_has(
        sandbox
            .invoke(&World::apply_of(&plan))
            .failure("plan_altered"),
        &["summary.json"],
    );
    world.aws.put(&report("summary.json"), summary);
    assert_eq!(
        sandbox.invoke(&World::apply_of(&plan)).ok()["status"],
        "applied"
    );
}
