//! JSON documents, each with its format number.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Body, Condition, Store};
use crate::error::{Code, Error, Result};

/// Raise it only together with a migration: what one release stored, every later one reads.
const FORMAT: u32 = 1;

pub fn encode<T: Serialize>(document: &T) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Numbered<'a, T> {
        format: u32,
        #[serde(flatten)]
        document: &'a T,
    }
    serde_json::to_vec_pretty(&Numbered { format: FORMAT, document }).map_err(Error::internal)
}

pub fn decode<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let damaged = |error: serde_json::Error| {
        Code::UnsupportedFormat.error(
            format!("{name} is damaged or is not tfrelay's (line {}, column {})", error.line(), error.column()),
            "Restore an earlier version of it, or plan again.",
        )
    };
    let Header { format } = serde_json::from_slice(bytes).map_err(damaged)?;
    if format != FORMAT {
        return Err(Code::UnsupportedFormat.error(
            format!("{name} has format {format}, and this tfrelay reads format {FORMAT}"),
            "Use the release of tfrelay that wrote it, or a later one.",
        ));
    }
    serde_json::from_slice(bytes).map_err(damaged)
}

impl Store {
    pub async fn read_versioned<T: DeserializeOwned>(&self, key: &str) -> Result<Option<(T, String)>> {
        let Some((bytes, version)) = self.get(key).await? else { return Ok(None) };
        Ok(Some((decode(&self.location(key), &bytes)?, version)))
    }

    pub async fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.read_versioned(key).await?.map(|(document, _)| document))
    }

    pub async fn write<T: Serialize>(&self, key: &str, document: &T) -> Result<()> {
        self.put(key, Body::Bytes(&encode(document)?)).await
    }

    /// Replaces `version`, or with `None` creates. `None` comes back if another writer was first.
    pub async fn swap<T: Serialize>(&self, key: &str, document: &T, version: Option<&str>) -> Result<Option<String>> {
        self.put_if(key, Body::Bytes(&encode(document)?), version.map_or(Condition::Absent, Condition::Version)).await
    }

    /// Edits a document that others edit too, and returns it as written.
    pub async fn update<T>(&self, key: &str, mut edit: impl FnMut(&mut T)) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Default,
    {
        // A round is lost only to a writer that won, so all of them get through.
        loop {
            let (document, version) = self.read_versioned(key).await?.unzip();
            let mut document = document.unwrap_or_default();
            edit(&mut document);
            if self.swap(key, &document, version.as_deref()).await?.is_some() {
                return Ok(document);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::store::Folder;

    #[test]
    fn a_later_format_is_refused_by_number() {
        let error = decode::<BTreeMap<String, u32>>("x.json", br#"{"format":2}"#).unwrap_err();
        assert_eq!((error.code, error.cause.contains("format 2")), (Code::UnsupportedFormat, true));
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn racing_updates_lose_nothing() {
        #[derive(Default, Serialize, Deserialize)]
        struct Rows {
            rows: std::collections::BTreeSet<u32>,
        }
        let root = tempfile::tempdir().unwrap();
        let store = Store::Folder(Folder::new(root.path()).unwrap());
        let add = |row| {
            let store = store.clone();
            tokio::spawn(async move {
                store.update("a/rows.json", |all: &mut Rows| _ = all.rows.insert(row)).await.map(drop)
            })
        };
        futures_util::future::join_all((0..40).map(add)).await;
        assert_eq!(store.read::<Rows>("a/rows.json").await.unwrap().unwrap().rows.len(), 40);
    }
}
