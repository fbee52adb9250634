//! The model and the links to it, and the task that advances them as Tokio's time passes.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::Instant;
use tracing::debug;
use zk_recipes_connection::time::simulated::Origin;

use super::link::Link;
use super::model::{ConnectionId, Ensemble, ToClient, ToServer};
use crate::proxy::{Faults, Shared};
use crate::server::TEST_TIMEOUT;

/// The minimum latency of a message. With none, a loop of requests would keep the clock from moving.
const LATENCY: Duration = Duration::from_millis(1);
/// The target of the trace.
pub(super) const TRACE_TARGET: &str = "zk_recipes_testkit::simulator";

pub(super) struct Simulation {
    /// `None` if it was started on no runtime that can run a simulation.
    pub(super) runtime: Option<Handle>,
    state: Mutex<State>,
    started_at: Instant,
    _clock: Option<Arc<Origin>>,
}

pub(super) struct State {
    pub(super) ensemble: Ensemble,
    pub(super) links: BTreeMap<ConnectionId, Link>,
    last_connection_id: ConnectionId,
    /// Each session that may be alive, with the proxy that it has last passed through.
    sessions: BTreeMap<i64, Weak<Shared>>,
    /// The most that a message takes beyond the [`LATENCY`], in milliseconds.
    jitter: u64,
    rng: Rng,
    task: Option<Waker>,
}

impl Simulation {
    /// `clock` simulates this thread's time. It is called only on a runtime that has no other thread.
    pub(super) fn start(
        ensemble: Ensemble,
        jitter: Duration,
        rng: Rng,
        clock: impl FnOnce() -> Arc<Origin>,
    ) -> Arc<Self> {
        let runtime = Handle::try_current().ok();
        let runtime =
            runtime.filter(|runtime| runtime.runtime_flavor() == RuntimeFlavor::CurrentThread);
        let links = BTreeMap::new();
        let sessions = BTreeMap::new();
        let jitter = jitter.as_millis() as u64;
        let state =
            State { ensemble, links, last_connection_id: 0, sessions, jitter, rng, task: None }
                .into();
        let _clock = runtime.is_some().then(clock);
        let simulation = Arc::new(Self { runtime, state, started_at: Instant::now(), _clock });
        if let Some(runtime) = &simulation.runtime {
            runtime.spawn(run_event_loop(Arc::downgrade(&simulation)));
        }
        simulation
    }

    /// Calls `access` with the state and the time since the start.
    pub(super) fn with_state<T>(&self, access: impl FnOnce(&mut State, Duration) -> T) -> T {
        access(&mut self.state.lock(), self.started_at.elapsed())
    }

    /// Like [`with_state`](Self::with_state), but also wakes the task, because the next deadline may change.
    pub(super) fn update_state<T>(&self, change: impl FnOnce(&mut State, Duration) -> T) -> T {
        self.with_state(|state, now| {
            if let Some(waker) = state.task.take() {
                waker.wake();
            }
            change(state, now)
        })
    }

    /// Waits until `check` returns a value, which may change the state.
    pub(super) async fn wait_for<T>(
        &self,
        failure: &'static str,
        mut check: impl FnMut(&mut State, Duration) -> Option<T>,
    ) -> io::Result<T> {
        let found = tokio::time::timeout(TEST_TIMEOUT, async {
            loop {
                match self.update_state(&mut check) {
                    Some(found) => return found,
                    None => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            }
        });
        found.await.map_err(|_| {
            io::Error::new(
                io::ErrorKind::TimedOut,
                format!("timed out after {TEST_TIMEOUT:?}: {failure}"),
            )
        })
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if let Some(waker) = self.state.get_mut().task.take() {
            waker.wake();
        }
    }
}

/// Advances the simulation until the simulator, its proxies and its clients have all been dropped.
async fn run_event_loop(simulation: Weak<Simulation>) {
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    poll_fn(|cx| {
        let Some(simulation) = simulation.upgrade() else { return Poll::Ready(()) };
        loop {
            let next = simulation.with_state(|state, now| {
                state.task = Some(cx.waker().clone());
                state.advance(now)
            });
            timer.as_mut().reset(simulation.started_at + next);
            std::task::ready!(timer.as_mut().poll(cx));
        }
    })
    .await;
}

impl State {
    pub(super) fn open(&mut self, proxy: Arc<Shared>, server: usize) -> ConnectionId {
        let mut link = Link::open(proxy, server);
        if link.faults.is_disconnected {
            link.end();
        }
        self.last_connection_id += 1;
        self.links.insert(self.last_connection_id, link);
        self.last_connection_id
    }

    pub(super) fn send(&mut self, now: Duration, connection: ConnectionId, message: ToServer) {
        let arrives_at = self.draw_arrival_time(now);
        self.links.entry(connection).and_modify(|link| link.send_to_server(message, arrives_at));
    }

    fn draw_arrival_time(&mut self, now: Duration) -> Duration {
        now + LATENCY + Duration::from_millis(self.rng.u64(..=self.jitter))
    }

    /// Copies the current faults of `proxy` to its links.
    pub(super) fn apply_faults(&mut self, now: Duration, proxy: &Arc<Shared>) {
        let faults = *proxy.faults.borrow();
        for (connection, link) in
            self.links.iter_mut().filter(|(_, l)| Arc::ptr_eq(&l.proxy, proxy))
        {
            if std::mem::replace(&mut link.faults, faults).disconnect_epoch
                != faults.disconnect_epoch
                && !link.has_ended
            {
                debug!(target: TRACE_TARGET, "{:>8.3} connection {connection} is cut", now.as_secs_f64());
                link.end();
                self.ensemble.receive(now, link.server, *connection, ToServer::HangUp);
            }
        }
    }

    /// The sessions that have passed through a proxy.
    pub(super) fn sessions_behind(&self, proxy: &Arc<Shared>) -> Vec<i64> {
        let own = self.sessions.iter().filter(|(_, other)| other.as_ptr() == Arc::as_ptr(proxy));
        own.map(|(session, _)| *session).collect()
    }

    /// Processes all events that are due, and returns the time of the next one.
    fn advance(&mut self, now: Duration) -> Duration {
        let seconds = now.as_secs_f64();
        let mut proxies_with_lost_reply = Vec::new();
        self.ensemble.advance(now);
        for (connection, link) in &mut self.links {
            while let Some(message) = link.pop_for_server(now) {
                debug!(target: TRACE_TARGET, "{seconds:>8.3} connection {connection} -> server {}: {message}", link.server);
                self.ensemble.receive(now, link.server, *connection, message);
                self.ensemble.advance(now);
            }
        }
        for (connection, message) in std::mem::take(&mut self.ensemble.output) {
            let arrives_at = self.draw_arrival_time(now);
            let Some(link) = self.links.get_mut(&connection) else { continue };
            if let ToClient::Granted(session, _) = message {
                self.sessions.insert(session, Arc::downgrade(&link.proxy));
            }
            link.send_to_client(message, arrives_at);
        }
        for (connection, link) in &mut self.links {
            let log_delivery = |message: &ToClient| {
                debug!(target: TRACE_TARGET, "{seconds:>8.3} connection {connection} <- {message}");
            };
            if link.deliver(now, log_delivery) {
                proxies_with_lost_reply.push(link.proxy.clone());
            }
        }
        for proxy in proxies_with_lost_reply {
            proxy.tracker.lock().is_losing_reply = false;
            proxy.faults.send_modify(Faults::disconnect);
            self.apply_faults(now, &proxy);
        }
        self.links.retain(|_, link| !link.has_ended || link.inbox.is_some());
        self.links.values().filter_map(Link::next_due).fold(self.ensemble.next_due(), Duration::min)
    }
}
