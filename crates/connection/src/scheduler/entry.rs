//! A request in the queue or in flight, with the state of its retries.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use zk_recipes_types::Error;

use super::completion::RequestState;
use super::options::FailedAttempt;
use crate::ordering::SequenceNumber;
use crate::proto::{CreateSemantics, WriteOpRef};
use crate::recovery::{InDoubtWrite, StateAtDisconnect};

/// The longest retry delay of a request while others wait behind it. It is also how long a caller has
/// to consult its retry policy, after which the request is retried.
pub(crate) const MAX_BLOCKING_DELAY: Duration = Duration::from_secs(1);
/// The reconnect timeout for an in-doubt transaction or unprotected sequential create. A read-back can
/// never confirm that these have applied, so they fail early with `may_have_applied`.
const READ_BACK_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Entry {
    pub(super) sequence_number: SequenceNumber,
    pub(super) state: Arc<RequestState>,
    /// When it was submitted, or last failed.
    pub(super) queued_at: Instant,
    /// How long after `queued_at` it may be sent.
    pub(super) retry_delay: Duration,
    /// Whether it is a write whose reply was lost, and which has not been resolved yet.
    pub(super) is_in_doubt: bool,
    /// Whether it is being repeated although an earlier attempt may have applied.
    pub(super) is_repeat: bool,
}

impl Entry {
    pub(super) fn new(sequence_number: SequenceNumber, state: Arc<RequestState>) -> Self {
        Self {
            sequence_number,
            queued_at: state.submitted_at,
            state,
            retry_delay: Duration::ZERO,
            is_in_doubt: false,
            is_repeat: false,
        }
    }

    pub(super) fn may_have_applied(&self) -> bool {
        self.is_in_doubt || self.is_repeat
    }

    pub(super) fn set_retry_delay(&mut self, delay: Duration) {
        // A longer delay could overflow `Instant`.
        self.retry_delay = delay.min(Duration::from_secs(u32::MAX.into()));
    }

    pub(super) fn retry_at(&self) -> Instant {
        self.queued_at + self.retry_delay
    }

    /// When the current attempt has waited too long for a connection.
    pub(super) fn connection_deadline(&self, outage_start: Instant, timeout: Duration) -> Instant {
        if self.is_unconfirmable() {
            self.queued_at + timeout.min(READ_BACK_TIMEOUT)
        } else {
            self.retry_at().max(outage_start) + timeout
        }
    }

    /// Whether it is an in-doubt write that a read-back can never find applied.
    pub(super) fn is_unconfirmable(&self) -> bool {
        let has_unknown_name = |write_op: WriteOpRef<'_>| {
            matches!(write_op, WriteOpRef::Create(create)
                if create.sequential && create.semantics != CreateSemantics::Protected)
        };
        let RequestState { request, options, .. } = &*self.state;
        self.is_in_doubt
            && !options.is_idempotent
            && (request.is_transaction() || request.write_ops().all(has_unknown_name))
    }

    /// Records a failure at `now`, and describes it for a retry policy.
    pub(super) fn record_failure(&mut self, error: &Error, now: Instant) -> FailedAttempt {
        self.queued_at = now;
        FailedAttempt {
            error: error.clone().with_may_have_applied(self.may_have_applied()),
            retries: self.state.retry_count.load(Relaxed),
            elapsed: now - self.state.submitted_at,
        }
    }

    pub(super) fn to_in_doubt_write(&self, state: StateAtDisconnect) -> InDoubtWrite {
        InDoubtWrite {
            sequence_number: self.sequence_number,
            request: self.state.request.clone(),
            state,
            is_idempotent: self.state.options.is_idempotent,
            allow_reordering: self.state.options.allow_reordering,
        }
    }
}
