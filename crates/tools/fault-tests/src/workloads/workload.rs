//! The interface between the runner and a workload.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

/// Dropping it drops its recipes.
#[async_trait(?Send)]
pub(crate) trait Workload {
    /// Starts the workload's tasks for one round.
    async fn start_round(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes an administrative change, such as a purge. The runner calls it after each fault.
    async fn run_admin_action(&mut self) -> Result<()> {
        Ok(())
    }

    /// Stops the background writes that the members only observe.
    fn stop_writing(&mut self) {}

    /// Stops the round's tasks after its faults have ended, checks the invariants, and returns a
    /// summary.
    async fn finish_round(&mut self, could_lose_sessions: bool) -> Result<String>;
}

/// Sleeps for a uniformly random duration from zero to twice `mean`.
pub(super) async fn sleep_with_jitter(mean: Duration) {
    tokio::time::sleep(mean.mul_f64(2.0 * fastrand::f64())).await;
}
