//! How a request is sent and retried.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use zk_recipes_types::{Error, ErrorKind, Result, SessionId};

use crate::ordering::WriteSequence;

/// Each priority has a queue and flow-control windows of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// The application's requests.
    Application,
    /// Clean-up and lease requests, which must not wait behind the application's.
    Internal,
}

/// The input of a retry policy.
#[derive(Debug)]
pub struct FailedAttempt {
    /// Why the attempt has failed.
    pub error: Error,
    /// How many retries there were before it.
    pub retries: u32,
    /// The time since the request was submitted.
    pub elapsed: Duration,
}

/// Returns the delay before the next attempt, or `None` to give up.
pub type RetryRule = Arc<dyn Fn(&FailedAttempt) -> Option<Duration> + Send + Sync>;

/// When an operation fails with `Timeout`.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    pub(crate) at: Instant,
    /// When the operation began, which can be before this request.
    pub(crate) started_at: Instant,
}

impl Deadline {
    /// The error to report at `now`.
    pub(crate) fn to_error(self, now: Instant) -> Error {
        let elapsed = now.saturating_duration_since(self.started_at);
        Error::new(
            ErrorKind::Timeout,
            "send",
            format!("the deadline has passed after {elapsed:.1?}"),
        )
    }
}

#[derive(Clone)]
pub(crate) struct SendOptions {
    pub(crate) priority: Priority,
    /// The only session in which the request may be sent, if it is bound to one.
    pub(crate) session: Option<SessionId>,
    /// The only TCP connection on which the request may be sent, if it is bound to one.
    pub(crate) connection_number: Option<u64>,
    /// The request is never sent after it.
    pub(crate) deadline: Option<Deadline>,
    /// It runs on the connection's thread, so it must hold no user code. With `None`, the caller's
    /// task consults its retry policy instead.
    pub(crate) retry_rule: Option<RetryRule>,
    /// Whether the request is sent again although it may have applied.
    pub(crate) is_idempotent: bool,
    /// Whether the request is retried although a later write on a related path has been answered.
    pub(crate) allow_reordering: bool,
    /// The write whose continuation this request belongs to. It takes that write's position.
    pub(crate) continues_write: Option<WriteSequence>,
    /// While a request with a continuation is in flight, later writes on related paths wait, unless
    /// this flag is set. A reply that needs no continuation sets it.
    pub(crate) is_continuation_unlikely: Option<Arc<AtomicBool>>,
}

impl SendOptions {
    /// Checks that the request may be sent at `now`, on the TCP connection `connection_number`.
    pub(super) fn check_sendable(&self, now: Instant, connection_number: u64) -> Result<()> {
        if let Some(deadline) = self.deadline.filter(|deadline| deadline.at <= now) {
            Err(deadline.to_error(now))
        } else if self.connection_number.is_some_and(|expected| expected != connection_number) {
            let cause = "the connection broke before the request was sent";
            Err(Error::new(ErrorKind::ConnectionLoss, "send", cause))
        } else {
            Ok(())
        }
    }
}
