//! One period of leadership.

use zk_recipes_core::Op;
use zk_recipes_toolkit::{CloseSignal, GuardedTransaction, Hold};

/// One uninterrupted period of leadership. Holding or dropping this value has no effect on the
/// election.
#[derive(Clone, Debug)]
pub struct Term {
    pub(crate) hold: Hold,
    /// The signal of `until`, or the one that closes the latch.
    pub(crate) shutdown: CloseSignal,
}

impl Term {
    /// Returns the fencing token, which is higher for each later term of any participant.
    pub fn token(&self) -> i64 {
        self.hold.token()
    }

    /// Returns whether the term is still current. This checks the lease locally, and sends no
    /// request.
    pub fn is_held(&self) -> bool {
        self.hold.is_held()
    }

    /// Waits until the term has ended. It is cancel-safe.
    pub async fn lost(&self) {
        self.hold.lost().await;
    }

    /// Waits until the leader's work should finish: the shutdown signal of `until` has resolved,
    /// the latch is closed, or the term has ended. It is cancel-safe.
    pub async fn revoked(&self) {
        self.shutdown.unless_requested(self.lost()).await;
    }

    /// Runs `work`. Drops it and returns `None` as soon as the term ends.
    pub async fn while_held<F: IntoFuture>(&self, work: F) -> Option<F::Output> {
        self.hold.while_held(work).await
    }

    /// Commits writes that the server applies only while the term's node exists.
    ///
    /// # Errors
    /// [`NotHeld`](zk_recipes_core::ErrorKind::NotHeld) if the term has ended. Otherwise the error
    /// of the failed operation, such as `NoNode` or `BadVersion`, or a connection error.
    pub fn transaction(&self, ops: impl IntoIterator<Item = Op>) -> GuardedTransaction {
        self.hold.transaction(ops)
    }
}
