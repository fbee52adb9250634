//! Random requests on a few paths, so that they often meet.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use zk_recipes::{Acl, Permissions, ZPath};
use zk_recipes_connection::proto::*;
use zk_recipes_testkit::Version;
use zk_recipes_testkit::model::ToServer;

/// The even ones set watches with their reads, and the odd ones by steps, as our clients do in their two modes.
pub(super) const SESSIONS: usize = 4;
/// The users that each session authenticates as. Each has its name as its password.
pub(super) const USERS: [&[&str]; SESSIONS] = [&[], &["ann"], &["bob"], &["ann", "bob"]];
/// After so many actions the paths move to a new root, since ACLs have locked much of the old one.
const ACTIONS_FOR_EACH_ROOT: usize = 150;

pub(super) enum Action {
    /// Closes a session if it is open, and opens another in its place.
    Reopen(usize),
    /// Sends requests without waiting between them.
    Send(usize, Vec<Request>),
    Step(usize, ZPath, WatchStep),
}

/// What one side has said in answer to an action.
#[derive(Default)]
pub(super) struct Response {
    pub(super) opened: Option<i64>,
    pub(super) replies: Vec<zk_recipes::Result<Reply>>,
    pub(super) events: Vec<(usize, WatchEvent)>,
}

impl Action {
    pub(super) fn requests(&self) -> usize {
        if let Self::Send(_, requests) = self { requests.len() } else { 1 }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reopen(session) => write!(f, "{session}: reopen"),
            Self::Send(session, requests) => requests
                .iter()
                .try_for_each(|r| writeln!(f, "{session}: {}", ToServer::Request(r.clone()))),
            Self::Step(session, path, step) => write!(f, "{session}: {step:?} on {path}"),
        }
    }
}

pub(super) struct Generator {
    rng: Rng,
    version: Version,
    actions: usize,
    /// Sequential nodes that have been created under the present root.
    numbered: Vec<ZPath>,
    /// The step that has set each session's watch on a path.
    watches: BTreeMap<(usize, ZPath), WatchStep>,
    owner: Arc<()>,
}

impl Generator {
    pub(super) fn new(seed: u64, version: Version) -> Self {
        let (actions, numbered, watches, owner) = Default::default();
        Self { rng: Rng::with_seed(seed), version, actions, numbered, watches, owner }
    }

    pub(super) fn next_action(&mut self) -> Action {
        self.actions += 1;
        if self.actions.is_multiple_of(ACTIONS_FOR_EACH_ROOT) {
            self.numbered.clear();
        }
        let session = self.rng.usize(..SESSIONS);
        match self.rng.u8(..100) {
            0 => Action::Reopen(session),
            1..25 if session % 2 == 1 && self.version >= Version::V3_8 => self.step(session),
            _ => {
                let count = self.rng.usize(1..8);
                let version = self.version;
                let requests = std::iter::repeat_with(|| self.request(session));
                let mut requests: Vec<_> =
                    requests.filter(|r| version.knows_request(r)).take(count).collect();
                // A real server checks a write against the old ACL until it has logged the new one.
                let set_acl = requests.iter().position(|r| matches!(r, Request::SetAcl(_)));
                requests.truncate(set_acl.map_or(count, |at| at + 1));
                Action::Send(session, requests)
            }
        }
    }

    pub(super) fn learn(&mut self, action: &Action, response: &Response) {
        for reply in &response.replies {
            if let Ok(Reply::Created(path, _)) = reply
                && path.ends_with(|last: char| last.is_ascii_digit())
            {
                self.numbered.push(ZPath::new(path).unwrap());
            }
        }
        for (session, event) in &response.events {
            match (action, event) {
                (_, WatchEvent::Fired { owner: None, path, .. })
                | (Action::Step(_, path, WatchStep::Remove), _) => {
                    self.watches.remove(&(*session, path.clone()));
                }
                (Action::Step(_, path, step), WatchEvent::Answered { outcome: Ok(()), .. })
                    if *step != WatchStep::Stat =>
                {
                    self.watches.insert((*session, path.clone()), *step);
                }
                _ => {}
            }
        }
        if let Action::Reopen(closed) = action {
            self.watches.retain(|(session, _), _| session != closed);
        }
    }

    /// One of the steps that a transport may be given for the watch that a path has.
    fn step(&mut self, session: usize) -> Action {
        let path = self.path();
        let with_stat = self.rng.bool();
        let add = |mode| WatchStep::Add { mode, with_stat };
        let choices = match self.watches.get(&(session, path.clone())) {
            None => {
                vec![
                    add(AddWatchMode::Persistent),
                    add(AddWatchMode::PersistentRecursive),
                    WatchStep::AddOneShot,
                    WatchStep::Stat,
                ]
            }
            Some(WatchStep::Add { mode: AddWatchMode::Persistent, .. }) => {
                vec![add(AddWatchMode::PersistentRecursive), WatchStep::Remove]
            }
            Some(_) => vec![WatchStep::Remove, WatchStep::Stat],
        };
        Action::Step(session, path, self.rng.choice(choices).unwrap())
    }

    fn request(&mut self, session: usize) -> Request {
        let path = self.path();
        let kind = [ReadKind::Data, ReadKind::Children, ReadKind::Exists][self.rng.usize(..3)];
        match self.rng.u8(..40) {
            0..10 => Request::Create(Arc::new(self.create(path))),
            10..15 => Request::Set(self.set(path)),
            15..21 => Request::Delete(self.delete(path)),
            21 => Request::SetAcl(SetAcl { path, acl: self.acl(), version: self.version() }),
            22..26 => {
                Request::Transaction((0..self.rng.usize(1..4)).map(|_| self.write()).collect())
            }
            26..31 if session.is_multiple_of(2) => {
                Request::ReadAndWatch(path, kind, Arc::downgrade(&self.owner) as _)
            }
            26..33 => Request::GetData(path),
            33 => Request::Exists(path),
            34 | 35 => Request::GetChildren(path),
            36 => Request::GetAcl(path),
            37 => Request::ListEphemerals,
            38 => Request::Sync,
            _ => {
                let read = |kind| Read { path: self.path(), kind };
                Request::MultiRead(
                    ZPath::root(),
                    [ReadKind::Data, ReadKind::Children, ReadKind::Data].map(read).into(),
                )
            }
        }
    }

    fn write(&mut self) -> Write {
        let path = self.path();
        match self.rng.u8(..6) {
            0 | 1 => Write::Create(self.create(path)),
            2 | 3 => Write::Set(self.set(path)),
            4 => Write::Delete(self.delete(path)),
            _ => Write::Check(path, self.version()),
        }
    }

    fn create(&mut self, path: ZPath) -> Create {
        let kind = match self.rng.u8(..10) {
            0 | 1 if path.depth() > 1 => NodeKind::Ephemeral,
            2 => NodeKind::Container,
            3 => NodeKind::Ttl(Duration::from_secs(86_400)),
            _ => NodeKind::Persistent,
        };
        let sequential = kind != NodeKind::Container && path.depth() > 1 && self.rng.u8(..6) == 0;
        let path = if sequential { ZPath::new(format!("{path}0")).unwrap() } else { path };
        let acl =
            if self.rng.u8(..5) == 0 { self.acl() } else { [Acl::anyone(Permissions::ALL)].into() };
        Create {
            path,
            data: self.data(),
            acl,
            kind,
            sequential,
            semantics: CreateSemantics::Create,
            was_sent: None,
        }
    }

    fn set(&mut self, path: ZPath) -> SetData {
        SetData { path, data: self.data(), version: self.version() }
    }

    fn delete(&mut self, path: ZPath) -> Delete {
        Delete { path, version: self.version(), if_exists: false }
    }

    fn path(&mut self) -> ZPath {
        if let Some(numbered) = self.rng.choice(&self.numbered).filter(|_| self.rng.u8(..5) == 0) {
            return numbered.clone();
        }
        let root = ZPath::new(format!("/r{}x", self.actions / ACTIONS_FOR_EACH_ROOT)).unwrap();
        let depth = [0, 1, 1, 1, 2, 2, 2, 3][self.rng.usize(..8)];
        (0..depth).fold(root, |path, _| path.child(["a", "b", "é"][self.rng.usize(..3)]).unwrap())
    }

    fn data(&mut self) -> Arc<[u8]> {
        (0..self.rng.usize(..4)).map(|_| self.rng.u8(..)).collect()
    }

    fn version(&mut self) -> Option<i32> {
        let version = self.rng.i32(-1..3);
        (self.rng.u8(..3) == 0).then_some(version)
    }

    /// What older releases check for a read or a notification differs from one patch to the next.
    fn acl(&mut self) -> Arc<[Acl]> {
        use Permissions as P;
        let entry = |rng: &mut Rng| {
            let some = [P::READ, P::WRITE, P::CREATE, P::DELETE, P::ADMIN]
                .into_iter()
                .filter(|_| rng.u8(..3) > 0);
            let permissions = some.reduce(|all, one| all | one).unwrap_or(P::ALL);
            match rng.u8(..16) {
                0..4 => Acl::anyone(permissions),
                4..7 => Acl::creator(permissions),
                7..9 => Acl::digest("ann", "ann", permissions),
                9 => Acl::digest("bob", "bob", permissions),
                10 => Acl::digest("bob", "wrong", permissions),
                11 => Acl::new("ip", "127.0.0.0/8", permissions),
                12 => Acl::new("ip", "10.0.0.1", permissions),
                13 | 14 => Acl::anyone(P::ALL),
                _ => rng
                    .choice([("world", "me"), ("digest", "ann"), ("ip", "x"), ("other", "")])
                    .map(|(s, id)| Acl::new(s, id, permissions))
                    .unwrap(),
            }
        };
        match self.version {
            Version::V3_9 => (0..self.rng.usize(1..4)).map(|_| entry(&mut self.rng)).collect(),
            _ => [Acl::anyone(P::ALL)].into(),
        }
    }
}
