//! Where the reads of one AWS provider wait for their turn.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tfrelay_core::plan::read_pace::{ApiCall, ReadPace, RunningRead};
use tokio::{
    sync::{Notify, oneshot},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use crate::provider::process::Process;

/// A throttled service gets room as time passes, and nothing announces that.
const BETWEEN_LOOKS: Duration = Duration::from_millis(10);

pub struct Gate {
    queue: Arc<Queue>,
    _admitting: AbortOnDropHandle<()>,
}

/// A read may run for as long as this is held.
pub struct Turn {
    queue: Arc<Queue>,
    read: Option<RunningRead>,
}

struct Queue {
    began: Instant,
    pace: Mutex<ReadPace>,
    waiting: Mutex<Vec<Waiting>>,
    changed: Notify,
}

struct Waiting {
    kind: String,
    rank: usize,
    is_wanted: Arc<AtomicBool>,
    turn: oneshot::Sender<Turn>,
}

impl Gate {
    pub fn new(process: &Process) -> Self {
        let queue = Arc::new(Queue {
            began: Instant::now(),
            pace: Mutex::default(),
            waiting: Mutex::default(),
            changed: Notify::new(),
        });
        let listening = Arc::downgrade(&queue);
        process.watch_log(move |line| {
            if let Some(queue) = listening.upgrade()
                && let Some(call) = ApiCall::of_log_line(line)
            {
                let mut pace = queue.pace.lock();
                pace.note_call(call, queue.began.elapsed());
            }
        });
        Self {
            _admitting: AbortOnDropHandle::new(tokio::spawn(queue.clone().keep_admitting())),
            queue,
        }
    }

    /// Reads that Terraform wants come first, and then those of a lower rank.
    pub async fn turn(&self, kind: &str, rank: usize, is_wanted: Arc<AtomicBool>) -> Option<Turn> {
        let (turn, given) = oneshot::channel();
        self.queue.waiting.lock().push(Waiting {
            kind: kind.to_owned(),
            rank,
            is_wanted,
            turn,
        });
        self.queue.changed.notify_one();
        given.await.ok()
    }
}

impl Queue {
    async fn keep_admitting(self: Arc<Self>) {
        loop {
            if self.admit() {
                let _ = timeout(BETWEEN_LOOKS, self.changed.notified()).await;
            } else {
                self.changed.notified().await;
            }
        }
    }

    /// Returns whether any read still waits.
    fn admit(self: &Arc<Self>) -> bool {
        let mut waiting = self.waiting.lock();
        waiting.retain(|it| !it.turn.is_closed());
        waiting.sort_by_cached_key(|it| (!it.is_wanted.load(Ordering::Relaxed), it.rank));
        let mut kinds_without_room = HashSet::new();
        for next in std::mem::take(&mut *waiting) {
            let read = if kinds_without_room.contains(&next.kind) {
                None
            } else {
                let mut pace = self.pace.lock();
                pace.start(&next.kind, self.began.elapsed())
            };
            if read.is_some() {
                let queue = self.clone();
                // A turn that nobody takes is dropped, and so ends.
                let _ = next.turn.send(Turn { queue, read });
            } else {
                kinds_without_room.insert(next.kind.clone());
                waiting.push(next);
            }
        }
        !waiting.is_empty()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(read) = self.read.take() {
            self.queue.pace.lock().finish(read);
            self.queue.changed.notify_one();
        }
    }
}
