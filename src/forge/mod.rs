//! GitHub, GitLab and Gitea: a pull request, its comments, and a commit's status.

mod app;
pub mod ci;
mod client;
mod kind;
mod settings;

use std::collections::BTreeMap;

use client::{Attempt, Call, Failure};
pub use kind::Kind;
use kind::Permission;
use percent_encoding::utf8_percent_encode;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use settings::ForgeSettings;
use tokio_util::sync::CancellationToken;
use ureq::http::Method;

use crate::{
    aws::Aws,
    error::{Code, Result},
    http,
    log::Log,
    text::URL_UNRESERVED,
};

const MOST_PAGES: usize = 200;
/// GitLab's limit.
const LONGEST_STATUS_LINK: usize = 255;

pub struct Forge<'a> {
    settings: ForgeSettings,
    agent: ureq::Agent,
    log: &'a Log,
    /// Ends any wait.
    drain: &'a CancellationToken,
}

pub struct PullRequest {
    pub number: usize,
    pub head: String,
    pub is_from_fork: bool,
    /// On GitLab, the one that decides whether it may be merged, if that is in this project.
    head_pipeline: Option<Pipeline>,
}

#[derive(Deserialize)]
struct Pipeline {
    id: u64,
    /// With merged results, a merge of the head that GitLab has made.
    sha: String,
    project_id: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
pub struct User {
    id: i64,
}

#[derive(Deserialize)]
struct Repository {
    id: i64,
    /// GitHub and Gitea say this, and GitLab the next.
    private: Option<bool>,
    visibility: Option<String>,
}

impl Repository {
    /// It counts as public unless the forge says otherwise.
    fn is_public(&self) -> bool {
        self.private != Some(true)
            && !matches!(self.visibility.as_deref(), Some("private" | "internal"))
    }
}

#[derive(Deserialize)]
pub struct PostedComment {
    pub id: u64,
    /// `None` if the account is gone.
    #[serde(alias = "author")]
    pub user: Option<User>,
    #[serde(default)]
    pub body: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Pending,
    Success,
    Failure,
}

pub struct CommitStatus<'a> {
    pub commit: &'a str,
    pub name: String,
    pub state: State,
    pub description: String,
    pub link: Option<&'a str>,
}

impl<'a> Forge<'a> {
    pub async fn from_env(aws: &Aws, log: &'a Log, drain: &'a CancellationToken) -> Result<Self> {
        let settings = ForgeSettings::from_env(aws).await?;
        log.secrets().learn(&settings.token);
        // A redirect would take the token along.
        let agent = http::config(client::TIMEOUT)
            .max_redirects(0)
            .build()
            .new_agent();
        let mut forge = Self {
            settings,
            agent,
            log,
            drain,
        };
        if forge.settings.is_app {
            forge.settings.token = forge.installation_token().await?;
            log.secrets().learn(&forge.settings.token);
        }
        Ok(forge)
    }

    pub fn kind(&self) -> Kind {
        self.settings.kind
    }

    fn is_gitlab(&self) -> bool {
        self.kind() == Kind::Gitlab
    }

    fn repository_path(&self) -> String {
        match &self.settings.repository {
            project if self.is_gitlab() => {
                format!("/projects/{}", utf8_percent_encode(project, URL_UNRESERVED))
            }
            repository => format!("/repos/{repository}"),
        }
    }

    fn comments_path(&self, number: usize) -> String {
        let (parent, name) = if self.is_gitlab() {
            ("merge_requests", "notes")
        } else {
            ("issues", "comments")
        };
        format!("{}/{parent}/{number}/{name}", self.repository_path())
    }

    fn comment_path(&self, number: usize, id: u64) -> String {
        let list = if self.is_gitlab() {
            self.comments_path(number)
        } else {
            self.repository_path() + "/issues/comments"
        };
        format!("{list}/{id}")
    }

    async fn read<T: serde::de::DeserializeOwned>(
        &self,
        path: String,
        needs: Permission,
    ) -> Result<T> {
        let call = Call::get(path, needs);
        self.repeating(async || self.send(&call).await).await
    }

    /// Returns its name.
    pub async fn find_repository(&self) -> Result<&str> {
        self.read::<Repository>(self.repository_path(), Permission::Read)
            .await
            .map(|_| &self.settings.repository[..])
    }

    pub async fn is_public(&self) -> Result<bool> {
        Ok(self
            .read::<Repository>(self.repository_path(), Permission::Read)
            .await?
            .is_public())
    }

    pub async fn pull_request(&self, number: usize) -> Result<PullRequest> {
        #[derive(Deserialize)]
        struct MergeRequest {
            sha: Option<String>,
            source_project_id: Option<i64>,
            target_project_id: i64,
            head_pipeline: Option<Pipeline>,
        }
        #[derive(Deserialize)]
        struct Pull {
            head: Branch,
            base: Branch,
        }
        #[derive(Deserialize)]
        struct Branch {
            sha: String,
            /// `None` if the fork has been deleted.
            repo: Option<Repository>,
        }
        let repository = self.repository_path();
        Ok(if self.is_gitlab() {
            let found: MergeRequest = self
                .read(
                    format!("{repository}/merge_requests/{number}"),
                    Permission::Read,
                )
                .await?;
            let is_from_fork = found.source_project_id != Some(found.target_project_id);
            let is_here = |pipeline: &Pipeline| {
                pipeline
                    .project_id
                    .is_none_or(|id| id == found.target_project_id)
            };
            let head_pipeline = found.head_pipeline.filter(is_here);
            PullRequest {
                number,
                head: found.sha.unwrap_or_default(),
                is_from_fork,
                head_pipeline,
            }
        } else {
            let Pull { head, base } = self
                .read(format!("{repository}/pulls/{number}"), Permission::Read)
                .await?;
            let is_from_fork = head
                .repo
                .zip(base.repo)
                .is_none_or(|(head, base)| head.id != base.id);
            PullRequest {
                number,
                is_from_fork,
                head: head.sha,
                head_pipeline: None,
            }
        })
    }

    /// GitLab's head pipeline, unless that is still an earlier commit's. It is read anew, since it may have begun
    /// after the preview did.
    async fn pipeline_of(&self, number: usize, commit: &str) -> Result<Option<Pipeline>> {
        #[derive(Deserialize)]
        struct Commit {
            parent_ids: Vec<String>,
        }
        let PullRequest {
            head,
            head_pipeline,
            ..
        } = self.pull_request(number).await?;
        let Some(pipeline) = head_pipeline.filter(|_| head == commit) else {
            return Ok(None);
        };
        if pipeline.sha == commit {
            return Ok(Some(pipeline));
        }
        let call = Call::get(
            format!(
                "{}/repository/commits/{}",
                self.repository_path(),
                pipeline.sha
            ),
            Permission::Read,
        );
        // If GitLab does not say, the worse mistake would be to displace that pipeline.
        let tested: Option<Commit> = self.repeating(async || self.send(&call).await).await.ok();
        Ok(tested
            .is_none_or(|tested| tested.parent_ids.iter().any(|parent| parent == commit))
            .then_some(pipeline))
    }

    /// Returns who set it, if the forge says.
    pub async fn set_status(
        &self,
        pull_request: &PullRequest,
        status: &CommitStatus<'_>,
    ) -> Result<Option<User>> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(alias = "author")]
            creator: Option<User>,
        }
        let state = match status.state {
            State::Pending => "pending",
            State::Success => "success",
            State::Failure if self.is_gitlab() => "failed",
            State::Failure => "failure",
        };
        let mut body = json!({"state": state, "description": status.description});
        body[if self.is_gitlab() { "name" } else { "context" }] = json!(status.name);
        if let Some(link) = status.link.filter(|link| link.len() <= LONGEST_STATUS_LINK) {
            body["target_url"] = link.into();
        }
        let pipeline = if self.is_gitlab() {
            self.pipeline_of(pull_request.number, status.commit).await?
        } else {
            None
        };
        if let Some(pipeline) = &pipeline {
            body["pipeline_id"] = pipeline.id.into();
        } else if self.is_gitlab() && pull_request.is_from_fork {
            // GitLab looks for a branch with the commit, and a fork's is on none.
            body["ref"] = format!("refs/merge-requests/{}/head", pull_request.number).into();
        }
        let commit = pipeline
            .as_ref()
            .map_or(status.commit, |pipeline| &pipeline.sha);
        let path = format!("{}/statuses/{commit}", self.repository_path());
        let call = Call {
            method: Method::POST,
            path,
            body: Some(body),
            needs: Permission::Status,
        };
        let set = async || match self.send::<Reply>(&call).await {
            // GitLab refuses to make a status pending that is so already.
            Err(Failure::BadRequest(_)) if self.is_gitlab() && status.state == State::Pending => {
                Ok(None)
            }
            reply => reply.map(|reply| reply.creator),
        };
        self.repeating(set).await
    }

    /// A GitHub App's token, such as that of Actions, cannot ask this.
    pub async fn token_owner(&self) -> Result<User> {
        self.read("/user".into(), Permission::Identity).await
    }

    /// Those that are wanted, oldest first.
    pub async fn comments(
        &self,
        number: usize,
        is_wanted: impl Fn(&PostedComment) -> bool,
    ) -> Result<Vec<PostedComment>> {
        let (path, mut seen) = (self.comments_path(number), BTreeMap::new());
        let order = if self.is_gitlab() { "&sort=asc" } else { "" };
        // Until a page brings nothing new: a server may make pages smaller, and Gitea sends the whole list each time.
        for page in 1..=MOST_PAGES {
            let (before, path) = (
                seen.len(),
                format!("{path}?per_page=100&page={page}{order}"),
            );
            let comments: Vec<PostedComment> = self.read(path, Permission::Comment).await?;
            seen.extend(
                comments
                    .into_iter()
                    .map(|comment| (comment.id, Some(comment).filter(&is_wanted))),
            );
            if seen.len() == before {
                return Ok(seen.into_values().flatten().collect());
            }
        }
        Err(Code::ForgeFailed.error(
            format!("pull request {number} has over {MOST_PAGES} pages of comments"),
            "Open a new one.",
        ))
    }

    /// Makes a comment, or with `id` edits one.
    pub async fn write_comment(
        &self,
        number: usize,
        id: Option<u64>,
        body: &str,
    ) -> Attempt<PostedComment> {
        let (method, path) = match id {
            None => (Method::POST, self.comments_path(number)),
            Some(id) => (
                if self.is_gitlab() {
                    Method::PUT
                } else {
                    Method::PATCH
                },
                self.comment_path(number, id),
            ),
        };
        let call = Call {
            method,
            path,
            body: Some(json!({"body": body})),
            needs: Permission::Comment,
        };
        self.send(&call).await
    }

    pub async fn delete_comment(&self, number: usize, id: u64) -> Result<()> {
        let call = Call {
            method: Method::DELETE,
            ..Call::get(self.comment_path(number, id), Permission::Comment)
        };
        self.repeating(async || self.send::<IgnoredAny>(&call).await.map(drop))
            .await
    }
}
