//! The caller's end of a request.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::FutureExt;
use zk_recipes_types::Result;

use super::completion::{Completion, Continuation, ReplyFuture, RequestState};
use super::options::{FailedAttempt, SendOptions};
use super::queue::RequestQueue;
use crate::ordering::SequenceNumber;
use crate::proto::{Effect, Reply, Request};
use crate::runtime::time::{self, Timer};

/// The reply to a request. Dropping it cancels the request, unless that is in flight.
///
/// Its error says `may_have_applied` if the request is a write whose outcome is unknown.
#[must_use = "dropping it cancels the request"]
pub(crate) struct PendingReply {
    state: Arc<RequestState>,
    queue: Arc<RequestQueue>,
    stage: Stage,
}

enum Stage {
    Waiting {
        sequence_number: SequenceNumber,
        deadline_timer: Option<Box<Timer>>,
    },
    /// The continuation is running, and enforces the deadline itself.
    Continued(ReplyFuture),
    Done,
}

impl PendingReply {
    /// Adds `request` to `queue`, which fixes its position.
    pub(crate) fn enqueue(
        queue: &Arc<RequestQueue>,
        request: Request,
        options: SendOptions,
        continuation: Option<Continuation>,
    ) -> Self {
        let deadline_timer = options.deadline.map(|deadline| Box::new(Timer::at(deadline.at)));
        let state = Arc::new(RequestState::new(request, options, continuation, time::now()));
        let mut locked_queue = queue.lock();
        let sequence_number = locked_queue.push(state.clone());
        locked_queue.wake_sender();
        drop(locked_queue);
        Self {
            state,
            queue: queue.clone(),
            stage: Stage::Waiting { sequence_number, deadline_timer },
        }
    }

    pub(crate) fn retry_count(&self) -> u32 {
        self.state.retry_count.load(Relaxed)
    }

    /// If the request has no [rule](SendOptions::retry_rule), `retry_policy` is called after each
    /// failure. A request that is not polled within a second of a failure is retried.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        retry_policy: impl Fn(FailedAttempt) -> Option<Duration>,
    ) -> Poll<Result<Reply>> {
        loop {
            let (sequence_number, deadline_timer) = match &mut self.stage {
                Stage::Waiting { sequence_number, deadline_timer } => {
                    (*sequence_number, deadline_timer)
                }
                Stage::Continued(result) => return result.poll_unpin(cx),
                Stage::Done => return Poll::Pending,
            };
            match self.state.poll_completion(cx) {
                Poll::Ready(Completion::Reply(reply)) => {
                    self.stage = Stage::Done;
                    return Poll::Ready(reply.map(|reply| *reply));
                }
                Poll::Ready(Completion::Continued(result)) => self.stage = Stage::Continued(result),
                Poll::Ready(Completion::Failed(attempt)) => {
                    let error = attempt.error.clone();
                    // The policy is user code, so it runs before the lock is taken.
                    let delay = retry_policy(*attempt);
                    let mut queue = self.queue.lock();
                    let own_queue = queue.with_priority(self.state.options.priority);
                    if let Some(delay) = delay {
                        own_queue.set_retry_delay(sequence_number, delay);
                        queue.count_retry(&self.state);
                    } else if let Some(entry) = own_queue.remove(sequence_number) {
                        queue.fail(entry, error);
                    }
                    queue.wake_sender();
                }
                Poll::Pending
                    if deadline_timer
                        .as_mut()
                        .is_some_and(|timer| timer.poll_unpin(cx).is_ready())
                        && let Some(deadline) = self.state.options.deadline =>
                {
                    let error = deadline.to_error(time::now());
                    return Poll::Ready(Err(error.with_may_have_applied(self.cancel())));
                }
                Poll::Pending => return Poll::Pending,
            }
        }
    }

    /// Keeps the request from being sent from now on. Returns true if it may have applied.
    fn cancel(&mut self) -> bool {
        self.state.cancel_continuation();
        let Stage::Waiting { sequence_number, .. } =
            std::mem::replace(&mut self.stage, Stage::Done)
        else {
            return false;
        };
        let mut queue = self.queue.lock();
        self.state.is_cancelled.store(true, Relaxed);
        let Some(entry) = queue.with_priority(self.state.options.priority).remove(sequence_number)
        else {
            return self.state.effect != Effect::Reads;
        };
        queue.finish_request(&entry);
        queue.wake_sender();
        entry.may_have_applied()
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        self.cancel();
    }
}
