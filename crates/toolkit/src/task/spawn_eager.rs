//! Polls a future inline, and then also in a task, so that it does not depend on its caller being polled.

use std::sync::Arc;

use futures_util::future::{AbortHandle, Abortable, FusedFuture, FutureExt};
use parking_lot::Mutex;
use zk_recipes_core::__private::HasClientContext;
use zk_recipes_core::{Client, Error, ErrorKind, Result};

/// Runs `work` whether or not the caller keeps polling. Dropping the future drops `work` immediately.
///
/// # Errors
/// Those of `work`, and if the client has no runtime.
pub async fn spawn_eager<T: Send + 'static>(
    client: &Client,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let spawner = client.context().spawner()?;
    let (abort_handle, registration) = AbortHandle::new_pair();
    let output_slot = Arc::new(Mutex::new(None));
    let weak_output_slot = Arc::downgrade(&output_slot);
    let work = Abortable::new(work.boxed(), registration).map(move |output| {
        if let Some(output_slot) = weak_output_slot.upgrade()
            && let Ok(output) = output
        {
            *output_slot.lock() = Some(output);
        }
    });
    // Both the caller and a task poll `work`, and either is sufficient. The first poll fixes its position in the
    // queues that it enters, so Tokio's cooperative budget must not interrupt it.
    let work = tokio::task::unconstrained(work).shared();
    let mut guard = AbortGuard { work: work.clone(), abort_handle };
    if (&mut guard.work).now_or_never().is_none() {
        spawner.spawn(work.clone());
    }
    work.await;
    output_slot.lock().take().unwrap_or_else(|| {
        let cause = "the operation was aborted before it returned a result";
        Err(Error::new(ErrorKind::Other, "write", cause).with_may_have_applied(true))
    })
}

/// Drops the work synchronously. Aborting its task would drop it only when that task's runtime next runs.
struct AbortGuard<F: FusedFuture + Unpin> {
    work: F,
    abort_handle: AbortHandle,
}

impl<F: FusedFuture + Unpin> Drop for AbortGuard<F> {
    fn drop(&mut self) {
        self.abort_handle.abort();
        // Polling an aborted future completes it, which drops the work.
        if !self.work.is_terminated() {
            (&mut self.work).now_or_never();
        }
    }
}
