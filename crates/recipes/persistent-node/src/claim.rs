//! Distinguishes the unprotected sequential nodes of reconcilers that share a session and a prefix.
//!
//! After a lost reply, such a node can be identified only by its prefix and its ephemeral owner. So
//! each reconciler claims its node in a registry of the client, and no other adopts that node.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use zk_recipes_core::{Session, Stat};
use zk_recipes_toolkit::__private::shared_by_client;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NodeId {
    session_id: i64,
    czxid: i64,
}

/// The claimed nodes of one client.
#[derive(Default)]
struct ClaimRegistry {
    claimed_nodes: Mutex<BTreeSet<NodeId>>,
}

/// An exclusive claim on one node, until it is dropped.
pub(crate) struct NodeClaim {
    registry: Arc<ClaimRegistry>,
    node_id: NodeId,
}

impl NodeClaim {
    /// Returns `None` if another reconciler has claimed the node of `stat`.
    pub(crate) fn try_acquire(session: &Session, stat: &Stat) -> Option<Self> {
        let registry = shared_by_client::<ClaimRegistry>(session);
        let node_id = NodeId { session_id: session.id().into(), czxid: stat.czxid() };
        let was_unclaimed = registry.claimed_nodes.lock().insert(node_id);
        was_unclaimed.then(|| Self { registry, node_id })
    }
}

impl Drop for NodeClaim {
    fn drop(&mut self) {
        self.registry.claimed_nodes.lock().remove(&self.node_id);
    }
}
