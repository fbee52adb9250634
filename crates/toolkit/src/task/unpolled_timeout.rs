//! Cancels a future that was woken and then not polled, so that it cannot block other clients (a "futurelock").

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::runtime;
use zk_recipes_connection::time;
use zk_recipes_core::__private::HasClientContext;
use zk_recipes_core::{Client, Result};

/// A future is dropped after this many checks have found it woken and not polled. Counting checks, instead of reading
/// the clock, avoids dropping the futures of a runtime that was blocked as a whole.
const MAX_UNPOLLED_CHECKS: u32 = 5;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Runs the future that `start` returns. If it is woken and the caller does not poll it for five seconds, a task
/// drops it. The caller's next poll then calls `start` again, so the future must be cancel-safe.
///
/// # Errors
/// Those of the future, and if the client has no runtime.
pub async fn restart_if_unpolled<T, F: Future<Output = Result<T>> + Send + 'static>(
    client: &Client,
    start: impl Fn() -> F,
) -> Result<T> {
    let spawner = client.context().spawner()?;
    let runtime_id = client.runtime()?.id();
    let future_slot = Arc::new(Mutex::new(None::<Pin<Box<F>>>));
    let tracker = Arc::<WakeTracker>::default();
    let slot = Arc::downgrade(&future_slot);
    let watched: Arc<WatchedFutures> = client.connection().extension();
    if let Some(sweep) =
        watched.add_future(runtime_id, WatchedFuture { slot, tracker: tracker.clone() })
    {
        spawner.spawn(sweep.run());
    }
    let waker = Waker::from(tracker.clone());
    poll_fn(|cx| {
        let mut future_slot = future_slot.lock();
        tracker.caller.register(cx.waker());
        tracker.unpolled_checks.store(0, SeqCst);
        let future = future_slot.get_or_insert_with(|| Box::pin(start()));
        future.as_mut().poll(&mut Context::from_waker(&waker))
    })
    .await
}

/// Records each wake, and forwards it to the caller.
#[derive(Default)]
struct WakeTracker {
    caller: AtomicWaker,
    /// 0 if the future has been polled since its last wake. Otherwise 1, plus the number of checks since that wake.
    unpolled_checks: AtomicU32,
}

impl Wake for WakeTracker {
    fn wake(self: Arc<Self>) {
        self.unpolled_checks.fetch_max(1, SeqCst);
        self.caller.wake();
    }
}

/// The slot of a future of any type.
trait FutureSlot: Send + Sync {
    /// Drops the future if `tracker` still shows that it is overdue.
    fn drop_if_unpolled(&self, tracker: &WakeTracker);
}

impl<F: Send> FutureSlot for Mutex<Option<Pin<Box<F>>>> {
    fn drop_if_unpolled(&self, tracker: &WakeTracker) {
        // Check under the lock, because the caller may have polled the future since the sweep's check.
        self.lock().take_if(|_| tracker.unpolled_checks.load(SeqCst) > MAX_UNPOLLED_CHECKS);
    }
}

#[derive(Clone)]
struct WatchedFuture {
    /// Weak, so that the caller's drop of the future takes effect immediately.
    slot: Weak<dyn FutureSlot>,
    tracker: Arc<WakeTracker>,
}

impl WatchedFuture {
    /// Counts one check if the future is woken and not polled, and drops it after too many.
    fn check_polled(&self) {
        let increment_if_woken = |checks: u32| (checks > 0).then(|| checks.saturating_add(1));
        let previous_checks =
            self.tracker.unpolled_checks.try_update(SeqCst, SeqCst, increment_if_woken);
        if previous_checks.is_ok_and(|checks| checks > MAX_UNPOLLED_CHECKS)
            && let Some(slot) = self.slot.upgrade()
        {
            slot.drop_if_unpolled(&self.tracker);
        }
    }
}

/// The watched futures of one client. A runtime has an entry exactly while a [`Sweep`] for it exists.
///
/// Each runtime has its own sweep, which stalls when that runtime does. A shared sweep would drop the futures of a
/// blocked runtime, and would stop for all runtimes when its own shuts down.
#[derive(Default)]
struct WatchedFutures(Mutex<HashMap<runtime::Id, Vec<WatchedFuture>>>);

impl WatchedFutures {
    /// Adds `future`, and returns the sweep to spawn if `runtime_id` has none.
    fn add_future(
        self: Arc<Self>,
        runtime_id: runtime::Id,
        future: WatchedFuture,
    ) -> Option<Sweep> {
        let mut by_runtime = self.0.lock();
        let has_sweep = by_runtime.contains_key(&runtime_id);
        by_runtime.entry(runtime_id).or_default().push(future);
        drop(by_runtime);
        (!has_sweep).then(|| Sweep { watched: self, runtime_id, is_finished: false })
    }
}

/// The task that checks one client's futures on one runtime. It ends at the first check that finds none.
struct Sweep {
    watched: Arc<WatchedFutures>,
    runtime_id: runtime::Id,
    is_finished: bool,
}

impl Sweep {
    async fn run(mut self) {
        while !self.is_finished {
            time::sleep(CHECK_INTERVAL).await;
            self.check_futures();
        }
    }

    fn check_futures(&mut self) {
        let mut by_runtime = self.watched.0.lock();
        let futures = by_runtime.entry(self.runtime_id).or_default();
        futures.retain(|future| future.slot.strong_count() > 0);
        let futures = futures.clone();
        if futures.is_empty() {
            by_runtime.remove(&self.runtime_id);
            self.is_finished = true;
        }
        // A future that is being polled holds its slot's lock, and can add another future.
        drop(by_runtime);
        futures.iter().for_each(WatchedFuture::check_polled);
    }
}

impl Drop for Sweep {
    fn drop(&mut self) {
        if !self.is_finished {
            self.watched.0.lock().remove(&self.runtime_id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type TestSlot = Mutex<Option<Pin<Box<()>>>>;

    fn create_future() -> (Arc<TestSlot>, WatchedFuture) {
        let slot = Arc::new(Mutex::new(Some(Box::pin(()))));
        let weak_slot: Weak<TestSlot> = Arc::downgrade(&slot);
        (slot, WatchedFuture { slot: weak_slot, tracker: Arc::default() })
    }

    fn create_runtime() -> runtime::Runtime {
        runtime::Builder::new_current_thread().build().unwrap()
    }

    #[test]
    fn only_a_woken_future_is_dropped_and_only_after_five_full_intervals() {
        for (is_woken, check_count, is_dropped) in
            [(false, 100, false), (true, 5, false), (true, 6, true)]
        {
            let (slot, future) = create_future();
            if is_woken {
                future.tracker.wake_by_ref();
            }
            for _ in 0..check_count {
                future.check_polled();
            }
            assert_eq!(
                slot.lock().is_none(),
                is_dropped,
                "woken: {is_woken}, {check_count} checks"
            );
        }
    }

    #[test]
    fn each_runtime_has_one_sweep_until_its_futures_end_or_the_sweep_is_dropped() {
        let runtimes = [create_runtime(), create_runtime()];
        let watched = Arc::<WatchedFutures>::default();
        let (slot, future) = create_future();
        let add_future = |index: usize| {
            watched.clone().add_future(runtimes[index].handle().id(), future.clone())
        };
        let mut first_sweep = add_future(0).unwrap();
        assert!(add_future(0).is_none());
        drop(add_future(1).unwrap());
        assert!(add_future(1).is_some());

        first_sweep.check_futures();
        assert!(!first_sweep.is_finished);
        drop(slot);
        first_sweep.check_futures();
        assert!(first_sweep.is_finished);
        let _second_sweep = add_future(0).unwrap();
        drop(first_sweep);
        assert!(add_future(0).is_none());
    }
}
