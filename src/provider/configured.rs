//! A process of the AWS provider that has its settings, and that tfrelay can ask questions of its own.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tfrelay_core::change::preflight::attribution;

use super::{
    dynamic_value::{self, UNKNOWN},
    process::Process,
    protobuf::{message, text_of, value_of, values_of},
};

/// Every connection that Terraform configures alike shares one.
pub struct Configured {
    pub config: Value,
    pub(super) process: Arc<Process>,
    /// This is the provider's answer to being configured.
    pub(super) reply: Bytes,
    /// This is the provider's answer to the call for its schema.
    schema: Bytes,
    /// These are the labels of the resources that it has been asked to plan.
    planned: Mutex<HashSet<String>>,
}

/// The error is the provider's, in its own words.
type Reply<T> = Result<T, String>;

impl Configured {
    pub(super) fn new(config: Value, process: Arc<Process>, reply: Bytes, schema: Bytes) -> Self {
        Self {
            config,
            process,
            reply,
            schema,
            planned: Mutex::default(),
        }
    }

    pub fn refusal(&self) -> Option<String> {
        first_error(&self.reply, 1)
    }

    /// A provider takes an unknown setting for one that is not set, and so may be in another account than at apply.
    pub fn is_wholly_known(&self) -> bool {
        let unknown = json!(UNKNOWN).to_string();
        let mut settings = self.config.as_object().into_iter().flatten();
        settings
            .all(|(name, value)| name == "default_tags" || !value.to_string().contains(&unknown))
    }

    /// `request` is that of `PlanResourceChange`.
    pub(super) fn note_planned(&self, request: &[u8]) {
        let value = |number| dynamic_value::decode(value_of(request, number).unwrap_or_default());
        let text = |values: &Value, name: &str| {
            let text = values[name]
                .as_str()
                .filter(|text| !["", UNKNOWN].contains(text));
            text.map(str::to_owned)
        };
        let prior_state = value(2);
        let label = attribution::label(
            &text_of(request, 1),
            |name| text(&prior_state, name),
            |name| text(&value(4), name),
        );
        self.planned.lock().insert(label);
    }

    pub fn has_planned(&self, label: &str) -> bool {
        self.planned.lock().contains(label)
    }

    /// Reads an object as an import would. It is null if there is none.
    pub async fn read_object(&self, kind: &str, id: &str) -> Reply<Value> {
        let request = message(&[(1, kind.as_bytes()), (2, id.as_bytes())]);
        let reply = self.call("ImportResourceState", &request).await?;
        let imported = value_of(&reply, 1).ok_or("the provider has imported nothing")?;
        let part = |number| value_of(imported, number).unwrap_or_default();
        let mut fields = vec![(1, kind.as_bytes()), (2, part(2)), (3, part(3))];
        fields.extend(value_of(imported, 4).map(|identity| (6, identity)));
        let reply = self.call("ReadResource", &message(&fields)).await?;
        Ok(dynamic_value::decode(
            value_of(&reply, 1).unwrap_or_default(),
        ))
    }

    pub async fn read_data_source(&self, kind: &str, arguments: &Value) -> Reply<Value> {
        let block = values_of(&self.schema, 3)
            .find(|entry| value_of(entry, 1) == Some(kind.as_bytes()))
            .and_then(|entry| value_of(value_of(entry, 2)?, 2))
            .ok_or_else(|| format!("this version of the provider has no {kind}"))?;
        let config = dynamic_value::encode(&completed(arguments, block));
        let reply = self
            .call(
                "ReadDataSource",
                &message(&[(1, kind.as_bytes()), (2, &config)]),
            )
            .await?;
        let state = dynamic_value::decode(value_of(&reply, 1).unwrap_or_default());
        Some(state)
            .filter(Value::is_object)
            .ok_or_else(|| format!("{kind} has given no result"))
    }

    /// Each of these methods has its diagnostics in the second field.
    async fn call(&self, method: &str, request: &[u8]) -> Reply<Bytes> {
        let reply = self.process.call(method, request).await;
        let reply = reply.map_err(|error| error.cause)?;
        let reply = reply.ok_or_else(|| format!("the provider has no {method}"))?;
        first_error(&reply, 2).map_or(Ok(reply), Err)
    }
}

pub(super) fn first_error(reply: &[u8], diagnostics: u32) -> Option<String> {
    const ERROR: &[u8] = &[1];
    let error = values_of(reply, diagnostics).find(|it| value_of(it, 1) == Some(ERROR))?;
    let words = format!("{} {}", text_of(error, 2), text_of(error, 3));
    Some(Vec::from_iter(words.split_whitespace()).join(" "))
}

/// A provider takes a block only with every attribute and nested block of its schema.
fn completed(given: &Value, schema: &[u8]) -> Value {
    const LIST_OR_SET: [&[u8]; 2] = [&[2], &[3]];
    let mut block = Map::new();
    for attribute in values_of(schema, 2) {
        let name = text_of(attribute, 1);
        block.insert(name.to_string(), given[&*name].clone());
    }
    for nested in values_of(schema, 3) {
        let name = text_of(nested, 1);
        let schema = value_of(nested, 2).unwrap_or_default();
        let items = given[&*name].as_array().into_iter().flatten();
        let is_collection = value_of(nested, 3).is_some_and(|it| LIST_OR_SET.contains(&it));
        let items =
            is_collection.then(|| Value::from_iter(items.map(|item| completed(item, schema))));
        block.insert(name.to_string(), items.unwrap_or_default());
    }
    block.into()
}
