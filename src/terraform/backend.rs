//! Where a root module's state lives, as `init` recorded it, and who holds its lock.

use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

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

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Lock {
    #[serde(rename = "ID")]
    pub id: String,
    #[serde(default)]
    pub who: String,
    pub created: Timestamp,
}

impl std::fmt::Display for Lock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "lock {}, held by {} since {:.0}", self.id, self.who, self.created)
    }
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
    pub fn has_unreadable_lock(&self) -> bool {
        match self.kind.as_str() {
            "s3" => !self.has_lock_file() && self.setting("dynamodb_table").is_some(),
            _ => !self.is_local(),
        }
    }

    /// The lock that is held now, if it is an S3 lock file.
    pub async fn lock(&self, aws: &Aws) -> Result<Option<Lock>> {
        let (Some(bucket), Some(key)) = (self.setting("bucket"), self.setting("key")) else { return Ok(None) };
        if !self.has_lock_file() {
            return Ok(None);
        }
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
        Ok(Bucket::new(&aws, bucket).get(&key).await?.and_then(|(bytes, _)| serde_json::from_slice(&bytes).ok()))
    }
}
