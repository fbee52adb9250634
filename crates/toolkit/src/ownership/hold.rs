//! Leased ownership of a znode, and the detection of its loss.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use tracing::warn;
use zk_recipes_connection::metrics::{Label, Reporter};
use zk_recipes_connection::{time, watch_channel};
use zk_recipes_core::__private::HasClientContext;
use zk_recipes_core::{Lease, Op, Session, ZPath};

use super::deletion_watch::watch_until_absent;
use super::guarded_transaction::GuardedTransaction;

/// The delay before a hold watches its own node. Most holds end sooner, and then need no watch.
pub(crate) const WATCH_DELAY: Duration = Duration::from_millis(10);

/// A fenced lease: the ownership of a lock that a [`WaitingLine`](crate::WaitingLine) has granted. Cloning or
/// dropping it has no effect on the lock, which belongs to the [`Place`](crate::Place). A lost hold stays lost.
///
/// It depends on a [`Lease`], so [`is_held`](Self::is_held) turns false before the server can grant
/// the lock to another client. A deletion of its node is detected after about one round trip. The watch on the
/// node starts after 10 ms, so an earlier deletion is detected then. All of this runs on the connection's thread,
/// so it is also correct while the application's runtime is blocked or idle.
#[doc(alias = "fenced lease", alias = "lock ownership")]
#[derive(Clone, Debug)]
pub struct Hold(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    session: Session,
    path: ZPath,
    token: i64,
    /// Set to `None` when the hold ends, which stops the lease renewals and the watches.
    liveness: watch_channel::Sender<Option<Arc<Liveness>>>,
    acquired_at: Instant,
    metrics: Option<HoldMetrics>,
}

/// What a hold depends on. Neither part needs the application's runtime.
#[derive(Debug)]
struct Liveness {
    lease: Lease,
    /// Each channel closes when its node is deleted.
    deletion_watches: Vec<watch_channel::Receiver<()>>,
}

#[derive(Debug)]
struct HoldMetrics {
    reporter: Reporter,
    label: Label,
}

/// Owns a [`Hold`], which ends when this is dropped.
#[derive(Debug)]
pub struct EndOnDrop(Hold);

impl EndOnDrop {
    /// The hold.
    pub fn hold(&self) -> &Hold {
        &self.0
    }
}

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        // `is_held` logs and counts a loss that no caller has observed.
        self.0.is_held();
        self.0.end();
    }
}

/// Starts a hold that lasts while `lease` is held, and while the nodes at `path` and `extra_paths` exist. `token` is
/// the `czxid` of the node at `path`. `recipe` labels the metrics, and `wait_duration` is how long the acquisition took.
pub fn start_hold(
    session: &Session,
    path: &ZPath,
    token: i64,
    extra_paths: &[ZPath],
    lease: Lease,
    recipe: &'static str,
    wait_duration: Duration,
) -> EndOnDrop {
    let watch_node = |path: &ZPath| watch_until_absent(session, path.clone(), WATCH_DELAY);
    let deletion_watches = extra_paths.iter().chain([path]).map(watch_node).collect();
    let liveness = watch_channel::Sender::new(Some(Arc::new(Liveness { lease, deletion_watches })));
    let label = ("recipe", recipe);
    let metrics = session
        .context()
        .reporter()
        .map(|reporter| HoldMetrics { reporter: reporter.clone(), label });
    let hold = Hold(Arc::new(Shared {
        session: session.clone(),
        path: path.clone(),
        token,
        liveness,
        acquired_at: time::now(),
        metrics,
    }));
    if let Some(HoldMetrics { reporter, .. }) = &hold.0.metrics {
        reporter.record("zk_recipes_wait_duration_seconds", &[label], wait_duration);
        let shared = Arc::downgrade(&hold.0);
        reporter.sample(move |gauges| {
            let is_held = shared.upgrade().is_some_and(|shared| Hold(shared).is_held());
            gauges.add("zk_recipes_held", Some(label), u8::from(is_held).into());
            is_held
        });
    }
    EndOnDrop(hold)
}

impl Hold {
    /// A fencing token: the `czxid` of its node, which is higher for each later contender, even if
    /// the parent is deleted in between. It starts again on an ensemble whose data was wiped.
    pub fn token(&self) -> i64 {
        self.0.token
    }

    /// Whether the lock is still held. It reads the lease's clock, and sends no request.
    pub fn is_held(&self) -> bool {
        let is_live = |liveness: &Arc<Liveness>| {
            liveness.lease.is_held()
                && liveness.deletion_watches.iter().all(|watch| !watch.is_closed())
        };
        let is_live = self.0.liveness.borrow().as_ref().map(is_live);
        if is_live == Some(false) {
            self.mark_lost();
        }
        is_live == Some(true)
    }

    /// Waits until the lock is lost or released. It is cancel-safe.
    pub async fn lost(&self) {
        let mut receiver = self.0.liveness.subscribe();
        let Some(liveness) = receiver.borrow_and_update().clone() else { return };
        let mut deletion_watches = liveness.deletion_watches.clone();
        let mut deletions: FuturesUnordered<_> =
            deletion_watches.iter_mut().map(watch_channel::Receiver::changed).collect();
        tokio::select! {
            biased;
            () = liveness.lease.lost() => {}
            _ = deletions.next() => {}
            _ = receiver.changed() => {}
        }
        self.mark_lost();
    }

    /// Runs `work`, but drops it and returns `None` as soon as the lock is lost or released.
    ///
    /// ```no_run
    /// # async fn print() {}
    /// # async fn example(hold: zk_recipes_toolkit::Hold) {
    /// if hold.while_held(print()).await.is_none() {
    ///     eprintln!("the lock is lost");
    /// }
    /// # }
    /// ```
    pub async fn while_held<F: IntoFuture>(&self, work: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            () = self.lost() => None,
            output = work.into_future() => Some(output),
        }
    }

    /// Commits writes that the server applies only while the lock's node exists.
    pub fn transaction(&self, ops: impl IntoIterator<Item = Op>) -> GuardedTransaction {
        self.transaction_with([], ops)
    }

    /// As [`transaction`](Self::transaction), but the nodes of `others` must exist too. All the
    /// holds must be in the same namespace.
    pub fn transaction_with(
        &self,
        others: impl IntoIterator<Item = Hold>,
        ops: impl IntoIterator<Item = Op>,
    ) -> GuardedTransaction {
        let holds = [self.clone()].into_iter().chain(others).collect();
        GuardedTransaction::new(self.session(), holds, Vec::from_iter(ops))
    }

    /// The session that owns the lock's node.
    pub fn session(&self) -> &Session {
        &self.0.session
    }

    /// The path of the lock's node.
    pub fn path(&self) -> &ZPath {
        &self.0.path
    }

    /// Ends the hold and reports its loss, unless it has already ended.
    pub(super) fn mark_lost(&self) {
        if self.end() {
            warn!(path = %self.0.path, session = %self.0.session.id(), "the lock, leadership or delivery is lost");
            if let Some(HoldMetrics { reporter, label }) = &self.0.metrics {
                reporter.count("zk_recipes_lost_holds_total", &[*label], 1);
            }
        }
    }

    /// Ends the hold. Returns false if it had already ended.
    fn end(&self) -> bool {
        let was_active = self.0.liveness.send_replace(None).is_some();
        if was_active && let Some(HoldMetrics { reporter, label }) = &self.0.metrics {
            let hold_duration = time::elapsed_since(self.0.acquired_at);
            reporter.record("zk_recipes_hold_duration_seconds", &[*label], hold_duration);
        }
        was_active
    }
}
