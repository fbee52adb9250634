//! One simulated TCP connection, under the faults of its proxy.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use zk_recipes_connection::proto::WatchEvent;

use super::model::{ToClient, ToServer};
use crate::proxy::{Faults, Shared};

struct InTransit<T> {
    message: T,
    size: usize,
    /// When the message would arrive without faults.
    arrives_at: Duration,
}

/// One direction. It keeps the order of its messages.
struct Pipe<T> {
    queue: VecDeque<InTransit<T>>,
    last_delivery: Duration,
}

impl<T> Pipe<T> {
    fn new() -> Self {
        Self { queue: VecDeque::new(), last_delivery: Duration::ZERO }
    }

    /// When the first byte of the next message arrives, and when its last does.
    fn next_arrival(&self, faults: &Faults) -> Option<(Duration, Duration)> {
        let InTransit { size, arrives_at, .. } = self.queue.front()?;
        let first = self.last_delivery.max(*arrives_at + faults.delay / 2);
        let nanos = (*size as u64 * 1_000_000_000).checked_div(faults.bandwidth);
        Some((first, first + Duration::from_nanos(nanos.unwrap_or(0))))
    }

    fn pop(&mut self, now: Duration, faults: &Faults) -> Option<(T, usize)> {
        (_, self.last_delivery) = self.next_arrival(faults).filter(|(_, last)| *last <= now)?;
        self.queue.pop_front().map(|InTransit { message, size, .. }| (message, size))
    }
}

pub(super) struct Link {
    pub(super) proxy: Arc<Shared>,
    /// A copy of the proxy's faults.
    pub(super) faults: Faults,
    pub(super) server: usize,
    /// What has arrived for the client, or `None` once it has dropped its end.
    pub(super) inbox: Option<VecDeque<ToClient>>,
    pub(super) client: Option<Waker>,
    /// Whether the connection is closed.
    pub(super) has_ended: bool,
    to_server: Pipe<ToServer>,
    to_client: Pipe<ToClient>,
    /// The requests and watch steps that have reached the server and have not been answered.
    unanswered: usize,
    /// If a reply is to be lost: the number of outstanding replies, up to and including that one.
    until_lost_reply: Option<usize>,
}

impl Link {
    pub(super) fn open(proxy: Arc<Shared>, server: usize) -> Self {
        proxy.tracker.lock().traffic.connections += 1;
        let faults = *proxy.faults.borrow();
        Self {
            proxy,
            faults,
            server,
            inbox: Some(VecDeque::new()),
            client: None,
            has_ended: false,
            to_server: Pipe::new(),
            to_client: Pipe::new(),
            unanswered: 0,
            until_lost_reply: None,
        }
    }

    pub(super) fn send_to_server(&mut self, message: ToServer, arrives_at: Duration) {
        let size = message.size();
        self.to_server.queue.extend((!self.has_ended).then_some(InTransit {
            message,
            size,
            arrives_at,
        }));
    }

    pub(super) fn send_to_client(&mut self, message: ToClient, arrives_at: Duration) {
        let size = message.size();
        self.to_client.queue.extend((!self.has_ended).then_some(InTransit {
            message,
            size,
            arrives_at,
        }));
    }

    /// When the next message arrives at either end.
    pub(super) fn next_due(&self) -> Option<Duration> {
        let upstream =
            self.to_server.next_arrival(&self.faults).filter(|_| self.faults.passes_requests());
        let downstream =
            self.to_client.next_arrival(&self.faults).filter(|_| self.faults.passes_replies());
        upstream.into_iter().chain(downstream).map(|(_, last)| last).min()
    }

    /// Whether a long message is partially delivered to the client.
    pub(super) fn is_receiving(&self, now: Duration) -> bool {
        let next =
            self.to_client.next_arrival(&self.faults).filter(|_| self.faults.passes_replies());
        next.is_some_and(|(first, _)| first <= now)
    }

    /// The next message that has reached the server.
    pub(super) fn pop_for_server(&mut self, now: Duration) -> Option<ToServer> {
        let (message, _) =
            self.faults.passes_requests().then(|| self.to_server.pop(now, &self.faults))??;
        match message {
            ToServer::Request(_) | ToServer::Watch(..) => {
                let mut tracker = self.proxy.tracker.lock();
                self.unanswered += 1;
                if tracker.should_throttle() {
                    return Some(ToServer::Throttled(Box::new(message)));
                } else if tracker.record_request(message.is_write()) {
                    self.until_lost_reply.get_or_insert(self.unanswered);
                }
            }
            ToServer::HangUp => self.end(),
            _ => {}
        }
        Some(message)
    }

    /// Moves the messages that have arrived to the inbox, and calls `on_delivery` with each. Returns whether
    /// the reply that was to be lost has arrived.
    pub(super) fn deliver(
        &mut self,
        now: Duration,
        mut on_delivery: impl FnMut(&ToClient),
    ) -> bool {
        while self.faults.passes_replies()
            && let Some((message, size)) = self.to_client.pop(now, &self.faults)
        {
            let traffic = &mut self.proxy.tracker.lock().traffic;
            traffic.bytes_received += size as u64;
            traffic.largest_reply = traffic.largest_reply.max(size as u64);
            let reply_count = usize::from(matches!(
                message,
                ToClient::Reply(_) | ToClient::Event(WatchEvent::Answered { .. })
            ));
            self.unanswered -= reply_count;
            match &mut self.until_lost_reply {
                Some(1) if reply_count == 1 => return true,
                Some(remaining_count) if !matches!(message, ToClient::HangUp) => {
                    *remaining_count -= reply_count
                }
                _ => {
                    on_delivery(&message);
                    if let Some(inbox) = &mut self.inbox {
                        inbox.push_back(message);
                    }
                    if let Some(waker) = self.client.take() {
                        waker.wake();
                    }
                }
            }
        }
        false
    }

    /// Drops the messages in transit, and notifies the client.
    pub(super) fn end(&mut self) {
        self.has_ended = true;
        self.to_server = Pipe::new();
        self.to_client = Pipe::new();
        if let Some(inbox) = &mut self.inbox {
            inbox.push_back(ToClient::HangUp);
        }
        if let Some(waker) = self.client.take() {
            waker.wake();
        }
    }
}
