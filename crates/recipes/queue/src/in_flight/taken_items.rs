//! The items that have been deleted from the queue and not yet returned to a caller.
//!
//! `Client::close` waits until there are none, and fails if one is lost.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;
use parking_lot::Mutex;
use tracing::error;
use zk_recipes_core::{Client, Error, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::{await_before_closing, closing};
use zk_recipes_toolkit::timeout;

use super::registry::{Registry, RegistryObserver};

/// How long `Client::close` waits for the items to be requeued. It is shorter than the client's own close timeout,
/// so that the error can name the items.
const CLOSE_DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct InFlightItems {
    /// The node path of each item.
    registry: Registry<ZPath>,
    /// The first loss that has not been returned to a caller.
    unreported_error: Arc<Mutex<Option<Error>>>,
}

/// One in-flight item. Dropping it without [`release`](Self::release) records the item as lost.
pub(crate) struct InFlightGuard {
    items: Arc<InFlightItems>,
    id: u64,
}

impl InFlightItems {
    /// Makes `Client::close` wait for these items. Call it before an item is read: when that reply arrives, either
    /// the hook is registered or the client is known to be closing.
    pub(crate) fn register_close_hook(&self, client: &Client) {
        self.registry.register_close_hook(|observer| {
            let drain = drain_on_close(observer, self.unreported_error.clone(), closing(client));
            await_before_closing(client, drain);
        });
    }

    /// Tracks one item of the node at `path`. Call it before the item is deleted.
    pub(crate) fn track_item(self: &Arc<Self>, path: &ZPath) -> InFlightGuard {
        InFlightGuard { items: self.clone(), id: self.registry.insert(path.clone()) }
    }

    /// Records an `error` after which items may be lost.
    pub(crate) fn record_loss(&self, error: Error) {
        self.unreported_error.lock().get_or_insert(error);
    }

    /// Records that a caller has received `error`, so that `Client::close` does not report the same loss.
    pub(crate) fn mark_reported(&self, error: &Error) {
        if error.may_have_applied() {
            self.unreported_error.lock().take_if(|unreported| unreported.path() == error.path());
        }
    }
}

impl InFlightGuard {
    /// Stops tracking the item, because a caller has it or it is in the queue.
    pub(crate) fn release(self) {
        self.items.registry.remove(self.id);
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        let path = self.items.registry.entries().by_id.get(&self.id).cloned();
        if let Some(path) = path {
            error!(%path, "an item that was taken for a cancelled call is lost");
            let cause = "a cancelled `take` had deleted the item, which was dropped before \
                         a requeue succeeded; the item is lost";
            self.items.record_loss(requeue_error(ErrorKind::Other, &path, cause.to_owned()));
            self.items.registry.remove(self.id);
        }
    }
}

fn requeue_error(kind: ErrorKind, path: &ZPath, cause: String) -> Error {
    Error::new(kind, "requeue the item", cause).with_path(path)
}

/// The future that `Client::close` waits for. It completes early if the queue is dropped without a loss.
async fn drain_on_close(
    observer: RegistryObserver<ZPath>,
    unreported_error: Arc<Mutex<Option<Error>>>,
    client_closing: impl Future<Output = ()>,
) -> Result<()> {
    let RegistryObserver { mut entries, dropped } = observer;
    let dropped_without_loss = async {
        dropped.cancelled().await;
        if unreported_error.lock().is_some() {
            std::future::pending().await
        }
    };
    select(pin!(dropped_without_loss), pin!(client_closing)).await;
    let drained = async { entries.wait_for(|entries| entries.by_id.is_empty()).await.is_ok() };
    timeout(CLOSE_DRAIN_TIMEOUT, drained).await;
    // A loss is recorded before its entry is removed, so reading the entries first cannot miss one.
    let entries = entries.borrow();
    let unreported_error = unreported_error.lock().clone();
    match (unreported_error, entries.by_id.values().next()) {
        (Some(error), _) => Err(error),
        (None, Some(first_path)) => {
            let cause = format!(
                "a cancelled `take` had deleted {} item(s), of which this is the first; no requeue \
                 was confirmed within the {CLOSE_DRAIN_TIMEOUT:?} close timeout, so they may be lost",
                entries.by_id.len()
            );
            Err(requeue_error(ErrorKind::ConnectionLoss, first_path, cause))
        }
        (None, None) => Ok(()),
    }
}
