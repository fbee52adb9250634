//! What clients and servers send each other.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use zk_recipes_connection::proto::{Reply, Request, WatchEvent, WatchStep, Write};
use zk_recipes_types::{Result, ZPath};

/// The number of one TCP connection.
pub type ConnectionId = u64;

#[derive(Clone)]
pub enum ToServer {
    /// Asks whether the server is serving.
    Probe,
    /// Asks for a new session, or to resume one.
    ConnectRequest {
        resumed: Option<i64>,
        timeout: Duration,
        digests: Arc<[String]>,
    },
    Ping,
    Request(Request),
    Watch(ZPath, WatchStep),
    /// A request or a step, which is to be rejected in request order, as an overloaded server does.
    Throttled(Box<Self>),
    /// Ends the session.
    Close,
    /// The end of the connection.
    HangUp,
}

pub enum ToClient {
    /// The answer to a probe or a ping.
    Alive,
    Granted(i64, Duration),
    /// The session has been closed, or cannot be resumed.
    SessionEnded,
    Reply(Result<Reply>),
    Event(WatchEvent),
    HangUp,
}

/// A message with the connection that it is for.
pub type Addressed = (ConnectionId, ToClient);

/// The bytes of a message that has no path or data.
const HEADER_SIZE: usize = 20;

impl ToServer {
    /// Whether it changes nodes. A transaction of one `check` does not.
    pub fn is_write(&self) -> bool {
        match self {
            Self::Request(Request::Transaction(writes)) => !matches!(**writes, [Write::Check(..)]),
            Self::Request(request) => matches!(
                request,
                Request::Create(_) | Request::Set(_) | Request::SetAcl(_) | Request::Delete(_)
            ),
            _ => false,
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Request(Request::MultiRead(namespace, reads)) => {
                let size_per_read = HEADER_SIZE / 2 + namespace.as_str().len();
                reads.iter().map(|read| size_per_read + read.path.as_str().len()).sum()
            }
            Self::Request(request) => request.size(),
            Self::Watch(path, _) => HEADER_SIZE + path.as_str().len(),
            _ => HEADER_SIZE,
        }
    }
}

impl ToClient {
    /// About how many bytes it has.
    pub fn size(&self) -> usize {
        match self {
            Self::Reply(Ok(reply)) => HEADER_SIZE + reply.size(),
            Self::Event(WatchEvent::Changed { path, .. }) => HEADER_SIZE + path.len(),
            _ => HEADER_SIZE,
        }
    }
}

/// A line of the trace. It shows no data and no credentials.
impl fmt::Display for ToServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Probe => write!(f, "probe"),
            Self::ConnectRequest { resumed: Some(session), .. } => {
                write!(f, "resume the session {session:#x}")
            }
            Self::ConnectRequest { .. } => write!(f, "open a session"),
            Self::Ping => write!(f, "ping"),
            Self::Request(request) => describe_request(request, f),
            Self::Watch(path, step) => write!(f, "watch {path}: {step:?}"),
            Self::Throttled(message) => write!(f, "{message} (throttled)"),
            Self::Close => write!(f, "close the session"),
            Self::HangUp => write!(f, "disconnect"),
        }
    }
}

fn describe_request(request: &Request, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match request {
        Request::GetData(path) => write!(f, "get {path}"),
        Request::Exists(path) => write!(f, "exists {path}"),
        Request::GetChildren(path) => write!(f, "list {path}"),
        Request::GetAcl(path) => write!(f, "get the ACL of {path}"),
        Request::ReadAndWatch(path, kind, _) => write!(f, "read and watch {path}: {kind:?}"),
        Request::MultiRead(_, reads) => {
            write!(f, "{} reads", reads.len())?;
            reads.iter().take(1).try_for_each(|first| write!(f, ", first of {}", first.path))
        }
        Request::ListEphemerals => write!(f, "list the ephemeral nodes"),
        Request::Sync => write!(f, "sync"),
        Request::Create(node) => write!(f, "create {}", node.path_or_prefix()),
        Request::Set(set) => write!(f, "set {}", set.path),
        Request::SetAcl(set) => write!(f, "set the ACL of {}", set.path),
        Request::Delete(delete) => write!(f, "delete {}", delete.path),
        Request::Reconfig(_) => write!(f, "reconfigure"),
        Request::Transaction(writes) => {
            write!(f, "commit {}:", writes.len())?;
            writes.iter().take(4).try_for_each(|write| match write {
                Write::Create(node) => write!(f, " create {}", node.path_or_prefix()),
                Write::Set(set) => write!(f, " set {}", set.path),
                Write::Delete(delete) => write!(f, " delete {}", delete.path),
                Write::Check(path, _) => write!(f, " check {path}"),
            })
        }
    }
}

impl fmt::Display for ToClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alive => write!(f, "alive"),
            Self::Granted(session, timeout) => {
                write!(f, "the session {session:#x}, for {timeout:?}")
            }
            Self::SessionEnded => write!(f, "the session has ended"),
            Self::Reply(Ok(Reply::Created(path, _))) => write!(f, "created {path}"),
            Self::Reply(Ok(Reply::Stat(None))) => write!(f, "missing"),
            Self::Reply(Ok(Reply::Stat(Some(stat)) | Reply::Data(_, stat))) => {
                write!(f, "version {} of {:#x}", stat.version(), stat.czxid())
            }
            Self::Reply(Ok(Reply::Children(names, _))) => write!(f, "{} children", names.len()),
            Self::Reply(Ok(_)) | Self::Event(WatchEvent::Answered { outcome: Ok(()), .. }) => {
                write!(f, "ok")
            }
            Self::Reply(Err(error))
            | Self::Event(WatchEvent::Answered { outcome: Err(error), .. }) => {
                write!(f, "{:?}", error.kind())
            }
            Self::Event(WatchEvent::Changed { kind, path, .. }) => {
                write!(f, "event {kind:?} {path}")
            }
            Self::Event(WatchEvent::Fired { kind, path, .. }) => write!(f, "event {kind:?} {path}"),
            Self::HangUp => write!(f, "disconnect"),
        }
    }
}
