//! Knowing by the local clock that a session is still alive.

use std::time::Duration;

use zk_recipes_types::__private::debug_fields;
use zk_recipes_types::{Result, SessionId};

use super::client_context::ClientContext;
use super::context::OperationContext;
use crate::handle::Connection;
use crate::proto::Request;
use crate::runtime::time;
use crate::scheduler::Priority;
use crate::session::{LeaseTime, Status};

/// Two readings of the clocks may differ by this much.
const CLOCK_SLACK: Duration = Duration::from_millis(1);

/// Proof, by the local clock, that a session and its ephemeral nodes cannot have expired yet. Locks
/// and leadership are built on it.
///
/// Let T be the shortest timeout that the session was ever granted. While any lease
/// exists, the client sends ZooKeeper's `sync` every T/10. A lease is lost T/2 after the last answered `sync`
/// was sent, and the server expires the session no sooner than T after it. A lost lease is never
/// held again.
#[must_use]
pub struct Lease {
    connection: Connection,
    session: SessionId,
    timeout: Duration,
    time: LeaseTime,
    /// The connection's epoch when the lease was taken.
    epoch: u64,
    tolerates_suspension: bool,
}

impl ClientContext {
    /// Takes a lease on `session`, which is this context's.
    pub async fn lease(&self, session: SessionId) -> Result<Lease> {
        loop {
            let timeout_and_epoch = {
                let status = self.connection.status();
                let is_live = status.state.is_connected() && status.has(session);
                status.session.filter(|_| is_live).map(|(_, timeout)| (timeout, status.epoch))
            };
            if let Some((timeout, epoch)) = timeout_and_epoch
                && let Some(time) = self.connection.shared.lease_clock.lease(session)
            {
                let connection = self.connection.clone();
                return Ok(Lease {
                    connection,
                    session,
                    timeout,
                    time,
                    epoch,
                    tolerates_suspension: false,
                });
            }
            let mut operation = OperationContext::new(self, "sync");
            operation.priority = Priority::Internal;
            operation.send(Request::Sync).await?;
        }
    }
}

impl Lease {
    /// Whether the lease survives a disconnect, provided that the client reconnects before the
    /// lease runs out. The default is `false`.
    pub fn tolerate_suspension(mut self, tolerate: bool) -> Self {
        // A lease that is lost stays so.
        if self.is_held() {
            self.tolerates_suspension = tolerate;
        }
        self
    }

    /// Whether the lease still holds. It reads the clock, so the answer is right even after the
    /// process has been paused.
    pub fn is_held(&self) -> bool {
        self.time_left(&self.connection.status()).is_some()
    }

    /// Waits until the lease no longer holds. It is cancel-safe.
    pub async fn lost(&self) {
        let connection = &self.connection;
        loop {
            let Some(left) = self.time_left(&connection.status()) else { return };
            // No timer runs while the host sleeps, so the clock is read again now and then.
            let next_check = time::now() + left.min(self.timeout / 10);
            let ends_sooner = connection.wait_for(|status| {
                let end = self.time_left(status).map(|left| time::now() + left + CLOCK_SLACK);
                end.is_none_or(|end| end < next_check).then_some(())
            });
            time::timeout_at(Some(next_check), ends_sooner).await;
        }
    }

    fn time_left(&self, status: &Status) -> Option<Duration> {
        let is_intact =
            status.has(self.session) && (self.tolerates_suspension || self.epoch == status.epoch);
        self.time.left().filter(|_| is_intact)
    }
}

debug_fields!(Lease, |this| session: this.session, is_held: this.is_held());
