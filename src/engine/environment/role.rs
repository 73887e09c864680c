//! Giving Terraform a request's `role_arn`, whose keys last an hour.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_credential_types::{Credentials, credential_fn::provide_credentials_fn};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{
    job_scope::JobScope,
    variables::{Env, set},
};
use crate::{
    aws::{Aws, roles},
    error::{Error, Result},
    files,
    log::Log,
};

/// Renews the keys until it is dropped.
type Renewal = AbortOnDropHandle<()>;

pub(super) const PROFILE: &str = "tfrelay-role";
/// Each would win over the role's keys.
const OTHER_IDENTITIES: &[&str] = &[
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_ACCESS_KEY",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_KEY",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_ROLE_ARN",
];
/// What the default profile says that is not about who one is.
const KEPT_SETTINGS: &[&str] = &[
    "region",
    "ca_bundle",
    "endpoint_url",
    "services",
    "use_fips_endpoint",
    "use_dualstack_endpoint",
    "retry_mode",
    "max_attempts",
];
/// Timers stand still while a laptop sleeps, so the clock is looked at this often.
const LOOK_EVERY: Duration = Duration::from_secs(5);

/// Puts the role in the place of the identity in `env`, and returns the same identity for tfrelay's own calls.
pub async fn assume(
    env: &mut Env,
    role: &str,
    scope: &JobScope,
    aws: &Aws,
    log: &Log,
) -> Result<(Aws, Option<Renewal>)> {
    let keys = fetch(aws, role, &scope.job_id, log).await?;
    env.retain(|name, _| !OTHER_IDENTITIES.iter().any(|other| name == other));
    if !scope.may_outlast_keys {
        set(env, "AWS_ACCESS_KEY_ID", keys.access_key_id());
        set(env, "AWS_SECRET_ACCESS_KEY", keys.secret_access_key());
        set(
            env,
            "AWS_SESSION_TOKEN",
            keys.session_token().unwrap_or_default(),
        );
        return Ok((aws.acting_as(role, keys).await, None));
    }

    // A running process's environment cannot change, so the keys come from a file, by way of a profile.
    let (keys_file, config_file) = (
        scope.aws_dir.join("aws-keys.json"),
        scope.aws_dir.join("aws-config"),
    );
    let mut due = write_keys(&keys, &keys_file)?;
    fs_err::write(&config_file, config_with_profile(env, &keys_file).await)?;
    set(env, "AWS_CONFIG_FILE", config_file);
    set(env, "AWS_PROFILE", PROFILE);
    set(env, "AWS_SDK_LOAD_CONFIG", "1");

    let current = Arc::new(Mutex::new(keys));
    let latest = current.clone();
    let identity = aws
        .acting_as(
            role,
            provide_credentials_fn(move || std::future::ready(Ok(latest.lock().clone()))),
        )
        .await;
    let (aws, role, job_id, log) = (
        aws.clone(),
        role.to_owned(),
        scope.job_id.clone(),
        log.clone(),
    );
    let renewal = tokio::spawn(async move {
        loop {
            while let Ok(left) = due.duration_since(SystemTime::now()) {
                tokio::time::sleep(left.min(LOOK_EVERY)).await;
            }
            match fetch(&aws, &role, &job_id, &log)
                .await
                .and_then(|keys| Ok((write_keys(&keys, &keys_file)?, keys)))
            {
                Ok((next, keys)) => (due, *current.lock()) = (next, keys),
                Err(error) => {
                    log.say(format!(
                        "the keys of {role} were not renewed; trying again: {}",
                        error.cause
                    ));
                    due = SystemTime::now() + LOOK_EVERY;
                }
            }
        }
    });
    Ok((identity, Some(AbortOnDropHandle::new(renewal))))
}

async fn fetch(aws: &Aws, role: &str, job_id: &str, log: &Log) -> Result<Credentials> {
    let keys = roles::assume(aws, role, job_id).await?;
    keys.session_token()
        .into_iter()
        .chain([keys.secret_access_key()])
        .for_each(|secret| log.secrets().learn(secret));
    Ok(keys)
}

/// Returns when to renew them: half way through their life. Readers are told of three quarters, so
/// that they come back after the renewal and before the end.
fn write_keys(keys: &Credentials, file: &Path) -> Result<SystemTime> {
    let now = SystemTime::now();
    let life = keys
        .expiry()
        .and_then(|end| end.duration_since(now).ok())
        .unwrap_or(LOOK_EVERY);
    let expiration = Timestamp::try_from(now + life * 3 / 4).map_err(Error::internal)?;
    let document = serde_json::json!({
        "Version": 1,
        "AccessKeyId": keys.access_key_id(),
        "SecretAccessKey": keys.secret_access_key(),
        "SessionToken": keys.session_token(),
        "Expiration": format!("{expiration:.0}"),
    });
    files::write_atomic(file, document.to_string().as_bytes())?;
    Ok(now + life / 2)
}

/// The user's own file comes along, since a provider or a backend may name one of its profiles.
async fn config_with_profile(env: &Env, keys_file: &Path) -> String {
    let mut config = super::profiles::config_of(env);
    let quoted = keys_file.to_string_lossy().replace('\'', r"'\''");
    config += &format!("\n[profile {PROFILE}]\ncredential_process = cat '{quoted}'\n");
    let profiles = aws_config::profile::load(
        &Default::default(),
        &Default::default(),
        &Default::default(),
        None,
    )
    .await;
    if let Some(default) = profiles
        .as_ref()
        .ok()
        .and_then(|profiles| profiles.get_profile("default"))
    {
        config.extend(
            KEPT_SETTINGS
                .iter()
                .filter_map(|name| Some(format!("{name} = {}\n", default.get(name)?))),
        );
    }
    config
}
