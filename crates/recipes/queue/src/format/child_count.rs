//! Counts that a parent's stat implies. Its `cversion` is the sum of child creations and deletions, and its
//! `num_children` is their difference.

use zk_recipes_core::Stat;

/// Returns how many children of a node have ever been deleted. The count wraps, and is 0 for a missing node.
pub(crate) fn count_deleted_children(stat: Option<Stat>) -> u32 {
    stat.map_or(0, |stat| {
        stat.cversion().cast_unsigned().wrapping_sub(stat.num_children() as u32) / 2
    })
}

/// Returns how many children of a node have ever been created, which is its next sequence number.
pub(crate) fn count_created_children(stat: Option<Stat>) -> u32 {
    count_deleted_children(stat).wrapping_add(stat.map_or(0, |stat| stat.num_children() as u32))
}
