//! Which units are planned next, which plans are dropped, and when to pause.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{PlannedOn, Progress, UnitFailure, UnitResult, UnitTask, progress::UnitProgress};
use crate::{
    base::{
        error::{Code, Error, Result, out_of_time},
        ids::{StateId, UnitName},
        text,
        warning::{Warning, WarningCode},
    },
    run::mode::PlanMode,
    stack::{known_units::KnownUnits, selection},
    unit::{
        LeftOut, PlannedUnit, Tool, UnitSpec,
        fan_out::{FanOut, no_progress},
        graph::{StateOwners, UnitGraph},
    },
};

/// The planning of one run's units, during one invocation.
///
/// Make it with [`Self::new`], from the units of the source and the progress of earlier invocations. Then call
/// [`Self::next`] and do what it says. Give each plan back with [`Self::record`], or what workers have planned with
/// [`Self::record_execution`]. On a pause, store [`Self::progress`]. At the end, take [`Self::selection`].
///
/// A plan can show a dependency that the code did not. The schedule then looks again at the unit and at all that
/// follows it. So the result is that of one pass in the true order, however the work was divided.
pub struct Schedule<'a> {
    mode: PlanMode,
    skips_unchanged: bool,
    known: &'a KnownUnits,
    units: BTreeMap<UnitName, Entry>,
    /// Dependencies come first.
    order: Vec<UnitName>,
    graph: UnitGraph,
    dependents: UnitGraph,
    owners: StateOwners,
    /// These may have stopped waiting. Keeping them apart spares each step a pass over all the units.
    to_look_at: BTreeSet<UnitName>,
    /// These have a task that has not been started.
    ready: BTreeSet<UnitName>,
    running: BTreeSet<UnitName>,
    /// This invocation has added a plan or kept reads, so a repeat would get further.
    has_advanced: bool,
    reads_kept_at: Option<Timestamp>,
    /// Nothing more is started after this. A timeout fails the plan only if nothing has advanced.
    failure: Option<Error>,
}

struct Entry {
    spec: UnitSpec,
    progress: UnitProgress,
    stage: Stage,
}

enum Stage {
    /// It has not been looked at since something before it last changed.
    Waiting,
    Ready(Box<UnitTask>),
    /// It has a plan that holds, for this reason.
    Planned(Option<String>),
    Skipped,
    /// The run goes on without it, since the plan of this unit has failed. That may be itself.
    LeftOut(UnitName),
}

/// What this invocation can take on now.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub parallel_units: usize,
    /// This is `None` if there are no workers.
    pub fan_out: Option<FanOut>,
    /// Time is short, so nothing new may start.
    pub is_draining: bool,
}

pub enum Next {
    /// Start planning these here.
    Plan(Vec<UnitTask>),
    /// Store the progress, and give each batch to a worker. A later invocation takes their plans in.
    Spread(Vec<Vec<UnitTask>>),
    /// Wait until one of the running plans ends.
    Wait,
    /// Store the progress, and let the caller repeat its request.
    Pause,
    /// Every unit is planned, skipped or left out.
    Finish,
    Fail(Error),
}

/// What a finished schedule has made of the run's units.
pub struct Selection {
    /// These are in dependency order. The ones that neither `plans` nor `failed` has are skipped.
    pub units: Vec<UnitSpec>,
    pub plans: BTreeMap<UnitName, PlannedUnit>,
    /// These have failed, or wait for one that has.
    pub failed: BTreeMap<UnitName, LeftOut>,
    /// The oldest plan began then, perhaps in an earlier invocation.
    pub started: Option<Timestamp>,
    pub warnings: Vec<Warning>,
}

impl<'a> Schedule<'a> {
    /// With `skips_unchanged`, a unit that has no reason is planned only if a changed output reaches it.
    pub fn new(
        mode: PlanMode,
        skips_unchanged: bool,
        specs: Vec<UnitSpec>,
        known: &'a KnownUnits,
        mut progress: Progress,
    ) -> Result<Self> {
        let mut units = BTreeMap::new();
        for mut spec in specs {
            let mut progress = progress.units.remove(&spec.name).unwrap_or_default();
            spec.state = progress.state.clone().or(spec.state);
            if let Some(applied) = known.with_inputs_of(&spec) {
                progress.add_reads(&applied.reads);
            }
            units.insert(
                spec.name.clone(),
                Entry {
                    spec,
                    progress,
                    stage: Stage::Waiting,
                },
            );
        }
        let mut schedule = Self {
            mode,
            skips_unchanged,
            known,
            to_look_at: units.keys().cloned().collect(),
            units,
            order: Vec::new(),
            graph: UnitGraph::default(),
            dependents: UnitGraph::default(),
            owners: StateOwners::default(),
            ready: BTreeSet::new(),
            running: BTreeSet::new(),
            has_advanced: false,
            reads_kept_at: progress.reads_kept_at,
            failure: None,
        };
        schedule.sort()?;
        if schedule.follows_reads() {
            schedule.owners = StateOwners::of(schedule.specs())?;
            schedule.connect(schedule.order.clone())?;
        }
        Ok(schedule)
    }

    pub fn next(&mut self, capacity: Capacity) -> Next {
        self.advance();
        let must_stop = self.failure.is_some() || capacity.is_draining;
        let fan_out = capacity
            .fan_out
            .filter(|fan_out| fan_out.is_due(self.ready.len(), self.least_to_plan()));
        let room = capacity.parallel_units.saturating_sub(self.running.len());

        if !must_stop && fan_out.is_none() && room > 0 && !self.ready.is_empty() {
            let tasks: Vec<_> = self.ready_tasks().take(room).collect();
            for task in &tasks {
                self.ready.remove(&task.spec.name);
                self.running.insert(task.spec.name.clone());
            }
            return Next::Plan(tasks);
        }
        if !self.running.is_empty() {
            return Next::Wait;
        }
        match (&self.failure, fan_out) {
            (Some(error), _) if error.code != Code::TimedOut || !self.has_advanced => {
                Next::Fail(error.clone())
            }
            _ if self.ready.is_empty() => self.failure_of_all().map_or(Next::Finish, Next::Fail),
            (None, Some(fan_out)) if !must_stop => {
                Next::Spread(fan_out.batches(self.ready_tasks().collect()))
            }
            _ if self.has_advanced => Next::Pause,
            _ => Next::Fail(out_of_time("the plan")),
        }
    }

    /// Takes the end of a plan that [`Next::Plan`] has started.
    pub fn record(&mut self, name: &UnitName, result: Result<UnitResult>) {
        self.running.remove(name);
        match result {
            Ok(result) => self.add_plan(result),
            Err(error) => {
                let entry = self.entry_mut(name);
                // The attempt may have overwritten the files of an earlier plan.
                entry.progress.plan = None;
                let error = entry.spec.named_in(error);
                self.unsettle([name.clone()]);
                self.fail(error);
            }
        }
    }

    /// Takes a failure that the run tolerates. Those of workers come before [`Self::record_execution`].
    pub fn record_failure(&mut self, failure: UnitFailure) {
        let name = failure.name.clone();
        self.running.remove(&name);
        self.entry_mut(&name).progress.failure = Some(failure);
        self.has_advanced = true;
        self.unsettle([name]);
    }

    /// Takes note that a plan which has run out of time got further than before, and has kept its reads.
    pub fn record_kept_reads(&mut self, at: Timestamp) {
        self.has_advanced = true;
        self.reads_kept_at = Some(at);
    }

    /// Takes what the workers of [`Next::Spread`] have given back. A unit without a result is simply planned again.
    /// `errors` are the workers' own, and `stop` says why the execution ended early, if it did.
    pub fn record_execution(
        &mut self,
        execution: &str,
        results: Vec<UnitResult>,
        errors: Vec<Error>,
        stop: Option<Error>,
    ) {
        let is_stalled = results.is_empty() && !self.has_advanced;
        for result in results {
            self.add_plan(result);
        }
        let (timeouts, failures): (Vec<_>, Vec<_>) = errors
            .into_iter()
            .partition(|error| error.code == Code::TimedOut);
        if let Some(error) = failures.into_iter().next() {
            return self.fail(error);
        }
        let stall = is_stalled.then(|| {
            timeouts
                .into_iter()
                .next()
                .unwrap_or_else(|| no_progress(execution))
        });
        if let Some(error) = stop.or(stall) {
            let (planned, others): (Vec<_>, Vec<_>) = self
                .order
                .iter()
                .partition(|name| self.units[*name].progress.plan.is_some());
            let planned = text::list(planned, self.order.len());
            let others = text::list(others, self.order.len());
            self.fail(error.noting(format!(
                "Nothing was changed.\nPlanned: {planned}.\nNot planned: {others}."
            )));
        }
    }

    pub fn progress(&self) -> Progress {
        let mut progress = Progress::default();
        progress.reads_kept_at = self.reads_kept_at;
        progress.units = self
            .units
            .iter()
            .map(|(name, entry)| (name.clone(), entry.progress.clone()))
            .collect();
        progress
    }

    /// How many units are planned or skipped, and how many there are.
    pub fn counts(&self) -> (usize, usize) {
        let settled = self
            .units
            .values()
            .filter(|entry| entry.is_settled())
            .count();
        (settled, self.units.len())
    }

    pub fn specs(&self) -> impl Iterator<Item = &UnitSpec> {
        self.order.iter().map(|name| &self.units[name].spec)
    }

    pub fn selection(mut self) -> Selection {
        let started = self
            .units
            .values()
            .filter_map(Entry::valid_plan)
            .map(|plan| plan.began)
            .min();
        let mut selection = Selection {
            units: Vec::new(),
            plans: BTreeMap::new(),
            failed: BTreeMap::new(),
            started,
            warnings: Vec::new(),
        };
        let first_failed = self.failures().next().map(|(spec, _)| spec.name.clone());
        for Entry {
            mut spec,
            progress,
            stage,
        } in self.order.iter().filter_map(|name| self.units.remove(name))
        {
            let awaited = match &stage {
                Stage::LeftOut(failed) => Some(failed.clone()),
                // Nobody can tell whether a unit that has failed still uses a removed one.
                _ => first_failed.clone().filter(|_| spec.last_applied.is_some()),
            };
            if let Some(UnitFailure { error, .. }) = &progress.failure {
                let why = LeftOut::Failed(error.code);
                selection.failed.insert(spec.name.clone(), why);
                selection
                    .warnings
                    .push(WarningCode::FailedUnit.says(format!(
                        "{} is left out, with what depends on it, since its plan failed as {}",
                        spec.name, **error
                    )));
            } else if let Some(failed) = awaited {
                let why = LeftOut::Blocked(failed);
                selection.failed.insert(spec.name.clone(), why);
            } else if let (Stage::Planned(reason), Some(plan)) = (stage, progress.plan) {
                if let Some(why) = plan.passed_over {
                    let message = format!("{} is left out, since {why}", spec.name);
                    selection
                        .warnings
                        .push(WarningCode::SkippedUnit.says(message));
                    continue;
                }
                // Nobody can tell which outputs reach a unit that reads an unknown state.
                if plan.unit.unresolved_dependency().is_some() {
                    spec.inputs = None;
                }
                spec.reason = reason;
                spec.fingerprints.clone_from(&plan.unit.spec.fingerprints);
                selection.plans.insert(spec.name.clone(), plan.unit);
            }
            selection.units.push(spec);
        }
        selection
    }

    fn failures(&self) -> impl Iterator<Item = (&UnitSpec, &UnitFailure)> {
        let entries = self.units.values();
        entries.filter_map(|entry| Some((&entry.spec, entry.progress.failure.as_ref()?)))
    }

    /// If every unit is left out, there is no rest to go on with.
    fn failure_of_all(&self) -> Option<Error> {
        let is_left_out = |entry: &Entry| matches!(entry.stage, Stage::LeftOut(_));
        let (spec, failure) = self.failures().next()?;
        let error = spec.named_in(Error::clone(&failure.error));
        self.units.values().all(is_left_out).then_some(error)
    }

    /// Returns the unit whose failure keeps `name` out of the run.
    fn left_out_for(&self, name: &UnitName) -> Option<UnitName> {
        if self.units[name].progress.failure.is_some() {
            return Some(name.clone());
        }
        let mut before = self.graph.0[name].iter();
        before.find_map(|other| match &self.units.get(other)?.stage {
            Stage::LeftOut(failed) => Some(failed.clone()),
            _ => None,
        })
    }

    /// A drift check looks at what exists, so the states that a unit reads do not order it.
    fn follows_reads(&self) -> bool {
        self.mode != PlanMode::Drift
    }

    fn entry_mut(&mut self, name: &UnitName) -> &mut Entry {
        self.units
            .get_mut(name)
            .expect("only the run's own units are looked up")
    }

    /// The first failure counts, but any other says more than a timeout.
    fn fail(&mut self, error: Error) {
        let says_more =
            |first: &Error| first.code == Code::TimedOut && error.code != Code::TimedOut;
        if self.failure.as_ref().is_none_or(says_more) {
            self.failure = Some(error);
        }
    }

    fn ready_tasks(&self) -> impl Iterator<Item = UnitTask> {
        self.ready
            .iter()
            .filter_map(|name| match &self.units[name].stage {
                Stage::Ready(task) => Some(UnitTask::clone(task)),
                _ => None,
            })
    }

    fn least_to_plan(&self) -> usize {
        let is_certain = |entry: &&Entry| match entry.stage {
            Stage::Waiting => entry.spec.reason.is_some() || !self.skips_unchanged,
            Stage::Ready(_) | Stage::Planned(_) => true,
            Stage::Skipped | Stage::LeftOut(_) => false,
        };
        self.units.values().filter(is_certain).count()
    }

    /// Decides on each waiting unit whose dependencies are settled.
    fn advance(&mut self) {
        while let Some(name) = self.to_look_at.pop_first() {
            let is_waiting =
                matches!(self.units[&name].stage, Stage::Waiting) && !self.running.contains(&name);
            if !is_waiting
                || !self
                    .graph
                    .is_ready(&name, |other| self.units[other].is_settled())
            {
                continue;
            }
            self.decide(&name);
            if self.units[&name].is_settled() {
                self.to_look_at
                    .extend(self.dependents.0[&name].iter().cloned());
            } else if matches!(self.units[&name].stage, Stage::Ready(_)) {
                self.ready.insert(name);
            }
        }
    }

    fn decide(&mut self, name: &UnitName) {
        if let Some(failed) = self.left_out_for(name) {
            let entry = self.entry_mut(name);
            entry.progress.plan = None;
            entry.stage = Stage::LeftOut(failed);
            return self.assume_applied_state(name);
        }
        let task = self.task_for(&self.units[name].spec);
        let mode = self.mode;
        let entry = self.entry_mut(name);
        entry.stage = match task {
            None => {
                entry.progress.plan = None;
                Stage::Skipped
            }
            Some(task) if entry.keeps_plan(&task.planned_on, mode) => {
                Stage::Planned(task.spec.reason)
            }
            Some(task) => Stage::Ready(task.into()),
        };
    }

    /// No plan will show where its state is, and code that does not parse cannot. Others may read the one that it had.
    fn assume_applied_state(&mut self, name: &UnitName) {
        let applied = self.known.0.get(name).and_then(|it| it.state.clone());
        let is_unknown = self.units[name].spec.state.is_none();
        let state = applied.filter(|state| is_unknown && self.owners.get(state).is_none());
        if state.is_some()
            && let Err(error) = self.learn_order(name.clone(), state)
        {
            self.fail(error);
        }
    }

    /// This is `None` if the unit is unchanged, and no changed output reaches it.
    fn task_for(&self, spec: &UnitSpec) -> Option<UnitTask> {
        let upstream: Vec<_> = spec
            .depends_on
            .iter()
            .filter_map(|other| self.units.get(other)?.valid_plan())
            .collect();
        let mut reason = spec.reason.clone();
        if reason.is_none() && self.skips_unchanged {
            reason = Some(
                upstream
                    .iter()
                    .find_map(|plan| self.reason_from(plan, spec))?,
            );
        }
        let awaited = upstream
            .iter()
            .filter_map(|plan| Some((plan.name().clone(), plan.awaited_by(spec)?)));
        let last_run = self
            .known
            .0
            .get(&spec.name)
            .and_then(|applied| applied.run_id.clone());
        Some(UnitTask {
            spec: UnitSpec {
                reason,
                ..spec.clone()
            },
            planned_upstream: upstream.iter().map(|plan| plan.name().clone()).collect(),
            planned_on: PlannedOn {
                last_run,
                awaited: awaited.collect(),
            },
        })
    }

    /// Why `reader` must be planned for the sake of `upstream`, if it must.
    fn reason_from(&self, upstream: &UnitResult, reader: &UnitSpec) -> Option<String> {
        let outputs = &upstream.outputs;
        let changed = selection::reached(
            reader,
            upstream.name(),
            self.known,
            &outputs.digests,
            &outputs.changing,
        );
        changed.or_else(|| {
            upstream
                .awaited_by(reader)
                .map(|_| format!("it waits for {}", upstream.name()))
        })
    }

    fn add_plan(&mut self, result: UnitResult) {
        let name = result.name().clone();
        // A release may have removed the unit while a worker was checking it.
        let Some(entry) = self.units.get_mut(&name) else {
            return;
        };
        let new_state = result
            .state
            .clone()
            .filter(|state| entry.spec.state.as_ref() != Some(state));
        entry.progress.state = result.state.clone().or(entry.progress.state.take());
        entry.progress.add_reads(&result.reads);
        entry.progress.plan = Some(result);
        self.has_advanced = true;
        self.unsettle([name.clone()]);
        if let Err(error) = self.learn_order(name, new_state) {
            self.fail(error);
        }
    }

    /// Adds the dependencies that follow from what `name` reads, and from where its state has turned out to be.
    fn learn_order(&mut self, name: UnitName, new_state: Option<StateId>) -> Result<()> {
        if !self.follows_reads() {
            return Ok(());
        }
        let mut readers = vec![name.clone()];
        if let Some(state) = new_state {
            let reading = self
                .units
                .iter()
                .filter(|(_, entry)| entry.progress.reads.contains_key(&state));
            readers.extend(reading.map(|(reader, _)| reader.clone()));
            self.owners.remove(&self.units[&name].spec);
            self.entry_mut(&name).spec.state = Some(state);
            self.owners.add(&self.units[&name].spec)?;
        }
        self.connect(readers)
    }

    /// Makes each of `readers` depend on the units whose states it reads.
    fn connect(&mut self, readers: Vec<UnitName>) -> Result<()> {
        let mut changed = BTreeSet::new();
        for reader in readers {
            for (state, used) in self.units[&reader].progress.reads.clone() {
                let Some(owner) = self.owners.get(&state).cloned() else {
                    continue;
                };
                if self.may_depend(&reader, &owner)
                    && self.entry_mut(&reader).spec.add_dependency(&owner, &used)
                {
                    self.graph
                        .0
                        .entry(reader.clone())
                        .or_default()
                        .insert(owner);
                    changed.insert(reader.clone());
                }
            }
        }
        if changed.is_empty() {
            return Ok(());
        }
        self.sort()?;
        self.unsettle(changed);
        Ok(())
    }

    fn may_depend(&self, reader: &UnitName, owner: &UnitName) -> bool {
        let spec = &self.units[reader].spec;
        // A root may read what its own last apply left, and a unit that is destroyed reads what is there now.
        if reader == owner || spec.last_applied.is_some() {
            return false;
        }
        // Terragrunt knows nothing of these reads, and so runs a tree in which they form a cycle.
        spec.tool == Tool::Engine
            || !self
                .graph
                .closure([owner.as_str()])
                .contains(reader.as_str())
    }

    fn sort(&mut self) -> Result<()> {
        self.graph = UnitGraph::of(self.units.values().map(|entry| &entry.spec));
        self.dependents = self.graph.reversed();
        self.order = self.graph.sorted()?.into_iter().cloned().collect();
        Ok(())
    }

    /// Has these units looked at again, and all that depend on them. Their plans stay, in case they still hold.
    fn unsettle(&mut self, names: impl IntoIterator<Item = UnitName>) {
        let names = Vec::from_iter(names);
        let unsettled = self
            .dependents
            .closure(names.iter().map(|name| name.as_str()));
        for name in Vec::from_iter(unsettled.into_iter().map(UnitName::from)) {
            self.entry_mut(&name).stage = Stage::Waiting;
            self.ready.remove(&name);
            self.to_look_at.insert(name);
        }
    }
}

impl Entry {
    fn is_settled(&self) -> bool {
        matches!(
            self.stage,
            Stage::Planned(_) | Stage::Skipped | Stage::LeftOut(_)
        )
    }

    fn valid_plan(&self) -> Option<&UnitResult> {
        self.progress
            .plan
            .as_ref()
            .filter(|_| matches!(self.stage, Stage::Planned(_)))
    }

    /// Whether its plan holds for `now`. One that does not is dropped.
    fn keeps_plan(&mut self, now: &PlannedOn, mode: PlanMode) -> bool {
        let progress = &mut self.progress;
        let Some(plan) = &progress.plan else {
            return false;
        };
        let was_applied_since = plan.planned_on.last_run != now.last_run;
        let holds = if was_applied_since && mode == PlanMode::Drift {
            // The check was true when it was made, but the release may have mended what it found. Looking again after
            // every release could keep the check from ever ending.
            !plan.found_differences || std::mem::replace(&mut progress.is_checked_again, true)
        } else {
            plan.planned_on == *now
        };
        if !holds {
            progress.plan = None;
        }
        holds
    }
}

#[cfg(test)]
mod tests;
