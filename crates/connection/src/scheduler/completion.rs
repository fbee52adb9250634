//! One request and its completion slot, shared by the caller and the connection's thread.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use zk_recipes_types::{Error, ErrorKind, Result};

use super::options::{FailedAttempt, SendOptions};
use crate::ordering::{PathAccesses, collect_accesses};
use crate::proto::{Effect, Reply, Request};
use crate::runtime::wake_caller;

pub(super) type ReplyFuture = BoxFuture<'static, Result<Reply>>;

/// The requests that follow certain replies to a write's first request, such as the creates of missing
/// parents. The connection's thread starts them, so they do not depend on the caller being polled.
pub(crate) struct Continuation {
    /// It is called with the kind of the first reply's error, if there is one.
    pub(crate) is_needed: fn(Option<ErrorKind>) -> bool,
    /// It is called with the first reply and the write's sequence. Dropping the future that it
    /// returns must stop the requests.
    pub(crate) start: Box<dyn FnOnce(Result<Reply>, u64) -> ReplyFuture + Send>,
}

/// What the caller finds when it polls. The values are boxed to keep queued requests small.
pub(super) enum Completion {
    Reply(Result<Box<Reply>>),
    /// The continuation has started, and this future returns its result.
    Continued(ReplyFuture),
    /// The caller must consult its retry policy.
    Failed(Box<FailedAttempt>),
}

struct Slot {
    completion: Option<Completion>,
    continuation: Option<Continuation>,
    caller: Option<Waker>,
}

pub(super) struct RequestState {
    pub(super) request: Request,
    pub(super) options: SendOptions,
    pub(super) effect: Effect,
    pub(super) submitted_at: Instant,
    pub(super) retry_count: AtomicU32,
    /// Set when the caller has gone. The request is then not sent again.
    pub(super) is_cancelled: AtomicBool,
    has_continuation: bool,
    slot: Mutex<Slot>,
}

impl RequestState {
    pub(super) fn new(
        request: Request,
        options: SendOptions,
        continuation: Option<Continuation>,
        now: Instant,
    ) -> Self {
        let has_continuation = continuation.is_some();
        let begins_write = has_continuation && matches!(request, Request::Exists(_));
        Self {
            effect: if begins_write { Effect::BeginsWrite } else { request.effect() },
            request,
            options,
            submitted_at: now,
            retry_count: AtomicU32::new(0),
            is_cancelled: AtomicBool::new(false),
            has_continuation,
            slot: Mutex::new(Slot { completion: None, continuation, caller: None }),
        }
    }

    /// Whether it is the first request of a write, and so takes part in the write order.
    pub(super) fn is_ordered_write(&self) -> bool {
        self.effect != Effect::Reads && self.options.continues_write.is_none()
    }

    /// The paths of an [ordered write](Self::is_ordered_write).
    pub(super) fn collect_accesses(&self) -> PathAccesses {
        collect_accesses(self.request.write_ops())
    }

    /// Whether later writes on related paths must wait for its reply.
    pub(super) fn expects_continuation(&self) -> bool {
        let is_unlikely = self.options.is_continuation_unlikely.as_ref();
        self.has_continuation && !is_unlikely.is_some_and(|flag| flag.load(Relaxed))
    }

    pub(super) fn poll_completion(&self, cx: &mut Context<'_>) -> Poll<Completion> {
        let mut slot = self.slot.lock();
        if let Some(completion) = slot.completion.take() {
            return Poll::Ready(completion);
        }
        slot.caller = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Stops the continuation, or keeps it from starting. It may hold user code, which must be dropped
    /// on the caller's thread and without the lock.
    pub(super) fn cancel_continuation(&self) {
        if self.has_continuation {
            let mut slot = self.slot.lock();
            let running_and_unstarted = (slot.completion.take(), slot.continuation.take());
            drop(slot);
            drop(running_and_unstarted);
        }
    }

    /// Passes the server's `reply` to the caller or to the continuation. Returns true if that has
    /// started the continuation of the write `sequence`.
    pub(super) fn deliver_reply(&self, reply: Result<Reply>, sequence: u64) -> bool {
        let error_kind = reply.as_ref().err().map(Error::kind);
        let mut is_continued = false;
        self.fill_slot(|slot| {
            match slot.continuation.take_if(|continuation| (continuation.is_needed)(error_kind)) {
                Some(continuation) => {
                    is_continued = true;
                    Completion::Continued((continuation.start)(reply, sequence))
                }
                None => {
                    if let Some(flag) = &self.options.is_continuation_unlikely {
                        flag.store(true, Relaxed);
                    }
                    Completion::Reply(reply.map(Box::new))
                }
            }
        });
        is_continued
    }

    /// Completes the request with a `result` that is not a reply of the server.
    pub(super) fn complete(&self, result: Result<Reply>) {
        self.fill_slot(|_| Completion::Reply(result.map(Box::new)));
    }

    /// Makes the caller consult its retry policy.
    pub(super) fn report_failed_attempt(&self, attempt: FailedAttempt) {
        // The caller may have just given up after an earlier failure. That result must stay.
        let is_final = |completion: &Completion| matches!(completion, Completion::Reply(_));
        self.fill_slot(|slot| {
            slot.completion.take().filter(is_final).unwrap_or(Completion::Failed(Box::new(attempt)))
        });
    }

    fn fill_slot(&self, create_completion: impl FnOnce(&mut Slot) -> Completion) {
        let mut slot = self.slot.lock();
        slot.completion = Some(create_completion(&mut slot));
        let caller = slot.caller.take();
        drop(slot);
        if let Some(caller) = caller {
            wake_caller(caller);
        }
    }
}
