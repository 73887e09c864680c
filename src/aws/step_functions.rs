//! Step Functions, for runs that one invocation cannot hold.

use aws_sdk_sfn::{Client, types};
use futures_util::FutureExt;
use serde_json::Value;
use tfrelay_core::unit::fan_out::ExecutionStatus;

use super::Aws;
use crate::error::Result;

/// The name is new, so an execution that has it is this call's own first attempt.
pub async fn start(aws: &Aws, machine: &str, name: &str, input: &Value) -> Result<()> {
    let call = Client::new(aws.config().await)
        .start_execution()
        .state_machine_arn(machine)
        .name(name);
    match call.input(input.to_string()).send().boxed().await {
        Err(error)
            if !error
                .as_service_error()
                .is_some_and(|it| it.is_execution_already_exists()) =>
        {
            Err(aws.failure("states:StartExecution", machine, &error).await)
        }
        _ => Ok(()),
    }
}

pub async fn status(aws: &Aws, machine: &str, name: &str) -> Result<ExecutionStatus> {
    let arn = format!(
        "{}:{name}",
        machine.replacen(":stateMachine:", ":execution:", 1)
    );
    match Client::new(aws.config().await)
        .describe_execution()
        .execution_arn(&arn)
        .send()
        .boxed()
        .await
    {
        Ok(answer) => Ok(match answer.status {
            types::ExecutionStatus::Running => ExecutionStatus::Running,
            types::ExecutionStatus::Succeeded => ExecutionStatus::Succeeded,
            other => ExecutionStatus::EndedEarly(other.to_string()),
        }),
        Err(error)
            if error
                .as_service_error()
                .is_some_and(|it| it.is_execution_does_not_exist()) =>
        {
            Ok(ExecutionStatus::Missing)
        }
        Err(error) => Err(aws.failure("states:DescribeExecution", &arn, &error).await),
    }
}
