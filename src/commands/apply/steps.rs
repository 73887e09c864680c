//! Running Terraform's apply, and journalling its lock and each step as it goes.

use super::Applying;
use crate::{
    commands::journal::Step,
    error::Result,
    terraform::{Root, events::Event, process::Finished},
};
use jiff::Timestamp;
use std::cell::Cell;
use tokio_util::sync::CancellationToken;

impl Applying<'_> {
    pub(super) async fn run_terraform(&self, root: &Root<'_>, name: &str, file: &std::path::Path) -> Result<Finished> {
        let (started, has_lock, held_at) = (Timestamp::now(), CancellationToken::new(), Cell::new(Timestamp::MIN));
        let on_event = |event: Event| {
            if !has_lock.is_cancelled() && matches!(event, Event::PlannedChange | Event::ApplyStart { .. }) {
                held_at.set(Timestamp::now());
                has_lock.cancel();
            }
            self.record_event(name, event);
        };
        let watch_lock = async {
            has_lock.cancelled().await;
            // A lock that was made before our Terraform was seen at work, and is there after, is its own.
            let lock = root.backend().lock(&self.approved.checkout.cx.aws).await.ok().flatten();
            if let Some(lock) = lock.filter(|lock| (started..=held_at.get()).contains(&lock.created)) {
                self.keeper.edit_unit(name, |log| log.lock_id = Some(lock.id));
            }
            std::future::pending().await
        };
        tokio::select! {
            finished = root.apply(file, on_event) => finished,
            never = watch_lock => never,
        }
    }

    /// Only addresses and actions are logged: an apply can make secrets that nobody knows yet.
    fn record_event(&self, name: &str, event: Event) {
        let (hook, word) = match event {
            Event::ApplyStart { hook } => (hook, "started"),
            Event::ApplyProgress { hook } => (hook, "still running"),
            Event::ApplyComplete { hook } => (hook, "finished"),
            Event::ApplyErrored { hook } => (hook, "failed"),
            _ => return,
        };
        let unit = if self.approved.manifest.terragrunt { format!("{name}: ") } else { String::new() };
        self.job.log.say(format!("{unit}{}: {} {word}", hook.resource.addr, hook.action));
        if !["create", "update", "delete"].contains(&hook.action.as_str()) || word == "still running" {
            return;
        }
        self.keeper.edit_unit(name, |log| {
            if word == "started" {
                let (address, started) = (hook.resource.addr, Timestamp::now());
                return log.steps.push(Step {
                    address,
                    action: hook.action,
                    started,
                    finished: None,
                    errored: false,
                    id: hook.id_value,
                });
            }
            let is_open = |step: &&mut Step| {
                step.address == hook.resource.addr && step.action == hook.action && step.finished.is_none()
            };
            if let Some(step) = log.steps.iter_mut().rev().find(is_open) {
                (step.errored, step.finished) = (word == "failed", (word == "finished").then(Timestamp::now));
                step.id = hook.id_value.or(step.id.take());
            }
        });
    }
}
