//! The ordered map from paths to nodes. A clone takes constant time, and shares all unchanged data.
//!
//! The nodes are in a hash table. A separate list of *chunks* has their keys in [sort
//! order](super::sort_key). An update keeps the node's key, so it changes no chunk. Both structures
//! are flat, so stack usage does not depend on the depth of the znodes.

use std::iter::Peekable;
use std::ops::Range;
use std::slice;

use triomphe::Arc;
use zk_recipes_core::ZPath;

use super::hash_table::{HashTable, Key, PutResult};
use super::sort_key::{SortKey, sorted_indexes};
use crate::Znode;
use crate::tunable::Tunable;

/// The maximum number of keys in a chunk. Adding or removing a node copies one chunk.
const MAX_CHUNK_LEN: Tunable<usize> = Tunable { production: 512, test: 4 };

#[derive(Clone)]
struct Chunk {
    /// The depth of its first node.
    first_depth: usize,
    first_path: ZPath,
    keys: Arc<[Key]>,
}

impl Chunk {
    fn first_sort_key(&self) -> SortKey<'_> {
        SortKey { depth: self.first_depth, path: self.first_path.as_str() }
    }
}

/// A node that is in the table, but not yet in a chunk.
#[derive(Clone)]
struct UnsortedNode {
    path: ZPath,
    depth: u32,
    key: Key,
}

impl UnsortedNode {
    fn sort_key(&self) -> SortKey<'_> {
        SortKey { depth: self.depth as usize, path: self.path.as_str() }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Tree {
    table: HashTable,
    chunks: Arc<Vec<Chunk>>,
    unsorted: Vec<UnsortedNode>,
    /// The greatest depth that any node has had.
    max_depth: usize,
}

impl Tree {
    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    #[inline]
    pub(crate) fn get(&self, path: &str) -> Option<&Znode> {
        Some(self.table.find(path)?.1)
    }

    /// Loads the nodes of up to several hundred `paths` into the CPU cache, before they are
    /// changed.
    pub(crate) fn prefetch<'a>(&self, paths: impl Iterator<Item = &'a str>) {
        self.table.prefetch(paths);
    }

    /// Records that `count` more nodes will be read, of at most `pending` in total, so that the
    /// table grows only once.
    pub(crate) fn reserve(&mut self, count: usize, pending: usize) {
        self.table.expected_len =
            (self.table.expected_len.max(self.len()) + count).min(self.len() + pending);
    }

    /// Inserts `node`, and returns the node that it replaces.
    pub(crate) fn put(&mut self, node: Znode) -> Option<Znode> {
        let old = self.put_unsorted(node);
        self.merge_unsorted();
        old
    }

    /// As [`put`](Self::put), but does not add a new node to the chunks, so that many can be merged
    /// at once. Call [`merge_unsorted`](Self::merge_unsorted) before listing nodes.
    pub(crate) fn put_unsorted(&mut self, node: Znode) -> Option<Znode> {
        match self.table.put(node) {
            PutResult::Replaced(old) => return old,
            PutResult::Added(key, path) => {
                self.unsorted.push(UnsortedNode { depth: path.depth() as u32, path, key });
            }
        }
        None
    }

    /// Sorts the nodes from `put_unsorted`, and merges them into the chunks.
    pub(crate) fn merge_unsorted(&mut self) {
        if self.unsorted.is_empty() {
            return;
        } else if self.unsorted.len() > self.len() / 2 {
            self.table.shrink_to_fit();
        }
        self.table.expected_len = 0;
        let unsorted = std::mem::take(&mut self.unsorted);
        let added = Vec::from_iter(
            sorted_indexes(&unsorted, UnsortedNode::sort_key).map(|index| &unsorted[index]),
        );
        self.max_depth = added.last().map_or(0, |last| last.sort_key().depth).max(self.max_depth);
        let mut rest = &added[..];
        while let Some(first) = rest.first() {
            let index = self.find_chunk(first.sort_key());
            let end = self.chunks.get(index + 1).map(Chunk::first_sort_key);
            let in_chunk;
            (in_chunk, rest) = rest
                .split_at(rest.partition_point(|node| end.is_none_or(|end| node.sort_key() < end)));
            let mut old = self.chunks.get(index).map_or(&[][..], |chunk| &chunk.keys);
            let mut keys = Vec::with_capacity(old.len() + in_chunk.len());
            for node in in_chunk {
                let before;
                (before, old) = old.split_at(self.count_before(old, node.sort_key()));
                keys.extend(before.iter().chain([&node.key]));
            }
            keys.extend(old);
            self.replace_chunks(index..self.chunks.len().min(index + 1), &keys);
        }
    }

    pub(crate) fn remove(&mut self, path: &str) -> Option<Znode> {
        self.merge_unsorted();
        let (key, node) = self.table.remove(path)?;
        let index = self.find_chunk(SortKey::from_path(path));
        // Merge a short chunk with a short adjacent one.
        let keys_in =
            |range: &Range<usize>| self.chunks[range.clone()].iter().map(|chunk| &chunk.keys[..]);
        let pairs =
            [index.saturating_sub(1), index].map(|first| first..self.chunks.len().min(first + 2));
        let short = pairs.into_iter().find(|pair| {
            keys_in(pair).map(<[Key]>::len).sum::<usize>() <= MAX_CHUNK_LEN.get() / 2 + 1
        });
        let range = short.unwrap_or(index..index + 1);
        let kept = Vec::from_iter(keys_in(&range).flatten().copied().filter(|other| *other != key));
        self.replace_chunks(range, &kept);
        Some(node)
    }

    /// Replaces the chunks in the range `replaced` by as many chunks as `keys` needs.
    fn replace_chunks(&mut self, replaced: Range<usize>, keys: &[Key]) {
        let length = keys.len().div_ceil(keys.len().div_ceil(MAX_CHUNK_LEN.get()).max(1)).max(1);
        let chunks = keys.chunks(length).filter_map(|keys| {
            let path = self.table.find_by_key(keys[0])?.1.path();
            Some(Chunk { first_depth: path.depth(), first_path: path.clone(), keys: keys.into() })
        });

        Arc::make_mut(&mut self.chunks).splice(replaced, chunks);
    }

    fn find_chunk(&self, sort_key: SortKey<'_>) -> usize {
        self.chunks.partition_point(|chunk| chunk.first_sort_key() <= sort_key).saturating_sub(1)
    }

    fn count_before(&self, keys: &[Key], sort_key: SortKey<'_>) -> usize {
        let is_before =
            |(_, node): (usize, &Znode)| SortKey::from_path(node.path().as_str()) < sort_key;
        keys.partition_point(|key| self.table.find_by_key(*key).is_some_and(is_before))
    }

    /// The children of `parent`, in name order.
    pub(crate) fn children(&self, parent: &str) -> Siblings<'_> {
        let mut cursor = self.nodes_from_children_of(parent);
        let first = cursor.peek().filter(|node| is_child(node, parent));
        Siblings { parent: first.map(|node| parent_of(node.path())), cursor }
    }

    fn nodes_from_children_of(&self, parent: &str) -> Peekable<Cursor<'_>> {
        let mut cursor = self.nodes();
        let sort_key = SortKey::before_children(parent);
        let skipped = if sort_key.depth > self.max_depth {
            self.chunks.len()
        } else {
            self.find_chunk(sort_key)
        };
        cursor.chunks = self.chunks[skipped..].iter();
        if let Some(Chunk { keys, .. }) = cursor.chunks.next() {
            cursor.keys = keys[self.count_before(keys, sort_key)..].iter();
        }
        cursor.peekable()
    }

    /// All nodes in sort order, so parents precede their children.
    pub(crate) fn nodes(&self) -> Cursor<'_> {
        debug_assert!(self.unsorted.is_empty());
        Cursor { table: &self.table, chunks: self.chunks.iter(), keys: [].iter() }
    }

    /// The descendants of `root`, in depth-first pre-order.
    pub(crate) fn descendants<'a>(&'a self, root: &'a str) -> Descendants<'a> {
        Descendants { tree: self, parents: vec![root], levels: Vec::new() }
    }

    /// The number of chunks, for [`unshared_nodes`](Self::unshared_nodes).
    pub(super) fn chunk_count(&self) -> usize {
        debug_assert!(self.unsorted.is_empty());
        self.chunks.len()
    }

    /// The nodes of the chunk at `index`, in sort order, except those that are shared with `other`.
    pub(super) fn unshared_nodes(&self, index: usize, other: &Self) -> Vec<&Znode> {
        let nodes = self.chunks[index].keys.iter().filter_map(|key| {
            let (_, node) = self.table.find_by_key(*key)?;
            other
                .table
                .find_by_key(*key)
                .is_none_or(|(_, theirs)| !theirs.ptr_eq(node))
                .then_some(node)
        });
        let nodes: Vec<_> = nodes.collect();
        Znode::prefetch(nodes.iter().copied());
        nodes
    }
}

/// The path of the parent. For the root it is `/`.
pub(crate) fn parent_of(path: &ZPath) -> &str {
    let path = path.as_str();
    &path[..path.bytes().rposition(|byte| byte == b'/').unwrap_or(0).max(1)]
}

fn is_child(node: &Znode, parent: &str) -> bool {
    parent_of(node.path()) == parent
}

/// Iterates over the nodes in sort order.
#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    table: &'a HashTable,
    chunks: slice::Iter<'a, Chunk>,
    keys: slice::Iter<'a, Key>,
}

impl<'a> Iterator for Cursor<'a> {
    type Item = &'a Znode;

    fn next(&mut self) -> Option<&'a Znode> {
        if self.keys.len() == 0 {
            self.keys = self.chunks.next()?.keys.iter();
        }
        Some(self.table.find_by_key(*self.keys.next()?)?.1)
    }
}

/// The children of one node.
#[derive(Clone)]
pub(crate) struct Siblings<'a> {
    /// `None` if there are no children.
    parent: Option<&'a str>,
    cursor: Peekable<Cursor<'a>>,
}

impl<'a> Iterator for Siblings<'a> {
    type Item = &'a Znode;

    fn next(&mut self) -> Option<&'a Znode> {
        let parent = self.parent?;
        self.cursor.next_if(|node| is_child(node, parent))
    }
}

/// A depth-first traversal. It visits the nodes of each depth in sort order, so it keeps one cursor
/// for each depth.
#[derive(Clone)]
pub(crate) struct Descendants<'a> {
    tree: &'a Tree,
    parents: Vec<&'a str>,
    levels: Vec<Peekable<Cursor<'a>>>,
}

impl<'a> Iterator for Descendants<'a> {
    type Item = &'a Znode;

    fn next(&mut self) -> Option<&'a Znode> {
        loop {
            let parent = self.parents.last()?;
            let level = self.parents.len() - 1;
            if self.levels.len() == level {
                self.levels.push(self.tree.nodes_from_children_of(parent));
            }
            if let Some(node) = self.levels[level].next_if(|node| is_child(node, parent)) {
                self.parents.push(node.path().as_str());
                return Some(node);
            }
            self.parents.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn put(tree: &mut Tree, path: &str, data: &str) -> Option<Znode> {
        tree.put_unsorted(Znode::new(ZPath::new(path).unwrap(), data))
    }

    fn names(tree: &Tree, parent: &str) -> Vec<String> {
        tree.children(parent).map(|node| node.path().to_string()).collect()
    }

    #[test]
    fn the_tree_and_its_clones_agree_with_a_plain_map() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut tree = Tree::default();
        let mut map = BTreeMap::new();
        let mut clones = Vec::new();
        for step in 0..120_000 {
            let stem = ["n", "a-long-common-stem-"][rng.usize(..2)];
            let path = format!("/p{}/{stem}{}", rng.u8(..5), rng.u16(..1500));
            // The tree grows and then shrinks to empty, twice.
            if rng.u32(..60_000) > 2 * (step % 60_000) {
                let old = put(&mut tree, &path, &step.to_string());
                assert_eq!(old.is_some(), map.insert(path, step.to_string()).is_some());
            } else {
                let path =
                    map.range(path..).chain(&map).next().map_or("/x".into(), |e| e.0.clone());
                assert_eq!(tree.remove(&path).is_some(), map.remove(&path).is_some());
            }
            if step % 5000 == 0 {
                tree.merge_unsorted();
                clones.push((tree.clone(), map.clone()));
            }
        }
        assert!(clones.iter().any(|(tree, _)| tree.len() > 2000));
        for (tree, map) in clones {
            let listed: Vec<_> = (0..5).flat_map(|p| names(&tree, &format!("/p{p}"))).collect();
            let paths = (0..5).flat_map(|p| (0..1500).map(move |n| format!("/p{p}/n{n}")));
            assert!(
                paths.into_iter().all(|path| tree.get(&path).is_some() == map.contains_key(&path))
            );
            assert!(listed.iter().eq(map.keys()) && tree.len() == map.len());
            assert!(
                map.iter().all(|(path, data)| tree.get(path).unwrap().bytes() == data.as_bytes())
            );
        }
    }

    #[test]
    fn descendants_are_in_pre_order_when_names_share_prefixes() {
        let paths =
            ["/a", "/a/x", "/a/x/1", "/a/y", "/a b", "/a-b", "/a-b/x", "/a-b/x/2", "/ab", "/ab/x"];
        let mut tree = Tree::default();
        paths.iter().rev().for_each(|path| drop(put(&mut tree, path, "")));
        tree.merge_unsorted();
        assert!(tree.descendants("/").map(|node| node.path().as_str()).eq(paths));
        assert_eq!(
            (names(&tree, "/a"), names(&tree, "/a b")),
            (vec!["/a/x".into(), "/a/y".into()], vec![])
        );
    }

    #[test]
    fn short_chunks_are_merged_after_removals() {
        let mut tree = Tree::default();
        let path = |index: usize| format!("/{index:03}");
        (0..400).for_each(|index| drop(put(&mut tree, &path(index), "")));
        (0..400).filter(|index| index % 4 > 0).for_each(|index| drop(tree.remove(&path(index))));
        assert!(tree.len() == 100 && tree.chunks.len() <= 50, "{}", tree.chunks.len());
    }

    #[test]
    fn an_invalid_path_finds_nothing() {
        let mut tree = Tree::default();
        for path in ["/", "/a", "/a/b"] {
            put(&mut tree, path, "");
        }
        tree.merge_unsorted();
        assert_eq!(names(&tree, "/"), ["/a"]);
        assert!(
            ["", "a", "/a/", "é", "//a"]
                .iter()
                .all(|text| tree.get(text).is_none() && names(&tree, text).is_empty())
        );
    }
}
