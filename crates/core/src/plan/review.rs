//! Judging a finished plan: its risks, its warnings, and whether a guard or a policy refuses it.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    outside,
    waves::{self, Candidate},
};
use crate::{
    base::{
        error::{Code, Error, Result},
        ids::UnitName,
        text,
        warning::{Warning, WarningCode},
    },
    change::{
        Plan, ResourceChange,
        access::{self, AccessChange, Surroundings},
        alike::Own,
        graph::Dependencies,
        guards,
        moves::Suggestion,
        preflight::{Judgement, facts::Facts},
        risk::{self, Risk},
        warnings,
    },
    request::{HookStage, command_line, items},
    run::{
        manifest::{Manifest, may_change},
        mode::{PlanMode, Release},
    },
    stack::{record::StackRecord, since_last_apply},
    unit::{HookOutput, PlanKind, PlannedUnit, graph::UnitGraph},
};

/// A run's plans with all that is said of them.
///
/// [`Self::new`] finds what follows from the run's own files, so an apply can make the same review from the bundle. A
/// plan then adds the policies and the stack with [`Self::judge`], and publishes [`Self::report`].
pub struct Review {
    pub manifest: Manifest,
    pub mode: PlanMode,
    /// There is one for each of the manifest's units. Of its drift, it keeps only what a reviewer is shown.
    pub plans: Vec<Plan>,
    pub warnings: Vec<Warning>,
    /// A refused plan leaves its reports and no bundle.
    pub refusal: Option<Error>,
    pub(super) units: Vec<UnitReview>,
}

/// What a unit's folder holds beside its plan.
pub struct UnitFiles {
    pub graph: Dependencies,
    pub own: Own,
    pub facts: Option<Facts>,
    pub hook_outputs: Vec<HookOutput>,
}

pub(super) struct UnitReview {
    pub graph: Dependencies,
    pub own: Own,
    pub access: Vec<AccessChange>,
    pub risks: Vec<Risk>,
    pub preflight: Judgement,
    /// Its deletes that are only a change of address.
    pub moves: Vec<Suggestion>,
    pub facts: Option<Facts>,
    pub hook_outputs: Vec<HookOutput>,
    /// This is all that the plan's refresh has found.
    refreshed: Vec<ResourceChange>,
}

impl Review {
    /// There is a plan and the other files for each of the manifest's units.
    pub fn new(
        mut manifest: Manifest,
        mode: PlanMode,
        mut plans: Vec<Plan>,
        files: Vec<UnitFiles>,
    ) -> Result<Self> {
        let refreshed: Vec<_> = plans.iter().map(|plan| plan.drift.clone()).collect();
        let access_by_drift = outside::keep_real_changes(&mut manifest, &mut plans, mode)?;
        let mut units = Vec::new();
        let mut warnings = Vec::new();
        let facts = files.into_iter().zip(refreshed).zip(access_by_drift);
        for ((unit, plan), ((files, refreshed), access_by_drift)) in
            manifest.units.iter().zip(&plans).zip(facts)
        {
            let identity = manifest.identity_of(&unit.spec)?;
            let surroundings = Surroundings::of(unit, &identity);
            let UnitFiles {
                graph,
                own,
                facts,
                hook_outputs,
            } = files;
            let judged = as_judged(unit, plan);
            let access_by_changes = access::of(&judged, surroundings);
            let risks = risk::of(&judged, &access_by_changes, surroundings);
            let access = if plan.is_check {
                access_by_drift
            } else {
                access_by_changes
            };

            let mut found = match &unit.plan_kind {
                _ if mode == PlanMode::Drift => Vec::new(),
                PlanKind::Unseen { why } => {
                    vec![
                        WarningCode::DeferredUnit
                            .says(format!("No provisional plan could be made: {why}")),
                    ]
                }
                PlanKind::Saved(_) | PlanKind::Provisional { .. } => warnings::of(plan, &graph),
            };
            found.extend(warnings::of_access(plan, &access));
            if let Some((repair, notes)) = unit.repair().zip(unit.notes.as_ref()) {
                found.push(WarningCode::StateRepair.says(repair.in_words(&notes.state)));
            }
            warnings.extend(in_unit(unit, found));
            units.push(UnitReview {
                graph,
                own,
                access,
                risks,
                preflight: Judgement::default(),
                moves: Vec::new(),
                facts,
                hook_outputs,
                refreshed,
            });
        }
        warnings.extend(warnings_of_notes(&manifest, &plans, mode));
        warnings.extend(warnings_of_run(&manifest));
        if mode != PlanMode::Drift {
            warnings.extend(terragrunt_hooks(&manifest.units));
            warnings.extend(hooks_of_apply(&manifest, &plans));
        }
        let mut review = Self {
            manifest,
            mode,
            plans,
            warnings,
            refusal: None,
            units,
        };
        if mode != PlanMode::Drift {
            review.add_preflight();
            review.add_moves();
        }
        Ok(review)
    }

    /// Only a release that nothing refuses gets a bundle.
    pub fn release(&self) -> Option<Release> {
        self.mode.release().filter(|_| self.refusal.is_none())
    }

    /// Returns the plans as Terraform has saved them.
    pub fn into_saved(self) -> (Manifest, Vec<Plan>) {
        let plans = self.plans.into_iter().zip(self.units);
        let plans = plans.map(|(plan, unit)| Plan {
            drift: unit.refreshed,
            ..plan
        });
        (self.manifest, plans.collect())
    }

    /// A unit that reads an unknown state during its apply would get old or new outputs, by chance.
    pub fn refuse_unknown_order(&self) -> Result<()> {
        let graph = UnitGraph::of(self.manifest.specs());
        let is_ordered =
            |a: &str, b: &str| graph.closure([a]).contains(b) || graph.closure([b]).contains(a);
        for unit in &self.manifest.units {
            let Some(unresolved) = unit.unresolved_dependency() else {
                continue;
            };
            let name = &unit.spec.name;
            let changing = self
                .manifest
                .unit_names()
                .zip(&self.plans)
                .filter(|(_, plan)| plan.changes_outputs());
            let unordered: Vec<_> = changing
                .map(|(other, _)| other)
                .filter(|other| !is_ordered(name, other))
                .collect();
            if !unordered.is_empty() {
                return Err(Code::DependencyNotApplied.error(
                    format!(
                        "{name} may read outputs that this run changes, of {}",
                        text::list(unordered, 10)
                    ),
                    &unresolved.message,
                ));
            }
        }
        Ok(())
    }

    /// Gives each unit of a fleet its wave.
    pub fn assign_waves(&mut self) -> Result<()> {
        let Some(fleet) = &self.manifest.options.fleet else {
            return Ok(());
        };
        let no_place = Default::default();
        let mut candidates = Vec::new();
        for (unit, plan) in self.manifest.units.iter().zip(&self.plans) {
            let place = unit.spec.place.as_ref().unwrap_or(&no_place);
            candidates.push(Candidate {
                name: &unit.spec.name,
                place,
                has_changes: may_change(unit, plan),
            });
        }
        let waves = waves::assign(fleet, &candidates, &self.manifest.apply_order())?;
        self.manifest
            .units
            .iter_mut()
            .for_each(|unit| unit.wave = waves[&unit.spec.name]);
        Ok(())
    }

    /// Adds what the policies have found, and what the guards and the stack's last apply have to say.
    /// `unplanned_destroys` stand for the removed units that a preview cannot plan.
    pub fn judge(
        &mut self,
        policy_findings: Vec<Warning>,
        guards: BTreeSet<String>,
        record: Option<&StackRecord>,
        unplanned_destroys: Result<Vec<(UnitName, Plan)>>,
    ) {
        self.warnings.extend(policy_findings);
        if let Some(record) = record {
            let mut differences = since_last_apply::differences(record, &self.manifest, &guards);
            if record.guards.is_none() && self.plans.iter().any(Plan::has_changes) {
                let message = "An earlier release made the last apply, and did not record its guards, policies or account.";
                differences.push(WarningCode::ChangedGuard.says(message));
            }
            self.warnings.extend(differences.clone());
            self.manifest.warnings.extend(differences);
        }
        self.manifest.guards = Some(guards);

        let guarded = unplanned_destroys.and_then(|unplanned| {
            let planned = self.manifest.unit_names().zip(&self.plans);
            let unplanned = unplanned.iter().map(|(name, plan)| (name, plan));
            guards::check(&self.manifest.options, planned.chain(unplanned))
        });
        self.refusal = guarded.err().or_else(|| denial(&self.warnings));
    }

    /// This is for an apply that nobody has approved. It finds what the plan may have left unsaid, or could not know.
    pub fn unapproved_finding(
        &self,
        mut findings: Vec<Warning>,
        guards: &BTreeSet<String>,
        record: Option<&StackRecord>,
    ) -> Option<String> {
        if let Some(record) = record.filter(|record| record.run_id != self.manifest.run_id) {
            findings.extend(since_last_apply::differences(
                record,
                &self.manifest,
                guards,
            ));
            // A later apply has written the state, and the check for a stale plan says so.
            let is_overtaken = self.manifest.compared_with.as_ref() != Some(&record.run_id);
            findings.retain(|finding| !is_overtaken || finding.code != WarningCode::LostState);
        }
        findings.into_iter().next().map(|finding| finding.message)
    }
}

/// Returns the plan with the values that tfrelay has worked out. A provisional plan's may have come from stand-ins.
pub fn as_judged<'a>(unit: &PlannedUnit, plan: &'a Plan) -> Cow<'a, Plan> {
    let notes = unit.notes.as_ref().filter(|_| !unit.is_deferred());
    notes.map_or(Cow::Borrowed(plan), |notes| plan.with(&notes.evaluated))
}

pub fn denial(findings: &[Warning]) -> Option<Error> {
    let denied: Vec<_> = findings
        .iter()
        .filter(|finding| finding.code == WarningCode::PolicyDenied)
        .map(|finding| &finding.message)
        .collect();
    (!denied.is_empty()).then(|| {
        Code::PolicyDenied.error(
            format!("a policy denies the plan: {}", text::list(denied, 20)),
            "Change the configuration to meet the policy.",
        )
    })
}

/// Units that share a module or a root file share its warnings, so each is given once with their names.
fn warnings_of_notes(manifest: &Manifest, plans: &[Plan], mode: PlanMode) -> Vec<Warning> {
    let mut units_by_warning: BTreeMap<_, Vec<&PlannedUnit>> = BTreeMap::new();
    for (unit, plan) in manifest.units.iter().zip(plans) {
        let Some(notes) = &unit.notes else { continue };
        for Warning { code, message } in warnings::of_notes(plan, notes, &manifest.options) {
            let is_about_apply = matches!(
                code,
                WarningCode::RunsCode | WarningCode::SharedRole | WarningCode::MissingProgram
            );
            if mode != PlanMode::Drift || !is_about_apply {
                units_by_warning
                    .entry((code, message))
                    .or_default()
                    .push(unit);
            }
        }
    }
    let with_names = |((code, message), units): ((WarningCode, String), Vec<&PlannedUnit>)| {
        let names = text::list(units.iter().map(|unit| &unit.spec.name), 5);
        code.says(if units[0].spec.is_in_tree() {
            format!("{names}: {message}")
        } else {
            message
        })
    };
    units_by_warning.into_iter().map(with_names).collect()
}

fn warnings_of_run(manifest: &Manifest) -> Vec<Warning> {
    let mut found = manifest.warnings.clone();
    if manifest.options.refresh == Some(false) {
        found.push(
            WarningCode::NoRefresh.says(
                "refresh is false, so the plan misses whatever has changed outside Terraform.",
            ),
        );
    }
    let targets = items(&manifest.options.targets);
    if !targets.is_empty() {
        found.push(WarningCode::PartialPlan.says(format!(
            "Only {} and what that needs was planned.",
            text::list(targets, 10)
        )));
    }
    if manifest
        .identity
        .as_ref()
        .is_some_and(|identity| identity.account().is_none())
    {
        found.push(WarningCode::UnknownAccount.says(
            "tfrelay has no AWS credentials here, so it cannot tell the account. An apply that has some is refused.",
        ));
    }
    found
}

/// Puts the unit's name before each warning, if the run is a tree.
pub fn in_unit(
    unit: &PlannedUnit,
    warnings: Vec<Warning>,
) -> impl Iterator<Item = Warning> + use<> {
    let place = unit.spec.label();
    warnings
        .into_iter()
        .map(move |warning| warning.code.says(place.clone() + &warning.message))
}

/// A deferred unit is planned again by the apply, and so its `after_plan` hooks run there too.
fn hooks_of_apply(manifest: &Manifest, plans: &[Plan]) -> Option<Warning> {
    let (mut commands, mut places) = (BTreeSet::new(), Vec::new());
    for (unit, plan) in manifest.units.iter().zip(plans) {
        let mut hooks = unit.spec.after_apply(&manifest.options);
        if unit.is_deferred() {
            hooks.extend(unit.spec.hooks(HookStage::AfterPlan, &manifest.options));
        }
        if may_change(unit, plan) && !hooks.is_empty() {
            commands.extend(hooks.iter().map(|argv| command_line(argv)));
            places.push(&unit.spec.name);
        }
    }
    let place = match manifest.is_tree() {
        true => format!(", in {}", text::list(places, 10)),
        false => String::new(),
    };
    (!commands.is_empty()).then(|| {
        WarningCode::RunsCode.says(format!(
            "Hooks run as the apply role{place}: {}.",
            text::list(commands, 10)
        ))
    })
}

fn terragrunt_hooks(units: &[PlannedUnit]) -> Option<Warning> {
    let names: BTreeSet<_> = units.iter().flat_map(|unit| &unit.hooks).collect();
    let places = units
        .iter()
        .filter(|unit| !unit.hooks.is_empty())
        .map(|unit| &unit.spec.name);
    (!names.is_empty()).then(|| {
        WarningCode::RunsCode.says(format!(
            "Terragrunt hooks run commands, perhaps as the apply role, in {}: {}.",
            text::list(places, 10),
            text::list(names, 10)
        ))
    })
}
