//! The receipts (idempotency tokens) of one client, which all its `ExactlyOnce` handles share.
//!
//! A server cannot close a session that has tens of thousands of ephemeral nodes. With the pool, their number
//! depends on the concurrent commits and not on the number of handles.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use zk_recipes_core::{SessionId, ZPath};

use crate::ownership::DeleteGuard;

/// How many receipts are kept for later commits.
const MAX_IDLE_RECEIPTS: usize = 32;
/// The limit on concurrent commits, if their receipts' paths are short.
const MAX_CONCURRENT_COMMITS: usize = 256;
/// A commit takes one more permit for each this many bytes of its receipt's path.
const PATH_BYTES_PER_PERMIT: usize = 1024;

/// Dropping a receipt deletes its node. That happens whenever its version is unknown, as after a cancelled commit.
#[derive(Debug)]
pub(super) struct Receipt {
    pub(super) session: SessionId,
    /// The namespace to which `path` is relative.
    pub(super) namespace: ZPath,
    pub(super) path: ZPath,
    pub(super) version: i32,
    pub(super) _delete_guard: DeleteGuard,
}

#[derive(Debug)]
struct IdleReceipt {
    /// The handle that has used it last.
    handle_id: u64,
    receipt: Receipt,
}

#[derive(Debug)]
pub(super) struct ReceiptPool {
    /// The least recently used comes first.
    idle: Mutex<VecDeque<IdleReceipt>>,
    commit_permits: Semaphore,
}

impl Default for ReceiptPool {
    fn default() -> Self {
        Self { idle: Mutex::default(), commit_permits: Semaphore::new(MAX_CONCURRENT_COMMITS) }
    }
}

impl ReceiptPool {
    /// Waits until a commit may run whose receipt's path has `path_length` bytes. Drop the permit when it ends.
    pub(super) async fn acquire_permit(&self, path_length: usize) -> impl Sized {
        let permit_count = (1 + path_length / PATH_BYTES_PER_PERMIT).min(MAX_CONCURRENT_COMMITS);
        self.commit_permits.acquire_many(permit_count as u32).await
    }

    /// Takes an idle receipt of `handle_id` or, if the pool is more than half full, of another handle.
    pub(super) fn take_receipt(
        &self,
        handle_id: u64,
        session: SessionId,
        namespace: &ZPath,
    ) -> Option<Receipt> {
        let mut idle = self.idle.lock();
        let is_usable = |entry: &IdleReceipt| {
            entry.receipt.session == session && entry.receipt.namespace == *namespace
        };
        let index =
            match idle.iter().rposition(|entry| entry.handle_id == handle_id && is_usable(entry)) {
                Some(index) => index,
                None if idle.len() > MAX_IDLE_RECEIPTS / 2 => idle.iter().position(is_usable)?,
                None => return None,
            };
        idle.remove(index).map(|entry| entry.receipt)
    }

    /// Makes `receipt` idle, and evicts the least recently used receipt if the pool is full.
    pub(super) fn release_receipt(&self, handle_id: u64, receipt: Receipt) {
        let mut idle = self.idle.lock();
        idle.push_back(IdleReceipt { handle_id, receipt });
        let evicted = (idle.len() > MAX_IDLE_RECEIPTS).then(|| idle.pop_front());
        // Dropping a receipt starts its delete, so unlock first to not block other commits.
        drop(idle);
        drop(evicted);
    }

    /// Deletes the idle receipts that `handle_id` has used last.
    pub(super) fn delete_receipts_of(&self, handle_id: u64) {
        self.idle.lock().retain(|entry| entry.handle_id != handle_id);
    }
}
