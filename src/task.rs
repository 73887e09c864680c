//! Running work so that a panic becomes a failure. Its message may quote a secret, and is never passed on.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use crate::error::{Error, Result};

pub async fn catching<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(panicked()))
}

/// Runs disk or CPU work off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| panicked())?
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
        let error = catching::<()>(async { panic!("hunter22") }).await.unwrap_err();
        assert_eq!(error.code, Code::Internal);
        assert!(!error.to_string().contains("hunter22"));
    }
}
