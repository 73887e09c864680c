//! Parameter Store and Secrets Manager.

use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_ssm::types::ParameterStringFilter;
use futures_util::FutureExt;
use serde_json::Value;

use super::Aws;
use crate::{
    error::{Code, Error, Result},
    request::SecretRef,
};

pub struct Secret {
    pub value: String,
    /// It changes with the value, and tells nothing of it.
    pub version: String,
}

/// `field` says where the reference was given.
pub async fn fetch(aws: &Aws, field: &str, reference: &str) -> Result<Secret> {
    let missing = |why: &str| -> Error {
        Code::MissingSecret.error(
            format!("{field} refers to {reference}, which {why}"),
            "Create it in the function's account and region, or correct the reference.",
        )
    };
    match SecretRef::parse(field, reference)? {
        SecretRef::Parameter(parameter) => {
            let call = aws_sdk_ssm::Client::new(aws.config().await)
                .get_parameter()
                .name(parameter)
                .with_decryption(true);
            match call.send().boxed().await {
                Ok(answer) => {
                    let found = answer.parameter.ok_or_else(|| missing("has no value"))?;
                    // A parameter that is made again starts at version 1.
                    let time = found
                        .last_modified_date
                        .map(|time| time.as_nanos())
                        .unwrap_or_default();
                    let version = format!("{} {time}", found.version);
                    Ok(Secret {
                        value: found.value.ok_or_else(|| missing("has no value"))?,
                        version,
                    })
                }
                Err(error)
                    if matches!(
                        error.code(),
                        Some("ParameterNotFound" | "ParameterVersionNotFound")
                    ) =>
                {
                    Err(missing("does not exist"))
                }
                Err(error) => Err(aws.failure("ssm:GetParameter", parameter, &error).await),
            }
        }
        SecretRef::Secret { id, key } => {
            let call = aws_sdk_secretsmanager::Client::new(aws.config().await)
                .get_secret_value()
                .secret_id(id);
            let answer = match call.send().boxed().await {
                Ok(answer) => answer,
                Err(error) if error.code() == Some("ResourceNotFoundException") => {
                    return Err(missing("does not exist"));
                }
                Err(error) => {
                    return Err(aws
                        .failure("secretsmanager:GetSecretValue", id, &error)
                        .await);
                }
            };
            let whole = answer
                .secret_string
                .ok_or_else(|| missing("is binary, not text"))?;
            let version = answer.version_id.unwrap_or_default();
            let Some(key) = key else {
                return Ok(Secret {
                    value: whole,
                    version,
                });
            };
            let document: Value = serde_json::from_str(&whole)
                .map_err(|_| missing("is not JSON and so has no keys"))?;
            let value = document
                .get(key)
                .ok_or_else(|| missing("has no such key"))?;
            Ok(Secret {
                value: value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned),
                version,
            })
        }
    }
}

/// A filter of `DescribeParameters` takes so many names.
pub const MOST_PARAMETER_NAMES: usize = 50;

/// Returns those of the names that a parameter has. No value is read.
pub async fn existing_parameters(aws: &Aws, names: Vec<String>) -> Result<Vec<String>> {
    let filter = ParameterStringFilter::builder()
        .key("Name")
        .option("Equals")
        .set_values(Some(names));
    let call = aws_sdk_ssm::Client::new(aws.config().await)
        .describe_parameters()
        .max_results(50)
        .parameter_filters(filter.build().map_err(Error::internal)?);
    match call.into_paginator().send().try_collect().boxed().await {
        Ok(pages) => {
            let found = pages.into_iter().flat_map(|page| page.parameters).flatten();
            Ok(found.filter_map(|it| it.name).collect())
        }
        Err(error) => Err(aws.failure("ssm:DescribeParameters", "*", &error).await),
    }
}

/// Returns the secret's ARN, and whether it awaits deletion. No value is read.
pub async fn describe(aws: &Aws, name: &str) -> Result<Option<(String, bool)>> {
    let call = aws_sdk_secretsmanager::Client::new(aws.config().await)
        .describe_secret()
        .secret_id(name);
    match call.send().boxed().await {
        Ok(found) => Ok(Some((
            found.arn.unwrap_or_default(),
            found.deleted_date.is_some(),
        ))),
        Err(error) if error.code() == Some("ResourceNotFoundException") => Ok(None),
        Err(error) => Err(aws
            .failure("secretsmanager:DescribeSecret", name, &error)
            .await),
    }
}
