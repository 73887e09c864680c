//! A failure: a stable code, its cause and what to do next.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Error>;

/// Callers match on these names, and journals store them: never rename or remove one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::EnumIter))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    InvalidRequest,
    UnknownField,
    InvalidSettings,
    InvalidStackFile,
    CommandNotAllowed,
    UnknownStack,
    NeverApplied,
    OutputsUnknown,
    SourceNotFound,
    InvalidSource,
    UnsafeSource,
    SourceTooLarge,
    DirNotFound,
    DirOutsideSource,
    NoTerraformFiles,
    LocalState,
    RemoteExecution,
    MissingVariable,
    UnknownVariable,
    MissingSecret,
    ToolNotFound,
    ToolAltered,
    LockfileIncomplete,
    ProviderMismatch,
    ProviderNotAllowed,
    ProviderFailed,
    DamagedState,
    NoStateVersion,
    InitFailed,
    PlanFailed,
    TerragruntFailed,
    HookFailed,
    DependencyCycle,
    DependencyNotApplied,
    SharedState,
    ValidationFailed,
    GuardViolated,
    PolicyDenied,
    PolicyFailed,
    RunNotFound,
    NotRunning,
    NotAppliable,
    DigestMismatch,
    PlanAltered,
    PlanExpired,
    StalePlan,
    WrongTarget,
    UnapprovedChanges,
    Superseded,
    ReleaseFailed,
    NoApprovalWaits,
    TooFewApprovers,
    OutsideDeployHours,
    PreflightFailed,
    StateLocked,
    UnlockRefused,
    ApplyFailed,
    PartlyApplied,
    NeedsApproval,
    NoProgress,
    Interrupted,
    StateNotSaved,
    RescuePending,
    CodebuildFailed,
    ExecutionFailed,
    TooManyUnits,
    AlarmFiring,
    TimedOut,
    Killed,
    VersionExists,
    PublishFailed,
    ForkRefused,
    TokenRefused,
    ForgeFailed,
    RateLimited,
    Cancelled,
    UnsupportedFormat,
    NotReady,
    AccessDenied,
    AwsError,
    DiskFull,
    IoError,
    Internal,
}

impl Code {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn error(self, cause: impl Into<String>, fix: impl Into<String>) -> Error {
        Error {
            code: self,
            cause: cause.into(),
            fix: fix.into(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub code: Code,
    pub cause: String,
    pub fix: String,
}

const NEXT: &str = "\nNext: ";

impl Error {
    /// The cause and the next step, as an invoke and `--json` give them beside the code.
    pub fn message(&self) -> String {
        format!("{}{NEXT}{}", self.cause, self.fix)
    }

    pub fn from_message(code: Code, message: &str) -> Option<Self> {
        message
            .rsplit_once(NEXT)
            .map(|(cause, fix)| code.error(cause, fix))
    }

    /// Adds a line to the cause, if there is one to add.
    pub fn noting(mut self, note: impl Into<Option<String>>) -> Self {
        self.cause
            .extend(note.into().map(|note| format!("\n{note}")));
        self
    }

    pub fn internal(cause: impl fmt::Display) -> Self {
        Code::Internal.error(
            cause.to_string(),
            "This is a fault in tfrelay. Please report it with the log of this run.",
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code.as_str(), self.message())
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => disk_full(error),
            _ => Code::IoError.error(
                error.to_string(),
                "Check that the path exists and that this user may use it. Scratch files go under TFRELAY_WORK_DIR.",
            ),
        }
    }
}

pub fn disk_full(detail: impl fmt::Display) -> Error {
    Code::DiskFull.error(
        format!("the disk is full: {detail}"),
        "Raise the function's ephemeral storage, or point TFRELAY_WORK_DIR at a larger disk.",
    )
}

pub fn out_of_time(what: &str) -> Error {
    Code::TimedOut.error(
        format!("{what} was interrupted before it finished, and changed nothing"),
        "Try again. If time ran out, raise the function's timeout or memory, or split the stack. A provider that hangs looks the same.",
    )
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn the_runbook_covers_every_code() {
        let runbook = include_str!("../../../../docs/runbook.md");
        let first_cells = runbook.lines().filter_map(|row| row.split('|').nth(1));
        let first_cells = String::from_iter(first_cells);
        let missing: Vec<_> = Code::iter()
            .map(Code::as_str)
            .filter(|code| !first_cells.contains(&format!("`{code}`")))
            .collect();
        assert_eq!(missing, [""; 0]);
    }
}
