//! Applying a plan that changes nothing. Nobody may have approved it, so none of its programs starts:
//! no Terraform, no provider and no hook.

use super::Applying;
use crate::{
    error::Result,
    outcome::{Outcome, Status},
    report::summary::Summary,
    run::{journal::UnitState, plan::upstream::Offer, stack},
};

impl Applying<'_> {
    pub(super) async fn record_no_changes(&self, summary: &Summary) -> Result<Outcome> {
        let (manifest, stage) = (&self.approved.manifest, &self.approved.stage);
        for unit in &manifest.units {
            self.record_outputs(&unit.name, Offer::load(stage, &unit.name)?.outputs).await?;
        }
        stack::record_no_changes(self.job, manifest, &self.approved.bundle).await?;
        self.keeper.edit(|journal| journal.units.values_mut().for_each(|unit| unit.state = UnitState::Applied));
        Ok(summary.outcome.with(Status::Applied, "Applied: there was nothing to change."))
    }
}
