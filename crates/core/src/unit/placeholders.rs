//! `{account}`, `{region}` and `{workspace}` in a unit's options.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::place::Place;
use crate::{
    base::{
        error::{Code, Result},
        text,
    },
    request::{RunOptions, checked_name},
};

const NAMES: [&str; 3] = ["account", "region", "workspace"];

/// This finds a placeholder, and what other tools' users would write for one.
static IN_BRACES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[$#]?\{+\s*([\w.-]+)\s*\}+").expect("a valid pattern"));

/// Fills in a place's values. Without a place, it refuses the placeholders that would pick a state or a file.
pub fn fill(options: &mut RunOptions, place: Option<&Place>) -> Result<()> {
    for (name, value) in options
        .vars
        .iter_mut()
        .flatten()
        .filter(|_| place.is_some())
    {
        fill_value(
            value,
            Field {
                name: &format!("vars.{name}"),
                is_free_text: true,
            },
            place,
        )?;
    }
    for (name, value) in options.backend_config.iter_mut().flatten() {
        fill_value(
            value,
            Field {
                name: &format!("backend_config.{name}"),
                is_free_text: false,
            },
            place,
        )?;
    }
    for file in options
        .var_files
        .iter_mut()
        .chain(&mut options.backend_config_files)
        .flatten()
    {
        *file = in_file_name(file, place)?;
    }
    if let Some(workspace) = &mut options.workspace {
        let field = Field {
            name: "workspace",
            is_free_text: false,
        };
        *workspace = checked_name("workspace", &filled(workspace, field, place)?)?;
    }
    Ok(())
}

pub fn in_file_name(file: &str, place: Option<&Place>) -> Result<String> {
    filled(
        file,
        Field {
            name: &format!("the file name {file}"),
            is_free_text: false,
        },
        place,
    )
}

pub fn is_in(text: &str) -> bool {
    NAMES
        .iter()
        .any(|name| text.contains(&format!("{{{name}}}")))
}

#[derive(Clone, Copy)]
struct Field<'a> {
    name: &'a str,
    /// It may hold braces of its own, as a route or a template does.
    is_free_text: bool,
}

fn fill_value(value: &mut Value, field: Field<'_>, place: Option<&Place>) -> Result<()> {
    match value {
        Value::String(text) => *text = filled(text, field, place)?,
        Value::Array(items) => items
            .iter_mut()
            .try_for_each(|item| fill_value(item, field, place))?,
        Value::Object(members) => {
            for (key, mut member) in std::mem::take(members) {
                fill_value(&mut member, field, place)?;
                members.insert(filled(&key, field, place)?, member);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
    Ok(())
}

fn filled(text: &str, field: Field<'_>, place: Option<&Place>) -> Result<String> {
    let mut result = String::new();
    let mut done = 0;
    for found in IN_BRACES.captures_iter(text) {
        let (written, [word]) = found.extract();
        let exact = format!("{{{word}}}");
        // The braces after the first that closes it belong to the text around it.
        if NAMES.contains(&word) && written.starts_with(&exact) {
            let start = found.get_match().start();
            result.extend([&text[done..start], value_of(word, field, place)?]);
            done = start + exact.len();
        } else if place.is_some() && (!field.is_free_text || resembles_one(word)) {
            let literal = if field.is_free_text {
                " If the braces are meant, move the value to a variable file."
            } else {
                ""
            };
            return Err(Code::InvalidRequest.error(
                format!("{} has {written}, which is no placeholder", field.name),
                format!("Write {{account}}, {{region}} or {{workspace}}.{literal}"),
            ));
        }
    }
    Ok(result + &text[done..])
}

fn value_of<'a>(name: &str, field: Field<'_>, place: Option<&'a Place>) -> Result<&'a str> {
    let value = place.and_then(|place| match name {
        "account" => place.account.as_deref(),
        "region" => place.region.as_deref(),
        _ => place.workspace.as_deref(),
    });
    value.ok_or_else(|| {
        Code::InvalidRequest.error(
            format!(
                "{} has {{{name}}}, and the request has no fleet with {name}s",
                field.name
            ),
            format!("Give fleet.{name}s, or the settings that have it. Or write the value itself."),
        )
    })
}

/// Such as `acount`, `AccountId` or `aws_region`.
fn resembles_one(word: &str) -> bool {
    let plain = word.to_lowercase().replace(['_', '-', '.'], "");
    let plain = ["aws", "terraform"]
        .iter()
        .fold(plain.as_str(), |rest, prefix| {
            rest.trim_start_matches(prefix)
        });
    let plain = ["id", "name"]
        .iter()
        .fold(plain, |rest, suffix| rest.trim_end_matches(suffix));
    NAMES.iter().any(|name| text::is_typo_of(plain, name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::request::RawRequest;

    fn filled_in(mut fields: Value, place: &str) -> Result<Value> {
        fields["command"] = "plan".into();
        let mut request = RawRequest::parse(&fields.to_string())?;
        fill(
            &mut request.options,
            Place::split(place).map(|(_, place)| place).as_ref(),
        )?;
        Ok(RawRequest {
            command: None,
            ..request
        }
        .to_json()
        .into())
    }

    #[test]
    fn each_field_is_filled_in_at_any_depth_and_other_braces_stay() {
        let given = json!({
            "vars": {"a": [{"{region}": "x-{account}"}], "b": "/{proxy}/${aws:username}", "c": "{n = {account}}"},
            "backend_config": {"key": "{account}/{region}.tfstate"}, "var_files": ["{workspace}.tfvars"], "workspace": "w-{region}",
        });
        let expected = json!({
            "vars": {"a": [{"r": "x-1"}], "b": "/{proxy}/${aws:username}", "c": "{n = 1}"},
            "backend_config": {"key": "1/r.tfstate"}, "var_files": ["w.tfvars"], "workspace": "w-r",
        });
        assert_eq!(filled_in(given, "a@1/r/w").unwrap(), expected);
    }

    #[test]
    fn what_is_nearly_a_placeholder_is_refused() {
        let slips = [
            "{acount}",
            "{Account}",
            "{account_id}",
            "{aws_region}",
            "{ region }",
            "${region}",
            "{{region}}",
            "{regoin}",
        ];
        for slip in slips {
            for fields in [
                json!({"vars": {"a": slip}}),
                json!({"backend_config": {"key": slip}}),
                json!({"workspace": slip}),
            ] {
                assert!(
                    filled_in(fields, "a@1/r")
                        .unwrap_err()
                        .cause
                        .contains("no placeholder"),
                    "{slip}"
                );
            }
        }
        assert!(filled_in(json!({"var_files": "{env}.tfvars"}), "a@1/r").is_err());
        assert!(filled_in(json!({"workspace": "{region"}), "a@1/r").is_err());
        assert!(
            filled_in(json!({"vars": {"a": "{workspace}"}}), "a@1/r")
                .unwrap_err()
                .fix
                .contains("fleet.workspaces")
        );
    }

    #[test]
    fn without_a_fleet_no_state_is_named_by_a_placeholder() {
        assert!(filled_in(json!({"backend_config": {"key": "{account}"}}), "a").is_err());
        let own_braces = json!({"vars": {"a": "{region}"}, "backend_config": {"key": "{env}"}});
        assert_eq!(filled_in(own_braces.clone(), "a").unwrap(), own_braces);
    }
}
