//! CloudTrail's event history.

use aws_sdk_cloudtrail::{
    Client,
    primitives::DateTime,
    types::{LookupAttribute, LookupAttributeKey},
};
use futures_util::FutureExt;
use jiff::Timestamp;

use super::Aws;
use crate::error::{Error, Result};

/// Up to 50 events that name a resource, newest first and as JSON, and the token of the next page.
pub async fn events(
    aws: &Aws,
    name: &str,
    since: Option<Timestamp>,
    page: Option<String>,
) -> Result<(Vec<String>, Option<String>)> {
    let attribute = LookupAttribute::builder()
        .attribute_key(LookupAttributeKey::ResourceName)
        .attribute_value(name);
    let call = Client::new(aws.config().await)
        .lookup_events()
        .lookup_attributes(attribute.build().map_err(Error::internal)?)
        .set_start_time(since.map(|since| DateTime::from_secs(since.as_second())))
        .max_results(50)
        .set_next_token(page);
    match call.send().boxed().await {
        Ok(answer) => {
            let events = answer
                .events
                .into_iter()
                .flatten()
                .filter_map(|event| event.cloud_trail_event);
            Ok((events.collect(), answer.next_token))
        }
        Err(error) => Err(aws.failure("cloudtrail:LookupEvents", "*", &error).await),
    }
}
