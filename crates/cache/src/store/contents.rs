//! The nodes of a cache, and the records of the nodes that it has excluded.

use std::collections::BTreeMap;
use std::sync::Arc;

use zk_recipes_core::ZPath;

use super::{Indexes, Tree};
use crate::{Problem, Znode};

#[derive(Clone, Default)]
pub(crate) struct Contents {
    pub(crate) tree: Tree,
    /// The number of intermediate nodes in `tree`.
    pub(crate) intermediate_count: usize,
    /// The nodes that cannot be read or decompressed, or whose selector has panicked.
    pub(crate) problems: Arc<BTreeMap<ZPath, Problem>>,
    /// The one problem that represents all nodes excluded for lack of capacity.
    pub(crate) overflow: Option<Problem>,
    /// Further paths at and below which an uncached node may exist: those excluded for lack of
    /// capacity, and those being readmitted, which keep the problem that excluded them.
    pub(crate) excluded_paths: Tree,
    /// Whether more nodes are excluded for lack of capacity than `excluded_paths` lists.
    pub(crate) has_untracked_exclusions: bool,
    /// In a typed cache: the number of nodes in `tree` that have a value.
    pub(crate) value_count: usize,
    /// In a typed cache: the nodes that cannot be decoded.
    pub(crate) undecodable: Tree,
    pub(crate) indexes: Option<Indexes>,
}

impl Contents {
    /// Inserts `node`, and returns the node that it replaces. Call [`Tree::merge_unsorted`] before listing
    /// nodes.
    pub(crate) fn put(&mut self, node: Znode) -> Option<Znode> {
        self.value_count += usize::from(node.usable_state().is_some());
        self.intermediate_count += usize::from(node.is_intermediate());
        let kept = (node.decode_error().is_some() || self.indexes.is_some()).then(|| node.clone());
        let old = self.tree.put_unsorted(node).inspect(|old| self.subtract_counts(old));
        if let Some(indexes) = &mut self.indexes {
            indexes.update(old.as_ref(), kept.as_ref());
        }
        if let Some(node) = kept.filter(|node| node.decode_error().is_some()) {
            self.undecodable.put(node);
        }
        old
    }

    pub(crate) fn remove(&mut self, path: &str) -> Option<Znode> {
        let old = self.tree.remove(path).inspect(|old| self.subtract_counts(old));
        if let Some(indexes) = &mut self.indexes {
            indexes.update(old.as_ref(), None);
        }
        old
    }

    /// The number of nodes that users see.
    pub(crate) fn len(&self) -> usize {
        self.tree.len() - self.intermediate_count
    }

    pub(crate) fn problem_count(&self) -> usize {
        self.overflow.iter().len() + self.problems.len() + self.undecodable.len()
    }

    /// Returns the problem because of which `path`, which is not in `tree`, may still exist on the
    /// server.
    pub(crate) fn find_exclusion(&self, path: &ZPath) -> Option<Problem> {
        if self.problems.is_empty()
            && self.excluded_paths.len() == 0
            && !self.has_untracked_exclusions
        {
            return None;
        }
        let capacity_problem = |path: &ZPath| {
            self.overflow
                .as_ref()
                .map(|overflow| Problem::new(path.clone(), overflow.error().clone()))
        };
        let problem_at = |path: ZPath| {
            let problem_of = |placeholder: &Znode| {
                placeholder.decode_error().cloned().or_else(|| capacity_problem(&path))
            };
            self.problems
                .get(&path)
                .cloned()
                .or_else(|| problem_of(self.excluded_paths.get(path.as_str())?))
        };
        let tracked = std::iter::successors(Some(path.clone()), ZPath::parent).find_map(problem_at);
        tracked.or_else(|| capacity_problem(path).filter(|_| self.has_untracked_exclusions))
    }

    fn subtract_counts(&mut self, old: &Znode) {
        self.value_count -= usize::from(old.usable_state().is_some());
        self.intermediate_count -= usize::from(old.is_intermediate());
        if old.decode_error().is_some() {
            self.undecodable.remove(old.path().as_str());
        }
    }
}
