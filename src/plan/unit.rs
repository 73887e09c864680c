//! Planning one unit, on the outputs that those before it will have. The function and its workers both do it here.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use tfrelay_core::{
    base::{
        ids::{StateId, UnitName},
        warning::{Warning, WarningCode},
    },
    plan::{UnitFailure, UnitResult, UnitTask},
    run::mode::PlanMode,
    terraform::{
        action::Action,
        address::config_address,
        fingerprints::Fingerprints,
        remote_state::{DATA_SOURCE, UsedOutputs},
    },
    unit::{BaseState, PlanKind, PlanNotes, PlannedUnit, Tool, UnitSpec},
};

use super::{
    files::{PLAN_FILE, plan_into_files, run_after_plan},
    repair,
    upstream::{self, UpstreamOutputs},
};
use crate::{
    change::Plan,
    checkout::Checkout,
    digest,
    discover::Found,
    engine::{
        Context, Root, UnitReads, hooks,
        session::{Closed, Session, SessionKind, Target},
        state::{Outputs, Revision, State},
        terragrunt::Rendered,
    },
    error::{Code, Error, Result},
    job::Job,
    request::{Preflight, RunOptions},
    text,
};

/// What the plans of one invocation share. Any number of [`Self::plan_unit`] may run at once.
pub struct UnitPlanner<'a> {
    job: &'a Job,
    checkout: &'a Checkout,
    found: &'a Found,
    options: &'a RunOptions,
    mode: PlanMode,
    /// A plan that runs out of time keeps its reads under this prefix.
    reads: Option<&'a str>,
    /// This is set once a plan has kept more reads than it found.
    pub reads_kept_at: Cell<Option<Timestamp>>,
    /// A provisional plan that rewrites code which other units use has this to itself.
    shared_code: tokio::sync::RwLock<()>,
}

/// One task, while Terraform works on it.
struct Attempt<'a> {
    task: &'a UnitTask,
    cx: Context,
    is_reviewed: bool,
    options: RunOptions,
    /// These are the outputs of its dependencies, as the run's folder has them.
    upstream: BTreeMap<UnitName, UpstreamOutputs>,
    rewrites_shared_code: bool,
    /// The rest is what `init` has shown, which counts even if the plan then fails.
    engine_version: Option<String>,
    notes: Option<PlanNotes>,
    state: Option<StateId>,
    declared_outputs: Vec<String>,
}

enum Ending {
    Planned(Box<(State, PlanNotes, Plan)>),
    /// Terragrunt is told to ignore this failure, so its dependents get the outputs of this state.
    Ignored(Error, State),
    /// An earlier destroy has emptied this state, and removed outputs that the unit needs for a plan.
    Empty(State),
}

impl<'a> UnitPlanner<'a> {
    pub fn new(
        job: &'a Job,
        checkout: &'a Checkout,
        found: &'a Found,
        options: &'a RunOptions,
        mode: PlanMode,
        reads: Option<&'a str>,
    ) -> Self {
        Self {
            job,
            reads,
            reads_kept_at: Cell::default(),
            checkout,
            found,
            options,
            mode,
            shared_code: Default::default(),
        }
    }

    /// Leaves the plan and the unit's outputs in the unit's folder. The inner error is one that the run tolerates.
    pub async fn plan_unit(
        &self,
        task: UnitTask,
    ) -> Result<std::result::Result<UnitResult, UnitFailure>> {
        let (spec, log) = (task.spec.clone(), &self.checkout.cx.log);
        let reads = self.reads.map(|prefix| {
            let key = format!("{prefix}{}.json", digest::short(spec.name.as_str()));
            Arc::new(UnitReads::new(self.job.store.clone(), key))
        });
        let result = Box::pin(self.plan_task(task, reads.clone())).await;
        if let Some(reads) = reads {
            self.keep_or_delete(&reads, &spec.name, &result).await;
        }
        match result {
            Err(error) if UnitFailure::is_tolerated(&error, &spec, self.options, self.mode) => {
                log.say(format!("leaving out {}: {}", spec.name, error.cause));
                Ok(Err(UnitFailure {
                    name: spec.name,
                    error: log.secrets().redact(error),
                    at: Timestamp::now(),
                }))
            }
            result => result.map(Ok),
        }
    }

    /// Only a plan that has run out of time is continued. After any other failure, the next try reads anew.
    async fn keep_or_delete(
        &self,
        reads: &UnitReads,
        name: &UnitName,
        result: &Result<UnitResult>,
    ) {
        let work = async {
            match result {
                Err(error) if error.code == Code::TimedOut => reads.keep().await,
                _ => reads.delete().await.map(|()| None),
            }
        };
        let log = &self.job.log;
        match self.job.budget.with_cleanup_timeout(work).await {
            Ok(None) => {}
            Ok(Some(count)) => {
                log.say(format!("keeping {} of {name}", text::count(count, "read")));
                self.reads_kept_at.set(Some(Timestamp::now()));
            }
            Err(error) => log.say(format!(
                "the kept reads of {name} stay as they were: {}",
                error.cause
            )),
        }
    }

    async fn plan_task(&self, task: UnitTask, reads: Option<Arc<UnitReads>>) -> Result<UnitResult> {
        let checkout = self.checkout;
        let name = &task.spec.name;
        checkout.cx.log.say(format!("planning {name}"));
        let upstream = upstream::of_task(checkout, &task).await?;
        let cx = Context {
            reads,
            ..checkout.context_of(&task.spec).await?
        };
        cx.open_tree()?;
        hooks::before_init(&cx, &task.spec).await?;
        let may_share_code = task.is_deferred() && task.spec.place.is_none();
        let mut options = task.spec.options(self.options)?;
        options.preflight = match self.mode {
            PlanMode::Drift => Some(Preflight::Off),
            _ => self.options.preflight,
        };
        let attempt = Attempt {
            task: &task,
            is_reviewed: self.mode != PlanMode::Drift,
            options,
            upstream,
            rewrites_shared_code: may_share_code
                && self
                    .found
                    .provisional_plan_rewrites_shared_code(&cx.tree, name),
            cx: cx.clone(),
            engine_version: None,
            notes: None,
            state: None,
            declared_outputs: Vec::new(),
        };
        let result = if self.options.repairs_state() {
            Box::pin(self.plan_repair(attempt)).await
        } else if attempt.rewrites_shared_code {
            let _alone = self.shared_code.write().await;
            self.plan(attempt).await
        } else {
            let _beside_others = self.shared_code.read().await;
            self.plan(attempt).await
        };
        let result = result.map_err(|error| self.with_hint(&task.spec, error))?;
        cx.close_tree()?;
        Ok(result)
    }

    async fn plan(&self, mut attempt: Attempt<'_>) -> Result<UnitResult> {
        let checkout = self.checkout;
        let task = attempt.task;
        let name = &task.spec.name;
        let began = Timestamp::now();
        let empty_state = attempt.state_if_empty().await?;
        let rendered = match empty_state {
            Some(_) => Rendered::default(),
            None => self.render(&attempt).await?,
        };
        let (given_outputs, stand_ins) =
            upstream::with_stand_ins(&task.spec, &attempt.upstream, &rendered.mocks)?;
        let mut all_outputs = upstream::with_indirect(&given_outputs, &attempt.upstream);
        let ending = if let Some(state) = empty_state {
            all_outputs = upstream::with_destroyed(&task.spec, &attempt.upstream)?;
            Ok(Ending::Empty(state))
        } else if task.is_deferred() {
            attempt
                .run_terraform(checkout, &all_outputs, &stand_ins)
                .await
        } else {
            let folder = task.spec.folder();
            rendered.mocks.refuse_use(folder, &given_outputs)?;
            attempt
                .run_terraform(checkout, &given_outputs, &stand_ins)
                .await
        };

        let secrets = checkout.cx.log.secrets();
        let why = |error: &Error| text::shorten(&secrets.mask(&error.cause), 800);
        let mut unit = PlannedUnit {
            spec: task.spec.clone(),
            plan_kind: PlanKind::Unseen { why: String::new() },
            engine_version: attempt.engine_version.take(),
            hooks: rendered.hooks.clone(),
            notes: attempt.notes.take(),
            wave: 0,
        };
        let mut passed_over = None;
        let mut found_differences = true;
        let (mut outputs, forecast) = match ending {
            Ok(Ending::Planned(planned)) => {
                let (state, notes, mut plan) = *planned;
                found_differences = plan.has_changes() || !plan.drift.is_empty();
                unit.spec.fingerprints = Fingerprints::of(&state, secrets);
                if task.is_deferred() || notes.is_in_new_workspace {
                    plan = plan.without(&stand_ins);
                    unit.plan_kind = PlanKind::Provisional {
                        stand_ins,
                        revision: Some(state.revision.clone()),
                    };
                } else {
                    unit.plan_kind = PlanKind::Saved(BaseState::from(&state));
                }
                unit.notes = Some(self.complete_notes(&attempt, notes, &plan, rendered)?);
                if self.looks_ahead(&attempt) {
                    UpstreamOutputs::planned(&plan, state, unit.is_deferred())?
                } else {
                    UpstreamOutputs::unchanged(state)
                }
            }
            Ok(Ending::Ignored(error, state)) => {
                passed_over = Some(format!("its errors block ignores this: {}", why(&error)));
                UpstreamOutputs::unchanged(state)
            }
            Ok(Ending::Empty(state)) => {
                passed_over = Some("its state is empty already.".into());
                UpstreamOutputs::unchanged(state)
            }
            // A provisional plan may fail only for its stand-ins.
            Err(error)
                if task.is_deferred()
                    && matches!(error.code, Code::PlanFailed | Code::TerragruntFailed) =>
            {
                unit.plan_kind = PlanKind::Unseen { why: why(&error) };
                UpstreamOutputs::names_only(&attempt.declared_outputs)?
            }
            Err(error) => return Err(error),
        };
        let plan_file = checkout.unit_file(name, PLAN_FILE);
        if unit.is_deferred() && plan_file.exists() {
            // A plan that was made on stand-ins must never be applied, so it is not kept.
            fs_err::remove_file(plan_file)?;
        }
        if task.spec.tool == Tool::Terragrunt && (unit.is_deferred() || self.options.destroys()) {
            outputs = outputs.planned_on(all_outputs);
        }
        if self.options.destroys() {
            outputs = outputs.noting_destroyed(&attempt.declared_outputs);
        }
        outputs.save(checkout, name)?;
        Ok(UnitResult {
            reads: states_read(&unit),
            unit,
            planned_on: task.planned_on.clone(),
            began,
            state: attempt.state,
            outputs: forecast,
            found_differences,
            passed_over,
        })
    }

    async fn plan_repair(&self, attempt: Attempt<'_>) -> Result<UnitResult> {
        let (spec, began) = (&attempt.task.spec, Timestamp::now());
        let rendered = self.render(&attempt).await?;
        let target = Target {
            folder: spec.folder(),
            tool: spec.tool,
            version: None,
            upstream: &upstream::outputs_of(spec, &attempt.upstream),
        };
        let session = Session::open(&attempt.cx, &target, SessionKind::FindBackend).await?;
        let planned = repair::plan(&session.root, &spec.name, self.options).await;
        let location = session.root.backend().location();
        let engine_version = session.root.engine.version.to_string();
        session.close(true).await?;
        let (repair, state) = planned?;

        let notes = PlanNotes {
            state: location.clone(),
            uses_aws: true,
            repair: Some(repair),
            ..PlanNotes::default()
        };
        let unit = PlannedUnit {
            spec: spec.clone(),
            plan_kind: PlanKind::Saved(BaseState::default()),
            engine_version: Some(engine_version),
            hooks: rendered.hooks.clone(),
            notes: Some(self.complete_notes(&attempt, notes, &Plan::default(), rendered)?),
            wave: 0,
        };
        let (outputs, forecast) = UpstreamOutputs::unchanged(state);
        outputs.save(self.checkout, &spec.name)?;
        Ok(UnitResult {
            unit,
            planned_on: attempt.task.planned_on.clone(),
            began,
            state: Some(location),
            reads: BTreeMap::new(),
            outputs: forecast,
            found_differences: true,
            passed_over: None,
        })
    }

    /// Asks Terragrunt for the unit's mocks and hooks, if the tree has any that matter.
    async fn render(&self, attempt: &Attempt<'_>) -> Result<Rendered> {
        let spec = &attempt.task.spec;
        let used = self.checkout.used_features(&attempt.cx, spec.tool)?;
        let is_reviewed = attempt.is_reviewed;
        let may_use_mocks = used.mocks && !attempt.upstream.is_empty();
        let by_folder = spec.by_folder(&attempt.upstream);
        let not_applied = by_folder.iter();
        let not_applied =
            not_applied.filter_map(|(folder, it)| Some((folder, it.not_applied.clone()?)));
        let not_applied = Vec::from_iter(not_applied);
        if !(may_use_mocks || (is_reviewed && used.for_reviewers)) && not_applied.is_empty() {
            return Ok(Rendered::default());
        }
        let mut outputs = upstream::outputs_of(spec, &attempt.upstream);
        if attempt.task.is_deferred() {
            outputs = upstream::with_indirect(&outputs, &attempt.upstream);
        }
        let rendered = Rendered::of(&attempt.cx, spec.folder(), &outputs).await;
        for (folder, error) in not_applied {
            match &rendered {
                Ok(rendered) if rendered.mocks.reads_outputs_of(folder) => return Err(error),
                Ok(_) => {}
                Err(failure) => return Err(error.noting(Some(failure.cause.clone()))),
            }
        }
        match rendered {
            Ok(Rendered {
                refusal: Some(error),
                ..
            }) if is_reviewed => Err(error),
            // Its provisional plan fails too, and the report says so.
            Err(_) if attempt.task.is_deferred() => Ok(Rendered::default()),
            rendered => rendered,
        }
    }

    /// A destroy and a drift check look at what exists, so no unit waits for another's new outputs.
    fn looks_ahead(&self, attempt: &Attempt<'_>) -> bool {
        self.mode != PlanMode::Drift
            && !attempt.options.destroys()
            && attempt.task.spec.is_in_tree()
    }

    fn complete_notes(
        &self,
        attempt: &Attempt<'_>,
        mut notes: PlanNotes,
        plan: &Plan,
        rendered: Rendered,
    ) -> Result<PlanNotes> {
        let spec = &attempt.task.spec;
        notes.warnings.extend(rendered.warnings);
        if self.looks_ahead(attempt) {
            notes.warnings.extend(self.unresolved(spec, plan));
        }
        if self.checkout.used_features(&attempt.cx, spec.tool)?.run_cmd {
            let message = "This Terragrunt tree has a run_cmd, which may run as the apply role.";
            notes.warnings.push(WarningCode::RunsCode.says(message));
        }
        notes
            .missing_hook_programs
            .extend(rendered.missing_programs);
        notes.iam_role = rendered.iam_role;
        Ok(notes)
    }

    /// Warns of the states that neither the code nor the plan names, since they are read only during the apply.
    fn unresolved(&self, unit: &UnitSpec, plan: &Plan) -> Option<Warning> {
        let facts = self
            .found
            .roots
            .get(&unit.name)
            .filter(|_| unit.settings.depends_on.is_none())?;
        let is_resolved = |address: &String| {
            facts.reads.keys().any(|(known, _)| known == address)
                && facts.unresolved().all(|open| open != address)
        };
        let late = plan
            .changes
            .iter()
            .filter(|change| change.action == Action::Read && change.kind == DATA_SOURCE);
        let open: BTreeSet<_> = late
            .map(|change| config_address(&change.address))
            .filter(|it| !is_resolved(it))
            .collect();
        (!open.is_empty()).then(|| {
            WarningCode::UnresolvedDependency.says(format!(
                "Only the apply will tell which state {} reads, so nothing waits for it. Name its unit in depends_on, or give an empty list.",
                text::list(open, 10)
            ))
        })
    }

    fn with_hint(&self, unit: &UnitSpec, mut error: Error) -> Error {
        let facts = self.found.roots.get(&unit.name);
        let open: Vec<_> = facts
            .into_iter()
            .flat_map(|facts| facts.unresolved())
            .collect();
        if error.code == Code::PlanFailed && unit.is_in_tree() && !open.is_empty() {
            error.fix += &format!(
                " tfrelay cannot tell which state {} reads. If a unit of this run writes it, name that in depends_on, under [units.{:?}] of tfrelay.toml.",
                text::list(open, 5),
                unit.folder()
            );
        }
        error
    }
}

impl Attempt<'_> {
    /// Terragrunt cannot plan without a dependency's outputs, which a destroy that failed further down has removed.
    async fn state_if_empty(&mut self) -> Result<Option<State>> {
        let spec = &self.task.spec;
        let lacks_outputs = self
            .upstream
            .values()
            .any(UpstreamOutputs::has_lost_outputs);
        if spec.tool != Tool::Terragrunt || !lacks_outputs {
            return Ok(None);
        }
        let target = Target {
            folder: spec.folder(),
            tool: spec.tool,
            version: None,
            upstream: &upstream::with_destroyed(spec, &self.upstream)?,
        };
        let session = match Session::open(&self.cx, &target, SessionKind::ReadOutputs).await {
            // The stand-ins may have the wrong type, and the plan then says what is missing.
            Err(error) if error.code == Code::TerragruntFailed => return Ok(None),
            session => session?,
        };
        let state = session.root.pull_state(&self.cx.shutdown).await?;
        self.declared_outputs = session.root.declared_outputs();
        session.close(true).await?;
        // A state that was never written may be one that a stand-in has named.
        let was_written = state.revision != Revision::default();
        let is_empty = was_written && state.ids.is_empty() && state.outputs.is_empty();
        Ok(is_empty.then_some(state))
    }

    async fn run_terraform(
        &mut self,
        checkout: &Checkout,
        given_outputs: &BTreeMap<UnitName, Outputs>,
        stand_ins: &[String],
    ) -> Result<Ending> {
        let task = self.task;
        let tool = task.spec.tool;
        let target = Target {
            folder: task.spec.folder(),
            tool,
            version: None,
            upstream: given_outputs,
        };
        let kind = if task.is_deferred() {
            SessionKind::Provisional
        } else {
            SessionKind::Plan
        };
        let mut session = Session::open(&self.cx, &target, kind).await?;

        let backend = session.root.backend();
        self.engine_version = Some(session.root.engine.version.to_string());
        self.declared_outputs = session.root.declared_outputs();
        self.state = backend.names_its_state().then(|| backend.location());
        if self.state.is_none() && task.spec.place.is_some() {
            return Err(Code::SharedState.error(
                "the backend's settings do not say where its state is, so two places may share one",
                "Give the backend's settings in the code or in backend_config, and not in its environment.",
            ));
        }
        let undeclared_vars = session.root.undeclared_vars();
        self.notes = Some(PlanNotes {
            state: backend.location(),
            undeclared_vars,
            ..PlanNotes::default()
        });

        let mut provisional_code = None;
        if task.is_deferred() {
            let has_code_to_itself = self.rewrites_shared_code || task.spec.place.is_some();
            let within = if has_code_to_itself {
                self.cx.tree.clone()
            } else {
                self.cx.tree.join(task.spec.folder())
            };
            provisional_code = Some(
                session
                    .root
                    .plan_provisionally_on(&self.awaited_states(), &within)?,
            );
        }
        let mut state_after_failure = None;
        let mut planned = loop {
            let planned = plan_into_files(
                checkout,
                &session.root,
                &task.spec,
                &self.options,
                stand_ins,
            )
            .await;
            let has_failed = planned
                .as_ref()
                .is_err_and(|error| error.code == Code::PlanFailed);
            // Only Terragrunt may retry a failure or ignore it.
            if tool == Tool::Engine || !has_failed {
                break planned;
            }
            if !session.should_retry().await {
                state_after_failure = session.root.pull_state(&self.cx.shutdown).await.ok();
                break planned;
            }
        };
        drop(provisional_code);

        let mut hooks_ran = Ok(());
        if let Ok((_, notes, plan)) = &mut planned {
            hooks_ran = self.run_hooks(checkout, &session.root, notes, plan).await;
        }
        let is_ignored = session.close(planned.is_ok()).await? == Closed::FailureIgnored;
        hooks_ran?;
        match (planned, state_after_failure) {
            (Ok(planned), _) => Ok(Ending::Planned(Box::new(planned))),
            (Err(error), Some(state)) if is_ignored && !task.is_deferred() => {
                Ok(Ending::Ignored(error, state))
            }
            (Err(error), _) => Err(error),
        }
    }

    /// Runs those that follow the plan, and looks for the programs of those that will follow the apply.
    async fn run_hooks(
        &self,
        checkout: &Checkout,
        root: &Root<'_>,
        notes: &mut PlanNotes,
        plan: &Plan,
    ) -> Result<()> {
        let spec = &self.task.spec;
        if !self.is_reviewed {
            return Ok(());
        }
        if plan.has_changes() || self.task.is_deferred() {
            let hooks = spec.after_apply(&checkout.cx.options);
            notes.missing_hook_programs = root.missing_after_apply(spec, &hooks)?;
        }
        run_after_plan(checkout, root, spec).await
    }

    /// Returns each state that the unit waits for, with the outputs that it will have.
    fn awaited_states(&self) -> Vec<(&str, &Outputs)> {
        let awaited = self.task.planned_on.awaited.iter();
        awaited
            .filter_map(|(name, it)| Some((it.state.as_deref()?, &self.upstream[name].outputs)))
            .collect()
    }
}

fn states_read(unit: &PlannedUnit) -> BTreeMap<StateId, UsedOutputs> {
    let mut all = BTreeMap::new();
    for read in unit
        .notes
        .iter()
        .flat_map(|notes| notes.remote_states.values())
    {
        all.entry(read.state.clone())
            .or_insert(UsedOutputs::NONE)
            .add(&read.used);
    }
    all
}
