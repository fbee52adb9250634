//! Membership of a group.

use zk_recipes_core::{Client, Result, ZPath};
use zk_recipes_path_children_cache::PathChildrenCache;
use zk_recipes_toolkit::retry_until_connected;

use crate::PersistentNode;

/// One member of a group, with a live cache of all members. As in Curator, each member is an
/// ephemeral child of the group's path, whose name is the member's id.
///
/// ```no_run
/// # use zk_recipes_persistent_node::GroupMember;
/// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
/// let me = GroupMember::join(&client, "/workers", "w1", "idle").await?;
/// for member in me.members().snapshot().iter() {
///     println!("{}", member.path().name());
/// }
/// # Ok(()) }
/// ```
///
/// Clones share the membership. Dropping the last one leaves the group.
#[derive(Clone, Debug)]
#[must_use = "dropping the last handle leaves the group"]
pub struct GroupMember {
    client: Client,
    node: PersistentNode,
    members: PathChildrenCache,
}

impl GroupMember {
    /// Joins the group at `path`, and loads the [`members`](Self::members).
    ///
    /// If another session has a node for `id`, as just after a crash, this still returns, and joins
    /// when that session has expired. Without a connection, it joins and loads in the background.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, or if `id` is not a single valid path segment. The
    /// server's error if it rejects the member's node or the read of the group, such as `NoAuth` or
    /// `TooLarge`.
    ///
    /// # Cancel safety
    /// Dropping the future leaves the group.
    pub async fn join(
        client: &Client,
        path: impl AsRef<str>,
        id: impl AsRef<str>,
        data: impl AsRef<[u8]>,
    ) -> Result<Self> {
        let path = ZPath::new(path)?;
        let node = PersistentNode::builder(client, path.child(id)?, data).start().await?;
        let members = PathChildrenCache::builder(client, path).start().await?;
        members
            .sync()
            .await
            .or_else(|error| if error.is_transient() { Ok(()) } else { Err(error) })?;
        Ok(Self { client: client.clone(), node, members })
    }

    /// As [`join`](Self::join), but returns immediately, with or without a connection.
    /// [`ready`](Self::ready) waits until the member has joined.
    ///
    /// # Errors
    /// `InvalidArgument` for an invalid path, or if `id` is not a single valid path segment.
    pub async fn join_in_background(
        client: &Client,
        path: impl AsRef<str>,
        id: impl AsRef<str>,
        data: impl AsRef<[u8]>,
    ) -> Result<Self> {
        let path = ZPath::new(path)?;
        let node = PersistentNode::builder(client, path.child(id)?, data).start_in_background()?;
        let members = PathChildrenCache::builder(client, path).start().await?;
        Ok(Self { client: client.clone(), node, members })
    }

    /// Waits until this member is in the group, with its latest data, and [`members`](Self::members)
    /// shows that. It is cancel-safe.
    ///
    /// # Errors
    /// The server's error if it rejects the member's node, such as `NoAuth`, or `Closed` if the
    /// member or its client is closed.
    pub async fn ready(&self) -> Result<()> {
        self.node.ready().await?;
        let synced = retry_until_connected(&self.client, |_| async {
            self.node.ready().await?;
            self.members.sync().await
        });
        synced.await
    }

    /// Returns the cache of all members. A member's id is the name of its node.
    #[doc(alias = "getCurrentMembers")]
    pub fn members(&self) -> &PathChildrenCache {
        &self.members
    }

    /// Returns this member's own node, which has its status and can set its data.
    pub fn node(&self) -> &PersistentNode {
        &self.node
    }

    /// Leaves the group, and closes the cache of the members.
    ///
    /// # Errors
    /// The error of deleting the member's node. After a connection error, the delete continues in
    /// the background for as long as the client is open.
    pub async fn close(&self) -> Result<()> {
        self.members.close().await;
        self.node.close().await
    }
}
