//! Deleting a node or a subtree, optionally with retries in the background.

use zk_recipes_connection::operation::{Deletion, OperationContext, WriteDependencies};

use super::macros::request;
use crate::{Result, Stat, ZPath};

/// Deletes a node.
///
/// After a lost reply the client reads back the node, and resends the request if the node is older
/// than the request. A missing node is a success with [`if_exists`](Self::if_exists). Otherwise the
/// error has [`may_have_applied`](crate::Error::may_have_applied) set, and a new node at the path
/// is not deleted.
#[must_use = "requests do nothing unless awaited"]
pub struct Delete {
    pub(crate) operation: OperationContext,
    pub(crate) deletion: Deletion,
}

request!("delete": Delete -> ());

impl Delete {
    pub(crate) fn new(operation: OperationContext, path: Result<ZPath>) -> Self {
        let deletion =
            Deletion { path, version: None, recursive: false, if_exists: false, guaranteed: None };
        Self { operation, deletion }
    }

    /// Fails with [`BadVersion`](crate::ErrorKind::BadVersion) unless the node has this version.
    #[doc(alias = "withVersion")]
    pub fn version(mut self, version: i32) -> Self {
        self.deletion.version = Some(version);
        self
    }

    /// Deletes the node's descendants too. That is not atomic: an error after the first delete has
    /// [`may_have_applied`](crate::Error::may_have_applied) set.
    #[doc(alias = "deletingChildrenIfNeeded")]
    pub fn recursive(mut self) -> Self {
        self.deletion.recursive = true;
        self
    }

    /// Succeeds if the node is missing.
    #[doc(alias = "quietly")]
    pub fn if_exists(mut self) -> Self {
        self.deletion.if_exists = true;
        self
    }

    /// Declares that repeating the delete is safe, even if that deletes a node that another client
    /// has created in between. The request is then resent if its outcome is unknown after a lost
    /// reply.
    pub fn idempotent(mut self) -> Self {
        self.operation.is_idempotent = true;
        self
    }

    /// Deletes only the node that `stat` was read from. It also succeeds if that node is already
    /// gone, and does not delete a new node at the same path.
    ///
    /// If the retries run out, or the future is dropped after its first poll, the delete continues
    /// in the background until that node is gone or the client is closed. ZooKeeper cannot make a
    /// delete depend on a node's `czxid`. So the node is read first, and the delete, one round trip
    /// later, expects the version that was read.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let owner = client.create("/owner", "w1").ephemeral().await?;
    /// client.delete(owner.path()).guaranteed(owner.stat()).await?;
    /// # Ok(()) }
    /// ```
    pub fn guaranteed(mut self, stat: &Stat) -> Self {
        self.deletion.guaranteed = Some(*stat);
        self
    }

    /// Runs the delete in the background, until it is answered or the client is closed, and logs a
    /// failure. It needs no runtime, so a `Drop` can use it. It is ordered after the client's
    /// earlier writes but can overtake its reads, and [`Client::close`](crate::Client::close) waits
    /// for it.
    ///
    /// ```no_run
    /// # use zk_recipes_core::Created;
    /// # use zk_recipes_core::Client;
    /// struct Claim(Client, Created);
    ///
    /// impl Drop for Claim {
    ///     fn drop(&mut self) {
    ///         self.0.delete(self.1.path()).guaranteed(self.1.stat()).detach();
    ///     }
    /// }
    /// ```
    #[doc(alias = "inBackground")]
    pub fn detach(self) {
        drop(self.deletion.run_in_background(self.operation, WriteDependencies::REQUESTS));
    }

    fn run(&mut self) -> impl Future<Output = Result<()>> {
        self.deletion.run(&mut self.operation)
    }
}
