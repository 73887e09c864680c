//! Planning in a workspace that does not exist yet.
//!
//! Whoever reads such a workspace creates it, and a plan may write no state. So the plan is made on an
//! empty local state under the same name. It cannot be applied, and serves as a provisional plan.

use std::path::PathBuf;

use serde_json::json;

use super::{Root, backend::Backend, local_state::LOCAL_STATE_OVERRIDE, process};
use crate::error::{Code, Result};

/// Puts the real backend back when it is dropped.
pub struct NewWorkspace {
    pub backend: Backend,
    dir: PathBuf,
    /// What `init` had recorded.
    record: Vec<u8>,
    _states: tempfile::TempDir,
}

impl Root<'_> {
    pub fn is_in_new_workspace(&self) -> bool {
        self.new_workspace.is_some()
    }

    pub(super) async fn has_workspace(&self, name: &str) -> Result<bool> {
        let mut list =
            self.command(self.with_static_variables(&["workspace", "list", "-no-color"], None));
        list.env_remove("TF_WORKSPACE");
        let finished = process::run(list, &self.cx.shutdown).await?;
        if !finished.status.success() {
            return Err(self.failure(Code::InitFailed, "workspace list", &finished, ""));
        }
        Ok(String::from_utf8_lossy(&finished.stdout)
            .split_whitespace()
            .any(|listed| listed == name))
    }

    /// The next `init -reconfigure` takes the empty state.
    pub(super) fn use_empty_state(&mut self, workspace: &str) -> Result<()> {
        let states = tempfile::tempdir_in(&self.cx.tmp)?;
        fs_err::create_dir(states.path().join(workspace))?;
        let local =
            json!({"path": states.path().join("default.tfstate"), "workspace_dir": states.path()});
        let (backend, record) = (
            self.backend(),
            fs_err::read(self.dir.join(Backend::RECORD))?,
        );
        self.new_workspace = Some(NewWorkspace {
            backend,
            dir: self.dir.clone(),
            record,
            _states: states,
        });
        Ok(fs_err::write(
            self.dir.join(LOCAL_STATE_OVERRIDE),
            json!({"terraform": {"backend": {"local": local}}}).to_string(),
        )?)
    }
}

impl Drop for NewWorkspace {
    fn drop(&mut self) {
        // If either fails, the apply finds a local state, which it refuses.
        let _ = fs_err::remove_file(self.dir.join(LOCAL_STATE_OVERRIDE));
        let _ = fs_err::write(self.dir.join(Backend::RECORD), &self.record);
    }
}
