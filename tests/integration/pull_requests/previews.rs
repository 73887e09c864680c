//! A preview is judged as a plan is, and leaves nothing but its own reports and cache.

use super::*;

fn preview(world: &World, sandbox: &Sandbox, files: &Files, mut request: Value) -> Ending {
    (request["command"], request["source"]) = (json!("preview"), json!(world.source(files)));
    sandbox.invoke(&request)
}

#[test]
fn a_preview_of_a_tree_covers_what_changed_and_touches_nothing() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let tree = |roots: &[(&str, &str)]| {
        roots.iter().fold(Files::default(), |files, (name, word)| {
            files.with_folder(name, world.named_root(name, &saying(word)))
        })
    };
    let request = json!({"stack": "all", "units": "*", "only": "changed"});
    world.deploy(
        &sandbox,
        &tree(&[("a", "one"), ("b", "one"), ("c", "one")]),
        request.clone(),
    );

    world.take_calls();
    let changed = preview(
        &world,
        &sandbox,
        &tree(&[("a", "two"), ("b", "one"), ("c", "one")]),
        request.clone(),
    )
    .ok();
    assert_eq!(
        [&changed["status"], &changed["digest"], &changed["change"]],
        [&json!("previewed"), &json!("none"), &json!(1)]
    );
    let summary = world.summary(&changed);
    let statuses: Vec<_> = summary["units"]
        .as_array()
        .unwrap()
        .iter()
        .map(|unit| text(&unit["status"]))
        .collect();
    assert_eq!(statuses, ["planned", "skipped", "skipped"]);
    assert_has(
        summary["preview"]["diffs"]["a"].to_string(),
        &["input = ", "one", "two"],
    );
    assert_has(world.report(&changed, "report.html"), &["Preview of all"]);

    let pruned =
        tree(&[("a", "one"), ("b", "one")]).with("tfrelay.toml", "destroy_removed = ['c']");
    let pruned = preview(&world, &sandbox, &pruned, request).ok();
    assert_eq!(
        (text(&pruned["summary"]), &pruned["has_destroys"]),
        ("1 unit to destroy. Warnings: removed_unit.", &json!(true))
    );

    for call in world
        .take_calls()
        .iter()
        .filter(|call| call.service == "s3")
    {
        let is_own = ["/reports/preview-", "/private/previews/"]
            .iter()
            .any(|own| call.path.contains(own));
        assert!(
            is_own || ["GET", "HEAD"].contains(&call.operation.as_str()),
            "{call:?}"
        );
        assert!(
            !["/bundles/", "/journal/", "/cache/apply/"]
                .iter()
                .any(|other| call.path.contains(other)),
            "{call:?}"
        );
        assert!(
            !(call.path.contains("/stacks/") && call.path.ends_with(".zip")),
            "{call:?}"
        );
    }
    assert_has(
        sandbox
            .invoke(&World::apply_of(&changed))
            .failure("not_appliable"),
        &["is a preview"],
    );
}

#[test]
fn a_preview_that_fails_or_is_refused_leaves_a_summary() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    world.aws.set_parameter("/token", "hunter2-hunter2");
    world.deploy(&sandbox, &world.root(&saying("one")), json!({}));
    let leaking = "variable \"t\" {}\noutput \"o\" {\n  value = tonumber(var.t)\n}\n";
    let policy = "package main\ndeny contains \"never\" if input.format_version\n";
    for (at, (files, mut request, code, words)) in [
        (
            world.root(BROKEN),
            json!({}),
            "plan_failed",
            "undeclared input variable",
        ),
        (
            world.root(leaking),
            json!({"secrets": {"TF_VAR_t": "ssm:/token"}}),
            "plan_failed",
            "Invalid function argument",
        ),
        (
            world.root("").with("tfrelay.toml", "dir = "),
            json!({}),
            "invalid_stack_file",
            "tfrelay.toml",
        ),
        (
            world.root(""),
            json!({"max_destroy": 0}),
            "guard_violated",
            "max_destroy",
        ),
        (
            world.root("").with("policy/p.rego", policy),
            json!({}),
            "policy_denied",
            "never",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        request["run_id"] = json!(format!("preview-{at}"));
        assert_has(
            preview(&world, &sandbox, &files, request.clone()).failure(code),
            &[words, text(&request["run_id"])],
        );
        for file in ["summary.json", "summary.md", "report.html"] {
            assert_has(world.report(&request, file), &[words]);
            assert!(!world.report(&request, file).contains("hunter2"), "{file}");
        }
    }
    sandbox
        .invoke(&json!({"command": "status", "run_id": "preview-0"}))
        .failure("plan_failed");
    for (run_id, words) in [("preview-0", "already"), ("0", "cannot be the id")] {
        assert_has(
            preview(&world, &sandbox, &world.root(""), json!({"run_id": run_id}))
                .failure("invalid_request"),
            &[words],
        );
    }
    let action = world.action(
        &sandbox,
        json!("preview"),
        &world.artifact(world.root(&saying("two")).zip()),
    );
    assert_eq!(
        (
            &action.variables()["status"],
            &text(&action.variables()["run_id"])[..8]
        ),
        (&json!("previewed"), "preview-")
    );
}

#[test]
fn a_provider_that_is_not_listed_never_starts() {
    let world = World::new();
    let sandbox = world.sandbox(&[("TFRELAY_ALLOWED_PROVIDERS", "HashiCorp/Random, null")]);
    let mark = world.path("ran");
    let external = world.root(&format!(
        "data \"external\" \"x\" {{\n  program = [\"touch\", {mark:?}]\n}}\n"
    ));
    let random = world.root("resource \"random_pet\" \"a\" {}\n");
    for (files, words) in [
        (external.clone(), "hashicorp/external"),
        (
            external.with(LOCK_FILE, lock_file(&["external"], "terraform")),
            "hashicorp/external",
        ),
        (
            random.clone().with("terraform.d/plugins/x", ""),
            "terraform.d/plugins",
        ),
    ] {
        assert_has(
            preview(&world, &sandbox, &files, json!({})).failure("provider_not_allowed"),
            &[words],
        );
    }
    assert!(!mark.exists());
    assert_eq!(preview(&world, &sandbox, &random, json!({})).ok()["add"], 1);
}
