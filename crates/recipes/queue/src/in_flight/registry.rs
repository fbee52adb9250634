//! A set of in-flight entries that a hook of `Client::close` can observe.

use std::collections::BTreeMap;
use std::sync::Once;

use tokio_util::sync::CancellationToken;
use zk_recipes_toolkit::__private::watch_channel;

pub(super) struct Entries<T> {
    pub(super) by_id: BTreeMap<u64, T>,
    next_id: u64,
}

pub(super) struct Registry<T> {
    entries: watch_channel::Sender<Entries<T>>,
    dropped: CancellationToken,
    close_hook: Once,
}

/// A view of a [`Registry`] that does not keep it alive.
pub(super) struct RegistryObserver<T> {
    pub(super) entries: watch_channel::Receiver<Entries<T>>,
    /// Cancelled when the registry is dropped.
    pub(super) dropped: CancellationToken,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self {
            entries: watch_channel::Sender::new(Entries { by_id: BTreeMap::new(), next_id: 0 }),
            dropped: CancellationToken::new(),
            close_hook: Once::new(),
        }
    }
}

impl<T> Registry<T> {
    /// Runs `register` on the first call only.
    pub(super) fn register_close_hook(&self, register: impl FnOnce(RegistryObserver<T>)) {
        self.close_hook.call_once(|| {
            register(RegistryObserver {
                entries: self.entries.subscribe(),
                dropped: self.dropped.clone(),
            });
        });
    }

    /// Returns the id of the new entry. Ids increase.
    pub(super) fn insert(&self, entry: T) -> u64 {
        let mut id = 0;
        self.entries.send_modify(|entries| {
            id = entries.next_id;
            entries.next_id += 1;
            entries.by_id.insert(id, entry);
        });
        id
    }

    /// Removes the entry `id`, and drops it after the lock is released.
    pub(super) fn remove(&self, id: u64) {
        let mut entry = None;
        self.entries.send_modify(|entries| entry = entries.by_id.remove(&id));
    }

    /// Returns the entries under a read lock.
    pub(super) fn entries(&self) -> watch_channel::Ref<'_, Entries<T>> {
        self.entries.borrow()
    }
}

impl<T> Drop for Registry<T> {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}
