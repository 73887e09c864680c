//! The driver: carries out the machine's effects on the models.

use std::sync::Arc;

use tfrelay_core::{
    apply::{
        Build, Effect, FetchedBundle, Input, OpenedBundle, Prepared, Replanned, StoredRescue,
        UnitEffect, UnitInput, UnsavedState, Versioned, WaveCheck,
    },
    base::error::{Code, Error, Result},
    run::{
        journal::{Journal, Phase, UnitLog, UnitState},
        manifest::Manifest,
        outcome::{Outcome, Status},
    },
    stored,
    terraform::lock::Lock,
    unit::BaseState,
};

use crate::{
    checks::Check,
    faults::{Fault, Sabotage, aws_error},
    run::Run,
    simulation::{Event, Simulation},
    world::{Actor, name_of, parsed},
};

fn out_of_time() -> Error {
    Code::TimedOut.error("interrupted", "Try again.")
}

/// What a write answers when it fails, or `None` for an effect that only reads.
fn failed_write(effect: &Effect) -> Option<Input> {
    Some(match effect {
        Effect::WriteJournal { .. } => Input::JournalWritten(Err(aws_error())),
        Effect::StartBuild { .. } => Input::BuildStarted(Err(aws_error())),
        Effect::StartExecution { .. } => Input::ExecutionStarted(Err(aws_error())),
        Effect::CloseBatches { .. } => Input::BatchesClosed(Err(aws_error())),
        Effect::StartStackRecord { .. } | Effect::EndStackRecord { .. } => {
            Input::StackWritten(Err(aws_error()))
        }
        Effect::PublishEnding(_) => Input::EndingPublished(Err(aws_error())),
        Effect::WriteTranscript(_) => Input::TranscriptWritten(Err(aws_error())),
        Effect::PlanForApproval(_) => Input::PlannedForApproval(Err(aws_error())),
        Effect::Unit(unit, UnitEffect::SaveImports(_)) => {
            Input::Unit(*unit, UnitInput::ImportsSaved(Err(aws_error())))
        }
        Effect::Unit(unit, UnitEffect::KeepUnsavedState) => {
            Input::Unit(*unit, UnitInput::UnsavedStateKept(Err(aws_error())))
        }
        Effect::Unit(
            unit,
            UnitEffect::SetOpenRescue(_)
            | UnitEffect::PushUnsavedState { .. }
            | UnitEffect::ForceUnlock { .. }
            | UnitEffect::SaveOutputs(_),
        ) => Input::Unit(*unit, UnitInput::Finished(Err(aws_error()))),
        _ => return None,
    })
}

impl Simulation {
    pub fn perform(&mut self, process: usize, effect: Effect, is_awaited: bool) {
        // A request that is on its way lands whatever becomes of its sender, but a child process dies with it.
        if !self.processes[process].is_alive
            && matches!(effect, Effect::Unit(..) | Effect::OpenBundle { .. })
        {
            return;
        }
        let failure = failed_write(&effect)
            .filter(|_| is_awaited)
            .and_then(|input| Some((self.write_fault()?, input)));
        let input = match failure {
            None => self.carry_out(process, effect).filter(|_| is_awaited),
            Some((_, Input::JournalWritten(_)))
                if self.is_sabotaged(Sabotage::JournalFailureIsIgnored) =>
            {
                Some(Input::JournalWritten(Ok(self
                    .store
                    .journal(&self.journal_key(process))
                    .map(|(_, version)| version))))
            }
            Some((Fault::Late, input)) if !matches!(effect, Effect::Unit(..)) => {
                let delay = self.random.i64(1..8000);
                self.after(
                    delay,
                    Event::Perform {
                        process,
                        effect,
                        is_awaited: false,
                    },
                );
                Some(input)
            }
            Some((Fault::Refused, input)) => Some(input),
            Some((_, input)) => self.carry_out(process, effect).and(Some(input)),
        };
        if let Some(input) = input {
            if matches!(
                input,
                Input::JournalWritten(Err(_)) | Input::ExecutionStarted(Err(_))
            ) {
                self.runs[self.processes[process].run].mishaps.was_cut_off = true;
            }
            let delay = self.random.i64(1..40);
            self.after(delay, Event::Deliver { process, input });
        }
    }

    fn read<T>(&mut self, read: impl FnOnce(&Self) -> T) -> Result<T> {
        if self.read_fails() {
            Err(aws_error())
        } else {
            Ok(read(self))
        }
    }

    fn carry_out(&mut self, process: usize, effect: Effect) -> Option<Input> {
        let run = self.processes[process].run;
        let run_id = self.runs[run].manifest.run_id.clone();
        if matches!(effect, Effect::FetchBundle) {
            self.look_for_cancellation(process);
        }
        Some(match effect {
            Effect::ReadJournal => {
                Input::JournalRead(self.read_journal(&self.journal_key(process)))
            }
            Effect::WriteJournal {
                mut journal,
                version,
            } => {
                if self.random.u8(..) == 0 {
                    *journal =
                        stored::decode("the journal", &stored::encode(&*journal).unwrap()).unwrap();
                }
                Input::JournalWritten(Ok(self.store.write_journal(
                    &self.journal_key(process),
                    *journal,
                    version,
                )))
            }
            Effect::FetchBundle => Input::BundleFetched(self.read(|this| {
                let Run {
                    manifest, summary, ..
                } = &this.runs[run];
                let units = this
                    .units_of(process)
                    .into_iter()
                    .map(|unit| manifest.units[unit].clone())
                    .collect();
                let mut manifest = manifest.clone();
                if this.is_sabotaged(Sabotage::FailuresAreNotCounted) {
                    manifest
                        .options
                        .fleet
                        .iter_mut()
                        .for_each(|fleet| Arc::make_mut(fleet).max_failures = Some(99));
                }
                Some(FetchedBundle {
                    digest: summary.outcome.digest.clone(),
                    manifest: Ok(Manifest { units, ..manifest }),
                })
            })),
            effect @ Effect::OpenBundle { .. } => {
                Input::BundleOpened(self.open_bundle(process, effect)?)
            }
            Effect::StartBuild { token } => {
                if !self.builds.contains_key(&token) {
                    self.builds.insert(token.clone(), false);
                    let delay = self.random.i64(0..15_000);
                    self.after(
                        delay,
                        Event::StartBuild {
                            run,
                            build_id: token.clone(),
                        },
                    );
                }
                Input::BuildStarted(Ok(Build {
                    id: token,
                    timeout_minutes: None,
                }))
            }
            Effect::ReadBuild { build_id } => {
                Input::BuildRead(self.read(|this| this.builds[&build_id].then(|| "FAILED".into())))
            }
            Effect::StartExecution { name, batches } => {
                Input::ExecutionStarted(self.start_execution(run, name, batches))
            }
            Effect::ReadExecution(execution) => Input::ExecutionRead(self.read(|this| {
                (
                    this.execution_status(&execution.name),
                    this.store.batches(&execution),
                )
            })),
            Effect::CloseBatches { execution, batches } => {
                Input::BatchesClosed(Ok(self.close_batches(&execution, batches)))
            }
            Effect::ReadStack => Input::StackRead(self.read(|this| this.store.stack(&run_id))),
            Effect::StartStackRecord {
                mut record,
                version,
                unused_bundles,
            } => {
                if self.is_sabotaged(Sabotage::StartCountsAsApplied) {
                    let applied = UnitLog {
                        state: UnitState::Applied,
                        ..UnitLog::default()
                    };
                    let units = record
                        .units
                        .iter()
                        .map(|name| (name.clone(), applied.clone().into()))
                        .collect();
                    record = record.completed_from(&Journal {
                        units,
                        ..Journal::default()
                    });
                }
                self.store.bundles.insert(record.bundle_file.clone());
                let is_written = self.store.write_record(record, version);
                self.store
                    .bundles
                    .retain(|file| !is_written || !unused_bundles.contains(file));
                Input::StackWritten(Ok(is_written))
            }
            Effect::EndStackRecord {
                record,
                version,
                unused_bundles,
            } => {
                let is_blind = self.is_sabotaged(Sabotage::StackRecordIsWrittenLateAndBlindly);
                let version = if is_blind {
                    self.store.stack(&run_id).version
                } else {
                    Some(version)
                };
                let is_written = self.store.write_record(record, version);
                self.store
                    .bundles
                    .retain(|file| !is_written || !unused_bundles.contains(file));
                Input::StackWritten(Ok(is_written))
            }
            Effect::PublishEnding(ended) => {
                ended
                    .cell(None)
                    .into_iter()
                    .for_each(|cell| self.store.index.note_apply(cell));
                Input::EndingPublished(Ok(()))
            }
            Effect::WriteTranscript(_) => Input::TranscriptWritten(Ok(())),
            Effect::PlanForApproval(_) if self.processes[process].shutdown.is_some() => {
                Input::PlannedForApproval(Err(out_of_time()))
            }
            Effect::PlanForApproval(_) => {
                Input::PlannedForApproval(Ok(Outcome::bare(Status::Planned, "Planned again.")))
            }
            Effect::CheckWave { .. } => {
                let mut firing_alarms =
                    Vec::from_iter(self.has_mishap(1).then(|| "errors".to_owned()));
                self.runs[run].calm_checks += usize::from(firing_alarms.is_empty());
                firing_alarms.retain(|_| !self.is_sabotaged(Sabotage::AlarmsAreIgnored));
                let last_run = self
                    .store
                    .record
                    .as_ref()
                    .map(|record| record.run_id.clone());
                Input::WaveChecked(self.read(|_| WaveCheck {
                    firing_alarms,
                    last_run,
                }))
            }
            Effect::Unit(unit, effect) => {
                Input::Unit(unit, self.carry_out_in_unit(process, unit, effect)?)
            }
            other => unreachable!("{} takes no time", <&str>::from(other)),
        })
    }

    fn read_journal(&mut self, key: &str) -> Result<Versioned<Journal>> {
        let mut found = self.read(|this| this.store.journal(key))?;
        let Some((journal, _)) = &mut found else {
            return Ok(None);
        };
        if self.faults.journal_damage.contains(&self.now) {
            return stored::decode::<Journal>("the journal", b"{\"format\": 1, \"run_")
                .map(|_| None);
        }
        match (self.options.sabotage, &mut journal.phase) {
            (Some(Sabotage::LeaseNeverExpires), Phase::Running(owner)) => {
                owner.deadline += jiff::SignedDuration::from_hours(99)
            }
            (Some(Sabotage::StartIsForgotten), _) => journal
                .units
                .values_mut()
                .for_each(|log| *log = Arc::default()),
            (Some(Sabotage::SilenceCountsAsDeath), _) => journal
                .units
                .values_mut()
                .for_each(|log| Arc::make_mut(log).owner = None),
            (Some(Sabotage::KillCountsAsPause), _) => {
                journal
                    .units
                    .values_mut()
                    .filter(|log| log.state.is_unaccounted())
                    .for_each(|log| Arc::make_mut(log).state = UnitState::Paused);
            }
            _ => {}
        }
        Ok(found)
    }

    /// `None` while another process on the disk has the run's folder.
    fn open_bundle(&mut self, process: usize, effect: Effect) -> Option<Result<OpenedBundle>> {
        let disk_id = self.processes[process].disk_id.clone();
        if self
            .processes
            .iter()
            .any(|other| other.has_folder && other.disk_id == disk_id)
        {
            if self.processes[process].shutdown.is_some() {
                return Some(Err(out_of_time()));
            }
            self.after(
                3000,
                Event::Perform {
                    process,
                    effect,
                    is_awaited: true,
                },
            );
            return None;
        }
        let units = self.units_of(process);
        let (state, run) = (&mut self.processes[process], &self.runs);
        let run = &run[state.run];
        state.has_folder = true;
        for (unit, saved) in run
            .manifest
            .units
            .iter()
            .enumerate()
            .filter(|(_, unit)| !unit.is_deferred())
        {
            state.plan_files.insert(
                unit,
                (run.approved[unit].clone(), saved.planned_revision()?.serial),
            );
        }
        let plans: Vec<_> = units
            .iter()
            .map(|unit| parsed(&run.approved[*unit]))
            .collect();
        Some(Ok(OpenedBundle {
            planned_outputs: vec![Default::default(); plans.len()],
            plans,
            altered_report: None,
            policy_finding: None,
            missing_program: None,
            identity: Default::default(),
            disk_id,
        }))
    }

    fn read_lock(&mut self, unit: usize) -> Lock {
        match self.read(|this| this.world.backends[unit].read_lock()) {
            Err(_) if self.is_sabotaged(Sabotage::UnreadableLockCountsAsFree) => Lock::Free,
            read => read.unwrap_or_else(|error| Lock::Unreadable(error.cause)),
        }
    }

    fn carry_out_in_unit(
        &mut self,
        process: usize,
        unit: usize,
        effect: UnitEffect,
    ) -> Option<UnitInput> {
        let (run, is_draining) = (
            self.processes[process].run,
            self.processes[process].shutdown.is_some(),
        );
        let sessions = &mut self.processes[process].sessions;
        let needs_session = match effect {
            UnitEffect::Replan { .. }
            | UnitEffect::Prepare { .. }
            | UnitEffect::OpenToInspect { .. } => Some(false),
            UnitEffect::ReadLock => None,
            _ => Some(true),
        };
        if needs_session.is_some_and(|needs| needs != sessions.contains(&unit)) {
            self.violate(
                Check::Protocol,
                format!(
                    "{} in the wrong state of its session",
                    <&str>::from(&effect)
                ),
            );
            return None;
        }
        match effect {
            UnitEffect::Prepare { .. } | UnitEffect::OpenToInspect { .. } => sessions.push(unit),
            UnitEffect::CloseSession { .. } => sessions.retain(|other| *other != unit),
            _ => {}
        }
        Some(match effect {
            UnitEffect::Replan { .. } if is_draining => UnitInput::Replanned(Err(out_of_time())),
            UnitEffect::Replan { .. } => UnitInput::Replanned(
                self.read(|_| ())
                    .map(|()| self.replan(process, unit).into()),
            ),
            UnitEffect::Prepare { .. } if is_draining => UnitInput::Prepared(Err(out_of_time())),
            UnitEffect::Prepare {
                is_saved,
                read_stack,
                ..
            } => {
                let (lock, marker) = (
                    self.read_lock(unit),
                    self.world.backends[unit].marker.clone(),
                );
                let planned = &mut self.runs[run];
                let is_changed = |(other, output): &&(usize, _)| {
                    is_saved && self.world.output(*other) != *output
                };
                let changed = planned.read_outputs[unit].iter().filter(is_changed);
                let mut changed_upstream: Vec<_> = changed
                    .map(|(other, _)| (format!("u{other}"), vec!["id".into()]))
                    .collect();
                planned.mishaps.stale_units.retain(|stale| *stale != unit);
                planned
                    .mishaps
                    .stale_units
                    .extend((!changed_upstream.is_empty()).then_some(unit));
                changed_upstream.retain(|_| !self.is_sabotaged(Sabotage::UpstreamIsNotReadAgain));
                UnitInput::Prepared(self.read(|this| {
                    Box::new(Prepared {
                        stack: read_stack
                            .then(|| this.store.stack(&this.runs[run].manifest.run_id)),
                        state: this.world.state(unit),
                        lock,
                        plan_file: is_saved
                            .then(|| parsed(&this.processes[process].plan_files[&unit].0)),
                        changed_upstream,
                        preflight_refusal: None,
                        open_rescue: marker.map(|marker| StoredRescue {
                            marker,
                            marker_location: String::new(),
                            state_location: String::new(),
                        }),
                    })
                }))
            }
            UnitEffect::OpenToInspect { .. } if is_draining => {
                UnitInput::Finished(Err(out_of_time()))
            }
            UnitEffect::OpenToInspect { .. } => UnitInput::Finished(self.read(|_| ())),
            UnitEffect::StartTerraform(_) => {
                self.check_order(run, unit);
                self.check_wave(run, unit);
                self.check_batch_is_out(process);
                self.start_terraform(process, unit);
                return None;
            }
            UnitEffect::ReadLock => UnitInput::LockRead(self.read_lock(unit)),
            UnitEffect::Inspect => {
                let has_applied = self
                    .world
                    .history
                    .iter()
                    .any(|done| done.process == Some(process) && done.address.0 == unit);
                self.runs[run].mishaps.was_overtaken_at_a_pause |=
                    has_applied && self.world.backends[unit].writer != Some(Actor::Run(run));
                UnitInput::Inspected {
                    state: self.read(|this| this.world.state(unit)),
                    lock: self.read_lock(unit),
                }
            }
            UnitEffect::KeepUnsavedState => {
                let addresses = self.processes[process].unsaved[&unit]
                    .0
                    .keys()
                    .map(|resource| name_of((unit, *resource)));
                UnitInput::UnsavedStateKept(Ok(UnsavedState {
                    key: String::new(),
                    is_in_store: true,
                    location: "the store".into(),
                    addresses: addresses.collect(),
                }))
            }
            UnitEffect::SetOpenRescue(marker) => {
                self.world.backends[unit].marker = marker;
                UnitInput::Finished(Ok(()))
            }
            UnitEffect::PushUnsavedState { take_lock } => {
                UnitInput::Finished(self.push(process, unit, take_lock))
            }
            UnitEffect::ForceUnlock { lock_id } => UnitInput::Finished(
                self.force_unlock(unit, &lock_id)
                    .then_some(())
                    .ok_or_else(aws_error),
            ),
            UnitEffect::PrepareRepair { .. } | UnitEffect::RepairState { .. } => {
                unreachable!("no simulated plan repairs a state")
            }
            UnitEffect::RunHooks(..) => {
                self.check_hooks(run, unit);
                self.runs[run].hooks_run.push(unit);
                UnitInput::HooksEnded {
                    printed: String::new(),
                    result: Ok(()),
                }
            }
            UnitEffect::SaveImports(_) => UnitInput::ImportsSaved(Ok("the store".into())),
            UnitEffect::SaveOutputs(_) | UnitEffect::CloseSession { .. } => {
                UnitInput::Finished(Ok(()))
            }
        })
    }

    fn replan(&mut self, process: usize, unit: usize) -> Replanned {
        let run = &self.runs[self.processes[process].run];
        let changes = self.world.plan(unit, &run.configs[unit]);
        let mut shown = changes.clone();
        let approved = |address| {
            run.approved[unit]
                .iter()
                .find(|change| change.address == address)
        };
        match self.options.sabotage {
            Some(Sabotage::NewPlanIsNotCompared) => shown.clear(),
            Some(Sabotage::StartingValuesAreNotCompared) => {
                shown.iter_mut().for_each(|change| {
                    change.before = approved(change.address).map_or(change.before, |old| old.before)
                });
            }
            _ => {}
        }
        let backend = &self.world.backends[unit];
        self.processes[process]
            .plan_files
            .insert(unit, (changes, backend.serial));
        let base = BaseState {
            revision: backend.revision(),
            types: Vec::new(),
        };
        Replanned {
            plan: parsed(&shown),
            base,
            schemas: Default::default(),
            refusal: None,
        }
    }

    /// As `state push`, which refuses a state whose serial is not the higher one.
    fn push(&mut self, process: usize, unit: usize, take_lock: bool) -> Result<()> {
        let (resources, base_serial) = self.processes[process].unsaved[&unit].clone();
        let (run, backend) = (self.processes[process].run, &mut self.world.backends[unit]);
        let holder = backend
            .lock
            .as_ref()
            .map(|(_, holder)| holder.map(|terraform| self.terraforms[terraform].process));
        if backend.serial > base_serial
            || (take_lock && holder.is_some() && self.options.sabotage.is_none())
        {
            return Err(aws_error());
        }
        backend.write(resources, Actor::Run(run));
        if holder.is_some_and(|holder| holder != Some(process)) {
            self.violate(
                Check::LiveLockIsKept,
                format!("the state of u{unit} was pushed past somebody's lock"),
            );
        }
        Ok(())
    }
}
