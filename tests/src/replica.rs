//! The three things that must agree: the server, a snapshot, and a replay of the events.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use zk_recipes::{CacheEvent, Client, Snapshot, ZPath, Znode};

/// Each node's `czxid`, `mzxid` and data.
pub type Nodes = BTreeMap<ZPath, (i64, i64, Vec<u8>)>;

fn get_state(node: &Znode) -> (i64, i64, Vec<u8>) {
    (node.czxid(), node.mzxid(), node.data().unwrap_or_default().to_vec())
}

/// What a snapshot holds.
pub fn collect_cached_nodes(snapshot: &Snapshot) -> Nodes {
    snapshot.iter().map(|node| (node.path().clone(), get_state(node))).collect()
}

/// What the server holds at and below `root`, by plain reads.
pub async fn read_server_nodes(client: &Client, root: &str) -> Result<Nodes> {
    client.sync().await?;
    let mut nodes = Nodes::new();
    let mut level = vec![ZPath::new(root)?];
    while !level.is_empty() {
        let read = client.get_many(&level).await?;
        for (path, node) in std::mem::take(&mut level).into_iter().zip(read) {
            let Some((data, stat)) = node else { continue };
            if stat.num_children() > 0 {
                level
                    .extend(client.children(&path).await?.iter().flat_map(|name| path.child(name)));
            }
            nodes.insert(path, (stat.czxid(), stat.mzxid(), data));
        }
    }
    Ok(nodes)
}

/// Replays events, and rejects those that violate the contract.
#[derive(Debug, Default)]
pub struct Replica {
    /// The state that results from the events.
    pub nodes: Nodes,
    /// The depth of the shallowest node so far, which needs no parent.
    root_depth: Option<usize>,
    child_counts: HashMap<ZPath, usize>,
    latest_mzxids: HashMap<ZPath, i64>,
}

impl Replica {
    /// Applies one event.
    pub fn apply(&mut self, event: &CacheEvent) -> Result<()> {
        let Some(node) = event.node() else { return Ok(()) };
        let path = node.path();
        let parent = path.parent().unwrap_or_else(ZPath::root);
        if let CacheEvent::ChildRemoved { .. } = event {
            ensure!(
                self.child_counts.remove(path).unwrap_or(0) == 0,
                "{event:?} precedes the removal of the node's children"
            );
            ensure!(
                self.nodes.remove(path) == Some(get_state(node)),
                "{event:?} does not match the node's last event"
            );
            *self.child_counts.entry(parent).or_insert(1) -= 1;
            return Ok(());
        }
        let latest = self.latest_mzxids.insert(path.clone(), node.mzxid());
        ensure!(latest < Some(node.mzxid()), "{event:?} does not increase the mzxid");
        let known = self.nodes.insert(path.clone(), get_state(node));
        if let CacheEvent::ChildUpdated { old, .. } = event {
            ensure!(old.czxid() == node.czxid(), "{event:?} changes the czxid");
            ensure!(
                known == Some(get_state(old)),
                "{event:?} does not match the node's last event"
            );
        } else {
            let is_root = path.depth() == *self.root_depth.get_or_insert(path.depth());
            ensure!(known.is_none(), "{event:?} adds a node that exists");
            ensure!(
                is_root || self.nodes.contains_key(&parent),
                "{event:?} precedes the addition of the node's parent"
            );
            *self.child_counts.entry(parent).or_default() += 1;
        }
        Ok(())
    }
}
