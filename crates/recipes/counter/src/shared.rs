//! A value in one znode that every process watches, and may write.

use std::sync::Arc;

use zk_recipes_cache::{CacheStatus, Snapshot};
use zk_recipes_core::{Client, Error, ErrorKind, Result};
use zk_recipes_node_cache::NodeCache;
use zk_recipes_toolkit::__private::debug_fields;
use zk_recipes_toolkit::retrying_session;

use crate::number;
use crate::writer::Writer;

/// A [`SharedNode`] of bytes, as Curator's `SharedValue`.
#[doc(alias = "DistributedAtomicValue")]
pub type SharedValue = SharedNode<Vec<u8>>;

/// A [`SharedNode`] of a four-byte number, as Curator's `SharedCount`.
pub type SharedCount = SharedNode<i32>;

/// What a [`SharedNode`] can hold. No other crate can name it.
pub trait Stored: Clone + PartialEq + Send + Sync + 'static {
    fn decode(data: &[u8]) -> Result<Self>;
    fn encode(&self) -> Vec<u8>;
}

impl Stored for Vec<u8> {
    fn decode(data: &[u8]) -> Result<Self> {
        Ok(data.to_vec())
    }

    fn encode(&self) -> Vec<u8> {
        self.clone()
    }
}

impl Stored for i32 {
    fn decode(data: &[u8]) -> Result<Self> {
        number::decode_number(data, 4).map(|number| number as i32)
    }

    fn encode(&self) -> Vec<u8> {
        self.to_be_bytes().into()
    }
}

/// A local copy of a small value that any process may change: a [`SharedCount`] or a [`SharedValue`].
/// Clones share it; dropping the last one closes it.
///
/// ```no_run
/// # use zk_recipes_counter::SharedValue;
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let mode = SharedValue::start(&client, "/mode", "normal").await?;
/// if mode.compare_and_set("normal", "draining").await? {
///     assert_eq!(mode.get()?, b"draining");
/// }
/// # Ok(()) }
/// ```
///
/// While its node is missing, the value is the seed. The next write creates the node again.
#[derive(Clone)]
#[must_use = "dropping it stops following the value"]
pub struct SharedNode<T> {
    cache: NodeCache,
    writer: Arc<Writer>,
    seed: T,
    /// The `mzxid` of the node that this handle last returned from `changed`, or 0 if the node was missing.
    last_mzxid: Option<i64>,
}

impl<T: Stored> SharedNode<T> {
    /// Creates the node with `seed` unless it exists, reads it, and watches it on the client's runtime.
    ///
    /// # Errors
    /// An invalid path, no connection, the server's error, or a count of the wrong length.
    pub async fn start(client: &Client, path: impl AsRef<str>, seed: impl Into<T>) -> Result<Self> {
        let mut shared = Self::start_in_background(client, path, seed).await?;
        shared.writer.read_or_create_node(&retrying_session(client).await?).await?;
        shared.cache.sync().await?;
        shared.changed().await?;
        Ok(shared)
    }

    /// As [`start`](Self::start), but returns at once, with or without a connection, and creates nothing.
    /// The first [`changed`](Self::changed) waits for the first read.
    ///
    /// # Errors
    /// An invalid path.
    pub async fn start_in_background(
        client: &Client,
        path: impl AsRef<str>,
        seed: impl Into<T>,
    ) -> Result<Self> {
        let seed: T = seed.into();
        let writer = Writer::new(client, path.as_ref(), seed.encode())?;
        let cache = NodeCache::builder(client, &writer.path).start().await?;
        Ok(Self { cache, writer, seed, last_mzxid: None })
    }

    /// The last value that was read. It sends nothing.
    ///
    /// # Errors
    /// `ConnectionLoss` before the first read. `NoAuth` or `InvalidData` if the node cannot be read.
    #[doc(alias = "getCount", alias = "getValue")]
    pub fn get(&self) -> Result<T> {
        self.decode_value(&self.cache.snapshot())
    }

    /// Whether the value of [`get`](Self::get) is up to date. It is `false` before the first read,
    /// during an outage, and while the runtime is blocked or idle.
    pub fn is_current(&self) -> bool {
        self.cache.snapshot().status() == CacheStatus::Live
    }

    /// Waits until the node has been written since this handle started, or since this method last
    /// returned on it, and returns the value. Values that are replaced quickly may be skipped. It
    /// is cancel-safe.
    ///
    /// ```no_run
    /// # use zk_recipes_counter::SharedCount;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let mut limit = SharedCount::start(&client, "/limit", 10).await?;
    /// while let Ok(new) = limit.changed().await {
    ///     println!("the limit is now {new}");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// `InvalidData` for a count of the wrong length; the next call waits for a later write. `Closed` or
    /// `AuthFailed`, once it or its client has stopped.
    pub async fn changed(&mut self) -> Result<T> {
        let path = &self.writer.path;
        let last_mzxid = self.last_mzxid;
        let get_mzxid =
            |snapshot: &Snapshot| Some(snapshot.get(path).map_or(0, |node| node.mzxid()));
        let snapshot = self
            .cache
            .wait_until(|snapshot| snapshot.is_initialized() && get_mzxid(snapshot) != last_mzxid)
            .await?;
        self.last_mzxid = get_mzxid(&snapshot);
        self.decode_value(&snapshot)
    }

    /// Replaces the value. Unless the connection breaks, [`get`](Self::get) then has it or a later one.
    ///
    /// # Errors
    /// Those of [`Counter::add`](crate::Counter::add).
    ///
    /// # Cancel safety
    /// If the future is dropped, the write applies at most once.
    #[doc(alias = "setCount", alias = "setValue")]
    pub async fn set(&self, value: impl Into<T>) -> Result<()> {
        self.replace_value(None, value.into()).await.map(drop)
    }

    /// Replaces the value if the one on the server is `expected`, and returns whether it was.
    ///
    /// # Errors
    /// Those of [`Counter::add`](crate::Counter::add).
    ///
    /// # Cancel safety
    /// If the future is dropped, the write applies at most once.
    #[doc(alias = "trySetCount", alias = "trySetValue")]
    pub async fn compare_and_set(&self, expected: impl Into<T>, new: impl Into<T>) -> Result<bool> {
        let expected = expected.into();
        Ok(self.replace_value(Some(expected.clone()), new.into()).await? == expected)
    }

    /// Stops watching, for all handles. The node stays.
    pub async fn close(&self) {
        self.cache.close().await;
    }

    /// Writes `new` unless `expected` is set and differs from the stored value. Returns the previous value.
    async fn replace_value(&self, expected: Option<T>, new: T) -> Result<T> {
        let old = self.writer.update_data(move |data| {
            let old = T::decode(data)?;
            Ok(if expected.as_ref().is_none_or(|value| *value == old) {
                new.encode()
            } else {
                data.to_vec()
            })
        });
        let old = old.await?;
        let _ = self.cache.sync().await;
        T::decode(&old)
    }

    fn decode_value(&self, snapshot: &Snapshot) -> Result<T> {
        let value = match (snapshot.get(&self.writer.path), snapshot.problems().next()) {
            (Some(node), _) => T::decode(node.data().unwrap_or_default()),
            (None, Some(problem)) => Err(problem.error().clone()),
            (None, None) if snapshot.is_initialized() => Ok(self.seed.clone()),
            (None, None) => {
                let cause = "the first read has not completed; await `changed`, or use `start`";
                Err(Error::new(ErrorKind::ConnectionLoss, "get", cause))
            }
        };
        value.map_err(|error| error.with_path(&self.writer.path))
    }
}

debug_fields!(SharedNode<T>, |this| path: this.writer);
