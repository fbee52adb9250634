//! Forming batches of reads whose replies stay small, although no node's size is known in advance.
//!
//! Large nodes come in runs, so a group of nodes is read in a random [`StratifiedShuffle`]. Each batch is
//! then a fair sample of the rest, and a [`SizeSample`] lets a batch be at most twice as large as
//! all that has been seen of its group. For one reply to hold 30 large nodes, they must all have
//! been missed by a sample half its size: the chance is about one in 200,000 at worst.

use crate::runtime::time;

/// The most reads in one batch.
pub const MAX_READS: usize = 500;
/// The bytes of replies that one batch is meant to have, on a fast connection.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// The largest node that a server accepts by default.
const LARGEST_NODE: usize = 1 << 20;
/// After this many samples from each stratum, this many consecutive indexes are taken from each, for
/// locality.
const CONSECUTIVE_INDEXES: usize = 8;

/// A stratified random permutation of `0..len`.
///
/// It divides the indexes into strata, and takes one from each stratum in a round. Once every stratum
/// is sampled well, it takes a few consecutive indexes at a time, whose nodes are faster to store.
#[derive(Debug, Default)]
pub struct StratifiedShuffle {
    /// The start and the length of each stratum, and the offset of its first index.
    strata: Vec<(usize, usize, usize)>,
    /// How many indexes of each stratum were taken before this round.
    taken_before_round: usize,
    stratum_index: usize,
    taken_in_visit: usize,
    left: usize,
}

impl StratifiedShuffle {
    /// A new random order.
    pub fn new(len: usize) -> Self {
        let count = len.min(MAX_READS);
        let mut rng = time::rng();
        let create_stratum = |number: usize| {
            let start = number * len / count;
            let end = (number + 1) * len / count;
            (start, end - start, rng.usize(..end - start))
        };
        let mut strata: Vec<_> = (0..count).map(create_stratum).collect();
        rng.shuffle(&mut strata);
        Self { strata, taken_before_round: 0, stratum_index: 0, taken_in_visit: 0, left: len }
    }
}

impl Iterator for StratifiedShuffle {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        loop {
            let (start, len, first) = self.strata[self.stratum_index];
            let taken = self.taken_before_round + self.taken_in_visit;
            let per_visit =
                if self.taken_before_round < CONSECUTIVE_INDEXES { 1 } else { CONSECUTIVE_INDEXES };
            self.taken_in_visit = (self.taken_in_visit + 1) % per_visit;
            if self.taken_in_visit == 0 {
                self.stratum_index = (self.stratum_index + 1) % self.strata.len();
                self.taken_before_round += if self.stratum_index == 0 { per_visit } else { 0 };
            }
            if taken < len {
                return Some(start + (first + taken) % len);
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for StratifiedShuffle {}

/// What the replies so far say about the sizes in one group of nodes.
///
/// A `budget` is the bytes that may be in flight: what the connection delivers in a short time.
#[derive(Clone, Copy, Debug, Default)]
pub struct SizeSample {
    seen: usize,
    bytes: usize,
}

impl SizeSample {
    /// Counts a reply that had this many bytes more than was known in advance.
    pub fn add(&mut self, bytes: usize) {
        self.seen += 1;
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// How many replies have been counted.
    pub fn seen(&self) -> usize {
        self.seen
    }

    /// The bytes to expect of the next reply.
    pub fn mean(&self) -> usize {
        self.bytes / self.seen.max(1)
    }

    /// The most reads for one batch, whatever their expected bytes. Two such may be in flight.
    pub fn max_reads(&self, budget: usize) -> usize {
        2 * self.seen + (2 * budget / LARGEST_NODE).clamp(1, 8)
    }
}

/// The expected bytes at which a batch is full.
pub fn max_batch_bytes(budget: usize) -> usize {
    MAX_BATCH_BYTES.min(budget / 2).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_has_each_position_once_and_spreads_runs_and_patterns() {
        for len in [0, 1, 7, 499, 501, 100_000] {
            let mut positions: Vec<_> = StratifiedShuffle::new(len).collect();
            let is_large = |position: &&usize| **position >= 99_800 || position.is_multiple_of(200);
            let large = positions.chunks(MAX_READS).map(|b| b.iter().filter(is_large).count());
            assert!(large.max().unwrap_or(0) < 25);
            positions.sort_unstable();
            assert!(positions.into_iter().eq(0..len));
        }
    }
}
