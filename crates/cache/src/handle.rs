//! The handle that all three caches share.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use zk_recipes_connection::{CLOSE_TIMEOUT, Spawner, time, watch_channel};
use zk_recipes_core::{Client, Error, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::StalenessTracker;
use zk_recipes_types::__private::ErrorExt;
use zk_recipes_types::__private::debug_fields;

use crate::driver::DriverCommands;
use crate::listener;
use crate::publisher::Publisher;
use crate::{
    CacheListener, CacheStats, CacheStatus, ListenerHandle, Snapshot, StartMode, Subscription,
};

/// What every cache can do. `NodeCache`, `PathChildrenCache` and `TreeCache` dereference to it.
///
/// Clones share the cache. Dropping the last one closes it.
#[derive(Clone)]
#[doc(alias = "CuratorCache")]
#[must_use = "dropping it closes the cache"]
pub struct Cache {
    pub(crate) publisher: Arc<Publisher>,
    pub(crate) commands: watch_channel::Sender<DriverCommands>,
    pub(crate) client: Client,
    pub(crate) path: ZPath,
    pub(crate) spawner: Spawner,
    /// Set if there is a snapshot file. It is cancelled after the last save.
    pub(crate) saver_completion: Option<CancellationToken>,
}

impl Cache {
    /// The path that the cache follows.
    pub fn path(&self) -> &ZPath {
        &self.path
    }

    /// As [`Znode::wildcards`](crate::Znode::wildcards), for a path whose node may be gone.
    pub fn wildcards<'a>(&self, path: &'a ZPath) -> Vec<&'a str> {
        let snapshot = self.publisher.published();
        let pattern = snapshot.0.filter.find_pattern(path).filter(|_| path.starts_with(&self.path));
        pattern.and_then(|pattern| pattern.wildcards(path)).unwrap_or_default()
    }

    /// The current contents and status. It takes no lock and copies nothing.
    #[doc(alias = "getCurrentData")]
    #[inline]
    pub fn snapshot(&self) -> Snapshot {
        self.publisher.snapshot()
    }

    /// The newest snapshot that is known to equal the server's tree at one instant, so that it
    /// never shows half a transaction. It is `None` before the first.
    ///
    /// Under continuous writes it can lag behind [`snapshot`](Self::snapshot). Its status is then
    /// [`Stale`](CacheStatus::Stale), and [`stale_since`](Snapshot::stale_since) returns since
    /// when.
    ///
    /// ```no_run
    /// # async fn example(cache: zk_recipes_cache::Cache) -> zk_recipes_core::Result<()> {
    /// if let Some(snapshot) = cache.consistent_snapshot() {
    ///     // If one transaction sets both, both are old or both are new.
    ///     println!("{:?} {:?}", snapshot.get("/db/host"), snapshot.get("/db/port"));
    /// }
    /// # Ok(()) }
    /// ```
    pub fn consistent_snapshot(&self) -> Option<Snapshot> {
        self.publisher.consistent_snapshot()
    }

    /// The cache's size, its resyncs, and how well each subscriber keeps up.
    pub fn stats(&self) -> CacheStats {
        self.publisher.stats()
    }

    /// Waits until the first load from the server is complete. It has no timeout, and keeps waiting
    /// while no server can be reached. It is cancel-safe.
    ///
    /// # Errors
    /// Why the cache has closed, if it has: [`Closed`](ErrorKind::Closed),
    /// [`AuthFailed`](ErrorKind::AuthFailed), or the failure of `create_parents`.
    pub async fn ready(&self) -> Result<()> {
        self.wait_for_published(Snapshot::is_initialized).await.map(drop)
    }

    /// Waits for a snapshot for which `condition` is true, starting with the current one. Snapshots
    /// that are replaced quickly may be skipped. It is cancel-safe.
    ///
    /// It skips snapshots that are still [`Loading`](CacheStatus::Loading), since those are empty whatever the server holds.
    ///
    /// ```no_run
    /// # async fn example(cache: zk_recipes_cache::Cache) -> zk_recipes_core::Result<()> {
    /// let workers = cache.wait_until(|snapshot| snapshot.len() >= 3).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of [`ready`](Self::ready).
    pub async fn wait_until(
        &self,
        mut condition: impl FnMut(&Snapshot) -> bool,
    ) -> Result<Snapshot> {
        let mut seen = None;
        loop {
            // A starved task changes the status without publishing, so check again periodically.
            let is_new = |next: &Snapshot| seen != Some((next.revision(), next.status()));
            let Some(next) =
                time::timeout(StalenessTracker::RECHECK, self.wait_for_published(is_new)).await
            else {
                continue;
            };
            let snapshot = next?;
            if snapshot.status() != CacheStatus::Loading && condition(&snapshot) {
                return Ok(snapshot);
            }
            seen = Some((snapshot.revision(), snapshot.status()));
        }
    }

    /// As [`wait_until`](Self::wait_until), but evaluates `condition` only when the publisher
    /// notifies.
    pub(crate) async fn wait_for_published(
        &self,
        condition: impl Fn(&Snapshot) -> bool,
    ) -> Result<Snapshot> {
        let check = || {
            let snapshot = self.publisher.published_with_stall_check();
            if snapshot.status() == CacheStatus::Closed {
                return self.publisher.lock().close_error.clone().map(Err);
            }
            condition(&snapshot).then_some(Ok(snapshot))
        };
        self.publisher.wait_for(check).await
    }

    /// Waits until the cache holds every write, by anyone, that was complete when this was called.
    /// It waits for that work alone, so steady writes cannot starve it. It is cancel-safe.
    ///
    /// It costs the ensemble as much as one small write, though it changes nothing. Calls that
    /// overlap share that.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client, cache: zk_recipes_cache::Cache) -> zk_recipes_core::Result<()> {
    /// client.create("/workers/w1", "idle").await?;
    /// cache.sync().await?;
    /// assert!(cache.snapshot().get("/workers/w1").is_some());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`ConnectionLoss`](ErrorKind::ConnectionLoss) while the connection is down, the server's
    /// error if it refuses the read barrier, and those of [`ready`](Self::ready).
    pub async fn sync(&self) -> Result<()> {
        self.request_sync("sync the cache of", false).await
    }

    /// As [`sync`](Self::sync), but reads every node again. That detects the changes for which the
    /// server sends no notification: those of ACLs, and of nodes that could not be read.
    ///
    /// # Errors
    /// Those of [`sync`](Self::sync).
    #[doc(alias = "rebuild", alias = "clearAndRefresh")]
    pub async fn refresh(&self) -> Result<()> {
        self.request_sync("refresh the cache of", true).await
    }

    async fn request_sync(&self, operation: &'static str, refresh: bool) -> Result<()> {
        let mut ticket = 0;
        self.commands.send_modify(|commands| {
            commands.ticket += 1;
            ticket = commands.ticket;
            if refresh {
                commands.refresh_ticket = ticket;
            }
        });
        let connection_loss = || {
            Error::new(
                ErrorKind::ConnectionLoss,
                operation,
                "the client is disconnected or read-only; retry after it has reconnected",
            )
            .with_path(&self.path)
        };
        let check = || match &*self.publisher.lock() {
            shared
                if let Some(rejected) = &shared.barrier_error
                    && rejected.ticket >= ticket =>
            {
                Some(Err(rejected.error.clone().during(operation).with_path(&self.path)))
            }
            shared if shared.synced_ticket >= ticket => Some(Ok(())),
            shared if shared.failed_ticket >= ticket && shared.close_error.is_none() => {
                Some(Err(connection_loss()))
            }
            shared => shared.close_error.clone().map(Err),
        };
        self.publisher.wait_for(check).await
    }

    /// Adds a listener. It receives the current contents as adds, `Initialized` once the cache is
    /// loaded, `ConnectionSuspended` during an outage, and then each change.
    ///
    /// ```no_run
    /// # use zk_recipes_cache::listener_fn;
    /// # async fn example(cache: zk_recipes_cache::Cache) -> zk_recipes_core::Result<()> {
    /// let printer = cache.add_listener(listener_fn(|event| println!("{}", event.name())));
    /// printer.remove();
    /// # Ok(()) }
    /// ```
    #[doc(alias = "getListenable")]
    pub fn add_listener(&self, listener: impl CacheListener) -> ListenerHandle {
        let mode = StartMode::PostInitializedEvent;
        listener::spawn(Box::new(listener), mode, &self.publisher, &self.client, &self.spawner)
    }

    /// The events that [`add_listener`](Self::add_listener) would deliver, as a stream.
    ///
    /// The stream does not keep the cache open. It ends when the last handle is dropped.
    ///
    /// ```no_run
    /// # use zk_recipes_cache::CacheEvent;
    /// # async fn example(cache: zk_recipes_cache::Cache) -> zk_recipes_core::Result<()> {
    /// let mut events = cache.subscribe();
    /// while let Some(event) = events.next().await {
    ///     if let CacheEvent::ChildAdded { node, .. } = event {
    ///         println!("added: {}", node.path());
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn subscribe(&self) -> Subscription {
        Subscription::start(&self.publisher, Some(StartMode::PostInitializedEvent)).1
    }

    /// The current snapshot, and a stream of the changes after it, with no gap and no overlap.
    ///
    /// ```no_run
    /// # async fn example(cache: zk_recipes_cache::Cache) -> zk_recipes_core::Result<()> {
    /// let (snapshot, mut events) = cache.snapshot_and_subscribe();
    /// println!("{} nodes so far", snapshot.len());
    /// while let Some(event) = events.next().await {
    ///     println!("{}", event.name());
    /// }
    /// # Ok(()) }
    /// ```
    pub fn snapshot_and_subscribe(&self) -> (Snapshot, Subscription) {
        Subscription::start(&self.publisher, None)
    }

    /// Closes the cache for all handles, and removes its watch. Snapshots keep their contents.
    /// Subscribers still receive their queued events, and this does not wait for them.
    ///
    /// It waits at most five seconds for the cache's task to end, and for a snapshot file to be saved.
    pub async fn close(&self) {
        self.commands.send_modify(|commands| commands.close = true);
        let closed = async {
            self.publisher.wait_for(|| self.publisher.lock().close_error.as_ref().map(drop)).await;
            if let Some(saver_completion) = &self.saver_completion {
                saver_completion.cancelled().await;
            }
        };
        time::timeout(CLOSE_TIMEOUT, closed).await;
    }
}

debug_fields!(Cache, |this| snapshot: this.snapshot());
