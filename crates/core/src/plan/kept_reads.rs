//! The reads that an unfinished plan of one unit keeps for its next invocation.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    base::{
        RELEASE, text,
        warning::{Warning, WarningCode},
    },
    terraform::state::Revision,
};

/// A caller goes on within this time, or has given up.
pub const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(1);

/// Another release of tfrelay starts anew, so this is no stored format.
#[derive(Serialize, Deserialize)]
pub struct KeptReads {
    made_by: String,
    stored_at: Timestamp,
    reads: Reads,
    /// The invocation that stored them had made or used this many.
    reached: usize,
}

/// A provider's replies on one revision of the state, by a digest of all that it was asked.
#[derive(Clone, Serialize, Deserialize)]
struct Reads {
    state: Revision,
    replies: BTreeMap<String, Reply>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Reply {
    base64: String,
    asked_at: Timestamp,
}

/// The reads of one plan, in this invocation and in those before.
pub struct PlanReads {
    current: Reads,
    unused: BTreeMap<String, Reply>,
    reached_before: usize,
    oldest_from_before: Option<Timestamp>,
}

impl PlanReads {
    /// `kept` counts only if it is recent, and if nobody has written the state since.
    pub fn new(state: Revision, kept: Option<KeptReads>, now: Timestamp) -> Self {
        let kept = kept.filter(|kept| {
            kept.made_by == RELEASE
                && kept.reads.state == state
                && now.duration_since(kept.stored_at) <= LONGEST_PAUSE
        });
        Self {
            current: Reads {
                state,
                replies: BTreeMap::new(),
            },
            reached_before: kept.as_ref().map_or(0, |kept| kept.reached),
            unused: kept.map(|kept| kept.reads.replies).unwrap_or_default(),
            oldest_from_before: None,
        }
    }

    pub fn reply_to(&mut self, request: &str) -> Option<Vec<u8>> {
        if let Some(reply) = self.unused.remove(request) {
            let oldest = self.oldest_from_before.get_or_insert(reply.asked_at);
            *oldest = reply.asked_at.min(*oldest);
            self.current.replies.insert(request.to_owned(), reply);
        }
        let reply = self.current.replies.get(request)?;
        BASE64_STANDARD.decode(&reply.base64).ok()
    }

    pub fn add(&mut self, request: String, reply: &[u8], asked_at: Timestamp) {
        let base64 = BASE64_STANDARD.encode(reply);
        let replies = &mut self.current.replies;
        replies.insert(request, Reply { base64, asked_at });
    }

    /// This is `None` unless the invocation got further than the last. Reads that no later invocation asks for in the same
    /// words, as when a provider's settings hold a fresh token, thus never count twice.
    pub fn to_keep(&self, now: Timestamp) -> Option<KeptReads> {
        let reached = self.current.replies.len();
        (reached > self.reached_before).then(|| {
            let mut reads = self.current.clone();
            reads.replies.extend(self.unused.clone());
            KeptReads {
                made_by: RELEASE.into(),
                stored_at: now,
                reads,
                reached,
            }
        })
    }

    /// Says how old the oldest read is, if an earlier invocation has made it.
    pub fn warning(&self, now: Timestamp) -> Option<Warning> {
        let oldest = self.oldest_from_before?;
        let minutes = now.duration_since(oldest).as_secs().max(0) as usize / 60 + 1;
        Some(WarningCode::LongPlan.says(format!(
            "The refresh took more than one invocation. Its oldest read was made at {oldest:.0}, up to {} before the plan ended.",
            text::count(minutes, "minute")
        )))
    }
}

impl KeptReads {
    pub fn count(&self) -> usize {
        self.reached
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(minutes: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes)
    }

    fn revision(serial: u64) -> Revision {
        Revision {
            lineage: "l".into(),
            serial,
        }
    }

    fn kept() -> Option<KeptReads> {
        let mut first = PlanReads::new(revision(1), None, at(0));
        first.add("a".into(), b"A", at(1));
        first.add("b".into(), b"B", at(2));
        assert_eq!(first.warning(at(3)), None);
        first.to_keep(at(10))
    }

    #[test]
    fn reads_are_used_only_soon_and_on_the_same_state() {
        let reply = |serial, now| PlanReads::new(revision(serial), kept(), at(now)).reply_to("a");
        assert_eq!(reply(1, 70), Some(b"A".to_vec()));
        assert_eq!([reply(1, 71), reply(2, 11)], [None, None]);
    }

    #[test]
    fn a_read_keeps_its_age_through_every_invocation() {
        let mut second = PlanReads::new(revision(1), kept(), at(11));
        second.reply_to("b");
        second.add("c".into(), b"C", at(12));
        assert!(second.to_keep(at(20)).is_none(), "it got no further");
        second.add("d".into(), b"D", at(13));
        let mut third = PlanReads::new(revision(1), second.to_keep(at(20)), at(21));
        for request in ["d", "a", "b"] {
            assert!(third.reply_to(request).is_some());
        }
        let message = third.warning(at(30)).unwrap().message;
        assert!(message.contains("at 1970-01-01T00:01:00Z, up to 30 minutes"));
    }
}
