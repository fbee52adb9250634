//! Carrying out an action on a real server, and on the model.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use zk_recipes::{Acl, Permissions, ZPath};
use zk_recipes_connection::proto::*;
use zk_recipes_connection::transport::zookeeper_client::{Credentials, RawTransport};
use zk_recipes_connection::transport::*;
use zk_recipes_testkit::Version;
use zk_recipes_testkit::model::{Ensemble, Settings, ToClient, ToServer};
use zk_recipes_tests::with_timeout;

use super::requests::{Action, Response, USERS};

const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Real {
    address: Address,
    capability: Capability,
    sessions: BTreeMap<usize, Box<dyn ServerConnection>>,
}

impl Real {
    pub(super) fn new(server: &str, version: Version) -> Self {
        let host = ConnectString::parse(server).unwrap().hosts.remove(0);
        let address = Address { host, endpoint: server.to_owned() };
        Self { address, capability: version.capability(), sessions: BTreeMap::new() }
    }

    pub(super) async fn act(&mut self, action: &Action) -> Response {
        let mut response = Response::default();
        match action {
            Action::Reopen(session) => response.opened = Some(self.reopen(*session).await),
            Action::Send(session, requests) => {
                let connection = self.sessions.get_mut(session).unwrap();
                let sender = connection.requests();
                // One-shot watches are taken in the order of their replies.
                let sent: Vec<_> = requests.iter().map(|request| sender.send(request)).collect();
                response.replies = with_timeout(connection.drive(join_all(sent))).await.unwrap();
            }
            Action::Step(session, path, step) => {
                let connection = self.sessions.get_mut(session).unwrap();
                connection.watch(path.clone(), *step);
                let answered = poll_fn(|cx| {
                    assert!(connection.poll(cx).is_pending());
                    response.events.extend(
                        connection.take_events().into_iter().map(|event| (*session, event)),
                    );
                    if response.events.is_empty() { Poll::Pending } else { Poll::Ready(()) }
                });
                with_timeout(answered).await;
            }
        }
        // Each session's notifications come ahead of the reply to a further read.
        for (session, connection) in &mut self.sessions {
            let sender = connection.requests();
            let read = Request::Exists(ZPath::root());
            with_timeout(connection.drive(sender.send(&read))).await.unwrap().map(drop).unwrap();
            response
                .events
                .extend(connection.take_events().into_iter().map(|event| (*session, event)));
        }
        response
    }

    async fn reopen(&mut self, session: usize) -> i64 {
        if let Some(old) = self.sessions.remove(&session) {
            assert!(with_timeout(old.close()).await);
        }
        let mut credentials = Credentials::default();
        credentials.auths.extend(
            USERS[session].iter().map(|user| ("digest".into(), format!("{user}:{user}").into())),
        );
        let transport = RawTransport::new(credentials).unwrap();
        let endpoint = transport.prepare(self.address.clone()).await.unwrap();
        let session_request = SessionRequest::New { accepts_read_only: false };
        let connect_request = ConnectRequest {
            session_request,
            session_timeout: TIMEOUT,
            capability: self.capability,
        };
        let connection = with_timeout(endpoint.connect(connect_request)).await.unwrap();
        let id = connection.session_info().id.into();
        self.sessions.insert(session, connection);
        id
    }
}

pub(super) struct Modelled {
    ensemble: Ensemble,
    /// The connection of each session.
    connections: BTreeMap<usize, u64>,
    last_connection: u64,
}

impl Modelled {
    pub(super) fn new(version: Version) -> Self {
        let settings =
            Settings { servers: 1, version, lag: Duration::ZERO, reap_interval: Duration::MAX };
        Self {
            ensemble: Ensemble::new(settings, Rng::with_seed(0)),
            connections: BTreeMap::new(),
            last_connection: 0,
        }
    }

    pub(super) fn act(&mut self, action: &Action) -> Response {
        match action {
            Action::Reopen(session) => {
                self.send(*session, [ToServer::Close]);
                self.last_connection += 1;
                self.connections.insert(*session, self.last_connection);
                let digests = USERS[*session]
                    .iter()
                    .map(|user| Acl::digest(user, user, Permissions::ALL).id().into());
                self.send(
                    *session,
                    [ToServer::ConnectRequest {
                        resumed: None,
                        timeout: TIMEOUT,
                        digests: digests.collect(),
                    }],
                );
            }
            Action::Send(session, requests) => {
                self.send(*session, requests.iter().cloned().map(ToServer::Request))
            }
            Action::Step(session, path, step) => {
                self.send(*session, [ToServer::Watch(path.clone(), *step)])
            }
        }
        let mut response = Response::default();
        for (connection, message) in self.ensemble.output.drain(..) {
            let session = self.connections.iter().find(|(_, own)| **own == connection);
            match (message, session) {
                (ToClient::Granted(id, _), _) => response.opened = Some(id),
                (ToClient::Reply(reply), _) => response.replies.push(reply),
                (ToClient::Event(event), Some((session, _))) => {
                    response.events.push((*session, event))
                }
                _ => {}
            }
        }
        response
    }

    /// The paths of the one-shot watches that the session of `action` has, and of those that `action` sets.
    pub(super) fn list_watched_paths(&self, action: &Action) -> Vec<ZPath> {
        let Action::Send(session, requests) = action else { return Vec::new() };
        let mut paths = self.ensemble.list_one_shot_paths(0, self.connections[session]);
        for request in requests {
            if let Request::ReadAndWatch(path, ..) = request {
                paths.push(path.clone());
            }
        }
        paths
    }

    fn send(&mut self, session: usize, messages: impl IntoIterator<Item = ToServer>) {
        let Some(connection) = self.connections.get(&session) else { return };
        messages
            .into_iter()
            .for_each(|message| self.ensemble.receive(Duration::ZERO, 0, *connection, message));
        self.ensemble.advance(Duration::ZERO);
    }
}
