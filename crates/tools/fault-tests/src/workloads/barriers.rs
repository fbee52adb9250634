//! Callers that go through the rounds of a double barrier. There may be more callers than a round admits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use zk_recipes::{DoubleBarrier, ErrorKind, Op};

use super::workload::{Workload, sleep_with_jitter};
use crate::context::RunContext;
use crate::recovery::wait_for_recovery;
use crate::workers::Workers;

#[derive(Clone, Copy, Default)]
struct RoundCounts {
    /// The members that have entered the round.
    entered: usize,
    /// The members that have finished their work in it.
    finished: usize,
}

#[derive(Default)]
struct Observations {
    /// The counts of each round, by its token.
    rounds: BTreeMap<i64, RoundCounts>,
    /// Whether a caller has received `MemberLost`.
    has_lost_member: bool,
}

pub(super) struct Barriers {
    context: Arc<RunContext>,
    /// The number of members in a round.
    size: usize,
    /// The mean duration of a member's work.
    work_duration: Duration,
    observations: Arc<Mutex<Observations>>,
    workers: Workers,
}

impl Barriers {
    pub(super) fn new(context: Arc<RunContext>) -> Self {
        let size = fastrand::usize(2..=context.members.len().min(3));
        let work_duration = Duration::from_millis([10, 200][fastrand::usize(..2)]);
        Self {
            context,
            size,
            work_duration,
            observations: Arc::default(),
            workers: Workers::default(),
        }
    }
}

#[async_trait(?Send)]
impl Workload for Barriers {
    async fn start_round(&mut self) -> Result<()> {
        // Curator leaves this behind if the last member of a round dies.
        if fastrand::bool() {
            self.context.admin.ensure_path("/barrier/ready").await?;
        }
        for member in &self.context.members {
            let barrier = DoubleBarrier::new(&member.client, "/barrier", self.size)?;
            let caller = run_participant(
                barrier,
                self.size,
                self.work_duration,
                self.context.clone(),
                self.observations.clone(),
            );
            self.workers.spawn_cancellable(member, caller);
        }
        Ok(())
    }

    async fn finish_round(&mut self, could_lose_sessions: bool) -> Result<String> {
        let count_rounds = || self.observations.lock().rounds.len();
        let previous_round_count = count_rounds();
        wait_for_recovery(async || {
            ensure!(count_rounds() > previous_round_count, "no barrier round has started");
            Ok(())
        })
        .await?;
        // ZooKeeper 3.4 cannot count the members and begin their round in one transaction.
        let probe =
            self.context.admin.transaction([Op::create("/probe", ""), Op::delete("/probe")]).await;
        let is_old_server = probe.is_err_and(|error| error.kind() == ErrorKind::Unsupported);
        let has_cause = could_lose_sessions || self.context.plan.cancel_one_in > 0 || is_old_server;
        ensure!(
            has_cause || !self.observations.lock().has_lost_member,
            "a round reported `MemberLost`, but no member has failed"
        );
        self.workers.stop().await?;
        self.observations.lock().has_lost_member = false;
        wait_for_recovery(async || {
            let leaked = self.context.list_children("/barrier").await?;
            ensure!(
                leaked.iter().all(|name| name == "ready"),
                "/barrier has the leaked children {leaked:?}"
            );
            Ok(())
        })
        .await?;
        Ok(format!("{} rounds", count_rounds()))
    }
}

async fn run_participant(
    barrier: DoubleBarrier,
    size: usize,
    work_duration: Duration,
    context: Arc<RunContext>,
    observations: Arc<Mutex<Observations>>,
) -> Result<()> {
    let record_member_loss = || {
        tracing::info!("a member of the barrier was lost");
        observations.lock().has_lost_member = true;
    };
    loop {
        // Each caller that finds the round full reads the barrier again.
        context.budget_operations(context.members.len());
        let round = match context.run_or_cancel(barrier.enter()).await {
            Some(Err(error)) if error.kind() == ErrorKind::MemberLost => {
                record_member_loss();
                continue;
            }
            Some(round) => round?,
            None => {
                sleep_with_jitter(work_duration).await;
                continue;
            }
        };
        let token = round.token();
        let add_counts = |entered: usize, finished: usize| {
            let mut observations = observations.lock();
            let counts = observations.rounds.entry(token).or_default();
            counts.entered += entered;
            counts.finished += finished;
            *counts
        };
        context.assert_invariant(add_counts(1, 0).entered <= size, "a round has too many members");
        sleep_with_jitter(work_duration).await;
        if context.should_cancel() {
            continue;
        }
        add_counts(0, 1);
        match context.run_or_cancel(round.leave()).await {
            Some(Ok(())) => context.assert_invariant(
                add_counts(0, 0).finished == size,
                "a member left before all had finished",
            ),
            Some(Err(error)) if error.kind() == ErrorKind::MemberLost => record_member_loss(),
            Some(Err(error)) if !error.is_transient() => return Err(error.into()),
            _ => {}
        }
    }
}
