//! Fitting, listing and matching text.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use wildmatch::WildMatchPattern;

pub const URL_UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// A file's bytes as text, however an editor saved them.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Cuts the middle out of `text` so that it fits `limit` bytes, and says so.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let note = |cut: usize| format!(" […{cut} bytes cut…] ");
    let Some(room) = limit.checked_sub(note(text.len()).len()) else {
        return text[..text.floor_char_boundary(limit)].to_owned();
    };
    let head = text.floor_char_boundary(room - room / 3);
    let tail = text.ceil_char_boundary(text.len() - room / 3);
    format!("{}{}{}", &text[..head], note(tail - head), &text[tail..])
}

/// Spells out the characters that could steer a terminal or reorder what a reviewer reads.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |letter: char| {
        (letter.is_control() && !"\n\t".contains(letter))
            || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(steers) {
        return text.into();
    }
    text.chars()
        .map(|letter| {
            if steers(letter) {
                letter.escape_default().to_string()
            } else {
                letter.into()
            }
        })
        .collect()
}

/// `a, b and 3 more`.
pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items
        .by_ref()
        .take(most)
        .map(|item| item.as_ref().to_owned())
        .collect();
    match items.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// As one word of a command that a person pastes into a shell.
pub fn quoted(word: &str) -> String {
    // It fails only for a NUL, which no command can hold.
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

/// `1 warning`, `2 warnings`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `None` if no name is near enough to be the one that was meant.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const NEAR: f64 = 0.8;
    let name = name.to_lowercase();
    let likeness = |other: &str| strsim::jaro_winkler(&name, &other.to_lowercase());
    known
        .into_iter()
        .filter(|other| likeness(other) >= NEAR)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Whether one slip of the hand, or letter case, is all that tells the two apart.
pub fn is_typo_of(name: &str, other: &str) -> bool {
    strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase()) <= 1
}

/// Whether `text` is `pattern` with anything in the place of each `wildcard`.
pub fn matches(pattern: &str, wildcard: &str, text: &str) -> bool {
    // No address or ARN holds either of these, so every other letter stands for itself.
    const ANY: char = '\u{10ffff}';
    const ONE: char = '\u{10fffe}';
    WildMatchPattern::<ANY, ONE>::new(&pattern.replace(wildcard, &ANY.to_string())).matches(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn shortened_text_fits_and_says_so(text in "\\PC{0,300}", limit in 40usize..400) {
            let short = shorten(&text, limit);
            prop_assert!(short.len() <= limit);
            prop_assert_eq!(short == text, text.len() <= limit);
            prop_assert!(short == text || short.contains("bytes cut"));
        }

        #[test]
        fn a_glob_agrees_with_its_regex(pattern in "[ab.?\\[*]{0,6}", text in "[ab.\\[]{0,6}") {
            let parts: Vec<_> = pattern.split('*').map(regex::escape).collect();
            let regex = regex::Regex::new(&format!("^{}$", parts.join(".*"))).unwrap();
            prop_assert_eq!(matches(&pattern, "*", &text), regex.is_match(&text));
        }
    }
}
