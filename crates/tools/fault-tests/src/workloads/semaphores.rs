//! Callers that each hold one or two of a semaphore's permits for a random duration.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use zk_recipes::{Permit, Semaphore};

use super::workload::{Workload, sleep_with_jitter};
use crate::context::RunContext;
use crate::recovery::wait_for_recovery;
use crate::workers::Workers;

const INTERVAL: Duration = Duration::from_millis(100);
const PERMIT_COUNT: usize = 3;

#[derive(Default)]
struct Observations {
    holders: Vec<Weak<Permit>>,
    acquisition_count: u64,
}

pub(super) struct Semaphores {
    context: Arc<RunContext>,
    observations: Arc<Mutex<Observations>>,
    workers: Workers,
}

impl Semaphores {
    pub(super) fn new(context: Arc<RunContext>) -> Self {
        Self { context, observations: Arc::default(), workers: Workers::default() }
    }
}

#[async_trait(?Send)]
impl Workload for Semaphores {
    async fn start_round(&mut self) -> Result<()> {
        for (index, member) in self.context.members.iter().enumerate() {
            let semaphore = Semaphore::new(&member.client, "/semaphore", PERMIT_COUNT)?
                .tolerate_suspension(index % 2 == 0);
            for _ in 0..self.context.plan.size.min(2) {
                self.workers.spawn_cancellable(
                    member,
                    run_holder(semaphore.clone(), self.context.clone(), self.observations.clone()),
                );
            }
        }
        Ok(())
    }

    async fn finish_round(&mut self, _: bool) -> Result<String> {
        let previous_count = self.observations.lock().acquisition_count;
        wait_for_recovery(async || {
            ensure!(
                self.observations.lock().acquisition_count > previous_count,
                "no caller acquires a permit"
            );
            Ok(())
        })
        .await?;
        self.workers.stop().await?;
        wait_for_recovery(async || {
            for path in ["/semaphore/leases", "/semaphore/locks"] {
                let leaked = self.context.list_children(path).await?;
                ensure!(leaked.is_empty(), "{path} has the leaked children {leaked:?}");
            }
            Ok(())
        })
        .await?;
        Ok(format!("{} permits", self.observations.lock().acquisition_count))
    }
}

async fn run_holder(
    semaphore: Semaphore,
    context: Arc<RunContext>,
    observations: Arc<Mutex<Observations>>,
) -> Result<()> {
    loop {
        let acquired = context.run_or_cancel(semaphore.acquire_many(fastrand::usize(1..=2))).await;
        let permit = acquired.transpose()?.map(Arc::new);
        if let Some(permit) = &permit {
            let mut observations = observations.lock();
            observations.holders.push(Arc::downgrade(permit));
            observations
                .holders
                .retain(|other| other.upgrade().is_some_and(|other| other.is_held()));
            let held: usize =
                observations.holders.iter().filter_map(Weak::upgrade).map(|p| p.count()).sum();
            context.assert_invariant(
                held <= PERMIT_COUNT,
                format_args!("expected at most {PERMIT_COUNT} held permits, found {held}"),
            );
            observations.acquisition_count += 1;
        }
        sleep_with_jitter(INTERVAL).await;
    }
}
