//! The server, the trees on it, the client that writes, and the subjects' processes.

mod process;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use zk_recipes::{Client, Op};
use zk_recipes_testkit::TestServer;

pub use self::process::{Process, cpu_time};
use crate::shape::Shape;
use crate::subjects::{Kind, create_timestamped_data, now_micros};

pub struct Harness {
    pub quick: bool,
    pub with_peers: bool,
    pub writer: Client,
    server: TestServer,
    created_roots: HashSet<String>,
}

impl Harness {
    pub async fn start(quick: bool, with_peers: bool) -> Result<Self> {
        // A full JIT and heap. The server must not write a snapshot during one subject's run.
        let jvm = [
            "-XX:TieredStopAtLevel=4",
            "-XX:-UseSerialGC",
            "-XX:+UseParallelGC",
            "-Xms4g",
            "-Xmx4g",
        ];
        let server =
            jvm.into_iter().fold(TestServer::builder(), |server, option| server.jvm_option(option));
        let server =
            server.config("snapCount", 100_000_000).config("preAllocSize", 65_536).start().await?;
        let (major, minor) = server.version().await?;
        println!("ZooKeeper {major}.{minor} on {} cores", std::thread::available_parallelism()?);
        let writer = Client::builder(server.connect_string()).connect().await?;
        Ok(Self { quick, with_peers, writer, server, created_roots: HashSet::new() })
    }

    pub fn hosts(&self) -> &str {
        self.server.connect_string()
    }

    /// Returns `count`, or a tenth of it with `--quick`.
    pub fn scaled(&self, count: usize) -> usize {
        if self.quick { count.div_ceil(10) } else { count }
    }

    pub async fn start_subject(&self, kind: Kind) -> Result<Process> {
        Process::start(kind, self.hosts()).await
    }

    /// Waits until the server has dropped the watches of closed caches. Each Curator client
    /// keeps one of its own, on the ensemble's configuration.
    pub async fn wait_until_unwatched(&self) -> Result<()> {
        let started_at = Instant::now();
        while self.server.watch_count().await.map_or(true, |watches| watches > 10) {
            ensure!(
                started_at.elapsed().as_secs() < 120,
                "the server still has more than 10 watches after 120 s"
            );
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }

    /// The standard tree: 100 parents of 1,000 leaves of 100 bytes.
    pub async fn create_standard_tree(&mut self) -> Result<Shape> {
        self.create_tree(Shape::new("/bench", &[self.scaled(100), 1000], 100)).await
    }

    pub async fn create_tree(&mut self, shape: Shape) -> Result<Shape> {
        if self.created_roots.insert(shape.root.clone()) {
            eprintln!("creating {} nodes at {}", shape.node_count(), shape.root);
            for (level, paths) in shape.list_levels().iter().enumerate() {
                let data = vec![0; if level == shape.fan_outs.len() { shape.leaf_size } else { 0 }];
                let commit = |paths: &[String]| {
                    self.writer
                        .transaction(paths.iter().map(|path| Op::create(path, &data)))
                        .into_future()
                };
                let commits =
                    stream::iter(paths.chunks(1 + 100_000 / (100 + data.len()))).map(commit);
                commits.buffered(4).try_for_each(async |_| Ok(())).await?;
            }
        }
        Ok(shape)
    }

    /// Sets `count` distinct random leaves, 100 in each transaction. Returns the seconds until the
    /// subject's listener has received all, and the subject's CPU time.
    pub async fn measure_updates(
        &self,
        process: &mut Process,
        shape: &Shape,
        count: usize,
    ) -> Result<[f64; 2]> {
        let mut leaves = shape.leaves();
        fastrand::shuffle(&mut leaves);
        let sets =
            |paths: &[String]| paths.iter().map(|path| Op::set(path, [0; 100])).collect::<Vec<_>>();
        let transactions: Vec<_> = leaves[..count].chunks(100).map(sets).collect();
        process.send_command::<0>(&format!("expect {count}")).await?;
        let started_at = now_micros();
        let cpu = process.cpu()?;
        // Pipelined, so that the writer's round trips are not what is measured.
        let commits =
            stream::iter(transactions).map(|sets| self.writer.transaction(sets).into_future());
        commits.buffered(8).try_for_each(async |_| Ok(())).await?;
        let [finished, _, _] = process.send_command("await").await?;
        Ok([(finished - started_at as f64) / 1e6, process.cpu()? - cpu])
    }

    /// Sets single leaves with a pause between them. Returns the median and the 99th percentile of
    /// the seconds from just before a write to its listener.
    pub async fn measure_latency(
        &self,
        process: &mut Process,
        shape: &Shape,
        count: usize,
    ) -> Result<[f64; 2]> {
        process.send_command::<0>(&format!("expect {count}")).await?;
        for path in &shape.leaves()[..count] {
            self.writer.set(path, create_timestamped_data()).await?;
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let [_, p50, p99] = process.send_command("await").await?;
        Ok([p50 / 1e6, p99 / 1e6])
    }
}

/// Makes `process` load the tree `shape`, and returns the duration in seconds.
pub async fn measure_load(process: &mut Process, shape: &Shape) -> Result<f64> {
    process.send_command::<0>("close").await?;
    let [seconds] =
        process.send_command(&format!("load {} {}", shape.root, shape.node_count())).await?;
    Ok(seconds)
}
