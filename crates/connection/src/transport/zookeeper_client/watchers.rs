//! The raw watchers of the paths that watch steps name. They panic if polled after their connection,
//! so they never leave this file.
//!
//! When an event arrives for a removed watcher, the raw client asks the server to remove that path's
//! watch. If an add for the path is under way, it also uses freed memory. So adds and removals take
//! turns: the reply to a removal comes behind that watch's last event.

use std::collections::{HashMap, HashSet, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use parking_lot::Mutex;
use zk_recipes_types::{ErrorKind, ZPath};
use zookeeper_client as zk;

use super::convert::{change_from_raw, stat_from_raw};
use super::errors::error_from_raw;
use super::requests::RawClient;
use crate::proto::{AddWatchMode, ChangeKind, StatReply, WatchEvent, WatchStep};
use crate::transport::Pipeline;

/// The paths whose watchers have events.
type Woken = Arc<Mutex<Vec<ZPath>>>;

/// Only the raw client's task wakes it, and the list is looked at in the same turn.
struct PathWaker(ZPath, Woken);

impl Wake for PathWaker {
    fn wake(self: Arc<Self>) {
        self.1.lock().push(self.0.clone());
    }
}

enum Added {
    Nothing,
    Persistent(zk::PersistentWatcher),
    OneShot(zk::OneshotWatcher),
}

type StepReply = (Result<Added, zk::Error>, Option<StatReply>);

#[derive(Default)]
pub(super) struct Watchers {
    persistent: HashMap<ZPath, (zk::PersistentWatcher, Waker)>,
    one_shot: HashMap<ZPath, (BoxFuture<'static, zk::WatchedEvent>, Waker)>,
    woken: Woken,
    /// Watches whose removal was throttled. The raw client has forgotten them, and can remove a
    /// watch only through a watcher. So each is added once more, and then removed.
    left_on_server: HashSet<ZPath>,
    /// The steps that wait for their turn: all others, and the removals.
    waiting: [VecDeque<(ZPath, WatchStep)>; 2],
    is_removing: bool,
    replies: Pipeline<(ZPath, WatchStep), StepReply>,
}

impl Watchers {
    pub(super) fn count(&self) -> usize {
        self.persistent.len() + self.one_shot.len()
    }

    /// Sends the step if it is its turn, and no step of the other kind is waiting.
    pub(super) fn start(&mut self, path: ZPath, step: WatchStep, raw: &Arc<RawClient>) {
        let is_removal = step == WatchStep::Remove && !self.left_on_server.contains(&path);
        if self.replies.is_empty() {
            self.is_removing = is_removal;
        }
        if is_removal == self.is_removing && self.waiting[usize::from(!is_removal)].is_empty() {
            self.send(path, step, raw);
        } else {
            self.waiting[usize::from(is_removal)].push_back((path, step));
        }
    }

    fn send(&mut self, path: ZPath, step: WatchStep, raw: &Arc<RawClient>) {
        let key = (path.clone(), step);
        let raw = raw.clone();
        let (step, removed) = match step {
            WatchStep::Remove if self.is_removing => {
                // While the path has another watcher, the raw client would send no removal.
                self.one_shot.remove(&path);
                (step, self.persistent.remove(&path))
            }
            WatchStep::Remove => {
                (WatchStep::Add { mode: AddWatchMode::Persistent, with_stat: false }, None)
            }
            step => (step, None),
        };
        self.replies.push(key, async move {
            send(&raw.client, path.as_str(), step, removed.map(|(watcher, _)| watcher)).await
        });
    }

    /// Adds the answers to steps, and what the watchers have reported.
    pub(super) fn receive(&mut self, raw: &Arc<RawClient>, events: &mut Vec<WatchEvent>) {
        while let Some(((path, step), (added, stat))) = self.replies.pop() {
            let mut changes = Vec::new();
            let mut outcome = Ok(());
            match added {
                Ok(Added::Persistent(watcher)) => changes = self.install(&path, watcher, events),
                Ok(Added::OneShot(watcher)) => {
                    self.one_shot
                        .insert(path.clone(), (watcher.changed().boxed(), self.waker(&path)));
                    self.woken.lock().push(path.clone());
                }
                Ok(Added::Nothing) => self.take_events(&path, events),
                Err(error) => outcome = Err(error_from_raw(error)),
            }
            match (step, &outcome) {
                (WatchStep::Remove, Ok(())) if !self.is_removing => {
                    self.waiting[1].push_back((path, step));
                    continue;
                }
                (WatchStep::Remove, Err(error)) if error.kind() == ErrorKind::Throttled => {
                    self.left_on_server.insert(path.clone());
                }
                _ => {}
            }
            events.push(WatchEvent::Answered { path: path.clone(), outcome, stat });
            events.extend(changes.into_iter().map(|change| changed(&path, change)));
        }
        let woken = std::mem::take(&mut *self.woken.lock());
        woken.iter().for_each(|path| self.take_events(path, events));
        if self.replies.is_empty() {
            self.is_removing ^= !self.waiting[usize::from(!self.is_removing)].is_empty();
            while let Some((path, step)) = self.waiting[usize::from(self.is_removing)].pop_front() {
                self.send(path, step, raw);
            }
        }
    }

    /// Keeps a new watcher, and returns its first changes. If it replaces a plain one, dropping that
    /// sends nothing, since the path has another.
    fn install(
        &mut self,
        path: &ZPath,
        watcher: zk::PersistentWatcher,
        events: &mut Vec<WatchEvent>,
    ) -> Vec<(ChangeKind, String)> {
        let mut new = (watcher, self.waker(path));
        let changes: Vec<_> = drain(&mut new).collect();
        if let Some(mut plain) = self.persistent.insert(path.clone(), new) {
            // Its last changes of the node itself are those that the new watcher has too.
            let is_own = |(kind, changed): &(ChangeKind, String)| {
                *kind != ChangeKind::Children && *path == **changed
            };
            let mut earlier: Vec<_> = drain(&mut plain).collect();
            for _ in changes.iter().filter(|change| is_own(change)) {
                earlier.iter().rposition(is_own).map(|last| earlier.remove(last));
            }
            events.extend(earlier.into_iter().map(|change| changed(path, change)));
        }
        self.left_on_server.remove(path);
        changes
    }

    fn take_events(&mut self, path: &ZPath, events: &mut Vec<WatchEvent>) {
        let changes = self.persistent.get_mut(path).into_iter().flat_map(drain);
        events.extend(changes.map(|change| changed(path, change)));
        if let Some((watcher, waker)) = self.one_shot.get_mut(path)
            && let Poll::Ready(event) = watcher.poll_unpin(&mut Context::from_waker(waker))
        {
            self.one_shot.remove(path);
            let fired = |kind| WatchEvent::Fired { owner: None, kind, path: path.clone() };
            events.extend(change_from_raw(&event).map(fired));
        }
    }

    fn waker(&self, path: &ZPath) -> Waker {
        Arc::new(PathWaker(path.clone(), self.woken.clone())).into()
    }

    /// Drops all that holds the raw client.
    pub(super) fn forget_requests(&mut self) {
        self.replies = Pipeline::default();
    }
}

/// `removed` is the watcher that a removal gives up.
async fn send(
    client: &zk::Client,
    path: &str,
    step: WatchStep,
    removed: Option<zk::PersistentWatcher>,
) -> StepReply {
    let stat = || {
        let convert = |found: Option<zk::Stat>| found.map(stat_from_raw);
        client.check_stat(path).map(move |found| found.map(convert).map_err(error_from_raw))
    };
    match (step, removed) {
        (WatchStep::Add { mode, with_stat }, _) => {
            let mode = match mode {
                AddWatchMode::Persistent => zk::AddWatchMode::Persistent,
                AddWatchMode::PersistentRecursive => zk::AddWatchMode::PersistentRecursive,
            };
            let added = client.watch(path, mode);
            let stat = OptionFuture::from(with_stat.then(stat));
            (added.await.map(Added::Persistent), stat.await)
        }
        // Unlike `exists`, it fails for a node whose deletion the server would not report.
        (WatchStep::AddOneShot, _) => {
            (client.get_and_watch_data(path).await.map(|read| Added::OneShot(read.2)), None)
        }
        (WatchStep::Stat, _) => (Ok(Added::Nothing), Some(stat().await)),
        // Dropping the watcher would send the same request, but hide the answer.
        #[allow(deprecated)]
        (WatchStep::Remove, Some(watcher)) => {
            (watcher.remove().await.map(|()| Added::Nothing), None)
        }
        // A one-shot watcher has been dropped, so this request marks the end of its removal.
        (WatchStep::Remove, None) => (client.check_stat(path).await.map(|_| Added::Nothing), None),
    }
}

/// The changes that have arrived, each with its path. The next one wakes the waker.
fn drain(
    (watcher, waker): &mut (zk::PersistentWatcher, Waker),
) -> impl Iterator<Item = (ChangeKind, String)> {
    let next = || match pin!(watcher.changed()).poll(&mut Context::from_waker(waker)) {
        Poll::Ready(event) => Some(event),
        Poll::Pending => None,
    };
    std::iter::from_fn(next).filter_map(|event| Some((change_from_raw(&event)?, event.path)))
}

fn changed(watched: &ZPath, (kind, path): (ChangeKind, String)) -> WatchEvent {
    WatchEvent::Changed { watched: watched.clone(), kind, path }
}
