//! Known secrets, and text from which they have been removed.

mod encoded;
mod forms;
pub(crate) mod json;
mod pieces;
mod urls;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Range,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use pieces::{Hashes, Pieces, hash};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use crate::base::{
    error::Error,
    text::{self, shorten},
};

pub const MASK: &str = "(sensitive)";
/// Anything shorter occurs by chance, and masking it would give it away.
const SHORTEST: usize = 4;
const LONGEST_CAUSE: usize = 100_000;
/// How many layers of base64 are taken off.
const MOST_ENCODINGS: usize = 3;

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

    /// Text for or from a summary, which has been redacted.
    pub fn published(text: &str) -> Self {
        Self(text.to_owned()).printable()
    }

    /// Cutting comes after masking, or half of a secret would be left.
    pub fn shortened(self, limit: usize) -> Self {
        if self.0.len() <= limit {
            self
        } else {
            Self(shorten(&self.0, limit))
        }
    }

    pub fn printable(self) -> Self {
        match text::printable(&self.0) {
            Cow::Borrowed(_) => self,
            Cow::Owned(spelt_out) => Self(spelt_out),
        }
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

impl Redacted<String> {
    /// The lines must hold no secret, as those of public outputs do not.
    pub fn followed_by(self, public_lines: &[String]) -> Self {
        Self(
            public_lines
                .iter()
                .fold(self.0, |text, line| text + line + "\n"),
        )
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
        Self {
            code,
            cause: redactor.text(&cause).shortened(LONGEST_CAUSE).0,
            fix: fix.redacted(redactor),
        }
    }
}

/// Why a value counts as secret, weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Secrecy {
    /// A provider marks whatever might be secret. Such a value is masked for as long as it has that mark.
    Marked,
    /// It is a sensitive output of another state, and loses its mark on the way here.
    Upstream,
    Declared,
}

/// The secrets that one job has come to know.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<Arc<Known>>>);

#[derive(Clone, Default)]
struct Known {
    pieces: Pieces,
    /// By the hash of each secret as it was learnt.
    secrets: BTreeMap<u64, Secrecy>,
    /// Of the secrets that are too short to look for.
    short: Hashes,
    /// Of the secrets that somebody declared to be secret.
    declared: Hashes,
}

impl Known {
    fn learn(&mut self, secret: &str, secrecy: Secrecy) {
        let id = hash(secret.as_bytes());
        if secret.is_empty() || self.secrets.get(&id) >= Some(&secrecy) {
            return;
        }
        self.secrets.insert(id, secrecy);
        if secrecy == Secrecy::Declared {
            self.declared.insert(hash(secret.trim().as_bytes()));
        }
        if is_short(secret) {
            self.short.insert(id);
        } else {
            // Many spellings of a secret are the same text.
            let mut added = Hashes::default();
            forms::each(secret, |form| {
                if !is_short(form) && added.insert(hash(form.as_bytes())) {
                    self.pieces.add(form, secrecy);
                }
            });
        }
        // Terraform composes accents in every string, and prints one that holds JSON a leaf at a time.
        if !unicode_normalization::is_nfc(secret) {
            self.learn(&secret.nfc().collect::<String>(), secrecy);
        }
        if let Ok(document @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(secret) {
            self.learn_json(&document, secrecy);
        }
    }

    fn learn_json(&mut self, value: &Value, secrecy: Secrecy) {
        match value {
            Value::String(text) => self.learn(text, secrecy),
            Value::Number(number) if !is_short(number.as_str()) => {
                self.learn(number.as_str(), secrecy)
            }
            Value::Array(items) => items.iter().for_each(|item| self.learn_json(item, secrecy)),
            Value::Object(map) => map.values().for_each(|item| self.learn_json(item, secrecy)),
            _ => {}
        }
    }

    /// Visits the parts of `text` that give a secret away. `accept` says whether a part counts.
    fn find(
        &self,
        text: &str,
        encodings: usize,
        accept: &mut dyn FnMut(Range<usize>, Secrecy) -> bool,
    ) {
        self.pieces.find(text, &mut *accept);
        if encodings == 0 || self.pieces.is_empty() {
            return;
        }
        encoded::each(text, |run, decoded| {
            let mut strongest = None;
            self.find(decoded, encodings - 1, &mut |_, secrecy| {
                strongest = strongest.max(Some(secrecy));
                true
            });
            if let Some(secrecy) = strongest {
                accept(run, secrecy);
            }
        });
    }

    /// Whether this secret would be in many a text even if nobody had copied it there.
    fn is_common(&self, secret: &str) -> bool {
        const WORDS: &[&str] = &[
            "prod",
            "production",
            "stage",
            "staging",
            "test",
            "development",
            "default",
            "main",
            "true",
            "false",
        ];
        static WORD_OR_NUMBER: LazyLock<regex::Regex> = LazyLock::new(|| {
            regex::Regex::new(r"^([A-Za-z][a-z]{3,9}|[0-9]{4,5}|[0-9]{12})$")
                .expect("a valid pattern")
        });
        WORDS.contains(&secret)
            || (WORD_OR_NUMBER.is_match(secret)
                && !self.declared.contains(&hash(secret.as_bytes())))
    }
}

/// In order. Those that overlap are joined, so that one secret cannot shield the rest of another.
fn merged(mut spans: Vec<Range<usize>>) -> Vec<Range<usize>> {
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, last| {
        let overlaps = next.start <= last.end;
        if overlaps {
            last.end = last.end.max(next.end);
        }
        overlaps
    });
    spans
}

fn is_short(text: &str) -> bool {
    text.chars().nth(SHORTEST - 1).is_none()
}

fn is_region_or_zone(text: &str) -> bool {
    static SHAPE: LazyLock<regex::Regex> = LazyLock::new(|| {
        regex::Regex::new(
            r"^[a-z]{2}(-gov)?-((north|south)?(east|west)|north|south|central)-[0-9][a-z]?$",
        )
        .expect("a valid pattern")
    });
    SHAPE.is_match(text)
}

impl Secrets {
    /// A value that somebody declared to be secret: one of `secrets`, a credential or a sensitive variable.
    pub fn learn(&self, secret: &str) {
        Arc::make_mut(&mut self.0.lock()).learn(secret, Secrecy::Declared);
    }

    pub fn learn_json(&self, value: &Value) {
        Arc::make_mut(&mut self.0.lock()).learn_json(value, Secrecy::Declared);
    }

    /// A value that a plan or a state marks as sensitive. A provider marks whatever might be.
    pub fn learn_marked(&self, value: &Value) {
        Arc::make_mut(&mut self.0.lock()).learn_json(value, Secrecy::Marked);
    }

    /// A sensitive output that is handed to another state.
    pub fn learn_upstream(&self, value: &Value) {
        Arc::make_mut(&mut self.0.lock()).learn_json(value, Secrecy::Upstream);
    }

    pub fn redactor(&self) -> Redactor {
        Redactor {
            known: self.0.lock().clone(),
            masked: None,
        }
    }

    pub fn mask(&self, text: &str) -> String {
        self.redactor().text(text).0
    }

    pub fn redact<T: Redact>(&self, value: T) -> Redacted<T> {
        Redacted(value.redacted(&self.redactor()))
    }

    pub fn redact_result<T: Redact>(
        &self,
        result: Result<T, Error>,
    ) -> Result<Redacted<T>, Redacted<Error>> {
        result
            .map(|value| self.redact(value))
            .map_err(|error| self.redact(error))
    }

    /// Learns what an earlier invocation has masked.
    pub fn restore(&self, masked: &Masked) {
        let mut known = self.0.lock();
        let short_values = masked
            .short_values
            .iter()
            .map(|value| (value, Secrecy::Marked));
        for (part, secrecy) in masked.all_parts().chain(short_values) {
            Arc::make_mut(&mut known).learn(part, secrecy);
        }
    }
}

/// The secrets that were known at one moment.
pub struct Redactor {
    known: Arc<Known>,
    masked: Option<Mutex<Masked>>,
}

/// What a redactor has masked. That is enough to mask the same texts again in the same way, and it
/// holds no secret that is not in those texts already.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Masked {
    /// Those that were only marked.
    parts: BTreeSet<String>,
    #[serde(default)]
    lasting_parts: BTreeMap<String, Secrecy>,
    short_values: BTreeSet<String>,
}

impl Masked {
    fn add(&mut self, part: &str, secrecy: Secrecy) {
        match secrecy {
            Secrecy::Marked => _ = self.parts.insert(part.to_owned()),
            _ => _ = self.lasting_parts.insert(part.to_owned(), secrecy),
        }
    }

    fn all_parts(&self) -> impl Iterator<Item = (&String, Secrecy)> {
        let marked = self.parts.iter().map(|part| (part, Secrecy::Marked));
        marked.chain(
            self.lasting_parts
                .iter()
                .map(|(part, secrecy)| (part, *secrecy)),
        )
    }
}

impl From<&Masked> for Redactor {
    fn from(masked: &Masked) -> Self {
        let short = masked
            .short_values
            .iter()
            .map(|value| hash(value.as_bytes()))
            .collect();
        let mut known = Known {
            short,
            ..Known::default()
        };
        for (part, secrecy) in masked.all_parts().filter(|(part, _)| !is_short(part)) {
            known.pieces.add_piece(part, secrecy);
        }
        Self {
            known: known.into(),
            masked: None,
        }
    }
}

impl Redactor {
    /// What `work` returns, and what it had masked.
    pub fn recording<T>(&self, work: impl FnOnce(&Self) -> T) -> (T, Masked) {
        let recorder = Self {
            known: self.known.clone(),
            masked: Some(Mutex::default()),
        };
        (
            work(&recorder),
            recorder.masked.unwrap_or_default().into_inner(),
        )
    }

    /// What must be masked wherever a part of this document is shown.
    pub fn masks_for(&self, json: &str) -> Masked {
        self.recording(|redactor| json::each_text(json, &mut |text| drop(redactor.value(text))))
            .1
    }

    pub fn text(&self, text: &str) -> Clean {
        let mut spans: Vec<_> = urls::credentials(text)
            .into_iter()
            .map(|credential| credential.span)
            .collect();
        self.known
            .find(text, MOST_ENCODINGS, &mut |found, secrecy| {
                let Some(piece) = text.get(found.clone()) else {
                    return false;
                };
                if let Some(masked) = &self.masked {
                    masked.lock().add(piece, secrecy);
                }
                spans.push(found);
                true
            });
        let (mut clean, mut done) = (String::new(), 0);
        for span in merged(spans) {
            clean.extend([&text[done..span.start], MASK]);
            done = span.end;
        }
        clean.push_str(&text[done..]);
        Clean(clean)
    }

    /// Where `text` has secrets that stay secret when nothing marks them any more.
    pub(crate) fn lasting_secrets_in(&self, text: &str) -> Vec<Range<usize>> {
        let mut spans = Vec::new();
        self.known
            .find(text, MOST_ENCODINGS, &mut |found, secrecy| {
                let is_distinctive =
                    |part: &str| !is_region_or_zone(part) && !self.known.is_common(part);
                let is_lasting = secrecy > Secrecy::Marked
                    && text.get(found.clone()).is_some_and(is_distinctive);
                if is_lasting {
                    spans.push(found);
                }
                is_lasting
            });
        merged(spans)
    }

    fn is_short_secret(&self, value: &str) -> bool {
        is_short(value) && self.known.short.contains(&hash(value.as_bytes()))
    }

    /// A whole value, which is masked even when it is a very short secret.
    pub fn value(&self, value: &str) -> Clean {
        if !self.is_short_secret(value) {
            return self.text(value);
        }
        if let Some(masked) = &self.masked {
            masked.lock().short_values.insert(value.to_owned());
        }
        MASK.into()
    }

    /// Whether data would give a secret away. A region does not, nor does a common word inside a longer text.
    pub fn finds_secret_in(&self, value: &Value) -> bool {
        let in_text = |text: &str| {
            let mut is_found = urls::credentials(text)
                .iter()
                .any(|credential| credential.is_certain);
            self.known.find(text, MOST_ENCODINGS, &mut |found, _| {
                let is_public = |part: &str| {
                    is_region_or_zone(part) || (part != text && self.known.is_common(part))
                };
                is_found |= !text.get(found).is_some_and(is_public);
                is_found
            });
            is_found
        };
        match value {
            Value::String(text) => self.is_short_secret(text) || in_text(text),
            Value::Number(number) => in_text(number.as_str()),
            Value::Array(items) => items.iter().any(|item| self.finds_secret_in(item)),
            Value::Object(map) => map
                .iter()
                .any(|(key, item)| in_text(key) || self.finds_secret_in(item)),
            Value::Null | Value::Bool(_) => false,
        }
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
            Value::Object(map) => map
                .iter()
                .map(|(key, item)| (self.text(key).0, self.json(item)))
                .collect(),
            other => other.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use proptest::prelude::*;
    use serde_json::json;

    use super::{forms::json_escaped as escaped, *};
    use crate::{
        report::answer::Answer,
        run::outcome::{Outcome, Status},
    };

    fn knowing(values: &[&str]) -> Secrets {
        let secrets = Secrets::default();
        values.iter().for_each(|value| secrets.learn(value));
        secrets
    }

    #[test]
    fn overlapping_secrets_leave_nothing_of_either() {
        assert_eq!(
            knowing(&["abcdef", "defghi", "cdef"]).mask("<abcdefghi>"),
            "<(sensitive)>"
        );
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
        assert_eq!(
            secrets.mask("  + first line\n  + second line"),
            "  + (sensitive)\n  + (sensitive)"
        );
        assert_eq!(
            secrets.mask(r#"password = "tiger-lily""#),
            r#"password = "(sensitive)""#
        );
    }

    #[test]
    fn every_text_of_a_failure_and_of_an_answer_is_masked() {
        let secrets = knowing(&["hunter22"]);
        let error = secrets
            .redact(crate::base::error::Code::InitFailed.error("at hunter22", "try hunter22"));
        assert_eq!(error.message(), "at (sensitive)\nNext: try (sensitive)");
        let outcome = Outcome::bare(Status::Applied, "hunter22");
        let answer = secrets.redact(Answer {
            details: vec!["hunter22".into()],
            ..outcome.into()
        });
        assert_eq!([&answer.outcome.summary, &answer.details[0]], [MASK; 2]);
    }

    #[test]
    fn each_escape_and_encoding_is_masked() {
        let secrets = knowing(&["cafe\u{301}<\u{7}\"🔑>???"]);
        for form in [
            "café<\u{7}\"🔑>???",
            r#"café<\a\"🔑>???"#,
            r#"caf\u00e9<\a\"\U0001f511>???"#,
            r#"caf\u00e9<\u0007\"\ud83d\udd11>???"#,
            r#"café\u003c\u0007\"🔑\u003e???"#,
            "café&lt;\u{7}&#34;🔑&gt;???",
            "caf%C3%A9%3C%07%22%F0%9F%94%91%3E%3F%3F%3F",
            "636166c3a93c0722f09f94913e3f3f3f",
            "Y2Fmw6k8ByLwn5SRPj8_Pw==",
        ] {
            assert_eq!(secrets.mask(form), MASK, "{form}");
        }
    }

    #[test]
    fn a_common_word_costs_only_the_data_that_is_that_word() {
        let secrets = knowing(&["swordfish", "prod"]);
        secrets.learn_marked(&json!([
            "us-east-1",
            "orders",
            "5432",
            "k9!xQ2",
            "swordfish",
            "on"
        ]));
        let finds = |value: Value| secrets.redactor().finds_secret_in(&value);
        for kept in [
            json!("arn:aws:sqs:us-east-1:1:orders-prod"),
            json!("us-east-1"),
            json!({"db:5432": "only"}),
        ] {
            assert!(!finds(kept.clone()), "{kept}");
        }
        for lost in [
            json!("orders"),
            json!([5432]),
            json!({"a-k9!xQ2": 1}),
            json!("me:swordfish@orders"),
            json!("on"),
        ] {
            assert!(finds(lost.clone()), "{lost}");
        }
    }

    #[test]
    fn a_long_secret_is_masked_whole() {
        let secret: String = (0..999).map(|n| format!("é{n}")).collect();
        assert_eq!(
            knowing(&[&secret]).mask(&format!("<{secret}>")),
            "<(sensitive)>"
        );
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

    proptest::proptest! {
        #[test]
        fn a_secret_is_found_under_any_nesting_of_encodings(
            secret in "[a-z]{8}\n[a-zA-Z<>&\"é ]{0,20}\n[0-9]{3}",
            wraps_in_json: bool,
            layers in proptest::collection::vec(0..4u8, 1..=3),
        ) {
            use base64::{Engine, engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD}};
            let encode = |text: String, layer: &u8| match layer {
                0 => STANDARD.encode(text),
                1 => URL_SAFE_NO_PAD.encode(text),
                2 => format!("Basic {}", STANDARD.encode(format!("user:{text}"))),
                _ => {
                    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                    std::io::Write::write_all(&mut zipped, text.as_bytes()).unwrap();
                    STANDARD.encode(zipped.finish().unwrap())
                }
            };
            let inner = if wraps_in_json { serde_json::json!({"key": secret}).to_string() } else { secret.clone() };
            let text = layers.iter().fold(inner, encode);

            let secrets = Secrets::default();
            secrets.learn("another-secret");
            assert_eq!(secrets.mask(&text), text);
            secrets.learn(&secret);
            assert_eq!(secrets.mask(&text).trim_start_matches("Basic "), MASK);
            assert!(secrets.redactor().finds_secret_in(&text.into()));
        }
    }
}
