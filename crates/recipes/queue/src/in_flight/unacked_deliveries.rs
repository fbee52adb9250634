//! The unacknowledged deliveries of a queue handle. `Client::close` refunds their attempts.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;
use zk_recipes_core::{Client, Result, Session};
use zk_recipes_toolkit::__private::{await_before_closing, closing, spawner, watch_channel};
use zk_recipes_toolkit::timeout;

use super::registry::{Entries, Registry, RegistryObserver};

/// How long `Client::close` waits for the refunds.
const REFUND_TIMEOUT: Duration = Duration::from_secs(2);

/// The metadata node whose creation refunds the attempt of one delivery.
#[derive(Clone)]
pub(crate) struct AttemptCredit {
    pub(crate) session: Session,
    pub(crate) metadata_path: String,
}

#[derive(Default)]
pub(crate) struct UnackedDeliveries {
    /// `None` is a claim transaction in progress.
    registry: Registry<Option<AttemptCredit>>,
}

/// Tracks a delivery, or a claim transaction in progress, until it is dropped.
pub(crate) struct DeliveryGuard {
    deliveries: Arc<UnackedDeliveries>,
    id: u64,
}

impl UnackedDeliveries {
    /// Makes `Client::close` refund the attempts. Call it before an item is read: when that reply arrives, either
    /// the hook is registered or the client is known to be closing.
    pub(crate) fn register_close_hook(&self, client: &Client) -> Result<()> {
        let spawner = spawner(client)?;
        self.registry.register_close_hook(|RegistryObserver { entries, dropped }| {
            let task_ended = CancellationToken::new();
            let task_guard = task_ended.clone().drop_guard();
            let task_entries = entries.clone();
            let client_closing = closing(client);
            spawner.spawn(async move {
                tokio::select! {
                    biased;
                    () = dropped.cancelled() => {}
                    () = client_closing => refund_attempts(task_entries).await,
                }
                drop(task_guard);
            });

            let client_closing = closing(client);
            await_before_closing(client, async move {
                task_ended.run_until_cancelled(client_closing).await;
                if !entries.borrow().by_id.is_empty() {
                    timeout(REFUND_TIMEOUT, task_ended.cancelled()).await;
                }
                Ok(())
            });
        });
        Ok(())
    }

    /// Tracks a claim transaction, so that the refund waits for its deliveries.
    pub(crate) fn track_claim_transaction(self: &Arc<Self>) -> DeliveryGuard {
        self.insert_entry(None)
    }

    pub(crate) fn track_delivery(self: &Arc<Self>, credit: AttemptCredit) -> DeliveryGuard {
        self.insert_entry(Some(credit))
    }

    fn insert_entry(self: &Arc<Self>, credit: Option<AttemptCredit>) -> DeliveryGuard {
        DeliveryGuard { deliveries: self.clone(), id: self.registry.insert(credit) }
    }

    /// Returns true if there is no delivery and no claim transaction in progress.
    pub(crate) fn is_empty(&self) -> bool {
        self.registry.entries().by_id.is_empty()
    }

    pub(crate) fn count_deliveries(&self) -> usize {
        self.registry.entries().by_id.values().flatten().count()
    }
}

impl Drop for DeliveryGuard {
    fn drop(&mut self) {
        self.deliveries.registry.remove(self.id);
    }
}

async fn refund_attempts(mut entries: watch_channel::Receiver<Entries<Option<AttemptCredit>>>) {
    // Wait until no claim transaction is in progress.
    drop(entries.wait_for(|entries| entries.by_id.values().all(Option::is_some)).await);
    let credits = Vec::from_iter(entries.borrow().by_id.values().flatten().cloned());
    let creates = credits
        .iter()
        .map(|credit| credit.session.create(&credit.metadata_path, "").idempotent().into_future());
    join_all(Vec::from_iter(creates)).await;
}
