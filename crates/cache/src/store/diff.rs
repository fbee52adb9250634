//! Computes the events that transform one tree into another.
//!
//! The first load, a resync, a late subscriber and a lagging subscriber all use it. It is lazy, so
//! none of them needs a queue as large as the cache.

use std::ops::Range;
use std::vec;

use super::{Contents, Tree};
use crate::{CacheEvent, RemovalCause, Znode};

/// Yields the removals in reverse order, so children before parents, and then the adds and updates
/// in forward order.
pub(crate) struct Diff {
    old: Tree,
    /// The new tree, with the exclusions that determine each [`RemovalCause`].
    target: Box<Contents>,
    /// The chunks of each tree that have not been compared yet.
    old_chunks: Range<usize>,
    new_chunks: Range<usize>,
    events: vec::IntoIter<CacheEvent>,
}

impl Diff {
    pub(crate) fn new(old: Tree, target: Box<Contents>) -> Self {
        let old_chunks = 0..old.chunk_count();
        let new_chunks = 0..target.tree.chunk_count();
        Self { old, target, old_chunks, new_chunks, events: Default::default() }
    }

    fn removal_event(&self, node: &Znode) -> Option<CacheEvent> {
        let problem = match self.target.tree.get(node.path().as_str()) {
            Some(new) if new.meta().is_same_node(&node.meta()) => return None,
            Some(_) => None,
            None => self.target.find_exclusion(node.path()),
        };
        let cause = problem.map_or(RemovalCause::Deleted, RemovalCause::LeftOut);
        Some(CacheEvent::child_removed_for(node.clone(), cause))
    }

    fn add_or_update_event(&self, node: &Znode) -> Option<CacheEvent> {
        let old = self.old.get(node.path().as_str());
        match old.filter(|old| old.meta().is_same_node(&node.meta())) {
            None => Some(CacheEvent::child_added(node.clone())),
            Some(old) if old == node && old.is_outdated() == node.is_outdated() => None,
            Some(old) => Some(CacheEvent::child_updated(old.clone(), node.clone())),
        }
    }
}

impl Iterator for Diff {
    type Item = CacheEvent;

    fn next(&mut self) -> Option<CacheEvent> {
        while self.events.len() == 0 {
            let events: Vec<_> = if let Some(index) = self.old_chunks.next_back() {
                let nodes = self.old.unshared_nodes(index, &self.target.tree).into_iter().rev();
                nodes.filter_map(|node| self.removal_event(node)).collect()
            } else {
                let nodes =
                    self.target.tree.unshared_nodes(self.new_chunks.next()?, &self.old).into_iter();
                nodes.filter_map(|node| self.add_or_update_event(node)).collect()
            };
            self.events = events.into_iter();
        }
        self.events.next()
    }
}
