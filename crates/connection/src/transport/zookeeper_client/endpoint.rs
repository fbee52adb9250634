//! Opening a raw client's one TCP connection.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{BoxFuture, FutureExt};
use zk_recipes_types::Result;
use zookeeper_client as zk;

use super::connection::RawConnection;
use super::credential_source::CredentialSource;
use super::credentials::{Credentials, CurrentCredentials};
use super::probe::{SecurePorts, probe};
use super::task::Task;
use crate::proto::Capability;
use crate::transport::{
    Address, ConnectRequest, Disconnect, Endpoint, Host, ServerConnection, SessionRequest,
    Transport,
};

/// Reaches real servers, over TCP or TLS.
#[allow(missing_debug_implementations)]
pub struct RawTransport {
    credentials: CredentialSource,
    secure_ports: Arc<SecurePorts>,
}

impl RawTransport {
    /// # Errors
    /// If the certificates are invalid, or no thread can be started for a provider.
    pub fn new(credentials: Credentials) -> Result<Self> {
        Ok(Self {
            credentials: CredentialSource::start(credentials)?,
            secure_ports: Arc::default(),
        })
    }
}

impl Transport for RawTransport {
    fn check(&self, host: &Host) -> Result<()> {
        self.credentials.check(host)
    }

    fn uses_tls(&self) -> bool {
        self.credentials.uses_tls
    }

    fn renews_credentials(&self) -> bool {
        self.credentials.is_renewed()
    }

    /// The raw client would try a name's next address only if TCP fails.
    fn resolve<'a>(&'a self, host: &'a Host) -> BoxFuture<'a, io::Result<Vec<String>>> {
        Box::pin(async move {
            let addresses = async_net::resolve((host.name.as_str(), host.port)).await?;
            Ok(addresses.iter().map(ToString::to_string).collect())
        })
    }

    fn prepare(&self, address: Address) -> BoxFuture<'_, io::Result<Box<dyn Endpoint>>> {
        Box::pin(async move {
            let credentials = self.credentials.for_host(&address.host).await?;
            Ok(Box::new(RawEndpoint {
                address,
                credentials,
                secure_ports: self.secure_ports.clone(),
            }) as _)
        })
    }
}

struct RawEndpoint {
    address: Address,
    credentials: CurrentCredentials,
    secure_ports: Arc<SecurePorts>,
}

impl Endpoint for RawEndpoint {
    fn probe(&self) -> BoxFuture<'_, io::Result<()>> {
        probe(&self.address, &self.credentials, &self.secure_ports).boxed()
    }

    fn connect(
        &self,
        connect_request: ConnectRequest,
    ) -> BoxFuture<'_, Result<Box<dyn ServerConnection>, Disconnect>> {
        Box::pin(async move {
            let connection = Box::new(RawConnection::new(
                self.open(&connect_request).await?,
                connect_request.capability,
            ));
            self.secure_ports.has_connected.store(true, Relaxed);
            // The raw client silently accepts another session in answer to a resume.
            if matches!(&connect_request.session_request, SessionRequest::Resumed(old) if old.id != connection.session_info().id)
            {
                connection.close().await;
                return Err(Disconnect::Expired);
            }
            Ok(connection as _)
        })
    }

    fn identities(&self) -> usize {
        self.credentials.identities()
    }

    fn has_login(&self) -> bool {
        self.credentials.has_login()
    }

    fn auth_failure_hint(&self) -> Option<&str> {
        self.credentials.auth_failure_hint()
    }
}

impl RawEndpoint {
    async fn open(
        &self,
        connect_request: &ConnectRequest,
    ) -> Result<(zk::Client, Task), Disconnect> {
        let Self { address, credentials, .. } = self;
        let timeout = connect_request.session_timeout;
        // The connection timeout is not passed on: the raw client would time its pings by it.
        let connector = zk::Client::connector().with_fail_eagerly().with_session_timeout(timeout);
        let mut connector = credentials.add_to(match &connect_request.session_request {
            SessionRequest::New { accepts_read_only } => {
                connector.with_readonly(*accepts_read_only)
            }
            SessionRequest::Resumed(old) => connector
                .with_session(old.ticket.downcast_ref().cloned().ok_or(Disconnect::Expired)?),
        });
        if connect_request.capability == Capability::Basic {
            connector = connector.with_server_version(3, 4, 0);
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = &credentials.tls {
            let prepare = async {
                let stream = async_net::TcpStream::connect(&address.endpoint).await?;
                stream.set_nodelay(true)?;
                let server = tls.connect(&address.host, stream, futures_util::future::ok).await?;
                io::Result::Ok((server, super::tls::Relay::bind().await?))
            };
            let (server, relay) = prepare.await.map_err(|_| Disconnect::Broken)?;
            let password = relay.password();
            let endpoint = relay.address.to_string();
            let relay = Box::pin(async move {
                match relay.run(server, timeout).await {
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        Disconnect::LocalFailure(super::tls::Relay::WRONG_PASSWORD)
                    }
                    // The raw client notices by itself that the relay has ended.
                    _ => pending().await,
                }
            });
            let connect = connector.with_session_timeout(password).connect(&endpoint);
            return Task::capture(connect, relay).await;
        }
        Task::capture(connector.connect(&address.endpoint), pending().boxed()).await
    }
}
