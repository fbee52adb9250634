//! A member joins a sharded job.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use zk_recipes::{Client, Shards};
use zk_recipes_testkit::Proxy;

use crate::harness::Harness;
use crate::report::report_at_most;

const MEMBER_COUNT: usize = 50;

struct Ownership {
    /// The index of each shard's latest owner.
    owners: Vec<usize>,
    acquisition_count: usize,
}

struct JoinResult {
    /// The time until the shards are evenly distributed again.
    seconds: f64,
    moved_count: usize,
    /// The requests of all members.
    request_count: u64,
}

pub(super) async fn run(harness: &mut Harness) -> Result<()> {
    let mut requests = Vec::new();
    for shard_count in [1000, 4000] {
        let JoinResult { seconds, moved_count, request_count } =
            measure_join(harness, shard_count).await?;
        println!(
            "A join among {MEMBER_COUNT} members moved {moved_count} of {shard_count} shards, with {request_count} requests"
        );
        if shard_count == 1000 {
            report_at_most("seconds until 1,000 shards have settled after a join", seconds, 5.0);
        }
        report_at_most(
            "shards that moved, over the new member's share",
            moved_count as f64 / (shard_count / (MEMBER_COUNT + 1)) as f64,
            1.0,
        );
        requests.push(request_count as f64 / moved_count as f64);
    }
    report_at_most(
        "requests for each moved shard at 4,000 shards, over those at 1,000",
        requests[1] / requests[0],
        1.0,
    );
    Ok(())
}

/// Measures the rebalancing of `shard_count` shards after one more member has joined.
async fn measure_join(harness: &Harness, shard_count: usize) -> Result<JoinResult> {
    let proxy = Proxy::start(harness.hosts()).await?;
    let mut members = JoinSet::new();
    let ownership = watch::Sender::new(Ownership {
        owners: vec![usize::MAX; shard_count],
        acquisition_count: 0,
    });
    let mut add_member = async |member_index: usize| {
        let client = Client::builder(proxy.connect_string()).connect().await?;
        let ownership = ownership.clone();
        members.spawn(Shards::builder(&client, format!("/shards-{shard_count}"), shard_count).run(
            async move |shard| {
                ownership.send_modify(|ownership| {
                    ownership.owners[shard.index()] = member_index;
                    ownership.acquisition_count += 1;
                });
                shard.revoked().await;
            },
        ));
        anyhow::Ok(())
    };
    let wait_until_balanced = async |members: usize| {
        let is_even = |Ownership { owners, .. }: &Ownership| {
            let mut shares = vec![0; members];
            owners.iter().filter(|owner| **owner < members).for_each(|owner| shares[*owner] += 1);
            let even = shard_count / members..=shard_count.div_ceil(members);
            shares.iter().sum::<usize>() == shard_count
                && shares.iter().all(|share| even.contains(share))
        };
        ownership.subscribe().wait_for(is_even).await.map(drop)
    };
    for member_index in 0..MEMBER_COUNT {
        add_member(member_index).await?;
    }
    wait_until_balanced(MEMBER_COUNT).await?;
    // The watches of new owners are set and removed a little later, and count too.
    sleep(Duration::from_secs(1)).await;
    let started_at = Instant::now();
    let acquired = ownership.borrow().acquisition_count;
    let requests = proxy.traffic().requests();
    add_member(MEMBER_COUNT).await?;
    wait_until_balanced(MEMBER_COUNT + 1).await?;
    let seconds = started_at.elapsed().as_secs_f64();
    sleep(Duration::from_millis(300)).await;
    let moved_count = ownership.borrow().acquisition_count - acquired;
    Ok(JoinResult { seconds, moved_count, request_count: proxy.traffic().requests() - requests })
}
