//! Known secrets, and text from which they have been removed.

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
    sync::Arc,
};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use parking_lot::Mutex;
use percent_encoding::utf8_percent_encode;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    error::Error,
    outcome::{Answer, Outcome, one_line},
    text::{URL_UNRESERVED, shorten},
};

pub const MASK: &str = "(sensitive)";
/// Anything shorter occurs by chance, and masking it would give it away.
const SHORTEST: usize = 4;
/// Long secrets are searched for in pieces, which bounds the automaton's depth.
const PIECE: usize = 256;
const LONGEST_CAUSE: usize = 100_000;

/// Text that has passed a [`Redactor`].
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Clean(String);

impl Clean {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A run id, a digest or a unit's path. Programs compare these, and none is made from a value.
    pub fn identifier(name: &str) -> Self {
        Self(name.to_owned())
    }

    /// Text from a summary, which was redacted before it was stored.
    pub fn published(text: &str) -> Self {
        Self(text.to_owned()).printable()
    }

    /// Cutting comes after masking, or half of a secret would be left.
    pub fn shortened(self, limit: usize) -> Self {
        if self.0.len() <= limit { self } else { Self(shorten(&self.0, limit)) }
    }

    /// Spells out the characters that could steer a terminal or reorder what a reviewer reads.
    pub fn printable(self) -> Self {
        let steers = |letter: char| {
            (letter.is_control() && !"\n\t".contains(letter))
                || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        };
        if !self.0.contains(steers) {
            return self;
        }
        Self(
            self.0
                .chars()
                .map(|letter| if steers(letter) { letter.escape_default().to_string() } else { letter.into() })
                .collect(),
        )
    }
}

impl From<&'static str> for Clean {
    fn from(literal: &'static str) -> Self {
        Self(literal.to_owned())
    }
}

impl fmt::Display for Clean {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A value with no known secret in it. Whatever sends or stores a message takes only these, and only
/// [`Secrets::redact`] and reading a stored document make one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Redacted<T>(T);

impl<T> std::ops::Deref for Redacted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

pub trait Redact {
    fn redacted(self, redactor: &Redactor) -> Self;
}

impl Redact for String {
    fn redacted(self, redactor: &Redactor) -> Self {
        redactor.text(&self).0
    }
}

impl Redact for Error {
    fn redacted(self, redactor: &Redactor) -> Self {
        let Self { code, cause, fix } = self;
        Self { code, cause: redactor.text(&cause).shortened(LONGEST_CAUSE).0, fix: fix.redacted(redactor) }
    }
}

/// Its other texts are identifiers.
impl Redact for Outcome {
    fn redacted(self, redactor: &Redactor) -> Self {
        Self { summary: one_line(redactor.text(&self.summary).as_str()), ..self }
    }
}

impl Redact for Answer {
    fn redacted(self, redactor: &Redactor) -> Self {
        let details = self.details.into_iter().map(|line| line.redacted(redactor)).collect();
        Self { outcome: self.outcome.redacted(redactor), details }
    }
}

/// The secrets that one job has come to know.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    values: HashSet<String>,
    redactor: Option<Arc<Redactor>>,
}

impl Secrets {
    pub fn learn(&self, secret: &str) {
        let mut known = self.0.lock();
        if secret.is_empty() || !known.values.insert(secret.to_owned()) {
            return;
        }
        known.redactor = None;
        drop(known);
        // Terraform prints a string that holds JSON one leaf at a time.
        if let Ok(document @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(secret) {
            self.learn_json(&document);
        }
    }

    pub fn learn_json(&self, value: &Value) {
        match value {
            Value::String(text) => self.learn(text),
            Value::Number(number) if number.as_str().len() >= SHORTEST => self.learn(number.as_str()),
            Value::Array(items) => items.iter().for_each(|item| self.learn_json(item)),
            Value::Object(map) => map.values().for_each(|item| self.learn_json(item)),
            _ => {}
        }
    }

    pub fn redactor(&self) -> Arc<Redactor> {
        let known = &mut *self.0.lock();
        known.redactor.get_or_insert_with(|| Arc::new(Redactor::new(&known.values))).clone()
    }

    pub fn mask(&self, text: &str) -> String {
        self.redactor().text(text).0
    }

    pub fn redact<T: Redact>(&self, value: T) -> Redacted<T> {
        Redacted(value.redacted(&self.redactor()))
    }

    pub fn redact_result<T: Redact>(&self, result: Result<T, Error>) -> Result<Redacted<T>, Redacted<Error>> {
        result.map(|value| self.redact(value)).map_err(|error| self.redact(error))
    }

    /// Learns what an earlier invocation has masked.
    pub fn restore(&self, masked: &Masked) {
        masked.parts.iter().chain(&masked.short_values).for_each(|part| self.learn(part));
    }
}

pub struct Redactor {
    forms: AhoCorasick,
    short: HashSet<String>,
    masked: Option<Mutex<Masked>>,
}

/// What a redactor has masked. That is enough to mask the same texts again in the same way, and it
/// holds no secret that is not in those texts already.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Masked {
    parts: BTreeSet<String>,
    short_values: BTreeSet<String>,
}

impl From<&Masked> for Redactor {
    fn from(masked: &Masked) -> Self {
        let parts = masked.parts.iter().map(String::as_str).filter(|part| part.chars().count() >= SHORTEST);
        Self::searching(parts, masked.short_values.iter())
    }
}

impl Redactor {
    fn new(secrets: &HashSet<String>) -> Self {
        let (long, short): (Vec<_>, Vec<_>) = secrets.iter().partition(|secret| secret.chars().count() >= SHORTEST);
        let forms: HashSet<String> = long.into_iter().flat_map(|secret| forms(secret)).collect();
        Self::searching(forms.iter().flat_map(|form| pieces(form)), short.into_iter())
    }

    fn searching<'a>(parts: impl Iterator<Item = &'a str>, short: impl Iterator<Item = &'a String>) -> Self {
        let forms = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .dense_depth(1)
            .build(parts)
            .expect("the secrets of one job fit an automaton");
        Self { forms, short: short.cloned().collect(), masked: None }
    }

    /// What `work` returns, and what it had masked.
    pub fn recording<T>(&self, work: impl FnOnce(&Self) -> T) -> (T, Masked) {
        let recorder = Self { forms: self.forms.clone(), short: self.short.clone(), masked: Some(Mutex::default()) };
        (work(&recorder), recorder.masked.unwrap_or_default().into_inner())
    }

    pub fn text(&self, text: &str) -> Clean {
        // Overlapping matches are merged, so that one secret cannot shield the rest of another.
        let mut spans: Vec<(usize, usize)> = Vec::new();
        for found in self.forms.find_overlapping_iter(text) {
            if let Some(masked) = &self.masked {
                masked.lock().parts.insert(text[found.range()].to_owned());
            }
            let mut start = found.start();
            while let Some((earlier, _)) = spans.pop_if(|(_, end)| *end >= start) {
                start = start.min(earlier);
            }
            spans.push((start, found.end()));
        }
        let (mut clean, mut done) = (String::with_capacity(text.len()), 0);
        for (start, end) in spans {
            clean.extend([&text[done..start], MASK]);
            done = end;
        }
        clean.push_str(&text[done..]);
        Clean(clean)
    }

    /// A whole value, which is masked even when it is a very short secret.
    pub fn value(&self, value: &str) -> Clean {
        if !self.short.contains(value) {
            return self.text(value);
        }
        if let Some(masked) = &self.masked {
            masked.lock().short_values.insert(value.to_owned());
        }
        MASK.into()
    }

    /// Only the keys of an address come from values. The rest is source code, and stays readable.
    pub fn address(&self, address: &str) -> Clean {
        let (code, keys) = address.split_at(address.find('[').unwrap_or(address.len()));
        Clean(format!("{code}{}", self.text(keys)))
    }

    pub fn json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => Value::String(self.value(text).0),
            Value::Number(number) if self.text(number.as_str()).0 != number.as_str() => MASK.into(),
            Value::Array(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Object(map) => map.iter().map(|(key, item)| (self.text(key).0, self.json(item))).collect(),
            other => other.clone(),
        }
    }
}

/// The spellings in which Terraform and providers print a value.
fn forms(secret: &str) -> Vec<String> {
    // Errors are wrapped and multi-line strings are indented, so lines and long words count alone.
    let lines = secret.lines().map(str::trim).filter(|line| line.chars().any(char::is_alphanumeric));
    let words = secret.split_whitespace().filter(|word| word.len() >= 16);
    let mut forms: Vec<String> = lines.chain(words).chain([secret]).map(str::to_owned).collect();

    let json = escaped(secret);
    let go_json = json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    forms.extend([escaped(&json), escaped(&go_json), json.replace("${", "$${").replace("%{", "%%{"), json, go_json]);

    let url = utf8_percent_encode(secret, URL_UNRESERVED).to_string();
    forms.extend([url.replace("%20", "+"), url, STANDARD.encode(secret)]);

    // Inside a longer base64 text the secret may start at any of three offsets. The characters at
    // either end also depend on its neighbours, so they are left off.
    for offset in 0..3 {
        let padded = [&[0; 2][..offset], secret.as_bytes()].concat();
        let encoded = STANDARD_NO_PAD.encode(&padded);
        forms.push(encoded[(offset * 4).div_ceil(3)..padded.len() * 4 / 3].to_owned());
    }
    forms.retain(|form| form.chars().count() >= SHORTEST);
    forms
}

fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn pieces(form: &str) -> impl Iterator<Item = &str> {
    (0..form.len()).step_by(PIECE).map(|offset| {
        let start = offset.min(form.len().saturating_sub(PIECE));
        &form[form.floor_char_boundary(start)..form.ceil_char_boundary(start + PIECE)]
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn knowing(values: &[&str]) -> Secrets {
        let secrets = Secrets::default();
        values.iter().for_each(|value| secrets.learn(value));
        secrets
    }

    #[test]
    fn overlapping_secrets_leave_nothing_of_either() {
        assert_eq!(knowing(&["abcdef", "defghi", "cdef"]).mask("<abcdefghi>"), "<(sensitive)>");
    }

    #[test]
    fn a_very_short_secret_is_masked_only_as_a_whole_value() {
        let redactor = knowing(&["ab"]).redactor();
        assert_eq!(redactor.value("ab").as_str(), MASK);
        assert_eq!(redactor.value("table").as_str(), "table");
    }

    #[test]
    fn indented_lines_and_json_leaves_are_masked() {
        let secrets = knowing(&["first line\nsecond line", r#"{"password":"tiger-lily"}"#]);
        assert_eq!(secrets.mask("  + first line\n  + second line"), "  + (sensitive)\n  + (sensitive)");
        assert_eq!(secrets.mask(r#"password = "tiger-lily""#), r#"password = "(sensitive)""#);
    }

    #[test]
    fn every_text_of_a_failure_and_of_an_answer_is_masked() {
        let secrets = knowing(&["hunter22"]);
        let error = secrets.redact(crate::error::Code::InitFailed.error("at hunter22", "try hunter22"));
        assert_eq!(error.message(), "at (sensitive)\nNext: try (sensitive)");
        let outcome = Outcome::bare(crate::outcome::Status::Applied, "hunter22");
        let answer = secrets.redact(Answer { outcome, details: vec!["hunter22".into()] });
        assert_eq!([&answer.outcome.summary, &answer.details[0]], [MASK; 2]);
    }

    #[test]
    fn a_long_secret_is_masked_whole() {
        let secret: String = (0..999).map(|n| format!("é{n}")).collect();
        assert_eq!(knowing(&[&secret]).mask(&format!("<{secret}>")), "<(sensitive)>");
    }

    proptest! {
        #[test]
        fn what_was_masked_is_enough_to_mask_the_same_again(
            secrets in prop::collection::vec("[ab1é]{1,6}", 0..6), texts in prop::collection::vec("[ab1é]{0,14}", 0..6),
        ) {
            let mask_all = |redactor: &Redactor| texts.iter().map(|text| redactor.value(text)).collect::<Vec<_>>();
            let known = knowing(&secrets.iter().map(String::as_str).collect::<Vec<_>>());
            let (first, masked) = known.redactor().recording(mask_all);
            prop_assert_eq!(first, mask_all(&Redactor::from(&masked)));
            let mut recorded = masked.parts.iter().chain(&masked.short_values);
            prop_assert!(recorded.all(|part| texts.iter().any(|text| text.contains(part))));
        }

        #[test]
        fn no_form_of_a_secret_survives(
            secret in "[A-Z]{4}[ -~é語\n]{0,30}[A-Z]{4}", before in "\\PC{0,9}", after in "\\PC{0,9}",
        ) {
            let secrets = knowing(&[&secret]);
            let whole = format!("{before}{secret}{after}");
            prop_assert!(!secrets.mask(&whole).contains(&secret));
            prop_assert!(!secrets.mask(&escaped(&whole)).contains(&escaped(&secret)));
            prop_assert_eq!(secrets.mask(&STANDARD.encode(&secret)), MASK);
            let left = secrets.mask(&STANDARD.encode(&whole)).replace(MASK, "");
            prop_assert!(left.len() <= (before.len() + after.len()) * 4 / 3 + 6, "{left}");
        }
    }
}
