//! Step Functions: a `Map` that gives each batch to a worker, late, twice or never.

use std::collections::VecDeque;

use tfrelay_core::{base::error::Result, run::journal::Journal, unit::fan_out::ExecutionStatus};

use crate::{
    checks::Check,
    faults::{Sabotage, aws_error},
    process::{Signal, Started},
    simulation::{Event, Simulation},
    store::batch_key,
};

pub struct Execution {
    run: usize,
    /// The units of each batch, by their position in the run.
    batches: Vec<Vec<usize>>,
    waiting: VecDeque<usize>,
    running: usize,
    is_stopped: bool,
}

#[derive(Clone)]
pub struct Worker {
    execution: String,
    number: usize,
    pub units: Vec<usize>,
    pub is_duplicate: bool,
}

impl Simulation {
    pub fn journal_key(&self, process: usize) -> String {
        match &self.processes[process].worker {
            Some(worker) => batch_key(&worker.execution, worker.number),
            None => self.runs[self.processes[process].run]
                .manifest
                .run_id
                .to_string(),
        }
    }

    pub fn units_of(&self, process: usize) -> Vec<usize> {
        let state = &self.processes[process];
        let all = || (0..self.runs[state.run].approved.len()).collect();
        state
            .worker
            .as_ref()
            .map_or_else(all, |worker| worker.units.clone())
    }

    pub fn start_execution(
        &mut self,
        run: usize,
        name: String,
        journals: Vec<Journal>,
    ) -> Result<()> {
        let mut batches = Vec::new();
        for (number, journal) in journals.into_iter().enumerate() {
            let mut units: Vec<usize> = journal
                .units
                .keys()
                .map(|name| name[1..].parse().unwrap())
                .collect();
            units.sort_unstable();
            batches.push(units);
            if self.has_mishap(20) {
                return Err(aws_error());
            }
            self.store
                .write_journal(&batch_key(&name, number), journal, None);
        }
        let waiting = (0..batches.len()).collect();
        self.executions.insert(
            name.clone(),
            Execution {
                run,
                batches,
                waiting,
                running: 0,
                is_stopped: false,
            },
        );
        if self.has_mishap(2) {
            let delay = self.random.i64(0..6000);
            self.after(delay, Event::StopExecution(name.clone()));
        }
        // Throttling may leave fewer than the deployer asked for.
        for _ in 0..self.random.usize(1..=self.fan_out.unwrap().workers) {
            self.offer_next_batch(&name);
        }
        Ok(())
    }

    fn offer_next_batch(&mut self, name: &str) {
        let execution = self.executions.get_mut(name).unwrap();
        let Some(number) = execution
            .waiting
            .pop_front()
            .filter(|_| !execution.is_stopped)
        else {
            return;
        };
        execution.running += 1;
        let longest = if self.has_mishap(2) { 20_000 } else { 300 };
        for (happens, longest, is_duplicate) in [
            (true, longest, false),
            (self.has_mishap(1), 300, true),
            (self.has_mishap(1), 60_000, true),
        ] {
            let delay = self.random.i64(0..longest);
            if happens {
                self.after(
                    delay,
                    Event::StartWorker {
                        execution: name.to_owned(),
                        number,
                        is_duplicate,
                    },
                );
            }
        }
    }

    pub fn start_worker(&mut self, name: &str, number: usize, is_duplicate: bool) {
        let Execution { run, batches, .. } = &self.executions[name];
        let worker = Worker {
            execution: name.to_owned(),
            number,
            units: batches[number].clone(),
            is_duplicate,
        };
        self.start_process(*run, Started::AsWorker(worker));
    }

    pub fn worker_ended(&mut self, worker: &Worker) {
        if !worker.is_duplicate {
            self.executions.get_mut(&worker.execution).unwrap().running -= 1;
            self.offer_next_batch(&worker.execution);
        }
    }

    /// Lambda goes on with the workers. Each hears of the stop in its own time.
    pub fn stop_execution(&mut self, name: &str) {
        if self.execution_status(name) != ExecutionStatus::Running {
            return;
        }
        self.executions.get_mut(name).unwrap().is_stopped = true;
        for process in 0..self.processes.len() {
            if self.processes[process]
                .worker
                .as_ref()
                .is_some_and(|worker| worker.execution == name)
            {
                let delay = self.random.i64(0..10_000);
                self.after(
                    delay,
                    Event::Signal {
                        process,
                        signal: Signal::Drain,
                    },
                );
            }
        }
    }

    pub fn execution_status(&self, name: &str) -> ExecutionStatus {
        match self.executions.get(name) {
            None => ExecutionStatus::Missing,
            Some(execution) if execution.is_stopped => {
                ExecutionStatus::EndedEarly("ABORTED".into())
            }
            Some(execution) if execution.running > 0 => ExecutionStatus::Running,
            Some(_) => ExecutionStatus::Succeeded,
        }
    }

    pub fn close_batches(
        &mut self,
        execution: &str,
        batches: Vec<(usize, Journal, Option<String>)>,
    ) -> bool {
        if self.is_sabotaged(Sabotage::BatchesAreNotClosed) {
            return true;
        }
        let close = |(number, journal, version)| {
            self.store
                .write_journal(&batch_key(execution, number), journal, version)
        };
        batches
            .into_iter()
            .map(close)
            .filter(Option::is_none)
            .count()
            == 0
    }

    pub fn check_batch_is_out(&mut self, process: usize) {
        let state = &self.processes[process];
        let Some(worker) = &state.worker else { return };
        let out = self
            .store
            .journal(&self.runs[state.run].manifest.run_id)
            .and_then(|(journal, _)| journal.execution);
        if out.is_none_or(|execution| execution.name != worker.execution) {
            self.violate(
                Check::OneOwnerForEachUnit,
                format!("p{process} applies a batch that was taken back"),
            );
        }
    }
}
