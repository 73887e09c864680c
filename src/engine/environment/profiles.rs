//! AWS profiles that the deployer has mapped to roles, for code that names a profile of somebody's laptop.

use std::{collections::BTreeMap, path::Path};

use super::variables::{Env, get, keys, set};
use crate::{error::Result, files};

/// Adds them to the configuration file that Terraform reads. Each is assumed by whoever Terraform is otherwise.
pub fn configure(env: &mut Env, profiles: &BTreeMap<String, String>, tmp: &Path) -> Result<()> {
    if profiles.is_empty() {
        return Ok(());
    }
    let source = match (keys(env), get(env, "AWS_PROFILE")) {
        (Some(_), _) => "credential_source = Environment".into(),
        (None, Some(profile)) => format!("source_profile = {profile}"),
        _ if get(env, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").is_some() => {
            "credential_source = EcsContainer".into()
        }
        _ => "source_profile = default".into(),
    };
    let region = get(env, "AWS_REGION")
        .map(|region| format!("region = {region}\n"))
        .unwrap_or_default();
    let mut config = config_of(env);
    for (name, role) in profiles {
        config += &format!(
            "\n[profile {name}]\nrole_arn = {role}\nrole_session_name = tfrelay\n{source}\n{region}"
        );
    }
    let file = tmp.join("aws-profiles");
    fs_err::write(&file, config)?;
    set(env, "AWS_CONFIG_FILE", file);
    set(env, "AWS_SDK_LOAD_CONFIG", "1");
    // Terraform assumes a profile's role at this endpoint only, and not at the general one.
    if let Some(endpoint) = get(env, "AWS_ENDPOINT_URL_STS")
        .or(get(env, "AWS_ENDPOINT_URL"))
        .map(str::to_owned)
    {
        set(env, "AWS_ENDPOINT_URL_STS", endpoint);
    }
    Ok(())
}

/// The configuration file that `env` has so far.
pub fn config_of(env: &Env) -> String {
    let file = get(env, "AWS_CONFIG_FILE")
        .map(Into::into)
        .or_else(|| Some(std::env::home_dir()?.join(".aws/config")));
    file.and_then(|file| files::read_text(&file).ok())
        .unwrap_or_default()
}
