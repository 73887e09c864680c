//! Calls a deployed tfrelay function.

use std::time::Duration;

use aws_config::{retry::RetryConfig, timeout::TimeoutConfig};
use aws_sdk_lambda::{Client, config::Builder, error::ProvideErrorMetadata, primitives::Blob};
use aws_smithy_http_client::{pool, proxy::ProxyConfig, tls};
use futures_util::FutureExt;
use serde::Deserialize;
use serde_json::Value;

use super::Aws;
use crate::{
    error::{Code, Error, Result},
    log::Log,
    report::answer::Answer,
};

/// What Lambda answers while it wakes a function, which can take two minutes. None of them has started anything.
const DORMANT: &[&str] = &[
    "CodeArtifactUserPendingException",
    "CodeArtifactUserDeletedException",
    "ENINotReadyException",
    "ResourceNotReadyException",
    "ResourceConflictException",
];
const ACTIVATION_TRIES: u32 = 100;
const ACTIVATION_PAUSE: Duration = Duration::from_secs(3);

/// A NAT drops a connection that is silent for 350 seconds, and a function may answer after 900.
fn probing_client() -> Result<pool::Client> {
    let id = pool::PartitionId::from_index(0);
    let partition = pool::Partition::new(
        id,
        pool::DriverSpawner::from_fn(|driver| drop(tokio::spawn(driver))),
    );
    let connections = pool::ConnectionPool::builder()
        .tcp_keepalive(Duration::from_secs(30))
        .partitions([partition])
        .proxy_config(ProxyConfig::from_env())
        .tls_provider(tls::Provider::Rustls(
            tls::rustls_provider::CryptoMode::AwsLc,
        ))
        .build_https();
    pool::Client::from_partition(&connections.map_err(Error::internal)?, id)
        .map_err(Error::internal)
}

/// Runs the function once: a retry would start the work a second time.
///
/// Calls with the same `tenant` may share a sandbox, and no others.
pub async fn invoke(
    aws: &Aws,
    function: &str,
    tenant: Option<&str>,
    request: &Value,
    log: &Log,
) -> Result<Answer> {
    let config = Builder::from(aws.config().await)
        .retry_config(RetryConfig::disabled())
        .http_client(probing_client()?);
    let client = Client::from_conf(
        config
            .timeout_config(
                TimeoutConfig::builder()
                    .disable_operation_attempt_timeout()
                    .build(),
            )
            .build(),
    );
    let mut tenant_id = tenant.map(str::to_owned);
    let mut tries = 0;
    let answer = loop {
        tries += 1;
        let call = client
            .invoke()
            .function_name(function)
            .set_tenant_id(tenant_id.clone());
        match call
            .payload(Blob::new(request.to_string()))
            .send()
            .boxed()
            .await
        {
            Ok(answer) => break answer,
            // A function that isolates its tenants needs one, and any other refuses one.
            Err(error)
                if error.code() == Some("InvalidParameterValueException")
                    && tenant_id.is_none() =>
            {
                tenant_id = Some(uuid::Uuid::new_v4().to_string());
            }
            Err(error)
                if error.code() == Some("InvalidParameterValueException") && tenant.is_some() =>
            {
                let failure = aws.failure("lambda:InvokeFunction", function, &error).await;
                let fix =
                    "Create that function with tenant isolation, as the pipeline module does.";
                return Err(Code::InvalidSettings.error(failure.cause, fix));
            }
            Err(error)
                if error.code().is_some_and(|code| DORMANT.contains(&code))
                    && tries < ACTIVATION_TRIES =>
            {
                if tries == 1 {
                    log.say(format!(
                        "{function} is not active; waiting for Lambda to restore it"
                    ));
                }
                tokio::time::sleep(ACTIVATION_PAUSE).await;
            }
            Err(error) => return Err(aws.failure("lambda:InvokeFunction", function, &error).await),
        }
    };
    let payload: Value = answer
        .payload()
        .and_then(|blob| serde_json::from_slice(blob.as_ref()).ok())
        .unwrap_or_default();
    if answer.function_error().is_none() {
        return serde_json::from_str(&payload.to_string()).map_err(|error| {
            Code::UnsupportedFormat.error(
                format!("{function} did not return a tfrelay result: {error}"),
                "Check the function's name.",
            )
        });
    }
    let message = payload["errorMessage"]
        .as_str()
        .unwrap_or("the function failed and gave no message");
    let ours = Code::deserialize(&payload["errorType"])
        .ok()
        .and_then(|code| Error::from_message(code, message));
    Err(ours.unwrap_or_else(|| {
        Code::Killed.error(
            message,
            "Repeat the command: it reports what was left behind, and never applies a plan twice.",
        )
    }))
}

/// The store that the function is set up with.
pub async fn bucket(aws: &Aws, function: &str) -> Result<String> {
    match Client::new(aws.config().await)
        .get_function_configuration()
        .function_name(function)
        .send()
        .boxed()
        .await
    {
        Ok(answer) => answer
            .environment
            .and_then(|found| found.variables?.remove("TFRELAY_BUCKET"))
            .ok_or_else(|| {
                Code::InvalidSettings.error(
                    format!("{function} has no TFRELAY_BUCKET"),
                    "Check the function's name.",
                )
            }),
        Err(error) => Err(aws
            .failure("lambda:GetFunctionConfiguration", function, &error)
            .await),
    }
}

/// How many functions without a reservation the account runs at once.
pub async fn unreserved_concurrency(aws: &Aws) -> Result<Option<usize>> {
    match Client::new(aws.config().await)
        .get_account_settings()
        .send()
        .boxed()
        .await
    {
        Ok(answer) => Ok(answer
            .account_limit
            .and_then(|it| it.unreserved_concurrent_executions?.try_into().ok())),
        Err(error) => Err(aws.failure("lambda:GetAccountSettings", "*", &error).await),
    }
}
