//! Keeping a plan's progress between invocations: the run's folder, and in it what the schedule has learnt.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::json;
use tfrelay_core::{base::ids::RunId, plan::Progress, run::mode::PlanMode, stored};

use super::{PlanRun, workers::Returned};
use crate::{
    digest,
    error::{Error, Result},
    job::JobContext,
    request::RunOptions,
    store::{Body, parts, unpack::read_entry},
    task::blocking,
};

/// This file is in the run's folder only while that is packed.
pub const PROGRESS_FILE: &str = "progress.json";

/// A caller goes on by repeating its request, so what it asks for names the progress. A pipeline's retry is such a repeat.
pub struct ProgressKeys {
    pub folder: String,
    /// This says which workers have units. A pipeline's is named after its run, so that `status` finds it.
    pub execution: String,
    /// The units' kept reads lie under this prefix. A pipeline's retry is another run, and reads anew.
    pub reads: String,
}

impl ProgressKeys {
    /// This is for the source at `source.zip` in the scratch folder.
    pub async fn of_source(
        context: &JobContext<'_>,
        mode: PlanMode,
        options: &RunOptions,
        pipeline_run: Option<&RunId>,
    ) -> Result<Self> {
        let source = digest::of_file_off_thread(&context.scratch.path("source.zip")).await?;
        let mut keys = Self::named(context, &json!([mode, options, source]));
        if let Some(run_id) = pipeline_run {
            keys.execution = context.function_kind().plan_execution(run_id);
            keys.reads = context.function_kind().plan_reads(run_id);
        }
        Ok(keys)
    }

    /// This is for a check of what a stack has applied. It goes on after a release, so the source is no part of it.
    pub fn of_stack_check(context: &JobContext<'_>, asked: &RunOptions) -> Self {
        Self::named(context, &json!([PlanMode::Drift, asked]))
    }

    fn named(context: &JobContext<'_>, subject: &serde_json::Value) -> Self {
        let name = digest::short(subject.to_string());
        let kind = context.function_kind();
        Self {
            folder: kind.plan_progress(&name),
            execution: kind.plan_execution(&name),
            reads: kind.plan_reads(&name),
        }
    }
}

pub fn in_words(settled: usize, total: usize) -> String {
    format!("Planned {settled} of {total} units so far.")
}

impl PlanRun<'_> {
    /// Puts the plans of earlier invocations and of their workers into the run's folder. Without any, this is `None`.
    pub(super) async fn resume(
        &self,
        mut returned: Option<Returned>,
    ) -> Result<Option<(Progress, Option<Returned>)>> {
        let Some(keys) = &self.keys else {
            return Ok(None);
        };
        let zip = self.context.scratch.path("progress.zip");
        if !self.context.job.store.download(&keys.folder, &zip).await? {
            return Ok(None);
        }
        let mut zips = vec![zip];
        if let Some(returned) = &mut returned {
            zips.extend(returned.fetch(self.context).await?);
        }
        match self.restore(zips, returned.as_ref()).await {
            Ok(Some(progress)) => Ok(Some((progress, returned))),
            Ok(None) => {
                self.drop_progress().await;
                Ok(None)
            }
            Err(error) => {
                self.drop_progress().await;
                let cause = format!(
                    "the units that were planned so far cannot be read, and are dropped: {}",
                    error.cause
                );
                Err(Error {
                    cause,
                    fix: "Plan again.".into(),
                    ..error
                })
            }
        }
    }

    /// The first zip is the run's folder, and the others hold what each worker has changed in it.
    async fn restore(
        &self,
        zips: Vec<PathBuf>,
        returned: Option<&Returned>,
    ) -> Result<Option<Progress>> {
        let checkout = self.checkout;
        let bytes = read_entry(&zips[0], PROGRESS_FILE)?.unwrap_or_default();
        let workers_active = returned.map(Returned::last_active);
        let progress = stored::decode::<Progress>(PROGRESS_FILE, &bytes).ok();
        let Some(progress) =
            progress.filter(|it| it.can_resume(self.mode, workers_active, Timestamp::now()))
        else {
            return Ok(None);
        };
        if self.mode == PlanMode::Drift {
            // A release may have changed the source since, and a check needs only the plans.
            let earlier = self.context.scratch.path("earlier");
            unpack_in_order(zips, &earlier).await?;
            checkout.take_plans_from(&earlier)?;
        } else {
            checkout.folder.empty()?;
            unpack_in_order(zips, &checkout.folder.path).await?;
        }
        // A unit that is planned next may show one of their secrets.
        let of_workers = returned.into_iter().flat_map(|returned| &returned.results);
        for plan in progress.plans().chain(of_workers) {
            checkout.plan_of(&plan.unit)?;
        }
        Ok(Some(progress))
    }

    /// Returns the packed folder. Workers that have ended are forgotten, since their plans are in it.
    pub(super) async fn store_progress(
        &self,
        keys: &ProgressKeys,
        progress: &Progress,
    ) -> Result<PathBuf> {
        let store = &self.context.job.store;
        let zip = self.context.scratch.path("progress.zip");
        self.checkout
            .pack_with(PROGRESS_FILE, &stored::encode(progress)?, &zip)
            .await?;
        store.put(&keys.folder, Body::File(&zip)).await?;
        if self.fan_out().is_some() {
            store.delete(&keys.execution).await?;
        }
        Ok(zip)
    }

    /// If `result` is a failure, a repeat of the request goes on from `progress`.
    pub(super) async fn keeping_progress<T>(
        &self,
        result: Result<T>,
        progress: Option<&Progress>,
    ) -> Result<T> {
        let job = self.context.job;
        if let (Err(_), Some(keys), Some(progress)) = (&result, &self.keys, progress)
            && let Err(error) = job
                .budget
                .with_cleanup_timeout(self.store_progress(keys, progress))
                .await
        {
            job.log.say(format!(
                "the plans of this invocation were not kept: {}",
                error.cause
            ));
        }
        result
    }

    /// A failure is only logged, since the answer does not depend on it.
    pub(super) async fn drop_progress(&self) {
        let Some(keys) = &self.keys else { return };
        let job = self.context.job;
        if let Err(error) = tokio::try_join!(
            job.store.delete(&keys.folder),
            job.store.delete(&keys.execution)
        ) {
            job.log.say(format!(
                "the plan's progress stays in the store: {}",
                error.cause
            ));
        }
    }
}

async fn unpack_in_order(zips: Vec<PathBuf>, into: &Path) -> Result<()> {
    let into = into.to_owned();
    blocking(move || {
        for zip in zips {
            parts::unpack_over(&zip, &into)?;
            fs_err::remove_file(zip)?;
            // It has been read from the zip, and no bundle is to hold it.
            fs_err::remove_file(into.join(PROGRESS_FILE))?;
        }
        Ok(())
    })
    .await
}
