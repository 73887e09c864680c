//! `apply`: the approved plan, once.

mod aftermath;
mod approved;
mod codebuild;
pub(super) mod damage;
mod ending;
mod lock;
mod no_changes;
mod outputs;
mod rescue;
mod steps;
mod unit;

use std::time::Duration;

use approved::Approved;
pub use codebuild::handed_over_request;
use tokio::sync::OnceCell;

use super::{
    Answer, Caller, Job, JobContext,
    journal::{Journal, Phase, UnitState},
    keeper::Keeper,
    order::{self, Needs},
    policies::Policies,
    stack::StackRecord,
};
use crate::{
    error::{Code, Result},
    outcome::{Outcome, Status},
    report::summary::Summary,
    request::Request,
    store::layout,
    task::catching,
};

/// How long a repeat watches a running apply before it says `in_progress`.
const WATCH_FOR: u32 = 8;
/// After this many invocations that could not close the journal, no more are asked for.
const MOST_DEATHS: u32 = 5;

/// An apply that this invocation owns.
struct Applying<'a> {
    context: &'a JobContext<'a>,
    job: &'a Job,
    approved: &'a Approved,
    keeper: &'a Keeper,
    /// The Terraform of the last owner is certainly dead.
    last_owner_is_dead: bool,
    stack_recorded: OnceCell<()>,
    policies: OnceCell<Policies>,
}

enum Turn {
    Answer(Result<Outcome>),
    Wait(String),
    Take { last_owner_is_dead: bool, build_ended: Option<String> },
}

pub(super) async fn apply(context: &JobContext<'_>, request: &Request) -> Result<Answer> {
    let job = context.job;
    let (Some(run_id), Some(digest)) = (&request.run_id, &request.digest) else {
        return Err(
            Code::InvalidRequest.error("apply needs both run_id and digest", "Give the two values that plan returned.")
        );
    };
    let key = layout::journal(run_id);
    let (summary, mut found) = tokio::try_join!(job.summary(run_id), job.store.read_versioned::<Journal>(&key))?;
    job.note_stack(summary.stack.as_deref());
    approved::check_summary(&summary, digest, request.has_changes)?;

    let (mut approved, mut watched) = (None, 0);
    loop {
        let (journal, version) = found.unzip();
        let mut journal = journal.unwrap_or_else(|| Journal { run_id: run_id.clone(), ..Journal::default() });
        match turn(job, &journal).await? {
            Turn::Answer(result) => {
                if result.is_ok() && job.caller == Caller::Pipeline {
                    refuse_rollback(job, &summary).await?;
                }
                return result.map(|outcome| Answer { outcome, details: ending::details(job, &journal) });
            }
            Turn::Wait(why) => {
                // The work folder may be what the owner is waiting for.
                approved = None;
                watched += 1;
                if watched > WATCH_FOR || !job.budget.pause(Duration::from_millis(500)).await {
                    return Ok(summary.outcome.with(Status::InProgress, &why).into());
                }
            }
            // What is left of this invocation may be too little to get anywhere.
            Turn::Take { .. } if watched > 0 => {
                return Ok(summary.outcome.with(Status::InProgress, "Ready to go on.").into());
            }
            Turn::Take { last_owner_is_dead, build_ended } => {
                let approved = match &mut approved {
                    Some(approved) => approved,
                    None => match Approved::open(context, request, &summary, &journal).await {
                        // A racer on the same disk holds the work folder, and is about to claim the run.
                        Err(error) if error.code == Code::TimedOut => {
                            return Ok(summary.outcome.with(Status::InProgress, &error.cause).into());
                        }
                        opened => approved.insert(opened?),
                    },
                };
                journal.no_changes = approved.has_no_changes() && !journal.is_committed();
                if let Some(keeper) = Keeper::claim(job, journal, version.as_deref()).await? {
                    // The next invocation reads the journal, and names whatever this one leaves behind.
                    if keeper.read(|journal| journal.deaths) < MOST_DEATHS {
                        job.fallback.get_or_init(|| {
                            summary.outcome.with(Status::InProgress, "Time ran out before the journal was closed.")
                        });
                    }
                    let applying = Applying {
                        context,
                        job,
                        approved,
                        keeper: &keeper,
                        last_owner_is_dead,
                        stack_recorded: OnceCell::new(),
                        policies: OnceCell::new(),
                    };
                    let result = catching(applying.work(request, &summary, build_ended))
                        .await
                        .map_err(|error| job.masked(error));
                    return ending::record(job, approved, keeper, result).await;
                }
            }
        }
        found = job.store.read_versioned(&key).await?;
    }
}

/// A stage rollback repeats an earlier execution's apply. Its old answer would pass for a rollback that happened.
async fn refuse_rollback(job: &Job, summary: &Summary) -> Result<()> {
    let (Some(stack), run_id) = (&summary.stack, &summary.outcome.run_id) else { return Ok(()) };
    let Some(last) = StackRecord::read(job, stack).await?.filter(|last| last.run_id != *run_id) else { return Ok(()) };
    Err(Code::Superseded.error(
        format!(
            "run {run_id} has been applied already, and {stack} has applied run {} since. A plan applies once, so nothing was rolled back",
            last.run_id
        ),
        "Release the earlier commit, so that it is planned and approved: revert to it, or run `aws codepipeline start-pipeline-execution --name PIPELINE --source-revisions actionName=Source,revisionType=COMMIT_ID,revisionValue=COMMIT`. For an S3 source, the type is S3_OBJECT_VERSION_ID.",
    ))
}

async fn turn(job: &Job, journal: &Journal) -> Result<Turn> {
    let build_id = journal
        .handover
        .as_ref()
        .and_then(|handover| handover.build_id.as_ref())
        .filter(|_| job.caller != Caller::Build);
    Ok(match (&journal.phase, build_id) {
        (Phase::Succeeded(outcome), _) => Turn::Answer(Ok(outcome.clone())),
        (Phase::Failed(error), _) => Turn::Answer(Err(error.clone())),
        (Phase::Running(owner), _) if owner.is_killed_on_time && owner.may_be_alive() => running(journal, owner),
        (_, Some(build_id)) => match crate::aws::codebuild::ending(&job.aws, build_id).await? {
            None => Turn::Wait(format!(
                "CodeBuild is applying, in {build_id}: {} finished.",
                crate::text::count(journal.finished_steps(), "step")
            )),
            Some(status) => Turn::Take {
                last_owner_is_dead: true,
                build_ended: Some(format!("the build {build_id} ended as {status}")),
            },
        },
        (Phase::Running(owner), _) if owner.may_be_alive() => running(journal, owner),
        (Phase::Running(owner), _) => Turn::Take { last_owner_is_dead: owner.is_killed_on_time, build_ended: None },
        (Phase::Open, _) => Turn::Take { last_owner_is_dead: false, build_ended: None },
    })
}

fn running(journal: &Journal, owner: &super::budget::Owner) -> Turn {
    Turn::Wait(format!(
        "Another invocation holds this apply until {:.0}: {} finished.",
        owner.deadline,
        crate::text::count(journal.finished_steps(), "step")
    ))
}

impl Applying<'_> {
    async fn work(&self, request: &Request, summary: &Summary, build_ended: Option<String>) -> Result<Outcome> {
        let units = &self.approved.manifest.units;
        self.keeper
            .edit(|journal| units.iter().for_each(|unit| _ = journal.units.entry(unit.name.clone()).or_default()));
        if self.keeper.read(|journal| journal.no_changes) {
            return self.record_no_changes(summary).await;
        }
        let killed: Vec<_> = units.iter().filter(|unit| self.keeper.unit(&unit.name).state.is_unaccounted()).collect();
        for unit in &killed {
            let error = self.after_kill(unit).await;
            self.keeper.edit_unit(&unit.name, |log| log.state = UnitState::Failed(self.job.masked(error)));
        }
        let before = self.progress();
        if killed.is_empty() {
            if let Some(ended) = build_ended.filter(|_| !self.keeper.read(ending::only_needs_closing)) {
                return Err(Code::CodebuildFailed.error(
                    format!("{ended} before the apply was complete"),
                    "Read that build's log, then plan again.",
                ));
            }
            if let Some(outcome) = self.hand_over_if_due(request, summary).await? {
                return Ok(outcome);
            }
            let needs: Needs =
                units.iter().map(|unit| (unit.name.clone(), unit.depends_on.iter().cloned().collect())).collect();
            let needs = if self.approved.manifest.request.destroys() { order::reversed(&needs) } else { needs };
            order::each(&needs, order::at_once(self.job), async |name| self.apply_unit(name).await).await;
        }
        self.conclude(summary, self.progress() > before).await
    }

    fn progress(&self) -> usize {
        let settled = |state: &UnitState| matches!(state, UnitState::Applied | UnitState::Unapproved(_));
        self.keeper.read(|journal| {
            journal.finished_steps() + journal.units.values().filter(|unit| settled(&unit.state)).count()
        })
    }
}
