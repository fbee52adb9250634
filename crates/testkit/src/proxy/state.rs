//! The state that a proxy shares with its connections: the active faults, and the request counters.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::traffic::Traffic;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Faults {
    pub(crate) is_disconnected: bool,
    pub(crate) is_blackholed: bool,
    pub(crate) hold_requests: bool,
    pub(crate) hold_replies: bool,
    /// Whether the tasks of simulated clients are kept from running.
    #[cfg(feature = "simulator")]
    pub(crate) is_paused: bool,
    pub(crate) delay: Duration,
    /// Bytes per second, in each direction of each connection. Zero means no limit.
    pub(crate) bandwidth: u64,
    /// Each increment closes all open connections.
    pub(crate) disconnect_epoch: u64,
}

impl Faults {
    pub(crate) fn passes_requests(&self) -> bool {
        !(self.is_disconnected || self.is_blackholed || self.hold_requests)
    }

    pub(crate) fn passes_replies(&self) -> bool {
        !(self.is_disconnected || self.is_blackholed || self.hold_replies)
    }

    pub(crate) fn disconnect(&mut self) {
        self.is_disconnected = true;
        self.disconnect_epoch += 1;
    }
}

/// Counts the traffic, and selects the requests for per-request faults.
#[derive(Default)]
pub(crate) struct RequestTracker {
    pub(crate) traffic: Traffic,
    /// The latest connect responses, which contain the sessions' passwords.
    pub(crate) connect_responses: Vec<Vec<u8>>,
    pub(crate) lose_next_reply: bool,
    /// Whether that write has passed, so that its connection delivers nothing any more.
    pub(crate) is_losing_reply: bool,
    /// How many of the next requests are throttled.
    pub(crate) throttle_next: u64,
    /// One in this many requests is throttled, or none if it is zero.
    pub(crate) throttle_one_in: u64,
}

impl RequestTracker {
    pub(crate) fn is_throttling(&self) -> bool {
        self.throttle_next > 0 || self.throttle_one_in > 0
    }

    /// Returns whether to throttle the next request, and counts it if so.
    pub(crate) fn should_throttle(&mut self) -> bool {
        let number = self.traffic.requests + self.traffic.throttled + 1;
        let is_throttled = self.throttle_next > 0 || number.is_multiple_of(self.throttle_one_in);
        self.throttle_next = self.throttle_next.saturating_sub(1);
        self.traffic.throttled += u64::from(is_throttled);
        is_throttled
    }

    /// Counts a request that reaches a server, and returns whether its reply is to be lost.
    pub(crate) fn record_request(&mut self, is_write: bool) -> bool {
        self.traffic.requests += 1;
        self.traffic.writes += u64::from(is_write);
        let loses_reply = is_write && std::mem::take(&mut self.lose_next_reply);
        self.is_losing_reply |= loses_reply;
        loses_reply
    }

    pub(crate) fn record_session(&mut self, connect_response: &[u8]) {
        self.connect_responses.retain(|known| known.get(8..16) != connect_response.get(8..16));
        self.connect_responses.truncate(7);
        self.connect_responses.insert(0, connect_response.to_vec());
    }
}

#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) faults: watch::Sender<Faults>,
    pub(crate) tracker: Mutex<RequestTracker>,
}
