//! The table that an S3 backend locks in.

use aws_sdk_dynamodb::{Client, types::AttributeValue};
use futures_util::FutureExt;

use super::Aws;
use crate::error::Result;

/// The `Info` of a lock, or `None` if nobody holds it.
pub async fn lock_info(aws: &Aws, table: &str, lock_id: &str) -> Result<Option<String>> {
    let call = Client::new(aws.config().await)
        .get_item()
        .table_name(table)
        .consistent_read(true);
    match call
        .key("LockID", AttributeValue::S(lock_id.to_owned()))
        .send()
        .boxed()
        .await
    {
        Ok(answer) => Ok(answer.item.map(|item| {
            item.get("Info")
                .and_then(|info| info.as_s().ok())
                .cloned()
                .unwrap_or_default()
        })),
        Err(error) => Err(aws.failure("dynamodb:GetItem", table, &error).await),
    }
}
