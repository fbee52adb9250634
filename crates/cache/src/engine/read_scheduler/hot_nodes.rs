//! Tracks the nodes that are written continuously.
//!
//! During such writes some path is always dirty, so the engine is never idle and cannot conclude
//! that the replica is consistent. But if one atomic batch reads all of those nodes, the replica is
//! consistent as of that batch.

use std::collections::VecDeque;

use zk_recipes_core::ZPath;

/// The maximum number of paths in the history.
const HISTORY_LEN: usize = 96;

/// The paths that a data change has marked dirty since the engine was last idle, oldest first.
#[derive(Default)]
pub(crate) struct HotNodes(VecDeque<ZPath>);

impl HotNodes {
    pub(crate) fn record(&mut self, path: ZPath) {
        if self.0.len() == HISTORY_LEN {
            self.0.pop_front();
        }
        self.0.push_back(path);
    }

    /// The paths that occur more than once, and so are likely to become dirty again.
    pub(crate) fn repeated_paths(&self) -> impl Iterator<Item = &ZPath> {
        let is_repeat =
            |(index, path): &(usize, &ZPath)| self.0.range(..index).any(|earlier| earlier == *path);
        self.0.iter().enumerate().rev().filter(is_repeat).map(|(_, path)| path)
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}
