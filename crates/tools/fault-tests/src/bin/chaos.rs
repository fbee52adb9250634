//! All recipes at once, under random faults on a real ensemble.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use fastrand::Rng;
use zk_recipes_fault_tests::{Plan, Servers, run_plan};
use zk_recipes_testkit::TestCluster;

/// Runs the recipes under random faults on three real servers. Exits with 1 on a violation.
#[derive(Parser)]
#[command(bin_name = "cargo xtask chaos")]
struct Flags {
    /// The seed for the faults and the writes; it does not fix their timing [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Run for at least this long
    #[arg(long, default_value_t = 60)]
    seconds: u64,
    /// Run for at least this many faults
    #[arg(long, default_value_t = 0)]
    faults: usize,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let flags = Flags::parse();
    let seed = flags.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("chaos with seed {seed}");
    let plan = Plan::for_chaos(Duration::from_secs(flags.seconds), flags.faults);
    let servers = Servers::Real(TestCluster::start().await?);
    if let Err(violation) =
        run_plan(servers, plan, Rng::with_seed(seed), |line| println!("{line}")).await
    {
        println!("VIOLATION with seed {seed}: {violation:#}");
        return Ok(ExitCode::FAILURE);
    }
    println!("no violation with seed {seed}");
    Ok(ExitCode::SUCCESS)
}
