//! Contenders for a lock, which increment a counter while they hold it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::Mutex;
use zk_recipes::{Client, Lock, LockGuard, Op};

use super::workload::{Workload, sleep_with_jitter};
use crate::context::RunContext;
use crate::recovery::wait_for_recovery;
use crate::workers::{StopSignal, Workers};

const INTERVAL: Duration = Duration::from_millis(30);

#[derive(Default)]
struct Observations {
    holders: Vec<Weak<LockGuard>>,
    token: i64,
    /// The increments that succeeded.
    confirmed_count: u64,
    /// The increments that may have applied.
    in_doubt_count: u64,
    /// The number of writes of an earlier holder that applied after the next holder had acquired.
    late_writes: u64,
}

pub(super) struct Locks {
    context: Arc<RunContext>,
    observations: Arc<Mutex<Observations>>,
    workers: Workers,
}

impl Locks {
    pub(super) async fn start(context: Arc<RunContext>) -> Result<Self> {
        context.admin.create("/counter", "0").await?;
        context.admin.create("/last-holder", "0").await?;
        Ok(Self { context, observations: Arc::default(), workers: Workers::default() })
    }
}

#[async_trait(?Send)]
impl Workload for Locks {
    async fn start_round(&mut self) -> Result<()> {
        for (index, member) in self.context.members.iter().enumerate() {
            for _ in 0..self.context.plan.size.min(2) {
                let lock = Lock::new(&member.client, "/lock")?.tolerate_suspension(index % 2 == 0);
                let context = self.context.clone();
                let observations = self.observations.clone();
                self.workers.spawn(member, |stop| {
                    run_contender(lock, member.client.clone(), context, observations, stop)
                });
            }
        }
        Ok(())
    }

    async fn finish_round(&mut self, could_lose_sessions: bool) -> Result<String> {
        self.workers.stop().await?;
        wait_for_recovery(async || {
            let leaked = self.context.list_children("/lock").await?;
            ensure!(leaked.is_empty(), "/lock has the leaked children {leaked:?}");
            Ok(())
        })
        .await?;
        let counter: u64 = self.context.admin.get("/counter").json().await?.0;
        let Observations { confirmed_count, in_doubt_count, late_writes, .. } =
            &mut *self.observations.lock();
        ensure!(
            (*confirmed_count..=*confirmed_count + *in_doubt_count).contains(&counter),
            "the counter is {counter} after {confirmed_count} confirmed and {in_doubt_count} in-doubt increments"
        );
        // After a lock is lost, nothing orders its holder's unguarded writes.
        let is_late = std::mem::take(late_writes) > 0 && !could_lose_sessions;
        ensure!(!is_late, "a write has applied after its lock was released");
        Ok(format!("{confirmed_count} increments"))
    }
}

async fn run_contender(
    lock: Lock,
    client: Client,
    context: Arc<RunContext>,
    observations: Arc<Mutex<Observations>>,
    stop: StopSignal,
) -> Result<()> {
    while let Some(acquired) = stop.run_until_stopped(context.run_or_cancel(lock.acquire())).await {
        let Some(guard) = acquired.transpose()?.map(Arc::new) else {
            sleep_with_jitter(INTERVAL).await;
            continue;
        };
        record_holder(&guard, &context, &mut observations.lock());
        let Ok((counter, _)) = client.get("/counter").json::<u64>().await else { continue };
        let Ok((_, first)) = client.get("/last-holder").await else { continue };
        sleep_with_jitter(INTERVAL).await;
        let Ok((_, second)) = client.get("/last-holder").await else { continue };
        observations.lock().late_writes += u64::from(first != second && guard.is_held());
        let written = context
            .run_or_cancel(guard.transaction([Op::set("/counter", (counter + 1).to_string())]))
            .await;
        {
            let mut observations = observations.lock();
            observations.confirmed_count += u64::from(matches!(written, Some(Ok(_))));
            observations.in_doubt_count +=
                u64::from(written.is_none_or(|w| w.is_err_and(|e| e.may_have_applied())));
        }
        // This write is polled only once. The release must still wait for it.
        let mut last_write = client.set("/last-holder", "").into_future();
        if guard.is_held() && (&mut last_write).now_or_never().is_none() {
            drop(guard);
            let _ = last_write.await;
        }
    }
    Ok(())
}

fn record_holder(guard: &Arc<LockGuard>, context: &RunContext, observations: &mut Observations) {
    observations.holders.retain(|other| other.upgrade().is_some_and(|other| other.is_held()));
    if guard.is_held() {
        context.assert_invariant(
            observations.holders.is_empty(),
            "two contenders hold the lock at the same time",
        );
        context.assert_invariant(
            guard.token() > observations.token,
            "a lock's fencing token has not increased",
        );
        observations.token = guard.token();
        observations.holders.push(Arc::downgrade(guard));
    }
}
