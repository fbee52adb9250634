//! What the quorum has committed, and the sessions. It passes whole from one leader to the next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use zk_recipes_connection::proto::{ChangeKind, NodeKind, Reply, Request};
use zk_recipes_types::Acl;

use super::acl::Caller;
use super::messages::{ConnectionId, ToClient, ToServer};
use super::tree::{Node, Step, Tree};
use super::writes::Draft;

/// Sessions expire at a multiple of this.
pub(super) const TICK: Duration = Duration::from_millis(200);
const MAX_SESSION_TIMEOUT: Duration = Duration::from_secs(60);
/// The largest request that a server takes.
pub(super) const MAX_REQUEST_SIZE: usize = 0xf_ffff;
/// The largest transaction that a server can read back from its log.
const MAX_TXN_SIZE: usize = 2 * MAX_REQUEST_SIZE;
/// The wall clock at the start of a simulation, in milliseconds since the Unix epoch.
const START_TIME: i64 = 1_700_000_000_000;

/// A message that needs the leader.
pub(super) struct Forwarded {
    pub(super) connection: ConnectionId,
    pub(super) caller: Caller,
    pub(super) message: ToServer,
}

/// A transaction, as each server applies it. One without steps only marks a position in their order.
#[derive(Clone, Default)]
pub(super) struct Commit {
    pub(super) steps: Arc<[Step]>,
    pub(super) ended_session: Option<i64>,
}

struct Session {
    /// The ensemble stores only the first timeout, and goes back to it after an election.
    first_timeout: Duration,
    timeout: Duration,
    last_contact: Duration,
    /// The connection that resumed the session last. The others can no longer write.
    connection: ConnectionId,
}

#[derive(Default)]
pub(super) struct Leader {
    pub(super) tree: Tree,
    /// Set once the log holds a transaction that no server can read.
    pub(super) is_log_broken: bool,
    zxid: i64,
    sessions: BTreeMap<i64, Session>,
}

impl Leader {
    /// Begins an epoch, in which each session has its whole timeout again.
    pub(super) fn start_epoch(&mut self, now: Duration) {
        self.zxid = ((self.zxid >> 32) + 1) << 32;
        for session in self.sessions.values_mut() {
            session.timeout = session.first_timeout;
            session.last_contact = now;
        }
    }

    pub(super) fn touch_session(&mut self, now: Duration, session: i64) {
        self.sessions.entry(session).and_modify(|session| session.last_contact = now);
    }

    /// Returns the transaction to commit, and the reply to the client.
    pub(super) fn handle(&mut self, now: Duration, forwarded: Forwarded) -> (Commit, ToClient) {
        let Forwarded { connection, caller, message } = forwarded;
        let is_owner =
            self.sessions.get(&caller.session).is_some_and(|s| s.connection == connection);
        match message {
            ToServer::ConnectRequest { resumed, timeout, .. } => {
                (Commit::default(), self.open_session(now, connection, resumed, timeout))
            }
            _ if !is_owner => (Commit::default(), ToClient::HangUp),
            ToServer::Request(Request::Sync) => {
                (Commit::default(), ToClient::Reply(Ok(Reply::Done)))
            }
            ToServer::Request(request) => {
                let (commit, reply) = self.commit(now, |draft| draft.execute(&caller, &request));
                (commit, ToClient::Reply(reply))
            }
            _ => (self.end_session(now, caller.session), ToClient::SessionEnded),
        }
    }

    fn open_session(
        &mut self,
        now: Duration,
        connection: ConnectionId,
        resumed: Option<i64>,
        timeout: Duration,
    ) -> ToClient {
        let timeout = timeout.clamp(2 * TICK, MAX_SESSION_TIMEOUT);
        let (id, first_timeout) = match resumed.map(|id| (id, self.sessions.get(&id))) {
            Some((id, Some(session))) => (id, session.first_timeout),
            Some(_) => return ToClient::SessionEnded,
            None => {
                self.zxid += 1;
                ((1 << 56) + connection as i64, timeout)
            }
        };
        self.sessions.insert(id, Session { first_timeout, timeout, last_contact: now, connection });
        ToClient::Granted(id, timeout)
    }

    pub(super) fn overdue_sessions(&self, now: Duration) -> Vec<i64> {
        let overdue = self.sessions.iter().filter(|(_, s)| s.last_contact + s.timeout < now);
        overdue.map(|(id, _)| *id).collect()
    }

    pub(super) fn end_session(&mut self, now: Duration, id: i64) -> Commit {
        self.sessions.remove(&id);
        let ephemeral_paths = self.tree.select(|node| node.stored.ephemeral_owner == id);
        let (commit, ()) =
            self.commit(now, |draft| ephemeral_paths.iter().for_each(|path| draft.remove(path)));
        Commit { ended_session: Some(id), ..commit }
    }

    /// Deletes the containers that have lost their last child, and the TTL nodes whose time is up.
    pub(super) fn reap(&mut self, now: Duration) -> Vec<Commit> {
        let is_due = |node: &Node| match node.kind {
            _ if node.stored.num_children > 0 => false,
            NodeKind::Container => node.stored.cversion != 0,
            NodeKind::Ttl(ttl) => (wall_time(now) - node.stored.mtime) as u128 > ttl.as_millis(),
            _ => false,
        };
        let due = self.tree.select(is_due);
        due.iter().map(|path| self.commit(now, |draft| draft.remove(path)).0).collect()
    }

    /// A write that fails takes a zxid too.
    fn commit<T>(&mut self, now: Duration, write: impl FnOnce(&mut Draft<'_>) -> T) -> (Commit, T) {
        self.zxid += 1;
        let mut draft = Draft::new(&mut self.tree, self.zxid, wall_time(now));
        let outcome = write(&mut draft);
        self.is_log_broken |= draft.steps.iter().map(logged_size).sum::<usize>() > MAX_TXN_SIZE;
        (Commit { steps: draft.steps.into(), ended_session: None }, outcome)
    }
}

fn wall_time(now: Duration) -> i64 {
    START_TIME + now.as_millis() as i64
}

/// At least how many bytes a step takes in the log.
fn logged_size(Step { path, node, change }: &Step) -> usize {
    let acl_size =
        |acl: &[Acl]| acl.iter().map(|e| 12 + e.scheme().len() + e.id().len()).sum::<usize>();
    let contents = match (node, change) {
        (_, Some(ChangeKind::Children)) => return 0,
        (Some(node), Some(ChangeKind::Created)) => node.data.len() + acl_size(&node.acl),
        (Some(node), Some(_)) => node.data.len(),
        (Some(node), None) => acl_size(&node.acl),
        (None, _) => 0,
    };
    4 + path.as_str().len() + contents
}
