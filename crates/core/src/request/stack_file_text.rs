//! What happens to the text of `tfrelay.toml` before TOML reads it. Line numbers stay as they are.

use std::sync::LazyLock;

use regex::Regex;

const STACK: &str = "{stack}";
/// It stands for the `units` that holds a list.
pub(super) const LIST_OF_UNITS: &str = "_units";

/// `${stack}` and its like belong to other programs.
fn places_of_stack(text: &str) -> impl DoubleEndedIterator<Item = usize> {
    let all = Vec::from_iter(text.match_indices(STACK).map(|(at, _)| at));
    all.into_iter()
        .filter(|at| !text[..*at].ends_with(['$', '#', '{']))
}

pub(super) fn names_stack(text: &str) -> bool {
    places_of_stack(text).next().is_some()
}

/// A stack's name has no character that TOML would need to have escaped.
pub(super) fn with_stack(text: &str, name: &str) -> String {
    let mut filled = text.to_owned();
    for at in places_of_stack(text).rev() {
        filled.replace_range(at..at + STACK.len(), name);
    }
    filled
}

/// TOML allows a key only once, and a table may have both a list of `units` and tables for some of them.
pub(super) fn with_lists_of_units_apart(text: &str) -> String {
    static OF_STACK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^\[\s*stacks\s*\.\s*([\w-]+|"[^"]*"|'[^']*')\s*\]"#).expect("it is valid")
    });
    static LIST: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^units\s*=\s*["'\[]"#).expect("it is valid"));
    static HEADER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\[\s*[\w-]").expect("it is valid"));

    let mut takes_list = true;
    let mut apart = String::new();
    for line in text.split_inclusive('\n') {
        let code = line.trim_start();
        if HEADER.is_match(code) {
            takes_list = OF_STACK.is_match(code);
        }
        if takes_list && LIST.is_match(code) {
            apart += &line.replacen("units", LIST_OF_UNITS, 1);
        } else {
            apart += line;
        }
    }
    apart
}
