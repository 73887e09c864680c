//! Rego policies over a plan's JSON, judged by conftest.

mod rego;

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use regex::Regex;
use serde::Deserialize;
use tempfile::TempDir;
use tfrelay_core::base::warning::{Warning, WarningCode};
use tokio::process::Command;

use crate::{
    engine::{
        Context,
        process::{self, Finished},
    },
    error::{Code, Error, Result, out_of_time},
    files, text,
};

/// OPA's built-in functions, less those that can reach a network.
const CAPABILITIES: &str = include_str!("capabilities.json");
const TIME_LIMIT: Duration = Duration::from_secs(40);
const CHECKED_AT_ONCE: usize = 4;

/// A folder of policies and data.
pub struct Folder {
    /// As messages show it.
    pub name: String,
    /// Each file's path in it, and its text.
    pub files: Vec<(String, String)>,
}

/// Policies that are evaluated together, copied to where conftest reads them.
pub struct PolicySet {
    conftest: PathBuf,
    copy: TempDir,
    folders: Vec<String>,
    uses_data: bool,
    /// If some file is not Rego v1, the reason. The set then runs as v0.
    v1_error: Option<String>,
}

#[derive(Deserialize)]
struct Namespace {
    namespace: String,
    #[serde(default)]
    successes: usize,
    #[serde(default)]
    exceptions: Vec<serde::de::IgnoredAny>,
    #[serde(default)]
    failures: Vec<Finding>,
    #[serde(default)]
    warnings: Vec<Finding>,
}

#[derive(Deserialize)]
struct Finding {
    msg: String,
}

impl Namespace {
    fn has_run_a_rule(&self) -> bool {
        self.successes + self.exceptions.len() + self.failures.len() + self.warnings.len() > 0
    }
}

pub fn is_policy(name: &str) -> bool {
    name.ends_with(".rego")
}

pub fn is_policy_or_data(name: &str) -> bool {
    is_policy(name)
        || [".json", ".yaml", ".yml"]
            .iter()
            .any(|ending| name.ends_with(ending))
}

impl PolicySet {
    pub async fn new(cx: &Context, folders: Vec<Folder>) -> Result<Self> {
        let (copy, mut policies) = (tempfile::tempdir_in(&cx.tmp)?, Vec::new());
        for (at, folder) in folders.iter().enumerate() {
            for (name, text) in &folder.files {
                let path = Path::new(&at.to_string())
                    .join(name.trim_start_matches('/').replace("../", "__/"));
                files::write_atomic(&copy.path().join("policy").join(&path), text.as_bytes())?;
                policies.extend(is_policy(name).then_some((path, text.as_str())));
            }
        }
        fs_err::write(copy.path().join("capabilities.json"), CAPABILITIES)?;
        // In place of a `conftest.toml` of the source, which could turn policies off or download others.
        fs_err::write(copy.path().join("conftest.toml"), "")?;
        let texts = || policies.iter().map(|(_, text)| *text);
        let mut set = Self {
            conftest: cx.tools.conftest().await?,
            // A test's fixtures need not be valid data, unless something may read them.
            uses_data: texts().any(|text| {
                ["data.", "data[", "data,", "data)"]
                    .iter()
                    .any(|mention| text.contains(mention))
            }),
            folders: folders.iter().map(|folder| folder.name.clone()).collect(),
            v1_error: None,
            copy,
        };
        set.choose_syntax(cx, &policies).await?;
        files::write_atomic(
            &set.path("own/check.rego"),
            rego::rule_check(texts()).as_bytes(),
        )?;
        Ok(set)
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.copy.path().join(name)
    }

    /// conftest takes one version of Rego for all files. Its `fmt` tells which those are, and rewrites them, so it gets copies.
    async fn choose_syntax(&mut self, cx: &Context, policies: &[(PathBuf, &str)]) -> Result<()> {
        for (path, text) in policies {
            files::write_atomic(&self.path("checked").join(path), text.as_bytes())?;
        }
        let parse_as_v1 = async |path: &Path| {
            let mut command = self.command(cx, "fmt");
            command.arg(self.path("checked").join(path));
            run(cx, command).await
        };
        let all = parse_as_v1(Path::new("")).await?;
        if all.status.success() {
            return Ok(());
        }
        let each = policies
            .iter()
            .filter(|(_, text)| rego::may_use_v1_keywords(text))
            .map(async |(path, text)| {
                if parse_as_v1(path).await?.status.success() {
                    fs_err::write(self.path("policy").join(path), rego::readable_as_v0(text))?;
                }
                Ok::<_, Error>(())
            });
        stream::iter(each)
            .buffer_unordered(CHECKED_AT_ONCE)
            .try_collect::<()>()
            .await?;
        self.v1_error = Some(self.complaint(&all));
        Ok(())
    }

    pub async fn evaluate(&self, cx: &Context, plan_json: &Path) -> Result<Vec<Warning>> {
        let finished = run(cx, self.test(cx, plan_json)).await?;
        if let Some(error) = self.builtin_error(&finished) {
            return Err(error);
        }
        let namespaces: Option<Vec<Namespace>> = serde_json::from_slice(&finished.stdout).ok();
        let Some(namespaces) = namespaces.filter(|_| finished.status.success()) else {
            let as_v1 = self
                .v1_error
                .as_ref()
                .map(|error| format!("That is as Rego v0, since it is not all v1: {error}"));
            return Err(failed(self.complaint(&finished)).noting(as_v1));
        };
        let (own, namespaces): (Vec<_>, Vec<_>) = namespaces
            .into_iter()
            .partition(|it| it.namespace == rego::RULE_CHECK_PACKAGE);
        let ignored: Vec<_> = own
            .iter()
            .flat_map(|it| &it.failures)
            .map(|finding| &finding.msg)
            .collect();
        if !ignored.is_empty() {
            return Err(Code::PolicyFailed.error(
                format!("conftest would ignore {}, which is not a set of messages", text::list(ignored, 10)),
                "Write the rule as `deny contains MESSAGE if { … }`. If it is a helper, give it another name.",
            ));
        }
        if !namespaces.iter().any(Namespace::has_run_a_rule) {
            return Err(Code::PolicyFailed.error(
                format!("no rule ran in {}", text::list(&self.folders, 5)),
                "conftest runs only the rules named deny, violation and warn. Write `deny contains MESSAGE if { … }`.",
            ));
        }
        let mut found = Vec::new();
        for Namespace {
            failures, warnings, ..
        } in namespaces
        {
            found.extend(
                failures
                    .into_iter()
                    .map(|finding| WarningCode::PolicyDenied.says(finding.msg)),
            );
            found.extend(
                warnings
                    .into_iter()
                    .map(|finding| WarningCode::PolicyWarning.says(finding.msg)),
            );
        }
        found.sort_by(|a, b| a.message.cmp(&b.message));
        Ok(found)
    }

    /// It has failed either way. The text only tells which rule to name.
    fn builtin_error(&self, finished: &Finished) -> Option<Error> {
        static PLACE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"built-in error: .*? Location:(?<file>.+?):(?<line>\d+) ")
                .expect("a valid pattern")
        });
        let place = PLACE
            .captures(&finished.stderr)
            .filter(|_| !finished.status.success())?;
        let policy = files::read_text(Path::new(&place["file"])).ok()?;
        let rule = rego::head_of_rule(&policy, place["line"].parse().ok()?)?;
        Some(Code::PolicyFailed.error(
            format!("the rule `{rule}` could not be evaluated: {}", self.complaint(finished)),
            "Let the rule handle that value. An argument that is not set is null, so test it first, as with is_object.",
        ))
    }

    fn test(&self, cx: &Context, plan_json: &Path) -> Command {
        let mut command = self.command(cx, "test");
        command.args([
            "--all-namespaces",
            "--no-fail",
            "--output=json",
            "--rego-version",
        ]);
        command.arg(if self.v1_error.is_some() { "v0" } else { "v1" });
        command
            .arg("--capabilities")
            .arg(self.path("capabilities.json"))
            .arg("--policy")
            .arg(self.path("own"));
        for folder in (0..self.folders.len()).map(|at| self.path(format!("policy/{at}"))) {
            command.arg("--policy").arg(&folder);
            if self.uses_data {
                command.arg("--data").arg(&folder);
            }
        }
        // Without it, a built-in that fails only makes its rule undefined, and the plan passes.
        command.arg("--show-builtin-errors").arg(plan_json);
        command
    }

    /// A policy can read its environment, so there is none.
    fn command(&self, cx: &Context, name: &str) -> Command {
        let mut command = Command::new(&self.conftest);
        command
            .env_clear()
            .env("HOME", self.copy.path())
            .current_dir(cx.tree.join(cx.options.dir()));
        command
            .arg(name)
            .arg("--config-file")
            .arg(self.path("conftest.toml"));
        command
    }

    /// With the files' own names in place of the copies'.
    fn complaint(&self, finished: &Finished) -> String {
        let mut said = finished
            .stderr
            .trim()
            .trim_start_matches("Error: ")
            .to_owned();
        for (at, name) in self.folders.iter().enumerate() {
            for copy in ["policy", "checked"] {
                said = said.replace(&*self.path(format!("{copy}/{at}")).to_string_lossy(), name);
            }
        }
        if said.is_empty() {
            format!("conftest ended with {} and no verdict", finished.status)
        } else {
            said
        }
    }
}

async fn run(cx: &Context, command: Command) -> Result<Finished> {
    match tokio::time::timeout(TIME_LIMIT, process::run(command, &cx.shutdown)).await {
        Ok(Ok(finished)) if finished.interrupted => Err(out_of_time("conftest")),
        Ok(finished) => finished,
        Err(_) => Err(failed(format!(
            "they ran for more than {} seconds",
            TIME_LIMIT.as_secs()
        ))),
    }
}

fn failed(why: String) -> Error {
    Code::PolicyFailed.error(
        format!("the policies could not be evaluated: {why}"),
        "Correct the policy or its data. Write a rule as `deny contains MESSAGE if { … }`. A function that can reach a network, such as http.send, is undefined here.",
    )
}
