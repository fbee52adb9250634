//! Creating a node.

use std::time::Duration;

use zk_recipes_connection::operation::{Creation, NewNode, OperationContext};
use zk_recipes_connection::proto::NodeKind;

use super::macros::request;
use crate::{Acl, Result, Stat, ZPath};

/// The node that a [`Create`] created.
#[derive(Clone, Debug)]
pub struct Created {
    path: ZPath,
    stat: Stat,
}

impl Created {
    /// Its path, with the number of a sequential node and the prefix of a protected one.
    pub fn path(&self) -> &ZPath {
        &self.path
    }

    /// Its stat.
    ///
    /// ZooKeeper 3.4 sends no stat, so there it is read just after the create. If the node has been
    /// deleted by then, the zxids are -1, and [`is_same_node`](Stat::is_same_node) is false for
    /// every other node.
    pub fn stat(&self) -> &Stat {
        &self.stat
    }
}

/// Creates a node, which is persistent by default.
///
/// # After a lost reply
///
/// The client reads back the node and its parent, and resends the request if they show that it was
/// not applied. The create succeeds in the cases below. Otherwise the error has
/// [`may_have_applied`](crate::Error::may_have_applied) set.
///
/// | Create | What is found |
/// |---|---|
/// | Ephemeral | A new node that this session owns |
/// | [Protected](Self::protected) | The node with its prefix |
/// | [`or_set`](Self::or_set) or [`idempotent`](Self::idempotent) | A node with this data |
#[must_use = "requests do nothing unless awaited"]
pub struct Create {
    operation: OperationContext,
    creation: Creation,
}

request!("create": Create -> Created);

impl Create {
    pub(crate) fn new(operation: OperationContext, node: NewNode) -> Self {
        Self {
            operation,
            creation: Creation { node, parents: None, protected: false, or_set: false },
        }
    }

    /// The server deletes the node when the session ends.
    pub fn ephemeral(mut self) -> Self {
        self.creation.node.set_kind(NodeKind::Ephemeral);
        self
    }

    /// The server deletes the node some time after its last child is deleted. It needs ZooKeeper
    /// 3.5.
    pub fn container(mut self) -> Self {
        self.creation.node.set_kind(NodeKind::Container);
        self
    }

    /// The server deletes the node once it has no children and has not been set for this long.
    /// It needs ZooKeeper 3.5.3, with `zookeeper.extendedTypesEnabled`.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.creation.node.set_kind(NodeKind::Ttl(ttl));
        self
    }

    /// Creates missing parents, as persistent nodes with no data.
    #[doc(alias = "creatingParentsIfNeeded")]
    pub fn with_parents(mut self) -> Self {
        self.creation.parents = Some(NodeKind::Persistent);
        self
    }

    /// Creates missing parents as [containers](Self::container), or on 3.4 as persistent nodes.
    #[doc(alias = "creatingParentContainersIfNeeded")]
    pub fn with_container_parents(mut self) -> Self {
        self.creation.parents = Some(NodeKind::Container);
        self
    }

    /// Uses this ACL for the node instead of the client's. It does not apply to parents.
    #[doc(alias = "withACL")]
    pub fn acl(mut self, acl: impl IntoIterator<Item = Acl>) -> Self {
        self.creation.node.acl = Some(acl.into_iter().collect());
        self
    }

    /// Stores the data with gzip, as Curator does.
    pub fn compressed(mut self) -> Self {
        self.creation.node.compressed = true;
        self
    }

    /// Puts `_c_<uuid>-` before the node's name, as Curator does, so that it can be found after a
    /// lost reply. There is never a second node.
    ///
    /// If the request fails or is dropped, a node that it created is deleted in the background.
    ///
    /// ```no_run
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let create = client.create_sequential("/members/m-", "w1").ephemeral().protected();
    /// println!("{}", create.await?.path()); // /members/_c_<uuid>-m-0000000003
    /// # Ok(()) }
    /// ```
    #[doc(alias = "withProtection")]
    pub fn protected(mut self) -> Self {
        self.creation.protected = true;
        self
    }

    /// Sets the data if the node exists. The node keeps its kind, its owner and its ACL.
    #[doc(alias = "orSetData")]
    pub fn or_set(mut self) -> Self {
        self.creation.or_set = true;
        self
    }

    /// Declares the create idempotent, so the request is resent if its outcome is unknown after a
    /// lost reply. A node that then holds this data counts as created.
    pub fn idempotent(mut self) -> Self {
        self.operation.is_idempotent = true;
        self
    }

    async fn run(&mut self) -> Result<Created> {
        let (path, stat) = self.creation.run(&mut self.operation).await?;
        Ok(Created { path, stat })
    }
}
