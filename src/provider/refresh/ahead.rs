//! Reading a state's AWS resources before Terraform asks for them.
//!
//! The protocol does not name a provider's alias. So the first instance that Terraform brings to a configured provider
//! shows which instances of the state are that provider's.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;
use tfrelay_core::{plan::read_pace::MOST_IN_SERVICE, terraform::instances::StoredInstance};
use tokio::{
    sync::{OnceCell, Semaphore},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use super::{Reader, Replies, gate::Gate, replies};
use crate::{
    digest,
    error::Result,
    provider::{
        configured::first_error,
        dynamic_value,
        protobuf::{message, number_field, number_of, text_of, value_of},
    },
};

/// An upgrade calls no service, so more at once would only take the cores from Terraform.
const UPGRADES_AT_ONCE: usize = 8;

pub struct ReadAhead {
    replies: Replies,
    drain: CancellationToken,
    /// The address of each instance's provider, by the key of its upgrade.
    providers: HashMap<String, String>,
    /// The instances of each provider that Terraform has not come to yet.
    unstarted: Mutex<HashMap<String, Vec<Instance>>>,
    /// By [`Reader::settings`].
    readers: Mutex<HashMap<String, Arc<PacedReader>>>,
    tasks: Mutex<JoinSet<()>>,
}

struct Instance {
    rank: usize,
    upgrade_key: String,
    stored: StoredInstance,
}

struct PacedReader {
    reader: Reader,
    replies: Replies,
    drain: CancellationToken,
    gate: Gate,
    upgrading: Semaphore,
    upgrades: Mutex<HashMap<String, Arc<OnceCell<Option<Bytes>>>>>,
    reads: Mutex<HashMap<String, Arc<Read>>>,
}

#[derive(Default)]
struct Read {
    /// Whoever comes second waits here for the reply that the first gets.
    under_way: tokio::sync::Mutex<()>,
    is_wanted: Arc<AtomicBool>,
}

impl ReadAhead {
    pub fn new(all: Vec<StoredInstance>, replies: Replies, drain: CancellationToken) -> Self {
        let mut providers = HashMap::new();
        let mut unstarted = HashMap::<_, Vec<_>>::new();
        for (rank, stored) in all.into_iter().enumerate() {
            let json = stored.attributes.get().as_bytes();
            let Some(upgrade_key) = upgrade_key(&stored.kind, stored.schema_version, json) else {
                continue;
            };
            providers.insert(upgrade_key.clone(), stored.provider.clone());
            let of_provider = unstarted.entry(stored.provider.clone()).or_default();
            of_provider.push(Instance {
                rank,
                upgrade_key,
                stored,
            });
        }
        Self {
            replies,
            drain,
            providers,
            unstarted: unstarted.into(),
            readers: Mutex::default(),
            tasks: Mutex::default(),
        }
    }

    /// Answers Terraform's `UpgradeResourceState`, which comes before each read.
    pub async fn upgrade(&self, reader: &Reader, request: &[u8]) -> Result<Option<Bytes>> {
        let json = value_of(request, 3).and_then(|state| value_of(state, 1));
        let (kind, version) = (text_of(request, 1), number_of(request, 2));
        let Some(key) = upgrade_key(&kind, version, json.unwrap_or_default()) else {
            return reader.process.call("UpgradeResourceState", request).await;
        };
        let paced = self.paced(reader);
        if let Some(provider) = self.providers.get(&key) {
            self.start(provider, &paced);
        }
        paced.upgrade(key, request).await
    }

    /// Answers Terraform's `ReadResource`.
    pub async fn read(&self, reader: &Reader, request: &[u8]) -> Result<Option<Bytes>> {
        self.paced(reader).read(request, None).await
    }

    fn paced(&self, reader: &Reader) -> Arc<PacedReader> {
        let new = || PacedReader {
            reader: reader.clone(),
            replies: self.replies.clone(),
            drain: self.drain.clone(),
            gate: Gate::new(&reader.process),
            upgrading: Semaphore::new(UPGRADES_AT_ONCE),
            upgrades: Mutex::default(),
            reads: Mutex::default(),
        };
        let mut readers = self.readers.lock();
        let paced = readers.entry(reader.settings.clone());
        paced.or_insert_with(|| Arc::new(new())).clone()
    }

    /// Each type has a task of its own, so that a slow service holds up no other.
    fn start(&self, provider: &str, paced: &Arc<PacedReader>) {
        let mut by_type = BTreeMap::<_, Vec<_>>::new();
        for instance in self.unstarted.lock().remove(provider).unwrap_or_default() {
            let of_type = by_type.entry(instance.stored.kind.clone()).or_default();
            of_type.push(instance);
        }
        for instances in by_type.into_values() {
            let paced = paced.clone();
            self.tasks.lock().spawn(async move {
                let instances = stream::iter(instances).take_until(paced.drain.cancelled());
                let read = |instance| async {
                    // Terraform makes the call again if it has failed, and reports that.
                    paced.read_unasked(instance).await;
                };
                instances.for_each_concurrent(MOST_IN_SERVICE, read).await;
            });
        }
    }
}

impl PacedReader {
    async fn upgrade(&self, key: String, request: &[u8]) -> Result<Option<Bytes>> {
        let cell = self.upgrades.lock().entry(key).or_default().clone();
        let call = || self.reader.process.call("UpgradeResourceState", request);
        cell.get_or_try_init(call).await.cloned()
    }

    async fn read_unasked(&self, instance: Instance) -> Option<Bytes> {
        let stored = instance.stored;
        let kind = stored.kind.as_bytes();
        let raw_state = message(&[(1, stored.attributes.get().as_bytes())]);
        let mut request = message(&[(1, kind), (3, &raw_state)]);
        request.extend(number_field(2, stored.schema_version));
        let upgrading = self.upgrading.acquire().await;
        let upgraded = self.upgrade(instance.upgrade_key, &request).await.ok()??;
        drop(upgrading);
        if first_error(&upgraded, 2).is_some() {
            return None;
        }

        let mut request = message(&[
            (1, kind),
            (2, value_of(&upgraded, 1)?),
            (3, &stored.private),
        ]);
        if let Some(identity) = &stored.identity {
            let identity = message(&[(1, &dynamic_value::encode(identity))]);
            request.extend(message(&[(6, &identity)]));
        }
        self.read(&request, Some(instance.rank)).await.ok()?
    }

    /// A read with no rank is Terraform's own. Any other gives up if a drain comes before its turn.
    async fn read(&self, request: &[u8], rank: Option<usize>) -> Result<Option<Bytes>> {
        let key = replies::key(&self.reader, request);
        let read = self.reads.lock().entry(key.clone()).or_default().clone();
        read.is_wanted.fetch_or(rank.is_none(), Ordering::Relaxed);
        let _under_way = read.under_way.lock().await;
        if let Some(reply) = self.replies.get(&key) {
            return Ok(Some(reply));
        }
        let (kind, is_wanted) = (text_of(request, 1), read.is_wanted.clone());
        let _turn = tokio::select! {
            biased;
            () = self.drain.cancelled(), if rank.is_some() => return Ok(None),
            turn = self.gate.turn(&kind, rank.unwrap_or_default(), is_wanted) => turn,
        };
        self.replies.ask(&self.reader, key, request).await
    }
}

/// The same state may be indented in any way.
fn upgrade_key(kind: &str, schema_version: u64, json: &[u8]) -> Option<String> {
    let attributes: Value = serde_json::from_slice(json).ok()?;
    Some(digest::of_bytes(format!(
        "{kind} {schema_version} {attributes}"
    )))
}
