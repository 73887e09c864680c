//! Reading a stored document and writing it again loses nothing of it.

use tfrelay_core::{
    run::{journal::Journal, manifest::Manifest},
    stack::record::StackRecord,
    stored::{self, Document},
};

use crate::support::{guards::repository, *};

/// What is dropped on purpose: a request's fields that nothing reads, and digests that had no key.
const DROPPED: &[&str] = &[
    "request/command",
    "request/source",
    "request/commit",
    "output_digests/",
];

fn rewritten<T: Document>(bytes: &[u8]) -> Vec<u8> {
    let document: T = stored::decode("the document", bytes).unwrap();
    stored::encode(&document).unwrap()
}

/// The pointers of the values that `old` has and `new` lacks.
fn lost(pointer: &str, old: &Value, new: &Value) -> Vec<String> {
    let below = |key: String, item| lost(&format!("{pointer}/{key}"), item, new);
    match old {
        Value::Object(map) => map
            .iter()
            .flat_map(|(key, item)| below(key.replace('/', "~1"), item))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(at, item)| below(at.to_string(), item))
            .collect(),
        Value::Null => Vec::new(),
        _ if new.pointer(pointer) == Some(old) => Vec::new(),
        _ => vec![pointer.to_owned()],
    }
}

#[test]
fn manifests_journals_and_records_keep_every_value() {
    let mut files = Files::of_folder(&repository().join("tests/released")).0;
    // Its documents have another shape, which the other tests open.
    files.retain(|key, _| !key.starts_with("0.1.0/"));
    let mut checked = 0;
    for (key, content) in files
        .iter()
        .filter(|(key, _)| key.contains("store/private/"))
    {
        let name = key.split_once("store/private/").unwrap().1;
        let (old, new) = match name.split('/').collect::<Vec<_>>()[..] {
            ["bundles", _] => {
                let manifest = Files::of_zip(content).0.remove("manifest.json").unwrap();
                (http::json_of(&manifest), rewritten::<Manifest>(&manifest))
            }
            ["journal", _] => (http::json_of(content), rewritten::<Journal>(content)),
            ["stacks", _, "stack.json"] => {
                (http::json_of(content), rewritten::<StackRecord>(content))
            }
            _ => continue,
        };
        let mut lost = lost("", &old, &http::json_of(&new));
        lost.retain(|pointer| !DROPPED.iter().any(|dropped| pointer.contains(dropped)));
        assert_eq!(lost, [""; 0], "{key}");
        checked += 1;
    }
    assert!(checked > 15, "{checked}");
}
