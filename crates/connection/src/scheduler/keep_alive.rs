//! When to send the heartbeats that keep the session and its leases alive. They bypass the queue.

use std::time::{Duration, Instant};

use zk_recipes_types::ZPath;

use crate::proto::Request;

const TICKS_PER_SESSION_TIMEOUT: u32 = 20;
/// After this many busy ticks without a request, a keep-alive is sent.
const KEEP_ALIVE_TICKS: u32 = 4;
/// The ticks between two lease renewals.
const RENEWAL_TICKS: u32 = 2;

/// The unanswered requests of a connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct InFlightCounts {
    pub(crate) heartbeats: usize,
    pub(crate) others: usize,
}

/// The transport pings an idle connection, and then waits for the reply. If that reply is queued behind
/// much other data, the server receives nothing, and expires a session that is busy receiving. So on a
/// busy connection this sends small requests without waiting for their replies.
pub(crate) struct KeepAlive {
    tick_interval: Duration,
    pub(crate) next_tick: Instant,
    /// Whether a notification has arrived since the last request was sent.
    is_receiving: bool,
    busy_ticks: u32,
    ticks_since_renewal: u32,
}

impl KeepAlive {
    /// `session_timeout` is the one that leases rely on, which can be shorter than the connection's.
    pub(crate) fn new(now: Instant, session_timeout: Duration) -> Self {
        let tick_interval = session_timeout / TICKS_PER_SESSION_TIMEOUT;
        Self {
            tick_interval,
            next_tick: now + tick_interval,
            is_receiving: false,
            busy_ticks: 0,
            ticks_since_renewal: 0,
        }
    }

    /// Any request keeps the session alive.
    pub(crate) fn handle_request_sent(&mut self) {
        self.is_receiving = false;
        self.busy_ticks = 0;
    }

    pub(crate) fn handle_notification(&mut self) {
        self.is_receiving = true;
    }

    /// Returns the heartbeat that is due at `now`. `needs_renewal` returns whether there are leases whose
    /// last acknowledged heartbeat has at least the given age.
    pub(crate) fn poll_heartbeat(
        &mut self,
        now: Instant,
        in_flight: InFlightCounts,
        needs_renewal: impl Fn(Duration) -> bool,
    ) -> Option<Request> {
        if now < self.next_tick {
            return None;
        }
        self.next_tick = (self.next_tick + self.tick_interval).max(now + self.tick_interval / 2);
        self.busy_ticks += u32::from(self.is_receiving || in_flight != InFlightCounts::default());
        self.ticks_since_renewal = self.ticks_since_renewal.saturating_add(1);
        // A renewal that was throttled is repeated at the next tick.
        let may_renew = in_flight.heartbeats == 0 || self.ticks_since_renewal >= RENEWAL_TICKS;
        if may_renew && needs_renewal(self.tick_interval * 3 / 2) {
            self.ticks_since_renewal = 0;
            return Some(Request::Sync);
        }
        (self.busy_ticks >= KEEP_ALIVE_TICKS).then(|| Request::Exists(ZPath::root()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::time;

    const TICK: Duration = Duration::from_secs(1);

    /// Returns one character for each of ten ticks: `s` for a `sync`, `e` for an `exists`, or `-`.
    fn run_ticks(in_flight: InFlightCounts, is_receiving: bool, needs_renewal: bool) -> String {
        let start = time::now();
        let mut keep_alive = KeepAlive::new(start, 20 * TICK);
        let run_tick = |tick: u32| {
            if is_receiving {
                keep_alive.handle_notification();
            }
            let heartbeat =
                keep_alive.poll_heartbeat(start + tick * TICK, in_flight, |_| needs_renewal);
            let Some(heartbeat) = heartbeat else { return '-' };
            keep_alive.handle_request_sent();
            if matches!(heartbeat, Request::Sync) { 's' } else { 'e' }
        };
        (1..=10).map(run_tick).collect()
    }

    #[test]
    fn heartbeats_depend_on_traffic_and_leases() {
        for (heartbeats, others, is_receiving, needs_renewal, expected) in [
            (0, 0, false, false, "----------"),
            (0, 0, true, false, "---e---e--"),
            (0, 1, false, false, "---e---e--"),
            (1, 0, false, false, "---e---e--"),
            (0, 0, false, true, "ssssssssss"),
            (1, 0, false, true, "-s-s-s-s-s"),
        ] {
            let in_flight = InFlightCounts { heartbeats, others };
            assert_eq!(
                run_ticks(in_flight, is_receiving, needs_renewal),
                expected,
                "{in_flight:?}"
            );
        }
    }

    #[test]
    fn missed_ticks_are_not_made_up_in_a_burst() {
        let start = time::now();
        let mut keep_alive = KeepAlive::new(start, 20 * TICK);
        let mut poll_at =
            |now| keep_alive.poll_heartbeat(now, InFlightCounts::default(), |_| true).is_some();
        assert!(!poll_at(start + TICK / 2));
        assert!(poll_at(start + 10 * TICK));
        assert!(!poll_at(start + 10 * TICK + TICK / 4));
        assert!(poll_at(start + 10 * TICK + TICK / 2));
    }
}
