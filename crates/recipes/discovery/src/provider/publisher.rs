//! Publishing listings, and retaining the last instances when all are removed.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use zk_recipes_cache::CacheStatus;
use zk_recipes_core::ZPath;
use zk_recipes_toolkit::__private::{time, watch_channel};
use zk_recipes_toolkit::timeout;

use super::listing::{Entry, ListingContents};

/// Sessions that are disconnected together expire within a third of their timeout, 20 s by default.
const EXPIRY_SPREAD: Duration = Duration::from_secs(20);

/// The receiving side of a [`ListingPublisher`].
pub(crate) struct ListingReceiver<P> {
    /// The latest listing.
    pub(crate) contents: Arc<ArcSwap<ListingContents<P>>>,
    /// Is notified after each new listing.
    pub(crate) notifications: watch_channel::Receiver<()>,
}

struct RemovedEntry<P> {
    entry: Arc<Entry<P>>,
    removed_at: Instant,
}

/// Dropping it publishes that the provider is closed.
pub(crate) struct ListingPublisher<P> {
    retention: Duration,
    contents: Arc<ArcSwap<ListingContents<P>>>,
    published: watch_channel::Sender<()>,
    /// The instances whose nodes were deleted recently.
    recently_removed: BTreeMap<ZPath, RemovedEntry<P>>,
}

impl<P> ListingPublisher<P> {
    pub(crate) fn new(retention: Duration) -> Self {
        let contents = Arc::new(ArcSwap::from_pointee(ListingContents::loading()));
        Self {
            retention,
            contents,
            published: watch_channel::Sender::new(()),
            recently_removed: BTreeMap::new(),
        }
    }

    pub(crate) fn subscribe(&self) -> ListingReceiver<P> {
        ListingReceiver {
            contents: self.contents.clone(),
            notifications: self.published.subscribe(),
        }
    }

    pub(crate) fn last(&self) -> Arc<ListingContents<P>> {
        self.contents.load_full()
    }

    /// Waits for `change`. Returns `None` if the retention of removed instances ends first.
    pub(crate) async fn with_retention_timeout<T>(
        &self,
        change: impl Future<Output = T>,
    ) -> Option<T> {
        let remaining =
            self.last().kept_until.map(|until| until.saturating_duration_since(time::now()));
        timeout(remaining.unwrap_or(Duration::MAX), change).await
    }

    /// `is_deleted` returns whether an instance's node was deleted. It is false for an instance
    /// that was disabled or whose data became invalid.
    pub(crate) fn publish(
        &mut self,
        mut contents: ListingContents<P>,
        is_deleted: impl Fn(&ZPath) -> bool,
    ) {
        let now = time::now();
        let last = self.last();
        self.recently_removed.retain(|path, _| is_deleted(path));
        if !self.retention.is_zero() && last.kept_until.is_none() {
            let deleted = last.entries.iter().filter(|entry| is_deleted(&entry.path));
            self.recently_removed.extend(deleted.map(|entry| {
                (entry.path.clone(), RemovedEntry { entry: entry.clone(), removed_at: now })
            }));
            self.recently_removed
                .retain(|_, removed| now - removed.removed_at < EXPIRY_SPREAD.min(self.retention));
        }
        let until = last.kept_until.unwrap_or(now + self.retention);
        let has_removed_entry =
            last.entries.iter().any(|entry| self.recently_removed.contains_key(&entry.path));
        if contents.entries.is_empty() && has_removed_entry && until > now {
            contents
                .entries
                .extend(self.recently_removed.values().map(|removed| removed.entry.clone()));
            contents.kept_until = Some(until);
            contents.status = CacheStatus::Stale;
        }
        self.contents.store(Arc::new(contents));
        self.published.send_replace(());
    }
}

impl<P> Drop for ListingPublisher<P> {
    fn drop(&mut self) {
        let last = self.last();
        let entries = last.entries.clone();
        let problems = last.problems.clone();
        self.contents.store(Arc::new(ListingContents {
            entries,
            by_identity: OnceLock::new(),
            problems,
            status: CacheStatus::Closed,
            is_initialized: last.is_initialized,
            kept_until: None,
        }));
    }
}
