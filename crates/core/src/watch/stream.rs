//! Persistent watches.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;

use futures_core::Stream;
use futures_util::{StreamExt, stream};
use tracing::warn;
use zk_recipes_connection::operation::ClientContext;
use zk_recipes_connection::subscription::{ChangeKind, ReadKind, ReadResult, WatchScope};
use zk_recipes_connection::time;
use zk_recipes_types::__private::{ErrorExt, boxed_stream, debug_fields};

use super::event::{WatchEvent, WatchEventKind};
use super::node_subscription::{Action, NodeSubscription, Observer};
use super::watcher::{Interest, diff_stats};
use crate::reply::Reply;
use crate::{Error, ErrorKind, Result, Stat, WatchMode, ZPath};

/// Sets a persistent watch, and returns its [`WatchStream`] once the server has it.
///
/// # Errors
/// [`ConnectionLoss`](crate::ErrorKind::ConnectionLoss) after the connection timeout, and the
/// server's error if it rejects the watch.
#[must_use = "requests do nothing unless awaited"]
pub struct Watch {
    context: ClientContext,
    path: Result<ZPath>,
    recursive: bool,
}

impl Watch {
    pub(crate) fn new(context: &ClientContext, path: Result<ZPath>) -> Self {
        Self { context: context.clone(), path, recursive: false }
    }

    /// Reports each node at or below the path as it is created, set or deleted, instead of the
    /// one node and its `ChildrenChanged`.
    ///
    /// It needs [persistent](WatchMode::Persistent) watches. Without them it fails with
    /// [`Unsupported`](ErrorKind::Unsupported), and the stream ends if a reconnect loses them.
    ///
    /// ```no_run
    /// # use zk_recipes_core::WatchEventKind;
    /// # async fn example(client: zk_recipes_core::Client) -> zk_recipes_core::Result<()> {
    /// let mut events = client.watch("/topics").recursive().await?;
    /// while let Some(event) = events.next().await {
    ///     match event.kind() {
    ///         WatchEventKind::Missed => println!("read the subtree again"),
    ///         kind => println!("{kind:?} at {}", event.path()),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn recursive(self) -> Self {
        Self { recursive: true, ..self }
    }

    async fn run(self) -> Result<WatchStream> {
        let Self { context, path, recursive } = self;
        let path = path.map_err(|error| error.during("watch"))?;
        let scope = if recursive { WatchScope::Subtree(usize::MAX) } else { WatchScope::ChildList };
        let subscription = NodeSubscription::open(&context, &path, scope)?;
        let mut task =
            WatchTask { subscription, observer: EventObserver::new(path.clone(), recursive) };
        // The first event is the `Missed` that follows each new watch.
        let timeout = context.connection.settings().connection_timeout;
        let started_at = time::now();
        let first = time::timeout(timeout, task.next()).await;
        first.unwrap_or_else(|| {
            Err(context.connection.unreachable("watch", started_at).with_path(&path))
        })?;

        let events = stream::unfold(task, async |mut task| match task.next().await {
            Ok(event) => Some((event, task)),
            Err(cause) => {
                if !matches!(
                    cause.kind(),
                    ErrorKind::Closed | ErrorKind::AuthFailed | ErrorKind::SessionExpired
                ) {
                    warn!(%cause, "a watch stream has ended");
                }
                None
            }
        });
        Ok(WatchStream(Box::pin(events.fuse())))
    }
}

/// The state of a [`WatchStream`].
struct WatchTask {
    subscription: NodeSubscription,
    observer: EventObserver,
}

impl WatchTask {
    async fn next(&mut self) -> Result<WatchEvent> {
        loop {
            if let Some(event) = self.observer.pending_events.pop_front() {
                return Ok(event);
            }
            self.subscription.process_messages(&mut self.observer).await?;
        }
    }
}

/// Queues events. With a persistent watch they are the server's notifications. With one-shot
/// watches they are the differences between consecutive reads.
struct EventObserver {
    path: ZPath,
    recursive: bool,
    mode: WatchMode,
    /// The result of the last read, or `None` if there has been none since the watch was set.
    last_read: Option<Option<Stat>>,
    pending_events: VecDeque<WatchEvent>,
}

impl EventObserver {
    fn new(path: ZPath, recursive: bool) -> Self {
        Self {
            path,
            recursive,
            mode: WatchMode::Persistent,
            last_read: None,
            pending_events: VecDeque::new(),
        }
    }

    /// Queues an event for the watched node.
    fn push_event(&mut self, kind: WatchEventKind) {
        self.pending_events.push_back(WatchEvent::new(kind, self.path.clone()));
    }

    fn push_notification(&mut self, change: ChangeKind, path: ZPath) {
        let kind = match (change, self.recursive || path == self.path) {
            (ChangeKind::Created, true) => WatchEventKind::Created,
            (ChangeKind::Deleted, true) => WatchEventKind::Deleted,
            (ChangeKind::Data, true) => WatchEventKind::DataChanged,
            (ChangeKind::Data, false) => return,
            _ => return self.push_event(WatchEventKind::ChildrenChanged),
        };
        self.pending_events.push_back(WatchEvent::new(kind, path));
    }

    fn push_differences(&mut self, old: Option<Stat>, new: Option<Stat>) {
        let node_event = diff_stats(Interest::Node, old, new);
        let second_event = if node_event == Some(WatchEventKind::Deleted) {
            new.map(|_| WatchEventKind::Created)
        } else if old.is_some() {
            diff_stats(Interest::Children, old, new)
        } else {
            None
        };
        for kind in [node_event, second_event].into_iter().flatten() {
            self.push_event(kind);
        }
    }
}

impl Observer for EventObserver {
    /// A stream ends only with an error.
    type Output = Infallible;

    fn on_watch_established(&mut self, mode: WatchMode) -> Result<bool> {
        self.mode = mode;
        if mode == WatchMode::Persistent {
            self.push_event(WatchEventKind::Missed);
            return Ok(false);
        }
        if self.recursive {
            let cause = "a recursive watch needs the persistent watches of ZooKeeper 3.6 or \
                         later; a TreeCache works without them";
            return Err(Error::new(ErrorKind::Unsupported, "watch", cause).with_path(&self.path));
        }
        self.last_read = None;
        Ok(true)
    }

    fn on_change(&mut self, change: ChangeKind, path: ZPath) -> Action<Infallible> {
        if self.mode == WatchMode::OneShot {
            return Action::MarkDirty;
        }
        self.push_notification(change, path);
        Action::Ignore
    }

    fn reads(&self) -> &'static [ReadKind] {
        &[ReadKind::Exists, ReadKind::Children, ReadKind::Stat]
    }

    fn on_read(&mut self, stat: Option<Stat>, _: &[ReadResult]) -> Option<Infallible> {
        match self.last_read.replace(stat) {
            Some(old) => self.push_differences(old, stat),
            // Report it only now, when this read has set the one-shot watches.
            None => self.push_event(WatchEventKind::Missed),
        }
        None
    }
}

impl IntoFuture for Watch {
    type Output = Result<WatchStream>;
    type IntoFuture = Reply<WatchStream>;

    fn into_future(self) -> Self::IntoFuture {
        Reply(Box::pin(self.run()))
    }
}

debug_fields!(Watch, |this| path: this.path);

/// The events of a persistent watch, through reconnects and new sessions.
///
/// After each outage, and when more than 16 MiB of events went unread, it yields
/// [`Missed`](WatchEventKind::Missed). It ends when the client stops, when a server rejects the
/// watch after a reconnect or, if it came from a [`Session`](crate::Session), when that session
/// ends. Dropping it removes the watch.
///
/// The server sends no notification for a node that this client may not read. A change may be
/// reported twice if it happens while this client's last recursive watch on the same path is
/// removed.
///
/// With [one-shot](WatchMode::OneShot) watches, changes in quick succession are coalesced: one
/// `Created` may cover a create, a set and a new child. A read after the last event still sees
/// every change. In that mode the stream also ends if the node may not be read.
#[must_use = "streams do nothing unless polled"]
pub struct WatchStream(Pin<Box<dyn Stream<Item = WatchEvent> + Send + Sync>>);

boxed_stream!(WatchStream, WatchEvent);

#[cfg(test)]
mod tests {
    use zk_recipes_types::__private::StatFields;

    use super::WatchEventKind::*;
    use super::*;

    fn stat_with(czxid: i64, mzxid: i64, pzxid: i64) -> Option<Stat> {
        Some(StatFields { czxid, mzxid, pzxid, ..StatFields::default() }.into_stat())
    }

    #[test]
    fn one_shot_events_are_the_differences_between_reads() {
        let mut observer = EventObserver::new(ZPath::root(), false);
        assert!(observer.on_watch_established(WatchMode::OneShot).unwrap());
        for (stat, expected) in [
            (None, &[Missed][..]),
            (None, &[]),
            (stat_with(1, 1, 1), &[Created]),
            (stat_with(1, 1, 2), &[ChildrenChanged]),
            (stat_with(1, 3, 4), &[DataChanged, ChildrenChanged]),
            (stat_with(5, 5, 5), &[Deleted, Created]),
            (None, &[Deleted]),
        ] {
            observer.on_read(stat, &[]);
            let kinds: Vec<_> =
                observer.pending_events.drain(..).map(|event| event.kind()).collect();
            assert_eq!(kinds, expected, "{stat:?}");
        }
    }
}
