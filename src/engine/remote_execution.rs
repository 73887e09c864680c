//! A `cloud` block or a `remote` backend. Only the service knows whether a workspace runs there or here.

use std::path::Path;

use super::{Root, environment};
use crate::{
    error::{Code, Result},
    files,
};

const DEFAULT_PARALLELISM: usize = 10;

pub const HINT: &str = "This workspace's runs belong to HCP Terraform or a service like it. Run it there, set its execution mode to local, or move the state to S3.";

impl Root<'_> {
    fn uses_service(&self) -> bool {
        matches!(self.module.backend.as_deref(), Some("cloud" | "remote"))
    }

    /// Without a token no execution mode works, so the service is not asked.
    pub(super) fn refuse_service_without_token(&self) -> Result<()> {
        if !self.uses_service() || self.may_have_token() {
            return Ok(());
        }
        Err(Code::RemoteExecution.error(
            "the configuration has a `cloud` block or a `remote` backend, whose runs belong to HCP Terraform or a service like it",
            "Run it there, or move the state to S3. If the workspace's execution mode is local, give its token in secrets, such as TF_TOKEN_app_terraform_io.",
        ))
    }

    fn may_have_token(&self) -> bool {
        let home = Path::new(environment::get(&self.env, "HOME").unwrap_or("/"));
        let in_home = [
            ".terraformrc",
            ".tofurc",
            ".terraform.d/credentials.tfrc.json",
        ]
        .map(|file| home.join(file));
        let named = environment::get(&self.env, "TF_CLI_CONFIG_FILE").map(Into::into);
        let has_credentials =
            |file| files::read_text(file).is_ok_and(|content| content.contains("credentials"));
        let is_token = |name: &str| name.starts_with("TF_TOKEN_") || name == "TFE_TOKEN";
        self.module.backend_has_token
            || self
                .env
                .keys()
                .any(|name| is_token(&name.to_string_lossy()))
            || in_home
                .iter()
                .chain(&named)
                .map(AsRef::as_ref)
                .any(has_credentials)
    }

    /// Terraform refuses any but the default parallelism for a remote run, and does so before it queues one.
    pub(super) fn parallelism_of_plan(&self, asked: Option<usize>) -> Option<usize> {
        match asked {
            None | Some(DEFAULT_PARALLELISM) if self.uses_service() => {
                Some(DEFAULT_PARALLELISM - 1)
            }
            _ => asked,
        }
    }
}
