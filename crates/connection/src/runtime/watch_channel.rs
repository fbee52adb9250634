//! A channel that keeps only its latest value.
//!
//! It has the API of Tokio's `watch`, and is written by hand because that wakes its receivers in a
//! random order, which no seed can fix. This one wakes them in the order in which they began to wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::Notify;
use tokio::task::consume_budget;

/// The value. It holds a lock, so drop it soon.
pub type Ref<'a, T> = RwLockReadGuard<'a, T>;

/// Every sender has been dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed;

#[derive(Debug)]
struct Shared<T> {
    value: RwLock<T>,
    /// It rises with each change, under the value's lock.
    version: AtomicU64,
    senders: AtomicUsize,
    receivers: AtomicUsize,
    /// Notified at each change, and when the last sender or receiver has been dropped.
    changed: Notify,
}

impl<T> Shared<T> {
    async fn until<R>(&self, mut check: impl FnMut() -> Option<R>) -> R {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = check() {
                return found;
            }
            changed.await;
        }
    }

    fn leave(&self, count: &AtomicUsize) {
        if count.fetch_sub(1, SeqCst) == 1 {
            self.changed.notify_waiters();
        }
    }
}

/// A channel whose receiver has seen this first value.
pub fn channel<T>(value: T) -> (Sender<T>, Receiver<T>) {
    let sender = Sender::new(value);
    let receiver = sender.subscribe();
    (sender, receiver)
}

/// Changes the value. Clones share it.
#[derive(Debug)]
pub struct Sender<T>(Arc<Shared<T>>);

impl<T> Sender<T> {
    /// A channel with no receiver yet.
    pub fn new(value: T) -> Self {
        let (version, receivers, changed) = Default::default();
        Self(Arc::new(Shared {
            value: value.into(),
            version,
            senders: 1.into(),
            receivers,
            changed,
        }))
    }

    /// A receiver that has seen the current value.
    pub fn subscribe(&self) -> Receiver<T> {
        self.0.receivers.fetch_add(1, SeqCst);
        Receiver { shared: self.0.clone(), seen: Some(self.0.version.load(SeqCst)) }
    }

    /// The current value.
    pub fn borrow(&self) -> Ref<'_, T> {
        self.0.value.read()
    }

    /// Tells the receivers if `change` gives `true`.
    pub fn send_if_modified(&self, change: impl FnOnce(&mut T) -> bool) {
        let mut value = self.0.value.write();
        if change(&mut value) {
            self.0.version.fetch_add(1, SeqCst);
            drop(value);
            self.0.changed.notify_waiters();
        }
    }

    /// Changes the value in place.
    pub fn send_modify(&self, change: impl FnOnce(&mut T)) {
        self.send_if_modified(|value| {
            change(value);
            true
        });
    }

    /// Returns the old value.
    pub fn send_replace(&self, mut new: T) -> T {
        self.send_modify(|value| std::mem::swap(value, &mut new));
        new
    }

    /// Waits until there is no receiver.
    pub async fn closed(&self) {
        self.0.until(|| (self.0.receivers.load(SeqCst) == 0).then_some(())).await;
    }
}

impl<T: Default> Default for Sender<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.senders.fetch_add(1, SeqCst);
        Self(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.leave(&self.0.senders);
    }
}

/// Reads the value, and waits for changes. Its futures are cancel-safe.
#[derive(Debug)]
pub struct Receiver<T> {
    shared: Arc<Shared<T>>,
    /// The version that it has last seen.
    seen: Option<u64>,
}

impl<T> Receiver<T> {
    /// The current value.
    pub fn borrow(&self) -> Ref<'_, T> {
        self.shared.value.read()
    }

    /// The current value, which then counts as seen.
    pub fn borrow_and_update(&mut self) -> Ref<'_, T> {
        let value = self.shared.value.read();
        self.seen = Some(self.shared.version.load(SeqCst));
        value
    }

    /// Makes the current value count as seen.
    pub fn mark_unchanged(&mut self) {
        self.seen = Some(self.shared.version.load(SeqCst));
    }

    /// Makes the current value count as not seen.
    pub fn mark_changed(&mut self) {
        self.seen = None;
    }

    /// Whether every sender has been dropped.
    pub fn is_closed(&self) -> bool {
        self.shared.senders.load(SeqCst) == 0
    }

    /// Waits for a value that it has not seen, which then counts as seen.
    ///
    /// # Errors
    /// If none can come any more.
    pub async fn changed(&mut self) -> Result<(), Closed> {
        consume_budget().await;
        let unseen = self.shared.until(|| {
            // A sender makes its last change before it leaves, so they are read in the other order.
            let is_closed = self.is_closed();
            let version = self.shared.version.load(SeqCst);
            if self.seen == Some(version) {
                is_closed.then_some(Err(Closed))
            } else {
                Some(Ok(version))
            }
        });
        self.seen = Some(unseen.await?);
        Ok(())
    }

    /// Waits for a value that matches, which may be the current one.
    ///
    /// # Errors
    /// If none can come any more.
    pub async fn wait_for(
        &mut self,
        mut matches: impl FnMut(&T) -> bool,
    ) -> Result<Ref<'_, T>, Closed> {
        consume_budget().await;
        let shared = &*self.shared;
        let seen = &mut self.seen;
        let found = shared.until(move || {
            let is_closed = shared.senders.load(SeqCst) == 0;
            let value = shared.value.read();
            *seen = Some(shared.version.load(SeqCst));
            if matches(&value) { Some(Ok(value)) } else { is_closed.then_some(Err(Closed)) }
        });
        found.await
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        self.shared.receivers.fetch_add(1, SeqCst);
        Self { shared: self.shared.clone(), seen: self.seen }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.shared.leave(&self.shared.receivers);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream::FuturesUnordered;
    use futures_util::{FutureExt, StreamExt};

    use super::*;

    #[test]
    fn receivers_are_woken_in_the_order_in_which_they_began_to_wait() {
        let sender = Sender::new(());
        let wait = |number: usize| {
            let mut receiver = sender.subscribe();
            async move { receiver.changed().await.map(|()| number) }
        };
        let mut waiting: FuturesUnordered<_> = (0..50).map(wait).collect();
        assert!(waiting.next().now_or_never().is_none());
        sender.send_replace(());
        let woken: Vec<_> = crate::runtime::time::block_on(waiting.collect());
        assert_eq!(woken, (0..50).map(Ok).collect::<Vec<_>>());
    }

    #[test]
    fn the_last_value_is_received_before_the_end() {
        let (sender, mut receiver) = channel(0);
        assert_eq!(receiver.changed().now_or_never(), None);
        sender.clone().send_replace(1);
        assert_eq!(sender.closed().now_or_never(), None);
        drop(sender);
        assert_eq!(receiver.changed().now_or_never(), Some(Ok(())));
        assert_eq!(receiver.changed().now_or_never(), Some(Err(Closed)));
        assert!(receiver.wait_for(|value| *value == 1).now_or_never().unwrap().is_ok());
        assert!(receiver.wait_for(|value| *value == 2).now_or_never().unwrap().is_err());
    }
}
