//! The client's transport traits for simulated servers: name resolution and the handshake.

use std::future::{poll_fn, ready};
use std::io;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use zk_recipes_connection::transport::zookeeper_client::{Credentials, identity_size};
use zk_recipes_connection::transport::{
    Address, ConnectRequest, Disconnect, Endpoint, Host, ServerConnection, SessionInfo,
    SessionRequest, Transport, no_session_error,
};
use zk_recipes_types::{Acl, Permissions, Result};

use super::connection::{SimulatedConnection, Socket};
use super::model::{ToClient, ToServer};
use super::simulation::Simulation;
use crate::proxy::Shared;

/// No name server knows a name that ends in `.invalid`.
pub(super) fn host_name(server: usize) -> String {
    format!("simulated-{server}.invalid")
}

#[derive(Clone)]
pub(super) struct SimulatedTransport {
    simulation: Arc<Simulation>,
    proxy: Arc<Shared>,
    /// The client's identities, or `None` if it has credentials in a scheme that servers do not know.
    digests: Option<Arc<[String]>>,
    identity_size: usize,
}

impl SimulatedTransport {
    pub(super) fn new(
        simulation: &Arc<Simulation>,
        proxy: &Arc<Shared>,
        credentials: &Credentials,
    ) -> Self {
        let digest = |(scheme, secret): &(String, Vec<u8>)| {
            let secret = String::from_utf8_lossy(secret);
            let (user, password) = secret.split_once(':').unwrap_or((&secret, ""));
            (scheme == "digest")
                .then(|| Acl::digest(user, password, Permissions::ALL).id().to_owned())
        };
        let auths = || credentials.auths.iter();
        Self {
            simulation: simulation.clone(),
            proxy: proxy.clone(),
            digests: auths().filter(|(scheme, _)| scheme != "ip").map(digest).collect(),
            identity_size: auths().map(|(scheme, secret)| identity_size(scheme, secret)).sum(),
        }
    }

    fn find_server(&self, host: &Host) -> io::Result<usize> {
        let server_count = self.simulation.with_state(|state, _| state.ensemble.settings.servers);
        let found =
            (0..server_count).find(|server| host.to_string().starts_with(&host_name(*server)));
        found.ok_or_else(|| {
            io::Error::new(
                io::ErrorKind::NotFound,
                format!("the host {host} is none of the simulator's {server_count} servers"),
            )
        })
    }
}

impl Transport for SimulatedTransport {
    fn check(&self, _: &Host) -> Result<()> {
        Ok(())
    }

    fn uses_tls(&self) -> bool {
        false
    }

    fn renews_credentials(&self) -> bool {
        false
    }

    fn resolve<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, io::Result<Vec<String>>> {
        ready(self.find_server(host).map(|_| vec![host.to_string()])).boxed()
    }

    fn prepare(&self, address: Address) -> BoxFuture<'_, io::Result<Box<dyn Endpoint>>> {
        let endpoint =
            |server: usize| Box::new(SimulatedEndpoint { transport: self.clone(), server }) as _;
        ready(self.find_server(&address.host).map(endpoint)).boxed()
    }
}

struct SimulatedEndpoint {
    transport: SimulatedTransport,
    server: usize,
}

impl SimulatedEndpoint {
    /// Opens a connection with the message `first`, and returns the reply.
    async fn open(&self, first: ToServer) -> (Socket, ToClient) {
        let socket = Socket::open(&self.transport.simulation, &self.transport.proxy, self.server);
        socket.send([first]);
        let reply = poll_fn(|cx| socket.poll_receive(cx)).await;
        (socket, reply)
    }
}

impl Endpoint for SimulatedEndpoint {
    fn probe(&self) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async {
            match self.open(ToServer::Probe).await {
                (_, ToClient::Alive) => Ok(()),
                _ if self
                    .transport
                    .simulation
                    .with_state(|state, _| state.ensemble.is_stopped(self.server)) =>
                {
                    Err(io::ErrorKind::ConnectionRefused.into())
                }
                _ => Err(no_session_error()),
            }
        })
    }

    fn connect(
        &self,
        request: ConnectRequest,
    ) -> BoxFuture<'_, Result<Box<dyn ServerConnection>, Disconnect>> {
        Box::pin(async move {
            let resumed = match request.session_request {
                SessionRequest::Resumed(session) => Some(session.id.into()),
                SessionRequest::New { .. } => None,
            };
            let digests = self.transport.digests.clone().ok_or(Disconnect::AuthFailed)?;
            match self
                .open(ToServer::ConnectRequest {
                    resumed,
                    timeout: request.session_timeout,
                    digests,
                })
                .await
            {
                (socket, ToClient::Granted(id, timeout)) => {
                    let session = SessionInfo {
                        id: id.into(),
                        timeout,
                        is_read_only: false,
                        ticket: Arc::new(()),
                    };
                    Ok(Box::new(SimulatedConnection::new(socket, session, request.capability)) as _)
                }
                (_, ToClient::SessionEnded) => Err(Disconnect::Expired),
                _ => Err(Disconnect::Broken),
            }
        })
    }

    fn identities(&self) -> usize {
        self.transport.identity_size
    }

    fn has_login(&self) -> bool {
        self.transport.identity_size > 0
    }
}
