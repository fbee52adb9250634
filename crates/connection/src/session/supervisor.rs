//! Connecting, serving, reconnecting and closing.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;
use tracing::error;
use zk_recipes_types::__private::ErrorExt;
use zk_recipes_types::{ConnectionState, Error, ErrorKind, Result};

use super::command::Command;
use super::connection::Connected;
use super::outage_log::OutageLog;
use super::shared::Shared;
use super::shutdown::CleanUp;
use crate::config::CLOSE_TIMEOUT;
use crate::runtime::time::{self, Timer};
use crate::scheduler::{Priority, SenderHandover};
use crate::session::connect::{Connector, Established, Handshake, is_auth_failure};
use crate::transport::{Disconnect, SessionInfo, SessionRequest};
use crate::watch::Registry;

/// How much of [`CLOSE_TIMEOUT`] the clean-up may take. The rest is for closing the session.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_millis(3500);
/// Each disconnect increases the reconnect backoff. A connection that lasts this long resets it.
const BACKOFF_RESET_UPTIME: Duration = Duration::from_secs(10);
/// How many commands are taken before the connection gets a turn.
const MAX_COMMANDS_PER_POLL: usize = 1024;

/// Why the supervisor stopped dialing or serving.
enum Event {
    Connected(Established),
    Disconnected(Disconnect),
    /// The client was told to close, and the clean-up is done or out of time.
    ReadyToClose,
}

pub(super) struct Supervisor {
    shared: Arc<Shared>,
    commands: UnboundedReceiver<Command>,
    connector: Arc<Connector>,
    outage_log: Arc<Mutex<OutageLog>>,
    registry: Registry,
    connection: Option<Connected>,
    handover: Arc<Mutex<SenderHandover>>,
    /// The session, as it was last granted.
    session: Option<SessionInfo>,
    /// Sessions that were given up and may live on in the ensemble, being resumed to be closed.
    /// Each returns whether its end is confirmed.
    closing_sessions: FuturesUnordered<BoxFuture<'static, bool>>,
    clean_up: CleanUp,
    /// When the client was told to close, and the timer that ends the clean-up.
    closing: Option<(Instant, Timer)>,
    /// Why the client takes no more work. Its clean-up may still be running.
    stopped: Option<Error>,
}

impl Supervisor {
    pub(super) fn new(shared: Arc<Shared>, commands: UnboundedReceiver<Command>) -> Self {
        let handshake = Handshake {
            settings: shared.settings.clone(),
            hosts: shared.hosts.clone(),
            lease_clock: shared.lease_clock.clone(),
            status: shared.status.clone(),
        };
        Self {
            connector: Arc::new(Connector::new(handshake)),
            outage_log: Arc::new(OutageLog::new(shared.log.clone(), shared.hosts.clone()).into()),
            shared,
            commands,
            registry: Registry::default(),
            connection: None,
            handover: Arc::default(),
            session: None,
            closing_sessions: FuturesUnordered::new(),
            clean_up: CleanUp::default(),
            closing: None,
            stopped: None,
        }
    }

    /// Runs until the client stops, and returns how closing went.
    pub(super) async fn run(&mut self) -> Result<()> {
        let mut failure_count = 0_u32;
        let mut outage_start = time::now();
        loop {
            let event = match self.connection {
                Some(_) => self.serve().await,
                None => self.reconnect(failure_count, outage_start).await,
            };
            match event {
                Event::Connected(established) => {
                    // If there is a connection, it is a read-only one that this replaces.
                    self.suspend();
                    self.on_connected(established);
                }
                Event::Disconnected(Disconnect::AuthFailed)
                    if !self.shared.hosts.transport.renews_credentials() =>
                {
                    let mut causes = self.shared.hosts.describe_matching(is_auth_failure);
                    causes.insert(0, "the server refused the client's credentials".to_owned());
                    return self.stop_with_error(ErrorKind::AuthFailed, causes.join(": ")).await;
                }
                Event::Disconnected(Disconnect::Incompatible(behaviour)) => {
                    let cause = format!(
                        "this release of `zookeeper-client` is incompatible: {behaviour}; update \
                         zk-recipes, or run `cargo update zookeeper-client --precise 0.11.3`"
                    );
                    return self.stop_with_error(ErrorKind::Unsupported, cause).await;
                }
                Event::Disconnected(_) => match &self.connection {
                    Some(broken) => {
                        let was_stable = time::elapsed_since(broken.since) >= BACKOFF_RESET_UPTIME;
                        failure_count =
                            if was_stable { 1 } else { failure_count.saturating_add(1) };
                        outage_start = time::now();
                        self.suspend();
                    }
                    None => self.lose_session(),
                },
                Event::ReadyToClose => return self.finish(&closed()).await,
            }
        }
    }

    /// Stops the client because of a connection error that no retry can fix.
    async fn stop_with_error(&mut self, kind: ErrorKind, cause: String) -> Result<()> {
        let error = Error::new(kind, "connect", &cause);
        self.shared.log.emit(move || error!("{cause}; the client has stopped"));
        self.shared.counters.set_last_error(error.clone());
        self.finish(&error).await
    }

    /// Looks for a connection. `Disconnected` means that the session is over.
    async fn reconnect(&mut self, failures: u32, outage_start: Instant) -> Event {
        let shared = self.shared.clone();
        let connector = self.connector.clone();
        let (session_request, expires_at) = match &self.session {
            // Nothing reports the expiry of a session that no server can be reached for.
            Some(session_info) => (
                SessionRequest::Resumed(session_info.clone()),
                time::deadline_after(session_info.timeout),
            ),
            None => {
                (SessionRequest::New { accepts_read_only: shared.settings.allow_read_only }, None)
            }
        };
        let outage_log = self.outage_log.clone();
        let on_failed_round = || {
            shared.counters.set_last_error(Error::new(
                ErrorKind::ConnectionLoss,
                "connect",
                shared.hosts.describe(),
            ));
            outage_log.lock().round_failed(time::elapsed_since(outage_start));
        };
        let mut dial = pin!(time::timeout_at(
            expires_at,
            connector.dial(session_request, failures, on_failed_round)
        ));
        let timeout = shared.settings.connection_timeout;
        let mut next_timeout_scan = Timer::after(Duration::ZERO);
        poll_fn(|cx| {
            if let Some(event) = self.handle_commands(cx) {
                return Poll::Ready(event);
            }
            let unreachable = |elapsed| shared.hosts.unreachable("send", elapsed);
            while next_timeout_scan.poll_unpin(cx).is_ready() {
                next_timeout_scan = Timer::at(shared.requests.handle_connection_timeouts(
                    time::now(),
                    outage_start,
                    timeout,
                    unreachable,
                ));
            }
            dial.as_mut().poll(cx).map(|dialed| match dialed {
                Some(dialed) => dialed.map_or_else(Event::Disconnected, Event::Connected),
                None => {
                    self.close_session_later();
                    Event::Disconnected(Disconnect::Expired)
                }
            })
        })
        .await
    }

    async fn serve(&mut self) -> Event {
        let is_read_only = self.connection.as_ref().is_some_and(|c| c.server.session.is_read_only);
        let connector = self.connector.clone();
        let mut writable = pin!(async {
            if !is_read_only {
                return pending().await;
            }
            connector.dial(SessionRequest::New { accepts_read_only: false }, 1, || {}).await
        });
        // The hosts may have changed while this connection was being opened.
        if self.is_on_removed_host() {
            return Event::Disconnected(Disconnect::Broken);
        }
        poll_fn(|cx| {
            if let Some(event) = self.handle_commands(cx) {
                return Poll::Ready(event);
            }
            if let Some(connection) = &mut self.connection
                && let Poll::Ready(cause) = connection.poll(cx, &mut self.registry)
            {
                return Poll::Ready(Event::Disconnected(cause));
            }
            let dialed = writable.as_mut().poll(cx);
            dialed.map(|dialed| dialed.map_or_else(Event::Disconnected, Event::Connected))
        })
        .await
    }

    fn is_on_removed_host(&self) -> bool {
        self.connection.as_ref().is_some_and(|c| !self.shared.hosts.contains(&c.host))
    }

    /// Also runs the background work, and the steps of closing.
    fn handle_commands(&mut self, cx: &mut Context<'_>) -> Option<Event> {
        // A recipe hands over its last clean-up before it finishes. So if none was closing before
        // the commands were taken, all their clean-up is here afterwards.
        let mut are_recipes_closed = self.clean_up.recipes.is_empty();
        for taken in 1.. {
            let Poll::Ready(command) = self.commands.poll_recv(cx) else { break };
            let Some(command) = command else {
                self.handle_command(Command::Close);
                break;
            };
            if let Some(event) = self.handle_command(command) {
                return Some(event);
            } else if taken == MAX_COMMANDS_PER_POLL {
                are_recipes_closed = false;
                cx.waker().wake_by_ref();
                break;
            }
        }
        are_recipes_closed &= self.clean_up.recipes.is_empty();
        self.clean_up.poll(cx, &self.shared.log, self.closing.is_some());
        while let Poll::Ready(Some(_)) = self.closing_sessions.poll_next_unpin(cx) {}

        let is_timed_out = self.closing.as_mut()?.1.poll_unpin(cx).is_ready();
        if are_recipes_closed && self.stopped.is_none() {
            // Requests that were made before the close are still sent, as far as they have room.
            if let Some(connection) = &mut self.connection {
                connection.send(cx, time::now(), &mut self.registry);
            }
            self.reject_new_work(&closed());
        } else if self.clean_up.recipes.is_empty() && self.stopped.is_none() {
            cx.waker().wake_by_ref();
        }
        let is_done = self.stopped.is_some() && self.clean_up.tasks.is_empty();
        (is_done || is_timed_out).then_some(Event::ReadyToClose)
    }

    fn handle_command(&mut self, command: Command) -> Option<Event> {
        match command {
            Command::Subscribe(subscription) => {
                self.registry.open(subscription);
                if let Some(cause) = &self.stopped {
                    self.registry.end(cause);
                }
            }
            Command::Unsubscribe(subscription) => {
                self.registry.close(&subscription, self.connection.is_some())
            }
            Command::WatchSubscription(request) => {
                self.connection.as_mut()?.reads.handle_request(request, &mut self.registry)
            }
            Command::WatchDeletion(path, waiter) => {
                self.connection.as_mut()?.handle_waiter(path, waiter, &mut self.registry)
            }
            Command::CleanUp(task) if self.stopped.is_none() => self.clean_up.tasks.push(task),
            Command::Run(task) => self.clean_up.watchers.push(task),
            Command::AwaitRecipe(end) if self.closing.is_none() => self.clean_up.recipes.push(end),
            Command::HostsChanged if self.is_on_removed_host() => {
                return Some(Event::Disconnected(Disconnect::Broken));
            }
            Command::Close if self.closing.is_none() => {
                self.closing = Some((time::now(), Timer::after(CLEAN_UP_TIMEOUT)));
                self.shared.status.set_closing();
            }
            _ => {}
        }
        None
    }

    fn on_connected(&mut self, established: Established) {
        let session_info = established.server.session.clone();
        let state = match self.shared.status.get().state {
            _ if session_info.is_read_only => ConnectionState::ReadOnly,
            ConnectionState::Connecting => ConnectionState::Connected,
            _ => ConnectionState::Reconnected,
        };
        self.session = Some(session_info.clone());
        self.outage_log.lock().connected(&established);
        self.shared.hosts.forget_failures();
        if let Some(ack) = established.ack {
            self.shared.lease_clock.renew(ack);
        }
        let host = established.host.clone();
        self.connection = Some(Connected::new(established, &self.shared, &self.handover));
        self.shared.requests.set_session(Some(session_info.id));
        self.shared.status.set(state, Some((&session_info, Some(&host))), None);
    }

    fn suspend(&mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        let session_info = connection.server.session.clone();
        let failure = connection.failure.take();
        let cause = failure.as_ref().map_or("the connection broke", |error| error.cause_text());
        let broken = Error::new(
            ErrorKind::ConnectionLoss,
            "stay connected",
            format!("{}: {cause}", connection.host),
        );
        self.shared.counters.set_last_error(broken);
        self.outage_log.lock().disconnected(session_info.id, connection.host.clone(), failure);
        self.shared.status.set(ConnectionState::Suspended, Some((&session_info, None)), None);
        self.registry.suspend();
        // Only now do callers learn that their replies are lost, so they find the state down.
        connection.abandon();
        if session_info.is_read_only {
            self.lose_session();
        }
    }

    fn lose_session(&mut self) {
        if let Some(session) = self.session.take() {
            self.outage_log.lock().session_lost(session.id);
            self.shared.status.set(ConnectionState::Lost, None, None);
            self.shared.requests.set_session(None);
            self.handover.lock().handle_session_loss(&self.shared.requests);
            self.registry.lose_session();
        }
    }

    /// Closes the session whenever a server can next be reached. A restarted ensemble would
    /// otherwise keep it, and its ephemeral nodes, for one more timeout.
    fn close_session_later(&mut self) {
        let Some(session_request) = self.session.clone().map(SessionRequest::Resumed) else {
            return;
        };
        let connector = self.connector.clone();
        let close = async move {
            let mut failures = 0;
            loop {
                let connection =
                    match connector.dial(session_request.clone(), failures, || {}).await {
                        Ok(established) => established.connection,
                        Err(cause) => return cause == Disconnect::Expired,
                    };
                if connection.close().await {
                    return true;
                }
                failures += 1;
            }
        };
        self.closing_sessions.push(close.boxed());
    }

    /// Tells every handle that the client has stopped. Only internal requests continue.
    pub(super) fn reject_new_work(&mut self, cause: &Error) {
        let cause = self.stopped.get_or_insert_with(|| cause.clone());
        self.shared.status.stop(cause);
        self.shared.requests.close(Priority::Application, cause);
        self.registry.end(cause);
    }

    /// Ends all work, and then the session.
    pub(super) async fn finish(&mut self, cause: &Error) -> Result<()> {
        self.reject_new_work(cause);
        self.shared.requests.close(Priority::Internal, cause);
        self.commands.close();
        while let Ok(command) = self.commands.try_recv() {
            self.handle_command(command);
        }
        let began = self.closing.as_ref().map_or_else(time::now, |(began, _)| *began);
        let cleaned_up = self.clean_up.finish(time::elapsed_since(began));
        let is_confirmed = match cause.kind() {
            ErrorKind::AuthFailed => self.session.is_none(),
            _ => {
                time::timeout_at(Some(began + CLOSE_TIMEOUT), self.close_sessions()).await
                    == Some(true)
            }
        };
        if is_confirmed {
            return cleaned_up;
        }
        let cause = format!(
            "no server confirmed the close within {:.1?}; ephemeral nodes stay until the session expires",
            time::elapsed_since(began)
        );
        let error = Error::new(ErrorKind::ConnectionLoss, "close the session", cause);
        Err(cleaned_up.err().into_iter().fold(error, Error::with_source))
    }

    async fn close_sessions(&mut self) -> bool {
        let is_closed = match self.connection.take() {
            Some(connection) => connection.server.session.is_read_only | connection.close().await,
            None => false,
        };
        if !is_closed {
            self.close_session_later();
        }
        self.closing_sessions.by_ref().all(std::future::ready).await
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "use the client", "the client is closed")
}
