//! Keeps tests that race a deadline apart from all others.

use std::sync::{Condvar, Mutex};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Load {
    Timed,
    Busy,
}

/// The kind that is running, and how many of it.
static RUNNING: Mutex<(Load, usize)> = Mutex::new((Load::Timed, 0));
static CHANGED: Condvar = Condvar::new();

pub struct Turn;

impl Load {
    pub fn turn(self) -> Turn {
        let mut running = CHANGED
            .wait_while(RUNNING.lock().unwrap(), |(kind, count)| {
                *kind != self && *count > 0
            })
            .unwrap();
        *running = (self, running.1 + 1);
        Turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        RUNNING.lock().unwrap().1 -= 1;
        CHANGED.notify_all();
    }
}
