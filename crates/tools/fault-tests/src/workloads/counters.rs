//! Callers that add to one counter.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use zk_recipes::Counter;

use super::workload::{Workload, sleep_with_jitter};
use crate::context::RunContext;
use crate::recovery::wait_for_recovery;
use crate::workers::{StopSignal, Workers};

const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Observations {
    /// The sum that each successful addition returned.
    sums: BTreeSet<i64>,
    /// The number of further additions that may have applied.
    in_doubt_count: i64,
    /// The additions of this round that have failed in doubt.
    failures_in_doubt: u64,
}

pub(super) struct Counters {
    context: Arc<RunContext>,
    observations: Arc<Mutex<Observations>>,
    workers: Workers,
}

impl Counters {
    pub(super) fn new(context: Arc<RunContext>) -> Self {
        Self { context, observations: Arc::default(), workers: Workers::default() }
    }
}

#[async_trait(?Send)]
impl Workload for Counters {
    async fn start_round(&mut self) -> Result<()> {
        for member in &self.context.members {
            let counter = Counter::new(&member.client, "/atomic")?;
            for _ in 0..self.context.plan.size.min(3) {
                self.workers.spawn(member, |stop| {
                    run_adder(
                        counter.clone(),
                        self.context.clone(),
                        self.observations.clone(),
                        stop,
                    )
                });
            }
        }
        Ok(())
    }

    async fn finish_round(&mut self, could_lose_sessions: bool) -> Result<String> {
        self.workers.stop().await?;
        wait_for_recovery(async || {
            for path in ["/atomic.turns", "/atomic.receipts"] {
                let leaked = self.context.list_children(path).await?;
                // Idle receipts pass to the client's other recipes.
                let is_shared = path.ends_with("receipts") && self.context.plan.recipes.len() > 1;
                ensure!(
                    leaked.is_empty() || is_shared,
                    "{path} has the leaked children {leaked:?}"
                );
            }
            Ok(())
        })
        .await?;
        let counter = Counter::new(&self.context.admin, "/atomic")?.get().await?;
        let Observations { sums, in_doubt_count, failures_in_doubt } =
            &mut *self.observations.lock();
        let confirmed_count = sums.len() as i64;
        ensure!(
            (confirmed_count..=confirmed_count + *in_doubt_count).contains(&counter),
            "the counter is {counter} after {confirmed_count} confirmed and {in_doubt_count} in-doubt additions"
        );
        let is_unexpectedly_in_doubt =
            std::mem::take(failures_in_doubt) > 0 && !could_lose_sessions;
        ensure!(!is_unexpectedly_in_doubt, "an addition has ended in doubt within its session");
        Ok(format!("{confirmed_count} additions and {in_doubt_count} in doubt"))
    }
}

async fn run_adder(
    counter: Counter,
    context: Arc<RunContext>,
    observations: Arc<Mutex<Observations>>,
    stop: StopSignal,
) -> Result<()> {
    while !stop.is_set() {
        match context.run_or_cancel(counter.add(1)).await {
            Some(Ok(sum)) => context.assert_invariant(
                observations.lock().sums.insert(sum),
                "two additions returned the same sum",
            ),
            Some(Err(error)) if !error.may_have_applied() => {}
            in_doubt => {
                let mut observations = observations.lock();
                observations.in_doubt_count += 1;
                observations.failures_in_doubt += u64::from(in_doubt.is_some());
            }
        }
        sleep_with_jitter(INTERVAL).await;
    }
    Ok(())
}
