//! Finding the writes on related paths. Two paths are related if one is the other or its ancestor.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{Bound, Range};

use zk_recipes_types::__private::PathExt;
use zk_recipes_types::ZPath;

use crate::proto::{Access, WriteOpRef};

/// The paths that one write uses, and how it uses each.
pub(crate) type PathAccesses = Vec<(ZPath, Access)>;

pub(crate) fn collect_accesses<'a>(
    write_ops: impl Iterator<Item = WriteOpRef<'a>>,
) -> PathAccesses {
    write_ops.map(|write_op| (write_op.path().clone(), write_op.access())).collect()
}

/// A set of writes, indexed by sequence and by path.
#[derive(Default)]
pub(crate) struct PathIndex {
    by_path: BTreeMap<ZPath, BTreeSet<(Access, u64)>>,
    by_sequence: HashMap<u64, PathAccesses>,
}

impl PathIndex {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_sequence.is_empty()
    }

    /// Adds `accesses` to those of the write `sequence`.
    pub(crate) fn insert(&mut self, sequence: u64, accesses: PathAccesses) {
        for (path, access) in accesses {
            if self.by_path.entry(path.clone()).or_default().insert((access, sequence)) {
                self.by_sequence.entry(sequence).or_default().push((path, access));
            }
        }
    }

    pub(crate) fn remove(&mut self, sequence: u64) {
        // Every finished write calls this, and the index is usually empty.
        if self.is_empty() {
            return;
        }
        for (path, access) in self.by_sequence.remove(&sequence).unwrap_or_default() {
            let Some(writes) = self.by_path.get_mut(&path) else { continue };
            writes.remove(&(access, sequence));
            if writes.is_empty() {
                self.by_path.remove(&path);
            }
        }
    }

    /// Returns the writes in `sequences` that must keep their order with a write of `accesses`.
    /// A write is returned once for each conflicting access.
    pub(crate) fn find_conflicts<'a>(
        &'a self,
        accesses: &'a [(ZPath, Access)],
        sequences: Range<u64>,
    ) -> impl Iterator<Item = u64> + 'a {
        let Range { start, end } = sequences;
        accesses
            .iter()
            .flat_map(move |(path, access)| {
                self.find_related(path).flat_map(move |writes| {
                    Access::ALL
                        .into_iter()
                        .filter(|other| access.conflicts_with(*other))
                        .flat_map(move |other| writes.range((other, start)..(other, end)))
                })
            })
            .map(|(_, sequence)| *sequence)
    }

    fn find_related<'a>(
        &'a self,
        path: &'a ZPath,
    ) -> impl Iterator<Item = &'a BTreeSet<(Access, u64)>> {
        let prefix = path.as_prefix();
        let ancestors = prefix.match_indices('/').map(|(slash, _)| &prefix[..slash.max(1)]);
        let lower_bound = format!("{prefix}/");
        // `0` is the character after `/`.
        let upper_bound = format!("{prefix}0");
        let subtree =
            (Bound::Excluded(lower_bound.as_str()), Bound::Excluded(upper_bound.as_str()));
        let descendants = self.by_path.range::<str, _>(subtree).map(|(_, writes)| writes);
        ancestors
            .chain([path.as_str()])
            .filter_map(|path| self.by_path.get(path))
            .chain(descendants)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::proto::test_support::{parse_path, proptest_config, set_request};

    const PATHS: [&str; 7] = ["/", "/a", "/a/b", "/a/b/c", "/a/b-", "/a/b0", "/a/c"];

    fn find_conflicts(index: &PathIndex, path: &str, access: Access) -> Vec<u64> {
        index.find_conflicts(&[(parse_path(path), access)], 0..u64::MAX).collect()
    }

    #[test]
    fn path_is_related_to_itself_its_ancestors_and_its_descendants_only() {
        let mut index = PathIndex::default();
        for (sequence, path) in (0..).zip(PATHS) {
            index.insert(sequence, collect_accesses(set_request(path, "", None).write_ops()));
        }
        assert_eq!(find_conflicts(&index, "/a/b", Access::Change), [0, 1, 2, 3]);
        assert_eq!(find_conflicts(&index, "/", Access::Change).len(), PATHS.len());
    }

    #[test]
    fn equal_accesses_conflict_only_if_they_are_changes() {
        for stored in Access::ALL {
            let mut index = PathIndex::default();
            index.insert(1, vec![(parse_path("/a"), stored)]);
            for access in Access::ALL {
                let expected = stored != access || access == Access::Change;
                let has_conflict = !find_conflicts(&index, "/a", access).is_empty();
                assert_eq!(has_conflict, expected, "{stored:?} and {access:?}");
            }
        }
    }

    fn any_access() -> impl Strategy<Value = (ZPath, Access)> {
        (prop::sample::select(&PATHS[..]), prop::sample::select(&Access::ALL[..]))
            .prop_map(|(path, access)| (parse_path(path), access))
    }

    proptest! {
        #![proptest_config(proptest_config())]

        #[test]
        fn index_agrees_with_a_linear_search_and_is_empty_after_all_removals(
            writes in prop::collection::vec((0..6_u64, any_access()), 0..12),
            removed in 0..6_u64,
            query in any_access(),
            start in 0..3_u64,
            end in 3..7_u64,
        ) {
            let mut index = PathIndex::default();
            for (sequence, access) in &writes {
                index.insert(*sequence, vec![access.clone()]);
            }
            prop_assert_eq!(index.is_empty(), writes.is_empty());
            index.remove(removed);

            let expected: BTreeSet<_> = writes
                .iter()
                .filter(|(sequence, _)| *sequence != removed && (start..end).contains(sequence))
                .filter(|(_, (path, _))| path.starts_with(&query.0) || query.0.starts_with(path))
                .filter(|(_, (_, access))| access.conflicts_with(query.1))
                .map(|(sequence, _)| *sequence)
                .collect();
            prop_assert_eq!(BTreeSet::from_iter(index.find_conflicts(&[query], start..end)), expected);

            (0..6).for_each(|sequence| index.remove(sequence));
            prop_assert!(index.is_empty() && index.by_path.is_empty());
        }
    }
}
