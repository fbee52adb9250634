//! The model server: random writes to the simulator's tree, and the history of its states.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use zk_recipes_connection::proto::{
    Create, CreateSemantics, Delete, NodeKind, Reply, Request, SetData,
};
use zk_recipes_connection::subscription::{ChangeKind, Read, ReadKind};
use zk_recipes_core::{Acl, ErrorKind, Permissions, Result, Stat, ZPath};
use zk_recipes_testkit::Version;
use zk_recipes_testkit::model::{Caller, Draft, Reader, Step, Tree};

use crate::engine::{NodeData, ReadNode, ReadOutcome};
use crate::node_meta::NodeMeta;
use crate::tunable::Tunable;

/// A data size above the engine's threshold for large nodes.
const LARGE_DATA_BYTES: Tunable<usize> = Tunable { production: 4100, test: 30 };

/// Nodes with this name are not readable, so the server sends no notifications for them.
pub(super) const UNREADABLE_NAME: &str = "s";

/// `ctime` and `mtime` come from a clock that never repeats a value. Zxids repeat after a wipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Node {
    pub(super) meta: NodeMeta,
}

impl Node {
    /// The `ctime` of the parent under which it was created. The model stores that in `owner`.
    pub(super) fn parent(&self) -> i64 {
        self.meta.owner
    }

    /// The size varies with each write, below and above the engine's threshold for large nodes.
    pub(super) fn data(&self) -> Vec<u8> {
        data_at(self.meta.mtime)
    }
}

fn data_at(time: i64) -> Vec<u8> {
    vec![time as u8; [0, 1, 2, LARGE_DATA_BYTES.get()][time as usize % 4]]
}

pub(super) type Nodes = BTreeMap<String, Node>;

pub(super) fn parent(path: &str) -> &str {
    &path[..path.rfind('/').unwrap()]
}

pub(super) struct HistoryEntry {
    pub(super) nodes: Nodes,
    /// False for a state in the middle of a transaction.
    pub(super) is_committed: bool,
}

#[derive(Default)]
pub(super) struct Server {
    tree: Tree,
    caller: Caller,
    /// The nodes of `tree`, as a cache is expected to hold them.
    pub(super) nodes: Nodes,
    /// Every state of `nodes` so far.
    pub(super) history: Vec<HistoryEntry>,
    zxid: i64,
    clock: i64,
    changes: Vec<Step>,
}

impl Server {
    pub(super) fn new() -> Self {
        Self {
            history: vec![HistoryEntry { nodes: Nodes::new(), is_committed: true }],
            ..Self::default()
        }
    }

    pub(super) fn wipe(&mut self) {
        self.tree = Tree::default();
        self.nodes = Nodes::new();
        self.zxid = 0;
        self.history.push(HistoryEntry { nodes: Nodes::new(), is_committed: true });
    }

    /// Runs a random transaction, and returns its changes.
    pub(super) fn write(&mut self, rng: &mut Rng) -> Vec<Step> {
        self.zxid += 1;
        for _ in 0..rng.usize(1..4) {
            let mut path = "/r".to_owned();
            for _ in 0..[0, 1, 1, 1, 2, 2, 2, 3, 3][rng.usize(..9)] {
                path = format!(
                    "{path}/{}",
                    ["a", "a", "a", "b", "b", "b", "c", UNREADABLE_NAME][rng.usize(..8)]
                );
            }
            match (self.nodes.contains_key(&path), rng.u8(..6)) {
                (false, _) => self.create(&path),
                (true, 0) => drop(self.delete(&path)),
                (true, 1) => self
                    .delete(&path)
                    .iter()
                    .filter(|_| rng.u8(..4) > 0)
                    .for_each(|p| self.create(p)),
                (true, _) => self.set(&path),
            }
        }
        self.history.last_mut().unwrap().is_committed = true;
        std::mem::take(&mut self.changes)
    }

    /// Deletes the whole tree and creates it again, in one transaction.
    pub(super) fn recreate_tree(&mut self) -> Vec<Step> {
        self.zxid += 1;
        self.delete("/r");
        self.create("/r/a/a/a");
        self.history.last_mut().unwrap().is_committed = true;
        std::mem::take(&mut self.changes)
    }

    /// Sets the data of these nodes in one transaction, and creates any that is missing.
    pub(super) fn set_all(&mut self, paths: &[&str]) -> Vec<Step> {
        self.zxid += 1;
        for path in paths {
            self.create(path);
            self.set(path);
        }
        self.history.last_mut().unwrap().is_committed = true;
        std::mem::take(&mut self.changes)
    }

    fn set(&mut self, path: &str) {
        let path = ZPath::new(path).unwrap();
        let data = data_at(self.clock + 1).into();
        self.apply(&Request::Set(SetData { path, data, version: None }));
    }

    fn create(&mut self, path: &str) {
        if path.is_empty() || self.nodes.contains_key(path) {
            return;
        }
        self.create(parent(path));
        let unreadable = Permissions::WRITE | Permissions::CREATE | Permissions::DELETE;
        self.apply(&Request::Create(Arc::new(Create {
            path: ZPath::new(path).unwrap(),
            data: data_at(self.clock + 1).into(),
            acl: [Acl::anyone(if path.ends_with(UNREADABLE_NAME) {
                unreadable
            } else {
                Permissions::ALL
            })]
            .into(),
            kind: NodeKind::Persistent,
            sequential: false,
            semantics: CreateSemantics::Create,
            was_sent: None,
        })));
    }

    fn delete(&mut self, root: &str) -> Vec<String> {
        let below = |path: &&String| *path == root || path.starts_with(&format!("{root}/"));
        let to_remove: Vec<String> = self.nodes.keys().filter(below).cloned().collect();
        for path in to_remove.iter().rev().flat_map(ZPath::new) {
            self.apply(&Request::Delete(Delete { path, version: None, if_exists: false }));
        }
        to_remove
    }

    /// Runs one operation of the current transaction.
    fn apply(&mut self, write: &Request) {
        self.clock += 1;
        let mut draft = Draft::new(&mut self.tree, self.zxid, self.clock);
        assert!(draft.execute(&self.caller, write).is_ok());
        let steps = draft.steps;
        for Step { path, node, .. } in
            steps.iter().filter(|s| s.change != Some(ChangeKind::Children))
        {
            match node {
                Some(node) => self.nodes.insert(path.to_string(), self.node(path, &node.stat())),
                None => self.nodes.remove(path.as_str()),
            };
        }
        self.history.push(HistoryEntry { nodes: self.nodes.clone(), is_committed: false });
        self.changes.extend(steps);
    }

    fn node(&self, path: &ZPath, stat: &Stat) -> Node {
        let owner = self.nodes.get(parent(path.as_str())).map_or(0, |node| node.meta.ctime);
        Node { meta: NodeMeta { owner, ..NodeMeta::from_stat(stat) } }
    }

    /// Models a server before 3.9, where a plain stat needs no READ permission.
    pub(super) fn reader(&self) -> Reader<'_> {
        Reader { tree: &self.tree, caller: &self.caller, version: Version::V3_8 }
    }

    pub(super) fn read(&self, Read { path, kind }: &Read) -> ReadOutcome {
        let request = match kind {
            ReadKind::Data => Request::GetData(path.clone()),
            ReadKind::Children | ReadKind::ReadableStat => Request::GetChildren(path.clone()),
            ReadKind::Exists | ReadKind::Stat => Request::Exists(path.clone()),
        };
        self.outcome(path, *kind, self.reader().answer(&request))
    }

    fn outcome(&self, path: &ZPath, kind: ReadKind, reply: Result<Reply>) -> ReadOutcome {
        let (data, stat) = match reply {
            Ok(Reply::Children(names, _)) if kind == ReadKind::Children => {
                return ReadOutcome::Children(names);
            }
            Ok(Reply::Data(data, stat)) => (NodeData::Bytes(data), stat),
            Ok(Reply::Children(_, stat) | Reply::Stat(Some(stat))) => (NodeData::NotRead, stat),
            Err(error) if error.kind() != ErrorKind::NoNode => return ReadOutcome::Failed(error),
            _ => return ReadOutcome::Missing,
        };
        ReadOutcome::Node(ReadNode {
            data,
            meta: self.node(path, &stat).meta,
            stored_size: stat.data_length(),
            child_count: stat.num_children(),
            needs_listing: false,
            parent: None,
        })
    }
}
