//! Every Terragrunt unit reads a variable file that CI writes from a secret store, and the modules lie outside the units.

use super::*;

const SECRET: &str = "correct-horse-battery";

#[test]
fn units_read_a_file_that_no_bundle_holds_and_a_new_version_plans_them() {
    let world = World::new();
    let root = terragrunt_root(&world)
        + r#"locals { secrets = jsondecode(read_tfvars_file("${get_parent_terragrunt_dir()}/secret.tfvars")) }
        inputs = local.secrets"#;
    let unit =
        |module: &str| format!("{INCLUDE}terraform {{ source = \"../../modules//{module}\" }}\n");
    let provisioned = "resource \"terraform_data\" \"b\" {\n provisioner \"local-exec\" { command = \"echo ${var.word}\" }\n}\n";
    let files = Files::default()
        .with("env/root.hcl", root)
        .with("env/a/terragrunt.hcl", unit("a"))
        .with("modules/a/main.tf", HOLDS_WORD.to_owned() + provisioned)
        .with(
            "tfrelay.toml",
            "dir = \"env\"\nsecret_files = { \"../secret.tfvars\" = \"ssm:/tfvars\" }\n",
        );
    let store = |word: &str| {
        world
            .aws
            .set_parameter("/tfvars", &format!("word = \"{word}\"\n"))
    };
    store(SECRET);
    let (sandbox, request) = (world.sandbox(&[]), json!({"stack": "s", "only": "changed"}));

    let plan = world.plan(&sandbox, &files, request.clone()).ok();
    assert!(
        world
            .bundle(&plan)
            .0
            .keys()
            .all(|name| !name.ends_with("secret.tfvars"))
    );
    world.cold_sandbox(&[]).invoke(&World::apply_of(&plan)).ok();
    assert_eq!(word_of(&world, "a"), SECRET);
    let reports = world.aws.list(&world.store, "reports/");
    let published = String::from_iter(reports.iter().map(|key| world.aws.read(key)));
    assert!(
        published.contains("terraform_data.a") && !(published + &world.logs()).contains(SECRET)
    );

    let sandbox = world.sandbox(&[]);
    let unit_in = |files: &Files| {
        world.summary(&world.plan(&sandbox, files, request.clone()).ok())["units"][0].take()
    };
    assert_eq!(
        unit_in(&files.clone().with("README.md", "words"))["status"],
        "skipped"
    );
    store("another-long-secret");
    assert_has(
        unit_in(&files)["reason"].to_string(),
        &["secret file env/secret.tfvars"],
    );
}

#[test]
fn a_path_that_leaves_the_source_or_names_code_is_refused() {
    let world = World::new();
    world.aws.set_parameter("/file", SECRET);
    let (sandbox, files) = (world.sandbox(&[]), world.root(HOLDS_WORD));
    for (path, code) in [
        ("../outside", "dir_outside_source"),
        ("/tmp/outside", "dir_outside_source"),
        ("more.tf", "invalid_request"),
        ("main.tf/below", "invalid_request"),
    ] {
        let request = json!({"secret_files": {path: "ssm:/file"}});
        assert_has(
            world.plan(&sandbox, &files, request).failure(code),
            &["secret_files"],
        );
    }
}
