//! Opening a connection to one address, and making it ready for requests.

use std::sync::Arc;
use std::time::Duration;

use zk_recipes_types::ZPath;

use super::hosts::Hosts;
use crate::config::ConnectionConfig;
use crate::proto::Capability;
use crate::proto::{Reply, Request};
use crate::session::EnsembleConfig;
use crate::session::lease::{DualTimestamp, HeartbeatAck, LeaseClock, LeaseRenewingRequests};
use crate::session::state::SharedStatus;
use crate::transport::{
    ConnectRequest, Disconnect, Endpoint, Host, ServerConnection, SessionRequest,
    retry_while_throttled,
};
use crate::transport::{Server, barrier, check_barrier_reply, send_until_not_throttled};

/// A connection that is ready for requests.
pub(crate) struct Established {
    pub(crate) connection: Box<dyn ServerConnection>,
    pub(crate) server: Arc<Server>,
    pub(crate) host: Host,
    pub(crate) round_trip: Duration,
    /// At most the size of an ACL with one entry for each identity of the session.
    pub(crate) identities: usize,
    /// `None` on a read-only server.
    pub(crate) ack: Option<HeartbeatAck>,
}

pub(crate) struct Handshake {
    pub(crate) settings: ConnectionConfig,
    pub(crate) hosts: Arc<Hosts>,
    pub(crate) lease_clock: Arc<LeaseClock>,
    pub(crate) status: Arc<SharedStatus>,
}

impl Handshake {
    pub(super) async fn run(
        &self,
        host: &Host,
        endpoint: &dyn Endpoint,
        session_request: &SessionRequest,
    ) -> Result<Established, Disconnect> {
        let ConnectionConfig { one_shot_watches, session_timeout, max_request_size, .. } =
            self.settings;
        let capability =
            if one_shot_watches { Capability::MultiRead } else { Capability::PersistentWatches };
        let mut connect_request = ConnectRequest {
            session_request: session_request.clone(),
            session_timeout,
            capability,
        };
        // A server tells its version to no client, so the connection is opened again until it fits.
        let mut connection = loop {
            let sent = DualTimestamp::current();
            let mut connection = endpoint.connect(connect_request.clone()).await?;
            let session_info = connection.session_info().clone();
            if self.lease_clock.shorten_timeout(HeartbeatAck::new(&session_info, sent)) {
                self.status.notify();
            }
            let lower = connection.lower_capability().await.map_err(mark_aborted)?;
            let Some(lower) = lower else { break connection };
            connect_request.capability = lower;
            if !session_info.is_read_only {
                connect_request.session_request = SessionRequest::Resumed(session_info);
            }
        };
        let session_info = connection.session_info().clone();
        let requests = Box::new(LeaseRenewingRequests {
            requests: connection.requests(),
            session_info: session_info.clone(),
            lease_clock: self.lease_clock.clone(),
        });
        let server = Arc::new(Server {
            requests,
            session: session_info,
            capability: connect_request.capability,
            max_request_size,
            multi_read_limits: Default::default(),
        });
        // A new connection does not name the last zxid seen, so its server may lag behind that.
        let mut ack = None;
        if !server.session.is_read_only {
            let barrier = barrier();
            let mut sent = DualTimestamp::current();
            let attempts = retry_while_throttled(|| {
                sent = DualTimestamp::current();
                server.requests.send(&barrier)
            });
            let reply = connection.drive(attempts).await.map_err(mark_aborted)?;
            check_barrier_reply(reply).map_err(|_| Disconnect::HandshakeAborted)?;
            ack = Some(HeartbeatAck::new(&server.session, sent));
        }
        let round_trip = ack.map_or(Duration::ZERO, |barrier| barrier.sent.age());
        let host = host.clone();
        let identities = endpoint.identities();
        Ok(Established { connection, server, host, round_trip, identities, ack })
    }
}

fn mark_aborted(cause: Disconnect) -> Disconnect {
    if cause == Disconnect::Broken { Disconnect::HandshakeAborted } else { cause }
}

impl Established {
    /// The server's own configuration, or `None` if it has none.
    pub(super) async fn read_config(&mut self) -> Result<Option<EnsembleConfig>, Disconnect> {
        let Ok(read) = ZPath::new(EnsembleConfig::PATH).map(Request::GetData) else {
            return Ok(None);
        };
        match self.connection.drive(send_until_not_throttled(&*self.server.requests, read)).await? {
            Ok(Reply::Data(text, _)) => {
                Ok(Some(EnsembleConfig::parse(&String::from_utf8_lossy(&text))))
            }
            Err(error) if error.is_transient() => Err(Disconnect::Broken),
            _ => Ok(None),
        }
    }
}
