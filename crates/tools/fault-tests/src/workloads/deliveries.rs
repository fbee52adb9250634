//! Workers that `receive` items or `consume` them, and an operator that purges their queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use zk_recipes::{Client, Delivery, Queue, QueueLayout};

use super::items::{Items, choose_layout, parse_item_number, produce};
use super::workload::{Workload, sleep_with_jitter};
use crate::context::RunContext;
use crate::recovery::{RECOVERY_TIMEOUT, wait_for_recovery};
use crate::workers::{StopSignal, Workers};

const INTERVAL: Duration = Duration::from_millis(30);
/// No follower lags further than this.
const MAX_FOLLOWER_LAG: Duration = Duration::from_millis(150);

/// A purge that has deleted the queue.
struct Purge {
    started_at: Instant,
    ended_at: Instant,
}

struct Shared {
    context: Arc<RunContext>,
    layout: QueueLayout,
    /// The mean duration of a job.
    job_duration: Duration,
    items: Arc<Mutex<Items>>,
    complete_purges: Mutex<Vec<Purge>>,
    /// The old items whose claim or `ack` may have been in flight during a purge. ZooKeeper has no
    /// condition on a node's identity, so each such request may have hit a new item of the same name.
    in_flight_at_purge: Mutex<BTreeSet<usize>>,
    /// The jobs of `consume` that have succeeded in this round. The time of their `ack` is unknown.
    consumed: Mutex<Vec<usize>>,
    /// The token of each item's latest delivery.
    tokens: Mutex<BTreeMap<usize, i64>>,
    /// Whether a delivery was still held after a later one had begun.
    has_two_holders: AtomicBool,
}

pub(super) struct Deliveries {
    shared: Arc<Shared>,
    workers: Workers,
}

impl Deliveries {
    pub(super) fn new(context: Arc<RunContext>) -> Self {
        let layout = choose_layout();
        let job_duration = [INTERVAL, 15 * INTERVAL][fastrand::usize(..2)];

        let shared = Shared {
            context,
            layout,
            job_duration,
            items: Arc::default(),
            complete_purges: Mutex::default(),
            in_flight_at_purge: Mutex::default(),
            consumed: Mutex::default(),
            tokens: Mutex::default(),
            has_two_holders: AtomicBool::new(false),
        };
        Self { shared: Arc::new(shared), workers: Workers::default() }
    }

    fn build_queue(&self, client: &Client) -> Result<Queue> {
        Ok(Queue::builder(client, "/queue")
            .layout(self.shared.layout)
            .backoff(INTERVAL, 4 * INTERVAL)
            .grace_period(2 * INTERVAL)
            .tolerate_suspension(fastrand::bool())
            .build()?)
    }
}

#[async_trait(?Send)]
impl Workload for Deliveries {
    async fn start_round(&mut self) -> Result<()> {
        let Shared { context, items, .. } = &*self.shared;
        for member in &context.members {
            let queue = self.build_queue(&member.client)?;
            self.workers
                .spawn(member, |stop| produce(queue.clone(), context.clone(), items.clone(), stop));
            if fastrand::bool() {
                self.workers
                    .spawn(member, |stop| self.shared.clone().run_pools(queue.clone(), stop));
                continue;
            }
            for _ in 0..context.plan.size {
                self.workers
                    .spawn(member, |stop| self.shared.clone().receive_jobs(queue.clone(), stop));
            }
        }
        Ok(())
    }

    async fn run_admin_action(&mut self) -> Result<()> {
        let Shared { context, items, .. } = &*self.shared;
        if context.plan.purges && fastrand::u8(..3) == 0 {
            tracing::info!("an operator purges the queue");
            items.lock().begin_purge();
            // The delete fails if producers add items faster than it removes them.
            let started_at = Instant::now();
            let purged = context.admin.delete("/queue").recursive().await;
            self.shared
                .complete_purges
                .lock()
                .extend(purged.map(|()| Purge { started_at, ended_at: Instant::now() }));
            if fastrand::bool() {
                let _ = context.admin.delete("/queue.claims").recursive().await;
            }
            items.lock().end_purge();
        }
        Ok(())
    }

    async fn finish_round(&mut self, could_lose_sessions: bool) -> Result<String> {
        self.workers.stop().await?;
        let context = &self.shared.context;
        let queue = self.build_queue(&self.shared.context.admin)?;
        // A purge or a forced expiry revokes a delivery before its holder can detect that.
        let has_two_holders = self.shared.has_two_holders.swap(false, Relaxed);
        ensure!(
            !has_two_holders || could_lose_sessions || context.plan.purges,
            "an item has had two holders at once"
        );
        wait_for_recovery(async || {
            while !context.list_children("/queue").await?.is_empty() {
                let delivery =
                    timeout(RECOVERY_TIMEOUT, queue.receive()).await.with_context(|| {
                        format!("no item was delivered within {RECOVERY_TIMEOUT:?}")
                    })??;
                self.shared.record_delivery(&delivery)?;
                self.shared.acknowledge(delivery, Instant::now()).await?;
            }
            // Metadata nodes other than claims may outlive their items temporarily.
            let claims = context.list_children("/queue.claims").await?;
            ensure!(
                claims.iter().all(|name| name.contains(['@', '+'])),
                "/queue.claims has leaked claims: {claims:?}"
            );
            Ok(())
        })
        .await?;
        let mut items = self.shared.items.lock();
        let consumed = std::mem::take(&mut *self.shared.consumed.lock()).into_iter();
        self.shared
            .in_flight_at_purge
            .lock()
            .extend(consumed.filter(|item| items.may_be_purged(*item)));
        let lost = std::mem::take(&mut items.outstanding);
        let exempt = std::mem::take(&mut *self.shared.in_flight_at_purge.lock());
        ensure!(
            lost.len() <= exempt.len(),
            "the items {lost:?} are lost, after {} purges",
            items.purges_ended
        );
        Ok(format!("{} items delivered", items.finished.len()))
    }
}

impl Shared {
    /// Each pool is shut down or dropped after a random duration, as in a deployment.
    async fn run_pools(self: Arc<Self>, queue: Queue, stop: StopSignal) -> Result<()> {
        while !stop.is_set() {
            self.context.budget_operations(self.context.plan.size);
            let pool = queue
                .consume(self.context.plan.size, async |job: &Delivery| self.handle_job(job).await);
            let shutdown = stop.run_until_stopped(sleep_with_jitter(30 * INTERVAL));
            let result = if self.context.should_cancel() {
                tokio::select! { biased; result = pool => result, _ = shutdown => Ok(()) }
            } else {
                pool.until(shutdown).await
            };
            result.or_else(|error| if error.is_transient() { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    async fn handle_job(&self, job: &Delivery) -> Result<()> {
        self.context.budget_operations(1);
        let item = self.process_delivery(job).await?;
        ensure!(fastrand::u8(..8) > 0, "this job fails on purpose");
        self.items.lock().finish(item, job.path().to_string());
        self.consumed.lock().push(item);
        Ok(())
    }

    async fn process_delivery(&self, job: &Delivery) -> Result<usize> {
        let item = self.record_delivery(job)?;
        // With one-shot watches, each change makes every member's idle consumers list the queue.
        self.context.budget_operations(self.context.members.len());
        let latest = |token: i64| {
            *self
                .tokens
                .lock()
                .entry(item)
                .and_modify(|latest| *latest = token.max(*latest))
                .or_insert(token)
        };
        latest(job.token());
        sleep_with_jitter(self.job_duration * if fastrand::u8(..10) == 0 { 5 } else { 1 }).await;
        self.has_two_holders.fetch_or(latest(job.token()) > job.token() && job.is_held(), Relaxed);
        Ok(item)
    }

    async fn receive_jobs(self: Arc<Self>, queue: Queue, stop: StopSignal) -> Result<()> {
        while let Some(received) =
            stop.run_until_stopped(self.context.run_or_cancel(queue.receive())).await
        {
            let Some(delivery) = received.transpose()? else {
                sleep_with_jitter(INTERVAL).await;
                continue;
            };
            let received = Instant::now();
            self.process_delivery(&delivery).await?;
            match fastrand::u8(..10) {
                0 => drop(delivery),
                1 => drop(self.context.run_or_cancel(delivery.retry_after(INTERVAL)).await),
                2 => drop(self.context.run_or_cancel(delivery.give_back()).await),
                _ => self.acknowledge(delivery, received).await?,
            }
        }
        Ok(())
    }

    fn record_delivery(&self, delivery: &Delivery) -> Result<usize> {
        let item = parse_item_number(delivery.data())?;
        let may_be_purged = self.items.lock().may_be_purged(item);
        self.in_flight_at_purge.lock().extend(may_be_purged.then_some(item));
        Ok(item)
    }

    async fn acknowledge(&self, delivery: Delivery, received: Instant) -> Result<()> {
        let item = parse_item_number(delivery.data())?;
        let path = delivery.path().to_string();
        let ended_before = self.items.lock().purges_ended;
        let has_purged = |purge: &Purge| {
            received < purge.started_at && purge.ended_at.elapsed() > MAX_FOLLOWER_LAG
        };
        let is_purged = self.complete_purges.lock().iter().any(has_purged);
        let acknowledged = self.context.run_or_cancel(delivery.ack()).await;
        // With ids, an item that someone has removed counts as acknowledged.
        let has_removed = matches!(acknowledged, Some(Ok(()))) && self.layout != QueueLayout::Id;
        self.context.assert_invariant(
            !(is_purged && has_removed),
            format_args!("the ack of a purged item has removed the new {path}"),
        );
        let mut items = self.items.lock();
        let is_outcome_known =
            acknowledged.as_ref().is_some_and(|a| !a.as_ref().is_err_and(|e| e.may_have_applied()));
        if items.purges_begun != ended_before || (!is_outcome_known && self.context.plan.purges) {
            self.in_flight_at_purge.lock().insert(item);
        }
        // After an acknowledgement that definitely failed, the item is still outstanding.
        if !is_outcome_known || matches!(acknowledged, Some(Ok(()))) {
            let earlier = items.finish(item, path.clone()).filter(|_| !items.may_be_purged(item));
            self.context.assert_invariant(
                earlier.is_none_or(|earlier| earlier == path),
                "an item was put twice",
            );
        }
        Ok(())
    }
}
