//! The calls that wait for items, and the items that have been acquired for them.
//!
//! All waiters take their items from one buffer. A waiter that is not polled therefore blocks no other, and the
//! items of a cancelled waiter go to the next.

use std::collections::{BTreeMap, VecDeque};

use zk_recipes_core::{Error, Result};

/// What a call does when no item is available.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WaitMode {
    /// It waits for an item.
    Blocking,
    /// It returns no items.
    NonBlocking,
}

struct Waiter {
    max_items: usize,
    mode: WaitMode,
    /// Set when the waiter must complete without items.
    completion: Option<Result<()>>,
}

/// What the waiters request beyond the buffered items.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand {
    pub(super) waiter_count: usize,
    pub(super) item_count: usize,
    pub(super) has_non_blocking_waiter: bool,
    /// The id of the newest waiter. An attempt that starts now must not complete later waiters with its error, or
    /// with "no item".
    pub(super) newest_id: u64,
    /// How many waiters have ever been cancelled.
    pub(super) cancelled_count: u64,
}

pub(crate) struct Waiters<T> {
    pending: BTreeMap<u64, Waiter>,
    newest_id: u64,
    cancelled_count: u64,
    /// It never has more items than concurrent waiters have requested.
    buffer: VecDeque<Result<T>>,
    /// Whether no further waiter is expected, for example because the queue handle has been dropped.
    pub(super) is_abandoned: bool,
    /// Whether the server has refused to requeue the buffered items.
    is_requeue_refused: bool,
}

impl<T> Waiters<T> {
    pub(super) fn new() -> Self {
        Self {
            pending: BTreeMap::new(),
            newest_id: 0,
            cancelled_count: 0,
            buffer: VecDeque::new(),
            is_abandoned: false,
            is_requeue_refused: false,
        }
    }

    /// Adds a waiter, and returns its id.
    pub(super) fn add_waiter(&mut self, max_items: usize, mode: WaitMode) -> u64 {
        self.newest_id += 1;
        self.is_abandoned = false;
        self.pending.insert(self.newest_id, Waiter { max_items, mode, completion: None });
        self.newest_id
    }

    pub(super) fn has_pending_waiters(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Removes the waiter `id` and returns its result, if that is ready. Buffered results take precedence over
    /// its `completion`.
    pub(super) fn try_complete(&mut self, id: u64) -> Option<Result<Vec<T>>> {
        let waiter = self.pending.get_mut(&id)?;
        let result = if self.buffer.is_empty() {
            waiter.completion.take()?.map(|()| Vec::new())
        } else {
            let item_count =
                self.buffer.iter().take(waiter.max_items).take_while(|entry| entry.is_ok()).count();
            // If the count is 0, the first entry is an error, which this waiter returns.
            self.buffer.drain(..item_count.max(1)).collect()
        };
        self.pending.remove(&id);
        Some(result)
    }

    /// Removes the waiter `id`, unless it has completed.
    pub(super) fn cancel_waiter(&mut self, id: u64) {
        self.cancelled_count += u64::from(self.pending.remove(&id).is_some());
    }

    /// Returns the waiters that have no `completion`, and for which the buffer has no entry.
    fn unserved_waiters(&mut self) -> impl Iterator<Item = (&u64, &mut Waiter)> {
        let mut unassigned_count = self.buffer.len();
        self.pending.iter_mut().filter(|(_, waiter)| waiter.completion.is_none()).filter(
            move |(_, waiter)| {
                let is_unserved = unassigned_count == 0;
                unassigned_count = unassigned_count.saturating_sub(waiter.max_items);
                is_unserved
            },
        )
    }

    pub(super) fn compute_demand(&mut self) -> Demand {
        let mut demand = Demand {
            newest_id: self.newest_id,
            cancelled_count: self.cancelled_count,
            ..Demand::default()
        };
        for (_, waiter) in self.unserved_waiters() {
            demand.waiter_count += 1;
            demand.item_count = demand.item_count.saturating_add(waiter.max_items);
            demand.has_non_blocking_waiter |= waiter.mode == WaitMode::NonBlocking;
        }
        demand
    }

    pub(super) fn buffer_results(&mut self, results: Vec<Result<T>>) {
        self.is_requeue_refused = false;
        self.buffer.extend(results);
    }

    /// Completes the non-blocking waiters up to `newest_id` without items, because none was available.
    pub(super) fn complete_non_blocking(&mut self, newest_id: u64) {
        for (id, waiter) in self.unserved_waiters() {
            if *id <= newest_id && waiter.mode == WaitMode::NonBlocking {
                waiter.completion = Some(Ok(()));
            }
        }
    }

    /// Buffers `error` until exactly one waiter has received it, even if none is pending now.
    pub(super) fn buffer_error(&mut self, error: Error) {
        self.buffer.push_back(Err(error));
    }

    /// Fails the unserved waiters up to `newest_id`.
    pub(super) fn fail_waiters(&mut self, newest_id: u64, error: Error) {
        for (id, waiter) in self.unserved_waiters() {
            if *id <= newest_id {
                waiter.completion = Some(Err(error.clone()));
            }
        }
    }

    /// Returns true if the buffer has items that the worker may still have to requeue.
    pub(super) fn has_requeueable_items(&self) -> bool {
        !self.is_requeue_refused && self.buffer.iter().any(Result::is_ok)
    }

    /// Returns how many buffer entries the pending waiters will take.
    fn count_reserved_entries(&self) -> usize {
        let requested =
            self.pending.values().fold(0, |sum, waiter| waiter.max_items.saturating_add(sum));
        requested.min(self.buffer.len())
    }

    /// Returns true if the buffer has items that no pending waiter will take.
    pub(super) fn has_surplus_items(&self) -> bool {
        self.buffer.range(self.count_reserved_entries()..).any(Result::is_ok)
    }

    /// Removes the items that no pending waiter will take. Errors stay buffered for the next waiter.
    pub(super) fn take_surplus_items(&mut self) -> Vec<T> {
        self.take_items_from(self.count_reserved_entries())
    }

    /// Removes all items. Errors stay buffered for the next waiter.
    pub(super) fn take_all_items(&mut self) -> Vec<T> {
        self.take_items_from(0)
    }

    fn take_items_from(&mut self, start_index: usize) -> Vec<T> {
        let mut items = Vec::new();
        for entry in self.buffer.split_off(start_index) {
            match entry {
                Ok(item) => items.push(item),
                Err(error) => self.buffer.push_back(Err(error)),
            }
        }
        items
    }

    /// Buffers `items` again for later waiters, because they could not be requeued.
    pub(super) fn restore_items(&mut self, items: Vec<T>, is_requeue_refused: bool) {
        self.is_requeue_refused = is_requeue_refused;
        self.buffer.extend(items.into_iter().map(Ok));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use zk_recipes_core::ErrorKind;

    use super::*;

    fn connection_loss() -> Error {
        Error::new(ErrorKind::ConnectionLoss, "take from", "injected by a test")
    }

    /// Returns the items for the waiter `id`, or the kind of its error. `None` means that it is pending.
    fn poll_waiter(waiters: &mut Waiters<u32>, id: u64) -> Option<Result<Vec<u32>, ErrorKind>> {
        waiters.try_complete(id).map(|result| result.map_err(|error| error.kind()))
    }

    #[test]
    fn demand_counts_only_waiters_for_which_no_item_is_buffered() {
        // The waiters request 2, 3 and 1 items.
        for (buffered, expected_waiters, expected_items) in
            [(0, 3, 6), (1, 2, 4), (2, 2, 4), (3, 1, 1), (5, 1, 1), (6, 0, 0)]
        {
            let mut waiters = Waiters::new();
            for max_items in [2, 3, 1] {
                waiters.add_waiter(max_items, WaitMode::Blocking);
            }
            waiters.buffer_results((0..buffered).map(Ok).collect());
            let actual = waiters.compute_demand();
            assert_eq!(actual.waiter_count, expected_waiters, "{buffered} buffered");
            assert_eq!(actual.item_count, expected_items, "{buffered} buffered");
        }
    }

    #[test]
    fn the_items_of_a_cancelled_waiter_go_to_the_next() {
        let mut waiters = Waiters::new();
        let cancelled_id = waiters.add_waiter(2, WaitMode::Blocking);
        waiters.buffer_results(vec![Ok(1), Ok(2)]);
        assert!(!waiters.has_surplus_items());
        waiters.cancel_waiter(cancelled_id);
        assert!(waiters.has_surplus_items());
        let id = waiters.add_waiter(1, WaitMode::Blocking);
        assert_eq!(poll_waiter(&mut waiters, id), Some(Ok(vec![1])));
        waiters.cancel_waiter(id);
        assert_eq!(waiters.compute_demand().cancelled_count, 1);
        assert_eq!(waiters.take_surplus_items(), [2]);
    }

    #[test]
    fn an_empty_queue_completes_only_non_blocking_waiters_from_before_the_attempt() {
        let mut waiters = Waiters::new();
        let blocking_id = waiters.add_waiter(1, WaitMode::Blocking);
        let earlier_id = waiters.add_waiter(1, WaitMode::NonBlocking);
        let later_id = waiters.add_waiter(1, WaitMode::NonBlocking);
        waiters.complete_non_blocking(earlier_id);
        assert_eq!(poll_waiter(&mut waiters, blocking_id), None);
        assert_eq!(poll_waiter(&mut waiters, earlier_id), Some(Ok(vec![])));
        assert_eq!(poll_waiter(&mut waiters, later_id), None);
    }

    #[test]
    fn an_error_fails_only_waiters_from_before_the_attempt() {
        let mut waiters = Waiters::new();
        let earlier_id = waiters.add_waiter(1, WaitMode::Blocking);
        let later_id = waiters.add_waiter(1, WaitMode::Blocking);
        waiters.fail_waiters(earlier_id, connection_loss());
        assert_eq!(poll_waiter(&mut waiters, earlier_id), Some(Err(ErrorKind::ConnectionLoss)));
        assert_eq!(poll_waiter(&mut waiters, later_id), None);
    }

    #[test]
    fn a_buffered_error_is_returned_once_and_in_order_with_the_items() {
        let mut waiters = Waiters::new();
        waiters.buffer_results(vec![Ok(1)]);
        waiters.buffer_error(connection_loss());
        waiters.buffer_results(vec![Ok(2)]);
        for expected in [Ok(vec![1]), Err(ErrorKind::ConnectionLoss), Ok(vec![2])] {
            let id = waiters.add_waiter(9, WaitMode::Blocking);
            assert_eq!(poll_waiter(&mut waiters, id), Some(expected));
        }
    }

    #[test]
    fn items_that_the_server_refuses_to_requeue_stay_buffered_and_are_not_retried() {
        for is_refused in [false, true] {
            let mut waiters = Waiters::new();
            waiters.restore_items(vec![1], is_refused);
            assert_eq!(waiters.has_requeueable_items(), !is_refused);
            let id = waiters.add_waiter(1, WaitMode::Blocking);
            assert_eq!(poll_waiter(&mut waiters, id), Some(Ok(vec![1])));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_item_leaves_the_buffer_exactly_once(
            steps in prop::collection::vec((0..5u8, 1..4usize), 0..60),
        ) {
            let mut waiters = Waiters::new();
            let mut pending = VecDeque::new();
            let mut item_count = 0;
            let mut removed = Vec::new();
            for (step, count) in steps {
                match step {
                    0 => pending.push_back((waiters.add_waiter(count, WaitMode::Blocking), count)),
                    1 => {
                        waiters.buffer_results((item_count..).take(count).map(Ok).collect());
                        item_count += count as u32;
                    }
                    2 => {
                        if let Some((id, _)) = pending.pop_back() {
                            waiters.cancel_waiter(id);
                        }
                    }
                    3 => removed.extend(waiters.take_surplus_items()),
                    _ => {
                        if let Some(&(id, max_items)) = pending.front()
                            && let Some(Ok(items)) = poll_waiter(&mut waiters, id)
                        {
                            prop_assert!((1..=max_items).contains(&items.len()) && items.is_sorted());
                            removed.extend(items);
                            pending.pop_front();
                        }
                    }
                }
            }
            removed.extend(waiters.take_all_items());
            removed.sort_unstable();
            prop_assert_eq!(removed, Vec::from_iter(0..item_count));
        }
    }
}
