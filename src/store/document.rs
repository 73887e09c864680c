//! Reading and writing the store's JSON documents.

use tfrelay_core::stored::{Document, decode, decode_unless_damaged, encode};

use super::{Body, Condition, Store};
use crate::error::Result;

/// A document that many runs edit, and that can start anew.
pub trait Editable: Document + Default {
    /// `copy` is where the damaged one is kept.
    fn after_damage(copy: String) -> Self;
}

impl Store {
    pub async fn read_versioned<T: Document>(&self, key: &str) -> Result<Option<(T, String)>> {
        let Some((bytes, version)) = self.get(key).await? else {
            return Ok(None);
        };
        Ok(Some((decode(&self.location(key), &bytes)?, version)))
    }

    pub async fn read<T: Document>(&self, key: &str) -> Result<Option<T>> {
        Ok(self
            .read_versioned(key)
            .await?
            .map(|(document, _)| document))
    }

    /// For a document that can be made anew. A version with no document means that it is damaged.
    pub async fn read_unless_damaged<T: Document>(
        &self,
        key: &str,
    ) -> Result<(Option<T>, Option<String>)> {
        let Some((bytes, version)) = self.get(key).await? else {
            return Ok((None, None));
        };
        Ok((
            decode_unless_damaged(&self.location(key), &bytes)?,
            Some(version),
        ))
    }

    pub async fn write<T: Document>(&self, key: &str, document: &T) -> Result<()> {
        self.put(key, Body::Bytes(&encode(document)?)).await
    }

    /// Replaces `version`, or with `None` creates. `None` comes back if another writer was first.
    pub async fn swap<T: Document>(
        &self,
        key: &str,
        document: &T,
        version: Option<&str>,
    ) -> Result<Option<String>> {
        self.put_if(
            key,
            Body::Bytes(&encode(document)?),
            version.map_or(Condition::Absent, Condition::Version),
        )
        .await
    }

    /// Edits a document that others edit too, and returns it as written. A damaged one is set aside.
    pub async fn update<T: Editable>(&self, key: &str, mut edit: impl FnMut(&mut T)) -> Result<T> {
        // A round is lost only to a writer that won, so all of them get through.
        loop {
            let (bytes, version) = self.get(key).await?.unzip();
            let mut document = match bytes {
                Some(bytes) => self.decode_or_set_aside(key, &bytes).await?,
                None => T::default(),
            };
            edit(&mut document);
            if self
                .swap(key, &document, version.as_deref())
                .await?
                .is_some()
            {
                return Ok(document);
            }
        }
    }

    async fn decode_or_set_aside<T: Editable>(&self, key: &str, bytes: &[u8]) -> Result<T> {
        if let Some(document) = decode_unless_damaged(&self.location(key), bytes)? {
            return Ok(document);
        }
        let copy = format!("{key}.damaged-{}", crate::digest::short(bytes));
        self.put(&copy, Body::Bytes(bytes)).await?;
        Ok(T::after_damage(self.location(&copy)))
    }

    /// As [`Self::update`], for a document that a page is made from.
    pub async fn update_with_page<T: Editable>(
        &self,
        key: &str,
        page_key: &str,
        edit: impl FnMut(&mut T),
        render: impl Fn(&T) -> Result<String>,
    ) -> Result<()> {
        // The page's version is read before the document. So a page that is written was made from a document at
        // least as new as that of the page it replaces, and no writer loses another's edit.
        let mut page = self.get(page_key).await?;
        let mut document = self.update(key, edit).await?;
        loop {
            let condition = page.as_ref().map_or(Condition::Absent, |(_, version)| {
                Condition::Version(version)
            });
            if self
                .put_if(
                    page_key,
                    Body::Bytes(render(&document)?.as_bytes()),
                    condition,
                )
                .await?
                .is_some()
            {
                return Ok(());
            }
            page = self.get(page_key).await?;
            document = self.read(key).await?.unwrap_or(document);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::store::Folder;

    #[tokio::test(flavor = "multi_thread")]
    async fn racing_updates_lose_nothing() {
        #[derive(Default, Serialize, Deserialize)]
        struct Rows {
            rows: std::collections::BTreeSet<u32>,
        }
        impl Editable for Rows {
            fn after_damage(copy: String) -> Self {
                panic!("{copy} was taken for damaged")
            }
        }
        let root = tempfile::tempdir().unwrap();
        let store = Store::Folder(Folder::new(root.path()).unwrap());
        let add = |row| {
            let store = store.clone();
            tokio::spawn(async move {
                store
                    .update("a/rows.json", |all: &mut Rows| _ = all.rows.insert(row))
                    .await
                    .map(drop)
            })
        };
        futures_util::future::join_all((0..40).map(add)).await;
        assert_eq!(
            store
                .read::<Rows>("a/rows.json")
                .await
                .unwrap()
                .unwrap()
                .rows
                .len(),
            40
        );
    }
}
