//! Where the forges differ. Gitea's API follows GitHub's.

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::Display)]
#[strum(ascii_case_insensitive)]
pub enum Kind {
    #[strum(to_string = "GitHub")]
    Github,
    #[strum(to_string = "GitLab")]
    Gitlab,
    Gitea,
}

/// What a call needs of the token.
#[derive(Clone, Copy, strum::Display)]
pub enum Permission {
    #[strum(to_string = "read the repository and its pull requests")]
    Read,
    #[strum(to_string = "read and write comments")]
    Comment,
    #[strum(to_string = "set a commit status")]
    Status,
    #[strum(to_string = "tell whose it is")]
    Identity,
}

impl Kind {
    pub(super) fn public_api(self) -> Option<&'static str> {
        match self {
            Self::Github => Some("https://api.github.com"),
            Self::Gitlab => Some("https://gitlab.com/api/v4"),
            Self::Gitea => None,
        }
    }

    pub(super) fn api_form(self) -> &'static str {
        match self {
            Self::Github => "https://api.github.com or https://HOST/api/v3",
            Self::Gitlab => "https://HOST/api/v4",
            Self::Gitea => "https://HOST/api/v1",
        }
    }

    /// GitLab's `CI_JOB_TOKEN` can neither comment nor set a status.
    pub(super) fn token_variables(self) -> &'static [&'static str] {
        match self {
            Self::Github => &["GITHUB_TOKEN", "GH_TOKEN"],
            Self::Gitlab => &["GITLAB_TOKEN"],
            Self::Gitea => &["GITEA_TOKEN", "GITHUB_TOKEN"],
        }
    }

    pub(super) fn authorization(self, token: &str) -> (&'static str, String) {
        match self {
            Self::Github => ("Authorization", format!("Bearer {token}")),
            Self::Gitlab => ("PRIVATE-TOKEN", token.to_owned()),
            Self::Gitea => ("Authorization", format!("token {token}")),
        }
    }

    /// In bytes, which are never fewer than characters. Gitea states no limit.
    pub fn longest_comment(self) -> usize {
        if self == Self::Gitlab {
            1_000_000
        } else {
            65_536
        }
    }

    pub(super) fn name_of(self, permission: Permission) -> &'static str {
        match (self, permission) {
            (Self::Github, Permission::Read) => "the permission `pull-requests: read`",
            (Self::Github, Permission::Comment) => "the permission `pull-requests: write`",
            (Self::Github, Permission::Status) => "the permission `statuses: write`",
            (Self::Gitlab, Permission::Status) => {
                "the scope `api`, and the role Developer or higher"
            }
            (Self::Gitlab, _) => "the scope `api`, and the role Reporter or higher",
            (Self::Gitea, Permission::Read) => "the scope `read:repository`",
            (Self::Gitea, Permission::Comment) => "the scope `write:issue`",
            (Self::Gitea, Permission::Status) => "the scope `write:repository`, and write access",
            (Self::Github | Self::Gitea, Permission::Identity) => "the scope `read:user`",
        }
    }
}
