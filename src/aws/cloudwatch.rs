//! CloudWatch's alarms.

use aws_sdk_cloudwatch::{
    Client,
    types::{AlarmType, StateValue},
};
use futures_util::FutureExt;

use super::Aws;
use crate::error::{Code, Result};

/// Returns those of `alarms` that are firing. Each is a name or an ARN, and must exist.
pub async fn firing(aws: &Aws, alarms: &[String]) -> Result<Vec<String>> {
    let mut firing = Vec::new();
    for alarm in alarms {
        if state_of(aws, alarm).await? == StateValue::Alarm {
            firing.push(alarm.clone());
        }
    }
    Ok(firing)
}

async fn state_of(aws: &Aws, alarm: &str) -> Result<StateValue> {
    let (region, name) = match alarm.splitn(7, ':').collect::<Vec<_>>()[..] {
        ["arn", _, "cloudwatch", region, _, "alarm", name] => (Some(region), name),
        _ => (None, alarm),
    };
    let call = Client::new(aws.aimed_at(region, None).await.config().await)
        .describe_alarms()
        .alarm_names(name)
        .alarm_types(AlarmType::MetricAlarm)
        .alarm_types(AlarmType::CompositeAlarm);
    let answer = match call.send().boxed().await {
        Ok(answer) => answer,
        Err(error) => {
            return Err(aws
                .failure("cloudwatch:DescribeAlarms", alarm, &error)
                .await);
        }
    };
    let on_metrics = answer
        .metric_alarms()
        .iter()
        .map(|it| (it.alarm_arn(), it.state_value()));
    let composite = answer
        .composite_alarms()
        .iter()
        .map(|it| (it.alarm_arn(), it.state_value()));
    // An alarm of the same name in this account is not the one that an ARN of another account means.
    let found = on_metrics
        .chain(composite)
        .find(|(arn, _)| region.is_none() || *arn == Some(alarm));
    found.and_then(|(_, state)| state.cloned()).ok_or_else(|| {
        Code::InvalidRequest.error(
            format!("fleet names the alarm {alarm}, which the account that tfrelay runs in does not have"),
            "Correct the name, or give the ARN of an alarm in another region.",
        )
    })
}
