//! The argument of the task of `Lock::run`.

use zk_recipes_core::Op;
use zk_recipes_toolkit::{CloseSignal, GuardedTransaction, Hold};

use crate::revocation;

/// The lock context of the task of [`Lock::run`](crate::Lock::run): a non-owning handle of the held
/// lock. Cloning or dropping it does not affect the lock.
#[derive(Clone, Debug)]
#[doc(alias = "LockContext")]
pub struct LockTurn {
    pub(crate) hold: Hold,
    pub(crate) shutdown: CloseSignal,
}

impl LockTurn {
    /// Returns the fencing token, which is higher for each later holder. See
    /// [`LockGuard::token`](crate::LockGuard::token).
    pub fn token(&self) -> i64 {
        self.hold.token()
    }

    /// Returns whether the lock is still held. This checks the lease locally, and sends no request.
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

    /// Waits until the task should finish: the shutdown signal of `until` has resolved, a
    /// [revocation](crate::LockGuard::revoked) is requested, or the lock is lost. It is
    /// cancel-safe.
    pub async fn revoked(&self) {
        self.shutdown.unless_requested(revocation::wait_for_revocation(&self.hold)).await;
    }

    /// Commits writes that the server applies only while the lock's node exists.
    ///
    /// # Errors
    /// [`NotHeld`](zk_recipes_core::ErrorKind::NotHeld) if the lock is lost. Otherwise the error of
    /// the failed operation, such as `NoNode` or `BadVersion`, or a connection error.
    pub fn transaction(&self, ops: impl IntoIterator<Item = Op>) -> GuardedTransaction {
        self.hold.transaction(ops)
    }
}
