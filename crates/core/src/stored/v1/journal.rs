//! An apply's journal.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{keyed_digests, request::ApplyRequest, values_into};
use crate::{
    base::{
        error::Error,
        ids::{BundleDigest, RunId, UnitName},
    },
    redact::{MASK, Redacted},
    run::{
        journal::{self, Execution, Owner, Phase, Step, UnitState},
        people::People,
    },
    terraform::{fingerprints::Fingerprints, state::Revision},
    unit::outputs::OutputDigests,
};

/// While a large apply runs, its units are [`super::journal_parts::UnitsInParts`].
#[derive(Serialize, Deserialize)]
pub struct Journal<Units = BTreeMap<UnitName, UnitLog>> {
    run_id: RunId,
    phase: Phase,
    updated: Timestamp,
    /// Release 0.1.0 did not record it.
    #[serde(default)]
    pub(super) written_by: String,
    pauses: u32,
    deaths: u32,
    pub(super) units: Units,
    /// Release 0.1.0 did not record it.
    #[serde(default)]
    is_of_tree: bool,
    #[serde(default)]
    wave: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    wave_ended: Option<Timestamp>,
    /// Releases before 0.2.0 recorded neither.
    #[serde(default)]
    people: People,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<ApplyRequest>,
    handover: Option<Handover>,
    #[serde(skip_serializing_if = "Option::is_none")]
    execution: Option<Execution>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch: Option<Batch>,
    #[serde(default)]
    no_changes: bool,
    retryable_error: Option<Redacted<Error>>,
}

impl<Units> Journal<Units> {
    pub(super) fn with_units<Other>(self, units: Other) -> Journal<Other> {
        Journal {
            run_id: self.run_id,
            phase: self.phase,
            updated: self.updated,
            written_by: self.written_by,
            pauses: self.pauses,
            deaths: self.deaths,
            units,
            is_of_tree: self.is_of_tree,
            wave: self.wave,
            wave_ended: self.wave_ended,
            people: self.people,
            request: self.request,
            handover: self.handover,
            execution: self.execution,
            batch: self.batch,
            no_changes: self.no_changes,
            retryable_error: self.retryable_error,
        }
    }
}

impl From<Journal> for journal::Journal {
    fn from(stored: Journal) -> Self {
        let is_of_tree = stored.is_of_tree || stored.units.len() > 1;
        let mut units: BTreeMap<_, journal::UnitLog> = values_into(stored.units);
        // Release 0.1.0 recorded an owner for the run alone.
        if let Phase::Running(owner) = &stored.phase
            && stored.written_by.is_empty()
        {
            for log in units
                .values_mut()
                .filter(|log| log.state == UnitState::Applying)
            {
                log.owner = Some(owner.clone());
            }
        }
        Self {
            run_id: stored.run_id,
            phase: stored.phase,
            updated: stored.updated,
            written_by: stored.written_by,
            pauses: stored.pauses,
            deaths: stored.deaths,
            units: values_into(units),
            is_of_tree,
            wave: stored.wave,
            wave_ended: stored.wave_ended,
            people: stored.people,
            request: stored.request.map(Into::into),
            handover: stored.handover.map(Into::into),
            execution: stored.execution,
            batch: stored.batch.map(Into::into),
            no_changes: stored.no_changes,
            retryable_error: stored.retryable_error,
            awaits_worker: false,
        }
    }
}

impl From<journal::Journal> for Journal {
    fn from(journal: journal::Journal) -> Self {
        Self {
            run_id: journal.run_id,
            phase: journal.phase,
            updated: journal.updated,
            written_by: journal.written_by,
            pauses: journal.pauses,
            deaths: journal.deaths,
            units: values_into(
                journal
                    .units
                    .into_iter()
                    .map(|(name, log)| (name, Arc::unwrap_or_clone(log))),
            ),
            is_of_tree: journal.is_of_tree,
            wave: journal.wave,
            wave_ended: journal.wave_ended,
            people: journal.people,
            request: journal.request.map(Into::into),
            handover: journal.handover.map(Into::into),
            execution: journal.execution,
            batch: journal.batch.map(Into::into),
            no_changes: journal.no_changes,
            retryable_error: journal.retryable_error,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Handover {
    request: ApplyRequest,
    token: String,
    at: Timestamp,
    build_id: Option<String>,
    timeout_minutes: Option<u32>,
}

impl From<Handover> for journal::Handover {
    fn from(stored: Handover) -> Self {
        Self {
            request: stored.request.into(),
            token: stored.token,
            at: stored.at,
            build_id: stored.build_id,
            timeout_minutes: stored.timeout_minutes,
        }
    }
}

impl From<journal::Handover> for Handover {
    fn from(handover: journal::Handover) -> Self {
        Self {
            request: handover.request.into(),
            token: handover.token,
            at: handover.at,
            build_id: handover.build_id,
            timeout_minutes: handover.timeout_minutes,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Batch {
    request: ApplyRequest,
    digest: BundleDigest,
    applied: BTreeSet<UnitName>,
    outputs_needed_of: BTreeSet<UnitName>,
}

impl From<Batch> for journal::Batch {
    fn from(stored: Batch) -> Self {
        Self {
            request: stored.request.into(),
            digest: stored.digest,
            applied: stored.applied,
            outputs_needed_of: stored.outputs_needed_of,
        }
    }
}

impl From<journal::Batch> for Batch {
    fn from(batch: journal::Batch) -> Self {
        Self {
            request: batch.request.into(),
            digest: batch.digest,
            applied: batch.applied,
            outputs_needed_of: batch.outputs_needed_of,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct UnitLog {
    state: UnitState,
    owner: Option<Owner>,
    started: Option<Timestamp>,
    pub(super) steps: Vec<Step>,
    /// Release 0.1.0 did not record it.
    earlier_steps: Option<usize>,
    #[serde(default)]
    is_complete: bool,
    #[serde(default)]
    is_failure_ignored: bool,
    lock_id: Option<String>,
    revision: Option<Revision>,
    #[serde(default)]
    state_was_changed: bool,
    #[serde(default)]
    warnings: Vec<Redacted<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    after_apply: Option<journal::HookProgress>,
    printed: Option<Redacted<String>>,
    outputs: BTreeMap<String, Value>,
    /// Release 0.1.0 did not record them, and masked secrets inside `outputs`.
    outputs_left_out: Option<Vec<String>>,
    #[serde(default)]
    output_digests: OutputDigests,
    #[serde(skip_serializing_if = "Option::is_none")]
    fingerprints: Option<Fingerprints>,
}

impl From<UnitLog> for journal::UnitLog {
    fn from(stored: UnitLog) -> Self {
        let steps_by_clock = stored
            .steps
            .iter()
            .take_while(|step| Some(step.started) < stored.started)
            .count();
        let mut outputs = stored.outputs;
        let outputs_left_out = stored.outputs_left_out.unwrap_or_else(|| {
            let masked = outputs.extract_if(.., |_, value| value.to_string().contains(MASK));
            masked.map(|(name, _)| name).collect()
        });
        Self {
            state: stored.state,
            owner: stored.owner,
            started: stored.started,
            steps: stored.steps,
            earlier_steps: stored.earlier_steps.unwrap_or(steps_by_clock),
            is_complete: stored.is_complete,
            is_failure_ignored: stored.is_failure_ignored,
            lock_id: stored.lock_id,
            revision: stored.revision,
            state_was_changed: stored.state_was_changed,
            warnings: stored.warnings,
            after_apply: stored.after_apply,
            printed: stored.printed,
            outputs,
            outputs_left_out,
            output_digests: keyed_digests(stored.output_digests),
            fingerprints: stored.fingerprints,
        }
    }
}

impl From<journal::UnitLog> for UnitLog {
    fn from(log: journal::UnitLog) -> Self {
        Self {
            state: log.state,
            owner: log.owner,
            started: log.started,
            steps: log.steps,
            earlier_steps: Some(log.earlier_steps),
            is_complete: log.is_complete,
            is_failure_ignored: log.is_failure_ignored,
            lock_id: log.lock_id,
            revision: log.revision,
            state_was_changed: log.state_was_changed,
            warnings: log.warnings,
            after_apply: log.after_apply,
            printed: log.printed,
            outputs: log.outputs,
            outputs_left_out: Some(log.outputs_left_out),
            output_digests: log.output_digests,
            fingerprints: log.fingerprints,
        }
    }
}
