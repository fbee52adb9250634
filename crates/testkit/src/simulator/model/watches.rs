//! The watches of one connection.

use std::collections::HashMap;

use zk_recipes_connection::proto::{
    AddWatchMode, ChangeKind, Owner, ReadKind, Reply, Request, WatchEvent, WatchStep,
};
use zk_recipes_types::{Result, ZPath};

use super::reads::Reader;
use super::version::Version;

/// The owners of the one-shot watches on each path. `None` stands for a [`WatchStep`].
type OneShots = HashMap<ZPath, Vec<Option<Owner>>>;

#[derive(Default)]
pub struct Watches {
    persistent: HashMap<ZPath, AddWatchMode>,
    /// These wait for a node's creation, a set or its deletion.
    data_watches: OneShots,
    /// These wait for a change of a node's children, or its deletion.
    child_watches: OneShots,
}

impl Watches {
    pub(super) fn count(&self) -> usize {
        self.persistent.len() + self.data_watches.len() + self.child_watches.len()
    }

    /// A path with both a data watch and a child watch occurs twice.
    pub(super) fn list_one_shot_paths(&self) -> Vec<ZPath> {
        self.data_watches.keys().chain(self.child_watches.keys()).cloned().collect()
    }

    /// Answers a read, and sets its watch if it has one and succeeds.
    ///
    /// # Errors
    /// The server's error code.
    pub fn read(&mut self, reader: &Reader<'_>, request: &Request) -> Result<Reply> {
        let reply = reader.answer(request)?;
        if let Request::ReadAndWatch(path, kind, owner) = request {
            self.add_one_shot(reader.version, path, *kind, Some(owner.clone()));
        }
        Ok(reply)
    }

    /// Carries out a step, and returns its answer.
    pub fn step(&mut self, reader: &Reader<'_>, path: ZPath, step: WatchStep) -> WatchEvent {
        let mut outcome = Ok(());
        let mut stat = None;
        match step {
            WatchStep::Add { mode, with_stat } => {
                self.persistent.insert(path.clone(), mode);
                stat = with_stat.then(|| reader.stat(&path));
            }
            WatchStep::AddOneShot => {
                outcome = reader.readable(&path).map(drop);
                if outcome.is_ok() {
                    self.add_one_shot(reader.version, &path, ReadKind::Data, None);
                }
            }
            WatchStep::Stat => stat = Some(reader.stat(&path)),
            WatchStep::Remove => self.remove(&path),
        }
        WatchEvent::Answered { path, outcome, stat }
    }

    /// Removes the watches that steps have set.
    pub(super) fn remove(&mut self, path: &ZPath) {
        self.persistent.remove(path);
        if let Some(owners) = self.data_watches.get_mut(path) {
            owners.retain(Option::is_some);
            owners.is_empty().then(|| self.data_watches.remove(path));
        }
    }

    fn add_one_shot(&mut self, version: Version, path: &ZPath, kind: ReadKind, new: Option<Owner>) {
        // An older server keeps one mode for each path, and silently drops the other.
        if version < Version::V3_9 {
            self.persistent.remove(path);
        }
        let table = if kind == ReadKind::Children {
            &mut self.child_watches
        } else {
            &mut self.data_watches
        };
        let owners = table.entry(path.clone()).or_default();
        owners.retain(|old| match (old, &new) {
            (Some(old), Some(new)) => old.strong_count() > 0 && !old.ptr_eq(new),
            _ => old.is_some() || new.is_some(),
        });
        owners.push(new);
    }

    /// Returns the notifications for a change. It consumes one-shot watches, even if the caller then
    /// discards the notifications.
    pub fn fire(&mut self, kind: ChangeKind, path: &ZPath) -> Vec<WatchEvent> {
        let data_owners = (kind != ChangeKind::Children).then(|| self.data_watches.remove(path));
        let child_owners = matches!(kind, ChangeKind::Children | ChangeKind::Deleted)
            .then(|| self.child_watches.remove(path));
        let owners = [data_owners, child_owners].into_iter().flatten().flatten().flatten();
        let mut events: Vec<_> =
            owners.map(|owner| WatchEvent::Fired { owner, kind, path: path.clone() }).collect();
        let ancestors = std::iter::successors(Some(path.clone()), ZPath::parent);
        for watched in ancestors.take_while(|_| !self.persistent.is_empty()) {
            let is_notified = match self.persistent.get(&watched) {
                Some(AddWatchMode::Persistent) => watched == *path,
                Some(AddWatchMode::PersistentRecursive) => kind != ChangeKind::Children,
                None => false,
            };
            if is_notified {
                events.push(WatchEvent::Changed { watched, kind, path: path.to_string() });
            }
        }
        events
    }
}
