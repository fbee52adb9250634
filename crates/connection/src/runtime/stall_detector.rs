//! Detecting that a task has ended, or was woken and is not being polled.
//!
//! Such a task cannot say so itself. But whatever it should react to wakes it, and that is seen here.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;

use super::instant_cell::InstantCell;

/// A task has stalled if a poll starts this long after its wake, or lasts this long.
const STALL_THRESHOLD: Duration = Duration::from_secs(1);

/// Monitors one task. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct StallDetector(Arc<Times>);

#[derive(Debug, Default)]
struct Times {
    /// The first wake since the last poll began.
    woken: InstantCell,
    /// When the poll in progress began.
    polled: InstantCell,
    ended: InstantCell,
    task: AtomicWaker,
}

impl Wake for Times {
    fn wake(self: Arc<Self>) {
        self.woken.start();
        self.task.wake();
    }
}

/// It is dropped with the task: when that returns or panics, or its runtime shuts down.
struct Running(Arc<Times>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.ended.start();
    }
}

impl StallDetector {
    /// Returns the future to run in place of `task`.
    pub fn watch<F: Future>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        let running = Running(self.0.clone());
        let waker = Waker::from(self.0.clone());
        self.0.woken.start();
        let mut task = Box::pin(task);
        poll_fn(move |cx| {
            let Running(times) = &running;
            times.task.register(cx.waker());
            times.polled.start();
            times.woken.clear();
            let outcome = task.as_mut().poll(&mut Context::from_waker(&waker));
            times.polled.clear();
            outcome
        })
    }

    /// When the task ended, or since when it has had work to do if that is over a second ago.
    #[inline]
    pub fn stalled_since(&self) -> Option<Instant> {
        let Times { woken, polled, ended, .. } = &*self.0;
        // A poll sets `polled` before it clears `woken`, so they are read in the other order.
        let is_idle = woken.is_empty() && polled.is_empty() && ended.is_empty();
        if is_idle { None } else { self.overdue_since() }
    }

    /// It is kept out of line, because each lookup in a cache asks two monitors.
    #[cold]
    fn overdue_since(&self) -> Option<Instant> {
        let Times { woken, polled, ended, .. } = &*self.0;
        let woken = woken.older_than(STALL_THRESHOLD);
        ended.older_than(Duration::ZERO).or(polled.older_than(STALL_THRESHOLD)).or(woken)
    }
}
