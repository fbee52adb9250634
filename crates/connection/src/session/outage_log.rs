//! Warnings about the connection: one at once, and then a summary at most every 30 seconds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::{debug, info, warn};
use zk_recipes_types::{Error, SessionId};

use crate::runtime::time;
use crate::session::connect::{Established, Hosts};
use crate::telemetry::Log;
use crate::transport::{Host, SessionInfo};

const SUMMARY_INTERVAL: Duration = Duration::from_secs(30);
/// A shorter outage is reported as a disconnect alone.
const BRIEF_OUTAGE: Duration = Duration::from_secs(1);
/// How long the first warning waits for the hosts that have not answered yet.
const WAIT_FOR_CAUSES: Duration = Duration::from_secs(2);

/// Counts one kind of trouble.
#[derive(Default)]
struct Counter {
    last_warning: Option<Instant>,
    count_since_warning: u64,
}

impl Counter {
    /// If a warning is due, gives how often this has happened since the last.
    fn count(&mut self, now: Instant) -> Option<u64> {
        self.count_since_warning += 1;
        if self.last_warning.is_some_and(|last| now - last < SUMMARY_INTERVAL) {
            return None;
        }
        self.last_warning = Some(now);
        Some(std::mem::take(&mut self.count_since_warning))
    }
}

pub(super) struct OutageLog {
    log: Log,
    hosts: Arc<Hosts>,
    disconnects: Counter,
    failed_rounds: Counter,
    lost_sessions: Counter,
    has_connected: bool,
    /// Whether this outage has been warned of, so that its end is worth a line too.
    has_warned: bool,
}

impl OutageLog {
    pub(super) fn new(log: Log, hosts: Arc<Hosts>) -> Self {
        let (disconnects, failed_rounds, lost_sessions) = Default::default();
        let has_connected = false;
        let has_warned = false;
        Self { log, hosts, disconnects, failed_rounds, lost_sessions, has_connected, has_warned }
    }

    pub(super) fn connected(&mut self, Established { server, host, .. }: &Established) {
        let SessionInfo { id: session, timeout, is_read_only: read_only, .. } = server.session;
        let host = host.clone();
        let watches = server.watch_mode();
        let should_log_at_info = self.has_warned || !self.has_connected;
        self.has_connected = true;
        self.has_warned = false;
        self.log.emit(move || match should_log_at_info {
            true => info!(%session, %host, ?timeout, ?watches, read_only, "connected"),
            false => debug!(%session, %host, ?timeout, ?watches, read_only, "connected"),
        });
    }

    /// `error` is that of the request that has ended the connection, if one has.
    pub(super) fn disconnected(&mut self, session: SessionId, host: Host, error: Option<Error>) {
        let times = self.disconnects.count(time::now());
        self.has_warned |= times.is_some();
        let cause = error.map_or("the connection broke".to_owned(), |error| error.to_string());
        self.log.emit(move || match times {
            Some(1) => warn!(%session, %host, cause, "the connection is suspended"),
            Some(times) => warn!(%session, %host, cause, times, "the connection keeps breaking"),
            None => debug!(%session, %host, cause, "the connection is suspended"),
        });
    }

    pub(super) fn session_lost(&mut self, session: SessionId) {
        let times = self.lost_sessions.count(time::now());
        self.has_warned |= times.is_some();
        self.log.emit(move || match times {
            Some(times) => warn!(%session, times, "the session is lost"),
            None => debug!(%session, "the session is lost"),
        });
    }

    /// No host has given a connection in a round of attempts.
    pub(super) fn round_failed(&mut self, outage: Duration) {
        let knows_causes = self.hosts.have_all_failed(|_| true) || outage > WAIT_FOR_CAUSES;
        let is_brief = self.has_connected && outage < BRIEF_OUTAGE;
        let counter = (knows_causes && !is_brief).then_some(&mut self.failed_rounds);
        let rounds = counter.and_then(|counter| counter.count(time::now()));
        self.has_warned |= rounds.is_some();
        let hosts = self.hosts.describe();
        self.log.emit(move || match rounds {
            Some(1) => warn!(hosts, "cannot connect, and will keep trying"),
            Some(rounds) => warn!(hosts, rounds, ?outage, "still cannot connect"),
            None => debug!(hosts, "cannot connect"),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trouble_is_reported_at_once_and_then_counted_for_thirty_seconds() {
        let mut counter = Counter::default();
        let start = time::now();
        let counts = [0, 1, 29, 30, 59, 200].map(|s| counter.count(start + Duration::from_secs(s)));
        assert_eq!(counts, [Some(1), None, None, Some(3), None, Some(2)]);
    }
}
