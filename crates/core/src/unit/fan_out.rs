//! When units go to workers, and in which batches.
//!
//! One execution takes the units that are ready at one moment. So its size is bounded however deep the dependencies go,
//! and the state machine knows nothing of their order.

use jiff::{SignedDuration, Timestamp};

use crate::base::error::{Code, Error, Result};

pub const MOST_UNITS: usize = 5000;
/// An inline `Map` runs no more at once.
pub const MOST_WORKERS: usize = 40;
/// A run of no more units stays in the function.
pub const LARGEST_SMALL_RUN: usize = 16;
/// A worker that runs two at once has about a minute for each.
const MOST_IN_BATCH: usize = 25;
/// `DescribeExecution` may not know of an execution that has just started.
const VISIBLE_AFTER: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, Clone, Copy)]
pub struct FanOut {
    pub workers: usize,
    /// How many units one invocation runs at once.
    pub parallel_units: usize,
    pub largest_small_run: usize,
}

impl FanOut {
    /// `ready` of a run's `units` wait for no other.
    pub fn is_due(self, ready: usize, units: usize) -> bool {
        units > self.largest_small_run && ready > self.parallel_units
    }

    /// Of even size, and as many as keep every worker busy to the end.
    pub fn batches<T>(self, units: Vec<T>) -> Vec<Vec<T>> {
        let rounds = units.len().div_ceil(MOST_IN_BATCH * self.workers);
        let count = (rounds * self.workers)
            .min(units.len().div_ceil(self.parallel_units.min(MOST_IN_BATCH)));
        let mut batches: Vec<Vec<T>> = std::iter::repeat_with(Vec::new).take(count).collect();
        units
            .into_iter()
            .enumerate()
            .for_each(|(at, unit)| batches[at % count].push(unit));
        batches
    }
}

pub fn check_size(units: usize) -> Result<()> {
    if units <= MOST_UNITS {
        return Ok(());
    }
    Err(Code::TooManyUnits.error(
        format!("the run covers {units} units, and one that is spread over workers may cover {MOST_UNITS}"),
        "Divide them among several stacks, each with its own globs in units.",
    ))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ExecutionStatus {
    Running,
    /// Every batch was offered to a worker, whatever became of that worker.
    Succeeded,
    /// With Step Functions' word for it, such as `ABORTED`.
    EndedEarly(String),
    Missing,
}

impl ExecutionStatus {
    /// `started` is when `StartExecution` answered, if it did.
    pub fn may_start_workers(&self, started: Option<Timestamp>, now: Timestamp) -> bool {
        match self {
            Self::Running => true,
            Self::Missing => started.is_some_and(|started| now < started + VISIBLE_AFTER),
            Self::Succeeded | Self::EndedEarly(_) => false,
        }
    }

    pub fn failure(&self, execution: &str) -> Option<Error> {
        let Self::EndedEarly(status) = self else {
            return None;
        };
        let cause = format!(
            "the Step Functions execution {execution} ended as {status} before its units were done"
        );
        Some(Code::ExecutionFailed.error(
            cause,
            "Unless somebody stopped it, read that execution's events.",
        ))
    }
}

pub fn no_progress(execution: &str) -> Error {
    Code::ExecutionFailed.error(
        format!("no worker of the Step Functions execution {execution} finished anything"),
        "That execution's events show whether its workers were killed, throttled or refused. The function's log has the rest.",
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn batches_hold_each_unit_once_and_stay_few_small_and_even(
            units in prop_oneof![1..=MOST_UNITS, Just(MOST_UNITS)], workers in 1..=MOST_WORKERS, parallel_units in 1..40usize,
        ) {
            let batches = FanOut { workers, parallel_units, largest_small_run: 0 }.batches((0..units).collect());
            let mut all = batches.concat();
            all.sort_unstable();
            prop_assert!(all.into_iter().eq(0..units));
            let (largest, smallest) = (batches[0].len(), batches[batches.len() - 1].len());
            prop_assert!(largest <= MOST_IN_BATCH && smallest >= 1 && largest - smallest <= 1);
            prop_assert!(batches.len() < MOST_UNITS / MOST_IN_BATCH + MOST_WORKERS);
            prop_assert!(batches.len() >= workers.min(units / parallel_units));
        }
    }
}
