//! The baseline, reported as "Wire floor": the raw client with one recursive watch and pipelined
//! multi-reads, which stores nothing.
//! For locks it is the five requests of the classic recipe, with no lease and no handling of lost replies.
//! For lookups it is a plain hash map of shared nodes behind an `ArcSwap`, which could not be updated cheaply.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use arc_swap::ArcSwap;
use foldhash::HashMap;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::task::JoinHandle;
use zk_recipes::ZPath;
use zookeeper_client::{
    Acls, AddWatchMode, Client, CreateMode, MultiReadResult, PersistentWatcher,
};

use super::{Subject, UpdateCounter, measure_lookups, measure_operation_rate, standard_leaves};

const BATCH_SIZE: usize = 500;
const MAX_BATCHES_IN_FLIGHT: usize = 8;

pub(super) struct Baseline {
    hosts: String,
    client: Client,
    updates: Arc<UpdateCounter>,
    watch_task: Option<JoinHandle<Result<()>>>,
}

impl Subject for Baseline {
    async fn connect(hosts: &str, updates: Arc<UpdateCounter>) -> Result<Self> {
        let connector =
            Client::connector().with_session_timeout(std::time::Duration::from_secs(60));
        Ok(Self {
            hosts: hosts.to_owned(),
            client: connector.connect(hosts).await?,
            updates,
            watch_task: None,
        })
    }

    async fn execute_command(&mut self, command: &[&str]) -> Result<Vec<f64>> {
        match command {
            ["load", path, expected] => {
                let started_at = Instant::now();
                let watcher = self.client.watch(path, AddWatchMode::PersistentRecursive).await?;
                let nodes = read_tree(&self.client, path).await?;
                let seconds = started_at.elapsed().as_secs_f64();
                ensure!(
                    nodes == expected.parse::<usize>()?,
                    "expected the baseline to read {expected} nodes, found {nodes}"
                );
                self.watch_task = Some(tokio::spawn(read_changed_nodes(
                    self.client.clone(),
                    watcher,
                    self.updates.clone(),
                )));
                Ok(vec![seconds])
            }
            ["lock", sessions, operation_count] => {
                let clients = (0..sessions.parse::<u32>()?).map(|_| Client::connect(&self.hosts));
                let clients = try_join_all(clients).await?;
                let operation_count = operation_count.parse()?;
                self.client
                    .mkdir("/lock", &CreateMode::Persistent.with_acls(Acls::anyone_all()))
                    .await?;
                measure_operation_rate(
                    clients
                        .iter()
                        .map(|client| acquire_repeatedly(client.clone(), operation_count))
                        .collect(),
                    operation_count,
                )
                .await
            }
            ["lookup", threads, parents] => {
                let threads = threads.parse()?;
                let parents = parents.parse()?;
                let node = |path: &String| Ok((ZPath::new(path)?, Arc::from([0_u8; 100])));
                let nodes = standard_leaves(parents).iter().map(node).collect::<Result<_>>()?;
                let map = ArcSwap::<HashMap<ZPath, Arc<[u8; 100]>>>::from_pointee(nodes);
                let size =
                    |path: &str| map.load().get(path).map_or(0, |node| 100 + usize::from(node[0]));
                Ok(vec![measure_lookups(threads, parents, size)])
            }
            ["close"] => {
                if let Some(watch_task) = self.watch_task.take() {
                    watch_task.abort();
                    let _ = watch_task.await;
                }
                self.client.sync("/").await?;
                Ok(Vec::new())
            }
            _ => bail!("unsupported command {command:?}"),
        }
    }
}

async fn acquire_repeatedly(client: Client, operation_count: u32) -> Result<()> {
    let options = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
    let prefix = format!("/lock/_c_{:036}-lock-", 0);
    for _ in 0..operation_count {
        let created = client.create(&prefix, &[], &options);
        let listed = client.list_children("/lock");
        let own_path = format!("{prefix}{}", created.await?.1);
        let mut names = listed.await?;
        while let Some(predecessor) =
            names.iter().map(|name| format!("/lock/{name}")).filter(|other| *other < own_path).max()
        {
            if let Ok((_, _, watcher)) = client.get_and_watch_data(&predecessor).await {
                watcher.changed().await;
            }
            names = client.list_children("/lock").await?;
        }
        client.delete(&own_path, None).await?;
    }
    Ok(())
}

async fn read_tree(client: &Client, root: &str) -> Result<usize> {
    // Each path, and whether to read its children instead of its data.
    let mut pending_reads = VecDeque::from([(root.to_owned(), false)]);
    let mut in_flight = FuturesOrdered::new();
    let mut nodes = 0;
    loop {
        while in_flight.len() < MAX_BATCHES_IN_FLIGHT && !pending_reads.is_empty() {
            let batch: Vec<_> =
                pending_reads.drain(..pending_reads.len().min(BATCH_SIZE)).collect();
            let mut reader = client.new_multi_reader();
            for (path, is_listing) in &batch {
                if *is_listing {
                    reader.add_get_children(path)?
                } else {
                    reader.add_get_data(path)?
                }
            }
            in_flight.push_back(reader.commit().map(|results| (batch, results)));
        }
        let Some((batch, results)) = in_flight.next().await else { return Ok(nodes) };
        for ((path, _), result) in batch.into_iter().zip(results?) {
            match result {
                MultiReadResult::Data { stat, .. } => {
                    nodes += 1;
                    pending_reads.extend((stat.num_children > 0).then_some((path, true)));
                }
                MultiReadResult::Children { children } => {
                    pending_reads
                        .extend(children.iter().map(|name| ([&path, "/", name].concat(), false)));
                }
                other => bail!("{path}: {other:?}"),
            }
        }
    }
}

async fn read_changed_nodes(
    client: Client,
    mut watcher: PersistentWatcher,
    updates: Arc<UpdateCounter>,
) -> Result<()> {
    loop {
        let first = watcher.changed().await;
        let more = std::iter::from_fn(|| watcher.changed().now_or_never());
        let events = [first].into_iter().chain(more).take(MAX_BATCHES_IN_FLIGHT * BATCH_SIZE);
        let mut in_flight = Vec::new();
        // Newer servers refuse a multi-read of more than 1,000 operations.
        for batch in Vec::from_iter(events).chunks(BATCH_SIZE) {
            let mut reader = client.new_multi_reader();
            for event in batch {
                reader.add_get_data(&event.path)?;
            }
            in_flight.push(reader.commit());
        }
        for reply in in_flight {
            for result in reply.await? {
                if let MultiReadResult::Data { data, .. } = result {
                    updates.receive(&data);
                }
            }
        }
    }
}
