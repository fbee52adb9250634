//! Many `NodeCache`s, with a listener on every one.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use tokio::sync::Semaphore;
use zk_recipes::{CacheEvent, Client, NodeCache, listener_fn};

use super::{UpdateCounter, now_micros};

pub(super) struct NodeCaches {
    client: Client,
    _caches: Vec<NodeCache>,
}

impl NodeCaches {
    /// Also returns the seconds until every listener has received its node.
    pub(super) async fn start(
        hosts: &str,
        parent: &str,
        count: u32,
        updates: &Arc<UpdateCounter>,
    ) -> Result<(Self, f64)> {
        let client = Client::builder(hosts).connect().await?;
        let added = Arc::new(Semaphore::new(0));
        let started_at = Instant::now();
        let mut caches = Vec::new();
        for number in 0..count {
            let added = added.clone();
            let updates = updates.clone();
            let listener = listener_fn(move |event| match event {
                CacheEvent::ChildAdded { .. } => added.add_permits(1),
                CacheEvent::ChildUpdated { new, .. } => {
                    updates.receive(new.data().unwrap_or_default())
                }
                _ => {}
            });
            caches.push(
                NodeCache::builder(&client, format!("{parent}/n{number}"))
                    .listener(listener)
                    .start()
                    .await?,
            );
        }
        added.acquire_many(count).await?.forget();
        Ok((Self { client, _caches: caches }, started_at.elapsed().as_secs_f64()))
    }

    /// Closes the client, and returns the time of its last reconnect.
    pub(super) async fn stop(self) -> Result<f64> {
        let reconnected_at =
            now_micros() - self.client.stats().state_since().elapsed().as_micros() as u64;
        self.client.close().await?;
        Ok(reconnected_at as f64)
    }
}
