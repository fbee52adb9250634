//! What differs between the releases of ZooKeeper.

use zk_recipes_connection::proto::{Capability, NodeKind, Request, WatchStep, Write};

/// The release of ZooKeeper that simulated servers behave as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Version {
    /// No containers, no TTL nodes, and only one-shot watches.
    V3_4,
    /// Only one-shot watches.
    V3_5,
    /// Persistent watches, but only one kind of watch on each path of a connection.
    V3_8,
    /// Also, `exists` needs the `READ` permission.
    V3_9,
}

impl Version {
    #[doc(hidden)]
    pub fn capability(self) -> Capability {
        match self {
            Self::V3_4 => Capability::Basic,
            Self::V3_5 => Capability::Containers,
            Self::V3_8 | Self::V3_9 => Capability::PersistentWatches,
        }
    }

    #[doc(hidden)]
    pub fn knows_request(self, request: &Request) -> bool {
        self >= match request {
            Request::MultiRead(..) | Request::ListEphemerals => Self::V3_8,
            Request::Reconfig(_) => Self::V3_5,
            Request::Create(node)
                if matches!(node.kind, NodeKind::Container | NodeKind::Ttl(_)) =>
            {
                Self::V3_5
            }
            Request::Transaction(writes)
                if writes.iter().any(|w| matches!(w, Write::Create(_))) =>
            {
                Self::V3_5
            }
            _ => Self::V3_4,
        }
    }

    #[doc(hidden)]
    pub fn knows_step(self, step: WatchStep) -> bool {
        self >= match step {
            WatchStep::Add { .. } => Self::V3_8,
            WatchStep::Remove => Self::V3_5,
            WatchStep::AddOneShot | WatchStep::Stat => Self::V3_4,
        }
    }
}
