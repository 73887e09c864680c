//! Where a root module's state lives, as `init` recorded it, and who holds its lock.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::lock::Lock;
use crate::{
    aws::{self, Aws, s3::Bucket},
    digest,
    error::Result,
};

const LOCATING: &[&str] =
    &["bucket", "key", "prefix", "path", "address", "container_name", "schema_name", "secret_suffix"];

#[derive(Clone, Deserialize)]
pub struct Backend {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    config: Value,
    #[serde(skip)]
    workspace: Option<String>,
}

impl Backend {
    pub fn read(dir: &Path, workspace: Option<&str>) -> Self {
        #[derive(Deserialize)]
        struct Recorded {
            backend: Backend,
        }
        let recorded = fs_err::read(dir.join(".terraform/terraform.tfstate"))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let backend = recorded
            .map_or(Self { kind: "local".into(), config: Value::Null, workspace: None }, |found: Recorded| {
                found.backend
            });
        Self { workspace: workspace.filter(|name| *name != "default").map(str::to_owned), ..backend }
    }

    pub fn is_local(&self) -> bool {
        self.kind == "local"
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.config[name].as_str().filter(|value| !value.is_empty())
    }

    /// The same for every run that shares this state.
    pub fn state_id(&self) -> String {
        let place: Vec<_> = LOCATING.iter().map(|name| self.setting(name)).collect();
        digest::short(serde_json::json!([self.kind, place, self.workspace]).to_string())
    }

    pub fn is_s3(&self) -> bool {
        self.kind == "s3"
    }

    fn s3_key(&self) -> Option<String> {
        let key = self.setting("key")?;
        let prefix = self.config["workspace_key_prefix"].as_str().unwrap_or("env:");
        let in_workspace = |name: &String| [prefix, name, key].join("/").trim_start_matches('/').to_owned();
        Some(self.workspace.as_ref().map_or(key.to_owned(), in_workspace))
    }

    /// For people. It differs between two states, and holds no credentials.
    pub fn location(&self) -> String {
        if let Some((bucket, key)) = self.setting("bucket").zip(self.s3_key()).filter(|_| self.is_s3()) {
            return format!("s3://{bucket}/{key}");
        }
        let without_login = |value: &str| {
            let value = value.split('?').next().unwrap_or(value);
            let parts = value.split_once("://").zip(value.rsplit_once('@'));
            parts.map_or(value.to_owned(), |((scheme, _), (_, rest))| format!("{scheme}://{rest}"))
        };
        let settings = LOCATING.iter().filter_map(|name| self.setting(name)).map(without_login);
        let workspace = self.workspace.iter().map(|name| format!("in workspace {name}"));
        [self.kind.clone()].into_iter().chain(settings).chain(workspace).collect::<Vec<_>>().join(" ")
    }

    fn has_lock_file(&self) -> bool {
        self.kind == "s3" && self.config["use_lockfile"] == true
    }

    /// A local lock dies with its holder, and S3 has none unless it is asked for.
    fn has_unreadable_lock(&self) -> bool {
        match self.kind.as_str() {
            "s3" => !self.has_lock_file() && self.setting("dynamodb_table").is_some(),
            _ => !self.is_local(),
        }
    }

    /// Only an S3 lock file can be read.
    pub async fn lock(&self, aws: &Aws) -> Lock {
        match (self.setting("bucket"), self.s3_key()) {
            _ if self.has_unreadable_lock() => Lock::Unreadable("tfrelay reads only S3 lock files".into()),
            (Some(bucket), Some(key)) if self.has_lock_file() => self
                .read_lock_file(aws, bucket, &format!("{key}.tflock"))
                .await
                .unwrap_or_else(|error| Lock::Unreadable(error.cause)),
            _ => Lock::Free,
        }
    }

    async fn read_lock_file(&self, aws: &Aws, bucket: &str, key: &str) -> Result<Lock> {
        let aws = match self.config["assume_role"]["role_arn"].as_str() {
            Some(role) => aws.acting_as(role, aws::roles::assume(aws, role, "lock").await?).await,
            None => aws.clone(),
        };
        let aws = aws
            .aimed_at(self.setting("region"), self.config["endpoints"]["s3"].as_str().or(self.setting("endpoint")))
            .await;
        Ok(Bucket::new(&aws, bucket).get(key).await?.map_or(Lock::Free, |(bytes, _)| Lock::of_file(&bytes)))
    }
}
