//! The sort order of nodes: by depth, and then segment by segment.
//!
//! So siblings are adjacent and in name order, and every parent precedes its children.

use std::cmp::Ordering;

/// The key by which a path is sorted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SortKey<'a> {
    pub(super) depth: usize,
    pub(super) path: &'a str,
}

impl<'a> SortKey<'a> {
    pub(super) fn from_path(path: &'a str) -> Self {
        let slashes = path.bytes().filter(|byte| *byte == b'/').count();
        Self { depth: if path == "/" { 0 } else { slashes }, path }
    }

    /// A key that sorts immediately before the first child of `parent`.
    pub(super) fn before_children(parent: &'a str) -> Self {
        Self { depth: Self::from_path(parent).depth + 1, path: parent }
    }
}

/// A slash ends a segment, so it sorts before every other byte. 1 is free, since paths contain no
/// control characters.
fn collation_byte(byte: u8) -> u8 {
    if byte == b'/' { 1 } else { byte }
}

impl Ord for SortKey<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let own = self.path.bytes().map(collation_byte);
        let others = other.path.bytes().map(collation_byte);
        self.depth.cmp(&other.depth).then_with(|| own.cmp(others))
    }
}

impl PartialOrd for SortKey<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Returns the indexes of `items`, ordered by `sort_key`.
///
/// This is an MSD sort on integers: first by depth, and then each range of ties by the next eight
/// bytes of the paths. It reads each path a few times, instead of once for each comparison.
pub(super) fn sorted_indexes<'a, T>(
    items: &'a [T],
    sort_key: impl Fn(&'a T) -> SortKey<'a>,
) -> impl Iterator<Item = usize> {
    let mut keyed: Vec<_> = items.iter().map(|item| sort_key(item).depth as u64).zip(0..).collect();
    let mut ties = vec![(0..keyed.len(), 0)];
    while let Some((range, offset)) = ties.pop() {
        let mut start = range.start;
        keyed[range.clone()].sort_unstable_by_key(|(key, _)| *key);
        for equal in keyed[range].chunk_by_mut(|a, b| a.0 == b.0) {
            // A key of zero means that these paths have no more bytes.
            if equal.len() > 1 && (offset == 0 || equal[0].0 != 0) {
                for (key, index) in equal.iter_mut() {
                    *key = read_eight_bytes(sort_key(&items[*index]).path, offset);
                }
                ties.push((start..start + equal.len(), offset + 8));
            }
            start += equal.len();
        }
    }
    keyed.into_iter().map(|(_, index)| index)
}

fn read_eight_bytes(text: &str, offset: usize) -> u64 {
    let rest = text.as_bytes().get(offset..).unwrap_or_default();
    u64::from_be_bytes(std::array::from_fn(|index| {
        rest.get(index).copied().map_or(0, collation_byte)
    }))
}

/// Sorts the child names of a listing.
pub(crate) fn sort_names(names: &mut Vec<String>) {
    if !names.is_sorted() {
        let order: Vec<_> = sorted_indexes(names, |path| SortKey { depth: 0, path }).collect();
        *names = order.into_iter().map(|index| std::mem::take(&mut names[index])).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn the_order_is_by_depth_and_then_name_by_name(
            paths in proptest::collection::vec("(/(item-000|é)?[ab.é-]{1,9}){1,3}", 0..300),
        ) {
            let found = sorted_indexes(&paths, |path| SortKey::from_path(path)).map(|index| &paths[index]);
            let mut expected = Vec::from_iter(&paths);
            expected.sort_by_key(|path| (path.matches('/').count(), Vec::from_iter(path.split('/'))));
            assert_eq!(Vec::from_iter(found), expected);
            assert!(expected.is_sorted_by_key(|path| SortKey::from_path(path)));

            let mut names = Vec::from_iter(paths.iter().map(|path| path.replace('/', "")));
            sort_names(&mut names);
            assert!(names.is_sorted() && names.len() == paths.len());
        }
    }
}
