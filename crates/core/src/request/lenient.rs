//! Values as people type them, and as pipeline variables deliver them: always as strings.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use serde_with::{DeserializeAs, OneOrMany, Same};

pub fn list<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<String>>, D::Error> {
    let items: Option<Vec<String>> = Option::<OneOrMany<Same>>::deserialize_as(input)
        .map_err(|_| D::Error::custom("expected a list of strings"))?;
    Ok(items.map(|items| items.iter().map(|item| item.trim().to_owned()).collect()))
}

/// As [`list`], for items that people also write as numbers.
pub fn scalars<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<String>>, D::Error> {
    let items = match Option::<Value>::deserialize(input)? {
        None => return Ok(None),
        Some(Value::Array(items)) => items,
        Some(one) => vec![one],
    };
    let texts: Option<Vec<_>> = items
        .into_iter()
        .map(|item| Some(as_text(item)?.trim().to_owned()))
        .collect();
    texts
        .map(Some)
        .ok_or_else(|| D::Error::custom("expected a list of strings or numbers"))
}

/// One string or one flat list could mean a command line or several commands, so neither will do.
pub fn commands<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<Vec<String>>>, D::Error> {
    let argv = |command: &Value| {
        let words = command.as_array()?.iter().cloned().map(as_text);
        let argv: Vec<_> = words.collect::<Option<_>>()?;
        let is_valid = !argv.first()?.trim().is_empty() && !argv.concat().contains('\0');
        is_valid.then_some(argv)
    };
    let expected = r#"expected a list of commands, each a list of a program and its arguments, such as [["make", "build"]]"#;
    let all = |commands: Value| commands.as_array()?.iter().map(argv).collect::<Option<_>>();
    Option::<Value>::deserialize(input)?
        .map(|commands| all(commands).ok_or_else(|| D::Error::custom(expected)))
        .transpose()
}

pub fn flag<'de, D: Deserializer<'de>>(input: D) -> Result<Option<bool>, D::Error> {
    scalar(input, "expected true or false")
}

pub fn number<'de, D: Deserializer<'de>>(input: D) -> Result<Option<usize>, D::Error> {
    scalar(input, "expected a whole number from 0")
}

fn scalar<'de, D: Deserializer<'de>, T: std::str::FromStr>(
    input: D,
    expected: &str,
) -> Result<Option<T>, D::Error> {
    let parse = |value| as_text(value)?.trim().to_lowercase().parse().ok();
    Option::<Value>::deserialize(input)?
        .map(|value| parse(value).ok_or_else(|| D::Error::custom(expected)))
        .transpose()
}

pub fn texts<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<BTreeMap<String, String>>, D::Error> {
    let entry = |(name, value)| match as_text(value) {
        Some(text) => Ok((name, text)),
        None => Err(D::Error::custom(format!(
            "{name} must be a string, a number or a boolean"
        ))),
    };
    Option::<BTreeMap<String, Value>>::deserialize(input)?
        .map(|map| map.into_iter().map(entry).collect())
        .transpose()
}

fn as_text(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// What typing or pasting has done to text that does not parse, if it shows.
pub fn slip(text: &str) -> Option<&'static str> {
    let slips = [
        (
            text.contains(['“', '”', '‘', '’']),
            "Replace the curly quotes, as word processors write them, with straight ones.",
        ),
        (
            text.contains(['\u{a0}', '\u{202f}']),
            "Replace the no-break spaces, as web pages write them, with plain ones.",
        ),
        (
            text.contains(['\u{200b}', '\u{feff}']),
            "Remove the invisible zero-width character, or type the text again.",
        ),
        (
            text.trim_start().starts_with("```"),
            "Remove the Markdown code fence around it.",
        ),
        (
            text.trim_end().contains('\r') && !text.contains('\n'),
            "Lines end in a bare carriage return. Save it with LF or CRLF.",
        ),
        (
            text.contains('\\'),
            "In double quotes, a backslash starts an escape. Write paths with forward slashes.",
        ),
    ];
    slips
        .into_iter()
        .find_map(|(shows, fix)| shows.then_some(fix))
}
