//! An IAM policy's statements, read from its JSON.

use serde_json::{Map, Value};

use super::{
    pattern::{Pattern, Syntax},
    resource::account_in,
};

const KEYS: &[&str] = &[
    "Sid",
    "Effect",
    "Principal",
    "NotPrincipal",
    "Action",
    "NotAction",
    "Resource",
    "NotResource",
    "Condition",
];

#[derive(PartialEq)]
pub struct Statement {
    pub allows: bool,
    pub principals: Element,
    pub actions: Element,
    pub resources: Element,
    pub conditions: Vec<Condition>,
}

/// Such as `Action` or `NotAction`. One that is left out matches everything.
#[derive(PartialEq)]
pub struct Element {
    pub patterns: Vec<Pattern>,
    pub is_negated: bool,
    pub is_given: bool,
}

#[derive(PartialEq)]
pub struct Condition {
    /// The key and the operator, as written.
    pub text: String,
    pub key: String,
    /// Such as `string` or `numericlessthan`.
    pub test: String,
    /// `forallvalues`, `foranyvalue` or nothing.
    pub quantifier: String,
    pub is_negated: bool,
    pub holds_without_key: bool,
    pub values: Vec<Pattern>,
}

/// `None` if it is no policy, or has a part that is not known here. An empty text allows nothing.
pub fn parse(json: &str) -> Option<Vec<Statement>> {
    let document: Map<String, Value> =
        serde_json::from_str(if json.trim().is_empty() { "{}" } else { json }).ok()?;
    if !document.keys().all(|key| {
        ["Version", "Id", "Statement"]
            .iter()
            .any(|known| key.eq_ignore_ascii_case(known))
    }) {
        return None;
    }
    let has_variables = member(&document, "Version").is_some_and(|version| version == "2012-10-17");
    let statements = member(&document, "Statement").map(list).unwrap_or_default();
    statements
        .iter()
        .map(|statement| Statement::parse(statement.as_object()?, has_variables))
        .collect()
}

fn member<'a>(object: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    object
        .iter()
        .find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null())
        .map(|(_, value)| value)
}

fn list(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn texts(value: &Value) -> Option<Vec<String>> {
    let text = |item: &Value| match item {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(item.to_string()),
        _ => None,
    };
    list(value).iter().map(text).collect()
}

impl Statement {
    fn parse(fields: &Map<String, Value>, has_variables: bool) -> Option<Self> {
        let known = KEYS
            .iter()
            .filter(|known| fields.keys().any(|key| key.eq_ignore_ascii_case(known)));
        let effect = member(fields, "Effect")?.as_str()?.to_lowercase();
        if known.count() != fields.len() || !["allow", "deny"].contains(&effect.as_str()) {
            return None;
        }
        let patterns = |syntax| {
            move |value: &Value| {
                Some(
                    texts(value)?
                        .iter()
                        .map(|it| Pattern::new(it, syntax))
                        .collect(),
                )
            }
        };
        let mut conditions = Vec::new();
        for (operator, keys) in
            member(fields, "Condition").map_or(Some(&Map::new()), Value::as_object)?
        {
            for (key, values) in keys.as_object()? {
                conditions.push(Condition::parse(
                    operator,
                    key,
                    &texts(values)?,
                    has_variables,
                )?);
            }
        }
        let of_resources = Syntax {
            has_wildcards: true,
            has_variables,
            ignores_case: false,
        };
        Some(Self {
            allows: effect == "allow",
            principals: Element::parse(fields, "Principal", principals)?,
            actions: Element::parse(fields, "Action", patterns(Pattern::ACTION))?,
            resources: Element::parse(fields, "Resource", patterns(of_resources))?,
            conditions,
        })
    }
}

impl Element {
    fn parse(
        fields: &Map<String, Value>,
        name: &str,
        read: impl Fn(&Value) -> Option<Vec<Pattern>>,
    ) -> Option<Self> {
        Some(
            match (member(fields, name), member(fields, &format!("Not{name}"))) {
                (Some(_), Some(_)) => return None,
                (None, None) => Self {
                    patterns: vec![Pattern::everything()],
                    is_negated: false,
                    is_given: false,
                },
                (Some(value), None) => Self {
                    patterns: read(value)?,
                    is_negated: false,
                    is_given: true,
                },
                (None, Some(value)) => Self {
                    patterns: read(value)?,
                    is_negated: true,
                    is_given: true,
                },
            },
        )
    }
}

fn principals(value: &Value) -> Option<Vec<Pattern>> {
    let principal = |kind: &str, name: &str| {
        let kind = kind.to_lowercase();
        let same_as = match kind.as_str() {
            "aws" if name == "*" => return Pattern::everything(),
            "aws" if name.ends_with(":root") => account_in(name).unwrap_or(name).to_owned(),
            "service" => name.to_lowercase(),
            _ => name.to_owned(),
        };
        let syntax = Syntax {
            has_wildcards: name == "*",
            ..Syntax::default()
        };
        Pattern::new(&format!("{kind} {same_as}"), syntax).written_as(name)
    };
    let Some(kinds) = value.as_object() else {
        return Some(
            texts(value)?
                .iter()
                .map(|name| principal("AWS", name))
                .collect(),
        );
    };
    let mut all = Vec::new();
    for (kind, names) in kinds {
        all.extend(texts(names)?.iter().map(|name| principal(kind, name)));
    }
    Some(all)
}

impl Condition {
    fn parse(operator: &str, key: &str, values: &[String], has_variables: bool) -> Option<Self> {
        let lower = operator.to_lowercase();
        let (quantifier, rest) = lower.split_once(':').unwrap_or(("", &lower));
        let (name, is_negated) = (
            rest.trim_end_matches("ifexists").replacen("not", "", 1),
            rest.contains("not"),
        );
        let (test, has_wildcards, ignores_case) = match name.as_str() {
            "stringequals" => ("string", false, false),
            "stringlike" => ("string", true, false),
            "arnequals" | "arnlike" => ("arn", true, false),
            "stringequalsignorecase" | "bool" | "null" => (name.as_str(), false, true),
            other => (other, false, false),
        };
        let pattern = |value: &String| match test {
            "ipaddress" => Pattern::network(value),
            _ => Some(Pattern::new(
                value,
                Syntax {
                    has_wildcards,
                    has_variables,
                    ignores_case,
                },
            )),
        };
        Some(Self {
            text: format!("{key} {operator}"),
            // A tag's name follows the slash, and some services tell its letter case apart.
            key: key
                .split_once('/')
                .map_or(key.to_lowercase(), |(kind, tag)| {
                    format!("{}/{tag}", kind.to_lowercase())
                }),
            test: test.to_owned(),
            quantifier: quantifier.to_owned(),
            is_negated,
            holds_without_key: rest.ends_with("ifexists")
                || quantifier == "forallvalues"
                || (is_negated && quantifier.is_empty()),
            values: values
                .iter()
                .map(pattern)
                .collect::<Option<_>>()
                .filter(|_| !values.is_empty())?,
        })
    }

    /// Whether it holds exactly when it holds for one of its values, so that each can be compared alone.
    pub fn splits(&self) -> bool {
        !self.is_negated && self.quantifier != "forallvalues"
    }
}
