//! Knowing by the local clock that the session is still alive.
//!
//! A connection that looks healthy does not confirm that: requests may be lost one way while
//! notifications still arrive, and a follower that is cut off from its leader still answers pings.
//! A `sync` is answered only if it has reached the leader. With T the session timeout, the server
//! keeps the session for T after that, and a lease lasts for T/2.
//!
//! T is the shortest timeout that the session was ever granted. A server uses the latest, but the
//! ensemble stores only the first, and goes back to it after a restart or an election.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use parking_lot::Mutex;
use zk_recipes_types::{Result, SessionId};

use crate::proto::{Reply, Request};
use crate::runtime::time;
use crate::transport::{Requests, SessionInfo};

/// A timestamp of both clocks: the monotonic one stops while a host sleeps, and the wall clock can be
/// set back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DualTimestamp(Instant, SystemTime);

impl DualTimestamp {
    pub(crate) fn current() -> Self {
        Self(time::now(), time::wall_time())
    }

    pub(crate) fn age(self) -> Duration {
        time::elapsed_since(self.0)
            .max(time::wall_time().duration_since(self.1).unwrap_or_default())
    }
}

/// An acknowledged heartbeat: the leader has heard from `session` since `sent`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HeartbeatAck {
    pub(crate) session: SessionId,
    pub(crate) sent: DualTimestamp,
    /// The timeout that the connection which carried the request was granted.
    pub(crate) timeout: Duration,
}

impl HeartbeatAck {
    pub(crate) fn new(session_info: &SessionInfo, sent: DualTimestamp) -> Self {
        Self { session: session_info.id, sent, timeout: session_info.timeout }
    }

    fn time_left(&self) -> Option<Duration> {
        (self.timeout / 2).checked_sub(self.sent.age()).filter(|left| !left.is_zero())
    }
}

/// The clock that all leases of a client share.
#[derive(Debug, Default)]
pub(crate) struct LeaseClock(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    ack: Option<HeartbeatAck>,
    /// Increases when a heartbeat ack expires before the next arrives. That ends all earlier leases permanently.
    period: u64,
    leases: usize,
    /// The shortest timeout that the heartbeat ack's session has been granted.
    shortest: Duration,
}

impl State {
    /// Records the timeout of `ack`, and returns `ack` with the shortest timeout of its session.
    fn apply_min_timeout(&mut self, ack: HeartbeatAck) -> HeartbeatAck {
        let is_known = self.ack.is_some_and(|old| old.session == ack.session);
        self.shortest = ack.timeout.min(if is_known { self.shortest } else { Duration::MAX });
        HeartbeatAck { timeout: self.shortest, ..ack }
    }
}

impl LeaseClock {
    /// Call it in the order of the replies.
    pub(crate) fn renew(&self, ack: HeartbeatAck) {
        let mut state = self.0.lock();
        let ack = state.apply_min_timeout(ack);
        let continues = |old: HeartbeatAck| old.session == ack.session && old.time_left().is_some();
        state.period += u64::from(!state.ack.is_some_and(continues));
        state.ack = Some(ack);
    }

    /// A server that resumes a session may grant a shorter timeout, which counts from then on.
    /// Returns whether leases now end sooner.
    pub(crate) fn shorten_timeout(&self, resumed: HeartbeatAck) -> bool {
        let mut state = self.0.lock();
        let Some(old) = state.ack.filter(|old| old.session == resumed.session) else {
            return false;
        };
        let resumed = state.apply_min_timeout(resumed);
        old.time_left() > resumed.time_left() && state.ack.replace(resumed).is_some()
    }

    /// The timeout that the leases of a session count on, if that is the one last confirmed.
    pub(crate) fn get_min_timeout(&self, session: SessionId) -> Option<Duration> {
        let state = self.0.lock();
        state.ack.filter(|last| last.session == session).map(|_| state.shortest)
    }

    /// Whether there are leases, and their heartbeat ack is at least this old.
    pub(crate) fn needs_renewal(&self, age: Duration) -> bool {
        let state = self.0.lock();
        state.leases > 0 && state.ack.is_some_and(|ack| ack.sent.age() >= age)
    }

    /// Returns a lease, if the heartbeat ack is fresh enough for the next renewal to come in time.
    pub(crate) fn lease(self: &Arc<Self>, session: SessionId) -> Option<LeaseTime> {
        let mut state = self.0.lock();
        state.ack.filter(|p| p.session == session && p.sent.age() < p.timeout / 4)?;
        state.leases += 1;
        Some(LeaseTime { clock: self.clone(), period: state.period })
    }
}

/// The requests of one connection. Each `sync` that is answered renews the leases.
pub(crate) struct LeaseRenewingRequests {
    pub(crate) requests: Arc<dyn Requests>,
    pub(crate) session_info: SessionInfo,
    pub(crate) lease_clock: Arc<LeaseClock>,
}

impl Requests for LeaseRenewingRequests {
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Reply>> {
        let Request::Sync = request else { return self.requests.send(request) };
        let ack = HeartbeatAck::new(&self.session_info, DualTimestamp::current());
        self.requests.send(request).inspect_ok(move |_| self.lease_clock.renew(ack)).boxed()
    }
}

/// The time that a lease has left. The connection renews it while this exists.
#[derive(Debug)]
pub(crate) struct LeaseTime {
    clock: Arc<LeaseClock>,
    period: u64,
}

impl LeaseTime {
    /// `None` once it has run out, and from then on.
    pub(crate) fn left(&self) -> Option<Duration> {
        let state = self.clock.0.lock();
        state.ack.filter(|_| state.period == self.period)?.time_left()
    }
}

impl Drop for LeaseTime {
    fn drop(&mut self) {
        self.clock.0.lock().leases -= 1;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::ready;
    use zk_recipes_types::{Error, ErrorKind};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// The age is simulated on the wall clock, so that no test sleeps.
    fn create_ack(session: i64, age_hours: u32, timeout_hours: u32) -> HeartbeatAck {
        let sent = DualTimestamp(time::now(), time::wall_time() - age_hours * HOUR);
        HeartbeatAck { session: session.into(), sent, timeout: timeout_hours * HOUR }
    }

    fn start_clock(ack: HeartbeatAck) -> Arc<LeaseClock> {
        let clock = Arc::new(LeaseClock::default());
        clock.renew(ack);
        clock
    }

    fn get_hours_left(lease: &LeaseTime) -> Option<u32> {
        lease.left().map(|left| left.div_duration_f64(HOUR).round() as u32)
    }

    #[test]
    fn age_is_that_of_the_clock_that_has_run_further() {
        let DualTimestamp(monotonic, wall) = DualTimestamp::current();
        assert!(DualTimestamp(monotonic, wall - HOUR).age() >= HOUR, "the host has slept");
        assert!(DualTimestamp(monotonic, wall + HOUR).age() < HOUR, "the clock was set back");
    }

    #[test]
    fn lease_needs_an_ack_of_its_session_younger_than_a_quarter_of_the_timeout() {
        for (session, age_hours, expected_hours_left) in
            [(1, 0, Some(10)), (1, 4, Some(6)), (1, 6, None), (2, 0, None)]
        {
            let lease = start_clock(create_ack(1, age_hours, 20)).lease(session.into());
            assert_eq!(lease.map(|lease| get_hours_left(&lease)), expected_hours_left.map(Some));
        }
    }

    #[test]
    fn renewal_extends_a_lease_only_without_a_gap_and_in_the_same_session() {
        for (ack_in_between, expected_hours_left) in [
            (create_ack(1, 9, 20), Some(10)),
            (create_ack(1, 11, 20), None),
            (create_ack(2, 0, 20), None),
        ] {
            let clock = start_clock(create_ack(1, 0, 20));
            let lease = clock.lease(1.into()).unwrap();
            clock.renew(ack_in_between);
            clock.renew(create_ack(1, 0, 20));
            assert_eq!(get_hours_left(&lease), expected_hours_left, "{ack_in_between:?}");
        }
    }

    #[test]
    fn lease_relies_on_the_shortest_timeout_of_its_session() {
        let clock = start_clock(create_ack(1, 0, 8));
        let lease = clock.lease(1.into()).unwrap();
        assert!(!clock.shorten_timeout(create_ack(2, 0, 2)));
        assert!(!clock.shorten_timeout(create_ack(1, 0, 100)));
        assert_eq!(get_hours_left(&lease), Some(4));

        assert!(clock.shorten_timeout(create_ack(1, 0, 2)));
        assert_eq!(get_hours_left(&lease), Some(1));
        clock.renew(create_ack(1, 0, 100));
        assert_eq!(get_hours_left(&lease), Some(1));
        assert_eq!([1, 2].map(|id| clock.get_min_timeout(id.into())), [Some(2 * HOUR), None]);

        clock.renew(create_ack(2, 0, 100));
        assert_eq!(clock.get_min_timeout(2.into()), Some(100 * HOUR));
    }

    #[test]
    fn resume_does_not_shorten_leases_that_have_already_expired() {
        let clock = start_clock(create_ack(1, 11, 20));
        assert!(!clock.shorten_timeout(create_ack(1, 2, 2)));
    }

    #[test]
    fn renewal_is_needed_only_while_a_lease_exists() {
        let clock = start_clock(create_ack(1, 2, 20));
        assert!(!clock.needs_renewal(HOUR));
        let [first, second] = [(); 2].map(|()| clock.lease(1.into()).unwrap());
        assert!(clock.needs_renewal(HOUR) && !clock.needs_renewal(3 * HOUR));
        drop(first);
        assert!(clock.needs_renewal(HOUR));
        drop(second);
        assert!(!clock.needs_renewal(HOUR));
    }

    struct FixedReply(Option<ErrorKind>);

    impl Requests for FixedReply {
        fn send<'a>(&'a self, _: &'a Request) -> BoxFuture<'a, Result<Reply>> {
            ready(self.0.map_or(Ok(Reply::Done), |kind| Err(Error::new(kind, "send", "")))).boxed()
        }
    }

    #[test]
    fn only_a_successful_sync_renews_leases() {
        for (request, error_kind, is_renewed) in [
            (Request::Sync, None, true),
            (Request::Sync, Some(ErrorKind::Throttled), false),
            (Request::ListEphemerals, None, false),
        ] {
            let session = SessionId::from(1);
            let requests = LeaseRenewingRequests {
                requests: Arc::new(FixedReply(error_kind)),
                session_info: SessionInfo {
                    id: session,
                    timeout: HOUR,
                    is_read_only: false,
                    ticket: Arc::new(()),
                },
                lease_clock: Arc::default(),
            };
            drop(time::block_on(requests.send(&request)));
            assert_eq!(requests.lease_clock.lease(session).is_some(), is_renewed);
        }
    }
}
