//! The events that subscribers receive.

use crate::{Problem, Znode};

/// A change of a cache's contents or of its connection. A listener can safely ignore any variant
/// that a later release adds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "PathChildrenCacheEvent", alias = "TreeCacheEvent")]
pub enum CacheEvent {
    /// A node has been added to the cache.
    #[non_exhaustive]
    #[doc(alias = "NODE_ADDED", alias = "CHILD_ADDED")]
    ChildAdded {
        /// The node.
        node: Znode,
    },
    /// A node's data was written, perhaps with the same bytes.
    #[non_exhaustive]
    #[doc(alias = "NODE_UPDATED", alias = "CHILD_UPDATED")]
    ChildUpdated {
        /// The node as this subscriber last received it.
        old: Znode,
        /// The node now.
        new: Znode,
    },
    /// A node has been removed from the cache.
    #[non_exhaustive]
    #[doc(alias = "NODE_REMOVED", alias = "CHILD_REMOVED")]
    ChildRemoved {
        /// The node as this subscriber last received it.
        node: Znode,
        /// Whether it was deleted, or still exists.
        cause: RemovalCause,
    },
    /// The result of [`TypedEvent::raw`](crate::TypedEvent::raw) for a
    /// [`ChildInvalid`](crate::TypedEvent::ChildInvalid). A cache of bytes never sends it.
    #[non_exhaustive]
    ChildInvalid {
        /// The node, and why it cannot be decoded.
        problem: Problem,
    },
    /// The first load is complete. It is sent once.
    Initialized,
    /// The connection is down, and the contents are stale.
    ConnectionSuspended,
    /// The session has ended as well.
    ConnectionLost,
    /// The connection is up again. The differences follow, then `Resynced`.
    ConnectionReconnected,
    /// The contents are current again after an outage.
    Resynced,
    /// This subscriber, or the cache itself, fell behind and skips states. The events that follow
    /// bring it up to date.
    Lagged,
}

/// Why a node has been removed from a cache.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RemovalCause {
    /// It has been deleted.
    Deleted,
    /// It is excluded: it or an ancestor is no longer readable, or no longer fits into the cache.
    #[doc(alias = "Excluded")]
    LeftOut(Problem),
    /// It exists, but has no value any more, as with `json` if its data is empty.
    NoValue,
}

impl CacheEvent {
    /// Makes a [`ChildAdded`](Self::ChildAdded), for tests of listeners.
    pub fn child_added(node: Znode) -> Self {
        Self::ChildAdded { node }
    }

    /// Makes a [`ChildUpdated`](Self::ChildUpdated), for tests of listeners.
    pub fn child_updated(old: Znode, new: Znode) -> Self {
        Self::ChildUpdated { old, new }
    }

    /// Makes a [`ChildRemoved`](Self::ChildRemoved) of a deleted node, for tests of listeners.
    pub fn child_removed(node: Znode) -> Self {
        Self::child_removed_for(node, RemovalCause::Deleted)
    }

    /// Makes a [`ChildRemoved`](Self::ChildRemoved) with any cause, for tests of listeners.
    pub fn child_removed_for(node: Znode, cause: RemovalCause) -> Self {
        Self::ChildRemoved { node, cause }
    }

    /// The name in Curator's style: `CHILD_ADDED`, `CONNECTION_LOST` and so on.
    pub fn name(&self) -> &'static str {
        self.kind().name()
    }

    /// Which variant this is.
    pub fn kind(&self) -> CacheEventKind {
        match self {
            Self::ChildAdded { .. } => CacheEventKind::ChildAdded,
            Self::ChildUpdated { .. } => CacheEventKind::ChildUpdated,
            Self::ChildRemoved { .. } => CacheEventKind::ChildRemoved,
            Self::ChildInvalid { .. } => CacheEventKind::ChildInvalid,
            Self::Initialized => CacheEventKind::Initialized,
            Self::ConnectionSuspended => CacheEventKind::ConnectionSuspended,
            Self::ConnectionLost => CacheEventKind::ConnectionLost,
            Self::ConnectionReconnected => CacheEventKind::ConnectionReconnected,
            Self::Resynced => CacheEventKind::Resynced,
            Self::Lagged => CacheEventKind::Lagged,
        }
    }

    /// The node that the event is about: its new state, or for a removal its last.
    pub fn node(&self) -> Option<&Znode> {
        match self {
            Self::ChildAdded { node }
            | Self::ChildUpdated { new: node, .. }
            | Self::ChildRemoved { node, .. } => Some(node),
            _ => None,
        }
    }

    /// The approximate number of bytes that the event keeps allocated while it is queued.
    pub(crate) fn weight(&self) -> usize {
        let old = if let Self::ChildUpdated { old, .. } = self { old.size() } else { 0 };
        Self::weight_of(old + self.node().map_or(0, Znode::size))
    }

    /// The [`weight`](Self::weight) of an event whose nodes have a total size of `bytes`.
    pub(crate) fn weight_of(bytes: usize) -> usize {
        256 + bytes
    }
}

/// Which variant a [`CacheEvent`] or a [`TypedEvent`](crate::TypedEvent) is. It can be
/// compared, and used as a key to count events. It displays as the event's name, such as `CHILD_ADDED`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::IntoStaticStr,
)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum CacheEventKind {
    /// A node has been added to the cache.
    ChildAdded,
    /// A node's data was written.
    ChildUpdated,
    /// A node has been removed from the cache.
    ChildRemoved,
    /// A node of a typed cache has data that cannot be decoded.
    ChildInvalid,
    /// The first load is complete.
    Initialized,
    /// The connection is down.
    ConnectionSuspended,
    /// The session has ended.
    ConnectionLost,
    /// The connection is up again.
    ConnectionReconnected,
    /// The contents are current again.
    Resynced,
    /// States are skipped.
    Lagged,
}

impl CacheEventKind {
    /// The name in Curator's style: `CHILD_ADDED`, `CONNECTION_LOST` and so on.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use super::CacheEventKind::*;

    #[test]
    fn each_kind_has_its_documented_name_and_is_padded_when_displayed() {
        for (kind, expected) in [
            (ChildAdded, "CHILD_ADDED"),
            (ChildUpdated, "CHILD_UPDATED"),
            (ChildRemoved, "CHILD_REMOVED"),
            (ChildInvalid, "CHILD_INVALID"),
            (Initialized, "INITIALIZED"),
            (ConnectionSuspended, "CONNECTION_SUSPENDED"),
            (ConnectionLost, "CONNECTION_LOST"),
            (ConnectionReconnected, "CONNECTION_RECONNECTED"),
            (Resynced, "RESYNCED"),
            (Lagged, "LAGGED"),
        ] {
            assert_eq!(kind.name(), expected);
            assert_eq!(format!("{kind:>24}"), format!("{expected:>24}"));
        }
    }
}
