//! Optimistic updates of a node that other clients also write.

use zk_recipes_core::__private::{HasClientContext, Update};
use zk_recipes_core::{Client, Result, Stat, ZPath};

/// A read-modify-write loop on one node. Each write expects the version that was read, so no other
/// client's write is lost.
///
/// ```no_run
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// # use zk_recipes_toolkit::CompareAndSet;
/// CompareAndSet::new(&client, "/log")?.update(|old| Ok([old, b"started\n"].concat())).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct CompareAndSet {
    client: Client,
    path: ZPath,
    compressed: bool,
}

impl CompareAndSet {
    /// Prepares to update the node at `path`. It sends no request.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self { client: client.clone(), path: ZPath::new(path)?, compressed: false })
    }

    /// Whether the data is stored with gzip. The default is `false`.
    #[must_use]
    pub fn compressed(self, compressed: bool) -> Self {
        Self { compressed, ..self }
    }

    /// Reads the data, passes it to `change`, writes the result back, and returns the new stat. If
    /// someone else writes in between, `change` runs again after a short random pause. It never
    /// runs again after a write that may have applied.
    ///
    /// # Errors
    /// Those of `change`, and of a get and a set under the client's retry policy.
    ///
    /// # Cancel safety
    /// If the future is dropped, the change applies at most once.
    pub async fn update(&self, mut change: impl FnMut(&[u8]) -> Result<Vec<u8>>) -> Result<Stat> {
        let Self { client, path, compressed } = self;
        let update =
            Update { context: client.context(), path, compressed: *compressed, creates: false };
        Ok(update.run_always(|stored| Ok(Some(((), change(stored)?)))).await?.1)
    }
}
