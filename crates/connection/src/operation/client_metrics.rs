//! A client's stats as metrics.

use zk_recipes_types::ConnectionState;

use crate::handle::Connection;
use crate::runtime::time;
use crate::telemetry::ClientStats;
use crate::telemetry::metrics::Reporter;

type Count = fn(&ClientStats) -> u64;

const COUNTERS: [(&str, Count); 4] = [
    ("zk_recipes_reconnects_total", ClientStats::reconnects),
    ("zk_recipes_lost_sessions_total", ClientStats::lost_sessions),
    ("zk_recipes_retries_total", ClientStats::retries),
    ("zk_recipes_throttled_requests_total", ClientStats::throttled_requests),
];

/// `connection` must not keep the client open.
pub fn sample_client(reporter: &Reporter, connection: Connection) {
    let mut reported = [0; COUNTERS.len()];
    reporter.sample(move |gauges| {
        let stats = connection.stats();
        for ((name, count), reported) in COUNTERS.iter().zip(&mut reported) {
            gauges.reporter.count(
                name,
                &[],
                count(&stats) - std::mem::replace(reported, count(&stats)),
            );
        }
        let state = stats.state();
        let seconds = |time: Option<std::time::Duration>| time.unwrap_or_default().as_secs_f64();
        if state.is_final() {
            return false;
        }
        gauges.add("zk_recipes_connected", None, u8::from(state.is_connected()).into());
        gauges.add(
            "zk_recipes_read_only",
            None,
            u8::from(state == ConnectionState::ReadOnly).into(),
        );
        gauges.add("zk_recipes_requests_in_flight", None, stats.requests_in_flight() as f64);
        gauges.add("zk_recipes_requests_waiting", None, stats.requests_waiting() as f64);
        gauges.add("zk_recipes_watches", None, stats.watches() as f64);
        gauges.max(
            "zk_recipes_state_age_seconds",
            time::elapsed_since(stats.state_since()).as_secs_f64(),
        );
        gauges.max("zk_recipes_session_timeout_seconds", seconds(stats.session_timeout()));
        gauges.max("zk_recipes_round_trip_seconds", seconds(stats.round_trip()));
        true
    });
}
