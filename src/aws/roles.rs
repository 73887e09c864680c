//! STS.

use aws_sdk_s3::config::Credentials;
use aws_sdk_sts::Client;
use futures_util::FutureExt;

use super::Aws;
use crate::error::{Error, Result};

/// The session lasts the default hour, which is also the most that a chained role may have.
pub async fn assume(aws: &Aws, role_arn: &str, session: &str) -> Result<Credentials> {
    let name: String = format!("tfrelay-{session}").chars().take(64).collect();
    let call = Client::new(aws.config().await).assume_role().role_arn(role_arn).role_session_name(name);
    match call.send().boxed().await {
        Ok(answer) => {
            let keys = answer.credentials.ok_or_else(|| Error::internal("AssumeRole returned no credentials"))?;
            let expiry = keys.expiration.try_into().ok();
            Ok(Credentials::new(
                keys.access_key_id,
                keys.secret_access_key,
                Some(keys.session_token),
                expiry,
                "role_arn",
            ))
        }
        Err(error) => Err(aws.failure("sts:AssumeRole", role_arn, &error).await),
    }
}

pub(super) async fn caller(aws: &Aws) -> String {
    let identity = Client::new(aws.config().await).get_caller_identity().send().boxed().await;
    identity.ok().and_then(|identity| identity.arn).unwrap_or_else(|| "the role that tfrelay runs as".into())
}
