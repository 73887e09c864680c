//! How much time a job has, and when each shutdown signal is sent.

use std::{cell::Cell, convert::Infallible, time::Duration};

use jiff::Timestamp;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::engine::process::ShutdownSignals;

const LONGEST_RESERVE: Duration = Duration::from_secs(180);
/// After a SIGINT, Terraform still walks past each change that it has not begun. That takes up to half of this.
const DRAIN_OF_CHANGE: Duration = Duration::from_millis(5);
const BETWEEN_COUNTS: Duration = Duration::from_millis(250);

pub struct TimeBudget {
    pub shutdown: ShutdownSignals,
    /// When to give up on everything, so that the answer still gets out.
    deadline: Option<Instant>,
    /// When Lambda kills this process.
    pub killed_at: Option<Timestamp>,
    /// When the job began, and how long it has.
    span: Option<(Instant, Duration)>,
    _timer: Option<AbortOnDropHandle<()>>,
}

/// How long before the end to drain, to let `Stop` through, to kill, and to give up.
fn signal_times(total: Duration) -> [Duration; 4] {
    let reserve = LONGEST_RESERVE.min(total / 3);
    [reserve, reserve / 3, reserve / 6, reserve / 20]
}

/// How long before the end to drain an apply of that many changes. A third of the time is left for work in any case.
fn drain_time(total: Duration, changes: usize) -> Duration {
    let [reserve, ..] = signal_times(total);
    let extra = DRAIN_OF_CHANGE.saturating_mul(changes.try_into().unwrap_or(u32::MAX));
    (reserve + extra).min(total * 2 / 3)
}

impl TimeBudget {
    pub fn unlimited(shutdown: ShutdownSignals) -> Self {
        Self {
            shutdown,
            deadline: None,
            killed_at: None,
            span: None,
            _timer: None,
        }
    }

    pub fn limited(
        shutdown: ShutdownSignals,
        total: Duration,
        killed_at: Option<Timestamp>,
    ) -> Self {
        let [drain, stop, kill, last] =
            signal_times(total).map(|before| Instant::now() + (total - before));
        let steps = [
            (drain, shutdown.drain.clone()),
            (stop, shutdown.stop.clone()),
            (kill, shutdown.kill.clone()),
        ];
        let timer = tokio::spawn(async move {
            for (moment, signal) in steps {
                sleep_until(moment).await;
                signal.cancel();
            }
        });
        Self {
            shutdown,
            deadline: Some(last),
            killed_at,
            span: Some((Instant::now(), total)),
            _timer: Some(AbortOnDropHandle::new(timer)),
        }
    }

    pub fn is_limited(&self) -> bool {
        self.span.is_some()
    }

    /// Brings the drain forward by the time that Terraform needs to wind down the changes that it has not begun.
    pub async fn drain_in_time_for(&self, unstarted: &Cell<usize>) -> Infallible {
        if let Some((began, total)) = self.span {
            while began.elapsed() + drain_time(total, unstarted.get()) < total {
                tokio::time::sleep(BETWEEN_COUNTS).await;
            }
            self.shutdown.drain.cancel();
        }
        std::future::pending().await
    }

    /// Lets a SIGINT begin the drain early, and a second one the stop, for as long as the handle is kept.
    /// That is how a test sends a deadline.
    pub fn drain_on_interrupt(&self) -> std::io::Result<AbortOnDropHandle<()>> {
        let mut interrupts = signal(SignalKind::interrupt())?;
        let steps = [self.shutdown.drain.clone(), self.shutdown.stop.clone()];
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            for step in steps {
                interrupts.recv().await;
                step.cancel();
            }
        })))
    }

    pub fn is_draining(&self) -> bool {
        self.shutdown.drain.is_cancelled()
    }

    /// `None` if the last moment comes first.
    pub async fn until_deadline<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        match self.deadline {
            Some(moment) => timeout_at(moment, work).await.ok(),
            None => Some(work.await),
        }
    }

    /// For tidying up against a service that may hang: each step gets a share of what is left.
    pub async fn with_cleanup_timeout<T>(
        &self,
        work: impl Future<Output = crate::error::Result<T>>,
    ) -> crate::error::Result<T> {
        let left = self.deadline.map_or(Duration::MAX, |moment| {
            moment.saturating_duration_since(Instant::now())
        });
        timeout((left / 2).min(Duration::from_secs(60)), work)
            .await
            .unwrap_or_else(|_| {
                Err(crate::error::Code::TimedOut.error(
                    "S3 or the state backend did not answer in time",
                    "Try again.",
                ))
            })
    }

    /// Sleeps, unless the drain begins first. `false` if it has.
    pub async fn pause(&self, duration: Duration) -> bool {
        self.shutdown
            .drain
            .run_until_cancelled(tokio::time::sleep(duration))
            .await
            .is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_is_three_minutes_or_a_third() {
        let seconds = |total| signal_times(Duration::from_secs(total)).map(|mark| mark.as_secs());
        assert_eq!(seconds(900), [180, 60, 30, 9]);
        assert_eq!(seconds(180), [60, 20, 10, 3]);
    }

    #[test]
    fn a_large_apply_drains_earlier_and_keeps_a_third_of_the_time() {
        let seconds = |total, changes| drain_time(Duration::from_secs(total), changes).as_secs();
        assert_eq!([seconds(900, 10), seconds(900, 20_000)], [180, 280]);
        assert_eq!(seconds(180, 20_000), 120);
    }
}
