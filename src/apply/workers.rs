//! The machine's effects on an execution and its batches.

use std::collections::BTreeMap;

use tfrelay_core::{
    apply::Versioned,
    run::{
        journal::{Execution, Journal},
        manifest::Manifest,
    },
    stored,
    unit::fan_out::ExecutionStatus,
};

use super::effects::Driver;
use crate::{
    error::Result,
    fan_out::{self, BatchPart},
    records::journal,
    store::layout,
};

impl Driver<'_> {
    /// The parts come from the bundle whose digest was checked, since applying changes the folder.
    pub async fn start_execution(&self, name: &str, mut batches: Vec<Journal>) -> Result<()> {
        let whole = &self.opened()?.manifest;
        let units: BTreeMap<_, _> = whole
            .units
            .iter()
            .map(|unit| (&unit.spec.name, unit))
            .collect();
        let without_units = Manifest {
            units: Vec::new(),
            left_out: Vec::new(),
            ..whole.clone()
        };
        let manifest_of = |batch: &Journal| Manifest {
            units: batch.units.keys().map(|name| units[name].clone()).collect(),
            ..without_units.clone()
        };
        let manifests: Vec<_> = batches.iter().map(manifest_of).collect();
        let mut parts = Vec::new();
        for manifest in &manifests {
            parts.push(BatchPart {
                units: manifest.specs().collect(),
                manifest: stored::encode(manifest)?,
            });
        }
        let digests = fan_out::store_parts(
            self.context,
            &self.bundle,
            name,
            whole.specs().collect(),
            parts,
        )
        .await?;
        for (journal, digest) in batches.iter_mut().zip(digests) {
            journal
                .batch
                .iter_mut()
                .for_each(|batch| batch.digest = digest.as_str().into());
        }
        // One that is there already has been closed by whoever took this invocation for dead.
        let create = async |number| {
            self.job
                .store
                .swap(&layout::batch_journal(name, number), &batches[number], None)
                .await
        };
        fan_out::for_each_number(batches.len(), create).await?;
        self.in_time(fan_out::start(self.job, name, batches.len(), None))
            .await
    }

    pub async fn read_execution(
        &self,
        execution: &Execution,
    ) -> Result<(ExecutionStatus, Vec<Versioned<Journal>>)> {
        Ok((
            fan_out::status(self.job, &execution.name).await?,
            journal::read_batches(self.job, execution).await?,
        ))
    }

    pub async fn close_batches(
        &self,
        execution: &str,
        batches: &[(usize, Journal, Option<String>)],
    ) -> Result<bool> {
        let close = async |at: usize| {
            let (number, journal, version) = &batches[at];
            self.job
                .store
                .swap(
                    &layout::batch_journal(execution, *number),
                    journal,
                    version.as_deref(),
                )
                .await
        };
        Ok(fan_out::for_each_number(batches.len(), close)
            .await?
            .iter()
            .all(Option::is_some))
    }
}
