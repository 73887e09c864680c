//! A child's environment variables.

use std::{collections::BTreeMap, ffi::OsString};

pub type Env = BTreeMap<OsString, OsString>;

pub fn set(env: &mut Env, name: &str, value: impl Into<OsString>) {
    env.insert(name.into(), value.into());
}

pub fn get<'a>(env: &'a Env, name: &str) -> Option<&'a str> {
    env.get(&OsString::from(name))?.to_str()
}

/// The id, the secret and any token.
pub fn keys(env: &Env) -> Option<(&str, &str, Option<&str>)> {
    Some((
        get(env, "AWS_ACCESS_KEY_ID")?,
        get(env, "AWS_SECRET_ACCESS_KEY")?,
        get(env, "AWS_SESSION_TOKEN"),
    ))
}
