//! The machine's effect between two waves, and the grid that shows how far a fleet is.

use tfrelay_core::{
    apply::WaveCheck, base::ids::RunId, run::journal::Journal, stack::record::StackRecord,
};

use super::effects::Driver;
use crate::{
    aws::cloudwatch,
    error::Result,
    records::{grid, journal},
    store::layout,
};

impl Driver<'_> {
    pub async fn check_wave(&self, journal: &Journal, alarms: &[String]) -> Result<WaveCheck> {
        let last_run = self.in_time(self.last_run()).await?;
        self.show_in_grid(journal, last_run.as_ref()).await;
        let firing_alarms = self
            .in_time(cloudwatch::firing(&self.job.aws, alarms))
            .await?;
        Ok(WaveCheck {
            firing_alarms,
            last_run,
        })
    }

    /// Only an invocation that has opened the bundle can have changed anything.
    pub async fn publish_grid(&self) {
        let is_fleet = self
            .opened
            .get()
            .is_some_and(|opened| opened.manifest.options.fleet.is_some());
        if !is_fleet || self.summary.stack.is_none() {
            return;
        }
        let found =
            async { tokio::try_join!(journal::read(self.job, self.run_id()), self.last_run()) };
        if let Ok((Some(journal), last_run)) = self.in_time(found).await {
            self.show_in_grid(&journal, last_run.as_ref()).await;
        }
    }

    /// The grid belongs to the run that the stack's record names.
    async fn show_in_grid(&self, journal: &Journal, last_run: Option<&RunId>) {
        if last_run == Some(self.run_id()) {
            grid::update(self.job, self.stack(), |grid| {
                grid.note_apply(self.summary, journal)
            })
            .await;
        }
    }

    async fn last_run(&self) -> Result<Option<RunId>> {
        let Some(stack) = &self.summary.stack else {
            return Ok(None);
        };
        let (record, _) = self
            .job
            .store
            .read_unless_damaged::<StackRecord>(&layout::stack(stack))
            .await?;
        Ok(record.map(|record| record.run_id))
    }
}
