//! Owning a journal: claiming it, writing it as it changes, and giving it back.

use super::{
    Job,
    budget::TimeBudget,
    journal::{Journal, Phase, UnitLog},
};
use crate::{
    error::{Code, Result},
    store::{Store, layout},
};
use jiff::Timestamp;
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

/// The least time between two writes. With the write itself, a step is on record within 2 s.
const WRITE_EVERY: Duration = Duration::from_millis(400);
const RENEW_EVERY: Duration = Duration::from_secs(15);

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
        let (writing, drain, log) = (shared.clone(), job.budget.shutdown.drain.clone(), job.log.clone());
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

    pub fn read<T>(&self, plan_for_drift: impl FnOnce(&Journal) -> T) -> T {
        plan_for_drift(&self.shared.journal.lock())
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

    pub async fn release(self, budget: &TimeBudget, phase: Phase) -> Result<()> {
        self.writer.abort();
        self.shared.journal.lock().phase = phase;
        // Twice, since what the next invocation may do depends on it.
        match budget.with_cleanup_timeout(self.shared.write()).await {
            Err(error) if error.code != Code::Interrupted => budget.with_cleanup_timeout(self.shared.write()).await,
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
