//! A stack's units, each with the code and the settings that it last applied.

use std::collections::{BTreeMap, BTreeSet};

use tfrelay_core::{
    base::ids::StackName,
    stack::{
        known_units::Progress::{Destroying, Removed},
        record::StackRecord,
    },
    unit::UnitSpec,
};

use crate::{
    checkout::{Checkout, manifest_of},
    discover::{self, Found},
    error::{Code, Result},
    job::JobContext,
    plan::last_apply,
    request::{RunOptions, globs},
    store::layout,
};

/// With the last run's revision. Fields of `asked` override the stored ones.
pub async fn open(
    context: &JobContext<'_>,
    asked: &RunOptions,
    stack: &StackName,
    record: &StackRecord,
) -> Result<(Checkout, Found, Option<String>)> {
    let zip = context.scratch.path("source.zip");
    if !context
        .job
        .store
        .download(&layout::stack_bundle(stack, &record.bundle_file), &zip)
        .await?
    {
        let cause = format!(
            "the bundle of run {}, which {stack} last applied, is not in the store",
            record.run_id
        );
        return Err(Code::SourceNotFound.error(cause, "Apply the stack again, or give a source."));
    }
    let manifest = manifest_of(&zip)?;
    let mut checkout =
        Checkout::from_bundle(context, &zip, &manifest, asked.checking(&manifest.options)).await?;
    checkout.tables = manifest.unit_tables.clone().yielding_to(asked);
    checkout.forget_plans()?;

    // The last run may have covered only some of the units, or have ended before it began others.
    let known = &record.known_units.0;
    let present = known
        .iter()
        .filter(|(_, unit)| ![Removed, Destroying].contains(&unit.progress));
    let folder_of = |name: &str| {
        UnitSpec::named(name, known[name].is_in_fleet)
            .folder()
            .to_owned()
    };
    let is_asked = |name: &str| {
        let options = &checkout.cx.options;
        (asked.units.is_none() && asked.dir.is_none())
            || discover::is_picked(options, &folder_of(name))
    };
    let bundles: BTreeMap<_, _> = present
        .filter(|(name, _)| is_asked(name))
        .map(|(name, unit)| (name, unit.applied_bundle_file()))
        .collect();
    let (newest, others): (BTreeMap<_, _>, BTreeMap<_, _>) = bundles
        .into_iter()
        .partition(|(_, file)| *file == Some(&record.bundle_file));
    if manifest.options.units.is_some() && !newest.is_empty() {
        let whole = &mut checkout.cx.options;
        let folders: BTreeSet<_> = newest.keys().map(|name| folder_of(name)).collect();
        whole.units = Some(
            folders
                .iter()
                .filter_map(|folder| discover::below_dir(whole, folder))
                .map(globs::escape)
                .collect(),
        );
    }
    let mut found = discover::units(&checkout.cx, &checkout.tables).await?;
    // The bundle's code of a unit that the run has left out was never applied.
    let failed: BTreeSet<_> = manifest.failed_units().collect();
    found
        .units
        .retain(|unit| !others.contains_key(&unit.name) && !failed.contains(&unit.name));
    for (name, file) in others {
        found.roots.remove(name);
        if let Some(file) = file {
            found.units.push(
                last_apply::from_bundle(context, &checkout, name, file, Some(asked))
                    .await?
                    .0,
            );
        }
    }
    Ok((checkout, found, manifest.revision))
}
