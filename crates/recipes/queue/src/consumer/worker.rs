//! The task that acquires items for a queue's waiters. It starts on demand, runs while there are waiters, and then
//! keeps the index current for a limited time.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use zk_recipes_core::{Client, Error, ErrorKind, Result, ZPath};
use zk_recipes_toolkit::__private::{
    Idempotence, OnDemandWorker, WorkerGuard, WorkerState, closing, retry_on_transient_error,
    spawner, watch_channel,
};
use zk_recipes_toolkit::{retry_until_connected, retrying_session, sleep};

use super::claim::ClaimStrategy;
use super::selection::{Selection, Selector};
use super::strategy::{AcquireStrategy, RequeueOutcome};
use super::waiters::{Demand, WaitMode, Waiters};
use crate::delivery::{Delivery, DeliveryContext};
use crate::in_flight::UnackedDeliveries;

/// How long an item that was acquired for a cancelled call stays buffered for the next call.
const SURPLUS_RETENTION: Duration = Duration::from_secs(1);

/// The state that the waiters share with the worker task.
pub(crate) struct Consumer<S: AcquireStrategy> {
    client: Client,
    queue_path: ZPath,
    waiters: Mutex<WorkerState<Waiters<S::Output>>>,
    /// Whether a transaction that deletes items may be in flight. Only the running worker task accesses it.
    is_deleting: AtomicBool,
    unacked: Arc<UnackedDeliveries>,
    /// Only worker tasks lock it.
    selector: tokio::sync::Mutex<Selector<S>>,
    /// Changes when a worker task starts, which ends the previous, idle one.
    worker_started: watch_channel::Sender<()>,
    wake_waiters: Notify,
    wake_worker: Notify,
}

impl<S: AcquireStrategy> Consumer<S> {
    pub(crate) fn new(context: &Arc<DeliveryContext>, strategy: S) -> Arc<Self> {
        Arc::new(Self {
            client: context.settings.client.clone(),
            queue_path: context.settings.queue_path.clone(),
            waiters: Mutex::new(WorkerState::new(Waiters::new())),
            is_deleting: AtomicBool::new(false),
            unacked: context.unacked.clone(),
            selector: Selector::new(context.clone(), strategy).into(),
            worker_started: watch_channel::Sender::new(()),
            wake_waiters: Notify::new(),
            wake_worker: Notify::new(),
        })
    }

    /// Returns 1 to `max_items` items, or none if `mode` is `NonBlocking` and no item is available.
    pub(crate) async fn request_items(
        self: &Arc<Self>,
        max_items: usize,
        mode: WaitMode,
    ) -> Result<Vec<S::Output>> {
        let spawner = spawner(&self.client)?;
        let id = self.waiters.lock().add_waiter(max_items, mode);
        let _guard = WaiterGuard { consumer: self, id };
        self.wake_worker.notify_one();
        loop {
            let woken = self.wake_waiters.notified();
            let worker_guard = {
                let mut waiters = self.waiters.lock();
                if let Some(result) = waiters.try_complete(id) {
                    return result;
                }
                waiters.start_if_idle(self)
            };
            if let Some(guard) = worker_guard {
                spawner.spawn(Worker { guard }.run());
            }
            woken.await;
        }
    }

    /// Passes the `error` of an attempt to the waiters up to `newest_id`. After an in-doubt delete, items may be
    /// lost, so that error is kept until some waiter has received it.
    fn report_error(waiters: &mut Waiters<S::Output>, newest_id: u64, error: Error) {
        if S::DELETES_ITEMS && error.may_have_applied() {
            waiters.buffer_error(error);
        } else {
            waiters.fail_waiters(newest_id, error);
        }
    }

    /// Records that no further call is expected, so that surplus items are requeued immediately.
    pub(crate) fn abandon(&self) {
        self.waiters.lock().is_abandoned = true;
        self.wake_worker.notify_one();
    }

    /// Waits until the items that were acquired for cancelled calls are requeued, unless other waiters need them.
    pub(crate) async fn drain_surplus(&self) {
        loop {
            let woken = self.wake_waiters.notified();
            let serves_only_cancelled_calls = {
                let waiters = self.waiters.lock();
                waiters.is_running() && !waiters.has_pending_waiters()
            };
            if !serves_only_cancelled_calls {
                return;
            }
            self.abandon();
            if self.unacked.is_empty() {
                return;
            }
            woken.await;
        }
    }

    /// Waits for waiters to take the buffered items. If none changes within the retention time, it requeues the
    /// surplus.
    async fn retain_or_requeue_surplus(&self, selector: &mut Selector<S>) {
        let retention = match &*self.waiters.lock() {
            waiters if waiters.is_abandoned => Duration::ZERO,
            waiters if waiters.has_surplus_items() => SURPLUS_RETENTION,
            _ => Duration::MAX,
        };
        let requeue_due = async {
            sleep(retention).await;
            // During an outage a deleted item cannot be requeued, but a waiter can still receive it.
            if S::DELETES_ITEMS {
                let _ = retry_until_connected(&self.client, |_| std::future::ready(Ok(()))).await;
            }
        };
        let is_closing = tokio::select! {
            biased;
            () = closing(&self.client), if S::DELETES_ITEMS => true,
            () = self.wake_worker.notified() => return,
            () = requeue_due => false,
        };
        let items = if is_closing {
            self.waiters.lock().take_all_items()
        } else {
            self.waiters.lock().take_surplus_items()
        };
        let RequeueOutcome { failed_items, is_refused } =
            selector.strategy.requeue_items(items).await;
        if S::DELETES_ITEMS {
            // A one-shot watch would not report the names of the requeued items.
            selector.drop_index();
        }
        self.waiters.lock().restore_items(failed_items, is_refused);
        self.wake_waiters.notify_waiters();
    }
}

impl Consumer<ClaimStrategy> {
    /// Waits through any outage for a delivery that is still held.
    pub(crate) async fn receive(self: &Arc<Self>) -> Result<Delivery> {
        self.unacked.register_close_hook(&self.client)?;
        loop {
            let request = |_| self.request_items(1, WaitMode::Blocking);
            // An in-doubt claim ends with its session or is rolled back, so it is safe to claim again.
            let result =
                retry_on_transient_error(&self.client, Idempotence::Idempotent, request).await;
            // A failed `receive` has neither delivered nor removed an item.
            match result.map_err(|error| error.with_may_have_applied(false))?.pop() {
                Some(delivery) if delivery.is_held() => return Ok(delivery),
                Some(lost_delivery) => {
                    spawner(&self.client)?.spawn(async { drop(lost_delivery.give_back().await) });
                }
                None => {}
            }
        }
    }
}

/// Cancels a waiter when its future is dropped.
struct WaiterGuard<'a, S: AcquireStrategy> {
    consumer: &'a Consumer<S>,
    id: u64,
}

impl<S: AcquireStrategy> Drop for WaiterGuard<'_, S> {
    fn drop(&mut self) {
        self.consumer.waiters.lock().cancel_waiter(self.id);
        self.consumer.wake_worker.notify_one();
    }
}

impl<S: AcquireStrategy> OnDemandWorker for Consumer<S> {
    type Requests = Waiters<S::Output>;

    fn worker_state(&self) -> &Mutex<WorkerState<Self::Requests>> {
        &self.waiters
    }

    fn on_task_dropped(&self, waiters: &mut Self::Requests) {
        let cause = "the worker task was dropped, as when its runtime shuts down; \
                     see `ClientBuilder::runtime`";
        let error = Error::new(ErrorKind::Other, "consume from", cause)
            .with_path(&self.queue_path)
            .with_may_have_applied(self.is_deleting.swap(false, Relaxed));
        Self::report_error(waiters, u64::MAX, error);
        self.wake_waiters.notify_waiters();
    }
}

/// One run of the worker task.
struct Worker<S: AcquireStrategy> {
    guard: WorkerGuard<Consumer<S>>,
}

impl<S: AcquireStrategy> Worker<S> {
    async fn run(self) {
        self.guard.worker().worker_started.send_replace(());
        let consumer = Arc::downgrade(self.guard.worker());
        let next_worker_started = self.guard.worker().worker_started.subscribe();
        self.serve_waiters().await;
        maintain_idle_index(consumer, next_worker_started).await;
    }

    async fn serve_waiters(mut self) {
        let consumer = self.guard.worker().clone();
        let mut selector = consumer.selector.lock().await;
        loop {
            let demand = {
                let mut waiters = consumer.waiters.lock();
                let demand = waiters.compute_demand();
                if demand.waiter_count == 0 && !waiters.has_requeueable_items() {
                    self.guard.finish(&mut waiters);
                    break;
                }
                demand
            };
            if demand.waiter_count == 0 {
                consumer.retain_or_requeue_surplus(&mut selector).await;
            } else if let Err(error) = self.run_attempt(&mut selector, demand).await {
                selector.on_failure(&error);
                Consumer::<S>::report_error(&mut consumer.waiters.lock(), demand.newest_id, error);
                consumer.wake_waiters.notify_waiters();
            }
        }
        consumer.wake_waiters.notify_waiters();
        selector.enter_idle();
    }

    /// Selects and acquires one batch for `demand`, or waits for a change if no item is available.
    async fn run_attempt(&self, selector: &mut Selector<S>, demand: Demand) -> Result<()> {
        let consumer = self.guard.worker();
        let session = retrying_session(&consumer.client).await?;
        match selector.select_batch(&session, demand).await? {
            Selection::Nodes(mut nodes) => {
                let max_items = {
                    let mut waiters = consumer.waiters.lock();
                    let current_demand = waiters.compute_demand();
                    // One item is acquired even if its waiter was cancelled during the selection. Otherwise a caller
                    // whose timeout is shorter than an attempt would never receive one.
                    let was_cancelled = current_demand.cancelled_count > demand.cancelled_count;
                    current_demand
                        .item_count
                        .max(usize::from(was_cancelled && !waiters.is_abandoned))
                };
                nodes.truncate(max_items);
                if !nodes.is_empty() {
                    consumer.is_deleting.store(S::DELETES_ITEMS, Relaxed);
                    let results = selector.acquire_items(&session, nodes, max_items).await;
                    consumer.is_deleting.store(false, Relaxed);
                    consumer.waiters.lock().buffer_results(results?);
                    consumer.wake_waiters.notify_waiters();
                }
            }
            Selection::Empty => {
                if demand.has_non_blocking_waiter {
                    consumer.waiters.lock().complete_non_blocking(demand.newest_id);
                    consumer.wake_waiters.notify_waiters();
                }
                let current_demand = consumer.waiters.lock().compute_demand();
                if current_demand.waiter_count > 0 && current_demand.newest_id == demand.newest_id {
                    tokio::select! {
                        biased;
                        result = selector.wait_for_change() => result?,
                        () = consumer.wake_worker.notified() => {}
                    }
                }
                tokio::task::consume_budget().await;
            }
            Selection::Retry => {}
        }
        Ok(())
    }
}

/// Keeps the index current until it is dropped or the next worker starts. It holds no lock while it is pending,
/// because its runtime may be idle or blocked when the next call arrives on another.
async fn maintain_idle_index<S: AcquireStrategy>(
    consumer: Weak<Consumer<S>>,
    mut next_worker_started: watch_channel::Receiver<()>,
) {
    let index_dropped = poll_fn(|cx| {
        let Some(consumer) = consumer.upgrade() else { return Poll::Ready(()) };
        consumer.selector.try_lock().map_or(Poll::Ready(()), |mut selector| selector.poll_idle(cx))
    });
    tokio::select! {
        biased;
        _ = next_worker_started.changed() => {}
        () = index_dropped => {}
    }
}
