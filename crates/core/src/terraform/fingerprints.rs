//! Finding a state's secrets again, in a later run that was never given them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::state::State;
use crate::redact::{Secrets, json};

/// They hold no secret, and tell nothing to anybody who cannot read the state.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Fingerprints(BTreeSet<Fingerprint>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Fingerprint {
    /// Of the text that the secret stands in.
    length: usize,
    start: usize,
    end: usize,
    digest: String,
}

impl Fingerprints {
    pub fn of(state: &State, secrets: &Secrets) -> Self {
        let redactor = secrets.redactor();
        let mut found = BTreeSet::new();
        json::each_text(&state.json, &mut |text| {
            for span in redactor.lasting_secrets_in(text) {
                let digest = state.revision.keyed_digest(&text[span.clone()]);
                found.insert(Fingerprint {
                    length: text.len(),
                    start: span.start,
                    end: span.end,
                    digest,
                });
            }
        });
        Self(found)
    }

    /// Teaches `secrets` those that the state still holds.
    pub fn learn_from(&self, state: &State, secrets: &Secrets) {
        if self.is_empty() {
            return;
        }
        let mut spans_by_length: BTreeMap<usize, BTreeSet<_>> = BTreeMap::new();
        for fingerprint in &self.0 {
            spans_by_length
                .entry(fingerprint.length)
                .or_default()
                .insert((fingerprint.start, fingerprint.end));
        }
        let digests: BTreeSet<_> = self
            .0
            .iter()
            .map(|fingerprint| &fingerprint.digest)
            .collect();
        json::each_text(&state.json, &mut |text| {
            let spans = spans_by_length.get(&text.len()).into_iter().flatten();
            for part in spans.filter_map(|(start, end)| text.get(*start..*end)) {
                if digests.contains(&state.revision.keyed_digest(part)) {
                    secrets.learn(part);
                }
            }
        });
    }

    pub fn add(&mut self, more: &Self) {
        self.0.extend(more.0.iter().cloned());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::redact::MASK;

    fn state_with(lineage: &str, input: Value) -> State {
        let resource = json!({"mode": "managed", "type": "t", "name": "n", "instances": [{"attributes": {"input": input}}]});
        let file = json!({"lineage": lineage, "serial": 1, "resources": [resource]});
        State::parse(file.to_string().as_bytes(), &Secrets::default()).unwrap()
    }

    proptest::proptest! {
        #[test]
        fn a_later_run_masks_the_secret_for_as_long_as_the_state_holds_it(
            secret in "[A-Z]{6}[a-zé\"\n]{0,400}[0-9]",
            before in "[ a-z:]{0,9}",
            shape in 0..3u8,
        ) {
            let text = format!("{before}{secret}");
            let input = match shape {
                0 => json!(text),
                1 => json!({text.clone(): 1}),
                _ => json!(json!({"nested": [text]}).to_string()),
            };
            let state = state_with("one", input.clone());
            let first_run = Secrets::default();
            first_run.learn(&secret);
            let fingerprints = Fingerprints::of(&state, &first_run);
            assert!(!json!(fingerprints).to_string().contains(&secret[..6]));

            let masked_after = |state: &State| {
                let later_run = Secrets::default();
                fingerprints.learn_from(state, &later_run);
                later_run.mask(&secret)
            };
            assert_eq!(masked_after(&state), MASK);
            assert_eq!(masked_after(&state_with("one", json!("x".repeat(text.len())))), secret);
            assert_eq!(masked_after(&state_with("two", input)), secret);
        }
    }

    #[test]
    fn what_only_a_provider_has_marked_leaves_none() {
        let secrets = Secrets::default();
        secrets.learn_marked(&json!("vpc-0123456789"));
        assert!(Fingerprints::of(&state_with("one", json!("vpc-0123456789")), &secrets).is_empty());
    }
}
