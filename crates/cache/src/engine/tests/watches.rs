//! The watches that a connection sets for a cache's reads.

use std::sync::Weak;

use zk_recipes_connection::proto::{AddWatchMode, Request, WatchEvent, WatchStep};
use zk_recipes_connection::subscription::{ChangeKind, Read, ReadKind};
use zk_recipes_core::{WatchMode, ZPath};
use zk_recipes_testkit::model::{self, Reader, Step};

use super::server::UNREADABLE_NAME;
use crate::engine::ReadOutcome;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WatchKind {
    Recursive,
    /// A non-recursive persistent watch on the root, and on each node that has been read and
    /// exists.
    EachNode,
    OneShot,
}

pub(super) struct Watches {
    pub(super) kind: WatchKind,
    on_server: model::Watches,
}

fn add(mode: AddWatchMode) -> WatchStep {
    WatchStep::Add { mode, with_stat: false }
}

impl Watches {
    pub(super) fn new(kind: WatchKind, reader: &Reader<'_>) -> Self {
        let mut on_server = model::Watches::default();
        let root = ZPath::new("/r").unwrap();
        match kind {
            WatchKind::Recursive => {
                drop(on_server.step(reader, root, add(AddWatchMode::PersistentRecursive)))
            }
            WatchKind::EachNode => {
                drop(on_server.step(reader, root, add(AddWatchMode::Persistent)))
            }
            WatchKind::OneShot => {}
        }
        Self { kind, on_server }
    }

    pub(super) fn mode(&self) -> WatchMode {
        if self.kind == WatchKind::OneShot { WatchMode::OneShot } else { WatchMode::Persistent }
    }

    /// Sets or removes the watch of a read, depending on its `outcome`.
    pub(super) fn set(
        &mut self,
        reader: &Reader<'_>,
        Read { path, kind }: &Read,
        outcome: &ReadOutcome,
    ) {
        match self.kind {
            WatchKind::EachNode if *path != "/r" => {
                let is_gone = matches!(outcome, ReadOutcome::Missing | ReadOutcome::Failed(_));
                self.on_server.step(
                    reader,
                    path.clone(),
                    if is_gone { WatchStep::Remove } else { add(AddWatchMode::Persistent) },
                );
            }
            WatchKind::OneShot if *kind != ReadKind::Stat => {
                let read = Request::ReadAndWatch(path.clone(), *kind, Weak::<()>::new());
                drop(self.on_server.read(reader, &read));
            }
            _ => {}
        }
    }

    /// The notifications for one change.
    pub(super) fn fire(&mut self, Step { path, change, .. }: Step) -> Vec<(ChangeKind, ZPath)> {
        let events = change.into_iter().flat_map(|kind| self.on_server.fire(kind, &path));
        let kinds = events.filter_map(|event| match event {
            WatchEvent::Changed { kind, .. } | WatchEvent::Fired { kind, .. } => Some(kind),
            WatchEvent::Answered { .. } => None,
        });
        kinds.filter(|_| path.name() != UNREADABLE_NAME).map(|kind| (kind, path.clone())).collect()
    }
}
