//! Applies notifications and read results to the replica.
//!
//! A notification only marks its path dirty. Comparing the result of the read with the replica
//! determines what has changed.

use zk_recipes_connection::subscription::{ChangeKind, ReadKind};
use zk_recipes_core::{Error, WatchMode, ZPath};

use super::capacity::ExcludedNode;
use super::messages::{NodeData, ReadNode, ReadOutcome};
use super::read_scheduler::{Generation, LARGE_NODE_BYTES, PendingRead, ReadCause};
use super::state::{DeletedParent, Engine, Stage};
use crate::Znode;
use crate::node_meta::NodeMeta;
use crate::store::{parent_of, sort_names};

/// A listing with more names than this is sorted on a blocking thread, or not at all.
pub(crate) const LONG_LISTING_NAMES: usize = 50_000;
/// The estimated size of one name in a listing.
const ESTIMATED_NAME_BYTES: usize = 32;
/// The scan queue holds at most this many reads for each of `max_nodes`, or `MIN_QUEUE_LIMIT` reads
/// if that is more.
const QUEUE_LIMIT_PER_NODE: usize = 4;
const MIN_QUEUE_LIMIT: usize = 4000;

impl Engine {
    /// Marks `path` dirty, unless the change cannot affect the cache.
    pub(crate) fn handle_notification(&mut self, change: ChangeKind, path: ZPath) {
        let level = self.filter.level_of(&path);
        let is_uncached_root = level == 0 && !self.filter.include_root;
        let (kind, cause) = match change {
            ChangeKind::Data if is_uncached_root => return,
            // With a one-shot watch the node is read anyway. That sets the watch again, which is
            // needed to be notified of the intermediate node's deletion.
            ChangeKind::Data
                if self.watch_mode == WatchMode::Persistent
                    && self.filter.is_intermediate(&path) =>
            {
                return;
            }
            ChangeKind::Children
                if level >= self.filter.max_depth || !self.filter.may_match_below(&path) =>
            {
                return;
            }
            _ if is_uncached_root => (ReadKind::Children, ReadCause::Discovered),
            ChangeKind::Children => (ReadKind::Children, ReadCause::Discovered),
            ChangeKind::Created => (ReadKind::Data, ReadCause::Discovered),
            ChangeKind::Data => (ReadKind::Data, ReadCause::DataChanged),
            ChangeKind::Deleted => (ReadKind::Data, ReadCause::Deleted),
        };
        // A lookup would add about 15% to the cost of an update. Only the size hint of large nodes
        // and the selector need the cached node; otherwise the path is treated as not cached.
        let needs_lookup = self.has_large_nodes || self.filter.selector.is_some();
        let cached = needs_lookup.then(|| self.replica.tree().get(path.as_str())).flatten();
        if cached.is_none() && !self.filter.is_reachable(&path, |path| self.replica.contains(path))
        {
            return;
        }
        let size_hint = cached.map_or(self.recent_max_size, Znode::size);
        let generation = self.scheduler.generation();
        if cause == ReadCause::Deleted && level < self.filter.max_depth {
            let deleted =
                DeletedParent { batch_number: self.scheduler.next_batch_number(), generation };
            self.deleted_parents.insert(path.clone(), deleted);
        }
        let read = PendingRead {
            path: path.clone(),
            kind,
            cause,
            level,
            recursive: false,
            generation,
            size_hint,
        };
        if self.scheduler.mark_dirty(read) && cause == ReadCause::DataChanged {
            self.hot_nodes.record(path);
        }
    }

    /// Applies the `outcome` of `read`, which was sent in the batch `batch_number`.
    pub(super) fn apply_outcome(
        &mut self,
        read: &PendingRead,
        batch_number: u64,
        outcome: ReadOutcome,
    ) {
        if !read.is_listing()
            && self
                .deleted_parents
                .get(&read.path)
                .is_some_and(|deleted| deleted.batch_number <= batch_number)
        {
            self.deleted_parents.remove(&read.path);
        }
        let applied = match outcome {
            // The cached parent was deleted, so this node was too. The new parent's listing will
            // discover its own children.
            ReadOutcome::Node(ReadNode { parent: Some(parent), .. })
                if self.has_replaced_parent(read, &parent) =>
            {
                return self.replica.remove(&read.path);
            }
            ReadOutcome::Node(node) => self.apply_node(read, node),
            ReadOutcome::Children(names) => self.apply_listing(read, names),
            ReadOutcome::Missing => return self.replica.remove(&read.path),
            ReadOutcome::Failed(error) => Err(error),
        };
        if let Err(error) = applied
            && self.has_cached_parent(read)
        {
            self.replica.record_problem(&read.path, error);
        }
    }

    fn has_replaced_parent(&self, read: &PendingRead, parent: &NodeMeta) -> bool {
        let cached = self.replica.tree().get(parent_of(&read.path));
        cached.is_some_and(|cached| !cached.meta().is_same_node(parent))
    }

    /// Whether the node's parent is cached, or the node needs none. If not, the result can be
    /// discarded: a parent that is added later is listed then.
    fn has_cached_parent(&mut self, read: &PendingRead) -> bool {
        match read.level {
            0 => true,
            1 if !self.filter.include_root => {
                !self.replica.contents.problems.contains_key(&self.filter.root)
            }
            _ => self.replica.has_parent_of(&read.path),
        }
    }

    /// Adds or updates the node, and queues the listing of its children if that is needed.
    fn apply_node(&mut self, read: &PendingRead, result: ReadNode) -> Result<(), Error> {
        let ReadNode { data, mut meta, stored_size, child_count, needs_listing, .. } = result;
        let is_intermediate = self.filter.is_intermediate(&read.path);
        let keeps_data = self.cache_data && !is_intermediate;
        let stored_size = if is_intermediate { 0 } else { stored_size };
        if is_intermediate {
            meta.mzxid = 0;
            meta.mtime = 0;
            meta.version = 0;
        }
        meta.has_data = self.cache_data;
        meta.is_large = stored_size >= LARGE_NODE_BYTES.get();
        self.has_large_nodes |= meta.is_large;
        self.recent_max_size =
            stored_size.max(self.recent_max_size - self.recent_max_size.div_ceil(16));

        let cached = self.replica.tree().get(read.path.as_str());
        let same_node = cached.filter(|cached| cached.meta().is_same_node(&meta));
        let (old_size, old_meta) = same_node.map(|node| (node.size(), node.meta())).unzip();
        // A node that a snapshot file has flagged as outdated is decoded again, since its data on
        // the server may be valid now.
        let is_unchanged = old_meta == Some(meta) && !same_node.is_some_and(Znode::is_outdated);
        if old_size.is_none() {
            if cached.is_some() {
                self.replica.remove(&read.path);
            }
            if !self.may_add(read)? {
                self.replica.clear_exclusion(&read.path);
                return Ok(());
            }
        }
        // `Exists` does not prove the READ permission, unless the ACL version is the same as at the
        // last read.
        let is_readable = read.kind == ReadKind::ReadableStat
            || (read.kind == ReadKind::Exists
                && old_meta.is_some_and(|old| old.has_same_acl(&meta)));
        let (data, decode_error) = match data {
            NodeData::NotRead if !is_readable || (keeps_data && !is_unchanged) => {
                self.queue_read_after_stat(read, meta, stored_size, old_size);
                return Ok(());
            }
            NodeData::TooLarge(size) => {
                let size = read.path.as_str().len() + size;
                self.replica.exclude(&read.path, ExcludedNode { size, meta: Some(meta) });
                return Ok(());
            }
            NodeData::Corrupt(data, error) if self.replica.last_good_node(&read.path).is_some() => {
                (data, Some(error))
            }
            NodeData::Corrupt(_, error) => return Err(error),
            NodeData::Bytes(data) if keeps_data => (data, None),
            _ => (Vec::new(), None),
        };
        if !is_unchanged {
            let node = Znode::from_parts(read.path.clone(), meta, &data);
            if !self.replica.put(node, old_size, decode_error) {
                return Ok(());
            }
        }

        if old_size.is_none() && self.is_after_sync(read) {
            self.added_after_sync.insert(read.path.clone());
        } else if old_size.is_some() && !self.must_descend(read, &read.path) {
            return Ok(());
        }
        let should_list_children = (child_count > 0 || needs_listing)
            && self.filter.descends_into(&read.path, read.level)?;
        if (child_count == 0 || !should_list_children)
            && old_size.is_some()
            && read.level < self.filter.max_depth
        {
            self.replica.retain_children(&read.path, |_| false);
        }
        let kind = ReadKind::Children;
        let size_hint = child_count.saturating_mul(ESTIMATED_NAME_BYTES);
        if should_list_children && child_count > 0 {
            self.scheduler.push_scan_read(PendingRead { kind, size_hint, ..read.clone() });
        } else if should_list_children {
            // Any child that a leaf's listing finds is newer than this read, so an earlier `sync()`
            // need not wait for the listing.
            let generation = self.scheduler.generation();
            self.scheduler.push_leaf_listing(PendingRead {
                kind,
                size_hint,
                generation,
                ..read.clone()
            });
        }
        Ok(())
    }

    /// Queues a second read after a stat was insufficient, or excludes the node if it cannot fit.
    fn queue_read_after_stat(
        &mut self,
        read: &PendingRead,
        meta: NodeMeta,
        stored_size: usize,
        old_size: Option<usize>,
    ) {
        let known = self.replica.get_excluded(&read.path).filter(|known| known.meta == Some(meta));
        // The decompressed size is unknown until the data has been read.
        let data_size = if self.cache_data && !self.is_compressed { stored_size } else { 0 };
        let size = known.map_or(read.path.as_str().len() + data_size, |known| known.size);
        if self.replica.has_capacity_for(&read.path, size, old_size) {
            let kind = ReadKind::Data;
            let cause = ReadCause::StatInsufficient;
            self.scheduler.push_scan_read(PendingRead {
                kind,
                cause,
                size_hint: stored_size,
                ..read.clone()
            });
        } else {
            self.replica.exclude(&read.path, ExcludedNode { size, meta: Some(meta) });
        }
    }

    /// Whether `read` was queued after the current `sync()` began, which does not wait for it.
    fn is_after_sync(&self, read: &PendingRead) -> bool {
        matches!(self.stage, Stage::Draining(_, cutoff) if read.generation > cutoff)
    }

    /// Whether `read` must descend into `path`, which is already cached.
    fn must_descend(&self, read: &PendingRead, path: &ZPath) -> bool {
        read.recursive || (self.added_after_sync.contains(path) && !self.is_after_sync(read))
    }

    /// Whether the node can be added now. If its parent may have been recreated, this marks the
    /// node dirty again and returns false.
    fn may_add(&mut self, read: &PendingRead) -> Result<bool, Error> {
        if read.level == 0 {
            return Ok(true);
        } else if !self.has_cached_parent(read) || !self.filter.includes(&read.path)? {
            return Ok(false);
        }
        let Some(deleted) = self.deleted_parents.get(parent_of(&read.path)) else {
            return Ok(true);
        };
        // If the parent was deleted after a `sync()` began, this node was absent at that time too,
        // which matches the replica. So that `sync()` need not wait for the new read, and repeated
        // recreation cannot starve it.
        let generation = read.generation.max(deleted.generation);
        self.scheduler.mark_dirty(PendingRead {
            kind: ReadKind::Data,
            cause: ReadCause::Discovered,
            generation,
            ..read.clone()
        });
        Ok(false)
    }

    /// Whether a listing of `name_count` new names can stay unsorted: it is long, and all nodes fit.
    /// Sorting a short listing is worthwhile, since adjacent names are then adjacent in memory.
    pub(crate) fn accepts_unsorted_listing(&self, name_count: usize) -> bool {
        (LONG_LISTING_NAMES + 1..=self.replica.free_nodes()).contains(&name_count)
            && !self.names_only
            && !self.replica.has_nodes_outside_tree()
    }

    /// Queues reads of the new children in `names`, and removes the cached children that it lacks.
    fn apply_listing(&mut self, read: &PendingRead, mut names: Vec<String>) -> Result<(), Error> {
        if read.level == 0 && !self.filter.include_root {
            self.replica.begin_readmission(&read.path);
        } else if self.replica.tree().get(read.path.as_str()).is_none()
            || !self.filter.descends_into(&read.path, read.level)?
        {
            return Ok(());
        }
        self.replica.contents.tree.merge_unsorted();
        let max_queued =
            self.replica.max_nodes().saturating_mul(QUEUE_LIMIT_PER_NODE).max(MIN_QUEUE_LIMIT);
        let mut cached = self.replica.tree().children(read.path.as_str()).peekable();
        if cached.peek().is_some() || !self.accepts_unsorted_listing(names.len()) {
            sort_names(&mut names);
        }
        let mut has_unlisted = false;
        let mut unread_paths = Vec::new();
        let mut new_count = 0;
        for name in &names {
            while cached.next_if(|node| node.path().name() < name.as_str()).is_some() {
                has_unlisted = true;
            }
            let (path, cause, size_hint) = match cached.next_if(|node| node.path().name() == name) {
                Some(node) if self.names_only || !self.must_descend(read, node.path()) => continue,
                Some(node) if node.meta().is_large => {
                    (node.path().clone(), ReadCause::DiscoveredLarge, 0)
                }
                Some(node) => (node.path().clone(), ReadCause::Discovered, node.size()),
                None => {
                    let path = read.path.child(name)?;
                    if self.names_only || self.scheduler.scan_queue_len() > max_queued {
                        unread_paths.push(path);
                        continue;
                    }
                    let is_known = !read.recursive && self.replica.get_excluded(&path).is_some();
                    if is_known || !self.filter.includes(&path).unwrap_or(true) {
                        continue;
                    }
                    new_count += 1;
                    (path, ReadCause::Discovered, 0)
                }
            };
            let kind = ReadKind::Data;
            let level = read.level + 1;
            self.scheduler.push_scan_read(PendingRead {
                path,
                kind,
                cause,
                level,
                size_hint,
                ..*read
            });
        }
        has_unlisted |= cached.next().is_some();
        self.replica.contents.tree.reserve(new_count, self.scheduler.scan_queue_len());
        if has_unlisted || self.replica.has_nodes_outside_tree() {
            let is_listed = |name: &str| names.binary_search_by(|n| n.as_str().cmp(name)).is_ok();
            self.replica.retain_children(&read.path, is_listed);
        }
        if self.names_only {
            self.replica.put_names(unread_paths);
        } else {
            for path in &unread_paths {
                if self.filter.includes(path).unwrap_or(true) {
                    self.replica.exclude(path, ExcludedNode::default());
                }
            }
        }
        Ok(())
    }

    /// Queues reads, in `generation`, of the excluded nodes that may fit now.
    pub(super) fn queue_reads_of_excluded(&mut self, generation: Generation) {
        let fitting = self.replica.take_fitting();
        let has_fitting = !fitting.is_empty();
        for (path, size_hint) in fitting {
            self.scheduler.push_scan_read(PendingRead {
                level: self.filter.level_of(&path),
                path,
                kind: ReadKind::Data,
                cause: ReadCause::Discovered,
                recursive: false,
                generation,
                size_hint,
            });
        }
        if has_fitting {
            self.excluded_reads_cutoff = Some(self.scheduler.end_generation());
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::engine::Request;
    use crate::options::Options;

    const BYTE_BUDGET: usize = 8 << 20;

    fn new_children_engine() -> Engine {
        let mut options = Options::new(false, 1);
        Engine::new(options.take_path_filter(&ZPath::root()).unwrap(), options)
    }

    /// Answers every read, and returns the size of the largest reply.
    fn serve_all_reads(engine: &mut Engine, sizes: &[usize], version: i32) -> usize {
        let mut largest = 0;
        loop {
            let requests = Vec::from_iter(std::iter::from_fn(|| engine.poll_request(BYTE_BUDGET)));
            if requests.is_empty() {
                return largest;
            }
            for request in requests {
                let Request::Read { reads, .. } = request else { unreachable!() };
                let answer = |read: &zk_recipes_connection::subscription::Read| match read.kind {
                    ReadKind::Children => {
                        ReadOutcome::Children((0..sizes.len()).map(|n| format!("{n:06}")).collect())
                    }
                    kind => ReadOutcome::Node(ReadNode {
                        data: if kind == ReadKind::Data {
                            NodeData::Bytes(Vec::new())
                        } else {
                            NodeData::NotRead
                        },
                        meta: NodeMeta { version, ..NodeMeta::default() },
                        stored_size: sizes[read.path.name().parse::<usize>().unwrap()],
                        child_count: 0,
                        needs_listing: false,
                        parent: None,
                    }),
                };
                let outcomes: Vec<_> = reads.iter().map(answer).collect();
                let reply_bytes = outcomes.iter().map(|outcome| outcome.sizes().reply_bytes).sum();
                largest = largest.max(reply_bytes);
                engine.handle_read_results(outcomes, false, || async {}).now_or_never().unwrap();
            }
        }
    }

    #[test]
    fn changes_of_large_nodes_among_many_small_ones_are_read_in_small_batches() {
        let mut engine = new_children_engine();
        let sizes = [[600_000; 5].as_slice(), &[1; 2000]].concat();
        engine.handle_watch_established(WatchMode::Persistent);
        serve_all_reads(&mut engine, &sizes, 0);
        for number in 0..5 {
            let path = ZPath::root().child(format!("{number:06}")).unwrap();
            let node = Znode::from_parts(path.clone(), NodeMeta::default(), &[0; 600_000]);
            engine.replica.put(node, Some(7), None);
            engine.handle_notification(ChangeKind::Data, path);
        }
        let Some(Request::Read { reads, .. }) = engine.poll_request(BYTE_BUDGET) else {
            panic!("no read is due")
        };
        assert_eq!(reads.len(), 2);
    }

    #[test]
    fn no_order_of_sizes_makes_a_huge_reply_in_a_load_a_resync_or_a_burst_of_changes() {
        check_reply_sizes();
        crate::tunable::with_production_values(check_reply_sizes);
    }

    fn check_reply_sizes() {
        let patterns: [fn(usize) -> bool; 5] =
            [|n| n >= 4800, |n| n < 40, |n| n % 25 == 24, |n| n >= 2500, |n| n % 500 < 5];
        for (seed, is_large) in (0..8).flat_map(|seed| patterns.map(|p| (seed, p))) {
            fastrand::seed(seed);
            let mixed: Vec<_> = (0..5000).map(|n| if is_large(n) { 900_000 } else { 1 }).collect();
            let start = |sizes: &[usize]| {
                let mut engine = new_children_engine();
                engine.handle_watch_established(WatchMode::Persistent);
                (serve_all_reads(&mut engine, sizes, 0), engine)
            };
            let (load, _) = start(&mixed);
            let (_, mut resynced) = start(&[1; 5000]);
            let (_, mut changed) = start(&[1; 5000]);
            resynced.handle_watch_established(WatchMode::Persistent);
            for number in 0..5000 {
                changed.handle_notification(
                    ChangeKind::Data,
                    format!("/{number:06}").parse().unwrap(),
                );
            }
            let largest = [
                load,
                serve_all_reads(&mut resynced, &mixed, 1),
                serve_all_reads(&mut changed, &mixed, 1),
            ];
            assert!(
                largest.iter().all(|bytes| (900_000..20_000_000).contains(bytes)),
                "seed {seed}: {largest:?}"
            );
        }
    }
}
