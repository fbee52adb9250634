//! One seed: its plan, its simulated servers, and a runtime of its own.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use tokio::runtime::{Builder, Handle};
use tokio::time::timeout;
use tracing::subscriber::NoSubscriber;
use tracing::{error, info};
use zk_recipes_testkit::{Simulator, Version};

use crate::context::VIOLATION;
use crate::faults::Servers;
use crate::plan::Plan;
use crate::recovery::wait_for_recovery;
use crate::runner::{Totals, run_plan};

/// The simulated-time limit for one run. Only a run that hangs reaches it.
const RUN_TIMEOUT: Duration = Duration::from_secs(900);

/// Runs the plan that `seed` generates, on simulated servers.
///
/// # Errors
/// The first violation.
pub fn simulate(seed: u64) -> Result<Totals> {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build()?;
    let outcome = runtime.block_on(async {
        let outcome = timeout(RUN_TIMEOUT, run_seed(seed)).await;
        outcome
            .with_context(|| {
                format!("the run did not finish within {RUN_TIMEOUT:?} of simulated time")
            })
            .flatten()
            .inspect_err(|failure| error!("{VIOLATION}: {failure:#}"))
    });
    // The runtime drops leftover tasks in a nondeterministic order, so their logs are suppressed.
    tracing::subscriber::with_default(NoSubscriber::new(), || drop(runtime));
    outcome
}

async fn run_seed(seed: u64) -> Result<Totals> {
    let mut rng = Rng::with_seed(seed);
    let plan = Plan::generate(&mut rng);
    let version = match rng.u8(..10) {
        0 => Version::V3_4,
        1 => Version::V3_5,
        2 | 3 => Version::V3_8,
        _ => Version::V3_9,
    };
    let mut choose_millis = |choices: [u64; 3]| Duration::from_millis(choices[rng.usize(..3)]);
    let simulator = Simulator::builder(seed)
        .version(version)
        .jitter(choose_millis([0, 1, 10]))
        .lag(choose_millis([0, 2, 15]))
        .reap_interval(choose_millis([200, 2000, 60_000]))
        .wall_time(SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000));
    info!("{plan:?} on {simulator:?}");
    let totals =
        run_plan(Servers::Simulated(simulator.start()), plan, rng, |line| info!("{line}")).await?;
    wait_for_recovery(async || {
        let task_count = Handle::current().metrics().num_alive_tasks();
        ensure!(task_count == 0, "closed clients leaked {task_count} tasks");
        Ok(())
    })
    .await?;
    Ok(totals)
}
