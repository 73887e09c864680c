//! Terraform's machine-readable messages.

use serde::Deserialize;

use super::{
    action::{Action, Trigger, step_name},
    diagnostics::Diagnostic,
};

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// In an apply, printed only once the state lock is held.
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
    ActionStart {
        hook: ActionHook,
    },
    ActionComplete {
        hook: ActionHook,
    },
    ActionErrored {
        hook: ActionHook,
    },
    ActionProgress {
        hook: ActionHook,
    },
    ProvisionProgress {
        hook: Hook,
    },
    RefreshComplete,
    Diagnostic {
        diagnostic: Diagnostic,
    },
    /// With its type. Also a message of a known type in an unknown shape.
    #[serde(skip)]
    Unknown(String),
}

/// Types that only tell of progress, or of what the plan's JSON and the state hold too.
const UNREAD: &[&str] = &[
    "version",
    "log",
    "resource_drift",
    "deferred_change",
    "planned_action_invocation",
    "change_summary",
    "outputs",
    "refresh_start",
    "provision_start",
    "provision_complete",
    "provision_errored",
    "ephemeral_op_start",
    "ephemeral_op_progress",
    "ephemeral_op_complete",
    "ephemeral_op_errored",
    "ephemeral_action_started",
    "ephemeral_action_complete",
];

#[derive(Deserialize)]
pub struct ActionHook {
    action: Resource,
    lifecycle: Option<Lifecycle>,
    message: Option<String>,
}

#[derive(Deserialize)]
struct Lifecycle {
    resource: Resource,
    trigger_event: String,
    trigger_index: usize,
    actions_index: usize,
}

#[derive(Deserialize)]
pub struct Hook {
    pub resource: Resource,
    #[serde(default)]
    pub action: String,
    /// May be a secret, so it is never logged.
    pub id_value: Option<String>,
    /// A line that a provisioner has printed.
    output: Option<String>,
}

#[derive(Deserialize)]
pub struct Resource {
    pub addr: String,
}

pub enum ApplyEvent {
    /// Terraform prints the plan's changes only once it holds the lock.
    PlannedChange,
    Step {
        address: String,
        action: Action,
        id: Option<String>,
        progress: StepProgress,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StepProgress {
    Started,
    Finished,
    Errored,
}

impl Event {
    /// `None` for a line that is of no use. Not every line is a message: Terraform prints its state
    /// when it can save it nowhere.
    pub fn parse(line: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Typed {
            #[serde(rename = "type")]
            kind: String,
        }
        let Typed { kind } = serde_json::from_str(line).ok()?;
        (!UNREAD.contains(&kind.as_str()))
            .then(|| serde_json::from_str(line).unwrap_or(Self::Unknown(kind)))
    }

    /// Only an address and an action: an apply can make secrets that nobody knows yet.
    pub fn describe(&self) -> Option<String> {
        let word = match self {
            Self::ApplyStart { .. } | Self::ActionStart { .. } => "started",
            Self::ApplyProgress { .. } => "still running",
            Self::ApplyComplete { .. } | Self::ActionComplete { .. } => "finished",
            _ => "failed",
        };
        self.subject()
            .map(|(name, action)| format!("{name}: {action} {word}"))
    }

    /// What a provisioner or an action has printed. It may hold secrets.
    pub fn printed(&self) -> Option<String> {
        match self {
            Self::ProvisionProgress { hook } => Some(format!(
                "{}: {}\n",
                hook.resource.addr,
                hook.output.as_ref()?
            )),
            Self::ActionProgress { hook } => Some(format!(
                "{}: {}\n",
                hook.action.addr,
                hook.message.as_ref()?.trim()
            )),
            _ => None,
        }
    }

    /// A step's name and its action.
    fn subject(&self) -> Option<(String, &str)> {
        match self {
            Self::ApplyStart { hook }
            | Self::ApplyProgress { hook }
            | Self::ApplyComplete { hook }
            | Self::ApplyErrored { hook } => Some((hook.resource.addr.clone(), &hook.action)),
            Self::ActionStart { hook }
            | Self::ActionComplete { hook }
            | Self::ActionErrored { hook } => {
                let trigger = hook.lifecycle.as_ref().map(|it| Trigger {
                    resource: it.resource.addr.clone(),
                    event: it.trigger_event.clone(),
                    position: (it.trigger_index, it.actions_index),
                });
                Some((
                    step_name(&hook.action.addr, trigger.as_ref()).into_owned(),
                    Action::Invoke.as_str(),
                ))
            }
            _ => None,
        }
    }

    pub fn for_apply(&self) -> Option<ApplyEvent> {
        let (progress, id) = match self {
            Self::PlannedChange => return Some(ApplyEvent::PlannedChange),
            Self::ApplyStart { hook } => (StepProgress::Started, hook.id_value.clone()),
            Self::ApplyComplete { hook } => (StepProgress::Finished, hook.id_value.clone()),
            Self::ApplyErrored { hook } => (StepProgress::Errored, hook.id_value.clone()),
            Self::ActionStart { .. } => (StepProgress::Started, None),
            Self::ActionComplete { .. } => (StepProgress::Finished, None),
            Self::ActionErrored { .. } => (StepProgress::Errored, None),
            _ => return None,
        };
        let (address, word) = self.subject()?;
        let steps = [
            Action::Create,
            Action::Update,
            Action::Delete,
            Action::Invoke,
        ];
        Some(ApplyEvent::Step {
            address,
            action: steps.into_iter().find(|step| step.as_str() == word)?,
            id,
            progress,
        })
    }
}
