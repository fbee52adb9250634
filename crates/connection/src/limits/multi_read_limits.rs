//! What one server accepts in a multi-read, as learned from its error replies.
//!
//! ZooKeeper 3.8.8, 3.9.7 and 3.10 limit the operations in a multi-read and the size of its reply,
//! and answer both with the same error. Plain reads have neither limit.

use std::collections::HashSet;

use zk_recipes_types::__private::PathExt;
use zk_recipes_types::ZPath;

use crate::proto::{Read, ReadKind};

/// How many reads may be excluded individually. After that, all reads are plain.
const MAX_EXCLUDED_READS: usize = 64;

/// The limits of one connection.
#[derive(Debug)]
pub(crate) struct MultiReadLimits {
    max_operations: usize,
    /// The reads that the server has refused as the only operation of a multi-read, by server path.
    excluded_reads: HashSet<(ZPath, ReadKind)>,
}

impl Default for MultiReadLimits {
    fn default() -> Self {
        Self { max_operations: usize::MAX, excluded_reads: HashSet::new() }
    }
}

impl MultiReadLimits {
    /// The most operations to put in one multi-read.
    pub(crate) fn max_operations(&self) -> usize {
        self.max_operations
    }

    /// Whether `read` must be sent as a plain request.
    pub(crate) fn excludes(&self, namespace: &ZPath, read: &Read) -> bool {
        self.max_operations == 0
            || !self.excluded_reads.is_empty()
                && self.excluded_reads.contains(&(namespace.resolve(&read.path), read.kind))
    }

    /// Changes the limits so that a multi-read of `reads` is not sent in the same form again.
    pub(crate) fn record_error(&mut self, namespace: &ZPath, reads: &[Read]) {
        if reads.iter().any(|read| self.excludes(namespace, read)) {
            // The multi-read was in flight when its cause was found.
            return;
        }
        match reads {
            [read] if self.excluded_reads.len() < MAX_EXCLUDED_READS => {
                self.excluded_reads.insert((namespace.resolve(&read.path), read.kind));
                // This read explains the earlier errors, so other reads may be batched again.
                self.max_operations = usize::MAX;
            }
            _ => self.max_operations = self.max_operations.min(reads.len() / 2),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_reads(indexes: std::ops::Range<usize>) -> Vec<Read> {
        let path = |index| ZPath::new(format!("/{index}")).unwrap();
        indexes.map(|index| Read { path: path(index), kind: ReadKind::Children }).collect()
    }

    #[test]
    fn each_error_halves_the_operation_limit_and_a_late_error_does_not_raise_it() {
        let mut limits = MultiReadLimits::default();
        for (operation_count, expected_limit) in [(500, 250), (250, 125), (500, 125), (3, 1)] {
            limits.record_error(&ZPath::root(), &create_reads(0..operation_count));
            assert_eq!(limits.max_operations(), expected_limit);
        }
    }

    #[test]
    fn read_refused_alone_is_excluded_and_restores_batching() {
        let namespace = ZPath::new("/namespace").unwrap();
        let reads = create_reads(0..2);
        let mut limits = MultiReadLimits::default();

        limits.record_error(&namespace, &reads);
        limits.record_error(&namespace, &reads[1..]);
        limits.record_error(&namespace, &reads);

        assert_eq!(limits.max_operations(), usize::MAX);
        assert!(limits.excludes(&namespace, &reads[1]));
        assert!(!limits.excludes(&namespace, &reads[0]));
        assert!(!limits.excludes(&ZPath::root(), &reads[1]));
    }

    #[test]
    fn too_many_excluded_reads_disable_multi_reads() {
        let mut limits = MultiReadLimits::default();
        let reads = create_reads(0..MAX_EXCLUDED_READS + 2);
        for read in reads[..=MAX_EXCLUDED_READS].chunks(1) {
            assert!(!limits.excludes(&ZPath::root(), &read[0]));
            limits.record_error(&ZPath::root(), read);
        }
        assert!(limits.excludes(&ZPath::root(), &reads[MAX_EXCLUDED_READS + 1]));
    }
}
