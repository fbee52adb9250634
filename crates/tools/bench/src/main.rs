//! Benchmarks on one real server. Each subject is a separate process, and their runs are interleaved.
//!
//! `scenarios` measure the `subjects` through the `harness`, and print their results with `report`.

mod harness;
mod heap;
mod report;
mod scenarios;
mod shape;
mod subjects;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::harness::Harness;
use crate::scenarios::Scenario;
use crate::subjects::Kind;

/// Measures zk-recipes against its peers, and prints medians and ratios. It needs Linux.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Flags {
    /// A tenth of the nodes and fewer rounds: a smoke test, whose results are not representative
    #[arg(long)]
    quick: bool,
    /// Run only these scenarios
    #[arg(long, value_delimiter = ',')]
    only: Vec<Scenario>,
    /// Skip Curator and the zookeeper-cache crate, which take most of the time
    #[arg(long)]
    no_peers: bool,
    /// Run as this subject, and read commands from standard input
    #[arg(long = "contend", hide = true)]
    subject: Option<Kind>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    if let Some(kind) = flags.subject {
        return tokio::spawn(subjects::serve(kind)).await?;
    }
    let mut harness = Harness::start(flags.quick, !flags.no_peers).await?;
    for scenario in Scenario::value_variants() {
        if flags.only.is_empty() || flags.only.contains(scenario) {
            scenario.run(&mut harness).await?;
            scenario.run_in_earlier_build(flags.quick).await?;
        }
    }
    Ok(())
}
