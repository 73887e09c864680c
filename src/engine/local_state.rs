//! A local backend's state, which stays in the user's folder while Terraform works in a copy.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Root, backend::Backend, environment, state::State, terragrunt::unit_of};
use crate::error::{Code, Error, Result};

/// Sorts last, so that it overrides the user's own override files.
pub const LOCAL_STATE_OVERRIDE: &str = "zz_tfrelay_override.tf.json";

impl Root<'_> {
    /// Init would offer to migrate a copy of the state that lies in the user's folder.
    pub(super) fn drop_copied_state(&self) {
        let _ = fs_err::remove_file(self.dir.join("terraform.tfstate"));
        let _ = fs_err::remove_dir_all(self.dir.join("terraform.tfstate.d"));
    }

    /// Other units read a local state by its path in the copy, and must see what an apply has written.
    pub(super) fn link_local_state(&self) -> Result<()> {
        let backend = self.backend();
        let Some(home) = self.cx.state_home.as_ref().filter(|_| backend.is_local()) else {
            return Ok(());
        };
        for real in backend.local_paths().map(Path::new) {
            let Ok(copy) = real
                .strip_prefix(home)
                .map(|inside| self.cx.source().join(inside))
            else {
                continue;
            };
            let _ = fs_err::remove_file(&copy).or_else(|_| fs_err::remove_dir_all(&copy));
            fs_err::create_dir_all(copy.parent().unwrap_or(&copy))?;
            fs_err::os::unix::fs::symlink(real, copy)?;
        }
        Ok(())
    }

    /// Terraform cannot notice this itself, since it sees neither the user's state nor their last `init`.
    fn refuse_abandoned_state(&self, backend: &Backend, home: &Path) -> Result<()> {
        let in_home = |path: &Path| {
            local_state_path(&unit_of(&self.dir).join(path), &self.cx.tree, Some(home))
        };
        let has_resources = |file: &Path| {
            let state = fs_err::read(file)
                .ok()
                .and_then(|bytes| State::parse(&bytes, self.cx.log.secrets()).ok());
            state.is_some_and(|state| !state.ids.is_empty())
        };
        let current = in_home(&backend.local_file());
        if current.exists() {
            return Ok(());
        }
        let workspace = environment::get(&self.env, "TF_WORKSPACE");
        let earlier = [
            Backend::new("local", json!({}), workspace),
            Backend::read(&in_home(Path::new(".")), workspace),
        ];
        let mut files = earlier
            .iter()
            .filter(|it| it.is_local())
            .map(|it| in_home(&it.local_file()));
        match files.find(|file| has_resources(file)) {
            Some(file) => Err(Code::InitFailed.error(
                format!(
                    "{} holds resources, and the backend names {}, where there is no state",
                    file.display(),
                    current.display()
                ),
                format!(
                    "Run `{} init -migrate-state`, or delete the first file if it is old.",
                    self.engine.kind.program()
                ),
            )),
            None => Ok(()),
        }
    }

    /// Points a local backend at the user's own folder. `true` if the backend has changed.
    pub(super) fn move_local_state_home(&self) -> Result<bool> {
        let backend = self.backend();
        if !backend.is_local() {
            return Ok(false);
        }
        let home = self
            .cx
            .state_home
            .as_deref()
            .ok_or_else(local_state_refused)?;
        // Terragrunt's cache is as disposable as the sandbox.
        let places = backend
            .local_paths()
            .map(|path| unit_of(&self.dir).join(path));
        let [path, workspaces] = places
            .each_ref()
            .map(|path| local_state_path(path, &self.cx.tree, Some(home)));
        self.refuse_abandoned_state(&backend, home)?;
        if places == [path.clone(), workspaces.clone()] {
            return Ok(false);
        }
        let settings = json!({"terraform": {"backend": {"local": {"path": path, "workspace_dir": workspaces}}}});
        fs_err::write(self.dir.join(LOCAL_STATE_OVERRIDE), settings.to_string())?;
        Ok(true)
    }
}

/// Where a local state lies that the code has at `path`: on the command line, in the user's folder and not in its copy.
pub fn local_state_path(path: &Path, tree: &Path, state_home: Option<&Path>) -> PathBuf {
    let text = path.to_string_lossy();
    let plain = crate::request::relative_path(".", text.trim_start_matches('/'));
    let path = plain.map_or(path.to_owned(), |plain| Path::new("/").join(plain));
    path.strip_prefix(tree)
        .ok()
        .zip(state_home)
        .map_or(path.clone(), |(inside, home)| home.join(inside))
}

pub fn local_state_refused() -> Error {
    Code::LocalState.error(
        "the configuration keeps its state in a local file, which would be lost with this sandbox",
        r#"Add a remote backend, such as backend "s3" with use_lockfile = true. Its settings may come from backend_config."#,
    )
}
