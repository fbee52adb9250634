//! The `zookeeper-cache` crate.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::StreamExt;
use zookeeper_cache::{Cache, CacheBuilder, Event};

use super::{Subject, UpdateCounter};

pub(super) struct ZookeeperCacheAdapter {
    hosts: String,
    updates: Arc<UpdateCounter>,
    cache: Option<Cache>,
}

impl Subject for ZookeeperCacheAdapter {
    async fn connect(hosts: &str, updates: Arc<UpdateCounter>) -> Result<Self> {
        Ok(Self { hosts: hosts.to_owned(), updates, cache: None })
    }

    async fn execute_command(&mut self, command: &[&str]) -> Result<Vec<f64>> {
        match command {
            // It makes its own connection, and `build` returns when it has loaded.
            ["load", path, _] => {
                let started_at = Instant::now();
                let builder =
                    CacheBuilder::new(*path).with_session_timeout(Duration::from_secs(20));
                let (cache, events) = builder.build(self.hosts.clone()).await?;
                let seconds = started_at.elapsed().as_secs_f64();
                let updates = self.updates.clone();
                tokio::spawn(events.for_each(move |event| {
                    if let Event::Update { new, .. } = event {
                        updates.receive(&new.data);
                    }
                    async {}
                }));
                self.cache = Some(cache);
                Ok(vec![seconds])
            }
            ["close"] => {
                self.cache = None;
                Ok(Vec::new())
            }
            _ => bail!("unsupported command {command:?}"),
        }
    }
}
