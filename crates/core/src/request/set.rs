//! Replacing a node's data.

use std::sync::Arc;

use zk_recipes_connection::compression::deflate;
use zk_recipes_connection::operation::{OperationContext, send_write};
use zk_recipes_connection::proto::{Request, SetData};

use super::macros::request;
use crate::{Result, Stat, ZPath};

/// Replaces a node's data, and returns its new stat.
///
/// After a lost reply the client reads back the node. If its data has not been set since, the
/// request is resent. Without a [`version`](Self::version), the set succeeds if the node holds this
/// data, one version after the last stat that this client received. Otherwise the error has
/// [`may_have_applied`](crate::Error::may_have_applied) set.
#[must_use = "requests do nothing unless awaited"]
pub struct Set {
    operation: OperationContext,
    path: Result<ZPath>,
    data: Arc<[u8]>,
    version: Option<i32>,
    compressed: bool,
}

request!("set": Set -> Stat);

impl Set {
    pub(crate) fn new(operation: OperationContext, path: Result<ZPath>, data: &[u8]) -> Self {
        Self { operation, path, data: data.into(), version: None, compressed: false }
    }

    /// Fails with [`BadVersion`](crate::ErrorKind::BadVersion) unless the node has this version.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let (old, stat) = client.get("/log").await?;
    /// client.set("/log", [&old[..], b"started\n"].concat()).version(stat.version()).await?;
    /// # Ok(()) }
    /// ```
    #[doc(alias = "withVersion")]
    pub fn version(self, version: i32) -> Self {
        Self { version: Some(version), ..self }
    }

    /// Stores the data with gzip, as Curator does.
    pub fn compressed(self) -> Self {
        Self { compressed: true, ..self }
    }

    /// Declares that repeating the write is safe, even over another client's write. The request is
    /// then resent if its outcome is unknown after a lost reply.
    pub fn idempotent(mut self) -> Self {
        self.operation.is_idempotent = true;
        self
    }

    async fn run(&mut self) -> Result<Stat> {
        let Self { operation, data, version, .. } = self;
        let path = operation.resolve_path(&self.path)?;
        if self.compressed {
            *data = deflate(data)?.into();
        }
        send_write(operation, Request::Set(SetData { path, data: data.clone(), version: *version }))
            .await?
            .stat()
    }
}
