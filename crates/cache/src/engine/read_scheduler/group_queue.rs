//! A queue that yields its items one group at a time, so that each group's sizes can be sampled.

use derive_where::derive_where;
use zk_recipes_connection::read_batching::{SizeSample, StratifiedShuffle};

use crate::tunable::Tunable;

/// A group of at most this many items is not shuffled, and such a group of dirty paths is read in one
/// batch. The reply has an acceptable size however large the nodes are.
pub(crate) const SMALL_GROUP_SIZE: Tunable<usize> = Tunable { production: 24, test: 5 };

/// Statistics of the current group's replies.
#[derive(Clone, Copy, Default)]
pub(super) struct GroupSamples {
    /// The bytes by which each reply exceeded its read's `size_hint`.
    pub(super) excess_sizes: SizeSample,
    /// The size of each node's data on the server, whether or not the data was read.
    pub(super) stored_sizes: SizeSample,
    pub(super) reads_in_flight: usize,
}

/// A group consists of all items that were queued when it started. Each group has its own samples,
/// since it may belong to another level or another subtree than the previous one.
#[derive_where(Default)]
pub(super) struct GroupQueue<T> {
    current_group: Vec<Option<T>>,
    /// `None` for a small group, which is taken in insertion order.
    shuffle: Option<StratifiedShuffle>,
    taken_count: usize,
    next_group: Vec<T>,
    pub(super) group_number: u64,
    pub(super) samples: GroupSamples,
}

impl<T> GroupQueue<T> {
    pub(super) fn push(&mut self, item: T) {
        self.next_group.push(item);
    }

    pub(super) fn len(&self) -> usize {
        self.remaining_in_group() + self.next_group.len()
    }

    pub(super) fn remaining_in_group(&self) -> usize {
        self.current_group.len() - self.taken_count
    }

    pub(super) fn is_small_group(&self) -> bool {
        self.shuffle.is_none()
    }

    /// Starts the next group, if the current one is exhausted and an item is queued.
    pub(super) fn start_group(&mut self) {
        if self.remaining_in_group() == 0 && !self.next_group.is_empty() {
            self.current_group =
                std::mem::take(&mut self.next_group).into_iter().map(Some).collect();
            let size = self.current_group.len();
            self.shuffle = (size > SMALL_GROUP_SIZE.get()).then(|| StratifiedShuffle::new(size));
            self.taken_count = 0;
            self.group_number += 1;
            self.samples = GroupSamples::default();
        }
    }

    /// Takes the next item of the current group.
    pub(super) fn pop(&mut self) -> Option<T> {
        let index = self.shuffle.as_mut().map_or(Some(self.taken_count), Iterator::next)?;
        let item = self.current_group.get_mut(index)?.take();
        self.taken_count += 1;
        if self.remaining_in_group() == 0 {
            self.current_group = Vec::new();
            self.taken_count = 0;
        }
        item
    }
}
