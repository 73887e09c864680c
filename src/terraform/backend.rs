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
        const LOCATING: &[&str] =
            &["bucket", "key", "prefix", "path", "address", "container_name", "schema_name", "secret_suffix"];
        let place: Vec<_> = LOCATING.iter().map(|name| self.setting(name)).collect();
        digest::short(serde_json::json!([self.kind, place, self.workspace]).to_string())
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
        match (self.setting("bucket"), self.setting("key")) {
            _ if self.has_unreadable_lock() => Lock::Unreadable("tfrelay reads only S3 lock files".into()),
            (Some(bucket), Some(key)) if self.has_lock_file() => {
                self.read_lock_file(aws, bucket, key).await.unwrap_or_else(|error| Lock::Unreadable(error.cause))
            }
            _ => Lock::Free,
        }
    }

    async fn read_lock_file(&self, aws: &Aws, bucket: &str, key: &str) -> Result<Lock> {
        let key = match &self.workspace {
            Some(name) => format!("{}/{name}/{key}.tflock", self.setting("workspace_key_prefix").unwrap_or("env:")),
            None => format!("{key}.tflock"),
        };
        let aws = match self.config["assume_role"]["role_arn"].as_str() {
            Some(role) => aws.acting_as(role, aws::roles::assume(aws, role, "lock").await?).await,
            None => aws.clone(),
        };
        let aws = aws
            .aimed_at(self.setting("region"), self.config["endpoints"]["s3"].as_str().or(self.setting("endpoint")))
            .await;
        Ok(Bucket::new(&aws, bucket).get(&key).await?.map_or(Lock::Free, |(bytes, _)| Lock::of_file(&bytes)))
    }
}
