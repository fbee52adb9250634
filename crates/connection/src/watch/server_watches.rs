//! The watch of each path on one connection: a single one, as narrow as its users allow.
//!
//! Before 3.9 a server keeps one mode for each connection and path, and a second silently replaces
//! the first. So a watch is made recursive by adding that mode, which leaves no gap on any server.
//! It is made plain again by removing and adding it, and the node's stats before and after tell what
//! was missed in between.
//!
//! A wait for a deletion gets a one-shot watch, which takes one request where a persistent one takes
//! three. That covers only a path that has no other watch: whatever else happens, the waiter's channel
//! is closed, and it opens a subscription instead.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use zk_recipes_types::{Error, ErrorKind, Result, WatchMode, ZPath};

use super::downgrade::WatchDowngrade;
use super::registry::Registry;
use crate::proto::{AddWatchMode, ChangeKind, StatReply, WatchEvent, WatchStep};
use crate::scheduler::{SendRecord, Window};

/// How many watches are added or removed at a time, so that other requests get their turn.
const MAX_IN_FLIGHT: usize = 512;
/// How long unused watches stay. What follows a fired watch, such as taking a lock, is then not
/// behind a removal, and a path that is watched again at once needs no request.
pub(super) const LINGER: Duration = Duration::from_millis(50);

/// It is sent a message if the node is deleted or missing.
pub(crate) type DeletionWaiter = oneshot::Sender<()>;

#[derive(Default)]
struct PathState {
    /// The persistent watch that reports its changes.
    watch: Option<AddWatchMode>,
    has_one_shot: bool,
    /// Whether the server has throttled a removal, and so still has a watch.
    has_stale_server_watch: bool,
    /// Whether its watch has been unused for long enough.
    has_lingered: bool,
    waiters: Vec<DeletionWaiter>,
}

pub(crate) struct ServerWatches {
    mode: WatchMode,
    paths: BTreeMap<ZPath, PathState>,
    /// The unanswered step of each path that has one. The path is checked again at its answer.
    steps: HashMap<ZPath, (WatchStep, SendRecord)>,
    /// Watches that are being made plain.
    downgrades: HashMap<ZPath, WatchDowngrade>,
    /// The unused watches, which are removed together when the first has lingered.
    lingering: Option<(Instant, BTreeSet<ZPath>)>,
    window: Window,
}

impl ServerWatches {
    /// `window` makes a window, given its largest size.
    pub(crate) fn new(mode: WatchMode, window: impl Fn(usize) -> Window) -> Self {
        let (paths, steps, downgrades, lingering) = Default::default();
        Self {
            mode,
            paths,
            steps,
            downgrades,
            lingering,
            window: window(MAX_IN_FLIGHT).with_fixed_size(),
        }
    }

    pub(super) fn is_watched(&self, path: &ZPath) -> bool {
        self.paths.get(path).is_some_and(|state| state.watch.is_some())
    }

    /// While a watch is being replaced, a read could see a change before its notification.
    pub(super) fn is_downgrading(&self) -> bool {
        !self.downgrades.is_empty()
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.steps.len()
    }

    /// When [`poll_step`](Self::poll_step) may have more to give although nothing has arrived.
    pub(crate) fn timeouts(&self) -> impl Iterator<Item = Instant> {
        self.window
            .backoff_end()
            .into_iter()
            .chain(self.lingering.as_ref().map(|(until, _)| *until))
    }

    /// Adds a waiter for the deletion of a node, or with `None` records that one has given up.
    pub(crate) fn handle_waiter(
        &mut self,
        path: ZPath,
        waiter: Option<DeletionWaiter>,
        registry: &mut Registry,
    ) {
        if self.mode == WatchMode::Persistent {
            let state = self.paths.entry(path.clone()).or_default();
            state.waiters.retain(|other| !other.is_closed());
            state.waiters.extend(waiter);
            self.mark_dirty_or_remove(path, registry);
        }
    }

    /// The next step to send, if the window has capacity for one.
    pub(crate) fn poll_step(
        &mut self,
        now: Instant,
        registry: &mut Registry,
    ) -> Option<(ZPath, WatchStep)> {
        for path in
            self.lingering.take_if(|(until, _)| *until <= now).into_iter().flat_map(|(_, all)| all)
        {
            self.paths.entry(path.clone()).or_default().has_lingered = true;
            registry.mark_dirty(path);
        }
        while self.window.capacity(now) > 0 {
            let path = registry.pop_dirty_path()?;
            if self.mode == WatchMode::OneShot {
                registry.notify_watch_established(&path, WatchMode::OneShot);
            } else if !self.steps.contains_key(&path)
                && let Some(step) = self.next_step(now, &path, registry)
            {
                self.steps.insert(path.clone(), (step, self.window.handle_send(now, 1)));
                return Some((path, step));
            }
        }
        None
    }

    fn next_step(
        &mut self,
        now: Instant,
        path: &ZPath,
        registry: &mut Registry,
    ) -> Option<WatchStep> {
        let state = self.paths.entry(path.clone()).or_default();
        let needed = registry.needed_mode(path);
        let has_lingered = std::mem::take(&mut state.has_lingered);
        let is_downgrading = self.downgrades.contains_key(path);
        if !state.has_one_shot && (state.watch.or(needed).is_some() || state.has_stale_server_watch)
        {
            state.waiters.clear();
        }
        let is_unused = state.watch.is_some()
            || state.has_stale_server_watch
            || (state.has_one_shot && state.waiters.is_empty());
        let step = match (state.watch, needed) {
            (Some(AddWatchMode::PersistentRecursive), Some(AddWatchMode::Persistent))
                if !is_downgrading =>
            {
                Some(WatchStep::Stat)
            }
            (Some(AddWatchMode::PersistentRecursive), Some(AddWatchMode::Persistent)) => {
                Some(WatchStep::Remove)
            }
            (None, Some(mode))
            | (Some(AddWatchMode::Persistent), Some(mode @ AddWatchMode::PersistentRecursive)) => {
                Some(WatchStep::Add { mode, with_stat: is_downgrading })
            }
            (Some(_), Some(_)) => {
                registry.notify_watch_established(path, WatchMode::Persistent);
                None
            }
            (_, None) if is_unused && has_lingered => Some(WatchStep::Remove),
            (_, None) if is_unused => {
                self.lingering
                    .get_or_insert((now + LINGER, BTreeSet::new()))
                    .1
                    .insert(path.clone());
                None
            }
            (_, None) => {
                (!state.has_one_shot && !state.waiters.is_empty()).then_some(WatchStep::AddOneShot)
            }
        };
        if step == Some(WatchStep::Remove) {
            *state = PathState::default();
        } else if step.is_none() && state.is_empty() {
            self.paths.remove(path);
        }
        if step.is_none() || needed.is_none() {
            self.downgrades.remove(path);
        }
        step
    }

    /// # Errors
    /// If the connection broke before a watch was added. An error reply ends only the subscriptions that
    /// need that watch.
    pub(crate) fn handle_event(
        &mut self,
        now: Instant,
        event: WatchEvent,
        registry: &mut Registry,
    ) -> Result<()> {
        match event {
            WatchEvent::Changed { watched, kind, path } => {
                if let Some(downgrade) = self.downgrades.get_mut(&watched) {
                    downgrade.record_notification(watched.as_str(), kind, &path);
                }
                registry.notify_persistent_watch(&watched, kind, &path);
            }
            WatchEvent::Fired { owner: Some(owner), kind, path } => {
                registry.notify_one_shot_owner(&owner, kind, &path)
            }
            WatchEvent::Fired { owner: None, kind, path } => {
                self.paths
                    .entry(path.clone())
                    .or_default()
                    .end_one_shot(kind == ChangeKind::Deleted);
                self.mark_dirty_or_remove(path, registry);
            }
            WatchEvent::Answered { path, outcome, stat } => {
                self.handle_answer(now, &path, (outcome, stat), registry)?;
                self.mark_dirty_or_remove(path, registry);
            }
        }
        Ok(())
    }

    fn handle_answer(
        &mut self,
        now: Instant,
        path: &ZPath,
        (outcome, stat): (Result<()>, Option<StatReply>),
        registry: &mut Registry,
    ) -> Result<()> {
        let Some((step, sent)) = self.steps.remove(path) else { return Ok(()) };
        let state = self.paths.entry(path.clone()).or_default();
        let error_kind = match &stat {
            Some(Err(error)) if step == WatchStep::Stat => Some(error.kind()),
            _ => outcome.as_ref().err().map(Error::kind),
        };
        if error_kind == Some(ErrorKind::Throttled) {
            self.window.handle_throttled(now, sent);
            state.has_stale_server_watch |= step == WatchStep::Remove;
            return Ok(());
        }
        self.window.handle_reply(now, sent, 0);
        match step {
            WatchStep::Add { mode, .. } => {
                match outcome {
                    Ok(()) => {}
                    Err(error) if error.kind() == ErrorKind::ConnectionLoss => return Err(error),
                    Err(error) => {
                        registry.fail_watch(path, mode, &error);
                        return Ok(());
                    }
                }
                state.watch = Some(mode);
                state.has_stale_server_watch = false;
                match self
                    .downgrades
                    .remove(path)
                    .zip(stat)
                    .map(|(downgrade, after)| downgrade.end(after))
                {
                    Some(Some(missed)) => missed.into_iter().for_each(|kind| {
                        registry.notify_persistent_watch(path, kind, path.as_str())
                    }),
                    Some(None) => registry.notify_missed_events(path),
                    None => {}
                }
                // Its first changes are right behind this answer.
                if registry.needed_mode(path) == Some(mode) {
                    registry.notify_watch_established(path, WatchMode::Persistent);
                }
            }
            WatchStep::AddOneShot if outcome.is_ok() => state.has_one_shot = true,
            WatchStep::AddOneShot => state.end_one_shot(error_kind == Some(ErrorKind::NoNode)),
            WatchStep::Stat => self
                .downgrades
                .extend(stat.map(|before| (path.clone(), WatchDowngrade::new(before)))),
            WatchStep::Remove => {}
        }
        Ok(())
    }

    /// Paths that nobody wants must not pile up while there is no capacity to check them.
    fn mark_dirty_or_remove(&mut self, path: ZPath, registry: &mut Registry) {
        let is_empty = self.paths.get(&path).is_some_and(PathState::is_empty);
        if is_empty && registry.needed_mode(&path).is_none() {
            self.paths.remove(&path);
            self.downgrades.remove(&path);
            registry.forget(&path);
        } else {
            registry.mark_dirty(path);
        }
    }
}

impl PathState {
    fn is_empty(&self) -> bool {
        self.watch.is_none()
            && !self.has_one_shot
            && !self.has_stale_server_watch
            && self.waiters.is_empty()
    }

    fn end_one_shot(&mut self, is_gone: bool) {
        self.has_one_shot = false;
        self.waiters.drain(..).filter(|_| is_gone).for_each(|waiter| _ = waiter.send(()));
    }
}
