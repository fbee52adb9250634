//! The argument of a shard's task.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio_util::sync::CancellationToken;
use zk_recipes_core::Op;
use zk_recipes_toolkit::{GuardedTransaction, Hold};

/// One uninterrupted period in which this member owns a shard. Cloning or dropping this value does
/// not affect the ownership.
#[derive(Clone, Debug)]
pub struct Shard {
    pub(crate) index: usize,
    pub(crate) hold: Hold,
    /// Cancelled when the shard is revoked.
    pub(crate) revocation: CancellationToken,
    /// Whether the task has awaited `revoked`. Only such a task gets a grace period by default.
    pub(crate) has_awaited_revoked: Arc<AtomicBool>,
}

impl Shard {
    /// Returns the shard's index, counted from 0.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Returns the fencing token, which is higher for each later owner of this shard.
    pub fn token(&self) -> i64 {
        self.hold.token()
    }

    /// Returns whether this member still owns the shard. This checks the lease locally, and sends
    /// no request.
    pub fn is_held(&self) -> bool {
        self.hold.is_held()
    }

    /// Waits until this member no longer owns the shard. It is cancel-safe.
    pub async fn lost(&self) {
        self.hold.lost().await;
    }

    /// Runs `work`. Drops it and returns `None` as soon as the shard is lost.
    pub async fn while_held<F: IntoFuture>(&self, work: F) -> Option<F::Output> {
        self.hold.while_held(work).await
    }

    /// Waits until the shard is reassigned to another member, the member shuts down, or the shard
    /// is lost. Unless it is lost, the task has the [grace
    /// period](crate::ShardsBuilder::grace_period) to finish. It is cancel-safe.
    pub async fn revoked(&self) {
        self.has_awaited_revoked.store(true, Relaxed);
        self.wait_for_revocation().await;
    }

    pub(crate) async fn wait_for_revocation(&self) {
        tokio::select! {
            biased;
            () = wait_for_cancellation(&self.revocation) => {}
            () = self.lost() => {}
        }
    }

    /// Commits writes that the server applies only while this owner's node exists.
    ///
    /// ```no_run
    /// # use zk_recipes_core::Op;
    /// # async fn example(shard: zk_recipes_shards::Shard) -> zk_recipes_core::Result<()> {
    /// shard.transaction([Op::set(format!("/offsets/{}", shard.index()), "1700")]).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`NotHeld`](zk_recipes_core::ErrorKind::NotHeld) if the shard is lost. Otherwise the error
    /// of the failed operation, such as `NoNode` or `BadVersion`, or a connection error.
    pub fn transaction(&self, ops: impl IntoIterator<Item = Op>) -> GuardedTransaction {
        self.hold.transaction(ops)
    }
}

/// Waits until `token` is cancelled. Unlike `CancellationToken::cancelled`, it consumes Tokio's
/// cooperative budget, so that a task that calls [`Shard::revoked`] in a loop still yields, and can
/// be dropped at the end of its grace period.
pub(crate) async fn wait_for_cancellation(token: &CancellationToken) {
    tokio::task::consume_budget().await;
    token.cancelled().await;
}
