//! The pending reads: their order, their batches, and how much of each node they fetch.

mod group_queue;
mod hot_nodes;
mod pending_read;
mod plan;
mod scheduler;

pub(super) use self::group_queue::SMALL_GROUP_SIZE;
pub(super) use self::hot_nodes::HotNodes;
pub(super) use self::pending_read::{Generation, PendingRead, ReadCause};
pub(super) use self::plan::{LARGE_NODE_BYTES, choose_read_kind};
pub(super) use self::scheduler::ReadScheduler;
