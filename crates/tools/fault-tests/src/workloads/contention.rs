//! High contention: hundreds of callers of one recipe, most of which time out. The rest must progress.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::timeout;
use zk_recipes::{
    Client, Counter, DoubleBarrier, ErrorKind, LeaderLatch, Lock, Queue, Semaphore, Shards,
};

use super::workload::{Workload, sleep_with_jitter};
use crate::context::RunContext;
use crate::recovery::wait_for_recovery;
use crate::workers::Workers;

const CALLER_COUNT: usize = 200;
/// The mean delay between two attempts of one caller.
const ATTEMPT_INTERVAL: Duration = Duration::from_secs(3);
/// The mean duration of the work after a successful attempt.
const JOB_DURATION: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, Debug)]
enum Kind {
    Lock,
    Semaphore,
    Leader,
    Shards,
    Barrier,
    Counter,
    Queue,
}

type IsHeld = dyn Fn() -> bool + Send + Sync;

struct Shared {
    context: Arc<RunContext>,
    kind: Kind,
    success_count: AtomicU64,
    holders: Mutex<Vec<std::sync::Weak<IsHeld>>>,
}

pub(super) struct Contention {
    shared: Arc<Shared>,
    workers: Workers,
}

impl Contention {
    pub(super) fn new(context: Arc<RunContext>) -> Self {
        use Kind::*;
        let kind = [Lock, Semaphore, Leader, Shards, Barrier, Counter, Queue][fastrand::usize(..7)];
        let shared =
            Shared { context, kind, success_count: AtomicU64::new(0), holders: Mutex::default() };
        Self { shared: Arc::new(shared), workers: Workers::default() }
    }
}

#[async_trait(?Send)]
impl Workload for Contention {
    async fn start_round(&mut self) -> Result<()> {
        let members = &self.shared.context.members;
        for member in members {
            let client = &member.client;
            let counter = Counter::new(client, "/contention/counter")?;
            let queue = Queue::new(client, "/contention/queue")?;
            for _ in 0..CALLER_COUNT / members.len() {
                self.workers.spawn_cancellable(
                    member,
                    self.shared.clone().run_caller(client.clone(), counter.clone(), queue.clone()),
                );
            }
        }
        Ok(())
    }

    async fn finish_round(&mut self, _: bool) -> Result<String> {
        let Shared { kind, success_count, .. } = &*self.shared;
        let previous_count = success_count.load(Relaxed);
        wait_for_recovery(async || {
            ensure!(
                success_count.load(Relaxed) >= previous_count + 5,
                "the contending {kind:?} callers make no progress"
            );
            Ok(())
        })
        .await?;
        self.workers.stop().await?;
        Ok(format!("{success_count:?} successes under contention"))
    }
}

impl Shared {
    async fn run_caller(
        self: Arc<Self>,
        client: Client,
        counter: Counter,
        queue: Queue,
    ) -> Result<()> {
        loop {
            sleep_with_jitter(ATTEMPT_INTERVAL).await;
            // Each member observes the changes that a caller makes.
            self.context.budget_operations(self.context.members.len());
            let round_trip = self.context.plan.delay + Duration::from_millis(4);
            let attempt_timeout =
                round_trip * if fastrand::u8(..8) == 0 { 60 } else { fastrand::u32(..4) };
            match timeout(attempt_timeout, self.attempt(&client, &counter, &queue)).await {
                Ok(Err(error))
                    if !error.is_transient()
                        && !error.may_have_applied()
                        && error.kind() != ErrorKind::MemberLost =>
                {
                    return Err(error.into());
                }
                _ => {}
            }
        }
    }

    async fn attempt(
        &self,
        client: &Client,
        counter: &Counter,
        queue: &Queue,
    ) -> zk_recipes::Result<()> {
        let is_blocking = fastrand::bool();
        match self.kind {
            Kind::Lock => {
                let lock = Lock::new(client, "/contention/lock")?;
                let Some(guard) = (if is_blocking {
                    Some(lock.acquire().await?)
                } else {
                    lock.try_acquire().await?
                }) else {
                    return Ok(());
                };
                self.work_as_holder(1, move || guard.is_held()).await;
            }
            Kind::Semaphore => {
                let semaphore = Semaphore::new(client, "/contention/semaphore", 3)?;
                let Some(permit) = (if is_blocking {
                    Some(semaphore.acquire().await?)
                } else {
                    semaphore.try_acquire().await?
                }) else {
                    return Ok(());
                };
                self.work_as_holder(3, move || permit.is_held()).await;
            }
            Kind::Leader => {
                let election = LeaderLatch::builder(client, "/contention/leader");
                election
                    .run_while_leader(|term| self.work_as_holder(1, move || term.is_held()))
                    .await?;
            }
            Kind::Shards => {
                let member = Shards::builder(client, "/contention/job", 1);
                let job_finished = tokio::sync::Notify::new();
                let work = member.run(async |shard| {
                    self.work_as_holder(1, move || shard.is_held()).await;
                    job_finished.notify_one();
                });
                work.until(job_finished.notified()).await?;
            }
            Kind::Barrier => {
                let round = DoubleBarrier::new(client, "/contention/barrier", 2)?.enter().await?;
                self.success_count.fetch_add(1, Relaxed);
                round.leave().await?;
            }
            Kind::Counter => {
                _ = counter.add(1).await.map(|_| self.success_count.fetch_add(1, Relaxed))?
            }
            Kind::Queue if is_blocking => {
                _ = queue
                    .receive()
                    .await?
                    .ack()
                    .await
                    .map(|()| self.success_count.fetch_add(1, Relaxed))?
            }
            Kind::Queue => queue.put("job").await?,
        }
        Ok(())
    }

    /// Checks that there are at most `max_holders` holders, and then works for a random duration.
    async fn work_as_holder(
        &self,
        max_holders: usize,
        is_held: impl Fn() -> bool + Send + Sync + 'static,
    ) {
        let own: Arc<IsHeld> = Arc::new(is_held);
        let holders = {
            let mut holders = self.holders.lock();
            holders.push(Arc::downgrade(&own));
            holders.retain(|other| other.upgrade().is_some_and(|is_held| is_held()));
            holders.len()
        };
        self.context.assert_invariant(
            holders <= max_holders,
            format_args!("expected at most {max_holders} {:?} holders, found {holders}", self.kind),
        );
        self.success_count.fetch_add(1, Relaxed);
        sleep_with_jitter(JOB_DURATION).await;
    }
}
