//! Acquiring several locks together.

use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use zk_recipes_core::{Client, Error, ErrorKind, Op, Result};
use zk_recipes_toolkit::__private::restart_if_unpolled;
use zk_recipes_toolkit::{self as toolkit, GuardedTransaction};

use crate::{Lock, LockGuard};

/// Several locks that are held together. They are acquired in the order of their paths, so two
/// `MultiLock`s cannot deadlock. Curator's `InterProcessMultiLock` on the same paths is safe only
/// if its paths are sorted.
///
/// ```no_run
/// # use zk_recipes_core::Op;
/// # use zk_recipes_lock::MultiLock;
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let both = MultiLock::new(&client, ["/locks/bob", "/locks/alice"])?.acquire().await?;
/// both.transaction([Op::set("/accounts/alice", "90"), Op::set("/accounts/bob", "110")]).await?;
/// both.release().await
/// # }
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "InterProcessMultiLock")]
pub struct MultiLock {
    first: Lock,
    others: Vec<Lock>,
}

impl MultiLock {
    /// Creates a mutex at each of `paths`, without sending a request. Duplicate paths are ignored.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, or if `paths` is empty.
    pub fn new(client: &Client, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let mut paths: Vec<_> = paths.into_iter().map(|path| path.as_ref().to_owned()).collect();
        paths.sort_unstable();
        paths.dedup();
        let locks = paths.iter().map(|path| Lock::new(client, path));
        Self::from_locks(locks.collect::<Result<Vec<_>>>()?)
    }

    /// Combines existing locks, which keep their options. They may be sides of read-write locks.
    ///
    /// ```no_run
    /// # use zk_recipes_lock::{Lock, MultiLock, ReadWriteLock};
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let source = ReadWriteLock::new(&client, "/locks/source")?.read();
    /// let target = Lock::new(&client, "/locks/target")?;
    /// let both = MultiLock::from_locks([source, target])?.acquire().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// `InvalidArgument` if `locks` is empty, if two locks have the same path, or if their
    /// namespaces differ.
    pub fn from_locks(locks: impl IntoIterator<Item = Lock>) -> Result<Self> {
        let invalid_argument =
            |cause: &str| Error::new(ErrorKind::InvalidArgument, "create MultiLock", cause);
        let mut locks = Vec::from_iter(locks);
        locks.sort_by(|left, right| left.queue.path().as_str().cmp(right.queue.path().as_str()));
        for (previous, current) in locks.iter().zip(locks.iter().skip(1)) {
            let expected = previous.queue.client().namespace();
            let found = current.queue.client().namespace();
            if found != expected {
                return Err(invalid_argument(&format!(
                    "all `locks` must have the same namespace, but found {:?} and {:?}",
                    expected.as_str(),
                    found.as_str()
                )));
            } else if previous.queue.path() == current.queue.path() {
                let error = invalid_argument("`locks` contains this path more than once");
                return Err(error.with_path(current.queue.path()));
            }
        }
        let mut locks = locks.into_iter();
        let first =
            locks.next().ok_or_else(|| invalid_argument("`locks` (or `paths`) is empty"))?;
        Ok(Self { first, others: locks.collect() })
    }

    /// Waits for all the locks, through any outage. If one is lost before the last is acquired, it
    /// releases the rest and starts again. It is cancel-safe.
    ///
    /// # Errors
    /// The server's error if it rejects a request, such as `NoAuth`, or `Closed` if the client is
    /// closed. No lock is held after an error.
    pub async fn acquire(&self) -> Result<MultiLockGuard> {
        restart_if_unpolled(self.first.queue.client(), || self.clone().acquire_all()).await
    }

    async fn acquire_all(self) -> Result<MultiLockGuard> {
        'restart: loop {
            let mut acquired = MultiLockGuard {
                first: self.first.clone().enqueue_and_wait().await?,
                others: Vec::new(),
            };
            for lock in &self.others {
                let guard = tokio::select! {
                    biased;
                    () = acquired.lost() => continue 'restart,
                    guard = lock.clone().enqueue_and_wait() => guard?,
                };
                acquired.others.push(guard);
            }
            return Ok(acquired);
        }
    }

    /// As [`acquire`](Self::acquire), but returns `None` once `timeout` has passed. The timeout
    /// covers all the locks together. Zero means [`try_acquire`](Self::try_acquire). It is
    /// cancel-safe.
    ///
    /// # Errors
    /// The server's error if it rejects a request, such as `NoAuth`, or `Closed` if the client is
    /// closed.
    pub async fn acquire_timeout(&self, timeout: Duration) -> Result<Option<MultiLockGuard>> {
        if timeout.is_zero() {
            return self.try_acquire().await;
        }
        toolkit::timeout(timeout, self.acquire()).await.transpose()
    }

    /// Acquires all the locks if all are free, and otherwise none. It is cancel-safe.
    ///
    /// # Errors
    /// The server's error if it rejects a request, such as `NoAuth`, or `Closed` if the client is
    /// closed. A connection error if there is no connection or the session ends.
    pub async fn try_acquire(&self) -> Result<Option<MultiLockGuard>> {
        restart_if_unpolled(self.first.queue.client(), || self.clone().try_acquire_all()).await
    }

    async fn try_acquire_all(self) -> Result<Option<MultiLockGuard>> {
        let Some(first) = self.first.acquire_if_free().await? else { return Ok(None) };
        let mut acquired = MultiLockGuard { first, others: Vec::new() };
        for lock in self.others {
            let Some(guard) = lock.acquire_if_free().await? else {
                return acquired.release().await.map(|()| None);
            };
            acquired.others.push(guard);
        }
        Ok(Some(acquired))
    }
}

/// The locks of a [`MultiLock`], once acquired. Dropping it releases them in the background.
#[derive(Debug)]
#[must_use = "dropping the guard releases the locks"]
pub struct MultiLockGuard {
    first: LockGuard,
    others: Vec<LockGuard>,
}

impl MultiLockGuard {
    /// Returns the guard of the lock at `path`, which has that lock's [`token`](LockGuard::token).
    pub fn guard(&self, path: impl AsRef<str>) -> Option<&LockGuard> {
        let is_at_path = |guard: &&LockGuard| {
            guard.hold.path().parent().is_some_and(|lock| lock.as_str() == path.as_ref())
        };
        self.guards().find(is_at_path)
    }

    /// Returns whether all the locks are still held. This sends no request.
    pub fn is_held(&self) -> bool {
        self.guards().all(LockGuard::is_held)
    }

    /// Waits until any of the locks is no longer held. It is cancel-safe.
    pub async fn lost(&self) {
        let mut losses: FuturesUnordered<_> = self.guards().map(LockGuard::lost).collect();
        losses.next().await;
    }

    /// Runs `work`. Drops it and returns `None` as soon as any of the locks is lost.
    pub async fn while_held<F: IntoFuture>(&self, work: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            () = self.lost() => None,
            output = work.into_future() => Some(output),
        }
    }

    /// Commits writes that the server applies only while the nodes of all the locks exist.
    ///
    /// # Errors
    /// [`NotHeld`](ErrorKind::NotHeld) if any of the locks is lost. Otherwise the error of the
    /// failed operation, such as `NoNode` or `BadVersion`, or a connection error.
    pub fn transaction(&self, ops: impl IntoIterator<Item = Op>) -> GuardedTransaction {
        self.first.hold.transaction_with(self.others.iter().map(|other| other.hold.clone()), ops)
    }

    /// Releases all the locks, as [`LockGuard::release`] does.
    ///
    /// # Errors
    /// `ConnectionLoss` if no server confirms the release within five seconds. The release then
    /// continues in the background.
    pub async fn release(self) -> Result<()> {
        let guards = self.others.into_iter().rev().chain([self.first]);
        let releases: Vec<_> = guards.map(LockGuard::release).collect();
        try_join_all(releases).await.map(drop)
    }

    fn guards(&self) -> impl Iterator<Item = &LockGuard> {
        [&self.first].into_iter().chain(&self.others)
    }
}
