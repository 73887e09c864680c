//! The providers' replies to `ReadResource`, by what they were asked.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use tfrelay_core::plan::PlanReads;

use super::Reader;
use crate::{
    change::is_aws_provider,
    digest,
    error::Result,
    provider::{
        configured::first_error,
        dynamic_value::canonical,
        protobuf::{message, value_of},
    },
};

#[derive(Clone)]
pub struct Replies(pub Arc<Mutex<PlanReads>>);

impl Replies {
    pub(super) fn get(&self, key: &str) -> Option<Bytes> {
        self.0.lock().reply_to(key).map(Bytes::from)
    }

    /// A failure is not kept, so that Terraform hears only of one that its own call has met.
    pub(super) async fn ask(
        &self,
        reader: &Reader,
        key: String,
        request: &[u8],
    ) -> Result<Option<Bytes>> {
        let asked_at = Timestamp::now();
        let reply = reader.process.call("ReadResource", request).await?;
        if let Some(reply) = reply.as_ref().filter(|it| first_error(it, 2).is_none()) {
            self.0.lock().add(key, reply, asked_at);
        }
        Ok(reply)
    }
}

/// Two reads have the same key only if the same provider, with the same settings, is asked about the same stored object.
pub(super) fn key(reader: &Reader, request: &[u8]) -> String {
    let field = |number| value_of(request, number).unwrap_or_default();
    let (kind, state, private) = (field(1), canonical(field(2)), field(3));
    // The AWS provider's `provider_meta` only adds to its user agent, and a state does not hold it.
    let meta = if is_aws_provider(&reader.address) {
        Vec::new()
    } else {
        canonical(field(4))
    };
    let identity = canonical(value_of(field(6), 1).unwrap_or_default());
    let parts = [
        reader.settings.as_bytes(),
        kind,
        &state,
        private,
        &meta,
        &identity,
    ];
    digest::of_bytes(message(&parts.map(|part| (1, part))))
}
