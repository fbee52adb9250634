//! The state of one TCP connection. It connects the state machines of `scheduler` and `watch` to the
//! transport and the clock.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Instant;

use parking_lot::Mutex;
use zk_recipes_types::{Error, ErrorKind, Result, ZPath};

use super::shared::Shared;
use crate::limits::TxnSizeLimits;
use crate::runtime::time::{self, ResettableTimer};
use crate::scheduler::{InFlightCounts, KeepAlive, RequestSender, SenderHandover, Window};
use crate::session::connect::Established;
use crate::transport::Pipeline;
use crate::transport::{BatchReply, Interruption, Server, barrier, check_barrier_reply};
use crate::transport::{Disconnect, Host, ServerConnection};
use crate::watch::{Batch, DeletionWaiter, Registry, ServerWatches, SubscriptionReads};

pub(super) struct Connected {
    pub(super) server: Arc<Server>,
    pub(super) host: Host,
    pub(super) since: Instant,
    pub(super) reads: SubscriptionReads,
    /// The failure of a watch or of a subscription's read that has ended the connection.
    pub(super) failure: Option<Error>,
    shared: Arc<Shared>,
    requests: RequestSender,
    watches: ServerWatches,
    batches: Pipeline<(), Result<BatchReply>>,
    keep_alive: KeepAlive,
    /// Each with when it was sent, and whether it has succeeded.
    keep_alives: Pipeline<Instant, bool>,
    timer: ResettableTimer,
    connection: Box<dyn ServerConnection>,
}

impl Connected {
    pub(super) fn new(
        Established { connection, server, host, round_trip, identities, .. }: Established,
        shared: &Arc<Shared>,
        handover: &Arc<Mutex<SenderHandover>>,
    ) -> Self {
        let now = time::now();
        let timeout = server.session.timeout;
        let mode = server.watch_mode();
        let txn_size_limits =
            TxnSizeLimits::new(&shared.settings, identities, Some(server.capability));
        shared.txn_size_limits.store(txn_size_limits.into());
        shared.byte_budget.restart(timeout);
        shared.counters.confirm_running(timeout);
        if !server.session.is_read_only {
            shared.counters.set_round_trip(round_trip);
        }
        let window = |max: usize| {
            Window::new(now, max, timeout, round_trip, &shared.counters)
                .with_byte_budget(shared.byte_budget.clone())
        };
        let lease_timeout =
            shared.lease_clock.get_min_timeout(server.session.id).unwrap_or(timeout);
        Self {
            reads: SubscriptionReads::new(mode, window),
            requests: RequestSender::new(
                shared.requests.clone(),
                &server,
                handover,
                txn_size_limits,
                window,
            ),
            watches: ServerWatches::new(mode, window),
            batches: Pipeline::default(),
            keep_alive: KeepAlive::new(now, lease_timeout),
            keep_alives: Pipeline::default(),
            timer: ResettableTimer::default(),
            shared: shared.clone(),
            since: now,
            failure: None,
            connection,
            server,
            host,
        }
    }

    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        registry: &mut Registry,
    ) -> Poll<Disconnect> {
        self.send(cx, time::now(), registry);
        if let Poll::Ready(cause) = self.connection.poll(cx) {
            return Poll::Ready(cause);
        }
        let now = time::now();
        self.failure = self.receive_for_subscriptions(now, registry).err();
        while let Some((sent, has_succeeded)) = self.keep_alives.pop() {
            has_succeeded.then(|| self.shared.counters.set_round_trip(now - sent));
        }
        if !self.requests.receive_replies(now) || self.failure.is_some() {
            return Poll::Ready(Disconnect::Broken);
        }
        self.requests.record_subscription_zxid(self.reads.highest_zxid);
        if std::mem::take(&mut registry.was_notified) {
            self.keep_alive.handle_notification();
        }
        // The replies have made room.
        if self.send(cx, now, registry) {
            cx.waker().wake_by_ref();
        }
        let timeouts =
            self.requests.timeouts().chain(self.watches.timeouts()).chain(self.reads.timeout());
        let next = timeouts.filter(|at| *at > now).fold(self.keep_alive.next_tick, Instant::min);
        self.timer.set(next, cx);
        let counters = &self.shared.counters;
        counters.in_flight.store(self.in_flight(), Relaxed);
        counters.waiting_reads.store(self.reads.waiting(), Relaxed);
        counters.watches.store(self.connection.watch_count(), Relaxed);
        Poll::Pending
    }

    /// Posts the notifications before the replies, so that none is behind a reply that saw its change.
    fn receive_for_subscriptions(&mut self, now: Instant, registry: &mut Registry) -> Result<()> {
        let replies: Vec<_> = std::iter::from_fn(|| self.batches.pop()).collect();
        for event in self.connection.take_events() {
            self.watches.handle_event(now, event, registry)?;
        }
        for ((), reply) in replies {
            self.reads.handle_reply(now, reply?, registry);
        }
        registry.wake_readers();
        Ok(())
    }

    fn count_unanswered(&self) -> InFlightCounts {
        InFlightCounts { heartbeats: self.keep_alives.len(), others: self.in_flight() }
    }

    fn in_flight(&self) -> usize {
        self.requests.in_flight_count() + self.batches.len() + self.watches.in_flight()
    }

    /// See [`ServerWatches::handle_waiter`].
    pub(super) fn handle_waiter(
        &mut self,
        path: ZPath,
        waiter: Option<DeletionWaiter>,
        registry: &mut Registry,
    ) {
        if !self.server.session.is_read_only {
            self.watches.handle_waiter(path, waiter, registry);
        }
    }

    /// Sends what may go now, internal requests first, and returns whether there was anything.
    pub(super) fn send(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        registry: &mut Registry,
    ) -> bool {
        let unanswered = self.count_unanswered();
        if now >= self.keep_alive.next_tick {
            self.shared.counters.confirm_running(self.server.session.timeout);
        }
        let needs_renewal = |age| self.shared.lease_clock.needs_renewal(age);
        if let Some(request) = self.keep_alive.poll_heartbeat(now, unanswered, needs_renewal) {
            let server = self.server.clone();
            self.keep_alives.push(now, async move { server.requests.send(&request).await.is_ok() });
        }
        // A read-only server may be arbitrarily far behind, so subscriptions wait for a better one.
        if !self.server.session.is_read_only {
            while let Some((path, step)) = self.watches.poll_step(now, registry) {
                self.connection.watch(path, step);
            }
            while let Some(batch) = self.reads.poll_batch(now, &self.watches) {
                self.batches.push((), send_batch(self.server.clone(), batch));
            }
            registry.wake_readers();
        }
        let has_sent =
            self.requests.send_requests(cx, time::now()) || unanswered != self.count_unanswered();
        if has_sent {
            self.keep_alive.handle_request_sent();
        }
        has_sent
    }

    /// Delivers the replies that arrived before the connection broke. The rest are lost.
    pub(super) fn abandon(mut self) {
        self.requests.receive_replies(time::now());
    }

    /// Waits for the replies still due, then ends the session. Returns whether the server confirmed.
    pub(super) async fn close(self) -> bool {
        let Self { mut connection, server, mut requests, mut batches, keep_alives, .. } = self;
        let answered = poll_fn(|_| {
            let is_broken = !requests.receive_replies(time::now())
                || std::iter::from_fn(|| batches.pop()).any(|((), reply)| reply.is_err());
            let is_answered = requests.is_idle() && batches.is_empty();
            if is_broken || is_answered { Poll::Ready(!is_broken) } else { Poll::Pending }
        });
        if connection.drive(answered).await != Ok(true) {
            return false;
        }
        drop((server, requests, keep_alives));
        connection.close().await
    }
}

async fn send_batch(server: Arc<Server>, batch: Batch) -> Result<BatchReply> {
    match batch {
        Batch::Reads(namespace, reads, None) => server.read_batch(&namespace, &reads).await,
        Batch::Reads(namespace, reads, Some(owner)) => {
            server.read_and_watch(&namespace, &reads, &owner).await
        }
        Batch::Barrier => match check_barrier_reply(server.requests.send(&barrier()).await) {
            Err(error) if error.kind() == ErrorKind::ConnectionLoss => Err(error),
            Err(error) if error.kind() == ErrorKind::Throttled => {
                let interruption = Some(Interruption::Throttled(error));
                Ok(BatchReply { interruption, ..BatchReply::default() })
            }
            outcome => Ok(BatchReply { barrier_error: outcome.err(), ..BatchReply::default() }),
        },
    }
}
