//! `comment` against the stand-ins for GitHub and GitLab.

use std::process::{Command, Stdio};

use base64::{Engine, engine::general_purpose::STANDARD};

use super::*;
use crate::support::{
    forge::{APP_ID, Forge, Kind, OWN_USER, TOKEN},
    guards::{fail, succeed, tool},
    http::{Response, respond, respond_json},
};

fn commit(number: u8) -> String {
    format!("{number:x}").repeat(40)
}

struct PullRequest {
    world: World,
    forge: Forge,
}

impl PullRequest {
    /// With the previews `preview-1`, `preview-2` and so on, of stack `stg`.
    fn new(kind: Kind, mains: &[&str]) -> Self {
        let world = World::new();
        for (at, main) in mains.iter().enumerate() {
            Files::default()
                .with("main.tf", main)
                .write_to(&world.path("root"));
            world
                .cli(
                    "root",
                    &[
                        "preview",
                        "--stack",
                        "stg",
                        "--run-id",
                        &format!("preview-{}", at + 1),
                    ],
                )
                .output()
                .unwrap();
        }
        Self {
            world,
            forge: Forge::start(kind, &commit(1)),
        }
    }

    fn comment(&self, number: u8) -> Command {
        let mut command = self.world.cli(
            "root",
            &[
                "comment",
                &format!("preview-{number}"),
                "--pull-request",
                "7",
                "--commit",
                &commit(number),
            ],
        );
        command.envs([
            ("TFRELAY_FORGE", format!("{:?}", self.forge.kind)),
            ("TFRELAY_FORGE_URL", self.forge.api() + "/"),
        ]);
        command.envs([
            ("TFRELAY_FORGE_REPOSITORY", "acme/infra"),
            ("GITHUB_TOKEN", TOKEN),
            ("GITLAB_TOKEN", TOKEN),
        ]);
        command
    }

    #[track_caller]
    fn only_comment(&self) -> String {
        <[_; 1]>::try_from(self.forge.own_comments()).unwrap()[0].clone()
    }

    /// Answers the next request with that method, once.
    fn once(
        &self,
        method: &'static str,
        ending: &'static str,
        act: impl FnOnce(&mut forge::State) -> Option<Response> + Send + 'static,
    ) {
        let mut act = Some(act);
        self.forge.state().hook = Some(Box::new(move |state, request| {
            act.take_if(|_| request.method() == method && request.uri().path().contains(ending))?(
                state,
            )
        }));
    }
}

fn limited(status: u16) -> Option<Response> {
    let mut reply = respond(status, "");
    reply.headers_mut().insert("retry-after", 1.into());
    Some(reply)
}

#[test]
fn one_comment_follows_the_head_on_github_and_gitlab() {
    for (kind, edit, list, failed) in [
        (Kind::Github, "PATCH", "comments", "failure"),
        (Kind::Gitlab, "PUT", "notes", "failed"),
    ] {
        let pull = PullRequest::new(kind, &[&saying("first"), &saying("second"), BROKEN]);
        let forge = &pull.forge;

        // Another job makes its comment between this one's look and its write.
        succeed(&mut pull.comment(1));
        let first = forge.state().comments.pop_first().unwrap().1.1;
        for _ in 0..120 {
            forge.state().add_comment(2, &first);
        }
        let of_other_job = first.replace("first", "stale");
        pull.once("POST", list, move |state| {
            state.add_comment(OWN_USER, &of_other_job);
            None
        });
        succeed(&mut pull.comment(1));
        assert_eq!(pull.only_comment(), first);

        forge.state().head = commit(2);
        pull.once(edit, list, move |_| {
            limited(if kind == Kind::Github { 403 } else { 429 })
        });
        succeed(&mut pull.comment(2));
        assert_has(pull.only_comment(), &["second", "`2222222`"]);
        assert_has(succeed(&mut pull.comment(1)), &["Only set the status"]);
        assert_has(pull.only_comment(), &["second"]);

        // The head moves on while an edit waits.
        forge.state().head = commit(1);
        pull.once(edit, list, |state| {
            state.head = commit(3);
            limited(429)
        });
        succeed(&mut pull.comment(1));
        assert_has(pull.only_comment(), &["second"]);

        forge.state().is_from_fork = true;
        pull.once("POST", "statuses", |_| Some(respond(409, "")));
        succeed(&mut pull.comment(3));
        assert_has(
            pull.only_comment(),
            &["Failed", "undeclared input variable"],
        );
        assert_eq!(
            [2, 3].map(|number| forge.states(&commit(number), "tfrelay/stg")),
            [["success"], [failed]]
        );
        assert_eq!(
            forge
                .state()
                .comments
                .values()
                .filter(|(_, body)| *body == first)
                .count(),
            120
        );

        succeed(pull.comment(3).args(["--stack", "prod"]));
        assert_eq!(forge.own_comments().len(), 2);
        assert_eq!(
            forge.faults_by_openapi().is_empty(),
            kind == Kind::Github,
            "{}",
            forge.faults_by_openapi()
        );
    }
}

#[test]
fn a_long_comment_fits_its_forge() {
    let many = "resource \"terraform_data\" \"a\" {\n  for_each = toset([for n in range(600) : format(\"%0150d\", n)])\n}\n";
    let mut pull = PullRequest::new(Kind::Github, &[many]);
    succeed(&mut pull.comment(1));
    let shown = pull.only_comment().matches("terraform_data.a[").count();
    assert_has(
        pull.only_comment(),
        &[
            "600 to add",
            &format!("the attributes and {} more lines", 600 - shown),
        ],
    );
    pull.forge = Forge::start(Kind::Gitlab, &commit(1));
    succeed(&mut pull.comment(1));
    assert_eq!(
        (
            pull.only_comment().matches("terraform_data.a[").count(),
            pull.only_comment().contains("Left out")
        ),
        (600, false)
    );
}

#[test]
fn what_keeps_a_comment_from_being_posted_is_named() {
    let pull = PullRequest::new(Kind::Github, &[&saying("first")]);
    for (method, ending, status, words) in [
        (
            "GET",
            "pulls",
            403,
            ["token_refused", "pull-requests: read"],
        ),
        (
            "POST",
            "comments",
            403,
            ["token_refused", "pull-requests: write"],
        ),
        ("GET", "pulls", 404, ["forge_failed", "pull-requests: read"]),
        ("GET", "pulls", 301, ["forge_failed", "has moved"]),
        ("GET", "pulls", 200, ["forge_failed", "https://HOST/api/v3"]),
    ] {
        pull.once(method, ending, move |_| {
            Some(respond_json(
                status,
                &json!({"message": format!("no, {TOKEN}")}),
            ))
        });
        let said = fail(&mut pull.comment(1));
        assert_has(&said, &words);
        assert!(!said.contains(TOKEN), "{said}");
    }
    pull.world
        .aws
        .set_parameter("/token", &format!("{TOKEN}\n"));
    pull.world.aws.set_parameter("/json", r#"{"token": "x"}"#);
    for (name, value, words) in [
        ("GITHUB_TOKEN", "expired", "does not know the token"),
        ("GITHUB_TOKEN", "", "TFRELAY_FORGE_TOKEN is not set"),
        ("TFRELAY_FORGE_TOKEN", TOKEN, "not a reference"),
        ("TFRELAY_FORGE_TOKEN", "ssm:/json", "secretsmanager:ID#KEY"),
        ("TFRELAY_FORGE", "bitbucket", "github, gitlab or gitea"),
        (
            "TFRELAY_FORGE_URL",
            "localhost/api",
            "https://api.github.com",
        ),
        ("TFRELAY_FORGE_REPOSITORY", "infra", "OWNER/NAME"),
    ] {
        let said = fail(pull.comment(1).env(name, value));
        assert_has(&said, &[words]);
        assert!(!said.contains(TOKEN), "{said}");
    }
    for (args, words) in [
        (
            &["comment", "preview-1", "--commit", "1111111"][..],
            "no pull_request",
        ),
        (
            &[
                "comment",
                "preview-1",
                "--pull-request",
                "7",
                "--commit",
                "../main",
            ],
            "not a commit's id",
        ),
    ] {
        assert_has(fail(&mut pull.world.cli("root", args)), &[words]);
    }
    assert_eq!(pull.forge.own_comments(), [""; 0]);

    // A wait that a drain cuts short is left to a repeat.
    pull.once("GET", "pulls", |_| Some(respond(429, "")));
    let log = pull.world.path("log");
    let waiting = pull
        .comment(1)
        .stdout(Stdio::piped())
        .stderr(std::fs::File::create(&log).unwrap())
        .spawn()
        .unwrap();
    wait_until(|| {
        std::fs::read_to_string(&log)
            .unwrap()
            .contains("asks to wait 60 s")
    });
    guards::signal(waiting.id().cast_signed(), nix::sys::signal::Signal::SIGINT);
    assert_has(
        String::from_utf8(waiting.wait_with_output().unwrap().stdout).unwrap(),
        &["Repeat the command"],
    );
    succeed(
        pull.comment(1)
            .env("TFRELAY_FORGE_TOKEN", "ssm:/token")
            .env("GITHUB_TOKEN", "unused"),
    );
    assert_has(pull.only_comment(), &["first"]);
}

#[test]
fn a_public_repository_is_told_addresses_and_no_values() {
    for kind in [Kind::Github, Kind::Gitlab] {
        let pull = PullRequest::new(kind, &[&saying("internal-name")]);
        pull.forge.state().is_public = true;
        succeed(&mut pull.comment(1));
        assert_has(pull.only_comment(), &["terraform_data.a"]);
        assert!(
            !pull.only_comment().contains("internal-name"),
            "{}",
            pull.only_comment()
        );
    }
}

#[test]
fn a_gitlab_status_joins_the_head_pipeline_on_that_pipelines_commit() {
    let pull = PullRequest::new(Kind::Gitlab, &[&saying("first")]);
    // The second is a pipeline for merged results.
    for tested in [commit(1), commit(9)] {
        pull.forge.state().head_pipeline = Some((5, tested.clone(), commit(1)));
        succeed(&mut pull.comment(1));
        assert_eq!(pull.forge.states(&tested, "tfrelay/stg"), ["success"]);
        assert!(
            pull.forge.state().head_pipeline.is_some(),
            "the status has made a pipeline of its own"
        );
    }
}

#[test]
fn a_refused_status_does_not_cost_the_comment() {
    let pull = PullRequest::new(Kind::Github, &[&saying("first")]);
    pull.once("POST", "statuses", |_| Some(respond(403, "")));
    assert_has(
        fail(&mut pull.comment(1)),
        &["token_refused", "statuses: write", "is posted"],
    );
    assert_has(pull.only_comment(), &["first"]);
}

#[test]
fn githubs_secondary_rate_limit_is_waited_out() {
    let pull = PullRequest::new(Kind::Github, &[&saying("first")]);
    pull.once("GET", "pulls", |_| {
        Some(respond_json(
            403,
            &json!({"message": "You have exceeded a secondary rate limit."}),
        ))
    });
    let log = pull.world.path("log");
    let mut waiting = pull
        .comment(1)
        .stderr(std::fs::File::create(&log).unwrap())
        .spawn()
        .unwrap();
    wait_until(|| {
        std::fs::read_to_string(&log)
            .unwrap()
            .contains("asks to wait 60 s")
    });
    waiting.kill().unwrap();
    waiting.wait().unwrap();
}

#[test]
fn each_state_of_one_folder_has_its_own_comment() {
    let pull = PullRequest::new(Kind::Github, &[]);
    let files = Files::default().with(
        "main.tf",
        saying("first") + "terraform {\n backend \"local\" {}\n}\n",
    );
    files
        .with("dev.hcl", "path = \"dev\"")
        .with("prod.hcl", "path = \"prod\"")
        .write_to(&pull.world.path("root"));
    let choices = ["--backend-config-file", "--backend-config"]
        .map(|flag| [[flag, "dev.hcl"], [flag, "prod.hcl"]]);
    for (number, choice) in (1..).zip(choices.as_flattened()) {
        succeed(
            pull.world
                .cli(
                    "root",
                    &["preview", "--run-id", &format!("preview-{number}")],
                )
                .args(choice),
        );
        pull.forge.state().head = commit(number);
        succeed(&mut pull.comment(number));
        assert_eq!(pull.forge.own_comments().len(), usize::from(number));
    }
}

#[test]
fn a_github_app_signs_in_with_its_key_however_that_was_pasted() {
    const NEW_KEY: &str = r#"
import base64
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import rsa
key = rsa.generate_private_key(65537, 2048)
print(base64.b64encode(key.public_key().public_bytes(s.Encoding.DER, s.PublicFormat.PKCS1)).decode())
print(key.private_bytes(s.Encoding.PEM, s.PrivateFormat.TraditionalOpenSSL, s.NoEncryption()).decode())
"#;
    let it = PullRequest::new(Kind::Github, &["resource \"terraform_data\" \"a\" {}"]);
    let made = succeed(
        it.world
            .command(tool("venv/bin/python"))
            .args(["-c", NEW_KEY]),
    );
    let (public, pem) = made.split_once('\n').unwrap();
    it.forge.state().app_key = STANDARD.decode(public).unwrap();
    let as_app = |id: u64, key: &str| {
        let mut command = it.comment(1);
        command.env("TFRELAY_FORGE_APP_ID", id.to_string());
        command.env("GITHUB_TOKEN", key);
        command
    };
    for line_end in ["\n", "\r\n", " ", "\\n"] {
        succeed(&mut as_app(APP_ID, &pem.replace('\n', line_end)));
    }
    assert_has(it.only_comment(), &["terraform_data.a"]);
    assert_eq!(it.forge.faults_by_openapi(), "");

    assert_has(
        fail(&mut as_app(1, pem)),
        &["token_refused", "installed on acme/infra"],
    );
    assert_has(
        fail(&mut as_app(APP_ID, TOKEN)),
        &["invalid_settings", ".pem"],
    );
    let without_id = fail(it.comment(1).env("GITHUB_TOKEN", pem));
    assert_has(&without_id, &["TFRELAY_FORGE_APP_ID"]);
    assert!(!without_id.contains(pem.lines().nth(1).unwrap()));
}
