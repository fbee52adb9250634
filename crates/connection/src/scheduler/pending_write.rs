//! Registering a write that takes more than one request in the write order.

use std::sync::Arc;

use zk_recipes_types::__private::debug_fields;
use zk_recipes_types::ZPath;

use super::queue::RequestQueue;
use crate::ordering::{WriteClass, WriteOrder, WriteSequence};
use crate::proto::Access;

/// A write is unfinished until its guard is dropped. The requests that are sent with the guard take
/// the write's position in the queue.
#[must_use = "dropping it finishes the write"]
pub struct PendingWriteGuard {
    queue: Arc<RequestQueue>,
    sequence: u64,
    class: WriteClass,
}

impl PendingWriteGuard {
    /// Takes over the write `sequence`, which has begun with its first request.
    pub(crate) fn for_continuation(queue: &Arc<RequestQueue>, sequence: u64) -> Self {
        Self { queue: queue.clone(), sequence, class: WriteClass::Request }
    }

    /// Begins a write at the `reserved` position, or else after all writes so far.
    pub(crate) fn begin(
        queue: &Arc<RequestQueue>,
        class: WriteClass,
        reserved: Option<WriteSequence>,
    ) -> Self {
        let mut locked_queue = queue.lock();
        let sequence =
            reserved.map_or_else(|| locked_queue.allocate_sequence(), |reserved| reserved.0);
        locked_queue.order.begin_write(sequence, class);
        Self { queue: queue.clone(), sequence, class }
    }

    /// The write's position.
    pub fn sequence(&self) -> WriteSequence {
        WriteSequence(self.sequence)
    }

    /// Blocks later writes on paths related to `path`, where this write is creating a node.
    pub(crate) fn register_create(&self, path: &ZPath) {
        let accesses = vec![(path.clone(), Access::Ensure)];
        self.queue.lock().order.blocking_writes.insert(self.sequence, accesses);
    }

    /// Blocks later writes on paths related to `path`, which this write will delete in the background
    /// after the writes that began from `since` on.
    pub(crate) fn register_delete(&self, path: &ZPath, since: WriteSequence) {
        let accesses = vec![(path.clone(), Access::Change)];
        let order = &mut self.queue.lock().order;
        if !order.may_depend_on_later_requests(self.class, since) {
            order.blocking_writes.insert(self.sequence, accesses.clone());
        }
        order.background_deletes.insert(self.sequence, accesses);
    }

    /// Waits for the writes from `since` up to this one that its [`WriteClass`] depends on. With a
    /// `path`, it also waits for every earlier write that blocks that path.
    pub async fn wait_for_dependencies(&self, since: WriteSequence, path: Option<&ZPath>) {
        let accesses = Vec::from_iter(path.map(|path| (path.clone(), Access::Change)));
        let find_blocker = |order: &WriteOrder| {
            let dependency = order.find_dependency(self.class, since.0..self.sequence);
            dependency.or_else(|| {
                order.blocking_writes.find_conflicts(&accesses, 0..self.sequence).next()
            })
        };
        self.queue.wait_for_writes(find_blocker).await;
    }
}

impl Drop for PendingWriteGuard {
    fn drop(&mut self) {
        self.queue.lock().finish_write(self.sequence);
    }
}

debug_fields!(PendingWriteGuard, |this| sequence: this.sequence);
