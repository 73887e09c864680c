//! The flat form of a request, and its one conversion to the typed form.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use strum::VariantArray;

use super::{
    Approval, Command, DeployHours, ReleaseOptions, RunOptions, Runner, Since, lenient, typed::*,
};
use crate::base::{
    error::{Code, Error, Result},
    ids::{BundleDigest, RunId, StackName},
    text,
};

/// A request as it is written and sent: one JSON object with the fields of every command.
///
/// An entry point reads it with [`Self::parse`], fills in what its caller knows, such as the plan that a pipeline's
/// artifact names, and then calls [`Self::typed`]. No command sees this form.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RawRequest {
    /// What to do. Required.
    pub command: Option<Command>,
    /// Names `settings/NAME.json` in the store, which holds more fields. The request overrides them.
    pub settings: Option<String>,
    /// `s3://bucket/key` of a zip. A pipeline gives its first input artifact instead.
    pub source: Option<String>,
    /// The commit that the source holds, for the report. A pipeline gives its own. Comment: the commit that gets the status.
    pub commit: Option<String>,
    /// Where an apply runs.
    pub runner: Option<Runner>,
    /// The pipeline's name, for links and commands. A pipeline gives its own. Warm: only while an approval waits there.
    pub pipeline: Option<String>,
    /// Plan: when the pipeline asks for approval, so that chat hears only of those that wait.
    pub approval: Option<Approval>,
    /// Plan: what `tfrelay release` has put into the pipeline's variable. It must be an action's last field.
    pub release_options: Option<String>,
    /// Which plan. Preview: the id to give it, which starts with `preview-`.
    pub run_id: Option<RunId>,
    /// The pull request's number. On GitLab, the merge request's IID.
    #[serde(deserialize_with = "lenient::number")]
    pub pull_request: Option<usize>,
    /// The SHA-256 of that plan's bundle.
    pub digest: Option<BundleDigest>,
    /// Apply: what the pipeline believed when it decided on approval. If false, a plan with changes fails.
    #[serde(deserialize_with = "lenient::flag")]
    pub has_changes: Option<bool>,
    /// Apply: the same for the result's `risky`. If false, a risky plan fails.
    #[serde(deserialize_with = "lenient::flag")]
    pub risky: Option<bool>,
    /// Apply: it may run in another AWS account than the plan did.
    #[serde(deserialize_with = "lenient::flag")]
    pub allow_other_account: Option<bool>,
    /// Apply: it may run in another region than the plan did.
    #[serde(deserialize_with = "lenient::flag")]
    pub allow_other_region: Option<bool>,
    /// Apply, outputs: the outputs that a pipeline's later stages get as the variables `output_NAME`.
    #[serde(deserialize_with = "lenient::list")]
    pub output_variables: Option<Vec<String>>,
    /// Apply: so many different people must have approved it in its pipeline.
    #[serde(deserialize_with = "lenient::number")]
    pub approvers: Option<usize>,
    /// Apply: it begins only in these periods, such as `mon-fri 09:00-17:00`.
    #[serde(deserialize_with = "lenient::list")]
    pub deploy_hours: Option<Vec<String>>,
    /// The IANA name of the time zone of `deploy_hours`. The default is UTC.
    pub time_zone: Option<String>,
    /// Apply: the pipeline's execution, whose approvals say who has approved.
    pub execution_id: Option<String>,
    /// Who asks, for the record. Lambda does not tell a function that, so `--function` fills it in.
    pub caller: Option<String>,
    /// The function keeps its latest log lines at `reports/progress/ID.json` while it works.
    pub progress_id: Option<String>,
    /// History: only the runs since this date or time, or within this long, such as `7d`.
    pub since: Option<String>,
    /// Unlock: the id of the state lock.
    pub lock_id: Option<String>,
    /// Drift: when the schedule fired. A repeat of the same time gets the first answer.
    pub scheduled_time: Option<String>,
    /// Doctor: how long to try again while permissions are not as they should be, since IAM takes time to spread.
    #[serde(deserialize_with = "lenient::number")]
    pub wait_seconds: Option<usize>,
    #[serde(flatten)]
    pub options: RunOptions,
}

impl RawRequest {
    pub fn typed(self) -> Result<Request> {
        let mut checked = self.checked()?;
        let command = checked.command()?;
        checked.take(command)
    }

    /// The fields that are set.
    pub fn to_json(&self) -> Map<String, Value> {
        let mut fields = serde_json::json!(self)
            .as_object()
            .cloned()
            .unwrap_or_default();
        fields.retain(|_, value| !value.is_null());
        fields
    }

    /// Refuses what the command does not take, and normalises the rest. A field that it needs may still be missing.
    pub fn checked(self) -> Result<Self> {
        let command = self.command()?;
        if command.takes_only_roles() && self.options.fleet != self.options.roles().fleet {
            return Err(invalid(
                &format!("{} takes only role_name of fleet", command.as_str()),
                "Remove the other keys. The plan has pinned the places and their waves.",
            ));
        }
        let Some((field, _)) = self.left_by(command).into_iter().next() else {
            return self.normalised();
        };
        let takers = Command::VARIANTS
            .iter()
            .filter(|other| !self.left_by(**other).contains_key(&field));
        let takers = text::list(takers.map(|other| other.as_str()), 99);
        let why = if command == Command::Apply {
            " Apply gets everything about the plan from its bundle."
        } else {
            ""
        };
        Err(Code::InvalidRequest.error(
            format!("{} does not take the field `{field}`", command.as_str()),
            format!("Remove it.{why} It is a field of {takers}."),
        ))
    }

    /// The fields that are set and that `command` does not take.
    pub(super) fn left_by(&self, command: Command) -> Map<String, Value> {
        let mut rest = Self {
            command: None,
            settings: None,
            progress_id: None,
            ..self.clone()
        };
        // Whether a field is missing does not matter here.
        let _ = rest.take(command);
        rest.to_json()
    }

    /// Moves out all the fields that `command` takes, even if it then fails for one that is missing.
    fn take(&mut self, command: Command) -> Result<Request> {
        Ok(match command {
            Command::Plan => Request::Plan(self.take_release()?),
            Command::Preview => Request::Preview(PreviewRequest {
                source: self.take_plan().source,
                run_id: self.run_id.take(),
            }),
            Command::PreviewPullRequest => Request::PreviewPullRequest(PullRequestPreview {
                source: self.take_plan().source,
                pull_request: self.take_pull_request()?,
            }),
            Command::Comment => Request::Comment(self.take_comment()?),
            Command::Apply => Request::Apply(self.take_apply()?),
            Command::Drift => Request::Drift(DriftRequest {
                source: self.take_source(take_drift_options),
                scheduled_time: self.scheduled_time.take(),
            }),
            Command::Validate => Request::Validate(SourceRequest {
                location: self.source.take(),
                commit: None,
                options: take_code_options(&mut self.options),
            }),
            Command::Status => Request::Status(self.take_run_or_stack(command)?),
            Command::Cancel => Request::Cancel(CancelRequest {
                caller: self.caller.take(),
                subject: self.take_run_or_stack(command)?,
            }),
            Command::Logs => Request::Logs(self.run_id.take().ok_or_else(|| {
                invalid(
                    "logs needs a run_id",
                    "Give the id from a result, from status or from the history.",
                )
            })?),
            Command::Outputs => Request::Outputs(OutputsRequest {
                output_variables: self.output_variables.take().unwrap_or_default(),
                stack: self.take_stack(command)?,
            }),
            Command::Retire => Request::Retire(RetireRequest {
                caller: self.caller.take(),
                stack: self.take_stack(command)?,
            }),
            Command::History => Request::History(HistoryRequest {
                stack: self.options.stack.take(),
                since: self.since.take().as_deref().map(Since::parse).transpose()?,
            }),
            Command::Versions => Request::Versions(VersionsRequest {
                options: RunOptions {
                    units: self.options.units.take(),
                    ..take_roles(&mut self.options)
                },
                stack: self.take_stack(command)?,
            }),
            Command::Unlock => Request::Unlock(self.take_unlock()?),
            Command::Doctor => Request::Doctor(DoctorRequest {
                wait: Duration::from_secs(self.wait_seconds.take().unwrap_or(0) as u64),
                options: take_doctor_options(&mut self.options),
            }),
            Command::Warm => Request::Warm(WarmRequest {
                pipeline: self.pipeline.take(),
            }),
        })
    }

    fn take_source(&mut self, take_options: fn(&mut RunOptions) -> RunOptions) -> SourceRequest {
        SourceRequest {
            location: self.source.take(),
            commit: self.commit.take(),
            options: take_options(&mut self.options),
        }
    }

    fn take_plan(&mut self) -> PlanRequest {
        PlanRequest {
            source: self.take_source(take_plan_options),
            approval: self.approval.take().unwrap_or_default(),
            pipeline: self.pipeline.take(),
            release: ReleaseOptions::default(),
        }
    }

    fn take_release(&mut self) -> Result<PlanRequest> {
        let mut plan = self.take_plan();
        if let Some(variable) = self.release_options.take() {
            plan.release = ReleaseOptions::decode(&variable)?;
            plan.source.options = plan
                .release
                .of_plan()
                .over(plan.source.options)
                .normalised()?;
        }
        Ok(plan)
    }

    fn take_pull_request(&mut self) -> Result<usize> {
        let number = self.pull_request.take().filter(|number| *number > 0);
        number.ok_or_else(|| missing_from_pull_request("pull_request"))
    }

    fn take_comment(&mut self) -> Result<CommentRequest> {
        let pull_request = self.take_pull_request();
        let commit = self.commit.take();
        let stack = self.options.stack.take();
        let Some(run_id) = self.run_id.take() else {
            return Err(invalid(
                "comment needs a run_id",
                "Give the id of a preview or of a plan.",
            ));
        };
        Ok(CommentRequest {
            run_id,
            pull_request: pull_request?,
            commit: commit.ok_or_else(|| missing_from_pull_request("commit"))?,
            stack,
        })
    }

    fn take_apply(&mut self) -> Result<ApplyRequest> {
        let time_zone = self.time_zone.take();
        let periods = self.deploy_hours.take();
        let request = ApplyRequest {
            expects_no_changes: self.has_changes.take() == Some(false),
            expects_no_risk: self.risky.take() == Some(false),
            allow_other_account: self.allow_other_account.take() == Some(true),
            allow_other_region: self.allow_other_region.take() == Some(true),
            pipeline: self.pipeline.take(),
            runner: self.runner.take().unwrap_or_default(),
            output_variables: self.output_variables.take().unwrap_or_default(),
            approvers: self.approvers.take().unwrap_or_default(),
            execution_id: self.execution_id.take(),
            caller: self.caller.take(),
            options: take_apply_options(&mut self.options),
            ..ApplyRequest::default()
        };
        match (self.run_id.take(), self.digest.take()) {
            (Some(run_id), Some(digest)) => Ok(ApplyRequest {
                run_id,
                digest,
                deploy_hours: periods
                    .map(|periods| DeployHours::new(&periods, time_zone.as_deref()))
                    .transpose()?,
                ..request
            }),
            _ => Err(invalid(
                "apply needs both run_id and digest",
                "Give the two values that plan returned.",
            )),
        }
    }

    fn take_stack(&mut self, command: Command) -> Result<StackName> {
        self.options.stack.take().ok_or_else(|| {
            invalid(
                &format!("{} needs a stack", command.as_str()),
                "Name a stack that has been applied.",
            )
        })
    }

    fn take_run_or_stack(&mut self, command: Command) -> Result<RunOrStack> {
        match (self.run_id.take(), self.options.stack.take()) {
            (Some(run_id), None) => Ok(RunOrStack::Run(run_id)),
            (None, Some(stack)) => Ok(RunOrStack::Stack(stack)),
            _ => Err(invalid(
                &format!("{} needs either a run_id or a stack", command.as_str()),
                "Give exactly one of them.",
            )),
        }
    }

    fn take_unlock(&mut self) -> Result<UnlockRequest> {
        let options = take_roles(&mut self.options);
        let run = self.run_id.take().map(RunOrStack::Run);
        let stack = self.options.stack.take().map(RunOrStack::Stack);
        match (self.lock_id.take(), run.or(stack)) {
            (Some(lock_id), Some(left_by)) => Ok(UnlockRequest {
                lock_id,
                left_by,
                options,
            }),
            _ => Err(invalid(
                "unlock needs a lock_id, and a run_id or a stack",
                "Give the lock's id from the failure, and the run that left it.",
            )),
        }
    }
}

/// A plan takes every option but `ignore`.
fn take_plan_options(given: &mut RunOptions) -> RunOptions {
    let taken = std::mem::take(given);
    given.ignore.clone_from(&taken.ignore);
    taken
}

fn take_drift_options(given: &mut RunOptions) -> RunOptions {
    RunOptions {
        var_files: given.var_files.take(),
        vars: given.vars.take(),
        backend_config: given.backend_config.take(),
        backend_config_files: given.backend_config_files.take(),
        workspace: given.workspace.take(),
        targets: given.targets.take(),
        secret_files: given.secret_files.take(),
        hooks: given.hooks.take(),
        ignore: given.ignore.take(),
        ..take_code_options(given).over(take_controls(given))
    }
}

fn take_apply_options(given: &mut RunOptions) -> RunOptions {
    RunOptions {
        protect: given.protect.take(),
        max_destroy: given.max_destroy.take(),
        preflight: given.preflight.take(),
        ..take_controls(given)
    }
}

fn take_doctor_options(given: &mut RunOptions) -> RunOptions {
    RunOptions {
        engine: given.engine.take(),
        role_arn: given.role_arn.take(),
        secrets: given.secrets.take(),
        fleet: given.fleet.take(),
        ..RunOptions::default()
    }
}

/// These say which code is meant, and what `init` needs for it.
fn take_code_options(given: &mut RunOptions) -> RunOptions {
    RunOptions {
        dir: given.dir.take(),
        units: given.units.take(),
        stack: given.stack.take(),
        engine: given.engine.take(),
        lockfile: given.lockfile.take(),
        git_url: given.git_url.take(),
        env: given.env.take(),
        secrets: given.secrets.take(),
        ..RunOptions::default()
    }
}

/// These say how Terraform runs, and change nothing about what it does.
fn take_controls(given: &mut RunOptions) -> RunOptions {
    RunOptions {
        parallelism: given.parallelism.take(),
        lock_timeout: given.lock_timeout.take(),
        log_level: given.log_level.take(),
        ..take_roles(given)
    }
}

fn take_roles(given: &mut RunOptions) -> RunOptions {
    RunOptions {
        role_arn: given.role_arn.take(),
        role_arns: given.role_arns.take(),
        fleet: given.fleet.take(),
        ..RunOptions::default()
    }
}

pub fn missing_from_pull_request(field: &str) -> Error {
    invalid(
        &format!("the request has no {field}"),
        "Give it. The command line finds it by itself only in a CI job for a pull request or a merge request.",
    )
}

fn invalid(cause: &str, fix: &str) -> Error {
    Code::InvalidRequest.error(cause, fix)
}

impl Command {
    /// It gets a fleet's places from a bundle.
    pub(super) fn takes_only_roles(self) -> bool {
        matches!(self, Self::Apply | Self::Unlock | Self::Versions)
    }
}
