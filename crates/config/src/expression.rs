//! An expression, as it is written and as it parses.

use std::sync::{Arc, OnceLock};

use hcl::{
    edit::{
        expr::{Array, Expression, Object, ObjectKey, ObjectValue},
        structure,
        template::{StringTemplate, Template},
    },
    eval::Evaluate,
};
use serde_json::Value;

use crate::uses::Uses;

/// The value of one argument, in either syntax. It is parsed once, and a clone shares that.
///
/// Ask [`Self::value`] for a constant, [`Self::uses`] for what it refers to, and [`Self::tree`] to evaluate it.
#[derive(Clone)]
pub struct Expr(Arc<Parsed>);

struct Parsed {
    text: String,
    origin: Origin,
    tree: OnceLock<Option<Expression>>,
}

#[derive(PartialEq, Eq)]
enum Origin {
    Native,
    /// The parser has read a stand-in for some of the text, so the tree has its references but not its values.
    Mended,
    Json,
}

impl Expr {
    pub fn parse(text: &str) -> Self {
        Self::new(text, Origin::Native, OnceLock::from(parse_native(text)))
    }

    pub(crate) fn of_native(text: &str, tree: Expression, is_mended: bool) -> Self {
        let origin = if is_mended {
            Origin::Mended
        } else {
            Origin::Native
        };
        Self::new(text, origin, OnceLock::from(Some(tree)))
    }

    /// Its templates are parsed only if somebody asks, since a file of values has none.
    pub(crate) fn of_json(text: &str) -> Self {
        Self::new(text, Origin::Json, OnceLock::new())
    }

    fn new(text: &str, origin: Origin, tree: OnceLock<Option<Expression>>) -> Self {
        Self(Arc::new(Parsed {
            text: text.to_owned(),
            origin,
            tree,
        }))
    }

    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// This is for a type or an address, which JSON has to quote.
    pub fn unquoted(&self) -> &str {
        self.text().trim_matches('"')
    }

    /// This is `None` if the parser cannot read it as Terraform does.
    pub fn tree(&self) -> Option<&Expression> {
        self.shape().filter(|_| self.0.origin != Origin::Mended)
    }

    pub(crate) fn shape(&self) -> Option<&Expression> {
        self.0
            .tree
            .get_or_init(|| tree_of_json(&serde_json::from_str(self.text()).ok()?))
            .as_ref()
    }

    pub fn uses(&self) -> Uses {
        self.shape()
            .map_or_else(|| Uses::of_unparsed(self.text()), Uses::of)
    }

    /// This is `None` unless it is a constant. A string in JSON is taken as it stands.
    pub fn value(&self) -> Option<Value> {
        if self.0.origin == Origin::Json {
            return serde_json::from_str(self.text()).ok();
        }
        constant(&self.tree()?.clone().into())
    }

    /// Returns the value of one key of an object whose other keys need not be constants.
    pub fn member(&self, key: &str) -> Option<Value> {
        if self.0.origin == Origin::Json {
            return self.value()?.get(key).cloned();
        }
        let hcl::Expression::Object(object) = self.tree()?.clone().into() else {
            return None;
        };
        let (_, found) = object
            .iter()
            .find(|(name, _)| name.to_string().trim_matches('"') == key)?;
        constant(found)
    }
}

fn parse_native(text: &str) -> Option<Expression> {
    // A heredoc and a comment need the end of a line after them.
    let mut body: structure::Body = format!("value = {text}\n").parse().ok()?;
    Some(body.remove_attribute("value")?.value)
}

fn constant(expression: &hcl::Expression) -> Option<Value> {
    let value = expression.evaluate(&hcl::eval::Context::new()).ok()?;
    serde_json::to_value(value).ok()
}

/// In HCL's JSON syntax each string is a template, and so is each key.
fn tree_of_json(value: &Value) -> Option<Expression> {
    match value {
        Value::String(text) => tree_of_template(text),
        Value::Array(items) => Some(
            items
                .iter()
                .map(tree_of_json)
                .collect::<Option<Array>>()?
                .into(),
        ),
        Value::Object(members) => {
            let mut object = Object::new();
            for (key, item) in members {
                object.insert(
                    ObjectKey::Expression(tree_of_template(key)?),
                    ObjectValue::new(tree_of_json(item)?),
                );
            }
            Some(object.into())
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => parse_native(&value.to_string()),
    }
}

/// The places of the references in the result are those in `text`.
pub(crate) fn tree_of_template(text: &str) -> Option<Expression> {
    if !text.contains("${") && !text.contains("%{") {
        return Some(text.into());
    }
    let template: Template = text.parse().ok()?;
    Some(template.into_iter().collect::<StringTemplate>().into())
}
