//! Applying a plan that changes nothing. Nobody may have approved it, so none of its programs starts:
//! no Terraform, no provider and no hook.

use super::Applying;
use crate::{
    commands::{journal::UnitState, plan::upstream::UpstreamOutputs, stack},
    error::Result,
    outcome::{Outcome, Status},
    report::summary::Summary,
};

impl Applying<'_> {
    pub(super) async fn record_no_changes(&self, summary: &Summary) -> Result<Outcome> {
        let (manifest, checkout) = (&self.approved.manifest, &self.approved.checkout);
        for unit in &manifest.units {
            self.record_outputs(&unit.name, UpstreamOutputs::load(checkout, &unit.name)?.outputs).await?;
        }
        stack::record_no_changes(self.job, manifest, &self.approved.bundle).await?;
        self.keeper.edit(|journal| journal.units.values_mut().for_each(|unit| unit.state = UnitState::Applied));
        Ok(summary.outcome.with(Status::Applied, "Applied: there was nothing to change."))
    }
}
