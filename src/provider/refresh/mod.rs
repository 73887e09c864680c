//! The reads of one plan's refresh. Terraform gets a reply that is there already only if it asks for exactly the same.

mod ahead;
mod gate;
mod replies;

use std::sync::{Arc, OnceLock};

use ahead::ReadAhead;
use bytes::Bytes;
pub use replies::Replies;
use tfrelay_core::terraform::instances::StoredInstance;
use tokio_util::sync::CancellationToken;

use super::process::Process;
use crate::{change::is_aws_provider, error::Result};

/// These read and write files, which the next invocation's disk may lack.
const PROVIDERS_ON_DISK: [&str; 2] = ["archive", "local"];

/// Terraform's calls wait until [`Self::begin`] or [`Self::let_calls_through`].
pub struct Refresh {
    drain: CancellationToken,
    was_called: CancellationToken,
    lets_calls_through: CancellationToken,
    begun: OnceLock<(Replies, Option<ReadAhead>)>,
}

/// A provider that has its settings.
#[derive(Clone)]
pub(super) struct Reader {
    pub address: String,
    /// This is a digest of the provider's build and settings.
    pub settings: String,
    pub process: Arc<Process>,
}

impl Refresh {
    pub fn new(drain: CancellationToken) -> Self {
        Self {
            drain,
            was_called: CancellationToken::new(),
            lets_calls_through: CancellationToken::new(),
            begun: OnceLock::new(),
        }
    }

    /// Waits until Terraform has come to the first instance of its state.
    pub async fn first_call(&self) {
        self.was_called.cancelled().await;
    }

    pub fn let_calls_through(&self) {
        self.lets_calls_through.cancel();
    }

    /// From now on `replies` answers and keeps the reads, and the AWS provider reads its part of `ahead` unasked.
    pub fn begin(&self, replies: Replies, ahead: Option<Vec<StoredInstance>>) {
        let ahead = ahead.map(|all| ReadAhead::new(all, replies.clone(), self.drain.clone()));
        self.begun.get_or_init(|| (replies, ahead));
        self.let_calls_through();
    }

    /// Answers `UpgradeResourceState` or `ReadResource`. It is `None` if the provider has no such method.
    pub(super) async fn answer(
        &self,
        reader: &Reader,
        method: &str,
        request: &[u8],
    ) -> Result<Option<Bytes>> {
        self.was_called.cancel();
        self.lets_calls_through.cancelled().await;
        let is_read = method == "ReadResource";
        let is_on_disk = PROVIDERS_ON_DISK.contains(&super::type_name(&reader.address));
        match self.begun.get() {
            Some((_, Some(ahead))) if is_aws_provider(&reader.address) => {
                if is_read {
                    ahead.read(reader, request).await
                } else {
                    ahead.upgrade(reader, request).await
                }
            }
            Some((replies, _)) if is_read && !is_on_disk => {
                let key = replies::key(reader, request);
                match replies.get(&key) {
                    None => replies.ask(reader, key, request).await,
                    known => Ok(known),
                }
            }
            _ => reader.process.call(method, request).await,
        }
    }
}
