//! Waiting for the recipes to converge after the faults have ended.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::Instant;

/// How long the recipes may take to converge after the last fault.
pub(crate) const RECOVERY_TIMEOUT: Duration = Duration::from_secs(45);

/// The prefix of the trace line that starts a wait.
pub(crate) const WAIT_PREFIX: &str = "waiting for recovery";
/// The suffix of the error of a wait that timed out.
pub(crate) const TIMEOUT_SUFFIX: &str = "after the last fault";

/// Retries `check` until it passes. After [`RECOVERY_TIMEOUT`] it returns the last failure.
pub(crate) async fn wait_for_recovery(mut check: impl AsyncFnMut() -> Result<()>) -> Result<()> {
    let started_at = Instant::now();
    let mut has_failed = false;
    while let Err(failure) = check().await {
        if !std::mem::replace(&mut has_failed, true) {
            tracing::info!("{WAIT_PREFIX}: {failure:#}");
        }
        if started_at.elapsed() > RECOVERY_TIMEOUT {
            bail!("{failure:#}, {RECOVERY_TIMEOUT:?} {TIMEOUT_SUFFIX}");
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}
