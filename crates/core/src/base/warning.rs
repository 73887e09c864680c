//! What a reviewer is warned of: a stable code and a message.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::text;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WarningCode {
    ReleaseOptions,
    StateRepair,
    PolicyDenied,
    FailedUnit,
    InterruptedRun,
    UnknownAction,
    UnknownFormat,
    StackNameTaken,
    LostState,
    OtherTarget,
    ChangedGuard,
    UnknownAccount,
    UnreadFile,
    MissingProgram,
    StatefulDestroy,
    WidensAccess,
    MissingDependency,
    PolicyWarning,
    FailedCheck,
    RunsCode,
    SlowOperation,
    PartialPlan,
    PartialApply,
    UncheckedUpstream,
    UnresolvedDependency,
    DeferredUnit,
    RemovedUnit,
    SkippedUnit,
    NoRefresh,
    LongPlan,
    SharedRole,
    IgnoredSetting,
    FlattenedLink,
    TerraformWarning,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub code: WarningCode,
    pub message: String,
}

impl WarningCode {
    pub fn words(self) -> &'static str {
        match self {
            Self::ReleaseOptions => "Released with options",
            Self::StateRepair => "State repair",
            Self::PolicyDenied => "Denied by a policy",
            Self::FailedUnit => "Unit left out",
            Self::InterruptedRun => "Last apply interrupted",
            Self::UnknownAction => "Unknown action",
            Self::UnknownFormat => "Unknown format",
            Self::StackNameTaken => "Name taken",
            Self::LostState => "State lost",
            Self::OtherTarget => "Another place",
            Self::ChangedGuard => "Guard changed",
            Self::UnknownAccount => "Unknown account",
            Self::UnreadFile => "File not read",
            Self::MissingProgram => "Program missing",
            Self::StatefulDestroy => "Data loss",
            Self::WidensAccess => "Wider access",
            Self::MissingDependency => "Order not certain",
            Self::PolicyWarning => "Policy warning",
            Self::FailedCheck => "Check fails",
            Self::RunsCode => "Runs code",
            Self::SlowOperation => "Slow",
            Self::PartialPlan => "Partial plan",
            Self::PartialApply => "Partial apply",
            Self::UncheckedUpstream => "Remote state not checked",
            Self::UnresolvedDependency => "Order not known",
            Self::DeferredUnit => "No provisional plan",
            Self::RemovedUnit => "Unit removed",
            Self::SkippedUnit => "Unit skipped",
            Self::NoRefresh => "Not refreshed",
            Self::LongPlan => "Long plan",
            Self::SharedRole => "Shared role",
            Self::IgnoredSetting => "Setting ignored",
            Self::FlattenedLink => "Symbolic link",
            Self::TerraformWarning => "Terraform warns",
        }
    }

    /// These say what kind of run it is, and so come before all else.
    pub fn leads(self) -> bool {
        matches!(self, Self::ReleaseOptions | Self::StateRepair)
    }

    /// Whether a plan with it may skip its approval. Some repeat what makes a change risky by itself.
    pub fn adds_no_risk(self) -> bool {
        let repeats = [
            Self::UnknownAction,
            Self::StatefulDestroy,
            Self::WidensAccess,
            Self::DeferredUnit,
        ];
        let was_asked_for = [
            Self::PartialPlan,
            Self::PartialApply,
            Self::SkippedUnit,
            Self::NoRefresh,
        ];
        // At worst the apply fails.
        let may_fail = [
            Self::UnknownAccount,
            Self::MissingProgram,
            Self::MissingDependency,
            Self::SlowOperation,
        ];
        let is_about_the_code = [
            Self::FailedCheck,
            Self::UncheckedUpstream,
            Self::LongPlan,
            Self::SharedRole,
            Self::IgnoredSetting,
            Self::FlattenedLink,
            Self::TerraformWarning,
        ];
        [&repeats[..], &was_asked_for, &may_fail, &is_about_the_code]
            .iter()
            .any(|codes| codes.contains(&self))
    }

    pub fn says(self, message: impl Into<String>) -> Warning {
        Warning {
            code: self,
            message: message.into(),
        }
    }
}

pub fn unknown_format(what: &str, names: &BTreeSet<String>) -> Option<Warning> {
    (!names.is_empty()).then(|| {
        WarningCode::UnknownFormat.says(format!(
            "Terraform's {what} that tfrelay does not know: {}. Something may be missing here, so read plan.txt, and update tfrelay.",
            text::list(names, 10)
        ))
    })
}
