//! `make pictures`: the manual's pictures, each from a real run.

use tfrelay_core::base::digest;

use crate::{
    report::{in_browser, report_in_browser},
    support::{
        gitea::Gitea,
        guards::{repository, succeed},
        organization::{accounts_with_role, ids},
        *,
    },
};

/// This holds the digest of what the pictures were made from.
const STAMP: &str = "docs/pictures/made-from.sha256";

/// The snapshots change with the pages' words, and the templates with their looks.
fn digest_of_sources() -> String {
    let folders = [
        "crates/core/src/report/templates",
        "tests/integration/snapshots",
        "examples/access",
    ];
    let files = folders.map(|folder| Files::of_folder(&repository().join(folder)).0);
    let contents = files.into_iter().flat_map(|files| files.into_values());
    format!("{}\n", digest::of_bytes(Vec::from_iter(contents.flatten())))
}

#[test]
fn the_pictures_show_the_pages_as_they_are() {
    let stamp = std::fs::read_to_string(repository().join(STAMP)).unwrap();
    assert_eq!(stamp, digest_of_sources(), "run `make pictures`");
}

#[test]
#[ignore = "writes docs/pictures/"]
fn take_the_pictures() {
    let world = World::sharing_cache();
    let sandbox = world.sandbox(&[]);
    let plan = plan_that_opens_access(&world, &sandbox);
    report_in_browser(&world, "picture_of_report", &plan);
    keep_picture(&world, "report");
    take_of_comment(&world, &plan);
    let plan = plan_of_a_fleet(&world, &sandbox);
    report_in_browser(&world, "picture_of_fleet", &plan);
    keep_picture(&world, "fleet");
    std::fs::write(repository().join(STAMP), digest_of_sources()).unwrap();
}

fn plan_that_opens_access(world: &World, sandbox: &Sandbox) -> Value {
    let files = Files::example("access").with(LOCK_FILE, lock_file(&["aws"], "terraform"));
    let request = |opened: bool| json!({"stack": "shop.prod", "backend_config": {"bucket": world.states}, "vars": {"bucket": "shop-site", "opened": opened}});
    world.aws.put("shop-site", "");
    world.deploy(sandbox, &files, request(false));
    let queue = json!({"QueueName": "access-example"});
    world.aws.json("sqs", "AmazonSQS.CreateQueue", queue);
    world.plan(sandbox, &files, request(true)).ok()
}

/// The logs are to be kept longer, and somebody has deleted a parameter in one place.
fn plan_of_a_fleet(world: &World, sandbox: &Sandbox) -> Value {
    let accounts = accounts_with_role(world, 6, "deploy");
    let files =
        Files::example("fleet/baseline/region").with(LOCK_FILE, lock_file(&["aws"], "terraform"));
    let files = Files::default().with_folder("region", files);
    let request = json!({
        "stack": "baseline.all",
        "dir": "region",
        "fleet": {"accounts": ids(&accounts), "regions": ["us-east-1", "eu-west-1"], "role_name": "deploy", "waves": [1, "25%"]},
        "vars": {"account": "{account}", "region": "{region}"},
        "backend_config": {"bucket": world.states, "key": "{account}/{region}.tfstate", "region": "us-east-1"},
    });
    let plan = |files: &Files| {
        let mut request = request.clone();
        (request["command"], request["source"]) = (json!("plan"), json!(world.source(files)));
        sandbox.finish(&request).ok()
    };
    let mut apply = World::apply_of(&plan(&files));
    apply["fleet"] = json!({"role_name": "deploy"});
    sandbox.finish(&apply).ok();
    accounts[3].json(
        "ssm",
        "AmazonSSM.DeleteParameter",
        json!({"Name": "/baseline/audit-logs"}),
    );
    plan(&files.replacing("region/main.tf", "365", "731"))
}

fn take_of_comment(world: &World, plan: &Value) {
    let gitea = Gitea::start(world);
    gitea.add_user("acme");
    let token = gitea.token("acme", "all");
    let post = |path: &str, body| gitea.call(&token, "POST", path, body);
    post("/user/repos", json!({"name": "infra", "auto_init": true}));
    let file = post(
        "/repos/acme/infra/contents/main.tf",
        json!({"content": "", "new_branch": "change"}),
    );
    post(
        "/repos/acme/infra/pulls",
        json!({"title": "Change", "head": "change", "base": "main"}),
    );
    let commit = text(&file["commit"]["sha"]);
    let args = [
        "comment",
        text(&plan["run_id"]),
        "--pull-request",
        "1",
        "--commit",
        commit,
    ];
    succeed(world.cli("", &args).envs([
        ("TFRELAY_BUCKET", &*world.store),
        ("TFRELAY_FORGE", "gitea"),
        ("TFRELAY_FORGE_URL", &(gitea.url() + "/api/v1")),
        ("TFRELAY_FORGE_REPOSITORY", "acme/infra"),
        ("GITEA_TOKEN", &token),
    ]));
    let pull_request = gitea.url() + "/acme/infra/pulls/1";
    in_browser(world, "picture_of_comment", &pull_request);
    keep_picture(world, "comment");
}

fn keep_picture(world: &World, name: &str) {
    let to = repository().join(format!("docs/pictures/{name}.png"));
    std::fs::copy(world.path("picture.png"), to).unwrap();
}
