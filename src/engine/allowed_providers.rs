//! The deployer's list of the providers that may run.

use super::{Root, modules::provider_address};
use crate::{
    error::{Code, Result},
    provider::lock_file::LockFile,
    text,
};

/// Terraform installs from here in place of the registry, under any provider's name.
const IMPLIED_MIRROR: &str = "terraform.d/plugins";

impl Root<'_> {
    /// Before any of them starts.
    pub(super) fn check_providers_allowed(&self, lock: &LockFile) -> Result<()> {
        let Some(sources) = &self.cx.settings.allowed_providers else {
            return Ok(());
        };
        if self.dir.join(IMPLIED_MIRROR).exists() {
            return Err(Code::ProviderNotAllowed.error(
                format!("the source brings providers of its own, in {IMPLIED_MIRROR}"),
                "Remove that folder: only listed providers run here.",
            ));
        }
        let allowed: Vec<_> = sources
            .iter()
            .map(|source| provider_address(source, self.engine.kind))
            .collect();
        let refused: Vec<_> = lock
            .pins
            .keys()
            .filter(|address| !allowed.contains(&address.to_lowercase()))
            .collect();
        if refused.is_empty() {
            return Ok(());
        }
        Err(Code::ProviderNotAllowed.error(
            format!("{} may not run here; the list has {}", text::list(refused, 10), text::list(sources, 30)),
            "Remove it from the code and the lock file, or ask the deployer to add it to TFRELAY_ALLOWED_PROVIDERS.",
        ))
    }
}
