//! A function's providers and tools, and fetching those that its last job used before they are asked for.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tfrelay_core::stored;
use tokio_util::task::AbortOnDropHandle;

use super::Job;
use crate::{
    digest,
    engine::tools::{FetchedTool, Tools},
    error::Result,
    files,
    provider::{lock_file::LockFile, store::ProviderStore},
    request::{EngineKind, RunOptions},
    store::{Body, Store, layout::FunctionKind},
};

/// Whatever kind of job it was.
const LAST_USED: &str = "last-used.json";
pub const HINT_OF_WORKERS: &str = "hints/workers.json";

#[derive(Clone)]
pub struct Caches {
    pub providers: ProviderStore,
    pub tools: Arc<Tools>,
    store: Store,
    work_dir: PathBuf,
    side: FunctionKind,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Used {
    #[serde(flatten)]
    providers: LockFile,
    schemas: BTreeSet<String>,
    tools: BTreeSet<FetchedTool>,
}

/// Tells one kind of job from another, before its source is read.
pub fn hint_name(options: &RunOptions) -> String {
    format!(
        "hints/{}.json",
        digest::short(
            serde_json::json!([options.stack, options.dir, options.role_arn]).to_string()
        )
    )
}

impl Caches {
    pub fn new(job: &Job, side: FunctionKind) -> Self {
        let (store, work_dir) = (job.store.clone(), job.settings.work_dir.clone());
        let providers = ProviderStore::new(
            &work_dir,
            &store,
            side,
            job.settings.provider_mirror.clone(),
            &job.log,
        );
        Self {
            providers,
            tools: job.tools().into(),
            store,
            work_dir,
            side,
        }
    }

    fn places(&self, name: &str) -> (PathBuf, String) {
        (
            self.work_dir.join(self.side.cache()).join(name),
            format!("{}/{name}", self.side.stored_cache()),
        )
    }

    async fn read(&self, name: &str) -> Result<Used> {
        Ok(self
            .store
            .read_unless_damaged(&self.places(name).1)
            .await?
            .0
            .unwrap_or_default())
    }

    /// Only a guess: if it matters, the job asks again and reports the failure.
    pub fn prefetch(&self, hint: &str) -> AbortOnDropHandle<()> {
        let (this, hint, expected) = (
            self.clone(),
            hint.to_owned(),
            self.providers.expected.clone().try_lock_owned(),
        );
        AbortOnDropHandle::new(tokio::spawn(async move {
            if !this.places(&hint).0.exists() {
                let used = this.read(&hint).await.unwrap_or_default();
                expected
                    .into_iter()
                    .for_each(|mut expected| expected.clone_from(&used.providers));
                this.fetch(&used).await;
            }
        }))
    }

    /// Each provider and tool by name, and whether it is on disk now.
    pub async fn fetch_last_used(&self) -> Result<Vec<(String, bool)>> {
        Ok(self.fetch(&self.read(LAST_USED).await?).await)
    }

    async fn fetch(&self, used: &Used) -> Vec<(String, bool)> {
        let providers = async {
            let mut found = Vec::new();
            // One at a time, so that the job's own requests get their turns in between.
            for (address, pin) in &used.providers.pins {
                let package = self
                    .providers
                    .look_for(address, pin, EngineKind::default())
                    .await;
                found.push((
                    format!("{address} {}", pin.version),
                    matches!(package, Ok(Some(_))),
                ));
            }
            found
        };
        let tool = async |tool: FetchedTool| {
            let is_there = self.tools.fetch_ahead(&tool).await.is_ok();
            match tool {
                FetchedTool::Stored { name, version } => (format!("{name} {version}"), is_there),
                FetchedTool::PackagedConftest => ("conftest".into(), is_there),
            }
        };
        let schemas = join_all(
            used.schemas
                .iter()
                .map(|name| self.providers.schemas.fetch(name)),
        );
        let (providers, tools, _) = tokio::join!(
            providers,
            join_all(used.tools.iter().cloned().map(tool)),
            schemas
        );
        [providers, tools].concat()
    }

    /// Stores what this job has fetched from elsewhere, and what it has used.
    pub async fn fill_store(&self, hint: &str) {
        let used = Used {
            providers: self.providers.used(),
            schemas: self.providers.schemas.used(),
            tools: self.tools.used(),
        };
        let Ok(bytes) = stored::encode(&used) else {
            return;
        };
        let record = async |name: &str| {
            let (path, key) = self.places(name);
            // A job that used nothing, such as an apply with no changes, says nothing of the next.
            let stays_local = used == Used::default() || !self.side.writes_stored_cache();
            if fs_err::read(&path).ok().as_ref() != Some(&bytes)
                && (stays_local || self.store.put(&key, Body::Bytes(&bytes)).await.is_ok())
            {
                let _ = files::write_atomic(&path, &bytes);
            }
        };
        tokio::join!(
            record(hint),
            record(LAST_USED),
            self.providers.finish_uploads()
        );
    }
}
