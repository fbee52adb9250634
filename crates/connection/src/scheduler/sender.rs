//! Sending the queued requests on one TCP connection, and delivering their replies.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use zk_recipes_types::__private::ErrorExt;
use zk_recipes_types::{Error, ErrorKind, Result};

use super::completion::{ReplyFuture, RequestState};
use super::entry::Entry;
use super::options::Priority;
use super::queue::{QueueState, RequestQueue};
use super::window::{SendRecord, Window};
use crate::limits::{Admission, TxnSizeLimiter, TxnSizeLimits};
use crate::ordering::{RetryDecision, ThrottledWrites};
use crate::proto::{Effect, Reply, Request};
use crate::recovery::{
    InDoubtWrites, ReadBack, StateAtDisconnect, overtaken_error, read_back_nodes,
};
use crate::runtime::time;
use crate::transport::{Pipeline, Server, send_until_not_throttled};

/// The maximum load of each of the application's windows: 4,096 small requests, or 8 MiB of writes.
const MAX_APPLICATION_LOAD: usize = 4096;
/// The load that may be sent before the first reply, if the replies are known to be small.
const INITIAL_SMALL_REPLY_LOAD: usize = 1024;
const MAX_INTERNAL_LOAD: usize = 1024;

/// Each priority has one window for small replies, and one for replies that may be large.
fn get_window_index(state: &RequestState) -> usize {
    2 * state.options.priority as usize + usize::from(state.request.may_have_large_reply())
}

/// What the sender of each TCP connection passes to the next.
#[derive(Default)]
pub(crate) struct SenderHandover {
    in_doubt_writes: InDoubtWrites,
    /// An upper bound on the size of the list of the session's ephemeral paths.
    ephemeral_bytes: usize,
}

impl SenderHandover {
    pub(crate) fn handle_session_loss(&mut self, queue: &RequestQueue) {
        let mut queue = queue.lock();
        let resolutions = self.in_doubt_writes.handle_session_loss(|number| queue.contains(number));
        queue.apply_resolutions(resolutions);
        self.ephemeral_bytes = 0;
    }
}

struct InFlightRequest {
    entry: Entry,
    send_record: SendRecord,
    /// Whether the request itself has been answered, and its [follow-up](Server::start_follow_up) is in flight.
    is_follow_up: bool,
}

enum ReplyStatus {
    Completed,
    /// The continuation has started, and will finish the write.
    Continued,
    Throttled(Error),
}

/// The error that has shown the connection to be broken.
struct ConnectionFailure {
    error: Error,
    /// The request that got the error, unless that was a read of the sender's own.
    request: Option<InFlightRequest>,
}

pub(crate) struct RequestSender {
    queue: Arc<RequestQueue>,
    server: Arc<Server>,
    handover: Arc<Mutex<SenderHandover>>,
    /// The read-back of the previous connection's in-doubt writes. No queued request is sent until it ends.
    read_back: Option<BoxFuture<'static, Result<ReadBack>>>,
    txn_size_limiter: TxnSizeLimiter,
    /// Nothing is sent while it runs, so its reply covers every create that has been sent.
    ephemeral_listing: Option<ReplyFuture>,
    windows: [Window; 4],
    in_flight: Pipeline<InFlightRequest, Result<Reply>>,
    reply_count: u64,
    throttled_writes: ThrottledWrites<(Entry, Error)>,
    /// The earliest end of a queued request's retry delay.
    next_retry_at: Option<Instant>,
    failure: Option<ConnectionFailure>,
}

impl RequestSender {
    /// `create_window` is given the maximum load of each window.
    pub(crate) fn new(
        queue: Arc<RequestQueue>,
        server: &Arc<Server>,
        handover: &Arc<Mutex<SenderHandover>>,
        txn_size_limits: TxnSizeLimits,
        create_window: impl Fn(usize) -> Window,
    ) -> Self {
        let previous = handover.lock();
        let read_back = previous.in_doubt_writes.get_unresolved().map(|writes| {
            let server = server.clone();
            async move { read_back_nodes(&*server.requests, &writes).await }.boxed()
        });
        Self {
            queue,
            server: server.clone(),
            handover: handover.clone(),
            read_back,
            txn_size_limiter: TxnSizeLimiter::new(txn_size_limits, previous.ephemeral_bytes),
            ephemeral_listing: None,
            windows: [
                create_window(MAX_APPLICATION_LOAD).with_initial_load(INITIAL_SMALL_REPLY_LOAD),
                create_window(MAX_APPLICATION_LOAD),
                create_window(MAX_INTERNAL_LOAD).with_fixed_size(),
                create_window(MAX_INTERNAL_LOAD),
            ],
            in_flight: Pipeline::default(),
            reply_count: 0,
            throttled_writes: ThrottledWrites::new(),
            next_retry_at: None,
            failure: None,
        }
    }

    /// Sends the requests that the windows have capacity for. Returns true if there were any.
    pub(crate) fn send_requests(&mut self, cx: &mut Context<'_>, now: Instant) -> bool {
        if self.poll_ready(cx).is_pending() {
            return false;
        }
        let is_read_only = self.server.session.is_read_only;
        let mut admitted = Vec::new();
        let mut queue = self.queue.lock();
        'priorities: for priority in [Priority::Internal, Priority::Application] {
            while let Some(entry) = queue.pop_sendable(now, priority, is_read_only, |state| {
                self.windows[get_window_index(state)].capacity(now) > 0
            }) {
                let RequestState { request, effect, submitted_at, .. } = &*entry.state;
                let admission = match effect {
                    Effect::Writes => {
                        self.txn_size_limiter.admit_write(request, *submitted_at, now)
                    }
                    Effect::Reads | Effect::BeginsWrite => Admission::Send,
                };
                match admission {
                    Admission::Send => {
                        let window = &mut self.windows[get_window_index(&entry.state)];
                        let send_record = window.handle_send(now, request.load());
                        admitted.push(InFlightRequest { entry, send_record, is_follow_up: false });
                    }
                    Admission::Reject(error) => queue.fail(entry, error),
                    Admission::ListEphemerals => {
                        let server = self.server.clone();
                        self.ephemeral_listing = Some(Box::pin(async move {
                            send_until_not_throttled(&*server.requests, Request::ListEphemerals)
                                .await
                        }));
                        queue.insert(entry);
                        cx.waker().wake_by_ref();
                        break 'priorities;
                    }
                }
            }
        }
        self.next_retry_at = queue.register_sender(cx.waker(), now);
        drop(queue);
        let has_sent = !admitted.is_empty();
        for request in admitted {
            let server = self.server.clone();
            let state = request.entry.state.clone();
            self.in_flight.push(request, async move { server.execute(&state.request).await });
        }
        has_sent
    }

    /// The times at which [`send_requests`](Self::send_requests) may have more to send without a new reply.
    pub(crate) fn timeouts(&self) -> impl Iterator<Item = Instant> {
        self.windows.iter().filter_map(Window::backoff_end).chain(self.next_retry_at)
    }

    /// Ready when the in-doubt writes are resolved, and the session's ephemeral nodes are not being listed.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let result = ready!(self.poll_ephemeral_listing(cx)).and(ready!(self.poll_recovery(cx)));
        if let Err(error) = result {
            self.failure.get_or_insert(ConnectionFailure { error, request: None });
            cx.waker().wake_by_ref();
        }
        if self.failure.is_none() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// If the server refuses the listing, the upper bound stays. Only a broken connection is an error.
    fn poll_ephemeral_listing(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Some(listing) = &mut self.ephemeral_listing else { return Poll::Ready(Ok(())) };
        let reply = ready!(listing.poll_unpin(cx));
        self.ephemeral_listing = None;
        match reply {
            Ok(paths) => self.txn_size_limiter.ephemeral_bytes = paths.size(),
            Err(error) if error.kind() == ErrorKind::ConnectionLoss => {
                return Poll::Ready(Err(error));
            }
            Err(_) => {}
        }
        Poll::Ready(Ok(()))
    }

    /// Completes or requeues the previous connection's in-doubt writes, once their nodes are read back.
    fn poll_recovery(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Some(read_back) = &mut self.read_back else { return Poll::Ready(Ok(())) };
        let read_back = ready!(read_back.poll_unpin(cx));
        self.read_back = None;
        let session = Some(self.server.session.id);
        let in_doubt_writes = &mut self.handover.lock().in_doubt_writes;
        let mut queue = self.queue.lock();
        let resolutions =
            in_doubt_writes.resolve(&read_back?, session, |number| queue.contains(number));
        queue.apply_resolutions(resolutions);
        Poll::Ready(Ok(()))
    }

    /// Delivers the replies that have arrived. Returns false if the connection is broken.
    pub(crate) fn receive_replies(&mut self, now: Instant) -> bool {
        let mut answered = Vec::new();
        while self.failure.is_none()
            && let Some((request, reply)) = self.in_flight.pop()
        {
            let state = &request.entry.state;
            let window = &mut self.windows[get_window_index(state)];
            match reply {
                Err(error) if error.kind() == ErrorKind::ConnectionLoss => {
                    self.failure = Some(ConnectionFailure { error, request: Some(request) });
                }
                Err(error) if error.kind() == ErrorKind::Throttled => {
                    window.handle_throttled(now, request.send_record);
                    answered.push((request.entry, ReplyStatus::Throttled(error)));
                }
                Ok(reply)
                    if !request.is_follow_up
                        && let Some(follow_up) =
                            self.server.start_follow_up(&state.request, &reply) =>
                {
                    // Its reply comes after those of all requests in flight, so it goes to the back.
                    self.in_flight
                        .push(InFlightRequest { is_follow_up: true, ..request }, follow_up);
                }
                reply => {
                    let byte_count = state.request.size() + reply.as_ref().map_or(0, Reply::size);
                    window.handle_reply(now, request.send_record, byte_count);
                    let status = self.deliver_reply(&request.entry, reply);
                    answered.push((request.entry, status));
                }
            }
        }
        if !answered.is_empty() {
            self.update_queue(answered, now);
        }
        self.failure.is_none()
    }

    fn deliver_reply(&self, entry: &Entry, reply: Result<Reply>) -> ReplyStatus {
        let state = &entry.state;
        if let Ok(reply) = &reply {
            let stat_cache = &mut self.handover.lock().in_doubt_writes.stat_cache;
            state.request.visit_stats(reply, |observed| stat_cache.record_stat(observed));
        }
        let reply = reply.map_err(|error| {
            let is_timed_out_write =
                error.kind() == ErrorKind::Timeout && state.effect == Effect::Writes;
            error.with_may_have_applied(entry.is_repeat || is_timed_out_write)
        });
        let is_continued = state.deliver_reply(reply, entry.sequence_number.sequence);
        if is_continued { ReplyStatus::Continued } else { ReplyStatus::Completed }
    }

    /// Finishes the `answered` requests, and retries those that were throttled, under one lock.
    fn update_queue(&mut self, answered: Vec<(Entry, ReplyStatus)>, now: Instant) {
        self.reply_count += answered.len() as u64;
        let unanswered_count = self.in_flight.len() + usize::from(self.failure.is_some());
        let final_reply_count = self.reply_count + unanswered_count as u64;
        // These are dropped without the lock, since they may hold the last reference to a large reply.
        let mut delivered = Vec::with_capacity(answered.len());
        let mut queue = self.queue.lock();
        for (entry, status) in answered {
            let sequence = entry.sequence_number.sequence;
            let is_ordered_write = entry.state.is_ordered_write();
            match status {
                ReplyStatus::Throttled(error)
                    if is_ordered_write && !entry.state.options.allow_reordering =>
                {
                    let accesses = entry.state.collect_accesses();
                    queue.order.blocking_writes.insert(sequence, accesses.clone());
                    self.throttled_writes.add(
                        sequence,
                        accesses,
                        final_reply_count,
                        (entry, error),
                    );
                }
                ReplyStatus::Throttled(error) => queue.retry(entry, error, now),
                ReplyStatus::Completed | ReplyStatus::Continued => {
                    if is_ordered_write {
                        self.throttled_writes
                            .handle_reply(sequence, || entry.state.collect_accesses());
                    }
                    if matches!(status, ReplyStatus::Completed) {
                        queue.finish_request(&entry);
                    }
                    delivered.push(entry);
                }
            }
        }
        while let Some((entry, error)) =
            pop_retryable(&mut self.throttled_writes, self.reply_count, &mut queue)
        {
            queue.retry(entry, error, now);
        }
    }

    /// Records the highest zxid that a subscription has received. Call it only when every reply before
    /// that one has been [received](Self::receive_replies).
    pub(crate) fn record_subscription_zxid(&self, zxid: i64) {
        self.handover.lock().in_doubt_writes.stat_cache.record_uncached_zxid(zxid);
    }

    pub(crate) fn in_flight_count(&self) -> usize {
        self.in_flight.len()
            + usize::from(self.read_back.is_some() || self.ephemeral_listing.is_some())
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }
}

/// Returns the oldest throttled write that may be retried after `reply_count` replies, and fails the
/// overtaken writes before it.
fn pop_retryable(
    throttled_writes: &mut ThrottledWrites<(Entry, Error)>,
    reply_count: u64,
    queue: &mut QueueState,
) -> Option<(Entry, Error)> {
    loop {
        match throttled_writes.pop_decided(reply_count)? {
            (write, RetryDecision::Retry) => return Some(write),
            ((entry, _), RetryDecision::Overtaken) => {
                queue.fail(entry, overtaken_error(ErrorKind::Throttled))
            }
        }
    }
}

/// Requeues the requests whose replies are lost, and passes the writes among them to `recovery`.
impl Drop for RequestSender {
    fn drop(&mut self) {
        let failure = self.failure.take();
        let (mut first_error, failed_request) =
            failure.map(|failure| (failure.error, failure.request)).unzip();
        let mut unanswered = Vec::from_iter(failed_request.flatten());
        while let Some((request, local_result)) = self.in_flight.pop_unanswered() {
            match local_result {
                // The client itself has refused the request, so it was never sent.
                Some(Err(error)) if error.kind() != ErrorKind::ConnectionLoss => {
                    if let ReplyStatus::Completed = self.deliver_reply(&request.entry, Err(error)) {
                        self.queue.lock().finish_request(&request.entry);
                    }
                }
                _ => unanswered.push(request),
            }
        }

        let now = time::now();
        let mut in_doubt_writes = Vec::new();
        let mut queue = self.queue.lock();
        while let Some((entry, error)) =
            pop_retryable(&mut self.throttled_writes, u64::MAX, &mut queue)
        {
            in_doubt_writes.push(entry.to_in_doubt_write(StateAtDisconnect::Throttled));
            queue.retry(entry, error, now);
        }
        for InFlightRequest { mut entry, is_follow_up, .. } in unanswered {
            entry.is_in_doubt = entry.state.effect == Effect::Writes;
            if entry.is_in_doubt {
                let state = if is_follow_up {
                    StateAtDisconnect::Applied
                } else {
                    StateAtDisconnect::Unanswered
                };
                in_doubt_writes.push(entry.to_in_doubt_write(state));
            }
            queue.retry(entry, first_error.take().unwrap_or_else(Error::reply_lost), now);
        }
        let mut handover = self.handover.lock();
        handover.in_doubt_writes.handle_disconnect(in_doubt_writes, self.server.session.id);
        handover.ephemeral_bytes = self.txn_size_limiter.ephemeral_bytes;
    }
}
