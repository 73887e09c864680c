//! Which collections of a resource are sets. A plan writes a set as a list, so only the schema tells.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::base::{
    error::{Code, Result},
    json::parse_bounded,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Type {
    Object(BTreeMap<String, Type>),
    Map(Box<Type>),
    List(Box<Type>),
    Set(Box<Type>),
    /// Nothing in it is known to be a set.
    #[default]
    Other,
}

/// By resource type.
#[derive(Default)]
pub struct Schemas(BTreeMap<String, Type>);

impl Schemas {
    /// Reads the `wanted` resource types from `providers schema -json`.
    pub fn parse(json: &[u8], wanted: impl Fn(&str) -> bool) -> Result<Self> {
        #[derive(Deserialize)]
        struct Document<'a> {
            #[serde(default, borrow)]
            provider_schemas: BTreeMap<String, Provider<'a>>,
        }
        #[derive(Deserialize)]
        struct Provider<'a> {
            #[serde(default, borrow)]
            resource_schemas: BTreeMap<String, &'a RawValue>,
        }
        let document: Document<'_> = serde_json::from_slice(json).map_err(|error| {
            Code::UnsupportedFormat.error(
                format!("the providers' schemas cannot be read: {error}"),
                "Use a version of Terraform or OpenTofu that this tfrelay knows, or update tfrelay.",
            )
        })?;
        let resources = document
            .provider_schemas
            .into_values()
            .flat_map(|provider| provider.resource_schemas);
        let mut types = BTreeMap::new();
        for (name, schema) in resources.filter(|(name, _)| wanted(name)) {
            let found = Type::of_block(&parse_bounded(schema)["block"]);
            // Two providers may share a type's name.
            let is_ambiguous = types.get(&name).is_some_and(|other| *other != found);
            types.insert(name, if is_ambiguous { Type::Other } else { found });
        }
        Ok(Self(types))
    }

    pub fn of(&self, resource_type: &str) -> &Type {
        self.0.get(resource_type).unwrap_or(&Type::Other)
    }
}

impl Type {
    pub fn attribute(&self, key: &str) -> &Self {
        match self {
            Self::Object(attributes) => attributes.get(key).unwrap_or(&Self::Other),
            Self::Map(element) => element,
            _ => &Self::Other,
        }
    }

    pub fn element(&self) -> &Self {
        if let Self::List(element) | Self::Set(element) = self {
            element
        } else {
            &Self::Other
        }
    }

    fn of_block(block: &Value) -> Self {
        let of_attribute = |attribute: &Value| match attribute.get("nested_type") {
            Some(nested) => Self::of_block(nested).within(&nested["nesting_mode"]),
            None => Self::of_constraint(&attribute["type"]),
        };
        let of_nested =
            |nested: &Value| Self::of_block(&nested["block"]).within(&nested["nesting_mode"]);
        Self::Object(
            entries(&block["attributes"], of_attribute)
                .chain(entries(&block["block_types"], of_nested))
                .collect(),
        )
    }

    /// Such as `["set", "string"]`.
    fn of_constraint(constraint: &Value) -> Self {
        match constraint[0].as_str() {
            Some("object") => Self::Object(entries(&constraint[1], Self::of_constraint).collect()),
            Some("list" | "set" | "map") => {
                Self::of_constraint(&constraint[1]).within(&constraint[0])
            }
            _ => Self::Other,
        }
    }

    fn within(self, collection: &Value) -> Self {
        match collection.as_str() {
            Some("list") => Self::List(self.into()),
            Some("set") => Self::Set(self.into()),
            Some("map") => Self::Map(self.into()),
            _ => self,
        }
    }
}

fn entries(map: &Value, read: impl Fn(&Value) -> Type) -> impl Iterator<Item = (String, Type)> {
    map.as_object()
        .into_iter()
        .flatten()
        .map(move |(name, item)| (name.clone(), read(item)))
}
