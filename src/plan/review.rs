//! Gathering what the review of a plan needs: its files, what the policies say, and the stack's record.

use tfrelay_core::{
    base::warning::Warning,
    plan::{Review, UnitFiles, in_unit},
    run::{manifest::Manifest, mode::PlanMode},
    stack::record::StackRecord,
};

use super::unplanned_destroys;
use crate::{
    change::{alike::Own, graph::Dependencies},
    checkout::{Checkout, policies::Policies},
    error::Result,
    job::Job,
    store::layout,
};

/// Reviews the plans in the run's folder, by their files alone.
pub fn read(checkout: &Checkout, manifest: Manifest, mode: PlanMode) -> Result<Review> {
    let mut plans = Vec::new();
    let mut files = Vec::new();
    for unit in &manifest.units {
        let name = &unit.spec.name;
        let plan = checkout.plan_of(unit)?;
        // A unit with no provisional plan has neither a plan nor a graph.
        let json = || fs_err::read(checkout.unit_file(name, "plan.json")).unwrap_or_default();
        let dot = fs_err::read_to_string(checkout.unit_file(name, "graph.dot")).unwrap_or_default();
        let own = unit
            .spec
            .place
            .as_ref()
            .map(|place| Own::of(place, &plan, &json()));
        files.push(UnitFiles {
            graph: Dependencies::from_dot(&dot),
            own: own.unwrap_or_default(),
            facts: checkout.facts_of(name)?,
            hook_outputs: checkout.hook_outputs_of(unit)?,
        });
        plans.push(plan);
    }
    Review::new(manifest, mode, plans, files)
}

pub(super) async fn judged(
    checkout: &Checkout,
    manifest: Manifest,
    mode: PlanMode,
    policies: &Policies,
    record: Option<&StackRecord>,
) -> Result<Review> {
    let mut review = read(checkout, manifest, mode)?;
    if mode == PlanMode::Drift {
        return Ok(review);
    }
    review.refuse_unknown_order()?;
    review.assign_waves()?;
    let findings = policy_findings(checkout, &review.manifest, policies).await?;
    let guards = policies.with_guards(&review.manifest.options);
    let unplanned_destroys = unplanned_destroys::of(checkout, &review.manifest, record).await;
    review.judge(findings, guards, record, unplanned_destroys);
    Ok(review)
}

/// Asks the policies and the stack's record again, for an apply that nobody has approved.
pub async fn unapproved_finding(
    job: &Job,
    checkout: &Checkout,
    review: &Review,
    policies: &Policies,
) -> Result<Option<String>> {
    let options = &review.manifest.options;
    let findings = policy_findings(checkout, &review.manifest, policies).await?;
    let mut record: Option<StackRecord> = None;
    if let Some(stack) = &options.stack {
        (record, _) = job.store.read_unless_damaged(&layout::stack(stack)).await?;
    }
    Ok(review.unapproved_finding(findings, &policies.with_guards(options), record.as_ref()))
}

async fn policy_findings(
    checkout: &Checkout,
    manifest: &Manifest,
    policies: &Policies,
) -> Result<Vec<Warning>> {
    let mut all = Vec::new();
    for unit in manifest.units.iter().filter(|unit| unit.has_plan_json()) {
        let findings = policies
            .evaluate(checkout, &checkout.unit_file(&unit.spec.name, "plan.json"))
            .await?;
        all.extend(in_unit(unit, findings));
    }
    Ok(all)
}
