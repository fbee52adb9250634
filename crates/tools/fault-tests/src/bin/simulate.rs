//! Many small randomized runs on simulated servers, one for each seed.

use std::cell::Cell;
use std::process::{ExitCode, exit};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use clap::Parser;
use zk_recipes_fault_tests::{Totals, VIOLATION, capture_trace, simulate, summarize_trace};

/// The real-time limit for one seed. A seed that exceeds it loops without advancing simulated time.
const SEED_TIMEOUT: Duration = Duration::from_secs(300);

/// Runs the recipes under random faults on simulated servers. Exits with 1 on a violation.
#[derive(Parser)]
#[command(bin_name = "cargo xtask simulate")]
struct Flags {
    /// The first seed
    #[arg(long, value_name = "FIRST", default_value_t = 0)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, value_name = "COUNT", default_value_t = 1000)]
    seeds: u64,
    /// Continue after a violation, and print one line for each
    #[arg(long)]
    keep_going: bool,
    /// Print the whole trace of the first seed, and run no other
    #[arg(long)]
    trace: bool,
}

thread_local!(static HAS_PANICKED: Cell<bool> = const { Cell::new(false) });

fn main() -> ExitCode {
    let flags = Flags::parse();
    if flags.trace {
        print!("{}", capture_trace(flags.seed));
        return ExitCode::SUCCESS;
    }
    // The library catches the panics of its tasks, so a hook records them to fail the seed.
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        HAS_PANICKED.set(true);
        print_panic(panic);
    }));
    let started_at = Instant::now();
    let started_seed_count = AtomicU64::new(0);
    let next_seed = || {
        Some(started_seed_count.fetch_add(1, Relaxed))
            .filter(|n| *n < flags.seeds)
            .map(|n| flags.seed.wrapping_add(n))
    };
    let (sender, outcomes) = mpsc::sync_channel(64);
    let mut totals = Totals::default();
    let mut violation_count = 0;
    thread::scope(|scope| {
        for sender in vec![sender; thread::available_parallelism().map_or(1, usize::from)] {
            scope.spawn(move || {
                std::iter::from_fn(next_seed)
                    .try_for_each(|seed| sender.send((seed, simulate_with_timeout(seed))))
            });
        }
        for (seed, outcome) in outcomes {
            match outcome {
                Ok(Totals { fault_count, request_count, elapsed }) => {
                    totals.fault_count += fault_count;
                    totals.request_count += request_count;
                    totals.elapsed += elapsed;
                }
                Err(violation) => {
                    violation_count += 1;
                    if !flags.keep_going {
                        let trace =
                            thread::spawn(move || capture_trace(seed)).join().unwrap_or_default();
                        println!("{}", summarize_trace(&trace));
                    }
                    println!("{VIOLATION} with seed {seed}: {violation:#}");
                    if !flags.keep_going {
                        println!(
                            "Print the full trace with `cargo xtask simulate --seed {seed} --trace`."
                        );
                        exit(1);
                    }
                }
            }
        }
    });
    let seconds = started_at.elapsed().as_secs_f64();
    let Totals { fault_count, request_count, elapsed } = totals;
    println!(
        "{} seeds, {violation_count} with a violation, in {seconds:.0} s: {:.1} seeds and {:.0} faults a second; \
         {fault_count} faults, {request_count} requests, {:.1} simulated hours",
        flags.seeds,
        flags.seeds as f64 / seconds,
        fault_count as f64 / seconds,
        elapsed.as_secs_f64() / 3600.0,
    );
    if violation_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Runs `seed` on its own thread, so that a seed that hangs can be reported.
fn simulate_with_timeout(seed: u64) -> Result<Totals> {
    let (sender, outcome) = mpsc::sync_channel(1);
    thread::spawn(move || {
        let outcome = simulate(seed);
        drop(sender.send(if HAS_PANICKED.get() {
            Err(anyhow!("a task has panicked"))
        } else {
            outcome
        }));
    });
    match outcome.recv_timeout(SEED_TIMEOUT) {
        Ok(outcome) => outcome,
        Err(RecvTimeoutError::Disconnected) => Err(anyhow!("the run has panicked")),
        Err(RecvTimeoutError::Timeout) => {
            println!(
                "{VIOLATION} with seed {seed}: the run did not finish within {SEED_TIMEOUT:?}"
            );
            exit(1)
        }
    }
}
