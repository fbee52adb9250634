//! Adds the reads that a connection's watch mode requires to the engine's batches. It has no I/O.
//!
//! The engine's own reads set the one-shot watches. Each notification marks its path dirty, and the
//! following read sets the watch again, so every watch is either set or has a pending read. Three
//! cases need more:
//!
//! - A leaf must be listed too, or its first child would cause no notification.
//! - Reading a missing node sets no watch. The parent's listing covers that, except for the cache's
//!   root, which gets an `Exists`.
//! - Between a watch firing and being set again, its node can be recreated without a notification. A
//!   child of the new node must not be added below the old one, so each batch ends with the stats of
//!   its nodes' parents.
//!
//! Only a single multi-read is atomic. If the engine prefers another batch to be atomic, each
//! node's stat is read a second time. If none has changed, all results were current at one instant
//! between the two reads.

use std::collections::VecDeque;

use foldhash::HashMap;
use zk_recipes_connection::subscription::{ChangeKind, Read, ReadKind};
use zk_recipes_core::{WatchMode, ZPath};

use super::messages::ReadOutcome;
use super::state::Engine;
use crate::tunable::Tunable;

/// In a cache with fewer nodes, a leaf is listed like a parent, so that the load waits for the
/// listing and ends consistent. In a larger cache that would double a long load time.
const SMALL_CACHE_NODES: Tunable<usize> = Tunable { production: 1000, test: 3 };

/// For one of the engine's reads: the indexes of its additional reads, among all that were
/// appended.
#[derive(Clone, Copy)]
struct ExtraReads {
    root_exists: Option<usize>,
    parent_stat: Option<usize>,
    second_stat: Option<usize>,
}

pub(crate) struct WatchAdapter {
    root: ZPath,
    mode: WatchMode,
    /// For each batch in flight, one entry for each read. It is empty if no read was appended.
    in_flight: VecDeque<Vec<ExtraReads>>,
}

impl WatchAdapter {
    /// Create one per connection: it remembers which reads were sent on that connection.
    pub(crate) fn new(root: &ZPath, mode: WatchMode) -> Self {
        Self { root: root.clone(), mode, in_flight: VecDeque::new() }
    }

    /// Returns the engine's `reads`, followed by the additional ones.
    pub(crate) fn append_reads(&mut self, mut reads: Vec<Read>, prefers_atomic: bool) -> Vec<Read> {
        let is_one_shot = self.mode == WatchMode::OneShot;
        let is_multi_read = !is_one_shot && reads.iter().all(|read| read.kind.fits_multi_read());
        let reads_twice = prefers_atomic && reads.len() > 1 && !is_multi_read;
        if !is_one_shot && !reads_twice {
            self.in_flight.push_back(Vec::new());
            return reads;
        }
        let mut extra = Vec::new();
        let mut indexes = HashMap::default();
        let mut add = |path: ZPath, kind: ReadKind| {
            *indexes.entry((path.clone(), kind == ReadKind::Exists)).or_insert_with(|| {
                extra.push(Read { path, kind });
                extra.len() - 1
            })
        };
        let extra_reads = reads.iter().map(|Read { path, kind }| {
            let is_root = *path == self.root;
            let is_listing = *kind == ReadKind::Children;
            let parent = path.parent().filter(|_| is_one_shot && !is_root && !is_listing);
            ExtraReads {
                root_exists: (is_one_shot && is_root).then(|| add(path.clone(), ReadKind::Exists)),
                parent_stat: parent.map(|parent| add(parent, ReadKind::Stat)),
                second_stat: reads_twice.then(|| add(path.clone(), ReadKind::Stat)),
            }
        });
        self.in_flight.push_back(extra_reads.collect());
        reads.extend(extra);
        reads
    }

    /// Merges the outcomes of the oldest batch's additional reads into those of the engine's reads.
    /// Also returns whether the outcomes are atomic.
    pub(crate) fn merge_outcomes(
        &mut self,
        mut outcomes: Vec<ReadOutcome>,
        is_atomic: bool,
        engine: &mut Engine,
    ) -> (Vec<ReadOutcome>, bool) {
        let Some(extra_reads) =
            self.in_flight.pop_front().filter(|extra_reads| !extra_reads.is_empty())
        else {
            let is_atomic = is_atomic || outcomes.len() == 1;
            return (outcomes, is_atomic);
        };
        let extra = outcomes.split_off(extra_reads.len().min(outcomes.len()));
        let get_extra_outcome = |index: Option<usize>| extra.get(index?);
        let mut is_atomic = true;
        for (outcome, extra_reads) in outcomes.iter_mut().zip(&extra_reads) {
            let root_exists = get_extra_outcome(extra_reads.root_exists)
                .is_some_and(|exists| !matches!(exists, ReadOutcome::Missing));
            match (&mut *outcome, get_extra_outcome(extra_reads.parent_stat)) {
                (ReadOutcome::Missing, _) if root_exists => {
                    engine.handle_notification(ChangeKind::Created, self.root.clone());
                }
                (ReadOutcome::Node(node), Some(ReadOutcome::Node(parent))) => {
                    node.parent = Some(Box::new(parent.meta))
                }
                (ReadOutcome::Node(_), Some(ReadOutcome::Missing)) => {
                    *outcome = ReadOutcome::Missing
                }
                _ => {}
            }
            let ReadOutcome::Node(node) = outcome else {
                is_atomic = false;
                continue;
            };
            let is_unchanged = matches!(
                get_extra_outcome(extra_reads.second_stat),
                Some(ReadOutcome::Node(later)) if later.meta == node.meta
            );
            is_atomic &= is_unchanged;
            if self.mode == WatchMode::OneShot {
                node.needs_listing = true;
                node.child_count = node
                    .child_count
                    .max(usize::from(engine.node_count() < SMALL_CACHE_NODES.get()));
            }
        }
        (outcomes, is_atomic || extra_reads.len() == 1)
    }
}
