//! What a stack has applied, as a plan compares its units with it.

use std::collections::BTreeSet;

use super::Selection;
use crate::{
    base::{
        error::{Code, Result},
        ids::UnitName,
        text,
        warning::{Warning, WarningCode},
    },
    request::{Only, RunOptions},
    run::manifest::Manifest,
    stack::{
        known_units::KnownUnits,
        record::StackRecord,
        selection::{self, DriftedUnits, Missing},
    },
    unit::{LeftOut, LeftOutUnit, PlannedUnit, SECRET_INPUT, UnitSpec, identity::AwsIdentity},
};

/// The stack's last apply. It is empty for a run with no stack.
///
/// [`Self::compare`] comes before the schedule, and tells it which units have changed. [`Self::settle`] comes after it,
/// and accounts for the units that the run has not planned.
#[derive(Default)]
pub struct Baseline {
    pub record: Option<StackRecord>,
    pub known: KnownUnits,
    /// The stack has a record that cannot be read.
    is_damaged: bool,
}

/// The units of a manifest.
pub struct Settled {
    pub planned: Vec<PlannedUnit>,
    pub left_out: Vec<LeftOutUnit>,
    pub warnings: Vec<Warning>,
}

impl Baseline {
    pub fn without_stack(options: &RunOptions) -> Result<Self> {
        let needing_stack = [
            ("only: changed", options.only == Some(Only::Changed)),
            ("destroy_removed", options.destroy_removed.is_some()),
            ("dismiss_removed", options.dismiss_removed.is_some()),
        ];
        match needing_stack.into_iter().find(|(_, is_given)| *is_given) {
            None => Ok(Self::default()),
            Some((field, _)) => Err(Code::InvalidRequest.error(
                format!("{field} goes by what a stack has applied, and the request has no stack"),
                "Give stack a name, the same at every run.",
            )),
        }
    }

    /// `is_stored` tells whether the stack has a record, readable or not.
    pub fn new(record: Option<StackRecord>, is_stored: bool) -> Self {
        let known = record
            .as_ref()
            .map(|record| record.known_units.clone())
            .unwrap_or_default();
        Self {
            is_damaged: is_stored && record.is_none(),
            record,
            known,
        }
    }

    /// This is for a plan that may not look up the versions of secrets.
    pub fn ignore_secrets(&mut self) {
        for inputs in self.known.0.values_mut().flat_map(|unit| &mut unit.inputs) {
            inputs.retain(|name, _| !name.starts_with(SECRET_INPUT));
        }
    }

    /// Gives each unit what the record knows of it. If the run skips unchanged units, it gives the others their reasons.
    pub fn compare(&self, units: &mut [UnitSpec], options: &RunOptions, drifted: &DriftedUnits) {
        self.known.give_fingerprints(units);
        for unit in &mut *units {
            if let Some(applied) = self.known.0.get(&unit.name) {
                unit.accepted_access.clone_from(&applied.accepted_access);
            }
            if unit.state.is_none() {
                unit.state = self
                    .known
                    .with_inputs_of(unit)
                    .and_then(|applied| applied.state.clone());
            }
            if !options.skips_unchanged() {
                unit.reason = None;
            }
        }
        if options.skips_unchanged() {
            selection::give_reasons(units, &self.known, drifted);
        }
    }

    /// `missing` says what becomes of the stack's units that the selection lacks.
    pub fn settle(
        &self,
        selection: Selection,
        missing: Missing,
        options: &RunOptions,
    ) -> Result<Settled> {
        let Selection {
            mut units,
            mut plans,
            failed,
            mut warnings,
            ..
        } = selection;
        warnings.extend(missing.warnings);
        if self.is_damaged {
            let is_tree = units.iter().all(UnitSpec::is_in_tree);
            let code = if is_tree {
                WarningCode::RemovedUnit
            } else {
                WarningCode::ChangedGuard
            };
            warnings.push(code.says(format!(
                "The record of {} is damaged, so a removed unit, a changed guard or a lost state would not be noticed.",
                options.stack.as_deref().unwrap_or_default()
            )));
        }
        if !missing.to_destroy.is_empty() {
            warnings.push(WarningCode::RemovedUnit.says(format!(
                "The plan will destroy all that {} has. A preview cannot list that, and no policy has judged it.",
                text::list(&missing.to_destroy, 20)
            )));
        }

        let with_why = |spec: UnitSpec| LeftOutUnit {
            why: failed[&spec.name].clone(),
            name: spec.name,
            depends_on: spec.depends_on,
            has_just_left: false,
        };
        let failed = units.extract_if(.., |unit| failed.contains_key(&unit.name));
        let failed: Vec<_> = failed.map(with_why).collect();

        selection::order_destroys(&mut units, &self.known, options.destroys())?;
        let names = units.iter().map(|unit| &unit.name);
        let skipped: BTreeSet<UnitName> = names
            .filter(|name| !plans.contains_key(*name))
            .cloned()
            .collect();
        let (specs, unchanged) = selection::without_skipped(units, &skipped);
        let with_plan = |spec: UnitSpec| {
            let plan = plans.remove(&spec.name)?;
            Some(PlannedUnit { spec, ..plan })
        };
        let planned = specs.into_iter().filter_map(with_plan).collect();

        let to_destroy = |name| LeftOutUnit {
            name,
            why: LeftOut::ToDestroy,
            has_just_left: false,
            depends_on: Vec::new(),
        };
        let mut left_out = missing.left_out;
        left_out.extend(missing.to_destroy.into_iter().map(to_destroy));
        left_out.extend(unchanged);
        left_out.extend(failed);
        Ok(Settled {
            planned,
            left_out,
            warnings,
        })
    }
}

/// In another account Terraform would find none of the resources, and forget them.
pub fn check_account_of_destroy(
    unit: &UnitSpec,
    applied: &Manifest,
    options: &RunOptions,
) -> Result<()> {
    let roles = [unit.role_in(&applied.options)?, unit.role_in(options)?];
    let without_role = applied
        .identity
        .as_ref()
        .and_then(|it| it.principal.as_ref())
        .filter(|_| applied.options.role_arn.is_none());
    let [old, new] = roles.map(|role| AwsIdentity {
        principal: role.or(without_role.cloned()),
        region: None,
    });
    match old
        .account()
        .filter(|account| new.account() != Some(account))
    {
        Some(account) => Err(Code::WrongTarget.error(
            format!(
                "{} was applied in account {account}, and would be destroyed from another",
                unit.name
            ),
            "Keep its role in role_arns, or in fleet.role_name, until it is destroyed.",
        )),
        None => Ok(()),
    }
}
