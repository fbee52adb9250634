//! What differs between deleting items and claiming them.

use zk_recipes_core::{Result, Session};

use crate::format::ItemNode;
use crate::index::QueueIndex;

/// The outcome of an attempt to acquire a batch of items.
pub(crate) enum AcquireOutcome<T> {
    /// The result for a waiter, for each item that is to be delivered.
    Acquired(Vec<Result<T>>),
    /// Another consumer has acquired or modified one of the items first.
    Conflict,
    /// The attempt has failed for a reason other than contention, and should be repeated.
    Retry,
}

/// The outcome of requeueing items.
pub(crate) struct RequeueOutcome<T> {
    /// The items that could not be requeued.
    pub(crate) failed_items: Vec<T>,
    /// Whether the server has refused them. After a transient error it is false, and a retry may succeed.
    pub(crate) is_refused: bool,
}

/// How a consumer acquires items.
pub(crate) trait AcquireStrategy: Send + Sync + 'static {
    /// What a waiter receives for an item.
    type Output: Send + 'static;
    /// Whether acquiring an item deletes it from the queue.
    const DELETES_ITEMS: bool;

    /// Acquires the items of `nodes`, atomically if the server supports that. A node can contain several items,
    /// and at most `max_items` are acquired in total.
    fn acquire_items(
        &mut self,
        session: &Session,
        index: &mut QueueIndex,
        nodes: Vec<ItemNode>,
        max_items: usize,
    ) -> impl Future<Output = Result<AcquireOutcome<Self::Output>>> + Send;

    /// Returns acquired `items` to the queue.
    fn requeue_items(
        &self,
        items: Vec<Self::Output>,
    ) -> impl Future<Output = RequeueOutcome<Self::Output>> + Send;
}
