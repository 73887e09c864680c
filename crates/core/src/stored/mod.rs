//! Stored documents. What one release stored, every later one reads.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::base::error::{Code, Error, Result};

/// Raise it only together with a migration.
const FORMAT: u32 = 1;

#[derive(Deserialize)]
struct Header {
    format: u32,
}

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
    refuse_later_format(name, bytes)?;
    serde_json::from_slice::<Header>(bytes).and_then(|_| serde_json::from_slice(bytes)).map_err(|error| {
        Code::UnsupportedFormat.error(
            format!("{name} is damaged or is not tfrelay's (line {}, column {})", error.line(), error.column()),
            "Restore an earlier version of it, or plan again.",
        )
    })
}

/// For a document that its next writer may replace. `None` if it is damaged.
pub fn decode_unless_damaged<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<Option<T>> {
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
        assert_eq!((error.code, error.cause.contains("format 2")), (Code::UnsupportedFormat, true));
        assert_eq!((decode(br#"{"format":1"#), decode(b"{}")), (Ok(None), Ok(None)));
    }
}
