//! Leased ownership of a znode: detecting its loss, fencing writes by it, and deleting the node.

mod delete_guard;
mod deletion_watch;
mod guarded_transaction;
mod hold;

pub(crate) use self::delete_guard::PendingDelete;
pub use self::delete_guard::{DeleteGuard, claim_guard};
pub(crate) use self::deletion_watch::list_siblings_after_deletion;
pub use self::guarded_transaction::GuardedTransaction;
pub(crate) use self::hold::WATCH_DELAY;
pub use self::hold::{EndOnDrop, Hold, start_hold};
