//! One resource's attributes, before and after.

use similar::{ChangeTag, TextDiff};

use crate::{
    change::{
        pairing::by_content,
        value::{Val, is_under, path_below},
    },
    redact::{Clean, MASK, Redactor},
};

const LONGEST_VALUE: usize = 2000;
const MOST_LINES: usize = 500;
const MOST_ROWS: usize = 1000;

#[derive(Default)]
pub struct Diff {
    pub changed: Vec<Row>,
    pub unchanged: Vec<Row>,
    /// Rows past the limit.
    pub left_out: usize,
}

pub struct Row {
    pub sign: &'static str,
    pub path: Clean,
    pub before: Option<Clean>,
    pub after: Option<Clean>,
    /// In place of `before` and `after`, for text of several lines.
    pub lines: Vec<(&'static str, Clean)>,
    pub forces_replace: bool,
    pub is_unknown: bool,
}

impl Diff {
    pub fn new(
        name: &str,
        before: &Val,
        after: &Val,
        replace_paths: &[String],
        redactor: &Redactor,
    ) -> Self {
        let mut diff = Self::default();
        Val::walk_with(by_content, before, after, &mut |path, old, new| {
            if old.is_empty() && new.is_empty() && (name.is_empty() || !path.is_empty()) {
                return;
            }
            // The AWS provider copies `tags` into `tags_all`.
            let tag = path.strip_prefix("tags_all.").filter(|_| name.is_empty());
            if tag.is_some_and(|key| {
                [before, after].map(|side| side.get("tags").get(key)) == [old, new]
            }) {
                return;
            }
            let same = old == new && !old.is_empty();
            let rows = if same {
                &mut diff.unchanged
            } else {
                &mut diff.changed
            };
            if rows.len() >= MOST_ROWS {
                diff.left_out += 1;
                return;
            }
            let lines = if same {
                Vec::new()
            } else {
                by_line(old, new, redactor)
            };
            let side = |value: &Val| {
                (lines.is_empty() && *value != Val::Null)
                    .then(|| show(value, redactor).printable().shortened(LONGEST_VALUE))
            };
            rows.push(Row {
                sign: match (old, new) {
                    _ if same => " ",
                    (Val::Null, _) => "+",
                    (_, Val::Null) => "-",
                    _ => "~",
                },
                path: redactor
                    .text(&path_below(name, path))
                    .printable()
                    .shortened(300),
                before: if same { None } else { side(old) },
                after: side(new),
                forces_replace: !same
                    && replace_paths
                        .iter()
                        .any(|forcing| is_under(path, forcing) || is_under(forcing, path)),
                is_unknown: *new.unmarked() == Val::Unknown,
                lines,
            });
        });
        // What the reviewer decides on comes first, and what the provider will compute last.
        diff.changed
            .sort_by_key(|row| (!row.forces_replace, row.is_unknown));
        diff
    }
}

fn show(value: &Val, redactor: &Redactor) -> Clean {
    match value {
        Val::Unknown => "(known after apply)".into(),
        _ if value.has_sensitive() => MASK.into(),
        Val::Literal(text) => redactor.text(text),
        _ => redactor.text(
            &redactor
                .json(&value.to_json(&"(known after apply)".into()))
                .to_string()
                .replace(&format!("\"{MASK}\""), MASK),
        ),
    }
}

/// Compares the masked texts, so that a diff cannot take a secret apart.
fn by_line(old: &Val, new: &Val, redactor: &Redactor) -> Vec<(&'static str, Clean)> {
    let (Some(old), Some(new)) = (laid_out(old, redactor), laid_out(new, redactor)) else {
        return Vec::new();
    };
    if old == new || !(old.trim_end().contains('\n') || new.trim_end().contains('\n')) {
        return Vec::new();
    }
    let diff = TextDiff::from_lines(&old, &new);
    let mut lines = Vec::new();
    for group in diff.grouped_ops(3) {
        if group
            .first()
            .is_some_and(|first| first.old_range().start > 0)
        {
            lines.push((" ", "…".into()));
        }
        for change in group
            .iter()
            .flat_map(|operation| diff.iter_changes(operation))
        {
            if lines.len() >= MOST_LINES {
                lines.push((" ", "[…more lines cut; plan.txt has them…]".into()));
                return lines;
            }
            let sign = match change.tag() {
                ChangeTag::Delete => "-",
                ChangeTag::Insert => "+",
                ChangeTag::Equal => " ",
            };
            lines.push((
                sign,
                redactor
                    .text(change.value().trim_end_matches('\n'))
                    .printable()
                    .shortened(LONGEST_VALUE),
            ));
        }
    }
    lines
}

/// Text as it is best compared: JSON with a line for each field.
fn laid_out(value: &Val, redactor: &Redactor) -> Option<String> {
    let text = match value {
        Val::Null => return Some(String::new()),
        Val::Text(text) => redactor.value(text),
        _ => return None,
    };
    let document = text
        .as_str()
        .starts_with(['{', '['])
        .then(|| serde_json::from_str(text.as_str()).ok())
        .flatten();
    Some(document.map_or_else(
        || text.to_string(),
        |document| format!("{:#}\n", redactor.json(&document)),
    ))
}
