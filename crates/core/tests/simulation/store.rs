//! The store, with S3's conditional writes.

use std::collections::{BTreeMap, BTreeSet};

use tfrelay_core::{
    apply::{StoredStack, Versioned},
    format::{journal::Journal, stack::StackRecord},
    report::index::Row,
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

impl Store {
    fn new_version(&mut self) -> String {
        self.versions += 1;
        self.versions.to_string()
    }

    pub fn journal(&self, run_id: &str) -> Versioned<Journal> {
        self.journals.get(run_id).cloned()
    }

    pub fn write_journal(&mut self, journal: Journal, version: Option<String>) -> Option<String> {
        if self.journals.get(&journal.run_id).map(|(_, found)| found) != version.as_ref() {
            return None;
        }
        let written = self.new_version();
        self.journals.insert(journal.run_id.clone(), (journal, written.clone()));
        Some(written)
    }

    pub fn stack(&self, run_id: &str) -> StoredStack {
        let other = self.record.as_ref().and_then(StackRecord::last_changing_run).filter(|last| last.run_id != run_id);
        let other_journal = other.and_then(|last| self.journal(&last.run_id)).map(|(journal, _)| journal.into());
        StoredStack { record: self.record.clone(), version: self.record_version.clone(), other_journal }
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
