//! The requests that wait to be sent, in the order in which they were submitted.
//!
//! A request keeps its position through disconnects and retries. It leaves the queue either because
//! the connection's thread takes it or because its caller cancels it, under one lock. So no request is
//! sent after its caller has gone, and the queue holds no more requests than the application holds futures.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use zk_recipes_types::__private::ErrorExt;
use zk_recipes_types::{Error, ErrorKind, Result, SessionId, ZPath};

use super::completion::RequestState;
use super::entry::{Entry, MAX_BLOCKING_DELAY};
use super::options::{FailedAttempt, Priority, SendOptions};
use super::priority_queue::PriorityQueue;
use crate::ordering::{SequenceNumber, WriteClass, WriteOrder, WriteSequence};
use crate::proto::{Access, Reply};
use crate::recovery::{Action, Resolution};
use crate::runtime::watch_channel;
use crate::telemetry::Counters;

/// During an outage, the queue is scanned for timed-out requests at most this often in one timeout.
const MAX_SCANS_PER_TIMEOUT: u32 = 100;

pub(crate) struct RequestQueue(Mutex<QueueState>);

impl RequestQueue {
    pub(crate) fn new(counters: Arc<Counters>) -> Self {
        Self(Mutex::new(QueueState {
            queues: Default::default(),
            order: WriteOrder::default(),
            last_sequence: 0,
            connection_number: 0,
            session: None,
            sender_waker: None,
            deferred: Vec::new(),
            counters,
        }))
    }

    pub(super) fn lock(&self) -> QueueGuard<'_> {
        QueueGuard { state: self.0.lock(), deferred: DeferredWakes(Vec::new()) }
    }

    /// A number that identifies the current TCP connection.
    pub(crate) fn connection_number(&self) -> u64 {
        self.lock().connection_number
    }

    /// Returns a position after all writes so far.
    pub(crate) fn next_write_sequence(&self) -> WriteSequence {
        WriteSequence(self.lock().allocate_sequence())
    }

    /// Waits until `find_blocker` returns no unfinished write.
    pub(super) async fn wait_for_writes(&self, find_blocker: impl Fn(&WriteOrder) -> Option<u64>) {
        let subscribe_to_blocker = || {
            let order = &mut self.lock().order;
            find_blocker(order).map(|sequence| order.subscribe(sequence))
        };
        while let Some(mut finished) = subscribe_to_blocker() {
            let _ = finished.changed().await;
        }
    }

    /// Waits for the background deletes that have begun so far on paths related to `path`.
    pub(crate) async fn wait_for_deletes(&self, path: ZPath) {
        let accesses = [(path, Access::Change)];
        let end = self.next_write_sequence().0;
        self.wait_for_writes(|order| {
            order.background_deletes.find_conflicts(&accesses, 0..end).next()
        })
        .await;
    }

    /// Counts a failed attempt for each request that has waited for `timeout` in the outage that began
    /// at `outage_start`. `create_error` is given the time that the request has been without a
    /// connection. Returns the time at which to call this again.
    pub(crate) fn handle_connection_timeouts(
        &self,
        now: Instant,
        outage_start: Instant,
        timeout: Duration,
        create_error: impl Fn(Duration) -> Error,
    ) -> Instant {
        let mut queue = self.lock();
        // A request that is retried now can time out at any time from this one on.
        let mut next_scan = now + timeout.min(MAX_BLOCKING_DELAY);
        let timed_out = queue.remove_matching(|entry| {
            let deadline = entry.connection_deadline(outage_start, timeout);
            if deadline > now {
                next_scan = next_scan.min(deadline);
            }
            deadline <= now
        });
        for entry in timed_out {
            let error = create_error(now - entry.state.submitted_at.max(outage_start));
            if entry.is_unconfirmable() {
                queue.fail(entry, error);
            } else {
                queue.retry(entry, error, now);
            }
        }
        next_scan.max(now + (timeout / MAX_SCANS_PER_TIMEOUT).min(MAX_BLOCKING_DELAY))
    }

    /// Records a new TCP connection, or with `None` the loss of the session. If the session has changed,
    /// it fails the requests that are bound to the previous one.
    pub(crate) fn set_session(&self, session: Option<SessionId>) {
        let mut queue = self.lock();
        queue.connection_number += 1;
        let previous = std::mem::replace(&mut queue.session, session);
        let Some(ended) = previous.filter(|_| previous != session) else { return };
        for entry in queue.remove_matching(|entry| entry.state.options.session.is_some()) {
            queue.fail(entry, Error::session_ended("send", ended));
        }
    }

    /// Fails the queued requests of `priority`, and all later ones, with `cause`.
    pub(crate) fn close(&self, priority: Priority, cause: &Error) {
        let mut queue = self.lock();
        queue.with_priority(priority).close_cause.get_or_insert_with(|| cause.clone());
        for entry in queue.with_priority(priority).remove_matching(|_| true) {
            queue.fail(entry, cause.clone());
        }
        // These writes can send nothing more, so no release needs to wait until their tasks notice.
        let classes = [WriteClass::Compound, WriteClass::InnerRelease];
        let stopped: Vec<_> =
            classes.iter().flat_map(|class| queue.order.list_unfinished(*class)).collect();
        for sequence in stopped {
            queue.finish_write(sequence);
        }
    }
}

pub(super) struct QueueState {
    /// Indexed by `Priority`.
    queues: [PriorityQueue; 2],
    pub(super) order: WriteOrder,
    last_sequence: u64,
    connection_number: u64,
    session: Option<SessionId>,
    /// Wakes the connection's thread when there may be more to send.
    sender_waker: Option<Waker>,
    deferred: Vec<DeferredWake>,
    counters: Arc<Counters>,
}

impl QueueState {
    pub(super) fn with_priority(&mut self, priority: Priority) -> &mut PriorityQueue {
        &mut self.queues[priority as usize]
    }

    pub(super) fn contains(&self, sequence_number: SequenceNumber) -> bool {
        self.queues.iter().any(|queue| queue.contains(sequence_number))
    }

    fn remove_matching(&mut self, mut predicate: impl FnMut(&Entry) -> bool) -> Vec<Entry> {
        self.queues.iter_mut().flat_map(|queue| queue.remove_matching(&mut predicate)).collect()
    }

    pub(super) fn allocate_sequence(&mut self) -> u64 {
        self.last_sequence += 1;
        self.last_sequence
    }

    /// Adds a new request, and returns its position.
    pub(super) fn push(&mut self, state: Arc<RequestState>) -> SequenceNumber {
        let sequence = self.allocate_sequence();
        let sequence_number = match state.options.continues_write {
            Some(write) => SequenceNumber { sequence: write.0, step: sequence },
            None => SequenceNumber { sequence, step: 0 },
        };
        if state.is_ordered_write() {
            self.order.begin_write(sequence, WriteClass::Request);
        }
        let entry = Entry::new(sequence_number, state);
        match self.find_terminal_error(&entry.state.options) {
            Some(error) => self.fail(entry, error),
            None => self.insert(entry),
        }
        sequence_number
    }

    /// Puts a request back at its position.
    pub(super) fn insert(&mut self, entry: Entry) {
        self.with_priority(entry.state.options.priority).insert(entry);
    }

    /// Returns an error if the request's queue is closed, or its session has ended.
    fn find_terminal_error(&self, options: &SendOptions) -> Option<Error> {
        let close_cause = self.queues[options.priority as usize].close_cause.clone();
        let ended_session = options.session.filter(|session| self.session != Some(*session));
        close_cause.or(ended_session.map(|session| Error::session_ended("send", session)))
    }

    /// Takes the oldest request of `priority`, if `has_capacity` accepts it and no earlier write blocks
    /// it. If the connection `is_read_only`, no write blocks another, since the server refuses them all.
    pub(super) fn pop_sendable(
        &mut self,
        now: Instant,
        priority: Priority,
        is_read_only: bool,
        has_capacity: impl Fn(&RequestState) -> bool,
    ) -> Option<Entry> {
        loop {
            let queue = &mut self.queues[priority as usize];
            let Entry { sequence_number, state, .. } =
                queue.peek_ready(now).filter(|first| has_capacity(&first.state))?;
            let sequence = sequence_number.sequence;
            if let Err(error) = state.options.check_sendable(now, self.connection_number) {
                let entry = queue.pop_first()?;
                self.fail(entry, error);
                continue;
            }
            let blocking_writes = &mut self.order.blocking_writes;
            if state.is_ordered_write()
                && (!blocking_writes.is_empty() || state.expects_continuation())
            {
                let accesses = state.collect_accesses();
                let blocker = blocking_writes.find_conflicts(&accesses, 0..sequence).next();
                if let Some(blocker) = blocker.filter(|_| !is_read_only) {
                    queue.cap_retry_delay(blocker);
                    return None;
                }
                // A write that was throttled has blocked others until now.
                blocking_writes.remove(sequence);
                if state.expects_continuation() {
                    blocking_writes.insert(sequence, accesses);
                }
            }
            return queue.pop_first();
        }
    }

    /// Makes the next change of the queue wake `waker`. Returns the earliest end of a retry delay after `now`.
    pub(super) fn register_sender(&mut self, waker: &Waker, now: Instant) -> Option<Instant> {
        self.sender_waker = Some(waker.clone());
        self.queues.iter().filter_map(|queue| queue.next_retry_at(now)).min()
    }

    pub(super) fn wake_sender(&mut self) {
        self.deferred.extend(self.sender_waker.take().map(DeferredWake::Sender));
    }

    /// Queues a request again after `error`, if its retry policy agrees.
    pub(super) fn retry(&mut self, mut entry: Entry, error: Error, now: Instant) {
        let state = entry.state.clone();
        if let Some(terminal_error) = self.find_terminal_error(&state.options) {
            return self.fail(entry, terminal_error);
        }
        let attempt = entry.record_failure(&error, now);
        let delay = match &state.options.retry_rule {
            _ if state.is_cancelled.load(Relaxed) => None,
            Some(rule) => rule(&attempt).inspect(|_| self.count_retry(&state)),
            None => {
                self.deferred.push(DeferredWake::FailedAttempt(state.clone(), attempt));
                Some(MAX_BLOCKING_DELAY)
            }
        };
        let Some(delay) = delay else { return self.fail(entry, error) };
        entry.set_retry_delay(delay);
        match error.kind() {
            ErrorKind::Throttled => {
                self.with_priority(state.options.priority).insert_delayed(entry)
            }
            _ => self.insert(entry),
        }
    }

    pub(super) fn count_retry(&self, state: &RequestState) {
        self.counters.retries.fetch_add(1, Relaxed);
        state.retry_count.fetch_add(1, Relaxed);
    }

    /// Acts on what `recovery` has decided for in-doubt writes.
    pub(super) fn apply_resolutions(&mut self, resolutions: Vec<Resolution>) {
        for Resolution { sequence_number, action, may_have_applied } in resolutions {
            let entry = self.queues.iter_mut().find_map(|queue| queue.remove(sequence_number));
            let Some(mut entry) = entry else { continue };
            entry.is_in_doubt = false;
            entry.is_repeat |= may_have_applied;
            match action {
                Action::Resend => self.insert(entry),
                Action::Succeed(node) => match entry.state.request.reconstruct_reply(node) {
                    Some(reply) => self.complete(entry, Ok(reply)),
                    None => self.fail(entry, Error::reply_lost()),
                },
                Action::Fail(error) => self.fail(entry, error),
            }
        }
    }

    pub(super) fn fail(&mut self, entry: Entry, error: Error) {
        let error = error.with_may_have_applied(entry.may_have_applied());
        self.complete(entry, Err(error));
    }

    fn complete(&mut self, entry: Entry, result: Result<Reply>) {
        self.finish_request(&entry);
        self.deferred.push(DeferredWake::Complete(entry.state, result));
    }

    /// Call it for a request that will not be sent again, unless its continuation has started.
    pub(super) fn finish_request(&mut self, entry: &Entry) {
        if entry.state.is_ordered_write() {
            self.finish_write(entry.sequence_number.sequence);
        }
    }

    /// Wakes everything that waits for the write `sequence`.
    pub(super) fn finish_write(&mut self, sequence: u64) {
        if !self.order.blocking_writes.is_empty() {
            self.wake_sender();
        }
        self.deferred.extend(self.order.finish_write(sequence).map(DeferredWake::WriteFinished));
    }
}

/// A wake that runs after the lock is released, because the woken code may take the lock.
enum DeferredWake {
    Complete(Arc<RequestState>, Result<Reply>),
    FailedAttempt(Arc<RequestState>, FailedAttempt),
    WriteFinished(watch_channel::Sender<()>),
    Sender(Waker),
}

struct DeferredWakes(Vec<DeferredWake>);

impl Drop for DeferredWakes {
    fn drop(&mut self) {
        for wake in self.0.drain(..) {
            match wake {
                DeferredWake::Complete(state, result) => state.complete(result),
                DeferredWake::FailedAttempt(state, attempt) => state.report_failed_attempt(attempt),
                DeferredWake::WriteFinished(waiters) => drop(waiters),
                DeferredWake::Sender(waker) => waker.wake(),
            }
        }
    }
}

/// When it is dropped, it publishes the number of queued requests, unlocks, and runs the deferred wakes.
pub(super) struct QueueGuard<'a> {
    state: MutexGuard<'a, QueueState>,
    /// Fields are dropped in order, so this is dropped without the lock.
    deferred: DeferredWakes,
}

impl Deref for QueueGuard<'_> {
    type Target = QueueState;

    fn deref(&self) -> &QueueState {
        &self.state
    }
}

impl DerefMut for QueueGuard<'_> {
    fn deref_mut(&mut self) -> &mut QueueState {
        &mut self.state
    }
}

impl Drop for QueueGuard<'_> {
    fn drop(&mut self) {
        let queued_count = self.queues.iter().map(PriorityQueue::len).sum();
        self.counters.waiting_requests.store(queued_count, Relaxed);
        self.deferred.0 = std::mem::take(&mut self.state.deferred);
    }
}
