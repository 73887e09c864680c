//! One team's root is broken.

use super::*;

#[test]
fn the_other_roots_are_released_and_the_release_is_not_green() {
    let world = World::new();
    let roots = [
        (
            "broken",
            "resource \"terraform_data\" \"a\" { input = var.gone }",
        ),
        ("reader", HOLDS_WORD),
        ("sound", HOLDS_WORD),
        ("unreadable", "resource {{"),
    ];
    let add = |files: Files, (name, main)| files.with_folder(name, world.named_root(name, main));
    let settings =
        "units = [\"*\"]\nonly = \"changed\"\n[units.reader]\ndepends_on = [\"broken\"]\n";
    let files = roots
        .into_iter()
        .fold(Files::default(), add)
        .with("tfrelay.toml", settings);
    let files = files
        .with("wrapped/terragrunt.hcl", "inputs = { a = local.gone }")
        .with("wrapped/main.tf", HOLDS_WORD);
    let sandbox = world.sandbox(&[]);
    let request = json!({"stack": "s", "on_unit_error": "continue"});
    let statuses = |plan: &Value| {
        let units = world.summary(plan)["units"].take();
        let status = |unit: &Value| format!("{} {}", text(&unit["name"]), text(&unit["status"]));
        let mut all = Vec::from_iter(units.as_array().unwrap().iter().map(status));
        all.sort();
        all.join(", ")
    };

    let plan = world.plan(&sandbox, &files, request.clone()).ok();
    assert_eq!(
        statuses(&plan),
        "broken failed, reader blocked, sound planned, unreadable failed, wrapped failed"
    );
    assert_eq!(plan["risky"], true);
    assert_has(
        world.report(&plan, "report.html"),
        &["Reference to undeclared input variable"],
    );
    let failure = sandbox
        .invoke(&World::apply_of(&plan))
        .failure("partly_applied");
    assert_has(failure, &["broken", "reader"]);
    assert_eq!(
        [word_of(&world, "sound"), word_of(&world, "reader")],
        [json!("plain"), Value::Null]
    );

    // With nothing else to apply, it still is not green.
    let plan = world.plan(&sandbox, &files, request.clone()).ok();
    sandbox
        .invoke(&World::apply_of(&plan))
        .failure("partly_applied");

    let mut mended = files.with("broken/main.tf", HOLDS_WORD);
    mended
        .0
        .retain(|name, _| !name.starts_with("unreadable") && !name.starts_with("wrapped"));
    let plan = world.plan(&sandbox, &mended, request).ok();
    assert_eq!(
        statuses(&plan),
        "broken planned, reader deferred, sound skipped"
    );
    sandbox.invoke(&World::apply_of(&plan)).ok();
}
