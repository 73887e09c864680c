//! The outputs that are handed on. Each is whole, or left out and named.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    base::{
        ids::UnitName,
        json::{MOST_DEPTH, depth, parse_bounded},
        text,
    },
    redact::Redactor,
    terraform::state::{Outputs, Revision},
};

/// CodePipeline allows an action 122,880 bytes of variables, and the result's own keys need some.
const MOST_VARIABLE_BYTES: usize = 110_000;

/// One unit's outputs that may be shown, and the names of the others.
pub fn of_unit(outputs: &Outputs, redactor: &Redactor) -> (BTreeMap<String, Value>, Vec<String>) {
    let (mut kept, mut left_out) = (BTreeMap::new(), Vec::new());
    for (name, output) in outputs {
        let is_public = |value: &Value| {
            !output.sensitive && depth(value) <= MOST_DEPTH && !redactor.finds_secret_in(value)
        };
        match serde_json::from_str(output.value.get())
            .ok()
            .filter(is_public)
        {
            Some(value) => drop(kept.insert(name.clone(), value)),
            None => left_out.push(name.clone()),
        }
    }
    (kept, left_out)
}

pub type OutputDigests = BTreeMap<String, String>;

/// `revision` is that of the state which has them.
pub fn digests(outputs: &Outputs, revision: &Revision) -> OutputDigests {
    let of_value = |value| revision.keyed_digest(&parse_bounded(value).to_string());
    outputs
        .iter()
        .map(|(name, output)| (name.clone(), of_value(&output.value)))
        .collect()
}

/// The keys that only one has, or at which they differ.
pub fn differing_keys<'a>(old: &'a OutputDigests, new: &'a OutputDigests) -> BTreeSet<&'a String> {
    old.keys()
        .chain(new.keys())
        .filter(|key| old.get(*key) != new.get(*key))
        .collect()
}

/// A run's outputs. With several units, `values` has an object for each, and a name reads `UNIT/NAME`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PublicOutputs {
    pub values: Map<String, Value>,
    pub left_out: Vec<String>,
}

impl PublicOutputs {
    /// With no `unit`, they are those of a lone root.
    pub fn add(&mut self, unit: Option<&UnitName>, of_unit: Self) {
        let Some(unit) = unit else {
            return *self = of_unit;
        };
        self.values.insert(unit.to_string(), of_unit.values.into());
        self.left_out
            .extend(of_unit.left_out.iter().map(|name| format!("{unit}/{name}")));
    }

    /// Leaves out whatever would make the JSON longer than `limit` bytes.
    pub fn fit(&mut self, mut limit: usize) {
        self.values.retain(|name, value| {
            let room = limit.checked_sub(name.len() + value.to_string().len() + 4);
            room.map_or_else(|| self.left_out.push(name.clone()), |room| limit = room);
            room.is_some()
        });
    }

    /// A pipeline's variables for the `chosen` outputs, and the names of those that cannot be one.
    pub fn variables<'a>(
        &self,
        chosen: &'a [String],
    ) -> (BTreeMap<String, String>, Vec<&'a String>) {
        let (mut variables, mut absent, mut room) =
            (BTreeMap::new(), Vec::new(), MOST_VARIABLE_BYTES);
        for name in chosen {
            let value = match name.rsplit_once('/') {
                Some((unit, name)) => self.values.get(unit).and_then(|outputs| outputs.get(name)),
                None => self.values.get(name),
            };
            let text = value.map(|value| {
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned)
            });
            let (text, key) = (text.unwrap_or_default(), variable_name(name));
            match room.checked_sub(serde_json::json!({&key: text}).to_string().len()) {
                // A variable may not be empty.
                Some(left) if !text.is_empty() && !variables.contains_key(&key) => {
                    room = left;
                    variables.insert(key, text);
                }
                _ => absent.push(name),
            }
        }
        (variables, absent)
    }

    /// For people.
    pub fn lines(&self) -> Vec<String> {
        let shown = self
            .values
            .iter()
            .map(|(name, value)| format!("{name} = {}", text::printable(&value.to_string())));
        let left_out = (!self.left_out.is_empty()).then(|| {
            format!(
                "Left out, as secret or too large: {}",
                text::list(&self.left_out, 100)
            )
        });
        shown.chain(left_out).collect()
    }
}

fn variable_name(output: &str) -> String {
    format!(
        "output_{}",
        output.replace(
            |letter: char| !letter.is_ascii_alphanumeric() && letter != '-',
            "_"
        )
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn outputs(values: Value) -> PublicOutputs {
        PublicOutputs {
            values: values.as_object().unwrap().clone(),
            left_out: Vec::new(),
        }
    }

    #[test]
    fn a_variable_is_whole_or_named_as_absent() {
        let all = outputs(
            json!({"url": "a\"b", "ids": [1], "empty": "", "huge": "x".repeat(120_000), "env/a": {"n": 2}}),
        );
        let chosen = ["url", "ids", "empty", "huge", "env/a/n", "nope"].map(String::from);
        let (variables, absent) = all.variables(&chosen);
        assert_eq!(
            json!(variables),
            json!({"output_url": "a\"b", "output_ids": "[1]", "output_env_a_n": "2"})
        );
        assert_eq!(absent, ["empty", "huge", "nope"]);
    }

    #[test]
    fn what_does_not_fit_is_named() {
        let mut all = outputs(json!({"a": 1, "b": "x".repeat(100), "c": 3}));
        all.fit(50);
        assert_eq!(
            (json!(all.values), all.left_out),
            (json!({"a": 1, "c": 3}), vec!["b".to_owned()])
        );
    }
}
