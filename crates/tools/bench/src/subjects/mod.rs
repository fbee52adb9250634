//! The implementations under test. Each runs in a child process, and executes commands from its
//! standard input. `java/CuratorContender.java` accepts the same commands, and so must earlier builds.
//!
//! | Command | Reply |
//! |---|---|
//! | `connect HOSTS` | |
//! | `load PATH NODES` | The seconds until the listener has received all nodes |
//! | `expect COUNT` | |
//! | `await` | When the listener had received that many updates; the p50 and p99 of their delays |
//! | `lookup THREADS PARENTS` | The seconds that each thread takes for a random leaf |
//! | `lookup-small THREADS` | The same in `/small`, which has 100 |
//! | `lookup-node THREADS` | The same for the value of a cache of one of those |
//! | `heap` | The bytes on the heap |
//! | `close` | |
//! | `lock SESSIONS OPERATIONS`, and the same for `semaphore` and `counter` | The operations per second, while each session runs that many |
//! | `start-nodes PATH COUNT` | The seconds until a cache of each of `COUNT` children has loaded |
//! | `stop-nodes` | When their client had last reconnected |
//! | `queue ITEMS ROUNDS` | The items per second, while each round puts that many and then takes them |
//!
//! Instants and delays are in microseconds. Some subjects accept further commands.

mod baseline;
mod node_caches;
mod recipes;
mod zk_recipes_adapter;
mod zookeeper_cache_adapter;

use std::ffi::OsString;
use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use clap::ValueEnum;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::Notify;
use tokio::task::JoinSet;

/// The `value` names are passed to earlier builds and to the Java subject, so they must not change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kind {
    #[value(name = "ours")]
    ZkRecipes,
    /// The build that `--against` names.
    Earlier,
    OneShot,
    EarlierOneShot,
    TreeCache,
    CuratorCache,
    #[value(name = "crate")]
    ZookeeperCache,
    #[value(name = "floor")]
    Baseline,
    Raw,
    Curator,
}

impl Kind {
    pub const PEERS: [Self; 3] = [Self::TreeCache, Self::CuratorCache, Self::ZookeeperCache];

    /// The kind that this subject has within its own build.
    pub fn role(self) -> Self {
        match self {
            Self::Earlier => Self::ZkRecipes,
            Self::EarlierOneShot => Self::OneShot,
            kind => kind,
        }
    }

    /// This kind, and that of its earlier build under `--against`.
    pub fn builds(self) -> Vec<Self> {
        let earlier = [Self::Earlier, Self::EarlierOneShot].into_iter().find(|k| k.role() == self);
        [self].into_iter().chain(earlier.filter(|_| earlier_program().is_some())).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ZkRecipes => "zk-recipes",
            Self::OneShot => "With one-shot watches",
            Self::Earlier => "Earlier build",
            Self::EarlierOneShot => "The same, earlier build",
            Self::TreeCache => "Curator TreeCache",
            Self::CuratorCache => "CuratorCache",
            Self::ZookeeperCache => "zookeeper-cache",
            Self::Baseline => "Wire floor",
            Self::Raw => "Raw client",
            Self::Curator => "Curator",
        }
    }
}

/// The benchmark of the build that `cargo xtask bench --against` names.
pub fn earlier_program() -> Option<OsString> {
    std::env::var_os("EARLIER_BENCH")
}

/// The microseconds since the Unix epoch.
pub fn now_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64)
}

/// Returns 100 bytes that start with the current time.
pub fn create_timestamped_data() -> Vec<u8> {
    [&now_micros().to_be_bytes()[..], &[0; 92]].concat()
}

/// Counts the updates that a listener receives.
#[derive(Default)]
struct UpdateCounter {
    progress: Mutex<Progress>,
    /// When the last expected update arrived.
    finished_at: Mutex<u64>,
    all_received: Notify,
}

#[derive(Default)]
struct Progress {
    remaining_count: usize,
    /// The delays of the updates that had a timestamp.
    delays: Vec<u64>,
}

impl UpdateCounter {
    fn receive(&self, data: &[u8]) {
        let Progress { remaining_count, delays } = &mut *self.progress.lock().unwrap();
        let written_at = data.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes));
        delays.extend((written_at > 0).then(|| now_micros() - written_at));
        if *remaining_count == 1 {
            *self.finished_at.lock().unwrap() = now_micros();
            self.all_received.notify_one();
        }
        *remaining_count = remaining_count.saturating_sub(1);
    }

    async fn wait(&self) -> Vec<f64> {
        self.all_received.notified().await;
        let mut delays = std::mem::take(&mut self.progress.lock().unwrap().delays);
        delays.sort_unstable();
        let percentile = |p: usize| delays.get(delays.len() * p / 100).copied().unwrap_or(0);
        [*self.finished_at.lock().unwrap(), percentile(50), percentile(99)].map(|n| n as f64).into()
    }
}

trait Subject: Sized {
    fn connect(
        hosts: &str,
        updates: Arc<UpdateCounter>,
    ) -> impl Future<Output = Result<Self>> + Send;

    fn execute_command(
        &mut self,
        command: &[&str],
    ) -> impl Future<Output = Result<Vec<f64>>> + Send;
}

pub async fn serve(kind: Kind) -> Result<()> {
    match kind {
        Kind::Baseline => serve_as::<baseline::Baseline>().await,
        Kind::ZookeeperCache => serve_as::<zookeeper_cache_adapter::ZookeeperCacheAdapter>().await,
        Kind::OneShot => serve_as::<zk_recipes_adapter::ZkRecipesAdapter<true>>().await,
        _ => serve_as::<zk_recipes_adapter::ZkRecipesAdapter<false>>().await,
    }
}

async fn serve_as<S: Subject>() -> Result<()> {
    let mut subject = None;
    let updates = Arc::<UpdateCounter>::default();
    let mut commands = BufReader::new(tokio::io::stdin()).lines();
    while let Some(command) = commands.next_line().await? {
        let mut reply = Vec::new();
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["connect", hosts] => subject = Some(S::connect(hosts, updates.clone()).await?),
            ["expect", count] => {
                updates.progress.lock().unwrap().remaining_count = count.parse()?
            }
            ["await"] => reply = updates.wait().await,
            ["heap"] => reply.push(crate::heap::get_allocated_bytes()),
            ref command => {
                reply = subject
                    .as_mut()
                    .context("expected the command `connect` first")?
                    .execute_command(command)
                    .await?
            }
        }
        println!("{}", reply.iter().map(f64::to_string).collect::<Vec<_>>().join(" "));
    }
    Ok(())
}

/// Runs `workers` concurrently, and returns their total operations per second.
async fn measure_operation_rate<F: Future<Output = Result<()>> + Send + 'static>(
    workers: Vec<F>,
    operations_per_worker: u32,
) -> Result<Vec<f64>> {
    let started_at = Instant::now();
    let operation_count = workers.len() as f64 * f64::from(operations_per_worker);
    JoinSet::from_iter(workers).join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(vec![operation_count / started_at.elapsed().as_secs_f64()])
}

fn standard_leaves(parents: usize) -> Vec<String> {
    crate::shape::Shape::new("/bench", &[parents, 1000], 0).leaves()
}

/// The seconds that each of `threads` threads takes for `lookup` of a random leaf of the standard tree.
fn measure_lookups(threads: usize, parents: usize, lookup: impl Fn(&str) -> usize + Sync) -> f64 {
    measure_lookups_in(&standard_leaves(parents), threads, lookup)
}

fn measure_lookups_in(
    leaves: &[String],
    threads: usize,
    lookup: impl Fn(&str) -> usize + Sync,
) -> f64 {
    const LOOKUP_COUNT: usize = 2_000_000;
    let run_lookups = || {
        let mut rng = fastrand::Rng::new();
        let bytes: usize =
            (0..LOOKUP_COUNT).map(|_| lookup(black_box(&leaves[rng.usize(..leaves.len())]))).sum();
        assert_eq!(bytes, 100 * LOOKUP_COUNT, "a lookup has failed");
    };
    let started_at = Instant::now();
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(run_lookups))));
    started_at.elapsed().as_secs_f64() / LOOKUP_COUNT as f64
}
