//! What a CI job's own variables say of its forge and its pull request.

use serde_json::Value;

use super::Kind;
use crate::settings::variable;

pub struct CiJob {
    pub kind: Kind,
    pub api: Option<String>,
    pub repository: Option<String>,
    pub pull_request: Option<String>,
    /// The pull request's own, and not the merge that the job may have checked out.
    pub commit: Option<String>,
    pub page: Option<String>,
}

impl CiJob {
    pub fn find() -> Option<Self> {
        Self::of_actions().or_else(Self::of_gitlab)
    }

    /// Gitea Actions sets GitHub's variables too.
    fn of_actions() -> Option<Self> {
        variable("GITHUB_ACTIONS")?;
        let event = variable("GITHUB_EVENT_PATH")
            .and_then(|path| fs_err::read(path).ok())
            .unwrap_or_default();
        let pull_request =
            &serde_json::from_slice::<Value>(&event).unwrap_or_default()["pull_request"];
        let page = ["GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"].map(variable);
        Some(Self {
            kind: if variable("GITEA_ACTIONS").is_some() {
                Kind::Gitea
            } else {
                Kind::Github
            },
            api: variable("GITHUB_API_URL"),
            repository: variable("GITHUB_REPOSITORY"),
            pull_request: pull_request["number"]
                .as_u64()
                .map(|number| number.to_string()),
            commit: pull_request["head"]["sha"].as_str().map(str::to_owned),
            page: match page {
                [Some(server), Some(repository), Some(run)] => {
                    Some(format!("{server}/{repository}/actions/runs/{run}"))
                }
                _ => None,
            },
        })
    }

    fn of_gitlab() -> Option<Self> {
        variable("GITLAB_CI")?;
        let pull_request = variable("CI_MERGE_REQUEST_IID");
        // Only a merged results pipeline has the first.
        let commit =
            variable("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA").or_else(|| variable("CI_COMMIT_SHA"));
        Some(Self {
            kind: Kind::Gitlab,
            api: variable("CI_API_V4_URL"),
            repository: variable("CI_MERGE_REQUEST_PROJECT_PATH")
                .or_else(|| variable("CI_PROJECT_PATH")),
            commit: commit.filter(|_| pull_request.is_some()),
            pull_request,
            page: variable("CI_JOB_URL"),
        })
    }
}
