//! A pull request on a real Gitea, with the commands of a CI job.

use super::*;
use crate::support::{
    gitea::Gitea,
    guards::{fail, succeed},
};

const REPOSITORY: &str = "/repos/author/infra";

#[test]
fn a_pull_request_gets_one_comment_and_a_status_for_each_commit() {
    let world = World::new();
    let gitea = Gitea::start(&world);
    ["author", "relay"]
        .iter()
        .for_each(|name| gitea.add_user(name));
    let (author, token) = (
        gitea.token("author", "all"),
        gitea.token("relay", "write:issue,write:repository"),
    );
    let call = |method: &str, path: &str, body| {
        gitea.call(&author, method, &format!("{REPOSITORY}{path}"), body)
    };
    gitea.call(
        &author,
        "POST",
        "/user/repos",
        json!({"name": "infra", "private": true}),
    );
    call(
        "PUT",
        "/collaborators/relay",
        json!({"permission": "write"}),
    );

    let git = |args: &[&str]| {
        let who = [
            "-c",
            "user.name=tests",
            "-c",
            "user.email=tests@example.invalid",
        ];
        succeed(
            world
                .command("git")
                .current_dir(world.path("clone"))
                .args(who)
                .args(args),
        )
        .trim()
        .to_owned()
    };
    let remote = format!(
        "{}/author/infra.git",
        gitea.url().replace("://", &format!("://author:{author}@"))
    );
    let push = |main: &str, branch: &str| {
        Files::default()
            .with("main.tf", main)
            .write_to(&world.path("clone"));
        for args in [
            &["init"][..],
            &["add", "."],
            &["commit", "--message", "change"],
            &["push", &remote, &format!("HEAD:refs/heads/{branch}")],
        ] {
            git(args);
        }
        git(&["rev-parse", "HEAD"])
    };
    let job = |commit: &str, args: &[&str]| {
        wait_until(|| {
            call("GET", "/pulls/1", Value::Null)["head"]["sha"] == git(&["rev-parse", "HEAD"])
        });
        let event = json!({"pull_request": {"number": 1, "head": {"sha": commit}}});
        std::fs::write(world.path("event.json"), event.to_string()).unwrap();
        let mut command = world.cli("clone", args);
        command.envs([
            ("GITEA_ACTIONS", "true"),
            ("GITHUB_ACTIONS", "true"),
            ("GITHUB_REPOSITORY", "author/infra"),
        ]);
        command
            .env("GITHUB_EVENT_PATH", world.path("event.json"))
            .env("GITHUB_API_URL", gitea.url() + "/api/v1");
        command
            .env("GITEA_TOKEN", &token)
            .env("TFRELAY_BUCKET", &world.store);
        command
    };
    let preview = ["preview", "--stack", "stg"];
    let comments = || {
        let all = call("GET", "/issues/1/comments", Value::Null);
        all.as_array()
            .unwrap()
            .iter()
            .map(|it| [&it["user"]["login"], &it["body"]].map(|it| text(it).to_owned()))
            .collect::<Vec<_>>()
    };

    push("", "main");
    let first = push(&saying("first"), "change");
    // Gitea takes a push in later than git returns.
    wait_until(|| call("GET", "", Value::Null)["empty"] == false);
    call(
        "POST",
        "/pulls",
        json!({"title": "Change", "head": "change", "base": "main"}),
    );
    let slow: Value = serde_json::from_str(&succeed(job(&first, &preview).arg("--json"))).unwrap();
    let lacking = gitea.token("relay", "read:issue,write:repository");
    assert_has(
        fail(job(&first, &["comment"]).env("GITEA_TOKEN", lacking)),
        &["token_refused", "write:issue"],
    );
    succeed(&mut job(&first, &["comment"]));
    let [[_, original]] = comments().try_into().unwrap();
    assert_has(
        &original,
        &[
            "`stg`: Changes, and nothing is destroyed",
            "terraform_data.a",
            "first",
            "Full report",
        ],
    );
    call("POST", "/issues/1/comments", json!({"body": original}));

    let second = push(BROKEN, "change");
    assert_has(
        fail(&mut job(&second, &["comment"])),
        &["the last preview from this folder is of"],
    );
    fail(&mut job(&second, &preview));
    succeed(&mut job(&second, &["comment"]));
    assert_has(&comments()[0][1], &["Failed", "undeclared input variable"]);

    let third = push(
        &saying(
            "x\n```\n</details>\n@author #1 [a](http://127.0.0.1/a) ![b](b.png) <img src=c>\n/close",
        ),
        "change",
    );
    succeed(&mut job(&third, &preview));
    succeed(&mut job(&third, &["comment"]));
    assert_has(
        succeed(&mut job(&first, &["comment", text(&slow["run_id"])])),
        &["Only set the status"],
    );

    let [[by, latest], pasted] = comments().try_into().unwrap();
    assert_eq!(
        (by.as_str(), pasted),
        ("relay", ["author".to_owned(), original])
    );
    assert_has(&latest, &[&third[..7], "@author"]);
    let shown = gitea.call(
        &author,
        "POST",
        "/markdown",
        json!({"Text": latest, "Mode": "comment", "Context": "/author/infra"}),
    );
    let count = |tag: &str| text(&shown).matches(tag).count();
    assert_eq!(
        [
            count("<a "),
            count("<img"),
            count("<details"),
            count("</details>")
        ],
        [1, 0, 1, 1],
        "{shown}"
    );
    for (commit, state) in [(first, "success"), (second, "failure"), (third, "success")] {
        let combined = call("GET", &format!("/commits/{commit}/status"), Value::Null);
        assert_eq!(
            [&combined["state"], &combined["statuses"][0]["context"]],
            [state, "tfrelay/stg"]
        );
    }
}
