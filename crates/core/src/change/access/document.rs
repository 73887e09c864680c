//! The JSON that `aws_iam_policy_document` gives for its arguments.

use serde_json::{Value, json};

use super::resource::{field, items};
use crate::change::value::Val;

pub const DATA_SOURCE: &str = "aws_iam_policy_document";

const VERSION: &str = "2012-10-17";

/// `merged` gives the documents of an argument that the plan leaves unknown. `None` if any part is not known.
pub fn render(arguments: &Val, merged: impl Fn(&str) -> Option<Vec<String>>) -> Option<String> {
    let is_unusual = |name| !items(field(arguments, name)).is_empty();
    let has_other_version = items(field(arguments, "version"))
        .iter()
        .any(|it| it.text() != Some(VERSION));
    if has_other_version || ["source_json", "override_json"].into_iter().any(is_unusual) {
        return None;
    }
    let statements_of = |name: &str| {
        let mut statements = Vec::new();
        for document in texts(field(arguments, name)).or_else(|| merged(name))? {
            let document: Value = serde_json::from_str(&document).ok()?;
            statements.extend(document["Statement"].as_array()?.clone());
        }
        Some(statements)
    };
    let own: Option<Vec<_>> = items(field(arguments, "statement"))
        .into_iter()
        .map(statement)
        .collect();

    let mut all: Vec<Value> = Vec::new();
    for new in [
        statements_of("source_policy_documents")?,
        own?,
        statements_of("override_policy_documents")?,
    ]
    .concat()
    {
        let sid = new["Sid"].as_str().filter(|sid| !sid.is_empty());
        match all
            .iter_mut()
            .find(|old| sid.is_some() && old["Sid"].as_str() == sid)
        {
            Some(old) => *old = new,
            None => all.push(new),
        }
    }
    Some(format!(
        "{:#}",
        json!({"Version": VERSION, "Statement": all})
    ))
}

fn statement(block: &Val) -> Option<Value> {
    if block.any(&|part| *part == Val::Unknown) {
        return None;
    }
    let mut statement = json!({"Effect": field(block, "effect").text().unwrap_or("Allow")});
    statement["Sid"] = field(block, "sid").text().into();
    for (argument, key) in [
        ("actions", "Action"),
        ("not_actions", "NotAction"),
        ("resources", "Resource"),
        ("not_resources", "NotResource"),
    ] {
        let values = with_variables(field(block, argument))?;
        if !values.is_empty() {
            statement[key] = values.into();
        }
    }
    for (argument, key) in [
        ("principals", "Principal"),
        ("not_principals", "NotPrincipal"),
    ] {
        for principal in items(field(block, argument)) {
            let kind = field(principal, "type")
                .text()
                .map(|kind| if kind == "*" { "AWS" } else { kind })?;
            append(
                &mut statement[key],
                kind,
                with_variables(field(principal, "identifiers"))?,
            );
        }
    }
    for condition in items(field(block, "condition")) {
        let [test, variable] = ["test", "variable"].map(|name| field(condition, name).text());
        append(
            &mut statement["Condition"][test?],
            variable?,
            with_variables(field(condition, "values"))?,
        );
    }
    Some(statement)
}

fn append(object: &mut Value, key: &str, values: Vec<String>) {
    let earlier = object[key].as_array().into_iter().flatten().cloned();
    object[key] = earlier.chain(values.into_iter().map(Value::from)).collect();
}

/// An empty text counts, since a condition may ask for one.
fn texts(list: &Val) -> Option<Vec<String>> {
    match list {
        Val::Null => Some(Vec::new()),
        Val::List(items) => items
            .iter()
            .map(|item| item.unmarked().text().map(str::to_owned))
            .collect(),
        _ => None,
    }
}

/// The data source writes IAM's variables as `&{…}`.
fn with_variables(list: &Val) -> Option<Vec<String>> {
    Some(
        texts(list)?
            .iter()
            .map(|text| text.replace("&{", "${"))
            .collect(),
    )
}
