//! Errors that Terraform or Terragrunt has printed as text, where they have no JSON.

use std::sync::LazyLock;

use regex::Regex;

/// Terraform wraps at this column when it has no terminal.
const WIDTH: usize = 78;

/// Drops each quoted line of source and each value, and joins wrapped lines, so that a secret is whole again.
pub fn without_snippets(printed: &str) -> String {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(│ )?\s*(\d+:( |$)|├─|│|with \S+ (as|set to) |\S+ (as|set to) .*[,.]$)")
            .expect("a valid pattern")
    });
    static PLACE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(│ )?\s+on (.+) line \d+").expect("a valid pattern"));
    let (mut kept, mut is_in_snippet, mut is_about_values, mut last) =
        (String::new(), false, false, "");
    for line in printed.lines() {
        if is_in_snippet && QUOTED.is_match(line) {
            continue;
        }
        let file = PLACE
            .captures(line)
            .map(|place| place[2].trim_end_matches(".json").to_owned());
        is_in_snippet = file.is_some() || (is_in_snippet && line.is_empty());
        // An error about a variable file may quote a word of it.
        let is_code = |file: String| {
            [".tf", ".tofu", ".hcl"]
                .iter()
                .any(|ending| file.ends_with(ending))
        };
        is_about_values = file.map_or(is_about_values && !line.starts_with("Error: "), |file| {
            !is_code(file)
        });
        let line = line
            .split_once('"')
            .filter(|_| is_about_values)
            .map_or(line, |(before, _)| before);
        let (width, word) = (
            last.chars().count(),
            line.split(' ').next().unwrap_or_default().chars().count(),
        );
        let was_wrapped = word > 0
            && !last.starts_with(' ')
            && width > 0
            && width < WIDTH
            && width + 1 + word >= WIDTH;
        kept.extend([if was_wrapped { " " } else { "\n" }, line]);
        last = line;
    }
    kept.trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn source_and_values_go_and_a_wrapped_secret_is_whole_again() {
        let start = "word ".repeat(14);
        let printed = format!(
            "Error: Bad\n\n  on prod.json line 2:\n   2: \"k\": secret\n    ├────\n    │ var.a is \"secret\"\n\nwith local.b as \"secret\".\n\n{start}two\nsecret words.\nShort\nlines"
        );
        let expected = format!(
            "Error: Bad\n\n  on prod.json line 2:\n\n\n{start}two secret words.\nShort\nlines"
        );
        assert_eq!(without_snippets(&printed), expected);
    }
}
