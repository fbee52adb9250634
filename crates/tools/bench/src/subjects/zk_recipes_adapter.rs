//! zk-recipes, through its public API, with a listener attached.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::{mpsc, watch};
use zk_recipes::{
    CacheEvent, CacheListener, Client, ListenerContext, NodeCache, TreeCache, async_trait,
    listener_fn,
};

use super::node_caches::NodeCaches;
use super::{Subject, UpdateCounter, measure_lookups, measure_lookups_in, recipes};
use crate::shape::Shape;

pub(super) struct ZkRecipesAdapter<const ONE_SHOT: bool> {
    hosts: String,
    client: Client,
    updates: Arc<UpdateCounter>,
    loaded: Option<LoadedCache>,
    node_caches: Option<NodeCaches>,
    blocked: Option<BlockedHandle>,
}

/// Controls a [`BlockedListener`] listener.
struct BlockedHandle {
    gate: watch::Sender<bool>,
    is_current: mpsc::UnboundedReceiver<bool>,
}

/// An event that concerns no node.
struct StatusEvent {
    event: CacheEvent,
    received_at: Instant,
    /// The number of node events since the previous status event.
    node_count: usize,
}

struct LoadedCache {
    cache: TreeCache,
    status_events: mpsc::UnboundedReceiver<StatusEvent>,
}

impl LoadedCache {
    async fn expect_event(&mut self, expected: CacheEvent) -> Result<StatusEvent> {
        let status = self.status_events.recv().await.context("the listener has ended")?;
        ensure!(status.event == expected, "expected {expected:?}, found {:?}", status.event);
        Ok(status)
    }
}

impl<const ONE_SHOT: bool> Subject for ZkRecipesAdapter<ONE_SHOT> {
    async fn connect(hosts: &str, updates: Arc<UpdateCounter>) -> Result<Self> {
        let client = Client::builder(hosts).one_shot_watches(ONE_SHOT).connect().await?;
        Ok(Self {
            hosts: hosts.to_owned(),
            client,
            updates,
            loaded: None,
            node_caches: None,
            blocked: None,
        })
    }

    async fn execute_command(&mut self, command: &[&str]) -> Result<Vec<f64>> {
        match (command, &mut self.loaded) {
            (["load", path, nodes], _) => return self.load(path, nodes.parse()?).await,
            ([recipe @ ("lock" | "semaphore" | "counter"), sessions, operation_count], _) => {
                return recipes::measure_contention(
                    &self.hosts,
                    recipe,
                    sessions.parse()?,
                    operation_count.parse()?,
                )
                .await;
            }
            (["queue", items, rounds], _) => {
                return recipes::measure_queue(&self.client, items.parse()?, rounds.parse()?).await;
            }
            (["queue-many", items], _) => {
                return recipes::measure_batched_queue(&self.client, items.parse()?).await;
            }
            (["start-nodes", path, count], _) => {
                let (caches, seconds) =
                    NodeCaches::start(&self.hosts, path, count.parse()?, &self.updates).await?;
                self.node_caches = Some(caches);
                return Ok(vec![seconds]);
            }
            (["stop-nodes"], _) => {
                return Ok(vec![
                    self.node_caches
                        .take()
                        .context("expected `start-nodes` before `stop-nodes`")?
                        .stop()
                        .await?,
                ]);
            }
            (["close"], loaded) => {
                if let Some(LoadedCache { cache, mut status_events }) = loaded.take() {
                    cache.close().await;
                    while status_events.recv().await.is_some() {}
                }
            }
            (["sync"], Some(LoadedCache { cache, .. })) => cache.sync().await?,
            (["lookup", threads, parents], Some(LoadedCache { cache, .. })) => {
                let size = |path: &str| {
                    cache.snapshot().get(path).and_then(|n| n.data()).map_or(0, <[u8]>::len)
                };
                return Ok(vec![measure_lookups(threads.parse()?, parents.parse()?, size)]);
            }
            (["lookup-small", threads], Some(LoadedCache { cache, .. })) => {
                let size = |path: &str| {
                    cache.snapshot().get(path).and_then(|n| n.data()).map_or(0, <[u8]>::len)
                };
                return Ok(vec![measure_lookups_in(
                    &Shape::small().leaves(),
                    threads.parse()?,
                    size,
                )]);
            }
            (["lookup-node", threads], _) => {
                let leaves = &Shape::small().leaves()[..1];
                let cache = NodeCache::builder(&self.client, &leaves[0]).start().await?;
                cache.ready().await?;
                let size = |_: &str| {
                    cache.with_current(|node| node.and_then(|n| n.data()).map_or(0, <[u8]>::len))
                };
                return Ok(vec![measure_lookups_in(leaves, threads.parse()?, size)]);
            }
            (["lookup-in-one-snapshot", parents], Some(LoadedCache { cache, .. })) => {
                let snapshot = cache.snapshot();
                let size =
                    |path: &str| snapshot.get(path).and_then(|n| n.data()).map_or(0, <[u8]>::len);
                return Ok(vec![measure_lookups(1, parents.parse()?, size)]);
            }
            // After a disconnect: the seconds from the reconnect to the end of the resync.
            (["resync"], Some(loaded)) => {
                loaded.expect_event(CacheEvent::ConnectionSuspended).await?;
                let started_at =
                    loaded.expect_event(CacheEvent::ConnectionReconnected).await?.received_at;
                let StatusEvent { received_at: ended_at, node_count, .. } =
                    loaded.expect_event(CacheEvent::Resynced).await?;
                ensure!(
                    node_count == 0,
                    "expected no node events in the resync, found {node_count}"
                );
                return Ok(vec![(ended_at - started_at).as_secs_f64()]);
            }
            (["block"], Some(LoadedCache { cache, .. })) => {
                let (gate_sender, gate) = watch::channel(false);
                let (is_current, is_current_receiver) = mpsc::unbounded_channel();
                cache.add_listener(BlockedListener { gate, nodes: Default::default(), is_current });
                self.blocked =
                    Some(BlockedHandle { gate: gate_sender, is_current: is_current_receiver });
            }
            // Waits until the blocked listener is up to date. Returns how often each listener has lagged.
            (["unblock"], Some(LoadedCache { cache, .. })) => {
                let BlockedHandle { gate, mut is_current } =
                    self.blocked.take().context("expected `block` before `unblock`")?;
                cache.sync().await?;
                gate.send(true)?;
                while !is_current.recv().await.context("the listener has ended")? {}
                return Ok(cache.stats().subscribers().iter().map(|s| s.lags() as f64).collect());
            }
            _ => bail!("unsupported command {command:?}"),
        }
        Ok(Vec::new())
    }
}

impl<const ONE_SHOT: bool> ZkRecipesAdapter<ONE_SHOT> {
    async fn load(&mut self, path: &str, expected: usize) -> Result<Vec<f64>> {
        let (sender, status_events) = mpsc::unbounded_channel();
        let updates = self.updates.clone();
        let mut nodes = 0;
        let listener = listener_fn(move |event| match event {
            CacheEvent::ChildUpdated { new, .. } => {
                nodes += 1;
                updates.receive(new.data().unwrap_or_default());
            }
            CacheEvent::ChildAdded { .. } | CacheEvent::ChildRemoved { .. } => nodes += 1,
            event => drop(sender.send(StatusEvent {
                event,
                received_at: Instant::now(),
                node_count: std::mem::take(&mut nodes),
            })),
        });
        let started_at = Instant::now();
        let cache = TreeCache::builder(&self.client, path).listener(listener).start().await?;
        let loaded = self.loaded.insert(LoadedCache { cache, status_events });
        let StatusEvent { received_at: ended_at, node_count, .. } =
            loaded.expect_event(CacheEvent::Initialized).await?;
        ensure!(node_count == expected, "expected {expected} node events, found {node_count}");
        Ok(vec![(ended_at - started_at).as_secs_f64()])
    }
}

/// Receives nothing until its gate opens. Then it reports after each event whether it is up to date.
struct BlockedListener {
    gate: watch::Receiver<bool>,
    nodes: std::collections::HashMap<zk_recipes::ZPath, i64>,
    is_current: mpsc::UnboundedSender<bool>,
}

#[async_trait]
impl CacheListener for BlockedListener {
    async fn on_event(&mut self, event: CacheEvent, cx: &ListenerContext) {
        let _ = self.gate.wait_for(|open| *open).await;
        self.nodes.extend(event.node().map(|node| (node.path().clone(), node.mzxid())));
        let is_up_to_date =
            cx.snapshot().iter().all(|node| self.nodes.get(node.path()) == Some(&node.mzxid()));
        let _ = self.is_current.send(is_up_to_date);
    }
}
