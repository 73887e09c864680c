//! The AWS identity that a backend's or a provider's settings give, for tfrelay's own calls.

use serde_json::Value;
use tfrelay_core::unit::plan_roles::PlanRoles;

use super::{Root, environment};
use crate::{
    aws::{Aws, roles},
    error::Result,
};

/// It borrows nothing, so that a session can close meanwhile.
pub struct ConfiguredAws {
    config: Value,
    /// This is the identity in Terraform's environment.
    base: Aws,
    /// The deployer has given the `profile` this role.
    profile_role: Option<String>,
    plan_roles: PlanRoles,
}

/// Returns the roles that these settings assume, in order. Each has a `role_arn`.
pub fn assumed_roles(config: &Value) -> Vec<&Value> {
    let roles = &config["assume_role"];
    let chain = roles
        .as_array()
        .map_or(std::slice::from_ref(roles), Vec::as_slice);
    // Before Terraform 1.6, a backend had these settings at the top.
    let all = chain.iter().chain([config]);
    all.filter(|role| role["role_arn"].as_str().is_some_and(|arn| !arn.is_empty()))
        .collect()
}

pub fn setting<'a>(config: &'a Value, name: &str) -> Option<&'a str> {
    config[name].as_str().filter(|value| !value.is_empty())
}

impl Root<'_> {
    /// Terragrunt's `iam_role` gives Terraform other keys.
    pub(super) fn has_own_keys(&self) -> bool {
        environment::keys(&self.env) != environment::keys(&self.cx.env)
    }

    pub(super) async fn configured_aws(&self, config: &Value) -> ConfiguredAws {
        let base = match environment::keys(&self.env).filter(|_| self.has_own_keys()) {
            Some((id, secret, token)) => self.cx.aws.with_keys(id, secret, token).await,
            None => self.cx.aws.clone(),
        };
        let region = environment::get(&self.env, "AWS_REGION").filter(|it| !it.is_empty());
        let profile = setting(config, "profile");
        ConfiguredAws {
            config: config.clone(),
            base: base.aimed_at(region, None).await,
            profile_role: profile.and_then(|name| self.cx.profiles.get(name)).cloned(),
            plan_roles: self.cx.plan_roles.clone(),
        }
    }
}

impl ConfiguredAws {
    /// `older_setting` is where a backend had that service's endpoint before Terraform 1.6.
    pub async fn aimed(&self, aws: &Aws, service: &str, older_setting: &str) -> Aws {
        // A backend has an object, and a provider a list of blocks.
        let endpoints = &self.config["endpoints"];
        let endpoint = setting(endpoints.get(0).unwrap_or(endpoints), service);
        let endpoint = endpoint.or(setting(&self.config, older_setting));
        aws.aimed_at(setting(&self.config, "region"), endpoint)
            .await
    }

    /// `purpose` names the sessions of the roles that it assumes.
    pub async fn identity(&self, purpose: &str) -> Result<Aws> {
        let Self {
            config,
            base,
            profile_role,
            plan_roles,
        } = self;
        let keys = setting(config, "access_key").zip(setting(config, "secret_key"));
        let mut aws = match (keys, profile_role, setting(config, "profile")) {
            (Some((id, secret)), ..) => base.with_keys(id, secret, setting(config, "token")).await,
            (None, Some(role), _) => {
                base.acting_as(role, roles::assume(base, role, purpose).await?)
                    .await
            }
            (None, None, Some(profile)) => base.with_profile(profile).await,
            (None, None, None) => base.clone(),
        };
        let own_session = format!("tfrelay-{purpose}");
        for role in assumed_roles(config) {
            let arn = role["role_arn"].as_str().unwrap_or_default();
            let arn = &plan_roles.in_place_of(arn).unwrap_or(arn.to_owned());
            let session = setting(role, "session_name").unwrap_or(&own_session);
            let sts = self.aimed(&aws, "sts", "sts_endpoint").await;
            let keys = roles::assume_as(&sts, arn, session, setting(role, "external_id")).await?;
            aws = aws.acting_as(arn, keys).await;
        }
        Ok(aws)
    }
}
