//! What the machine is told, and what it asks for. Each effect that has a result names the input that brings it.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use super::{cancel::Cancellation, lease::StartPermit};
use crate::{
    base::{
        error::{Error, Result},
        ids::{BundleDigest, RunId, StackName},
    },
    change::Plan,
    redact::{Redacted, Secrets},
    report::{answer::Answer, index::Cell},
    request::{ApplyRequest, RunOptions},
    run::{
        journal::{Execution, Journal},
        manifest::Manifest,
        outcome::Outcome,
        people::People,
        rescue::OpenRescue,
    },
    stack::record::StackRecord,
    terraform::{
        events::ApplyEvent,
        lock::Lock,
        schema::Schemas,
        state::{Outputs, State},
    },
    unit::{
        BaseState,
        fan_out::{ExecutionStatus, FanOut},
        identity::AwsIdentity,
    },
};

/// Where a job runs and who started it, as far as the rules differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Pipeline,
    Invoke,
    CommandLine,
    /// The CodeBuild project that a plan or an apply was handed to.
    Build,
    /// Step Functions, for one batch of a run's units.
    Worker,
}

impl Caller {
    pub fn is_lambda(self) -> bool {
        matches!(self, Self::Pipeline | Self::Invoke | Self::Worker)
    }
}

/// What does not change while one machine runs.
pub struct Invocation {
    /// Unique, even among deliveries of one job.
    pub id: String,
    pub caller: Caller,
    /// It starts no unit, since it is there for a cancel or for the stack's next run.
    pub only_settles: bool,
    /// The build that this process runs in, if CodeBuild says.
    pub build_id: Option<String>,
    /// When Lambda kills this process.
    pub killed_at: Option<Timestamp>,
    pub request: ApplyRequest,
    /// They go on record if this invocation begins the apply.
    pub people: People,
    /// The plan's result and stack, from its summary.
    pub planned: Outcome,
    pub stack: Option<StackName>,
    pub plan_lifetime: jiff::SignedDuration,
    pub has_codebuild_project: bool,
    pub parallel_units: usize,
    pub fan_out: Option<FanOut>,
    /// What a command that is printed needs to find this store.
    pub command_flags: String,
    pub secrets: Secrets,
}

/// A stored document, and the version that a conditional write names.
pub type Versioned<T> = Option<(T, String)>;

#[derive(strum::IntoStaticStr)]
pub enum Effect {
    /// Gives [`Input::JournalRead`].
    ReadJournal,
    /// Replaces `version`, or with `None` creates. Gives [`Input::JournalWritten`].
    WriteJournal {
        journal: Box<Journal>,
        version: Option<String>,
    },
    /// Also looks for a cancellation. Gives [`Input::BundleFetched`].
    FetchBundle,
    /// Locks the run's folder, unpacks the bundle and reads its plans. Gives [`Input::BundleOpened`].
    OpenBundle {
        manifest: Box<Manifest>,
        options: Box<RunOptions>,
        compare_reports: bool,
        /// The rest of `risky` is worked out again with the reports.
        with_policies: bool,
    },
    /// Gives [`Input::BuildStarted`].
    StartBuild {
        token: String,
    },
    /// Gives [`Input::BuildRead`].
    ReadBuild {
        build_id: String,
    },
    /// Stores each batch's part of the bundle, creates its journal with that part's digest, and starts the execution.
    /// Gives [`Input::ExecutionStarted`].
    StartExecution {
        name: String,
        batches: Vec<Journal>,
    },
    /// Reads its status, and then its batches' journals. Gives [`Input::ExecutionRead`].
    ReadExecution(Execution),
    /// Replaces a version of each of these batches' journals, or with `None` creates it. Gives [`Input::BatchesClosed`].
    CloseBatches {
        execution: String,
        batches: Vec<(usize, Journal, Option<String>)>,
    },
    /// Gives [`Input::StackRead`].
    ReadStack,
    /// Stores the bundle, replaces `version` of the record, and if that succeeds deletes `unused_bundles`.
    /// Gives [`Input::StackWritten`].
    StartStackRecord {
        record: StackRecord,
        version: Option<String>,
        unused_bundles: Vec<String>,
    },
    /// Gives [`Input::StackWritten`].
    EndStackRecord {
        record: StackRecord,
        version: String,
        unused_bundles: Vec<String>,
    },
    /// Stores `apply.html`, and lists the run in its stack's history and in the index. Gives [`Input::EndingPublished`].
    PublishEnding(Box<EndedApply>),
    /// Stores `apply.txt`. Gives [`Input::TranscriptWritten`].
    WriteTranscript(Redacted<String>),
    /// Shows how far a fleet is, and looks at what may stop its next wave. Gives [`Input::WaveChecked`].
    CheckWave {
        journal: Box<Journal>,
        alarms: Vec<String>,
    },
    /// Plans the bundle's source as a new run. Gives [`Input::PlannedForApproval`].
    PlanForApproval(Box<RunOptions>),
    /// For the manifest's unit at that position. Gives [`Input::Unit`].
    Unit(usize, UnitEffect),
    /// Gives [`Input::Tick`], in place of any that was asked for before.
    WakeAfter(Duration),
    /// Sends the first shutdown signal.
    Drain,
    Log(String),
    /// What to say if the deadline comes before [`Effect::Answer`].
    AnswerAtDeadline(Result<Answer>),
    /// The last effect.
    Answer(Result<Answer>),
}

#[derive(strum::IntoStaticStr)]
#[expect(
    clippy::large_enum_variant,
    reason = "each is moved once, and none is kept"
)]
pub enum Input {
    JournalRead(Result<Versioned<Journal>>),
    /// The new version, or `None` if another writer was first.
    JournalWritten(Result<Option<String>>),
    /// `None` if the store has no bundle.
    BundleFetched(Result<Option<FetchedBundle>>),
    BundleOpened(Result<OpenedBundle>),
    BuildStarted(Result<Build>),
    /// How the build ended, or `None` while it runs.
    BuildRead(Result<Option<String>>),
    ExecutionStarted(Result<()>),
    ExecutionRead(Result<(ExecutionStatus, Vec<Versioned<Journal>>)>),
    /// `false` if a worker was first with one of them.
    BatchesClosed(Result<bool>),
    StackRead(Result<StoredStack>),
    /// `false` if another writer was first.
    StackWritten(Result<bool>),
    EndingPublished(Result<()>),
    TranscriptWritten(Result<()>),
    WaveChecked(Result<WaveCheck>),
    PlannedForApproval(Result<Outcome>),
    Unit(usize, UnitInput),
    Tick,
    /// The first shutdown signal has been sent.
    Draining,
    /// If it was on record when the bundle was fetched, this comes before [`Input::BundleFetched`].
    Cancelled(Cancellation),
}

/// A session is a unit made ready for Terraform's commands. It lasts until [`UnitEffect::CloseSession`].
#[derive(strum::IntoStaticStr)]
pub enum UnitEffect {
    /// Replaces the unit's plan file, in a session of its own. Gives [`UnitInput::Replanned`].
    Replan {
        options: Box<RunOptions>,
        upstream: Vec<OutputsFrom>,
        schemas_of: BTreeSet<String>,
        with_policies: bool,
    },
    /// Opens a session to apply in. The stack is read before the state. With `is_saved`, so are the plan file and the
    /// upstream outputs that it was made on. Gives [`UnitInput::Prepared`].
    Prepare {
        upstream: Vec<OutputsFrom>,
        types: Vec<String>,
        is_saved: bool,
        read_stack: bool,
        /// The run may have changed something already.
        has_begun: bool,
    },
    /// Opens a session that only finds the backend, and checks that the repair is still what was planned.
    /// Gives [`UnitInput::RepairPrepared`].
    PrepareRepair {
        upstream: Vec<OutputsFrom>,
        read_stack: bool,
    },
    /// It may be done again after any of its steps. With `only_finishes`, it changes no state and frees no stranger's lock.
    /// Gives [`UnitInput::Repaired`].
    RepairState {
        permit: StartPermit,
        only_finishes: bool,
    },
    /// Opens a session that runs no provider. Gives [`UnitInput::Finished`].
    OpenToInspect { upstream: Vec<OutputsFrom> },
    /// Gives [`UnitInput::Event`]s, then [`UnitInput::Exited`].
    StartTerraform(StartPermit),
    /// Gives [`UnitInput::LockRead`].
    ReadLock,
    /// Reads the state, then the lock. Gives [`UnitInput::Inspected`].
    Inspect,
    /// Copies `errored.tfstate` to where it lasts. Gives [`UnitInput::UnsavedStateKept`].
    KeepUnsavedState,
    /// Writes or deletes the state's marker. Gives [`UnitInput::Finished`].
    SetOpenRescue(Option<OpenRescue>),
    /// Gives [`UnitInput::Finished`].
    PushUnsavedState { take_lock: bool },
    /// Gives [`UnitInput::Finished`].
    ForceUnlock { lock_id: String },
    /// For the units that depend on it. Gives [`UnitInput::Finished`].
    SaveOutputs(Outputs),
    /// Runs the unit's `after_apply` hooks on its outputs. Gives [`UnitInput::HooksEnded`].
    RunHooks(StartPermit, Outputs),
    /// Gives [`UnitInput::ImportsSaved`].
    SaveImports(String),
    /// Lets Terragrunt run its hooks. Gives [`UnitInput::Finished`].
    CloseSession { success: bool },
}

#[derive(strum::IntoStaticStr)]
pub enum UnitInput {
    Replanned(Result<Box<Replanned>>),
    Prepared(Result<Box<Prepared>>),
    RepairPrepared(Result<Option<StoredStack>>),
    /// With the state as it is now, or `None` if there was nothing to finish.
    Repaired(Result<Option<State>>),
    Event(ApplyEvent),
    Exited(Exit),
    LockRead(Lock),
    Inspected {
        state: Result<State>,
        lock: Lock,
    },
    UnsavedStateKept(Result<UnsavedState>),
    HooksEnded {
        printed: String,
        result: Result<()>,
    },
    /// With where they are.
    ImportsSaved(Result<String>),
    Finished(Result<()>),
    /// In place of `Finished`, for a session whose failure Terragrunt is told to ignore.
    FailureIgnored,
}

/// Where the outputs of one of a Terragrunt unit's dependencies come from.
#[derive(Clone, Copy)]
pub enum OutputsFrom {
    /// As [`UnitEffect::SaveOutputs`] left them.
    ThisApply,
    State,
    Bundle,
}

pub struct FetchedBundle {
    pub digest: BundleDigest,
    pub manifest: Result<Manifest>,
}

pub struct OpenedBundle {
    /// One for each of the manifest's units.
    pub plans: Vec<Plan>,
    pub planned_outputs: Vec<Outputs>,
    /// The first published report that is not what the plans render to.
    pub altered_report: Option<&'static str>,
    /// The first thing that a policy warns of or denies, if they were asked.
    pub policy_finding: Option<String>,
    /// For the first program that the apply would start, and that is not here.
    pub missing_program: Option<Error>,
    /// Of the disk that has the run's folder.
    pub disk_id: String,
    /// What Terraform would run as, if the plan has an identity to compare it with.
    pub identity: AwsIdentity,
}

pub struct EndedApply {
    pub journal: Journal,
    /// What became of each unit.
    pub details: Vec<String>,
    /// `None` unless the stack's record names this run.
    pub record: Option<StackRecord>,
}

impl EndedApply {
    pub fn cell(&self, link: Option<String>) -> Option<Cell> {
        let (status, started) = (
            self.journal.phase.ending()?.to_owned(),
            Some(self.record.as_ref()?.started),
        );
        Some(Cell {
            status,
            at: self.journal.updated,
            started,
            link,
        })
    }
}

pub struct WaveCheck {
    pub firing_alarms: Vec<String>,
    /// The stack's record names this run.
    pub last_run: Option<RunId>,
}

pub struct Build {
    pub id: String,
    /// The timeout that holds. An account's limit can make it shorter than the project's.
    pub timeout_minutes: Option<u32>,
}

#[derive(Default)]
pub struct StoredStack {
    /// `None` with a version means that it is damaged.
    pub record: Option<StackRecord>,
    pub version: Option<String>,
    /// Of the record's last changing run, if that is another run and its journal is whole.
    pub other_journal: Option<Box<Journal>>,
}

impl StoredStack {
    /// The record, with what its run has done since it was written.
    pub fn current(&self) -> Option<StackRecord> {
        let record = self.record.clone()?;
        Some(
            match self
                .other_journal
                .as_ref()
                .filter(|journal| record.ending.is_none() && journal.run_id == record.run_id)
            {
                Some(journal) => record.completed_from(journal),
                None => record,
            },
        )
    }

    pub fn name_taken_by(&self, manifest: &Manifest) -> Option<String> {
        self.record.as_ref()?.name_taken_by(manifest)
    }
}

pub struct Replanned {
    pub plan: Plan,
    pub base: BaseState,
    pub schemas: Schemas,
    /// A policy or an `after_plan` hook has refused it.
    pub refusal: Option<Error>,
}

pub struct Prepared {
    pub stack: Option<StoredStack>,
    pub state: State,
    pub lock: Lock,
    pub plan_file: Option<Plan>,
    /// Each upstream state or unit with those of its outputs that are no longer as the saved plan read them.
    pub changed_upstream: Vec<(String, Vec<String>)>,
    pub open_rescue: Option<StoredRescue>,
    pub preflight_refusal: Option<Error>,
}

pub struct StoredRescue {
    pub marker: OpenRescue,
    pub marker_location: String,
    pub state_location: String,
}

pub struct UnsavedState {
    pub key: String,
    /// Otherwise the store failed too, and it is on this machine.
    pub is_in_store: bool,
    pub location: String,
    pub addresses: Vec<String>,
}

pub struct Exit {
    /// In Terraform's own words.
    pub result: Result<()>,
    /// It had no chance to save its state or to free its lock.
    pub was_killed: bool,
    /// It was sent a shutdown signal.
    pub was_interrupted: bool,
    /// The providers heard that signal, so a call may have been cut off.
    pub calls_were_cancelled: bool,
    /// An error names a resource or a line, which one of the backend never does.
    pub blames_configuration: bool,
    /// Terraform's, less those that the plan had too.
    pub warnings: Vec<String>,
    /// What provisioners and actions have printed.
    pub printed: String,
    /// It left an `errored.tfstate`.
    pub has_unsaved_state: bool,
}
