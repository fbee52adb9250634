//! The single barrier: one node, which blocks waiters while it exists.

use std::sync::OnceLock;

use zk_recipes_core::{Client, ErrorKind, Result, Stat, ZPath};
use zk_recipes_toolkit::__private::PendingWrite;
use zk_recipes_toolkit::retry_until_connected;

/// Blocks waiters from when it is raised until it is lowered. It is cheap to clone.
///
/// ```no_run
/// # use zk_recipes_barrier::Barrier;
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let maintenance = Barrier::new(&client, "/maintenance")?;
/// maintenance.raise().await?;
/// maintenance.lower().await?;
///
/// // In each worker:
/// maintenance.lowered().await?;
/// # Ok(()) }
/// ```
///
/// Any node at the barrier's path raises it. For a barrier that is lowered when its process dies,
/// start a `PersistentNode` at that path.
#[derive(Clone, Debug)]
#[doc(alias = "DistributedBarrier")]
pub struct Barrier {
    client: Client,
    path: ZPath,
}

impl Barrier {
    /// Creates a handle for the barrier at `path`, without sending a request.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self { client: client.clone(), path: ZPath::new(path)? })
    }

    /// Creates the barrier's node, unless it exists. The node remains until someone lowers the
    /// barrier.
    ///
    /// # Errors
    /// The server's error if it rejects the create, such as `NoAuth`, a connection error such as
    /// `ConnectionLoss`, or `Closed` if the client is closed.
    #[doc(alias = "setBarrier")]
    pub async fn raise(&self) -> Result<()> {
        match self.client.create(&self.path, "").with_container_parents().await {
            Err(error) if error.kind() == ErrorKind::NodeExists => Ok(()),
            created => created.map(drop),
        }
    }

    /// Deletes the barrier's node, if it exists. A retry does not delete a node that someone has
    /// created again in the meantime.
    ///
    /// # Errors
    /// The server's error if it rejects a request, such as `NoAuth` or `NotEmpty`, a connection
    /// error such as `ConnectionLoss`, or `Closed` if the client is closed. The delete is
    /// [guaranteed](zk_recipes_core::request::Delete::guaranteed): once started, it continues in
    /// the background after a connection error.
    #[doc(alias = "removeBarrier")]
    pub async fn lower(&self) -> Result<()> {
        let _pending_write = PendingWrite::begin(&self.client);
        self.client.sync().await?;
        let Some(stat) = self.client.exists(&self.path).await? else { return Ok(()) };
        self.client.delete(&self.path).guaranteed(&stat).await
    }

    /// Waits, through any outage, until the barrier is lowered or has been lowered since this call,
    /// however briefly. It is cancel-safe.
    ///
    /// # Errors
    /// The server's error if it rejects a request, such as `NoAuth`, or `Closed` if the client is
    /// closed.
    #[doc(alias = "waitOnBarrier")]
    pub async fn lowered(&self) -> Result<()> {
        let initial_stat = &OnceLock::<Stat>::new();
        let lowered = retry_until_connected(&self.client, |session| async move {
            // A follower may not yet have applied another process's create of the barrier's node.
            session.sync().await?;
            while let (Some(stat), watcher) = session.exists(&self.path).watch().await?
                && initial_stat.get_or_init(|| stat).is_same_node(&stat)
            {
                watcher.await?;
            }
            Ok(())
        });
        lowered.await
    }
}
