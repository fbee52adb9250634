//! The servers together: which of them serve, which leads, and the messages in transit between them.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use zk_recipes_types::ZPath;

use super::leader::{Commit, Forwarded, Leader, TICK};
use super::messages::{Addressed, ConnectionId, ToClient, ToServer};
use super::server::{Output, Server};
use super::version::Version;
use super::watches::Watches;
use crate::proxy::Faults;

/// How long a follower goes on serving when nothing passes between it and its leader.
const SYNC_LIMIT: Duration = Duration::from_secs(5);
/// The shortest and the longest election, in milliseconds.
const ELECTION_DURATION_MS: std::ops::Range<u64> = 200..800;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub servers: usize,
    pub version: Version,
    /// The longest that a server takes to apply a transaction.
    pub lag: Duration,
    pub reap_interval: Duration,
}

#[derive(Default)]
struct Member {
    is_stopped: bool,
    /// `None` while it is not serving.
    server: Option<Server>,
    /// The faults of its connection to the leader. They do not count while it leads.
    uplink: Faults,
    /// Since when that connection has passed nothing, in one direction or in both.
    blocked_since: Option<Duration>,
    to_leader: VecDeque<RequestInTransit>,
    from_leader: VecDeque<CommitInTransit>,
}

struct RequestInTransit {
    arrives_at: Duration,
    forwarded: Forwarded,
}

struct CommitInTransit {
    arrives_at: Duration,
    commit: Commit,
    /// The reply, if the request came through this server.
    reply: Option<Addressed>,
}

impl Member {
    fn stop_serving(&mut self, output: &mut Output) {
        if let Some(server) = self.server.take() {
            server.shut_down(output);
        }
        self.to_leader.clear();
        self.from_leader.clear();
    }

    fn can_join(&self) -> bool {
        !self.is_stopped && self.uplink.passes_requests() && self.uplink.passes_replies()
    }
}

/// All times count from the start of the simulation.
pub struct Ensemble {
    pub settings: Settings,
    members: Vec<Member>,
    leader: Leader,
    /// The member that leads, unless none does.
    leading: Option<usize>,
    election_ends_at: Option<Duration>,
    next_tick: Duration,
    next_reaping: Duration,
    rng: Rng,
    pub output: Vec<Addressed>,
}

impl Ensemble {
    /// It serves from the start.
    pub fn new(settings: Settings, rng: Rng) -> Self {
        let mut ensemble = Self {
            members: (0..settings.servers).map(|_| Member::default()).collect(),
            leader: Leader::default(),
            leading: None,
            election_ends_at: Some(Duration::ZERO),
            next_tick: TICK,
            next_reaping: settings.reap_interval,
            output: Output::new(),
            settings,
            rng,
        };
        ensemble.update_membership(Duration::ZERO);
        ensemble
    }

    pub fn leading(&self) -> Option<usize> {
        self.leading
    }

    pub fn is_stopped(&self, number: usize) -> bool {
        self.members[number].is_stopped
    }

    pub fn is_serving(&self, number: usize) -> bool {
        self.members[number].server.is_some()
    }

    pub fn watch_count(&self, number: usize, connection: ConnectionId) -> usize {
        self.get_watches(number, connection).map_or(0, Watches::count)
    }

    pub fn list_one_shot_paths(&self, number: usize, connection: ConnectionId) -> Vec<ZPath> {
        self.get_watches(number, connection).map_or_default(Watches::list_one_shot_paths)
    }

    fn get_watches(&self, number: usize, connection: ConnectionId) -> Option<&Watches> {
        self.members[number].server.as_ref()?.get_watches(connection)
    }

    pub fn set_stopped(&mut self, now: Duration, number: usize, is_stopped: bool) {
        self.members[number].is_stopped = is_stopped;
        self.update_membership(now);
    }

    pub(crate) fn set_uplink(&mut self, now: Duration, number: usize, faults: Faults) {
        let member = &mut self.members[number];
        if std::mem::replace(&mut member.uplink, faults).disconnect_epoch != faults.disconnect_epoch
            && self.leading != Some(number)
        {
            member.stop_serving(&mut self.output);
        }
        member.blocked_since = member.blocked_since.or(Some(now)).filter(|_| !member.can_join());
        self.update_membership(now);
    }

    /// Ends a session now, and returns whether there was a quorum for that.
    pub fn expire(&mut self, now: Duration, session: i64) -> bool {
        let has_quorum = self.has_quorum();
        if has_quorum {
            let commit = self.leader.end_session(now, session);
            self.broadcast(now, &commit, None);
        }
        has_quorum
    }

    /// Delivers a client's `message` to the server `number`.
    pub fn receive(&mut self, now: Duration, number: usize, from: ConnectionId, message: ToServer) {
        let uplink = self.uplink(number);
        let member = &mut self.members[number];
        let Some(server) = &mut member.server else {
            return self.output.push((from, ToClient::HangUp));
        };
        if let Some(session) = server.session_of(from)
            && uplink.passes_requests()
            && !matches!(message, ToServer::HangUp)
        {
            self.leader.touch_session(now, session);
        }
        let forwarded = server.receive(from, message, &mut self.output);
        if let Some(forwarded) = forwarded {
            member
                .to_leader
                .push_back(RequestInTransit { arrives_at: now + uplink.delay / 2, forwarded });
        }
    }

    /// Processes all events that are due.
    pub fn advance(&mut self, now: Duration) {
        if self.next_tick <= now {
            self.next_tick = now + TICK;
            self.tick(now);
        }
        for number in 0..self.members.len() {
            while self.next_to_leader(number).is_some_and(|at| at <= now)
                && let Some(RequestInTransit { forwarded, .. }) =
                    self.members[number].to_leader.pop_front()
            {
                let connection = forwarded.connection;
                let (commit, reply) = self.leader.handle(now, forwarded);
                self.broadcast(now, &commit, Some((number, (connection, reply))));
            }
        }
        for number in 0..self.members.len() {
            while self.next_from_leader(number).is_some_and(|at| at <= now)
                && let Member { server: Some(server), from_leader, .. } = &mut self.members[number]
                && let Some(CommitInTransit { commit, reply, .. }) = from_leader.pop_front()
            {
                server.apply(&commit, reply, &mut self.output);
            }
        }
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub fn next_due(&self) -> Duration {
        let of_member =
            |number: usize| [self.next_to_leader(number), self.next_from_leader(number)];
        (0..self.members.len()).flat_map(of_member).flatten().fold(self.next_tick, Duration::min)
    }

    fn next_to_leader(&self, number: usize) -> Option<Duration> {
        let RequestInTransit { arrives_at, .. } = self.members[number].to_leader.front()?;
        (self.uplink(number).passes_requests() && self.has_quorum()).then_some(*arrives_at)
    }

    fn next_from_leader(&self, number: usize) -> Option<Duration> {
        let CommitInTransit { arrives_at, .. } = self.members[number].from_leader.front()?;
        self.uplink(number).passes_replies().then_some(*arrives_at)
    }

    fn uplink(&self, number: usize) -> Faults {
        if self.leading == Some(number) { Faults::default() } else { self.members[number].uplink }
    }

    fn is_majority(&self, counts: impl Fn(usize, &Member) -> bool) -> bool {
        let members = self.members.iter().enumerate();
        members.filter(|(number, member)| counts(*number, member)).count() > self.members.len() / 2
    }

    /// Whether enough servers would acknowledge a transaction.
    fn has_quorum(&self) -> bool {
        self.is_majority(|n, member| {
            member.server.is_some() && (self.leading == Some(n) || member.can_join())
        })
    }

    fn broadcast(&mut self, now: Duration, commit: &Commit, mut reply: Option<(usize, Addressed)>) {
        for number in 0..self.members.len() {
            let lag = Duration::from_millis(self.rng.u64(..=self.settings.lag.as_millis() as u64));
            let arrives_at = now + lag + self.uplink(number).delay / 2;
            let member = &mut self.members[number];
            if member.server.is_some() {
                let own_reply =
                    reply.take_if(|(server, _)| *server == number).map(|(_, own_reply)| own_reply);
                member.from_leader.push_back(CommitInTransit {
                    arrives_at,
                    commit: commit.clone(),
                    reply: own_reply,
                });
            }
        }
    }

    fn tick(&mut self, now: Duration) {
        self.update_membership(now);
        for session in self.leader.overdue_sessions(now) {
            self.expire(now, session);
        }
        if self.next_reaping <= now && self.has_quorum() {
            self.next_reaping = now.saturating_add(self.settings.reap_interval);
            self.leader.reap(now).iter().for_each(|commit| self.broadcast(now, commit, None));
        }
    }

    /// Updates which servers serve, and elects a leader if there is none.
    fn update_membership(&mut self, now: Duration) {
        for (number, member) in self.members.iter_mut().enumerate() {
            let is_overdue = member.blocked_since.is_some_and(|since| since + SYNC_LIMIT <= now);
            member.is_stopped |= self.leader.is_log_broken;
            if member.is_stopped || (is_overdue && self.leading != Some(number)) {
                member.stop_serving(&mut self.output);
            }
        }
        if let Some(leading) = self.leading
            && !(self.is_serving(leading) && self.is_majority(|_, member| member.server.is_some()))
        {
            self.leading = None;
            self.members.iter_mut().for_each(|member| member.stop_serving(&mut self.output));
        }
        if self.leading.is_none() {
            self.run_election(now);
        }
        let Some(leading) = self.leading else { return };
        for (number, member) in self.members.iter_mut().enumerate() {
            if member.server.is_none() && member.can_join() {
                let tree = self.leader.tree.clone();
                member.server = Some(Server::new(tree, self.settings.version, number == leading));
            }
        }
    }

    fn run_election(&mut self, now: Duration) {
        if !self.is_majority(|_, member| member.can_join()) {
            self.election_ends_at = None;
            return;
        }
        let duration = Duration::from_millis(self.rng.u64(ELECTION_DURATION_MS));
        if *self.election_ends_at.get_or_insert(now + duration) <= now {
            let candidates: Vec<_> =
                (0..self.members.len()).filter(|n| self.members[*n].can_join()).collect();
            self.leading = self.rng.choice(candidates);
            self.election_ends_at = None;
            self.leader.start_epoch(now);
        }
    }
}
