//! The proxy backend for real servers.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::runtime::{Builder, Runtime};

use super::backend::ProxyBackend;
use super::state::Shared;
use super::{frames, relay};
use crate::ports::find_free_port;
use crate::server::TEST_TIMEOUT;

pub(super) struct Sockets {
    shared: Arc<Shared>,
    servers: Vec<String>,
    runtime: Option<Runtime>,
}

impl Sockets {
    /// Listens on one port for each server, and returns the connect string for those ports.
    pub(super) fn listen(servers: &str, shared: Arc<Shared>) -> io::Result<(Self, String)> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let handle = runtime.handle().clone();
        let servers = servers.split(',').map(|server| server.trim().to_owned()).collect();
        let sockets = Self { shared, servers, runtime: Some(runtime) };
        let _entered = handle.enter();
        let mut addresses = Vec::new();
        for server in &sockets.servers {
            // Port 0 could reuse a dropped proxy's port. A client that still reconnects to that one
            // would then be counted in this proxy's traffic.
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, find_free_port()?))?;
            listener.set_nonblocking(true)?;
            addresses.push(listener.local_addr()?.to_string());
            handle.spawn(relay::accept(
                listener.try_into()?,
                server.clone(),
                sockets.shared.clone(),
            ));
        }
        Ok((sockets, addresses.join(",")))
    }
}

impl ProxyBackend for Sockets {
    fn end_sessions(&self) -> BoxFuture<'_, io::Result<bool>> {
        let connect_responses = self.shared.tracker.lock().connect_responses.clone();
        let deadline = Instant::now() + TEST_TIMEOUT;
        Box::pin(async move {
            for connect_response in &connect_responses {
                for server in self.servers.iter().cycle() {
                    let close = frames::close_session(server, connect_response);
                    match tokio::time::timeout(Duration::from_secs(2), close).await {
                        Ok(Ok(())) => break,
                        failed if Instant::now() > deadline => failed??,
                        _ => tokio::time::sleep(Duration::from_millis(20)).await,
                    }
                }
            }
            Ok(!connect_responses.is_empty())
        })
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
