//! Which regions exist.

use aws_sdk_ssm::Client;
use futures_util::FutureExt;

use super::Aws;
use crate::{
    error::{Code, Result},
    text,
};

/// These need no call. AWS is asked about any other, since it opens new ones.
const KNOWN: &str = "af-south-1 ap-east-1 ap-east-2 ap-northeast-1 ap-northeast-2 ap-northeast-3 ap-south-1 ap-south-2 \
    ap-southeast-1 ap-southeast-2 ap-southeast-3 ap-southeast-4 ap-southeast-5 ap-southeast-6 ap-southeast-7 \
    ca-central-1 ca-west-1 cn-north-1 cn-northwest-1 eu-central-1 eu-central-2 eu-north-1 eu-south-1 eu-south-2 \
    eu-west-1 eu-west-2 eu-west-3 eusc-de-east-1 il-central-1 me-central-1 me-south-1 mx-central-1 sa-east-1 \
    us-east-1 us-east-2 us-gov-east-1 us-gov-west-1 us-west-1 us-west-2";

pub async fn check(aws: &Aws, region: &str) -> Result<()> {
    if KNOWN.split(' ').any(|known| known == region) {
        return Ok(());
    }
    let parameter = format!("/aws/service/global-infrastructure/regions/{region}");
    if Client::new(aws.config().await)
        .get_parameter()
        .name(&parameter)
        .send()
        .boxed()
        .await
        .is_ok()
    {
        return Ok(());
    }
    let guess =
        text::nearest(region, KNOWN.split(' ')).map(|nearest| format!("Did you mean {nearest}? "));
    Err(Code::InvalidRequest.error(
        format!("fleet names the region {region}, which is not known"),
        format!(
            "{}If it is a new region, allow ssm:GetParameter on {parameter}.",
            guess.unwrap_or_default()
        ),
    ))
}
