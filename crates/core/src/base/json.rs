//! JSON that may nest deeper than the parser allows.

use std::collections::BTreeMap;

use serde_json::{Value, value::RawValue};

/// Below this depth, a value too deep for the JSON parser is kept as its text.
const DEEPEST: usize = 24;

/// How deep a value in a stored document may nest. The JSON parser stops at 128, and the document adds a few.
pub const MOST_DEPTH: usize = 100;

pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Parses JSON of any depth without deep recursion.
pub fn parse_bounded(raw: &RawValue) -> Value {
    fn at_depth(raw: &RawValue, depth: usize) -> Value {
        let below = |raw: &RawValue| at_depth(raw, depth + 1);
        if depth < DEEPEST {
            if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(raw.get()) {
                return items.into_iter().map(below).collect();
            }
            if let Ok(map) = serde_json::from_str::<BTreeMap<String, &RawValue>>(raw.get()) {
                return map
                    .into_iter()
                    .map(|(key, item)| (key, below(item)))
                    .collect();
            }
        }
        let is_scalar = !raw.get().starts_with(['[', '{']);
        serde_json::from_str(raw.get())
            .ok()
            .filter(|_| is_scalar)
            .unwrap_or_else(|| raw.get().into())
    }
    serde_json::from_str(raw.get()).unwrap_or_else(|_| at_depth(raw, 0))
}
