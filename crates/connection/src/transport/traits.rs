//! The traits of a transport, from finding a server to closing its session.

use std::any::Any;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use zk_recipes_types::{Result, SessionId, ZPath};

use super::connect_string::Host;
use crate::proto::Capability;
use crate::proto::{Reply, Request};
use crate::proto::{WatchEvent, WatchStep};

/// The delay before a throttled request that waits in no queue is sent again.
pub(crate) const THROTTLE_RETRY_DELAY: Duration = Duration::from_millis(20);

/// A way to reach servers, with the client's credentials. Nothing that it opens ever reconnects.
pub trait Transport: Send + Sync {
    /// Checks that connections to this host can be attempted.
    fn check(&self, host: &Host) -> Result<()>;

    /// Whether a server's secure port can be used.
    fn uses_tls(&self) -> bool;

    /// If so, a refusal does not end the client, since the next credentials may be accepted.
    fn renews_credentials(&self) -> bool;

    /// The [endpoints](Address::endpoint) of a host.
    fn resolve<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, io::Result<Vec<String>>>;

    /// Gets the credentials for one attempt at this address.
    fn prepare(&self, address: Address) -> BoxFuture<'_, io::Result<Box<dyn Endpoint>>>;
}

/// One address, with the credentials for one attempt.
pub trait Endpoint: Send + Sync {
    /// Finds out whether it serves, and if not, why, without naming our session. The error is
    /// `PermissionDenied` if the server refuses the client's certificate.
    fn probe(&self) -> BoxFuture<'_, io::Result<()>>;

    /// Opens a connection, and authenticates.
    fn connect(
        &self,
        connect_request: ConnectRequest,
    ) -> BoxFuture<'_, Result<Box<dyn ServerConnection>, Disconnect>>;

    /// At most the size of an ACL with one entry for each identity that a session gets here.
    fn identities(&self) -> usize;

    /// Whether the client logs in, by SASL or by a scheme such as `digest`.
    fn has_login(&self) -> bool;

    /// Why a server may refuse the credentials although they are right.
    fn auth_failure_hint(&self) -> Option<&str> {
        None
    }
}

/// One TCP connection. Replies and events arrive only while it is [polled](Self::poll).
pub trait ServerConnection: Send {
    /// The session that the server has given it.
    fn session_info(&self) -> &SessionInfo;

    /// Tries the capability that it was opened for, with requests that write nothing. If the server
    /// lacks that, this returns a lower one, and the connection is of no more use.
    fn lower_capability(&mut self) -> BoxFuture<'_, Result<Option<Capability>, Disconnect>>;

    /// What sends its requests.
    fn requests(&self) -> Arc<dyn Requests>;

    /// Starts a step for a path whose last step has been answered. It may be sent after later
    /// requests, and after later steps for other paths.
    fn watch(&mut self, path: ZPath, step: WatchStep);

    /// Writes and reads. Once this is ready, the connection must be dropped.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Disconnect>;

    /// Takes all that the server has said about watches. That includes every notification which it
    /// sent ahead of a reply that has been taken.
    fn take_events(&mut self) -> Vec<WatchEvent>;

    /// How many watches it has on the server.
    fn watch_count(&self) -> usize;

    /// Ends the session, and returns whether the server confirmed it. Drop its `requests` first.
    fn close(self: Box<Self>) -> BoxFuture<'static, bool>;
}

impl dyn ServerConnection {
    /// Keeps the connection going until `work`, which uses it, is done.
    pub async fn drive<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Disconnect> {
        let mut work = pin!(work);
        poll_fn(|cx| match self.poll(cx) {
            Poll::Ready(cause) => Poll::Ready(Err(cause)),
            Poll::Pending => work.as_mut().poll(cx).map(Ok),
        })
        .await
    }
}

/// Sends the requests of one TCP connection.
pub trait Requests: Send + Sync {
    /// Sends a request at once. The server answers in order. `ConnectionLoss` means that the request's
    /// outcome is unknown, and that the connection is of no more use.
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Reply>>;
}

/// One address of a host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// As the connect string has it.
    pub host: Host,
    /// What is dialed: `address:port`.
    pub endpoint: String,
}

/// The parameters of a handshake.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct ConnectRequest {
    pub session_request: SessionRequest,
    pub session_timeout: Duration,
    pub capability: Capability,
}

/// The session to ask for.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum SessionRequest {
    New { accepts_read_only: bool },
    Resumed(SessionInfo),
}

/// A session, as one server has granted it.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct SessionInfo {
    pub id: SessionId,
    pub timeout: Duration,
    /// Such a session exists on its one server alone, and cannot be resumed.
    pub is_read_only: bool,
    /// What the transport needs to resume it.
    pub ticket: Arc<dyn Any + Send + Sync>,
}

/// Why a TCP connection ended, or could not be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disconnect {
    /// The connection failed. The session may live.
    Broken,
    /// The session is over.
    Expired,
    /// The credentials were refused.
    AuthFailed,
    /// The server has given a session, and the connection has failed before it was ready for requests.
    HandshakeAborted,
    /// The attempt has failed inside this process, for this reason.
    LocalFailure(&'static str),
    /// `zookeeper-client` has this behaviour, which the transport cannot work with.
    Incompatible(&'static str),
}

/// The error for a server that accepts a connection and does not complete the handshake.
pub fn no_session_error() -> io::Error {
    io::Error::other("the server accepts connections, but closes them without giving a session")
}
