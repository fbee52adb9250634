//! The events of a typed cache, and their stream.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use derive_where::derive_where;
use futures_core::Stream;
use futures_util::StreamExt;
use zk_recipes_types::__private::debug_fields;

use super::node::TypedNode;
use crate::{CacheEvent, CacheEventKind, Problem, RemovalCause, Subscription, Znode};

/// The number of events without a value that a stream skips before it yields to other tasks.
const MAX_CONSECUTIVE_SKIPS: usize = 4096;

/// A [`CacheEvent`] of a typed cache. A node is added when it gets a value. Data that cannot be decoded
/// does not remove it.
#[derive_where(Clone)]
#[non_exhaustive]
pub enum TypedEvent<T> {
    /// A node has appeared, or has got a value.
    #[non_exhaustive]
    ChildAdded {
        /// The node.
        node: TypedNode<T>,
    },
    /// A node's data was written, perhaps with the same bytes.
    #[non_exhaustive]
    ChildUpdated {
        /// The node as this subscriber last received it.
        old: TypedNode<T>,
        /// The node now.
        new: TypedNode<T>,
    },
    /// A node has left the cache, or has no value any more.
    #[non_exhaustive]
    ChildRemoved {
        /// The node as this subscriber last received it.
        node: TypedNode<T>,
        /// Whether it was deleted, or still exists.
        cause: RemovalCause,
    },
    /// A node has data that cannot be decoded.
    #[non_exhaustive]
    ChildInvalid {
        /// The node, and the cause.
        problem: Problem,
        /// Its last good state, which stays in the cache.
        kept: Option<TypedNode<T>>,
    },
    /// As [`CacheEvent::Initialized`].
    Initialized,
    /// As [`CacheEvent::ConnectionSuspended`].
    ConnectionSuspended,
    /// As [`CacheEvent::ConnectionLost`].
    ConnectionLost,
    /// As [`CacheEvent::ConnectionReconnected`].
    ConnectionReconnected,
    /// As [`CacheEvent::Resynced`].
    Resynced,
    /// As [`CacheEvent::Lagged`].
    Lagged,
}

impl<T: 'static> TypedEvent<T> {
    /// Converts a raw event to the change of the value, followed by `ChildInvalid` if the node
    /// cannot be decoded. Both are `Some` for a subscriber that has skipped the last known good
    /// state.
    pub(crate) fn from_raw(event: CacheEvent) -> [Option<Self>; 2] {
        let invalid = |node: &Znode| {
            Some(Self::child_invalid(node.decode_error()?.clone(), TypedNode::from_raw(node)))
        };
        let invalid =
            event.node().filter(|_| event.kind() != CacheEventKind::ChildRemoved).and_then(invalid);
        [Self::value_change(event), invalid]
    }

    fn value_change(event: CacheEvent) -> Option<Self> {
        Some(match event {
            CacheEvent::ChildAdded { node } => Self::child_added(TypedNode::from_raw(&node)?),
            CacheEvent::ChildUpdated { old, new } => {
                match (TypedNode::from_raw(&old), TypedNode::from_raw(&new)) {
                    (Some(old), Some(new)) if new.is_outdated() && *old == *new => return None,
                    (Some(old), Some(new)) => Self::child_updated(old, new),
                    (Some(old), None) => Self::child_removed_for(old, RemovalCause::NoValue),
                    (None, new) => Self::child_added(new?),
                }
            }
            CacheEvent::ChildRemoved { node, cause } => {
                Self::child_removed_for(TypedNode::from_raw(&node)?, cause)
            }
            CacheEvent::ChildInvalid { problem } => Self::child_invalid(problem, None),
            CacheEvent::Initialized => Self::Initialized,
            CacheEvent::ConnectionSuspended => Self::ConnectionSuspended,
            CacheEvent::ConnectionLost => Self::ConnectionLost,
            CacheEvent::ConnectionReconnected => Self::ConnectionReconnected,
            CacheEvent::Resynced => Self::Resynced,
            CacheEvent::Lagged => Self::Lagged,
        })
    }
}

impl<T> TypedEvent<T> {
    /// Makes a [`ChildAdded`](Self::ChildAdded), for tests of listeners.
    pub fn child_added(node: TypedNode<T>) -> Self {
        Self::ChildAdded { node }
    }

    /// Makes a [`ChildUpdated`](Self::ChildUpdated), for tests of listeners.
    pub fn child_updated(old: TypedNode<T>, new: TypedNode<T>) -> Self {
        Self::ChildUpdated { old, new }
    }

    /// Makes a [`ChildRemoved`](Self::ChildRemoved) of a deleted node, for tests of listeners.
    pub fn child_removed(node: TypedNode<T>) -> Self {
        Self::child_removed_for(node, RemovalCause::Deleted)
    }

    /// Makes a [`ChildRemoved`](Self::ChildRemoved) with any cause, for tests of listeners.
    pub fn child_removed_for(node: TypedNode<T>, cause: RemovalCause) -> Self {
        Self::ChildRemoved { node, cause }
    }

    /// Makes a [`ChildInvalid`](Self::ChildInvalid), for tests of listeners.
    pub fn child_invalid(problem: Problem, kept: Option<TypedNode<T>>) -> Self {
        Self::ChildInvalid { problem, kept }
    }

    /// Which variant this is.
    pub fn kind(&self) -> CacheEventKind {
        self.raw().kind()
    }

    /// As [`CacheEvent::name`].
    pub fn name(&self) -> &'static str {
        self.raw().name()
    }

    /// The node that was added, updated or removed: its new state, or for a removal its last.
    pub fn node(&self) -> Option<&TypedNode<T>> {
        match self {
            Self::ChildAdded { node }
            | Self::ChildUpdated { new: node, .. }
            | Self::ChildRemoved { node, .. } => Some(node),
            _ => None,
        }
    }

    /// The same event with the nodes as bytes.
    pub fn raw(&self) -> CacheEvent {
        let raw = |node: &TypedNode<T>| (**node).clone();
        match self {
            Self::ChildAdded { node } => CacheEvent::child_added(raw(node)),
            Self::ChildUpdated { old, new } => CacheEvent::child_updated(raw(old), raw(new)),
            Self::ChildRemoved { node, cause } => {
                CacheEvent::child_removed_for(raw(node), cause.clone())
            }
            Self::ChildInvalid { problem, .. } => {
                CacheEvent::ChildInvalid { problem: problem.clone() }
            }
            Self::Initialized => CacheEvent::Initialized,
            Self::ConnectionSuspended => CacheEvent::ConnectionSuspended,
            Self::ConnectionLost => CacheEvent::ConnectionLost,
            Self::ConnectionReconnected => CacheEvent::ConnectionReconnected,
            Self::Resynced => CacheEvent::Resynced,
            Self::Lagged => CacheEvent::Lagged,
        }
    }
}

impl<T: PartialEq + 'static> PartialEq for TypedEvent<T> {
    fn eq(&self, other: &Self) -> bool {
        let has_same_earlier = match (self, other) {
            (Self::ChildUpdated { old, .. }, Self::ChildUpdated { old: other, .. }) => old == other,
            (Self::ChildInvalid { kept, .. }, Self::ChildInvalid { kept: other, .. }) => {
                kept == other
            }
            _ => true,
        };
        has_same_earlier && self.raw() == other.raw() && self.node() == other.node()
    }
}

impl<T> fmt::Debug for TypedEvent<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw().fmt(f)
    }
}

/// A [`Subscription`] to a typed cache.
#[must_use = "streams do nothing unless polled"]
pub struct TypedSubscription<T> {
    events: Subscription,
    /// The typed events of the last raw event that have not been returned yet.
    pending: [Option<TypedEvent<T>>; 2],
}

impl<T: 'static> TypedSubscription<T> {
    pub(super) fn from_raw(events: Subscription) -> Self {
        Self { events, pending: [None, None] }
    }

    /// The next event, or `None` at the end. It is cancel-safe.
    pub async fn next(&mut self) -> Option<TypedEvent<T>> {
        tokio::task::consume_budget().await;
        StreamExt::next(self).await
    }
}

impl<T: 'static> Stream for TypedSubscription<T> {
    type Item = TypedEvent<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<TypedEvent<T>>> {
        for _ in 0..MAX_CONSECUTIVE_SKIPS {
            if let Some(event) = self.pending.iter_mut().find_map(Option::take) {
                return Poll::Ready(Some(event));
            }
            let Some(raw) = ready!(self.events.poll_next_unpin(cx)) else {
                return Poll::Ready(None);
            };
            self.pending = TypedEvent::from_raw(raw);
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

debug_fields!(TypedSubscription<T>);
