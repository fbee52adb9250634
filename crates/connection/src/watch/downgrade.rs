//! Works out which changes a node had while its watch was being replaced, by comparing its stat before
//! and after.

use zk_recipes_types::{ErrorKind, Stat};

use crate::proto::{ChangeKind, StatReply};

/// From this number of missed changes on, subscriptions are told to read again instead.
const MAX_REPEATS: i32 = 100;

pub(super) struct WatchDowngrade {
    before: StatReply,
    /// What the old watch has reported since that stat.
    notified: Vec<ChangeKind>,
}

impl WatchDowngrade {
    pub(super) fn new(before: StatReply) -> Self {
        Self { before, notified: Vec::new() }
    }

    /// Records a notification of the recursive watch on `path`.
    pub(super) fn record_notification(&mut self, path: &str, kind: ChangeKind, changed: &str) {
        let below = changed.strip_prefix(path).unwrap_or(changed).trim_start_matches('/');
        if below.is_empty() {
            self.notified.push(kind);
        } else if kind != ChangeKind::Data && !below.contains('/') {
            self.notified.push(ChangeKind::Children);
        }
    }

    /// The changes that have not been reported, or `None` if the stats cannot tell. A change at the
    /// very instant of either stat may be among them although it is reported too.
    pub(super) fn end(self, after: StatReply) -> Option<Vec<ChangeKind>> {
        let mut changes = match (self.before, after) {
            (Ok(before), Ok(after)) => changes_between(before, after),
            // Nothing is reported about a node that may not be read.
            (Err(a), Err(b)) if [a.kind(), b.kind()] == [ErrorKind::NoAuth; 2] => Vec::new(),
            _ => return None,
        };
        // The stats cannot count what happened to a node that was created or deleted in between.
        let is_countable =
            |kind: &ChangeKind| matches!(kind, ChangeKind::Data | ChangeKind::Children);
        if changes.len() >= MAX_REPEATS as usize {
            return None;
        } else if changes.iter().all(is_countable) {
            for kind in self.notified {
                changes.iter().position(|missed| *missed == kind).map(|at| changes.remove(at));
            }
        }
        Some(changes)
    }
}

/// The notifications that a plain persistent watch would have given between two stats.
fn changes_between(before: Option<Stat>, after: Option<Stat>) -> Vec<ChangeKind> {
    let same = before.filter(|before| after.is_some_and(|after| after.czxid() == before.czxid()));
    let mut changes = Vec::new();
    changes.extend((before.is_some() && same.is_none()).then_some(ChangeKind::Deleted));
    if let Some(after) = after {
        changes.extend(same.is_none().then_some(ChangeKind::Created));
        let (version, cversion) = same.map_or((0, 0), |same| (same.version(), same.cversion()));
        for (kind, count) in [
            (ChangeKind::Data, after.version().wrapping_sub(version)),
            (ChangeKind::Children, after.cversion().wrapping_sub(cversion)),
        ] {
            changes.extend((0..count.clamp(0, MAX_REPEATS)).map(|_| kind));
        }
    }
    changes
}
