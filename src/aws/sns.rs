//! SNS.

use aws_sdk_sns::{Client, types::MessageAttributeValue};
use futures_util::FutureExt;

use super::Aws;
use crate::{
    error::{Error, Result},
    outcome::one_line,
    redact::Redacted,
    report::chat::Message,
    text::shorten,
};

/// Publishes within SNS's limits: a subject under 100 characters, and 256 KiB in all.
pub async fn publish(
    aws: &Aws,
    topic: &str,
    subject: &Redacted<String>,
    body: &Redacted<String>,
    attributes: &[(&str, String)],
) -> Result<()> {
    let mut call = Client::new(aws.config().await)
        .publish()
        .topic_arn(topic)
        .subject(shorten(&one_line(subject), 99))
        .message(shorten(body, 200_000));
    for (name, value) in attributes {
        let value = MessageAttributeValue::builder()
            .data_type("String")
            .string_value(value)
            .build();
        call = call.message_attributes(*name, value.map_err(Error::internal)?);
    }
    match call.send().boxed().await {
        Ok(_) => Ok(()),
        Err(error) => Err(aws.failure("sns:Publish", topic, &error).await),
    }
}

pub async fn publish_chat(aws: &Aws, topic: &str, message: &Message) -> Result<()> {
    match Client::new(aws.config().await)
        .publish()
        .topic_arn(topic)
        .message(message.to_json())
        .send()
        .boxed()
        .await
    {
        Ok(_) => Ok(()),
        Err(error) => Err(aws.failure("sns:Publish", topic, &error).await),
    }
}

/// How many subscriptions are confirmed.
pub async fn subscribers(aws: &Aws, topic: &str) -> Result<usize> {
    match Client::new(aws.config().await)
        .get_topic_attributes()
        .topic_arn(topic)
        .send()
        .boxed()
        .await
    {
        Ok(answer) => Ok(answer
            .attributes
            .and_then(|found| found.get("SubscriptionsConfirmed")?.parse().ok())
            .unwrap_or(0)),
        Err(error) => Err(aws.failure("sns:GetTopicAttributes", topic, &error).await),
    }
}
