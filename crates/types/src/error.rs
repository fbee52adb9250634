//! The error type of all `zk-recipes` crates.

use std::fmt;
use std::sync::Arc;

use crate::stat::SessionId;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for code that reacts to an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A path, name, connect string, timeout or combination of options is invalid.
    InvalidArgument,
    /// Stored data cannot be decoded: corrupt gzip or JSON, for example.
    InvalidData,
    /// A request or a payload exceeds a documented limit.
    TooLarge,
    /// The node, or the parent of a node to create, does not exist.
    NoNode,
    /// The node exists already.
    NodeExists,
    /// The node's version is not the expected one.
    BadVersion,
    /// The node has children.
    NotEmpty,
    /// The parent is ephemeral, so it can have no children.
    EphemeralParent,
    /// The node's ACL does not allow this.
    NoAuth,
    /// The server rejected the ACL.
    InvalidAcl,
    /// The server rejected the client's credentials. The client has stopped.
    AuthFailed,
    /// The write would exceed a quota on the server.
    QuotaExceeded,
    /// The server is read-only.
    ReadOnly,
    /// The server is overloaded, and has not run the request.
    Throttled,
    /// The server lacks the feature.
    Unsupported,
    /// No server could be reached, or the connection broke before the reply came.
    ConnectionLoss,
    /// The session that the work belonged to has ended.
    SessionExpired,
    /// The lock, permit, leadership or shard that the write depended on is no longer held.
    NotHeld,
    /// A member of a barrier's round has died or was cancelled before it left.
    MemberLost,
    /// The request's deadline passed, or the server reported that the request timed out.
    Timeout,
    /// The client or the recipe has been closed.
    Closed,
    /// Anything else. The message has the cause.
    Other,
}

/// Returns the kind in snake case, for span fields and metric labels.
// Deriving `strum::IntoStaticStr` would add public `From` implementations to `ErrorKind`.
pub fn kind_name(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::InvalidArgument => "invalid_argument",
        ErrorKind::InvalidData => "invalid_data",
        ErrorKind::TooLarge => "too_large",
        ErrorKind::NoNode => "no_node",
        ErrorKind::NodeExists => "node_exists",
        ErrorKind::BadVersion => "bad_version",
        ErrorKind::NotEmpty => "not_empty",
        ErrorKind::EphemeralParent => "ephemeral_parent",
        ErrorKind::NoAuth => "no_auth",
        ErrorKind::InvalidAcl => "invalid_acl",
        ErrorKind::AuthFailed => "auth_failed",
        ErrorKind::QuotaExceeded => "quota_exceeded",
        ErrorKind::ReadOnly => "read_only",
        ErrorKind::Throttled => "throttled",
        ErrorKind::Unsupported => "unsupported",
        ErrorKind::ConnectionLoss => "connection_loss",
        ErrorKind::SessionExpired => "session_expired",
        ErrorKind::NotHeld => "not_held",
        ErrorKind::MemberLost => "member_lost",
        ErrorKind::Timeout => "timeout",
        ErrorKind::Closed => "closed",
        ErrorKind::Other => "other",
    }
}

/// A failure. Its message names the operation, the path and the cause.
#[derive(Clone)]
#[doc(alias = "KeeperException")]
pub struct Error(Box<ErrorInner>);

#[derive(Clone)]
struct ErrorInner {
    kind: ErrorKind,
    operation: &'static str,
    cause: String,
    path: Option<String>,
    failed_op: Option<usize>,
    may_have_applied: bool,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    /// Whether `cause` contains the message of `source`. The source chain then skips `source`, so
    /// that a report of the whole chain has that message once.
    is_source_inlined: bool,
}

impl Error {
    /// Creates an error that reads "cannot `operation`: `cause`", for recipes and tests.
    pub fn new(kind: ErrorKind, operation: &'static str, cause: impl fmt::Display) -> Self {
        Self(Box::new(ErrorInner {
            kind,
            operation,
            cause: cause.to_string(),
            path: None,
            failed_op: None,
            may_have_applied: false,
            source: None,
            is_source_inlined: false,
        }))
    }

    /// Sets the path that the error refers to.
    #[must_use]
    pub fn with_path(mut self, path: impl AsRef<str>) -> Self {
        self.0.path = Some(path.as_ref().to_owned());
        self
    }

    /// Attaches the error that led to this one.
    #[must_use]
    pub fn with_source(
        mut self,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        self.0.source = Some(source.into().into());
        self.0.is_source_inlined = false;
        self
    }

    /// Sets what [`may_have_applied`](Self::may_have_applied) returns.
    #[must_use]
    pub fn with_may_have_applied(mut self, may_have_applied: bool) -> Self {
        self.0.may_have_applied = may_have_applied;
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The path that the error refers to, as the caller passed it: without the namespace.
    pub fn path(&self) -> Option<&str> {
        self.0.path.as_deref()
    }

    /// Whether the cause lies in the connection, the session or the server's current state, and not
    /// in the request. The same work may succeed later, in the next session if need be.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::{ConnectionLoss, ReadOnly, SessionExpired, Throttled};
        matches!(self.kind(), ConnectionLoss | SessionExpired | ReadOnly | Throttled)
    }

    /// Whether the server may have applied the write, or part of it, despite this error. It is also
    /// true of a guaranteed delete that continues in the background.
    ///
    /// When this is `false` the write did not happen and never will.
    ///
    /// ```
    /// # use zk_recipes_types::Error;
    /// fn is_safe_to_repeat(error: &Error) -> bool {
    ///     error.is_transient() && !error.may_have_applied()
    /// }
    /// ```
    pub fn may_have_applied(&self) -> bool {
        self.0.may_have_applied
    }

    /// The zero-based index of the `Op` that made a transaction fail.
    pub fn failed_op(&self) -> Option<usize> {
        self.0.failed_op
    }

    /// Sets what [`failed_op`](Self::failed_op) returns, for recipes and tests.
    #[must_use]
    pub fn with_failed_op(mut self, index: usize) -> Self {
        self.0.failed_op = Some(index);
        self
    }
}

/// Constructors and accessors of [`Error`] for the other `zk-recipes` crates.
pub trait ErrorExt {
    /// An [`InvalidArgument`](ErrorKind::InvalidArgument).
    fn invalid(operation: &'static str, cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::InvalidArgument, operation, cause)
    }

    /// The error for a request of `size` bytes.
    fn too_large(operation: &'static str, size: usize, limit: usize) -> Error {
        let cause = format!(
            "the request has {size} bytes, and the limit is {limit}; to send it, raise \
             `max_request_size` and the servers' `jute.maxbuffer`"
        );
        Error::new(ErrorKind::TooLarge, operation, cause)
    }

    /// The error for a request whose reply was lost, so that its outcome is unknown.
    fn reply_lost() -> Error {
        Error::new(ErrorKind::ConnectionLoss, "send", "the connection broke before the reply came")
    }

    /// The error for an operation that is bound to a session that has ended.
    fn session_ended(operation: &'static str, session: SessionId) -> Error {
        Error::new(ErrorKind::SessionExpired, operation, format!("session {session} has ended"))
    }

    /// Replaces the operation that the message names.
    fn during(self, operation: &'static str) -> Error;

    /// The message without the operation and the path.
    fn cause_text(&self) -> &str;

    /// Attaches `source` without repeating it: if the message already contains the message of
    /// `source`, the source chain starts at the source of `source`.
    fn with_distinct_source(self, source: Box<dyn std::error::Error + Send + Sync>) -> Error;

    /// Suggests the `compressed` option if `data`, which could not be decoded, is gzip.
    fn with_gzip_hint(self, data: &[u8]) -> Error;
}

impl ErrorExt for Error {
    fn during(mut self, operation: &'static str) -> Self {
        self.0.operation = operation;
        self
    }

    fn cause_text(&self) -> &str {
        &self.0.cause
    }

    fn with_distinct_source(self, source: Box<dyn std::error::Error + Send + Sync>) -> Self {
        let is_inlined = self.0.cause.contains(&source.to_string());
        let mut error = self.with_source(source);
        error.0.is_source_inlined = is_inlined;
        error
    }

    fn with_gzip_hint(mut self, data: &[u8]) -> Self {
        const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
        const HINT: &str = "; the data is gzip, so set the `compressed` option";
        if data.starts_with(&GZIP_MAGIC) && !self.0.cause.ends_with(HINT) {
            self.0.cause.push_str(HINT);
        }
        self
    }
}

/// Formats a caller's string quoted, escaped and truncated to 200 characters.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(200) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}", self.0.operation)?;
        if let Some(path) = &self.0.path {
            write!(f, " {}", Quoted(path))?;
        }
        if let Some(index) = self.0.failed_op {
            write!(f, " (op {index} of the transaction)")?;
        }
        write!(f, ": {}", self.0.cause)?;
        if self.0.may_have_applied {
            f.write_str(" (it may have been applied)")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let source = self.0.source.as_deref()?;
        if self.0.is_source_inlined { source.source() } else { Some(source) }
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    fn decode_error(cause: &str) -> Error {
        Error::new(ErrorKind::InvalidData, "decode", cause)
    }

    #[test]
    fn a_source_that_the_message_contains_is_skipped_in_the_chain() {
        let source = decode_error("middle").with_source("root");
        let error = decode_error(&source.to_string()).with_distinct_source(source.into());
        assert_eq!(error.source().unwrap().to_string(), "root");
        assert!(decode_error("root").with_distinct_source("root".into()).source().is_none());
    }

    #[test]
    fn a_source_with_another_message_stays_in_the_chain() {
        let error = decode_error("summary").with_distinct_source("details".into());
        assert_eq!(error.source().unwrap().to_string(), "details");
    }

    #[test]
    fn the_gzip_hint_is_added_once_and_only_for_gzip() {
        assert_eq!(decode_error("invalid").with_gzip_hint(b"\x1f").cause_text(), "invalid");
        let error = decode_error("invalid").with_gzip_hint(b"\x1f\x8b").with_gzip_hint(b"\x1f\x8b");
        assert_eq!(error.to_string().matches("`compressed`").count(), 1);
    }
}
