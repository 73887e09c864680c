//! What people are shown of a fleet.

use super::*;
use crate::support::{
    forge::{Forge, Kind, TOKEN},
    guards::succeed,
};

#[test]
fn alike_plans_are_shown_once_after_the_one_that_differs_and_the_grid_shows_drift() {
    let world = World::new();
    let accounts = accounts_with_role(&world, 4, ROLE);
    let odd = &accounts[2].id;
    let main = |size: &str| {
        format!(
            "{HOLDS_PLACE}resource \"terraform_data\" \"sized\" {{ input = \"${{terraform_data.a.id}} {size}\" }}\n"
        )
    };
    let sandbox = world.sandbox(&[]);
    let request = in_accounts(json!({"accounts": ids(&accounts), "role_name": ROLE}));
    let first = world
        .plan(&sandbox, &world.root(&main("small")), request.clone())
        .ok();
    assert_has(text(&first["summary"]), &["4 alike"]);
    sandbox.invoke(&apply_as(&first, ROLE)).ok();

    let files = world.root(&main(&format!(
        "${{startswith(var.place, \"{odd}\") ? \"enormous\" : \"medium\"}}"
    )));
    let plan = world.plan(&sandbox, &files, request).ok();
    assert_has(text(&plan["summary"]), &["3 alike, 1 differs"]);
    assert_eq!(world.summary(&plan)["changes"].as_array().unwrap().len(), 4);
    for file in ["report.html", "summary.md"] {
        let page = world.report(&plan, file);
        assert_has(&page, &["3 alike, 1 differs", "and 2 alike"]);
        assert!(
            page.find(odd.as_str()) < page.find(&format!("{}/us-east-1 and", accounts[0].id)),
            "{page}"
        );
    }
    let page = world.report(&plan, "report.html");
    assert!(
        page.contains("enormous")
            && page.matches("medium").count() == page.matches("enormous").count()
    );
    sandbox.invoke(&apply_as(&plan, ROLE)).ok();

    let key = format!("{}/{}/us-east-1.tfstate", world.states, accounts[1].id);
    world
        .aws
        .put(&key, world.aws.read(&key).replace("medium", "by hand"));
    let checked = sandbox
        .invoke(&json!({"command": "drift", "stack": "s", "fleet": {"role_name": ROLE}}))
        .ok();
    assert_eq!(
        (text(&checked["status"]), &checked["change"]),
        ("drifted", &json!(1))
    );
    let words = "3 alike, 1 differs. 4 applied, 1 drifted.";
    assert_has(of_stack(&world, "places.html"), &[words, &accounts[3].id]);
    assert_has(
        world
            .aws
            .read(&format!("{}/reports/index.html", world.store)),
        &[words],
    );
}

#[test]
fn a_comment_shows_alike_plans_once() {
    let world = World::new();
    let main = "resource \"terraform_data\" \"a\" { input = terraform.workspace == \"c\" ? \"enormous\" : \"medium\" }";
    Files::default()
        .with("main.tf", main)
        .write_to(&world.path("root"));
    let preview = [
        "preview",
        "--fleet",
        "workspaces=a,b,c,d",
        "--run-id",
        "preview-1",
    ];
    succeed(&mut world.cli("root", &preview));

    let commit = "1".repeat(40);
    let forge = Forge::start(Kind::Github, &commit);
    let mut comment = world.cli(
        "root",
        &[
            "comment",
            "preview-1",
            "--pull-request",
            "7",
            "--commit",
            &commit,
        ],
    );
    comment
        .env("TFRELAY_FORGE", "github")
        .env("TFRELAY_FORGE_URL", forge.api());
    comment
        .env("TFRELAY_FORGE_REPOSITORY", "acme/infra")
        .env("GITHUB_TOKEN", TOKEN);
    succeed(&mut comment);
    let body = forge.own_comments().remove(0);
    assert_has(
        &body,
        &["3 alike, 1 differs", "and&#32;2&#32;alike", "enormous"],
    );
    assert!(
        body.find("enormous") < body.find("medium") && body.matches("medium").count() == 1,
        "{body}"
    );
}
