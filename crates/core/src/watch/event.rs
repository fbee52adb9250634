//! What watches report.

use crate::ZPath;

/// What a watch reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "WatchedEvent")]
pub struct WatchEvent {
    kind: WatchEventKind,
    path: ZPath,
}

impl WatchEvent {
    /// Creates an event, for tests.
    pub fn new(kind: WatchEventKind, path: ZPath) -> Self {
        Self { kind, path }
    }

    /// What happened.
    pub fn kind(&self) -> WatchEventKind {
        self.kind
    }

    /// The node that changed. For [`ChildrenChanged`](WatchEventKind::ChildrenChanged) and
    /// [`Missed`](WatchEventKind::Missed), it is the watched node.
    pub fn path(&self) -> &ZPath {
        &self.path
    }
}

/// The kinds of [`WatchEvent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WatchEventKind {
    /// The node was created.
    Created,
    /// The node was deleted.
    Deleted,
    /// The node's data was set.
    DataChanged,
    /// A child of the node was created or deleted.
    ChildrenChanged,
    /// Changes may have been missed, because the connection was down or the stream was not read.
    /// Reload the nodes that you need. Only a [`WatchStream`](crate::WatchStream) yields it.
    Missed,
}
