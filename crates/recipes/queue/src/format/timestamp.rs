//! Due times and delays are stored as milliseconds since the Unix epoch.

use std::time::{Duration, SystemTime};

use zk_recipes_toolkit::__private::time;

/// Rounds up, so that no delay ends early.
pub(super) fn to_stored_millis(unix_time: Duration) -> u64 {
    u64::try_from(unix_time.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

/// Returns the wall-clock time since the Unix epoch.
pub(crate) fn unix_time_now() -> Duration {
    time::wall_time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}
