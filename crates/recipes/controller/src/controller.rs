//! The controller's builder methods, and the loop that runs its reconcile function.

use std::sync::Arc;
use std::time::Duration;

use derive_where::derive_where;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tracing::warn;
use zk_recipes_cache::__private::{client_of, decode_state};
use zk_recipes_cache::{AnyCache, NodeState, Znode};
use zk_recipes_core::{Error, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::{
    Cause, catch_panic, catch_panic_in, debug_fields, redact_message, running, time,
};
use zk_recipes_toolkit::{CloseSignal, Running};

use crate::change_tracker::ChangeTracker;
use crate::schedule::{BackoffBounds, Schedule};
use crate::settings::{SecondaryCache, Settings};
use crate::shared_state::SharedState;
use crate::stats::{ControllerStats, PathCounts};
use crate::{Action, Reconcile};

/// Runs a reconcile function for each path of a cache that changes. `N` is the cache's node type.
/// Clones share their [`stats`](Self::stats), and only one of them can run at a time.
#[derive_where(Clone)]
#[must_use = "a controller does nothing until `run`"]
pub struct Controller<N = Znode> {
    settings: Settings,
    shared: Arc<SharedState>,
    /// Converts a cached node to the cache's node type. It returns `None` for a node without a value.
    convert_node: fn(&Znode) -> Option<N>,
}

impl<N> Controller<N> {
    /// Creates a controller for any of the caches, typed or not. The controller keeps `cache` open.
    pub fn new<C: AnyCache<Node = N>>(cache: &C) -> Self {
        let cache = cache.as_cache().clone();
        Self {
            shared: SharedState::new(client_of(&cache)),
            settings: Settings::new(cache),
            convert_node: C::node_of,
        }
    }

    /// Sets the maximum number of concurrent runs, each for a different path. The default is 1.
    pub fn concurrency(mut self, runs: usize) -> Self {
        self.settings.concurrency = runs;
        self
    }

    /// Sets the bounds of the random backoff after a failure. Its range doubles with each
    /// consecutive failure of a path. The defaults are 100 ms and one minute.
    pub fn backoff(mut self, shortest: Duration, longest: Duration) -> Self {
        self.settings.backoff = BackoffBounds { min: shortest, max: longest };
        self
    }

    /// Watches the secondary cache `other`, and also runs for the absolute paths that `map` returns
    /// for each of its nodes: at the start, and whenever that node changes. After an update, both
    /// its old and its new state are mapped. A path that has no node runs as `Gone`. Call this once
    /// for each secondary cache.
    ///
    /// ```no_run
    /// # use {zk_recipes_cache::TypedCache, zk_recipes_controller::Controller};
    /// # fn example(services: TypedCache<u32>, replicas: TypedCache<String>) {
    /// // Each replica's value is the name of its service.
    /// let controller = Controller::new(&services)
    ///     .also_on(&replicas, |replica| [format!("/services/{}", replica.value())]);
    /// # }
    /// ```
    ///
    /// If `map` panics or returns an invalid path, the error is logged, and the function runs for
    /// all paths.
    #[doc(alias = "watches")]
    pub fn also_on<C: AnyCache, I: IntoIterator<Item: AsRef<str>>>(
        mut self,
        other: &C,
        map: impl Fn(&C::Node) -> I + Send + Sync + 'static,
    ) -> Self {
        let convert_node: fn(&Znode) -> Option<C::Node> = C::node_of;
        let mapper = move |node: &Znode| {
            let Some(node) = convert_node(node) else { return Ok(Vec::new()) };
            catch_panic("map a node in `also_on`", "mapping", || {
                map(&node).into_iter().map(ZPath::new).collect()
            })?
        };
        let secondary =
            SecondaryCache { cache: other.as_cache().clone(), mapper: Arc::new(mapper) };
        self.settings.secondary_caches.push(secondary);
        self
    }

    /// Runs only while `latch` is the leader. When a term ends, the function's futures are dropped
    /// immediately. Each term starts with a run for every node, once the caches include all writes
    /// of the previous leader.
    #[cfg(feature = "leader")]
    pub fn while_leader(mut self, latch: &zk_recipes_leader::LeaderLatch) -> Self {
        self.settings.latch = Some(latch.clone());
        self
    }

    /// Sets how long the started runs may continue after the shutdown signal. The default is ten
    /// seconds.
    pub fn grace_period(mut self, period: Duration) -> Self {
        self.settings.grace_period = period;
        self
    }

    /// Waits until the controller is shutting down, so that a long run can finish early. It is cancel-safe.
    pub async fn revoked(&self) {
        drop(self.shared.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await);
    }

    /// Returns a snapshot of the statistics: how many paths are waiting, running and failing.
    pub fn stats(&self) -> ControllerStats {
        self.shared.stats.lock().clone()
    }

    /// Runs `function` for each node, and then for each path that changes. It starts when the
    /// caches have been loaded, from the server or from their snapshot files. The function never
    /// receives [`NodeState::Unknown`].
    ///
    /// It continues until the shutdown signal of [`until`](Running::until). It then starts no
    /// further run, and returns when the started runs have finished or the
    /// [`grace_period`](Self::grace_period) has expired. All runs are polled by this future: none
    /// is spawned.
    ///
    /// # Errors
    /// The error that has closed a cache or the latch, such as `Closed` or `NoAuth`.
    /// `InvalidArgument` for an invalid option, or if this controller or a clone is already
    /// running.
    ///
    /// # Cancel safety
    /// Dropping the future drops the function's futures.
    pub fn run<F, R, E>(
        &self,
        function: F,
    ) -> Running<impl Future<Output = Result<()>> + use<N, F, R, E>>
    where
        F: AsyncFn(ZPath, NodeState<N>) -> Result<Action, E> + Reconcile<N, R>,
        R: Future<Output = Result<Action, E>>,
        E: Into<Cause>,
    {
        let controller = self.clone();
        running(|shutdown| controller.run_terms(function, shutdown))
    }

    /// Runs the reconcile loop once for each term of the latch, or just once if there is no latch.
    async fn run_terms<R: Future<Output = Result<Action, E>>, E: Into<Cause>>(
        self,
        function: impl Reconcile<N, R>,
        shutdown: CloseSignal,
    ) -> Result<()> {
        self.settings.validate()?;
        let cause = "this controller or a clone is running already; create another with `new`";
        let _run_guard = self
            .shared
            .run_lock
            .try_lock()
            .map_err(|_| self.settings.invalid_argument_error(cause))?;
        self.shared.is_stopping.send_replace(false);
        let mut schedule = Schedule::new(self.settings.backoff);
        #[cfg(feature = "leader")]
        if let Some(latch) = &self.settings.latch {
            while let Some(term) = shutdown.unless_requested(latch.elected()).await {
                let term = term?;
                let reconcile_loop =
                    self.run_reconcile_loop(function.clone(), &mut schedule, &shutdown, true);
                if let Some(result) = term.while_held(reconcile_loop).await {
                    return result;
                }
            }
            return Ok(());
        }
        self.run_reconcile_loop(function, &mut schedule, &shutdown, false).await
    }

    /// Starts runs for due paths until `shutdown` or until a cache closes, and then waits for the
    /// started runs during the grace period. With `requires_sync`, the first run waits until the
    /// caches include all earlier writes, even through an outage.
    async fn run_reconcile_loop<R: Future<Output = Result<Action, E>>, E: Into<Cause>>(
        &self,
        function: impl Reconcile<N, R>,
        schedule: &mut Schedule,
        shutdown: &CloseSignal,
        requires_sync: bool,
    ) -> Result<()> {
        let start = ChangeTracker::start(self.settings.clone(), schedule, requires_sync);
        let Some(mut tracker) = shutdown.unless_requested(start).await.transpose()? else {
            return Ok(());
        };
        let mut runs = FuturesUnordered::new();
        let _path_counts_guard = PathCountsGuard { shared: &self.shared };
        let closed_cache = loop {
            tokio::task::consume_budget().await;
            let closed_cache = tracker.process_changes();
            if closed_cache.is_some() || shutdown.is_requested() {
                break closed_cache;
            }
            let now = time::now();
            while runs.len() < self.settings.concurrency
                && tracker.schedule.next_due_time().is_some_and(|due_at| due_at <= now)
            {
                if let Some((path, state)) = tracker.start_next_run() {
                    runs.push(self.reconcile_path(function.clone(), path, state));
                }
            }
            self.shared.stats.lock().paths = tracker.schedule.path_counts();
            let next_start_time =
                tracker.schedule.next_due_time().filter(|_| runs.len() < self.settings.concurrency);
            tokio::select! {
                biased;
                Some((path, action)) = runs.next() => {
                    tracker.schedule.finish_run(&path, action, time::now());
                }
                () = shutdown.requested() => {}
                closed_cache = tracker.wait_for_change() => {
                    if closed_cache.is_some() {
                        break closed_cache;
                    }
                }
                () = time::Timer::at(next_start_time) => {}
            }
        };
        self.shared.is_stopping.send_replace(true);
        time::timeout(self.settings.grace_period, async { while runs.next().await.is_some() {} })
            .await;
        let Some(cache) = closed_cache else { return Ok(()) };
        // Returns the error that has closed the cache.
        cache.ready().await?;
        Err(Error::new(ErrorKind::Closed, "run the controller", "the cache at this path is closed")
            .with_path(cache.path()))
    }

    /// Runs `function` once. Returns `path` and the action, which is `None` if the run has failed.
    async fn reconcile_path<R: Future<Output = Result<Action, E>>, E: Into<Cause>>(
        &self,
        function: impl Reconcile<N, R>,
        path: ZPath,
        state: NodeState,
    ) -> (ZPath, Option<Action>) {
        let started_at = time::now();
        let state = decode_state(state, self.convert_node);
        let run_path = path.clone();
        let run = async move { function.reconcile(run_path, state).await };
        let result = match catch_panic_in("reconcile", "function", run).await {
            Ok(Ok(action)) => Ok(action),
            Ok(Err(source)) => {
                let source: Cause = source.into();
                let cause = redact_message(&*source);
                warn!(%path, ?cause, "a controller's function has failed, and will run again");
                let message = "the function returned an error";
                Err(Error::new(ErrorKind::Other, "reconcile", message).with_source(source))
            }
            Err(error) => {
                warn!(%path, %error, "a controller's function has failed, and will run again");
                Err(error)
            }
        };
        let result = result.map_err(|error| error.with_path(&path));
        self.shared.record_run(&result, time::elapsed_since(started_at));
        (path, result.ok())
    }
}

/// Resets the path counts in the statistics when the reconcile loop returns or is dropped.
struct PathCountsGuard<'a> {
    shared: &'a SharedState,
}

impl Drop for PathCountsGuard<'_> {
    fn drop(&mut self) {
        self.shared.stats.lock().paths = PathCounts::default();
    }
}

debug_fields!(Controller<N>, |this| path: this.settings.cache.path(), stats: this.stats());
