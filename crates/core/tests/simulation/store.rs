//! The store, with S3's conditional writes.

use std::collections::{BTreeMap, BTreeSet};

use tfrelay_core::{
    apply::{StoredStack, Versioned},
    base::ids::RunId,
    report::index::Row,
    run::journal::{Execution, Journal},
    stack::record::StackRecord,
};

#[derive(Default)]
pub struct Store {
    journals: BTreeMap<String, (Journal, String)>,
    /// `None` with a version if it is damaged.
    pub record: Option<StackRecord>,
    record_version: Option<String>,
    pub bundles: BTreeSet<String>,
    pub index: Row,
    versions: u32,
}

pub fn batch_key(execution: &str, number: usize) -> String {
    format!("{execution}/{number}")
}

impl Store {
    fn new_version(&mut self) -> String {
        self.versions += 1;
        self.versions.to_string()
    }

    /// The key is a run's id, or what [`batch_key`] gives.
    pub fn journal(&self, key: &str) -> Versioned<Journal> {
        self.journals.get(key).cloned()
    }

    pub fn batches(&self, execution: &Execution) -> Vec<Versioned<Journal>> {
        (0..execution.batches)
            .map(|number| self.journal(&batch_key(&execution.name, number)))
            .collect()
    }

    /// With what workers have done.
    pub fn whole_journal(&self, run_id: &RunId) -> Option<Journal> {
        let (journal, _) = self.journal(run_id)?;
        let batches: Vec<_> = journal
            .execution
            .iter()
            .flat_map(|execution| self.batches(execution))
            .flatten()
            .collect();
        Some(journal.with_batches(batches.iter().map(|(batch, _)| batch)))
    }

    pub fn write_journal(
        &mut self,
        key: &str,
        journal: Journal,
        version: Option<String>,
    ) -> Option<String> {
        if self.journals.get(key).map(|(_, found)| found) != version.as_ref() {
            return None;
        }
        let written = self.new_version();
        self.journals
            .insert(key.to_owned(), (journal, written.clone()));
        Some(written)
    }

    pub fn stack(&self, run_id: &RunId) -> StoredStack {
        let other = self
            .record
            .as_ref()
            .and_then(StackRecord::last_changing_run)
            .filter(|last| last.run_id != *run_id);
        let other_journal = other
            .and_then(|last| self.whole_journal(&last.run_id))
            .map(Box::new);
        StoredStack {
            record: self.record.clone(),
            version: self.record_version.clone(),
            other_journal,
        }
    }

    pub fn write_record(&mut self, record: StackRecord, version: Option<String>) -> bool {
        let holds = self.record_version == version;
        if holds {
            (self.record, self.record_version) = (Some(record), Some(self.new_version()));
        }
        holds
    }

    pub fn damage_stack_record(&mut self) {
        if self.record.take().is_some() {
            self.record_version = Some(self.new_version());
            self.index.apply = None;
        }
    }
}
