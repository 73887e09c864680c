//! The JSON Schemas of a request and of `tfrelay.toml`.

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::{
    RawRequest, RunOptions,
    stack_file::{ONLY_IN_REQUESTS, Units},
};

#[derive(Debug, Clone, Copy, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum SchemaOf {
    Request,
    Toml,
}

pub fn json_schema(of: SchemaOf) -> Value {
    match of {
        SchemaOf::Request => of_request(),
        SchemaOf::Toml => of_stack_file(),
    }
}

fn of_request() -> Value {
    let mut schema = schemars::schema_for!(RawRequest).to_value();
    schema["title"] = "Request".into();
    schema["description"] = "What tfrelay is asked to do.".into();
    schema["required"] = json!(["command"]);
    schema["additionalProperties"] = false.into();
    schema
}

fn of_stack_file() -> Value {
    let mut generator = SchemaGenerator::default();
    let mut fields = RunOptions::json_schema(&mut generator).to_value()["properties"].take();
    fields["units"] = generator.subschema_for::<Units>().to_value();
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|name, _| !ONLY_IN_REQUESTS.contains(&name.as_str()));
    }
    let stack = json!({"type": "object", "properties": fields, "additionalProperties": false});
    fields["stacks"] = json!({"description": "Settings by stack name.", "type": "object", "additionalProperties": stack});
    json!({
        "$schema": generator.settings().meta_schema,
        "title": "StackFile",
        "description": "`tfrelay.toml`. Top-level values hold for every stack, and the request overrides them.",
        "type": "object",
        "properties": fields,
        "additionalProperties": false,
        "$defs": generator.definitions(),
    })
}
