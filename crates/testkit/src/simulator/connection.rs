//! The client's end of a simulated connection. Like the raw client, it pings and has a read timeout.

use std::collections::VecDeque;
use std::future::{poll_fn, ready};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep, sleep};
use zk_recipes_connection::proto::{Capability, Reply, Request, WatchEvent, WatchStep};
use zk_recipes_connection::transport::{Disconnect, Requests, ServerConnection, SessionInfo};
use zk_recipes_types::__private::ErrorExt;
use zk_recipes_types::{Error, Result, ZPath};

use super::model::{ConnectionId, ToClient, ToServer};
use super::simulation::Simulation;
use crate::proxy::Shared;

/// Dropping it closes the connection, after all messages that were already sent.
pub(super) struct Socket {
    simulation: Arc<Simulation>,
    id: ConnectionId,
    server: usize,
}

impl Socket {
    pub(super) fn open(simulation: &Arc<Simulation>, proxy: &Arc<Shared>, server: usize) -> Self {
        Self {
            simulation: simulation.clone(),
            id: simulation.with_state(|state, _| state.open(proxy.clone(), server)),
            server,
        }
    }

    pub(super) fn send(&self, messages: impl IntoIterator<Item = ToServer>) {
        self.simulation.update_state(|state, now| {
            messages.into_iter().for_each(|m| state.send(now, self.id, m))
        });
    }

    pub(super) fn poll_receive(&self, cx: &mut Context<'_>) -> Poll<ToClient> {
        self.simulation.with_state(|state, _| {
            let Some(link) = state.links.get_mut(&self.id) else {
                return Poll::Ready(ToClient::HangUp);
            };
            link.client = Some(cx.waker().clone());
            link.inbox.as_mut().and_then(VecDeque::pop_front).map_or(Poll::Pending, Poll::Ready)
        })
    }

    fn is_receiving(&self) -> bool {
        self.simulation.with_state(|state, now| {
            state.links.get(&self.id).is_some_and(|link| link.is_receiving(now))
        })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.simulation.update_state(|state, now| {
            state.send(now, self.id, ToServer::HangUp);
            if let Some(link) = state.links.get_mut(&self.id) {
                link.inbox = None;
                link.client = None;
            }
        });
    }
}

/// What is written when the connection is next polled.
#[derive(Default)]
struct Outbox {
    unsent: Vec<ToServer>,
    /// The sender for each outstanding reply, in request order.
    callers: VecDeque<oneshot::Sender<Result<Reply>>>,
    is_closed: bool,
    task: Option<Waker>,
}

impl Outbox {
    fn push(&mut self, message: ToServer) {
        self.unsent.push(message);
        if let Some(waker) = self.task.take() {
            waker.wake();
        }
    }
}

#[derive(Default)]
struct Sender(Mutex<Outbox>);

impl Requests for Sender {
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Reply>> {
        let mut outbox = self.0.lock();
        let (caller, reply) = oneshot::channel();
        if !outbox.is_closed {
            outbox.callers.push_back(caller);
            outbox.push(ToServer::Request(request.clone()));
        }
        reply.map(|reply| reply.unwrap_or_else(|_| Err(Error::reply_lost()))).boxed()
    }
}

pub(super) struct SimulatedConnection {
    socket: Socket,
    sender: Arc<Sender>,
    session: SessionInfo,
    capability: Capability,
    events: Vec<WatchEvent>,
    last_sent: Instant,
    last_received: Instant,
    /// Only one ping may be unanswered.
    is_pinging: bool,
    has_ended_session: bool,
    timer: Pin<Box<Sleep>>,
}

impl SimulatedConnection {
    pub(super) fn new(socket: Socket, session: SessionInfo, capability: Capability) -> Self {
        Self {
            socket,
            sender: Arc::default(),
            session,
            capability,
            events: Vec::new(),
            last_sent: Instant::now(),
            last_received: Instant::now(),
            is_pinging: false,
            has_ended_session: false,
            timer: Box::pin(sleep(Duration::ZERO)),
        }
    }

    /// Sends and receives messages. Returns `Ready` when the connection has ended.
    fn poll_io(&mut self, cx: &mut Context<'_>, outbox: &mut Outbox) -> Poll<()> {
        let now = Instant::now();
        let ping_after = self.session.timeout / 5;
        while let Poll::Ready(message) = self.socket.poll_receive(cx) {
            self.last_received = now;
            match message {
                ToClient::Reply(reply) => {
                    drop(outbox.callers.pop_front().map(|caller| caller.send(reply)))
                }
                ToClient::Event(event) => self.events.push(event),
                ToClient::Alive | ToClient::Granted(..) => self.is_pinging = false,
                ToClient::SessionEnded => self.has_ended_session = true,
                ToClient::HangUp => return Poll::Ready(()),
            }
        }
        if self.last_received + 2 * ping_after <= now {
            if !self.socket.is_receiving() {
                return Poll::Ready(());
            }
            self.last_received = now;
        }
        if outbox.unsent.is_empty() && !self.is_pinging && self.last_sent + ping_after <= now {
            self.is_pinging = true;
            outbox.unsent.push(ToServer::Ping);
        }
        if !outbox.unsent.is_empty() {
            self.last_sent = now;
            self.socket.send(outbox.unsent.drain(..));
        }
        outbox.task = Some(cx.waker().clone());
        let next_ping = (!self.is_pinging).then(|| self.last_sent + ping_after);
        let next = next_ping.into_iter().fold(self.last_received + 2 * ping_after, Instant::min);
        // A timer that is set too early costs one poll, and setting it for each request costs more.
        if self.timer.deadline() <= now || next < self.timer.deadline() {
            self.timer.as_mut().reset(next);
        }
        if self.timer.poll_unpin(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl ServerConnection for SimulatedConnection {
    fn session_info(&self) -> &SessionInfo {
        &self.session
    }

    fn lower_capability(&mut self) -> BoxFuture<'_, Result<Option<Capability>, Disconnect>> {
        let server_capability = self
            .socket
            .simulation
            .with_state(|state, _| state.ensemble.settings.version.capability());
        ready(Ok((server_capability < self.capability).then_some(server_capability))).boxed()
    }

    fn requests(&self) -> Arc<dyn Requests> {
        self.sender.clone()
    }

    fn watch(&mut self, path: ZPath, step: WatchStep) {
        self.sender.0.lock().push(ToServer::Watch(path, step));
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Disconnect> {
        let sender = self.sender.clone();
        let mut outbox = sender.0.lock();
        if !outbox.is_closed {
            std::task::ready!(self.poll_io(cx, &mut outbox));
        }
        *outbox = Outbox { is_closed: true, ..Outbox::default() };
        Poll::Ready(Disconnect::Broken)
    }

    fn take_events(&mut self) -> Vec<WatchEvent> {
        std::mem::take(&mut self.events)
    }

    fn watch_count(&self) -> usize {
        let Socket { simulation, id, server } = &self.socket;
        simulation.with_state(|state, _| state.ensemble.watch_count(*server, *id))
    }

    fn close(mut self: Box<Self>) -> BoxFuture<'static, bool> {
        self.sender.0.lock().push(ToServer::Close);
        poll_fn(move |cx| self.poll(cx).map(|_| self.has_ended_session)).boxed()
    }
}
