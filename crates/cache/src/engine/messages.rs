//! The engine's inputs and outputs.

use std::sync::Arc;

use zk_recipes_connection::subscription::Read;
use zk_recipes_core::Error;

use crate::node_meta::NodeMeta;
use crate::store::CacheState;
use crate::{CacheEvent, Problem, Znode};

/// The result of one read.
pub(crate) enum ReadOutcome {
    Node(ReadNode),
    Children(Vec<String>),
    Missing,
    Failed(Error),
}

pub(crate) struct ReadNode {
    pub(crate) data: NodeData,
    pub(crate) meta: NodeMeta,
    /// The size of its data on the server.
    pub(crate) stored_size: usize,
    pub(crate) child_count: usize,
    /// Whether it must be listed to set the watch that reports its first child.
    pub(crate) needs_listing: bool,
    /// The parent's stat, read after this node. It is set where the parent's deletion may cause no
    /// notification.
    pub(crate) parent: Option<Box<NodeMeta>>,
}

pub(crate) enum NodeData {
    /// The data, already decompressed if the cache is `compressed`.
    Bytes(Vec<u8>),
    /// The decompressed data has at least this many bytes, which would exceed `max_bytes`.
    TooLarge(usize),
    /// The stored data, and the error from decompressing it.
    Corrupt(Vec<u8>, Error),
    /// Only the stat was read.
    NotRead,
}

pub(crate) struct OutcomeSizes {
    /// The bytes of data or child names in the reply.
    pub(crate) reply_bytes: usize,
    /// The size of the node's data on the server.
    pub(crate) stored_bytes: usize,
}

impl ReadOutcome {
    pub(crate) fn sizes(&self) -> OutcomeSizes {
        let (reply_bytes, stored_bytes) = match self {
            Self::Node(ReadNode { data: NodeData::NotRead, stored_size, .. }) => (0, *stored_size),
            Self::Node(node) => (node.stored_size, node.stored_size),
            Self::Children(names) => (names.iter().map(|name| 4 + name.len()).sum(), 0),
            Self::Missing | Self::Failed(_) => (0, 0),
        };
        OutcomeSizes { reply_bytes, stored_bytes }
    }
}

pub(crate) enum Request {
    Read {
        reads: Vec<Read>,
        /// Whether to send additional reads, if needed, to verify that the results are atomic.
        prefers_atomic: bool,
    },
    Sync,
}

/// The contents of a snapshot file.
pub(crate) struct SavedContents {
    /// Parents come before their children.
    pub(crate) nodes: Vec<Znode>,
    pub(crate) problems: Vec<Problem>,
    pub(crate) overflow: Option<Problem>,
    /// For each node that is a last known good state: the decode error of its newer state.
    pub(crate) outdated: Vec<Problem>,
    /// Whether the nodes equal the server's tree at one instant.
    pub(crate) is_consistent: bool,
}

/// A new state to publish.
pub(crate) struct Update {
    pub(crate) state: CacheState,
    /// `None` after a reload. Each subscriber then computes the events from a diff.
    pub(crate) events: Option<Arc<Vec<CacheEvent>>>,
    /// The total weight of the events, also if `events` is `None`.
    pub(crate) weight: usize,
    /// Whether the contents equal the server's tree at one instant.
    pub(crate) is_consistent: bool,
}

/// The outstanding calls of `sync` and `refresh`. Each call takes the next *ticket* number, and one
/// [`Request::Sync`] serves all tickets up to `ticket`.
#[derive(Clone, Copy, Default)]
pub(crate) struct SyncRequests {
    pub(crate) ticket: u64,
    pub(crate) refresh: bool,
}
