//! Determines whether a recipe's view of ZooKeeper is current.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use zk_recipes_connection::{Connection, StallDetector};
use zk_recipes_core::__private::HasClientContext;
use zk_recipes_core::Client;

/// The value of `synced_epoch` for a view that is not synchronized on any connection.
const UNSYNCED: u64 = u64::MAX;

/// Detects that the view which a task maintains is stale. The task cannot report that itself when it has stalled or
/// ended, or when it has not yet been notified of a disconnect. Clones share the state.
#[derive(Clone, Debug)]
pub struct StalenessTracker {
    connection: Connection,
    task: StallDetector,
    /// The connection's disconnect count when the view was last synchronized.
    synced_epoch: Arc<AtomicU64>,
}

impl StalenessTracker {
    /// The polling interval for a wait on staleness. No notification is sent when a task stalls or resumes.
    pub const RECHECK: Duration = Duration::from_millis(200);

    /// Creates a tracker for a view that is not synchronized yet. It does not keep the client open.
    pub fn new(client: &Client) -> Self {
        Self {
            connection: client.connection().without_ownership(),
            task: StallDetector::default(),
            synced_epoch: Arc::new(UNSYNCED.into()),
        }
    }

    /// Wraps the `task` that maintains the view, to detect its stalls. Spawn the returned future.
    pub fn watch<F: Future>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        self.task.watch(task)
    }

    /// The task calls this once the current connection will notify it of each change.
    pub fn mark_synced(&self) {
        let status = self.connection.status();
        let disconnects = status.state.is_connected().then(|| self.connection.epoch());
        self.synced_epoch.store(disconnects.unwrap_or(UNSYNCED), Relaxed);
    }

    /// Returns since when changes cannot reach the view, because its task or the connection's thread has stalled
    /// or ended.
    #[inline]
    pub fn stalled_since(&self) -> Option<Instant> {
        self.task.stalled_since().or_else(|| self.connection.stalled_since())
    }

    /// As [`stalled_since`](Self::stalled_since), or else the time of the last state change if there has been a
    /// disconnect since `mark_synced`. `None` means that the view is current. It takes no lock in that case.
    #[inline]
    pub fn stale_since(&self) -> Option<Instant> {
        let is_unsynced = self.connection.epoch() != self.synced_epoch.load(Relaxed);
        self.stalled_since().or_else(|| is_unsynced.then(|| self.connection.stats().state_since()))
    }
}
