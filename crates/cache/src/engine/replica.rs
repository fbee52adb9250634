//! The engine's mutable copy of the subtree. It enforces `max_nodes` and `max_bytes`, and creates
//! the events for its changes.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use tracing::warn;
use zk_recipes_core::{Error, ErrorKind, ZPath};

use super::capacity::{ExcludedNode, ExcludedNodes};
use crate::decoder::Decoder;
use crate::filter::PathFilter;
use crate::node_meta::NodeMeta;
use crate::options::Options;
use crate::store::{Contents, Tree, parent_of};
use crate::{CacheEvent, Problem, RemovalCause, Znode};

/// The changes of nodes since the last update.
#[derive(Default)]
pub(super) struct Changes {
    /// `None` during a reload.
    pub(super) events: Option<Vec<CacheEvent>>,
    pub(super) weight: usize,
}

pub(super) struct Replica {
    pub(super) contents: Contents,
    pub(super) byte_count: usize,
    pub(super) changes: Changes,
    /// Incremented by each change of `contents`.
    pub(super) revision: u64,
    excluded: ExcludedNodes,
    /// The excluded paths that are being read again, together with their descendants.
    readmitting: Vec<ZPath>,
    /// Whether `begin_readmission` has added a path since the engine last checked.
    has_new_readmissions: bool,
    /// Whether a full scan is running, which will find every excluded node.
    is_scanning: bool,
    /// The last parent that was found in the tree. It saves a lookup for consecutive siblings.
    last_parent: Option<ZPath>,
    max_nodes: usize,
    max_bytes: usize,
    filter: Arc<PathFilter>,
    decoder: Option<Decoder>,
    keeps_last_good: bool,
}

impl Replica {
    pub(super) fn new(filter: Arc<PathFilter>, options: Options) -> Self {
        let Options { max_nodes, max_bytes, decoder, keeps_last_good, .. } = options;
        let indexes = decoder.as_ref().and_then(Decoder::empty_indexes);
        Self {
            contents: Contents { indexes, ..Contents::default() },
            byte_count: 0,
            changes: Changes::default(),
            revision: 0,
            excluded: ExcludedNodes::default(),
            readmitting: Vec::new(),
            has_new_readmissions: false,
            is_scanning: false,
            last_parent: None,
            max_nodes,
            max_bytes,
            filter,
            decoder,
            keeps_last_good,
        }
    }

    pub(super) fn clear(&mut self) {
        let Self { max_nodes, max_bytes, keeps_last_good, .. } = *self;
        let decoder = self.decoder.take();
        let options =
            Options { max_nodes, max_bytes, decoder, keeps_last_good, ..Options::new(true, 0) };
        *self = Self::new(self.filter.clone(), options);
    }

    pub(super) fn contains(&self, path: &ZPath) -> bool {
        self.tree().get(path.as_str()).is_some()
    }

    /// The cached node whose value is kept if the next data at `path` cannot be decoded.
    pub(super) fn last_good_node(&self, path: &ZPath) -> Option<&Znode> {
        self.tree().get(path.as_str())?.usable_state().filter(|_| self.keeps_last_good)
    }

    pub(super) fn is_typed(&self) -> bool {
        self.decoder.is_some()
    }

    pub(super) fn tree(&self) -> &Tree {
        &self.contents.tree
    }

    pub(super) fn max_nodes(&self) -> usize {
        self.max_nodes
    }

    pub(super) fn free_nodes(&self) -> usize {
        self.max_nodes.saturating_sub(self.tree().len() + self.contents.problems.len())
    }

    pub(super) fn free_bytes(&self) -> usize {
        self.max_bytes.saturating_sub(self.byte_count)
    }

    pub(super) fn is_at_max_nodes(&self) -> bool {
        self.free_nodes() == 0
    }

    /// Whether a node of `size` bytes fits. `old_size` is the size of the cached state that it
    /// replaces.
    pub(super) fn has_capacity_for(
        &self,
        path: &ZPath,
        size: usize,
        old_size: Option<usize>,
    ) -> bool {
        let is_allowed = old_size.is_some()
            || !self.is_at_max_nodes()
            || self.contents.problems.contains_key(path);
        is_allowed && size.saturating_sub(old_size.unwrap_or(0)) <= self.free_bytes()
    }

    /// Whether the contents report that nodes are excluded for lack of capacity.
    pub(super) fn is_overflowing(&self) -> bool {
        self.contents.overflow.is_some()
    }

    pub(super) fn get_excluded(&self, path: &ZPath) -> Option<ExcludedNode> {
        self.excluded.nodes.get(path).copied()
    }

    /// Whether any node is tracked as a problem or as excluded.
    pub(super) fn has_nodes_outside_tree(&self) -> bool {
        !self.contents.problems.is_empty() || !self.excluded.nodes.is_empty()
    }

    fn record_event(&mut self, event: CacheEvent) {
        self.revision += 1;
        self.changes.weight += event.weight();
        if let Some(events) = &mut self.changes.events {
            events.push(event);
        }
    }

    /// Adds `node`, or replaces its cached state of `old_size` bytes, and records `ChildAdded` or
    /// `ChildUpdated`. Returns false if the node does not fit, and is excluded. If `decode_error`
    /// is set, the decoder is not called.
    pub(super) fn put(
        &mut self,
        node: Znode,
        old_size: Option<usize>,
        decode_error: Option<Error>,
    ) -> bool {
        let undecoded = ExcludedNode { size: node.size(), meta: Some(node.meta()) };
        let fits = self.has_capacity_for(node.path(), undecoded.size, old_size);
        let node = if fits { self.match_and_decode(node, decode_error) } else { node };
        // A last known good value counts towards the size too.
        let size = node.size();
        if !fits || (size > undecoded.size && !self.has_capacity_for(node.path(), size, old_size)) {
            self.exclude(node.path(), undecoded);
            return false;
        }
        if old_size.is_none() {
            self.begin_readmission(node.path());
        }
        self.excluded.may_fit |= old_size.is_some_and(|old| size < old);
        self.byte_count = self.byte_count - old_size.unwrap_or(0) + size;
        let event_node = self.changes.events.is_some().then(|| node.clone());
        match (self.contents.put(node), event_node) {
            (Some(old), Some(node)) => self.record_event(CacheEvent::child_updated(old, node)),
            (None, Some(node)) => self.record_event(CacheEvent::child_added(node)),
            (old, None) => {
                self.revision += 1;
                self.changes.weight +=
                    CacheEvent::weight_of(size + old.map_or(0, |old| old.size()));
            }
        }
        true
    }

    /// Returns `node` with its matching pattern, and with its decoded value or its decode error.
    fn match_and_decode(&self, mut node: Znode, decode_error: Option<Error>) -> Znode {
        if !self.filter.patterns.is_empty() {
            node = node.with_pattern(self.filter.find_pattern(node.path()).cloned());
        }
        let Some(decoder) = self.decoder.as_ref().filter(|_| !node.is_intermediate()) else {
            return node;
        };
        match decode_error.map_or_else(|| decoder.decode(&node), Err) {
            Ok(decoded) => decoded.unwrap_or(node),
            Err(error) => {
                if self.contents.undecodable.get(node.path().as_str()).is_none() {
                    // The error may quote the data, so it is not logged. It is only in the
                    // snapshot's problems.
                    warn!(path = %node.path(), "a node cannot be decoded");
                }
                node.with_decode_error(
                    Problem::new(node.path().clone(), error),
                    self.last_good_node(node.path()),
                )
            }
        }
    }

    /// Records that `path` was read successfully. If it was excluded, it stays in `excluded_paths`
    /// until all its descendants have been read, so that none of them is reported as deleted.
    pub(super) fn begin_readmission(&mut self, path: &ZPath) {
        if let Some(problem) = self.contents.problems.get(path).cloned() {
            let placeholder = Znode::new(path.clone(), "").with_decode_error(problem, None);
            self.contents.excluded_paths.put(placeholder);
            self.clear_problem(path);
        } else if self.excluded.nodes.remove(path).is_none()
            && !self.contents.has_untracked_exclusions
        {
            return;
        }
        self.readmitting.push(path.clone());
        self.has_new_readmissions = true;
    }

    /// Returns whether a readmission has begun since the last call.
    pub(super) fn take_has_new_readmissions(&mut self) -> bool {
        std::mem::take(&mut self.has_new_readmissions)
    }

    /// Call this when the readmitted nodes and their descendants have all been read.
    pub(super) fn end_readmissions(&mut self) {
        for path in std::mem::take(&mut self.readmitting) {
            if self.get_excluded(&path).is_none() {
                self.remove_excluded_path(&path);
            }
        }
        if self.contents.has_untracked_exclusions
            && !self.excluded.has_untracked
            && !self.is_scanning
        {
            self.contents.has_untracked_exclusions = false;
            self.revision += 1;
        }
    }

    fn remove_excluded_path(&mut self, path: &ZPath) {
        if self.contents.excluded_paths.get(path.as_str()).is_some() {
            self.contents.excluded_paths.remove(path.as_str());
            self.revision += 1;
        }
    }

    fn track_exclusion(&mut self, path: &ZPath, node: ExcludedNode) {
        if !self.excluded.insert(path, node) {
            self.revision +=
                u64::from(!std::mem::replace(&mut self.contents.has_untracked_exclusions, true));
        } else if self.contents.excluded_paths.put(Znode::new(path.clone(), "")).is_none() {
            self.revision += 1;
        }
    }

    /// Adds the nodes of a `names_only` listing. `paths` has every child that is not cached, so it
    /// supersedes the tracked exclusions.
    pub(super) fn put_names(&mut self, paths: Vec<ZPath>) {
        self.readmitting.extend(std::mem::take(&mut self.excluded).nodes.into_keys());
        for path in paths {
            self.put(Znode::from_parts(path, NodeMeta::default(), &[]), None, None);
        }
    }

    /// Removes the deleted node or the problem at `path`, and all its descendants.
    pub(super) fn remove(&mut self, path: &ZPath) {
        self.remove_with_cause(path, &RemovalCause::Deleted);
    }

    fn remove_with_cause(&mut self, path: &ZPath, cause: &RemovalCause) {
        self.clear_problem(path);
        self.clear_exclusion(path);
        self.remove_children(path, |_| false, cause);
        if self.contains(path) {
            self.remove_node(path, cause);
        }
    }

    /// Removes each child of `parent`, node or problem, for whose name `keep` returns false.
    pub(super) fn retain_children(&mut self, parent: &ZPath, keep: impl Fn(&str) -> bool) {
        self.remove_children(parent, keep, &RemovalCause::Deleted);
    }

    fn remove_children(
        &mut self,
        parent: &ZPath,
        keep: impl Fn(&str) -> bool,
        cause: &RemovalCause,
    ) {
        self.contents.tree.merge_unsorted();
        let children = self.tree().children(parent.as_str()).map(Znode::path);
        let mut to_remove: Vec<ZPath> =
            children.filter(|path| !keep(path.name())).cloned().collect();
        let mut visited = 0;
        while let Some(path) = to_remove.get(visited) {
            visited += 1;
            let children = self.contents.tree.children(path.as_str());
            to_remove.extend(children.map(|child| child.path().clone()));
        }
        for path in to_remove.iter().rev() {
            self.remove_node(path, cause);
        }

        for path in paths_below(&self.contents.problems, parent, &keep) {
            self.clear_problem(&path);
        }
        for path in paths_below(&self.excluded.nodes, parent, &keep) {
            self.clear_exclusion(&path);
        }
    }

    /// Removes one node whose descendants are already removed, and records `ChildRemoved`.
    fn remove_node(&mut self, path: &ZPath, cause: &RemovalCause) {
        if let Some(node) = self.contents.remove(path.as_str()) {
            self.last_parent = None;
            self.byte_count -= node.size();
            self.excluded.may_fit = true;
            self.record_event(CacheEvent::child_removed_for(node, cause.clone()));
        }
    }

    pub(super) fn has_parent_of(&mut self, path: &ZPath) -> bool {
        let parent = parent_of(path);
        if self.last_parent.as_ref().is_none_or(|last| last != parent) {
            self.last_parent = self.tree().get(parent).map(|node| node.path().clone());
        }
        self.last_parent.is_some()
    }

    /// Replaces the node at `path` by a problem, and removes its descendants.
    pub(super) fn record_problem(&mut self, path: &ZPath, error: Error) {
        let known = self.contents.problems.get(path);
        if known.is_some_and(|known| known.error().kind() == error.kind()) {
            return;
        }
        let problem = Problem::new(path.clone(), error);
        self.remove_with_cause(path, &RemovalCause::LeftOut(problem.clone()));
        if self.is_at_max_nodes() {
            return self.exclude(path, ExcludedNode::default());
        }
        warn!(%problem, "a node is left out of the cache");
        Arc::make_mut(&mut self.contents.problems).insert(path.clone(), problem);
        self.revision += 1;
    }

    fn clear_problem(&mut self, path: &ZPath) {
        if self.contents.problems.contains_key(path) {
            Arc::make_mut(&mut self.contents.problems).remove(path);
            self.excluded.may_fit = true;
            self.revision += 1;
        }
    }

    /// Excludes `path` for lack of capacity, and removes its cached state and its descendants.
    pub(super) fn exclude(&mut self, path: &ZPath, node: ExcludedNode) {
        if self.contains(path) {
            self.remove_with_cause(path, &RemovalCause::LeftOut(self.overflow_problem(path)));
        }
        self.clear_problem(path);
        self.track_exclusion(path, node);
        if !self.is_overflowing() {
            let problem = self.overflow_problem(path);
            warn!(%problem, "the cache is full");
            self.contents.overflow = Some(problem);
            self.revision += 1;
        }
    }

    /// Excludes `path` without reading it, because `max_nodes` is reached.
    pub(super) fn exclude_unread(&mut self, path: &ZPath) {
        if !self.contents.problems.contains_key(path) {
            self.track_exclusion(path, ExcludedNode::default());
        }
    }

    pub(super) fn clear_exclusion(&mut self, path: &ZPath) {
        self.excluded.nodes.remove(path);
        self.remove_excluded_path(path);
    }

    fn overflow_problem(&self, path: &ZPath) -> Problem {
        let cause = format!(
            "the cache is limited to {} nodes (`max_nodes`) and {} bytes (`max_bytes`); \
             other nodes may be left out too",
            self.max_nodes, self.max_bytes
        );
        Problem::new(path.clone(), Error::new(ErrorKind::TooLarge, "cache", cause))
    }

    /// Returns the excluded nodes that may fit now, each with its minimum size. The caller reads
    /// them.
    pub(super) fn take_fitting(&mut self) -> Vec<(ZPath, usize)> {
        let fitting = self.excluded.take_fitting(self.free_nodes(), self.free_bytes());
        self.readmitting.extend(fitting.iter().map(|(path, _)| path.clone()));
        fitting
    }

    /// Updates the overflow problem to name a node that is still excluded, or clears it if there is
    /// none. Call this only when no read of a node from [`take_fitting`](Self::take_fitting) is
    /// pending.
    pub(super) fn update_overflow(&mut self) {
        let Some(problem) = self.contents.overflow.as_ref().filter(|_| !self.is_scanning) else {
            return;
        };
        let still_excluded = self.excluded.nodes.keys().next();
        if self.get_excluded(problem.path()).is_none()
            && (still_excluded.is_some() || !self.excluded.has_untracked)
        {
            self.contents.overflow = still_excluded.map(|path| self.overflow_problem(path));
            self.revision += 1;
        }
    }

    /// Whether only a full scan can determine which nodes are still excluded.
    pub(super) fn has_only_untracked_exclusions(&self) -> bool {
        self.excluded.has_untracked && self.excluded.nodes.is_empty()
    }

    pub(super) fn begin_full_scan(&mut self) {
        self.is_scanning = true;
        self.excluded.has_untracked = false;
    }

    pub(super) fn end_full_scan(&mut self) {
        self.is_scanning = false;
    }
}

/// The keys of `map` at or below a child of `parent` for whose name `keep` returns false.
fn paths_below<T>(
    map: &BTreeMap<ZPath, T>,
    parent: &ZPath,
    keep: impl Fn(&str) -> bool,
) -> Vec<ZPath> {
    if map.is_empty() {
        return Vec::new();
    }
    let prefix = format!("{}/", parent.as_str().trim_end_matches('/'));
    let below = map.range::<str, _>((Bound::Excluded(prefix.as_str()), Bound::Unbounded));
    let below = below.map_while(|(path, _)| Some((path, path.as_str().strip_prefix(&prefix)?)));
    below
        .filter(|(_, rest)| !rest.split('/').next().is_some_and(&keep))
        .map(|(path, _)| path.clone())
        .collect()
}
