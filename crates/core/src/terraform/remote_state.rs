//! What a plan has read of other states, through `terraform_remote_state`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{address::config_address, state::Outputs};
use crate::{base::json::parse_bounded, redact::Secrets};

pub const DATA_SOURCE: &str = "terraform_remote_state";

/// One instance of the data source, as the plan's prior state has it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RemoteState {
    pub address: String,
    pub backend: String,
    pub config: Value,
    pub workspace: Option<String>,
    defaults: Value,
    /// With the defaults filled in.
    pub outputs: Value,
}

/// The outputs of a state that a configuration refers to.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UsedOutputs {
    #[default]
    All,
    Only(BTreeSet<String>),
}

impl RemoteState {
    pub fn of(address: String, mut values: Value) -> Self {
        let mut take = |name: &str| values.get_mut(name).map(Value::take).unwrap_or_default();
        Self {
            address,
            backend: take("backend").as_str().unwrap_or_default().to_owned(),
            config: take("config"),
            workspace: take("workspace").as_str().map(str::to_owned),
            defaults: take("defaults"),
            outputs: take("outputs"),
        }
    }

    /// The data source's label.
    pub fn name(&self) -> String {
        config_address(&self.address)
            .rsplit('.')
            .next()
            .unwrap_or_default()
            .to_owned()
    }

    /// The data source hands on every output unmarked. `now` is what the state has, or `None` if it cannot be read.
    pub fn learn_secrets(&self, now: Option<&Outputs>, secrets: &Secrets) {
        for (name, value) in self.outputs.as_object().into_iter().flatten() {
            match now.and_then(|now| now.get(name)) {
                Some(output) if output.sensitive => secrets.learn_upstream(value),
                // Nothing tells whether it was sensitive.
                None if self.defaults.get(name) != Some(value) => secrets.learn_marked(value),
                _ => {}
            }
        }
    }

    /// The used outputs that the data source would give differently if the state had `now`.
    pub fn changed_outputs(&self, now: &Outputs, used: &UsedOutputs) -> Vec<String> {
        let mut would_give = self.defaults.as_object().cloned().unwrap_or_default();
        would_give.extend(values_of(now).as_object().cloned().unwrap_or_default());
        used.differing(&self.outputs, &would_give.into())
    }
}

/// An object with each output's value.
pub fn values_of(outputs: &Outputs) -> Value {
    outputs
        .iter()
        .map(|(name, output)| (name.clone(), parse_bounded(&output.value)))
        .collect()
}

impl UsedOutputs {
    pub const NONE: Self = Self::Only(BTreeSet::new());

    pub fn includes(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.contains(name),
        }
    }

    pub fn add(&mut self, more: &Self) {
        match (&mut *self, more) {
            (Self::Only(names), Self::Only(more)) => names.extend(more.iter().cloned()),
            _ => *self = Self::All,
        }
    }

    /// The used keys at which two objects differ.
    pub fn differing(&self, old: &Value, new: &Value) -> Vec<String> {
        let names: BTreeSet<_> = [old, new]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|it| it.keys())
            .collect();
        names
            .into_iter()
            .filter(|name| self.includes(name) && old[name] != new[name])
            .cloned()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_used_output_counts_and_a_default_fills_a_gap() {
        let read = RemoteState::of(
            r#"module.m["a.b"].data.terraform_remote_state.net[0]"#.into(),
            json!({"defaults": {"d": 1, "e": 1}, "outputs": {"a": "x", "b": "x", "d": 1, "e": 1, "gone": 1}}),
        );
        let output = |value: Value| json!({"type": "string", "value": value});
        let now = json!({"a": output(json!("x")), "b": output(json!("y")), "e": output(json!(2)), "new": output(json!(1))});
        let now = serde_json::from_str(&now.to_string()).unwrap();
        assert_eq!(
            read.changed_outputs(&now, &UsedOutputs::All),
            ["b", "e", "gone", "new"]
        );
        assert_eq!(
            read.changed_outputs(
                &now,
                &UsedOutputs::Only(["a", "d", "e"].map(String::from).into())
            ),
            ["e"]
        );
        assert_eq!(read.name(), "net");
    }
}
