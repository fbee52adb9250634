//! The guard of an acquired lock.

use zk_recipes_core::{Op, Result};
use zk_recipes_toolkit::{GuardedTransaction, Hold, Place};

use crate::revocation;

/// A lock that has been acquired. Dropping it releases the lock in the background.
///
/// A guard that has lost its lock never holds it again. Its node remains until the guard is dropped
/// or the session ends, which delays the next holder for as long as possible.
///
/// A lock is not re-entrant. Where several tasks work under one lock, share its guard:
///
/// ```no_run
/// # async fn example(lock: zk_recipes_lock::Lock) -> zk_recipes_core::Result<()> {
/// let guard = std::sync::Arc::new(lock.acquire().await?);
/// for part in 0..4 {
///     let guard = guard.clone();
///     tokio::spawn(async move { println!("part {part} under token {}", guard.token()) });
/// }
/// // The lock is released when the last clone is dropped.
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    pub(crate) hold: Hold,
    pub(crate) entry: Place,
}

impl LockGuard {
    /// Returns the fencing token: the `czxid` of the holder's node. It is higher for each later
    /// holder, even if the lock's path is deleted in between. Concurrent readers have different
    /// tokens.
    pub fn token(&self) -> i64 {
        self.hold.token()
    }

    /// Returns whether the lock is still held. This checks the lease locally, and sends no request.
    ///
    /// If someone deletes the lock node, this becomes false about one round trip later.
    pub fn is_held(&self) -> bool {
        self.hold.is_held()
    }

    /// Waits until the lock is no longer held. It is cancel-safe.
    pub async fn lost(&self) {
        self.hold.lost().await;
    }

    /// Runs `work`. Drops it and returns `None` as soon as the lock is lost.
    pub async fn while_held<F: IntoFuture>(&self, work: F) -> Option<F::Output> {
        self.hold.while_held(work).await
    }

    /// Waits until a revocation is requested with [`Lock::revoke`](crate::Lock::revoke) or
    /// Curator's `Revoker`, or until the lock is [lost](Self::lost). This does not release the
    /// lock. It is cancel-safe.
    ///
    /// ```no_run
    /// # async fn compact() {}
    /// # async fn example(lock: zk_recipes_lock::Lock) -> zk_recipes_core::Result<()> {
    /// let guard = lock.acquire().await?;
    /// tokio::select! {
    ///     () = guard.revoked() => eprintln!("stopping early"),
    ///     () = compact() => {}
    /// }
    /// guard.release().await
    /// # }
    /// ```
    #[doc(alias = "makeRevocable")]
    pub async fn revoked(&self) {
        revocation::wait_for_revocation(&self.hold).await;
    }

    /// Commits writes that the server applies only while the lock's node exists.
    ///
    /// ```no_run
    /// # use zk_recipes_core::Op;
    /// # async fn example(guard: zk_recipes_lock::LockGuard) -> zk_recipes_core::Result<()> {
    /// guard.transaction([Op::set("/report", "done")]).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`NotHeld`](zk_recipes_core::ErrorKind::NotHeld) if the lock is lost. Otherwise the error of
    /// the failed operation, such as `NoNode` or `BadVersion`, or a connection error.
    pub fn transaction(&self, ops: impl IntoIterator<Item = Op>) -> GuardedTransaction {
        self.hold.transaction(ops)
    }

    /// Releases the lock, and waits at most five seconds for the server's confirmation.
    ///
    /// The release is ordered after every write that this client began while it held the lock,
    /// whether or not that write was awaited. The same applies when the guard is dropped.
    ///
    /// # Errors
    /// `ConnectionLoss` if no server confirms the release within five seconds. The release then
    /// continues in the background, as it does if this future is dropped.
    pub async fn release(mut self) -> Result<()> {
        self.entry.leave().await
    }
}
