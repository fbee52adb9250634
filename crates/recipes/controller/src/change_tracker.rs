//! Converts the changes of the primary and the secondary caches into entries of the schedule.

use std::collections::BTreeSet;
use std::future::pending;
use std::time::Instant;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::{self, BoxStream, SelectAll};
use futures_util::{FutureExt, StreamExt};
use tracing::error;
use zk_recipes_cache::__private::{follows, unreadable_paths, wait_for_revision_after};
use zk_recipes_cache::{Cache, CacheEvent, NodeState, Subscription, Znode};
use zk_recipes_core::{Result, ZPath};
use zk_recipes_toolkit::__private::{StalenessTracker, time};

use crate::schedule::Schedule;
use crate::settings::Settings;

/// The maximum number of primary events, and of secondary events, that are processed between two
/// polls of the runs.
const MAX_EVENT_BATCH: usize = 1024;

/// Backpressure: while this many paths wait for their first run, the events of the secondary caches
/// stay in their bounded queues.
const MAX_NEW_PATHS: usize = 10_000;

struct SecondaryEvent {
    /// The index in `Settings::secondary_caches`.
    cache_index: usize,
    /// `None` if that cache has closed.
    event: Option<CacheEvent>,
}

/// A `sync` of the primary cache, and the paths to enqueue after it.
struct PendingSync {
    /// Resolves to whether the `sync` has succeeded.
    future: BoxFuture<'static, bool>,
    paths: BTreeSet<ZPath>,
}

pub(crate) struct ChangeTracker<'a> {
    settings: Settings,
    pub(crate) schedule: &'a mut Schedule,
    /// Mapped paths that are absent from the primary cache. The secondary cache may be ahead of it,
    /// so they run only after the next `sync`.
    paths_awaiting_sync: BTreeSet<ZPath>,
    pending_sync: Option<PendingSync>,
    primary_events: Subscription,
    secondary_events: SelectAll<BoxStream<'static, SecondaryEvent>>,
    /// When to poll next for the state changes that cause no event.
    recheck_at: Option<Instant>,
    /// The primary cache's revision at the last such poll.
    rechecked_revision: u64,
}

impl<'a> ChangeTracker<'a> {
    /// Subscribes to all caches, and enqueues their current contents. It waits until each cache is
    /// loaded and includes all earlier writes. Unless `requires_sync` is set, a disconnected client
    /// only waits until they are loaded.
    pub(crate) async fn start(
        settings: Settings,
        schedule: &'a mut Schedule,
        requires_sync: bool,
    ) -> Result<Self> {
        let (initial_snapshot, primary_events) = settings.cache.snapshot_and_subscribe();
        schedule.start_term(time::now());
        for node in initial_snapshot.iter() {
            schedule.request_run(node.path(), time::now());
        }
        drop(initial_snapshot);
        load_and_sync(&settings.cache, requires_sync).await?;
        for secondary in &settings.secondary_caches {
            load_and_sync(&secondary.cache, requires_sync).await?;
        }
        let mut tracker = Self {
            settings,
            schedule,
            paths_awaiting_sync: BTreeSet::new(),
            pending_sync: None,
            primary_events,
            secondary_events: SelectAll::new(),
            recheck_at: Some(time::now()),
            rechecked_revision: 0,
        };
        for cache_index in 0..tracker.settings.secondary_caches.len() {
            let cache = &tracker.settings.secondary_caches[cache_index].cache;
            let (snapshot, events) = cache.snapshot_and_subscribe();
            for node in snapshot.iter() {
                tracker.enqueue_mapped_paths(cache_index, node);
            }
            let events = events.map(Some).chain(stream::iter([None]));
            let events = events.map(move |event| SecondaryEvent { cache_index, event });
            tracker.secondary_events.push(events.boxed());
        }
        Ok(tracker)
    }

    /// Calls [`Schedule::start_next_run`] with the primary cache's latest state.
    pub(crate) fn start_next_run(&mut self) -> Option<(ZPath, NodeState)> {
        self.schedule.start_next_run(|path| self.settings.cache.snapshot().state(path))
    }

    /// Waits until the schedule may have changed, or [`process_changes`](Self::process_changes) may
    /// have work. Returns a cache if that cache has closed. It is cancel-safe.
    pub(crate) async fn wait_for_change(&mut self) -> Option<Cache> {
        let accepts_secondary_events = self.has_capacity();
        if self.pending_sync.is_none() && !self.paths_awaiting_sync.is_empty() {
            let cache = self.settings.cache.clone();
            self.pending_sync = Some(PendingSync {
                future: async move { load_and_sync(&cache, true).await.is_ok() }.boxed(),
                paths: std::mem::take(&mut self.paths_awaiting_sync),
            });
        }
        let sync_finished =
            OptionFuture::from(self.pending_sync.as_mut().map(|sync| &mut sync.future));
        let has_unresolved_paths = !self.schedule.unresolved_paths().is_empty();
        let cache = &self.settings.cache;
        let revision = self.rechecked_revision;
        // Unresolved paths are rechecked periodically, and other paths only after a new revision.
        let needs_recheck = async {
            if !has_unresolved_paths && wait_for_revision_after(cache, revision).await.is_err() {
                pending().await
            }
        };
        tokio::select! {
            biased;
            Some(has_succeeded) = sync_finished => {
                if let Some(sync) = self.pending_sync.take()
                    && has_succeeded
                {
                    for path in &sync.paths {
                        self.schedule.request_run(path, time::now());
                    }
                }
            }
            event = StreamExt::next(&mut self.primary_events) => {
                return self.handle_primary_event(event);
            }
            Some(event) = self.secondary_events.next(), if accepts_secondary_events => {
                return self.handle_secondary_event(event);
            }
            () = needs_recheck, if self.recheck_at.is_none() => {
                self.recheck_at = time::deadline_after(StalenessTracker::RECHECK);
            }
            () = time::Timer::at(self.recheck_at) => {}
        }
        None
    }

    fn has_capacity(&self) -> bool {
        self.schedule.new_path_count() + self.paths_awaiting_sync.len() < MAX_NEW_PATHS
    }

    /// Applies a due recheck and one batch of queued events to the schedule, without waiting.
    /// Returns a cache if that cache has closed.
    pub(crate) fn process_changes(&mut self) -> Option<Cache> {
        if self.recheck_at.take_if(|recheck_at| *recheck_at <= time::now()).is_some() {
            let snapshot = self.settings.cache.snapshot();
            self.rechecked_revision = snapshot.revision();
            let unresolved_paths = self.schedule.unresolved_paths().clone();
            for path in unresolved_paths.iter().chain(unreadable_paths(&snapshot)) {
                self.schedule.observe_state(path, &snapshot.state(path), time::now());
            }
        }
        for _ in 0..MAX_EVENT_BATCH {
            let primary_event = StreamExt::next(&mut self.primary_events).now_or_never();
            let secondary_event = if self.has_capacity() {
                self.secondary_events.next().now_or_never().flatten()
            } else {
                None
            };
            if primary_event.is_none() && secondary_event.is_none() {
                break;
            }
            let closed_cache = primary_event
                .and_then(|event| self.handle_primary_event(event))
                .or_else(|| self.handle_secondary_event(secondary_event?));
            if closed_cache.is_some() {
                return closed_cache;
            }
        }
        None
    }

    /// Takes only the path from `event`, and that path's state from the latest snapshot. Returns the
    /// primary cache if `event` is `None`, which means that it has closed.
    fn handle_primary_event(&mut self, event: Option<CacheEvent>) -> Option<Cache> {
        let Some(event) = event else { return Some(self.settings.cache.clone()) };
        if event == CacheEvent::Lagged {
            // A run may have seen a node that was both created and deleted in the skipped states.
            let snapshot = self.settings.cache.snapshot();
            for path in &self.schedule.tracked_paths() {
                self.schedule.observe_state(path, &snapshot.state(path), time::now());
            }
        }
        let path = event.node()?.path();
        self.schedule.observe_state(path, &self.settings.cache.snapshot().state(path), time::now());
        None
    }

    /// Returns the event's cache if that has closed.
    fn handle_secondary_event(
        &mut self,
        SecondaryEvent { cache_index, event }: SecondaryEvent,
    ) -> Option<Cache> {
        let Some(event) = event else {
            return Some(self.settings.secondary_caches[cache_index].cache.clone());
        };
        if let CacheEvent::ChildUpdated { old, .. } = &event {
            self.enqueue_mapped_paths(cache_index, old);
        }
        self.enqueue_mapped_paths(cache_index, event.node()?);
        None
    }

    /// Requests a run for each path to which the mapper of a secondary cache maps `node`.
    fn enqueue_mapped_paths(&mut self, cache_index: usize, node: &Znode) {
        let mapped_paths = (self.settings.secondary_caches[cache_index].mapper)(node);
        let now = time::now();
        match mapped_paths {
            Ok(paths) => {
                let snapshot = self.settings.cache.snapshot();
                for path in &paths {
                    if snapshot.get(path).is_some() {
                        self.schedule.request_run(path, now);
                    } else if follows(&snapshot, path) {
                        self.paths_awaiting_sync.insert(path.clone());
                    } else {
                        error!(%path, "a change is mapped to a path that the controller's cache does not follow");
                    }
                }
            }
            Err(error) => {
                error!(path = %node.path(), %error, "a change cannot be mapped, so the controller runs for all paths");
                for path in &self.schedule.tracked_paths() {
                    self.schedule.request_run(path, now);
                }
            }
        }
    }
}

/// Waits until `cache` is loaded, and syncs it. A transient error of the `sync` is retried if
/// `requires_sync` is set, and ignored otherwise.
async fn load_and_sync(cache: &Cache, requires_sync: bool) -> Result<()> {
    // Unlike `ready`, this also returns for the contents of a snapshot file.
    cache.wait_until(|_| true).await?;
    loop {
        match cache.sync().await {
            Err(error) if error.is_transient() && requires_sync => {
                time::sleep(StalenessTracker::RECHECK).await
            }
            Err(error) if error.is_transient() => return Ok(()),
            result => return result,
        }
    }
}
