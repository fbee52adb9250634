//! Stores each update as the current snapshot, and then queues its events for each subscriber.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use arc_swap::ArcSwap;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use zk_recipes_connection::time;
use zk_recipes_core::{Error, WatchMode, ZPath};
use zk_recipes_toolkit::__private::StalenessTracker;

use super::subscriber_queue::{EventBatch, SubscriberQueue, WeightedBatch};
use crate::engine::Update;
use crate::filter::PathFilter;
use crate::snapshot::{Consistent, View};
use crate::store::CacheState;
use crate::{CacheStats, Snapshot, StartMode};

pub(crate) struct Publisher {
    /// Written only while `shared` is locked, and read without the lock.
    view: ArcSwap<View>,
    shared: Mutex<Shared>,
    /// Notified after each new view, and when a `sync` has succeeded or failed.
    changed: Notify,
    max_backlog_bytes: usize,
    /// Detects a starved driver or a disconnect, during which the published `Live` status is out of
    /// date.
    staleness: Option<StalenessTracker>,
    started: Instant,
}

/// The server's error for a read barrier.
pub(crate) struct BarrierError {
    /// The highest sync ticket that the barrier was sent for.
    pub(crate) ticket: u64,
    pub(crate) error: Error,
}

#[derive(Clone)]
pub(crate) struct AcceptedSnapshot {
    pub(crate) snapshot: Snapshot,
    pub(crate) accepted_at: Instant,
}

/// The state that the driver, the handles and the subscribers share under one lock.
#[derive(Default)]
pub(crate) struct Shared {
    queues: BTreeMap<u64, SubscriberQueue>,
    /// The id of the most recent subscriber.
    last_subscriber_id: u64,
    pub(crate) stats: CacheStats,
    /// The highest sync ticket that has succeeded.
    pub(crate) synced_ticket: u64,
    /// The highest sync ticket that has failed because the client was disconnected or read-only.
    pub(crate) failed_ticket: u64,
    /// The latest read barrier that the server has rejected.
    pub(crate) barrier_error: Option<BarrierError>,
    /// When the notification of the oldest change that is still being read arrived.
    pub(crate) behind_since: Option<Instant>,
    /// The latest snapshot that a recipe has accepted for the snapshot file.
    pub(crate) accepted: Option<AcceptedSnapshot>,
    /// The error with which the cache has closed.
    pub(crate) close_error: Option<Error>,
}

impl Publisher {
    pub(crate) fn new(filter: Arc<PathFilter>, max_backlog_bytes: usize) -> Self {
        let view = View {
            filter,
            state: CacheState::default(),
            stale_since: None,
            read_at: None,
            closed: false,
            revision: 0,
            consistent: Consistent::None,
            exclusion_recorder: None,
        };
        Self {
            view: ArcSwap::from_pointee(view),
            shared: Mutex::default(),
            changed: Notify::new(),
            max_backlog_bytes,
            staleness: None,
            started: time::now(),
        }
    }

    pub(crate) fn with_staleness_tracker(self, staleness: StalenessTracker) -> Self {
        Self { staleness: Some(staleness), ..self }
    }

    /// Records that the driver's watch is established.
    pub(crate) fn record_watch_established(&self, mode: WatchMode) {
        if let Some(staleness) = &self.staleness {
            staleness.mark_synced();
        }
        self.lock().stats.watch_mode = Some(mode);
    }

    /// Creates a publisher whose snapshot is always empty and loading.
    pub(crate) fn empty() -> Self {
        Self::new(Arc::new(PathFilter::subtree(ZPath::root())), 0)
    }

    /// Creates a publisher that always returns `snapshot`.
    pub(crate) fn from_snapshot(snapshot: &Snapshot) -> Self {
        Self { view: Arc::clone(&snapshot.0).into(), ..Self::empty() }
    }

    /// No user code runs under this lock.
    pub(crate) fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock()
    }

    /// The snapshot that the driver last published.
    #[inline]
    pub(crate) fn published(&self) -> Snapshot {
        Snapshot(self.view.load())
    }

    /// As `published`, but `Stale` instead of `Live` if the driver or the connection's thread is
    /// starved.
    #[inline]
    pub(crate) fn published_with_stall_check(&self) -> Snapshot {
        self.published()
            .or_stale_since(self.staleness.as_ref().and_then(StalenessTracker::stalled_since))
    }

    /// As `published_with_stall_check`, and also `Stale` as soon as the connection is down.
    #[inline]
    pub(crate) fn snapshot(&self) -> Snapshot {
        // `ArcSwap::load` is a full memory fence. Read `stale_since` first, so that the CPU can
        // overlap its loads with the caller's preceding work.
        let stale_since = self.staleness.as_ref().and_then(StalenessTracker::stale_since);
        self.published().or_stale_since(stale_since)
    }

    pub(crate) fn consistent_snapshot(&self) -> Option<Snapshot> {
        self.snapshot().consistent()
    }

    pub(crate) fn stats(&self) -> CacheStats {
        let shared = self.lock();
        let now = time::now();
        let subscribers = shared.queues.values().map(SubscriberQueue::stats).collect();
        let snapshot = self.snapshot();
        let behind_since =
            [shared.behind_since, snapshot.stale_since()].into_iter().flatten().min();
        let behind =
            behind_since.unwrap_or(if snapshot.is_initialized() { now } else { self.started });
        CacheStats {
            subscribers,
            behind: now.saturating_duration_since(behind),
            ..shared.stats.clone()
        }
    }

    pub(crate) fn publish(&self, update: Update, now: Instant) {
        let Update { state, events, weight, is_consistent } = update;
        let old = self.view.load_full();
        let node_events = (weight > 0).then(|| match events {
            Some(events) => EventBatch::Events(events),
            None => {
                EventBatch::Diff(old.state.contents.tree.clone(), Box::new(state.contents.clone()))
            }
        });
        let node_events = node_events.map(|batch| WeightedBatch { batch, weight });
        let batches: Vec<_> = node_events
            .into_iter()
            .chain(EventBatch::status_events(old.state.status_events_to(&state)))
            .collect();
        let consistent = match &old.consistent {
            _ if is_consistent => Consistent::Current,
            Consistent::Current => {
                let stale_since = old.stale_since.or(Some(now));
                Consistent::Earlier(Arc::new(View { stale_since, ..View::clone(&old) }))
            }
            other => other.clone(),
        };
        let stale_since = state.is_stale().then(|| old.stale_since.unwrap_or(now));
        let resynced = old.state.initialized && old.state.is_stale() && !state.is_stale();
        let initialized = state.initialized;
        let read_at = if initialized && !state.is_stale() { Some(now) } else { old.read_at };
        let filter = old.filter.clone();
        let revision = old.revision + 1;
        let view = View {
            filter,
            state,
            stale_since,
            read_at,
            closed: false,
            revision,
            consistent,
            exclusion_recorder: None,
        };

        let mut shared = self.lock();
        shared.stats.resyncs += u64::from(resynced);
        self.view.store(Arc::new(view));
        for queue in shared.queues.values_mut() {
            if queue.skips_first_load {
                queue.skips_first_load = !initialized;
            } else if !batches.is_empty() {
                queue.push_or_overflow(&batches, &old.state, self.max_backlog_bytes);
            }
        }
        self.unlock_and_wake(shared);
    }

    pub(crate) fn close(&self, cause: Error, now: Instant) {
        let close = |view: &View| {
            let stale_since = view.stale_since.or(Some(now));
            View { closed: true, stale_since, revision: view.revision + 1, ..view.clone() }
        };
        let mut view = close(&self.view.load());
        if let Consistent::Earlier(earlier) = &mut view.consistent {
            *earlier = Arc::new(close(earlier));
        }
        let mut shared = self.lock();
        shared.close_error = Some(cause);
        self.view.store(Arc::new(view));
        self.unlock_and_wake(shared);
    }

    fn unlock_and_wake(&self, mut shared: MutexGuard<'_, Shared>) {
        let wakers: Vec<_> =
            shared.queues.values_mut().filter_map(|queue| queue.waker.take()).collect();
        drop(shared);
        wakers.into_iter().for_each(std::task::Waker::wake);
        self.notify_waiters();
    }

    pub(crate) fn notify_waiters(&self) {
        self.changed.notify_waiters();
    }

    /// Waits until `check` returns `Some`.
    pub(crate) async fn wait_for<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = check() {
                return found;
            }
            changed.await;
        }
    }

    /// Adds a subscriber, and returns the current snapshot and the subscriber's id. With a `mode`,
    /// it receives the current contents as that mode specifies. With `None`, it receives only the
    /// changes after the snapshot.
    pub(crate) fn subscribe(&self, mode: Option<StartMode>) -> (Snapshot, u64) {
        let mut shared = self.lock();
        let snapshot = self.published_with_stall_check();
        let state = &snapshot.0.state;
        let mut queue = SubscriberQueue::default();
        match mode {
            Some(StartMode::BuildInitialCache) => queue.skips_first_load = !state.initialized,
            Some(_) => queue.push_diff(&state.initial_for_replay(), state),
            None => {}
        }
        shared.last_subscriber_id += 1;
        let id = shared.last_subscriber_id;
        shared.queues.insert(id, queue);
        (snapshot, id)
    }

    pub(crate) fn unsubscribe(&self, id: u64) {
        let queue = self.lock().queues.remove(&id);
        if let Some(waker) = queue.and_then(|queue| queue.waker) {
            waker.wake();
        }
    }

    pub(crate) fn poll_batch(&self, id: u64, cx: &mut Context<'_>) -> Poll<Option<EventBatch>> {
        let mut shared = self.lock();
        let closed = shared.close_error.is_some();
        let Some(queue) = shared.queues.get_mut(&id) else { return Poll::Ready(None) };
        let batch = queue.pop(&self.view.load().state);
        if batch.is_none() && !closed {
            queue.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(batch)
    }
}
