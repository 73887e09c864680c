//! The words of a text. They say what code may hold, without parsing it.

use std::{collections::HashSet, sync::LazyLock};

use regex::Regex;

const LONGEST: usize = 200;

#[derive(Default)]
pub struct Words(HashSet<String>);

impl Words {
    pub fn of(text: &str) -> Self {
        // A string may spell a letter as an escape.
        static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\\(?:u|U0000)([[:xdigit:]]{4})").expect("a valid pattern")
        });
        let letter = |found: &regex::Captures<'_>| {
            String::from_iter(
                u32::from_str_radix(&found[1], 16)
                    .ok()
                    .and_then(char::from_u32),
            )
        };
        let text = ESCAPE.replace_all(text, letter);
        let words: HashSet<_> = text
            .split(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter))
            .collect();
        Self(
            words
                .into_iter()
                .filter(|word| word.len() < LONGEST)
                .map(str::to_owned)
                .collect(),
        )
    }

    pub fn contains(&self, word: &str) -> bool {
        self.0.contains(word)
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn add(&mut self, more: Self) {
        self.0.extend(more.0);
    }
}
