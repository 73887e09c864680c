//! Running `terraform plan` for a unit, and keeping what it gives in the unit's folder.

use std::borrow::Cow;

use tfrelay_core::{
    stored,
    unit::{HookOutputs, PlanNotes, UnitSpec},
};

use crate::{
    change::{Plan, preflight::facts},
    checkout::{Checkout, MASKS_FILE},
    discover,
    engine::{Root, state::State},
    error::Result,
    request::{HookStage, Preflight, RunOptions},
};

pub const PLAN_FILE: &str = "plan.tfplan";

/// Writes the unit's plan, its JSON, its text, its graph and preflight's facts, and returns the state that it starts from.
pub async fn plan_into_files(
    checkout: &Checkout,
    root: &Root<'_>,
    unit: &UnitSpec,
    options: &RunOptions,
    stand_ins: &[String],
) -> Result<(State, PlanNotes, Plan)> {
    let file = |name| checkout.unit_file(&unit.name, name);
    fs_err::create_dir_all(file(""))?;
    let mut planned = root.plan(options, &file(PLAN_FILE)).await?;
    let secrets = checkout.cx.log.secrets();
    let plan = Plan::parse(&planned.json, secrets)?.made_for(options);
    if options.destroys() && !options.is_partial() && !plan.has_changes() {
        let addresses = planned.state.ids.keys();
        planned.notes.vanished = addresses.map(|it| secrets.mask(it)).collect();
    }
    let plan = plan.with_vanished(planned.notes.vanished.iter());
    checkout
        .remote_states
        .note(root, &plan, &planned.state, &mut planned.notes)
        .await?;
    planned.notes.evaluated = discover::evaluate_unknowns(root.cx, &root.dir, &plan, &planned)?;
    planned
        .notes
        .doubts
        .get_or_insert_default()
        .extend(plan.reads.doubts.iter().cloned());
    planned.notes.files_read = plan
        .reads
        .files
        .iter()
        .map(|file| discover::name_from(&root.cx.tree, &root.dir, file))
        .collect();
    plan.learn_replaced_secrets(secrets);
    if options.preflight() != Preflight::Off {
        let apply_role = unit.apply_role_in(&checkout.cx.options)?;
        let known = if stand_ins.is_empty() {
            Cow::Borrowed(&plan)
        } else {
            Cow::Owned(plan.clone().without(stand_ins))
        };
        let facts = root
            .gather_facts(&known, &planned.json, apply_role.as_deref())
            .await;
        fs_err::write(file(facts::FILE), stored::encode(&facts)?)?;
    }
    let masks = secrets
        .redactor()
        .masks_for(&String::from_utf8_lossy(&planned.json));
    fs_err::write(file(MASKS_FILE), stored::encode(&masks)?)?;
    // They are masked now, since the invocation that publishes them may not have seen this unit's variables.
    fs_err::write(file("plan.txt"), secrets.mask(&planned.text))?;
    planned
        .notes
        .warnings
        .iter_mut()
        .for_each(|warning| warning.message = secrets.mask(&warning.message));
    fs_err::write(file("plan.json"), planned.json)?;
    fs_err::write(file("graph.dot"), planned.graph)?;
    Ok((planned.state, planned.notes, plan))
}

/// Runs the `after_plan` hooks on the unit's plan, and keeps what they print beside it.
pub async fn run_after_plan(checkout: &Checkout, root: &Root<'_>, unit: &UnitSpec) -> Result<()> {
    let file = |name| checkout.unit_file(&unit.name, name);
    if root.cx.options.hooks_of(HookStage::AfterPlan).is_empty() {
        return Ok(());
    }
    let after_plan = root.after_plan(unit, &file("plan.json")).await?;
    let outputs = stored::encode(&HookOutputs { after_plan })?;
    Ok(fs_err::write(file(HookOutputs::FILE), outputs)?)
}
