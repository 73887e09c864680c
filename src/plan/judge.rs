//! Judging a finished plan: its warnings, and whether a guard or a policy refuses it.

use std::{borrow::Cow, collections::BTreeMap};

use tfrelay_core::{
    base::warning::{Warning, WarningCode},
    run::manifest::Manifest,
    stack::{record::StackRecord, since_last_apply},
    unit::{PlanKind, Unit},
};

use super::outside;
use crate::{
    change::{
        Plan, ResourceChange,
        access::{self, AccessChange, Surroundings},
        graph::Dependencies,
        guards,
        risk::{self, Risk},
        warnings,
    },
    checkout::{
        Checkout,
        policies::{self, Policies},
    },
    error::{Error, Result},
    job::Job,
    report::Purpose,
    request::items,
    store::layout,
    text,
};

pub struct Planned {
    pub manifest: Manifest,
    pub purpose: Purpose,
    /// One for each of the manifest's units.
    pub plans: Vec<Plan>,
    /// All that each plan's refresh has found. The plans keep only what a reviewer is shown of it.
    refreshed: Vec<Vec<ResourceChange>>,
    pub graphs: Vec<Dependencies>,
    pub access: Vec<Vec<AccessChange>>,
    pub risks: Vec<Vec<Risk>>,
    pub warnings: Vec<Warning>,
    pub refusal: Option<Error>,
}

impl Planned {
    /// With the warnings that follow from the stage's files alone.
    pub fn read(checkout: &Checkout, mut manifest: Manifest, purpose: Purpose) -> Result<Self> {
        let mut plans = manifest.units.iter().map(|unit| checkout.plan_of(unit)).collect::<Result<Vec<_>>>()?;
        let refreshed = plans.iter().map(|plan| plan.drift.clone()).collect();
        let of_drift = outside::keep_real_changes(&mut manifest, &mut plans, purpose)?;
        let options = &manifest.options;
        let (mut graphs, mut access, mut risks, mut found) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        // Units that share a module or a root file share its warnings.
        let mut noted: BTreeMap<_, Vec<&Unit>> = BTreeMap::new();
        for ((unit, plan), of_drift) in manifest.units.iter().zip(&plans).zip(of_drift) {
            let graph = Dependencies::from_dot(
                &fs_err::read_to_string(checkout.unit_file(&unit.name, "graph.dot")).unwrap_or_default(),
            );
            let mut own = match (&unit.plan_kind, purpose) {
                (_, Purpose::Drift) => Vec::new(),
                (PlanKind::Unseen { why }, _) => {
                    vec![WarningCode::DeferredUnit.says(format!("No preview could be made: {why}"))]
                }
                _ => warnings::of(plan, &graph),
            };
            let identity = manifest.identity_of(&unit.name)?;
            let surroundings = Surroundings::of(unit, &identity);
            // A preview's values may have come from stand-ins.
            let notes = unit.notes.as_ref().filter(|_| !unit.is_deferred());
            let judged = notes.map_or(Cow::Borrowed(plan), |notes| plan.with(&notes.evaluated));
            let of_changes = access::of(&judged, surroundings);
            risks.push(risk::of(&judged, &of_changes, surroundings));
            let reach = if plan.is_check { of_drift } else { of_changes };
            own.extend(warnings::of_access(plan, &reach));
            access.push(reach);
            let of_notes = unit.notes.iter().flat_map(|notes| warnings::of_notes(plan, notes, options));
            for Warning { code, message } in of_notes {
                let is_about_apply =
                    matches!(code, WarningCode::RunsCode | WarningCode::SharedRole | WarningCode::MissingProgram);
                if purpose != Purpose::Drift || !is_about_apply {
                    noted.entry((code, message)).or_default().push(unit);
                }
            }
            found.extend(in_unit(unit, own));
            graphs.push(graph);
        }
        found.extend(noted.into_iter().map(|((code, message), units)| {
            let names = text::list(units.iter().map(|unit| &unit.name), 5);
            code.says(if units[0].is_in_tree() { format!("{names}: {message}") } else { message })
        }));
        found.extend(manifest.warnings.iter().cloned());
        if options.refresh == Some(false) {
            found.push(
                WarningCode::NoRefresh
                    .says("refresh is false, so the plan misses whatever has changed outside Terraform."),
            );
        }
        if !items(&options.targets).is_empty() {
            found.push(
                WarningCode::PartialPlan
                    .says(format!("Only {} and what that needs was planned.", text::list(items(&options.targets), 10))),
            );
        }
        if manifest.identity.as_ref().is_some_and(|identity| identity.account().is_none()) {
            found.push(WarningCode::UnknownAccount.says(
                "tfrelay has no AWS credentials here, so it cannot tell the account. An apply that has some is refused.",
            ));
        }
        found.extend(hooks(&manifest.units).filter(|_| purpose != Purpose::Drift));
        Ok(Self { manifest, purpose, plans, refreshed, graphs, access, risks, warnings: found, refusal: None })
    }

    /// With the plans as Terraform has saved them.
    pub fn into_saved(self) -> (Manifest, Vec<Plan>) {
        let plans = self.plans.into_iter().zip(self.refreshed).map(|(plan, drift)| Plan { drift, ..plan });
        (self.manifest, plans.collect())
    }

    async fn policy_findings(&self, checkout: &Checkout, policies: &Policies) -> Result<Vec<Warning>> {
        let mut all = Vec::new();
        for unit in self.manifest.units.iter().filter(|unit| !matches!(unit.plan_kind, PlanKind::Unseen { .. })) {
            all.extend(in_unit(unit, policies.evaluate(checkout, &checkout.unit_file(&unit.name, "plan.json")).await?));
        }
        Ok(all)
    }

    /// For an apply that nobody has approved: what the plan may have left unsaid, or could not know.
    pub async fn unapproved_finding(
        &self,
        job: &Job,
        checkout: &Checkout,
        policies: &Policies,
    ) -> Result<Option<String>> {
        let Manifest { run_id, options, compared_with, .. } = &self.manifest;
        let mut findings = self.policy_findings(checkout, policies).await?;
        if let Some(stack) = &options.stack
            && let (Some(record), _) = job.store.read_unless_damaged::<StackRecord>(&layout::stack(stack)).await?
            && record.run_id != *run_id
        {
            findings.extend(since_last_apply::differences(&record, &self.manifest, &policies.with_guards(options)));
            // A later apply has written the state, and the check for a stale plan says so.
            let is_overtaken = compared_with.as_ref() != Some(&record.run_id);
            findings.retain(|finding| !is_overtaken || finding.code != WarningCode::LostState);
        }
        Ok(findings.into_iter().next().map(|finding| finding.message))
    }

    /// Adds what the policies, the guards and the stack's last apply have to say.
    pub async fn judge(
        mut self,
        checkout: &Checkout,
        policies: &Policies,
        record: Option<&StackRecord>,
    ) -> Result<Self> {
        if self.purpose == Purpose::Drift {
            return Ok(self);
        }
        super::slips::refuse_unknown_order(&self.manifest, &self.plans)?;
        self.warnings.extend(self.policy_findings(checkout, policies).await?);
        let guards = policies.with_guards(&self.manifest.options);
        let mut differences =
            record.map_or(Vec::new(), |it| since_last_apply::differences(it, &self.manifest, &guards));
        if record.is_some_and(|record| record.guards.is_none()) && self.plans.iter().any(Plan::has_changes) {
            let message = "An earlier release made the last apply, and did not record its guards, policies or account.";
            differences.push(WarningCode::ChangedGuard.says(message));
        }
        self.warnings.extend(differences.clone());
        self.manifest.warnings.extend(differences);
        self.manifest.guards = Some(guards);
        let manifest = &self.manifest;
        let guarded = super::unplanned_destroys::of(checkout, manifest, record).await.and_then(|unplanned| {
            let unplanned = unplanned.iter().map(|(unit, plan)| (unit, plan));
            guards::check(&manifest.options, manifest.unit_names().zip(&self.plans).chain(unplanned))
        });
        self.refusal = guarded.err().or_else(|| policies::denial(&self.warnings));
        Ok(self)
    }
}

fn in_unit(unit: &Unit, warnings: Vec<Warning>) -> impl Iterator<Item = Warning> + use<> {
    let place = unit.label();
    warnings.into_iter().map(move |warning| warning.code.says(place.clone() + &warning.message))
}

fn hooks(units: &[Unit]) -> Option<Warning> {
    let names: std::collections::BTreeSet<_> = units.iter().flat_map(|unit| &unit.hooks).collect();
    let places = units.iter().filter(|unit| !unit.hooks.is_empty()).map(|unit| &unit.name);
    (!names.is_empty()).then(|| {
        WarningCode::RunsCode.says(format!(
            "Terragrunt hooks run commands, perhaps as the apply role, in {}: {}.",
            text::list(places, 10),
            text::list(names, 10)
        ))
    })
}
