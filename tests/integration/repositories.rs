//! What real repositories and their operators rely on.

use crate::support::{
    cloud::Fault,
    guards::{fail, succeed},
    moto::python_server,
    *,
};

const PLAIN: &str = "resource \"terraform_data\" \"a\" {}";

fn warnings(world: &World, plan: &Value) -> String {
    world.summary(plan)["warnings"].to_string()
}

#[test]
fn a_new_workspace_is_planned_without_a_write_and_made_at_apply() {
    for engine in ["terraform", "tofu"] {
        let world = World::new();
        let sandbox = world.sandbox(&[]);
        let files = world.root("resource \"terraform_data\" \"a\" { input = terraform.workspace }");
        let (states, request) = (
            format!("/{}/", world.states),
            json!({"workspace": "blue", "engine": engine}),
        );
        world.inject(move |call| {
            call.is("PUT", &states)
                .then_some(Fault::Status(403, "AccessDenied"))
        });
        let plan = world.plan(&sandbox, &files, request.clone()).ok();
        assert_has(
            world.report(&plan, "report.html"),
            &["does not exist yet", "env:/blue/main.tfstate"],
        );
        world.heal();
        assert_eq!(sandbox.invoke(&World::apply_of(&plan)).ok()["add"], 1);
        assert_eq!(
            World::instances(&world.state("env:/blue/main.tfstate"))[0].1["attributes"]["input"]["value"],
            "blue"
        );
        assert_eq!(
            world.plan(&sandbox, &files, request).ok()["status"],
            "no_changes"
        );
    }
}

#[test]
fn drift_is_accepted_through_an_approval_and_refresh_can_be_left_out() {
    let world = World::new();
    let (sandbox, file) = (world.sandbox(&[]), world.path("made"));
    let files = world.root(&format!(
        "resource \"local_file\" \"a\" {{\n filename = {file:?}\n content = \"x\"\n}}"
    ));
    world.deploy(&sandbox, &files, json!({"stack": "s"}));
    std::fs::remove_file(&file).unwrap();
    let drift = sandbox
        .invoke(&json!({"command": "drift", "stack": "s"}))
        .ok();
    ["report.html", "summary.md"]
        .iter()
        .for_each(|page| assert_has(world.report(&drift, page), &["plan with refresh_only"]));
    assert_eq!(
        world.plan(&sandbox, &files, json!({"refresh": false})).ok()["summary"],
        "No changes. Warnings: no_refresh."
    );

    let plan = world
        .plan(&sandbox, &files, json!({"refresh_only": true}))
        .ok();
    assert_eq!(
        (&plan["has_changes"], text(&plan["summary"])),
        (&json!(true), "1 to accept into the state.")
    );
    assert_has(
        text(&sandbox.invoke(&World::apply_of(&plan)).ok()["summary"]),
        &["1 accepted into the state"],
    );
    assert_eq!((world.names_in_state(), file.exists()), (vec![], false));
}

#[test]
fn parallelism_backend_files_the_log_and_a_provisioners_words_are_where_they_belong() {
    let world = World::new();
    let sandbox = world.sandbox(&[("TF_CLI_ARGS_apply", "-parallelism=2")]);
    let alone = format!(
        "mkdir {0} && sleep 0.3 && rmdir {0} && echo said $TOKEN",
        world.path("turn").display()
    );
    let main = format!(
        "resource \"random_pet\" \"a\" {{\n count = 2\n provisioner \"local-exec\" {{ command = \"{alone}\" }}\n}}"
    );
    let files = world
        .root(&main)
        .with("conf/stg.hcl", "key = \"from-file\"")
        .with("conf/keys.hcl", "secret_key = \"x\"");
    world.aws.set_parameter("/token", "a-fetched-secret");
    let request = json!({"backend_config_files": "conf/stg.hcl", "parallelism": 1, "secrets": {"TOKEN": "ssm:/token"}});
    let plan = world.plan(&sandbox, &files, request).ok();
    assert_has(warnings(&world, &plan), &["not given TF_CLI_ARGS_apply"]);

    let mut apply = World::apply_of(&plan);
    apply["log_level"] = json!("debug");
    let applied = sandbox.invoke(&apply).ok();
    assert_eq!(World::instances(&world.state("from-file")).len(), 2);
    assert_has(
        world.report(&plan, "apply.txt"),
        &["random_pet.a[1]: said (sensitive)\n"],
    );
    let log = text(&applied["details"][0])
        .strip_prefix("Terraform's log is at s3://")
        .unwrap();
    assert!(log.contains("/private/") && world.aws.read(log).contains("[DEBUG]"));
    let with_keys = world.plan(
        &sandbox,
        &files,
        json!({"backend_config_files": "conf/keys.hcl"}),
    );
    assert_has(
        with_keys.failure("invalid_request"),
        &["conf/keys.hcl: secret_key is a credential"],
    );
}

#[test]
fn links_scripts_and_leftovers_in_a_zip_are_put_right_and_named() {
    let world = World::new();
    let main = r#"variable "v" {}
    module "m" { source = "./m" }
    data "external" "e" { program = ["./run"] }
    output "all" { value = [var.v, file("note.txt"), [for name in fileset(".", "files/*") : name], module.m.o, terraform.workspace] }"#;
    let shared = [
        ("v.tfvars", "v = \"set\"\n"),
        ("note.txt", "noted"),
        ("m/main.tf", "output \"o\" { value = 1 }\n"),
        ("files/a", ""),
    ];
    let mut files = Files::default()
        .with_folder("env", world.root(main))
        .with("env/.terraform/environment", "blue");
    for (name, content) in shared {
        let top = name.split('/').next().unwrap();
        files = files
            .with(&format!("shared/{name}"), content)
            .with(&format!("env/{top}"), format!("../shared/{top}"));
    }
    // With no mode that makes the script a program.
    let mut zip = zip::ZipWriter::new_append(std::io::Cursor::new(files.zip())).unwrap();
    zip.start_file(
        "env/run",
        zip::write::SimpleFileOptions::default().unix_permissions(0o644),
    )
    .unwrap();
    std::io::Write::write_all(&mut zip, b"#!/bin/sh\necho {}").unwrap();
    let (sandbox, source) = (
        world.sandbox(&[]),
        world.artifact(zip.finish().unwrap().into_inner()),
    );

    let plan = world.action(
        &sandbox,
        json!({"command": "plan", "dir": "env", "var_files": "v.tfvars"}),
        &source,
    );
    assert_has(
        warnings(&world, plan.variables()),
        &[
            "env/m -> ../shared/m",
            "env/note.txt -> ",
            "holds env/.terraform",
        ],
    );
    let outputs = world
        .output_of(&world.action(&sandbox, json!("apply"), &plan.output))
        .text("outputs.json");
    assert_eq!(
        http::json_of(outputs.as_bytes())["all"],
        json!(["set", "noted", ["files/a"], 1, "blue"])
    );
}

#[test]
fn a_program_that_is_not_there_and_a_role_for_both_sides_are_warned_of() {
    let world = World::new();
    let sandbox = world.sandbox(&[("PATH", &world.path_with(&["terraform", "sh", "cat"]))]);
    let running = |name: &str, lines: &str| {
        format!(
            "resource \"terraform_data\" \"{name}\" {{\n provisioner \"local-exec\" {{\n{lines}\n}}\n}}\n"
        )
    };
    let main = running("piped", r#"command = "echo ${self.id} | cat | jq .""#)
        + &running("script", r#"command = "${path.module}/tool.py""#)
        + &running(
            "interpreted",
            "command = \"x\"\ninterpreter = [\"perl\", \"-e\"]",
        )
        + &running("unchanged", "command = \"aws\"")
            .replace("{\n provisioner", "{\n count = 0\n provisioner");
    let role = format!(
        "assume_role = {{ role_arn = \"arn:aws:iam::{}:role/state\" }}\nuse_lockfile",
        world.aws.id
    );
    let files = world
        .root(&main)
        .with("tool.py", "#!/usr/bin/env python3\n")
        .replacing("settings.tf", "use_lockfile", &role);
    let said = warnings(&world, &world.plan(&sandbox, &files, json!({})).ok());
    assert_has(
        &said,
        &[
            "piped starts jq,",
            "script starts python3,",
            "interpreted starts perl,",
            "assume_role of the backend",
        ],
    );
    assert_eq!(said.matches("missing_program").count(), 3);
}

#[test]
fn a_state_that_belongs_elsewhere_is_refused() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    for block in ["cloud {}", "backend \"remote\" {}"] {
        let files = Files::default().with("main.tf", format!("terraform {{\n {block}\n}}"));
        world
            .plan(&sandbox, &files, json!({}))
            .failure("remote_execution");
    }

    Files::default()
        .with("main.tf", PLAIN)
        .write_to(&world.path("project"));
    succeed(
        world
            .command("sh")
            .current_dir(world.path("project"))
            .args(["-ec", "terraform init; terraform apply -auto-approve"]),
    );
    world.root(PLAIN).write_to(&world.path("project"));
    assert_has(
        fail(&mut world.cli("project", &["plan"])),
        &["init_failed", "-migrate-state"],
    );
}

#[test]
fn a_workspace_of_hcp_terraform_works_if_its_execution_is_local_and_queues_no_run_if_not() {
    let world = World::new();
    let answer = |kind: &str, id: &str, it: Value| {
        json!({"data": {"type": kind, "id": id, "attributes": it}}).to_string()
    };
    std::fs::create_dir(world.path("served")).unwrap();
    let (_server, port) =
        python_server("https_server.py", &[world.path("served").to_str().unwrap()]);
    let upload = format!("https://127.0.0.1:{port}/api/upload");
    let version = answer(
        "state-versions",
        "sv-1",
        json!({"hosted-state-upload-url": upload, "hosted-json-state-upload-url": upload}),
    );
    let mut served = Files::default()
        .with("api/upload", "")
        .with("api/v2/state-versions/sv-1", &version)
        .with(
            ".well-known/terraform.json",
            r#"{"tfe.v2": "/api/v2/", "tfe.v2.1": "/api/v2/"}"#,
        )
        .with("api/v2/ping", "")
        .with(
            "api/v2/organizations/o/entitlement-set",
            answer("entitlement-sets", "o", json!({"operations": true})),
        )
        .with("api/v2/workspaces/local/state-versions", &version);
    for mode in ["local", "remote"] {
        let settings = json!({"name": mode, "execution-mode": mode, "operations": mode == "remote",
            "terraform-version": "latest", "permissions": {"can-queue-run": true}});
        let paths = [
            "organizations/o/workspaces/NAME",
            "workspaces/NAME/actions/lock",
            "workspaces/NAME/actions/unlock",
        ];
        for path in paths.map(|path| format!("api/v2/{}", path.replace("NAME", mode))) {
            served = served.with(&path, answer("workspaces", mode, settings.clone()));
        }
    }
    served.write_to(&world.path("served"));
    let certificate = world.path("served/certificate.pem");
    let sandbox = world.sandbox(&[("SSL_CERT_FILE", certificate.to_str().unwrap())]);
    let requests = || std::fs::read_to_string(world.path("served/requests.log")).unwrap();
    for (block, engine) in [
        ("cloud", "terraform"),
        ("backend \"remote\"", "terraform"),
        ("cloud", "tofu"),
    ] {
        let plan = |name: &str| {
            let settings = format!(
                "hostname = \"127.0.0.1:{port}\"\n organization = \"o\"\n token = \"dummy\""
            );
            let main = format!(
                "terraform {{\n {block} {{\n {settings}\n workspaces {{ name = \"{name}\" }}\n}}\n}}\n{PLAIN}"
            );
            world.plan(
                &sandbox,
                &Files::default().with("main.tf", main),
                json!({"engine": engine}),
            )
        };
        assert_has(
            plan("remote").failure("plan_failed"),
            &["set its execution mode to local"],
        );
        let saved_before = requests().matches("/api/upload").count();
        assert_eq!(
            sandbox.invoke(&World::apply_of(&plan("local").ok())).ok()["add"],
            1,
            "{block}"
        );
        assert!(requests().matches("/api/upload").count() > saved_before);
    }
    assert!(!requests().contains("configuration-versions") && !requests().contains("/runs"));
}

#[test]
fn the_status_of_a_failed_stack_names_the_run_its_report_and_the_last_good_one() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let good = world.deploy(&sandbox, &world.root(PLAIN), json!({"stack": "s"}));
    let failing = "resource \"terraform_data\" \"b\" {\n provisioner \"local-exec\" { command = \"false\" }\n}";
    let bad = world
        .plan(&sandbox, &world.root(failing), json!({"stack": "s"}))
        .ok();
    sandbox
        .invoke(&World::apply_of(&bad))
        .failure("apply_failed");
    let [bad, report, good] = [&bad["run_id"], &bad["report_url"], &good["run_id"]].map(text);
    let said = sandbox
        .invoke(&json!({"command": "status", "stack": "s"}))
        .failure("apply_failed");
    assert_has(
        said,
        &[
            &format!("run {bad}, begun 2"),
            report,
            &format!("Last good apply: run {good}"),
        ],
    );
}

#[test]
fn a_provider_whose_schema_depends_on_its_folder_is_asked_each_time() {
    let world = World::new();
    let real = |name: &str| {
        let files = Files::of_folder(&guards::tool(&format!(
            "mirror/registry.terraform.io/hashicorp/{name}"
        )));
        let program = files
            .0
            .into_keys()
            .find(|file| file.contains("terraform-provider-"))
            .unwrap();
        guards::tool(&format!(
            "mirror/registry.terraform.io/hashicorp/{name}/{program}"
        ))
    };
    let script = format!(
        "#!/bin/sh\ntest -e nulls && exec {:?}\nexec {:?}",
        real("null"),
        real("random")
    );
    let platform = real("null")
        .parent()
        .unwrap()
        .file_name()
        .unwrap()
        .to_str()
        .unwrap()
        .to_owned();
    Files::default()
        .with(
            &format!("example.invalid/acme/either/1.0.0/{platform}/terraform-provider-either"),
            script,
        )
        .write_to(&world.path("mirror"));
    let sandbox = world.sandbox(&[(
        "TFRELAY_PROVIDER_MIRROR",
        world.path("mirror").to_str().unwrap(),
    )]);
    let using = |kind: &str| {
        let required = "terraform {\n required_providers {\n either = { source = \"example.invalid/acme/either\" }\n}\n}";
        world.root(&format!(
            "{required}\nresource \"{kind}\" \"a\" {{ provider = either }}"
        ))
    };
    for files in [
        using("random_pet"),
        using("null_resource").with("nulls", ""),
    ] {
        assert_eq!(world.plan(&sandbox, &files, json!({})).ok()["add"], 1);
    }
}
