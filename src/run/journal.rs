//! The record of an apply: who owns it, and what has become of each unit and resource.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Job,
    budget::{Budget, Owner},
};
use crate::{
    change::within::Done,
    error::{Code, Error, Result},
    outcome::{Outcome, Status},
    request::Request,
    store::{Store, layout},
};

/// The least time between two writes. With the write itself, a step is on record within 2 s.
const WRITE_EVERY: Duration = Duration::from_millis(400);
const RENEW_EVERY: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Anyone may take it up: it has not begun, or it was paused.
    #[default]
    Open,
    Running(Owner),
    Succeeded(Outcome),
    Failed(Error),
}

impl Phase {
    pub fn after(result: &Result<Outcome>) -> Self {
        match result {
            Ok(outcome) if outcome.status == Status::InProgress => Self::Open,
            Ok(outcome) => Self::Succeeded(outcome.clone()),
            Err(error) => Self::Failed(error.clone()),
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Journal {
    pub run_id: String,
    pub phase: Phase,
    pub updated: Timestamp,
    /// How many invocations have run out of time on it.
    pub pauses: u32,
    /// How many owners never gave it back.
    pub deaths: u32,
    pub units: BTreeMap<String, UnitLog>,
    pub handover: Option<Handover>,
}

/// An apply that was given to CodeBuild.
#[derive(Clone, Serialize, Deserialize)]
pub struct Handover {
    pub request: Request,
    pub token: String,
    pub at: Timestamp,
    pub build_id: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct UnitLog {
    pub state: UnitState,
    /// When Terraform was last started on it.
    pub started: Option<Timestamp>,
    pub steps: Vec<Step>,
    /// The state lock that Terraform was seen to hold.
    pub lock_id: Option<String>,
    /// Redacted, and without the sensitive ones.
    pub outputs: BTreeMap<String, Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UnitState {
    #[default]
    Pending,
    /// Written before Terraform starts, so that a plan is started at most once.
    Applying,
    Paused,
    Applied,
    /// Why what is left is outside the approval.
    Unapproved(Vec<String>),
    Failed(Error),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub address: String,
    pub action: String,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub errored: bool,
    /// May be a secret, so it stays in `private/`.
    pub id: Option<String>,
}

impl UnitLog {
    pub fn finished(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.finished.is_some())
    }

    pub fn done(&self) -> Done {
        let mut done = Done::new();
        self.finished().for_each(|step| _ = done.entry(step.address.clone()).or_default().insert(step.action.clone()));
        done
    }
}

impl UnitState {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Pending => "not started",
            Self::Applying => "applying",
            Self::Paused => "paused",
            Self::Applied => "applied",
            Self::Unapproved(_) => "needs approval",
            Self::Failed(_) => "failed",
        }
    }
}

impl Journal {
    pub fn has_started(&self) -> bool {
        self.units.values().any(|unit| unit.started.is_some())
    }

    /// Started here, or given to CodeBuild.
    pub fn is_committed(&self) -> bool {
        self.has_started() || self.handover.is_some()
    }

    pub fn finished_steps(&self) -> usize {
        self.units.values().map(|unit| unit.finished().count()).sum()
    }

    /// Whether somebody is applying it, or is about to go on.
    pub fn is_under_way(&self) -> bool {
        const BETWEEN_INVOCATIONS: Duration = Duration::from_secs(15 * 60);
        match &self.phase {
            Phase::Running(owner) => owner.may_be_alive(),
            Phase::Open => self.is_committed() && Timestamp::now() < self.updated + BETWEEN_INVOCATIONS,
            Phase::Succeeded(_) | Phase::Failed(_) => false,
        }
    }

    /// By name for one unit, and by unit and name for several.
    pub fn public_outputs(&self) -> Value {
        match self.units.values().next().filter(|_| self.units.len() == 1) {
            Some(only) => serde_json::json!(only.outputs),
            None => self.units.iter().map(|(name, unit)| (name.clone(), serde_json::json!(unit.outputs))).collect(),
        }
    }
}

/// The owner's copy of a journal, written to the store as it changes.
pub struct Keeper {
    shared: Arc<Shared>,
    writer: AbortOnDropHandle<()>,
}

struct Shared {
    store: Store,
    key: String,
    owner_id: String,
    journal: Mutex<Journal>,
    version: tokio::sync::Mutex<String>,
    changed: Notify,
}

impl Keeper {
    /// Takes the journal over from `version`. `None` if somebody else was first.
    pub async fn claim(job: &Job, mut journal: Journal, version: Option<&str>) -> Result<Option<Self>> {
        let key = layout::journal(&journal.run_id);
        journal.deaths += u32::from(matches!(journal.phase, Phase::Running(_)));
        (journal.phase, journal.updated) = (Phase::Running(job.budget.owner(&job.id)), Timestamp::now());
        let Some(version) = job.store.swap(&key, &journal, version).await? else { return Ok(None) };
        let shared = Arc::new(Shared {
            store: job.store.clone(),
            key,
            owner_id: job.id.clone(),
            journal: journal.into(),
            version: version.into(),
            changed: Notify::new(),
        });
        let (writing, drain, log) = (shared.clone(), job.budget.brakes.drain.clone(), job.log.clone());
        let writer = tokio::spawn(async move {
            loop {
                let _ = tokio::time::timeout(RENEW_EVERY, writing.changed.notified()).await;
                match tokio::time::timeout(Duration::from_secs(5), writing.write()).await {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) if error.code == Code::Interrupted => {
                        log.say(&error.cause);
                        return drain.cancel();
                    }
                    _ => writing.changed.notify_one(),
                }
                tokio::time::sleep(WRITE_EVERY).await;
            }
        });
        Ok(Some(Self { shared, writer: AbortOnDropHandle::new(writer) }))
    }

    pub fn read<T>(&self, look: impl FnOnce(&Journal) -> T) -> T {
        look(&self.shared.journal.lock())
    }

    pub fn edit(&self, edit: impl FnOnce(&mut Journal)) {
        edit(&mut self.shared.journal.lock());
        self.shared.changed.notify_one();
    }

    pub fn unit(&self, name: &str) -> UnitLog {
        self.read(|journal| journal.units.get(name).cloned().unwrap_or_default())
    }

    pub fn edit_unit(&self, name: &str, edit: impl FnOnce(&mut UnitLog)) {
        self.edit(|journal| edit(journal.units.entry(name.to_owned()).or_default()));
    }

    /// Returns once the store has everything up to now.
    pub async fn write(&self) -> Result<()> {
        self.shared.write().await
    }

    pub async fn release(self, budget: &Budget, phase: Phase) -> Result<()> {
        self.writer.abort();
        self.shared.journal.lock().phase = phase;
        // Twice, since what the next invocation may do depends on it.
        match budget.briefly(self.shared.write()).await {
            Err(error) if error.code != Code::Interrupted => budget.briefly(self.shared.write()).await,
            written => written,
        }
    }
}

impl Shared {
    async fn write(&self) -> Result<()> {
        let mut version = self.version.lock().await;
        let mut journal = self.journal.lock().clone();
        journal.updated = Timestamp::now();
        if let Phase::Running(owner) = &mut journal.phase {
            owner.renew();
        }
        loop {
            if let Some(written) = self.store.swap(&self.key, &journal, Some(&version)).await? {
                *version = written;
                return Ok(());
            }
            // An earlier write of ours may have landed after we gave up on it.
            match self.store.read_versioned::<Journal>(&self.key).await? {
                Some((Journal { phase: Phase::Running(owner), .. }, found)) if owner.id == self.owner_id => {
                    *version = found
                }
                _ => {
                    return Err(Code::Interrupted.error(
                        "another invocation has taken this apply over",
                        "Repeat the apply to learn how it ended.",
                    ));
                }
            }
        }
    }
}
