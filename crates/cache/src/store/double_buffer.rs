//! Double buffering of the tree, so that a change copies no page.
//!
//! The tree that was just published shares all its pages with the snapshot, so each page would be
//! copied at its next change. The previously published tree usually has no readers by then, and
//! replaying the changes on it is several times cheaper. A page that a reader still holds is copied
//! on write as usual.

use std::sync::Arc;

use zk_recipes_connection::read_batching::MAX_READS;

use super::{Contents, IndexChange, Indexes, Tree};
use crate::CacheEvent;

/// The previously published tree and indexes, and the changes that lead to the current ones.
pub(crate) struct BackBuffer {
    pub(crate) tree: Tree,
    pub(crate) indexes: Option<Indexes>,
    pub(crate) events: Arc<Vec<CacheEvent>>,
    pub(crate) index_changes: Vec<IndexChange>,
}

impl BackBuffer {
    /// Replays the changes, and replaces the tree and the indexes of `contents` by the result.
    pub(crate) fn replay_and_swap(mut self, contents: &mut Contents) {
        for event_chunk in self.events.chunks(MAX_READS) {
            let nodes = event_chunk.iter().filter_map(|event| Some((event, event.node()?)));
            self.tree.prefetch(nodes.clone().map(|(_, node)| node.path().as_str()));
            for (event, node) in nodes {
                match event {
                    CacheEvent::ChildRemoved { .. } => self.tree.remove(node.path().as_str()),
                    _ => self.tree.put_unsorted(node.clone()),
                };
            }
        }
        self.tree.merge_unsorted();
        if let Some(indexes) = &mut self.indexes {
            indexes.replay(&self.index_changes);
        }
        contents.tree = self.tree;
        contents.indexes = self.indexes;
    }
}
