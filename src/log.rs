//! Progress lines, masked before they reach a sink.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{redact::Secrets, text};

const LINES_KEPT: usize = 500;

/// The end of a log.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Latest {
    /// How many lines there have been.
    pub count: usize,
    lines: VecDeque<String>,
}

impl Latest {
    pub fn after(&self, seen: usize) -> impl Iterator<Item = &String> {
        self.lines
            .iter()
            .skip((self.lines.len() + seen).saturating_sub(self.count))
    }
}

#[derive(Clone)]
pub struct Log {
    latest: Arc<Mutex<Latest>>,
    secrets: Secrets,
    sink: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Log {
    pub fn new(sink: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self {
            latest: Arc::default(),
            secrets: Secrets::default(),
            sink: Arc::new(sink),
        }
    }

    pub fn to_stderr() -> Self {
        // Unlike `eprintln!`, a closed stderr must not end an apply.
        Self::new(|line| {
            drop(std::io::Write::write_all(
                &mut std::io::stderr(),
                format!("{line}\n").as_bytes(),
            ))
        })
    }

    /// What this log masks. A job adds to it as it learns.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    pub fn say(&self, line: impl AsRef<str>) {
        let line = self.secrets.mask(line.as_ref());
        (self.sink)(&line);
        let mut latest = self.latest.lock();
        latest.count += 1;
        latest.lines.push_back(text::shorten(&line, 1000));
        if latest.lines.len() > LINES_KEPT {
            latest.lines.pop_front();
        }
    }

    pub fn latest(&self) -> Latest {
        self.latest.lock().clone()
    }
}
