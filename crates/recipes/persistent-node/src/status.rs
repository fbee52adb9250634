//! The status of a persistent node.

use std::fmt;

use zk_recipes_core::{Error, SessionId, ZPath};

/// Whether a [`PersistentNode`](crate::PersistentNode) exists with its latest data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum NodeStatus {
    /// The connection is down, the node or its latest data has not been written yet, or the task
    /// that maintains the node is starved.
    Pending,
    /// The node is registered: it exists, with its latest data.
    #[non_exhaustive]
    #[doc(alias = "Registered")]
    InPlace {
        /// The node's path, including any sequence number and protection prefix.
        path: ZPath,
    },
    /// There is a conflict: a node of another owner has the path. This node is created when that
    /// one is deleted.
    #[non_exhaustive]
    #[doc(alias = "Conflict")]
    Occupied {
        /// The session that owns the conflicting node, or `None` if that node is persistent.
        owner: Option<SessionId>,
    },
    /// The server has rejected the node. The write is retried every second.
    #[non_exhaustive]
    Failed {
        /// The server's error.
        error: Error,
    },
    /// The node or its client has been closed.
    Closed,
}

impl NodeStatus {
    /// Creates an [`InPlace`](Self::InPlace), for tests.
    pub fn in_place(path: ZPath) -> Self {
        Self::InPlace { path }
    }

    /// Creates an [`Occupied`](Self::Occupied), for tests.
    pub fn occupied(owner: Option<SessionId>) -> Self {
        Self::Occupied { owner }
    }

    /// Creates a [`Failed`](Self::Failed), for tests.
    pub fn failed(error: Error) -> Self {
        Self::Failed { error }
    }
}

impl fmt::Display for NodeStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pending => f.write_str("pending"),
            Self::InPlace { path } => write!(f, "in place at {path}"),
            Self::Occupied { owner: Some(owner) } => write!(f, "occupied by session {owner}"),
            Self::Occupied { owner: None } => f.write_str("occupied by a persistent node"),
            Self::Failed { error } => write!(f, "failed: {error}"),
            Self::Closed => f.write_str("closed"),
        }
    }
}
