//! The child names of one znode.
//!
//! With a persistent watch the znode is listed once for each connection, and each notification names the child
//! that changed. A one-shot watch reports only that the listing is stale, and `QueueIndex` decides when a new
//! listing is worth its cost.

use std::collections::{BTreeSet, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use zk_recipes_core::{Client, Error, Result, Stat, WatchMode, ZPath};
use zk_recipes_toolkit::__private::subscription::{
    ChangeKind, Message, Read, ReadKind, ReadResult, WatchScope,
};
use zk_recipes_toolkit::__private::{WatchSubscription, subscribe};

const WATCH_SCOPE: WatchScope = WatchScope::Subtree(1);

pub(super) type Name = Arc<str>;

/// The creation or deletion of a child.
#[derive(Clone)]
pub(super) struct ChildChange {
    pub(super) name: Name,
    pub(super) exists: bool,
}

impl ChildChange {
    /// Returns true if this has modified `names`.
    fn apply_to(&self, names: &mut BTreeSet<Name>) -> bool {
        if self.exists { names.insert(self.name.clone()) } else { names.remove(&self.name) }
    }
}

pub(super) struct ChildList {
    pub(super) path: ZPath,
    client: Client,
    /// `None` from [`unsubscribe`](Self::unsubscribe) until the next listing.
    subscription: Option<WatchSubscription>,
    /// `None` while no watch is established.
    watch_mode: Option<WatchMode>,
    names: BTreeSet<Name>,
    pub(super) exists: bool,
    /// The server's error for the last listing or for the watch. After a failed listing `names` is empty.
    pub(super) server_error: Option<Error>,
    pub(super) needs_listing: bool,
    /// Whether the children have changed in ways that `names` does not reflect.
    pub(super) is_stale: bool,
    /// Whether the znode may have been deleted and recreated. `QueueIndex` clears this.
    pub(super) may_be_recreated: bool,
    /// Without a persistent watch: the znode's stat just before `names` was known to be current.
    pub(super) listed_stat: Option<Stat>,
    /// `Some` while a listing is in flight: the changes notified since it was sent. The reply may or may not
    /// include each of them, so they are applied on top of it.
    changes_during_listing: Option<Vec<ChildChange>>,
    /// How many messages the subscription has delivered.
    pub(super) message_count: usize,
}

impl ChildList {
    pub(super) fn subscribe(client: &Client, path: &ZPath) -> Result<Self> {
        Ok(Self {
            path: path.clone(),
            client: client.clone(),
            subscription: Some(subscribe(client, path, WATCH_SCOPE)?),
            watch_mode: None,
            names: BTreeSet::new(),
            exists: false,
            server_error: None,
            needs_listing: true,
            is_stale: false,
            may_be_recreated: true,
            listed_stat: None,
            changes_during_listing: None,
            message_count: 0,
        })
    }

    /// Returns true if each change of a child causes a notification.
    pub(super) fn has_persistent_watch(&self) -> bool {
        self.subscription.is_some() && self.watch_mode == Some(WatchMode::Persistent)
    }

    pub(super) fn is_unsubscribed(&self) -> bool {
        self.subscription.is_none()
    }

    /// Removes the watch until the next listing. `stat` is the znode's stat for the current names.
    pub(super) fn unsubscribe(&mut self, stat: Option<Stat>) {
        self.subscription = None;
        self.is_stale = true;
        self.listed_stat = stat;
    }

    pub(super) fn len(&self) -> usize {
        self.names.len()
    }

    /// Returns true if the watch was established, and no listing is needed or in flight.
    pub(super) fn is_loaded(&self) -> bool {
        self.watch_mode.is_some() && !self.needs_listing && self.changes_during_listing.is_none()
    }

    /// Removes a `name` that another request has shown to be deleted. Returns true if it was in the list.
    pub(super) fn remove_name(&mut self, name: &str) -> bool {
        let was_listed = self.names.remove(name);
        self.is_stale |= was_listed;
        was_listed
    }

    /// Adds a `name` that another request has shown to exist.
    pub(super) fn insert_name(&mut self, name: Name) {
        self.is_stale |= self.names.insert(name);
    }

    /// Handles all received messages, and appends their effects to `changes`. It fails once the client has
    /// stopped, and if the server rejects the watch.
    pub(super) fn poll_changes(
        &mut self,
        cx: &mut Context<'_>,
        changes: &mut Vec<ChildChange>,
    ) -> Result<()> {
        if self.needs_listing && self.subscription.is_none() {
            self.subscription = Some(subscribe(&self.client, &self.path, WATCH_SCOPE)?);
            self.watch_mode = None;
        }
        while let Poll::Ready(messages) = self.poll_messages(cx) {
            self.message_count += messages.len();
            for message in messages {
                self.handle_message(message, changes)?;
            }
        }
        Ok(())
    }

    fn poll_messages(&mut self, cx: &mut Context<'_>) -> Poll<VecDeque<Message>> {
        self.subscription
            .as_mut()
            .map_or(Poll::Pending, |subscription| pin!(subscription.recv()).poll(cx))
    }

    /// Sends a listing if one is needed. Call it directly after [`poll_changes`](Self::poll_changes).
    pub(super) fn list_if_needed(&mut self) {
        let Some(watch_mode) = self.watch_mode else { return };
        if !self.needs_listing || self.changes_during_listing.is_some() {
            return;
        }
        self.needs_listing = false;
        self.is_stale = false;
        self.changes_during_listing = Some(Vec::new());
        // Listing a missing node sets no one-shot watch, but `exists` does.
        let kinds = (watch_mode == WatchMode::OneShot)
            .then_some(ReadKind::Exists)
            .into_iter()
            .chain([ReadKind::Children]);
        if let Some(subscription) = &mut self.subscription {
            subscription.read(kinds.map(|kind| Read { path: self.path.clone(), kind }).collect());
        }
    }

    fn handle_message(&mut self, message: Message, changes: &mut Vec<ChildChange>) -> Result<()> {
        match message {
            Message::WatchEstablished(watch_mode) => {
                self.watch_mode = Some(watch_mode);
                self.changes_during_listing = None;
                self.needs_listing = true;
                self.may_be_recreated = true;
            }
            Message::Suspended | Message::Lost => self.watch_mode = None,
            Message::Changed(kind, path) if path == self.path => self.handle_parent_change(kind),
            Message::Changed(kind @ (ChangeKind::Created | ChangeKind::Deleted), path) => {
                let change =
                    ChildChange { name: path.name().into(), exists: kind == ChangeKind::Created };
                if let Some(changes_during_listing) = &mut self.changes_during_listing {
                    changes_during_listing.push(change.clone());
                }
                if change.apply_to(&mut self.names) {
                    changes.push(change);
                }
            }
            Message::ReadResults { answers, .. } => self.handle_listing(answers, changes),
            Message::Ended(cause) => {
                // `server_error` makes the consumer drop the index, so its next call requests the watch again.
                return Err(self.server_error.insert(cause.with_path(&self.path)).clone());
            }
            Message::Changed(..) | Message::Synced(_) => {}
        }
        Ok(())
    }

    /// Handles a notification for the listed znode itself.
    fn handle_parent_change(&mut self, kind: ChangeKind) {
        match (kind, self.watch_mode) {
            (ChangeKind::Children, _) => self.is_stale = true,
            (ChangeKind::Data, Some(WatchMode::Persistent)) => {}
            (_, watch_mode) => {
                self.exists = kind != ChangeKind::Deleted;
                self.may_be_recreated = true;
                self.needs_listing |= watch_mode != Some(WatchMode::Persistent)
                    || self.changes_during_listing.is_some()
                    || self.server_error.is_some();
            }
        }
    }

    fn handle_listing(&mut self, results: Vec<ReadResult>, changes: &mut Vec<ChildChange>) {
        let mut names = BTreeSet::new();
        self.exists = false;
        self.server_error = None;
        self.listed_stat = None;
        for result in results {
            match result {
                ReadResult::Stat(stat) => self.listed_stat = Some(stat),
                ReadResult::Children(listed_names) => {
                    self.exists = true;
                    names = listed_names.into_iter().map(Name::from).collect();
                }
                ReadResult::Failed(error) => self.server_error = Some(error.with_path(&self.path)),
                ReadResult::Data(..) | ReadResult::Missing => {}
            }
        }
        for change in self.changes_during_listing.take().unwrap_or_default() {
            change.apply_to(&mut names);
        }
        changes.extend(
            self.names
                .symmetric_difference(&names)
                .map(|name| ChildChange { name: name.clone(), exists: names.contains(name) }),
        );
        self.names = names;
    }
}
