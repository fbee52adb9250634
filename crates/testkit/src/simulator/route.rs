//! The proxy backend for simulated servers.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures_util::future::{BoxFuture, FutureExt};
use parking_lot::Mutex;
use zk_recipes_connection::Spawner;
use zk_recipes_connection::transport::Transport;
use zk_recipes_connection::transport::zookeeper_client::Credentials;
use zk_recipes_core::{__private, ClientBuilder, Error, ErrorKind, Result};

use super::simulation::Simulation;
use super::transport::{SimulatedTransport, host_name};
use crate::proxy::{Proxy, ProxyBackend, Shared, SimulatedClients};

/// The network path from some clients to the servers, or from a follower to its leader.
#[derive(Clone)]
pub(super) struct Route {
    simulation: Arc<Simulation>,
    proxy: Arc<Shared>,
    /// The server, if this is its path to the leader.
    uplink_of: Option<usize>,
    paused_tasks: Arc<Mutex<Vec<Waker>>>,
}

impl Route {
    pub(super) fn new(simulation: &Arc<Simulation>, uplink_of: Option<usize>) -> Self {
        Self {
            simulation: simulation.clone(),
            proxy: Arc::default(),
            uplink_of,
            paused_tasks: Arc::default(),
        }
    }

    pub(super) fn into_proxy(self, servers: impl IntoIterator<Item = usize>) -> Proxy {
        Proxy::new(self.proxy.clone(), connect_string(servers), Arc::new(self))
    }

    fn create_transport(&self, credentials: &Credentials) -> Result<(Arc<dyn Transport>, Spawner)> {
        let cause = "the `Simulator` must be created on a current-thread Tokio runtime, as in \
                     `#[tokio::test(start_paused = true)]`";
        let runtime = self.simulation.runtime.clone();
        let runtime = runtime
            .ok_or_else(|| Error::new(ErrorKind::InvalidArgument, "use the simulator", cause))?;
        let proxy = self.proxy.clone();
        let paused_tasks = self.paused_tasks.clone();
        let spawner = Spawner::from(runtime).wrapping(move |mut task| {
            let proxy = proxy.clone();
            let paused_tasks = paused_tasks.clone();
            Box::pin(poll_fn(move |cx| {
                ready!(poll_running(&proxy, &paused_tasks, cx));
                task.poll_unpin(cx)
            }))
        });
        Ok((Arc::new(SimulatedTransport::new(&self.simulation, &self.proxy, credentials)), spawner))
    }
}

pub(super) fn connect_string(servers: impl IntoIterator<Item = usize>) -> String {
    servers.into_iter().map(host_name).collect::<Vec<_>>().join(",")
}

fn poll_running(
    proxy: &Shared,
    paused_tasks: &Mutex<Vec<Waker>>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    if !proxy.faults.borrow().is_paused {
        return Poll::Ready(());
    }
    let mut paused_tasks = paused_tasks.lock();
    if !paused_tasks.iter().any(|task| task.will_wake(cx.waker())) {
        paused_tasks.push(cx.waker().clone());
    }
    Poll::Pending
}

impl ProxyBackend for Route {
    fn apply_faults(&self) {
        let faults = *self.proxy.faults.borrow();
        self.simulation.update_state(|state, now| match self.uplink_of {
            Some(server) => state.ensemble.set_uplink(now, server, faults),
            None => state.apply_faults(now, &self.proxy),
        });
        if !faults.is_paused {
            // Which task of a process runs first after a pause is random.
            let mut tasks = std::mem::take(&mut *self.paused_tasks.lock());
            fastrand::shuffle(&mut tasks);
            tasks.into_iter().for_each(Waker::wake);
        }
    }

    /// The servers outlive the simulator's handle, which has their uplinks.
    fn ends_with_proxy(&self) -> bool {
        self.uplink_of.is_none()
    }

    fn end_sessions(&self) -> BoxFuture<'_, io::Result<bool>> {
        let ended = self.simulation.wait_for("the ensemble has no quorum", |state, now| {
            let sessions = state.sessions_behind(&self.proxy);
            let have_ended = sessions.iter().all(|session| state.ensemble.expire(now, *session));
            have_ended.then_some(!sessions.is_empty())
        });
        ended.boxed()
    }

    fn simulated(&self) -> Option<&dyn SimulatedClients> {
        Some(self)
    }
}

impl SimulatedClients for Route {
    fn configure_builder(&self, builder: ClientBuilder) -> ClientBuilder {
        let route = self.clone();
        __private::simulated(
            builder,
            Arc::new(move |credentials| route.create_transport(credentials)),
        )
    }

    fn poll_running(&self, cx: &mut Context<'_>) -> Poll<()> {
        poll_running(&self.proxy, &self.paused_tasks, cx)
    }
}
