//! The order of units: from the states that they read, and from what `depends_on` states.

use std::collections::BTreeSet;

use tfrelay_core::{
    base::ids::UnitName,
    terraform::remote_state::UsedOutputs,
    unit::graph::{self, StateOwners},
};

use super::Found;
use crate::{
    error::{Code, Result},
    request::items,
    text,
};

impl Found {
    /// `is_in_source` tells of a unit outside the run.
    pub(super) fn connect(&mut self, is_in_source: impl Fn(&str) -> bool) -> Result<()> {
        let mut owners = StateOwners::default();
        let mut shared_state = None;
        for unit in &self.units {
            shared_state = shared_state.or(owners.add(unit).err());
        }
        self.refusal = shared_state.clone().or(self.refusal.take());
        let names: BTreeSet<_> = self.units.iter().map(|unit| unit.name.clone()).collect();
        for unit in &mut self.units {
            let reasons = self.reasons.entry(unit.name.clone()).or_default();
            reasons.extend(
                unit.depends_on
                    .iter()
                    .map(|other| (other.clone(), "a dependency in Terragrunt".into())),
            );
            for ((address, state), used) in self
                .roots
                .get(&unit.name)
                .into_iter()
                .flat_map(|facts| &facts.reads)
            {
                let Some((state, owner)) = state
                    .as_ref()
                    .and_then(|state| Some((state, owners.get(state)?)))
                else {
                    continue;
                };
                // A root may read what its own last apply left.
                if *owner != unit.name {
                    unit.add_dependency(owner, used);
                    reasons
                        .entry(owner.clone())
                        .or_insert_with(|| format!("{address} reads {state}"));
                }
            }
            // A table for many units may name one of them.
            let stated: Vec<_> = items(&unit.settings.depends_on)
                .iter()
                .map(|it| UnitName::from(it.as_str()))
                .filter(|it| *it != unit.name)
                .collect();
            for other in &stated {
                if !names.contains(other) && !is_in_source(other) {
                    let nearest = text::nearest(other, names.iter().map(UnitName::as_str));
                    return Err(Code::InvalidStackFile.error(
                        format!(
                            "tfrelay.toml has {} depend on {other}, which is no unit",
                            unit.name
                        ),
                        nearest.map_or(
                            "Name a unit by its path from the top of the source.".into(),
                            |it| format!("Did you mean {it}?"),
                        ),
                    ));
                }
                unit.add_dependency(other, &UsedOutputs::All);
                reasons
                    .entry(other.clone())
                    .or_insert_with(|| "depends_on in tfrelay.toml".into());
            }
        }
        // A shared state can make a cycle appear where there is none.
        graph::sort(&mut self.units).map_err(|cycle| shared_state.unwrap_or(cycle))
    }
}
