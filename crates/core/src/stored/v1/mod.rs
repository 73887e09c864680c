//! Format 1, frozen. A field here is never renamed, removed or given another meaning, and a new one has a default.
//!
//! Each struct converts to its working type and back, and that is the only place that knows what an earlier release left
//! out. Small values such as a lock's owner are shared with the working types. The stores in `tests/released/` pin those.

mod journal;
pub mod journal_parts;
mod manifest;
mod request;
mod stack;
mod unit;

pub use journal::Journal;
pub use manifest::Manifest;
pub use stack::StackRecord;

use crate::unit::outputs::OutputDigests;

fn each_into<A: Into<B>, B>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(Into::into).collect()
}

fn values_into<K, A: Into<B>, B, C: FromIterator<(K, B)>>(
    entries: impl IntoIterator<Item = (K, A)>,
) -> C {
    entries
        .into_iter()
        .map(|(key, value)| (key, value.into()))
        .collect()
}

/// Releases before 0.2.0 took short digests with no key, from which a value can be guessed. A unit that is left without
/// any counts as having changed all its outputs.
fn keyed_digests(mut digests: OutputDigests) -> OutputDigests {
    const UNKEYED_LENGTH: usize = 16;
    digests.retain(|_, digest| digest.len() > UNKEYED_LENGTH);
    digests
}
