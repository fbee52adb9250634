//! Each recipe at the largest size that it accepts, with long paths and creator ACLs.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::{join_all, try_join_all};
use zk_recipes::discovery::{Discovery, Instance};

use super::*;

const MIB: usize = 1 << 20;

/// Keeps what was granted. The rest must have been refused as too large.
fn granted<T>(outcomes: Vec<Result<T>>) -> Vec<T> {
    let errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    errors.for_each(|error| assert_eq!(error.kind(), ErrorKind::TooLarge, "{error}"));
    let granted = Vec::from_iter(outcomes.into_iter().flatten());
    assert!(!granted.is_empty());
    granted
}

#[tokio::test(flavor = "multi_thread")]
async fn line_10_the_largest_batches_of_a_queue_split_themselves_or_are_refused_whole() {
    let mut servers = Servers::one().await;
    let client = servers.creator().await;
    let path = long("q", 2000);
    let queue = Queue::builder(&client, &path).dead_letter(long("dead", 2000), 1).build().unwrap();
    let mut stored = 0;
    let put = async |count: usize| queue.put_many(vec!["x"; count]).await.map(|()| stored += count);
    largest(1023, put).await;
    let mut taken = 0;
    while taken < stored - 1500 {
        taken += with_timeout(queue.take_many(stored - 1500 - taken)).await.unwrap().len();
    }
    let held = granted(with_timeout(join_all((0..1500).map(|_| queue.receive()))).await);
    let big = Queue::new(&client, long("big", 2000)).unwrap();
    largest(MIB, async |bytes| big.put(vec![0; bytes]).await).await;

    let client = servers.restart(client).await;
    assert_eq!(count_children(&client, &path).await, 1500);
    drop(held);
    with_timeout(client.delete(&path).recursive()).await.unwrap();
    servers.restart(client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn line_10_a_server_outlasts_the_most_locks_permits_leaders_and_members() {
    let mut servers = Servers::one().await;
    let mut client = servers.creator().await;
    let path = |name: &str, n: u32| long(&format!("{name}{n}"), 10_000);
    for recipe in ["lock", "permit", "latch", "node", "member", "instance"] {
        let take = async |n: u32| -> Result<Box<dyn Send>> {
            let handle: Box<dyn Send> = match recipe {
                "lock" => {
                    Box::new(ReadWriteLock::new(&client, path("l", n))?.read().acquire().await?)
                }
                "permit" => {
                    Box::new(Semaphore::new(&client, path("s", n), 1)?.try_acquire().await?)
                }
                "latch" => Box::new(LeaderLatch::builder(&client, path("e", n)).start().await?),
                "node" => {
                    Box::new(PersistentNode::builder(&client, path("n", n), "").start().await?)
                }
                "member" => Box::new(GroupMember::join(&client, path("g", n), "me", "").await?),
                _ => Box::new(
                    Discovery::new(&client, path("d", n))?
                        .register(&Instance::new("api", "h", 1))
                        .await?,
                ),
            };
            Ok(handle)
        };
        let held = granted(with_timeout(join_all((0..250).map(take))).await);
        assert_eq!(held.len() < 250, logs_ephemerals().await, "{recipe}");
        client = servers.restart(client).await;
    }

    let permits = Semaphore::new(&client, long("many", 5000), 1000).unwrap();
    let most =
        largest(1000, async |count| permits.acquire_many(count).await?.release().await).await;
    let _held = permits.acquire_many(most).await.unwrap();
    servers.restart(client).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn line_10_a_server_outlasts_the_largest_barrier_value_and_job() {
    let mut servers = Servers::one().await;
    let client = servers.creator().await;
    let round = async |members: usize| {
        let barrier = DoubleBarrier::new(&client, long(&format!("b{members}"), 50_000), members)?;
        try_join_all((0..members).map(async |_| barrier.enter().await?.leave().await))
            .await
            .map(drop)
    };
    assert!((10..31).contains(&largest(31, round).await));

    let path = long("value", 10_000);
    let value = SharedValue::start(&client, &path, "").await.unwrap();
    let bytes = largest(MIB, async |bytes| value.set(vec![1; bytes]).await).await;
    let counters =
        (0..1000).map(|n| Counter::new(&client, long(&format!("c{n}"), 10_000)).unwrap());
    with_timeout(try_join_all(counters.map(async |counter| counter.add(1).await))).await.unwrap();

    let job = long("job", 5000);
    let started = AtomicUsize::new(0);
    let count = find_max_shard_count(&client, &job).await;
    let member = Shards::builder(&client, &job, count).run(async |_| {
        started.fetch_add(1, Relaxed);
        pending().await
    });
    let all_run = async {
        wait_until(async || started.load(Relaxed) >= count).await;
        Lock::new(&client, "/room-for-more")?.acquire().await.map(drop)
    };
    tokio::select! { failed = member => failed.unwrap(), locked = all_run => locked.unwrap() }
    assert_eq!(servers.restart(client).await.get(&path).await.unwrap().0.len(), bytes);
}
