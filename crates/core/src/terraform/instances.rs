//! The managed instances of a state, as Terraform hands them to their providers.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

use super::state::State;

pub struct StoredInstance {
    /// This is the address of its provider's configuration, with any alias.
    pub provider: String,
    pub kind: String,
    pub schema_version: u64,
    pub attributes: Box<RawValue>,
    pub private: Vec<u8>,
    pub identity: Option<Value>,
}

#[derive(Deserialize)]
struct File {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    mode: String,
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    provider: String,
    instances: Vec<Instance>,
}

#[derive(Deserialize)]
struct Instance {
    /// OpenTofu names it here if the provider has `for_each`.
    provider: Option<String>,
    #[serde(default)]
    schema_version: u64,
    attributes: Option<Box<RawValue>>,
    #[serde(default)]
    private: String,
    identity: Option<Value>,
    #[serde(default)]
    dependencies: Vec<IgnoredAny>,
}

impl State {
    /// Those with fewer dependencies come first, which is about the order in which Terraform reads them.
    pub fn instances(&self) -> Vec<StoredInstance> {
        let file = serde_json::from_str::<File>(&self.json);
        let resources = file.map(|file| file.resources).unwrap_or_default();
        let mut all = Vec::new();
        for resource in resources.into_iter().filter(|it| it.mode == "managed") {
            for instance in resource.instances {
                let Some(attributes) = instance.attributes else {
                    continue;
                };
                let stored = StoredInstance {
                    provider: instance.provider.unwrap_or(resource.provider.clone()),
                    kind: resource.kind.clone(),
                    schema_version: instance.schema_version,
                    attributes,
                    private: BASE64_STANDARD.decode(instance.private).unwrap_or_default(),
                    identity: instance.identity,
                };
                all.push((instance.dependencies.len(), stored));
            }
        }
        all.sort_by_key(|(dependencies, _)| *dependencies);
        all.into_iter().map(|(_, instance)| instance).collect()
    }
}
