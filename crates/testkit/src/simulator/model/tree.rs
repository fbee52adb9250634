//! The nodes, as the leader or one server has them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use zk_recipes_connection::proto::{ChangeKind, NodeKind, server_error};
use zk_recipes_types::__private::StatFields;
use zk_recipes_types::{Acl, ErrorKind, Permissions, Result, Stat, ZPath};

/// The nodes that a server starts with, and that nobody may delete.
pub(super) const BUILT_IN: [&str; 4] = ["/", "/zookeeper", "/zookeeper/config", "/zookeeper/quota"];

#[derive(Clone)]
pub struct Node {
    pub data: Arc<[u8]>,
    pub acl: Arc<[Acl]>,
    pub kind: NodeKind,
    /// As a server stores it: `cversion` counts only the children that were created, and so is the
    /// next sequence number.
    pub(super) stored: StatFields,
}

impl Node {
    /// As a client is shown it.
    pub fn stat(&self) -> Stat {
        let StatFields { cversion: creates, num_children, .. } = self.stored;
        let cversion = creates.wrapping_mul(2).wrapping_sub(num_children);
        StatFields { cversion, data_length: self.data.len() as i32, ..self.stored }.into_stat()
    }
}

/// What a transaction makes of one node.
#[derive(Clone)]
pub struct Step {
    pub path: ZPath,
    /// `None` if it is deleted.
    pub node: Option<Node>,
    /// The notification for the node's watches.
    pub change: Option<ChangeKind>,
}

#[derive(Clone)]
pub struct Tree {
    nodes: HashMap<ZPath, Node>,
    children: HashMap<ZPath, BTreeSet<ZPath>>,
}

impl Default for Tree {
    fn default() -> Self {
        let mut tree = Self { nodes: HashMap::new(), children: HashMap::new() };
        for (path, num_children) in BUILT_IN.into_iter().flat_map(ZPath::new).zip([1, 2, 0, 0]) {
            let acl = [Acl::anyone(Permissions::ALL)].into();
            let kind = NodeKind::Persistent;
            let stored = StatFields { num_children, ..StatFields::default() };
            tree.put(&path, Some(Node { data: Arc::default(), acl, kind, stored }));
        }
        tree
    }
}

impl Tree {
    /// # Errors
    /// `NoNode`.
    pub fn get(&self, path: &ZPath) -> Result<&Node> {
        self.find(path).ok_or_else(|| server_error(ErrorKind::NoNode))
    }

    pub fn find(&self, path: &ZPath) -> Option<&Node> {
        self.nodes.get(path)
    }

    /// A server guarantees no order. The reverse order exposes a client that assumes sorted names.
    pub(super) fn list_children(&self, path: &ZPath) -> Vec<String> {
        let children = self.children.get(path).into_iter().flatten();
        children.rev().map(|child| child.name().to_owned()).collect()
    }

    /// The paths of the nodes that match, in order.
    pub fn select(&self, matches: impl Fn(&Node) -> bool) -> Vec<ZPath> {
        let found = self.nodes.iter().filter(|(_, node)| matches(node));
        let mut paths: Vec<_> = found.map(|(path, _)| path.clone()).collect();
        paths.sort_unstable();
        paths
    }

    /// Stores or removes a node, and returns the one that was there.
    pub fn put(&mut self, path: &ZPath, node: Option<Node>) -> Option<Node> {
        let Some(node) = node else {
            self.children.remove(path);
            path.parent().and_then(|parent| Some(self.children.get_mut(&parent)?.remove(path)));
            return self.nodes.remove(path);
        };
        let old = self.nodes.insert(path.clone(), node);
        if let (None, Some(parent)) = (&old, path.parent()) {
            self.children.entry(parent).or_default().insert(path.clone());
        }
        old
    }
}
