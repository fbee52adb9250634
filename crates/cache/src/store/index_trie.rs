//! The entries of a typed cache's indexes: a map from the hash of a key to the paths that have it.
//!
//! All indexes share one copy-on-write trie. An entry's 64-bit *position* is the hash of its key
//! followed by the hash of its path, so the paths of one key form one subtree. Entries do not refer
//! to a node's version, so an update that keeps the node's keys does not change the trie.

use std::hint::black_box;

use arrayvec::ArrayVec;
use triomphe::Arc;
use zk_recipes_core::ZPath;

use super::hash_table::hash;
use crate::node::{IndexKey, Znode};
use crate::tunable::Tunable;

/// The number of position bits that each level of the trie consumes.
const BITS: u32 = 4;
/// A bucket that would exceed this size is split, unless all position bits are consumed.
const BUCKET_SIZE: Tunable<usize> = Tunable { production: 32, test: 2 };

/// Changes are applied in batches of this size, so that their CPU cache misses overlap.
const BATCH_SIZE: usize = 32;

/// The addition or removal of one entry.
#[derive(Clone)]
pub(crate) struct IndexChange {
    entry: Entry,
    is_added: bool,
}

#[derive(Clone)]
pub(crate) struct Indexes {
    ids: Arc<Vec<u64>>,
    trie: Trie,
    /// The changes since the last [`flush`](Self::flush). An incomplete last batch is not in `trie`
    /// yet.
    changes: Vec<IndexChange>,
}

impl Indexes {
    pub(crate) fn new(ids: Vec<u64>) -> Self {
        Self { ids: Arc::new(ids), trie: Trie::Empty, changes: Vec::new() }
    }

    pub(crate) fn contains(&self, id: u64) -> bool {
        self.ids.contains(&id)
    }

    /// Updates the entries of one path, whose node changes from `old` to `new`.
    pub(crate) fn update(&mut self, old: Option<&Znode>, new: Option<&Znode>) {
        let Some(path) = new.or(old).map(Znode::path) else { return };
        let [old, new] = [old, new].map(|node| node.map_or(&[][..], Znode::index_keys));
        let position = |key: u32| u64::from(key) << 32 | hash(0, path.as_str()) >> 32;
        let removed = hashes_only_in(old, new).map(|key| (key, false));
        for (key, is_added) in removed.chain(hashes_only_in(new, old).map(|key| (key, true))) {
            let entry = Entry { position: position(key), path: path.clone() };
            self.changes.push(IndexChange { entry, is_added });
            if self.changes.len().is_multiple_of(BATCH_SIZE) {
                self.trie.apply(&self.changes[self.changes.len() - BATCH_SIZE..]);
            }
        }
    }

    /// Applies the incomplete batch, which lookups require. Returns all changes since the last
    /// call.
    pub(crate) fn flush(&mut self) -> Vec<IndexChange> {
        self.trie.apply(self.changes.as_chunks::<BATCH_SIZE>().1);
        std::mem::take(&mut self.changes)
    }

    /// Applies the `changes` that `flush` has returned for another copy.
    pub(crate) fn replay(&mut self, changes: &[IndexChange]) {
        changes.chunks(BATCH_SIZE).for_each(|batch| self.trie.apply(batch));
    }

    /// Returns the paths that have a key with the hash `key`, in any index.
    pub(crate) fn paths_with(&self, key: u32) -> Vec<&ZPath> {
        let mut paths = Vec::new();
        let mut pending = vec![(&self.trie, 0)];
        while let Some((trie, consumed_bits)) = pending.pop() {
            match trie {
                Trie::Empty => {}
                Trie::Bucket(entries) => {
                    let found = entries.iter().filter(|entry| key_of(entry.position) == key);
                    paths.extend(found.map(|entry| &entry.path));
                }
                Trie::Branch(children) if consumed_bits < u32::BITS => {
                    pending.push((
                        &children[slot(u64::from(key) << 32, consumed_bits)],
                        consumed_bits + BITS,
                    ));
                }
                Trie::OneKey(own_key, _) if *own_key != key => {}
                Trie::Branch(children) | Trie::OneKey(_, children) => {
                    pending.extend(children.iter().map(|trie| (trie, u32::BITS)))
                }
            }
        }
        paths
    }
}

/// Returns the distinct hashes in `these` that are not in `others`. Both are sorted by hash.
fn hashes_only_in(these: &[IndexKey], others: &[IndexKey]) -> impl Iterator<Item = u32> {
    let hashes = these.chunk_by(|a, b| a.hash == b.hash).map(|same| same[0].hash);
    hashes.filter(|hash| others.binary_search_by_key(hash, |key| key.hash).is_err())
}

#[derive(Clone)]
struct Entry {
    position: u64,
    path: ZPath,
}

/// In its methods, `consumed_bits` is the number of position bits that the levels above have
/// consumed.
#[derive(Clone, Default)]
enum Trie {
    #[default]
    Empty,
    Bucket(Arc<Vec<Entry>>),
    Branch(Arc<[Trie; 1 << BITS]>),
    /// A branch whose entries all have this key hash. It skips the remaining levels of the key's
    /// bits.
    OneKey(u32, Arc<[Trie; 1 << BITS]>),
}

fn key_of(position: u64) -> u32 {
    (position >> 32) as u32
}

fn slot(position: u64, consumed_bits: u32) -> usize {
    (position << consumed_bits >> (u64::BITS - BITS)) as usize
}

impl Trie {
    fn apply(&mut self, batch: &[IndexChange]) {
        self.prefetch(batch);
        for IndexChange { entry, is_added } in batch {
            if *is_added {
                self.insert(entry.clone(), 0);
            } else {
                self.remove(entry.position, &entry.path, 0);
            }
        }
    }

    /// Loads the trie nodes that `batch` needs into the CPU cache, by descending for all changes in
    /// lockstep.
    fn prefetch(&self, batch: &[IndexChange]) {
        let mut cursors: ArrayVec<_, BATCH_SIZE> =
            batch.iter().map(|change| (self, change.entry.position, 0)).collect();
        let mut sum = 0;
        let mut has_advanced = true;
        while std::mem::take(&mut has_advanced) {
            for (trie, position, consumed_bits) in &mut cursors {
                let (children, offset) = match *trie {
                    Self::Branch(children) => (children, *consumed_bits),
                    Self::OneKey(_, children) => (children, u32::BITS),
                    Self::Empty | Self::Bucket(_) => continue,
                };
                sum += Arc::strong_count(children) as u64;
                *trie = &children[slot(*position, offset)];
                *consumed_bits = offset + BITS;
                has_advanced = true;
            }
        }
        let buckets = || {
            cursors.iter().filter_map(|(trie, ..)| {
                if let Self::Bucket(entries) = trie { Some(entries) } else { None }
            })
        };
        sum += buckets().map(|entries| entries.len() as u64).sum::<u64>();
        black_box(
            buckets()
                .flat_map(|entries| entries.iter().step_by(2))
                .fold(sum, |sum, entry| sum ^ entry.position),
        );
    }

    fn insert(&mut self, entry: Entry, consumed_bits: u32) {
        match self {
            Self::Empty => *self = Self::Bucket(Arc::new(vec![entry])),
            Self::Bucket(entries)
                if entries.len() < BUCKET_SIZE.get() || consumed_bits == u64::BITS =>
            {
                Arc::make_mut(entries).push(entry);
            }
            Self::Bucket(entries) => {
                let entries = std::mem::take(Arc::make_mut(entries));
                let has_one_key = consumed_bits < u32::BITS
                    && entries.iter().all(|other| key_of(other.position) == key_of(entry.position));
                *self = if has_one_key {
                    Self::OneKey(key_of(entry.position), Arc::default())
                } else {
                    Self::Branch(Arc::default())
                };
                entries
                    .into_iter()
                    .chain([entry])
                    .for_each(|entry| self.insert(entry, consumed_bits));
            }
            Self::Branch(children) => Arc::make_mut(children)[slot(entry.position, consumed_bits)]
                .insert(entry, consumed_bits + BITS),
            Self::OneKey(key, children) if *key == key_of(entry.position) => {
                Arc::make_mut(children)[slot(entry.position, u32::BITS)]
                    .insert(entry, u32::BITS + BITS);
            }
            Self::OneKey(key, _) => {
                let mut children = <[Self; 1 << BITS]>::default();
                let offset = slot(u64::from(*key) << 32, consumed_bits);
                children[offset] = std::mem::take(self);
                *self = Self::Branch(Arc::new(children));
                self.insert(entry, consumed_bits);
            }
        }
    }

    /// Removes an entry, and returns whether this subtree is then empty.
    fn remove(&mut self, position: u64, path: &ZPath, consumed_bits: u32) -> bool {
        let consumed_bits =
            if matches!(self, Self::OneKey(..)) { u32::BITS } else { consumed_bits };
        let is_empty = match self {
            Self::Empty => true,
            Self::Bucket(entries) => {
                let entries = Arc::make_mut(entries);
                let is_match = |entry: &Entry| entry.position == position && entry.path == *path;
                if let Some(offset) = entries.iter().position(is_match) {
                    entries.swap_remove(offset);
                }
                entries.is_empty()
            }
            Self::Branch(children) | Self::OneKey(_, children) => {
                let children = Arc::make_mut(children);
                children[slot(position, consumed_bits)].remove(position, path, consumed_bits + BITS)
                    && children.iter().all(|trie| matches!(trie, Self::Empty))
            }
        };
        if is_empty {
            *self = Self::Empty;
        }
        is_empty
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_indexes_and_their_clones_match_a_linear_scan_and_end_empty() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut indexes = Indexes::new(vec![0]);
        let mut nodes = vec![None; 300];
        let mut clones = Vec::new();
        let hashes = [0, 1, 1 << 31, u32::MAX, 77];
        for step in 0..20_000 {
            let index = rng.usize(..nodes.len());
            let key = |_| IndexKey { index: 0, hash: hashes[rng.usize(..5)], key: Box::new(()) };
            let keys = (0..step % 4).map(key).collect();
            let new = Znode::new(format!("/{index}").parse().unwrap(), "").with_value((), keys);
            indexes.update(nodes[index].replace(new.clone()).as_ref(), Some(&new));
            if step % 1000 == 0 {
                indexes.flush();
                clones.push((indexes.clone(), nodes.clone()));
            }
        }
        for ((indexes, nodes), hash) in clones.iter().flat_map(|clone| hashes.map(|h| (clone, h))) {
            let has_key = |node: &&Znode| node.index_keys().iter().any(|key| key.hash == hash);
            let mut expected: Vec<_> =
                nodes.iter().flatten().filter(has_key).map(Znode::path).collect();
            let mut found = indexes.paths_with(hash);
            found.sort();
            expected.sort();
            assert_eq!(found, expected);
        }
        nodes.iter().for_each(|node| indexes.update(node.as_ref(), None));
        indexes.flush();
        assert!(matches!(indexes.trie, Trie::Empty));
    }
}
