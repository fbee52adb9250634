//! The benchmark's scenarios. A variant's name is its value for `--only`.

mod caches;
mod indexes;
mod memory;
mod node_caches;
mod observing;
mod picks;
mod pool;
mod recipes;
mod requests;
mod shapes;
mod shards;
mod small_caches;
mod snapshot_files;
mod traffic;
mod typed;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::harness::Harness;
use crate::subjects::earlier_program;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scenario {
    /// First load, updates, delay, heap and lookups, against all peers; it draws the chart
    Caches,
    /// Random lookups, interleaved with CuratorCache
    Lookups,
    /// Lookups among 100 nodes and in a node cache, from one thread and from two, while updates arrive
    Small,
    /// A resync after a disconnect, against a first load
    Resync,
    /// The largest reply to a server with a 1 GB heap, and the bytes of a resync
    Traffic,
    /// Wide and bushy trees, and a slow connection
    Shapes,
    /// Peak memory with nodes of 900 KB
    Large,
    /// A million nodes, against 100,000
    Scale,
    /// A typed load, against one of bytes
    Typed,
    /// What an index adds to an update, and lookups in it
    Indexes,
    /// Starting from a snapshot file, 3,000 caches with files, and saving a million nodes
    Files,
    /// Memory while a listener is blocked through a million writes
    Blocked,
    /// Pipelined gets and sets, against the raw client
    Requests,
    /// What stats and disabled spans add to a request
    Observing,
    /// Starting and recovering 10,000 node caches, against Curator's
    NodeCaches,
    /// Picking among 5,000 instances, against 10
    Picks,
    /// Locks, the semaphore, the counter and the queue, against Curator's
    Recipes,
    /// 200 workers on one queue, with a round trip of 20 ms
    Pool,
    /// One more member among 50 that share 1,000 shards
    Shards,
    /// The memory of a million waiting requests. It is last, since counting the heap slows the rest
    Waiting,
}

impl Scenario {
    /// Most scenarios interleave the earlier build as a subject. Those without subject processes are
    /// run again by that build's own benchmark.
    pub async fn run_in_earlier_build(self, quick: bool) -> Result<()> {
        use Scenario::*;
        use tokio::process::Command;
        let runs_in_process = matches!(
            self,
            Traffic | Typed | Files | Requests | Observing | Picks | Pool | Shards | Waiting
        );
        if let Some((program, name)) =
            earlier_program().zip(self.to_possible_value()).filter(|_| runs_in_process)
        {
            println!("\nThe same in the earlier build:");
            let mut earlier = Command::new(program);
            earlier
                .args(["--only", name.get_name()])
                .args(quick.then_some("--quick"))
                .env_remove("EARLIER_BENCH");
            let status = earlier.status().await?;
            ensure!(status.success(), "the earlier build's benchmark failed ({status})");
        }
        Ok(())
    }

    pub async fn run(self, harness: &mut Harness) -> Result<()> {
        match self {
            Self::Caches => caches::run(harness).await,
            Self::Lookups => caches::run_lookups(harness).await,
            Self::Small => small_caches::run(harness).await,
            Self::Resync => shapes::run_resync(harness).await,
            Self::Traffic => traffic::run(harness).await,
            Self::Shapes => shapes::run_shapes(harness).await,
            Self::Large => memory::run_large_nodes(harness).await,
            Self::Scale => shapes::run_scale(harness).await,
            Self::Typed => typed::run(harness).await,
            Self::Indexes => indexes::run(harness).await,
            Self::Files => snapshot_files::run(harness).await,
            Self::Requests => requests::run(harness).await,
            Self::Observing => observing::run(harness).await,
            Self::NodeCaches => node_caches::run(harness).await,
            Self::Picks => picks::run(harness).await,
            Self::Recipes => recipes::run(harness).await,
            Self::Pool => pool::run(harness).await,
            Self::Shards => shards::run(harness).await,
            Self::Waiting => requests::run_waiting(harness).await,
            Self::Blocked => memory::run_blocked_listener(harness).await,
        }
    }
}
