//! The hash table that owns the nodes. It is divided into pages, which are copied on write.
//!
//! Each node has a unique *key*: the hash of its path, or after a collision the next free number.
//! The slots are sorted by key, and some are empty. Each key has an *ideal slot*, proportional to
//! its value. A node is in that slot, or in the first later slot that no smaller key occupies.

use std::hash::{BuildHasher, Hasher};
use std::hint::black_box;
use std::mem;

use arrayvec::ArrayVec;
use foldhash::fast::FixedState;
use triomphe::Arc;
use zk_recipes_connection::time;
use zk_recipes_core::ZPath;

use crate::Znode;
use crate::tunable::Tunable;

pub(super) type Key = u32;

/// The key of an empty slot. Hashes have 31 bits, so it is greater than all other keys.
const EMPTY: Key = Key::MAX;
/// The number of slots in a page, and of pages in a directory. It is small, since a copy touches
/// each entry.
const WIDTH: usize = 32;
/// The number of keys that are compared at once, without branching.
const WINDOW: usize = 8;
/// The load factor in percent: after growing, after a load, and at most.
const LOAD_PERCENT_AFTER_GROWTH: usize = 60;
const LOAD_PERCENT_AFTER_LOAD: usize = 85;
const MAX_LOAD_PERCENT: usize = 88;
/// The bits of a hash that are used. Unit tests use fewer, to cause many collisions.
const HASH_MASK: Tunable<Key> = Tunable { production: Key::MAX, test: Key::MAX << 15 };

#[repr(C)]
struct Page {
    keys: [Key; WIDTH],
    nodes: [Option<Znode>; WIDTH],
}

impl Default for Page {
    fn default() -> Self {
        Self { keys: [EMPTY; WIDTH], nodes: Default::default() }
    }
}

impl Clone for Page {
    fn clone(&self) -> Self {
        Znode::prefetch(self.nodes.iter().flatten());
        Self { keys: self.keys, nodes: self.nodes.clone() }
    }
}

/// A group of pages, so that a change copies only a short list. Unlike the standard `Arc`,
/// `triomphe`'s checks for uniqueness without an atomic write.
type PageDirectory = Arc<ArrayVec<Arc<Page>, WIDTH>>;

#[derive(Clone, Default)]
pub(super) struct HashTable {
    directories: Arc<Vec<PageDirectory>>,
    /// The number of ideal slots. Overflow slots are appended as needed.
    ideal_slot_count: usize,
    len: usize,
    /// Random, so that colliding names cannot be chosen in advance.
    seed: u64,
    /// The maximum difference between a node's key and its hash.
    max_probe_distance: Key,
    /// The expected number of nodes after the pending reads.
    pub(super) expected_len: usize,
}

/// The result of [`HashTable::put`].
pub(super) enum PutResult {
    Added(Key, ZPath),
    Replaced(Option<Znode>),
}

#[inline]
pub(super) fn hash(seed: u64, path: &str) -> u64 {
    let mut hasher = FixedState::with_seed(seed).build_hasher();
    hasher.write(path.as_bytes());
    hasher.finish()
}

impl HashTable {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn hash(&self, path: &str) -> Key {
        (hash(self.seed, path) >> 33) as Key & HASH_MASK.get()
    }

    #[inline]
    fn ideal_slot(&self, key: Key) -> usize {
        ((u64::from(key) * self.ideal_slot_count as u64) >> 31) as usize
    }

    #[inline]
    fn page(&self, slot: usize) -> Option<&Page> {
        Some(self.directories.get(slot / WIDTH / WIDTH)?.get(slot / WIDTH % WIDTH)?)
    }

    fn key_at(&self, slot: usize) -> Key {
        self.page(slot).map_or(EMPTY, |page| page.keys[slot % WIDTH])
    }

    /// Pages are allocated on their first write. A missing page counts as empty.
    fn page_mut(&mut self, slot: usize) -> &mut Page {
        let directories = Arc::make_mut(&mut self.directories);
        while directories.len() <= slot / WIDTH / WIDTH {
            directories.push(Arc::default());
        }
        let directory = Arc::make_mut(&mut directories[slot / WIDTH / WIDTH]);
        while directory.len() <= slot / WIDTH % WIDTH {
            directory.push(Arc::default());
        }
        Arc::make_mut(&mut directory[slot / WIDTH % WIDTH])
    }

    /// Stores an entry in `slot`, and returns the previous entry.
    fn replace(&mut self, slot: usize, (key, node): (Key, Option<Znode>)) -> (Key, Option<Znode>) {
        let Page { keys, nodes } = self.page_mut(slot);
        (mem::replace(&mut keys[slot % WIDTH], key), mem::replace(&mut nodes[slot % WIDTH], node))
    }

    /// Returns the slot and the node that have `key`.
    #[inline]
    pub(super) fn find_by_key(&self, key: Key) -> Option<(usize, &Znode)> {
        let mut slot = self.ideal_slot(key);
        loop {
            let page = self.page(slot)?;
            let start = (slot % WIDTH).min(WIDTH - WINDOW);
            // Prefetch the cache line of the node pointers, in parallel with that of the keys.
            black_box(page.nodes[slot % WIDTH].is_some());
            let keys = &page.keys[start..start + WINDOW];
            let first = slot - slot % WIDTH;
            let matches =
                keys.iter().enumerate().map(|(index, other)| u32::from(*other == key) << index);
            match matches.fold(0, |all, one| all | one) {
                0 if keys[WINDOW - 1] > key => return None,
                0 => slot = first + start + WINDOW,
                found => {
                    let index = (start + found.trailing_zeros() as usize) % WIDTH;
                    return Some((first + index, page.nodes[index].as_ref()?));
                }
            }
        }
    }

    /// Returns the slot and the node that have `path`.
    #[inline]
    pub(super) fn find(&self, path: &str) -> Option<(usize, &Znode)> {
        let hash = self.hash(path);
        let mut key = hash;
        loop {
            match self.find_by_key(key) {
                Some(found) if found.1.path().as_str() == path => return Some(found),
                _ if key - hash == self.max_probe_distance => return None,
                _ => key += 1,
            }
        }
    }

    /// Loads the slots and the nodes of `paths` into the CPU cache. Sequential lookups would stall
    /// on each cache miss, but these loads overlap.
    pub(super) fn prefetch<'a>(&self, paths: impl Iterator<Item = &'a str>) {
        let keys = Vec::from_iter(paths.map(|path| self.hash(path)));
        let touch = |slot: usize| {
            Some((
                self.page(slot)?.keys[slot % WIDTH],
                self.page(slot)?.nodes[slot % WIDTH].is_some(),
            ))
        };
        keys.iter().for_each(|key| _ = black_box(touch(self.ideal_slot(*key))));
        Znode::prefetch(Vec::from_iter(
            keys.iter().filter_map(|key| Some(self.find_by_key(*key)?.1)),
        ));
    }

    pub(super) fn put(&mut self, node: Znode) -> PutResult {
        if self.ideal_slot_count == 0 {
            self.seed = time::rng().u64(..);
        }
        // One pass finds the node's previous state, or else the first free key.
        let hash = self.hash(node.path().as_str());
        let mut key = EMPTY;
        for candidate in hash..EMPTY {
            match self.find_by_key(candidate) {
                Some((slot, old)) if old.path() == node.path() => {
                    return PutResult::Replaced(
                        self.page_mut(slot).nodes[slot % WIDTH].replace(node),
                    );
                }
                Some(_) => {}
                None => key = key.min(candidate),
            }
            if key != EMPTY && candidate - hash >= self.max_probe_distance {
                break;
            }
        }
        if self.len * 100 >= self.ideal_slot_count * MAX_LOAD_PERCENT {
            self.resize(
                (self.len * 100 / LOAD_PERCENT_AFTER_GROWTH)
                    .max(self.expected_len * 100 / LOAD_PERCENT_AFTER_LOAD),
            );
        }
        let path = node.path().clone();
        self.max_probe_distance = self.max_probe_distance.max(key - hash);
        self.len += 1;

        let mut slot = self.ideal_slot(key);
        let mut moved_key = key;
        let mut moved_node = Some(node);
        while moved_key != EMPTY {
            // Shift each greater key by one slot, up to the first empty slot.
            let Page { keys, nodes } = self.page_mut(slot);
            for (key, node) in keys.iter_mut().zip(nodes).skip(slot % WIDTH) {
                if moved_key == EMPTY {
                    break;
                } else if *key > moved_key {
                    mem::swap(key, &mut moved_key);
                    mem::swap(node, &mut moved_node);
                }
            }
            slot += WIDTH - slot % WIDTH;
        }
        PutResult::Added(key, path)
    }

    pub(super) fn remove(&mut self, path: &str) -> Option<(Key, Znode)> {
        let (mut slot, _) = self.find(path)?;
        let (key, node) = self.replace(slot, (EMPTY, None));
        while self.key_at(slot + 1) != EMPTY && self.ideal_slot(self.key_at(slot + 1)) <= slot {
            let moved = self.replace(slot + 1, (EMPTY, None));
            self.replace(slot, moved);
            slot += 1;
        }
        self.len -= 1;
        if self.ideal_slot_count > WIDTH && self.len < self.ideal_slot_count / 8 {
            self.resize(self.len * 100 / LOAD_PERCENT_AFTER_GROWTH);
        }
        Some((key, node?))
    }

    /// Frees the capacity that was reserved for growth.
    pub(super) fn shrink_to_fit(&mut self) {
        let fitting = self.len * 100 / LOAD_PERCENT_AFTER_LOAD;
        if self.ideal_slot_count > WIDTH + fitting {
            self.resize(fitting);
        }
    }

    /// The keys stay sorted, so this reads and writes the pages sequentially, and dereferences no
    /// node.
    fn resize(&mut self, ideal_slot_count: usize) {
        self.ideal_slot_count = ideal_slot_count.max(WIDTH - WINDOW);
        let directories = Arc::unwrap_or_clone(mem::take(&mut self.directories));
        let mut next_free_slot = 0;
        for mut page in directories.into_iter().flat_map(Arc::unwrap_or_clone) {
            let Page { keys, nodes } = Arc::make_mut(&mut page);
            for (key, node) in keys.iter().zip(nodes).filter(|(key, _)| **key != EMPTY) {
                next_free_slot = next_free_slot.max(self.ideal_slot(*key)) + 1;
                self.replace(next_free_slot - 1, (*key, node.take()));
            }
        }
    }
}
