//! Batches and paces the pending reads, and tracks which generations of them are complete.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use zk_recipes_connection::read_batching::{MAX_READS, SizeSample, max_batch_bytes};
use zk_recipes_connection::subscription::ReadKind;
use zk_recipes_core::ZPath;

use super::group_queue::{GroupQueue, GroupSamples, SMALL_GROUP_SIZE};
use super::pending_read::{Generation, PendingRead, ReadCause};
use crate::engine::messages::OutcomeSizes;

const MAX_BATCHES_IN_FLIGHT: usize = 16;
/// The size of a stat reply, which is also the overhead of any other reply.
const STAT_REPLY_BYTES: usize = 90;

/// The queue that a batch is taken from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Scan,
    Dirty,
}

/// A node's data and its child list become dirty independently.
#[derive(Clone, PartialEq, Eq, Hash)]
struct DirtyKey {
    path: ZPath,
    is_listing: bool,
}

/// Reads that are sent together, and answered together.
pub(crate) struct Batch {
    pub(crate) number: u64,
    pub(crate) reads: Vec<PendingRead>,
    source: Source,
    group_number: u64,
    expected_bytes: usize,
}

/// What [`ReadScheduler::form_batch`] has taken from the queues.
#[derive(Default)]
pub(crate) struct Dequeued {
    /// Whether there is a batch to send. It is the [`newest_batch`](ReadScheduler::newest_batch).
    pub(crate) has_batch: bool,
    /// Reads that are not sent. The caller must [complete](ReadScheduler::complete_read) them.
    pub(crate) skipped: Vec<PendingRead>,
}

#[derive(Default)]
pub(crate) struct ReadScheduler {
    /// Reads that follow from other reads: listings, and the nodes that they discover.
    scan_queue: GroupQueue<PendingRead>,
    /// Listings that only set a leaf's one-shot watch. A load sends all other reads first.
    leaf_listings: Vec<PendingRead>,
    /// The keys of `dirty_reads`, in the order in which they are sent.
    dirty_queue: GroupQueue<DirtyKey>,
    /// Reads that notifications have caused. Those with the same key are merged until one is sent.
    dirty_reads: HashMap<DirtyKey, PendingRead>,
    in_flight: VecDeque<Batch>,
    next_batch_number: u64,
    /// The number of incomplete reads in each generation, starting at `oldest_generation`.
    pending_counts: VecDeque<usize>,
    oldest_generation: Generation,
    generation: Generation,
}

impl ReadScheduler {
    pub(crate) fn generation(&self) -> Generation {
        self.generation
    }

    /// Ends the current generation, and returns its number.
    pub(crate) fn end_generation(&mut self) -> Generation {
        self.generation += 1;
        self.generation - 1
    }

    /// Whether all reads of generation `cutoff` and of earlier ones are complete.
    pub(crate) fn is_complete_up_to(&self, cutoff: Generation) -> bool {
        let generations = self.oldest_generation..=cutoff;
        self.pending_counts.iter().zip(generations).all(|(&count, _)| count == 0)
    }

    /// The number of reads that are queued or in flight.
    pub(crate) fn len(&self) -> usize {
        self.pending_counts.iter().sum()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.scan_queue.len() + self.leaf_listings.len() == 0
            && self.dirty_reads.is_empty()
            && self.in_flight.is_empty()
    }

    /// Whether every pending read is for a data change of a node that `batch` has read.
    pub(crate) fn has_only_data_changes_of(&self, batch: &Batch) -> bool {
        let was_read =
            |path: &ZPath| batch.reads.iter().any(|read| read.path == *path && !read.is_listing());
        self.has_only_few_dirty_paths()
            && self
                .dirty_reads
                .values()
                .all(|read| read.cause == ReadCause::DataChanged && was_read(&read.path))
    }

    /// Whether no batch is in flight, and the queued reads are one small group of dirty paths.
    pub(crate) fn has_only_few_dirty_paths(&self) -> bool {
        let has_other_reads = self.scan_queue.len()
            + self.leaf_listings.len()
            + self.in_flight.len()
            + self.dirty_queue.remaining_in_group()
            > 0;
        !has_other_reads && (1..=SMALL_GROUP_SIZE.get()).contains(&self.dirty_reads.len())
    }

    pub(crate) fn scan_queue_len(&self) -> usize {
        self.scan_queue.len()
    }

    pub(crate) fn dirty_count(&self) -> usize {
        self.dirty_reads.len()
    }

    pub(crate) fn next_batch_number(&self) -> u64 {
        self.next_batch_number
    }

    fn pending_count_mut(&mut self, generation: Generation) -> &mut usize {
        if self.pending_counts.is_empty() {
            self.oldest_generation = generation;
        }
        let index = (generation - self.oldest_generation) as usize;
        if index >= self.pending_counts.len() {
            self.pending_counts.resize(index + 1, 0);
        }
        &mut self.pending_counts[index]
    }

    pub(crate) fn push_scan_read(&mut self, read: PendingRead) {
        *self.pending_count_mut(read.generation) += 1;
        self.scan_queue.push(read);
    }

    pub(crate) fn push_leaf_listing(&mut self, read: PendingRead) {
        *self.pending_count_mut(read.generation) += 1;
        self.leaf_listings.push(read);
    }

    /// Queues `read`, or merges it with the queued read of its path. Returns true if there was none.
    pub(crate) fn mark_dirty(&mut self, read: PendingRead) -> bool {
        let generation = read.generation;
        let key = DirtyKey { path: read.path.clone(), is_listing: read.is_listing() };
        match self.dirty_reads.entry(key) {
            Entry::Occupied(entry) => {
                let queued = entry.into_mut();
                queued.cause = queued.cause.max(read.cause);
                queued.recursive |= read.recursive;
                let queued_generation = queued.generation;
                if generation < queued_generation {
                    queued.generation = generation;
                    *self.pending_count_mut(generation) += 1;
                    self.complete_read(queued_generation);
                }
                false
            }
            Entry::Vacant(entry) => {
                self.dirty_queue.push(entry.key().clone());
                entry.insert(read);
                *self.pending_count_mut(generation) += 1;
                true
            }
        }
    }

    /// Counts one read of `generation` as complete. Queue the reads that follow from it first.
    pub(crate) fn complete_read(&mut self, generation: Generation) {
        *self.pending_count_mut(generation) -= 1;
        while self.pending_counts.front() == Some(&0) {
            self.pending_counts.pop_front();
            self.oldest_generation += 1;
        }
    }

    /// Forms the next batch, unless the expected reply bytes in flight have reached `byte_budget`.
    /// `choose_kind` receives each read, and the sample of stored sizes of its group.
    pub(crate) fn form_batch(
        &mut self,
        scan_only: bool,
        byte_budget: usize,
        choose_kind: impl Fn(&PendingRead, &SizeSample) -> Option<ReadKind>,
    ) -> Dequeued {
        let mut dequeued = Dequeued::default();
        let Some((source, max_reads)) = self.select_source(scan_only, byte_budget) else {
            return dequeued;
        };
        let GroupSamples { excess_sizes, stored_sizes, .. } = *self.samples_mut(source);
        let mut reads = Vec::new();
        let mut expected_bytes = 0;
        while reads.len() < max_reads
            && expected_bytes < max_batch_bytes(byte_budget)
            && let Some(mut read) = self.pop(source)
        {
            let Some(kind) = choose_kind(&read, &stored_sizes) else {
                dequeued.skipped.push(read);
                continue;
            };
            read.kind = kind;
            read.size_hint = if kind.fits_multi_read() { read.size_hint } else { 0 };
            expected_bytes += STAT_REPLY_BYTES + read.size_hint + excess_sizes.mean();
            reads.push(read);
        }
        // Parents come first, so that a recreated parent is applied before its children.
        if source == Source::Dirty && reads.len() <= SMALL_GROUP_SIZE.get() {
            reads.sort_by(|a, b| a.path.cmp(&b.path));
        } else if source == Source::Dirty {
            reads.sort_by_key(|read| read.level);
        }
        // Stat reads come first, because each one between the others would split their multi-read.
        reads.sort_by_key(|read| read.kind.fits_multi_read());
        dequeued.has_batch = !reads.is_empty();
        if dequeued.has_batch {
            self.samples_mut(source).reads_in_flight += reads.len();
            self.in_flight.push_back(Batch {
                number: self.next_batch_number,
                reads,
                source,
                group_number: self.group_number(source),
                expected_bytes,
            });
            self.next_batch_number += 1;
        }
        dequeued
    }

    /// Returns the queue for the next batch and its maximum number of reads. The queues alternate.
    fn select_source(&mut self, scan_only: bool, byte_budget: usize) -> Option<(Source, usize)> {
        let bytes_in_flight: usize = self.in_flight.iter().map(|batch| batch.expected_bytes).sum();
        if self.in_flight.len() >= MAX_BATCHES_IN_FLIGHT || bytes_in_flight >= byte_budget {
            return None;
        }
        // Batch size restarts from the minimum for each group. Start the next group only when no scan
        // batch is in flight, so that it contains all reads that those replies enqueue.
        if !self.has_batch_in_flight(Source::Scan) {
            if !scan_only || self.scan_queue.len() == 0 {
                for listing in std::mem::take(&mut self.leaf_listings) {
                    self.scan_queue.push(listing);
                }
            }
            self.scan_queue.start_group();
        }
        // Less than a full batch of dirty paths waits for the previous dirty batch's reply. That limits
        // a frequently written node to one read for each round trip.
        if !scan_only
            && (!self.has_batch_in_flight(Source::Dirty) || self.dirty_queue.len() >= MAX_READS)
        {
            self.dirty_queue.start_group();
        }
        let batch_size = |samples: &GroupSamples, remaining: usize| {
            let max_reads = samples.excess_sizes.max_reads(byte_budget);
            let size = max_reads.min(MAX_READS).min(remaining);
            (size > 0 && samples.reads_in_flight + size <= 2 * max_reads).then_some(size)
        };
        let scan_size = batch_size(&self.scan_queue.samples, self.scan_queue.remaining_in_group());
        let dirty_size = match self.dirty_queue.remaining_in_group() {
            1.. if self.dirty_queue.is_small_group() => Some(SMALL_GROUP_SIZE.get()),
            remaining => batch_size(&self.dirty_queue.samples, remaining),
        };
        let scan = scan_size.map(|size| (Source::Scan, size));
        let dirty = dirty_size.map(|size| (Source::Dirty, size));
        if self.next_batch_number.is_multiple_of(2) { dirty.or(scan) } else { scan.or(dirty) }
    }

    fn has_batch_in_flight(&self, source: Source) -> bool {
        self.in_flight.iter().any(|batch| batch.source == source)
    }

    fn samples_mut(&mut self, source: Source) -> &mut GroupSamples {
        match source {
            Source::Scan => &mut self.scan_queue.samples,
            Source::Dirty => &mut self.dirty_queue.samples,
        }
    }

    fn group_number(&self, source: Source) -> u64 {
        match source {
            Source::Scan => self.scan_queue.group_number,
            Source::Dirty => self.dirty_queue.group_number,
        }
    }

    fn pop(&mut self, source: Source) -> Option<PendingRead> {
        match source {
            Source::Scan => self.scan_queue.pop(),
            Source::Dirty => self.dirty_reads.remove(&self.dirty_queue.pop()?),
        }
    }

    /// The reads of the most recently formed batch.
    pub(crate) fn newest_batch(&self) -> &[PendingRead] {
        self.in_flight.back().map_or(&[], |batch| &batch.reads)
    }

    /// The reads of the batch that the next reply answers.
    pub(crate) fn oldest_batch(&self) -> &[PendingRead] {
        self.in_flight.front().map_or(&[], |batch| &batch.reads)
    }

    /// Removes the oldest batch in flight, and adds `sizes`, one for each read, to its group's samples.
    pub(crate) fn take_answered_batch(
        &mut self,
        sizes: impl Iterator<Item = OutcomeSizes>,
    ) -> Option<Batch> {
        let batch = self.in_flight.pop_front()?;
        if batch.group_number == self.group_number(batch.source) {
            let samples = self.samples_mut(batch.source);
            samples.reads_in_flight -= batch.reads.len();
            for (read, sizes) in batch.reads.iter().zip(sizes) {
                samples.excess_sizes.add(sizes.reply_bytes.saturating_sub(read.size_hint));
                samples.stored_sizes.add(sizes.stored_bytes);
            }
        }
        Some(batch)
    }

    /// Frees the memory that a burst of notifications has allocated.
    pub(crate) fn shrink(&mut self) {
        self.dirty_reads.shrink_to(4 * MAX_READS);
    }
}
