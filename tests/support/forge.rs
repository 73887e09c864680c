//! Stand-ins for GitHub and GitLab, with the repository `acme/infra` and its pull request 7.
//!
//! GitHub's exchanges are checked against its OpenAPI description. GitLab's rules are those of its pages on
//! notes, commit statuses and merge requests, and a request that breaks one is refused.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{
    guards::{guarded, repository, succeed, tool},
    http::{Request, Response, Server, header, json_of, respond, respond_json},
    text,
};

pub const TOKEN: &str = "the-forges-token";
pub const OWN_USER: u64 = 41;
pub const APP_ID: u64 = 1234;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Kind {
    Github,
    Gitlab,
}

/// May answer in the forge's place.
type Hook = Box<dyn FnMut(&mut State, &Request) -> Option<Response> + Send>;

#[derive(Default)]
pub struct State {
    pub head: String,
    pub is_from_fork: bool,
    pub is_public: bool,
    /// GitLab's, as its id, its commit, and the head that this commit merges.
    pub head_pipeline: Option<(u64, String, String)>,
    /// Each with its author, by id.
    pub comments: BTreeMap<u64, (u64, String)>,
    /// Commit, name and state.
    pub statuses: Vec<[String; 3]>,
    pub hook: Option<Hook>,
    /// The public key of the App that is installed, as DER.
    pub app_key: Vec<u8>,
    exchanges: Vec<Value>,
}

pub struct Forge {
    pub kind: Kind,
    state: Arc<Mutex<State>>,
    server: Server,
}

impl State {
    pub fn add_comment(&mut self, author: u64, body: &str) -> u64 {
        let id = self.comments.keys().next_back().map_or(1, |last| last + 1);
        self.comments.insert(id, (author, body.to_owned()));
        id
    }
}

impl Forge {
    pub fn start(kind: Kind, head: &str) -> Self {
        let state = Arc::new(Mutex::new(State {
            head: head.to_owned(),
            ..State::default()
        }));
        let held = state.clone();
        let server = Server::start(move |request| {
            let state = &mut *held.lock().unwrap();
            let mut hook = state.hook.take();
            let reply = hook
                .as_mut()
                .and_then(|hook| hook(state, &request))
                .unwrap_or_else(|| answer(kind, state, &request));
            state.hook = hook;
            let path = request.uri().to_string().replace("/api/v3", "");
            state
                .exchanges
                .push(json!({"method": request.method().as_str(), "path": path, "body": json_of(request.body()),
                "status": reply.status().as_u16(), "reply": json_of(reply.body())}));
            reply
        });
        Self {
            kind,
            state,
            server,
        }
    }

    pub fn api(&self) -> String {
        format!(
            "{}/api/{}",
            self.server.url(),
            if self.kind == Kind::Github {
                "v3"
            } else {
                "v4"
            }
        )
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn own_comments(&self) -> Vec<String> {
        self.state()
            .comments
            .values()
            .filter(|(author, _)| *author == OWN_USER)
            .map(|(_, body)| body.clone())
            .collect()
    }

    /// The states that a commit's status has had, in order.
    pub fn states(&self, commit: &str, name: &str) -> Vec<String> {
        self.state()
            .statuses
            .iter()
            .filter(|it| it[..2] == [commit, name])
            .map(|it| it[2].clone())
            .collect()
    }

    /// A line for each way in which the exchanges so far depart from GitHub's description.
    pub fn faults_by_openapi(&self) -> String {
        let exchanges = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&exchanges, json!(self.state().exchanges).to_string()).unwrap();
        let mut check = guarded(tool("venv/bin/python"), "http://127.0.0.1:1");
        succeed(
            check
                .arg(repository().join("tests/support/github_rules.py"))
                .stdin(exchanges.reopen().unwrap()),
        )
    }
}

fn refuse(status: u16, message: &str) -> Response {
    respond_json(status, &json!({"message": message}))
}

/// GitHub takes RS256 from a known App, issued in the past and ending within ten minutes.
fn is_signed_by_app(state: &State, request: &Request) -> Option<bool> {
    let token = header(request, "authorization").to_owned();
    let (signed, signature) = token.strip_prefix("Bearer ")?.rsplit_once('.')?;
    let (head, claims) = signed.split_once('.')?;
    let [head, claims, signature] =
        [head, claims, signature].map(|it| URL_SAFE_NO_PAD.decode(it).ok());
    let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &state.app_key);
    key.verify(signed.as_bytes(), &signature?).ok()?;
    let (claims, now) = (json_of(&claims?), jiff::Timestamp::now().as_second());
    let is_current =
        claims["iat"].as_i64()? <= now && (now..=now + 600).contains(&claims["exp"].as_i64()?);
    Some(json_of(&head?)["alg"] == "RS256" && claims["iss"] == APP_ID && is_current)
}

fn answer_app(state: &State, request: &Request) -> Option<Response> {
    let reply = match (request.method().as_str(), request.uri().path()) {
        ("GET", "/api/v3/repos/acme/infra/installation") => respond_json(200, &json!({"id": 9})),
        ("POST", "/api/v3/app/installations/9/access_tokens") => {
            respond_json(201, &json!({"token": TOKEN}))
        }
        _ => return None,
    };
    Some(match is_signed_by_app(state, request) {
        Some(true) => reply,
        _ => refuse(401, "A JSON web token could not be decoded"),
    })
}

fn answer(kind: Kind, state: &mut State, request: &Request) -> Response {
    if let Some(reply) = answer_app(state, request) {
        return reply;
    }
    let (is_github, body) = (kind == Kind::Github, json_of(request.body()));
    let (prefix, is_known) = match kind {
        Kind::Github => (
            "/api/v3/repos/acme/infra",
            header(request, "authorization") == format!("Bearer {TOKEN}"),
        ),
        Kind::Gitlab => (
            "/api/v4/projects/acme%2Finfra",
            header(request, "private-token") == TOKEN,
        ),
    };
    if !is_known {
        return refuse(401, "Bad credentials");
    }
    if header(request, "user-agent").is_empty()
        || (!body.is_null() && header(request, "content-type") != "application/json")
    {
        return refuse(400, "a header is missing");
    }
    // As for the token of GitHub Actions.
    let Some(path) = request.uri().path().strip_prefix(prefix) else {
        return refuse(403, "Resource not accessible by integration");
    };
    let shown = |id: u64, (author, body): &(u64, String)| json!({"id": id, "body": body, if is_github { "user" } else { "author" }: {"id": author}});
    let repository = |id: u8| json!({"id": id, "private": !state.is_public});
    let longest = if is_github { 65_536 } else { 1_000_000 };
    if body["body"]
        .as_str()
        .is_some_and(|text| text.chars().count() > longest)
    {
        return refuse(422, "the body is too long");
    }
    match (
        kind,
        request.method().as_str(),
        &path.split('/').skip(1).collect::<Vec<_>>()[..],
    ) {
        (Kind::Github, "GET", []) => respond_json(200, &repository(1)),
        (Kind::Gitlab, "GET", []) => respond_json(
            200,
            &json!({"id": 1, "visibility": if state.is_public { "public" } else { "private" }}),
        ),
        (Kind::Github, "GET", ["pulls", "7"]) => {
            let head = json!({"sha": state.head, "repo": repository(1 + u8::from(state.is_from_fork)), "user": {"id": 2}});
            respond_json(
                200,
                &json!({"id": 70, "body": null, "user": {"id": 2}, "head": head, "base": {"sha": "0", "repo": repository(1), "user": {"id": 2}}}),
            )
        }
        (Kind::Gitlab, "GET", ["merge_requests", "7"]) => {
            let pipeline = state
                .head_pipeline
                .as_ref()
                .map(|(id, sha, _)| json!({"id": id, "sha": sha, "project_id": 1}));
            let request = json!({"sha": state.head, "source_project_id": 1 + u8::from(state.is_from_fork),
                "target_project_id": 1, "head_pipeline": pipeline});
            respond_json(200, &request)
        }
        (Kind::Gitlab, "GET", ["repository", "commits", _]) => {
            let merged = state.head_pipeline.as_ref().map(|(.., merged)| merged);
            respond_json(200, &json!({"parent_ids": ["0", merged]}))
        }
        (_, "POST", ["statuses", commit]) => set_status(kind, state, commit, &body),
        (Kind::Github, "GET", ["issues", "7", "comments"])
        | (Kind::Gitlab, "GET", ["merge_requests", "7", "notes"]) => {
            let query: BTreeMap<_, _> = request
                .uri()
                .query()
                .unwrap_or_default()
                .split('&')
                .filter_map(|it| it.split_once('='))
                .collect();
            let number = |name, default| {
                query
                    .get(name)
                    .map_or(default, |value| value.parse::<usize>().unwrap())
            };
            let mut all: Vec<_> = state
                .comments
                .iter()
                .map(|(id, comment)| shown(*id, comment))
                .collect();
            if !is_github && query.get("sort") != Some(&"asc") {
                all.reverse();
            }
            let page = all
                .chunks(number("per_page", 20).min(100))
                .nth(number("page", 1) - 1);
            respond_json(200, &json!(page.unwrap_or_default()))
        }
        (Kind::Github, "POST", ["issues", "7", "comments"])
        | (Kind::Gitlab, "POST", ["merge_requests", "7", "notes"]) => {
            let id = state.add_comment(OWN_USER, text(&body["body"]));
            respond_json(201, &shown(id, &state.comments[&id]))
        }
        (Kind::Github, "PATCH", ["issues", "comments", id])
        | (Kind::Gitlab, "PUT", ["merge_requests", "7", "notes", id]) => {
            // Whoever has write access may edit the comments of others.
            let (id, comments) = (id.parse().unwrap(), &mut state.comments);
            comments.get_mut(&id).unwrap().1 = text(&body["body"]).to_owned();
            respond_json(200, &shown(id, &comments[&id]))
        }
        (Kind::Github, "DELETE", ["issues", "comments", id])
        | (Kind::Gitlab, "DELETE", ["merge_requests", "7", "notes", id]) => {
            state.comments.remove(&id.parse().unwrap());
            respond(204, "")
        }
        _ => refuse(404, "Not Found"),
    }
}

fn set_status(kind: Kind, state: &mut State, commit: &str, body: &Value) -> Response {
    let length = |key: &str| body[key].as_str().unwrap_or_default().chars().count();
    let status = [
        commit,
        text(
            &body[if kind == Kind::Github {
                "context"
            } else {
                "name"
            }],
        ),
        text(&body["state"]),
    ]
    .map(str::to_owned);
    let is_parameter = |key: &String| {
        [
            "state",
            "ref",
            "name",
            "target_url",
            "description",
            "pipeline_id",
        ]
        .contains(&key.as_str())
    };
    let is_in_head_pipeline = state
        .head_pipeline
        .as_ref()
        .is_some_and(|(id, sha, _)| body["pipeline_id"] == *id && sha == commit);
    let was = state
        .statuses
        .iter()
        .rfind(|earlier| earlier[..2] == status[..2])
        .map(|earlier| earlier[2].as_str());
    let breach = match kind {
        Kind::Github => (length("description") > 140).then_some((422, "description is too long")),
        Kind::Gitlab if !body.as_object().unwrap().keys().all(is_parameter) => {
            Some((400, "an unknown parameter"))
        }
        Kind::Gitlab
            if ![
                "pending", "running", "success", "failed", "canceled", "skipped",
            ]
            .contains(&&*status[2]) =>
        {
            Some((400, "state does not have a valid value"))
        }
        Kind::Gitlab
            if ["ref", "target_url", "description"]
                .iter()
                .any(|key| length(key) > 255) =>
        {
            Some((400, "too long"))
        }
        Kind::Gitlab if body.get("pipeline_id").is_some() && !is_in_head_pipeline => {
            Some((404, "404 Pipeline Not Found"))
        }
        Kind::Gitlab if state.is_from_fork && !is_in_head_pipeline && length("ref") == 0 => {
            Some((404, "404 References for commit Not Found"))
        }
        Kind::Gitlab => (was == Some("pending") && status[2] == "pending")
            .then_some((400, "Cannot transition status")),
    };
    if let Some((code, message)) = breach {
        return refuse(code, message);
    }
    // Any other status of the head makes a pipeline of its own, which takes the head pipeline's place.
    if !is_in_head_pipeline && commit == state.head {
        state.head_pipeline = None;
    }
    state.statuses.push(status);
    respond_json(
        201,
        &json!({"id": 1, if kind == Kind::Github { "creator" } else { "author" }: {"id": OWN_USER}}),
    )
}
