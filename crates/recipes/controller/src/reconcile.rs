//! The user's reconcile function, and its result.

use std::time::Duration;

use zk_recipes_cache::NodeState;
use zk_recipes_core::ZPath;

/// What a controller does for a path after a successful run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Wait until the path changes.
    Wait,
    /// Requeue the path: run again after this delay, or when the path changes if that is sooner.
    #[doc(alias = "requeue")]
    RunAfter(Duration),
}

/// A cloneable async function of a path and its state. Each run of a controller calls a clone,
/// which allows a closure that borrows to be used within `tokio::spawn`.
///
/// A closure is cloneable if it only borrows, or if all values that it captures by move are
/// cloneable, as an `Arc` is.
// The future `R` is a type parameter. If it were an associated type, the compiler could not prove
// that the callers' futures are `Send`.
pub trait Reconcile<N, R>: Clone {
    #[doc(hidden)]
    fn reconcile(self, path: ZPath, state: NodeState<N>) -> R;
}

impl<N, R, F: FnOnce(ZPath, NodeState<N>) -> R + Clone> Reconcile<N, R> for F {
    fn reconcile(self, path: ZPath, state: NodeState<N>) -> R {
        self(path, state)
    }
}
