//! Every key in the store. The roles in `infra/` are drawn along these prefixes.

use tfrelay_core::base::ids::{RunId, StackName};

use crate::request::Command;

pub const INDEX_PAGE: &str = "reports/index.html";
pub const INDEX_ROWS: &str = "reports/index.json";
pub const STACKS: &str = "private/stacks/";
pub const POLICIES: &str = "policies/";
pub const SETTINGS: &str = "settings/";
pub const DEPLOYMENT: &str = "package/deployment.json";
/// How a preview's run id begins, so that a role can be allowed its reports and no others.
pub const PREVIEW_ID: &str = "preview-";

/// Which function runs Terraform. None reads what a less trusted one has cached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FunctionKind {
    Plan,
    Apply,
    Preview,
}

impl FunctionKind {
    pub fn of(command: Command) -> Self {
        match command {
            Command::Apply | Command::Unlock | Command::Cancel | Command::Retire => Self::Apply,
            Command::Preview => Self::Preview,
            Command::Plan
            | Command::Drift
            | Command::Validate
            | Command::Status
            | Command::Outputs
            | Command::History
            | Command::Versions
            | Command::Logs
            | Command::Warm
            | Command::Comment
            | Command::PreviewPullRequest
            | Command::Doctor => Self::Plan,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plan => "plan",
            Self::Apply => "apply",
            Self::Preview => "preview",
        }
    }

    /// Otherwise one pull request's code could leave something for the next.
    pub fn writes_stored_cache(self) -> bool {
        self != Self::Preview
    }

    pub fn stored_cache(self) -> &'static str {
        if self.writes_stored_cache() {
            self.cache()
        } else {
            Self::Plan.cache()
        }
    }

    /// On local disk.
    pub fn cache(self) -> &'static str {
        match self {
            Self::Plan => "cache/plan",
            Self::Apply => "cache/apply",
            Self::Preview => "cache/preview",
        }
    }

    fn private(self) -> &'static str {
        match self {
            Self::Plan => "private/jobs",
            Self::Apply => "private/journal",
            Self::Preview => "private/previews",
        }
    }

    /// For what one invocation has that cannot be redacted.
    pub fn private_files(self, job_id: &str) -> String {
        format!("{}/{job_id}/", self.private())
    }

    /// Which custom action job an invocation took, for the failure handler.
    pub fn worker(self, request_id: &str) -> String {
        format!("{}/workers/{request_id}.json", self.private())
    }

    pub fn plan_claim(self, name: &str) -> String {
        format!("{}/{name}.json", self.private())
    }

    pub fn plan_progress(self, name: &str) -> String {
        format!("{}/progress/{name}.zip", self.private())
    }

    /// Each unit's kept reads lie under this prefix.
    pub fn plan_reads(self, name: &str) -> String {
        format!("{}/reads/{name}/", self.private())
    }

    /// This says which workers or which build have a plan's work.
    pub fn plan_execution(self, name: &str) -> String {
        format!("{}/progress/{name}.json", self.private())
    }

    /// What a worker is given, or what it gives back.
    pub fn batch_file(self, execution: &str, file: &str) -> String {
        // The plan role reads journals, and must not read the parts of a bundle.
        let folder = if self == Self::Apply {
            "private"
        } else {
            self.private()
        };
        format!("{folder}/batches/{execution}/{file}")
    }

    pub fn uploaded_source(self, digest: &str) -> String {
        format!(
            "{}/{digest}.zip",
            if self == Self::Preview {
                "private/pull-requests"
            } else {
                "private/sources"
            }
        )
    }
}

pub fn report(run_id: &RunId, file: &str) -> String {
    format!("reports/{run_id}/{file}")
}

/// The folder of the run's log.
pub fn log(run_id: &RunId) -> String {
    report(run_id, "log/")
}

pub fn progress(id: &str) -> String {
    format!("reports/progress/{id}.json")
}

pub fn summary(run_id: &RunId) -> String {
    report(run_id, "summary.json")
}

pub fn apply_page(run_id: &RunId) -> String {
    report(run_id, "apply.html")
}

pub fn history(stack: &StackName) -> String {
    format!("reports/stacks/{stack}/history.json")
}

pub fn history_page(stack: &StackName) -> String {
    format!("reports/stacks/{stack}/history.html")
}

pub fn grid(stack: &StackName) -> String {
    format!("reports/stacks/{stack}/places.json")
}

pub fn grid_page(stack: &StackName) -> String {
    format!("reports/stacks/{stack}/places.html")
}

/// Why the stack's last failed drift check failed.
pub fn failed_check_page(stack: &StackName) -> String {
    format!("reports/stacks/{stack}/failed-check.html")
}

pub fn bundle(run_id: &RunId) -> String {
    format!("private/bundles/{run_id}.zip")
}

pub fn drift(stack: &StackName) -> String {
    format!("private/drift/{stack}.json")
}

pub fn journal(run_id: &RunId) -> String {
    format!("private/journal/{run_id}.json")
}

pub fn batch_journal(execution: &str, number: usize) -> String {
    format!("private/journal/batches/{execution}/{number}.json")
}

pub fn journal_part(owner: &str, number: usize) -> String {
    format!("private/journal/parts/{owner}/{number}.json")
}

pub fn request_to_repeat(execution: &str) -> String {
    FunctionKind::Plan.batch_file(execution, "request.json")
}

pub fn journal_file(run_id: &RunId, file: &str) -> String {
    format!("private/journal/{run_id}/{file}")
}

pub fn cancellation(run_id: &RunId) -> String {
    journal_file(run_id, "cancellation.json")
}

pub fn stack(name: &str) -> String {
    format!("{STACKS}{name}/stack.json")
}

/// A bundle that the stack's record names.
pub fn stack_bundle(name: &str, file: &str) -> String {
    format!("{STACKS}{name}/{file}")
}

pub fn rescued_state(run_id: &RunId, state_id: &str) -> String {
    format!("private/rescue/{run_id}/{state_id}/errored.tfstate")
}

pub fn open_rescue(state_id: &str) -> String {
    format!("private/rescue/open/{state_id}.json")
}

pub fn release(version: &str) -> String {
    format!("private/releases/{version}")
}

pub fn settings(name: &str) -> String {
    format!("{SETTINGS}{name}.json")
}

pub fn tools(program: &str) -> String {
    format!("tools/{program}/")
}

/// The command line's memory of the last plan from one folder.
pub fn last_run(folder: &str) -> String {
    format!("sources/last/{folder}.json")
}

/// The folder of the plans that deferred units have really applied.
pub fn applied_plans(run_id: &RunId) -> String {
    report(run_id, "apply.plans/")
}
