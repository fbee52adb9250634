//! Starting a proxy, and setting its faults.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::backend::ProxyBackend;
use super::sockets::Sockets;
use super::state::{Faults, Shared};
use super::traffic::Traffic;
use crate::server::TEST_TIMEOUT;

/// A fault-injection proxy between one client and its servers.
///
/// Dropping it closes the connection permanently. For real servers it has its own thread, so it keeps
/// forwarding while a test blocks its runtime. With TLS it supports everything except
/// [`expire`](Self::expire), [`lose_next_reply`](Self::lose_next_reply), throttling and counting.
pub struct Proxy {
    shared: Arc<Shared>,
    connect_string: String,
    backend: Arc<dyn ProxyBackend>,
}

impl Proxy {
    /// Listens on one port for each `host:port` in a comma-separated list.
    ///
    /// # Errors
    /// If a port cannot be bound, or a thread cannot be started.
    pub async fn start(servers: impl AsRef<str>) -> io::Result<Self> {
        Self::listen(servers.as_ref())
    }

    pub(crate) fn listen(servers: &str) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let (sockets, connect_string) = Sockets::listen(servers, shared.clone())?;
        Ok(Self::new(shared, connect_string, Arc::new(sockets)))
    }

    pub(crate) fn new(
        shared: Arc<Shared>,
        connect_string: String,
        backend: Arc<dyn ProxyBackend>,
    ) -> Self {
        Self { shared, connect_string, backend }
    }

    fn update_faults(&self, change: impl FnOnce(&mut Faults)) {
        self.shared.faults.send_modify(change);
        self.backend.apply_faults();
    }

    /// The connect string for the client under test. A simulated proxy is reached only through `client`.
    pub fn connect_string(&self) -> &str {
        &self.connect_string
    }

    /// Disconnects the client: closes the open connections, and each new one at once, until
    /// [`heal`](Self::heal).
    #[doc(alias = "disconnect")]
    pub fn cut(&self) {
        self.update_faults(Faults::disconnect);
    }

    /// Blackholes the traffic: forwards nothing, not even the end of a connection, until
    /// [`heal`](Self::heal). What was sent meanwhile is never delivered.
    #[doc(alias = "blackhole")]
    pub fn silence(&self) {
        self.update_faults(|faults| faults.is_blackholed = true);
    }

    /// Cuts the connection and ends the client's session on the server. The client learns of it after
    /// [`heal`](Self::heal).
    ///
    /// A server would wait for the session timeout, and this does not. So another client can acquire a lock
    /// while a holder that tolerates suspension is still within its lease.
    ///
    /// ```no_run
    /// # async fn example(proxy: zk_recipes_testkit::Proxy) -> std::io::Result<()> {
    /// proxy.expire().await?;
    /// proxy.heal(); // The client now reports `Lost`, and then `Reconnected` with a new session.
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If no session has passed through yet, or no server answers within 90 seconds.
    #[doc(alias = "KillSession")]
    pub async fn expire(&self) -> io::Result<()> {
        self.cut();
        match self.backend.end_sessions().await? {
            true => Ok(()),
            false => Err(io::Error::other(format!(
                "cannot expire a session: no session has passed through the proxy at {:?}",
                self.connect_string
            ))),
        }
    }

    /// Delivers the client's next write, and [cuts](Self::cut) the connection instead of its reply.
    /// The future resolves when that has happened. The fault is set even if it is not awaited.
    ///
    /// ```no_run
    /// # async fn write_under_test() {}
    /// # async fn example(proxy: zk_recipes_testkit::Proxy) -> std::io::Result<()> {
    /// let lost = proxy.lose_next_reply();
    /// let heal = async {
    ///     lost.await;
    ///     proxy.heal();
    /// };
    /// tokio::join!(write_under_test(), heal);
    /// # Ok(()) }
    /// ```
    pub fn lose_next_reply(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut faults = self.shared.faults.subscribe();
        let disconnect_epoch = faults.borrow().disconnect_epoch;
        self.shared.tracker.lock().lose_next_reply = true;
        async move {
            drop(
                faults
                    .wait_for(|faults| {
                        faults.is_disconnected && faults.disconnect_epoch > disconnect_epoch
                    })
                    .await,
            )
        }
    }

    /// Restores normal forwarding: clears every fault.
    #[doc(alias = "restore")]
    pub fn heal(&self) {
        let mut tracker = self.shared.tracker.lock();
        tracker.lose_next_reply = false;
        tracker.throttle_next = 0;
        tracker.throttle_one_in = 0;
        let was_losing = std::mem::take(&mut tracker.is_losing_reply);
        drop(tracker);
        self.update_faults(|faults| {
            // A connection that has lost bytes must be closed.
            *faults = Faults {
                disconnect_epoch: faults.disconnect_epoch
                    + u64::from(faults.is_blackholed || was_losing),
                ..Faults::default()
            };
        });
    }

    /// Buffers what the client sends, until [`release`](Self::release).
    pub fn hold_requests(&self) {
        self.update_faults(|faults| faults.hold_requests = true);
    }

    /// Buffers what servers send, notifications included, until [`release`](Self::release).
    pub fn hold_replies(&self) {
        self.update_faults(|faults| faults.hold_replies = true);
    }

    /// Delivers what was held, and stops holding.
    pub fn release(&self) {
        self.update_faults(|faults| {
            faults.hold_requests = false;
            faults.hold_replies = false;
        });
    }

    /// Adds this much to every round trip, half in each direction.
    pub fn delay(&self, round_trip: Duration) {
        self.update_faults(|faults| faults.delay = round_trip.min(TEST_TIMEOUT));
    }

    /// Limits each direction of each connection to this many bytes a second, until
    /// [`heal`](Self::heal). Zero means no limit.
    pub fn limit_bandwidth(&self, bytes_per_second: u64) {
        self.update_faults(|faults| faults.bandwidth = bytes_per_second);
    }

    /// Answers one in every `one_in` requests as an overloaded server does, until
    /// [`heal`](Self::heal): with error -127, in request order, and without executing it. 1 means every
    /// request, and 0 none. Handshakes, pings and the closing of a session are never throttled.
    pub fn throttle(&self, one_in: u64) {
        self.shared.tracker.lock().throttle_one_in = one_in;
    }

    /// As [`throttle`](Self::throttle), for the next `count` requests.
    ///
    /// ```no_run
    /// # async fn request_under_test() {}
    /// # async fn example(proxy: zk_recipes_testkit::Proxy) -> std::io::Result<()> {
    /// proxy.throttle_next(2);
    /// request_under_test().await;
    /// assert_eq!(proxy.traffic().throttled(), 2);
    /// # Ok(()) }
    /// ```
    pub fn throttle_next(&self, count: u64) {
        self.shared.tracker.lock().throttle_next = count;
    }

    /// What has passed through so far.
    pub fn traffic(&self) -> Traffic {
        self.shared.tracker.lock().traffic
    }
}

#[cfg(feature = "simulator")]
impl Proxy {
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// Returns a builder for a client that connects through this proxy, be it real or simulated. Keep the
    /// proxy for as long as the client.
    pub fn client(&self) -> zk_recipes_core::ClientBuilder {
        let builder = zk_recipes_core::Client::builder(&self.connect_string);
        match self.backend.simulated() {
            Some(clients) => clients.configure_builder(builder),
            None => builder,
        }
    }

    /// Stops the clients behind a simulated proxy as `SIGSTOP` stops a process, until
    /// [`resume`](Self::resume) or [`heal`](Self::heal). That covers their connections, their recipes and
    /// listeners, and work that is wrapped in [`pausable`](Self::pausable).
    ///
    /// # Errors
    /// `Unsupported` if the proxy is not simulated.
    pub fn pause(&self) -> io::Result<()> {
        let cause =
            "cannot pause the clients of a real proxy: `pause` requires a proxy from a `Simulator`";
        self.backend
            .simulated()
            .ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, cause))?;
        self.update_faults(|faults| faults.is_paused = true);
        Ok(())
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self) {
        self.update_faults(|faults| faults.is_paused = false);
    }

    /// Makes `work` a part of the process that [`pause`](Self::pause) stops.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let link = zk_recipes_testkit::Simulator::new(1).proxy();
    /// # use std::time::Duration;
    /// let worker = tokio::spawn(link.pausable(tokio::time::sleep(Duration::from_secs(1))));
    /// link.pause()?;
    /// tokio::time::sleep(Duration::from_secs(60)).await;
    /// assert!(!worker.is_finished());
    /// link.resume();
    /// worker.await?;
    /// # Ok(()) }
    /// ```
    pub fn pausable<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let backend = Arc::downgrade(&self.backend);
        let mut work = Box::pin(work);
        std::future::poll_fn(move |cx| {
            if let Some(clients) = backend.upgrade().as_deref().and_then(ProxyBackend::simulated) {
                std::task::ready!(clients.poll_running(cx));
            }
            work.as_mut().poll(cx)
        })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if self.backend.ends_with_proxy() {
            self.update_faults(|faults| {
                *faults = Faults {
                    is_disconnected: true,
                    disconnect_epoch: faults.disconnect_epoch + 1,
                    ..Faults::default()
                }
            });
        }
    }
}

impl std::fmt::Debug for Proxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Proxy")
            .field("connect_string", &self.connect_string)
            .field("faults", &*self.shared.faults.borrow())
            .finish_non_exhaustive()
    }
}
