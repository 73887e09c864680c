//! A plan says where it lands, and applies only there.

use crate::support::{guards::succeed, *};

const MAIN: &str = "resource \"terraform_data\" \"a\" {}";

#[test]
fn the_report_names_where_the_plan_lands_and_apply_goes_nowhere_else() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let request = json!({"workspace": "blue", "commit": "9f2c1ab"});
    let plan = world.plan(&sandbox, &world.root(MAIN), request).ok();
    let (account, state) = (
        world.aws.id.to_string(),
        format!("s3://{}/env:/blue/main.tfstate", world.states),
    );
    for page in ["report.html", "summary.md", "summary.json"].map(|name| world.report(&plan, name))
    {
        assert_has(
            page,
            &[
                &account,
                "us-east-1",
                &format!("::{account}:user/"),
                "blue",
                &state,
                "9f2c1ab",
            ],
        );
    }

    let mut apply = World::apply_of(&plan);
    let elsewhere = world.sandbox(&[("AWS_REGION", "eu-west-1")]);
    assert_has(
        elsewhere.invoke(&apply).failure("wrong_target"),
        &["region us-east-1", "eu-west-1", "Nothing was applied"],
    );
    apply["role_arn"] = json!("arn:aws:iam::444455556666:role/apply");
    assert_has(
        sandbox.invoke(&apply).failure("wrong_target"),
        &[&account, "444455556666", "allow_other_account"],
    );
    assert_eq!(World::instances(&world.state("env:/blue/main.tfstate")), []);

    (apply["role_arn"], apply["allow_other_region"]) = (Value::Null, json!(true));
    assert_eq!(elsewhere.invoke(&apply).ok()["status"], "applied");
}

#[test]
fn a_plan_made_with_a_role_in_another_account_needs_one_there_and_the_printed_command_has_it() {
    let world = World::new();
    Files::default()
        .with("main.tf", MAIN)
        .write_to(&world.path("project"));
    world.commit_and_tag("project", "v1");
    let commit = succeed(
        world
            .command("git")
            .current_dir(world.path("project"))
            .args(["rev-parse", "HEAD"]),
    );
    let printed = succeed(&mut world.cli(
        "project",
        &[
            "plan",
            "--role-arn",
            "arn:aws:iam::444455556666:role/deploy",
        ],
    ));
    assert_has(
        succeed(&mut world.cli("project", &["show", "--file", "summary.md"])),
        &[commit.trim(), "Account: `444455556666`"],
    );

    let command: Vec<_> = printed
        .split_once("To apply it: tfrelay ")
        .unwrap()
        .1
        .split_whitespace()
        .collect();
    assert_has(
        guards::fail(&mut world.cli("project", &command[..5])),
        &["wrong_target", "role_arn in 444455556666"],
    );
    assert_has(succeed(&mut world.cli("project", &command)), &["1 added"]);
}

#[test]
fn another_state_does_not_take_a_stacks_name_unnoticed() {
    let world = World::new();
    let sandbox = world.sandbox(&[]);
    let plan = |key: &str| {
        let files = world
            .root(MAIN)
            .replacing("settings.tf", "main.tfstate", key);
        world.plan(&sandbox, &files, json!({"stack": "prod"})).ok()
    };
    // Both are planned before either has the name.
    let [shop, blog] = ["shop.tfstate", "blog.tfstate"].map(plan);
    assert_eq!(
        sandbox.invoke(&World::apply_of(&shop)).ok()["summary"],
        "Applied: 0 destroyed, 1 added, 0 changed."
    );
    assert_has(
        text(&sandbox.invoke(&World::apply_of(&blog)).ok()["summary"]),
        &["belonged to another state", "shop.tfstate"],
    );

    assert_eq!(world.warning_codes(&plan("blog.tfstate")), [""; 0]);
    let back = plan("shop.tfstate");
    assert_eq!(world.warning_codes(&back), ["stack_name_taken"]);
    assert_has(
        text(&sandbox.invoke(&World::apply_of(&back)).ok()["summary"]),
        &["nothing to change", "blog.tfstate"],
    );
}

#[test]
fn a_folder_with_an_untracked_file_is_not_its_commit() {
    let world = World::new();
    Files::default()
        .with("main.tf", MAIN)
        .with(".gitignore", ".env")
        .write_to(&world.path("project"));
    world.commit_and_tag("project", "v1");
    let head = succeed(
        world
            .command("git")
            .current_dir(world.path("project"))
            .args(["rev-parse", "HEAD"]),
    );
    let commit_with = |file: &str| {
        Files::default()
            .with(file, "# Not empty.")
            .write_to(&world.path("project"));
        succeed(&mut world.cli("project", &["plan"]));
        http::json_of(succeed(&mut world.cli("project", &["show", "--json"])).as_bytes())["target"]
            ["commit"]
            .take()
    };
    assert_eq!(commit_with(".env"), head.trim());
    assert_ne!(commit_with("untracked.tf"), head.trim());
}
