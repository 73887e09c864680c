//! What each command is asked, once its request has been checked.

use std::time::Duration;

use super::{
    Approval, Command, DeployHours, RawRequest, ReleaseOptions, RunOptions, Runner, Since,
};
use crate::base::ids::{BundleDigest, RunId, StackName};

/// A request that has what its command needs, and nothing else. [`RawRequest::typed`] makes it, and the binary gives
/// each variant to the file in `commands/` that has its name.
pub enum Request {
    Plan(PlanRequest),
    Preview(PreviewRequest),
    PreviewPullRequest(PullRequestPreview),
    Comment(CommentRequest),
    Apply(ApplyRequest),
    Drift(DriftRequest),
    Validate(SourceRequest),
    Status(RunOrStack),
    Logs(RunId),
    Cancel(CancelRequest),
    Retire(RetireRequest),
    Outputs(OutputsRequest),
    History(HistoryRequest),
    Versions(VersionsRequest),
    Unlock(UnlockRequest),
    Doctor(DoctorRequest),
    Warm(WarmRequest),
}

/// The code that a command works on, and the options that it runs with.
#[derive(Clone, Default)]
pub struct SourceRequest {
    /// `s3://bucket/key` of a zip. A pipeline and the command line bring a source of their own instead.
    pub location: Option<String>,
    pub commit: Option<String>,
    pub options: RunOptions,
}

#[derive(Clone)]
pub struct PlanRequest {
    pub source: SourceRequest,
    /// When the pipeline asks for an approval, so that chat hears only of the plans that wait.
    pub approval: Approval,
    pub pipeline: Option<String>,
    /// The source's options already have what these add.
    pub release: ReleaseOptions,
}

pub struct PreviewRequest {
    pub source: SourceRequest,
    /// The id that the caller has chosen for it.
    pub run_id: Option<RunId>,
}

pub struct PullRequestPreview {
    pub source: SourceRequest,
    pub pull_request: usize,
}

pub struct CommentRequest {
    pub run_id: RunId,
    pub pull_request: usize,
    pub commit: String,
    pub stack: Option<StackName>,
}

#[derive(Clone, Default)]
pub struct ApplyRequest {
    pub run_id: RunId,
    pub digest: BundleDigest,
    /// The approval was skipped, since the plan was believed to change nothing.
    pub expects_no_changes: bool,
    /// The approval was skipped, since the plan was believed to be calm.
    pub expects_no_risk: bool,
    pub allow_other_account: bool,
    pub allow_other_region: bool,
    pub pipeline: Option<String>,
    pub runner: Runner,
    pub output_variables: Vec<String>,
    /// This and the next three count only until the apply has begun, so they are never stored.
    pub approvers: usize,
    pub deploy_hours: Option<DeployHours>,
    pub execution_id: Option<String>,
    pub caller: Option<String>,
    /// The roles, guards and controls of this apply. Every other option comes from the bundle.
    pub options: RunOptions,
}

#[derive(Clone)]
pub struct DriftRequest {
    pub source: SourceRequest,
    /// When the schedule fired. A repeat of the same time gets the first answer.
    pub scheduled_time: Option<String>,
}

pub enum RunOrStack {
    Run(RunId),
    Stack(StackName),
}

pub struct CancelRequest {
    /// The run, or the stack whose last apply it is.
    pub subject: RunOrStack,
    pub caller: Option<String>,
}

pub struct RetireRequest {
    pub stack: StackName,
    pub caller: Option<String>,
}

pub struct OutputsRequest {
    pub stack: StackName,
    pub output_variables: Vec<String>,
}

pub struct HistoryRequest {
    /// Without one, it lists every stack.
    pub stack: Option<StackName>,
    pub since: Option<Since>,
}

pub struct VersionsRequest {
    pub stack: StackName,
    /// Only the roles and `units` are set.
    pub options: RunOptions,
}

pub struct UnlockRequest {
    pub lock_id: String,
    /// The run that left the lock, or the stack whose last run did.
    pub left_by: RunOrStack,
    /// Only the roles are set.
    pub options: RunOptions,
}

pub struct DoctorRequest {
    /// How long to try again while permissions are not as they should be.
    pub wait: Duration,
    /// The engine, the role and the secrets to check.
    pub options: RunOptions,
}

pub struct WarmRequest {
    /// If it is given, the function is warmed only while an approval waits in that pipeline.
    pub pipeline: Option<String>,
}

impl ApplyRequest {
    /// The flat request that asks for this apply again.
    pub fn to_raw(&self) -> RawRequest {
        RawRequest {
            command: Some(Command::Apply),
            run_id: Some(self.run_id.clone()),
            digest: Some(self.digest.clone()),
            has_changes: self.expects_no_changes.then_some(false),
            risky: self.expects_no_risk.then_some(false),
            allow_other_account: Some(self.allow_other_account),
            allow_other_region: Some(self.allow_other_region),
            pipeline: self.pipeline.clone(),
            runner: Some(self.runner),
            output_variables: Some(self.output_variables.clone()),
            options: self.options.clone(),
            ..RawRequest::default()
        }
    }
}

impl DriftRequest {
    /// The flat request that asks for this check again.
    pub fn to_raw(&self) -> RawRequest {
        RawRequest {
            scheduled_time: self.scheduled_time.clone(),
            ..self.source.to_raw(Command::Drift)
        }
    }
}

impl SourceRequest {
    /// The flat request that asks a function to run `command` on this.
    pub fn to_raw(&self, command: Command) -> RawRequest {
        RawRequest {
            command: Some(command),
            source: self.location.clone(),
            commit: self.commit.clone(),
            options: self.options.clone(),
            ..RawRequest::default()
        }
    }
}
