//! Writers, the three caches, and listeners that replay what they receive.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use zk_recipes::{
    Cache, CacheEvent, CacheStatus, Client, ErrorKind, NodeCache, Op, PathChildrenCache, TreeCache,
};
use zk_recipes_tests::{Nodes, Replica, collect_cached_nodes, read_server_nodes};

use super::workload::{Workload, sleep_with_jitter};
use crate::context::{Member, RunContext};
use crate::recovery::wait_for_recovery;
use crate::workers::Workers;

/// The backlog limit for each unit of the plan's size. It is small enough for slow listeners to lag.
const BACKLOG_BYTES: usize = 1600;

#[derive(Default)]
struct Counters {
    is_writing: AtomicBool,
    writes: AtomicU64,
    events: AtomicU64,
    lags: AtomicU64,
}

struct ObservedCache {
    member: Member,
    cache: Cache,
    /// The depths of the nodes that it covers.
    depths: RangeInclusive<usize>,
    replicas: [Arc<Mutex<Replica>>; 2],
}

pub(super) struct Caches {
    context: Arc<RunContext>,
    writers: JoinSet<()>,
    syncers: Workers,
    _listeners: Workers,
    caches: Vec<ObservedCache>,
    counters: Arc<Counters>,
    rng: Rng,
}

impl Caches {
    pub(super) async fn start(context: Arc<RunContext>, rng: Rng) -> Result<Self> {
        let mut caches = Vec::new();
        let counters = Arc::<Counters>::default();
        let mut listeners = Workers::default();
        let backlog = BACKLOG_BYTES * context.plan.size;
        for member in context.members.iter().take(3) {
            let client = &member.client;
            // A client that has the tree's recursive watch needs none for the other two.
            for choice in (0..3).filter(|_| fastrand::u8(..4) > 0) {
                let (cache, depths): (Cache, _) = match choice {
                    0 => (
                        NodeCache::builder(client, "/t/f0/n0")
                            .max_backlog_bytes(backlog)
                            .start()
                            .await?
                            .into(),
                        3..=3,
                    ),
                    1 => (
                        PathChildrenCache::builder(client, "/t/f1")
                            .max_backlog_bytes(backlog)
                            .start()
                            .await?
                            .into(),
                        3..=3,
                    ),
                    _ => (
                        TreeCache::builder(client, "/t")
                            .max_backlog_bytes(backlog)
                            .start()
                            .await?
                            .into(),
                        1..=9,
                    ),
                };
                let replicas = [false, true].map(|is_slow| {
                    let replica = Arc::<Mutex<Replica>>::default();
                    let listener = replay_events(
                        cache.clone(),
                        is_slow,
                        replica.clone(),
                        context.clone(),
                        counters.clone(),
                    );
                    listeners.spawn_cancellable(member, listener);
                    replica
                });
                caches.push(ObservedCache { member: member.clone(), cache, depths, replicas });
            }
        }

        Ok(Self {
            context,
            writers: JoinSet::new(),
            syncers: Workers::default(),
            _listeners: listeners,
            caches,
            counters,
            rng,
        })
    }
}

#[async_trait(?Send)]
impl Workload for Caches {
    async fn start_round(&mut self) -> Result<()> {
        self.counters.is_writing.store(true, Relaxed);
        for _ in 0..2 {
            let context = self.context.clone();
            let counters = self.counters.clone();
            let mut rng = self.rng.fork();
            self.writers.spawn(async move {
                while counters.is_writing.load(Relaxed) {
                    // Writers race each other, so some of their transactions fail.
                    let written =
                        write_random_transaction(&context.admin, context.plan.size, &mut rng)
                            .await
                            .unwrap_or(0);
                    counters.writes.fetch_add(written as u64, Relaxed);
                    context.budget_operations(written);
                    sleep_with_jitter(Duration::from_millis(80) / context.plan.size as u32).await;
                }
            });
        }
        for ObservedCache { member, cache, .. } in &self.caches {
            self.syncers
                .spawn_cancellable(member, sync_periodically(cache.clone(), self.context.clone()));
        }
        Ok(())
    }

    fn stop_writing(&mut self) {
        self.counters.is_writing.store(false, Relaxed);
    }

    /// Checks, without asking any cache to sync, that all are equal to the server.
    async fn finish_round(&mut self, _: bool) -> Result<String> {
        self.syncers.stop().await?;
        while self.writers.join_next().await.transpose()?.is_some() {}
        let server = read_server_nodes(&self.context.admin, "/t").await?;
        for ObservedCache { cache, depths, replicas, .. } in &self.caches {
            let mut expected = server.clone();
            expected
                .retain(|path, _| path.starts_with(cache.path()) && depths.contains(&path.depth()));
            wait_for_recovery(async || {
                let snapshot = cache.snapshot();
                ensure!(snapshot.status() == CacheStatus::Live, "{cache:?} is not live");
                compare_nodes(&format!("{cache:?}"), &collect_cached_nodes(&snapshot), &expected)?;
                let name = format!("a listener of {cache:?}");
                replicas.iter().try_for_each(|r| compare_nodes(&name, &r.lock().nodes, &expected))
            })
            .await?;
        }
        let Counters { writes, events, lags, .. } = &*self.counters;
        Ok(format!("{writes:?} writes, {events:?} events, {lags:?} lags"))
    }
}

/// After a `sync`, a cache has no older state of a node than another client had read before it.
async fn sync_periodically(cache: Cache, context: Arc<RunContext>) -> Result<()> {
    let path = if cache.path().depth() == 2 { "/t/f1/n0" } else { "/t/f0/n0" };
    loop {
        sleep_with_jitter(Duration::from_millis(500)).await;
        let Ok(Some(read)) = context.admin.exists(path).await else { continue };
        let Some(Ok(())) = context.run_or_cancel(cache.sync()).await else { continue };
        let is_behind = cache.snapshot().get(path).is_some_and(|node| node.mzxid() < read.mzxid());
        context.assert_invariant(
            !is_behind,
            format_args!("{cache:?} lacks a write to {path} after a sync"),
        );
    }
}

fn compare_nodes(name: &str, actual: &Nodes, expected: &Nodes) -> Result<()> {
    if let Some(path) =
        actual.keys().chain(expected.keys()).find(|path| actual.get(*path) != expected.get(*path))
    {
        bail!(
            "{name} has {:?} at {path}, but the server has {:?}",
            actual.get(path),
            expected.get(path)
        );
    }
    Ok(())
}

async fn replay_events(
    cache: Cache,
    is_slow: bool,
    replica: Arc<Mutex<Replica>>,
    context: Arc<RunContext>,
    counters: Arc<Counters>,
) -> Result<()> {
    let mut events = cache.subscribe();
    let stride = 8 * context.plan.size as u64;
    while let Some(event) = events.next().await {
        if let Err(violation) = replica.lock().apply(&event) {
            context.assert_invariant(false, violation);
        }
        counters.lags.fetch_add(u64::from(event == CacheEvent::Lagged), Relaxed);
        if counters.events.fetch_add(1, Relaxed).is_multiple_of(stride) && is_slow {
            sleep_with_jitter(Duration::from_millis(150)).await;
        }
    }
    Ok(())
}

/// Commits one random transaction in one parent, and returns the number of its writes.
async fn write_random_transaction(
    client: &Client,
    leaf_count: usize,
    rng: &mut Rng,
) -> zk_recipes::Result<usize> {
    let parent = format!("/t/f{}", rng.usize(..2 + leaf_count / 4));
    let data = rng.u8(..3).to_string();
    let Ok(names) = client.children(&parent).await else {
        return client.create(&parent, &data).with_parents().await.map(|_| 1);
    };
    let path = |name: &String| format!("{parent}/{name}");
    let mut ops = Vec::new();
    if rng.u8(..12) == 0 {
        ops.extend(names.iter().map(path).chain([parent.clone()]).map(Op::delete));
        if rng.bool() {
            let recreated = [parent.clone()].into_iter().chain(names.iter().map(path));
            ops.extend(recreated.map(|path| Op::create(path, &data)));
        }
    } else {
        for name in (0..leaf_count).map(|leaf| format!("n{leaf}")) {
            match (names.contains(&name), rng.u8(..12)) {
                (false, 0..6) => ops.push(Op::create(path(&name), &data)),
                (true, 0) => ops.push(Op::delete(path(&name))),
                (true, 1) => ops.extend([Op::delete(path(&name)), Op::create(path(&name), &data)]),
                (true, 2..7) => ops.push(Op::set(path(&name), &data)),
                _ => {}
            }
        }
    }
    match client.transaction(ops).await {
        // ZooKeeper 3.4 cannot create within a transaction.
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            let leaf = path(&format!("n{}", rng.usize(..leaf_count)));
            client.create(leaf, &data).or_set().await.map(|_| 1)
        }
        committed => committed.map(|results| results.len()),
    }
}
