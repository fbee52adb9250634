//! Candidates that each lead for a random duration and then resign, and an observer.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use zk_recipes::{LeaderLatch, LeaderObserver, Term};

use super::workload::{Workload, sleep_with_jitter};
use crate::context::RunContext;
use crate::recovery::wait_for_recovery;
use crate::workers::Workers;

const TERM_DURATION: Duration = Duration::from_millis(400);

#[derive(Default)]
struct Observations {
    latest_term: Option<Term>,
    term_count: u64,
}

pub(super) struct Leaders {
    context: Arc<RunContext>,
    latches: Vec<LeaderLatch>,
    observer: LeaderObserver,
    observations: Arc<Mutex<Observations>>,
    workers: Workers,
}

impl Leaders {
    pub(super) async fn start(context: Arc<RunContext>) -> Result<Self> {
        let mut latches = Vec::new();
        for (index, member) in context.members.iter().enumerate() {
            let latch = LeaderLatch::builder(&member.client, "/latch").id(index.to_string());
            latches.push(latch.tolerate_suspension(index % 2 == 0).start().await?);
        }
        let observer = LeaderObserver::start(&context.members[0].client, "/latch")?;
        Ok(Self {
            context,
            latches,
            observer,
            observations: Arc::default(),
            workers: Workers::default(),
        })
    }
}

#[async_trait(?Send)]
impl Workload for Leaders {
    async fn start_round(&mut self) -> Result<()> {
        for (member, latch) in self.context.members.iter().zip(&self.latches) {
            self.workers.spawn_cancellable(
                member,
                run_candidate(latch.clone(), self.context.clone(), self.observations.clone()),
            );
        }
        Ok(())
    }

    async fn finish_round(&mut self, _: bool) -> Result<String> {
        self.workers.stop().await?;
        wait_for_recovery(async || {
            let candidates = self.context.list_children("/latch").await?;
            ensure!(
                candidates.len() == self.latches.len(),
                "expected one node for each candidate, found {candidates:?}"
            );
            let leader =
                self.latches.iter().position(LeaderLatch::is_leader).map(|n| n.to_string());
            ensure!(leader.is_some(), "no candidate is the leader");
            let observed = self.observer.leader().map(|leader| leader.id().to_owned());
            ensure!(
                self.observer.is_current() && observed == leader,
                "expected the observer to report the leader {leader:?}, found {observed:?}"
            );
            Ok(())
        })
        .await?;
        Ok(format!("{} terms", self.observations.lock().term_count))
    }
}

async fn run_candidate(
    latch: LeaderLatch,
    context: Arc<RunContext>,
    observations: Arc<Mutex<Observations>>,
) -> Result<()> {
    loop {
        let Some(term) = context.run_or_cancel(latch.elected()).await.transpose()? else {
            sleep_with_jitter(TERM_DURATION / 10).await;
            continue;
        };
        record_term(term, &context, &mut observations.lock());
        sleep_with_jitter(TERM_DURATION).await;
        context.run_or_cancel(latch.resign()).await;
    }
}

fn record_term(term: Term, context: &RunContext, observations: &mut Observations) {
    let earlier =
        observations.latest_term.as_ref().filter(|earlier| earlier.token() != term.token());
    // Check the earlier term first: if both checks find a held term, the two terms overlapped.
    let overlaps = earlier.is_some_and(Term::is_held);
    let has_decreased = earlier.is_some_and(|earlier| earlier.token() > term.token());
    if term.is_held() {
        context.assert_invariant(!overlaps, "two candidates lead at the same time");
        context.assert_invariant(!has_decreased, "a term's fencing token has decreased");
        observations.latest_term = Some(term);
        observations.term_count += 1;
    }
}
