//! Terraform's machine-readable messages.

use serde::Deserialize;

use crate::{
    apply::{ApplyEvent, StepProgress},
    change::Action,
};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// Printed only once the state lock is held.
    PlannedChange,
    ApplyStart {
        hook: Hook,
    },
    ApplyProgress {
        hook: Hook,
    },
    ApplyComplete {
        hook: Hook,
    },
    ApplyErrored {
        hook: Hook,
    },
    ActionStart,
    Diagnostic {
        diagnostic: Diagnostic,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Hook {
    pub resource: Resource,
    #[serde(default)]
    pub action: String,
    /// May be a secret, so it is never logged.
    pub id_value: Option<String>,
}

#[derive(Deserialize)]
pub struct Resource {
    pub addr: String,
}

/// The quoted source and values are left out: they may hold secrets.
#[derive(Deserialize)]
pub struct Diagnostic {
    pub severity: String,
    pub summary: String,
    #[serde(default)]
    pub detail: String,
    pub address: Option<String>,
    pub range: Option<Range>,
}

#[derive(Deserialize)]
pub struct Range {
    pub filename: String,
    pub start: Position,
}

#[derive(Deserialize)]
pub struct Position {
    pub line: u64,
}

impl Event {
    pub fn error(&self) -> Option<&Diagnostic> {
        if let Self::Diagnostic { diagnostic } = self { diagnostic.is_error().then_some(diagnostic) } else { None }
    }

    /// Only an address and an action: an apply can make secrets that nobody knows yet.
    pub fn describe(&self) -> Option<String> {
        let (hook, word) = match self {
            Self::ApplyStart { hook } => (hook, "started"),
            Self::ApplyProgress { hook } => (hook, "still running"),
            Self::ApplyComplete { hook } => (hook, "finished"),
            Self::ApplyErrored { hook } => (hook, "failed"),
            _ => return None,
        };
        Some(format!("{}: {} {word}", hook.resource.addr, hook.action))
    }

    pub fn for_apply(self) -> Option<ApplyEvent> {
        let (hook, progress) = match self {
            Self::PlannedChange => return Some(ApplyEvent::PlannedChange),
            Self::ApplyStart { hook } => (hook, StepProgress::Started),
            Self::ApplyComplete { hook } => (hook, StepProgress::Finished),
            Self::ApplyErrored { hook } => (hook, StepProgress::Errored),
            _ => return None,
        };
        let action = [Action::Create, Action::Update, Action::Delete]
            .into_iter()
            .find(|action| action.as_str() == hook.action)?;
        Some(ApplyEvent::Step { address: hook.resource.addr, action, id: hook.id_value, progress })
    }
}

impl Diagnostic {
    pub fn is_error(&self) -> bool {
        self.severity == "error"
    }
}

impl std::fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(range) = &self.range {
            write!(f, "{}:{}: ", range.filename, range.start.line)?;
        }
        if let Some(address) = &self.address {
            write!(f, "{address}: ")?;
        }
        write!(f, "{}", self.summary)?;
        if self.detail.is_empty() { Ok(()) } else { write!(f, "\n{}", self.detail.trim_end()) }
    }
}
