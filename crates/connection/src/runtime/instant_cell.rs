//! An optional instant that threads share without a lock. It is right to some milliseconds.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::runtime::time;

/// It holds the clock's ticks, or 0 for no instant.
#[derive(Debug, Default)]
pub(crate) struct InstantCell(AtomicU64);

impl InstantCell {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(SeqCst) == 0
    }

    /// The instant, if it is at least this old. An empty cell does not read the clock.
    #[inline]
    pub(crate) fn older_than(&self, age: Duration) -> Option<Instant> {
        let ticks = self.0.load(SeqCst);
        let is_old = ticks != 0 && ticks + age.as_nanos() as u64 <= time::coarse_nanos();
        is_old.then(|| time::instant_at(ticks))
    }

    /// Sets it to this long from now.
    pub(crate) fn set_after(&self, duration: Duration) {
        self.0.store((time::coarse_nanos() + duration.as_nanos() as u64).max(1), SeqCst);
    }

    /// Sets it to the present, unless it holds an instant already.
    pub(crate) fn start(&self) {
        if self.is_empty() {
            let _ = self.0.compare_exchange(0, time::coarse_nanos().max(1), SeqCst, SeqCst);
        }
    }

    pub(crate) fn clear(&self) {
        self.0.store(0, SeqCst);
    }
}
