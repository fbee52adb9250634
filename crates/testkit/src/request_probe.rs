//! Observing a client's unanswered requests without sending any.

use std::sync::{Arc, Weak};

use zk_recipes_connection::Connection;
use zk_recipes_core::__private::HasClientContext;
use zk_recipes_core::Client;

use crate::proxy::{Proxy, Shared};

/// Reads a client's request counters. It keeps neither the client nor its proxy open.
///
/// **This type is outside the promise of compatibility.** It is public for this project's tests.
pub struct RequestProbe {
    connection: Connection,
    proxy: Weak<Shared>,
}

impl RequestProbe {
    /// Observes `client`, which connects through `proxy`, or directly if that is `None`.
    pub fn new(client: &Client, proxy: Option<&Proxy>) -> Self {
        Self {
            connection: client.connection().without_ownership(),
            proxy: proxy.map_or_else(Weak::new, |proxy| Arc::downgrade(proxy.shared())),
        }
    }

    /// Whether the client has queued or in-flight requests that a server can answer now. It is
    /// false while the client is disconnected, or while its proxy blocks either direction.
    pub fn is_busy(&self) -> bool {
        let is_blocked = self.proxy.upgrade().is_some_and(|proxy| {
            let faults = proxy.faults.borrow();
            faults.is_paused || !faults.passes_requests() || !faults.passes_replies()
        });
        let stats = self.connection.stats();
        let request_count = stats.requests_in_flight() + stats.requests_waiting();
        !is_blocked && stats.state().is_connected() && request_count > 0
    }
}

impl std::fmt::Debug for RequestProbe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RequestProbe").field("is_busy", &self.is_busy()).finish_non_exhaustive()
    }
}
