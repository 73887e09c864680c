//! Planning one unit, on the outputs that those before it will have.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tfrelay_core::{
    base::{
        ids::UnitName,
        warning::{Warning, WarningCode},
    },
    stack::known_units::KnownUnits,
    stored,
    terraform::{action::Action, address::config_address, fingerprints::Fingerprints, remote_state::DATA_SOURCE},
    unit::{BaseState, PlanKind, PlanNotes, Tool, Unit},
};

use super::{
    Purpose,
    observed::Observed,
    upstream::{self, UpstreamOutputs},
};
use crate::{
    change::Plan,
    checkout::{Checkout, MASKS_FILE},
    discover::{self, Found},
    engine::{
        Root,
        session::{self, Closed, Session, Target},
        state::{Outputs, State},
        terragrunt::Rendered,
    },
    error::{Code, Error, Result},
    files,
    request::RunOptions,
    text,
};

pub const PLAN_FILE: &str = "plan.tfplan";
const RESULT_FILE: &str = "unit.json";

#[derive(Serialize, Deserialize)]
pub struct Finished {
    /// When its planning began.
    pub at: Timestamp,
    pub unit: Unit,
    /// Its plan failed like this, and Terragrunt is told to ignore that. The run goes on without it.
    pub ignored_failure: Option<String>,
}

impl Finished {
    pub fn load(checkout: &Checkout, unit: &str) -> Option<Self> {
        stored::decode(unit, &fs_err::read(checkout.unit_file(unit, RESULT_FILE)).ok()?).ok()
    }

    pub fn remove(checkout: &Checkout, unit: &str) -> Result<()> {
        let _ = fs_err::remove_file(checkout.unit_file(unit, PLAN_FILE));
        Ok(fs_err::remove_file(checkout.unit_file(unit, RESULT_FILE))?)
    }
}

pub struct Planner<'a> {
    checkout: &'a Checkout,
    found: &'a Found,
    known: &'a KnownUnits,
    options: &'a RunOptions,
    purpose: Purpose,
    /// A preview that rewrites code which other units use has this to itself.
    shared_code: tokio::sync::RwLock<()>,
    /// Those of Terragrunt's dependencies that the run does not plan.
    read_outputs: tokio::sync::Mutex<BTreeSet<UnitName>>,
}

impl<'a> Planner<'a> {
    pub fn new(
        checkout: &'a Checkout,
        found: &'a Found,
        known: &'a KnownUnits,
        options: &'a RunOptions,
        purpose: Purpose,
    ) -> Self {
        Self {
            checkout,
            found,
            known,
            options,
            purpose,
            shared_code: Default::default(),
            read_outputs: Default::default(),
        }
    }

    /// The unit with its reason, or `None` if it is unchanged and no changed output reaches it.
    pub fn unless_skipped(&self, unit: &Unit, planned_upstream: &[&UnitName]) -> Result<Option<Unit>> {
        if unit.reason.is_some() || !self.options.skips_unchanged() {
            return Ok(Some(unit.clone()));
        }
        for other in planned_upstream {
            if let Some(reason) = UpstreamOutputs::load(self.checkout, other)?.reach(other, unit, self.known) {
                return Ok(Some(Unit { reason: Some(reason), ..unit.clone() }));
            }
        }
        Ok(None)
    }

    /// `planned_upstream` are those of its dependencies that this run has planned.
    pub async fn plan(&self, unit: &Unit, planned_upstream: &[&UnitName]) -> Result<Finished> {
        let (checkout, mut upstream) = (self.checkout, BTreeMap::new());
        for other in unit.terragrunt_dependencies().iter().filter(|other| !planned_upstream.contains(other)) {
            let mut read = self.read_outputs.lock().await;
            if !read.contains(other) {
                UpstreamOutputs::current(upstream::read_from_state(checkout, other).await?).save(checkout, other)?;
                read.insert(other.clone());
            }
        }
        for other in unit.terragrunt_dependencies().iter().chain(planned_upstream.iter().copied()) {
            upstream.insert(other.clone(), UpstreamOutputs::load(checkout, other)?);
        }
        let finished = self.plan_on(unit.clone(), &upstream).await.map_err(|error| self.with_hint(unit, error))?;
        files::write_atomic(&checkout.unit_file(&unit.name, RESULT_FILE), &stored::encode(&finished)?)?;
        Ok(finished)
    }

    async fn plan_on(&self, mut unit: Unit, upstream: &BTreeMap<UnitName, UpstreamOutputs>) -> Result<Finished> {
        let (at, checkout, name, tool) = (Timestamp::now(), self.checkout, &unit.name.clone(), unit.tool);
        let (cx, options) = (&checkout.context_of(&unit).await?, &unit.options(self.options)?);
        let awaited: Vec<_> = upstream.iter().filter(|(other, outputs)| outputs.defers(other, &unit)).collect();
        let deferred = !awaited.is_empty();
        let is_alone = deferred && self.found.preview_rewrites_shared_code(&cx.tree, name);
        let _turn = if is_alone {
            (Some(self.shared_code.write().await), None)
        } else {
            (None, Some(self.shared_code.read().await))
        };

        let used_features = checkout.used_features(cx, tool)?;
        let (mut rendered, may_use_mocks) = (Rendered::default(), used_features.mocks && !upstream.is_empty());
        if may_use_mocks || (self.purpose != Purpose::Drift && used_features.for_reviewers) {
            match Rendered::of(cx, name, &upstream::outputs_of(upstream)).await {
                Ok(found) => rendered = found,
                Err(error) if !deferred => return Err(error),
                // Its preview fails too, and the report says so.
                Err(_) => {}
            }
        }
        let Rendered { mocks, hooks, warnings, refusal, missing_programs, iam_role, .. } = rendered;
        if let Some(error) = refusal.filter(|_| self.purpose != Purpose::Drift) {
            return Err(error);
        }
        let (outputs, stand_ins) = upstream::with_stand_ins(upstream, &mocks)?;
        if !deferred {
            mocks.refuse_use(name, &outputs)?;
        }
        unit.hooks = hooks;

        let (mut observed, mut declared_outputs, mut outputs_if_ignored) = (Observed::default(), Vec::new(), None);
        let planned = async {
            let target = Target { name, tool, version: None, upstream: &outputs };
            let purpose = if deferred { session::Purpose::Preview } else { session::Purpose::Plan };
            let mut session = Session::open(cx, &target, purpose).await?;
            unit.engine_version = Some(session.root.engine.version.to_string());
            declared_outputs = session.root.declared_outputs();
            let backend = session.root.backend();
            let undeclared_vars = session.root.undeclared_vars();
            unit.notes = Some(PlanNotes { state: backend.location(), undeclared_vars, ..PlanNotes::default() });
            observed.state = backend.names_its_state().then(|| backend.location());

            let states: Vec<_> =
                awaited.iter().map(|(other, it)| (Observed::load(checkout, other).state, &it.outputs)).collect();
            let states: Vec<(&str, &Outputs)> =
                states.iter().filter_map(|(state, it)| Some((state.as_deref()?, *it))).collect();
            let within = if is_alone { cx.tree.clone() } else { cx.tree.join(name) };
            let preview_code = deferred.then(|| session.root.preview_on(&states, &within)).transpose()?;
            let (planned, state) = loop {
                let planned = plan_into_files(checkout, &session.root, name, options).await;
                if tool == Tool::Engine || !planned.as_ref().is_err_and(|error| error.code == Code::PlanFailed) {
                    break (planned, None);
                }
                if !session.should_retry().await {
                    break (planned, session.root.pull_state(&cx.shutdown).await.ok());
                }
            };
            drop(preview_code);
            // A preview may fail only for its stand-ins.
            if session.close(planned.is_ok()).await? == Closed::FailureIgnored && !deferred {
                outputs_if_ignored = state.map(|state| state.outputs);
            }
            planned
        };
        let mut ignored_failure = None;
        let why = |error: &Error| text::shorten(&cx.log.secrets().mask(&error.cause), 800);
        let planned_outputs = match (planned.await, outputs_if_ignored) {
            (Ok((state, mut notes)), _) => {
                unit.fingerprints = Fingerprints::of(&state, cx.log.secrets());
                let is_preview = deferred || notes.is_in_new_workspace;
                unit.plan_kind = if is_preview {
                    // A plan made on stand-ins must never be applied, so it is not kept.
                    fs_err::remove_file(checkout.unit_file(name, PLAN_FILE))?;
                    PlanKind::Previewed { stand_ins, revision: Some(state.revision.clone()) }
                } else {
                    PlanKind::Saved(BaseState::from(&state))
                };
                observed.reads =
                    notes.remote_states.values().map(|read| (read.state.clone(), read.used.clone())).collect();
                // A destroy and a drift check look at what exists, so no unit waits for another's new outputs.
                let looks_ahead = self.purpose != Purpose::Drift && !options.destroys() && unit.is_in_tree();
                let plan = looks_ahead.then(|| checkout.plan_of(&unit)).transpose()?;
                notes
                    .warnings
                    .extend(warnings.into_iter().chain(plan.iter().filter_map(|plan| self.unresolved(&unit, plan))));
                notes.warnings.extend(used_features.run_cmd.then(|| {
                    WarningCode::RunsCode.says("This Terragrunt tree has a run_cmd, which may run as the apply role.")
                }));
                notes.missing_hook_programs = missing_programs;
                notes.iam_role = iam_role;
                unit.notes = Some(notes);
                match plan {
                    Some(plan) => UpstreamOutputs::planned(&plan, state, is_preview)?,
                    None => UpstreamOutputs::current(state.outputs),
                }
            }
            (Err(error), Some(outputs)) => {
                let _ = fs_err::remove_file(checkout.unit_file(name, PLAN_FILE));
                ignored_failure = Some(why(&error));
                UpstreamOutputs::current(outputs)
            }
            (Err(error), None) if deferred && matches!(error.code, Code::PlanFailed | Code::TerragruntFailed) => {
                let _ = fs_err::remove_file(checkout.unit_file(name, PLAN_FILE));
                unit.plan_kind = PlanKind::Unseen { why: why(&error) };
                UpstreamOutputs::names_only(&declared_outputs)?
            }
            (Err(error), None) => return Err(error),
        };
        planned_outputs.save(checkout, name)?;
        observed.save(checkout, name)?;
        Ok(Finished { at, unit, ignored_failure })
    }

    /// For the states that neither the code nor the plan names, since they are read only during the apply.
    fn unresolved(&self, unit: &Unit, plan: &Plan) -> Option<Warning> {
        let facts = self.found.roots.get(&unit.name).filter(|_| unit.settings.depends_on.is_none())?;
        let late = plan.changes.iter().filter(|change| change.action == Action::Read && change.kind == DATA_SOURCE);
        let is_resolved = |address: &String| {
            facts.reads.keys().any(|(known, _)| known == address) && facts.unresolved().all(|open| open != address)
        };
        let open: BTreeSet<_> =
            late.map(|change| config_address(&change.address)).filter(|it| !is_resolved(it)).collect();
        (!open.is_empty()).then(|| {
            WarningCode::UnresolvedDependency.says(format!(
                "Only the apply will tell which state {} reads, so nothing waits for it. Name its unit in depends_on, or give an empty list.",
                text::list(open, 10)
            ))
        })
    }

    fn with_hint(&self, unit: &Unit, mut error: Error) -> Error {
        let open: Vec<_> = self.found.roots.get(&unit.name).into_iter().flat_map(|facts| facts.unresolved()).collect();
        if error.code == Code::PlanFailed && unit.is_in_tree() && !open.is_empty() {
            error.fix += &format!(
                " tfrelay cannot tell which state {} reads. If a unit of this run writes it, name that in depends_on, under [units.{:?}] of tfrelay.toml.",
                text::list(open, 5),
                unit.name
            );
        }
        error
    }
}

/// Writes the unit's plan, its JSON, its text and its graph, and returns the state that it starts from.
pub async fn plan_into_files(
    checkout: &Checkout,
    root: &Root<'_>,
    unit: &str,
    options: &RunOptions,
) -> Result<(State, PlanNotes)> {
    let file = |name| checkout.unit_file(unit, name);
    fs_err::create_dir_all(file(""))?;
    let (mut planned, secrets) = (root.plan(options, &file(PLAN_FILE)).await?, checkout.cx.log.secrets());
    let plan = Plan::parse(&planned.json, secrets)?.made_for(options);
    checkout.remote_states.note(root, &plan, &planned.state, &mut planned.notes).await?;
    planned.notes.evaluated = discover::evaluate_unknowns(root.cx, &root.dir, &plan, &planned)?;
    planned.notes.doubts.get_or_insert_default().extend(plan.reads.doubts.iter().cloned());
    planned.notes.files_read =
        plan.reads.files.iter().map(|file| discover::name_from(&root.cx.tree, &root.dir, file)).collect();
    plan.learn_replaced_secrets(secrets);
    let masks = secrets.redactor().masks_for(&String::from_utf8_lossy(&planned.json));
    fs_err::write(file(MASKS_FILE), stored::encode(&masks)?)?;
    // Now, since a later invocation may publish them, and it has not seen this unit's variables.
    fs_err::write(file("plan.txt"), secrets.mask(&planned.text))?;
    planned.notes.warnings.iter_mut().for_each(|warning| warning.message = secrets.mask(&warning.message));
    fs_err::write(file("plan.json"), planned.json)?;
    fs_err::write(file("graph.dot"), planned.graph)?;
    Ok((planned.state, planned.notes))
}
