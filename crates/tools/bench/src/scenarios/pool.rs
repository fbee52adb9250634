//! A pool of workers on one queue, over slow connections.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::sync::watch;
use tokio::task::JoinSet;
use zk_recipes::{Client, Delivery, Queue};
use zk_recipes_testkit::Proxy;

use crate::harness::Harness;
use crate::report::{Ratio, report_at_most};

const SESSION_COUNT: usize = 20;
const WORKER_COUNT: usize = 200;
const JOB_DURATION: Duration = Duration::from_millis(100);

/// How many jobs have started.
type Progress = watch::Sender<usize>;

/// The first rounds are slower while the server's JIT compiles, unless another scenario has run before.
pub(super) async fn run(harness: &mut Harness) -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..if harness.quick { 1 } else { 9 } {
        let result = run_round(harness).await?;
        eprintln!("  4,000 jobs of 100 ms: {:.2} s", result.total_seconds);
        rounds.push(result);
    }
    let median = |field: fn(&RoundResult) -> f64| Ratio::of(rounds.iter().map(field).collect());
    report_at_most(
        "seconds until 200 workers on 20 sessions are busy",
        median(|round| round.seconds_until_busy),
        2.0,
    );
    report_at_most("seconds for 4,000 jobs of 100 ms", median(|round| round.total_seconds), 5.0);
    report_at_most("writes for each item", median(|round| round.writes_per_job), 3.0);
    Ok(())
}

struct RoundResult {
    /// The time until every worker has a job.
    seconds_until_busy: f64,
    total_seconds: f64,
    writes_per_job: f64,
}

async fn run_round(harness: &Harness) -> Result<RoundResult> {
    let items = harness.scaled(4000).max(2 * WORKER_COUNT);
    Queue::new(&harness.writer, "/pool")?.put_many(vec![[0; 100]; items]).await?;
    let proxy = Proxy::start(harness.hosts()).await?;
    let mut queues = Vec::new();
    for _ in 0..SESSION_COUNT {
        queues
            .push(Queue::new(&Client::builder(proxy.connect_string()).connect().await?, "/pool")?);
    }
    proxy.delay(Duration::from_millis(20));
    let progress = Progress::default();
    let mut workers = JoinSet::new();
    let started_at = Instant::now();
    let writes = proxy.traffic().writes();
    for queue in &queues {
        workers.spawn(run_pool(queue.clone(), progress.clone()));
    }
    let mut started_count = progress.subscribe();
    let measure = async {
        started_count.wait_for(|started| *started >= WORKER_COUNT).await?;
        let seconds_until_busy = started_at.elapsed().as_secs_f64();
        while queues.iter().map(|queue| queue.stats().acknowledged()).sum::<u64>() < items as u64 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let writes_per_job = (proxy.traffic().writes() - writes) as f64 / items as f64;
        Ok(RoundResult {
            seconds_until_busy,
            total_seconds: started_at.elapsed().as_secs_f64(),
            writes_per_job,
        })
    };
    tokio::select! {
        measured = measure => measured,
        Some(ended) = workers.join_next() => bail!("a pool has ended: {ended:?}"),
    }
}

/// No first job ends before every worker has one.
async fn run_pool(queue: Queue, progress: Progress) -> Result<()> {
    let job = async |_: &Delivery| {
        progress.send_modify(|started| *started += 1);
        progress.subscribe().wait_for(|started| *started >= WORKER_COUNT).await?;
        tokio::time::sleep(JOB_DURATION).await;
        anyhow::Ok(())
    };
    Ok(queue.consume(WORKER_COUNT / SESSION_COUNT, job).await?)
}
