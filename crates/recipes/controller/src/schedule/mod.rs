//! The work queue: decides which path runs when. It does no I/O, and takes the time as an argument.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use zk_recipes_cache::NodeState;
use zk_recipes_core::ZPath;
use zk_recipes_toolkit::__private::time::compute_backoff;

use crate::Action;
use crate::stats::PathCounts;

/// The range of the random delay before a failed run is retried.
#[derive(Clone, Copy)]
pub(crate) struct BackoffBounds {
    pub(crate) min: Duration,
    pub(crate) max: Duration,
}

/// Orders the waiting paths by due time, and those with equal due times in enqueue order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct QueueKey {
    due_at: Instant,
    sequence: u64,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Idle,
    Waiting(QueueKey),
    Running {
        /// Whether the path was enqueued during this run, and so needs another.
        is_dirty: bool,
    },
}

#[derive(Default)]
struct Entry {
    phase: Phase,
    /// The path's state when it was last dequeued, or `None` if it never was.
    last_state: Option<NodeState>,
    /// Whether a deletion of the node causes a run. This is false for a path that only
    /// `observe_state` has enqueued, until its first run.
    runs_on_deletion: bool,
    consecutive_failures: u32,
}

pub(crate) struct Schedule {
    entries: HashMap<ZPath, Entry>,
    /// The paths in `Phase::Waiting`.
    queue: BTreeMap<QueueKey, ZPath>,
    last_sequence: u64,
    /// The paths whose `last_state` is `Unknown` or `LeftOut`. Those states can end without a cache
    /// event, so the caller has to poll them.
    unresolved_paths: BTreeSet<ZPath>,
    running_count: usize,
    /// The number of entries whose last run has failed.
    failing_count: usize,
    /// The number of entries that have never been dequeued.
    new_path_count: usize,
    backoff: BackoffBounds,
}

/// As `==`, but also compares `is_outdated`, which the equality of `Znode` ignores.
fn is_same_state(left: &NodeState, right: &NodeState) -> bool {
    match (left, right) {
        (NodeState::Present(left), NodeState::Present(right)) => {
            left == right && left.is_outdated() == right.is_outdated()
        }
        _ => left == right,
    }
}

impl Schedule {
    pub(crate) fn new(backoff: BackoffBounds) -> Self {
        Self {
            entries: HashMap::new(),
            queue: BTreeMap::new(),
            last_sequence: 0,
            unresolved_paths: BTreeSet::new(),
            running_count: 0,
            failing_count: 0,
            new_path_count: 0,
            backoff,
        }
    }

    /// Enqueues `path` unconditionally. It will run even if its node does not exist.
    pub(crate) fn request_run(&mut self, path: &ZPath, now: Instant) {
        self.enqueue(path, now).runs_on_deletion = true;
    }

    /// Returns all paths that have an entry.
    pub(crate) fn tracked_paths(&self) -> BTreeSet<ZPath> {
        self.entries.keys().cloned().collect()
    }

    /// Resets the schedule for a new term. Each path that the previous term has run or requested is
    /// enqueued again, because its node may have been deleted between the terms.
    pub(crate) fn start_term(&mut self, now: Instant) {
        let previous = std::mem::replace(self, Self::new(self.backoff));
        // Sorted, because the iteration order of `entries` is not deterministic.
        let paths: BTreeSet<_> = previous
            .entries
            .iter()
            .filter(|(_, entry)| entry.runs_on_deletion)
            .map(|(path, _)| path)
            .collect();
        for path in paths {
            self.request_run(path, now);
        }
    }

    /// Enqueues `path`, unless it was last dequeued with the same `state`. Removes a path that is
    /// `Gone` and needs no run for that.
    pub(crate) fn observe_state(&mut self, path: &ZPath, state: &NodeState, now: Instant) {
        let entry = self.entries.get(path);
        let last_state = entry.and_then(|entry| entry.last_state.as_ref());
        if *state == NodeState::Gone && entry.is_none_or(|entry| !entry.runs_on_deletion) {
            self.remove_entry(path);
        } else if !last_state.is_some_and(|last_state| is_same_state(last_state, state)) {
            self.enqueue(path, now);
        }
    }

    /// Makes `path` due at `due_at` at the latest. A running path is marked dirty instead.
    fn enqueue(&mut self, path: &ZPath, due_at: Instant) -> &mut Entry {
        self.new_path_count += usize::from(!self.entries.contains_key(path));
        let entry = self.entries.entry(path.clone()).or_default();
        match entry.phase {
            Phase::Running { .. } => entry.phase = Phase::Running { is_dirty: true },
            Phase::Waiting(key) if key.due_at <= due_at => {}
            phase => {
                if let Phase::Waiting(old_key) = phase {
                    self.queue.remove(&old_key);
                }
                self.last_sequence += 1;
                let key = QueueKey { due_at, sequence: self.last_sequence };
                entry.phase = Phase::Waiting(key);
                self.queue.insert(key, path.clone());
            }
        }
        entry
    }

    fn remove_entry(&mut self, path: &ZPath) {
        let Some(entry) = self.entries.remove(path) else { return };
        if let Phase::Waiting(key) = entry.phase {
            self.queue.remove(&key);
        }
        self.unresolved_paths.remove(path);
        self.failing_count -= usize::from(entry.consecutive_failures > 0);
        self.new_path_count -= usize::from(entry.last_state.is_none());
    }

    pub(crate) fn next_due_time(&self) -> Option<Instant> {
        self.queue.first_key_value().map(|(key, _)| key.due_at)
    }

    /// Dequeues the first waiting path, and returns it with the state from `get_state`. Returns
    /// `None` if the queue is empty, or if that state needs no run.
    pub(crate) fn start_next_run(
        &mut self,
        get_state: impl FnOnce(&ZPath) -> NodeState,
    ) -> Option<(ZPath, NodeState)> {
        let (_, path) = self.queue.pop_first()?;
        let state = get_state(&path);
        let entry = self.entries.get_mut(&path)?;
        let is_new = entry.last_state.replace(state.clone()).is_none();
        self.new_path_count -= usize::from(is_new);
        entry.phase = Phase::Idle;
        if matches!(state, NodeState::Unknown | NodeState::LeftOut(_)) {
            self.unresolved_paths.insert(path.clone());
        } else {
            self.unresolved_paths.remove(&path);
        }
        match state {
            NodeState::Unknown => return None,
            NodeState::Gone if !entry.runs_on_deletion => {
                self.remove_entry(&path);
                return None;
            }
            _ => {}
        }
        entry.phase = Phase::Running { is_dirty: false };
        entry.runs_on_deletion = true;
        self.running_count += 1;
        Some((path, state))
    }

    /// Records the end of the run for `path`, and requeues the path if necessary. `action` is `None`
    /// if the run has failed.
    pub(crate) fn finish_run(&mut self, path: &ZPath, action: Option<Action>, now: Instant) {
        let Some(entry) = self.entries.get_mut(path) else { return };
        let is_dirty =
            matches!(std::mem::take(&mut entry.phase), Phase::Running { is_dirty: true });
        let failure_count = entry.consecutive_failures;
        let requeue_delay = match action {
            _ if is_dirty => Some(Duration::ZERO),
            Some(Action::Wait) => None,
            Some(Action::RunAfter(delay)) => Some(delay),
            None => Some(compute_backoff(self.backoff.min, failure_count, self.backoff.max)),
        };
        self.running_count -= 1;
        self.failing_count -= usize::from(failure_count > 0);
        entry.consecutive_failures =
            if action.is_some() { 0 } else { failure_count.saturating_add(1) };
        self.failing_count += usize::from(entry.consecutive_failures > 0);
        match requeue_delay.and_then(|delay| now.checked_add(delay)) {
            Some(due_at) => _ = self.enqueue(path, due_at),
            None if entry.last_state == Some(NodeState::Gone) => self.remove_entry(path),
            None => {}
        }
    }

    pub(crate) fn unresolved_paths(&self) -> &BTreeSet<ZPath> {
        &self.unresolved_paths
    }

    pub(crate) fn new_path_count(&self) -> usize {
        self.new_path_count
    }

    pub(crate) fn path_counts(&self) -> PathCounts {
        PathCounts {
            total: self.entries.len(),
            waiting: self.queue.len(),
            running: self.running_count,
            failing: self.failing_count,
        }
    }
}

#[cfg(test)]
mod tests;
