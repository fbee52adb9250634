//! The guard of acquired semaphore permits.

use zk_recipes_core::{Op, Result};
use zk_recipes_toolkit::GuardedTransaction;

use crate::LockGuard;

/// One or more of a [`Semaphore`](crate::Semaphore)'s permits, which are held and lost together.
/// Dropping this guard releases them in the background.
#[derive(Debug)]
#[must_use = "dropping the guard releases the permits"]
#[doc(alias = "Lease")]
pub struct Permit {
    pub(crate) guard: LockGuard,
    pub(crate) count: usize,
}

impl Permit {
    /// Returns the number of permits that this guard holds.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Returns the fencing token, which is higher for each later contender. Concurrent holders have
    /// different tokens.
    pub fn token(&self) -> i64 {
        self.guard.token()
    }

    /// Returns whether the permits are still held. This checks the lease locally, and sends no
    /// request. If someone deletes a permit node, this becomes false about one round trip later.
    pub fn is_held(&self) -> bool {
        self.guard.is_held()
    }

    /// Waits until the permits are no longer held. It is cancel-safe.
    pub async fn lost(&self) {
        self.guard.lost().await;
    }

    /// Runs `work`. Drops it and returns `None` as soon as the permits are lost.
    pub async fn while_held<F: IntoFuture>(&self, work: F) -> Option<F::Output> {
        self.guard.while_held(work).await
    }

    /// Commits writes that the server applies only while the permit's node exists.
    ///
    /// # Errors
    /// [`NotHeld`](zk_recipes_core::ErrorKind::NotHeld) if the permits are lost. Otherwise the
    /// error of the failed operation, such as `NoNode` or `BadVersion`, or a connection error.
    pub fn transaction(&self, ops: impl IntoIterator<Item = Op>) -> GuardedTransaction {
        self.guard.transaction(ops)
    }

    /// Releases the permits, with the timeout and the write ordering of [`LockGuard::release`].
    ///
    /// # Errors
    /// `ConnectionLoss` if no server confirms the release within five seconds. The release then
    /// continues in the background.
    pub async fn release(self) -> Result<()> {
        self.guard.release().await
    }
}
