//! The schedule against a model of Terraform, and against one pass over the units in their true order.

use fastrand::Rng;

use super::*;
use crate::{
    base::ids::{StateId, UnitName},
    plan::OutputForecast,
    redact::Secrets,
    stack::known_units::KnownUnit,
    stored,
    terraform::remote_state::UsedOutputs,
    unit::{
        PlanKind,
        outputs::{OutputDigests, differing_keys},
    },
};

const RELEASE: PlanMode = PlanMode::Release(crate::run::mode::Release {
    from_pipeline: false,
});
const ONE_AT_A_TIME: Capacity = Capacity {
    parallel_units: 1,
    fan_out: None,
    is_draining: false,
};

#[derive(Clone, Default)]
struct ModelUnit {
    name: UnitName,
    tool: Tool,
    /// This is 0 if the code is as it was applied.
    edit: u64,
    is_new: bool,
    /// Only its plan shows where its state is.
    hides_state: bool,
    reads: Vec<Read>,
}

#[derive(Clone)]
struct Read {
    from: UnitName,
    output: &'static str,
    is_hidden: bool,
}

/// Each unit reads only those before it. Every applied output is 0.
struct Model {
    units: Vec<ModelUnit>,
    skips_unchanged: bool,
    /// These are the outputs that lie beside each unit's plan, in the run's folder.
    files: BTreeMap<UnitName, OutputDigests>,
    plans_made: usize,
}

/// What each planned unit was planned on, and whether its plan is only provisional.
type Plans = BTreeMap<UnitName, (String, bool)>;

fn state_of(name: &UnitName) -> StateId {
    format!("state of {name}").into()
}

fn applied_outputs() -> OutputDigests {
    ["a", "b"]
        .map(|name| (name.to_owned(), "0".to_owned()))
        .into()
}

impl ModelUnit {
    fn used(&self, keep: impl Fn(&Read) -> bool) -> BTreeMap<UnitName, UsedOutputs> {
        let mut all = BTreeMap::new();
        for read in self.reads.iter().filter(|read| keep(read)) {
            let used = UsedOutputs::Only([read.output.to_owned()].into());
            all.entry(read.from.clone())
                .or_insert(UsedOutputs::NONE)
                .add(&used);
        }
        all
    }

    fn read_states(&self) -> BTreeMap<StateId, UsedOutputs> {
        self.used(|_| true)
            .into_iter()
            .map(|(from, used)| (state_of(&from), used))
            .collect()
    }

    /// Returns the values that it saw, and its forecast. It sees the applied outputs of any unit that is not awaited.
    fn plan(&self, awaited: &BTreeMap<UnitName, OutputDigests>) -> (String, OutputForecast) {
        let value = |read: &Read| {
            awaited
                .get(&read.from)
                .map_or(0, |all| all[read.output].parse::<u64>().unwrap())
        };
        let seen: Vec<_> = self.reads.iter().map(value).collect();
        let sum = self.edit + seen.iter().sum::<u64>();
        let digests = [
            ("a".to_owned(), (sum % 3).to_string()),
            ("b".to_owned(), (sum / 3 % 2).to_string()),
        ]
        .into();
        let changing: BTreeSet<_> = differing_keys(&applied_outputs(), &digests)
            .into_iter()
            .cloned()
            .collect();
        let is_unsettled = self.is_new || !changing.is_empty() || !awaited.is_empty();
        (
            format!("{seen:?}"),
            OutputForecast {
                digests,
                changing,
                is_unsettled,
                is_new: self.is_new,
            },
        )
    }
}

impl Model {
    fn of(units: Vec<ModelUnit>, skips_unchanged: bool) -> Self {
        Self {
            units,
            skips_unchanged,
            files: BTreeMap::new(),
            plans_made: 0,
        }
    }

    fn generate(random: &mut Rng) -> Self {
        // The names say nothing of the order.
        let mut names: Vec<UnitName> = (0..random.usize(1..10))
            .map(|at| format!("u{at}").into())
            .collect();
        random.shuffle(&mut names);
        let mut units = Vec::new();
        for (at, name) in names.iter().enumerate() {
            let edit = if random.bool() { random.u64(1..7) } else { 0 };
            let reads = (0..random.usize(..=at.min(3))).map(|_| Read {
                from: names[random.usize(..at)].clone(),
                output: if random.bool() { "a" } else { "b" },
                is_hidden: random.bool(),
            });
            units.push(ModelUnit {
                reads: reads.collect(),
                name: name.clone(),
                tool: if random.u8(..4) == 0 {
                    Tool::Terragrunt
                } else {
                    Tool::Engine
                },
                edit,
                is_new: edit > 0 && random.u8(..5) == 0,
                hides_state: edit > 0 && random.bool(),
            });
        }
        Self::of(units, random.bool())
    }

    fn specs(&self) -> Vec<UnitSpec> {
        let spec_of = |unit: &ModelUnit| {
            let mut spec = UnitSpec {
                name: unit.name.clone(),
                tool: unit.tool,
                is_picked: true,
                state: (!unit.hides_state).then(|| state_of(&unit.name)),
                inputs: Some([("code".to_owned(), unit.edit.to_string())].into()),
                reason: (unit.edit > 0 && self.skips_unchanged).then(|| "changed".to_owned()),
                ..UnitSpec::default()
            };
            for (from, used) in unit.used(|read| !read.is_hidden) {
                spec.add_dependency(&from, &used);
            }
            spec
        };
        self.units.iter().map(spec_of).collect()
    }

    fn known(&self, run: &str) -> KnownUnits {
        let known = |unit: &ModelUnit| KnownUnit {
            run_id: Some(run.into()),
            inputs: Some([("code".to_owned(), "0".to_owned())].into()),
            reads: unit.read_states(),
            output_digests: applied_outputs(),
            ..KnownUnit::default()
        };
        KnownUnits(
            self.units
                .iter()
                .map(|unit| (unit.name.clone(), known(unit)))
                .collect(),
        )
    }

    fn schedule<'a>(
        &self,
        mode: PlanMode,
        known: &'a KnownUnits,
        progress: &Progress,
    ) -> Schedule<'a> {
        let progress = stored::decode("the progress", &stored::encode(progress).unwrap()).unwrap();
        Schedule::new(mode, self.skips_unchanged, self.specs(), known, progress).unwrap()
    }

    /// Plans as `plan_unit` does: on the outputs that lie in the run's folder as it begins.
    fn start(&mut self, task: &UnitTask) -> UnitResult {
        self.plans_made += 1;
        assert!(self.plans_made < 1000, "planning does not end");
        let unit = self
            .units
            .iter()
            .find(|unit| unit.name == task.spec.name)
            .unwrap();
        let awaited = task
            .planned_on
            .awaited
            .keys()
            .map(|name| (name.clone(), self.files[name].clone()));
        let (seen, outputs) = unit.plan(&awaited.collect());
        UnitResult {
            unit: PlannedUnit {
                spec: task.spec.clone(),
                plan_kind: PlanKind::Unseen { why: seen },
                engine_version: task.is_deferred().then(String::new),
                hooks: Vec::new(),
                notes: None,
                wave: 0,
            },
            planned_on: task.planned_on.clone(),
            began: Timestamp::UNIX_EPOCH,
            state: Some(state_of(&unit.name)),
            reads: unit.read_states(),
            outputs,
            found_differences: unit.edit > 0,
            passed_over: None,
        }
    }

    fn finish(&mut self, result: UnitResult) -> UnitResult {
        self.files
            .insert(result.name().clone(), result.outputs.digests.clone());
        result
    }

    /// Plans one unit after another, until the schedule says anything else or `most` are planned.
    fn run(&mut self, schedule: &mut Schedule<'_>, most: usize) -> Next {
        let mut planned = 0;
        loop {
            let next = schedule.next(Capacity {
                is_draining: planned == most,
                ..ONE_AT_A_TIME
            });
            let Next::Plan(tasks) = next else { return next };
            let result = self.start(&tasks[0]);
            schedule.record(&tasks[0].spec.name, Ok(self.finish(result)));
            planned += 1;
        }
    }

    /// One pass that knows every dependency beforehand, and uses nothing of the schedule.
    fn sequential_pass(&self) -> Plans {
        let mut forecasts: BTreeMap<UnitName, OutputForecast> = BTreeMap::new();
        let mut plans = Plans::new();
        for unit in &self.units {
            let mut awaited = BTreeMap::new();
            for read in &unit.reads {
                let Some(upstream) = forecasts.get(&read.from) else {
                    continue;
                };
                let changes = upstream.is_new || upstream.changing.contains(read.output);
                if changes || (unit.tool == Tool::Terragrunt && upstream.is_unsettled) {
                    awaited.insert(read.from.clone(), upstream.digests.clone());
                }
            }
            if unit.edit > 0 || !self.skips_unchanged || !awaited.is_empty() {
                let (seen, forecast) = unit.plan(&awaited);
                plans.insert(unit.name.clone(), (seen, !awaited.is_empty()));
                forecasts.insert(unit.name.clone(), forecast);
            }
        }
        plans
    }

    /// Plans under pauses, timeouts, failures and lost batches, and repeats as a caller does.
    fn plan_with_faults(&mut self, random: &mut Rng) -> Selection {
        let known = self.known("earlier");
        let parallel_units = random.usize(1..4);
        let fan_out = random.bool().then(|| FanOut {
            workers: random.usize(1..4),
            parallel_units,
            largest_small_run: 2,
        });
        let mut progress = Progress::default();
        let mut returned: Option<Vec<UnitResult>> = None;
        for _invocation in 0..1000 {
            let mut schedule = self.schedule(RELEASE, &known, &progress);
            let mut has_fault = returned.as_ref().is_some_and(Vec::is_empty);
            if let Some(results) = returned.take() {
                schedule.record_execution("execution", results, Vec::new(), None);
            }
            let mut running: Vec<UnitResult> = Vec::new();
            let mut is_draining = false;
            loop {
                is_draining |= random.u8(..8) == 0;
                match schedule.next(Capacity {
                    parallel_units,
                    fan_out,
                    is_draining,
                }) {
                    Next::Plan(tasks) => {
                        assert!(!is_draining && running.len() + tasks.len() <= parallel_units);
                        running.extend(tasks.iter().map(|task| self.start(task)));
                    }
                    Next::Wait => {
                        let result = running.swap_remove(random.usize(..running.len()));
                        let name = result.name().clone();
                        let fault = [Code::TimedOut, Code::PlanFailed].get(random.usize(..20));
                        has_fault |= fault.is_some();
                        let result = match fault {
                            Some(code) => Err(code.error("a fault", "")),
                            None => Ok(self.finish(result)),
                        };
                        schedule.record(&name, result);
                    }
                    Next::Spread(batches) => {
                        let kept = batches.iter().filter(|_| random.u8(..3) > 0).flatten();
                        let results: Vec<_> = kept.map(|task| self.start(task)).collect();
                        returned = Some(
                            results
                                .into_iter()
                                .map(|result| self.finish(result))
                                .collect(),
                        );
                        break;
                    }
                    Next::Pause => break,
                    Next::Fail(error) => {
                        assert!(
                            has_fault || (is_draining && error.code == Code::TimedOut),
                            "{error}"
                        );
                        break;
                    }
                    Next::Finish => return schedule.selection(),
                }
            }
            assert!(running.is_empty());
            progress = schedule.progress();
        }
        panic!("planning does not end");
    }
}

fn plans_of(selection: &Selection) -> Plans {
    let facts = |unit: &PlannedUnit| match &unit.plan_kind {
        PlanKind::Unseen { why } => (why.clone(), unit.engine_version.is_some()),
        _ => unreachable!(),
    };
    selection
        .plans
        .iter()
        .map(|(name, unit)| (name.clone(), facts(unit)))
        .collect()
}

fn unit(name: &str, edit: u64, reads: &[(&str, bool)]) -> ModelUnit {
    let read = |(from, is_hidden): &(&str, bool)| Read {
        from: (*from).into(),
        output: "a",
        is_hidden: *is_hidden,
    };
    ModelUnit {
        name: name.into(),
        edit,
        reads: reads.iter().map(read).collect(),
        ..ModelUnit::default()
    }
}

#[test]
fn any_division_of_the_work_ends_with_the_result_of_one_sequential_pass() {
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let mut model = Model::generate(random);
        let selection = model.plan_with_faults(random);
        assert_eq!(plans_of(&selection), model.sequential_pass(), "seed {seed}");

        let place = |name: &UnitName| {
            selection
                .units
                .iter()
                .position(|spec| spec.name == *name)
                .unwrap()
        };
        for unit in &model.units {
            assert!(
                unit.reads
                    .iter()
                    .all(|read| place(&read.from) < place(&unit.name)),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_unit_is_planned_again_once_a_skipped_dependency_turns_out_to_change() {
    // The names make c plan first, while b is skipped and nothing shows that b reads z.
    let z = ModelUnit {
        hides_state: true,
        ..unit("z", 1, &[])
    };
    let mut model = Model::of(
        vec![
            z,
            unit("b", 0, &[("z", true)]),
            unit("c", 3, &[("b", false)]),
        ],
        true,
    );
    let known = model.known("earlier");
    let mut schedule = model.schedule(RELEASE, &known, &Progress::default());
    assert!(matches!(model.run(&mut schedule, 99), Next::Finish));
    assert_eq!(
        plans_of(&schedule.selection())["c"],
        ("[1]".to_owned(), true)
    );
    assert_eq!(model.plans_made, 4);
}

#[test]
fn a_hidden_dependency_whose_outputs_stay_costs_no_second_plan() {
    let mut model = Model::of(vec![unit("z", 6, &[]), unit("a", 1, &[("z", true)])], false);
    let known = model.known("earlier");
    let mut schedule = model.schedule(RELEASE, &known, &Progress::default());
    assert!(matches!(model.run(&mut schedule, 99), Next::Finish));
    assert_eq!(schedule.selection().units[1].depends_on, ["z"]);
    assert_eq!(model.plans_made, 2);
}

#[test]
fn roots_that_read_each_other_are_refused_and_terragrunt_units_are_not() {
    for tool in [Tool::Engine, Tool::Terragrunt] {
        let units = [unit("a", 6, &[("b", true)]), unit("b", 6, &[("a", true)])];
        let mut model = Model::of(units.map(|unit| ModelUnit { tool, ..unit }).into(), false);
        let known = model.known("earlier");
        let mut schedule = model.schedule(RELEASE, &known, &Progress::default());
        match model.run(&mut schedule, 99) {
            Next::Fail(error) => {
                assert_eq!((tool, error.code), (Tool::Engine, Code::DependencyCycle))
            }
            next => assert!(tool == Tool::Terragrunt && matches!(next, Next::Finish)),
        }
    }
}

#[test]
fn a_drift_check_ends_though_a_release_comes_between_any_two_invocations() {
    let mut model = Model::of(
        vec![unit("a", 0, &[]), unit("b", 1, &[]), unit("c", 1, &[])],
        false,
    );
    let mut progress = Progress::default();
    let has_ended = (0..5).any(|release| {
        let known = model.known(&release.to_string());
        let mut schedule = model.schedule(PlanMode::Drift, &known, &progress);
        let next = model.run(&mut schedule, 1);
        progress = schedule.progress();
        matches!(next, Next::Finish)
    });
    // The clean unit is checked once. So is the last, and the other drifted one is checked again after a release.
    assert_eq!((has_ended, model.plans_made), (true, 4));
}

#[test]
fn a_release_plans_a_unit_again_that_another_run_has_applied_meanwhile() {
    let mut model = Model::of(vec![unit("a", 1, &[]), unit("b", 1, &[])], false);
    let (earlier, later) = (model.known("earlier"), model.known("later"));
    let mut schedule = model.schedule(RELEASE, &earlier, &Progress::default());
    assert!(matches!(model.run(&mut schedule, 1), Next::Pause));
    let mut schedule = model.schedule(RELEASE, &later, &schedule.progress());
    assert!(matches!(model.run(&mut schedule, 99), Next::Finish));
    assert_eq!(model.plans_made, 3);
}

#[test]
fn a_plan_may_take_any_time_while_its_pauses_are_short() {
    let mut model = Model::of(
        (0..5).map(|at| unit(&at.to_string(), 1, &[])).collect(),
        false,
    );
    let known = model.known("earlier");
    let hour = |hours| Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_hours(hours);
    let mut progress = Progress::default();
    for hours in [0, 2, 4, 6, 8] {
        let mut schedule = model.schedule(RELEASE, &known, &progress);
        let Next::Plan(tasks) = schedule.next(ONE_AT_A_TIME) else {
            panic!()
        };
        schedule.record(
            &tasks[0].spec.name,
            Ok(UnitResult {
                began: hour(hours),
                ..model.start(&tasks[0])
            }),
        );
        progress = schedule.progress();
        assert!(progress.can_resume(RELEASE, None, hour(hours + 2)));
    }
    assert!(!progress.can_resume(RELEASE, None, hour(12)));
    assert!(progress.can_resume(RELEASE, Some(hour(10)), hour(12)));
    assert!(progress.can_resume(PlanMode::Drift, None, hour(100)));
}

#[test]
fn a_plan_that_runs_out_of_time_goes_on_only_if_it_has_kept_reads() {
    let model = Model::of(vec![unit("a", 1, &[])], false);
    let (known, now) = (model.known("earlier"), Timestamp::UNIX_EPOCH);
    for (is_in_worker, has_kept_reads) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        let mut schedule = model.schedule(RELEASE, &known, &Progress::default());
        if has_kept_reads {
            schedule.record_kept_reads(now);
        }
        if is_in_worker {
            schedule.record_execution("e", Vec::new(), vec![out_of_time("a")], None);
        } else {
            assert!(matches!(schedule.next(ONE_AT_A_TIME), Next::Plan(_)));
            schedule.record(&"a".into(), Err(out_of_time("a")));
        }
        let has_failed = matches!(schedule.next(ONE_AT_A_TIME), Next::Fail(_));
        let can_resume = schedule.progress().can_resume(RELEASE, None, now);
        assert_eq!((has_failed, can_resume), (!has_kept_reads, has_kept_reads));
    }
}

#[test]
fn a_tolerated_failure_leaves_out_exactly_what_depends_on_it() {
    for seed in 0..2000 {
        let random = &mut Rng::with_seed(seed);
        let mut model = Model::generate(random);
        model.skips_unchanged = false;
        let broken = model.units[random.usize(..model.units.len())].name.clone();
        let mut known = model.known("earlier");
        for (name, unit) in &mut known.0 {
            unit.state = Some(state_of(name));
        }
        let mut expected = BTreeSet::from([broken.clone()]);
        for unit in &model.units {
            if unit.reads.iter().any(|read| expected.contains(&read.from)) {
                expected.insert(unit.name.clone());
            }
        }

        // Each plan takes an invocation of its own.
        let mut schedule = model.schedule(RELEASE, &known, &Progress::default());
        let last = loop {
            match schedule.next(ONE_AT_A_TIME) {
                Next::Plan(tasks) if tasks[0].spec.name == broken => {
                    schedule.record_failure(UnitFailure {
                        name: broken.clone(),
                        error: Secrets::default().redact(Code::InitFailed.error("broken", "")),
                        at: Timestamp::UNIX_EPOCH,
                    });
                }
                Next::Plan(tasks) => {
                    let result = model.start(&tasks[0]);
                    schedule.record(&tasks[0].spec.name, Ok(model.finish(result)));
                }
                last => break last,
            }
            schedule = model.schedule(RELEASE, &known, &schedule.progress());
        };
        let Selection { plans, failed, .. } = schedule.selection();
        assert_eq!(
            matches!(last, Next::Fail(_)),
            plans.is_empty(),
            "seed {seed}"
        );
        assert_eq!(failed[&broken], LeftOut::Failed(Code::InitFailed));
        assert!(failed.keys().eq(&expected), "seed {seed}");
        assert_eq!(plans.len() + failed.len(), model.units.len());
    }
}
