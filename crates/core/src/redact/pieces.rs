//! Finding many texts at once, in time and memory that are linear in them and in what is searched.
//!
//! Only hashes are kept. A text is cut into pieces of about 256 bytes, and each piece is found by
//! its beginning, whose length is the largest power of two that fits.

use std::{
    collections::{HashMap, HashSet},
    hash::BuildHasher,
    ops::Range,
};

use foldhash::quality::FixedState;

use super::Secrecy;

const PIECE: usize = 256;
/// The shortest text that can be added, in bytes.
const PREFIX: usize = 4;
const FILTER_BITS: u32 = 20;

pub type Hashes = HashSet<u64, foldhash::fast::FixedState>;

#[derive(Clone, Default)]
pub struct Pieces {
    /// By a piece's first four bytes: a bit for each size of beginning.
    filter: Vec<u8>,
    beginnings: Hashes,
    /// For each size of beginning, the lengths of the pieces that have it, longest first.
    lengths: [Vec<usize>; 7],
    whole: HashMap<u64, Secrecy, FixedState>,
}

pub fn hash(bytes: &[u8]) -> u64 {
    FixedState::default().hash_one(bytes)
}

fn slot(prefix: &[u8; PREFIX]) -> usize {
    (u32::from_le_bytes(*prefix).wrapping_mul(0x9e37_79b1) >> (32 - FILTER_BITS)) as usize
}

impl Pieces {
    pub fn is_empty(&self) -> bool {
        self.filter.is_empty()
    }

    pub fn add(&mut self, text: &str, secrecy: Secrecy) {
        for offset in (0..text.len()).step_by(PIECE) {
            let start = offset.min(text.len().saturating_sub(PIECE));
            self.add_piece(
                &text[text.floor_char_boundary(start)..text.ceil_char_boundary(start + PIECE)],
                secrecy,
            );
        }
    }

    /// For a piece that [`Self::find`] has found before. It is not cut again.
    pub fn add_piece(&mut self, piece: &str, secrecy: Secrecy) {
        let piece = piece.as_bytes();
        let Some(prefix) = piece.first_chunk() else {
            return;
        };
        let known = self.whole.entry(hash(piece)).or_insert(secrecy);
        *known = secrecy.max(*known);
        let size = (piece.len().min(PIECE) / PREFIX).ilog2() as usize;
        self.filter.resize(1 << FILTER_BITS, 0);
        self.filter[slot(prefix)] |= 1 << size;
        self.beginnings.insert(hash(&piece[..PREFIX << size]));
        if let Err(at) = self.lengths[size].binary_search_by(|length| piece.len().cmp(length)) {
            self.lengths[size].insert(at, piece.len());
        }
    }

    /// Visits, in order, each piece in `text` that reaches further than those which `accept` has accepted.
    pub fn find(&self, text: &str, mut accept: impl FnMut(Range<usize>, Secrecy) -> bool) {
        if self.is_empty() {
            return;
        }
        let (bytes, mut reached) = (text.as_bytes(), 0);
        for (start, prefix) in bytes.array_windows().enumerate() {
            let mut sizes = self.filter[slot(prefix)];
            while let Some(size) = sizes.checked_ilog2() {
                sizes ^= 1 << size;
                let lengths = &self.lengths[size as usize];
                let hash_of = |length: usize| bytes.get(start..start + length).map(hash);
                if start + lengths[0] <= reached
                    || !hash_of(PREFIX << size).is_some_and(|it| self.beginnings.contains(&it))
                {
                    continue;
                }
                for end in lengths.iter().map(|length| start + length) {
                    if end > reached
                        && let Some(secrecy) =
                            hash_of(end - start).and_then(|it| self.whole.get(&it))
                        && accept(start..end, *secrecy)
                    {
                        reached = end;
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_covers_what_a_plain_search_covers(wanted in prop::collection::vec("[abé]{4,20}", 0..8), text in "[abé]{0,80}") {
            let mut pieces = Pieces::default();
            wanted.iter().for_each(|piece| pieces.add(piece, Secrecy::Marked));
            let (mut found, mut expected) = (vec![false; text.len()], vec![false; text.len()]);
            pieces.find(&text, |range, _| { found[range].fill(true); true });
            for (start, _) in text.char_indices() {
                wanted.iter().filter(|piece| text[start..].starts_with(*piece)).for_each(|piece| expected[start..][..piece.len()].fill(true));
            }
            prop_assert_eq!(found, expected);
        }
    }
}
