//! Keeps the pipelined puts of one queue handle in the order in which they began.
//!
//! Pipelined puts fail while the queue's znode is missing. That is common with Curator, which creates it as a
//! container that the server deletes once it is empty. The failed puts are then retried exclusively, one at a
//! time, and later puts wait for them.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard};
use zk_recipes_toolkit::__private::{FifoEntry, FifoQueue};

#[derive(Default)]
pub(super) struct PutOrder {
    queues: Mutex<PutQueues>,
    /// Each put holds a read lock during its first attempt.
    first_attempts: RwLock<()>,
    /// How many unfinished puts must run exclusively.
    exclusive_count: AtomicUsize,
}

#[derive(Default)]
struct PutQueues {
    unsent: FifoQueue,
    unfinished: FifoQueue,
}

/// The position of one put among those of its queue handle.
pub(crate) struct PutPosition {
    send: FifoEntry,
    finish: FifoEntry,
}

/// Registers one put as unfinished until it is dropped.
pub(super) struct PutGuard<'a> {
    order: &'a PutOrder,
    finish: FifoEntry,
    first_attempt: Option<RwLockReadGuard<'a, ()>>,
    is_exclusive: bool,
}

impl PutOrder {
    pub(super) fn enqueue(&self) -> PutPosition {
        let mut queues = self.queues.lock();
        PutPosition { send: queues.unsent.enqueue(), finish: queues.unfinished.enqueue() }
    }

    /// Waits until the put at `position` may be sent. No later put is sent until the `FifoEntry` is dropped.
    pub(super) async fn wait_until_sendable(
        &self,
        position: PutPosition,
    ) -> (FifoEntry, PutGuard<'_>) {
        let PutPosition { mut send, mut finish } = position;
        send.wait_until_first().await;
        if self.exclusive_count.load(SeqCst) > 0 {
            finish.wait_until_first().await;
        }
        let first_attempt = Some(self.first_attempts.read().await);
        (send, PutGuard { order: self, finish, first_attempt, is_exclusive: false })
    }
}

impl PutGuard<'_> {
    /// Waits until all earlier puts have finished, and all later puts that were already sent have their replies.
    pub(super) async fn wait_until_exclusive(&mut self) {
        self.order.exclusive_count.fetch_add(1, SeqCst);
        self.is_exclusive = true;
        self.first_attempt = None;
        self.finish.wait_until_first().await;
        drop(self.order.first_attempts.write().await);
    }
}

impl Drop for PutGuard<'_> {
    fn drop(&mut self) {
        self.order.exclusive_count.fetch_sub(usize::from(self.is_exclusive), SeqCst);
    }
}
