//! Writes that take several requests: exactly-once transactions and compare-and-set loops.

mod compare_and_set;
mod exactly_once;
mod fifo_queue;
mod pending_write;
mod receipt_pool;

pub use self::compare_and_set::CompareAndSet;
pub use self::exactly_once::{ExactlyOnce, enqueue_commit};
pub use self::fifo_queue::{FifoEntry, FifoQueue};
pub use self::pending_write::PendingWrite;
