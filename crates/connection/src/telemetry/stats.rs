//! Statistics of the connection, which the thread writes and anyone reads without a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use zk_recipes_types::{ConnectionState, Error, SessionId};

use super::snapshot::ConnectionSnapshot;
use crate::runtime::InstantCell;

#[derive(Default)]
pub(crate) struct Counters {
    snapshot: ArcSwap<ConnectionSnapshot>,
    /// Until when a connected state can be believed without further word from the thread.
    trusted_until: InstantCell,
    last_error: ArcSwapOption<Error>,
    /// In nanoseconds, or 0 before the first reply.
    round_trip: AtomicU64,
    /// A copy of the snapshot's epoch, which each read of a cache loads.
    pub(crate) epoch: AtomicU64,
    pub(crate) in_flight: AtomicUsize,
    pub(crate) waiting_requests: AtomicUsize,
    pub(crate) waiting_reads: AtomicUsize,
    pub(crate) watches: AtomicUsize,
    pub(crate) retries: AtomicU64,
    pub(crate) throttled: AtomicU64,
}

impl Counters {
    /// Only the connection's thread calls it.
    pub(crate) fn publish_snapshot(&self, snapshot: Arc<ConnectionSnapshot>) {
        self.epoch.store(snapshot.epoch, Relaxed);
        if !snapshot.state.is_connected() {
            self.trusted_until.clear();
            for count in [&self.in_flight, &self.waiting_reads, &self.watches] {
                count.store(0, Relaxed);
            }
        }
        self.snapshot.store(snapshot);
    }

    /// Records that the thread is running, and serves a connection with this session timeout.
    pub(crate) fn confirm_running(&self, timeout: Duration) {
        self.trusted_until.set_after((timeout / 2).max(Duration::from_secs(1)));
    }

    /// A thread that is starved cannot report a disconnect. This returns since when that is so.
    #[inline]
    pub(crate) fn silent_since(&self) -> Option<Instant> {
        self.trusted_until.older_than(Duration::ZERO)
    }

    pub(crate) fn set_last_error(&self, error: Error) {
        self.last_error.store(Some(Arc::new(error)));
    }

    pub(crate) fn set_round_trip(&self, time: Duration) {
        self.round_trip.store((time.as_nanos() as u64).max(1), Relaxed);
    }

    pub(crate) fn read(&self) -> ClientStats {
        let mut snapshot = ConnectionSnapshot::clone(&self.snapshot.load());
        if let Some(since) = self.silent_since().filter(|_| snapshot.state.is_connected()) {
            snapshot = ConnectionSnapshot {
                state: ConnectionState::Suspended,
                since,
                server: None,
                ..snapshot
            };
        }
        ClientStats {
            snapshot,
            last_error: self.last_error.load_full(),
            round_trip: Some(Duration::from_nanos(self.round_trip.load(Relaxed)))
                .filter(|time| !time.is_zero()),
            in_flight: self.in_flight.load(Relaxed),
            waiting: self.waiting_requests.load(Relaxed) + self.waiting_reads.load(Relaxed),
            watches: self.watches.load(Relaxed),
            retries: self.retries.load(Relaxed),
            throttled: self.throttled.load(Relaxed),
        }
    }
}

/// The statistics of a client, from `Client::stats`. Counts run from when the client was built.
#[derive(Clone, Debug)]
pub struct ClientStats {
    snapshot: ConnectionSnapshot,
    last_error: Option<Arc<Error>>,
    round_trip: Option<Duration>,
    in_flight: usize,
    waiting: usize,
    watches: usize,
    retries: u64,
    throttled: u64,
}

impl ClientStats {
    /// The state of the connection.
    pub fn state(&self) -> ConnectionState {
        self.snapshot.state
    }

    /// When that state began.
    pub fn state_since(&self) -> Instant {
        self.snapshot.since
    }

    /// The server, as `host:port`, while there is a connection.
    pub fn server(&self) -> Option<&str> {
        self.snapshot.server.as_deref()
    }

    /// The session, connected or suspended.
    pub fn session(&self) -> Option<SessionId> {
        self.snapshot.session.map(|(id, _)| id)
    }

    /// The timeout that the server last granted that session.
    pub fn session_timeout(&self) -> Option<Duration> {
        self.snapshot.session.map(|(_, timeout)| timeout)
    }

    /// The time from sending the latest answered request to its reply. An idle client sends no
    /// requests, so await `sync()` first for a fresh figure.
    pub fn round_trip(&self) -> Option<Duration> {
        self.round_trip
    }

    /// The requests that have been sent and not answered. A cache's batch of reads counts as one.
    pub fn requests_in_flight(&self) -> usize {
        self.in_flight
    }

    /// The requests that wait for a connection, or for flow control.
    pub fn requests_waiting(&self) -> usize {
        self.waiting
    }

    /// The watches that the client has on its server.
    pub fn watches(&self) -> usize {
        self.watches
    }

    /// How often the connection has come back, with the same session or a new one.
    pub fn reconnects(&self) -> u64 {
        self.snapshot.reconnect_count
    }

    /// How many sessions have expired or been given up.
    pub fn lost_sessions(&self) -> u64 {
        self.snapshot.lost_session_count
    }

    /// How often a request has been tried again, after a connection loss or throttling.
    pub fn retries(&self) -> u64 {
        self.retries
    }

    /// How many requests a server has throttled.
    pub fn throttled_requests(&self) -> u64 {
        self.throttled
    }

    /// Why a connection last broke or could not be made. It stays after a reconnect.
    pub fn last_error(&self) -> Option<&Error> {
        self.last_error.as_deref()
    }
}
