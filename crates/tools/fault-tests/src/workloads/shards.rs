//! One job whose shards the members share.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use parking_lot::Mutex;
use zk_recipes::{Shard, Shards};

use super::workload::Workload;
use crate::context::RunContext;
use crate::recovery::wait_for_recovery;
use crate::workers::Workers;

struct Owner {
    member_index: usize,
    shard: Shard,
}

#[derive(Default)]
struct Observations {
    /// The latest owner of each shard.
    owners: BTreeMap<usize, Owner>,
    acquisition_count: u64,
}

pub(super) struct ShardedJob {
    context: Arc<RunContext>,
    shard_count: usize,
    observations: Arc<Mutex<Observations>>,
    _members: Workers,
}

impl ShardedJob {
    pub(super) fn start(context: Arc<RunContext>) -> Self {
        let shard_count = (2 * context.plan.size + 1).min(23);
        let observations = Arc::<Mutex<Observations>>::default();
        let mut members = Workers::default();
        for (member_index, member) in context.members.iter().enumerate() {
            let job = Shards::builder(&member.client, "/job", shard_count)
                .tolerate_suspension(member_index % 2 == 0);
            let job_context = context.clone();
            let context = context.clone();
            let observations = observations.clone();
            members.spawn_cancellable(member, async move {
                let result = job
                    .run(async move |shard| {
                        record_owner(
                            member_index,
                            shard.clone(),
                            &job_context,
                            &mut observations.lock(),
                        );
                        shard.revoked().await;
                    })
                    .await;
                context.assert_invariant(
                    false,
                    format_args!("a member of the job has ended: {result:?}"),
                );
                bail!("a member of the job has ended")
            });
        }
        Self { context, shard_count, observations, _members: members }
    }
}

#[async_trait(?Send)]
impl Workload for ShardedJob {
    async fn finish_round(&mut self, _: bool) -> Result<String> {
        let shard_count = self.shard_count;
        let member_count = self.context.members.len();
        wait_for_recovery(async || {
            let mut shares = vec![0; member_count];
            for Owner { member_index, shard } in self.observations.lock().owners.values() {
                shares[*member_index] += usize::from(shard.is_held());
            }
            let is_even = shares.iter().all(|share| {
                (shard_count / member_count..=shard_count.div_ceil(member_count)).contains(share)
            });
            ensure!(
                is_even && shares.iter().sum::<usize>() == shard_count,
                "expected {shard_count} evenly distributed shards, found the shares {shares:?}"
            );
            Ok(())
        })
        .await?;
        Ok(format!("{} shards acquired", self.observations.lock().acquisition_count))
    }
}

fn record_owner(
    member_index: usize,
    shard: Shard,
    context: &RunContext,
    observations: &mut Observations,
) {
    context.budget_operations(1);
    if shard.is_held() {
        let token = shard.token();
        let previous = observations.owners.insert(shard.index(), Owner { member_index, shard });
        if let Some(previous) = previous {
            context.assert_invariant(!previous.shard.is_held(), "a shard has two owners");
            context.assert_invariant(
                previous.shard.token() < token,
                "a shard's fencing token has not increased",
            );
        }
        observations.acquisition_count += 1;
    }
}
