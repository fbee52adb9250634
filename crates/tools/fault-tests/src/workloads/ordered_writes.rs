//! Writers that each pipeline several sets of one node. The sets must apply in their order,
//! and on a node that the writers share, each that succeeds must have a version of its own.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures_util::future::join_all;
use parking_lot::Mutex;
use zk_recipes::{Client, Session};

use super::workload::{Workload, sleep_with_jitter};
use crate::context::RunContext;
use crate::workers::Workers;

const SHARED_PATH: &str = "/ordered/shared";
const INTERVAL: Duration = Duration::from_millis(60);

pub(super) struct OrderedWrites {
    context: Arc<RunContext>,
    applied_count: Arc<AtomicU64>,
    /// The versions that the successful sets of the shared node returned.
    versions: Arc<Mutex<BTreeSet<i32>>>,
    workers: Workers,
}

impl OrderedWrites {
    pub(super) fn new(context: Arc<RunContext>) -> Self {
        Self {
            context,
            applied_count: Arc::default(),
            versions: Arc::default(),
            workers: Workers::default(),
        }
    }
}

#[async_trait(?Send)]
impl Workload for OrderedWrites {
    async fn start_round(&mut self) -> Result<()> {
        self.context.admin.ensure_path(SHARED_PATH).await?;
        for (number, member) in self.context.members.iter().enumerate() {
            self.workers.spawn_cancellable(
                member,
                write_shared_node(number, self.context.clone(), self.versions.clone()),
            );
            self.workers.spawn_cancellable(
                member,
                write_own_nodes(
                    member.client.clone(),
                    self.context.clone(),
                    self.applied_count.clone(),
                ),
            );
        }
        Ok(())
    }

    async fn finish_round(&mut self, _: bool) -> Result<String> {
        self.workers.stop().await?;
        Ok(format!("{:?} sets in order", self.applied_count))
    }
}

/// Pipelines sets of the shared node. A member's data repeats, but differs from every other member's.
async fn write_shared_node(
    member: usize,
    context: Arc<RunContext>,
    versions: Arc<Mutex<BTreeSet<i32>>>,
) -> Result<()> {
    let client = &context.members[member].client;
    loop {
        sleep_with_jitter(INTERVAL / 2).await;
        let set =
            |_| context.run_or_cancel(client.set(SHARED_PATH, [member as u8, fastrand::u8(..2)]));
        for stat in
            join_all((0..fastrand::usize(1..=6)).map(set)).await.into_iter().flatten().flatten()
        {
            let is_new = versions.lock().insert(stat.version());
            context.assert_invariant(
                is_new,
                format_args!("two sets have succeeded with the version {}", stat.version()),
            );
        }
    }
}

/// Nothing orders the writes of two sessions, so each has a node of its own.
async fn write_own_nodes(
    client: Client,
    context: Arc<RunContext>,
    applied_count: Arc<AtomicU64>,
) -> Result<()> {
    loop {
        sleep_with_jitter(INTERVAL).await;
        let Ok(session) = client.session().await else { continue };
        let Ok(node) = session.create_sequential("/ordered/n", "0").with_parents().await else {
            continue;
        };
        if let Err(violation) =
            write_in_session(&session, node.path().as_str(), &context, &applied_count).await
        {
            context.assert_invariant(false, violation);
        }
    }
}

async fn write_in_session(
    session: &Session,
    path: &str,
    context: &RunContext,
    applied_count: &AtomicU64,
) -> Result<()> {
    let mut last_number = 0;
    // The last number that is known to have applied, and the version that its set returned.
    let mut confirmed_number = 0;
    let mut confirmed_version = 0;
    while !session.has_ended() {
        let numbers = last_number + 1..=last_number + fastrand::u64(1..=6);
        last_number = *numbers.end();
        let sets =
            numbers.clone().map(|number| context.run_or_cancel(session.set_json(path, &number)));
        let mut failed = Vec::new();
        for (outcome, number) in join_all(sets).await.into_iter().zip(numbers) {
            match outcome {
                Some(Ok(stat)) => {
                    ensure!(
                        stat.version() > confirmed_version,
                        "the set {number} of {path} has applied before the set {confirmed_number}"
                    );
                    confirmed_number = number;
                    confirmed_version = stat.version();
                    applied_count.fetch_add(1, Relaxed);
                }
                Some(Err(error)) if !error.may_have_applied() => failed.push(number),
                _ => {}
            }
        }
        if let Ok((number, stat)) = session.get(path).json::<u64>().await {
            ensure!(
                number >= confirmed_number,
                "{path} holds {number} after the set {confirmed_number} has succeeded"
            );
            ensure!(
                !failed.contains(&number),
                "the set {number} of {path} has applied, but reported a definite failure"
            );
            ensure!(stat.version() as u64 <= last_number, "a set of {path} has applied twice");
        }
        sleep_with_jitter(INTERVAL).await;
    }
    Ok(())
}
