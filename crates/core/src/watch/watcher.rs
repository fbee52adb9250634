//! One-shot watches.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use zk_recipes_connection::operation::ClientContext;
use zk_recipes_connection::subscription::{ChangeKind, ReadKind, ReadResult, WatchScope};
use zk_recipes_types::__private::debug_fields;

use super::event::{WatchEvent, WatchEventKind};
use super::node_subscription::{Action, NodeSubscription, Observer};
use crate::{Error, ErrorKind, Result, Stat, WatchMode, ZPath};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interest {
    /// The node's existence and data.
    Node,
    /// The node's existence and its list of children.
    Children,
}

/// A one-shot watch: a future that resolves when a node differs from what a read saw.
///
/// | From | Node created | Its data set | Node deleted | Child created or deleted |
/// |---|---|---|---|---|
/// | [`exists`](crate::request::Exists::watch) | yes | yes | yes | no |
/// | [`get`](crate::request::Get::watch) | | yes | yes | no |
/// | [`children`](crate::request::Children::watch) | | no | yes | yes |
///
/// It compares stats, so it never fires for a write that the read saw, and always fires for one
/// made while the connection was down. A node that was created and deleted between two of the
/// watcher's reads does not fire it. The event describes the net change: a node that was set and
/// then deleted yields `Deleted`.
///
/// While a cache or a recursive watch of this client follows the same path, this watcher shares
/// that watch. The server then sends no notification for a child that this client may not read.
///
/// # Errors
/// [`SessionExpired`](ErrorKind::SessionExpired) if the session ends first.
///
/// # Cancel safety
/// Cancelling an await of `&mut watcher` loses no event. After it has fired, it stays pending
/// forever. Dropping the watcher removes the watch.
#[must_use = "dropping a watcher removes its watch"]
pub struct Watcher(Pin<Box<dyn Future<Output = Result<WatchEvent>> + Send + Sync>>);

impl Watcher {
    pub(crate) fn new(
        context: &ClientContext,
        path: &ZPath,
        interest: Interest,
        initial_stat: Option<Stat>,
    ) -> Result<Self> {
        let session = context.session.or(context.connection.status().session.map(|(id, _)| id));
        let session = session.ok_or_else(|| {
            Error::new(ErrorKind::SessionExpired, "watch", "the session has ended").with_path(path)
        })?;
        let scope =
            if interest == Interest::Node { WatchScope::Node } else { WatchScope::ChildList };
        let subscription = NodeSubscription::open(&context.in_session(Some(session)), path, scope)?;
        let observer = ChangeObserver::new(path.clone(), interest, initial_stat);
        Ok(Self(Box::pin(subscription.run(observer).fuse())))
    }
}

/// Finishes when the node differs from the stat that the caller's read returned.
struct ChangeObserver {
    path: ZPath,
    interest: Interest,
    /// `None` if the node did not exist.
    initial_stat: Option<Stat>,
    reads: &'static [ReadKind],
    /// Whether a read has found the node unchanged.
    is_confirmed: bool,
}

impl ChangeObserver {
    fn new(path: ZPath, interest: Interest, initial_stat: Option<Stat>) -> Self {
        Self { path, interest, initial_stat, reads: &[ReadKind::Stat], is_confirmed: false }
    }
}

impl Observer for ChangeObserver {
    type Output = WatchEvent;

    fn on_watch_established(&mut self, mode: WatchMode) -> Result<bool> {
        self.reads = match (mode, self.interest, self.initial_stat) {
            (WatchMode::Persistent, ..) => &[ReadKind::Stat],
            (_, Interest::Children, _) => &[ReadKind::Children, ReadKind::Stat],
            // `Exists` would leak a watch on a node that has just been deleted.
            (_, Interest::Node, Some(_)) => &[ReadKind::Data, ReadKind::Stat],
            (_, Interest::Node, None) => &[ReadKind::Exists, ReadKind::Stat],
        };
        Ok(true)
    }

    fn on_change(&mut self, change: ChangeKind, path: ZPath) -> Action<WatchEvent> {
        let is_watched_node = path == self.path;
        // Once a read has found the node unchanged, a deletion can only be that node's.
        if change == ChangeKind::Deleted
            && is_watched_node
            && self.is_confirmed
            && self.initial_stat.is_some()
        {
            return Action::Finish(WatchEvent::new(WatchEventKind::Deleted, path));
        }
        let is_relevant = match self.interest {
            Interest::Node => is_watched_node,
            Interest::Children => change != ChangeKind::Data,
        };
        if is_relevant { Action::MarkDirty } else { Action::Ignore }
    }

    fn reads(&self) -> &'static [ReadKind] {
        self.reads
    }

    fn on_read(&mut self, stat: Option<Stat>, _: &[ReadResult]) -> Option<WatchEvent> {
        self.is_confirmed = true;
        let kind = diff_stats(self.interest, self.initial_stat, stat)?;
        Some(WatchEvent::new(kind, self.path.clone()))
    }
}

/// Returns the event that leads from `old` to `new`, where `None` is a missing node. A node that
/// was recreated counts as deleted.
pub(super) fn diff_stats(
    interest: Interest,
    old: Option<Stat>,
    new: Option<Stat>,
) -> Option<WatchEventKind> {
    match (old, new) {
        (None, new) => new.map(|_| WatchEventKind::Created),
        (Some(old), Some(new)) if old.is_same_node(&new) => match interest {
            Interest::Node => (old.mzxid() != new.mzxid()).then_some(WatchEventKind::DataChanged),
            Interest::Children => {
                (old.pzxid() != new.pzxid()).then_some(WatchEventKind::ChildrenChanged)
            }
        },
        (Some(_), _) => Some(WatchEventKind::Deleted),
    }
}

impl Future for Watcher {
    type Output = Result<WatchEvent>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

debug_fields!(Watcher);

#[cfg(test)]
mod tests {
    use zk_recipes_types::__private::StatFields;

    use super::*;

    #[test]
    fn a_deletion_fires_without_a_read_only_after_the_node_was_confirmed() {
        let path = ZPath::root();
        let stat = Some(StatFields::default().into_stat());
        let mut observer = ChangeObserver::new(path.clone(), Interest::Node, stat);
        assert_eq!(observer.on_change(ChangeKind::Deleted, path.clone()), Action::MarkDirty);
        assert_eq!(observer.on_read(stat, &[]), None);
        let deleted = WatchEvent::new(WatchEventKind::Deleted, path.clone());
        assert_eq!(observer.on_change(ChangeKind::Deleted, path), Action::Finish(deleted));
    }
}
