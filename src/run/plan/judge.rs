//! Judging a finished plan: its warnings, and whether a guard or a policy refuses it.

use crate::{
    change::{
        Plan,
        graph::Dependencies,
        guards,
        warnings::{self, Warning, WarningCode},
    },
    error::{Error, Result},
    request::items,
    run::{
        Job,
        manifest::{Manifest, Readiness, Unit},
        policies::{self, Policies},
        stack::StackRecord,
        stage::Stage,
    },
    store::layout,
    text,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Approval,
    /// There is no bundle, so the plan can never be applied.
    Drift,
}

pub struct Planned {
    pub(super) manifest: Manifest,
    pub(super) purpose: Purpose,
    /// One for each of the manifest's units.
    pub plans: Vec<Plan>,
    pub(super) graphs: Vec<Dependencies>,
    pub warnings: Vec<Warning>,
    pub(super) refusal: Option<Error>,
}

impl Planned {
    pub(super) async fn judge(
        job: &Job,
        stage: &Stage,
        manifest: Manifest,
        policies: &Policies,
        purpose: Purpose,
    ) -> Result<Self> {
        let (request, mut plans, mut graphs, mut found) = (&manifest.request, Vec::new(), Vec::new(), Vec::new());
        for unit in &manifest.units {
            let mut plan = stage.plan_of(unit)?;
            let graph = Dependencies::from_dot(
                &fs_err::read_to_string(stage.unit_file(&unit.name, "graph.dot")).unwrap_or_default(),
            );
            let mut own = Vec::new();
            match (&unit.readiness, purpose) {
                (_, Purpose::Drift) => plan.keep_drift(items(&request.ignore)),
                (Readiness::Unseen { why }, _) => {
                    own.push(WarningCode::DeferredUnit.says(format!("No preview could be made: {why}")))
                }
                _ => {
                    own = [
                        warnings::of(&plan, &graph),
                        policies.evaluate(&stage.unit_file(&unit.name, "plan.json")).await?,
                    ]
                    .concat()
                }
            }
            let place = if manifest.terragrunt { format!("{}: ", unit.name) } else { String::new() };
            found.extend(own.into_iter().map(|warning| warning.code.says(place.clone() + &warning.message)));
            plans.push(plan);
            graphs.push(graph);
        }
        if !items(&request.targets).is_empty() {
            found.push(
                WarningCode::PartialPlan
                    .says(format!("Only {} and what that needs was planned.", text::list(items(&request.targets), 10))),
            );
        }
        let mut refusal = None;
        if purpose == Purpose::Approval {
            found.extend(hooks(&manifest.units).into_iter().chain(removed_units(job, &manifest).await?));
            refusal =
                guards::check(request, manifest.unit_names().zip(&plans)).err().or_else(|| policies::denial(&found));
        }
        Ok(Self { manifest, purpose, plans, graphs, warnings: found, refusal })
    }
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

async fn removed_units(job: &Job, manifest: &Manifest) -> Result<Option<Warning>> {
    let Some(stack) = manifest.request.stack.as_ref().filter(|_| manifest.terragrunt) else { return Ok(None) };
    let applied = job.store.read::<StackRecord>(&layout::stack(stack)).await?.filter(|record| !record.destroyed);
    let is_gone = |name: &String| manifest.units.iter().all(|unit| unit.name != *name);
    let gone: Vec<_> = applied.into_iter().flat_map(|record| record.units).filter(is_gone).collect();
    Ok((!gone.is_empty()).then(|| {
        WarningCode::RemovedUnit.says(format!(
            "The last apply had {}, which this run lacks. Its resources stay; destroy a unit before removing it.",
            text::list(gone, 20)
        ))
    }))
}
