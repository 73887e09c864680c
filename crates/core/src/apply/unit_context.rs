//! One unit's view of the apply.

use super::{
    Effect, OutputsFrom, UnitEffect, approval::ApprovedPlan, lease::JournalLease, machine::Context,
    stack_claim::StackClaim,
};
use crate::{
    base::ids::UnitName,
    change::Plan,
    run::journal::{UnitLog, UnitState},
    unit::PlannedUnit,
};

/// What an attempt may know and do.
pub struct UnitContext<'a, 'b> {
    pub at: usize,
    pub lease: &'a mut JournalLease,
    pub approved: &'a ApprovedPlan,
    pub stack: &'a mut StackClaim,
    pub cx: &'a mut Context<'b>,
}

impl<'a> UnitContext<'a, '_> {
    pub fn manifest(&self) -> &'a PlannedUnit {
        &self.approved.manifest.units[self.at]
    }

    pub fn plan(&self) -> &'a Plan {
        &self.approved.plans[self.at]
    }

    pub fn log(&self) -> &UnitLog {
        &self.lease.journal().units[&self.manifest().spec.name]
    }

    pub fn edit(&mut self) -> &mut UnitLog {
        self.lease.edit_unit(&self.manifest().spec.name)
    }

    pub fn warn(&mut self, warning: String) {
        let secrets = &self.cx.invocation.secrets;
        self.edit().warn(warning, secrets);
    }

    pub fn ask(&mut self, effect: UnitEffect) {
        self.cx.effects.push(Effect::Unit(self.at, effect));
    }

    /// Whether the lock is one that this run's Terraform took, and that Terraform has certainly ended.
    pub fn has_left(&self, lock_id: &str) -> bool {
        self.log().owner.is_none() && self.log().lock_id.as_deref() == Some(lock_id)
    }

    pub fn unlock_command(&self, lock_id: &str) -> String {
        let role = self
            .manifest()
            .spec
            .role_in(&self.approved.options)
            .ok()
            .flatten();
        let role = role
            .map(|role| format!(" --role-arn {role}"))
            .unwrap_or_default();
        let (run_id, flags) = (
            &self.approved.manifest.run_id,
            &self.cx.invocation.command_flags,
        );
        format!("`tfrelay unlock {lock_id} --run-id {run_id}{role}{flags}`")
    }

    /// Whether Terragrunt hands its outputs to another unit of the run.
    pub fn has_readers(&self) -> bool {
        let name = &self.manifest().spec.name;
        match &self.lease.journal().batch {
            Some(batch) => batch.outputs_needed_of.contains(name),
            None => self
                .approved
                .manifest
                .units
                .iter()
                .any(|other| other.spec.terragrunt_dependencies().contains(name)),
        }
    }

    pub fn upstream(&self) -> Vec<OutputsFrom> {
        let journal = self.lease.journal();
        let source = |other: &UnitName| match journal.units.get(other) {
            Some(log) if log.state == UnitState::Applied => OutputsFrom::ThisApply,
            _ if journal
                .batch
                .as_ref()
                .is_some_and(|batch| batch.applied.contains(other)) =>
            {
                OutputsFrom::ThisApply
            }
            _ if self.manifest().is_deferred() => OutputsFrom::State,
            _ => OutputsFrom::Bundle,
        };
        self.manifest()
            .spec
            .terragrunt_dependencies()
            .iter()
            .map(source)
            .collect()
    }
}
