//! What Terraform has told of each unit's state and of those that it reads. It has the last word on the order.

use serde::{Deserialize, Serialize};
use tfrelay_core::{
    base::ids::StateId,
    stack::known_units::KnownUnits,
    stored,
    terraform::remote_state::UsedOutputs,
    unit::{Tool, Unit, graph::UnitGraph},
};

use crate::{checkout::Checkout, discover, error::Result, files};

/// It outlasts a plan that has to be made again.
pub const FILE: &str = "observed.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Observed {
    /// `None` if the backend's settings do not tell it from another.
    pub state: Option<StateId>,
    pub reads: Vec<(StateId, UsedOutputs)>,
}

impl Observed {
    pub fn load(checkout: &Checkout, unit: &str) -> Self {
        let bytes = fs_err::read(checkout.unit_file(unit, FILE)).unwrap_or_default();
        stored::decode(unit, &bytes).unwrap_or_default()
    }

    pub fn save(&self, checkout: &Checkout, unit: &str) -> Result<()> {
        Ok(files::write_atomic(&checkout.unit_file(unit, FILE), &stored::encode(self)?)?)
    }
}

/// In the place of what the code and the stack's record say.
pub fn add_states(checkout: &Checkout, units: &mut [Unit]) {
    units.iter_mut().for_each(|unit| unit.state = Observed::load(checkout, &unit.name).state.or(unit.state.take()));
}

/// Adds those that the code alone did not show: from this run's plans, and from the last apply of a unit that has not changed.
pub fn add_dependencies(checkout: &Checkout, known: &KnownUnits, units: &mut [Unit]) -> Result<()> {
    let owners = discover::owners(units)?;
    // A unit that is destroyed reads what is there now.
    for at in (0..units.len()).filter(|at| units[*at].last_applied.is_none()).collect::<Vec<_>>() {
        let observed = Observed::load(checkout, &units[at].name).reads;
        let recorded = known.with_inputs_of(&units[at]);
        let reads =
            observed.iter().map(|(state, used)| (state, used)).chain(recorded.into_iter().flat_map(|it| &it.reads));
        for (owner, used) in reads.filter_map(|(state, used)| Some((owners.get(state)?, used))) {
            // Terragrunt knows nothing of these reads, and so runs a tree in which they form a cycle.
            let closes_cycle = || UnitGraph::of(&*units).closure([owner.as_str()]).contains(&*units[at].name);
            if *owner != units[at].name && (units[at].tool == Tool::Engine || !closes_cycle()) {
                units[at].add_dependency(owner, used);
            }
        }
    }
    discover::sort(units)
}
