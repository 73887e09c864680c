//! Each variable of a tree goes only to the units that declare it, so with a misspelt name they would apply defaults.

use std::collections::BTreeSet;

use tfrelay_core::unit::UnitSpec;

use super::{dir_of, picked};
use crate::{
    engine::{Context, modules},
    error::{Code, Error, Result},
    request::entries,
};

/// `lacks` tells whether a unit is known not to declare a name. Of a Terragrunt unit, only its plan can tell that.
pub fn undeclared_var(
    cx: &Context,
    units: &[UnitSpec],
    lacks: impl Fn(&UnitSpec, &str) -> bool,
) -> Result<Option<Error>> {
    let mut lacking = BTreeSet::new();
    let mut used = BTreeSet::new();
    for unit in units.iter().filter(|unit| unit.last_applied.is_none()) {
        for (name, _) in entries(&cx.options.vars).chain(entries(&unit.settings.vars)) {
            if lacks(unit, name) {
                lacking.insert(name)
            } else {
                used.insert(name)
            };
        }
    }
    for name in lacking.difference(&used) {
        if !is_declared_outside(cx, units, name)? {
            let cause = format!("vars sets `{name}`, which no unit that gets it declares");
            return Ok(Some(
                Code::UnknownVariable.error(cause, "Correct the name, or remove it."),
            ));
        }
    }
    Ok(None)
}

/// Whether a plain root that is not among `units` declares the variable.
fn is_declared_outside(cx: &Context, units: &[UnitSpec], variable: &str) -> Result<bool> {
    let others = picked::folders(&cx.tree, ".")?
        .into_iter()
        .filter(|name| units.iter().all(|unit| *name != unit.folder()));
    let mut modules =
        others.filter_map(|name| modules::read(&dir_of(&cx.tree, &name), cx.options.engine()).ok());
    Ok(modules
        .any(|module| picked::has_backend(&module) && module.variables.contains_key(variable)))
}
