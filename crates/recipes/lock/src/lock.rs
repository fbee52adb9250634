//! The mutex and the read-write lock.

use std::time::Duration;

use zk_recipes_core::{Client, Error, ErrorKind, Result};
use zk_recipes_toolkit::__private::{
    GRACE_PERIOD, PendingWrite, restart_if_unpolled, running_task,
};
use zk_recipes_toolkit::{
    self as toolkit, Admission, Contender, Participant, RunningTask, WaitingLine,
};

use crate::{LockGuard, LockTurn, revocation};

/// The text before the sequence number in a node's name. All but the last are Curator's.
const MUTEX_NAME_PREFIX: &str = "lock-";
const READER_NAME_PREFIX: &str = "__READ__";
const WRITER_NAME_PREFIX: &str = "__WRIT__";
const KAZOO_READER_NAME_PREFIX: &str = "__rlock__";

/// A fair lock: a mutex, or one side of a [`ReadWriteLock`]. It holds nothing until it is
/// acquired, and is cheap to clone.
#[derive(Clone, Debug)]
#[doc(alias = "InterProcessMutex", alias = "Mutex")]
pub struct Lock {
    pub(crate) queue: WaitingLine,
    grace_period: Duration,
}

impl Lock {
    fn from_queue(queue: WaitingLine) -> Self {
        Self { queue, grace_period: GRACE_PERIOD }
    }

    /// Creates a mutex at `path`, without sending a request. It and Curator's `InterProcessMutex`
    /// at the same path exclude each other.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self::from_queue(WaitingLine::new(client, path, MUTEX_NAME_PREFIX)?.recipe("lock")))
    }

    /// Sets whether a holder keeps the lock through a disconnect that ends within its lease. By
    /// default it loses the lock as soon as the connection is suspended.
    #[must_use]
    pub fn tolerate_suspension(self, tolerate: bool) -> Self {
        Self { queue: self.queue.tolerate_suspension(tolerate), ..self }
    }

    /// Sets the id that other clients read from this [`Participant`]. The default is `PID@HOST`.
    #[must_use]
    pub fn id(self, id: impl AsRef<str>) -> Self {
        self.data(id.as_ref())
    }

    /// Sets the data of the contender's node to arbitrary bytes, instead of an [`id`](Self::id).
    #[must_use]
    pub fn data(self, data: impl AsRef<[u8]>) -> Self {
        Self { queue: self.queue.data(data), ..self }
    }

    /// Sets how long the task of [`run`](Self::run) may continue after the shutdown signal. The
    /// default is ten seconds.
    #[must_use]
    pub fn grace_period(self, period: Duration) -> Self {
        Self { grace_period: period, ..self }
    }

    /// Acquires the lock, runs `task`, releases the lock, and returns the task's output.
    /// [`until`](RunningTask::until) adds a signal for a graceful shutdown.
    ///
    /// ```no_run
    /// # async fn migrate(token: i64) {}
    /// # async fn example(lock: zk_recipes_lock::Lock, shutdown: impl Future) -> zk_recipes_core::Result<()> {
    /// let output = lock.run(async |context| migrate(context.token()).await).until(shutdown).await?;
    /// println!("the task has finished: {}", output.is_some());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// `NotHeld` if the lock is lost, which drops the task immediately. The server's error if it
    /// rejects a request, such as `NoAuth`, or `Closed` if the client is closed.
    ///
    /// # Cancel safety
    /// Dropping the future drops the task, and then releases the lock.
    pub fn run<F: FnOnce(LockTurn) -> R, R: Future<Output = T>, T>(
        &self,
        task: F,
    ) -> RunningTask<impl Future<Output = Result<Option<T>>> + use<F, R, T>> {
        let lock = self.clone();
        running_task(|shutdown| async move {
            let Some(guard) = shutdown.unless_requested(lock.acquire()).await.transpose()? else {
                return Ok(None);
            };
            let context = LockTurn { hold: guard.hold.clone(), shutdown: shutdown.clone() };
            let lost_error = || {
                let cause = "the lock was lost before `task` finished, so `task` was cancelled";
                Error::new(ErrorKind::NotHeld, "run the task under the lock", cause)
                    .with_path(lock.queue.path())
            };
            let output = guard
                .hold
                .while_held(shutdown.within_grace(lock.grace_period, task(context)))
                .await
                .ok_or_else(lost_error)?;
            // If the release fails, it continues in the background.
            let _ = guard.release().await;
            Ok(output)
        })
    }

    /// Waits for the lock, through any outage. If the session ends during the wait, it joins the
    /// queue again.
    ///
    /// It is cancel-safe: dropping the future leaves the queue. A future that is woken and then not
    /// polled for five seconds also leaves the queue, and joins it again at its next poll.
    ///
    /// # Errors
    /// The server's error if it rejects a request, such as `NoAuth`, or `Closed` if the client is
    /// closed.
    pub async fn acquire(&self) -> Result<LockGuard> {
        restart_if_unpolled(self.queue.client(), || self.clone().enqueue_and_wait()).await
    }

    /// Enqueues a node and waits for the lock. Call it inside `restart_if_unpolled`.
    pub(crate) async fn enqueue_and_wait(self) -> Result<LockGuard> {
        let mut entry = self.queue.place();
        Ok(LockGuard { hold: entry.wait_for_turn().await?, entry })
    }

    /// As [`acquire`](Self::acquire), but returns `None` once `timeout` has passed. That can happen
    /// with a free lock too, if there is no connection or the timeout is shorter than two round
    /// trips. Zero means [`try_acquire`](Self::try_acquire). It is cancel-safe.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(lock: zk_recipes_lock::Lock) -> zk_recipes_core::Result<()> {
    /// match lock.acquire_timeout(Duration::from_secs(5)).await? {
    ///     Some(guard) => println!("acquired with token {}", guard.token()),
    ///     None => println!("timed out"),
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// The server's error if it rejects a request, such as `NoAuth`, or `Closed` if the client is
    /// closed.
    pub async fn acquire_timeout(&self, timeout: Duration) -> Result<Option<LockGuard>> {
        if timeout.is_zero() {
            return self.try_acquire().await;
        }
        toolkit::timeout(timeout, self.acquire()).await.transpose()
    }

    /// Acquires the lock if nobody holds it or waits for it. It is cancel-safe.
    ///
    /// # Errors
    /// The server's error if it rejects a request, such as `NoAuth`, or `Closed` if the client is
    /// closed. A connection error if there is no connection or the session ends.
    pub async fn try_acquire(&self) -> Result<Option<LockGuard>> {
        restart_if_unpolled(self.queue.client(), || self.clone().acquire_if_free()).await
    }

    /// Tries to acquire the lock. The caller applies the timeout for a future that is not polled.
    pub(crate) async fn acquire_if_free(self) -> Result<Option<LockGuard>> {
        let mut entry = self.queue.place();
        Ok(entry.try_turn().await?.map(|hold| LockGuard { hold, entry }))
    }

    /// Reads the lock's holders and waiters from the server, sorted by sequence number. The two
    /// sides of a [`ReadWriteLock`] return the same list.
    ///
    /// # Errors
    /// `NoAuth` if the client may not read the nodes, a connection error such as `ConnectionLoss`,
    /// or `Closed` if the client is closed.
    #[doc(alias = "getParticipantNodes")]
    pub async fn participants(&self) -> Result<Vec<Participant>> {
        self.read_participants(&self.queue.contenders().await?).await
    }

    async fn read_participants(&self, contenders: &[Contender]) -> Result<Vec<Participant>> {
        revocation::restore_ids(self.queue.client(), self.queue.participants(contenders).await?)
            .await
    }

    /// Reads the [`participants`](Self::participants) that hold the lock: the first one, or all
    /// readers at the front of the queue.
    ///
    /// # Errors
    /// `NoAuth` if the client may not read the nodes, a connection error such as `ConnectionLoss`,
    /// or `Closed` if the client is closed.
    pub async fn holders(&self) -> Result<Vec<Participant>> {
        let mut contenders = self.queue.contenders().await?;
        let reader_count = contenders.iter().take_while(|contender| is_reader(contender)).count();
        contenders.truncate(reader_count.max(1));
        self.read_participants(&contenders).await
    }

    /// Asks the current [`holders`](Self::holders) to release the lock, and returns those that it
    /// has asked. The request overwrites the data of their nodes, but `participants` and `holders`
    /// still return their ids.
    ///
    /// Revocation is cooperative. A holder observes the request through [`LockGuard::revoked`], or
    /// in Java if it has called `makeRevocable`.
    ///
    /// ```no_run
    /// # async fn example(lock: zk_recipes_lock::Lock) -> zk_recipes_core::Result<()> {
    /// for holder in lock.revoke().await? {
    ///     println!("asked {} to release the lock", holder.id());
    /// }
    /// let guard = lock.acquire().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// `NoAuth` if the client may not read or write the holders' nodes, a connection error such as
    /// `ConnectionLoss`, or `Closed` if the client is closed.
    #[doc(alias = "Revoker", alias = "attemptRevoke")]
    pub async fn revoke(&self) -> Result<Vec<Participant>> {
        let _pending_write = PendingWrite::begin(self.queue.client());
        let mut revoked_holders = Vec::new();
        for holder in self.holders().await? {
            if revocation::request_revocation(self.queue.client(), &holder).await? {
                revoked_holders.push(holder);
            }
        }
        revocation::delete_orphaned_backups(self.queue.client(), self.queue.path()).await?;
        Ok(revoked_holders)
    }

    /// Force-releases the lock of one of the [`holders`](Self::holders), by deleting its node. This
    /// never affects a later holder. The next contender acquires the lock immediately, and `holder`
    /// detects the loss one round trip later, if its process is running.
    ///
    /// # Errors
    /// `NoNode` if the node of `holder` no longer exists. `InvalidArgument` if `holder` belongs to
    /// another lock. `NoAuth` if the client may not delete the node, or a connection error.
    #[doc(alias = "force_release")]
    pub async fn break_hold(&self, holder: &Participant) -> Result<()> {
        if holder.path().parent().as_ref() != Some(self.queue.path()) {
            let lock_path = self.queue.path().as_str();
            let cause = format!("`holder` is not a child of the lock path {lock_path:?}");
            let error = Error::new(ErrorKind::InvalidArgument, "force-release", cause);
            return Err(error.with_path(holder.path()));
        }
        self.queue.client().delete(holder.path()).await?;
        revocation::delete_orphaned_backups(self.queue.client(), self.queue.path()).await
    }
}

/// A fair lock for many readers or one writer, which can share its path with Curator's
/// `InterProcessReadWriteLock`. A reader waits for the writers that are ahead of it in the queue.
///
/// ```no_run
/// # use zk_recipes_lock::ReadWriteLock;
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let table = ReadWriteLock::new(&client, "/locks/table")?;
/// let read_guard = table.read().acquire().await?;
/// read_guard.release().await?;
/// let write_guard = table.write().acquire().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "InterProcessReadWriteLock", alias = "RwLock")]
pub struct ReadWriteLock {
    read: Lock,
    write: Lock,
}

impl ReadWriteLock {
    /// Creates a read-write lock at `path`, without sending a request.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        let read = WaitingLine::new(client, &path, READER_NAME_PREFIX)?
            .recipe("read_lock")
            .admission(admit_reader);
        Ok(Self {
            read: Lock::from_queue(read),
            write: Lock::from_queue(
                WaitingLine::new(client, path, WRITER_NAME_PREFIX)?.recipe("write_lock"),
            ),
        })
    }

    /// Returns the read lock.
    pub fn read(&self) -> Lock {
        self.read.clone()
    }

    /// Returns the write lock.
    pub fn write(&self) -> Lock {
        self.write.clone()
    }
}

/// The lock predicate of a reader: it waits for the last writer among its `predecessors`.
fn admit_reader(predecessors: &[Contender]) -> Admission<'_> {
    predecessors.iter().rfind(|contender| !is_reader(contender)).into()
}

fn is_reader(contender: &Contender) -> bool {
    [READER_NAME_PREFIX, KAZOO_READER_NAME_PREFIX].contains(&contender.marker())
}
