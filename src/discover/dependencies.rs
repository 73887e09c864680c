//! The order of units: from the states that they read, and from what `depends_on` states.

use std::collections::BTreeMap;

use tfrelay_core::{
    base::ids::{StateId, UnitName},
    terraform::remote_state::UsedOutputs,
    unit::{Unit, graph::UnitGraph},
};

use super::Found;
use crate::{
    error::{Code, Result},
    request::items,
    text,
};

/// The unit that writes each state.
pub fn owners(units: &[Unit]) -> Result<BTreeMap<StateId, UnitName>> {
    let mut owners = BTreeMap::new();
    for (unit, state) in units.iter().filter_map(|unit| Some((&unit.name, unit.state.as_ref()?))) {
        if let Some(other) = owners.insert(state.clone(), unit.clone()) {
            return Err(Code::SharedState.error(
                format!("{other} and {unit} keep their state in the same place, {state}"),
                "Give each a key or a workspace of its own, or leave one out of units.",
            ));
        }
    }
    Ok(owners)
}

impl Found {
    /// `is_in_source` tells of a unit outside the run.
    pub(super) fn connect(&mut self, is_in_source: impl Fn(&str) -> bool) -> Result<()> {
        let owners = owners(&self.units)?;
        let names: Vec<_> = self.units.iter().map(|unit| unit.name.clone()).collect();
        for unit in &mut self.units {
            let reasons = self.reasons.entry(unit.name.clone()).or_default();
            reasons.extend(unit.depends_on.iter().map(|other| (other.clone(), "a dependency in Terragrunt".into())));
            for ((address, state), used) in self.roots.get(&unit.name).into_iter().flat_map(|facts| &facts.reads) {
                let Some((state, owner)) = state.as_ref().and_then(|state| owners.get_key_value(state)) else {
                    continue;
                };
                // A root may read what its own last apply left.
                if *owner != unit.name {
                    unit.add_dependency(owner, used);
                    reasons.entry(owner.clone()).or_insert_with(|| format!("{address} reads {state}"));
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
                        format!("tfrelay.toml has {} depend on {other}, which is no unit", unit.name),
                        nearest.map_or("Name a unit by its path from the top of the source.".into(), |it| {
                            format!("Did you mean {it}?")
                        }),
                    ));
                }
                unit.add_dependency(other, &UsedOutputs::All);
                reasons.entry(other.clone()).or_insert_with(|| "depends_on in tfrelay.toml".into());
            }
        }
        sort(&mut self.units)
    }
}

/// Dependencies first.
pub fn sort(units: &mut [Unit]) -> Result<()> {
    let graph = UnitGraph::of(&*units);
    let places: BTreeMap<_, _> = graph.sorted()?.into_iter().zip(0..).collect();
    units.sort_by_key(|unit| -> usize { places[&unit.name] });
    Ok(())
}
