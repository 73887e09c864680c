//! The manual's tables of names have what their sources have, and no more.

use std::collections::BTreeSet;

use strum::VariantArray;
use tfrelay_core::request::{Command, RawRequest, SchemaOf, json_schema};

use super::*;
use crate::support::*;

/// The cells of each row, in the page's table of that number among those whose first column is called `header`.
fn table(page: &str, header: &str, number: usize) -> Vec<Vec<String>> {
    let text = Page::read(page).text;
    let rows = text
        .split(&format!("\n| {header} |"))
        .nth(number + 1)
        .unwrap()
        .lines()
        .skip(2);
    let cells = |row: &str| {
        row.split('|')
            .skip(1)
            .map(|cell| cell.trim().to_owned())
            .collect()
    };
    rows.take_while(|row| row.starts_with('|'))
        .map(cells)
        .collect()
}

fn names_in(cell: &str) -> Vec<String> {
    captures(r"`(\w+)`", cell)
}

fn found_in(file: &str, pattern: &str) -> Vec<String> {
    captures(pattern, &Page::read(file).text)
}

fn keys_of(object: &Value) -> Vec<String> {
    object.as_object().unwrap().keys().cloned().collect()
}

fn snake_case(name: String) -> String {
    regex::Regex::new("(.)([A-Z])")
        .unwrap()
        .replace_all(&name, "${1}_$2")
        .to_lowercase()
}

#[test]
fn the_tables_of_fields_settings_warnings_and_module_inputs_are_whole() {
    let settings = ["src/settings.rs", "src/forge/settings.rs"]
        .map(|file| found_in(file, "\"(TFRELAY_[A-Z_]+)\""));
    let warnings = found_in("crates/core/src/base/warning.rs", r"(?m)^    ([A-Z]\w+),$");
    let variables = |module: &str| {
        found_in(
            &format!("infra/{module}/variables.tf"),
            r#"variable "(\w+)""#,
        )
    };
    let environment = found_in(
        "infra/pipeline/inputs.tf",
        r#"(\w+) *= "(?:string|list|map|number|bool|actions)""#,
    );
    let pull_requests = found_in(
        "infra/pipeline/inputs.tf",
        r"(?s)pull_request_defaults = \{(.*?)\}",
    )
    .remove(0);
    for (source, page, header, number) in [
        (
            keys_of(&json_schema(SchemaOf::Request)["properties"]),
            "request",
            "Field",
            0,
        ),
        (settings.concat(), "settings", "Variable", 0),
        (
            warnings.into_iter().map(snake_case).collect(),
            "reports",
            "Code",
            0,
        ),
        (variables("runner"), "runner", "Input", 0),
        (variables("pipeline"), "pipeline", "Input", 0),
        (environment, "pipeline", "An environment's key", 0),
        (
            captures(r"(\w+) *=", &pull_requests),
            "pull-requests",
            "Key",
            0,
        ),
        (
            found_in(
                "crates/core/src/request/unit_settings.rs",
                r"pub (\w+): Option",
            ),
            "monorepos",
            "Key",
            0,
        ),
    ] {
        let rows = table(&format!("docs/{page}.md"), header, number);
        let documented: BTreeSet<_> = rows.iter().flat_map(|row| names_in(&row[0])).collect();
        assert!(documented.len() > 5);
        let source = BTreeSet::from_iter(source);
        assert_eq!(
            Vec::from_iter(documented.symmetric_difference(&source)),
            [""; 0],
            "{header} in {page}.md"
        );
    }
}

#[test]
fn each_field_is_listed_with_the_commands_that_take_it() {
    let rows = table("docs/request.md", "Field", 0);
    // Each field accepts one of these.
    let samples = [
        "1",
        "true",
        "s3://a/b",
        "arn:aws:iam::1:role/a",
        "1s",
        "all",
        "auto",
        "info",
        "tofu",
        "never",
        "within_preview",
        "warn",
        "continue",
        "https://a/b",
    ];
    let samples: Vec<Value> = samples
        .into_iter()
        .map(Value::from)
        .chain([json!({})])
        .collect();
    let fields = keys_of(&json_schema(SchemaOf::Request)["properties"]);
    for command in Command::VARIANTS
        .iter()
        .map(|command| command.as_str().to_owned())
    {
        assert!(names_in(&rows[0][2]).contains(&command), "{command}");
        let is_taken = |field: &&String| {
            let mut requests = samples
                .iter()
                .map(|value| json!({*field: value, "command": command}));
            requests.any(|request| RawRequest::parse(&request.to_string()).is_ok())
        };
        let taken: BTreeSet<_> = fields.iter().filter(is_taken).cloned().collect();

        let takes = |cell: &str| {
            let has = |name: &str| captures(r"(\w+)", cell).iter().any(|word| word == name);
            if has("all") {
                !has(&command)
            } else {
                has(&command) || command.starts_with("preview") && has("plan") && !has("only")
            }
        };
        let listed: BTreeSet<_> = rows
            .iter()
            .filter(|row| takes(&row[1]))
            .flat_map(|row| names_in(&row[0]))
            .collect();
        assert_eq!(
            Vec::from_iter(listed.symmetric_difference(&taken)),
            [""; 0],
            "{command}"
        );
    }
}
