//! A first-in, first-out queue whose positions are taken synchronously.
//!
//! A waiter takes its position in one of Tokio's fair locks only when it is first polled, and the
//! cooperative budget can postpone that. An entry has its position from the call that returns it.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

/// Each existing entry by its number, with the waker of its last pending wait.
type Entries = Mutex<BTreeMap<u64, Option<Waker>>>;

/// Orders the steps of concurrent operations.
#[derive(Debug, Default)]
pub struct FifoQueue {
    entries: Arc<Entries>,
    next_number: u64,
}

/// A position in a [`FifoQueue`]. Dropping it removes the position.
#[derive(Debug)]
#[must_use = "dropping it removes the position"]
pub struct FifoEntry {
    entries: Arc<Entries>,
    number: u64,
}

impl FifoQueue {
    /// Returns a position behind all existing entries.
    pub fn enqueue(&mut self) -> FifoEntry {
        let number = self.next_number;
        self.next_number += 1;
        self.entries.lock().insert(number, None);
        FifoEntry { entries: self.entries.clone(), number }
    }
}

impl FifoEntry {
    /// Waits until all earlier entries are dropped. It is cancel-safe.
    pub async fn wait_until_first(&mut self) {
        poll_fn(|cx| {
            let mut entries = self.entries.lock();
            if entries.range(..self.number).next().is_none() {
                return Poll::Ready(());
            }
            let previous_waker = entries.insert(self.number, Some(cx.waker().clone()));
            // Dropping a waker can drop its task, and with it another entry.
            drop(entries);
            drop(previous_waker);
            Poll::Pending
        })
        .await
    }
}

impl Drop for FifoEntry {
    fn drop(&mut self) {
        let mut entries = self.entries.lock();
        let _own_waker = entries.remove(&self.number);
        let successor = entries.first_entry().filter(|first| *first.key() > self.number);
        let successor_waker = successor.and_then(|mut first| first.get_mut().take());
        drop(entries);
        if let Some(waker) = successor_waker {
            waker.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::task::{Context, Wake};

    use futures_util::FutureExt;

    use super::*;

    #[derive(Default)]
    struct WakeCounter(AtomicUsize);

    impl Wake for WakeCounter {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn order_is_that_of_the_enqueue_calls_and_not_of_the_polls() {
        let mut queue = FifoQueue::default();
        let [mut first, mut second] = [(); 2].map(|()| queue.enqueue());
        assert_eq!(second.wait_until_first().now_or_never(), None);
        assert_eq!(first.wait_until_first().now_or_never(), Some(()));
        drop(first);
        assert_eq!(second.wait_until_first().now_or_never(), Some(()));
    }

    #[test]
    fn waiter_is_woken_only_when_it_becomes_first() {
        let mut queue = FifoQueue::default();
        let [first, second, mut third, fourth] = [(); 4].map(|()| queue.enqueue());
        let counter = Arc::new(WakeCounter::default());
        let waker = Waker::from(counter.clone());
        let mut context = Context::from_waker(&waker);
        let mut wait = pin!(third.wait_until_first());
        assert!(wait.as_mut().poll(&mut context).is_pending());

        drop(second);
        drop(fourth);
        assert_eq!(counter.0.load(Relaxed), 0);
        drop(first);
        assert_eq!(counter.0.load(Relaxed), 1);
        assert!(wait.poll(&mut context).is_ready());
    }
}
