//! Carries out what the schedule of `tfrelay-core` says, and publishes its review. Nothing here decides.

pub mod batch;
pub mod claim;
pub mod failure;
pub mod files;
pub mod handover;
pub mod last_apply;
mod progress;
pub mod publish;
mod repair;
pub mod review;
mod unit;
mod unplanned_destroys;
pub mod upstream;
pub mod workers;

use futures_util::{StreamExt, future::OptionFuture, stream::FuturesUnordered};
use jiff::Timestamp;
pub use progress::{PROGRESS_FILE, ProgressKeys};
use tfrelay_core::{
    base::{RELEASE, ids::RunId, warning::WarningCode},
    plan::{Baseline, Capacity, Next, Progress, Review, Schedule, Selection, Settled, UnitTask},
    run::{manifest::Manifest, mode::PlanMode},
    unit::{
        UnitSpec,
        fan_out::{FanOut, check_size},
        identity::AwsIdentity,
        repair::keep_named,
    },
};
use unit::UnitPlanner;
use workers::Watched;

use crate::{
    aws::cloudwatch,
    checkout::{Checkout, policies::Policies},
    discover::{self, Found},
    error::{Code, Error, Result, out_of_time},
    fan_out, fleet,
    job::{Caller, Delivery, JobContext, capacity},
    outcome::Outcome,
    request::{Command, DriftRequest, RunOptions, SourceRequest, items},
    task::catching,
};

/// One invocation's part in a plan, a preview or a drift check.
///
/// [`Self::review`] plans as much as there is time for, going on from stored progress. Once it gives a review, the caller
/// may add to that, and then calls [`Self::publish`]. The progress is kept until then.
pub struct PlanRun<'a> {
    pub context: &'a JobContext<'a>,
    pub checkout: &'a Checkout,
    pub options: &'a RunOptions,
    pub mode: PlanMode,
    pub run_id: &'a RunId,
    pub commit: Option<String>,
    /// A run of one unit has no plans to keep, and so does without these.
    pub keys: Option<ProgressKeys>,
    /// The units' kept reads lie under this prefix. Without it, each unit's plan must finish in this invocation.
    pub reads: Option<String>,
    /// A schedule repeats its request only when it next fires, so the workers' state machine repeats this one.
    pub scheduled: Option<&'a DriftRequest>,
}

pub enum Planning {
    Finished(Box<FinishedPlan>),
    /// The caller is to repeat its request.
    Paused(Outcome),
}

pub struct FinishedPlan {
    pub review: Review,
    /// This is set if earlier invocations have planned some of it, so that a failure to publish can keep it all.
    progress: Option<Progress>,
}

/// Plans a source, and publishes the plan if it is finished. A failure gets pages too.
pub async fn plan_source(
    context: &JobContext<'_>,
    source: &SourceRequest,
    delivery: &Delivery,
    run_id: &RunId,
    mode: PlanMode,
) -> Result<Outcome> {
    let job = context.job;
    job.note_run(run_id);
    let work = handover::Work {
        context,
        request: source.to_raw(context.command),
        source,
        delivery,
        mode,
        run_id,
    };
    let here = async |delivery: &Delivery| {
        Box::pin(find_units_and_plan(context, source, delivery, run_id, mode)).await
    };
    match catching(Box::pin(work.here_or_in_codebuild(here))).await {
        Err(error) => Err(failure::leave_pages(job, source, delivery, run_id, mode, error).await),
        outcome => outcome,
    }
}

pub async fn find_units_and_plan(
    context: &JobContext<'_>,
    source: &SourceRequest,
    delivery: &Delivery,
    run_id: &RunId,
    mode: PlanMode,
) -> Result<Outcome> {
    let mut checkout = Checkout::from_source(context, source, delivery).await?;
    let asked = checkout.cx.options.clone();
    let pipeline_run = delivery.run_id.is_some().then_some(run_id);
    let keys = ProgressKeys::of_source(context, mode, &asked, pipeline_run).await?;
    if let Some(asked) = &asked.fleet {
        let job = context.job;
        // Organizations is slow to answer, so it is not asked while there is only waiting to do.
        if let Watched::AtWork(line) = workers::watch(job, &keys.execution).await? {
            return Ok(Outcome::in_progress(run_id, &line));
        }
        fleet::pin(job, &mut checkout).await?;
        if mode.release().is_some() {
            cloudwatch::firing(&job.aws, items(&asked.alarms)).await?;
        }
    }
    let options = &checkout.cx.options;
    let found = discover::units(&checkout.cx, &checkout.tables).await?;
    let is_lone =
        found.units.len() == 1 && options.destroy_removed.is_none() && asked.fleet.is_none();
    fs_err::remove_file(context.scratch.path("source.zip"))?;
    let commit = delivery.commit_of(source);
    let run = PlanRun {
        context,
        checkout: &checkout,
        options,
        mode,
        run_id,
        commit,
        // Whoever interrupts a command that has no time limit expects the next one to read anew.
        reads: context.job.budget.is_limited().then(|| keys.reads.clone()),
        keys: (!is_lone).then_some(keys),
        scheduled: None,
    };
    run.plan_and_publish(found).await
}

impl PlanRun<'_> {
    pub async fn plan_and_publish(&self, found: Found) -> Result<Outcome> {
        match Box::pin(self.review(found)).await? {
            Planning::Finished(plan) => Box::pin(self.publish(*plan)).await,
            Planning::Paused(outcome) => Ok(outcome),
        }
    }

    pub async fn review(&self, mut found: Found) -> Result<Planning> {
        let Self {
            context,
            checkout,
            options,
            mode,
            ..
        } = *self;
        let job = context.job;
        // A drift check applies nothing, and its source may be older than these checks.
        let counts = |error: &Error| mode != PlanMode::Drift || error.code == Code::SharedState;
        if let Some(error) = found.refusal.take().filter(counts) {
            return Err(error);
        }
        let mut returned = None;
        if let Some((keys, _)) = self.keys.as_ref().zip(self.fan_out()) {
            check_size(found.units.len())?;
            match workers::watch(job, &keys.execution).await? {
                Watched::AtWork(line) => return Ok(self.paused(&line)),
                Watched::Ended(ended) => returned = Some(*ended),
                Watched::NoExecution => {}
            }
        }
        // The inputs are taken before anything changes the tree.
        let (baseline, interruption) =
            last_apply::compare(job, checkout, &mut found, options, mode).await?;
        found.warnings.extend(interruption);
        let resumed = self.resume(returned).await?;
        let was_resumed = resumed.is_some();

        let mut specs = std::mem::take(&mut found.units);
        if options.repairs_state() {
            keep_named(&mut specs, options)?;
        }
        // Their sources lie in bundles, which are not for a pull request's code.
        if mode != PlanMode::Preview {
            specs.extend(
                last_apply::units_to_destroy(context, checkout, &baseline, &specs, options).await?,
            );
        }
        if !was_resumed {
            let may_be_planned =
                |unit: &&UnitSpec| unit.reason.is_some() || !options.skips_unchanged();
            checkout
                .check_roles(
                    specs
                        .iter()
                        .filter(may_be_planned)
                        .filter(|unit| unit.last_applied.is_none()),
                )
                .await?;
        }
        let (progress, returned) = resumed.unwrap_or_default();
        let mut schedule = Schedule::new(
            mode,
            options.skips_unchanged(),
            specs,
            &baseline.known,
            progress,
        )?;
        if let Some(returned) = returned {
            returned.record_in(&mut schedule);
        }

        let planner = UnitPlanner::new(job, checkout, &found, options, mode, self.reads.as_deref());
        // A laptop may have no credentials, and looking for some takes seconds. So it waits to see if the plan uses AWS.
        let is_in_aws = job.caller != Caller::CommandLine
            || options.role_arn.is_some()
            || options.role_arns.is_some()
            || options.role_name().is_some();
        let (last_step, policies, identity) = tokio::join!(
            self.follow(&mut schedule, &planner),
            async {
                if mode == PlanMode::Drift {
                    Ok(Policies::default())
                } else {
                    Policies::load(job, checkout).await
                }
            },
            OptionFuture::from(is_in_aws.then(|| checkout.aws_identity())),
        );
        let progress = was_resumed.then(|| schedule.progress());
        let review = match last_step {
            Next::Pause => return self.pause(&schedule, Vec::new()).await,
            Next::Spread(batches) => return self.pause(&schedule, batches).await,
            Next::Fail(error) => Err(error),
            Next::Finish => {
                let selection = schedule.selection();
                let finish = async {
                    let manifest = self
                        .manifest(selection, &found, &baseline, identity.transpose()?)
                        .await?;
                    upstream::keep_state_outputs(checkout, &manifest).await?;
                    review::judged(
                        checkout,
                        manifest,
                        mode,
                        &policies?,
                        baseline.record.as_ref(),
                    )
                    .await
                };
                finish.await
            }
            Next::Plan(_) | Next::Wait => unreachable!("`follow` carries these out"),
        };
        let review = self.keeping_progress(review, progress.as_ref()).await?;
        Ok(Planning::Finished(Box::new(FinishedPlan {
            review,
            progress,
        })))
    }

    /// Stores the bundle and the reports, and only then drops the progress.
    pub async fn publish(&self, plan: FinishedPlan) -> Result<Outcome> {
        let FinishedPlan {
            mut review,
            progress,
        } = plan;
        let published = publish::publish(self.context, self.checkout, &mut review).await;
        let outcome = self.keeping_progress(published, progress.as_ref()).await?;
        if progress.is_some() {
            self.drop_progress().await;
        }
        match review.refusal {
            None => Ok(outcome),
            Some(mut error) => {
                error.fix += &format!(" The report is at {}", outcome.report_url);
                Err(error)
            }
        }
    }

    fn fan_out(&self) -> Option<FanOut> {
        fan_out::of(self.context.job)
            .filter(|_| self.keys.is_some() && self.mode != PlanMode::Preview)
    }

    /// Plans what the schedule asks for, and returns the first step that is neither a plan nor a wait.
    async fn follow(&self, schedule: &mut Schedule<'_>, planner: &UnitPlanner<'_>) -> Next {
        let job = self.context.job;
        let parallel_units = capacity::parallel_units(job);
        let fan_out = self.fan_out();
        let mut running = FuturesUnordered::new();
        loop {
            let is_draining = job.budget.is_draining();
            match schedule.next(Capacity {
                parallel_units,
                fan_out,
                is_draining,
            }) {
                Next::Plan(tasks) => {
                    for task in tasks {
                        running.push(async {
                            (
                                task.spec.name.clone(),
                                Box::pin(planner.plan_unit(task)).await,
                            )
                        });
                    }
                }
                Next::Wait => {
                    let (name, result) = running
                        .next()
                        .await
                        .expect("the schedule waits only for a running plan");
                    match result {
                        Ok(Ok(planned)) => schedule.record(&name, Ok(planned)),
                        Ok(Err(tolerated)) => schedule.record_failure(tolerated),
                        Err(error) => schedule.record(&name, Err(error)),
                    }
                    if let Some(at) = planner.reads_kept_at.take() {
                        schedule.record_kept_reads(at);
                    }
                }
                last_step => return last_step,
            }
        }
    }

    /// Stores the progress, and gives any batches to workers.
    async fn pause(
        &self,
        schedule: &Schedule<'_>,
        batches: Vec<Vec<UnitTask>>,
    ) -> Result<Planning> {
        let Some(keys) = &self.keys else {
            return match self.reads {
                Some(_) => Ok(self.paused("Still refreshing. The reads so far are kept.")),
                None => Err(out_of_time("the plan")),
            };
        };
        let zip = self.store_progress(keys, &schedule.progress()).await?;
        let (settled, total) = schedule.counts();
        if batches.is_empty() {
            return Ok(self.paused(&progress::in_words(settled, total)));
        }
        let line = self.start_workers(keys, &zip, schedule, batches).await?;
        Ok(self.paused(&line))
    }

    fn paused(&self, line: &str) -> Planning {
        Planning::Paused(Outcome::in_progress(self.run_id, line))
    }

    async fn manifest(
        &self,
        selection: Selection,
        found: &Found,
        baseline: &Baseline,
        mut identity: Option<AwsIdentity>,
    ) -> Result<Manifest> {
        let Self {
            context,
            checkout,
            options,
            mode,
            ..
        } = *self;
        let notes_of = |unit: &UnitSpec| selection.plans.get(&unit.name)?.notes.as_ref();
        if mode != PlanMode::Drift {
            // A skipped unit has no notes, and may declare anything.
            let lacks = |unit: &UnitSpec, name: &str| {
                notes_of(unit).is_some_and(|it| it.undeclared_vars.contains(name))
            };
            if let Some(error) = discover::undeclared_var(&checkout.cx, &selection.units, lacks)? {
                return Err(error);
            }
        }
        if identity.is_none()
            && selection
                .units
                .iter()
                .filter_map(notes_of)
                .any(|notes| notes.uses_aws)
        {
            identity = Some(checkout.aws_identity().await?);
        }
        let created = Timestamp::now();
        let started = selection.started.unwrap_or(created);
        let missing = last_apply::missing(checkout, baseline, &selection.units, options);
        let Settled {
            planned,
            left_out,
            mut warnings,
        } = baseline.settle(selection, missing, options)?;
        if context.job.caller == Caller::Build && context.command != Command::Apply {
            let message = "It was planned in CodeBuild, since Lambda had too little time or disk.";
            warnings.push(WarningCode::LongPlan.says(message));
        }
        Ok(Manifest {
            run_id: self.run_id.clone(),
            from_pipeline: mode.release().is_some_and(|release| release.from_pipeline),
            made_by: Some(RELEASE.into()),
            started,
            created,
            expires: created
                .saturating_add(context.job.settings.plan_lifetime)
                .unwrap_or(Timestamp::MAX),
            revision: self.commit.clone(),
            identity,
            path: checkout.folder.path.clone(),
            state_home: checkout.cx.state_home.clone(),
            options: options.clone(),
            unit_tables: checkout.tables.clone(),
            skipped_after: baseline.known.last_runs(&left_out),
            units: planned,
            left_out,
            compared_with: baseline.record.as_ref().map(|record| record.run_id.clone()),
            warnings: [checkout.warnings.clone(), found.warnings.clone(), warnings].concat(),
            guards: None,
            masked: None,
        })
    }
}
