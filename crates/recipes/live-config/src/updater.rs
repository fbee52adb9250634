//! The task that keeps the last valid value of a cache.

use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use tracing::warn;
use zk_recipes_cache::__private::{
    accept_for_file, published, published_consistent, wait_for_revision_after,
};
use zk_recipes_cache::{CacheStatus, Snapshot, TypedCache};
use zk_recipes_core::Result;
use zk_recipes_toolkit::__private::{time, watch_channel};

use crate::ConfigStatus;
use crate::source::ConfigSource;

/// The state that the updater publishes to the handles.
pub(crate) struct PublishedState {
    pub(crate) status: ConfigStatus,
    /// Incremented for each accepted value.
    pub(crate) value_generation: u64,
    /// Incremented for each change of the status.
    pub(crate) status_generation: u64,
    /// The cache revision that this state reflects.
    pub(crate) revision: u64,
    /// Whether the cache had loaded from the server at that revision.
    pub(crate) is_initialized: bool,
    /// The snapshot that the current value was decoded from.
    pub(crate) accepted: Option<Snapshot>,
}

/// The current value, readable without a lock. It is initialized with the first value.
pub(crate) type ValueCell<T> = OnceLock<Arc<ArcSwap<T>>>;

/// A snapshot that has been decoded and validated.
struct DecodedSnapshot {
    snapshot: Snapshot,
    is_valid: bool,
}

pub(crate) struct ConfigUpdater<T> {
    cache: TypedCache<Arc<T>>,
    source: Arc<ConfigSource<T>>,
    pub(crate) value_cell: Arc<ValueCell<T>>,
    pub(crate) published_state: watch_channel::Sender<PublishedState>,
    last: Option<DecodedSnapshot>,
    /// The latest cache revision that has been processed.
    revision: u64,
}

impl<T: 'static> ConfigUpdater<T> {
    pub(crate) fn new(
        cache: TypedCache<Arc<T>>,
        source: Arc<ConfigSource<T>>,
        default: Option<T>,
    ) -> Self {
        let stale_since = default.as_ref().map(|_| time::now());
        let is_default = default.is_some();
        let status = ConfigStatus { stale_since, rejection: None, is_default, closed: false };
        let published_state = PublishedState {
            status,
            value_generation: 0,
            status_generation: 0,
            revision: 0,
            is_initialized: false,
            accepted: None,
        };
        let value_cell = default
            .map_or_else(ValueCell::new, |value| Arc::new(ArcSwap::from_pointee(value)).into());
        Self {
            cache,
            source,
            value_cell: value_cell.into(),
            published_state: watch_channel::Sender::new(published_state),
            last: None,
            revision: 0,
        }
    }

    pub(crate) async fn run(mut self) {
        while wait_for_revision_after(&self.cache, self.revision).await.is_ok() {
            self.update();
        }
    }

    pub(crate) fn update(&mut self) {
        let latest = published(&self.cache);
        self.revision = latest.revision();
        // A single node is always consistent, so only a subtree needs a consistent snapshot.
        let snapshot = if self.source.is_subtree() {
            published_consistent(&self.cache)
        } else {
            Some(latest).filter(|snapshot| snapshot.status() != CacheStatus::Loading)
        };
        let Some(snapshot) = snapshot.filter(|snapshot| snapshot.status() != CacheStatus::Closed)
        else {
            return;
        };
        let unchanged =
            self.last.take().filter(|last| has_same_contents(&last.snapshot, snapshot.raw()));
        let result = unchanged.is_none().then(|| self.source.decode_snapshot(&snapshot));
        let is_valid = unchanged.is_some_and(|last| last.is_valid) || matches!(result, Some(Ok(_)));
        if is_valid {
            accept_for_file(&self.cache, snapshot.raw());
        }
        self.publish(result, snapshot.raw());
        self.last = Some(DecodedSnapshot { snapshot: snapshot.raw().clone(), is_valid });
    }

    /// `result` is `None` if the contents have not changed.
    fn publish(&self, result: Option<Result<Arc<T>>>, snapshot: &Snapshot) {
        // The cause may quote the payload, so it is reported in the status and not logged.
        if let Some(Err(error)) = &result {
            warn!(path = %self.source.path, kind = ?error.kind(), "the configuration is rejected");
        }
        self.published_state.send_modify(|published_state| {
            let status = &mut published_state.status;
            let mut status_changed =
                status.stale_since.is_some() != snapshot.stale_since().is_some();
            status.stale_since = snapshot.stale_since();
            match result {
                Some(Ok(value)) => {
                    self.value_cell.get_or_init(|| Arc::new(value.clone().into())).store(value);
                    status_changed |=
                        status.rejection.take().is_some() | std::mem::take(&mut status.is_default);
                    published_state.value_generation += 1;
                    published_state.accepted = Some(snapshot.clone());
                }
                Some(Err(error)) => {
                    status.rejection = Some(error);
                    status_changed = true;
                }
                None => {}
            }
            published_state.status_generation += u64::from(status_changed);
            published_state.revision = self.revision;
            published_state.is_initialized = snapshot.is_initialized();
        });
    }
}

fn has_same_contents(left: &Snapshot, right: &Snapshot) -> bool {
    let problems =
        |snapshot: &Snapshot| snapshot.problems().map(ToString::to_string).collect::<Vec<_>>();
    left.iter().eq(right.iter()) && problems(left) == problems(right)
}

impl<T> Drop for ConfigUpdater<T> {
    fn drop(&mut self) {
        self.published_state.send_modify(|published_state| {
            published_state.status.closed = true;
            published_state.status.stale_since.get_or_insert_with(time::now);
        });
    }
}
