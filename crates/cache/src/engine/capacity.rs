//! Tracks the nodes that are excluded because the cache has reached `max_nodes` or `max_bytes`.

use std::collections::BTreeMap;

use zk_recipes_core::ZPath;

use crate::node_meta::NodeMeta;
use crate::tunable::Tunable;

/// The maximum number of tracked nodes. Only a full scan finds the untracked ones again.
const MAX_TRACKED_NODES: Tunable<usize> = Tunable { production: 10_000, test: 3 };

/// What is known of an excluded node, so that it is not read again until it may fit.
#[derive(Clone, Copy, Default)]
pub(super) struct ExcludedNode {
    /// A lower bound of its size in the cache.
    pub(super) size: usize,
    /// The node's state when `size` was determined.
    pub(super) meta: Option<NodeMeta>,
}

#[derive(Default)]
pub(super) struct ExcludedNodes {
    pub(super) nodes: BTreeMap<ZPath, ExcludedNode>,
    /// Whether further nodes are excluded that did not fit into `nodes`.
    pub(super) has_untracked: bool,
    /// Whether capacity has been freed since the last `take_fitting`.
    pub(super) may_fit: bool,
    /// A lower bound of the sizes in `nodes`.
    min_size: usize,
}

impl ExcludedNodes {
    /// Returns false if the node is not tracked, because `MAX_TRACKED_NODES` is reached.
    pub(super) fn insert(&mut self, path: &ZPath, node: ExcludedNode) -> bool {
        self.min_size = self.min_size.min(node.size);
        let has_capacity =
            self.nodes.len() < MAX_TRACKED_NODES.get() || self.nodes.contains_key(path);
        if has_capacity {
            self.nodes.insert(path.clone(), node);
        }
        self.has_untracked |= !has_capacity;
        has_capacity
    }

    /// Removes and returns at most `count` nodes, with their sizes, that total at most `bytes`.
    pub(super) fn take_fitting(&mut self, count: usize, mut bytes: usize) -> Vec<(ZPath, usize)> {
        if !std::mem::take(&mut self.may_fit) || count == 0 || bytes < self.min_size {
            return Vec::new();
        }
        let fits = |(path, node): (&ZPath, &ExcludedNode)| {
            bytes = bytes.checked_sub(node.size)?;
            Some((path.clone(), node.size))
        };
        let fitting: Vec<_> = self.nodes.iter().filter_map(fits).take(count).collect();
        for (path, _) in &fitting {
            self.nodes.remove(path);
        }
        if fitting.len() < count {
            self.min_size = self.nodes.values().map(|node| node.size).min().unwrap_or(usize::MAX);
        }
        fitting
    }
}
