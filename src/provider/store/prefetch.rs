//! Fetching what the last job of its kind used, before the source says what this one needs.
use tfrelay_core::format;

use super::ProviderStore;
use crate::{digest, files, provider::lock_file::LockFile, request::EngineKind, store::Body};
use tokio_util::task::AbortOnDropHandle;

impl ProviderStore {
    /// `purpose` tells one kind of job from another.
    pub fn prefetch(&self, purpose: &str) -> AbortOnDropHandle<()> {
        let (this, name) = (self.clone(), Self::prefetch_list_name(purpose));
        AbortOnDropHandle::new(tokio::spawn(async move {
            if this.disk.path(&name).exists() {
                return;
            }
            let Ok(Some(LockFile { pins })) = this.store.read(&this.key(&name)).await else { return };
            for (address, pin) in pins {
                let _guard = this.install_lock.lock().await;
                // Only a guess: if it matters, the job asks again and reports the failure.
                let _ = this.look_for(&address, &pin, EngineKind::default()).await;
            }
        }))
    }

    fn prefetch_list_name(purpose: &str) -> String {
        format!("hints/{}.json", digest::short(purpose))
    }

    pub(super) async fn record_for_prefetch(&self, purpose: &str) {
        let (name, used) = (Self::prefetch_list_name(purpose), self.install_lock.lock().await.clone());
        if let Ok(hint) = format::encode(&used)
            && fs_err::read(self.disk.path(&name)).ok().as_ref() != Some(&hint)
            && (used.pins.is_empty() || self.store.put(&self.key(&name), Body::Bytes(&hint)).await.is_ok())
        {
            let _ = files::write_atomic(&self.disk.path(&name), &hint);
        }
    }
}
