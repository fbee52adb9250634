//! The semaphore: a queue of permit nodes, of which the first `permits` are held, and a mutex that
//! guards the entry to that queue.
//!
//! Only the holder of the mutex waits in the permit queue. So two callers never each hold a part of
//! what they need, and Curator's clients, which count all permit nodes, are not starved.

use std::sync::Once;
use std::time::Duration;

use tracing::warn;
use zk_recipes_core::{Client, Error, ErrorKind, Result, Session, ZPath};
use zk_recipes_toolkit::__private::{
    restart_if_unpolled, spawn_eager, time, with_own_marker, without_waiting_for_writes,
};
use zk_recipes_toolkit::{
    self as toolkit, Admission, Contender, Participant, WaitingLine, retry_until_connected,
};

use crate::{LockGuard, Permit, permit_nodes};

/// Bounds the cost of one acquire call: each permit takes a node and a watch.
const MAX_PERMITS_PER_REQUEST: usize = 1000;

/// A fair semaphore, which can share its path with Curator's `InterProcessSemaphoreV2`. It holds
/// nothing until it is acquired, and is cheap to clone.
///
/// ```no_run
/// # use zk_recipes_lock::Semaphore;
/// # async fn download() {}
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let permit = Semaphore::new(&client, "/downloads", 3)?.acquire().await?;
/// if permit.while_held(download()).await.is_none() {
///     eprintln!("the permit is lost");
/// }
/// permit.release().await
/// # }
/// ```
///
/// Use the same number of `permits` in all processes that share a path. If they differ, the lowest
/// applies for as long as its process holds permits or is ahead in the queue, and a warning is
/// logged.
#[derive(Clone, Debug)]
#[doc(alias = "InterProcessSemaphoreV2", alias = "InterProcessSemaphoreMutex")]
pub struct Semaphore {
    mutex_queue: WaitingLine,
    permit_queue: WaitingLine,
    path: ZPath,
    permit_limit: usize,
}

impl Semaphore {
    /// Creates a semaphore at `path` with this number of `permits`, without sending a request.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, or if `permits` is 0.
    pub fn new(client: &Client, path: impl AsRef<str>, permits: usize) -> Result<Self> {
        let path = ZPath::new(path)?;
        if permits == 0 {
            let cause = "`permits` is 0, but must be at least 1";
            let error = Error::new(ErrorKind::InvalidArgument, "create Semaphore", cause);
            return Err(error.with_path(path));
        }
        let mutex_queue = WaitingLine::new(client, path.child("locks")?, "lock-")?;
        let permit_queue = WaitingLine::new(client, path.child("leases")?, "lease-")?;
        let permit_queue = permit_queue
            .recipe("semaphore")
            .admission(create_lock_predicate(path.clone(), permits));
        let mutex_queue = without_waiting_for_writes(mutex_queue)
            .recipe("semaphore_queue")
            .tolerate_suspension(true);
        Ok(Self { mutex_queue, permit_queue, path, permit_limit: permits })
    }

    /// Sets whether a holder keeps its permits through a disconnect that ends within its lease. By
    /// default it loses them as soon as the connection is suspended.
    #[must_use]
    pub fn tolerate_suspension(self, tolerate: bool) -> Self {
        Self { permit_queue: self.permit_queue.tolerate_suspension(tolerate), ..self }
    }

    /// Sets the id that other clients read from this [`Participant`]. The default is `PID@HOST`.
    #[must_use]
    pub fn id(self, id: impl AsRef<str>) -> Self {
        self.data(id.as_ref())
    }

    /// Sets the data of the contender's nodes to arbitrary bytes, instead of an [`id`](Self::id).
    #[must_use]
    pub fn data(self, data: impl AsRef<[u8]>) -> Self {
        Self {
            mutex_queue: self.mutex_queue.data(&data),
            permit_queue: self.permit_queue.data(data),
            ..self
        }
    }

    /// Waits for one permit, through any outage. If the session ends during the wait, it joins the
    /// queue again.
    ///
    /// It is cancel-safe: dropping the future leaves the queue. A future that is woken and then not
    /// polled for five seconds also leaves the queue, and joins it again at its next poll.
    ///
    /// # Errors
    /// The server's error if it rejects a request, such as `NoAuth`, or `Closed` if the client is
    /// closed. `InvalidData` if kazoo's semaphore has a lease at this path.
    pub async fn acquire(&self) -> Result<Permit> {
        self.acquire_many(1).await
    }

    /// As [`acquire`](Self::acquire), for `count` permits at once. Such calls cannot deadlock each
    /// other. Curator acquires its leases one at a time, so a Java call for several can still
    /// deadlock.
    ///
    /// ```no_run
    /// # use zk_recipes_lock::Semaphore;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let cores = Semaphore::new(&client, "/cores", 16)?.acquire_many(4).await?;
    /// assert_eq!(cores.count(), 4);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if `count` is 0, more than the semaphore's permits, or more than 1,000.
    /// The server's error if it rejects a request, such as `NoAuth`, or `Closed` if the client is
    /// closed. `InvalidData` if kazoo's semaphore has a lease at this path.
    pub async fn acquire_many(&self, count: usize) -> Result<Permit> {
        restart_if_unpolled(self.permit_queue.client(), || self.clone().wait_for_permits(count))
            .await
    }

    async fn wait_for_permits(self, count: usize) -> Result<Permit> {
        let permit_queue = self.create_request_queue(count)?;
        loop {
            // Spawned, so that the mutex is released as soon as the permits are acquired, even if
            // the caller does not poll.
            let acquired = spawn_eager(
                permit_queue.client(),
                acquire_through_mutex(self.mutex_queue.clone(), permit_queue.clone()),
            );
            let (guard, ()) = tokio::try_join!(biased; acquired, self.check_no_kazoo_leases())?;
            if guard.is_held() {
                return Ok(Permit { guard, count });
            }
        }
    }

    /// As [`acquire`](Self::acquire), but returns `None` once `timeout` has passed. Zero means
    /// [`try_acquire`](Self::try_acquire). It is cancel-safe.
    ///
    /// # Errors
    /// The server's error if it rejects a request, such as `NoAuth`, or `Closed` if the client is
    /// closed. `InvalidData` if kazoo's semaphore has a lease at this path.
    pub async fn acquire_timeout(&self, timeout: Duration) -> Result<Option<Permit>> {
        if timeout.is_zero() {
            return self.try_acquire().await;
        }
        toolkit::timeout(timeout, self.acquire()).await.transpose()
    }

    /// Acquires a permit if one is free. It is cancel-safe.
    ///
    /// # Errors
    /// The server's error if it rejects a request, such as `NoAuth`, or `Closed` if the client is
    /// closed. `InvalidData` if kazoo's semaphore has a lease at this path. A connection error if
    /// there is no connection or the session ends.
    pub async fn try_acquire(&self) -> Result<Option<Permit>> {
        self.try_acquire_many(1).await
    }

    /// Acquires `count` permits if that many are free, and otherwise none. It is cancel-safe.
    ///
    /// # Errors
    /// `InvalidArgument` if `count` is 0, more than the semaphore's permits, or more than 1,000.
    /// The server's error if it rejects a request, such as `NoAuth`, or `Closed` if the client is
    /// closed. `InvalidData` if kazoo's semaphore has a lease at this path. A connection error if
    /// there is no connection or the session ends.
    pub async fn try_acquire_many(&self, count: usize) -> Result<Option<Permit>> {
        restart_if_unpolled(self.permit_queue.client(), || self.clone().acquire_if_free(count))
            .await
    }

    async fn acquire_if_free(self, count: usize) -> Result<Option<Permit>> {
        // This call never waits in the permit queue, so it does not need the mutex.
        let mut entry = self.create_request_queue(count)?.place();
        let (hold, ()) = tokio::try_join!(biased; entry.try_turn(), self.check_no_kazoo_leases())?;
        Ok(hold.map(|hold| Permit { guard: LockGuard { hold, entry }, count }))
    }

    /// Reads the current holders from the server, with one entry for each permit.
    ///
    /// # Errors
    /// `NoAuth` if the client may not read the nodes, a connection error such as `ConnectionLoss`,
    /// or `Closed` if the client is closed. `InvalidData` if kazoo's semaphore has a lease at this
    /// path.
    #[doc(alias = "getParticipantNodes")]
    pub async fn holders(&self) -> Result<Vec<Participant>> {
        let (nodes, ()) =
            tokio::try_join!(biased; self.permit_queue.contenders(), self.check_no_kazoo_leases())?;
        self.permit_queue
            .participants(&permit_nodes::select_holders(&nodes, Contender::name, self.permit_limit))
            .await
    }

    /// Fails if kazoo's semaphore uses this path. Its leases are direct children of the semaphore's
    /// znode, with names of 32 hex digits. It counts the children `locks` and `leases` as leases
    /// too, so the two implementations cannot share permits.
    async fn check_no_kazoo_leases(&self) -> Result<()> {
        let is_kazoo_lease =
            |name: &String| name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let list_children = |session: Session| async move { session.children(&self.path).await };
        if retry_until_connected(self.permit_queue.client(), list_children)
            .await
            .is_ok_and(|names| names.iter().any(is_kazoo_lease))
        {
            let cause = "kazoo's Semaphore has a lease at this path, and its node layout is \
                incompatible; use separate paths";
            return Err(
                Error::new(ErrorKind::InvalidData, "use Semaphore", cause).with_path(&self.path)
            );
        }
        Ok(())
    }

    /// Returns the permit queue, configured with the node count and the node names of one acquire
    /// call for `count` permits.
    fn create_request_queue(&self, count: usize) -> Result<WaitingLine> {
        let max_count = self.permit_limit.min(MAX_PERMITS_PER_REQUEST);
        if !(1..=max_count).contains(&count) {
            let cause = format!(
                "`count` is {count}, but must be between 1 and {max_count}: `permits` is {}, and \
                 one call acquires at most {MAX_PERMITS_PER_REQUEST}",
                self.permit_limit
            );
            let error = Error::new(ErrorKind::InvalidArgument, "acquire permits of", cause);
            return Err(error.with_path(&self.path));
        }
        with_own_marker(
            self.permit_queue.clone().weight(count),
            &permit_nodes::format_name_prefix(self.permit_limit, count, time::rng().u32(..)),
        )
    }
}

/// Returns the lock predicate of the permit queue. It admits a node that has fewer predecessors
/// than the lowest permit limit among `own_limit` and the names of those predecessors.
fn create_lock_predicate(path: ZPath, own_limit: usize) -> impl Fn(&[Contender]) -> Admission<'_> {
    const MISMATCH_MESSAGE: &str = "processes give a semaphore different numbers of permits";
    let warn_once = Once::new();
    move |predecessors| {
        let limits = || {
            predecessors.iter().map(Contender::name).filter_map(permit_nodes::parse_permit_limit)
        };
        if let Some(other_limit) = limits().find(|limit| *limit != own_limit) {
            warn_once.call_once(|| {
                warn!(%path, ours = own_limit, theirs = other_limit, "{MISMATCH_MESSAGE}");
            });
        }
        let lowest_limit = limits().fold(own_limit, usize::min);
        match predecessors {
            _ if predecessors.len() < lowest_limit => Admission::Now,
            [predecessor] => Admission::after(predecessor),
            _ => Admission::AfterAny,
        }
    }
}

/// Waits in `permit_queue` while it holds the mutex, and starts again if the mutex is lost.
async fn acquire_through_mutex(
    mutex_queue: WaitingLine,
    permit_queue: WaitingLine,
) -> Result<LockGuard> {
    loop {
        let mut mutex_entry = mutex_queue.place();
        let mutex_hold = mutex_entry.wait_for_turn().await?;
        let mut entry = permit_queue.place();
        if let Some(hold) = mutex_hold.while_held(entry.wait_for_turn()).await {
            return Ok(LockGuard { hold: hold?, entry });
        }
    }
}
