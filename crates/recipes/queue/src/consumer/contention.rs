//! Avoids conflicts with an unknown number of other consumers, by a random offset into the queue.

/// The most item nodes that one transaction acquires.
const MAX_BATCH_SIZE: usize = 2000;
/// A conflict does not reduce the batch size below this.
const MIN_BATCH_SIZE_AFTER_CONFLICT: usize = 16;
/// The bounds of the selection window after a conflict.
const MIN_WINDOW_AFTER_CONFLICT: f64 = 16.0;
const MAX_WINDOW: f64 = 256.0;
/// Each success multiplies the window by this factor.
const WINDOW_DECAY: f64 = 0.85;
/// The window is halved after this many consecutive skipped rounds. That leaves time for the selection of another
/// consumer to become visible.
const SKIPPED_ROUNDS_PER_HALVING: u32 = 3;

/// A consumer selects one of the first `window` batches of available items at random. A conflict doubles the window
/// and a success shrinks it, which converges where about one attempt in five conflicts.
pub(super) struct ContentionControl {
    window: f64,
    max_batch_size: usize,
    /// How many consecutive selections were beyond the last available item.
    skipped_rounds: u32,
    /// Whether another call is known to have run concurrently with the current waiters. Only then may they receive
    /// items other than the oldest.
    pub(super) has_concurrent_call: bool,
    /// Whether a read has completed for the current waiters.
    pub(super) has_completed_read: bool,
}

impl ContentionControl {
    pub(super) fn new() -> Self {
        Self {
            window: 1.0,
            max_batch_size: MAX_BATCH_SIZE,
            skipped_rounds: 0,
            has_concurrent_call: false,
            has_completed_read: false,
        }
    }

    /// Returns the number of batches to select from. It is at least 1.
    pub(super) fn selection_window(&self) -> usize {
        (self.window as usize)
            .checked_shr(self.skipped_rounds / SKIPPED_ROUNDS_PER_HALVING)
            .unwrap_or(0)
            .max(1)
    }

    pub(super) fn max_batch_size(&self) -> usize {
        self.max_batch_size
    }

    pub(super) fn skip_round(&mut self) {
        self.skipped_rounds += 1;
    }

    pub(super) fn on_success(&mut self) {
        self.window = (self.window * WINDOW_DECAY).max(1.0);
        self.max_batch_size = (2 * self.max_batch_size).min(MAX_BATCH_SIZE);
        self.on_waiters_served();
    }

    /// Also halves the batch size, because a large batch could lose every race against small ones.
    pub(super) fn on_conflict(&mut self, batch_size: usize) {
        self.window = (2.0 * self.window).clamp(MIN_WINDOW_AFTER_CONFLICT, MAX_WINDOW);
        self.has_concurrent_call = true;
        self.skipped_rounds = 0;
        self.halve_batch_size(batch_size.max(2 * MIN_BATCH_SIZE_AFTER_CONFLICT));
    }

    pub(super) fn halve_batch_size(&mut self, batch_size: usize) {
        self.max_batch_size = batch_size.div_ceil(2);
    }

    /// Resets the state of the current waiters, which have completed or now wait for new items.
    pub(super) fn on_waiters_served(&mut self) {
        self.has_concurrent_call = false;
        self.has_completed_read = false;
        self.skipped_rounds = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conflicts_double_the_selection_window_within_its_bounds() {
        let mut contention = ContentionControl::new();
        for expected in [1, 16, 32, 64, 128, 256, 256] {
            assert_eq!(contention.selection_window(), expected);
            contention.on_conflict(1);
        }
    }

    #[test]
    fn successes_shrink_the_selection_window_to_one() {
        let mut contention = ContentionControl::new();
        contention.on_conflict(1);
        for expected in [13, 11, 9, 8] {
            contention.on_success();
            assert_eq!(contention.selection_window(), expected);
        }
        for _ in 0..20 {
            contention.on_success();
        }
        assert_eq!(contention.selection_window(), 1);
    }

    #[test]
    fn every_third_skipped_round_halves_the_selection_window_until_the_waiters_are_served() {
        for (rounds, expected) in [(2, 16), (3, 8), (6, 4), (12, 1), (1000, 1)] {
            let mut contention = ContentionControl::new();
            contention.on_conflict(1);
            for _ in 0..rounds {
                contention.skip_round();
            }
            assert_eq!(contention.selection_window(), expected, "{rounds} rounds");
            contention.on_waiters_served();
            assert_eq!(contention.selection_window(), 16, "{rounds} rounds");
        }
    }

    #[test]
    fn a_conflict_halves_the_batch_size_and_a_success_doubles_it() {
        for (size, after_conflict, after_success) in
            [(1, 16, 32), (101, 51, 102), (2000, 1000, 2000)]
        {
            let mut contention = ContentionControl::new();
            contention.on_conflict(size);
            assert_eq!(contention.max_batch_size(), after_conflict);
            contention.on_success();
            assert_eq!(contention.max_batch_size(), after_success);
        }
    }
}
