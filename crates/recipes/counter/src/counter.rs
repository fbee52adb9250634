//! The atomic counter.

use std::sync::Arc;

use zk_recipes_core::{Client, ErrorKind, Result};

use crate::number::{decode_number, encode_number};
use crate::writer::Writer;

/// A signed number in one znode, which Curator's `DistributedAtomicLong` can share. A missing or empty
/// node counts as 0. Concurrent calls on its clones are combined into one write, so give each task
/// a clone.
///
/// ```no_run
/// # use zk_recipes_counter::Counter;
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let ids = Counter::new(&client, "/ids")?;
/// let end = ids.add(100).await?;
/// println!("the ids {:?} are mine", end - 100..end);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "DistributedAtomicLong")]
pub struct Counter {
    writer: Arc<Writer>,
    /// The length of the stored number in bytes.
    width: usize,
}

impl Counter {
    /// The counter at `path`, stored in eight bytes. It sends no request.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, or for `/`.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self { writer: Writer::new(client, path.as_ref(), vec![0; 8])?, width: 8 })
    }

    /// As [`new`](Self::new), but stored in four bytes, as in Curator's `DistributedAtomicInteger`
    /// and `SharedCount`.
    ///
    /// # Errors
    /// Those of [`new`](Self::new).
    #[doc(alias = "DistributedAtomicInteger")]
    pub fn new_i32(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self { writer: Writer::new(client, path.as_ref(), vec![0; 4])?, width: 4 })
    }

    /// Reads the number from the server, after a [`sync`](Client::sync).
    ///
    /// # Errors
    /// Those of a get. `InvalidData` if the node has the wrong length or holds text.
    pub async fn get(&self) -> Result<i64> {
        let Writer { client, path, .. } = &*self.writer;
        client.sync().await?;
        match client.get(path).await {
            Err(error) if error.kind() == ErrorKind::NoNode => Ok(0),
            result => {
                let (data, _) = result?;
                decode_number(&data, self.width).map_err(|error| error.with_path(path))
            }
        }
    }

    /// Adds `amount`, which may be negative, and returns the new number.
    ///
    /// # Errors
    /// `InvalidData` if the node has the wrong length or holds text, and `InvalidArgument` if the sum does not fit.
    /// `ConnectionLoss` if there is no connection, and `SessionExpired`. Unless the error says
    /// [`may_have_applied`](zk_recipes_core::Error::may_have_applied), nothing was added.
    ///
    /// # Cancel safety
    /// A dropped call adds at most once, and not at all unless its write had been sent.
    #[doc(alias = "increment", alias = "decrement", alias = "subtract")]
    pub async fn add(&self, amount: i64) -> Result<i64> {
        Ok(self.update_number(move |old| i128::from(old) + i128::from(amount)).await? + amount)
    }

    /// Replaces the number, and returns the old one.
    ///
    /// # Errors
    /// Those of [`add`](Self::add).
    ///
    /// # Cancel safety
    /// As for [`add`](Self::add).
    #[doc(alias = "trySet")]
    pub async fn set(&self, number: i64) -> Result<i64> {
        self.update_number(move |_| number.into()).await
    }

    /// Replaces the number if it is `expected`, and says whether it was.
    ///
    /// ```no_run
    /// # async fn example(epoch: zk_recipes_counter::Counter) -> zk_recipes_core::Result<()> {
    /// let seen = epoch.get().await?;
    /// if !epoch.compare_and_set(seen, seen + 1).await? {
    ///     println!("someone else has changed it");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of [`add`](Self::add).
    ///
    /// # Cancel safety
    /// As for [`add`](Self::add).
    pub async fn compare_and_set(&self, expected: i64, new: i64) -> Result<bool> {
        Ok(self.update_number(move |old| if old == expected { new } else { old }.into()).await?
            == expected)
    }

    /// Applies `change`, and returns the previous number.
    async fn update_number(
        &self,
        change: impl Fn(i64) -> i128 + Send + Sync + 'static,
    ) -> Result<i64> {
        let width = self.width;
        let old = self
            .writer
            .update_data(move |old| encode_number(change(decode_number(old, width)?), width))
            .await?;
        decode_number(&old, width)
    }
}
