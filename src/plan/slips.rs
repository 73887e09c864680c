//! Slips in a tree's settings that only its plans can show.

use tfrelay_core::{
    run::manifest::Manifest,
    unit::{Unit, graph::UnitGraph},
};

use crate::{
    change::Plan,
    discover,
    engine::Context,
    error::{Code, Result},
    text,
};

/// `units` holds the skipped ones too. They have no notes, and may declare anything.
pub fn refuse_undeclared_vars(cx: &Context, units: &[Unit]) -> Result<()> {
    let lacks = |unit: &Unit, name: &str| unit.notes.as_ref().is_some_and(|notes| notes.undeclared_vars.contains(name));
    discover::undeclared_var(cx, units, lacks)?.map_or(Ok(()), Err)
}

/// A unit that reads an unknown state during its apply would get old or new outputs, by chance.
pub fn refuse_unknown_order(manifest: &Manifest, plans: &[Plan]) -> Result<()> {
    let graph = UnitGraph::of(&manifest.units);
    let is_ordered = |a: &str, b: &str| graph.closure([a]).contains(b) || graph.closure([b]).contains(a);
    for unit in &manifest.units {
        let Some(unresolved) = unit.unresolved_dependency() else { continue };
        let changing = manifest.unit_names().zip(plans).filter(|(_, plan)| plan.changes_outputs());
        let unordered: Vec<_> = changing.map(|(name, _)| name).filter(|name| !is_ordered(&unit.name, name)).collect();
        if !unordered.is_empty() {
            return Err(Code::DependencyNotApplied.error(
                format!("{} may read outputs that this run changes, of {}", unit.name, text::list(unordered, 10)),
                &unresolved.message,
            ));
        }
    }
    Ok(())
}
