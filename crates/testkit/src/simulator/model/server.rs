//! One server that is serving: its copy of the tree, and its connections.

use std::collections::{BTreeMap, VecDeque};

use zk_recipes_connection::proto::{Reply, Request, WatchEvent, WatchStep, server_error};
use zk_recipes_types::__private::StatFields;
use zk_recipes_types::{ErrorKind, Permissions};

use super::acl::Caller;
use super::leader::{Commit, Forwarded, MAX_REQUEST_SIZE};
use super::messages::{Addressed, ConnectionId, ToClient, ToServer};
use super::reads::Reader;
use super::tree::Tree;
use super::version::Version;
use super::watches::Watches;

/// What servers have sent, and to whom.
pub(super) type Output = Vec<Addressed>;

#[derive(Default)]
struct Client {
    caller: Caller,
    /// The messages that await their answers, in order. `None` stands for one that the leader has.
    unanswered: VecDeque<Option<ToServer>>,
    watches: Watches,
}

pub(super) struct Server {
    tree: Tree,
    version: Version,
    is_leader: bool,
    clients: BTreeMap<ConnectionId, Client>,
}

impl Server {
    pub(super) fn new(tree: Tree, version: Version, is_leader: bool) -> Self {
        Self { tree, version, is_leader, clients: BTreeMap::new() }
    }

    pub(super) fn session_of(&self, connection: ConnectionId) -> Option<i64> {
        self.clients.get(&connection).map(|client| client.caller.session)
    }

    pub(super) fn get_watches(&self, connection: ConnectionId) -> Option<&Watches> {
        self.clients.get(&connection).map(|client| &client.watches)
    }

    /// Handles a client's message, or returns it if it needs the leader. Such a message is sent at once,
    /// while a read waits until the messages before it have been answered.
    pub(super) fn receive(
        &mut self,
        connection: ConnectionId,
        message: ToServer,
        output: &mut Output,
    ) -> Option<Forwarded> {
        match &message {
            ToServer::ConnectRequest { digests, .. } => {
                let caller = Caller { session: 0, digests: digests.clone() };
                self.clients.insert(connection, Client { caller, ..Client::default() });
            }
            ToServer::Probe => output.push((connection, ToClient::Alive)),
            ToServer::HangUp => drop(self.clients.remove(&connection)),
            _ if message.size() > MAX_REQUEST_SIZE => {
                self.close_connections(output, |id, _| id == connection)
            }
            _ => {}
        }
        let needs_leader = self.needs_leader(&message);
        let client = self.clients.get_mut(&connection)?;
        if needs_leader {
            client.unanswered.push_back(None);
            return Some(Forwarded { connection, caller: client.caller.clone(), message });
        }
        client.unanswered.push_back(Some(message));
        self.answer_reads(connection, output);
        None
    }

    fn needs_leader(&self, message: &ToServer) -> bool {
        match message {
            ToServer::ConnectRequest { .. } | ToServer::Close => true,
            ToServer::Request(request) if !self.version.knows_request(request) => false,
            // A busy leader answers it before it has applied what followers have acknowledged.
            ToServer::Request(Request::Sync) => !self.is_leader,
            ToServer::Request(Request::Transaction(_) | Request::Reconfig(_)) => true,
            _ => message.is_write(),
        }
    }

    /// Applies a transaction, with the answer to the message that it has come from if that was sent here.
    pub(super) fn apply(&mut self, commit: &Commit, reply: Option<Addressed>, output: &mut Output) {
        for step in &*commit.steps {
            let old = self.tree.put(&step.path, step.node.clone());
            let (Some(kind), Some(node)) = (step.change, step.node.as_ref().or(old.as_ref()))
            else {
                continue;
            };
            for (connection, client) in &mut self.clients {
                let events = client.watches.fire(kind, &step.path);
                if self.version < Version::V3_8 || client.caller.may(&node.acl, Permissions::READ) {
                    output.extend(events.into_iter().map(|e| (*connection, ToClient::Event(e))));
                }
            }
        }
        if let Some((connection, reply)) = reply {
            self.send_leader_reply(connection, reply, output);
        }
        if let Some(session) = commit.ended_session {
            self.close_connections(output, |_, client| client.caller.session == session);
        }
    }

    fn send_leader_reply(
        &mut self,
        connection: ConnectionId,
        mut reply: ToClient,
        output: &mut Output,
    ) {
        let Some(client) = self.clients.get_mut(&connection) else { return };
        client.unanswered.pop_front();
        let is_last = matches!(reply, ToClient::SessionEnded | ToClient::HangUp);
        match &mut reply {
            &mut ToClient::Granted(session, _) => {
                client.caller.session = session;
                self.close_connections(output, |id, other| {
                    id != connection && other.caller.session == session
                });
            }
            ToClient::Reply(Ok(Reply::Created(_, stat))) if self.version == Version::V3_4 => {
                *stat = StatFields::default().into_stat();
            }
            _ => {}
        }
        output.push((connection, reply));
        self.close_connections(output, |id, _| id == connection && is_last);
        self.answer_reads(connection, output);
    }

    /// Answers the messages that no write is ahead of.
    fn answer_reads(&mut self, connection: ConnectionId, output: &mut Output) {
        let Some(Client { caller, unanswered, watches }) = self.clients.get_mut(&connection) else {
            return;
        };
        let reader = Reader { tree: &self.tree, caller, version: self.version };
        let version = self.version;
        while let Some(message) = unanswered.front_mut().and_then(Option::take) {
            unanswered.pop_front();
            let reply = match message {
                ToServer::Request(request) if version.knows_request(&request) => {
                    ToClient::Reply(watches.read(&reader, &request))
                }
                ToServer::Watch(path, step) if version.knows_step(step) => {
                    ToClient::Event(watches.step(&reader, path, step))
                }
                ToServer::Request(_) | ToServer::Watch(..) => {
                    output.push((connection, create_error_reply(message, ErrorKind::Unsupported)));
                    return self.close_connections(output, |id, _| id == connection);
                }
                ToServer::Throttled(message) => {
                    // A transport passes on nothing from a watch that it has asked to remove.
                    if let ToServer::Watch(path, WatchStep::Remove) = &*message {
                        watches.remove(path);
                    }
                    create_error_reply(*message, ErrorKind::Throttled)
                }
                _ => ToClient::Alive,
            };
            output.push((connection, reply));
        }
    }

    /// Closes the connections that match.
    fn close_connections(
        &mut self,
        output: &mut Output,
        matches: impl Fn(ConnectionId, &Client) -> bool,
    ) {
        self.clients.retain(|&connection, client| {
            let is_closed = matches(connection, client);
            output.extend(is_closed.then_some((connection, ToClient::HangUp)));
            !is_closed
        });
    }

    pub(super) fn shut_down(mut self, output: &mut Output) {
        self.close_connections(output, |_, _| true);
    }
}

fn create_error_reply(message: ToServer, kind: ErrorKind) -> ToClient {
    let ToServer::Watch(path, step) = message else {
        return ToClient::Reply(Err(server_error(kind)));
    };
    let has_stat = matches!(step, WatchStep::Stat | WatchStep::Add { with_stat: true, .. });
    let outcome = if step == WatchStep::Stat { Ok(()) } else { Err(server_error(kind)) };
    ToClient::Event(WatchEvent::Answered {
        path,
        outcome,
        stat: has_stat.then(|| Err(server_error(kind))),
    })
}
