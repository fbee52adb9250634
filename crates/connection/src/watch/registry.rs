//! Which paths are watched, and for which subscriptions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::task::Waker;

use zk_recipes_types::__private::{ErrorExt, PathExt};
use zk_recipes_types::{Error, Result, WatchMode, ZPath};

use crate::proto::{AddWatchMode, ChangeKind, Owner, ReadResult};
use crate::runtime::wake_caller;
use crate::watch::subscription::{Message, SubscriptionQueue, SubscriptionRequest, WatchScope};

/// A subscription that has a watch on one of the nodes below its own path.
struct NodeWatch {
    subscription: Arc<SubscriptionQueue>,
    /// The number of the subscription's latest read of the node.
    last_read: u64,
}

/// The open subscriptions, by the server's path. It outlives connections and sessions.
#[derive(Default)]
pub(crate) struct Registry {
    subscriptions: HashMap<ZPath, Vec<Arc<SubscriptionQueue>>>,
    /// For subscriptions that watch [each node](Reach::EachNode), on the current connection.
    node_watches: HashMap<ZPath, Vec<NodeWatch>>,
    /// Paths where the watches may not be what the subscriptions need.
    dirty_paths: BTreeSet<ZPath>,
    to_wake: Vec<Waker>,
    /// Whether a notification has come since this was last reset.
    pub(crate) was_notified: bool,
}

impl Registry {
    pub(crate) fn open(&mut self, subscription: Arc<SubscriptionQueue>) {
        self.dirty_paths.insert(subscription.watched.clone());
        self.subscriptions.entry(subscription.watched.clone()).or_default().push(subscription);
    }

    pub(crate) fn close(&mut self, subscription: &Arc<SubscriptionQueue>, may_be_watched: bool) {
        if matches!(subscription.scope, WatchScope::EachNode(_)) {
            let emptied = self.node_watches.extract_if(|_, watches| {
                watches.retain(|watch| !Arc::ptr_eq(&watch.subscription, subscription));
                watches.is_empty()
            });
            self.dirty_paths.extend(emptied.map(|(path, _)| path));
        }
        let Some(subscriptions) = self.subscriptions.get_mut(&subscription.watched) else { return };
        subscriptions.retain(|other| !Arc::ptr_eq(other, subscription));
        if may_be_watched {
            self.dirty_paths.insert(subscription.watched.clone());
        } else if subscriptions.is_empty() {
            self.dirty_paths.remove(&subscription.watched);
        }
        if subscriptions.is_empty() {
            self.subscriptions.remove(&subscription.watched);
        }
    }

    /// Registers a subscription's watch on the node at `path`, for the given read number.
    pub(super) fn watch_node(
        &mut self,
        path: ZPath,
        subscription: &Arc<SubscriptionQueue>,
        read: u64,
    ) {
        let watches = self.node_watches.entry(path.clone()).or_default();
        match watches.iter_mut().find(|watch| Arc::ptr_eq(&watch.subscription, subscription)) {
            Some(watch) => watch.last_read = read,
            None => {
                watches.push(NodeWatch { subscription: subscription.clone(), last_read: read });
                self.dirty_paths.insert(path);
            }
        }
    }

    /// The read of this number has found no node to watch. A later read may, and keeps the watch.
    pub(super) fn unwatch_node(&mut self, path: ZPath, read: u64) {
        let Some(watches) = self.node_watches.get_mut(&path) else { return };
        watches.retain(|watch| watch.last_read != read);
        if watches.is_empty() {
            self.node_watches.remove(&path);
            self.dirty_paths.insert(path);
        }
    }

    /// Queues every subscription's path, so that the next connection sets its watch again.
    pub(crate) fn suspend(&mut self) {
        self.node_watches = HashMap::new();
        self.dirty_paths = self.subscriptions.keys().cloned().collect();
        self.post_to_all(|| Message::Suspended);
    }

    pub(crate) fn lose_session(&mut self) {
        self.post_to_all(|| Message::Lost);
    }

    pub(crate) fn end(&mut self, cause: &Error) {
        self.post_to_all(|| Message::Ended(cause.clone().during("watch")));
        self.subscriptions.clear();
    }

    fn post_to_all(&mut self, message: impl Fn() -> Message) {
        // They are woken in the order of their paths, so that a simulation can be replayed.
        let subscriptions = BTreeMap::from_iter(&self.subscriptions).into_values();
        self.to_wake.extend(
            subscriptions.flatten().filter_map(|subscription| subscription.post(message())),
        );
        self.wake_readers();
    }

    /// Calls [`SubscriptionQueue::answer`]. The reader is woken by the next [`wake_readers`](Self::wake_readers).
    pub(super) fn answer(
        &mut self,
        request: &SubscriptionRequest,
        answers: Vec<ReadResult>,
        complete: bool,
        is_atomic: bool,
    ) {
        self.to_wake.extend(request.subscription.answer(
            request.epoch,
            answers,
            complete,
            is_atomic,
        ));
    }

    /// Calls [`SubscriptionQueue::answer_barrier`], and defers the wake as [`answer`](Self::answer) does.
    pub(super) fn answer_barrier(&mut self, request: &SubscriptionRequest, outcome: Result<()>) {
        self.to_wake.extend(request.subscription.answer_barrier(request.epoch, outcome));
    }

    /// Ends the subscriptions that need a watch of `mode` on `path`, which the server has refused with `error`.
    /// If `mode` is recursive, the subscriptions that a plain watch serves are not affected.
    pub(super) fn fail_watch(&mut self, path: &ZPath, mode: AddWatchMode, error: &Error) {
        let failed_subscriptions: Vec<_> =
            find_subscriptions(&self.subscriptions, &self.node_watches, path)
                .filter(|subscription| {
                    subscription.scope.is_recursive() == (mode == AddWatchMode::PersistentRecursive)
                })
                .cloned()
                .collect();
        for subscription in failed_subscriptions {
            let relative_path =
                subscription.namespace.relative(path.as_str()).unwrap_or_else(|| path.clone());
            let cause = format!(
                "the watch on {:?} was refused: {}",
                relative_path.as_str(),
                error.cause_text()
            );
            self.close(&subscription, true);
            self.to_wake.extend(subscription.post(Message::Ended(Error::new(
                error.kind(),
                "watch",
                cause,
            ))));
        }
    }

    /// Waking only after all has been posted lets a subscription's reader take it as one batch.
    pub(crate) fn wake_readers(&mut self) {
        self.to_wake.drain(..).for_each(wake_caller);
    }

    /// The narrowest watch that serves all subscriptions at a path.
    pub(super) fn needed_mode(&self, path: &ZPath) -> Option<AddWatchMode> {
        match self.subscriptions.get(path) {
            Some(subscriptions)
                if subscriptions.iter().any(|subscription| subscription.scope.is_recursive()) =>
            {
                Some(AddWatchMode::PersistentRecursive)
            }
            Some(_) => Some(AddWatchMode::Persistent),
            None => self.node_watches.contains_key(path).then_some(AddWatchMode::Persistent),
        }
    }

    /// Queues this path, so that its watch is checked again.
    pub(super) fn mark_dirty(&mut self, path: ZPath) {
        self.dirty_paths.insert(path);
    }

    pub(super) fn forget(&mut self, path: &ZPath) {
        self.dirty_paths.remove(path);
    }

    /// Takes one of the paths where the watches may not be what the subscriptions need.
    pub(super) fn pop_dirty_path(&mut self) -> Option<ZPath> {
        self.dirty_paths.pop_first()
    }

    pub(super) fn notify_watch_established(&mut self, path: &ZPath, mode: WatchMode) {
        let waiting = self
            .subscriptions
            .get(path)
            .into_iter()
            .flatten()
            .filter(|subscription| !subscription.is_watching());
        self.to_wake.extend(
            waiting.filter_map(|subscription| subscription.post(Message::WatchEstablished(mode))),
        );
    }

    /// Tells the subscriptions at a path that they may have missed changes, so that they read again.
    pub(super) fn notify_missed_events(&mut self, path: &ZPath) {
        let watching = find_subscriptions(&self.subscriptions, &self.node_watches, path)
            .filter(|f| f.is_watching());
        let again = || Message::WatchEstablished(WatchMode::Persistent);
        self.to_wake.extend(watching.filter_map(|subscription| subscription.post(again())));
    }

    /// Tells all subscriptions of a persistent watch at `watched` that the node at `path` has changed.
    pub(super) fn notify_persistent_watch(
        &mut self,
        watched: &ZPath,
        kind: ChangeKind,
        path: &str,
    ) {
        self.was_notified = true;
        for subscription in find_subscriptions(&self.subscriptions, &self.node_watches, watched) {
            let change = if subscription.scope.is_recursive() || watched == path {
                subscription.create_change_message(kind, path)
            } else {
                // The watch is recursive for another subscription. This one gets what a plain one would give.
                let is_child =
                    path.rsplit_once('/').is_some_and(|(up, _)| up == watched.as_prefix());
                let changes_list = is_child && kind != ChangeKind::Data;
                subscription
                    .create_change_message(ChangeKind::Children, watched.as_str())
                    .filter(|_| changes_list)
            };
            self.to_wake.extend(change.and_then(|change| subscription.post(change)));
        }
    }

    /// Tells one subscription that a one-shot watch has fired.
    pub(super) fn notify_one_shot_owner(&mut self, owner: &Owner, kind: ChangeKind, path: &ZPath) {
        self.was_notified = true;
        if let Some(subscription) = owner
            .upgrade()
            .and_then(|subscription| subscription.downcast::<SubscriptionQueue>().ok())
        {
            self.to_wake.extend(
                subscription
                    .create_change_message(kind, path.as_str())
                    .and_then(|change| subscription.post(change)),
            );
        }
    }
}

fn find_subscriptions<'a>(
    subscriptions: &'a HashMap<ZPath, Vec<Arc<SubscriptionQueue>>>,
    node_watches: &'a HashMap<ZPath, Vec<NodeWatch>>,
    path: &ZPath,
) -> impl Iterator<Item = &'a Arc<SubscriptionQueue>> + use<'a> {
    let of_node = node_watches.get(path).into_iter().flatten().map(|watch| &watch.subscription);
    subscriptions.get(path).into_iter().flatten().chain(of_node)
}
