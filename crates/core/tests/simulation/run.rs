//! A plan that somebody has approved, and what its callers have been told.

use fastrand::Rng;
use tfrelay_core::{
    apply::{Caller, StoredStack},
    base::{
        error::Result,
        ids::{RunId, StackName},
    },
    change::Counts,
    report::{answer::Answer, summary::Summary},
    request::{Fleet, Hooks, RunOptions, UnitSettings},
    run::{
        manifest::Manifest,
        outcome::{Outcome, Status},
    },
    terraform::action::Action,
    unit::{BaseState, LeftOut, LeftOutUnit, PlanKind, PlannedUnit, Tool, UnitSpec, place::Place},
};

use crate::world::{Change, Config, Millis, Values, World, timestamp};

pub struct Run {
    pub manifest: Manifest,
    pub summary: Summary,
    /// For each unit. A deferred unit's may hold more than its provisional plan showed.
    pub configs: Vec<Config>,
    pub approved: Vec<Vec<Change>>,
    /// For each unit, the units whose output its saved plan has read, with that output.
    pub read_outputs: Vec<Vec<(usize, Option<u32>)>>,
    /// How much had happened in the world when it was planned.
    pub history_seen: usize,
    pub caller: Caller,
    pub uses_codebuild: bool,
    /// With the process that gave each.
    pub answers: Vec<(usize, Result<Answer>)>,
    /// When its Terraform first began a step.
    pub first_step: Option<Millis>,
    pub mishaps: Mishaps,
    /// When somebody's request to cancel it was stored.
    pub cancelled_at: Option<Millis>,
    /// Of those made after the faults stopped.
    pub calm_calls: u32,
    pub is_settled: bool,
    /// This many looks at the alarms have found none firing.
    pub calm_checks: usize,
    /// The units whose `after_apply` hooks have run.
    pub hooks_run: Vec<usize>,
}

/// What has really happened to a run that might keep it from finishing.
#[derive(Default)]
pub struct Mishaps {
    pub has_surprise: bool,
    pub was_cut_off: bool,
    pub terraform_failed: bool,
    pub state_was_not_saved: bool,
    /// The units whose last look at their upstream outputs found one changed.
    pub stale_units: Vec<usize>,
    /// Somebody's whole apply came between Terraform's exit and tfrelay's read of the state. The docs name this limit.
    pub was_overtaken_at_a_pause: bool,
}

/// Changes some resources of `config`, each to values that nothing has had.
pub fn edit(mut config: Config, world: &mut World, random: &mut Rng) -> Config {
    for resource in 0..random.u8(..5) {
        let new = Values {
            size: world.unique(),
            zone: world.unique(),
        };
        match (random.u8(..6), config.get_mut(&resource)) {
            (0, _) => _ = config.remove(&resource),
            (1, _) => {}
            (2, Some(old)) => old.zone = new.zone,
            (_, Some(old)) => old.size = new.size,
            (_, None) => _ = config.insert(resource, new),
        }
    }
    config
}

impl Run {
    /// With a `record`, the run is of a stack.
    pub fn plan(
        number: usize,
        world: &mut World,
        record: Option<StoredStack>,
        now: Millis,
        random: &mut Rng,
    ) -> Self {
        let (mut units, mut configs, mut read_outputs, mut mishaps) =
            (Vec::new(), Vec::new(), Vec::new(), Mishaps::default());
        let (mut approved, count) = (Vec::<Vec<Change>>::new(), world.backends.len());
        let is_plain = count == 1 || random.bool();
        let fleet = (count > 1 && random.u8(..3) == 0).then(|| Fleet {
            max_failures: Some(random.usize(..4) / 2),
            pause: random.bool().then(|| "5s".into()),
            ..Fleet::default()
        });
        let mut wave = 0;
        for unit in 0..count {
            wave += usize::from(fleet.is_some() && unit > 0 && wave < 3 && random.u8(..3) == 0);
            let mut config = edit(world.refreshed(unit), world, random);
            let mut changes = world.plan(unit, &config);
            let upstream: Vec<_> = (0..unit)
                .filter(|_| random.usize(..count.max(4) / 2 * count.div_ceil(4)) == 0)
                .collect();
            let revision = world.backends[unit].revision();
            let changes_output = |other: &usize| {
                approved[*other]
                    .iter()
                    .any(|it| it.address.1 == 0 && it.action != Action::Update)
            };
            let plan_kind = if upstream.iter().any(changes_output)
                || (!upstream.is_empty() && random.u8(..4) == 0)
            {
                changes
                    .iter_mut()
                    .take(1)
                    .for_each(|change| change.size_is_unknown = true);
                if random.u8(..6) == 0 {
                    config.insert(
                        7,
                        Values {
                            size: world.unique(),
                            zone: 0,
                        },
                    );
                    mishaps.has_surprise = true;
                }
                PlanKind::Provisional {
                    stand_ins: Vec::new(),
                    revision: Some(revision),
                }
            } else {
                PlanKind::Saved(BaseState {
                    revision,
                    types: Vec::new(),
                })
            };
            let spec = UnitSpec {
                name: format!("u{unit}").into(),
                place: fleet.as_ref().map(|_| Place {
                    workspace: Some(unit.to_string()),
                    ..Place::default()
                }),
                tool: if is_plain {
                    Tool::Engine
                } else {
                    Tool::Terragrunt
                },
                is_picked: is_plain && count > 1,
                depends_on: upstream
                    .iter()
                    .map(|other| format!("u{other}").into())
                    .collect(),
                state: Some(format!("state {unit}").into()),
                inputs: Some([("run".into(), number.to_string())].into()),
                settings: UnitSettings {
                    hooks: (changes.len() == 3).then(|| Hooks {
                        after_apply: Some(vec![vec!["hook".into()]]),
                        ..Hooks::default()
                    }),
                    ..UnitSettings::default()
                },
                ..UnitSpec::default()
            };
            units.push(PlannedUnit {
                spec,
                plan_kind,
                engine_version: None,
                hooks: Vec::new(),
                notes: None,
                wave,
            });
            read_outputs.push(
                upstream
                    .into_iter()
                    .map(|other| (other, world.output(other)))
                    .collect(),
            );
            configs.push(config);
            approved.push(changes);
        }
        // The last unit may be one that did not change, or one that has left the source.
        let mut left_out = Vec::new();
        if let Some(why) = [LeftOut::Unchanged, LeftOut::Removed]
            .get(random.usize(..6))
            .filter(|_| count > 1 && number > 0)
        {
            let UnitSpec {
                name, depends_on, ..
            } = units.pop().unwrap().spec;
            approved.pop();
            left_out.push(LeftOutUnit {
                name,
                why: why.clone(),
                has_just_left: false,
                depends_on,
            });
        }
        let known = record
            .as_ref()
            .and_then(|stored| stored.current())
            .map(|it| it.known_units)
            .unwrap_or_default();
        let skipped_after = known.last_runs(&left_out);
        let (has_stack, compared_with) = (
            record.is_some(),
            record.and_then(|stored| Some(stored.record?.run_id)),
        );
        let (run_id, stack) = (
            RunId::from(format!("run{number}")),
            has_stack.then(|| StackName::from("prod")),
        );
        let Counts {
            add,
            change,
            destroy,
        } = Counts::of(approved.iter().flatten().map(|change| change.action));
        let outcome = Outcome {
            run_id: run_id.clone(),
            add,
            change,
            destroy,
            ..Outcome::bare(Status::Planned, "Planned.")
        };
        let manifest = Manifest {
            guards: None,
            skipped_after,
            made_by: None,
            run_id,
            from_pipeline: false,
            started: timestamp(now),
            created: timestamp(now),
            expires: jiff::Timestamp::MAX,
            revision: None,
            identity: None,
            path: Default::default(),
            state_home: None,
            options: RunOptions {
                stack: stack.clone(),
                fleet: fleet.map(Into::into),
                units: (is_plain && count > 1).then(|| vec!["*".into()]),
                ..RunOptions::default()
            },
            unit_tables: Default::default(),
            units,
            left_out,
            compared_with,
            warnings: Vec::new(),
            masked: None,
        };
        let caller = [
            Caller::Pipeline,
            Caller::Invoke,
            Caller::Invoke,
            Caller::CommandLine,
        ][random.usize(..4)];
        Self {
            manifest,
            summary: Summary {
                stack,
                ..Summary::bare(outcome)
            },
            configs,
            approved,
            read_outputs,
            history_seen: world.history.len(),
            caller,
            uses_codebuild: caller.is_lambda() && random.u8(..6) == 0,
            answers: Vec::new(),
            first_step: None,
            mishaps,
            cancelled_at: None,
            calm_calls: 0,
            is_settled: false,
            calm_checks: 0,
            hooks_run: Vec::new(),
        }
    }
}
