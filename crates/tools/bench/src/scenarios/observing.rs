//! What stats and disabled spans add to a request.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::instrument::WithSubscriber;
use tracing::{Dispatch, Level};

use super::requests::measure_rate;
use crate::harness::Harness;
use crate::report::report_at_most;

const BATCH_SIZE: usize = 2000;
const CALL_COUNT: u32 = 1_000_000;

pub(super) async fn run(harness: &mut Harness) -> Result<()> {
    let leaves = harness.create_standard_tree().await?.leaves();
    let client = &harness.writer;
    let logger = Dispatch::new(tracing_subscriber::fmt().with_max_level(Level::INFO).finish());
    let gets = async |is_observed: bool| {
        let gets = measure_rate(&leaves[..BATCH_SIZE], |path| client.get(path).into_future());
        let read_stats = async {
            loop {
                if is_observed {
                    black_box(client.stats());
                }
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        let logger = if is_observed { logger.clone() } else { Dispatch::none() };
        tokio::select! { rate = gets.with_subscriber(logger) => rate, never = read_stats => never }
    };
    // The server's rate drifts, so each pair of batches yields one ratio.
    let mut costs = Vec::new();
    let mut max_rate = 0.0_f64;
    for round in 0..harness.scaled(401) {
        let is_first = round % 2 == 0;
        let first = gets(is_first).await?;
        let second = gets(!is_first).await?;
        costs.push(100.0 * (if is_first { second / first } else { first / second } - 1.0));
        max_rate = max_rate.max(first).max(second);
    }
    costs.sort_by(f64::total_cmp);
    report_at_most(
        "% that reading stats each millisecond, with a subscriber at INFO, costs gets",
        costs[costs.len() / 2],
        3.0,
    );

    // The counters cannot be turned off. A request costs them less than one call of `stats`.
    let _logging = tracing::dispatcher::set_default(&logger);
    let started_at = Instant::now();
    for _ in 0..CALL_COUNT {
        black_box((tracing::debug_span!("request", operation = "get"), client.stats()));
    }
    let seconds_per_call = (started_at.elapsed() / CALL_COUNT).as_secs_f64();
    report_at_most(
        "% of the fastest get's time that a disabled span and a reading of stats take",
        100.0 * seconds_per_call * max_rate,
        3.0,
    );
    Ok(())
}
