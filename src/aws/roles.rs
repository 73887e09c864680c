//! STS.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use aws_sdk_s3::{
    config::{Credentials, ProvideCredentials},
    error::ProvideErrorMetadata,
};
use aws_sdk_sts::{
    Client,
    config::{
        ConfigBag, Intercept, RuntimeComponents,
        interceptors::AfterDeserializationInterceptorContextRef, retry::RetryConfig,
    },
    error::BoxError,
};
use bytes::Bytes;
use futures_util::FutureExt;

use super::Aws;
use crate::error::{Code, Error, Result};

/// The session lasts the default hour, which is also the most that a chained role may have.
pub async fn assume(aws: &Aws, role_arn: &str, session: &str) -> Result<Credentials> {
    assume_as(aws, role_arn, &format!("tfrelay-{session}"), None).await
}

pub async fn assume_as(
    aws: &Aws,
    role_arn: &str,
    session_name: &str,
    external_id: Option<&str>,
) -> Result<Credentials> {
    let name: String = session_name.chars().take(64).collect();
    let call = Client::new(aws.config().await)
        .assume_role()
        .role_arn(role_arn)
        .role_session_name(name);
    match call
        .set_external_id(external_id.map(str::to_owned))
        .send()
        .boxed()
        .await
    {
        Ok(answer) => {
            let keys = answer
                .credentials
                .ok_or_else(|| Error::internal("AssumeRole returned no credentials"))?;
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

/// It keeps a reply's status and body, whatever the SDK makes of them.
#[derive(Debug, Clone, Default)]
struct RawReply(Arc<OnceLock<(u16, Bytes)>>);

impl Intercept for RawReply {
    fn name(&self) -> &'static str {
        "RawReply"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> std::result::Result<(), BoxError> {
        let response = context.response();
        let body = Bytes::copy_from_slice(response.body().bytes().unwrap_or_default());
        self.0.get_or_init(|| (response.status().as_u16(), body));
        Ok(())
    }
}

/// Signs and sends another program's request of any action, once. The SDK knows the endpoint and the proxy.
pub async fn send_form(aws: &Aws, form: String) -> Result<(u16, Bytes)> {
    let reply = RawReply::default();
    let once = aws_sdk_sts::Config::builder().retry_config(RetryConfig::disabled());
    let call = Client::new(aws.config().await).get_caller_identity();
    let call = call.customize().config_override(once);
    let call = call.mutate_request(move |request| {
        let length = form.len().to_string();
        request.headers_mut().insert("content-length", length);
        *request.body_mut() = form.clone().into();
    });
    let outcome = call.interceptor(reply.clone()).send().boxed().await;
    match (reply.0.get(), outcome) {
        (Some(reply), _) => Ok(reply.clone()),
        (None, Err(error)) => Err(aws.failure("a call", "STS", &error).await),
        (None, Ok(_)) => Err(Error::internal("STS has answered without a reply")),
    }
}

/// The ARN of the role or the user that `aws` is.
pub async fn principal(aws: &Aws) -> Result<String> {
    let arn = session(aws).await?;
    let role = arn
        .rsplit_once('/')
        .filter(|_| arn.contains(":assumed-role/"));
    Ok(role.map_or(arn.as_str(), |(role, _)| role).to_owned())
}

/// The same, with a role's session name. AWS is asked once for each identity.
pub async fn session(aws: &Aws) -> Result<String> {
    // A VPC may have no way to STS, and no plan should wait long for that.
    const PATIENCE: Duration = Duration::from_secs(5);
    let failed = |why: String| {
        Code::AwsError.error(
            format!("sts:GetCallerIdentity failed: {why}"),
            "Check the credentials and the network path to STS.",
        )
    };
    let ask = async || {
        let arn = Client::new(aws.config().await)
            .get_caller_identity()
            .send()
            .boxed()
            .await;
        let arn = arn.map_err(|error| match error.code() {
            Some("InvalidClientTokenId") => Error {
                code: Code::InvalidSettings,
                ..failed(super::causes(&error))
            },
            _ => failed(super::causes(&error)),
        });
        Ok(arn?.arn.unwrap_or_default())
    };
    let answer = tokio::time::timeout(PATIENCE, aws.session_arn.get_or_try_init(ask)).await;
    answer
        .map_err(|_| failed("there was no answer".into()))?
        .cloned()
}

/// `None` if there are no credentials, or only those of another service with S3's API.
pub async fn principal_if_any(aws: &Aws) -> Result<Option<String>> {
    let Some(provider) = aws.config().await.credentials_provider() else {
        return Ok(None);
    };
    match principal(aws).await {
        Ok(arn) => Ok(Some(arn)),
        Err(error) if error.code == Code::InvalidSettings => Ok(None),
        Err(_) if provider.provide_credentials().await.is_err() => Ok(None),
        Err(error) => Err(error),
    }
}
