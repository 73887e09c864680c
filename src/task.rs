//! Running work off the caller's task, or so that a panic becomes a failure. A panic's message may quote a secret, and is never passed on.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use rayon::{ThreadPoolBuilder, prelude::*};

use crate::error::{Error, Result};

/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

pub async fn catching<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .unwrap_or_else(|_| Err(panicked()))
}

/// Runs disk or CPU work off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| panicked())?
}

/// For work that may block anywhere. Dropping the future drops the work, as soon as that is not blocked.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (runtime, (mut sender, result)) = (
        tokio::runtime::Handle::current(),
        tokio::sync::oneshot::channel(),
    );
    std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || {
            let finished = runtime.block_on(async {
                tokio::select! {
                    result = catching(work()) => Some(result),
                    () = sender.closed() => None,
                }
            });
            finished.map(|result| sender.send(result).is_ok())
        })?;
    result.await.map_err(|_| panicked())?
}

/// The results come in the order of the items.
pub fn on_all_cores<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Result<Vec<R>> {
    let pool = ThreadPoolBuilder::new()
        .stack_size(STACK_BYTES)
        .build()
        .map_err(Error::internal)?;
    Ok(pool.install(|| items.par_iter().map(&work).collect()))
}

fn panicked() -> Error {
    Error::internal("tfrelay panicked; the log says where")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Code;

    #[tokio::test]
    async fn a_panic_becomes_a_failure_without_its_message() {
        let error = on_own_thread::<()>(async || panic!("hunter22"))
            .await
            .unwrap_err();
        assert_eq!(error.code, Code::Internal);
        assert!(!error.to_string().contains("hunter22"));
    }
}
