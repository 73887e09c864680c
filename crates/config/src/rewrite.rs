//! Replacing references in a file, and leaving the rest as it is.

use std::{ops::Range, path::Path};

use serde_json::Value;

use crate::{
    syntax::{Body, is_json},
    uses::Uses,
};

/// Given the names that a reference starts with, this returns how many of them to replace, and with what.
pub type Replacement<'a> = &'a dyn Fn(&[&str]) -> Option<(usize, String)>;

/// Returns `None` if the file does not parse, or has no reference to replace.
pub fn replace_references(
    path: &Path,
    content: &str,
    replacement: Replacement<'_>,
) -> Option<String> {
    let body = Body::parse(path, content)?;
    let mut edits = Vec::new();
    if is_json(path) {
        for attribute in body.all_attributes() {
            let Some(old) = attribute.expr.value() else {
                continue;
            };
            let new = in_json(&old, replacement);
            if new != old {
                edits.push((attribute.span.clone(), new.to_string()));
            }
        }
    } else {
        edits = edits_for(&body.uses(), replacement);
    }
    (!edits.is_empty()).then(|| edited(content, edits))
}

fn in_json(value: &Value, replacement: Replacement<'_>) -> Value {
    let in_template = |text: &str| edited(text, edits_for(&Uses::of_template(text), replacement));
    match value {
        Value::String(text) => in_template(text).into(),
        Value::Array(items) => items
            .iter()
            .map(|item| in_json(item, replacement))
            .collect(),
        Value::Object(members) => members
            .iter()
            .map(|(key, item)| (in_template(key), in_json(item, replacement)))
            .collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) => value.clone(),
    }
}

fn edits_for(uses: &Uses, replacement: Replacement<'_>) -> Vec<(Range<usize>, String)> {
    let mut edits = Vec::new();
    for reference in &uses.references {
        if let Some((count, text)) = replacement(&reference.names()) {
            edits.push((reference.span_of(count), text));
        }
    }
    edits
}

fn edited(text: &str, mut edits: Vec<(Range<usize>, String)>) -> String {
    let mut text = text.to_owned();
    edits.sort_by_key(|(span, _)| span.start);
    for (span, new) in edits.into_iter().rev() {
        text.replace_range(span, &new);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_is_replaced_wherever_it_is_code_and_nowhere_else() {
        let replacement = |names: &[&str]| {
            names
                .starts_with(&["data", "a", "b"])
                .then(|| (3, "local.new".to_owned()))
        };
        // R is a reference, and T is the same as text.
        for (file, code) in [
            (
                "a.tf",
                "# é T\nx = [R.c, R[R.d].e, f( R ), \"T ${R.c} $${T}\", var.T, data.a.bc]",
            ),
            (
                "a.tf",
                "b {\n x = <<-EOF\n  é T\n    ${R.c} %{ for it in R }${it}%{ endfor }\n  EOF\n}",
            ),
            (
                "a.tf",
                "x = { (R.c) = 1180591620717411303425, a = 1, a = R }\r\ny = !R.c ? R[*].d : -R.e\r\n",
            ),
            (
                "a.tf.json",
                r#"{"locals": {"x": ["T \"${R[\"c\"]}",{"${R}":1}], "y": "T"}}"#,
            ),
        ] {
            let with = |reference| code.replace('R', reference).replace('T', "data.a.b");
            assert_eq!(
                replace_references(Path::new(file), &with("data.a.b"), &replacement),
                Some(with("local.new"))
            );
        }
        let spread = replace_references(
            Path::new("a.tf"),
            "x = (data\n .a /* why */ . b.c)",
            &replacement,
        );
        assert_eq!(spread.unwrap(), "x = (local.new.c)");
    }
}
