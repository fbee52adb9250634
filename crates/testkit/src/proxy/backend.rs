//! The interface to a proxy's network: real sockets, or a simulation.

use std::io;

use futures_util::future::BoxFuture;

pub(crate) trait ProxyBackend: Send + Sync {
    /// Applies the proxy's faults. The proxy calls it after each change of those.
    fn apply_faults(&self) {}

    /// Whether dropping the proxy cuts its connections.
    fn ends_with_proxy(&self) -> bool {
        true
    }

    /// Ends the sessions that have passed through, and returns whether there were any.
    fn end_sessions(&self) -> BoxFuture<'_, io::Result<bool>>;

    /// Returns the operations that only a simulation supports.
    #[cfg(feature = "simulator")]
    fn simulated(&self) -> Option<&dyn SimulatedClients> {
        None
    }
}

/// The clients behind a simulated proxy.
#[cfg(feature = "simulator")]
pub(crate) trait SimulatedClients {
    /// Configures `builder` to connect through this proxy.
    fn configure_builder(
        &self,
        builder: zk_recipes_core::ClientBuilder,
    ) -> zk_recipes_core::ClientBuilder;

    /// Returns `Pending` while the clients are paused.
    fn poll_running(&self, cx: &mut std::task::Context<'_>) -> std::task::Poll<()>;
}
