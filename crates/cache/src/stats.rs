//! Statistics of a cache, for monitoring.

use std::time::{Duration, SystemTime};

use zk_recipes_core::{Error, WatchMode};

/// A cache's size and history, from [`Cache::stats`](crate::Cache::stats).
#[derive(Clone, Debug, Default)]
pub struct CacheStats {
    pub(crate) nodes: usize,
    pub(crate) bytes: usize,
    pub(crate) resyncs: u64,
    pub(crate) pending_reads: usize,
    pub(crate) behind: Duration,
    pub(crate) watch_mode: Option<WatchMode>,
    pub(crate) subscribers: Vec<SubscriberStats>,
    pub(crate) snapshot_file: Option<SnapshotFileStats>,
}

impl CacheStats {
    /// The nodes held. During the first load, those read so far.
    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// The bytes of their paths and data.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How often the cache has become live again after being stale.
    pub fn resyncs(&self) -> u64 {
        self.resyncs
    }

    /// How many nodes the cache still has to read, as far as it knows.
    pub fn pending_reads(&self) -> usize {
        self.pending_reads
    }

    /// How far the cache is known to be behind the server. While it is live, this is about the age
    /// of the oldest change that it is still reading, and usually zero. Otherwise it is how long
    /// the cache has been loading or stale.
    pub fn behind(&self) -> Duration {
        self.behind
    }

    /// The kind of watch on the latest connection, or `None` before the first.
    pub fn watch_mode(&self) -> Option<WatchMode> {
        self.watch_mode
    }

    /// The current listeners and subscriptions, in the order in which they were added.
    pub fn subscribers(&self) -> &[SubscriberStats] {
        &self.subscribers
    }

    /// The saves and errors of the snapshot file, if the cache has one.
    pub fn snapshot_file(&self) -> Option<&SnapshotFileStats> {
        self.snapshot_file.as_ref()
    }
}

/// The saves and errors of a cache's snapshot file.
#[derive(Clone, Debug, Default)]
pub struct SnapshotFileStats {
    pub(crate) read_error: Option<Error>,
    pub(crate) saves: u64,
    pub(crate) last_save: Option<SystemTime>,
    pub(crate) save_error: Option<Error>,
}

impl SnapshotFileStats {
    /// Why the file was ignored at the start. It is `None` also if there was no file.
    pub fn read_error(&self) -> Option<&Error> {
        self.read_error.as_ref()
    }

    /// How often this cache has saved the file.
    pub fn saves(&self) -> u64 {
        self.saves
    }

    /// When this cache last saved the file.
    pub fn last_save(&self) -> Option<SystemTime> {
        self.last_save
    }

    /// Why the latest attempt to save has failed, if it has. The file is then as it was before.
    pub fn save_error(&self) -> Option<&Error> {
        self.save_error.as_ref()
    }
}

/// How well one listener or subscription keeps up.
#[derive(Clone, Debug)]
pub struct SubscriberStats {
    pub(crate) backlog_bytes: usize,
    pub(crate) lags: u64,
    pub(crate) lagging: bool,
}

impl SubscriberStats {
    /// The bytes of waiting events that count towards `max_backlog_bytes`.
    pub fn backlog_bytes(&self) -> usize {
        self.backlog_bytes
    }

    /// How often its queue has overflowed.
    pub fn lags(&self) -> u64 {
        self.lags
    }

    /// Whether its queue has overflowed and it has not yet received `Lagged`.
    pub fn is_lagging(&self) -> bool {
        self.lagging
    }
}
