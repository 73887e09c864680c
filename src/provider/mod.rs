//! Providers: fetched once, checked against the lock file, and served through the relay.

pub mod configured;
mod disk;
mod dynamic_value;
mod grpc;
mod hash;
pub mod lock_file;
mod plan_roles;
mod process;
mod protobuf;
pub mod refresh;
pub mod relay;
mod schema;
mod schema_cache;
pub mod store;

use std::path::PathBuf;

use crate::{
    error::{Code, Result},
    files,
};

pub const FAILURE_HINT: &str = "Check the function's memory and the provider's version. TFRELAY_PROVIDERS=direct rules out the relay.";

/// A provider on local disk whose content has been hashed.
#[derive(Debug, Clone)]
pub struct Package {
    /// `host/namespace/type`.
    pub address: String,
    pub version: String,
    pub h1: String,
    pub dir: PathBuf,
}

impl Package {
    /// The executable, by the rule that Terraform uses.
    fn program(&self) -> Result<PathBuf> {
        let prefix = format!("terraform-provider-{}", type_name(&self.address));

        let named = |path: &PathBuf| {
            let rest = path
                .file_name()
                .and_then(|name| name.to_str()?.strip_prefix(&prefix));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.']))
                && path.is_file()
        };
        files::entries(&self.dir)
            .into_iter()
            .find(named)
            .ok_or_else(|| {
                Code::ProviderFailed.error(
                    format!(
                        "the package of {} has no program named {prefix}",
                        self.address
                    ),
                    "Check the mirror.",
                )
            })
    }

    /// Links the package into a folder laid out as `.terraform/providers` or a mirror is.
    pub fn link_into(&self, root: &std::path::Path) -> Result<()> {
        let version = root.join(&self.address).join(&self.version);
        fs_err::create_dir_all(&version)?;
        let link = version.join(platform());
        if link.symlink_metadata().is_ok() {
            fs_err::remove_dir_all(&link)?;
        }
        Ok(fs_err::os::unix::fs::symlink(&self.dir, link)?)
    }
}

fn type_name(address: &str) -> &str {
    address.rsplit('/').next().unwrap_or(address)
}

/// This machine as Terraform names it, such as `linux_amd64`.
pub fn platform() -> String {
    let system = std::env::consts::OS.replace("macos", "darwin");
    format!(
        "{system}_{}",
        std::env::consts::ARCH
            .replace("x86_64", "amd64")
            .replace("aarch64", "arm64")
    )
}
