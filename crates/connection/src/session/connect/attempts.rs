//! One attempt at one address, and what its failure means.
//!
//! A server that receives a resume takes the session from any other connection, however late it gets
//! to it. So where there is a choice, only an address that has just answered a probe is asked to
//! resume, and only one at a time.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Mutex;

use super::handshake::{Established, Handshake};
use crate::runtime::{time, watch_channel};
use crate::transport::{Address, Disconnect, SessionRequest, no_session_error};

/// The delay before the next parallel connection attempt, as in Happy Eyeballs.
pub(super) const CONNECTION_ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// The least time that an address is given to answer, however short the timeouts are.
const MIN_ATTEMPT_TIMEOUT: Duration = Duration::from_millis(200);
/// A session is *leaked* if a server creates it, and the client then cannot use that server. These are
/// the minimum and maximum backoff before that server is asked for another.
const LEAKED_SESSION_BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];

const UNSUPPORTED: &str = "the server gives a session, but then closes the connection or sends a malformed \
    reply to a request that ZooKeeper answers; if that goes on, it is not a supported server, as \
    ClickHouse Keeper is not";
const FOREIGN_ENSEMBLE: &str =
    "the server is not of this ensemble: its configuration lists other servers";

/// Whether a failure is that the server refuses the client's credentials.
pub(crate) fn is_auth_failure(failure: &io::Error) -> bool {
    // The operating system's own `PermissionDenied` comes from a firewall.
    failure.kind() == io::ErrorKind::PermissionDenied && failure.raw_os_error().is_none()
}

/// How an address has failed so far.
#[derive(Clone, Copy, Default)]
struct History {
    /// Each time it has been too slow, it is given longer.
    timeouts: u32,
    /// How many sessions in a row it has started that were of no use.
    leaked_sessions: u32,
}

/// What the attempts of one search for a server share.
pub(super) struct Attempts<'a> {
    handshake: &'a Handshake,
    session_request: SessionRequest,
    pub(super) session_timeout: Duration,
    /// Whether more than one address is known.
    pub(super) has_multiple_addresses: AtomicBool,
    /// Held while a server is being asked to resume the session.
    resuming: Mutex<()>,
    /// How many attempts are waiting for that lock.
    waiting_attempts: watch_channel::Sender<usize>,
    histories: parking_lot::Mutex<HashMap<Address, History>>,
}

impl<'a> Attempts<'a> {
    pub(super) fn new(handshake: &'a Handshake, session_request: SessionRequest) -> Self {
        let session_timeout = match &session_request {
            SessionRequest::New { .. } => handshake.settings.session_timeout,
            SessionRequest::Resumed(grant) => grant.timeout,
        };
        let (has_multiple_addresses, resuming, waiting_attempts, histories) = Default::default();
        Self {
            handshake,
            session_request,
            session_timeout,
            has_multiple_addresses,
            resuming,
            waiting_attempts,
            histories,
        }
    }

    /// Returns a connection or a final answer. Any other outcome is recorded as the address's failure.
    pub(super) async fn run(&self, address: &Address) -> Option<Result<Established, Disconnect>> {
        let hosts = &self.handshake.hosts;
        let history = self.histories.lock().get(address).copied().unwrap_or_default();
        // Each such session stays on the server until it expires.
        if let (Some(doublings), SessionRequest::New { .. }) =
            (history.leaked_sessions.checked_sub(1), &self.session_request)
        {
            let [first, longest] = LEAKED_SESSION_BACKOFF;
            time::sleep(time::compute_backoff(first, doublings, longest)).await;
        }
        let failure = match self.try_address(address, 1 + history.timeouts).await {
            Ok(outcome) => return Some(outcome.inspect(|_| hosts.record_success(address))),
            Err(failure) => failure,
        };
        let timeouts = history.timeouts + u32::from(failure.kind() == io::ErrorKind::TimedOut);
        let has_leaked_session = failure.kind() == io::ErrorKind::Unsupported;
        let leaked_sessions =
            if has_leaked_session { history.leaked_sessions.saturating_add(1) } else { 0 };
        self.histories.lock().insert(address.clone(), History { timeouts, leaked_sessions });
        hosts.record_failure(address, failure);
        None
    }

    /// The error is `Unsupported` if a session was leaked.
    async fn try_address(
        &self,
        address: &Address,
        timeout_factor: u32,
    ) -> io::Result<Result<Established, Disconnect>> {
        let started_at = time::now();
        let timed_out = |cause: &str| {
            let message = format!("{cause} after {:.1?}", time::elapsed_since(started_at));
            io::Error::new(io::ErrorKind::TimedOut, message)
        };
        let no_answer = || timed_out("no answer");
        let limit = self.handshake.settings.connection_timeout.min(self.session_timeout / 2);
        let limit = limit.max(MIN_ATTEMPT_TIMEOUT).saturating_mul(timeout_factor);
        let hosts = &self.handshake.hosts;
        let transport = &self.handshake.hosts.transport;
        let endpoint = time::timeout(limit, transport.prepare(address.clone())).await;
        let endpoint =
            &*endpoint.ok_or_else(|| timed_out("the credentials provider has not answered"))??;
        let probe =
            || async { time::timeout(limit / 2, endpoint.probe()).await.ok_or_else(no_answer)? };
        let handshake = || {
            time::timeout(limit, self.handshake.run(&address.host, endpoint, &self.session_request))
        };
        let is_resume = matches!(self.session_request, SessionRequest::Resumed { .. });
        let must_probe = is_resume && self.has_multiple_addresses.load(Relaxed);
        let began = time::now();
        if must_probe {
            probe().await?;
        }
        let outcome = if is_resume {
            // A handshake takes up to 15 round trips, and a probe has taken at least one.
            let grace_period = (20 * time::elapsed_since(began))
                .max(self.session_timeout / 10)
                .max(CONNECTION_ATTEMPT_DELAY);
            self.resume_exclusively(grace_period.saturating_mul(timeout_factor), handshake()).await
        } else {
            handshake().await
        };
        // A host known only from `/zookeeper/config` may belong to another ensemble, so its `Expired`
        // or `AuthFailed` is not terminal.
        let is_trusted = hosts.is_trusted(&address.host);
        let with_auth_failure_hint =
            |kind: io::ErrorKind, cause: String| match endpoint.auth_failure_hint() {
                Some(fault) => io::Error::new(kind, format!("{cause}; {fault}")),
                None => io::Error::new(kind, cause),
            };
        match outcome.ok_or_else(no_answer)? {
            Ok(established) if is_trusted || is_resume => Ok(Ok(established)),
            Ok(established) => {
                let checked = self.check_membership(established);
                time::timeout(limit, checked).await.ok_or_else(no_answer)?.map(Ok)
            }
            Err(Disconnect::Expired) if !is_resume => Err(no_session_error()),
            Err(Disconnect::Expired) if is_trusted => Ok(Err(Disconnect::Expired)),
            Err(Disconnect::Expired) => {
                Err(io::Error::other("the server does not know the session"))
            }
            Err(Disconnect::AuthFailed) => {
                let cause = match endpoint.has_login() {
                    true => "the server refuses the client's credentials",
                    false => "the server demands a login, and the client has none",
                };
                let error =
                    with_auth_failure_hint(io::ErrorKind::PermissionDenied, cause.to_owned());
                if transport.renews_credentials() || !is_trusted {
                    return Err(error);
                }
                hosts.record_failure(address, error);
                Ok(Err(Disconnect::AuthFailed))
            }
            Err(Disconnect::HandshakeAborted) => {
                Err(io::Error::new(io::ErrorKind::Unsupported, UNSUPPORTED))
            }
            Err(Disconnect::LocalFailure(cause)) => Err(io::Error::other(cause)),
            Err(cause @ Disconnect::Incompatible(_)) => Ok(Err(cause)),
            Err(Disconnect::Broken) => {
                // The raw client does not report the cause, so a probe finds it.
                if !must_probe {
                    probe().await?;
                }
                Err(with_auth_failure_hint(io::ErrorKind::Other, no_session_error().to_string()))
            }
        }
    }

    /// Any ZooKeeper gives a new session. Only its configuration tells whether it is of this ensemble.
    async fn check_membership(&self, mut established: Established) -> io::Result<Established> {
        let config = established.read_config().await.map_err(|_| no_session_error())?;
        if config.is_some_and(|config| self.handshake.hosts.is_same_ensemble(&config)) {
            return Ok(established);
        }
        drop(established.server);
        established.connection.close().await;
        Err(io::Error::new(io::ErrorKind::Unsupported, FOREIGN_ENSEMBLE))
    }

    /// Runs `handshake` when no other is running. It is dropped, which closes its connection, if it
    /// has had its `grace_period` and another address is waiting.
    async fn resume_exclusively<T>(
        &self,
        grace_period: Duration,
        handshake: impl Future<Output = Option<T>>,
    ) -> Option<T> {
        self.waiting_attempts.send_modify(|waiting_attempts| *waiting_attempts += 1);
        let _turn = self.resuming.lock().await;
        self.waiting_attempts.send_modify(|waiting_attempts| *waiting_attempts -= 1);
        let must_yield = async {
            time::sleep(grace_period).await;
            drop(
                self.waiting_attempts
                    .subscribe()
                    .wait_for(|waiting_attempts| *waiting_attempts > 0)
                    .await,
            );
        };
        tokio::select! {
            biased;
            outcome = handshake => outcome,
            () = must_yield => None,
        }
    }
}
