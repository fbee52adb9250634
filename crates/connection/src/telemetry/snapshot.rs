//! The state of the connection at one instant.

use std::sync::Arc;
use std::time::{Duration, Instant};

use zk_recipes_types::{ConnectionState, SessionId};

use crate::runtime::time;

/// Everything that changes together with the connection state. It is replaced whole at each change.
#[derive(Clone, Debug)]
pub struct ConnectionSnapshot {
    /// The state that the connection's thread last reported.
    pub state: ConnectionState,
    /// The session, connected or suspended, with the timeout that was last negotiated.
    pub session: Option<(SessionId, Duration)>,
    /// Incremented at each change to a state that is not connected.
    pub epoch: u64,
    pub(crate) since: Instant,
    /// `host:port`, while there is a connection.
    pub(crate) server: Option<Arc<str>>,
    pub(crate) reconnect_count: u64,
    pub(crate) lost_session_count: u64,
}

impl Default for ConnectionSnapshot {
    fn default() -> Self {
        Self {
            state: ConnectionState::Connecting,
            session: None,
            epoch: 0,
            since: time::now(),
            server: None,
            reconnect_count: 0,
            lost_session_count: 0,
        }
    }
}

impl ConnectionSnapshot {
    /// Returns the snapshot after a change to `state` at `now`.
    pub(crate) fn transition_to(
        &self,
        state: ConnectionState,
        session: Option<(SessionId, Duration)>,
        server: Option<Arc<str>>,
        now: Instant,
    ) -> Self {
        let is_reconnect = state.is_connected() && self.state != ConnectionState::Connecting;
        Self {
            state,
            session,
            epoch: self.epoch + u64::from(!state.is_connected()),
            since: now,
            server,
            reconnect_count: self.reconnect_count + u64::from(is_reconnect),
            lost_session_count: self.lost_session_count + u64::from(state == ConnectionState::Lost),
        }
    }
}

#[cfg(test)]
mod tests {
    use zk_recipes_types::ConnectionState::*;

    use super::*;

    #[test]
    fn counts_follow_the_state_changes() {
        let now = time::now();
        let mut snapshot = ConnectionSnapshot::default();
        for (state, epoch, reconnect_count, lost_session_count) in [
            (Connected, 0, 0, 0),
            (Suspended, 1, 0, 0),
            (Reconnected, 1, 1, 0),
            (Suspended, 2, 1, 0),
            (Lost, 3, 1, 1),
            (Reconnected, 3, 2, 1),
        ] {
            snapshot = snapshot.transition_to(state, None, None, now);
            let actual = (snapshot.epoch, snapshot.reconnect_count, snapshot.lost_session_count);
            assert_eq!(actual, (epoch, reconnect_count, lost_session_count), "{state:?}");
        }
    }
}
