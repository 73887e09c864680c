//! Progress lines, masked before they reach a sink.

use std::sync::Arc;

use crate::redact::Secrets;

#[derive(Clone)]
pub struct Log {
    secrets: Secrets,
    sink: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Log {
    pub fn new(sink: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { secrets: Secrets::default(), sink: Arc::new(sink) }
    }

    pub fn to_stderr() -> Self {
        // Unlike `eprintln!`, a closed stderr must not end an apply.
        Self::new(|line| drop(std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes())))
    }

    /// What this log masks. A job adds to it as it learns.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    pub fn say(&self, line: impl AsRef<str>) {
        (self.sink)(&self.secrets.mask(line.as_ref()));
    }
}
