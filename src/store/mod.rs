//! What tfrelay keeps, in a bucket or in a folder.

mod document;
mod folder;
pub mod layout;
pub mod pack;
pub mod parts;
pub mod unpack;

use std::{io::Read, path::Path};

use bytes::Bytes;
pub use document::Editable;
pub use folder::Folder;
use futures_util::TryStreamExt;
use jiff::Timestamp;
use tfrelay_core::base::ids::RunId;
use tokio_util::io::{StreamReader, SyncIoBridge};

pub use crate::aws::s3::{Body, Condition};
use crate::{aws::s3::Bucket, error::Result};

#[derive(Clone)]
pub enum Store {
    Bucket(Bucket),
    Folder(Folder),
}

impl Store {
    /// The object and its version.
    pub async fn get(&self, key: &str) -> Result<Option<(Bytes, String)>> {
        match self {
            Self::Bucket(bucket) => bucket.get(key).await,
            Self::Folder(folder) => folder.get(key),
        }
    }

    /// When the object was written, by the store's own clock.
    pub async fn modified(&self, key: &str) -> Result<Option<Timestamp>> {
        match self {
            Self::Bucket(bucket) => bucket.modified(key).await,
            Self::Folder(folder) => folder.modified(key),
        }
    }

    /// The new version, or `None` if the condition did not hold.
    pub async fn try_put(
        &self,
        key: &str,
        body: Body<'_>,
        condition: Condition<'_>,
    ) -> Result<Option<String>> {
        match self {
            Self::Bucket(bucket) => bucket.put(key, body, condition).await,
            Self::Folder(folder) => folder.put(key, body, condition),
        }
    }

    /// As [`Self::try_put`], but finding the same bytes there counts as having written them.
    pub async fn put_if(
        &self,
        key: &str,
        body: Body<'_>,
        condition: Condition<'_>,
    ) -> Result<Option<String>> {
        match (self.try_put(key, body, condition).await?, body) {
            // When the reply to a write is lost, its retry is refused because of that very write.
            (None, Body::Bytes(ours)) => Ok(self
                .get(key)
                .await?
                .filter(|(found, _)| found == ours)
                .map(|(_, version)| version)),
            (written, _) => Ok(written),
        }
    }

    pub async fn put(&self, key: &str, body: Body<'_>) -> Result<()> {
        self.put_if(key, body, Condition::Always).await.map(drop)
    }

    /// `false` if there is no such object.
    pub async fn download(&self, key: &str, to: &Path) -> Result<bool> {
        match self {
            Self::Bucket(bucket) => bucket.download(key, to, |_| Ok(())).await,
            Self::Folder(folder) => folder.download(key, to),
        }
    }

    /// A large object as it arrives. Read it off the async threads.
    pub fn reader(&self, key: &str, size: u64) -> Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Bucket(bucket) => Box::new(SyncIoBridge::new(StreamReader::new(
                bucket.stream(key, size).map_err(std::io::Error::other),
            ))),
            Self::Folder(folder) => Box::new(fs_err::File::open(folder.path(key))?),
        })
    }

    /// The keys under a prefix that ends in `/`.
    pub async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        match self {
            Self::Bucket(bucket) => bucket.list(prefix).await,
            Self::Folder(folder) => folder.list(prefix),
        }
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        match self {
            Self::Bucket(bucket) => bucket.delete(key).await,
            Self::Folder(folder) => folder.delete(key),
        }
    }

    /// Where a command finds the object.
    pub fn location(&self, key: &str) -> String {
        match self {
            Self::Bucket(bucket) => bucket.url(key),
            Self::Folder(folder) => folder.path(key).display().to_string(),
        }
    }

    pub async fn report_link(&self, run_id: &RunId) -> String {
        self.link(&layout::report(run_id, "report.html")).await
    }

    /// Where a browser finds the object.
    pub async fn link(&self, key: &str) -> String {
        match self {
            Self::Bucket(bucket) => bucket.console_link(key).await,
            Self::Folder(folder) => folder.link(key),
        }
    }
}

/// Where a job keeps what may hold secrets.
#[derive(Clone)]
pub struct PrivateFiles {
    pub store: Store,
    pub prefix: String,
}

impl PrivateFiles {
    /// Returns where it is.
    pub async fn put(&self, name: &str, body: Body<'_>) -> Result<String> {
        let key = format!("{}{name}", self.prefix);
        self.store
            .put(&key, body)
            .await
            .map(|()| self.store.location(&key))
    }
}
