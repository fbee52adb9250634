//! The requests of one priority that are not in flight.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use zk_recipes_types::Error;

use super::entry::{Entry, MAX_BLOCKING_DELAY};
use crate::ordering::SequenceNumber;

#[derive(Default)]
pub(super) struct PriorityQueue {
    /// In the send order. The retry delay of the first, as after a disconnect, blocks all others.
    ordered: BTreeMap<SequenceNumber, Entry>,
    /// Throttled requests in backoff. They block no other request by themselves.
    delayed: BTreeMap<SequenceNumber, Entry>,
    /// When each delayed request returns to `ordered`.
    delay_ends: BTreeSet<(Instant, SequenceNumber)>,
    /// The error for all further requests, once the queue is closed.
    pub(super) close_cause: Option<Error>,
}

impl PriorityQueue {
    pub(super) fn len(&self) -> usize {
        self.ordered.len() + self.delayed.len()
    }

    pub(super) fn contains(&self, sequence_number: SequenceNumber) -> bool {
        self.ordered.contains_key(&sequence_number) || self.delayed.contains_key(&sequence_number)
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        self.ordered.insert(entry.sequence_number, entry);
    }

    pub(super) fn insert_delayed(&mut self, entry: Entry) {
        self.delay_ends.insert((entry.retry_at(), entry.sequence_number));
        self.delayed.insert(entry.sequence_number, entry);
    }

    pub(super) fn remove(&mut self, sequence_number: SequenceNumber) -> Option<Entry> {
        self.ordered.remove(&sequence_number).or_else(|| self.remove_delayed(sequence_number))
    }

    fn remove_delayed(&mut self, sequence_number: SequenceNumber) -> Option<Entry> {
        let entry = self.delayed.remove(&sequence_number)?;
        self.delay_ends.remove(&(entry.retry_at(), sequence_number));
        Some(entry)
    }

    pub(super) fn remove_matching(
        &mut self,
        mut predicate: impl FnMut(&Entry) -> bool,
    ) -> Vec<Entry> {
        let entries = self.ordered.values().chain(self.delayed.values());
        let matching: Vec<_> =
            entries.filter(|entry| predicate(entry)).map(|entry| entry.sequence_number).collect();
        matching.into_iter().filter_map(|sequence_number| self.remove(sequence_number)).collect()
    }

    /// Sets how long after its last failure a request is retried.
    pub(super) fn set_retry_delay(&mut self, sequence_number: SequenceNumber, delay: Duration) {
        if let Some(entry) = self.ordered.get_mut(&sequence_number) {
            entry.set_retry_delay(delay);
        } else if let Some(mut entry) = self.remove_delayed(sequence_number) {
            entry.set_retry_delay(delay);
            self.insert_delayed(entry);
        }
    }

    /// Caps the retry delays of the requests of the write `sequence`, because it blocks another write.
    pub(super) fn cap_retry_delay(&mut self, sequence: u64) {
        let steps =
            SequenceNumber { sequence, step: 0 }..=SequenceNumber { sequence, step: u64::MAX };
        let too_long =
            self.delayed.range(steps).filter(|(_, entry)| entry.retry_delay > MAX_BLOCKING_DELAY);
        for sequence_number in Vec::from_iter(too_long.map(|(sequence_number, _)| *sequence_number))
        {
            self.set_retry_delay(sequence_number, MAX_BLOCKING_DELAY);
        }
    }

    /// Returns the next request to send, unless its retry delay lasts past `now`.
    pub(super) fn peek_ready(&mut self, now: Instant) -> Option<&Entry> {
        while let Some(&(delay_end, sequence_number)) = self.delay_ends.first()
            && delay_end <= now
            && let Some(entry) = self.remove_delayed(sequence_number)
        {
            self.insert(entry);
        }
        let is_in_backoff = self.first_retry_at().is_some_and(|retry_at| retry_at > now);
        self.ordered.values().next().filter(|_| !is_in_backoff)
    }

    pub(super) fn pop_first(&mut self) -> Option<Entry> {
        self.ordered.pop_first().map(|(_, entry)| entry)
    }

    /// Returns the earliest end of a retry delay after `now`.
    pub(super) fn next_retry_at(&self, now: Instant) -> Option<Instant> {
        let first_delay_end = self.delay_ends.first().map(|(delay_end, _)| *delay_end);
        self.first_retry_at().into_iter().chain(first_delay_end).filter(|at| *at > now).min()
    }

    fn first_retry_at(&self) -> Option<Instant> {
        let first = self.ordered.values().next().filter(|first| !first.retry_delay.is_zero())?;
        let max_delay = if self.ordered.len() > 1 { MAX_BLOCKING_DELAY } else { Duration::MAX };
        Some(first.queued_at + first.retry_delay.min(max_delay))
    }
}
