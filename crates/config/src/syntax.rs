//! A file in either of HCL's syntaxes, as blocks and attributes.

use std::{borrow::Cow, ops::Range, path::Path, sync::LazyLock};

use hcl::edit::{
    Span,
    structure::{self, Structure},
};
use regex::Regex;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::{Expr, uses::Uses};

/// JSON does not tell a block from an attribute. Each is a parent, a block in it, and its number of labels.
const JSON_BLOCKS: &[(&str, &str, usize)] = &[
    ("file", "terraform", 0),
    ("file", "variable", 1),
    ("file", "output", 1),
    ("file", "locals", 0),
    ("file", "provider", 1),
    ("file", "module", 1),
    ("file", "resource", 2),
    ("file", "data", 2),
    ("file", "removed", 0),
    ("file", "dependency", 1),
    ("file", "dependencies", 0),
    ("terraform", "required_providers", 0),
    ("terraform", "backend", 1),
    ("terraform", "cloud", 0),
    ("resource", "provisioner", 1),
    ("resource", "dynamic", 1),
    ("removed", "provisioner", 1),
];

#[derive(Default)]
pub struct Body {
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub kind: String,
    pub labels: Vec<String>,
    pub body: Body,
    /// In bytes of the file.
    pub span: Range<usize>,
}

pub struct Attribute {
    pub name: String,
    pub expr: Expr,
    /// In JSON this is the value alone.
    pub span: Range<usize>,
}

impl Body {
    /// A file of code. `None` if it does not parse.
    pub fn parse(path: &Path, content: &str) -> Option<Self> {
        Self::parse_in("file", path, content)
    }

    /// A file of values, in which nothing is a block.
    pub fn parse_values(path: &Path, content: &str) -> Option<Self> {
        Self::parse_in("values", path, content)
    }

    fn parse_in(parent: &str, path: &Path, content: &str) -> Option<Self> {
        if is_json(path) {
            return Self::of_json(parent, serde_json::from_str(content).ok()?, content);
        }
        let (body, parsed) = parse_native(content)?;
        Some(Self::of_native(body, content, &parsed))
    }

    fn of_native(parsed: structure::Body, content: &str, parsed_content: &str) -> Self {
        let mut body = Self::default();
        for part in parsed {
            let span = part.span().unwrap_or_default();
            match part {
                Structure::Attribute(attribute) => {
                    let written = &content[span.clone()];
                    let text = written
                        .split_once('=')
                        .map_or("", |(_, value)| value.trim());
                    let is_mended = parsed_content.get(span.clone()) != Some(written);
                    let name = attribute.key.as_str().to_owned();
                    body.attributes.push(Attribute {
                        name,
                        expr: Expr::of_native(text, attribute.value, is_mended),
                        span,
                    });
                }
                Structure::Block(block) => body.blocks.push(Block {
                    kind: block.ident.as_str().to_owned(),
                    labels: block
                        .labels
                        .iter()
                        .map(|label| label.as_str().to_owned())
                        .collect(),
                    body: Self::of_native(block.body, content, parsed_content),
                    span,
                }),
            }
        }
        body
    }

    fn of_json(parent: &str, json: &RawValue, content: &str) -> Option<Self> {
        let span = |part: &RawValue| {
            let start = part.get().as_ptr().addr() - content.as_ptr().addr();
            start..start + part.get().len()
        };
        let mut body = Self::default();
        for (name, value) in members(json)?.into_iter().filter(|(name, _)| name != "//") {
            let Some((.., labels)) = JSON_BLOCKS
                .iter()
                .find(|known| (known.0, known.1) == (parent, &name))
            else {
                body.attributes.push(Attribute {
                    name,
                    expr: Expr::of_json(value.get()),
                    span: span(value),
                });
                continue;
            };
            let mut found = vec![(Vec::new(), value)];
            for _ in 0..*labels {
                let mut below = Vec::new();
                for (labels, value) in found {
                    let named = members(value)?
                        .into_iter()
                        .filter(|(label, _)| label != "//");
                    below.extend(
                        named.map(|(label, value)| ([&labels[..], &[label]].concat(), value)),
                    );
                }
                found = below;
            }
            for (labels, value) in found {
                for each in items(value) {
                    let inner = Self::of_json(&name, each, content)?;
                    body.blocks.push(Block {
                        kind: name.clone(),
                        labels: labels.clone(),
                        body: inner,
                        span: span(each),
                    });
                }
            }
        }
        Some(body)
    }

    pub fn blocks<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Block> {
        self.blocks.iter().filter(move |block| block.kind == kind)
    }

    /// Those of its blocks too, at any depth.
    pub fn all_attributes(&self) -> Vec<&Attribute> {
        self.attributes
            .iter()
            .chain(
                self.blocks
                    .iter()
                    .flat_map(|block| block.body.all_attributes()),
            )
            .collect()
    }

    pub fn uses(&self) -> Uses {
        let mut all = Uses::default();
        for attribute in self.all_attributes() {
            all.add(attribute.expr.uses());
        }
        all
    }

    pub fn expr(&self, name: &str) -> Option<&Expr> {
        self.attribute(name).map(|attribute| &attribute.expr)
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes
            .iter()
            .find(|attribute| attribute.name == name)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(self.attribute(name)?.expr.value()?.as_str()?.to_owned())
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.attribute(name)?
            .expr
            .value()
            .map(|value| value == true || value == "true")
    }
}

impl Block {
    pub fn label(&self) -> &str {
        self.labels.first().map_or("", String::as_str)
    }
}

pub(crate) fn is_json(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == "json")
}

/// Terraform takes numbers of any size and a key twice in an object, and the parser does not. So each of these gives way
/// to other text of the same length. Returns the body with the text that was parsed.
fn parse_native(content: &str) -> Option<(structure::Body, Cow<'_, str>)> {
    static LONG_NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b\d{19,}\b").expect("a valid pattern"));
    static KEY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^("[^"\n]*"|[\w-]+)\s*[=:]"#).expect("a valid pattern"));
    if let Ok(body) = content.parse() {
        return Some((body, content.into()));
    }
    let mut content = LONG_NUMBER
        .replace_all(content, |found: &regex::Captures<'_>| {
            "0".repeat(found[0].len())
        })
        .into_owned();
    for letter in ('A'..='Z').chain('a'..='z') {
        let at = match content.parse::<structure::Body>() {
            Ok(body) => return Some((body, content.into())),
            Err(error) => error.location().offset(),
        };
        let length = KEY.captures(content.get(at..)?)?[1].len();
        content.replace_range(at..at + length, &format!("{letter:_<length$}"));
    }
    None
}

/// One thing may stand for a list of them.
fn items(json: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str::<Option<Vec<_>>>(json.get())
        .map_or_else(|_| vec![json], Option::unwrap_or_default)
}

/// Of an object, or of a list of objects. A key may repeat, as a block's does.
fn members(json: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    struct Members;
    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(String, &'de RawValue)>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    let each = items(json).into_iter().map(|item| {
        serde_json::Deserializer::from_str(item.get())
            .deserialize_map(Members)
            .ok()
    });
    each.collect::<Option<Vec<_>>>().map(|all| all.concat())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn whatever_terraform_accepts_parses() {
        let comments = "# (see [a\n".repeat(5000);
        let deep = format!("{}1{}", "[".repeat(60), "]".repeat(60));
        for code in [
            r#"{ 443 = "https", true = 1, a = 1, a = 2 }"#,
            "1180591620717411303425",
            "provider::a::b(1)",
            &deep,
        ] {
            let content = format!(
                "{comments}locals {{\n a = {code} # why\n}}\nvariable \"v\" {{ type = list(any) }}"
            );
            let body = Body::parse(Path::new("main.tf"), &content).expect(code);
            assert_eq!(
                (
                    body.blocks[0].body.attributes[0].expr.text(),
                    body.blocks[1].label()
                ),
                (code, "v")
            );
        }
    }

    #[test]
    fn code_that_nests_too_deep_is_unread_and_does_not_overflow_the_stack() {
        for (open, close) in [
            ("[", "]"),
            ("{a = ", "}"),
            ("\"${", "}\""),
            ("f(", ")"),
            ("!", ""),
            ("1 + ", ""),
        ] {
            let code = format!("{}1{}", open.repeat(100_000), close.repeat(100_000));
            assert_eq!(Expr::parse(&code).value(), None, "{open}");
        }
    }

    #[test]
    fn json_blocks_may_repeat_and_come_in_lists() {
        let content = r#"{"//": "a note", "variable": {"a": {"default": {"variable": 1}}}, "variable": [{"b": [{}]}, {"//": "c"}]}"#;
        let body = Body::parse(Path::new("main.tf.json"), content).unwrap();
        assert_eq!(
            body.blocks("variable")
                .map(Block::label)
                .collect::<Vec<_>>(),
            ["a", "b"]
        );
        assert_eq!(
            body.blocks[0].body.expr("default").unwrap().value(),
            Some(json!({"variable": 1}))
        );
    }
}
