//! The one-shot watches that reads have set.
//!
//! None is ever removed. Dropping a raw watcher asks the server to remove its watch, which holds up
//! the session for seconds if there are many, and costs the connection on 3.4. So each is kept
//! until it fires or the connection ends, and serves whichever owners read its node meanwhile.

use std::collections::HashMap;
use std::task::{Context, Poll, Waker};

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use zk_recipes_types::ZPath;
use zookeeper_client as zk;

use super::convert::change_from_raw;
use crate::proto::{Owner, WatchEvent};

/// A path, and whether the watch is of its children rather than of its existence and data.
type Target = (ZPath, bool);

/// The raw watchers panic if polled after their connection, so they never leave this struct.
#[derive(Default)]
pub(super) struct OneShotWatches {
    owners: HashMap<Target, Vec<Owner>>,
    watchers: FuturesUnordered<BoxFuture<'static, (Target, zk::WatchedEvent)>>,
    events: Vec<WatchEvent>,
}

impl OneShotWatches {
    pub(super) fn count(&self) -> usize {
        self.owners.len()
    }

    /// Takes the watcher that a read has given. Call it in the order of the replies.
    pub(super) fn keep(
        &mut self,
        path: &ZPath,
        children: bool,
        watcher: zk::OneshotWatcher,
        owner: &Owner,
    ) {
        // A watcher that has fired must not stand in for this one.
        self.receive();
        let owners = self.owners.entry((path.clone(), children)).or_default();
        // Otherwise the kept watcher fires for both, and the raw client drops this one in silence.
        if owners.is_empty() {
            let target = (path.clone(), children);
            self.watchers.push(watcher.changed().map(|event| (target, event)).boxed());
        }
        owners.retain(|other| other.strong_count() > 0 && !other.ptr_eq(owner));
        owners.reserve_exact(1);
        owners.push(owner.clone());
    }

    pub(super) fn take_events(&mut self) -> Vec<WatchEvent> {
        self.receive();
        std::mem::take(&mut self.events)
    }

    /// Only the raw client fires the watchers, and this runs after each of its turns.
    fn receive(&mut self) {
        let mut cx = Context::from_waker(Waker::noop());
        while let Poll::Ready(Some((target, event))) = self.watchers.poll_next_unpin(&mut cx) {
            for owner in self.owners.remove(&target).unwrap_or_default() {
                let fired =
                    |kind| WatchEvent::Fired { owner: Some(owner), kind, path: target.0.clone() };
                self.events.extend(change_from_raw(&event).map(fired));
            }
        }
    }
}
