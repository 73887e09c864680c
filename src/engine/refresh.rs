//! What a plan's refresh gets from tfrelay: reads that are made ahead, and reads that earlier invocations have kept.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use tfrelay_core::{
    base::warning::Warning,
    plan::{KeptReads, PlanReads, read_pace::TERRAFORMS_PARALLELISM},
};

use super::{Root, state::State};
use crate::{
    error::Result,
    provider::refresh::{Refresh, Replies},
    request::RunOptions,
    store::Store,
};

/// Terraform reads fewer than this in a round or two anyway.
const FEWEST_TO_READ_AHEAD: usize = 20;
/// A unit that has not needed its state so far pulls it once it has read for this long.
const SHORT_REFRESH: Duration = Duration::from_secs(2);

/// Where one unit of one run keeps its reads between invocations.
pub struct UnitReads {
    store: Store,
    key: String,
    was_stored: OnceLock<bool>,
    replies: parking_lot::Mutex<Option<Replies>>,
}

impl UnitReads {
    pub fn new(store: Store, key: String) -> Self {
        Self {
            store,
            key,
            was_stored: OnceLock::new(),
            replies: Default::default(),
        }
    }

    /// Reads that cannot be fetched are made again.
    async fn fetch(&self) -> Option<KeptReads> {
        let found = self.store.read_unless_damaged(&self.key).await;
        let kept = found.ok().and_then(|(kept, _)| kept);
        self.was_stored.get_or_init(|| kept.is_some());
        kept
    }

    /// Stores the reads if this invocation got further than the last, and then returns their number.
    pub async fn keep(&self) -> Result<Option<usize>> {
        let replies = self.replies.lock().take();
        let Some(kept) = replies.and_then(|it| it.0.lock().to_keep(Timestamp::now())) else {
            return Ok(None);
        };
        self.store.write(&self.key, &kept).await?;
        Ok(Some(kept.count()))
    }

    pub async fn delete(&self) -> Result<()> {
        if self.was_stored.get() == Some(&true) {
            self.store.delete(&self.key).await?;
        }
        Ok(())
    }

    pub(super) fn warning(&self) -> Option<Warning> {
        let replies = self.replies.lock().clone()?;
        replies.0.lock().warning(Timestamp::now())
    }
}

impl Root<'_> {
    /// Runs `plan` with the relay's help in its refresh. Unless the state `is_pulled_anyway`, a short plan does without it.
    pub(super) async fn refreshing<'s, T>(
        &self,
        options: &RunOptions,
        pull: impl Future<Output = &'s Result<State>>,
        is_pulled_anyway: bool,
        plan: impl Future<Output = T>,
    ) -> T {
        let reads_ahead = is_pulled_anyway && self.may_read_ahead(options);
        let refreshes = options.refresh != Some(false) && !self.has_extra_arg("refresh=false");
        let is_of_use = refreshes && (reads_ahead || self.cx.reads.is_some());
        let Some(relay) = self.relay.as_ref().filter(|_| is_of_use) else {
            return plan.await;
        };
        let refresh = Arc::new(Refresh::new(self.cx.shutdown.drain.clone()));
        let begin = async {
            if !is_pulled_anyway {
                refresh.first_call().await;
            }
            let kept = match &self.cx.reads {
                Some(reads) => reads.fetch().await,
                None => None,
            };
            if kept.is_none() && !is_pulled_anyway {
                refresh.let_calls_through();
                tokio::time::sleep(SHORT_REFRESH).await;
            }
            match pull.await {
                Ok(state) => self.begin_refresh(&refresh, state, kept, reads_ahead),
                Err(_) => refresh.let_calls_through(),
            }
            std::future::pending().await
        };
        relay.set_refresh(Some(refresh.clone()));
        let planned = tokio::select! {
            planned = plan => planned,
            never = begin => never,
        };
        relay.set_refresh(None);
        planned
    }

    fn begin_refresh(
        &self,
        refresh: &Refresh,
        state: &State,
        kept: Option<KeptReads>,
        reads_ahead: bool,
    ) {
        let reads = PlanReads::new(state.revision.clone(), kept, Timestamp::now());
        let replies = Replies(Arc::new(reads.into()));
        if let Some(reads) = &self.cx.reads {
            *reads.replies.lock() = Some(replies.clone());
        }
        let is_large = state.ids.len() >= FEWEST_TO_READ_AHEAD;
        refresh.begin(
            replies,
            (reads_ahead && is_large).then(|| state.instances()),
        );
    }

    /// A narrowed plan reads only part of the state, and whoever sets a low parallelism wants no more calls than that.
    fn may_read_ahead(&self, options: &RunOptions) -> bool {
        let mut args = self.extra_args.iter().rev();
        let in_args = args.find_map(|arg| arg.strip_prefix("-parallelism=")?.parse().ok());
        let parallelism = options.parallelism.or(in_args);
        parallelism.is_none_or(|most| most > TERRAFORMS_PARALLELISM)
            && options.targets.is_none()
            && self.narrowing_args().is_empty()
    }

    fn has_extra_arg(&self, name: &str) -> bool {
        let mut args = self.extra_args.iter();
        args.any(|arg| arg.trim_start_matches('-') == name)
    }
}
