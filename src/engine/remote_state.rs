//! Reading the states that a root module's `terraform_remote_state` reads.

use std::collections::BTreeMap;

use serde_json::json;
use tfrelay_core::terraform::remote_state::{RemoteState, UsedOutputs};

use super::{
    Root,
    backend::Backend,
    local_state_path,
    state::{Outputs, State},
};
use crate::error::{Code, Result};

impl Root<'_> {
    pub fn backend_of(&self, remote: &RemoteState) -> Backend {
        let mut config = remote.config.as_object().cloned().unwrap_or_default();
        config.retain(|_, value| !value.is_null());
        Backend::new(&remote.backend, config.into(), remote.workspace.as_deref()).placed(|path| {
            local_state_path(
                &self.dir.join(path),
                &self.cx.tree,
                self.cx.state_home.as_deref(),
            )
        })
    }

    /// Data sources of one name count as one, in whichever module they are.
    pub fn outputs_used_of(&self, remote: &RemoteState) -> UsedOutputs {
        let (name, mut used) = (remote.name(), UsedOutputs::NONE);
        self.modules()
            .for_each(|module| used.add(&module.output_uses.of(&name)));
        used
    }

    /// For a plan that has failed, and whose errors may quote what it had read.
    pub(super) async fn learn_secrets_of(&self, remotes: impl Iterator<Item = &RemoteState>) {
        let mut states = BTreeMap::new();
        for remote in remotes {
            let backend = self.backend_of(remote);
            let location = backend.location();
            if !states.contains_key(&location) {
                states.insert(location.clone(), self.read_outputs(&backend).await.ok());
            }
            remote.learn_secrets(states[&location].as_ref(), self.cx.log.secrets());
        }
    }

    /// Through a root of its own with that backend. Unlike the data source, this tells what is sensitive.
    pub async fn read_outputs(&self, backend: &Backend) -> Result<Outputs> {
        let dir = tempfile::tempdir_in(&self.cx.tmp)?;
        let code = json!({"terraform": {"backend": {&backend.kind: backend.config}}});
        fs_err::write(dir.path().join("backend.tf.json"), code.to_string())?;
        let run = async |args: &[&str]| {
            let mut command = self.command(args);
            command
                .current_dir(dir.path())
                .env_remove("TF_REATTACH_PROVIDERS");
            command.env(
                "TF_WORKSPACE",
                backend.workspace.as_deref().unwrap_or("default"),
            );
            self.stdout_of(args[0], command, &self.cx.shutdown, Code::InitFailed)
                .await
        };
        run(&["init", "-input=false", "-no-color", "-lock=false"]).await?;
        Ok(State::parse(
            &run(&["state", "pull", "-no-color"]).await?,
            self.cx.log.secrets(),
        )?
        .outputs)
    }
}
