//! Statistics of a member's tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// The statistics of a member's tasks, from [`ShardsBuilder::stats`](crate::ShardsBuilder::stats).
/// They stay up to date while the member runs.
#[derive(Clone, Debug, Default)]
pub struct ShardStats {
    counters: Arc<Counters>,
}

#[derive(Debug, Default)]
struct Counters {
    held: AtomicUsize,
    restarts: AtomicU64,
}

impl ShardStats {
    /// Returns the number of shards that the member currently holds.
    pub fn held(&self) -> usize {
        self.counters.held.load(Relaxed)
    }

    /// Returns how often a task has returned or panicked while its shard was still assigned.
    pub fn restarts(&self) -> u64 {
        self.counters.restarts.load(Relaxed)
    }

    pub(crate) fn record_restart(&self) {
        self.counters.restarts.fetch_add(1, Relaxed);
    }

    /// Counts one shard as held until the returned guard is dropped.
    pub(crate) fn track_held_shard(&self) -> HeldShardGuard {
        self.counters.held.fetch_add(1, Relaxed);
        HeldShardGuard { stats: self.clone() }
    }
}

pub(crate) struct HeldShardGuard {
    stats: ShardStats,
}

impl Drop for HeldShardGuard {
    fn drop(&mut self) {
        self.stats.counters.held.fetch_sub(1, Relaxed);
    }
}
