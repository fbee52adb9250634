//! The engine's state and stages, and which requests and updates it produces in each stage.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use zk_recipes_connection::read_batching::SizeSample;
use zk_recipes_connection::subscription::{Read, ReadKind};
use zk_recipes_core::{WatchMode, ZPath};

use super::messages::{ReadOutcome, Request, SavedContents, SyncRequests, Update};
use super::read_scheduler::{
    Generation, HotNodes, PendingRead, ReadCause, ReadScheduler, SMALL_GROUP_SIZE, choose_read_kind,
};
use super::replica::{Changes, Replica};
use crate::Znode;
use crate::filter::PathFilter;
use crate::options::Options;
use crate::store::{BackBuffer, CacheState, ConnectionPhase, Contents, Indexes};

/// If the dirty paths outnumber the cached nodes by more than this, a reload is cheaper.
const MAX_EXCESS_DIRTY_PATHS: usize = 1 << 20;
/// The largest node that is read without a notification, only to get a consistent snapshot.
const MAX_HOT_NODE_BYTES: usize = 16 << 10;

/// A node with a delete notification that may be newer than its state in the replica. No child is
/// added until the node has been read again. Otherwise the child of a recreated node could be added
/// below the deleted one.
///
/// Checking the direct parent is enough: its ancestors cannot be deleted before it is.
#[derive(Clone, Copy)]
pub(super) struct DeletedParent {
    /// The first batch that is sent after the notification. Only a read in this batch or a later
    /// one removes the entry.
    pub(super) batch_number: u64,
    pub(super) generation: Generation,
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// No watch is established.
    Unwatched,
    /// Notifications may have been missed, so a full scan runs, until the reads up to this generation
    /// are complete. Dirty paths are not read, since their parents may be out of date. No contents
    /// are published.
    Reloading(Generation),
    Live,
    /// Live, and waiting for the reply to a `sync`.
    Syncing(SyncRequests),
    /// Live, and completing the reads that were pending at that reply: those up to this generation.
    Draining(SyncRequests, Generation),
}

/// What the most recently queued update contains.
#[derive(Default)]
struct Published {
    state: CacheState,
    is_consistent: bool,
    /// The replica's revision.
    revision: u64,
}

pub(crate) struct Engine {
    pub(super) filter: Arc<PathFilter>,
    pub(super) watch_mode: WatchMode,
    pub(super) cache_data: bool,
    pub(super) is_compressed: bool,
    pub(super) names_only: bool,
    pub(super) has_large_nodes: bool,
    /// A decaying maximum of the data sizes that were read. It is the size hint for unknown nodes.
    pub(super) recent_max_size: usize,
    pub(super) hot_nodes: HotNodes,
    /// Whether reads were still pending after the last reply.
    is_busy: bool,
    /// While excluded nodes that may fit are being read: the last generation of those reads.
    pub(super) excluded_reads_cutoff: Option<Generation>,
    /// While the descendants of readmitted nodes are being read: the last generation of those reads.
    readmission_cutoff: Option<Generation>,
    pub(super) replica: Replica,
    pub(super) scheduler: ReadScheduler,
    pub(super) deleted_parents: HashMap<ZPath, DeletedParent>,
    /// Nodes added by reads that were queued after the current `sync()` began. Their descendants may
    /// be older than that `sync()` and have no notification, so its own reads must descend into them.
    pub(super) added_after_sync: HashSet<ZPath>,
    pub(super) stage: Stage,
    /// Whether a watch has ever been established.
    has_watched: bool,
    sync_requests: SyncRequests,
    synced_ticket: u64,
    published: Published,
    /// The latest revision of the replica that is known to be consistent.
    consistent_revision: Option<u64>,
    updates: VecDeque<Update>,
    back_buffer: Option<BackBuffer>,
}

impl Engine {
    pub(crate) fn new(filter: Arc<PathFilter>, options: Options) -> Self {
        Self {
            filter: filter.clone(),
            watch_mode: WatchMode::Persistent,
            cache_data: options.cache_data,
            is_compressed: options.compressed,
            names_only: options.names_only,
            has_large_nodes: false,
            recent_max_size: 0,
            hot_nodes: HotNodes::default(),
            is_busy: false,
            excluded_reads_cutoff: None,
            readmission_cutoff: None,
            replica: Replica::new(filter, options),
            scheduler: ReadScheduler::default(),
            deleted_parents: HashMap::default(),
            added_after_sync: HashSet::default(),
            stage: Stage::Unwatched,
            has_watched: false,
            sync_requests: SyncRequests::default(),
            synced_ticket: 0,
            published: Published::default(),
            consistent_revision: None,
            updates: VecDeque::new(),
            back_buffer: None,
        }
    }

    /// Loads the contents of a snapshot file. Call it before any other input.
    ///
    /// # Errors
    /// The reason why `saved` is invalid for this cache. The replica is then empty.
    pub(crate) fn handle_saved_contents(&mut self, saved: SavedContents) -> Result<(), String> {
        let is_consistent = saved.is_consistent;
        self.restore(saved).inspect_err(|_| self.replica.clear())?;
        self.published.state.is_restored = true;
        self.consistent_revision = is_consistent.then_some(self.replica.revision);
        self.queue_contents_update();
        Ok(())
    }

    /// Starts a reload, because changes before the watch was established had no notification.
    pub(crate) fn handle_watch_established(&mut self, mode: WatchMode) {
        self.watch_mode = mode;
        let was_unwatched = matches!(self.stage, Stage::Unwatched);
        self.cancel_pending_reads();
        if was_unwatched && self.has_watched {
            self.queue_status_update(|state| state.phase = ConnectionPhase::Resyncing);
        } else if self.is_initialized() && self.published.state.phase == ConnectionPhase::Connected
        {
            self.queue_status_update(|state| state.is_catching_up = true);
        }
        self.has_watched = true;
        self.replica.changes.events = None;
        self.stage = Stage::Reloading(self.start_full_scan());
    }

    pub(crate) fn handle_suspended(&mut self) {
        if !matches!(self.stage, Stage::Unwatched) {
            self.cancel_pending_reads();
            self.queue_status_update(|state| state.phase = ConnectionPhase::Suspended);
        }
    }

    pub(crate) fn handle_session_lost(&mut self) {
        self.handle_suspended();
        if self.published.state.phase == ConnectionPhase::Suspended {
            self.queue_status_update(|state| {
                state.phase = ConnectionPhase::Lost;
                state.sessions_lost += 1;
            });
        }
    }

    /// Applies the results of the oldest batch in flight. `is_atomic` is true if all `outcomes`
    /// describe the server at the same instant.
    ///
    /// A typed cache awaits `between_nodes` after each node, since decoders can be slow.
    pub(crate) async fn handle_read_results<F: Future<Output = ()>>(
        &mut self,
        outcomes: Vec<ReadOutcome>,
        is_atomic: bool,
        mut between_nodes: impl FnMut() -> F,
    ) {
        let sizes = outcomes.iter().map(ReadOutcome::sizes);
        let Some(batch) = self.scheduler.take_answered_batch(sizes) else { return };
        let node_reads = batch.reads.iter().filter(|read| !read.is_listing());
        self.replica.tree().prefetch(node_reads.map(|read| read.path.as_str()));
        for (read, outcome) in batch.reads.iter().zip(outcomes) {
            self.apply_outcome(read, batch.number, outcome);
            if self.replica.is_typed() {
                between_nodes().await;
            }
        }
        self.complete_reads(&batch.reads);
        // An atomic batch has each node's state at one instant, whether the pending data changes of
        // those nodes came before or after it. The one listing of `names_only` is always atomic.
        let is_consistent =
            self.names_only || (is_atomic && self.scheduler.has_only_data_changes_of(&batch));
        self.update_progress(is_consistent);
    }

    fn complete_reads(&mut self, reads: &[PendingRead]) {
        if self.replica.is_overflowing()
            && !self.names_only
            && let Some(oldest) = reads.iter().map(|read| read.generation).min()
        {
            self.queue_reads_of_excluded(oldest);
        }
        for read in reads {
            self.scheduler.complete_read(read.generation);
        }
    }

    /// Ends the scan, readmission or stage whose reads are complete. `is_consistent` is true if the
    /// replica is consistent even though reads may be pending.
    fn update_progress(&mut self, is_consistent: bool) {
        self.is_busy = !self.scheduler.is_idle();
        if !self.is_busy {
            self.hot_nodes.clear();
            self.scheduler.shrink();
        }
        if let Stage::Reloading(cutoff)
        | Stage::Draining(SyncRequests { refresh: true, .. }, cutoff) = self.stage
            && self.scheduler.is_complete_up_to(cutoff)
        {
            self.replica.end_full_scan();
        }
        if self.replica.take_has_new_readmissions() {
            self.readmission_cutoff = Some(self.scheduler.end_generation());
        }
        self.readmission_cutoff.take_if(|cutoff| self.scheduler.is_complete_up_to(*cutoff));
        self.excluded_reads_cutoff.take_if(|cutoff| self.scheduler.is_complete_up_to(*cutoff));
        if self.excluded_reads_cutoff.is_none() && self.readmission_cutoff.is_none() {
            self.replica.end_readmissions();
            self.replica.update_overflow();
        }
        if is_consistent || !self.is_busy {
            self.consistent_revision = Some(self.replica.revision);
        }
        self.end_stage_if_complete();
    }

    /// Handles the reply to a [`Request::Sync`].
    pub(crate) fn handle_synced(&mut self) {
        if let Stage::Syncing(sync_requests) = self.stage {
            let cutoff = if sync_requests.refresh {
                self.start_full_scan()
            } else {
                self.scheduler.end_generation()
            };
            self.stage = Stage::Draining(sync_requests, cutoff);
            self.end_stage_if_complete();
        }
    }

    pub(crate) fn handle_sync_requests(&mut self, sync_requests: SyncRequests) {
        self.sync_requests = SyncRequests {
            ticket: sync_requests.ticket,
            refresh: self.sync_requests.refresh || sync_requests.refresh,
        };
    }

    /// Returns the next request to send. `byte_budget` limits the reply bytes in flight.
    pub(crate) fn poll_request(&mut self, byte_budget: usize) -> Option<Request> {
        match self.stage {
            Stage::Unwatched => None,
            Stage::Live
                if self.sync_requests.ticket > self.synced_ticket || self.sync_requests.refresh =>
            {
                self.stage = Stage::Syncing(self.sync_requests);
                self.sync_requests.refresh = false;
                Some(Request::Sync)
            }
            _ => self.poll_read_batch(byte_budget),
        }
    }

    fn poll_read_batch(&mut self, byte_budget: usize) -> Option<Request> {
        let scan_only = matches!(self.stage, Stage::Reloading(_));
        let prefers_atomic =
            self.is_busy && !scan_only && self.scheduler.has_only_few_dirty_paths();
        if prefers_atomic {
            self.mark_hot_nodes_dirty();
        }
        let has_read_server = self.is_initialized() || !self.published.state.is_restored;
        let Self { scheduler, replica, cache_data, filter, .. } = self;
        let dequeued = scheduler.form_batch(scan_only, byte_budget, |read, stored_sizes| {
            // With an empty sample an intermediate node never counts as small, so its data is never read.
            let is_intermediate = filter.is_intermediate(&read.path);
            let stored_sizes = if is_intermediate { &SizeSample::default() } else { stored_sizes };
            let keeps_data = *cache_data && !is_intermediate;
            choose_read_kind(read, replica, keeps_data, has_read_server, stored_sizes)
        });
        let to_request = |read: &PendingRead| Read { path: read.path.clone(), kind: read.kind };
        let reads =
            dequeued.has_batch.then(|| scheduler.newest_batch().iter().map(to_request).collect());
        if !dequeued.skipped.is_empty() {
            for read in &dequeued.skipped {
                replica.exclude_unread(&read.path);
            }
            self.complete_reads(&dequeued.skipped);
            self.update_progress(false);
        }
        match reads {
            Some(reads) => Some(Request::Read { reads, prefers_atomic }),
            None if dequeued.skipped.is_empty() => None,
            None => self.poll_request(byte_budget),
        }
    }

    fn mark_hot_nodes_dirty(&mut self) {
        for path in self.hot_nodes.repeated_paths() {
            let size = self.replica.tree().get(path.as_str()).map(Znode::size);
            if let Some(size_hint @ ..=MAX_HOT_NODE_BYTES) = size
                && self.scheduler.dirty_count() < SMALL_GROUP_SIZE.get()
            {
                self.scheduler.mark_dirty(PendingRead {
                    path: path.clone(),
                    kind: ReadKind::Data,
                    cause: ReadCause::DataChanged,
                    level: self.filter.level_of(path),
                    recursive: false,
                    generation: self.scheduler.generation(),
                    size_hint,
                });
            }
        }
    }

    /// Returns the bytes left under `max_bytes`, and for each read of the next reply the size of its
    /// cached node minus the length of its path. Their sum limits that read's decompressed size.
    pub(crate) fn decompression_limits(&self) -> (usize, Vec<isize>) {
        let reusable_bytes = |read: &PendingRead| {
            let cached_size = self.replica.tree().get(read.path.as_str()).map_or(0, Znode::size);
            cached_size as isize - read.path.as_str().len() as isize
        };
        let reads = self.scheduler.oldest_batch();
        (self.replica.free_bytes(), reads.iter().map(reusable_bytes).collect())
    }

    /// Returns the next update. Publish it before the next call, and call until this returns `None`.
    pub(crate) fn poll_update(&mut self) -> Option<Update> {
        self.queue_update_if_changed();
        if self.updates.is_empty()
            && let Some(back_buffer) = self.back_buffer.take()
            && self.published.revision == self.replica.revision
        {
            back_buffer.replay_and_swap(&mut self.replica.contents);
        }
        self.updates.pop_front()
    }

    /// The highest sync ticket whose reads are complete. Publish all updates before reporting it.
    pub(crate) fn synced_ticket(&self) -> u64 {
        self.synced_ticket
    }

    /// The number of nodes in the replica, including those of an unfinished load.
    pub(crate) fn node_count(&self) -> usize {
        self.replica.tree().len()
    }

    /// The bytes of the paths and data of those nodes.
    pub(crate) fn byte_count(&self) -> usize {
        self.replica.byte_count
    }

    /// [`node_count`](Self::node_count) without the intermediate nodes.
    pub(crate) fn visible_node_count(&self) -> usize {
        self.replica.contents.len()
    }

    pub(crate) fn has_nodes_below_root(&self) -> bool {
        self.node_count() > usize::from(self.filter.include_root)
    }

    /// The number of reads that are queued or in flight.
    pub(crate) fn pending_read_count(&self) -> usize {
        self.scheduler.len()
    }

    /// Returns a cutoff for [`is_complete_up_to`](Self::is_complete_up_to) that covers all reads so far.
    pub(crate) fn end_generation(&mut self) -> u64 {
        self.scheduler.end_generation()
    }

    pub(crate) fn is_complete_up_to(&self, cutoff: u64) -> bool {
        self.scheduler.is_complete_up_to(cutoff)
    }

    pub(crate) fn is_initialized(&self) -> bool {
        self.published.state.initialized
    }

    /// Whether there may be excluded nodes that only a full scan can find.
    pub(crate) fn needs_refresh(&self) -> bool {
        matches!(self.stage, Stage::Live) && self.replica.has_only_untracked_exclusions()
    }

    /// Whether paths become dirty faster than they are read, so that the subscription should restart.
    pub(crate) fn has_too_many_dirty_paths(&self) -> bool {
        self.scheduler.dirty_count() > MAX_EXCESS_DIRTY_PATHS + self.node_count()
    }

    /// Queues a recursive read of the root, and returns the generation of the scan's reads.
    fn start_full_scan(&mut self) -> Generation {
        self.replica.begin_full_scan();
        let path = self.filter.root.clone();
        let is_large =
            self.replica.tree().get(path.as_str()).is_some_and(|root| root.meta().is_large);
        self.scheduler.push_scan_read(PendingRead {
            path,
            kind: if self.filter.include_root { ReadKind::Data } else { ReadKind::Children },
            cause: if is_large { ReadCause::DiscoveredLarge } else { ReadCause::Discovered },
            level: 0,
            recursive: true,
            generation: self.scheduler.generation(),
            size_hint: 0,
        });
        self.scheduler.end_generation()
    }

    fn end_stage_if_complete(&mut self) {
        match self.stage {
            Stage::Reloading(cutoff) if self.scheduler.is_complete_up_to(cutoff) => {
                self.stage = Stage::Live;
                let state = &mut self.published.state;
                state.initialized = true;
                state.phase = ConnectionPhase::Connected;
                state.is_catching_up = false;
                self.queue_contents_update();
            }
            Stage::Draining(sync_requests, cutoff) if self.scheduler.is_complete_up_to(cutoff) => {
                self.stage = Stage::Live;
                self.synced_ticket = sync_requests.ticket;
                self.added_after_sync = HashSet::default();
            }
            _ => {}
        }
    }

    /// Discards all pending reads, since their replies will not arrive. The reload that follows also
    /// does the work of an interrupted refresh.
    fn cancel_pending_reads(&mut self) {
        self.queue_update_if_changed();
        self.stage = Stage::Unwatched;
        self.scheduler = ReadScheduler::default();
        self.excluded_reads_cutoff = None;
        self.readmission_cutoff = None;
        self.deleted_parents.clear();
        self.added_after_sync.clear();
    }

    fn is_replica_consistent(&self) -> bool {
        self.consistent_revision == Some(self.replica.revision)
    }

    /// Queues an update if the replica or its consistency has changed, except during a reload.
    fn queue_update_if_changed(&mut self) {
        let is_live = !matches!(self.stage, Stage::Unwatched | Stage::Reloading(_));
        let has_changed = self.replica.revision != self.published.revision
            || self.is_replica_consistent() != self.published.is_consistent;
        if is_live && has_changed {
            self.queue_contents_update();
        }
    }

    /// Queues an update with the replica's contents, and the events since the previous such update.
    fn queue_contents_update(&mut self) {
        self.replica.contents.tree.merge_unsorted();
        let is_consistent = self.is_replica_consistent();
        let index_changes =
            self.replica.contents.indexes.as_mut().map(Indexes::flush).unwrap_or_default();
        let Contents { tree, indexes, .. } =
            mem::replace(&mut self.published.state.contents, self.replica.contents.clone());
        self.published.is_consistent = is_consistent;
        self.published.revision = self.replica.revision;
        let no_changes = Changes { events: Some(Vec::new()), weight: 0 };
        let Changes { events, weight } = mem::replace(&mut self.replica.changes, no_changes);
        let events = events.map(Arc::new);
        self.back_buffer =
            events.clone().map(|events| BackBuffer { tree, indexes, events, index_changes });
        let state = self.published.state.clone();
        self.updates.push_back(Update { state, events, weight, is_consistent });
    }

    /// Queues an update that applies `change` to the status, and keeps the published contents.
    fn queue_status_update(&mut self, change: impl FnOnce(&mut CacheState)) {
        change(&mut self.published.state);
        self.updates.push_back(Update {
            state: self.published.state.clone(),
            events: None,
            weight: 0,
            is_consistent: self.published.is_consistent,
        });
    }
}
