//! What tfrelay needs from a state file.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{
    address,
    remote_state::{DATA_SOURCE, RemoteState},
};
use crate::{
    base::{
        digest,
        error::{Code, Result},
        json::parse_bounded,
    },
    redact::Secrets,
};

/// Changes with every write of the state. The default is that of a state that does not exist.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub lineage: String,
    pub serial: u64,
}

#[derive(Clone, Default)]
pub struct State {
    pub revision: Revision,
    pub types: BTreeSet<String>,
    /// The id of each managed instance, by its [`address::canonical`] address.
    pub ids: BTreeMap<String, Option<String>>,
    pub outputs: Outputs,
    /// As the last apply has read them.
    pub remote_states: Vec<RemoteState>,
    /// The whole file, in which secrets are looked for.
    pub json: Arc<str>,
}

/// As `output -json` prints them.
pub type Outputs = BTreeMap<String, Output>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Output {
    #[serde(default)]
    pub sensitive: bool,
    #[serde(rename = "type")]
    pub kind: Box<RawValue>,
    pub value: Box<RawValue>,
}

#[derive(Deserialize)]
struct File<'a> {
    #[serde(default)]
    lineage: String,
    #[serde(default)]
    serial: u64,
    #[serde(default)]
    outputs: Outputs,
    #[serde(default, borrow)]
    resources: Vec<Resource<'a>>,
}

#[derive(Deserialize)]
struct Resource<'a> {
    module: Option<String>,
    mode: String,
    #[serde(rename = "type")]
    kind: String,
    name: String,
    #[serde(borrow)]
    instances: Vec<Instance<'a>>,
}

#[derive(Deserialize)]
struct Instance<'a> {
    index_key: Option<Value>,
    deposed: Option<String>,
    #[serde(borrow)]
    attributes: Option<&'a RawValue>,
    #[serde(default)]
    sensitive_attributes: Vec<Vec<Value>>,
}

#[derive(Deserialize)]
struct Identified {
    id: Option<String>,
}

impl Revision {
    /// Only whoever can read the state knows its lineage, and so can test a guess at `value`.
    pub fn keyed_digest(&self, value: &str) -> String {
        digest::of_bytes(format!("{}\n{value}", self.lineage))
    }
}

impl State {
    /// `None` if the state has no such instance.
    pub fn id_of(&self, address: &str) -> Option<&Option<String>> {
        self.ids.get(&*address::canonical(address))
    }

    /// Reads `state pull`, and teaches `secrets` what the state marks as sensitive.
    pub fn parse(json: &[u8], secrets: &Secrets) -> Result<Self> {
        if json.trim_ascii().is_empty() {
            return Ok(Self::default());
        }
        let file: File<'_> = serde_json::from_slice(json).map_err(|error| {
            Code::UnsupportedFormat.error(
                format!("the state cannot be read at line {}", error.line()),
                "Check it with `terraform state pull`.",
            )
        })?;
        let mut state = Self {
            json: String::from_utf8_lossy(json).into(),
            ..Self::default()
        };
        // A state that was never written gets a new lineage every time it is read.
        if file.serial > 0 || !file.resources.is_empty() {
            state.revision = Revision {
                lineage: file.lineage,
                serial: file.serial,
            };
        }
        file.outputs
            .values()
            .filter(|output| output.sensitive)
            .for_each(|output| secrets.learn_marked(&parse_bounded(&output.value)));
        state.outputs = file.outputs;
        for resource in file.resources {
            let module = resource
                .module
                .map(|module| format!("{}.", address::canonical(&module)))
                .unwrap_or_default();
            for instance in resource.instances {
                let Some(attributes) = instance.attributes else {
                    continue;
                };
                if !instance.sensitive_attributes.is_empty() {
                    let values = parse_bounded(attributes);
                    instance
                        .sensitive_attributes
                        .iter()
                        .filter_map(|path| follow(&values, path))
                        .for_each(|value| secrets.learn_marked(value));
                }
                if resource.kind == DATA_SOURCE
                    && let Value::Object(values) = parse_bounded(attributes)
                {
                    let values = values
                        .iter()
                        .map(|(name, value)| (name.clone(), unwrapped(value).clone()));
                    let address = format!("{module}data.{DATA_SOURCE}.{}", resource.name);
                    state
                        .remote_states
                        .push(RemoteState::of(address, values.collect()));
                }
                if resource.mode == "managed" && instance.deposed.is_none() {
                    let key = instance
                        .index_key
                        .map(|key| format!("[{key}]"))
                        .unwrap_or_default();
                    let id = serde_json::from_str(attributes.get())
                        .ok()
                        .and_then(|found: Identified| found.id);
                    state.ids.insert(
                        format!("{module}{}.{}{key}", resource.kind, resource.name),
                        id,
                    );
                }
            }
            state.types.insert(resource.kind);
        }
        Ok(state)
    }
}

/// A value of a dynamic attribute is stored together with its type.
fn unwrapped(value: &Value) -> &Value {
    let is_wrapper = value
        .as_object()
        .is_some_and(|map| map.len() == 2 && map.contains_key("type"));
    value.get("value").filter(|_| is_wrapper).unwrap_or(value)
}

fn follow<'a>(attributes: &'a Value, path: &[Value]) -> Option<&'a Value> {
    path.iter()
        .try_fold(attributes, |value, step| {
            let child = |parent: &'a Value| match unwrapped(&step["value"]) {
                Value::String(name) => parent.get(name),
                index => parent.get(usize::try_from(index.as_u64()?).ok()?),
            };
            child(unwrapped(value)).or_else(|| child(value))
        })
        .map(unwrapped)
}
