//! How many bytes of replies the connection delivers in a short time.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

const MIN_BUDGET: usize = 128 << 10;
const MAX_BUDGET: usize = 8 << 20;
/// What a new connection is trusted with, for each second of the session timeout.
const INITIAL_BYTES_PER_TIMEOUT_SECOND: f64 = (256 << 10) as f64;

/// Windows measure it, and those who form batches of reads size them by it.
pub(crate) struct ByteBudget(AtomicUsize);

impl Default for ByteBudget {
    fn default() -> Self {
        Self((MAX_BUDGET / 2).into())
    }
}

impl ByteBudget {
    pub(crate) fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// A new connection may be slower than the last.
    pub(crate) fn restart(&self, session_timeout: Duration) {
        let first = (INITIAL_BYTES_PER_TIMEOUT_SECOND * session_timeout.as_secs_f64()) as usize;
        self.0.fetch_min(first.clamp(MIN_BUDGET, MAX_BUDGET / 2), Relaxed);
    }

    /// `bytes` have arrived while a request was in flight, and its reply took `latency`.
    pub(super) fn observe(&self, bytes: usize, latency: Duration, target: Duration) {
        let in_time = (bytes as f64 * target.div_duration_f64(latency)) as usize;
        // A quick reply shows only that the connection delivers at least so much.
        let budget = if latency > target { in_time } else { in_time.max(self.get()) };
        self.0.store(budget.clamp(MIN_BUDGET, MAX_BUDGET), Relaxed);
    }
}
