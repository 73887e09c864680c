//! Stored documents. What one release stored, every later one reads.

mod v1;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use v1::journal_parts::{JournalHead, JournalPart, JournalWriter};

use crate::{
    base::error::{Code, Error, Result},
    run::{journal::Journal, manifest::Manifest},
    stack::record::StackRecord,
};

/// Raise it only together with a migration.
const FORMAT: u32 = 1;

/// Something that is stored as JSON.
///
/// Manifests, journals and stacks' records cannot be serialised as they are, and go through their frozen forms in `v1`.
/// Any other document is its own stored form.
pub trait Document: Sized {
    type Stored: DeserializeOwned;

    fn from_stored(stored: Self::Stored) -> Self;

    fn to_stored(&self) -> impl Serialize;
}

impl<T: Serialize + DeserializeOwned> Document for T {
    type Stored = Self;

    fn from_stored(stored: Self) -> Self {
        stored
    }

    fn to_stored(&self) -> impl Serialize {
        self
    }
}

impl Document for Manifest {
    type Stored = v1::Manifest;

    fn from_stored(stored: v1::Manifest) -> Self {
        stored.into()
    }

    fn to_stored(&self) -> impl Serialize {
        v1::Manifest::from(self.clone())
    }
}

impl Document for Journal {
    type Stored = v1::Journal;

    fn from_stored(stored: v1::Journal) -> Self {
        stored.into()
    }

    fn to_stored(&self) -> impl Serialize {
        v1::Journal::from(self.clone())
    }
}

impl Document for StackRecord {
    type Stored = v1::StackRecord;

    fn from_stored(stored: v1::StackRecord) -> Self {
        stored.into()
    }

    fn to_stored(&self) -> impl Serialize {
        v1::StackRecord::from(self.clone())
    }
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

pub fn encode<T: Document>(document: &T) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Numbered<T> {
        format: u32,
        #[serde(flatten)]
        document: T,
    }
    serde_json::to_vec_pretty(&Numbered {
        format: FORMAT,
        document: document.to_stored(),
    })
    .map_err(Error::internal)
}

pub fn decode<T: Document>(name: &str, bytes: &[u8]) -> Result<T> {
    refuse_later_format(name, bytes)?;
    let stored =
        serde_json::from_slice::<Header>(bytes).and_then(|_| serde_json::from_slice(bytes));
    stored.map(T::from_stored).map_err(|error| {
        Code::UnsupportedFormat.error(
            format!(
                "{name} is damaged or is not tfrelay's (line {}, column {})",
                error.line(),
                error.column()
            ),
            "Restore an earlier version of it, or plan again.",
        )
    })
}

/// For a document that its next writer may replace. `None` if it is damaged.
pub fn decode_unless_damaged<T: Document>(name: &str, bytes: &[u8]) -> Result<Option<T>> {
    refuse_later_format(name, bytes)?;
    Ok(decode(name, bytes).ok())
}

fn refuse_later_format(name: &str, bytes: &[u8]) -> Result<()> {
    match serde_json::from_slice(bytes) {
        Ok(Header { format }) if format != FORMAT => Err(Code::UnsupportedFormat.error(
            format!("{name} has format {format}, and this tfrelay reads format {FORMAT}"),
            "Use the release of tfrelay that wrote it, or a later one.",
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_later_format_is_refused_by_number_and_never_counts_as_damaged() {
        let decode = |bytes| decode_unless_damaged::<BTreeMap<String, u32>>("x.json", bytes);
        let error = decode(br#"{"format":2}"#).unwrap_err();
        assert_eq!(
            (error.code, error.cause.contains("format 2")),
            (Code::UnsupportedFormat, true)
        );
        assert_eq!(
            (decode(br#"{"format":1"#), decode(b"{}")),
            (Ok(None), Ok(None))
        );
    }
}
