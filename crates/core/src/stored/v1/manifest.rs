//! A bundle's `manifest.json`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    each_into,
    request::{RunOptions, UnitSettings},
    unit::Unit,
    values_into,
};
use crate::{
    base::{
        ids::{RunId, UnitName},
        warning::Warning,
    },
    redact::Masked,
    request::{self, UnitTables},
    run::manifest,
    unit::{self, LeftOutUnit, Tool, identity::AwsIdentity},
};

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    run_id: RunId,
    from_pipeline: bool,
    /// Releases before 0.2.0 did not record it.
    made_by: Option<String>,
    /// Release 0.1.0 did not record it.
    started: Option<Timestamp>,
    created: Timestamp,
    expires: Timestamp,
    revision: Option<String>,
    /// Release 0.1.0 did not record it.
    identity: Option<AwsIdentity>,
    path: PathBuf,
    state_home: Option<PathBuf>,
    request: RunOptions,
    #[serde(default)]
    unit_tables: Vec<(String, UnitSettings)>,
    units: Vec<Unit>,
    #[serde(default)]
    left_out: Vec<LeftOutUnit>,
    compared_with: Option<RunId>,
    #[serde(default)]
    skipped_after: BTreeMap<UnitName, RunId>,
    /// Releases before 0.2.0 did not record it.
    guards: Option<BTreeSet<String>>,
    #[serde(default)]
    warnings: Vec<Warning>,
    /// Release 0.1.0 did not record it.
    masked: Option<Masked>,
    /// Release 0.1.0 recorded one tool for the whole run.
    #[serde(default, skip_serializing)]
    terragrunt: bool,
}

impl From<Manifest> for manifest::Manifest {
    fn from(stored: Manifest) -> Self {
        let options = request::RunOptions::from(stored.request);
        // Of a plan of release 0.1.0, only a role that it was given is known.
        let identity_of_role = options.role_arn.clone().map(|role| AwsIdentity {
            principal: Some(role),
            region: None,
        });
        let mut units: Vec<unit::PlannedUnit> = each_into(stored.units);
        if stored.terragrunt {
            units
                .iter_mut()
                .for_each(|unit| unit.spec.tool = Tool::Terragrunt);
        }
        Self {
            run_id: stored.run_id,
            from_pipeline: stored.from_pipeline,
            made_by: stored.made_by,
            started: stored.started.unwrap_or(stored.created),
            created: stored.created,
            expires: stored.expires,
            revision: stored.revision,
            identity: stored.identity.or(identity_of_role),
            path: stored.path,
            state_home: stored.state_home,
            options,
            unit_tables: UnitTables(values_into(stored.unit_tables)),
            units,
            left_out: stored.left_out,
            compared_with: stored.compared_with,
            skipped_after: stored.skipped_after,
            guards: stored.guards,
            warnings: stored.warnings,
            masked: stored.masked,
        }
    }
}

impl From<manifest::Manifest> for Manifest {
    fn from(manifest: manifest::Manifest) -> Self {
        Self {
            run_id: manifest.run_id,
            from_pipeline: manifest.from_pipeline,
            made_by: manifest.made_by,
            started: Some(manifest.started),
            created: manifest.created,
            expires: manifest.expires,
            revision: manifest.revision,
            identity: manifest.identity,
            path: manifest.path,
            state_home: manifest.state_home,
            request: manifest.options.into(),
            unit_tables: values_into(manifest.unit_tables.0),
            units: each_into(manifest.units),
            left_out: manifest.left_out,
            compared_with: manifest.compared_with,
            skipped_after: manifest.skipped_after,
            guards: manifest.guards,
            warnings: manifest.warnings,
            masked: manifest.masked,
            terragrunt: false,
        }
    }
}
