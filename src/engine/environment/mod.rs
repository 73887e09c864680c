//! The one owner of what children find in their environment.

pub mod git;
mod ignored;
mod job_scope;
mod profiles;
pub mod role;
pub mod sts_relay;
mod variables;

use std::ffi::OsString;

use aws_config::{meta::region::ProvideRegion, profile::ProfileFileRegionProvider};
use futures_util::future::try_join_all;
pub use ignored::{ignored_settings, refuse_ignored_inputs, refuse_unsent_variables};
pub use job_scope::JobScope;
use tokio_util::task::AbortOnDropHandle;
pub use variables::{Env, get, keys, set};

use super::tools;
use crate::{
    aws::{self, Aws},
    child::JOB_MARK,
    error::Result,
    log::Log,
    redact::Secrets,
    request::{LogLevel, RunOptions, entries, steers_terraform},
};

/// With these a child could answer for the function.
const LAMBDA_ONLY: &[&str] = &["AWS_LAMBDA_RUNTIME_API", "_HANDLER", "_X_AMZN_TRACE_ID"];
/// Whoever starts tfrelay may set these, though a request may not.
const DEPLOYERS_OWN: &[&str] = &["TF_CLI_CONFIG_FILE", "LD_LIBRARY_PATH"];

/// In the job's temporary folder, if the request has a `log_level`.
pub const LOG_FILE: &str = "terraform.log";

/// These renew the environment's keys and serve its STS, until they are dropped.
pub type CredentialTasks = Vec<AbortOnDropHandle<()>>;

/// The environment for Terraform, and the AWS identity that it holds.
pub async fn build(
    options: &RunOptions,
    scope: &JobScope,
    aws: &Aws,
    log: &Log,
) -> Result<(Env, Aws, CredentialTasks)> {
    let secrets = log.secrets();
    let passes = |name: &str| {
        !LAMBDA_ONLY.contains(&name) && (!steers_terraform(name) || DEPLOYERS_OWN.contains(&name))
    };
    let mut env: Env = std::env::vars_os()
        .filter(|(name, _)| passes(&name.to_string_lossy()))
        .collect();
    env.extend(entries(&options.env).map(|(name, value)| (name.into(), value.into())));

    let fetch = async |(name, reference): (&String, &String)| {
        aws::secrets::fetch(aws, &format!("secrets.{name}"), reference)
            .await
            .map(|secret| (name.clone(), secret.value))
    };
    for (name, value) in try_join_all(entries(&options.secrets).map(fetch)).await? {
        secrets.learn(&value);
        env.insert(name.into(), value.into());
    }
    learn_credentials(&env, secrets);

    // Keys in the environment would win over a profile that is only named there.
    let of_profile = options
        .env
        .as_ref()
        .and_then(|env| scope.profiles.get(env.get("AWS_PROFILE")?));
    let (identity, renewal) = match options.role_arn.as_ref().or(of_profile) {
        Some(role_arn) => role::assume(&mut env, role_arn, scope, aws, log).await?,
        None => (identity_in(&env, options, aws).await, None),
    };

    profiles::configure(&mut env, &scope.profiles, &scope.aws_dir)?;
    let mut tasks = CredentialTasks::from_iter(renewal);
    if !scope.plan_roles.is_empty() {
        tasks.push(sts_relay::start(&mut env, &scope.plan_roles, &identity, log).await?);
    }
    set(&mut env, JOB_MARK, &scope.job_id);
    set(&mut env, "TMPDIR", &scope.tmp);
    set(&mut env, "TF_IN_AUTOMATION", "1");
    set(&mut env, "TF_INPUT", "0");
    set(&mut env, "CHECKPOINT_DISABLE", "1");
    if let Some(level) = options.log_level.filter(|level| *level != LogLevel::Off) {
        set(&mut env, "TF_LOG", <&str>::from(level));
        set(&mut env, "TF_LOG_PATH", scope.tmp.join(LOG_FILE));
    }
    if let Some(home) = &scope.home {
        set(&mut env, "HOME", home);
    }
    let inherited = env
        .get(&OsString::from("PATH"))
        .cloned()
        .unwrap_or_default();
    let path = tools::bundled_dirs()
        .into_iter()
        .chain(std::env::split_paths(&inherited));
    set(
        &mut env,
        "PATH",
        std::env::join_paths(path).unwrap_or(inherited.clone()),
    );
    git::configure(&mut env, secrets, scope.home.is_some());
    Ok((env, identity, tasks))
}

/// Whether the request sets that environment variable.
fn is_given(options: &RunOptions, name: &str) -> bool {
    entries(&options.env)
        .chain(entries(&options.secrets))
        .any(|(given, _)| given == name)
}

/// A request's `env` and `secrets` can give Terraform other credentials than tfrelay has.
async fn identity_in(env: &Env, options: &RunOptions, own: &Aws) -> Aws {
    match (keys(env), get(env, "AWS_PROFILE")) {
        (Some((id, secret, token)), _) if is_given(options, "AWS_ACCESS_KEY_ID") => {
            own.with_keys(id, secret, token).await
        }
        (None, Some(profile)) if is_given(options, "AWS_PROFILE") => {
            own.with_profile(profile).await
        }
        _ => own.clone(),
    }
}

/// The region of a provider that names none.
pub async fn region(env: &Env) -> Option<String> {
    let named = ["AWS_REGION", "AWS_DEFAULT_REGION"]
        .into_iter()
        .filter_map(|name| get(env, name));
    if let Some(region) = named.into_iter().find(|region| !region.is_empty()) {
        return Some(region.to_owned());
    }
    // The role's profile has the default one's region.
    let profile = get(env, "AWS_PROFILE")
        .filter(|name| *name != role::PROFILE)
        .unwrap_or("default");
    ProfileFileRegionProvider::builder()
        .profile_name(profile)
        .build()
        .region()
        .await
        .map(|region| region.to_string())
}

/// Real credentials are long. A short one is a placeholder such as `test`, which is no secret.
pub fn learn_credentials(env: &Env, secrets: &Secrets) {
    const ENDINGS: &[&str] = &["_SECRET_ACCESS_KEY", "_TOKEN", "_SECRET", "_PASSWORD"];
    for (name, value) in env
        .iter()
        .filter_map(|(name, value)| name.to_str().zip(value.to_str()))
    {
        if value.len() >= 16
            && (name.starts_with("TF_TOKEN_")
                || ENDINGS.iter().any(|ending| name.ends_with(ending)))
        {
            secrets.learn(value);
        }
    }
}
