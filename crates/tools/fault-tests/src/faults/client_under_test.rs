//! A client under test, and the check that it loses a session only after a fault that permits it.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::Instant;
use zk_recipes_testkit::ZooKeeper;

use crate::context::{Member, SESSION_TIMEOUT, create_client_builder};
use crate::plan::Plan;

/// Outages with a shorter gap count as one, because the client may not have reconnected in between.
const RECONNECT_TIME: Duration = Duration::from_millis(600);

#[derive(Clone, Copy)]
struct Outage {
    started_at: Instant,
    /// `None` while the outage lasts.
    ended_at: Option<Instant>,
}

pub(super) struct ClientUnderTest {
    pub(super) member: Member,
    /// The latest outage.
    outage: Option<Outage>,
    /// Whether the client has had an expiry or a long outage since the last check.
    may_lose_session: bool,
    /// The number of lost sessions at the last check.
    lost_sessions: u64,
}

impl ClientUnderTest {
    pub(super) async fn connect(zookeeper: &dyn ZooKeeper, plan: &Plan) -> Result<Self> {
        let proxy = zookeeper.start_proxy()?;
        proxy.delay(plan.delay);
        let member = Member {
            client: create_client_builder(&proxy, plan).connect().await?,
            proxy: proxy.into(),
        };
        Ok(Self { member, outage: None, may_lose_session: false, lost_sessions: 0 })
    }

    pub(super) fn begin_outage(&mut self) {
        let is_recent = |outage: &Outage| {
            outage.ended_at.is_none_or(|ended_at| ended_at.elapsed() < RECONNECT_TIME)
        };
        let started_at =
            self.outage.filter(is_recent).map_or_else(Instant::now, |outage| outage.started_at);
        self.outage = Some(Outage { started_at, ended_at: None });
    }

    /// Returns how much longer the current outage must last for its effect to be unambiguous.
    ///
    /// The server's gap in heartbeats is longer than the outage. So an outage that exceeds half the
    /// session timeout is extended to the whole timeout, and the session may then expire.
    pub(super) fn time_to_extend_outage(&mut self) -> Duration {
        let Some(Outage { started_at, ended_at: None }) = self.outage else {
            return Duration::ZERO;
        };
        if started_at.elapsed() < SESSION_TIMEOUT / 2 {
            return Duration::ZERO;
        }
        self.may_lose_session = true;
        SESSION_TIMEOUT.saturating_sub(started_at.elapsed())
    }

    /// Clears the proxy's faults, and restores the plan's baseline `delay`.
    pub(super) fn heal(&mut self, delay: Duration) {
        self.member.proxy.heal();
        self.member.proxy.delay(delay);
        if let Some(outage) = &mut self.outage {
            outage.ended_at.get_or_insert_with(Instant::now);
        }
    }

    pub(super) fn allow_session_loss(&mut self) {
        self.may_lose_session = true;
    }

    /// Fails if the client has lost a session without a cause. Returns whether the session had to
    /// survive the round. The client must be connected again.
    pub(super) fn check_session(&mut self) -> Result<bool> {
        let lost_sessions = self.member.client.stats().lost_sessions();
        let has_lost = std::mem::replace(&mut self.lost_sessions, lost_sessions) != lost_sessions;
        let may_lose = std::mem::take(&mut self.may_lose_session);
        ensure!(may_lose || !has_lost, "a session was lost with no expiry and no long outage");
        Ok(!may_lose)
    }
}
