//! Creating, identifying and deleting the node of a `PersistentNode`.

use std::time::Duration;

use tracing::info;
use zk_recipes_core::{Client, Error, ErrorKind, Result, Session, Stat, Watcher, ZPath};
use zk_recipes_toolkit::__private::watch_channel;
use zk_recipes_toolkit::DeleteGuard;

use crate::NodeStatus;
use crate::claim::NodeClaim;

#[derive(Clone, Debug)]
pub(crate) struct NodeOptions {
    pub(crate) path: String,
    pub(crate) ephemeral: bool,
    pub(crate) sequential: bool,
    pub(crate) protected: bool,
    pub(crate) ttl: Option<Duration>,
    /// The name of the child that keeps a TTL node alive.
    pub(crate) touch_child: String,
}

/// A node that has been created or adopted.
struct TrackedNode {
    path: ZPath,
    stat: Stat,
    delete_guard: DeleteGuard,
}

/// The node of one reconciler, across its deletions and re-creations.
pub(crate) struct ManagedNode {
    client: Client,
    pub(crate) options: NodeOptions,
    /// True while a create is in flight.
    pub(crate) is_creating: watch_channel::Sender<bool>,
    /// The node that was last created or adopted.
    tracked_node: Option<TrackedNode>,
    /// Whether a create whose reply was lost may have left a node other than `tracked_node`.
    pub(crate) is_create_in_doubt: bool,
    /// Used only for an unprotected sequential node.
    claim: Option<NodeClaim>,
}

impl ManagedNode {
    pub(crate) fn new(client: &Client, options: NodeOptions) -> Self {
        Self {
            client: client.clone(),
            options,
            is_creating: watch_channel::Sender::new(false),
            tracked_node: None,
            is_create_in_doubt: false,
            claim: None,
        }
    }

    /// Creates the node or sets it to `data`, as needed. Returns its status, and a watcher for its
    /// next change.
    pub(crate) async fn reconcile(
        &mut self,
        session: &Session,
        data: &[u8],
    ) -> Result<(NodeStatus, Watcher)> {
        let has_fixed_name = !self.options.sequential && !self.options.protected;
        loop {
            self.resolve_in_doubt_create(session).await?;
            let path = match &self.tracked_node {
                Some(node) => node.path.clone(),
                None if has_fixed_name => ZPath::new(&self.options.path)?,
                None => {
                    self.create(session, data).await?;
                    continue;
                }
            };
            let write_result = match session.get(&path).watch().await {
                Ok((stored_data, stat, watcher)) if self.is_own_node(session, &stat) => {
                    self.track_node(path.clone(), stat);
                    if stored_data == data {
                        self.refresh_ttl(session, &path).await?;
                        return Ok((NodeStatus::InPlace { path }, watcher));
                    }
                    session.set(&path, data).version(stat.version()).idempotent().await.map(drop)
                }
                Ok((_, stat, watcher)) if has_fixed_name => {
                    return Ok((NodeStatus::Occupied { owner: stat.ephemeral_owner() }, watcher));
                }
                Err(error) if error.kind() != ErrorKind::NoNode => Err(error),
                _ => self.create(session, data).await,
            };
            // If another client has changed the node concurrently, the next iteration reads the
            // result.
            let race_errors = [ErrorKind::NodeExists, ErrorKind::NoNode, ErrorKind::BadVersion];
            write_result.or_else(|error| {
                if race_errors.contains(&error.kind()) { Ok(()) } else { Err(error) }
            })?;
        }
    }

    /// Sets or creates the child of a TTL node. The server never expires a node that has a child.
    async fn refresh_ttl(&self, session: &Session, path: &ZPath) -> Result<()> {
        let Some(ttl) = self.options.ttl else { return Ok(()) };
        let child = path.child(&self.options.touch_child)?;
        match session.set(&child, "").idempotent().await {
            Err(error) if error.kind() == ErrorKind::NoNode => {}
            result => return result.map(drop),
        }
        match session.create(child, "").ttl(ttl).or_set().idempotent().await {
            // The parent has just been deleted, which triggers its watcher.
            Err(error) if error.kind() == ErrorKind::NoNode => Ok(()),
            result => result.map(drop),
        }
    }

    /// Returns whether this reconciler may write and delete the node of `stat`. That excludes an
    /// ephemeral node of another reconciler in the same session.
    fn is_own_node(&self, session: &Session, stat: &Stat) -> bool {
        let is_tracked =
            self.tracked_node.as_ref().is_some_and(|node| node.stat.is_same_node(stat));
        stat.ephemeral_owner()
            .map_or(!self.options.ephemeral, |id| id == session.id() && is_tracked)
    }

    /// Records the node as this reconciler's, so that it is deleted on close or drop.
    fn track_node(&mut self, path: ZPath, stat: Stat) {
        // Only the server deletes a TTL node.
        if self.options.ttl.is_some() {
            return;
        }
        let delete_guard = DeleteGuard::new(self.client.delete(&path).guaranteed(&stat));
        if let Some(previous) = self.tracked_node.replace(TrackedNode { path, stat, delete_guard })
        {
            previous.delete_guard.cancel();
        }
    }

    async fn create(&mut self, session: &Session, data: &[u8]) -> Result<()> {
        let NodeOptions { ref path, ephemeral, sequential, protected, ttl, .. } = self.options;
        let create = if sequential {
            session.create_sequential(path, data)
        } else {
            session.create(path, data)
        };
        let create = if ephemeral { create.ephemeral() } else { create };
        let create = if protected { create.protected() } else { create };
        let create = if let Some(ttl) = ttl { create.ttl(ttl) } else { create };
        // The create is safe to retry: if the node is absent, it is still needed. Only an
        // unprotected sequential create could produce a second node.
        let create = if protected || !sequential { create.idempotent() } else { create };
        self.is_creating.send_replace(true);
        let created = create.with_container_parents().await;
        self.is_creating.send_replace(false);
        self.is_create_in_doubt =
            ttl.is_none() && created.as_ref().is_err_and(Error::may_have_applied);
        let created = created?;
        if sequential && !protected {
            self.claim = NodeClaim::try_acquire(session, created.stat());
            // If another reconciler has just adopted this node, the node of its own in-doubt create
            // exists, and this reconciler adopts that one instead.
            self.is_create_in_doubt = self.claim.is_none();
        }
        if !self.is_create_in_doubt {
            self.track_node(created.path().clone(), *created.stat());
        }
        info!(path = %created.path(), session = %session.id(), "created the node");
        Ok(())
    }

    /// Finds and tracks the node that a create with a lost reply may have left.
    ///
    /// An unprotected sequential node is the newest unclaimed one of this session with the prefix.
    /// A protected node is deleted by the client itself. Any other ephemeral node has been deleted
    /// with its session.
    pub(crate) async fn resolve_in_doubt_create(&mut self, session: &Session) -> Result<()> {
        let NodeOptions { ref path, ephemeral, sequential, protected, .. } = self.options;
        if !self.is_create_in_doubt || protected {
            return Ok(());
        } else if sequential {
            let (parent, prefix) = path.rsplit_once('/').unwrap_or_default();
            let parent = ZPath::new(if parent.is_empty() { "/" } else { parent })?;
            let names = match session.children(&parent).await {
                Err(error) if error.kind() == ErrorKind::NoNode => Vec::new(),
                names => names?,
            };
            let has_sequence_suffix =
                |name: &&String| name.strip_prefix(prefix).is_some_and(|suffix| suffix.len() == 10);
            for name in names.iter().rev().filter(has_sequence_suffix) {
                if let Some(stat) = session.exists(parent.child(name)?).await?
                    && stat.ephemeral_owner() == Some(session.id())
                    && let Some(claim) = NodeClaim::try_acquire(session, &stat)
                {
                    self.claim = Some(claim);
                    self.track_node(parent.child(name)?, stat);
                    break;
                }
            }
        } else if !ephemeral
            && let Some(stat) =
                session.exists(path).await?.filter(|stat| self.is_own_node(session, stat))
        {
            self.track_node(ZPath::new(path)?, stat);
        }
        self.is_create_in_doubt = false;
        Ok(())
    }

    /// Deletes the tracked node, if there is one.
    pub(crate) async fn delete(self) -> Result<()> {
        let result = match self.tracked_node {
            Some(node) => node.delete_guard.delete().await,
            None => Ok(()),
        };
        match result {
            // If the server has confirmed the close of the session, it has deleted the ephemeral
            // node.
            Err(error) if error.kind() == ErrorKind::Closed && self.options.ephemeral => {
                self.client.close().await
            }
            Ok(()) if self.is_create_in_doubt && !self.options.ephemeral => {
                let cause = "the reply to the node's create was lost, so the node may still exist";
                Err(Error::new(ErrorKind::ConnectionLoss, "delete PersistentNode", cause)
                    .with_path(self.options.path))
            }
            result => result,
        }
    }
}
