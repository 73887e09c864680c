//! Comparing a source's units with what the stack has applied.

use std::collections::BTreeSet;

use tfrelay_core::{
    apply::{StoredStack, settling},
    base::{
        ids::{RunId, UnitName},
        warning::{Warning, WarningCode},
    },
    run::manifest::{self, Manifest},
    stack::{known_units::KnownUnits, record::StackRecord, selection},
    stored,
    unit::{LastApplied, LeftOut, LeftOutUnit, SECRET_INPUT, Unit, identity::AwsIdentity},
};

use super::Purpose;
use crate::{
    checkout::{Checkout, unpack_off_thread},
    discover::{self, Found},
    drift::record::DriftRecord,
    engine::Context,
    error::{Code, Error, Result},
    job::{Job, JobContext},
    records::stack,
    request::{Only, RunOptions},
    store::{layout, unpack::Origin},
    text,
};

#[derive(Default)]
pub struct LastApply {
    pub record: Option<StackRecord>,
    pub known: KnownUnits,
    is_damaged: bool,
    /// If the last apply was killed, or has not ended.
    pub interruption: Option<Warning>,
}

impl LastApply {
    /// Before anything changes the tree. Gives each unit its inputs, and if some are to be skipped, the others their reasons.
    pub async fn compare(
        job: &Job,
        checkout: &Checkout,
        found: &mut Found,
        options: &RunOptions,
        purpose: Purpose,
    ) -> Result<Self> {
        let needs_stack = [
            ("only: changed", options.only == Some(Only::Changed)),
            ("destroy_removed", options.destroy_removed.is_some()),
            ("dismiss_removed", options.dismiss_removed.is_some()),
        ];
        let Some(stack) = &options.stack else {
            let Some((field, _)) = needs_stack.iter().find(|(_, is_given)| *is_given) else {
                return Ok(Self::default());
            };
            let cause = format!("{field} goes by what a stack has applied, and the request has no stack");
            return Err(Code::InvalidRequest.error(cause, "Give stack a name, the same at every run."));
        };
        let is_tree = found.units.iter().all(Unit::is_in_tree);

        let has_inputs = purpose != Purpose::Drift && (is_tree || options.only == Some(Only::Changed));
        // A pull request's sandbox gets no secret of a unit that it does not plan.
        let aws = Some(&job.aws).filter(|_| purpose != Purpose::Preview);
        let inputs = async { if has_inputs { discover::add_inputs(&checkout.cx, aws, found).await } else { Ok(()) } };
        let stored = async {
            if purpose != Purpose::Preview {
                return stack::read_to_replace(job, stack, &RunId::default()).await;
            }
            // It reads no journal, so it plans the units of an apply that has not ended.
            let (record, version) = job.store.read_unless_damaged(&layout::stack(stack)).await?;
            Ok(StoredStack { record, version, other_journal: None })
        };
        let drifted = async {
            // A preview may not read it.
            let is_needed = options.skips_unchanged() && purpose == Purpose::Approval;
            if is_needed { DriftRecord::drifted_units(job, stack).await } else { Ok(Default::default()) }
        };
        let (stored, drifted, ()) = tokio::try_join!(stored, drifted, inputs)?;
        let record = stored.current();
        let mut known = record.as_ref().map(|record| record.known_units.clone()).unwrap_or_default();
        for inputs in known.0.values_mut().flat_map(|unit| &mut unit.inputs).filter(|_| aws.is_none()) {
            inputs.retain(|name, _| !name.starts_with(SECRET_INPUT));
        }
        known.give_fingerprints(&mut found.units);
        for unit in &mut found.units {
            unit.accepted_access = known.0.get(&unit.name).map(|it| it.accepted_access.clone()).unwrap_or_default();
            let recorded = known.with_inputs_of(unit);
            unit.state = unit.state.take().or_else(|| recorded?.state.clone());
            unit.reason.take_if(|_| !options.skips_unchanged());
        }
        if options.skips_unchanged() {
            selection::give_reasons(&mut found.units, &known, &drifted);
        }
        let interruption = if purpose == Purpose::Approval { interruption(job, &stored).await } else { None };
        Ok(Self { is_damaged: record.is_none() && stored.version.is_some(), record, known, interruption })
    }

    /// The units that `destroy_removed` names, each with the source that last had it.
    pub async fn units_to_destroy(
        &self,
        context: &JobContext<'_>,
        checkout: &Checkout,
        units: &[Unit],
        options: &RunOptions,
    ) -> Result<Vec<Unit>> {
        let mut found = Vec::new();
        let is_asked = options.destroy_removed.is_some();
        for name in is_asked.then(|| self.missing(checkout, units, options).to_destroy).into_iter().flatten() {
            let known = &self.known.0[&name];
            let (mut unit, applied) = from_bundle(context, checkout, &name, &known.bundle_file, None).await?;
            check_account(&name, &applied, options)?;
            unit.reason = Some("the source no longer has it, and destroy_removed names it".into());
            unit.fingerprints = known.fingerprints.clone();
            found.push(unit);
        }
        Ok(found)
    }

    /// From all the units of the run to those that it has planned, those that it leaves out, and the warnings about them.
    pub fn settle(
        &self,
        checkout: &Checkout,
        mut units: Vec<Unit>,
        skipped: &BTreeSet<UnitName>,
        options: &RunOptions,
    ) -> Result<(Vec<Unit>, Vec<LeftOutUnit>, Vec<Warning>)> {
        let mut missing = self.missing(checkout, &units, options);
        let is_tree = units.iter().all(Unit::is_in_tree);
        selection::order_destroys(&mut units, &self.known, options.destroys())?;
        let (planned, unchanged) = selection::without_skipped(units, skipped);
        missing.warnings.extend(self.is_damaged.then(|| {
            let stack = options.stack.as_deref().unwrap_or_default();
            let code = if is_tree { WarningCode::RemovedUnit } else { WarningCode::ChangedGuard };
            code.says(format!(
                "The record of {stack} is damaged, so a removed unit, a changed guard or a lost state would not be noticed."
            ))
        }));
        missing.warnings.extend((!missing.to_destroy.is_empty()).then(|| {
            WarningCode::RemovedUnit.says(format!(
                "The plan will destroy all that {} has. A preview cannot list that, and no policy has judged it.",
                text::list(&missing.to_destroy, 20)
            ))
        }));
        let not_planned = |name| LeftOutUnit { name, why: LeftOut::ToDestroy, depends_on: Vec::new() };
        missing.left_out.extend(missing.to_destroy.into_iter().map(not_planned));
        Ok((planned, [missing.left_out, unchanged].concat(), missing.warnings))
    }

    fn missing(&self, checkout: &Checkout, units: &[Unit], options: &RunOptions) -> selection::Missing {
        selection::missing(options, &self.known, units, |name| discover::is_unit(&checkout.cx.tree, options, name))
    }
}

async fn interruption(job: &Job, stored: &StoredStack) -> Option<Warning> {
    let record = stored.record.as_ref()?;
    let journal = stored.other_journal.as_deref().filter(|journal| journal.run_id == record.run_id)?;
    let summary = match journal.phase.ending() {
        Some(_) => None,
        None => job.summary(&journal.run_id).await.ok(),
    };
    settling::warning_for_next_plan(journal, summary.as_ref())
}

/// A unit as an earlier bundle of the stack has it, with that bundle's manifest. `checking` is the request of a drift
/// check. Without one, the unit is destroyed.
pub async fn from_bundle(
    context: &JobContext<'_>,
    checkout: &Checkout,
    name: &str,
    file: &str,
    checking: Option<&RunOptions>,
) -> Result<(Unit, Manifest)> {
    let folder = format!("removed/{}", file.trim_end_matches(".zip"));
    let applied = open_bundle(context, checkout, file, &folder).await.map_err(|error| Error {
        cause: format!("the source that {name} was last applied from cannot be read: {}", error.cause),
        ..error
    })?;
    let options = checking.map_or(applied.options.clone(), |asked| asked.checking(&applied.options));
    let tables = checking.map_or(applied.unit_tables.clone(), |asked| applied.unit_tables.clone().yielding_to(asked));
    let cx = Context { tree: checkout.source_in(&folder)?, options: options.clone(), ..checkout.cx.clone() };
    let unit = discover::unit_at(&cx, &tables, name, discover::tool_in(&cx.tree.join(name)))?;
    let last_applied = Some(LastApplied { folder, options, is_checked: checking.is_some() }.into());
    Ok((Unit { is_picked: true, last_applied, ..unit }, applied))
}

/// Leaves its source and its manifest in `folder`, where they travel with the new bundle.
async fn open_bundle(context: &JobContext<'_>, checkout: &Checkout, file: &str, folder: &str) -> Result<Manifest> {
    let (store, place) = (&context.job.store, checkout.folder.path.join(folder));
    if !place.exists() {
        let key = layout::stack_bundle(checkout.cx.options.stack.as_deref().unwrap_or_default(), file);
        let zip = context.scratch.path("removed.zip");
        if !store.download(&key, &zip).await? {
            return Err(Code::SourceNotFound.error(
                format!("there is no {}", store.location(&key)),
                "Put the unit back into the source and plan it, with destroy if it is to go. Or name it in dismiss_removed.",
            ));
        }
        unpack_off_thread(&zip, &place, Origin::Bundle).await?;
        ["units", "removed"].iter().for_each(|unused| drop(fs_err::remove_dir_all(place.join(unused))));
    }
    stored::decode(manifest::NAME, &fs_err::read(place.join(manifest::NAME))?)
}

/// In another account Terraform would find none of the resources, and forget them.
fn check_account(unit: &str, applied: &Manifest, options: &RunOptions) -> Result<()> {
    let roles = [applied.options.role_of(unit)?, options.role_of(unit)?];
    let without_role =
        applied.identity.as_ref().and_then(|it| it.principal.as_ref()).filter(|_| applied.options.role_arn.is_none());
    let [old, new] = roles.map(|role| AwsIdentity { principal: role.or(without_role).cloned(), region: None });
    match old.account().filter(|account| new.account() != Some(account)) {
        Some(account) => Err(Code::WrongTarget.error(
            format!("{unit} was applied in account {account}, and would be destroyed from another"),
            "Keep its role in role_arns until it is destroyed.",
        )),
        None => Ok(()),
    }
}
