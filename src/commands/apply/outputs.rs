//! An applied unit's outputs, for the result and for the units that depend on it.

use super::Applying;
use crate::{
    change::value::parse_bounded,
    commands::{
        journal::UnitState,
        manifest::Unit,
        plan::upstream::{self, UpstreamOutputs},
    },
    error::{Error, Result},
    store::layout,
    terraform::state::Outputs,
};
use std::collections::BTreeMap;

impl Applying<'_> {
    /// The real outputs of what the unit depends on.
    pub(super) async fn upstream(&self, unit: &Unit) -> Result<BTreeMap<String, Outputs>> {
        let (checkout, run_id) = (&self.approved.checkout, &self.approved.manifest.run_id);
        let mut outputs = BTreeMap::new();
        for other in &unit.depends_on {
            let saved = if self.keeper.unit(other).state == UnitState::Applied {
                self.job
                    .store
                    .read(&outputs_key(run_id, other))
                    .await?
                    .ok_or_else(|| Error::internal(format!("the outputs of {other} are missing")))?
            } else if unit.is_deferred() {
                UpstreamOutputs::current(upstream::read_outside(checkout, other).await?)
            } else {
                UpstreamOutputs::load(checkout, other)?
            };
            saved
                .outputs
                .values()
                .filter(|output| output.sensitive)
                .for_each(|output| self.job.log.secrets().learn_json(&parse_bounded(&output.value)));
            outputs.insert(other.clone(), saved.outputs);
        }
        Ok(outputs)
    }

    pub(super) async fn record_outputs(&self, name: &str, outputs: Outputs) -> Result<()> {
        let redactor = self.job.log.secrets().redactor();
        let public = outputs.iter().filter(|(_, output)| !output.sensitive);
        let public =
            public.map(|(name, output)| (name.clone(), redactor.json(&parse_bounded(&output.value)))).collect();
        if self.approved.manifest.units.iter().any(|unit| unit.depends_on.iter().any(|other| other == name)) {
            self.job
                .store
                .write(&outputs_key(&self.approved.manifest.run_id, name), &UpstreamOutputs::current(outputs))
                .await?;
        }
        self.keeper.edit_unit(name, |log| log.outputs = public);
        Ok(())
    }
}

fn outputs_key(run_id: &str, unit: &str) -> String {
    layout::journal_file(run_id, &format!("outputs-{}.json", crate::digest::short(unit)))
}
