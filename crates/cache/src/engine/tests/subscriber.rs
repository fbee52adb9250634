//! A subscriber that checks each event against the contract.

use std::collections::{BTreeMap, HashMap};
use std::task::{Context, Poll, Waker};

use futures_util::StreamExt;

use super::server::{Node, Nodes, parent};
use super::typed::TypedSubscriber;
use crate::node_meta::NodeMeta;
use crate::publisher::Publisher;
use crate::store::ConnectionPhase;
use crate::{CacheEvent, Snapshot, Subscription, Znode};

pub(super) fn to_model_node(node: &Znode) -> Node {
    let modelled = Node { meta: NodeMeta { has_data: true, ..node.meta() } };
    assert!(node.data().is_none_or(|data| data == modelled.data()), "{node:?} has other data");
    modelled
}

pub(super) fn to_model_nodes(snapshot: &Snapshot) -> Nodes {
    snapshot.iter().map(|node| (node.path().to_string(), to_model_node(node))).collect()
}

pub(super) struct Subscriber {
    events: Subscription,
    /// The deepest level below the cache's root at which a node needs no cached parent.
    max_parentless_level: usize,
    /// The result of applying the events received so far.
    nodes: BTreeMap<String, Znode>,
    /// For each path, the `mtime` of the latest state received.
    latest: HashMap<String, i64>,
    initialized: bool,
    phase: ConnectionPhase,
    /// The cache's count of lost sessions when this subscriber was last up to date.
    sessions_lost: u64,
    /// Whether it has received `ConnectionLost` since then.
    has_received_loss: bool,
    /// A full cache removes a node that still exists, and adds it again when it fits.
    pub(super) allows_repeated_state: bool,
    pub(super) typed: Option<TypedSubscriber>,
    pub(super) lags: usize,
    pub(super) ended: bool,
}

impl Subscriber {
    /// If `replays` is false, the events start from `snapshot`, and otherwise from an empty cache.
    pub(super) fn new(
        events: Subscription,
        snapshot: &Snapshot,
        replays: bool,
        max_parentless_level: usize,
    ) -> Self {
        let start =
            if replays { snapshot.0.state.initial_for_replay() } else { snapshot.0.state.clone() };
        let known = snapshot.iter().filter(|_| !replays);
        Self {
            events,
            max_parentless_level,
            nodes: known.map(|node| (node.path().to_string(), node.clone())).collect(),
            latest: HashMap::new(),
            initialized: start.initialized,
            phase: start.phase,
            sessions_lost: start.sessions_lost,
            has_received_loss: false,
            allows_repeated_state: false,
            typed: None,
            lags: 0,
            ended: false,
        }
    }

    pub(super) fn read(&mut self, count: usize, publisher: &Publisher) {
        let snapshot = publisher.snapshot();
        for _ in 0..count {
            match self.events.poll_next_unpin(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Some(event)) => self.check(event, &snapshot),
                drained => {
                    self.ended = drained.is_ready();
                    return self.check_up_to_date(&snapshot);
                }
            }
        }
    }

    fn check_up_to_date(&mut self, snapshot: &Snapshot) {
        if let Some(typed) = &self.typed {
            typed.check_up_to_date(snapshot);
        }
        let state = &snapshot.0.state;
        let nodes: Nodes =
            self.nodes.iter().map(|(path, n)| (path.clone(), to_model_node(n))).collect();
        assert_eq!(
            nodes,
            to_model_nodes(snapshot),
            "lines 1 and 8: the events reproduce the contents"
        );
        assert_eq!(self.initialized, state.initialized, "line 6: Initialized was not delivered");
        assert_eq!(self.phase, state.phase, "line 9: connection events lead to the current phase");
        assert!(
            self.has_received_loss || self.sessions_lost == state.sessions_lost,
            "line 9: ConnectionLost was not delivered"
        );
        self.sessions_lost = state.sessions_lost;
        self.has_received_loss = false;
    }

    fn check(&mut self, event: CacheEvent, snapshot: &Snapshot) {
        if let CacheEvent::ChildAdded { node } | CacheEvent::ChildUpdated { new: node, .. } = &event
        {
            let before = self.latest.insert(node.path().to_string(), node.mtime());
            let is_readmitted = self.allows_repeated_state && before == Some(node.mtime());
            let was_outdated =
                matches!(&event, CacheEvent::ChildUpdated { old, .. } if old.is_outdated());
            assert!(
                is_readmitted || was_outdated || before < Some(node.mtime()),
                "line 2: {event:?} repeats or goes back"
            );
            let published = snapshot.get(node.path());
            assert!(
                published.is_none_or(|now| now.mtime() >= node.mtime()),
                "line 5: {event:?} is early"
            );
        }
        if let Some(typed) = &mut self.typed {
            typed.apply(event.clone());
        }
        let phase = self.phase;
        match event {
            CacheEvent::ChildAdded { node } => {
                let path = node.path().to_string();
                if node.path().depth() > 1 + self.max_parentless_level {
                    let parent = self.nodes.get(parent(&path)).map(Znode::ctime);
                    assert_eq!(
                        parent,
                        Some(to_model_node(&node).parent()),
                        "line 4: the parent of {path}"
                    );
                }
                assert_eq!(self.nodes.insert(path, node), None, "line 3: added twice");
            }
            CacheEvent::ChildUpdated { old, new } => {
                assert_eq!(old.ctime(), new.ctime(), "line 3: a new node is reported as an update");
                assert_eq!(self.nodes.insert(new.path().to_string(), new), Some(old));
            }
            CacheEvent::ChildInvalid { .. } => panic!("only typed subscribers receive this"),
            CacheEvent::ChildRemoved { node, .. } => {
                assert!(
                    self.nodes.keys().all(|path| *node.path() != parent(path)),
                    "line 4: {node:?}"
                );
                assert_eq!(self.nodes.remove(node.path().as_str()), Some(node));
            }
            CacheEvent::Initialized => {
                assert!(
                    !std::mem::replace(&mut self.initialized, true),
                    "line 6: Initialized twice"
                );
            }
            CacheEvent::ConnectionSuspended => {
                assert!(matches!(phase, ConnectionPhase::Connected | ConnectionPhase::Resyncing));
                self.phase = ConnectionPhase::Suspended;
            }
            CacheEvent::ConnectionLost => {
                assert_eq!(phase, ConnectionPhase::Suspended);
                self.phase = ConnectionPhase::Lost;
                self.has_received_loss = true;
            }
            CacheEvent::ConnectionReconnected => {
                assert!(matches!(phase, ConnectionPhase::Suspended | ConnectionPhase::Lost));
                self.phase = ConnectionPhase::Resyncing;
            }
            CacheEvent::Resynced => {
                assert_eq!(std::mem::take(&mut self.phase), ConnectionPhase::Resyncing)
            }
            CacheEvent::Lagged => self.lags += 1,
        }
    }
}
