//! The state of a cache as subscribers observe it, and the status events between two such states.

use super::Contents;
use crate::CacheEvent;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ConnectionPhase {
    #[default]
    Connected,
    Suspended,
    Lost,
    Resyncing,
}

#[derive(Clone, Default)]
pub(crate) struct CacheState {
    pub(crate) contents: Contents,
    /// Whether the first load from the server is complete.
    pub(crate) initialized: bool,
    /// Whether the contents before the first load come from a snapshot file.
    pub(crate) is_restored: bool,
    pub(crate) phase: ConnectionPhase,
    pub(crate) sessions_lost: u64,
    /// Whether the cache has fallen behind its notifications, and is reloading.
    pub(crate) is_catching_up: bool,
}

impl CacheState {
    pub(crate) fn is_stale(&self) -> bool {
        if self.initialized {
            self.phase != ConnectionPhase::Connected || self.is_catching_up
        } else {
            self.is_restored
        }
    }

    /// The initial state of a subscriber that receives the contents as events.
    pub(crate) fn initial_for_replay(&self) -> Self {
        Self {
            sessions_lost: self.sessions_lost,
            is_catching_up: self.is_catching_up,
            ..Self::default()
        }
    }

    /// Returns the status events, which are all but the node events, that lead from `self` to
    /// `target`.
    pub(crate) fn status_events_to(&self, target: &Self) -> Vec<CacheEvent> {
        let mut events = Vec::new();
        if target.initialized && !self.initialized {
            events.push(CacheEvent::Initialized);
        }
        let mut phase = self.phase;
        let mut has_unreported_loss = target.sessions_lost > self.sessions_lost;
        while phase != target.phase || has_unreported_loss {
            let event;
            (phase, event) = match phase {
                ConnectionPhase::Suspended
                    if has_unreported_loss || target.phase == ConnectionPhase::Lost =>
                {
                    has_unreported_loss = false;
                    (ConnectionPhase::Lost, CacheEvent::ConnectionLost)
                }
                ConnectionPhase::Suspended | ConnectionPhase::Lost => {
                    (ConnectionPhase::Resyncing, CacheEvent::ConnectionReconnected)
                }
                ConnectionPhase::Resyncing
                    if target.phase == ConnectionPhase::Connected && !has_unreported_loss =>
                {
                    (ConnectionPhase::Connected, CacheEvent::Resynced)
                }
                ConnectionPhase::Resyncing | ConnectionPhase::Connected => {
                    (ConnectionPhase::Suspended, CacheEvent::ConnectionSuspended)
                }
            };
            events.push(event);
        }
        if target.is_catching_up && !self.is_catching_up {
            events.push(CacheEvent::Lagged);
        }
        events
    }
}
