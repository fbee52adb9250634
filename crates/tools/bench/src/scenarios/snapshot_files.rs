//! Starting from a snapshot file, and what saving one costs the runtime.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use zk_recipes::{CacheStatus, Client, NodeCache, TreeCache};
use zk_recipes_testkit::Proxy;

use crate::harness::{Harness, cpu_time};
use crate::report::Unit::Seconds;
use crate::report::{Table, report_at_least, report_at_most};
use crate::shape::Shape;
use crate::subjects::Kind::ZkRecipes;

const ROWS: [&str; 2] = ["From the server", "From a snapshot file"];

pub(super) async fn run(harness: &mut Harness) -> Result<()> {
    let shape = harness.create_standard_tree().await?;
    let directory = tempfile::tempdir()?;
    let builder = |client: &Client| TreeCache::builder(client, &shape.root);
    let file = directory.path().join("tree");
    let create_client_builder = |hosts: &str| Client::builder(hosts).ensemble_name("bench");
    let first = builder(&create_client_builder(harness.hosts()).connect().await?)
        .snapshot_file(&file)
        .start()
        .await?;
    first.ready().await?;
    first.close().await;

    let outage = Proxy::start(harness.hosts()).await?;
    outage.cut();
    let offline = create_client_builder(outage.connect_string()).build()?;
    let mut table = Table::default();
    for _ in 0..harness.scaled(20) + 1 {
        for (row, builder) in
            ROWS.into_iter().zip([builder(&harness.writer), builder(&offline).snapshot_file(&file)])
        {
            let started_at = Instant::now();
            let cache = builder.start().await?;
            let snapshot = cache.wait_until(|now| now.status() != CacheStatus::Loading).await?;
            table.add(row, Seconds, ZkRecipes, started_at.elapsed().as_secs_f64());
            ensure!(snapshot.len() == shape.node_count(), "{snapshot:?}");
            cache.close().await;
        }
    }
    table.print("Until 100,000 nodes are served");
    report_at_least(
        "start from a file, speed over the server's",
        table.own_median(ROWS[0]) / table.own_median(ROWS[1]),
        3.0,
    );

    let few = measure_start_cpu(harness, harness.scaled(300)).await?;
    let many = measure_start_cpu(harness, harness.scaled(3000)).await?;
    report_at_most(
        "CPU time of 3,000 caches with files in one directory, over 300",
        many / few,
        13.0,
    );

    let million =
        harness.create_tree(Shape::new("/large", &[harness.scaled(1000), 1000], 100)).await?;
    let client = harness.writer.clone();
    let file = directory.path().join("million");
    let one_thread = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        runtime.block_on(measure_longest_stall(&client, &million, &file))
    };
    let longest_stall = tokio::task::spawn_blocking(one_thread).await??;
    report_at_most(
        "ms for which saving 1,000,000 nodes blocks the runtime",
        longest_stall.as_secs_f64() * 1e3,
        50.0,
    );
    Ok(())
}

/// The CPU time of starting `count` caches, whose files exist, until each has saved.
async fn measure_start_cpu(harness: &Harness, count: usize) -> Result<f64> {
    let directory = tempfile::tempdir()?;
    let mut times = Vec::new();
    for _ in 0..6 {
        let started_at = cpu_time("self")?;
        let start = |n: usize| {
            NodeCache::builder(&harness.writer, format!("/node-{n}"))
                .snapshot_file(directory.path().join(n.to_string()))
                .start()
        };
        let caches = try_join_all((0..count).map(start)).await?;
        for cache in &caches {
            while cache.stats().snapshot_file().is_some_and(|file| file.saves() == 0) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        times.push(cpu_time("self")? - started_at);
        join_all(caches.iter().map(|cache| cache.close())).await;
    }
    times[1..].sort_by(f64::total_cmp);
    Ok(times[3])
}

/// The longest time between two polls of a task, through two saves during which nodes are written.
async fn measure_longest_stall(client: &Client, shape: &Shape, file: &Path) -> Result<Duration> {
    let leaves = shape.leaves();
    let cache = TreeCache::builder(client, &shape.root).snapshot_file(file).start().await?;
    cache.ready().await?;
    let write = async {
        loop {
            client.set(&leaves[fastrand::usize(..leaves.len())], [0; 100]).await?;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let measure = async {
        let mut longest_stall = Duration::ZERO;
        while let Some(file) = cache.stats().snapshot_file().filter(|file| file.saves() < 2) {
            file.save_error().cloned().map_or(Ok(()), Err)?;
            let started_at = Instant::now();
            tokio::time::sleep(Duration::from_millis(1)).await;
            longest_stall = longest_stall.max(started_at.elapsed());
        }
        Ok(longest_stall)
    };
    let longest_stall =
        tokio::select! { longest_stall = measure => longest_stall, failed = write => failed };
    cache.close().await;
    longest_stall
}
